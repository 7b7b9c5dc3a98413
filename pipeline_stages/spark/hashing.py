"""Hashes of rows and of keys, which tell any two different values apart."""

from pyspark.sql import Column, DataFrame, Window
from pyspark.sql import functions as F
from pyspark.sql import types as T

type Typed = tuple[Column, T.DataType]


def with_hash(
    df: DataFrame, name: str, values: list[Typed], in_any_type: bool = False
) -> DataFrame:
    parts = [*hashable(value, kind, in_any_type) for value, kind in values]
    return df.select("*", F.xxhash64(*parts).alias(name))


def with_key(df: DataFrame, name: str, values: list[Typed], in_any_type: bool = False) -> DataFrame:
    """`df` and a hash of `values` that is the same wherever SQL takes them to be equal."""
    df = with_hash(df, name, values, in_any_type)
    # The hash ignores a collation, and a shuffle does not.
    if any("collate" in kind.simpleString() for _, kind in values):
        return df.withColumn(name, F.min(name).over(Window.partitionBy(*(v for v, _ in values))))
    return df


def with_copy_numbers(rows: DataFrame, content: str, name: str) -> DataFrame:
    """Numbers the rows of equal `content`, so that each draws for itself. It takes a shuffle."""
    number = F.row_number().over(Window.partitionBy(content).orderBy(content))
    return rows.select("*", number.alias(name))


def hashable(value: Column, kind: T.DataType, in_any_type: bool = False) -> list[Column]:
    """Arguments of xxhash64 that tell `value` from every other.

    Left to itself it skips nulls, runs nested arrays together, and refuses maps. With
    `in_any_type`, equal numbers give the same arguments whatever their types are.
    """
    if isinstance(kind, T.MapType):
        entry = T.StructType().add("key", kind.keyType).add("value", kind.valueType)
        parts = [F.array_sort(hashable(F.map_entries(value), T.ArrayType(entry))[1])]
    elif isinstance(kind, T.ArrayType):
        inner = kind.elementType, in_any_type
        parts = [F.transform(value, lambda item: F.xxhash64(*hashable(item, *inner)))]
    elif isinstance(kind, T.StructType):
        parts = [part for pair in by_position(value, kind) for part in hashable(*pair, in_any_type)]
    elif isinstance(kind, T.IntegralType):
        parts = [value.cast("long")]  # a key then draws alike in tables that type it differently
    elif isinstance(kind, T.NumericType) and in_any_type:
        parts = _in_one_type(value, kind)
    else:
        parts = [value.cast("string") if kind.typeName() == "variant" else value]
    return [value.isNull(), *parts]


def _in_one_type(number: Column, kind: T.DataType) -> list[Column]:
    """The number in the first type that holds it exactly, and a null for each of the others."""
    # One chain of cases, so that only a decimal is ever cast to a decimal, which is slow.
    parts, null_if_held = [], F.when(number.isNull(), None)
    for exact in "long", "double", "decimal(38,0)", "decimal(38,18)":
        fits = number.try_cast(exact).try_cast(kind) == number
        parts.append(null_if_held.when(fits, number.try_cast(exact)))
        null_if_held = null_if_held.when(fits, None)
    return [*parts, null_if_held.otherwise(number.cast("double"))]


def by_position(struct: Column, kind: T.StructType) -> list[Typed]:
    """A struct's fields and their types. Their own names may repeat."""
    named = T.StructType([T.StructField(f"f{at}", f.dataType) for at, f in enumerate(kind)])
    renamed = struct.cast(named)
    return [(renamed[field.name], field.dataType) for field in named]
