"""The text of one factor as an expression, by R's grammar. Nothing in it is ever run."""

import itertools
import math
import re
from collections.abc import Callable, Collection
from typing import Any, NamedTuple

from ..expressions import (
    COMPARISONS,
    DATE_PARTS,
    NA,
    NUMBER,
    TEXT,
    Expression,
    balanced,
    call,
    column,
    number,
)
from ..operations import FUNCTIONS, nodes_written_out

NAME = r"(?:[^\W\d]|\.(?=[^\W\d]))[\w.]*"
TOKEN = re.compile(
    rf""""[^"]*"|'[^']*'|`(?:[^`]|``)+`|{NAME}|(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?L?"""
    r"|%in%|%%|%/%|\*\*|[<>=!]=|\S"
)
# How tightly each operator binds.
NEGATION, COMPARISON, SIGN = 3, 4, 8
PRECEDENCE = {"|": 1, "&": 2, **dict.fromkeys(COMPARISONS, COMPARISON), "+": 5, "-": 5, "*": 6}
PRECEDENCE |= {"/": 6, "%%": 7, "%/%": 7, "%in%": 7, "^": 9, "**": 9}
CONSTANTS = {"TRUE": number(1), "FALSE": number(0), "Inf": number(math.inf), "NA": NA}
KNOWN = "I", *FUNCTIONS, "ceiling", "round", "pmin", "pmax", "ifelse", *DATE_PARTS
MAX_DEPTH, MAX_NODES, MAX_DIGITS = 100, 20_000, 15
KEYWORD, PI = "keyword", "pi"


class Parsed(NamedTuple):
    expression: Expression
    wrapper: str = ""  # a function that stands around all of it
    arguments: tuple[Any, ...] = ()  # the constants that follow in the wrapper's call
    keywords: tuple[tuple[str, Any], ...] = ()  # and those that have a name


def parse(text: str, wrappers: Collection[str] = (), resolve: Callable[[str], str] = str) -> Parsed:
    """`resolve` gives a column's own spelling, and refuses a name that is none."""
    try:
        reader = _Reader(text, resolve)
        top = reader.read(0)
        if reader.unread:
            raise SyntaxError(f"It cannot hold {reader.unread[-1][:20]!r} there.")
        wrapper = top.kind if top.kind in wrappers else ""
        inner, *rest = top.arguments if wrapper else [top]
        expression = _checked(inner, depth=0)
        arguments = tuple(_constant(node) for node in rest if node.kind != KEYWORD)
        keywords = tuple((n.value, _constant(n.arguments[0])) for n in rest if n.kind == KEYWORD)
    except SyntaxError as error:
        cause = error.msg or "Check its brackets and operators, and put odd names in backticks."
        raise ValueError(f"The formula's {text[:60]!r} is not understood. {cause}") from None
    if next(itertools.islice(nodes_written_out(expression), MAX_NODES, None), None):
        raise ValueError(f"The formula's {text[:60]!r} is too long. Compute it as a column first.")
    return Parsed(expression, wrapper, arguments, keywords)


