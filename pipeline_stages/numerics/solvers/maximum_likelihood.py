"""From a start to the finished fit of any family: Newton's steps, the diagnosis, the covariance."""

import math
from dataclasses import replace

import numpy as np

from ..families.classes import Classes
from ..families.family import Family
from ..fit import Fit, NoErrors, Settings, Status
from ..inference.covariance import CLASSICAL, Covariance
from ..inference.sandwich import Sandwich
from ..linalg.matrices import Array
from ..linalg.moments import Moments
from ..rows import Rows
from .barrier import along_the_barrier
from .diagnosis import Diagnosis, held_slopes
from .figures import Figures, set_by_vanished_rows
from .likelihood import Likelihood
from .newton import NewtonRun, newton

# Passes over so few rows cost nothing, and buy the last digits that a user will compare with R's.
FEW_ROWS, FURTHER = 1000, 1e-4
# A sandwich tells variance from rounding, so its estimate is taken this much nearer, after which a
# variance under SCORE_NOISE of the classical one is rounding.
SANDWICH_TOL, SCORE_NOISE = 1e-2, 1e-8
FAR_OUT = 1e5  # predictors of this root mean square point to stray values
SLOW = 50  # steps. Even separation shows within some 40.


def maximise(data: Rows, likelihood: Likelihood, start: Array, settings: Settings) -> NewtonRun:
    """Newton's steps from `start`. Stray values that stall them are refused."""
    moments, tol = likelihood.design.raw, settings.tol
    if moments.rows < FEW_ROWS:
        tol *= FURTHER
    elif settings.covariance != CLASSICAL:
        tol *= SANDWICH_TOL
    if likelihood.family.has_edge:  # where any other start may lie too near the edge
        start = likelihood.null_point if math.isfinite(likelihood.null.loss) else start
        return along_the_barrier(likelihood, data, start, settings.max_iter, tol)
    run = newton(likelihood, data, start, settings.max_iter, tol)
    is_slow = run.status in (Status.SEPARATED, Status.STALLED) or len(run.history) > SLOW
    is_far_out = likelihood.reach(run.estimate) > FAR_OUT * math.sqrt(moments.rows)
    if not ((is_slow or is_far_out) and likelihood.family.link.is_logarithmic):
        return run
    raw, penalty = likelihood.shaped(likelihood.to_raw(run.estimate)), likelihood.penalty
    held = held_slopes(penalty, likelihood.free, raw) if penalty else None
    diagnosis = Diagnosis.of(data, moments, likelihood.family, raw, held)
    diagnosis.refuse_strays(run.status)
    # A harmless stray makes its feature's variance look huge.
    is_sure = ~np.isin(run.separated % raw.shape[1], 1 + np.flatnonzero(diagnosis.strays))
    return replace(run, separated=run.separated[is_sure]) if is_sure.any() else run


def finish(data: Rows, likelihood: Likelihood, run: NewtonRun, settings: Settings) -> Fit:
    """The fit at the end of a run, with its figures and its covariance."""
    family, design, moments = likelihood.family, likelihood.design, likelihood.design.raw
    coefficients = likelihood.shaped(run.estimate)
    fit = fit_at(likelihood, run.estimate, settings)
    fit = replace(fit, history=np.array(run.history), status=run.status, separated=run.separated)

    # The last pass of a classifier was so near the estimate that it gives all the figures.
    if isinstance(family, Classes) and likelihood.has_steady_curvature:
        figures = Figures(run.last.loss_at(run.step), math.nan, 0.0, 0, run.last.hessian)
    else:
        options = settings.frequencies, not likelihood.penalty
        figures = Figures.of(data, family, design.basis, coefficients, moments, *options)
        if not math.isfinite(figures.loss) and run.step.any():  # the last step left the domain
            return finish(data, likelihood, replace(run, step=0 * run.step), settings)
    fit = with_figures(fit, figures)
    if figures.vanished and run.status != Status.MAX_ITER:
        separated = set_by_vanished_rows(data, family, design, coefficients)
        status = Status.SEPARATED if len(separated) else Status.BOUNDARY
        fit = replace(fit, status=status, separated=separated)
    if likelihood.penalty:
        return fit

    root = likelihood.root(figures.information)
    if settings.covariance == CLASSICAL:
        shifted = likelihood.to_shifted(root)
        covariance = Covariance.classical(design.basis.origin, shifted, fit.dispersion)
    else:
        unit = fit.dispersion if family.has_dispersion else moments.least_weight
        noise = SCORE_NOISE * (min(unit, 1) if settings.frequencies else unit)
        sandwich = Sandwich(family, design.basis, coefficients, fit.observations, fit.rank, noise)
        covariance = sandwich.covariance(data, root, settings)
    return replace(fit, covariance=covariance)


def fit_at(likelihood: Likelihood, point: Array, settings: Settings) -> Fit:
    """A fit with these flat working coefficients, and as yet no figures of its own."""
    design, raw = likelihood.design, likelihood.shaped(likelihood.to_raw(point))
    fit = bare_fit(likelihood.family, raw, design.raw, len(likelihood.free), settings)
    fit = replace(fit, null_deviance=likelihood.null.deviance)
    if likelihood.penalty:
        return fit
    return replace(fit, dropped=np.flatnonzero(~design.kept), aliases=design.aliases())


def bare_fit(family: Family, raw: Array, moments: Moments, rank: int, settings: Settings) -> Fit:
    family, coefficients = family.for_scoring(raw)
    if len(coefficients) > 1 and not settings.bounds:
        # As in MLlib, the classes' coefficients sum to zero wherever that is free.
        has_lasso = settings.reg_param > 0 and settings.elastic_net > 0
        free = slice(1) if has_lasso else slice(None)
        coefficients[:, free] -= coefficients[:, free].mean(axis=0)
    return Fit(
        family=family,
        coefficients=coefficients + 0.0,  # turns -0.0 into 0.0
        intercept=settings.intercept,
        rows=moments.rows,
        weight=moments.weight,
        observations=moments.observations(settings.frequencies),
        rank=rank,
        deviance=math.nan,
        null_deviance=math.nan,
        history=np.zeros(0),
        status=Status.UNREFINED,
        no_errors=NoErrors.under(settings),
        label_mean=float(moments.mean[-1]),
    )


def with_figures(fit: Fit, figures: Figures) -> Fit:
    family, deviance = fit.family, max(2 * figures.loss, 0.0)
    dispersion = figures.pearson / fit.residual_df if fit.residual_df > 0 else math.nan
    log_likelihood = family.log_likelihood(
        deviance, figures.label_sum, fit.weight, fit.observations
    )
    return replace(
        fit,
        deviance=deviance,
        dispersion=dispersion if family.has_dispersion else 1.0,
        log_likelihood=log_likelihood,
    )
