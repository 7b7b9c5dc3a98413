"""Trying penalties on least squares from the moments of each fold, with no further pass."""

import functools
import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from ..fit import Settings
from ..linalg.design import Design
from ..linalg.matrices import Array
from ..linalg.moments import MAX_FEATURES, Moments
from ..rows import LocalRows
from . import trials
from .folds import Folding
from .least_squares import LEAST_SQUARES, fit_penalised
from .refinement import Regression
from .trials import Trial

FAINTEST = 1e-5  # the default grid ends where the penalty shrinks a slope by this share
OVERWHELMING = 1e100  # a lasso that leaves only the free features

type Folds = dict[int, Moments]


def max_features(folds: int) -> int:
    """The width at which the folds' matrices together are as large as one may be."""
    return int(MAX_FEATURES / math.sqrt(folds))


@dataclass(frozen=True)
class LeastSquaresSearch:
    """A trial's scores are root mean squared errors."""

    folding: Folding
    folds: Folds

    @staticmethod
    def of(folding: Folding) -> LeastSquaresSearch:
        return LeastSquaresSearch(folding, folding.gather(Moments.of, Moments.merge))

    @cached_property
    def moments(self) -> Moments:
        return _merged(self.folds)

    def default_penalties(self, settings: Settings) -> list[float]:
        moments, label = self.moments, self.moments.deviations()[-1]
        free = fit_penalised(moments, replace(settings, reg_param=OVERWHELMING, elastic_net=1.0))
        residual = np.append(-free.coefficients[0, 1:], 1.0)
        gradient = moments.products(settings.intercept)[:-1] @ residual / moments.weight
        first = trials.entry(gradient, trials.lasso_weights(settings, moments, LEAST_SQUARES))
        if not (label and first):
            return [1.0]
        units = trials.units(settings, moments, LEAST_SQUARES)
        lowest = FAINTEST * min(first, label * units.min(), label * units.min() ** 2)
        return trials.default_penalties(settings.elastic_net, first, lowest, units.max())

    def run(self, grid: Sequence[Settings]) -> list[Trial]:
        order = sorted(range(len(grid)), key=lambda row: -grid[row].reg_param)
        penalised = [row for row in order if grid[row].reg_param > 0]
        errors, converged = np.zeros((len(grid), len(self.folds))), np.ones(len(grid), bool)
        coefficients = np.zeros((len(grid), 1, self.moments.width + 1))
        for column, fold in [*enumerate(self.folds), (0, None)]:  # and last all rows
            training, start = _merged(self.folds, without=fold), None
            for row in penalised:
                fit = fit_penalised(training, grid[row], start=start)
                start = coefficients[row, 0] = fit.coefficients[0]
                converged[row] &= fit.converged
                if fold is not None:
                    errors[row, column] = _error(
                        start[1:], training, self.folds[fold], fit.intercept
                    )
        if plain := order[len(penalised) :]:
            coefficients[plain], errors[plain] = self._unpenalised(grid[0].intercept)
        weights = np.ones(len(self.folds))
        each = zip(grid, coefficients, errors, converged, strict=True)
        return [Trial(settings, b, scores, weights, bool(ok)) for settings, b, scores, ok in each]

    def _unpenalised(self, intercept: bool) -> tuple[Array, list[float]]:
        """All rows' coefficients, and the errors. A hard design takes passes for a better basis."""
        design, folds = Design.of(self.moments, intercept).resolved(self.folding.data), self.folds
        if len((basis := design.basis).weak):
            folds = self.folding.gather(
                lambda rows: basis.reduce(LocalRows([rows]), Moments.of, Moments.merge),
                Moments.merge,
            )
        errors = []
        for fold, held_out in folds.items():
            training = _merged(folds, without=fold)
            slopes = Regression.of(design.measured(basis, training)).slopes
            errors.append(_error(slopes, training, held_out, intercept))
        return Regression.of(design).raw, errors


def _merged(folds: Folds, without: int | None = None) -> Moments:
    return functools.reduce(Moments.merge, [folds[k] for k in folds if k != without])


def _error(slopes: Array, training: Moments, held_out: Moments, intercept: bool) -> float:
    weights = np.append(-slopes, 1.0)
    mean = held_out.mean_from(training.origin) - training.remainder if intercept else held_out.mean
    return math.sqrt(held_out.mean_square(weights, mean @ weights))
