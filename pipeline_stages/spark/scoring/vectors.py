"""The part of a linear predictor that comes from a vector or an array.

It is a loop in SQL, which Spark compiles. The many products of a wide multinomial model go to BLAS,
in a UDF.
"""

import functools
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from pyspark.sql import functions as F

from ...model.variables import ARRAY, Variable
from ...numerics.linalg.matrices import Array
from .. import sql
from ..read.wire import packed
from . import kernels, udfs
from .layers import Layers, is_large
from .pieces import Pieces

MAX_SQL_TERMS = 512  # coefficients of several predictors
# Spark pays for each turn of a loop, and the JVM inlines less of a longer body.
TERMS_PER_TURN = 4


class Fields(NamedTuple):
    """SQL for the parts of a vector."""

    size: str  # -1 if it is dense
    indices: str
    values: str

    @staticmethod
    def of(layers: Layers, variable: Variable) -> Fields:
        name, no_indices = layers.name(variable.name), "CAST(array() AS array<int>)"
        if variable.kind == ARRAY:
            return Fields("-1", no_indices, f"CAST({name} AS array<double>)")
        size, indices = f"coalesce({name}.size, -1)", f"coalesce({name}.indices, {no_indices})"
        return Fields(size, indices, f"{name}.values")

    def checked(self, variable: Variable, result: str) -> str:
        """`result`, or an error if the length is not the model's."""
        length = f"if({self.size} < 0, size({self.values}), {self.size})"
        found = sql.text(f"Column {variable.name!r} has a vector of length ")
        message = f"concat({found}, string({length}), ', but the model takes {variable.width}.')"
        is_wrong = f"{length} != {variable.width} AND {self.values} IS NOT NULL"
        return f"if({is_wrong}, raise_error({message}), {result})"

    def dense_sum(self, slopes: str, width: int) -> str:
        def term(at: str | int) -> str:
            return f"get({self.values}, {at}) * get({slopes}, {at})"

        looped = width - width % TERMS_PER_TURN
        loops = [_loop(str(looped), term)] if looped else []
        return sql.total([*loops, *map(term, range(looped, width))])

    def sparse_sum(self, slopes: str) -> str:
        def term(at: str) -> str:
            """Zero past the vector's end, where the last turn may reach."""
            index = f"coalesce(get({self.indices}, {at}), 0)"
            return f"coalesce(get({self.values}, {at}), 0D) * get({slopes}, {index})"

        return _loop(f"greatest(size({self.values}), 1)", term)


def list_pieces(layers: Layers, variable: Variable, slopes: Array) -> Pieces:
    """For (c, width) `slopes`. A vector of another length fails the job."""
    suits_sql = len(slopes) == 1 or slopes.size <= MAX_SQL_TERMS
    return (_looped if suits_sql else _by_blas)(layers, variable, slopes)


def _looped(layers: Layers, variable: Variable, slopes: Array) -> Pieces:
    def margins(vector: Fields, rows: str) -> str:
        dense, sparse = vector.dense_sum("slopes", variable.width), vector.sparse_sum("slopes")
        each = f"transform({rows}, slopes -> if({vector.size} < 0, {dense}, {sparse}))"
        return vector.checked(variable, each)

    fields = Fields.of(layers, variable)
    if len(slopes) == 1 and is_large(variable.width):
        # A subquery cannot stand in a loop, and as a column it might be copied into each row. But
        # Catalyst moves a column to its one use, if nothing else stands after the last generator.
        vector = Fields(*layers.add_once(*fields))
        (row,) = layers.add_columns([sql.subquery(layers.df.sparkSession, slopes[0])])
        value = margins(vector, sql.array([row]))
    else:
        *names, rows = layers.add([*fields, sql.array(map(sql.literal, slopes))])
        value = sql.in_own_method(margins(Fields(*names), rows))
    return Pieces(layers.add([value])[0], 1)


def _by_blas(layers: Layers, variable: Variable, slopes: Array) -> Pieces:
    dot = functools.partial(kernels.dot_products, slopes=np.ascontiguousarray(slopes.T))
    lists = F.expr(packed(variable.kind, [layers.name(variable.name)], []))
    (products,) = layers.add_columns([udfs.list_udf(dot)(lists)])
    return Pieces(layers.add([Fields.of(layers, variable).checked(variable, products)])[0], 1)


def _loop(count: str, term: Callable[[str], str]) -> str:
    """The sum of `term` at each position below `count`, and on to the end of that turn."""
    turn = sql.total([term(f"at + {step}") for step in range(TERMS_PER_TURN)])
    return f"aggregate(sequence(0, {count} - 1, {TERMS_PER_TURN}), 0D, (sum, at) -> sum + {turn})"
