"""Newton's steps within a trust region: one pass for each."""

import math
from dataclasses import dataclass, replace

import numpy as np
lazy from scipy import special

from ..fit import Status
from ..linalg.factors import TINY
from ..linalg.matrices import Array, column_sums, design_gram, margins
from ..rows import Block, DataError
from .expansion import Expansion
from .problem import Problem
from .solve import Method, Solution

# With so many rows for each entry of the Hessian, one step may be enough. The first pass then
# measures the concentration, which can prove that.
MANY_ROWS = 100
ROUNDING = 1e-13  # of the summed loss, as a share of it
RADIUS_FACTOR = 4  # by which the next step may grow after a success, or shrinks after a failure
SURE_CHANGE = 10.0  # after a failure, log-odds change by no more than this, in root mean square
LEAST_TOL = 1e-10
LEAST_DISPERSION = 1e-16  # as a share of the null model's
SETTLED_DRIFT = 0.01  # without a steady curvature, variances must have come to rest within this
# Under separation, log-odds gain about 1 a step while the loss stands still, and so do the
# logarithms of their variances.
STILL_DRIFTING, STILL_GROWING = 0.3, 1.01
NEARLY_FLAT = 1e-4  # in standard errors. Rounding keeps a collapsed fit's steps about so long.
STEADY_GROWTH = 0.7  # a gain below this share of the last one is on its way to a finite end
PAST_FLOATS = 1e11  # a variance inflated so much is past what rounding lets us follow


@dataclass(frozen=True)
class Iterate:
    """The best point so far, the full step from it, and what that shows of the way to go."""

    at: Expansion
    objective: float
    radius: float  # the largest norm of the next trial
    move: Array
    norm: float  # of the move
    length: float  # of the move, in standard errors
    variances: Array  # of the coefficients
    growth: Array  # of those, over the last full step
    is_steadying: bool  # whether some variance still grows, but clearly less than it did
    before: tuple[float, float] | None  # that step's norm and length, if it led here

    @property
    def drift(self) -> float:
        return float(np.abs(np.log(self.growth)).max(initial=0))


