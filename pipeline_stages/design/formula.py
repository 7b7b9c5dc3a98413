"""A formula's text as a response, terms and offsets. formulaic works out the operators."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from . import expressions
from .expressions import Expression

CATEGORY_WRAPPERS, OFFSET = ("C", "factor", "as.factor"), "offset"
# One name, or the start of a call. The operators and the digits between them are formulaic's.
NAME = re.compile(r"`(?:[^`]|``)+`|(?:[^\W\d]|\.(?=[^\W\d]))[\w.]*")
BETWEEN_NAMES = re.compile(r"%in%|\d+|[-+*:/^().|~\s]")
BRACKET = re.compile(r"""`(?:[^`]|``)*`|"[^"]*"|'[^']*'|[()]""")
MAX_PRODUCTS, MAX_POWER = 50_000, 9


@dataclass(frozen=True)
class Factor:
    """What a term multiplies: a column or an expression."""

    name: str  # as written, less any C()
    expression: Expression
    wrapper: str = ""

    @staticmethod
    def of_column(name: str) -> Factor:
        return Factor(name, expressions.column(name))

    @property
    def is_category(self) -> bool:
        return self.wrapper in CATEGORY_WRAPPERS


@dataclass(frozen=True)
class Formula:
    response: Factor
    factors: tuple[Factor, ...]  # in the order of their first appearance
    terms: tuple[tuple[int, ...], ...]  # indices of factors. Terms of lower order come first.
    intercept: bool
    offsets: tuple[Expression, ...]
    absorbed: Factor | None


def parse(text: str, resolve: Callable[[str], str], others: Sequence[str]) -> Formula:
    """`resolve` gives a name as the frame spells it, and "." stands for those of `others` that are
    neither in the response nor absorbed."""
    left, tilde, right = _split(text, "~")
    if not (tilde and left.strip()):
        raise ValueError(f'The formula {text[:60]!r} needs a response, as in "y ~ x".')
    right, bar, after = _split(right, "|")
    response = _factor(left, resolve)
    absorbed = _factor(after, resolve) if bar else None
    if response.wrapper == OFFSET or (absorbed and absorbed.expression[0] != expressions.COLUMN):
        raise ValueError(
            "A formula takes one response before ~, and one column to absorb after |. "
            "Give further factors as terms: C(year)."
        )

    factors: dict[tuple[Expression, str], Factor] = {}

    def symbol(factor: Factor) -> str:
        key = factor.expression, CATEGORY_WRAPPERS[0] if factor.is_category else factor.wrapper
        factors.setdefault(key, factor)
        return f" f{list(factors).index(key)} "

    used = {name for f in (response, absorbed) if f for name in expressions.columns(f.expression)}
    symbols = ""
    for piece in _pieces(right):
        if piece == ".":
            rest = [symbol(Factor.of_column(name)) for name in others if name not in used]
            symbols += f"({'+'.join(rest)})"
        else:
            symbols += piece if BETWEEN_NAMES.fullmatch(piece) else symbol(_factor(piece, resolve))
    return _assembled(response, list(factors.values()), *_terms(symbols, text), absorbed)


def _terms(symbols: str, text: str) -> tuple[list[tuple[int, ...]], bool]:
    import formulaic  # which takes longer to import than all of this package

    try:
        if any(int(power) > MAX_POWER for power in re.findall(r"(?:\^|\*\*)\s*(\d+)", symbols)):
            raise ValueError
        if not symbols.strip() or re.search("[~|]", symbols) or _most_terms(symbols) > MAX_PRODUCTS:
            raise ValueError
        parsed = [[factor.expr for factor in term.factors] for term in formulaic.Formula(symbols)]
        names = [term for term in parsed if term != ["1"]]
        terms = [tuple(sorted(int(name.split("f")[1]) for name in term)) for term in names]
    except Exception:  # formulaic raises many kinds, and its messages show our symbols
        raise ValueError(
            f"The formula {text[:60]!r} is not understood, or has too many terms. Join "
            "terms by + - * : / and ^, put arithmetic in I(), and odd names in backticks."
        ) from None
    return terms, len(names) < len(parsed)


def _most_terms(symbols: str) -> float:
    """A bound on how many products formulaic would form, which is quick where that is not."""
    sums, products, last = [0.0], [1.0], 1.0  # for each open bracket
    for token in re.findall(r"f\d+|\^\d+|[-+()*/]", re.sub(r"(\^|\*\*)\s*", "^", symbols)):
        if token == "(":
            sums, products = [*sums, 0.0], [*products, 1.0]
        elif token in "+-":
            sums[-1], products[-1] = sums[-1] + products[-1], 1.0
        elif token in "*/":  # which keep their operands beside the product
            products[-1] = 2 * products[-1] + 1
        elif token.startswith("^"):
            products[-1] *= last ** (int(token[1:]) - 1)
        else:
            last = sums.pop() + products.pop() if token == ")" else 1.0
            products[-1] *= last
    return sums[0] + products[0]


def _assembled(
    response: Factor,
    factors: list[Factor],
    terms: list[tuple[int, ...]],
    intercept: bool,
    absorbed: Factor | None,
) -> Formula:
    offsets = [term for term in terms if any(factors[at].wrapper == OFFSET for at in term)]
    if any(len(term) > 1 for term in offsets):
        raise ValueError("An offset() cannot be part of an interaction. Add it as a term alone.")
    # As in R, the response is no term of its own model.
    own = [(at,) for at, factor in enumerate(factors) if factor.expression == response.expression]
    terms = [term for term in terms if term not in offsets + own]
    used = sorted({at for term in terms for at in term})
    return Formula(
        response,
        tuple(factors[at] for at in used),
        tuple(tuple(map(used.index, term)) for term in terms),
        intercept,
        tuple(factors[at].expression for (at,) in offsets),
        absorbed,
    )


def _factor(text: str, resolve: Callable[[str], str]) -> Factor:
    text = text.strip()
    wrapper, written = expressions.parse(text, (*CATEGORY_WRAPPERS, OFFSET))
    expression = expressions.renamed(written, resolve)
    if not expressions.columns(expression):
        raise ValueError(f"The formula's {text[:60]!r} holds no column. Put names in backticks.")
    is_column = expression[0] == expressions.COLUMN and (wrapper or NAME.fullmatch(text))
    inner = text[text.index("(") + 1 : -1].strip() if wrapper else text
    return Factor(expression[1] if is_column else inner, expression, wrapper)


def _pieces(text: str) -> list[str]:
    """The text cut into names, whole calls, and what stands between them."""
    pieces, at = [], 0
    while at < len(text):
        name = NAME.match(text, at)
        match = name or BETWEEN_NAMES.match(text, at)
        end = match.end() if match else len(text)
        if name and text[end:].lstrip().startswith("("):
            end = _end_of_call(text, end)
        pieces.append(text[at:end])
        at = end
    return pieces


def _end_of_call(text: str, start: int) -> int:
    depth = 0
    for match in BRACKET.finditer(text, start):
        depth += {"(": 1, ")": -1}.get(match[0], 0)
        if not depth:
            return match.end()
    return len(text)


def _split(text: str, mark: str) -> tuple[str, str, str]:
    """Like `partition`, at the first `mark` outside quotes and backticks."""
    at = BRACKET.sub(lambda match: " " * len(match[0]), text).find(mark)
    return (text[:at], mark, text[at + 1 :]) if at >= 0 else (text, "", "")
