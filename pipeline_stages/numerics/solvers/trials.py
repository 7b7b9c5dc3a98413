"""What every search for a penalty has: a grid, a trial of each point, and a choice among those."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from ..families.family import Family
from ..fit import Settings
from ..linalg.matrices import Array
from ..linalg.moments import Moments
from ..rows import DataError
from .penalty import Penalty, scales_of

RIDGE_AS_MIX = 1e-3  # a ridge's path starts where it leaves this share of each slope
# A path ends where it shrinks a standardised slope by the first share, and any by the second.
FAINTEST, FAINT = 1e-5, 1e-2
WIDEST_PRIOR = 10.0  # or where it is a prior so wide, in units of one row's variance
POINTS_PER_DECADE, POINTS = 3, (20, 30)


@dataclass(frozen=True)
class Trial:
    settings: Settings
    coefficients: Array  # (c, 1 + p) of all rows
    scores: Array  # of each held-out fold. Lower is better.
    weights: Array  # of those in the `score`
    converged: bool

    @property
    def score(self) -> float:
        return float(np.average(self.scores, weights=self.weights))

    @property
    def error(self) -> float:
        """The standard error of the score, as cv.glmnet has it."""
        if len(self.scores) < 2 or not math.isfinite(self.score):
            return math.nan
        spread = np.average((self.scores - self.score) ** 2, weights=self.weights)
        return math.sqrt(spread / (len(self.scores) - 1))


def chosen(trials: Sequence[Trial], selection: str) -> Trial:
    """The best or, for "1se", its mix's largest penalty that is within a standard error of it."""
    strongest_first = sorted(trials, key=lambda trial: -trial.settings.reg_param)
    best = min(
        strongest_first, key=lambda trial: math.inf if math.isnan(trial.score) else trial.score
    )
    if not math.isfinite(best.score):
        raise DataError(
            "At every penalty, some held-out row gets a mean that the family cannot have. "
            "Use the family's default link, or larger regParams."
        )
    limit = best.score + (best.error if selection == "1se" else 0)
    alike = (t for t in strongest_first if t.settings.elastic_net == best.settings.elastic_net)
    return next((trial for trial in alike if trial.score <= limit), best)


def default_penalties(
    settings: Settings, moments: Moments, family: Family, gradient: Array, curvature: float
) -> list[float]:
    """A grid for the mix in `settings`, from its weakest penalty to its strongest.

    `gradient` is the mean loss's in the (..., p) slopes, where only the free terms are fitted. A
    lasso acts against that, and a ridge against the loss's `curvature` in a standardised slope.
    """
    mix, lasso = (
        settings.elastic_net,
        replace(settings, reg_param=1.0, elastic_net=1.0, bounds=None),
    )
    weights = Penalty.of(lasso, moments, family, 1 + np.arange(moments.width)).lasso
    used = (weights > 0) & moments.informative(True)
    entry = float((np.abs(gradient)[..., used] / weights[used]).max(initial=0))  # of the first term
    if not (entry and curvature):
        return [1.0]
    # The features' deviations, in the units that they are penalised in.
    units = moments.deviations()[:-1][used] / scales_of(settings, moments, family)[used]
    prior = 1 / (WIDEST_PRIOR * moments.rows)
    of_a_lasso = entry * min(FAINTEST, min(FAINT, math.sqrt(prior)) * units.min() / units.max())
    of_a_ridge = curvature * min(FAINTEST, prior, FAINT * units.min() ** 2)
    lowest = of_a_lasso if mix == 1 else min(of_a_lasso, of_a_ridge) if mix else of_a_ridge
    highest = entry / mix if mix >= RIDGE_AS_MIX else curvature * units.max() ** 2 / RIDGE_AS_MIX
    points = np.clip(round(POINTS_PER_DECADE * math.log10(highest / lowest)) + 1, *POINTS)
    return [float(value) for value in np.geomspace(lowest, highest, points)]
