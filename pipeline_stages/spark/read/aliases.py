"""SQL text for a model's values, on a frame whose columns have been given plain names."""

from collections.abc import Mapping, Sequence

from pyspark.sql import types as T

from ...model import expressions
from ...model.expressions import Expression
from ...model.variables import BINARY, CHAR, FLAG, TEXT, TIMESTAMP, Variable
from .. import sql
from .columns import TEXTUAL, Schema, data_type

LARGEST_EXACT = 2**53  # whole number in a double


class Aliases(expressions.SqlWriter):
    def __init__(self, schema: Schema, aliases: Mapping[str, str]) -> None:
        """`aliases` are by the user's names for the columns."""
        self.schema, self.aliases = schema, aliases

    def name(self, column: str) -> str:
        return self.aliases[column]

    def text(self, value: str) -> str:
        return sql.text(value)

    def as_number(self, column: str) -> str:
        """Only a response may be text here, as a CSV's blank column is."""
        return ("TRY_" if self._is_text(column) else "") + super().as_number(column)

    def as_text(self, column: str) -> str:
        """A cast would lose the column's collation, and the padding of CHAR(n)."""
        return self.name(column) if self._is_text(column) else super().as_text(column)

    def offset(self, offsets: Sequence[Expression]) -> str:
        """Their sum. As in R, the logarithm of no exposure is minus infinity."""
        total = sql.total([self.value(offset) for offset in offsets])
        exposures = [value for offset in offsets for value in expressions.exposures(offset)]
        is_unexposed = " OR ".join(f"{self.value(value)} = 0" for value in exposures)
        return f"if({is_unexposed}, -{expressions.INFINITY}, {total})" if exposures else total

    def level(self, variable: Variable) -> str:
        """A category's level as text."""
        if variable.kind == TEXT:
            return self._text_level(variable)
        value, kind = self.value(variable.expression), self.schema.type_of(variable)
        if variable.kind == FLAG:
            return f"CASE {value} WHEN 1 THEN '1' WHEN 0 THEN '0' END"
        if isinstance(kind, T.IntegralType):
            return f"string({self.name(variable.expression[1])})"
        # 1998.0 is the level "1998", so that it is the same in a column of any numeric type.
        as_double = f"""CASE WHEN abs({value}) < {LARGEST_EXACT} AND {value} = rint({value})
            THEN string(bigint({value}))
            WHEN {expressions.is_finite(value)} THEN string({value}) END"""
        if not isinstance(kind, T.DecimalType):
            return as_double
        decimal = self.name(variable.expression[1])
        return f"""CASE WHEN {decimal} = floor({decimal}) THEN string(floor({decimal}))
            WHEN try_cast({value} AS {kind.simpleString()}) = {decimal} THEN {as_double}
            ELSE trim(TRAILING '0' FROM string({decimal})) END"""

    def _text_level(self, variable: Variable) -> str:
        value, field = self.name(variable.expression[1]), self.schema.field(variable.expression[1])
        if variable.data_type == TIMESTAMP:  # in UTC, whatever the session's time zone
            epoch = "TIMESTAMP_NTZ '1970-01-01 00:00:00'"
            return f"string(timestampadd(MICROSECOND, unix_micros({value}), {epoch}))"
        if variable.data_type == BINARY:
            return f"hex({value})"
        level = (
            f"string(binary({value}))" if sql.is_collated(field.dataType) else f"string({value})"
        )
        is_padded = variable.data_type and CHAR in (variable.data_type, data_type(field))
        return f"rtrim({level})" if is_padded else level

    def _is_text(self, column: str) -> bool:
        return isinstance(self.schema.field(column).dataType, TEXTUAL)
