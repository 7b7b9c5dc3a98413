"""A model of any family by gradient descent, at any width."""

import functools
import operator
from dataclasses import dataclass, replace

import numpy as np

from ..families.census import Census
from ..families.classes import Classes
from ..families.family import Family
from ..families.huber import Huber
from ..families.links import IDENTITY
from ..fit import Fit, NoErrors, Settings, Status
from ..linalg.basis import Basis
from ..linalg.design import Design
from ..linalg.matrices import Array
from ..linalg.moments import Moments
from ..rows import Block, DataError, Rows
from .figures import Figures
from .least_squares import fit_penalised, linear_fit
from .maximum_likelihood import bare_fit, with_figures
from .objective import Objective
from .optimisers import Descent, descend, plain, quasi_newton, stochastic
from .penalty import Penalty
from .posing import free_coefficients, null_model
from .sgd import epoch
from .verdict import NARROW, PATIENCE, can_hand_over, verdict

CERTAIN = 40.0  # log-odds at which a probability rounds to 1
SAME_SCALE = 0.5  # a Huber scale above this share of the metric's needs no new metric
NEAR_THE_END = 0.01  # of the summed loss of unweighted rows


@dataclass(frozen=True)
class Optimiser:
    name: str = "auto"
    step_size: float | None = None
    seed: int = 0
    source: str = "auto"  # of a linear model's gradients

    @property
    def by_passes(self) -> bool:
        """Whether the rows are needed even where the moments would do."""
        return self.source == "passes" or self.name == "sgd"

    def is_textbook(self, settings: Settings) -> bool:
        """Whether it steps on the features as they are given."""
        return self.name == "plain" and bool(self.step_size) and not settings.standardization


def census_of(block: Block, family: Family, widest: int = NARROW) -> Census:
    """What a descent needs first.

    Past `widest` features it has only the diagonal of their products.
    """
    if family.link == IDENTITY and not family.label_rules:  # an offset just moves the label
        block = replace(block, y=block.net_y, offset=None)
    return family.census(block, block.width > widest)


def survey(data: Rows, family: Family, widest: int = NARROW) -> Census:
    return data.reduce(functools.partial(census_of, family=family, widest=widest), Census.merge)


def fit_by_descent(
    data: Rows, census: Census, family: Family, settings: Settings, optimiser: Optimiser
) -> Fit:
    family, moments = family.given(census), census.moments
    if isinstance(family, Classes) and family.multinomial:
        family = replace(family, baseline=False)
    design = None
    if not (moments.is_diagonal or settings.is_constrained or optimiser.is_textbook(settings)):
        design = Design.of(moments, settings.intercept)
        design = design.resolved(data, lambda basis: data.reduce(basis.moments, Moments.merge))
    objective = _objective(data, census, design, family, settings, optimiser)
    descent = _run(objective, census, optimiser)

    if family.is_quadratic:
        fit = _linear(objective, moments, descent, optimiser)
    elif isinstance(family, Huber):
        fit = _huber(objective, moments, descent, optimiser)
    else:
        fit = _general(objective, census, descent, optimiser)
    if design:
        fit = replace(fit, dropped=np.flatnonzero(~design.kept), aliases=design.aliases())
    reason = NoErrors.HUBER if isinstance(family, Huber) else NoErrors.DESCENT
    return replace(fit, no_errors=NoErrors.under(settings) or reason)


def constant_fit(census: Census, settings: Settings) -> Fit:
    """The binomial model that is sure of the only class it has seen."""
    raw = np.zeros((1, census.moments.width + 1))
    raw[0, 0] = CERTAIN if census.classes[0] else -CERTAIN
    fit = bare_fit(Classes(), raw, census.moments, 1, settings)
    figures = {"deviance": 0.0, "null_deviance": 0.0, "log_likelihood": 0.0}
    return replace(fit, history=np.zeros(1), status=Status.CONVERGED, **figures)  # type: ignore[arg-type]


def _objective(
    data: Rows,
    census: Census,
    design: Design | None,
    family: Family,
    settings: Settings,
    optimiser: Optimiser,
) -> Objective:
    raw, is_textbook = census.moments, optimiser.is_textbook(settings)
    centred = settings.may_centre and not is_textbook
    basis = Basis.about(raw.far_origin(centred))
    moments, free = raw.shifted(basis.origin), free_coefficients(raw, family, settings)
    if design:
        free = np.flatnonzero(family.free(design.free))
    if design and optimiser.name == "auto":  # the others step on the standardised features
        basis, moments = design.basis, design.moments
    variances = np.append(1.0, moments.squares(centred)[:-1] / moments.weight)
    if is_textbook:  # where even a constant column moves
        free = np.flatnonzero(family.free(np.append(settings.intercept, raw.informative(False))))
        variances = np.ones(len(variances))

    label = census.classes[:1] if len(census.classes) else raw.mean[-1:]
    eta = family.null_intercepts(replace(census, offsets=None), True)[None]
    penalty = Penalty.of(settings, raw, family, free)
    return Objective(
        data,
        family,
        settings,
        basis,
        moments,
        free,
        penalty,
        centre=moments.mean[:-1] * centred,
        variances=np.where(variances > 0, variances, 1.0)[free % len(variances)],
        curvatures=family.terms(eta, label).information[0],
        by_moments=family.is_quadratic and not (moments.is_diagonal or optimiser.by_passes),
        is_whitened=bool(
            not (moments.is_diagonal or penalty.has_walls) and (free <= raw.width).any()
        ),
    )


