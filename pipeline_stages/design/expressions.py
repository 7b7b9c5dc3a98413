"""The arithmetic inside a formula, as a tree that gives SQL, a value or a derivative.

A tree is a tuple: (COLUMN, name), (NUMBER, value), (TEXT, value), or an operation's name and its
arguments. Python's parser reads the text, but nothing is ever run as Python.
"""

import ast
import operator
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

type Expression = tuple[Any, ...]
COLUMN, NUMBER, TEXT = "column", "number", "text"
MAX_DEPTH, MAX_SQL = 100, 10**5
INFINITY = "CAST('Infinity' AS DOUBLE)"


def column(name: str) -> Expression:
    return COLUMN, name


def number(value: float) -> Expression:
    return NUMBER, float(value)


ZERO, ONE = number(0), number(1)


@dataclass(frozen=True)
class Operation:
    # Its SQL is null wherever R gives NaN or an infinity, since engines differ in what they raise.
    sql: str
    compute: Callable[..., Any]
    # Its derivative in each argument, from the arguments. A condition has none.
    partials: Callable[..., tuple[Expression, ...]] | None = None

    @property
    def arguments(self) -> int:
        return 2 if "{1}" in self.sql else 1


def _logarithm(base: float) -> Operation:
    unit = float(np.log(base))
    return Operation(
        "LN(NULLIF(GREATEST({0}, 0), 0))" + f" / {unit:.17e}" * (unit != 1),
        lambda a: np.log(a) / unit,
        lambda a: (("/", number(1 / unit), a),),
    )


def _power_partials(a: Expression, b: Expression) -> tuple[Expression, Expression]:
    lower = number(b[1] - 1) if b[0] == NUMBER else ("-", b, ONE)
    return ("*", b, ("^", a, lower)), ("*", ("^", a, b), ("log", a))


