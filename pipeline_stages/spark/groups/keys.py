"""Whether a row's value is a group's key, when it may come in another type."""

from pyspark.sql import Column
from pyspark.sql import functions as F
from pyspark.sql import types as T

from ..read.columns import NUMERIC, SPELT_ALIKE, data_type


def check_key_type(given: T.StructField, fitted: T.StructField) -> None:
    """Refuses a type in which several keys could look alike, as "1" and "01" do as numbers."""
    types = {data_type(given), data_type(fitted)}
    are_numbers = all(isinstance(field.dataType, NUMERIC) for field in (given, fitted))
    if not (
        (are_numbers and "float" not in types) or len(types - {"void"}) == 1 or types <= SPELT_ALIKE
    ):
        raise TypeError(
            f"Column {given.name!r} (groupCols) is {data_type(given)}, but was "
            f"{data_type(fitted)} in the fit. Read it in that type."
        )


def is_key(value: Column, value_type: T.DataType, key: Column, key_type: T.DataType) -> Column:
    """The value is taken into the key's type, where keys are distinct, and must lose nothing."""
    if value_type == key_type or isinstance(value_type, T.NullType):
        return value.eqNullSafe(key)
    converted = value.try_cast(key_type)
    is_exact = converted.try_cast(value_type).eqNullSafe(value)
    if isinstance(value_type, T.DoubleType):  # past here, it may be a neighbour's rounding
        is_exact &= F.coalesce(F.abs(value) < 2**53, F.lit(True))
    return converted.eqNullSafe(key) & is_exact
