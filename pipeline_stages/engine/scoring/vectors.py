"""The part of a linear predictor that comes from a vector or an array.

It is a loop in SQL. Where Spark would not compile that, a dense vector's terms are written out.
What is too large for either way goes to BLAS, in a UDF.
"""

import functools
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from pyspark.sql import functions as F

from ...design.expressions import double
from ...design.variables import ARRAY, Variable
from ...numerics.linalg.matrices import Array
from .. import sql
from ..read.wire import packed
from ..session import server_version
from . import kernels, udfs
from .layers import Layers, is_large
from .pieces import Pieces, short_sums

COMPILES_LOOPS = (4, 3)  # the first version of Spark that does
MAX_SQL_TERMS = 512  # coefficients, unless they are one predictor's and the loop is compiled
# Spark pays for each turn of a loop, and the JVM inlines less of a longer body.
TERMS_PER_TURN = 4


class Fields(NamedTuple):
    """SQL for the parts of a vector."""

    size: str  # -1 if it is dense
    indices: str
    values: str

    @staticmethod
    def of(layers: Layers, variable: Variable) -> "Fields":
        name, no_indices = layers.alias(variable.name), "CAST(array() AS array<int>)"
        if variable.kind == ARRAY:
            return Fields("-1", no_indices, f"CAST({name} AS array<double>)")
        size, indices = f"coalesce({name}.size, -1)", f"coalesce({name}.indices, {no_indices})"
        return Fields(size, indices, f"{name}.values")

    @property
    def stored(self) -> str:
        """The values, in a form that Spark fetches once for all terms, as `checked` has it
        twice."""
        return f"coalesce({self.values}, array())"

    def checked(self, variable: Variable, result: str) -> str:
        """`result`, or an error if the length is not the model's."""
        count = f"size({self.stored})"
        length = f"if({count} >= 0 AND {self.size} < 0, {count}, {self.size})"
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
    is_small = slopes.size <= MAX_SQL_TERMS
    if server_version(layers.df.sparkSession) >= COMPILES_LOOPS and (is_small or len(slopes) == 1):
        return _looped(layers, variable, slopes)
    return (_written_out if is_small else _by_blas)(layers, variable, slopes)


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


def _written_out(layers: Layers, variable: Variable, slopes: Array) -> Pieces:
    """The sparse loop keeps these sums out of Spark's fusion, as the `zip_with` does in
    `pieces`."""
    *names, rows = layers.add([*Fields.of(layers, variable), sql.array(map(sql.literal, slopes))])
    vector, pieces = Fields(*names), []
    for predictor, row in enumerate(slopes):
        terms = [f"get({vector.stored}, {at}) * {double(slope)}" for at, slope in enumerate(row)]
        pieces += [f"if({vector.size} < 0, {own}, 0D)" for own in short_sums(terms)]
        pieces.append(f"if({vector.size} < 0, 0D, {vector.sparse_sum(f'{rows}[{predictor}]')})")
    (name,) = layers.add([sql.array([*pieces, vector.checked(variable, "0D")])])
    return Pieces(name, len(pieces) // len(slopes))


def _by_blas(layers: Layers, variable: Variable, slopes: Array) -> Pieces:
    dot = functools.partial(kernels.dot_products, slopes=np.ascontiguousarray(slopes.T))
    lists = F.expr(packed(variable.kind, [layers.alias(variable.name)], []))
    (products,) = layers.add_columns([udfs.list_udf(layers.df.sparkSession, dot)(lists)])
    return Pieces(layers.add([Fields.of(layers, variable).checked(variable, products)])[0], 1)


def _loop(count: str, term: Callable[[str], str]) -> str:
    """The sum of `term` at each position below `count`, and on to the end of that turn."""
    turn = sql.total([term(f"at + {step}") for step in range(TERMS_PER_TURN)])
    return f"aggregate(sequence(0, {count} - 1, {TERMS_PER_TURN}), 0D, (sum, at) -> sum + {turn})"
