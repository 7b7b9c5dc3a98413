"""Pieces of Spark SQL text, which is several times quicker to hand to Spark than calls on Columns.

`sql` takes a template string, and quotes all in it that is not `Sql` already.
"""

import math
from collections.abc import Mapping, Sequence

import pyarrow as pa
from pyspark.sql import Column, SparkSession
from pyspark.sql import functions as F

from ..model.sql.dialect import Sql as Sql
from ..model.sql.spark import SPARK
from ..model.sql.writer import total as total
from ..numerics.linalg.matrices import Array

LONG_SQL = 120  # characters

sql, literal = SPARK.sql, SPARK.array


def column(*path: str) -> Column:
    return F.col(".".join("`" + name.replace("`", "``") + "`" for name in path))


def is_finite(value: Sql) -> Sql:
    return sql(t"abs({value}) < {math.inf}")  # NaN is above everything


def error(*message: str) -> Sql:
    return sql(t"raise_error(concat({message}))")


def any_of(conditions: Sequence[Sql]) -> Sql:
    return Sql(f"({' OR '.join(conditions) or 'false'})")


def cases(results: Mapping[Sql, Sql], otherwise: Sql) -> Sql:
    """The result of the first condition that holds."""
    branches = Sql(" ".join(sql(t"WHEN {when} THEN {then}") for when, then in results.items()))
    return sql(t"CASE {branches} ELSE {otherwise} END") if results else otherwise


def subquery(spark: SparkSession, items: Array | Sequence[str]) -> Column:
    """A constant array that reaches the tasks as one run of bytes."""
    flat = pa.array(items)
    kind = pa.list_(pa.field("item", flat.type, nullable=False))
    lists = pa.ListArray.from_arrays([0, len(flat)], flat, kind)
    one_row = pa.table([lists], schema=pa.schema([pa.field("items", kind, nullable=False)]))
    return spark.createDataFrame(one_row).scalar()


def in_own_method(value: Sql) -> Sql:
    """Where Spark fuses steps into one method, a value gets its own only if it occurs twice."""
    return sql(t"least({value}, {value})")


def apart_if_long(value: Sql) -> Sql:
    return in_own_method(value) if len(value) > LONG_SQL else value
