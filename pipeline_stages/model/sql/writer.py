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
from ..expressions import COLUMN, NUMBER, ONE, OPERATIONS, SQL, Expression, call, number
from ..variables import CHAR, Column
from .dialect import Dialect, Sql
from .spark import SPARK

# SQL has no normal distribution. Its tail times exp(z^2 / 2) (|z| + TAIL_CENTRE) is so smooth in
# (|z| - TAIL_CENTRE) / (|z| + TAIL_CENTRE) that a polynomial gives it to 13 digits.
TAIL_CENTRE, TAIL_DEGREE = 5.0, 20
SMALL_HAZARD = 2e-5  # below this, 1 - exp(-h) keeps more digits as its series


@dataclass
class Writer:
    dialect: Dialect
    column: Callable[[str], tuple[Sql, Column]]  # for a name, its SQL and what it holds

    def value(self, expression: Expression) -> Sql:
        """As a double. It is null or NaN where R's is NaN, and where R divides by zero."""
        dialect, kind = self.dialect, expression.kind
        if kind == COLUMN:
            return dialect.as_number(*self.column(expression.value))
        if kind in (NUMBER, SQL):
            return dialect.quoted(expression.value)
        if kind not in dialect.operations and (simpler := _in_simpler_operations(expression)):
            return self.value(simpler)
        pattern, last = dialect.operations.get(kind, OPERATIONS[kind].sql), expression.arguments[-1]
        if kind == "^" and last.kind == NUMBER and last.value > 0 and last.value % 1 == 0:
            pattern = OPERATIONS[kind].sql  # which is defined for any base
        if compared := expression.compared_text:
            arguments: Sequence[str] = self._compared(*compared)
        else:
            guard = dialect.without_nan if expression.is_condition else "{}"  # NaN is above all
            arguments = [guard.format(self.value(argument)) for argument in expression.arguments]
        value = Sql(f"({pattern.format(*arguments)})")
        return dialect.of_condition(value) if expression.is_condition else value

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
    x, (*lower, highest) = ONE - number(2 * TAIL_CENTRE) / step, _tail_series().tolist()
    series = functools.reduce(lambda inner, c: x * inner + c, reversed(lower), number(highest))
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
