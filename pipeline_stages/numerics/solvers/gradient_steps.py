"""The three steps of gradient descent: plain, quasi-Newton and stochastic."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from ..fit import Status
from ..linalg.matrices import Array, column_sums, value_count
from ..rows import Block, DataError, LocalRows
from .objective import Objective, Point
from .solve import Method, Solution

UNSEEN_CURVATURE = 0.01  # the least curvature may be this share of the least met so far
GAP_ROUNDING = 1e-12  # where rounding ends the way, a gap of this share of the objective will do
NEAR_THE_END = 0.01  # of the summed loss of unweighted rows
# Quasi-Newton keeps as many steps as fit in so many values, within these limits.
REMEMBERED_VALUES, REMEMBERED_STEPS = 2**22, (10, 100)
MOST_TRIES = 20  # in one line search
WASTED_PASSES = 60  # line searches may fail so often, and once more for every iteration
SUFFICIENT_FALL = 1e-4  # of the fall that the slope promises
VALUE_ROUNDING = 1e-8  # a rise below this share of the objective may be rounding
BATCH_ROWS, MOST_BATCHES = 64, 200  # the least size of a mini-batch, and the most in a block


class Secant(NamedTuple):
    step: Array
    change: Array  # in the gradient
    curvature: float  # their product


@dataclass(frozen=True)
class Iterate:
    point: Point
    first: Point
    recent: tuple[tuple[float, Array], ...]  # values and points, of those near the present value
    least_curvature: float = 1.0  # that has been met, in the objective's metric
    step_size: float = 0.0
    passes: int = 0  # SGD's epochs, or the passes that line searches have wasted
    secants: tuple[Secant, ...] = ()

    @property
    def objective(self) -> float:
        return self.point.value


class Descent(Method):
    """Stops when the distance to the minimum is known to be small. Slow progress proves nothing."""

    def __init__(self, objective: Objective, step_size: float | None, seed: int) -> None:
        self.objective, self.problem = objective, objective.problem
        self.step_size, self.seed = step_size, seed

    def start(self, point: Array) -> tuple[Iterate, list[float]]:
        problem, at, known = self.problem, self.objective.from_working(point), None
        is_null = np.array_equal(point, problem.null_point)
        if is_null and not (len(problem.basis.weak) or problem.settings.bounds):
            census = problem.census.shifted(problem.basis.origin)
            known = problem.family.null_expansion(census, problem.settings.intercept)
        first = self.objective.point(at, *known) if known else self.objective(at)
        if not np.isfinite(first.value):
            raise DataError("The fit has no start within the link's domain. Fit an intercept.")
        return Iterate(first, first, ((first.value, at),)), [first.value]

    def status(self, state: Iterate) -> Status | None:
        is_near = self._gap(state) <= self.objective.allowed_gap(state.objective)
        return Status.CONVERGED if is_near else None

    def solution(self, state: Iterate, history: list[float], status: Status) -> Solution:
        if status == Status.STALLED and self._gap(state) <= GAP_ROUNDING * state.objective:
            status = Status.CONVERGED
        point = self.objective.to_working(state.point.at).ravel()
        loss = state.point.loss * self.problem.moments.weight
        return Solution(self.problem, point, loss, history, status, state)

    def _gap(self, state: Iterate) -> float:
        """A bound on the distance from the minimum: |gradient|^2 / 2 over the least curvature."""
        objective = self.objective
        slope = objective.penalty.steepest(state.point.at, state.point.gradient)
        least = max(objective.least_curvature, UNSEEN_CURVATURE * state.least_curvature)
        return float(slope @ objective.metric(slope) / least / 2)

    def _accepted(self, state: Iterate, point: Point, **changes: Any) -> Iterate:
        least, change = state.least_curvature, point.gradient - state.point.gradient
        if (bend := change @ (point.at - state.point.at)) > 0:
            least = min(least, change @ self.objective.metric(change) / bend)
        near, recent = NEAR_THE_END / self.problem.moments.rows, state.recent
        if recent[-1][0] - point.value > near / 4:
            recent += ((point.value, point.at),)
        recent = tuple(pair for pair in recent if pair[0] <= point.value + near)
        return replace(state, point=point, recent=recent, least_curvature=least, **changes)


class Plain(Descent):
    """The textbook update with a fixed step, and then any shrinkage."""

    def step(self, state: Iterate) -> Iterate:
        objective, point, first = self.objective, state.point, state.first
        size = state.step_size or self.step_size or self._stable_step(first)
        steps = size / objective.variances
        # On a quadratic any rise grows for ever. Another loss may still settle.
        ceiling = (point if self.problem.family.is_quadratic else first).value + 1e-10 * first.value
        with np.errstate(over="ignore", invalid="ignore"):
            found = objective(objective.penalty.proximal(point.at - steps * point.gradient, steps))
        if not found.value <= ceiling:
            raise _diverged(size, self._stable_step(first))
        return self._accepted(state, found, step_size=size)

    def _stable_step(self, origin: Point) -> float:
        """1 / the largest curvature, by power iteration at the start, where losses bend most."""
        scale = np.sqrt(self.objective.variances)
        direction = np.random.default_rng(0).normal(size=len(origin.at)) * (origin.gradient != 0)
        direction = _unit(_unit(direction) + _unit(origin.gradient / scale))
        largest, length = 0.0, 1e-3
        for _ in range(MOST_TRIES):
            moved = self.objective(origin.at + length * direction / scale)
            bent = (moved.gradient - origin.gradient) / scale / length
            before, largest, direction = largest, float(np.linalg.norm(bent)), _unit(bent)
            if not self.problem.family.is_quadratic:  # stay where the loss is still a quadratic
                length = 1e-3 / max(largest, 1e-300) ** 0.5
            if abs(largest - before) <= 0.01 * largest:
                break
        return 1 / largest if largest else 1.0


class QuasiNewton(Descent):
    """Limited-memory BFGS; under a lasso or bounds, between the penalty's walls (OWL-QN).

    SciPy's L-BFGS-B takes no preconditioner, needs twice the variables for a lasso, and spends
    passes on line searches that a quadratic does not need.
    """

    def step(self, state: Iterate) -> Iterate | None:
        point, penalty, secants = state.point, self.objective.penalty, state.secants
        slope = penalty.steepest(point.at, point.gradient)
        direction = -self._inverse_hessian(slope, secants)
        resting = penalty.at_wall(point.at) if penalty.has_walls else np.zeros(len(slope), bool)
        direction[resting & (direction * slope >= 0)] = 0
        found, tries = self._line_search(point, slope, direction)
        wasted = 0 if self.objective.by_moments else state.passes + tries - 2
        if wasted > WASTED_PASSES or (found is None and not secants):
            return None
        if found is None:
            return replace(state, secants=(), passes=wasted)
        step = found.at - point.at
        change = np.where(resting & (step == 0), 0, found.gradient - point.gradient)
        if (curvature := step @ change) > 0:
            most = int(np.clip(REMEMBERED_VALUES // len(step), *REMEMBERED_STEPS))
            secants = (*secants, Secant(step, change, curvature))[-most:]
        return self._accepted(state, found, secants=secants, passes=wasted)

    def _preconditioned(self, gradient: Array) -> Array:
        if self.problem.family.is_quadratic:  # whitening would be the normal equations over again
            return np.asarray(gradient / self.objective.diagonal)
        return self.objective.metric(gradient)

    def _inverse_hessian(self, slope: Array, secants: tuple[Secant, ...]) -> Array:
        """Times `slope`, by the two-loop recursion."""
        slope, weights = slope.copy(), []
        for step, change, curvature in reversed(secants):
            weights.append(step @ slope / curvature)
            slope -= weights[-1] * change
        result = self._preconditioned(slope)
        for _, change, curvature in secants[-1:]:
            result *= curvature / (change @ self._preconditioned(change))
        for (step, change, curvature), weight in zip(secants, reversed(weights), strict=True):
            result += (weight - change @ result / curvature) * step
        return result

    def _line_search(
        self, point: Point, slope: Array, direction: Array
    ) -> tuple[Point | None, int]:
        """A lower point along `direction`, and how many tries that took: nearly always one."""
        penalty, length = self.objective.penalty, 1.0
        if slope @ direction >= 0:
            return None, 0
        for tries in range(1, MOST_TRIES + 1):
            at = point.at + length * direction
            if penalty.has_walls:
                at = np.clip(at, *penalty.walls(point.at, direction))
            with np.errstate(over="ignore", invalid="ignore"):
                found, step = self.objective(at), at - point.at
                fall, bend = -slope @ step, (found.gradient - point.gradient) @ step
            if self.problem.family.is_quadratic and not penalty.has_walls:
                # The minimum along the line follows from two points, with no further pass, unless
                # it lies so far beyond them that their rounding would grow with it.
                if 8 * bend >= fall > 0:
                    return self._between(point, found, fall / bend), tries
                length *= min(fall / bend, 1e4) if bend > 0 else 1e4
                continue
            # By convexity, a slope that is still downhill proves a fall too small to see.
            is_level = found.value <= point.value * (1 + VALUE_ROUNDING) and bend <= fall
            if fall > 0 and (found.value <= point.value - SUFFICIENT_FALL * fall or is_level):
                return found, tries
            length *= np.clip(fall / bend, 0.1, 0.5) if bend > 0 else 0.1
        return None, MOST_TRIES

    def _between(self, a: Point, b: Point, share: float) -> Point:
        at, gradient = a.at + share * (b.at - a.at), a.gradient + share * (b.gradient - a.gradient)
        value = max(a.value + (a.gradient + gradient) @ (at - a.at) / 2, 0.0)
        return Point(at, max(value - self.objective.penalty(at), 0.0), value, gradient)


class Stochastic(Descent):
    """An epoch of mini-batch steps in each block. One that does not descend is tried shorter.

    A step follows the whole data's gradient at the epoch's start, corrected by how the mini-batch's
    gradient has changed since (SVRG). A block that holds one class therefore still heads for the
    optimum of all rows, and the noise dies out near it.
    """

    def step(self, state: Iterate) -> Iterate | None:
        size, epochs = state.step_size or self.step_size or 0.5, state.passes
        asked = self.step_size if state.point is state.first else None
        while size > 1e-12:
            with np.errstate(over="ignore", invalid="ignore"):
                found, epochs = self.objective(self._epoch(state.point, size, epochs)), epochs + 1
            if found.value <= state.objective + 1e-14 * state.first.value:
                if asked and size < asked:
                    raise _diverged(asked, size / 4)
                size = min(size * 1.1, self.step_size or 1.0)
                return self._accepted(state, found, step_size=size, passes=epochs)
            size /= 2
        if asked:
            raise _diverged(asked, 0.01)
        return None

    def _epoch(self, start: Point, size: float, number: int) -> Array:
        """The average of where the blocks end."""
        problem, seed = replace(self.problem, data=LocalRows([])), self.seed  # which can travel
        objective = replace(self.objective, problem=problem)
        anchor, penalty = objective.to_working(start.at), objective.penalty

        def slopes(batch: Block, coefficients: Array) -> Array:
            return problem.family.loss_and_slope(batch.predictors(coefficients), batch.y)[1]

        def of(block: Block) -> Array:
            at = start.at
            with np.errstate(over="ignore", invalid="ignore"):
                for batch in map(problem.basis.apply, _batches(block, block.random(seed, number))):
                    change = slopes(batch, objective.to_working(at)) - slopes(batch, anchor)
                    sums = column_sums(batch.x, change * (batch.w / batch.w.sum())[:, None])
                    slope = (
                        start.gradient + objective.centred(sums) + penalty.ridge * (at - start.at)
                    )
                    # A penalty with walls has a diagonal metric.
                    at = penalty.proximal(
                        at - size * objective.metric(slope), size / objective.diagonal
                    )
                return np.asarray(at * (block.w.sum() / problem.moments.weight))

        average: Array = self.problem.data.reduce(of, np.add)
        return np.asarray(np.clip(average, penalty.lower, penalty.upper))


def _batches(block: Block, random: np.random.Generator) -> Iterator[Block]:
    # A step touches every coefficient, so a batch must hold enough values to be worth that.
    worthwhile = 4 * value_count(block.x) // max(block.width, 1)
    count = max(1, min(len(block.y) // BATCH_ROWS, worthwhile, MOST_BATCHES))
    return map(block.take, np.array_split(random.permutation(len(block.y)), count))


def _diverged(step_size: float, stable: float) -> DataError:
    return DataError(
        f"stepSize={step_size:g} diverges: the objective rises. "
        f"Try stepSize={stable:.2g}, or leave it unset."
    )


def _unit(vector: Array) -> Array:
    return np.asarray(vector / (np.linalg.norm(vector) or 1.0))
