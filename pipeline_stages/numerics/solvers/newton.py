"""Safeguarded Newton steps on a likelihood: one evaluation, so one pass, for each."""

import math
from dataclasses import dataclass, field

import numpy as np

from ..fit import Status
from ..linalg.factors import TINY
from ..linalg.matrices import Array
from ..rows import DataError, Rows
from .likelihood import Expansion, Likelihood

# Accepting a trial.
ROUNDING = 1e-13  # of the summed loss, as a share of it
RADIUS_FACTOR = 4  # by which the next step may grow after a success, or shrinks after a failure
SURE_CHANGE = 10.0  # after a failure, log-odds change by no more than this, in root mean square
# Stopping.
LEAST_TOL = 1e-10
SETTLED_DRIFT = 0.01  # without a steady curvature, variances must have come to rest within this
# Diagnosing. Under separation, log-odds gain about 1 a step while the loss stands still, and so do
# the logarithms of their variances.
STILL_DRIFTING, STILL_MOVING, STILL_GROWING = 0.3, 0.03, 1.01
NEARLY_FLAT = 1e-4  # in standard errors. Rounding keeps a collapsed fit's steps about so long.
STEADY_GROWTH = 0.7  # a gain below this share of the last one is on its way to a finite end
PAST_FLOATS = 1e11  # a variance inflated so much is past what rounding lets us follow


@dataclass(frozen=True)
class NewtonRun:
    last: Expansion  # the best point evaluated
    step: Array  # from there to the estimate
    history: list[float]  # the mean objective: of the null model, then after each evaluation
    status: Status
    separated: Array = field(default_factory=lambda: np.zeros(0, int))  # raw, flat indices

    @property
    def estimate(self) -> Array:
        return np.asarray(self.last.point + self.step)


@dataclass(frozen=True)
class Step:
    """The full Newton step from a point, and what it shows of the distance to the optimum."""

    move: Array
    reach: float
    length: float  # in standard errors
    variances: Array  # of the coefficients at the point
    growth: Array  # of those, over the last full step
    is_steadying: bool  # whether some variance still grows, but clearly less than it did
    before: tuple[float, float] | None  # that step's reach and length, if it led here

    @staticmethod
    def of(likelihood: Likelihood, at: Expansion, last: Step | None) -> Step:
        move, variances = likelihood.step(at), _variances(likelihood, at.hessian)
        squares = abs(
            float(move @ at.gradient if not likelihood.penalty else move @ at.hessian @ move)
        )
        length = math.sqrt(squares / likelihood.variance_unit(at.loss))
        growth = variances / (last.variances if last else variances)
        before = (last.reach, last.length) if last else None
        is_slower = growth < (last.growth**STEADY_GROWTH if last else 0)
        is_steadying = bool((is_slower & (growth > STILL_GROWING)).any())
        return Step(move, likelihood.reach(move), length, variances, growth, is_steadying, before)

    @property
    def drift(self) -> float:
        return float(np.abs(np.log(self.growth)).max(initial=0))


def newton(
    likelihood: Likelihood,
    data: Rows,
    start: Array,
    max_iter: int,
    tol: float,
    fallback: Array | None = None,
) -> NewtonRun:
    """Runs until a last, unchecked step ends within `tol` standard errors of the optimum.

    In place of a `start` that proves bad it takes the `fallback`, or else the null model.
    """
    weight, tol = likelihood.census.moments.weight, max(tol, LEAST_TOL)
    fallback = likelihood.null_point if fallback is None else fallback
    best, history = _first_point(likelihood, data, start, fallback)
    radius, full_step = math.inf, None
    while True:
        # Step.
        data.report(history[-1])
        step = Step.of(likelihood, best, full_step)

        # Stop, and diagnose.
        rounding = ROUNDING * (abs(best.loss) + likelihood.variance_unit(best.loss) * weight)
        is_flat = step.length**2 * likelihood.variance_unit(best.loss) <= rounding
        is_settled = _is_settled(likelihood, best, step, tol)
        if likelihood.may_separate and (is_flat or is_settled or step.length < NEARLY_FLAT):
            separated = _separated(likelihood, best, step, is_flat)
            if len(separated):
                return NewtonRun(best, 0 * step.move, history, Status.SEPARATED, separated)
        if is_settled:
            return NewtonRun(best, step.move, history, Status.CONVERGED)
        if len(history) > max_iter:
            # A last step that moves no row's log-odds by more than 1 is sure to descend.
            is_sure = likelihood.has_steady_curvature and step.reach * likelihood.lightness <= 1
            return NewtonRun(best, step.move * is_sure, history, Status.MAX_ITER)
        if radius <= ROUNDING * min(likelihood.reach(best.point), step.reach):
            return NewtonRun(best, 0 * step.move, history, Status.STALLED)

        # Accept the trial if it is no worse. If it is, try a shorter one from the same point.
        full_step = step if step.reach <= radius else None
        if full_step or likelihood.family.has_edge:  # a damped step would head for that edge
            move = step.move * min(1, radius / (step.reach + TINY))
        else:
            move = _damped(likelihood, best, radius)
        trial = likelihood.expand(data, likelihood.within_bounds(best.point + move))
        if (
            _is_usable(trial)
            and likelihood.objective(trial) <= likelihood.objective(best) + rounding
        ):
            best, radius = trial, radius * RADIUS_FACTOR
        else:
            radius, full_step = _shorter_radius(likelihood, move), None
        history.append(likelihood.objective(best) / weight)


