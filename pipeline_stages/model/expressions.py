"""The arithmetic inside a formula, as a tree that gives SQL, a value or a derivative."""

import functools
import math
import operator
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from ..numerics.linalg.matrices import Array

# The kinds of leaf. A parameter is a number that a curve has yet to learn.
LEAVES = COLUMN, NUMBER, TEXT, PARAMETER, SQL = "column", "number", "text", "parameter", "sql"


@dataclass(frozen=True)
class Expression:
    """A leaf with a `value`, or one of the OPERATIONS on `arguments`.

    Python's arithmetic builds them: `(column("x") - 1) ** 2`.
    """

    kind: str
    arguments: tuple[Expression, ...] = ()
    value: Any = None

    def __add__(self, other: Operand) -> Expression:
        return call("+", self, other)

    def __sub__(self, other: Operand) -> Expression:
        return call("-", self, other)

    def __mul__(self, other: Operand) -> Expression:
        return call("*", self, other)

    def __truediv__(self, other: Operand) -> Expression:
        return call("/", self, other)

    def __pow__(self, other: Operand) -> Expression:
        return call("^", self, other)

    def __gt__(self, other: Operand) -> Expression:
        return call(">", self, other)

    def __lt__(self, other: Operand) -> Expression:
        return call("<", self, other)

    def __neg__(self) -> Expression:
        return call("-", 0, self)

    @property
    def is_column(self) -> bool:
        return self.kind == COLUMN

    @property
    def is_condition(self) -> bool:
        return self.kind in COMPARISONS

    @property
    def compared_text(self) -> tuple[str, str] | None:
        """The column and the text of a comparison such as I(origin == "JFK"), if it is one."""
        leaves = {argument.kind: argument.value for argument in self.arguments}
        is_one = self.kind in ("==", "!=") and leaves.keys() == {COLUMN, TEXT}
        return (leaves[COLUMN], leaves[TEXT]) if is_one else None

    @property
    def columns(self) -> list[str]:
        """Those that it reads, in order and once each."""
        return [*dict.fromkeys(node.value for node in self.nodes() if node.is_column)]

    def nodes(self, stop: Callable[[Expression], Any] = lambda _: False) -> Iterator[Expression]:
        """Itself and all below it, but nothing below a node at which to `stop`."""
        yield self
        for argument in () if stop(self) else self.arguments:
            yield from argument.nodes(stop)

    def numeric_leaves(self) -> list[Expression]:
        """The columns and constants that it computes with."""
        return [node for node in self.nodes(lambda n: n.compared_text) if not node.arguments]

    def replaced(self, change: Callable[[Expression], Expression | None]) -> Expression:
        """With each outermost node for which `change` gives another."""
        changed = (argument.replaced(change) for argument in self.arguments)
        return change(self) or Expression(self.kind, tuple(changed), self.value)

    def bound(self, parameter: Callable[[int], Expression]) -> Expression:
        return self.replaced(lambda node: parameter(node.value) if node.kind == PARAMETER else None)

    def evaluate(self, table: Any) -> Array:
        """Its value in each row of a `Table`, or NaN where its SQL would be null or NaN."""
        if self.kind == NUMBER:
            return np.full(len(table), self.value)
        if self.is_column:
            return np.asarray(table.numbers(self.value))
        if compared := self.compared_text:
            is_equal: Array = table.equals(*compared)
            return is_equal if self.kind == "==" else 1 - is_equal
        values = [argument.evaluate(table) for argument in self.arguments]
        is_missing = np.isnan(np.array(values[:1] if self.kind == "ifelse" else values)).any(axis=0)
        result: Array = np.where(is_missing, np.nan, OPERATIONS[self.kind].compute(*values))
        return result

    def derivative(self, name: str) -> Expression:
        """In the column `name`. It is ZERO for what does not vary smoothly with that."""
        if not self.arguments or self.is_condition:
            return ONE if self == column(name) else ZERO
        inner = [argument.derivative(name) for argument in self.arguments]
        if self.kind == "ifelse" and inner[1:] != [ZERO, ZERO]:
            return call("ifelse", self.arguments[0], *inner[1:])
        pairs = zip(OPERATIONS[self.kind].partials(*self.arguments), inner, strict=False)
        return total([partial * slope for partial, slope in pairs if slope != ZERO])

    def __str__(self) -> str:
        """As a formula would have it."""
        if not self.arguments:
            return {NUMBER: "{:.15g}", TEXT: '"{}"'}.get(self.kind, "{}").format(self.value)
        if self.kind.isidentifier():
            return f"{self.kind}({', '.join(map(str, self.arguments))})"
        is_bare = [not a.arguments or a.kind.isidentifier() for a in self.arguments]
        sides = (
            f"{a}" if bare else f"({a})" for a, bare in zip(self.arguments, is_bare, strict=True)
        )
        return f" {self.kind} ".join(sides)

    def saved(self) -> list[Any]:
        return [self.kind, *([a.saved() for a in self.arguments] or [self.value])]

    @staticmethod
    def restored(saved: Sequence[Any]) -> Expression:
        kind, *rest = saved
        return (
            Expression(kind, value=rest[0])
            if kind in LEAVES
            else call(kind, *map(Expression.restored, rest))
        )


type Operand = Expression | float


def column(name: str) -> Expression:
    return Expression(COLUMN, value=name)


def number(value: float) -> Expression:
    return Expression(NUMBER, value=float(value))


def call(operation: str, *operands: Operand) -> Expression:
    return Expression(
        operation, tuple(o if isinstance(o, Expression) else number(o) for o in operands)
    )


def total(summands: Sequence[Expression]) -> Expression:
    return functools.reduce(operator.add, summands) if summands else ZERO


ZERO, ONE = number(0), number(1)


class Operation(NamedTuple):
    # Its SQL, unless a dialect has its own. That holds each argument once, or a nested
    # expression would double at each level.
    sql: str
    compute: Callable[..., Any]
    partials: Callable[..., Sequence[Expression]] = lambda *_: ()  # in each argument


def _logarithm(name: str, base: float) -> Operation:
    unit = math.log(base)
    return Operation(
        name + "({0})",
        lambda a: np.log(np.where(a > 0, a, np.nan)) / unit,
        lambda a: [number(1 / unit) / a],
    )


def _power_partials(a: Expression, b: Expression) -> list[Expression]:
    lower = b.value - 1 if b.kind == NUMBER else b - 1
    return [b * a**lower, a**b * call("log", a)]


COMPARISONS = {
    ">": Operation("{0} > {1}", operator.gt),
    ">=": Operation("{0} >= {1}", operator.ge),
    "<": Operation("{0} < {1}", operator.lt),
    "<=": Operation("{0} <= {1}", operator.le),
    "==": Operation("{0} = {1}", operator.eq),
    "!=": Operation("{0} <> {1}", operator.ne),
}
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
    "^": Operation("POWER({0}, {1})", np.float_power, _power_partials),
    "ifelse": Operation("CASE {0} WHEN 1 THEN {1} WHEN 0 THEN {2} END", np.where),
    **FUNCTIONS,
    **COMPARISONS,
}


class Values:
    """The rows of a single column, X, for `evaluate`."""

    X = column("x")

    def __init__(self, values: Array) -> None:
        self.values = values

    def __len__(self) -> int:
        return len(self.values)

    def numbers(self, name: str) -> Array:
        return self.values
