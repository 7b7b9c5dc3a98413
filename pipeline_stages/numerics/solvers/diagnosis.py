"""Why an iterative fit stands still: stray values, or a feature that separates the labels.

One timestamp among ages holds nearly all of that feature's curvature. The likelihood then stands
still while the row's loss melts away, exactly as if the feature separated the classes. This pass
looks at one feature at a time, so it serves Newton's method and descent at any width.
"""

from dataclasses import dataclass

import numpy as np

from ..families.family import Family
from ..fit import Status
from ..linalg.factors import TINY
from ..linalg.matrices import Array, elementwise, scale_columns, shift, unmixed, weighted_sums
from ..linalg.moments import DEPENDENT, Moments
from ..rows import Block, FeatureError, Rows, add, total
from .penalty import Penalty

SWAMPED = 1e6  # a feature's deviation, over that of its ordinary values
UNFITTED = 0.01  # a coefficient this many of the ordinary rows' standard errors from their optimum
RUNAWAY_STEP = 0.5  # at a finite optimum a Newton step is 0, and under separation 1 for ever


@dataclass(frozen=True)
class Diagnosis:
    """A value is ordinary if it lies within one deviation of a typical one."""

    rows: int
    strays: Array  # (p,) how many values lie so far out that they swamp each feature
    is_unfitted: Array  # (p,) whether the fit has stopped short of the feature's optimum
    separating: Array  # (p,) which features separate the labels all by themselves

    @staticmethod
    def of(
        data: Rows, moments: Moments, family: Family, raw: Array, held: Array | None = None
    ) -> Diagnosis:
        """Takes a pass, at the (c, 1 + p) coefficients `raw`. A penalty or a bound balances the
        slope `held` of the summed loss in each."""
        typical, deviations = moments.origin[:-1], moments.deviations()[:-1]
        units = np.where(deviations > 0, deviations, 1.0)

        def of(chunk: Block) -> tuple[Array, ...]:
            terms, w = family.terms(chunk.predictors(raw), chunk.y), chunk.w[:, None]
            z = scale_columns(unmixed(shift(chunk.x, typical)), 1 / units)
            ordinary = elementwise(z, lambda values: values**2 * (np.abs(values) <= 1))
            bend = w * (terms.information if terms.curvature is None else terms.curvature)
            return (
                weighted_sums(ordinary, chunk.w),
                weighted_sums(elementwise(z, lambda v: 1.0 * (np.abs(v) > 1)), np.ones(len(w))),
                weighted_sums(z, w * terms.slope),
                weighted_sums(ordinary, bend),
                weighted_sums(elementwise(z, np.abs), bend),
            )

        squares, far, slope, curvature, bend = data.reduce(
            lambda block: total(map(of, block.chunks(extra=len(raw)))), add
        )
        if held is not None:
            slope = slope - held[:, 1:].T / units[:, None]
        spread = np.sqrt(squares / moments.weight)
        varies = spread * units > DEPENDENT * np.abs(typical)  # an indicator's ordinary ones do not
        # A stray that the fit has got past leaves no slope that the ordinary rows could resolve.
        unit = moments.weight / moments.rows
        is_unfitted = (slope**2 > UNFITTED**2 * unit * curvature).any(axis=1)
        is_swamped = varies & (spread * SWAMPED < 1)
        is_running = (np.abs(slope) + TINY > RUNAWAY_STEP * bend).any(axis=1)
        separating = is_running & moments.informative(True) & ~is_swamped
        return Diagnosis(moments.rows, far * is_swamped, np.asarray(is_unfitted), separating)

    def refuse_strays(self, status: Status) -> None:
        """Strays are harmless to a fit that has come to its end in spite of them."""
        has_ended = status in (Status.CONVERGED, Status.SEPARATED)
        for feature in np.flatnonzero(self.strays * (self.is_unfitted | (not has_ended))):
            raise FeatureError(
                int(feature),
                f"lies over a million times as far out in {self.strays[feature]:,.0f} of "
                f"{self.rows:,} rows as in the rest, like a stray timestamp or a code for missing, "
                "and that stalls the fit. Remove or cap those values.",
            )


def held_slopes(penalty: Penalty, free: Array, raw: Array) -> Array:
    """The slopes of the loss that `penalty`, on the `free` ones of these coefficients, balances."""
    held, b = np.zeros(raw.size), raw.ravel()[free]
    held[free] = -(penalty.ridge * b + penalty.lasso * np.sign(b))
    return held.reshape(raw.shape)
