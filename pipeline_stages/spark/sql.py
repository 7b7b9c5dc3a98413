"""Pieces of Spark SQL text. Text is several times quicker to hand to Spark than calls on Columns.

No name or level of the user's stands in it as it is: columns are renamed, and strings are in
hexadecimal unless they are plain.
"""

import itertools
import re
from collections.abc import Iterable, Sequence

import numpy as np
import pyarrow as pa
from pyspark.sql import Column, DataFrame, SparkSession, Window
from pyspark.sql import functions as F
from pyspark.sql import types as T

from ..model import expressions
from ..numerics.linalg.matrices import Array

SHORT_ARRAY = 32  # a longer one is quicker to parse as one string


def quoted(name: str) -> str:
    return "`" + name.replace("`", "``") + "`"


def column(name: str) -> Column:
    return F.col(quoted(name))


def text(value: str) -> str:
    is_plain = re.fullmatch(r"[A-Za-z0-9_ .,:/+|-]*", value)
    return f"'{value}'" if is_plain else f"CAST(X'{value.encode().hex()}' AS STRING)"


def number(value: float) -> str:
    """A double, which may be infinite."""
    return expressions.double(value) if np.isfinite(value) else f"double('{value}')"


def array(items: Iterable[str]) -> str:
    return f"array({', '.join(items)})"


def numbers(values: Sequence[float], kind: str = "double") -> str:
    """A constant array, which Spark builds once."""
    if len(values) <= SHORT_ARRAY:
        return array(map(expressions.double if kind == "double" else str, values))
    return f"CAST(split('{','.join(map(repr, values))}', ',') AS array<{kind}>)"


def texts(values: Sequence[str]) -> str:
    whole = "".join(values)
    separator = next(
        mark for n in itertools.count() if (mark := f",{n}:" if n else ",") not in whole
    )
    return f"split({text(separator.join(values))}, '{separator}')"


def literal(items: Array | Sequence[str]) -> str:
    if isinstance(items, np.ndarray):
        return numbers(items.tolist(), "double" if items.dtype == float else "int")
    return texts(items)


def subquery(spark: SparkSession, items: Array | Sequence[str]) -> Column:
    """A constant array that reaches the tasks as one run of bytes."""
    flat = pa.array(items)
    kind = pa.list_(pa.field("item", flat.type, nullable=False))
    lists = pa.ListArray.from_arrays([0, len(flat)], flat, kind)
    one_row = pa.table([lists], schema=pa.schema([pa.field("items", kind, nullable=False)]))
    return spark.createDataFrame(one_row).scalar()


def in_own_method(value: str) -> str:
    """Where Spark fuses steps into one method, a value gets its own only if it occurs twice."""
    return f"least({value}, {value})"


def total(terms: Sequence[str]) -> str:
    """A balanced tree, since Catalyst recurses."""
    half = len(terms) // 2
    return f"({total(terms[:half])} + {total(terms[half:])})" if half else terms[0]


def is_collated(kind: T.DataType) -> bool:
    return isinstance(kind, T.StringType) and not kind.isUTF8BinaryCollation()


def with_hash(
    df: DataFrame,
    name: str,
    values: list[Column],
    kinds: list[T.DataType],
    in_any_type: bool = False,
) -> DataFrame:
    pairs = zip(values, kinds, strict=True)
    parts = [part for value, kind in pairs for part in hashable(value, kind, in_any_type)]
    return df.select("*", F.xxhash64(*parts).alias(name))


def with_key(
    df: DataFrame,
    name: str,
    values: list[Column],
    kinds: list[T.DataType],
    in_any_type: bool = False,
) -> DataFrame:
    """`df` and a hash of `values` that is the same wherever SQL takes them to be equal."""
    df = with_hash(df, name, values, kinds, in_any_type)
    if any(map(_holds_collation, kinds)):  # which the hash ignores, and a shuffle does not
        return df.withColumn(name, F.min(name).over(Window.partitionBy(*values)))
    return df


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
    parts, is_held = [], F.lit(False)
    for exact in "long", "decimal(38,0)", "decimal(38,18)":
        fits = F.coalesce(number.try_cast(exact).try_cast(kind) == number, F.lit(False))
        parts.append(F.when(fits & ~is_held, number.try_cast(exact)))
        is_held |= fits
    return [*parts, F.when(~is_held, number.cast("double"))]


def by_position(struct: Column, kind: T.StructType) -> list[tuple[Column, T.DataType]]:
    """A struct's fields and their types. Their own names may repeat."""
    named = T.StructType([T.StructField(f"f{at}", f.dataType) for at, f in enumerate(kind)])
    renamed = struct.cast(named)
    return [(renamed[field.name], field.dataType) for field in named]


def _holds_collation(kind: T.DataType) -> bool:
    return (
        "collate" in kind.simpleString()
        if isinstance(kind, T.StructType | T.ArrayType)
        else is_collated(kind)
    )
