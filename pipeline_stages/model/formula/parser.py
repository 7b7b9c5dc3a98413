"""A formula's text as a response, terms and offsets."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from ..curves import Curve
from ..expressions import Expression, call, column
from . import arithmetic, operators

CATEGORY_WRAPPERS, OFFSET = ("C", "factor", "as.factor"), "offset"
# One name, or the start of a call.
NAME = re.compile(rf"`(?:[^`]|``)+`|{arithmetic.NAME}")
BETWEEN_NAMES = re.compile(r"%in%|\*\*|\d+|[-+*:/^().|~\s]")
BRACKET = re.compile(r"""`(?:[^`]|``)*`|"[^"]*"|'[^']*'|[()]""")
CBIND = re.compile(r"\s*cbind\s*\((.*)\)\s*", re.DOTALL)


@dataclass(frozen=True)
class Factor:
    """What a term multiplies: a column or an expression."""

    name: str  # as written, less any C()
    expression: Expression
    wrapper: str = ""
    curve: Curve | None = None  # of the expression

    @staticmethod
    def of_column(name: str) -> Factor:
        return Factor(name, column(name))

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
    trials: Expression | None  # of cbind(successes, failures), whose response is the share


def parse(text: str, resolve: Callable[[str], str], others: Sequence[str]) -> Formula:
    """`resolve` gives a name as the frame spells it, and "." stands for those of `others` that are
    neither in the response nor absorbed."""
    left, tilde, right = _split(text, "~")
    if not (tilde and left.strip()):
        raise ValueError(f'The formula {text[:60]!r} needs a response, as in "y ~ x".')
    right, bar, after = _split(right, "|")
    response, trials = _response(left, resolve)
    absorbed = _factor(after, resolve) if bar else None
    is_computed = absorbed and (absorbed.curve or not absorbed.expression.is_column)
    if response.curve or response.wrapper == OFFSET:
        raise ValueError(f"A response takes no {response.wrapper}(). Compute it as a column first.")
    if is_computed:
        raise ValueError(
            "A formula takes one column to absorb after |. Give further factors as terms: C(year)."
        )

    indexed: dict[Factor, tuple[int, Factor]] = {}

    def index(factor: Factor) -> int:
        wrapper = "C" if factor.is_category else factor.wrapper
        key = Factor(
            "", factor.expression, wrapper, factor.curve and replace(factor.curve, name="")
        )
        return indexed.setdefault(key, (len(indexed), factor))[0]

    used = {name for f in (response, absorbed) if f for name in f.expression.columns}
    tokens: list[operators.Token] = []
    for piece in _pieces(right):
        if piece == ".":
            rest = [index(Factor.of_column(name)) for name in others if name not in used]
            tokens += ["(", *(token for at in rest for token in ("+", at)), ")"]
        elif not BETWEEN_NAMES.fullmatch(piece):
            tokens.append(index(_factor(piece, resolve)))
        elif not piece.isspace():
            tokens.append("^" if piece == "**" else piece)
    factors, (terms, intercept) = [factor for _, factor in indexed.values()], _terms(tokens, text)

    offsets = {at for at, factor in enumerate(factors) if factor.wrapper == OFFSET}
    if {term for term in terms if offsets.intersection(term)} != {(at,) for at in offsets}:
        raise ValueError(
            "An offset() can only be added, as a term alone. To subtract one, write offset(-x)."
        )
    # As in R, the response is no term of its own model.
    itself = {at for at, factor in enumerate(factors) if factor.expression == response.expression}
    no_terms = {(at,) for at in offsets | itself}
    terms = [term for term in terms if term not in no_terms]
    places = {at: place for place, at in enumerate(sorted({at for term in terms for at in term}))}
    return Formula(
        response,
        tuple(factors[at] for at in places),
        tuple(tuple(places[at] for at in term) for term in terms),
        intercept,
        tuple(factors[at].expression for at in sorted(offsets)),
        absorbed,
        trials,
    )


def _terms(tokens: list[operators.Token], text: str) -> tuple[list[tuple[int, ...]], bool]:
    if "|" in tokens and "(" in tokens[: tokens.index("|")]:
        raise ValueError(
            "Random effects such as (1 | g) are not fitted. For a fixed effect of each level, "
            'add C(g), or absorb it: "y ~ x | g". For dependence within levels, set clusterCol.'
        )
    try:
        return operators.expanded(tokens)
    except operators.TooManyTerms:
        raise ValueError(
            f"The formula {text[:60]!r} has too many terms: the limit is "
            f"{operators.MAX_TERMS:,}. Use fewer interactions."
        ) from None
    except SyntaxError:
        raise ValueError(
            f"The formula {text[:60]!r} is not understood. Join terms by + - * : / %in% and ^, "
            "put arithmetic in I(), and odd names in backticks."
        ) from None


def _response(text: str, resolve: Callable[[str], str]) -> tuple[Factor, Expression | None]:
    """The response, and its trials if it is cbind(successes, failures)."""
    if not (counts := CBIND.fullmatch(text)):
        return _factor(text, resolve), None
    first, comma, second = _split(counts[1], ",")
    if not comma:
        raise ValueError("cbind takes two counts, as in cbind(successes, failures) ~ x.")
    successes, failures = (_factor(count, resolve).expression for count in (first, second))
    trials = successes + failures
    # A row without trials has no weight, and a share of zero in place of 0 / 0.
    is_empty = call("==", successes, 0) * call("==", failures, 0)
    return Factor(text.strip(), successes / (trials + is_empty)), trials


def _factor(text: str, resolve: Callable[[str], str]) -> Factor:
    text, curves = text.strip(), Curve.kinds()
    wrappers = *CATEGORY_WRAPPERS, OFFSET, *curves
    expression, wrapper, arguments, keywords = arithmetic.parse(text, wrappers, resolve)
    if not expression.columns:
        raise ValueError(f"The formula's {text[:60]!r} holds no column. Put names in backticks.")
    if wrapper in curves:
        curve = curves[wrapper].called(text, expression, arguments, dict(keywords))
        return Factor(text, expression, wrapper, curve)
    if arguments or keywords:
        raise ValueError(f"The formula's {text[:60]!r} is not understood. Write {wrapper}(x).")
    is_column = expression.is_column and (wrapper or NAME.fullmatch(text))
    inner = text[text.index("(") + 1 : -1].strip() if wrapper else text
    return Factor(expression.value if is_column else inner, expression, wrapper)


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
    """Like `partition`, at the first `mark` outside quotes, backticks and brackets."""
    depth = 0
    for match in re.finditer(f"{BRACKET.pattern}|{re.escape(mark)}", text):
        depth += {"(": 1, ")": -1}.get(match[0], 0)
        if match[0] == mark and not depth:
            return text[: match.start()], mark, text[match.end() :]
    return text, "", ""
