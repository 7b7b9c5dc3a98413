"""The text of one factor as an expression. Python's parser reads it, but nothing is ever run."""

import ast
import math
import re
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from ..expressions import FUNCTIONS, TEXT, Expression, call, column, number

MAX_DEPTH = 100
SYMBOLS = {
    ast.Add: "+",
    ast.Sub: "-",
    ast.Mult: "*",
    ast.Div: "/",
    ast.Pow: "^",
    ast.Gt: ">",
    ast.GtE: ">=",
    ast.Lt: "<",
    ast.LtE: "<=",
    ast.Eq: "==",
    ast.NotEq: "!=",
}
# Quoted text, a number, or a name as R has it. Python reads the first two as R does.
TOKEN = re.compile(
    r"""("[^"]*"|'[^']*')|(\d*\.?\d+(?:[eE][-+]?\d+)?)|`((?:[^`]|``)+)`|([^\W\d][\w.]*)"""
)


class Parsed(NamedTuple):
    expression: Expression
    wrapper: str = ""  # a function that stands around all of it
    arguments: tuple[float, ...] = ()  # the numbers that follow in the wrapper's call


def parse(
    text: str, wrappers: Mapping[str, int] = frozendict(), resolve: Callable[[str], str] = str
) -> Parsed:
    """`wrappers` has how many numbers each takes. `resolve` gives a column's own spelling."""
    leaves: dict[str, Expression] = {}

    def plain(match: re.Match[str]) -> str:
        quoted, digits, ticked, name = match.groups()
        if digits:
            return digits
        leaf = (
            Expression(TEXT, value=quoted[1:-1])
            if quoted
            else column(name or ticked.replace("``", "`"))
        )
        leaves[f"v{len(leaves)}"] = leaf
        return f"v{len(leaves) - 1} "

    def function(node: ast.AST) -> str:
        match node:
            case ast.Call(func=ast.Name(id=name), keywords=[]):
                return str(leaves[name].value)
        return ""

    def tree(node: Any, depth: int = 0) -> Expression:
        match node:
            case _ if depth > MAX_DEPTH:
                pass
            case ast.Name(id=leaf):
                return leaves[leaf]
            case ast.Constant(value=int() | float() as value) if math.isfinite(value):
                return number(value)
            case ast.UnaryOp(op=ast.USub(), operand=operand):
                return -tree(operand, depth + 1)
            case ast.UnaryOp(op=ast.UAdd(), operand=operand):
                return tree(operand, depth + 1)
            case ast.BinOp(left, op, right) | ast.Compare(left, [op], [right]):
                return call(SYMBOLS[type(op)], tree(left, depth + 1), tree(right, depth + 1))
            case ast.Call(args=[argument]) if (name := function(node)) in ("I", *FUNCTIONS):
                inner = tree(argument, depth + 1)
                return inner if name == "I" else call(name, inner)
        raise SyntaxError

    try:
        top: Any = ast.parse(TOKEN.sub(plain, text).replace("^", "**").strip(), mode="eval").body
        wrapper = function(top) if function(top) in wrappers else ""
        inner, *rest = top.args if wrapper else [top]
        expression, arguments = tree(inner), tuple(float(ast.literal_eval(node)) for node in rest)
    except SyntaxError, ValueError, TypeError, KeyError, OverflowError, RecursionError, MemoryError:
        raise ValueError(
            f"The formula's {text[:60]!r} is not understood. An expression may hold + - * / ^, one "
            f"comparison, and I, {', '.join(FUNCTIONS)}. One of {', '.join(wrappers)} may stand "
            "around all of it. Compute anything else as a column first."
        ) from None
    if len(arguments) != (count := wrappers.get(wrapper, 0)):
        usage = ", ".join(["x", *["number"] * count])
        raise ValueError(
            f"The formula's {text[:60]!r} is not understood. Write {wrapper}({usage})."
        )
    expression = expression.replaced(lambda n: column(resolve(n.value)) if n.is_column else None)
    return Parsed(expression, wrapper, arguments)
