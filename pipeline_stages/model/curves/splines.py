"""R's bs and ns. Each column is kept as its polynomial pieces."""

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar

import numpy as np
lazy import scipy

from ...numerics.linalg.histogram import Histogram
from ...numerics.linalg.matrices import Array
from ...numerics.rows import DataError
from ..expressions import Expression, call
from .curve import Learnt, QuantileCurve, as_tuple

MAX_COLUMNS, MAX_DEGREE = 50, 5
CUBIC = 4  # coefficients


@dataclass(frozen=True)
class Spline(QuantileCurve):
    tail_order: ClassVar[int]  # the coefficients of a piece beyond the training range

    df: int | None = None
    knots: float | tuple[float, ...] | None = None

    def __post_init__(self) -> None:
        if self.df is not None and self.knots is not None:
            raise ValueError(f"{self.name!r} has both df and knots. Give only one of them.")
        columns = self.columns if self.df is None else self.df
        self.check_whole("df", columns, self.columns_without_knots, MAX_COLUMNS)

    @property
    def order(self) -> int:
        """The coefficients of a piece."""
        raise NotImplementedError

    @property
    def columns_without_knots(self) -> int:
        raise NotImplementedError

    @property
    def knot_count(self) -> int:
        if self.knots is not None:
            return len(as_tuple(self.knots))
        return int(self.df or self.columns_without_knots) - self.columns_without_knots

    @property
    def columns(self) -> int:
        return self.knot_count + self.columns_without_knots

    @property
    def parts(self) -> int:
        return self.knot_count + 1 if self.knots is None else 1

    @property
    def parameter_count(self) -> int:
        """The breaks, which are the knots and both ends, and each column's pieces."""
        breaks = self.knot_count + 2
        return breaks + self.columns * (breaks + 1) * self.order

    def learnt(self, tally: Histogram) -> Learnt:
        self.check_distinct(len(tally.low), self.columns, "Give it fewer knots, or a lower df.")
        low, high, knots = tally.low[0], tally.high[-1], self._knots(tally)
        spline = self._spline(np.array([*[low] * self.order, *knots, *[high] * self.order]))
        breaks = np.array([low, *knots, *[high] * (1 + self.knot_count - len(knots))])
        # Taylor's coefficients at the start of each piece, as (columns, pieces, order).
        starts = np.append(low, breaks)
        terms = [spline(starts, power) / math.factorial(power) for power in range(self.order)]
        pieces = np.transpose(terms)
        pieces[:, [0, -1], self.tail_order :] = 0
        unused = self.columns - len(pieces)
        return Learnt(
            [*breaks, *np.pad(pieces, [(0, unused), (0, 0), (0, 0)]).ravel()], len(pieces)
        )

    def basis(self, x: Expression, parameters: Sequence[Expression]) -> Sequence[Expression]:
        breaks, coefficients = parameters[: self.knot_count + 2], parameters[self.knot_count + 2 :]
        columns = itertools.batched(coefficients, len(coefficients) // self.columns, strict=True)
        return [call("spline", x, self.order, *breaks, *pieces) for pieces in columns]

    def _knots(self, tally: Histogram) -> Array:
        """As in R, tied knots loosen their joint. Those that would add no column are left out."""
        low, high = tally.low[0], tally.high[-1]
        knots = (
            tally.quantiles(self.shares) if self.knots is None else np.sort(as_tuple(self.knots))
        )
        if ((knots < low) | (knots > high)).any():
            raise DataError(
                f"The knots of {self.name!r} must lie in its range, {low:g} to {high:g}."
            )
        earlier_ties = np.arange(len(knots)) - np.searchsorted(knots, knots)
        return np.asarray(knots[(knots > low) & (knots < high) & (earlier_ties < self.order)])

    def _spline(self, knots: Array) -> scipy.interpolate.BSpline:
        """Its columns, on all these knots."""
        raise NotImplementedError


class NaturalSpline(Spline):
    """Cubic between its knots, and straight beyond the training range."""

    function, usage = "ns", "ns(x, 4) or ns(x, knots=c(30, 60))"
    order, tail_order = CUBIC, 2
    columns_without_knots = 1

    def _spline(self, knots: Array) -> scipy.interpolate.BSpline:
        """The combinations of B-splines that do not bend at either end."""
        free = _b_splines(knots, self.order)
        bends = free(knots[[0, -1]], 2)
        return free.construct_fast(
            knots, free.c @ np.linalg.qr(bends.T, "complete").Q[:, 2:], free.k
        )


@dataclass(frozen=True)
class BSpline(Spline):
    """Of any degree. Beyond the training range it holds its end values."""

    function, usage = "bs", "bs(x, 5) or bs(x, knots=c(30, 60), degree=3)"
    tail_order = 1

    degree: int = 3

    def __post_init__(self) -> None:
        self.check_whole("the degree", self.degree, 1, MAX_DEGREE)
        super().__post_init__()

    @property
    def order(self) -> int:
        return int(self.degree) + 1

    @property
    def columns_without_knots(self) -> int:
        return int(self.degree)

    def _spline(self, knots: Array) -> scipy.interpolate.BSpline:
        return _b_splines(knots, self.order)


def _b_splines(knots: Array, order: int) -> scipy.interpolate.BSpline:
    """All but the first, in whose place the model has its intercept."""
    return scipy.interpolate.BSpline(knots, np.eye(len(knots) - order)[:, 1:].copy(), order - 1)
