"""What every search for a penalty has: a grid, a trial of each point, and a choice among those."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from ..families.family import Family
from ..fit import Settings
from ..linalg.matrices import Array
from ..linalg.moments import Moments
from .penalty import Penalty, scales_of

RIDGE_AS_MIX = 1e-3  # as in glmnet, a ridge's path starts where a lasso's of this mix would
POINTS_PER_DECADE, MOST_POINTS = 3, 30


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
    best = min(strongest_first, key=lambda trial: np.nan_to_num(trial.score, nan=math.inf))
    limit = best.score + (best.error if selection == "1se" else 0)
    alike = (t for t in strongest_first if t.settings.elastic_net == best.settings.elastic_net)
    return next((trial for trial in alike if trial.score <= limit), best)


def lasso_weights(settings: Settings, moments: Moments, family: Family) -> Array:
    """(p,) what a lasso of strength 1 costs. It is zero for a free feature, and for a constant."""
    lasso, features = (
        replace(settings, reg_param=1.0, elastic_net=1.0, bounds=None),
        np.arange(moments.width),
    )
    return np.asarray(
        Penalty.of(lasso, moments, family, 1 + features).lasso * moments.informative(True)
    )


def entry(gradient: Array, weights: Array) -> float:
    """The lasso under which the first penalised feature enters, given the mean loss's gradient at
    the fit of the free ones."""
    return float((np.abs(gradient)[..., weights > 0] / weights[weights > 0]).max(initial=0))


def units(settings: Settings, moments: Moments, family: Family) -> Array:
    """The penalised features' deviations, in the units that they are penalised in."""
    is_penalised = lasso_weights(settings, moments, family) > 0
    return np.asarray(
        moments.deviations()[:-1][is_penalised] / scales_of(settings, moments, family)[is_penalised]
    )


def default_penalties(
    mix: float, first: float, lowest: float, unit: float, least: int = 2
) -> list[float]:
    """At `least` so many, from `lowest` up to where a lasso lets the `first` feature enter.

    Unstandardised, a lasso acts in the `unit` of the features' spread, and a ridge in its square.
    """
    highest = first / max(mix, RIDGE_AS_MIX / max(unit, 1))
    points = round(POINTS_PER_DECADE * math.log10(highest / lowest)) + 1
    return [
        float(value) for value in np.geomspace(lowest, highest, np.clip(points, least, MOST_POINTS))
    ]
