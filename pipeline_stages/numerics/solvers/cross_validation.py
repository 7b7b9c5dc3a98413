"""Choosing a penalty from the moments of each fold, with no further pass."""

import functools
import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from ..fit import Settings
from ..linalg.basis import Basis
from ..linalg.design import Design
from ..linalg.matrices import Array
from ..linalg.moments import MAX_FEATURES, Moments
from ..rows import FOLD, Block, DataError, LocalRows, Rows
from .least_squares import fit_penalised
from .refinement import Regression

# The default grid. As in glmnet, it starts where a lasso would leave no coefficient, and a ridge
# counts as a lasso of this mix. It ends where the penalty shrinks a slope by this share.
RIDGE_AS_MIX, FAINTEST = 1e-3, 1e-5
POINTS_PER_DECADE, MOST_POINTS = 3, 30

type Folds = dict[int, Moments]


def max_features(folds: int) -> int:
    """The width at which the folds' matrices together are as large as one may be."""
    return int(MAX_FEATURES / math.sqrt(folds))


def default_penalties(moments: Moments, settings: Settings) -> list[float]:
    """A grid of `reg_param` on the scale of the data, for the mix in `settings`."""
    used = np.flatnonzero(moments.informative(True))
    label, deviations = moments.deviations()[-1], moments.deviations()[used]
    scales = deviations if settings.standardization else np.ones(len(used))
    pulls = np.abs(moments.products(settings.intercept)[used, -1]) / moments.weight / scales
    if not label or not pulls.any():
        return [1.0]
    # On unstandardised features a lasso acts in units of their spread, and a ridge of its square.
    units = deviations / scales
    highest = pulls.max() / max(settings.elastic_net, RIDGE_AS_MIX / max(units.max(), 1))
    lowest = FAINTEST * min(pulls.max(), label * units.min(), label * units.min() ** 2)
    points = min(round(POINTS_PER_DECADE * math.log10(highest / lowest)) + 1, MOST_POINTS)
    return [float(value) for value in np.geomspace(lowest, highest, points)]


@dataclass(frozen=True)
class CrossValidation:
    errors: Array  # (grid points, folds) root mean squared errors
    converged: bool


@dataclass(frozen=True)
class Folding:
    """Rows in folds: those of their key FOLD or, if they have none, `count` random ones."""

    data: Rows
    count: int
    seed: int

    def gather(self, basis: Basis | None = None) -> Folds:
        """Each fold's moments, in any `basis`. It takes a pass."""
        count, seed = self.count, self.seed

        def moments(rows: Block) -> Moments:
            return (
                basis.reduce(LocalRows([rows]), Moments.of, Moments.merge)
                if basis
                else Moments.of(rows)
            )

        def of(block: Block) -> Folds:
            fold = block.keys.get(FOLD)
            if fold is None:
                random = block.random(seed)
                fold = random.permutation(count)[random.permutation(len(block.y)) % count]
            return {int(k): moments(block.take(np.flatnonzero(fold == k))) for k in np.unique(fold)}

        folds = self.data.reduce(of, _merge)
        if len(folds) < 2:
            raise DataError(
                "All rows are in one fold. Cross-validation needs more rows, or more folds."
            )
        return folds


def cross_validate(folding: Folding, folds: Folds, grid: Sequence[Settings]) -> CrossValidation:
    """Scores a grid on the `folds` that `folding` has gathered."""
    plain = folds
    if any(settings.reg_param == 0 for settings in grid):
        # Unpenalised fits of a hard design are solved and scored in better coordinates.
        design = Design.of(merged(folds), grid[0].intercept).resolved(folding.data)
        plain = folding.gather(design.basis) if len(design.basis.weak) else folds

    errors, converged = np.zeros((len(grid), len(folds))), True
    for column, fold in enumerate(sorted(folds)):
        training, start = merged(folds, without=fold), None
        for row in sorted(range(len(grid)), key=lambda row: -grid[row].reg_param):
            if grid[row].reg_param > 0:
                fit = fit_penalised(training, grid[row], start=start)
                start, converged = fit.coefficients[0], converged and fit.converged
                errors[row, column] = _error(start[1:], training, folds[fold], fit.intercept)
            else:
                rest = merged(plain, without=fold)
                slopes = Regression.of(design.measured(design.basis, rest)).slopes
                errors[row, column] = _error(slopes, rest, plain[fold], design.intercept)
    return CrossValidation(errors, converged)


def _merge(a: Folds, b: Folds) -> Folds:
    return a | b | {fold: a[fold].merge(b[fold]) for fold in a.keys() & b.keys()}


def merged(folds: Folds, without: int | None = None) -> Moments:
    return functools.reduce(Moments.merge, [folds[k] for k in sorted(folds) if k != without])


def _error(slopes: Array, training: Moments, held_out: Moments, intercept: bool) -> float:
    weights = np.append(-slopes, 1.0)
    mean = held_out.mean_from(training.origin) - training.remainder if intercept else held_out.mean
    return math.sqrt(held_out.mean_square(weights, mean @ weights))
