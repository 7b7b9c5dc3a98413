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
MAX_DEPTH = 100
INFINITY, NAN = "CAST('Infinity' AS DOUBLE)", "CAST('NaN' AS DOUBLE)"


def column(name: str) -> Expression:
    return COLUMN, name


def number(value: float) -> Expression:
    return NUMBER, float(value)


ZERO, ONE = number(0), number(1)


@dataclass(frozen=True)
class Operation:
    # Spark's SQL. It holds each argument once, or a nested expression would double at each level.
    sql: str
    compute: Callable[..., Any]
    # Its derivative in each argument, from the arguments. A condition has none.
    partials: Callable[..., tuple[Expression, ...]] | None = None
    # For other engines, which raise an error where Spark gives null or NaN.
    guarded_sql: str = ""

    @property
    def arguments(self) -> int:
        return 2 if "{1}" in self.sql else 1


def _logarithm(base: float) -> Operation:
    unit = float(np.log(base))
    in_units = f" / {unit:.17e}" if unit != 1 else ""
    return Operation(
        "LN({0})" + in_units,
        lambda a: np.log(a if a > 0 else np.nan) / unit,
        lambda a: (("/", number(1 / unit), a),),
        "LN(NULLIF(GREATEST({0}, 0), 0))" + in_units,
    )


def _power_partials(a: Expression, b: Expression) -> tuple[Expression, Expression]:
    lower = number(b[1] - 1) if b[0] == NUMBER else ("-", b, ONE)
    return ("*", b, ("^", a, lower)), ("*", ("^", a, b), ("log", a))


OPERATIONS = {
    "+": Operation("{0} + {1}", np.add, lambda a, b: (ONE, ONE)),
    "-": Operation("{0} - {1}", np.subtract, lambda a, b: (ONE, number(-1))),
    "*": Operation("{0} * {1}", np.multiply, lambda a, b: (b, a)),
    "/": Operation(
        "TRY_DIVIDE({0}, {1})",
        lambda a, b: a / b if b else np.nan,
        lambda a, b: (("/", ONE, b), ("/", ("-", ZERO, a), ("*", b, b))),
        "{0} / NULLIF({1}, 0)",
    ),
    "^": Operation("POWER({0}, {1})", np.float_power, _power_partials),
    "log": _logarithm(np.e),
    "log2": _logarithm(2),
    "log10": _logarithm(10),
    "log1p": Operation(
        "LOG1P({0})",
        lambda a: np.log1p(a if a > -1 else np.nan),
        lambda a: (("/", ONE, ("+", ONE, a)),),
        "LN(NULLIF(GREATEST(1 + {0}, 0), 0))",
    ),
    "exp": Operation("EXP({0})", np.exp, lambda a: (("exp", a),)),
    "sqrt": Operation(
        "SQRT({0})",
        np.sqrt,
        lambda a: (("/", number(0.5), ("sqrt", a)),),
        "SQRT(NULLIF(GREATEST(COALESCE({0}, -1), -1e-300), -1e-300))",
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
LOGARITHMS = "log", "log2", "log10"
NAMED_AS_LOG = re.compile(r"(?<![a-zA-Z])(?i:log|ln)|[a-z]Log")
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


def conditions(expression: Expression) -> list[Expression]:
    """The outermost comparisons in it."""
    if is_condition(expression) or expression[0] in (COLUMN, NUMBER, TEXT):
        return [expression] if is_condition(expression) else []
    return [found for part in expression[1:] for found in conditions(part)]


def exposures(offset: Expression) -> list[Expression]:
    """The values whose logarithm an offset adds. Where one is zero, so is the mean."""
    match offset:
        case kind, value if kind in LOGARITHMS:
            return [value]
        case "+", left, right:
            return exposures(left) + exposures(right)
        case "-", left, _:
            return exposures(left)
        case ("*", ("number", factor), other) | ("*" | "/", other, ("number", factor)):
            return exposures(other) if factor > 0 else []
    return []


def is_logarithm(offset: Expression) -> bool:
    """Whether it takes one, or has a column that is named as one, such as "log_exposure"."""
    kind, *parts = offset
    if kind in (COLUMN, NUMBER, TEXT):
        return kind == COLUMN and bool(NAMED_AS_LOG.search(parts[0]))
    return kind.startswith("log") or any(map(is_logarithm, parts))


def written(expression: Expression, nested: bool = False) -> str:
    """As a formula would have it."""
    kind, *parts = expression
    if kind in (COLUMN, NUMBER, TEXT):
        return {COLUMN: "{}", NUMBER: "{:.15g}", TEXT: '"{}"'}[kind].format(*parts)
    if kind in FUNCTIONS:
        return f"{kind}({written(parts[0])})"
    text = f" {kind} ".join(written(part, nested=True) for part in parts)
    return f"({text})" if nested else text


class SqlWriter:
    """Writes an expression as a double in Spark's SQL. A subclass spells the leaves."""

    is_guarded = False  # whether it is on its way to another engine

    def name(self, column: str) -> str:
        raise NotImplementedError

    def text(self, value: str) -> str:
        raise NotImplementedError

    def as_number(self, column: str) -> str:
        return f"CAST({self.name(column)} AS DOUBLE)"

    def as_text(self, column: str) -> str:
        return f"CAST({self.name(column)} AS STRING)"

    def value(self, expression: Expression) -> str:
        kind, *parts = expression
        if kind in (COLUMN, NUMBER):
            return self.as_number(parts[0]) if kind == COLUMN else double(parts[0])
        if compares_text(expression):
            arguments = [(self.text if k == TEXT else self.as_text)(leaf) for k, leaf in parts]
        elif is_condition(expression):  # in SQL, NaN is above every number
            without_nan = f"NULLIF({{}}, {NAN})" if self.is_guarded else "NANVL({}, NULL)"
            arguments = [without_nan.format(self.value(part)) for part in parts]
        else:
            arguments = [self.value(part) for part in parts]
        operation = OPERATIONS[kind]
        sql = ((self.is_guarded and operation.guarded_sql) or operation.sql).format(*arguments)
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
    """Its value in one row, or NaN where its SQL would be null or NaN."""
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
    return np.nan if np.isnan(arguments).any() else float(value)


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
