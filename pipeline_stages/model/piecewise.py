"""The two operations that first find which interval a number lies in: bins and splines."""

import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np

from ..numerics.linalg.matrices import Array
from .expressions import Expression, call

LABEL_DIGITS = 6  # or more, where two edges would look alike
SHORT_LABEL = 13  # characters


def bin_values(x: Array, *edges: float) -> Array:
    """Of bin(x, *edges): the number k for which edges[k - 1] < x <= edges[k]."""
    is_inside = np.isfinite(x) & (x > edges[0]) & (x <= edges[-1])
    return np.where(is_inside, np.searchsorted(edges, x), np.nan)


def bin_labels(edges: Sequence[float]) -> list[str]:
    """As R's cut has them, such as "(25,40]"."""
    spellings = ([_spelt(edge, digits) for edge in edges] for digits in range(LABEL_DIGITS, 18))
    distinct = next(texts for texts in spellings if len(set(texts)) == len(set(edges)))
    texts = [text.removesuffix(".0").replace("inf", "Inf") for text in distinct]
    return [f"({low},{high}]" for low, high in itertools.pairwise(texts)]


def _spelt(edge: float, digits: int) -> str:
    """Only a long fraction is rounded."""
    if len(exact := repr(edge)) <= SHORT_LABEL:
        return exact
    return repr(float(f"{edge:.{max(digits, len(str(int(abs(edge)))))}g}"))


def pieces_of[T](order: int, numbers: Sequence[T]) -> tuple[Sequence[T], list[Sequence[T]]]:
    """The breaks, and each piece's coefficients, of spline(x, order, *numbers).

    A piece is a polynomial in the distance from the break at which it starts. The first piece,
    which lies before all breaks, is in the distance from the first.
    """
    count = (len(numbers) - order) // (order + 1)
    return numbers[:count], [numbers[at : at + order] for at in range(count, len(numbers), order)]


def spline_values(x: Array, order: float, *numbers: Any) -> Array:
    breaks, pieces = pieces_of(int(order), numbers)
    piece = np.searchsorted(breaks, x, side="right")
    distance = np.where(np.isfinite(x), x, np.nan) - np.array([breaks[0], *breaks])[piece]
    values = np.zeros(len(x))
    for coefficients in np.array(pieces).T[::-1]:
        values *= distance
        values += coefficients[piece]
    return values


def spline_partials(x: Expression, order: Expression, *numbers: Expression) -> list[Expression]:
    breaks, pieces = pieces_of(int(order.value), numbers)
    lowered = (power * c.value for piece in pieces for power, c in enumerate(piece) if power)
    return [call("spline", x, order.value - 1, *breaks, *lowered)]
