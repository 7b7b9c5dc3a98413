"""Why an iterative fit stands still: outliers, or a feature that separates the labels.

One timestamp among ages holds nearly all of that feature's curvature. The likelihood then stands
still while the row's loss vanishes, exactly as if the feature separated the classes. This pass
looks at one feature at a time, so it serves Newton's method and descent at any width.
"""

from dataclasses import dataclass

import numpy as np

from ..fit import Status
from ..linalg.basis import Basis
from ..linalg.factors import TINY
from ..linalg.matrices import Array, elementwise, scale_columns, shift, unmixed, weighted_sums
from ..linalg.moments import DEPENDENT
from ..rows import Block, FeatureError
from .problem import Problem

FAR_OUT = 1e6  # a feature's deviation, over that of its ordinary values
UNFITTED = 0.01  # a coefficient this many of the ordinary rows' standard errors from their optimum
RUNAWAY_STEP = 0.5  # at a finite optimum a Newton step is 0, and under separation 1 for ever


@dataclass(frozen=True)
class Diagnosis:
    """A value is ordinary if it lies within one deviation of a typical one."""

    rows: int
    outliers: Array  # (p,) how many of each feature's values dwarf all the others
    is_unfitted: Array  # (p,) whether the fit has stopped short of the feature's optimum
    separating: Array  # (p,) which features separate the labels all by themselves

    @staticmethod
    def of(problem: Problem, point: Array) -> Diagnosis:
        """Takes a pass."""
        family, moments, penalty = problem.family, problem.census.moments, problem.penalty
        raw = problem.shaped(flat := problem.to_raw(point))
        typical, deviations = moments.origin[:-1], moments.deviations()[:-1]
        units = np.where(deviations > 0, deviations, 1.0)

        def of(chunk: Block) -> tuple[Array, ...]:
            terms, w = family.terms(chunk.predictors(raw), chunk.y), chunk.w[:, None]
            z = scale_columns(unmixed(shift(chunk.x, typical)), 1 / units)
            ordinary = elementwise(z, lambda values: values**2 * (np.abs(values) <= 1))
            bend = w * terms.curvature
            return (
                weighted_sums(ordinary, chunk.w),
                weighted_sums(elementwise(z, lambda v: 1.0 * (np.abs(v) > 1)), np.ones(len(w))),
                weighted_sums(z, w * terms.slope),
                weighted_sums(ordinary, bend),
                weighted_sums(elementwise(z, np.abs), bend),
            )

        as_they_are = Basis.about(np.zeros(moments.width))
        squares, far, slope, curvature, bend = as_they_are.reduce(problem.data, of, extra=len(raw))
        of_the_penalty, b = np.zeros(len(flat)), flat[problem.free]
        of_the_penalty[problem.free] = penalty.ridge * b + penalty.lasso * np.sign(b)
        slope = slope + problem.shaped(of_the_penalty)[:, 1:].T / units[:, None]
        spread = np.sqrt(squares / moments.weight)
        varies = spread * units > DEPENDENT * np.abs(typical)  # an indicator's ordinary ones do not
        # An outlier that the fit has got past leaves no slope that the ordinary rows could resolve.
        unit = moments.weight / moments.rows
        is_unfitted = (slope**2 > UNFITTED**2 * unit * curvature).any(axis=1)
        has_outliers = varies & (spread * FAR_OUT < 1)
        is_running = (np.abs(slope) + TINY > RUNAWAY_STEP * bend).any(axis=1)
        separating = is_running & moments.informative(True) & ~has_outliers
        return Diagnosis(moments.rows, far * has_outliers, np.asarray(is_unfitted), separating)

    def refuse_outliers(self, status: Status) -> None:
        """Outliers are harmless to a fit that has come to its end in spite of them."""
        has_ended = status in (Status.CONVERGED, Status.SEPARATED)
        for feature in np.flatnonzero(self.outliers * (self.is_unfitted | (not has_ended))):
            raise FeatureError(
                int(feature),
                f"lies over a million times as far out in {self.outliers[feature]:,.0f} of "
                f"{self.rows:,} rows as in the rest, like a stray timestamp or a code for missing, "
                "and that stalls the fit. Remove or cap those values.",
            )