class _Reader:
    """Gives a tree in which any name may be called, with any arguments."""

    def __init__(self, text: str, resolve: Callable[[str], str]) -> None:
        self.unread: list[str] = TOKEN.findall(text)[::-1]  # with the next one last
        self.resolve, self.depth = resolve, 0

    def read(self, least: int) -> Expression:
        """Up to the first operator that binds no tighter than `least`."""
        self.depth += 1
        if self.depth > MAX_DEPTH:
            raise SyntaxError
        left, has_compared = self._operand(), False
        while self.unread and (strength := PRECEDENCE.get(self.unread[-1], 0)) > least:
            if has_compared and strength == COMPARISON:
                raise SyntaxError("Join comparisons by &, as in I(a < x & x < b).")
            sign, has_compared = self.unread.pop().replace("**", "^"), strength == COMPARISON
            left = call(sign, left, self.read(strength - 1 if sign == "^" else strength))
        self.depth -= 1
        return left

    def _operand(self) -> Expression:
        match token := self._next():
            case "(":
                inner = self.read(0)
                self._next(")")
                return inner
            case "+":
                return self.read(SIGN)
            case "-":
                value = self.read(SIGN)
                return number(0 - value.value) if value.kind == NUMBER else -value
            case "!":
                return call("!", self.read(NEGATION))
            case _ if token[0] in "\"'" and token[1:]:
                return Expression(TEXT, value=token[1:-1])
            case _ if token[0] == "`" and token[1:]:
                return column(self.resolve(token[1:-1].replace("``", "`")))
            case _ if re.fullmatch(NAME, token):
                return self._call(token) if self.unread[-1:] == ["("] else self._named(token)
            case _ if re.match(r"\.?\d", token):
                return number(float(token.rstrip("L")))
        raise SyntaxError(f"It cannot hold {token[:20]!r} there.")

    def _named(self, name: str) -> Expression:
        """As in R, a column may hide pi, but not TRUE."""
        try:
            return CONSTANTS.get(name) or column(self.resolve(name))
        except ValueError:
            if name != PI:
                raise
            return number(math.pi)

    def _call(self, name: str) -> Expression:
        arguments: list[Expression] = []
        while self._next("(" if not arguments else ",)") != ")":
            keyword = (self._next(), self._next())[0] if self.unread[-2:-1] == ["="] else ""
            value = self.read(0)
            arguments.append(Expression(KEYWORD, (value,), keyword) if keyword else value)
        return call(name, *arguments)

    def _next(self, among: str = "") -> str:
        if not self.unread:
            raise SyntaxError
        if among and self.unread[-1] not in [*among]:
            raise SyntaxError(f"It cannot hold {self.unread[-1][:20]!r} there.")
        return self.unread.pop()


def _checked(node: Expression, depth: int) -> Expression:
    """In the operations that the evaluators have."""
    if depth > MAX_DEPTH:
        raise SyntaxError("It is nested too deeply. Compute it as a column first.")
    if node.kind == NUMBER and not math.isfinite(node.value):
        raise SyntaxError("Only the breaks of cut may be infinite.")
    if node.kind == KEYWORD:
        raise SyntaxError(f"The argument {node.value[:20]!r} is not known. Leave it out.")
    if not node.arguments:
        return node
    kind, written = node.kind, node.arguments
    if kind == "%in%":
        items = written[1].arguments if written[1].kind == "c" else written[1:]
        written = (written[0], *items)
    if kind == "round" and written[-1].kind == KEYWORD and written[-1].value == "digits":
        written = (*written[:-1], *written[-1].arguments)
    match kind, [_checked(argument, depth + 1) for argument in written]:
        case "I", [x]:
            return x
        case "%in%", [x, *options]:  # which is never missing
            is_equal = balanced("|", [call("==", x, option) for option in options])
            return is_equal & call("!", call("is.na", x))
        case "&" | "|" | "!", operands:
            return call(kind, *map(_as_condition, operands))
        case "ifelse", [test, if_true, if_false]:
            return call(kind, _as_condition(test), if_true, if_false)
        case "pmin" | "pmax", operands:
            return balanced(kind, operands)
        case "round", [x, digits] if digits.kind == NUMBER and abs(digits.value) <= MAX_DIGITS:
            return call(kind, x, round(digits.value))
        case _, [x] if kind in DATE_PARTS and not x.is_column:
            raise SyntaxError(f"{kind}() takes a column of dates or timestamps.")
        case _, [x] if kind in KNOWN and kind != "ifelse":
            return call(kind, x)
        case _, [left, right] if kind in PRECEDENCE:
            return call(kind, left, right)
    if kind in KNOWN:
        raise SyntaxError(f"Check the arguments of {kind}().")
    raise SyntaxError(
        f"{kind[:20]}() cannot stand here. Inside a term, use {' '.join(KNOWN)}, "
        "or compute it as a column first."
    )


def _as_condition(value: Expression) -> Expression:
    return value if value.is_condition else call("!=", value, 0)


def _constant(node: Expression) -> Any:
    """A number, or a tuple of them from c(...)."""
    items = node.arguments if node.kind == "c" else [node]
    if any(item.kind != NUMBER for item in items):
        raise SyntaxError("After the column, write only plain numbers, or c() of those.")
    return tuple(item.value for item in items) if node.kind == "c" else node.value
