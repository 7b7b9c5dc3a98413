"""What each kind of node in an expression computes: in NumPy, in SQL, and as a derivative.

Missing values follow R's rules, and are NaN in NumPy. In SQL they are null or NaN.
"""

import math
import operator
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from ..numerics.linalg.matrices import Array
from . import piecewise
from .expressions import (
    DATE_PARTS,
    NUMBER,
    ONE,
    ZERO,
    Expression,
    call,
    column,
    has_gap,
    ifelse,
    number,
    total,
)


class Operation(NamedTuple):
    sql: str  # unless a dialect has its own. It holds each argument once.
    compute: Callable[..., Any]
    partials: Callable[..., Sequence[Expression]] = lambda *_: ()  # in each argument


def _logarithm(name: str, base: float) -> Operation:
    unit = math.log(base)
    return Operation(
        name + "({0})",
        lambda a: np.log(np.where(a > 0, a, np.nan)) / unit,
        lambda a: [number(1 / unit) / a],
    )


def _keeping_nan(compute: Callable[[Any, Any], Any]) -> Callable[[Any, Any], Any]:
    return lambda a, b: np.where(np.isnan(a) | np.isnan(b), np.nan, compute(a, b))


def _power_partials(a: Expression, b: Expression) -> list[Expression]:
    lower = b.value - 1 if b.kind == NUMBER else b - 1
    return [b * a**lower, a**b * call("log", a)]


FUNCTIONS = {
    "log": _logarithm("LN", math.e),
    "log2": _logarithm("LOG2", 2),
    "log10": _logarithm("LOG10", 10),
    "log1p": Operation(
        "LOG1P({0})", lambda a: np.log1p(np.where(a > -1, a, np.nan)), lambda a: [ONE / (a + 1)]
    ),
    "exp": Operation("EXP({0})", np.exp, lambda a: [call("exp", a)]),
    "sqrt": Operation("SQRT({0})", np.sqrt, lambda a: [number(0.5) / call("sqrt", a)]),
    "abs": Operation("ABS({0})", np.abs, lambda a: [(a > 0) - (a < 0)]),
    "sin": Operation("SIN({0})", np.sin, lambda a: [call("cos", a)]),
    "cos": Operation("COS({0})", np.cos, lambda a: [-call("sin", a)]),
    "floor": Operation("FLOOR({0})", np.floor),
    "is.na": Operation("{0} IS NULL", lambda a: np.isnan(a) * 1.0),
}
OPERATIONS = {
    "+": Operation("{0} + {1}", np.add, lambda a, b: [ONE, ONE]),
    "-": Operation("{0} - {1}", np.subtract, lambda a, b: [ONE, number(-1)]),
    "*": Operation("{0} * {1}", np.multiply, lambda a, b: [b, a]),
    "/": Operation(
        "{0} / NULLIF({1}, 0)",
        lambda a, b: a / np.where(b == 0, np.nan, b),
        lambda a, b: [ONE / b, -a / (b * b)],
    ),
    "^": Operation("POWER({0}, {1})", _keeping_nan(np.float_power), _power_partials),
    "fmod": Operation(
        "MOD({0}, NULLIF({1}, 0))", np.fmod, lambda a, b: [ONE, (call("fmod", a, b) - a) / b]
    ),
    ">": Operation("{0} > {1}", _keeping_nan(operator.gt)),
    ">=": Operation("{0} >= {1}", _keeping_nan(operator.ge)),
    "<": Operation("{0} < {1}", _keeping_nan(operator.lt)),
    "<=": Operation("{0} <= {1}", _keeping_nan(operator.le)),
    "==": Operation("{0} = {1}", _keeping_nan(operator.eq)),
    "!=": Operation("{0} <> {1}", _keeping_nan(operator.ne)),
    # These take conditions. One side may settle the answer although the other is missing.
    "&": Operation("{0} = 1 AND {1} = 1", lambda a, b: np.where((a == 0) | (b == 0), 0.0, a * b)),
    "|": Operation("{0} = 1 OR {1} = 1", lambda a, b: np.where((a == 1) | (b == 1), 1.0, a + b)),
    "!": Operation("{0} = 0", lambda a: 1 - a),
    "ifelse": Operation(
        "CASE {0} WHEN 1 THEN {1} WHEN 0 THEN {2} END",
        lambda test, a, b: np.where(test == 1, a, np.where(test == 0, b, np.nan)),
    ),
    # `sql.writer` has the SQL of these.
    "bin": Operation("", piecewise.bin_values),
    "spline": Operation("", piecewise.spline_values, piecewise.spline_partials),
    **FUNCTIONS,
}