OPERATIONS = {
    "+": Operation("{0} + {1}", np.add, lambda a, b: (ONE, ONE)),
    "-": Operation("{0} - {1}", np.subtract, lambda a, b: (ONE, number(-1))),
    "*": Operation("{0} * {1}", np.multiply, lambda a, b: (b, a)),
    "/": Operation(
        "{0} / NULLIF({1}, 0)",
        np.divide,
        lambda a, b: (("/", ONE, b), ("/", ("-", ZERO, a), ("*", b, b))),
    ),
    "^": Operation("POWER({0}, {1})", np.float_power, _power_partials),
    "log": _logarithm(np.e),
    "log2": _logarithm(2),
    "log10": _logarithm(10),
    "log1p": Operation(
        "LN(NULLIF(GREATEST(1 + {0}, 0), 0))", np.log1p, lambda a: (("/", ONE, ("+", ONE, a)),)
    ),
    "exp": Operation("EXP({0})", np.exp, lambda a: (("exp", a),)),
    "sqrt": Operation(
        "CASE WHEN {0} >= 0 THEN SQRT({0}) END",
        np.sqrt,
        lambda a: (("/", number(0.5), ("sqrt", a)),),
    ),
    "abs": Operation("ABS({0})", np.abs, lambda a: (("-", (">", a, ZERO), ("<", a, ZERO)),)),
    "sin": Operation("SIN({0})", np.sin, lambda a: (("cos", a),)),
    "cos": Operation("COS({0})", np.cos, lambda a: (("-", ZERO, ("sin", a)),)),
    ">": Operation("{0} > {1}", operator.gt),
    ">=": Operation("{0} >= {1}", operator.ge),
    "<": Operation("{0} < {1}", operator.lt),
    "<=": Operation("{0} <= {1}", operator.le),
    "==": Operation("{0} = {1}", operator.eq),
    "!=": Operation("{0} <> {1}", operator.ne),
}
FUNCTIONS = [name for name in OPERATIONS if name.isidentifier()]
SYMBOLS = {ast.Add: "+", ast.Sub: "-", ast.Mult: "*", ast.Div: "/", ast.Pow: "^"} | {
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


def parse(text: str, wrappers: tuple[str, ...] = ()) -> tuple[str, Expression]:
    """The tree, and which of the functions `wrappers` stands around all of it, if any."""
    leaves: dict[str, Expression] = {}

    def plain(match: re.Match[str]) -> str:
        quoted, digits, ticked, name = match.groups()
        if digits:
            return digits
        leaf = (TEXT, quoted[1:-1]) if quoted else column(name or ticked.replace("``", "`"))
        leaves[f"v{len(leaves)}"] = leaf
        return f"v{len(leaves) - 1} "

    def called(node: ast.AST) -> str:
        """The function's name, if the node is a call with one argument."""
        match node:
            case ast.Call(func=ast.Name(id=name), args=[_], keywords=[]):
                return str(leaves[name][1])
        return ""

    def tree(node: Any, depth: int) -> Expression:
        name = called(node)
        match node:
            case _ if depth > MAX_DEPTH:
                pass
            case ast.Name(id=leaf):
                return leaves[leaf]
            case ast.Constant(value=int() | float() as value) if np.isfinite(float(value)):
                return number(value)
            case ast.UnaryOp(op=ast.USub() | ast.UAdd() as sign, operand=operand):
                inner = tree(operand, depth + 1)
                return ("-", ZERO, inner) if isinstance(sign, ast.USub) else inner
            case ast.BinOp(left, op, right) | ast.Compare(left, [op], [right]) if (
                type(op) in SYMBOLS
            ):
                return SYMBOLS[type(op)], tree(left, depth + 1), tree(right, depth + 1)
            case ast.Call() if name == "I" or name in FUNCTIONS:
                inner = tree(node.args[0], depth + 1)
                return inner if name == "I" else (name, inner)
        raise SyntaxError

    try:
        top: Any = ast.parse(TOKEN.sub(plain, text).replace("^", "**").strip(), mode="eval").body
        wrapper = called(top) if called(top) in wrappers else ""
        return wrapper, tree(top.args[0] if wrapper else top, 0)
    except SyntaxError, ValueError, KeyError, OverflowError, RecursionError, MemoryError:
        raise ValueError(
            f"The formula's {text[:60]!r} is not understood. An expression may hold + - * / ^, one "
            f"comparison, and I, {', '.join(FUNCTIONS)}. Compute anything else as a column first."
        ) from None


def columns(expression: Expression) -> list[str]:
    """The columns that it reads, in order and once each."""
    kind, *parts = expression
    if kind in (COLUMN, NUMBER, TEXT):
        return parts if kind == COLUMN else []
    return list(dict.fromkeys(name for part in parts for name in columns(part)))


def is_condition(expression: Expression) -> bool:
    return expression[0] in OPERATIONS and OPERATIONS[expression[0]].partials is None


def compares_text(expression: Expression) -> bool:
    """Whether it is a column's comparison with quoted text, as in I(origin == "JFK")."""
    kind, *parts = expression
    return kind in ("==", "!=") and {part[0] for part in parts} == {COLUMN, TEXT}


def numeric_leaves(expression: Expression) -> list[Expression]:
    """The columns and constants that it computes with."""
    if expression[0] in (COLUMN, NUMBER, TEXT):
        return [expression]
    parts = () if compares_text(expression) else expression[1:]
    return [leaf for part in parts for leaf in numeric_leaves(part)]


def renamed(expression: Expression, rename: Callable[[str], str]) -> Expression:
    kind, *parts = expression
    if kind in (COLUMN, NUMBER, TEXT):
        return column(rename(parts[0])) if kind == COLUMN else expression
    return kind, *(renamed(part, rename) for part in parts)


def to_sql(expression: Expression, name: Callable[[str], str], text: Callable[[str], str]) -> str:
    """Spark SQL for it as a double. `name` and `text` give the SQL of a column and of a string."""
    kind, *parts = expression
    if kind == COLUMN:
        return f"CAST({name(parts[0])} AS DOUBLE)"
    if kind == NUMBER:
        return double(parts[0])
    if compares_text(expression):
        arguments = [text(v) if k == TEXT else f"CAST({name(v)} AS STRING)" for k, v in parts]
    else:
        arguments = [to_sql(part, name, text) for part in parts]
        # In SQL, NaN is above every number, so a comparison would hide it.
        arguments = list(map(finite_or_null, arguments)) if is_condition(expression) else arguments
    sql = OPERATIONS[kind].sql.format(*arguments)
    if len(sql) > MAX_SQL:
        raise ValueError("An expression in the formula is too long. Compute it as a column first.")
    return f"CAST({sql} AS DOUBLE)" if is_condition(expression) else f"({sql})"


def double(value: float) -> str:
    """A literal that every SQL engine reads as this very double."""
    digits = repr(float(value))
    return f"({digits if 'e' in digits else digits + 'e0'})"


def is_finite(sql: str) -> str:
    return f"ABS({sql}) < {INFINITY}"


def finite_or_null(sql: str) -> str:
    return f"CASE WHEN {is_finite(sql)} THEN {sql} END"


def evaluate(expression: Expression, row: Mapping[str, Any]) -> float:
    """Its value in one row, or NaN where its SQL would be null or not finite."""
    kind, *parts = expression
    if kind in (COLUMN, NUMBER):
        value = row[parts[0]] if kind == COLUMN else parts[0]
        return np.nan if value is None else float(value)
    if compares_text(expression):
        texts = [row[value] if own == COLUMN else value for own, value in parts]
        return np.nan if None in texts else float(OPERATIONS[kind].compute(*map(str, texts)))
    arguments = [evaluate(part, row) for part in parts]
    with np.errstate(all="ignore"):
        value = OPERATIONS[kind].compute(*arguments)
    return float(value) if np.isfinite([value, *arguments]).all() else np.nan


def derivative(expression: Expression, name: str) -> Expression:
    """In the column `name`. It is ZERO for what does not vary smoothly with that."""
    kind, *parts = expression
    if kind in (COLUMN, NUMBER, TEXT):
        return ONE if expression == column(name) else ZERO
    result, partials = ZERO, OPERATIONS[kind].partials
    for part, partial in zip(parts, partials(*parts), strict=True) if partials else ():
        if (inner := derivative(part, name)) != ZERO:
            result = "+", result, ("*", partial, inner)
    return result
