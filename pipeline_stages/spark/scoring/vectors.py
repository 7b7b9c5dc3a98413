"""The part of a linear predictor that comes from a vector or an array.

It is a loop in SQL, which Spark compiles. The many products of a wide multinomial model go to BLAS,
in a UDF.
"""

import functools
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from ...model.variables import ARRAY, Variable
from ...numerics.linalg.matrices import Array
from ..sql import Sql, error, in_own_method, literal, sql, subquery, total
from . import kernels
from .layers import Layers, is_large

MAX_SQL_TERMS = 512  # coefficients of several predictors
# Spark pays for each turn of a loop, and the JVM inlines less of a longer body.
TERMS_PER_TURN = 4


class Fields(NamedTuple):
    """The parts of a vector."""

    size: Sql  # -1 if it is dense
    indices: Sql
    values: Sql

    @staticmethod
    def of(layers: Layers, variable: Variable) -> Fields:
        name, no_indices = layers.aliases[variable.name], Sql("CAST(array() AS array<int>)")
        if variable.kind == ARRAY:
            return Fields(Sql("-1"), no_indices, sql(t"CAST({name} AS array<double>)"))
        indices = sql(t"coalesce({name}.indices, {no_indices})")
        return Fields(sql(t"coalesce({name}.size, -1)"), indices, sql(t"{name}.values"))

    def checked(self, variable: Variable, result: Sql) -> Sql:
        """`result`, or an error if the length is not the model's."""
        length = sql(t"if({self.size} < 0, size({self.values}), {self.size})")
        found = f"Column {variable.name!r} has a vector of length ", sql(t"string({length})")
        wrong = error(*found, f", but the model takes {variable.width}.")
        return sql(
            t"if({length} != {variable.width} AND {self.values} IS NOT NULL, {wrong}, {result})"
        )

    def products(self, variable: Variable, rows: Sql) -> Sql:
        """With each of an array of `rows` of slopes."""

        def dense(at: Sql | int) -> Sql:
            return sql(t"get({self.values}, {at}) * get(slopes, {at})")

        def sparse(at: Sql) -> Sql:
            """Zero past the vector's end, where the last turn may reach."""
            index = sql(t"coalesce(get({self.indices}, {at}), 0)")
            return sql(t"coalesce(get({self.values}, {at}), 0D) * get(slopes, {index})")

        looped = variable.width - variable.width % TERMS_PER_TURN
        loops = [_loop(looped, dense)] if looped else []
        if_dense = total([*loops, *map(dense, range(looped, variable.width))])
        if_sparse = _loop(sql(t"greatest(size({self.values}), 1)"), sparse)
        each = sql(t"transform({rows}, slopes -> if({self.size} < 0, {if_dense}, {if_sparse}))")
        return self.checked(variable, each)


def add_products(layers: Layers, variable: Variable, slopes: Array) -> Sql:
    """The name of an array of the vector times each row of (c, width) `slopes`."""
    fields = Fields.of(layers, variable)
    if len(slopes) > 1 and slopes.size > MAX_SQL_TERMS:
        dot = functools.partial(kernels.dot_products, slopes=np.ascontiguousarray(slopes.T))
        value = fields.checked(variable, layers.add_computed(dot, [layers.packed([variable], [])]))
    elif len(slopes) == 1 and is_large(variable.width):
        # A subquery cannot stand in a loop, and as a column it might be copied into each row. But
        # Catalyst moves a column to its one use, if nothing else stands after the last generator.
        fields = Fields(*layers.add_once(*fields))
        (row,) = layers.add_columns([subquery(layers.df.sparkSession, slopes[0])])
        value = fields.products(variable, sql(t"array({row})"))
    else:
        *names, rows = layers.add([*fields, sql(t"array({map(literal, slopes)})")])
        value = in_own_method(Fields(*names).products(variable, rows))
    return layers.add([value])[0]


def _loop(count: Sql | int, term: Callable[[Sql], Sql]) -> Sql:
    """The sum of `term` at each position below `count`, and on to the end of that turn."""
    turn = total([term(sql(t"at + {step}")) for step in range(TERMS_PER_TURN)])
    return sql(
        t"aggregate(sequence(0, {count} - 1, {TERMS_PER_TURN}), 0D, (sum, at) -> sum + {turn})"
    )