def _rounded(x: Expression, digits: Expression = ZERO) -> Expression:
    """The nearer of the two candidates as doubles hold them, or at a tie the even one."""
    unit: float = 10.0**digits.value
    below = call("floor", x * unit)
    lead = (x - below / unit) - ((below + 1) / unit - x)
    is_odd = call("!=", call("fmod", below, 2), 0)
    return (below + ifelse(call("==", lead, 0), is_odd, lead > 0)) / unit


def _modulo(a: Expression, b: Expression) -> Expression:
    """With the sign of the divisor."""
    remainder = call("fmod", a, b)
    return remainder + ifelse(remainder * b < 0, b, 0)


def _filled(value: Expression, fill: Expression) -> Expression:
    """A value that is missing although its columns are not stays missing."""
    is_missing = call("is.na", value)
    return ifelse(is_missing if value.is_column else is_missing & has_gap(value), fill, value)


# Operations that are defined by others, and so need no code in any evaluator.
DEFINITIONS: dict[str, Callable[..., Expression]] = {
    "pmin": lambda a, b: ifelse(a < b, a, b),
    "pmax": lambda a, b: ifelse(a > b, a, b),
    "ceiling": lambda x: -call("floor", -x),
    "round": _rounded,
    "%%": _modulo,
    "%/%": lambda a, b: call("floor", (a - call("%%", a, b)) / b + 0.5),
    "fill": _filled,
}
STEPS = "floor", "ceiling", "round", "%/%", *DATE_PARTS  # which have no slope in their argument


def defined(expression: Expression) -> Expression:
    """Its top node in the operations that define it, if any do."""
    definition = DEFINITIONS.get(expression.kind)
    return defined(definition(*expression.arguments)) if definition else expression


def nodes_written_out(expression: Expression) -> Iterator[Expression]:
    """All that an evaluator will meet. Definitions repeat their arguments, so they may be many."""
    yield (node := defined(expression))
    for argument in node.arguments:
        yield from nodes_written_out(argument)


def evaluate(expression: Expression, table: Any) -> Array:
    """Its value in each row of a `Table`, or of `Values`."""
    values = _values(expression, table)
    return np.asarray(values) if values.ndim else np.full(len(table), values)


def _values(expression: Expression, table: Any) -> Any:
    """An array, or one number for all rows."""
    if expression.kind == NUMBER:
        return np.float64(expression.value)
    if expression.is_column:
        return table.numbers(expression.value)
    node = defined(expression)
    if not node.reads_any_type:
        return OPERATIONS[node.kind].compute(*(_values(a, table) for a in node.arguments))
    if compared := node.compared_text:
        is_equal = table.equals(*compared)
        return is_equal if node.kind == "==" else 1 - is_equal
    name = node.arguments[0].value
    return (
        table.is_missing(name) * 1.0 if node.kind == "is.na" else table.date_part(name, node.kind)
    )


def derivative(expression: Expression, quantity: Expression) -> Expression:
    """In a column or in one of the STEPS. It is ZERO for what does not vary smoothly with that."""
    if expression == quantity:
        return ONE
    if not expression.arguments or expression.is_condition or expression.kind in STEPS:
        return ZERO
    node = defined(expression)
    inner = [derivative(argument, quantity) for argument in node.arguments]
    if node.kind == "ifelse" and inner[1:] != [ZERO, ZERO]:
        return ifelse(node.arguments[0], *inner[1:])
    pairs = zip(OPERATIONS[node.kind].partials(*node.arguments), inner, strict=False)
    return total([partial * slope for partial, slope in pairs if slope != ZERO])


class Values:
    """Arrays as a table for `evaluate`. Their columns are named by position."""

    FIRST = column("0")

    def __init__(self, *arrays: Array) -> None:
        self.arrays = arrays

    def __len__(self) -> int:
        return len(self.arrays[0])

    def numbers(self, name: str) -> Array:
        return self.arrays[int(name)]

    def is_missing(self, name: str) -> Array:
        return np.asarray(np.isnan(self.numbers(name)))
