"""What an offset says of a row's exposure. As in R, the logarithm of none is minus infinity."""

import functools
import math
import operator
import re
from collections.abc import Sequence

from .expressions import NUMBER, Expression, call, total

LOGARITHMS = "log", "log2", "log10"
NAMED_AS_LOG = re.compile(r"(?<![a-zA-Z])(?i:log|ln)|[a-z]Log")


def exposure_of(offsets: Sequence[Expression]) -> Expression | None:
    """The product of the values whose logarithm they add. Where it is zero, so is the mean."""
    factors = _logged(total(offsets))
    return functools.reduce(operator.mul, factors) if factors else None


def summed(offsets: Sequence[Expression]) -> Expression:
    exposure = exposure_of(offsets)
    if exposure is None:
        return total(offsets)
    return call("ifelse", call("==", exposure, 0), -math.inf, total(offsets))


def is_logarithm(offset: Expression) -> bool:
    """Whether it takes one, or has a column that is named as one, such as "log_exposure"."""
    takes_one = any(node.kind.startswith("log") for node in offset.nodes())
    return takes_one or any(map(NAMED_AS_LOG.search, offset.columns))


def _logged(offset: Expression) -> list[Expression]:
    match offset.kind, offset.arguments:
        case kind, [value] if kind in LOGARITHMS:
            return [value]
        case "+", [left, right]:
            return _logged(left) + _logged(right)
        case "-", [left, _]:
            return _logged(left)
        case "*", [factor, other] if factor.kind == NUMBER and factor.value > 0:
            return _logged(other)
        case "*" | "/", [other, factor] if factor.kind == NUMBER and factor.value > 0:
            return _logged(other)
    return []
