"""A number as a category of bins, which are closed on the right."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from ...numerics.linalg.histogram import Histogram
from ..expressions import Expression, call
from .curve import Curve, Learnt, QuantileCurve

MAX_BINS = 200


@dataclass(frozen=True)
class Cut(Curve):
    """R's. It learns nothing, and a value outside its breaks has no bin."""

    function, usage = "cut", "cut(x, c(-Inf, 25, 40, Inf)), or for bins of equal counts qcut(x, 10)"
    is_category = True
    parameter_count, learns = 0, False

    breaks: tuple[float, ...]

    def __post_init__(self) -> None:
        if not 2 < len(self.breaks) <= MAX_BINS + 1:
            raise ValueError(f"{self.name[:60]!r} needs from 3 to {MAX_BINS + 1} breaks.")
        if list(self.breaks) != sorted(set(self.breaks)):
            raise ValueError(
                f"The breaks of {self.name[:60]!r} must rise. Sort them, without repeats."
            )

    def basis(self, x: Expression, parameters: Sequence[Expression]) -> Sequence[Expression]:
        return [call("bin", x, *self.breaks)]


@dataclass(frozen=True)
class QuantileCut(QuantileCurve):
    """Bins of equal counts, as far as ties allow. The outer ones are open."""

    function, usage = "qcut", "qcut(x, 10)"
    is_category = True

    bins: int

    def __post_init__(self) -> None:
        self.check_whole("the number of bins", self.bins, 2, MAX_BINS)

    @property
    def parts(self) -> int:
        return int(self.bins)

    @property
    def parameter_count(self) -> int:
        return self.parts - 1

    def learnt(self, tally: Histogram) -> Learnt:
        # A bin without rows joins the next, or at the top the one before.
        edges = tally.quantiles(self.shares)
        edges = edges[(tally.sums_between(edges)[0, :-1] > 0) & (edges < tally.high[-1])]
        weights = {str(at): weight for at, weight in enumerate(tally.sums_between(edges)[1], 1)}
        return Learnt([*edges, *np.full(self.parameter_count - len(edges), math.inf)], bins=weights)

    def basis(self, x: Expression, parameters: Sequence[Expression]) -> Sequence[Expression]:
        return [call("bin", x, -math.inf, *parameters, math.inf)]
