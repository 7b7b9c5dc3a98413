"""Trying penalties on least squares from the moments of each fold, with no further pass."""

import functools
import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from ..fit import Fit, Settings
from ..linalg.design import Design
from ..linalg.matrices import Array
from ..linalg.moments import MAX_FEATURES, Moments
from ..rows import LocalRows
from . import trials
from .folds import Folding
from .least_squares import LEAST_SQUARES, fit_penalised
from .refinement import Regression
from .trials import Trial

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
        # This family's ridge is divided by the label's deviation.
        return trials.default_penalties(settings, moments, LEAST_SQUARES, gradient, label)

    def run(self, grid: Sequence[Settings]) -> list[Trial]:
        coefficients = {
            row: fit.coefficients for row, fit in self._path(self.moments, grid).items()
        }
        weights, intercept = np.ones(len(self.folds)), grid[0].intercept
        errors, converged = np.zeros((len(grid), len(self.folds))), [True] * len(grid)
        for column, (fold, held_out) in enumerate(self.folds.items()):
            training = _merged(self.folds, without=fold)
            for row, fit in self._path(training, grid).items():
                errors[row, column] = _error(fit.coefficients[0, 1:], training, held_out, intercept)
                converged[row] &= fit.converged
        if plain := [row for row in range(len(grid)) if row not in coefficients]:
            raw, errors[plain] = self._unpenalised(intercept)
            coefficients |= dict.fromkeys(plain, raw[None])
        return [
            Trial(settings, coefficients[row], errors[row], weights, converged[row])
            for row, settings in enumerate(grid)
        ]

    @staticmethod
    def _path(moments: Moments, grid: Sequence[Settings]) -> dict[int, Fit]:
        """The penalised fits by their row in the grid. Each starts from the next stronger one."""
        fits, start = {}, None
        for row in sorted(range(len(grid)), key=lambda row: -grid[row].reg_param):
            if grid[row].reg_param:
                fits[row] = fit_penalised(moments, grid[row], start=start)
                start = fits[row].coefficients[0]
        return fits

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