def _first_point(
    likelihood: Likelihood, data: Rows, start: Array, fallback: Array
) -> tuple[Expansion, list[float]]:
    """The start, or the fallback if the null model is better, and the history so far."""
    weight, null_loss = likelihood.census.moments.weight, likelihood.null.loss
    at, history = likelihood.expand(data, likelihood.within_bounds(start), first=True), []
    is_worse = not _is_usable(at) or likelihood.objective(at) > null_loss
    if is_worse and not np.array_equal(at.point, fallback):
        at = likelihood.expand(data, fallback)
        history = [likelihood.objective(at) / weight]
    if not _is_usable(at):
        raise DataError(
            f"No start gives every row a mean that the {likelihood.family.name} family allows. "
            "Fit an intercept, or use the log link."
        )
    history.append(likelihood.objective(at) / weight)
    return at, [null_loss / weight if math.isfinite(null_loss) else history[-1], *history]


def _is_usable(at: Expansion) -> bool:
    return bool(np.isfinite(at.loss) and np.isfinite(at.hessian.diagonal()).all())


def _is_settled(likelihood: Likelihood, at: Expansion, step: Step, tol: float) -> bool:
    """Whether the step ends within `tol` standard errors, and changes those by under that share."""
    if (np.abs(step.move) <= ROUNDING * np.abs(at.point)).all():
        return True
    if likelihood.has_steady_curvature:
        if step.before and max(step.length, step.drift) <= tol:  # even along a flat direction
            return True
        # The share by which the step may change a variance: at most what it does to one row.
        change = step.reach * min(at.concentration, likelihood.lightness)
        if step.before:  # near the optimum, drift shrinks as the steps do
            typical = step.reach / math.sqrt(likelihood.census.moments.rows)
            forecast = max(step.drift**2 / 2, step.drift * step.reach / step.before[0], typical)
            change = min(change, forecast)
        # What is left after the step is half of its length times that, and so for the errors.
        return max(1, step.length) * change <= 1.5 * tol
    if not step.before or step.drift > SETTLED_DRIFT:
        return False
    # Steps shrink by a steady rate, so all that would follow add up to a geometric series. One
    # ratio is a rough guide to that rate, hence the tenth.
    rate = step.length / (step.before[1] + TINY)
    return step.length * max(rate, 0.1) <= tol / 10 * max(1 - rate, 0.01)


def _shorter_radius(likelihood: Likelihood, failed: Array) -> float:
    radius = likelihood.reach(failed) / RADIUS_FACTOR
    if likelihood.family.link.is_logarithmic:
        # Where the curvature has vanished, a step can be 1e100 long. Quartering it would not do.
        return min(radius, SURE_CHANGE * math.sqrt(likelihood.census.moments.rows))
    return radius


def _damped(likelihood: Likelihood, at: Expansion, radius: float) -> Array:
    """A step of between half of `radius` and all of it, by bisection on the damping's logarithm."""
    moments = likelihood.census.moments
    # At this damping the step is within the radius whatever the curvature is.
    root = likelihood.design.root()
    pull = float(np.linalg.norm(likelihood.shaped(at.gradient) @ root)) + TINY
    high = 2 * pull * math.sqrt(moments.rows / moments.weight) / radius
    low, move = high * ROUNDING, likelihood.step(at, high)
    while likelihood.reach(move) < radius / 2 and high > 2 * low:
        middle = math.sqrt(low) * math.sqrt(high)
        tried = likelihood.step(at, middle)
        if likelihood.reach(tried) <= radius:
            high, move = middle, tried
        else:
            low = middle
    return np.asarray(move * min(1, radius / (likelihood.reach(move) + TINY)))


def _variances(likelihood: Likelihood, hessian: Array) -> Array:
    """What to watch to see the information settle: a positive number for each flat coefficient."""
    if not likelihood.penalty:
        return np.asarray(
            np.sum(likelihood.to_raw(likelihood.root(hessian)) ** 2, axis=1) + TINY**2
        )
    variances, free = np.full(len(hessian), TINY), likelihood.free
    variances[free] = 1 / (hessian.diagonal()[free] + likelihood.penalty.ridge + TINY)
    return variances


def _separated(likelihood: Likelihood, at: Expansion, step: Step, is_flat: bool) -> Array:
    """The coefficients whose variance grows while the loss stands still, or has outgrown floats."""
    is_moving = step.reach * likelihood.lightness > STILL_MOVING
    is_running = is_flat and is_moving and step.drift > STILL_DRIFTING and not step.is_steadying
    diagonal = at.hessian.diagonal()[likelihood.free]
    inflation = np.sum(likelihood.root(at.hessian)[likelihood.free] ** 2, axis=1) * diagonal
    has_collapsed = (diagonal < PAST_FLOATS * TINY).any() or (
        not likelihood.penalty and (inflation > 10 * PAST_FLOATS).any()
    )
    if not (is_running or has_collapsed):
        return np.zeros(0, int)
    design = likelihood.design
    usual = np.sum(design.basis.to_raw(design.root()) ** 2, axis=1) + TINY**2
    is_huge = step.variances > PAST_FLOATS * np.tile(usual, likelihood.family.predictors)
    return np.flatnonzero((step.growth > STILL_GROWING) | (is_huge & has_collapsed))
