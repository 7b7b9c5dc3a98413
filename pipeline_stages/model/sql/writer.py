"""Expressions and links in a dialect's SQL."""

import functools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.polynomial import Chebyshev, Polynomial
lazy from scipy import special

from ...numerics.families.links import Link, Power
from ...numerics.linalg.matrices import Array
from ..expressions import (
    COLUMN,
    COMPARISONS,
    DATE_PARTS,
    NUMBER,
    ONE,
    SQL,
    Expression,
    call,
    number,
    polynomial,
)
from ..operations import OPERATIONS, defined
from ..piecewise import pieces_of
from ..variables import CHAR, NUMERIC_TYPES, Column
from .dialect import Dialect, Sql
from .spark import SPARK

# SQL has no normal distribution. Its tail times exp(z^2 / 2) (|z| + TAIL_CENTRE) is so smooth in
# (|z| - TAIL_CENTRE) / (|z| + TAIL_CENTRE) that a polynomial gives it to 13 digits.
TAIL_CENTRE, TAIL_DEGREE = 5.0, 20
# These hold their first argument several times, so a long one is computed once, and named.
REPEATING, SHORT_SQL = ("spline", "bin", "round", "floor", "pmin", "pmax", "%%", "%/%"), 200
SMALL_HAZARD = 2e-5  # below this, 1 - exp(-h) keeps more digits as its series


@dataclass
class Writer:
    dialect: Dialect
    column: Callable[[str], tuple[Sql, Column]]  # for a name, its SQL and what it holds

    def value(self, expression: Expression) -> Sql:
        """As a double. It is null or NaN where R's is NaN, and where R divides by zero."""
        if expression.kind in REPEATING and all(
            a.kind in (NUMBER, SQL) for a in expression.arguments[1:]
        ):
            x, *constants = expression.arguments
            if len(value := self.value(x)) > SHORT_SQL:
                return self.dialect.let(
                    value,
                    lambda name: self._written(call(expression.kind, written(name), *constants)),
                )
        return self._written(expression)

    def _written(self, expression: Expression) -> Sql:
        dialect, node = self.dialect, defined(expression)
        if node.kind == COLUMN:
            return dialect.as_number(*self.column(node.value))
        if node.kind in (NUMBER, SQL):
            return dialect.quoted(node.value)
        if node.kind in DATE_PARTS:
            clock = dialect.on_the_clock(*self.column(node.arguments[0].value))
            part = dialect.date_parts[node.kind].format(clock)
            return Sql(f"CAST({part} AS {dialect.double})")
        if node.kind in ("bin", "spline"):
            x, *constants = node.arguments
            write = self._bin if node.kind == "bin" else self._spline
            return dialect.if_finite(value := self.value(x), write(value, constants))
        if node.kind not in dialect.operations and (simpler := _in_simpler_operations(node)):
            return self.value(simpler)
        pattern, last = (
            dialect.operations.get(node.kind, OPERATIONS[node.kind].sql),
            node.arguments[-1],
        )
        if node.kind == "^" and last.kind == NUMBER and last.value > 0 and last.value % 1 == 0:
            pattern = OPERATIONS[node.kind].sql  # which is defined for any base
        value = Sql(f"({pattern.format(*self._arguments(node))})")
        return dialect.of_condition(value) if node.is_condition else value

    def _arguments(self, node: Expression) -> Sequence[str]:
        if compared := node.compared_text:
            return self._compared(*compared)
        if node.reads_any_type:
            value, holds = self.column(node.arguments[0].value)
            if holds.data_type not in NUMERIC_TYPES:
                return [value]
        # In SQL, NaN is above all numbers, and is not null.
        guard = self.dialect.without_nan if node.kind in (*COMPARISONS, "is.na") else "{}"
        return [guard.format(self.value(argument)) for argument in node.arguments]

    def _bin(self, x: Sql, edges: Sequence[Expression]) -> Sql:
        bins = [*map(self.dialect.quoted, [math.nan, *map(float, range(1, len(edges))), math.nan])]
        # Some engines have no infinity, and no finite number lies beyond one.
        first, stop = edges.count(number(-math.inf)), len(edges) - edges.count(number(math.inf))
        finite = [*map(self.value, edges[first:stop])]
        return self.dialect.steps(x, finite, bins[first : stop + 1], "<=")

    def _spline(self, x: Sql, constants: Sequence[Expression]) -> Sql:
        breaks, pieces = pieces_of(int(constants[0].value), constants[1:])
        each = zip([breaks[0], *breaks], pieces, strict=True)
        values = [self.value(polynomial(written(x) - start, piece)) for start, piece in each]
        return self.dialect.steps(x, [*map(self.value, breaks)], values)

    def _compared(self, column: str, text: str) -> list[Sql]:
        value, holds = self.column(column)
        text = text.rstrip(" ") if holds.data_type == CHAR else text
        if holds.collation and self.dialect is SPARK:
            return [value, SPARK.quoted(text)]
        if holds.collation:
            raise ValueError(f"Only Spark compares {column!r} by {holds.collation}.")
        return [self.dialect.as_text(value, holds), self.dialect.quoted(text)]


def written(sql: Sql) -> Expression:
    return Expression(SQL, value=sql)


def total(terms: Sequence[Sql]) -> Sql:
    """A balanced tree, since parsers recurse."""
    half = len(terms) // 2
    return Sql(f"({total(terms[:half])} + {total(terms[half:])})") if half else terms[0]


def mean_of(link: Link, eta: Expression) -> Expression:
    """The mean at a linear predictor, which some links hold several times."""
    if link.name == "log":
        return call("exp", eta)
    if isinstance(link, Power):
        return {1.0: eta, -1.0: ONE / eta}.get(link.power, eta ** (1 / link.power))
    if link.name == "logit":
        return ONE / (call("exp", -eta) + 1)
    if link.name == "cloglog":
        hazard = call("exp", eta)
        series = hazard * (ONE - hazard / 2)
        return call("ifelse", hazard < SMALL_HAZARD, series, ONE - call("exp", -hazard))
    if link.name != "probit":
        raise NotImplementedError(f"The {link.name} link has no SQL.")
    step = call("abs", eta) + TAIL_CENTRE
    series = polynomial(ONE - number(2 * TAIL_CENTRE) / step, [*map(number, _tail_series())])
    return call("abs", (eta > 0) - call("exp", -(eta * eta / 2)) * series / step)


def _in_simpler_operations(expression: Expression) -> Expression | None:
    """So that a dialect need guard only the natural logarithm."""
    x, bases = expression.arguments[0], {"log2": 2, "log10": 10}
    if expression.kind in bases:
        return call("log", x) / math.log(bases[expression.kind])
    return call("log", x + 1) if expression.kind == "log1p" else None


@functools.cache
def _tail_series() -> Array:
    def scaled_tail(t: Array) -> Array:
        z = TAIL_CENTRE * (1 + t) / (1 - t)
        return np.asarray(special.erfcx(z / np.sqrt(2)) / 2 * (z + TAIL_CENTRE))

    return np.asarray(Chebyshev.interpolate(scaled_tail, TAIL_DEGREE).convert(kind=Polynomial).coef)