@dataclass(frozen=True)
class Newton(Method):
    """Stops when a last, unchecked step ends within `tol` standard errors of the optimum."""

    problem: Problem
    tol: float
    fallback: Array | None = None  # in place of a start that proves bad, or else the null model

    def start(self, point: Array) -> tuple[Iterate, list[float]]:
        problem, moments = self.problem, self.problem.moments
        fallback = problem.null_point if self.fallback is None else self.fallback
        may_suffice = self._has_steady_curvature and moments.rows >= MANY_ROWS * len(point) ** 2
        at, passes = self._expand(problem.within_bounds(point), may_suffice), 1
        is_worse = not at.is_finite or self._objective(at) > problem.null.loss
        if is_worse and not np.array_equal(at.point, fallback):
            at, passes = self._expand(fallback), 2
        if not at.is_finite:
            raise DataError(
                f"No start gives every row a mean that the {problem.family.name} family allows. "
                "Fit an intercept, or use the log link."
            )
        state, null = self._iterate(at, math.inf), problem.null.loss / moments.weight
        return state, [
            null if math.isfinite(null) else state.objective,
            *[state.objective] * passes,
        ]

    def status(self, state: Iterate) -> Status | None:
        is_settled = self._is_settled(state)
        is_still = is_settled or self._is_flat(state) or state.length < NEARLY_FLAT
        if self._may_separate and is_still and len(self._separated(state)):
            return Status.SEPARATED
        return Status.CONVERGED if is_settled else None

    def step(self, state: Iterate) -> Iterate | None:
        """Accepts a trial that is no worse. After one that is, the next is shorter."""
        problem, at, radius = self.problem, state.at, state.radius
        if radius <= ROUNDING * min(self._norm(at.point), state.norm):
            return None
        is_full = state.norm <= radius
        if is_full or problem.family.has_edge:  # a damped step would head for that edge
            move = state.move * min(1, radius / (state.norm + TINY))
        else:
            move = self._damped(at, radius)
        trial = self._expand(problem.within_bounds(at.point + move))
        if trial.is_finite and self._objective(trial) <= self._objective(at) + self._rounding(at):
            return self._iterate(trial, radius * RADIUS_FACTOR, state if is_full else None)
        radius = self._norm(move) / RADIUS_FACTOR
        if problem.family.can_separate:  # where the curvature vanishes, a step can be 1e100 long
            radius = min(radius, SURE_CHANGE * math.sqrt(problem.moments.rows))
        return self._iterate(at, radius)

    def solution(self, state: Iterate, history: list[float], status: Status) -> Solution:
        # A step that moves no row's log-odds by more than 1 is sure to descend.
        is_sure = self._has_steady_curvature and state.norm * self._row_share <= 1
        move = state.move * (status == Status.CONVERGED or (status == Status.MAX_ITER and is_sure))
        point, loss = state.at.point + move, state.at.loss_at(move)
        solution = Solution(self.problem, point, loss, history, status, state)
        if status == Status.SEPARATED:
            return replace(solution, separated=self._separated(state))
        return solution

    def _norm(self, move: Array) -> float:
        """The root of the summed squared changes that a move makes to the rows' predictors."""
        moments, size = self.problem.moments, np.abs(move).max(initial=0) or 1.0
        rows = self.problem.shaped(move / size)  # whose squares cannot overflow
        spread = np.sum(rows[:, 1:] @ moments.scatter[:-1, :-1] * rows[:, 1:])
        level = np.sum((rows[:, 0] + rows[:, 1:] @ moments.mean[:-1]) ** 2)
        return float(size * np.sqrt(moments.rows * (max(spread, 0) / moments.weight + level)))

    @property
    def _has_steady_curvature(self) -> bool:
        return self.problem.family.has_steady_curvature and not self.problem.settings.firth

    @property
    def _may_separate(self) -> bool:
        settings = self.problem.settings
        return self.problem.family.can_separate and not (settings.reg_param or settings.firth)

    @property
    def _row_share(self) -> float:
        """A move of norm r changes no row's predictor by more than r times this."""
        moments = self.problem.moments
        return math.sqrt(moments.weight / moments.rows / moments.least_weight)

    def _expand(self, point: Array, with_concentration: bool = False) -> Expansion:
        at = Expansion.of(self.problem, point, with_concentration)
        return _with_firths_penalty(self.problem, at) if self.problem.settings.firth else at

    def _objective(self, at: Expansion) -> float:
        problem = self.problem
        return at.loss + (problem.settings.reg_param and problem.penalty(at.point[problem.free]))

    def _variance_unit(self, at: Expansion) -> float:
        """What turns the inverse information into variances: about the dispersion."""
        moments, null_loss = self.problem.moments, self.problem.null.loss
        if not self.problem.family.has_dispersion:  # light weights must not loosen a fit
            return min(1.0, moments.weight / moments.rows)
        floor = LEAST_DISPERSION * null_loss if math.isfinite(null_loss) else 0.0
        return max(2 * at.loss, floor, TINY**2) / moments.rows

    def _rounding(self, at: Expansion) -> float:
        return ROUNDING * (abs(at.loss) + self._variance_unit(at) * self.problem.moments.weight)

    def _iterate(self, at: Expansion, radius: float, last: Iterate | None = None) -> Iterate:
        """`last` is the one whose full step has led here, if any has."""
        problem, move = self.problem, at.step(self.problem)
        if problem.settings.is_constrained:  # any positive numbers that settle with the information
            variances, squares = np.full(len(move), TINY), move @ at.hessian @ move
            curvatures = at.hessian.diagonal()[problem.free] + problem.penalty.ridge
            variances[problem.free] = 1 / (curvatures + TINY)
        else:
            variances = np.sum(problem.to_raw(problem.root(at.hessian)) ** 2, axis=1) + TINY**2
            squares = move @ at.gradient
        growth = variances / (last.variances if last else variances)
        is_slower = growth < (last.growth**STEADY_GROWTH if last else 0)
        return Iterate(
            *(at, self._objective(at) / problem.moments.weight, radius, move, self._norm(move)),
            length=math.sqrt(abs(squares) / self._variance_unit(at)),
            variances=variances,
            growth=growth,
            is_steadying=bool((is_slower & (growth > STILL_GROWING)).any()),
            before=(last.norm, last.length) if last else None,
        )

    def _damped(self, at: Expansion, radius: float) -> Array:
        """A move of between half of `radius` and all of it, by bisection on the damping."""
        problem, moments = self.problem, self.problem.moments
        # At this damping the move is within the radius whatever the curvature is.
        pull = float(np.linalg.norm(problem.shaped(at.gradient) @ problem.design.root())) + TINY
        high = 2 * pull * math.sqrt(moments.rows / moments.weight) / radius
        low, move = high * ROUNDING, at.step(problem, high)
        while self._norm(move) < radius / 2 and high > 2 * low:
            middle = math.sqrt(low) * math.sqrt(high)
            if self._norm(tried := at.step(problem, middle)) <= radius:
                high, move = middle, tried
            else:
                low = middle
        return np.asarray(move * min(1, radius / (self._norm(move) + TINY)))

    def _is_flat(self, state: Iterate) -> bool:
        return state.length**2 * self._variance_unit(state.at) <= self._rounding(state.at)

    def _is_settled(self, state: Iterate) -> bool:
        """Whether the move ends within `tol` standard errors, and changes those by no more."""
        tol = max(self.tol, LEAST_TOL)
        if (np.abs(state.move) <= ROUNDING * np.abs(state.at.point)).all():
            return True
        if not self._has_steady_curvature:
            if not state.before or state.drift > SETTLED_DRIFT:
                return False
            # Steps shrink by a steady rate, so all that would follow add up to a geometric series.
            # One ratio is a rough guide to that rate, hence the tenth.
            rate = state.length / (state.before[1] + TINY)
            return state.length * max(rate, 0.1) <= tol / 10 * max(1 - rate, 0.01)
        if state.before and max(state.length, state.drift) <= tol:  # even along a flat direction
            return True
        # The share by which the move may change a variance: at most what it does to one row.
        change = state.norm * min(state.at.concentration, self._row_share)
        if state.before:  # near the optimum, drift shrinks as the steps do
            typical = state.norm / math.sqrt(self.problem.moments.rows)
            shrunk = state.drift * max(state.drift / 2, state.norm / state.before[0])
            change = min(change, max(shrunk, typical))
        # What is left after the move is half of its length times that, and so for the errors.
        return max(1, state.length) * change <= 1.5 * tol

    def _separated(self, state: Iterate) -> Array:
        """The coefficients whose variance grows while the loss stands, or has outgrown floats."""
        problem, hessian = self.problem, state.at.hessian
        is_moving = state.drift > STILL_DRIFTING
        is_running = self._is_flat(state) and is_moving and not state.is_steadying
        diagonal = hessian.diagonal()[problem.free]
        inflation = np.sum(problem.root(hessian)[problem.free] ** 2, axis=1) * diagonal
        is_inflated = not problem.settings.bounds and (inflation > 10 * PAST_FLOATS).any()
        has_collapsed = is_inflated or (diagonal < PAST_FLOATS * TINY).any()
        if not (is_running or has_collapsed):
            return np.zeros(0, int)
        usual = np.sum(problem.basis.to_raw(problem.design.root()) ** 2, axis=1) + TINY**2
        is_huge = state.variances > PAST_FLOATS * np.tile(usual, problem.family.predictors)
        return np.flatnonzero((state.growth > STILL_GROWING) | (is_huge & has_collapsed))


def _with_firths_penalty(problem: Problem, at: Expansion) -> Expansion:
    """Of the binomial likelihood times the root of det(information). It takes a pass.

    That acts as h / 2 more successes and h / 2 more failures on a row of leverage h, which also
    gives a Hessian near the true one.
    """
    root = problem.root(at.hessian)
    coefficients = problem.shaped(at.point)
    moments = problem.moments

    def of(chunk: Block) -> tuple[Array, Array]:
        p = special.expit(chunk.predictors(coefficients)[:, 0])
        leverage = chunk.w * p * (1 - p) * np.sum(margins(chunk.x, root.T) ** 2, axis=1)
        gradient = column_sums(chunk.x, (leverage * (p - 0.5))[:, None]).ravel()
        return gradient, design_gram(chunk.x, leverage * p * (1 - p))

    gradient, hessian = problem.basis.reduce(problem.data, of, extra=len(root))
    unit = moments.weight / moments.observations(problem.settings.frequencies)  # of weight
    loss = at.loss + unit * np.log(root[problem.free].diagonal()).sum()
    return Expansion(at.point, loss, at.gradient + unit * gradient, at.hessian + unit * hessian)
