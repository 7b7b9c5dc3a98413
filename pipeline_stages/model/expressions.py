"""The arithmetic inside a formula, as a tree. `operations` says what its nodes compute."""

import functools
import operator
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

# The kinds of leaf. A parameter is a number that a curve has yet to learn.
LEAVES = COLUMN, NUMBER, TEXT, PARAMETER, SQL = "column", "number", "text", "parameter", "sql"
COMPARISONS = ">", ">=", "<", "<=", "==", "!="
CONDITIONS = *COMPARISONS, "&", "|", "!", "is.na"  # whose value is 1, 0 or missing
DATE_PARTS = "year", "month", "day", "wday", "hour"


@dataclass(frozen=True)
class Expression:
    """A leaf with a `value`, or an operation on `arguments`.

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

    def __and__(self, other: Expression) -> Expression:
        return call("&", self, other)

    def __or__(self, other: Expression) -> Expression:
        return call("|", self, other)

    def __neg__(self) -> Expression:
        return call("-", 0, self)

    @property
    def is_column(self) -> bool:
        return self.kind == COLUMN

    @property
    def is_condition(self) -> bool:
        return self.kind in CONDITIONS

    @property
    def compared_text(self) -> tuple[str, str] | None:
        """The column and the text of a comparison such as I(origin == "JFK"), if it is one."""
        leaves = {argument.kind: argument.value for argument in self.arguments}
        is_one = self.kind in ("==", "!=") and leaves.keys() == {COLUMN, TEXT}
        return (leaves[COLUMN], leaves[TEXT]) if is_one else None

    @property
    def reads_any_type(self) -> bool:
        """Whether its argument is a column that need not hold numbers."""
        asks = self.kind in ("is.na", *DATE_PARTS) and self.arguments[0].is_column
        return bool(asks or self.compared_text)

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
        return [node for node in self.nodes(lambda n: n.reads_any_type) if not node.arguments]

    def replaced(self, change: Callable[[Expression], Expression | None]) -> Expression:
        """With each outermost node for which `change` gives another."""
        changed = (argument.replaced(change) for argument in self.arguments)
        return change(self) or Expression(self.kind, tuple(changed), self.value)

    def bound(self, parameter: Callable[[int], Expression]) -> Expression:
        return self.replaced(lambda node: parameter(node.value) if node.kind == PARAMETER else None)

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


def ifelse(condition: Expression, if_true: Operand, if_false: Operand) -> Expression:
    return call("ifelse", condition, if_true, if_false)


def total(summands: Sequence[Expression]) -> Expression:
    return functools.reduce(operator.add, summands) if summands else ZERO


def balanced(operation: str, operands: Sequence[Expression]) -> Expression:
    """An associative operation on any number of operands, as a shallow tree."""
    if half := len(operands) // 2:
        return call(
            operation, *(balanced(operation, s) for s in (operands[:half], operands[half:]))
        )
    return operands[0]


def has_gap(value: Expression) -> Expression:
    """Whether a column that it reads is null or NaN. A branch that is not taken reads none."""
    gaps = []
    for node in value.nodes(lambda node: node.kind == "ifelse"):
        if node.is_column:
            gaps.append(call("is.na", node))
        elif node.kind == "ifelse":
            test, (in_the_test, *in_the_branches) = node.arguments[0], map(has_gap, node.arguments)
            gaps.append(ifelse(call("is.na", test), in_the_test, ifelse(test, *in_the_branches)))
    return balanced("|", [*dict.fromkeys(gaps)] or [ZERO])


def polynomial(x: Expression, coefficients: Sequence[Expression]) -> Expression:
    """By Horner's rule. The constant comes first."""
    constant, *higher = coefficients
    return constant + x * polynomial(x, higher) if set(higher) - {ZERO} else constant


ZERO, ONE = number(0), number(1)
NA = ZERO / ZERO  # a constant NaN would not equal itself
