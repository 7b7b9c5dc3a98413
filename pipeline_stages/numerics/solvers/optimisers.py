"""Three ways down an objective. Each is a generator of iterates, and `descend` decides the end."""

import itertools
from collections import deque
from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np

from ..fit import Status
from ..linalg.matrices import Array
from ..rows import DataError
from .objective import Objective, Point

UNSEEN_CURVATURE = 0.01  # the least curvature may be this share of the least met so far
NEAR_ENOUGH = 1e4  # where rounding ends the way, this many times the allowed gap will do
# Quasi-Newton keeps as many steps as fit in so many values, within these limits.
REMEMBERED_VALUES, REMEMBERED_STEPS = 2**22, (10, 100)
MOST_TRIES = 20  # in one line search
WASTED_PASSES = 60  # line searches may fail so often, and once more for every iteration
SUFFICIENT_FALL = 1e-4  # of the fall that the slope promises
VALUE_ROUNDING = 1e-8  # a rise below this share of the objective may be rounding

type Preconditioner = Callable[[Array], Array]


@dataclass(frozen=True)
class Descent:
    last: Point
    history: list[float]
    status: Status
    entry: Array  # where it first came within `near` of the last value


def descend(objective: Objective, iterates: Iterator[Point], max_iter: int, near: float) -> Descent:
    """Follows the iterates until the distance to the minimum is known to be small.

    Slow progress proves nothing. The gap is at most |gradient|^2 / 2 over the least curvature.
    """
    history: list[float] = []
    recent: deque[tuple[float, Array]] = deque()
    least, known_least, earlier = 1.0, objective.least_curvature, None
    for point in itertools.islice(iterates, max_iter + 1):
        history.append(point.value)
        objective.data.report(point.value)
        if not recent or recent[-1][0] - point.value > near / 4:
            recent.append((point.value, point.at))
        while recent[0][0] > point.value + near:
            recent.popleft()
        if earlier is not None:
            change = point.gradient - earlier.gradient
            if (bend := change @ (point.at - earlier.at)) > 0:
                least = min(least, change @ objective.metric(change) / bend)
        slope = objective.penalty.steepest(point.at, point.gradient)
        gap = slope @ objective.metric(slope) / max(known_least, UNSEEN_CURVATURE * least) / 2
        if gap <= objective.allowed_gap(point.value):
            return Descent(point, history, Status.CONVERGED, recent[0][1])
        earlier = point
    # Iterates end by themselves only where rounding hides every way down.
    near_enough = NEAR_ENOUGH * objective.allowed_gap(point.value) or 1e-12 * point.value
    status = Status.CONVERGED if gap <= near_enough else Status.STALLED
    status = status if len(history) <= max_iter else Status.MAX_ITER
    return Descent(point, history, status, recent[0][1])


def plain(objective: Objective, start: Array, step_size: float | None) -> Iterator[Point]:
    """The textbook update on standardised features, with a fixed step, and then any shrinkage."""
    first = point = objective(start)
    yield point
    size = step_size or stable_step(objective, first)
    steps = size / objective.variances
    while True:
        # On a quadratic any rise grows for ever. Another loss may still settle.
        ceiling = (point if objective.is_quadratic else first).value + 1e-10 * first.value
        with np.errstate(over="ignore", invalid="ignore"):
            point = objective(objective.penalty.proximal(point.at - steps * point.gradient, steps))
        if not point.value <= ceiling:
            raise diverged(size, stable_step(objective, first))
        yield point


def stable_step(objective: Objective, origin: Point) -> float:
    """1 / the largest curvature, by power iteration at the start, where most losses bend most."""
    scale = np.sqrt(objective.variances)
    direction = np.random.default_rng(0).normal(size=len(origin.at)) * (origin.gradient != 0)
    direction = _unit(_unit(direction) + _unit(origin.gradient / scale))
    largest, length = 0.0, 1e-3
    for _ in range(MOST_TRIES):
        moved = objective(origin.at + length * direction / scale)
        bent = (moved.gradient - origin.gradient) / scale / length
        before, largest, direction = largest, float(np.linalg.norm(bent)), _unit(bent)
        if not objective.is_quadratic:  # stay where the loss is still a quadratic
            length = 1e-3 / max(largest, 1e-300) ** 0.5
        if abs(largest - before) <= 0.01 * largest:
            break
    return 1 / largest if largest else 1.0


def diverged(step_size: float, stable: float) -> DataError:
    return DataError(
        f"stepSize={step_size:g} diverges: the objective rises. "
        f"Try stepSize={stable:.2g}, or leave it unset."
    )