def _run(objective: Objective, census: Census, optimiser: Optimiser) -> Descent:
    """Descends from the null model or, in the textbook's way, from zero."""
    family, settings = objective.family, objective.settings
    null = np.zeros((family.predictors, census.moments.width + 1))
    null[:, 0] = family.null_intercepts(census, settings.intercept and optimiser.name != "plain")
    start, max_iter = objective.from_working(null), settings.max_iter
    if optimiser.name == "plain":
        iterates = plain(objective, start, optimiser.step_size)
    else:
        known = family.null_expansion(census.shifted(objective.basis.origin), settings.intercept)
        is_known = known and not (len(objective.basis.weak) or settings.bounds)
        first = objective.point(start, *known) if known and is_known else objective(start)
        if not np.isfinite(first.value):
            raise DataError("The fit has no start within the link's domain. Fit an intercept.")
        if optimiser.name == "sgd":
            one_epoch = functools.partial(epoch, objective, optimiser.seed)
            iterates = stochastic(objective, first, one_epoch, optimiser.step_size)
        else:
            iterates = quasi_newton(objective, first)
            max_iter = min(max_iter, PATIENCE) if can_hand_over(objective) else max_iter
    return descend(objective, iterates, max_iter, NEAR_THE_END / census.moments.rows)


def _linear(objective: Objective, moments: Moments, descent: Descent, optimiser: Optimiser) -> Fit:
    family, settings = objective.family, objective.settings
    raw = objective.basis.to_raw(objective.to_working(descent.last.at)[0])
    squares = 2 * descent.last.loss * moments.weight
    fit = linear_fit(moments, settings, family, raw, squares, len(objective.free))
    fit = replace(fit, history=np.array(descent.history), status=descent.status)
    if settings.intercept or not settings.reg_param or not moments.far_origin(True).any():
        return fit
    # Without an intercept, far means hide the rest of the curvature from a diagonal metric.
    if moments.is_diagonal or optimiser.name != "auto":
        return replace(fit, status=_status_at_far_means(objective, descent))
    exact = fit_penalised(moments, settings, family, raw)
    return replace(exact, history=np.append(fit.history, exact.history[1:]))


def _status_at_far_means(objective: Objective, descent: Descent) -> Status:
    """The descent's status, with the gap judged by the features' spread about their means."""
    point, moments = descent.last, objective.moments
    spread = np.append(1.0, moments.squares(True)[:-1] / moments.weight)[objective.free]
    slope = objective.penalty.steepest(point.at, point.gradient)
    curvature = np.where(spread > 0, spread, objective.variances) + objective.penalty.ridge
    is_far = slope @ (slope / curvature) / 2 > objective.allowed_gap(point.value)
    return Status.STALLED if is_far and descent.status == Status.CONVERGED else descent.status


def _general(objective: Objective, census: Census, descent: Descent, optimiser: Optimiser) -> Fit:
    data, family, settings = objective.data, objective.family, objective.settings
    moments, end = census.moments, verdict(objective, census, descent, optimiser.name == "auto")
    rank = len(objective.free)
    if isinstance(family, Classes):
        rank = rank // family.predictors * (len(family.classes) - 1)
    raw: Array = objective.basis.to_raw(end.coefficients.T).T
    fit = bare_fit(family, raw, moments, rank, settings)
    fit = replace(fit, history=np.array(end.history), status=end.status, separated=end.separated)

    figures = Figures(end.loss, np.nan, 0.0, 0, np.zeros(0))
    if not isinstance(family, Classes):
        options = moments, settings.frequencies, False
        figures = Figures.of(data, family, objective.basis, end.coefficients, *options)
    null = null_model(data, census, family, settings.intercept)
    return replace(with_figures(fit, figures), null_deviance=null.deviance)


def _huber(objective: Objective, moments: Moments, descent: Descent, optimiser: Optimiser) -> Fit:
    """Outliers inflate the first scale, which the metric rests on. So it goes on at the new one."""
    settings, history = objective.settings, descent.history
    while optimiser.name == "auto" and len(history) <= settings.max_iter:
        scale = objective.to_working(descent.last.at)[1, 0]
        if scale * objective.curvatures[0] > SAME_SCALE:
            break
        objective = replace(objective, curvatures=np.full(2, 1 / scale))
        iterates = quasi_newton(objective, descent.last)
        descent = descend(objective, iterates, settings.max_iter + 1 - len(history), 0.0)
        history = history + descent.history[1:]

    family, raw = objective.family.for_scoring(
        objective.basis.to_raw(objective.to_working(descent.last.at).T).T
    )

    def squared_residuals(block: Block) -> float:
        return float(block.w @ (block.y - block.predictors(raw)[:, 0]) ** 2)

    squares = objective.data.reduce(squared_residuals, operator.add)
    fit = linear_fit(moments, settings, family, raw[0], squares, len(objective.free) - 1)
    return replace(fit, history=np.array(history), status=descent.status)
