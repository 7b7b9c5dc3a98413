"""Least squares from moments: one pass, and more only where rounding would show."""

import math
from dataclasses import replace

import numpy as np

from ..families.exponential import LeastSquares
from ..families.family import Family
from ..fit import Fit, Settings, Status
from ..inference.covariance import CLASSICAL, Covariance
from ..inference.sandwich import Sandwich
from ..linalg.design import Design
from ..linalg.matrices import Array
from ..linalg.moments import Moments
from ..rows import LocalRows, Rows
from .active_set import RankOneTerm, minimise_quadratic
from .penalty import Penalty
from .refinement import Regression, refined

LEAST_SQUARES = LeastSquares()
UPDATE_SLACK = 100  # an update keeps nine digits, where a fit keeps eleven
SCORE_NOISE = 1e-12  # a sandwich variance under this share of the classical one is rounding


def fit_least_squares(
    data: Rows, moments: Moments, settings: Settings, family: Family = LEAST_SQUARES
) -> Fit:
    """The fit of `data`, whose `moments` the caller has taken."""
    if settings.reg_param > 0:
        return fit_penalised(moments, settings, family)
    regression = regress(data, Design.of(moments, settings.intercept))
    return exact_fit(data, regression, settings, family)


def fit_from_sums(moments: Moments, settings: Settings, suspects: Array) -> Fit | None:
    """The fit of rows that cannot be read again, or None if that would lose digits.

    Sums cannot prove a column dependent. `suspects` were so before, and count as that while these
    sums cannot tell otherwise.
    """
    if settings.reg_param > 0:
        return fit_penalised(moments, settings)
    design = Design.of(moments, settings.intercept)
    regression = Regression.of(design.without(suspects & ~design.kept))
    is_accurate = regression.accurate(slack=UPDATE_SLACK)
    return exact_fit(LocalRows([]), regression, settings) if is_accurate else None


def regress(data: Rows, design: Design) -> Regression:
    regression = Regression.of(design)
    if not regression.accurate():
        regression = refined(data, regression)
    copies = regression.design.rounded_copies(data)
    if copies.any():
        return regress(data, design.without(copies | regression.design.dropped))
    return regression


def exact_fit(
    data: Rows,
    regression: Regression,
    settings: Settings,
    family: Family = LEAST_SQUARES,
    absorbed: tuple[int, int] = (0, 0),
) -> Fit:
    """`absorbed` effects count among the parameters: all, and those that a sandwich counts."""
    design, squares = regression.design, regression.squares
    basis, root = design.basis, design.root()
    fit = Fit.of(family, regression.raw[None], design.raw, root.shape[1] + absorbed[0], settings)
    fit = with_residuals(fit, design.raw, settings, squares)
    if settings.covariance == CLASSICAL:
        covariance = Covariance.classical(basis.origin, basis.to_shifted(root), fit.dispersion)
    else:
        working = basis.to_working(regression.shifted)[None]
        noise = SCORE_NOISE * squares / fit.observations
        parameters = root.shape[1] + absorbed[1]
        sandwich = Sandwich(family, basis, working, fit.observations, parameters, noise)
        covariance = sandwich.covariance(data, root, settings)
    dropped = np.flatnonzero(~design.kept)
    return replace(fit, covariance=covariance, dropped=dropped, aliases=design.aliases())


def fit_penalised(
    moments: Moments, settings: Settings, family: Family = LEAST_SQUARES, start: Array | None = None
) -> Fit:
    used = np.flatnonzero(moments.informative(settings.intercept))
    kept = moments.rearranged(used)
    products, mean_term = kept.scatter / kept.weight, None
    if not settings.intercept:
        # The means join the products as far as these keep their digits. The rest stays apart.
        spread = products.diagonal()[:-1][kept.informative(True)]
        farness = np.sum(kept.mean[:-1][kept.informative(True)] ** 2 / spread)
        joined = 1 / farness if kept.far_origin(True).any() and farness > 1 else 1.0
        products = products + joined * np.outer(kept.mean, kept.mean)
        mean_term = RankOneTerm(kept.mean[:-1], kept.mean[-1], 1 - joined) if joined < 1 else None
    penalty = Penalty.of(settings, moments, family, 1 + used)
    begin = np.zeros(len(used)) if start is None else start[1 + used]
    minimum = minimise_quadratic(
        products[:-1, :-1], products[:-1, -1], penalty, begin, settings.max_iter, mean_term
    )

    raw = np.zeros(moments.width + 1)
    raw[1 + used] = minimum.point
    residual = np.append(-raw[1:], 1.0)
    mean = float(moments.mean @ residual)
    raw[0], bias = (mean, 0.0) if settings.intercept else (0.0, mean)
    squares = moments.mean_square(residual, bias) * moments.weight
    fit = Fit.of(family, raw[None], moments, len(used) + settings.intercept, settings)
    return replace(
        with_residuals(fit, moments, settings, squares),
        history=np.array(minimum.history) + products[-1, -1] / 2,
        status=Status.CONVERGED if minimum.converged else Status.MAX_ITER,
    )


def with_residuals(fit: Fit, moments: Moments, settings: Settings, squares: float) -> Fit:
    """With the figures of a linear model whose residuals have this sum of `squares`."""
    label_sum = 0.0 if settings.frequencies else moments.log_weight / 2
    fit = fit.with_figures(squares, squares, label_sum if fit.family.is_quadratic else math.nan)
    null_deviance = moments.squares(settings.intercept)[-1]
    return replace(fit, null_deviance=null_deviance, history=np.array([squares / fit.weight / 2]))