def quasi_newton(objective: Objective, first: Point) -> Iterator[Point]:
    """Limited-memory BFGS; under a lasso or bounds, between the penalty's walls (OWL-QN).

    SciPy's L-BFGS-B takes no preconditioner, needs twice the variables for a lasso, and spends
    passes on line searches that a quadratic does not need.
    """

    def precondition(gradient: Array) -> Array:
        # Whitening a linear model would be the normal equations over again.
        is_linear = objective.is_quadratic
        return (
            np.asarray(gradient / objective.diagonal) if is_linear else objective.metric(gradient)
        )

    point, penalty, spare_passes = first, objective.penalty, WASTED_PASSES
    remembered = np.clip(REMEMBERED_VALUES // max(len(first.at), 1), *REMEMBERED_STEPS)
    pairs: deque[tuple[Array, Array, float]] = deque(maxlen=int(remembered))
    while True:
        yield point
        slope = penalty.steepest(point.at, point.gradient)
        direction = -_inverse_hessian(slope, pairs, precondition)
        resting = penalty.at_wall(point.at) if penalty.has_walls else np.zeros(len(slope), bool)
        direction[resting & (direction * slope >= 0)] = 0
        found, tries = _line_search(objective, point, slope, direction)
        spare_passes += 0 if objective.by_moments else 2 - tries
        if spare_passes < 0 or (found is None and not pairs):
            return
        if found is None:
            pairs.clear()
            continue
        step = found.at - point.at
        change = np.where(resting & (step == 0), 0, found.gradient - point.gradient)
        if (bend := step @ change) > 0:
            pairs.append((step, change, bend))
        point = found


def stochastic(
    objective: Objective,
    first: Point,
    epoch: Callable[[Point, float, int], Array],
    step_size: float | None,
) -> Iterator[Point]:
    """Epochs of mini-batch steps. One that does not descend is run again with a shorter step."""
    point, size, numbers = first, step_size or 0.5, itertools.count()
    yield point
    while size > 1e-12:
        with np.errstate(over="ignore", invalid="ignore"):
            found = objective(epoch(point, size, next(numbers)))
        if not found.value <= point.value + 1e-14 * first.value:
            size /= 2
        elif step_size and point is first and size < step_size:
            raise diverged(step_size, size / 4)
        else:
            point, size = found, min(size * 1.1, step_size or 1.0)
            yield point
    if step_size and point is first:
        raise diverged(step_size, 0.01)


def _inverse_hessian(
    slope: Array, pairs: deque[tuple[Array, Array, float]], precondition: Preconditioner
) -> Array:
    """The two-loop recursion, over pairs of a step, its change in gradient, and their product."""
    slope, weights = slope.copy(), []
    for step, change, bend in reversed(pairs):
        weights.append(step @ slope / bend)
        slope -= weights[-1] * change
    result = precondition(slope)
    if pairs:
        _, change, bend = pairs[-1]
        result *= bend / (change @ precondition(change))
    for (step, change, bend), weight in zip(pairs, reversed(weights), strict=True):
        result += (weight - change @ result / bend) * step
    return result


def _line_search(
    objective: Objective, point: Point, slope: Array, direction: Array
) -> tuple[Point | None, int]:
    """A lower point along `direction`, and how many tries that took: nearly always one."""
    penalty, length = objective.penalty, 1.0
    if slope @ direction >= 0:
        return None, 0
    for tries in range(1, MOST_TRIES + 1):
        at = point.at + length * direction
        if penalty.has_walls:
            at = np.clip(at, *penalty.walls(point.at, direction))
        with np.errstate(over="ignore", invalid="ignore"):
            found, step = objective(at), at - point.at
            fall, bend = -slope @ step, (found.gradient - point.gradient) @ step
        if objective.is_quadratic and not penalty.has_walls:
            # The minimum along the line follows from two points, with no further pass, unless it
            # lies so far beyond them that their rounding would grow with it.
            if 8 * bend >= fall > 0:
                return _between(objective, point, found, fall / bend), tries
            length *= min(fall / bend, 1e4) if bend > 0 else 1e4
            continue
        # By convexity, a slope that is still downhill proves a fall too small to see in the values.
        is_level = found.value <= point.value * (1 + VALUE_ROUNDING) and bend <= fall
        if fall > 0 and (found.value <= point.value - SUFFICIENT_FALL * fall or is_level):
            return found, tries
        length *= np.clip(fall / bend, 0.1, 0.5) if bend > 0 else 0.1
    return None, MOST_TRIES


def _between(objective: Objective, a: Point, b: Point, share: float) -> Point:
    at, gradient = a.at + share * (b.at - a.at), a.gradient + share * (b.gradient - a.gradient)
    value = max(a.value + (a.gradient + gradient) @ (at - a.at) / 2, 0.0)
    return Point(at, max(value - objective.penalty(at), 0.0), value, gradient)


def _unit(vector: Array) -> Array:
    return np.asarray(vector / (np.linalg.norm(vector) or 1.0))
