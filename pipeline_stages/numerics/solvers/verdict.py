"""Whether a descent has really ended: slow gradients cannot tell a minimum from a slow escape.

A narrow fit is handed to Newton's method, which confirms it in one pass or carries it on, and so
gets the very diagnosis of the divide-and-conquer stage. A wide one is diagnosed feature by feature.
"""

import operator
from dataclasses import dataclass, field, replace

import numpy as np

from ..families.census import Census
from ..families.classes import Classes
from ..families.huber import Huber
from ..fit import Status
from ..linalg.matrices import Array
from ..rows import Block
from .diagnosis import SWAMPED, Diagnosis, held_slopes
from .maximum_likelihood import maximise
from .objective import Objective
from .optimisers import Descent
from .posing import pose

NARROW = 2048  # up to this width the first pass gathers a p x p matrix
PATIENCE = 100  # iterations, after which a narrow fit is handed over in any case
NEWTON_STEPS = 100
MELTED, NOTICEABLE = 20, 1e-6  # a row's loss that fell by this factor, and a total of such losses


@dataclass(frozen=True)
class Verdict:
    coefficients: Array  # (c, 1 + p) in the objective's working coordinates
    loss: float  # summed
    history: list[float]
    status: Status
    separated: Array = field(default_factory=lambda: np.zeros(0, int))


def can_hand_over(objective: Objective) -> bool:
    """Whether Newton's method is affordable, and has something to find out."""
    moments, family = objective.moments, objective.family
    is_narrow = not moments.is_diagonal and family.predictors * moments.width <= NARROW
    has_hessian = not (family.is_quadratic or isinstance(family, Huber))
    is_far = not objective.settings.may_centre and moments.far_origin(True).any()
    return is_narrow and has_hessian and bool(_is_hardly_held(objective) or is_far)


def verdict(objective: Objective, census: Census, descent: Descent, may_go_on: bool) -> Verdict:
    """With `may_go_on`, an unfinished descent is carried on while `max_iter` allows."""
    working, loss = objective.to_working(descent.last.at), descent.last.loss
    end = Verdict(working, loss * census.moments.weight, descent.history, descent.status)
    steps_left = objective.settings.max_iter + 1 - len(descent.history)
    if can_hand_over(objective) and (end.status == Status.CONVERGED or (may_go_on and steps_left)):
        return _by_newton(objective, census, end, max(1, min(steps_left, NEWTON_STEPS)))
    if objective.family.link.is_logarithmic and _is_hardly_held(objective):
        return _by_features(objective, census, descent, end)
    return end


def _is_hardly_held(objective: Objective) -> bool:
    """Whether some standardised slope could grow huge at next to no penalty."""
    size, penalty = SWAMPED / np.sqrt(objective.variances), objective.penalty
    is_slope = objective.free % (objective.moments.width + 1) > 0
    return bool((penalty.lasso * size + penalty.ridge * size**2 < 1)[is_slope].any())


def _by_newton(objective: Objective, census: Census, end: Verdict, max_iter: int) -> Verdict:
    family, settings, basis = objective.family, objective.settings, objective.basis
    shifted = basis.to_shifted(end.coefficients.T).T
    has_spare_row = isinstance(family, Classes) and not family.baseline
    if isinstance(family, Classes) and has_spare_row and not settings.is_constrained:
        family, shifted = replace(family, baseline=True), shifted[1:] - shifted[0]
    elif has_spare_row and settings.may_centre:
        shifted[:, 0] -= shifted[0, 0]
    likelihood = pose(objective.data, census, family, settings)
    own = likelihood.design.basis
    shifted[:, 0] += shifted[:, 1:] @ (own.origin - basis.origin)
    start = own.to_working(shifted.T).T.ravel()
    run = maximise(objective.data, likelihood, start, replace(settings, max_iter=max_iter))

    reached = likelihood.shaped(likelihood.to_shifted(run.estimate))
    reached[:, 0] -= reached[:, 1:] @ (own.origin - basis.origin)
    if len(reached) < len(end.coefficients):
        reached = np.vstack([0 * reached[:1], reached])
    history = end.history + run.history[2:]  # the first two are the null model's and the start's
    separated = run.separated[run.separated < (len(reached) - has_spare_row) * reached.shape[1]]
    loss = run.last.loss_at(run.step)
    return Verdict(basis.to_working(reached.T).T, loss, history, run.status, separated)


def _by_features(objective: Objective, census: Census, descent: Descent, end: Verdict) -> Verdict:
    data, family, moments = objective.data, objective.family, census.moments
    raw = objective.basis.to_raw(end.coefficients.T).T
    held = held_slopes(objective.penalty.times(moments.weight), objective.free, raw)
    diagnosis = Diagnosis.of(data, moments, family, raw, held)
    has_ended = end.status != Status.MAX_ITER
    if has_ended or len(end.history) > PATIENCE:
        diagnosis.refuse_strays(end.status)
    if objective.settings.is_constrained or not has_ended:
        return end
    features = 1 + np.flatnonzero(diagnosis.separating)
    # A stray's own loss melts away too.
    if not len(features) and (diagnosis.strays.any() or not _melts_away(objective, descent)):
        return end
    rows = max(len(raw) - 1, 1)  # of `Fit.estimates`
    separated = (raw.shape[1] * np.arange(rows)[:, None] + features).ravel()
    return replace(end, status=Status.SEPARATED, separated=separated)


def _melts_away(objective: Objective, descent: Descent) -> bool:
    """Whether the last small gains came from rows whose loss was vanishing. It takes a pass."""
    moments, family, basis = objective.moments, objective.family, objective.basis
    if (
        isinstance(family, Classes)
        and descent.last.loss * moments.weight < moments.least_weight / 2
    ):
        return True  # every row is on its own side
    ends = [objective.to_working(point) for point in (descent.entry, descent.last.at)]

    def melted(chunk: Block) -> float:
        before, after = (family.loss_and_slope(chunk.predictors(end), chunk.y)[0] for end in ends)
        is_open_ended = True if isinstance(family, Classes) else chunk.y == 0
        return float(before @ ((before > MELTED * after) & is_open_ended))

    def of(block: Block) -> float:
        return sum(map(melted, basis.chunks(block, extra=len(ends[0]))))

    return bool(objective.data.reduce(of, operator.add) > NOTICEABLE)
