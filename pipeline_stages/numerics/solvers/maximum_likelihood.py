"""Runs of Newton's method: to a problem's optimum, to its null model, and along a barrier."""

import functools
import math
from collections.abc import Callable
from dataclasses import replace

import numpy as np
lazy from scipy import optimize

from ..families.family import Family
from ..fit import Settings, Status
from ..inference.covariance import CLASSICAL
from ..linalg.design import Design
from ..linalg.matrices import Array
from ..rows import Block
from .diagnosis import Diagnosis
from .expansion import Expansion
from .newton import Newton
from .problem import NullModel, Problem
from .solve import Solution, solve

# Passes over so few rows cost nothing, and buy the last digits that a user will compare with R's.
FEW_ROWS, FEW_ROWS_TOL = 1000, 1e-4
# A sandwich must tell variance from rounding, and Firth's Hessian is not exact.
STRICTER_TOL = 1e-2
NULL_TOL, NULL_STEPS = 1e-4, 100
SLOW = 50  # steps. Even separation shows within some 40.
# A barrier's distances, as shares of the mean label, and the factor from one to the next.
FIRST_DISTANCE, LAST_DISTANCE, SHRINKING = 1 / 8, 2**-30, 1 / 8
UNTOUCHED = 0.05  # a change in the information below this share shows that no row is near the edge
ROUGH_TOL = 0.1  # in standard errors, of all fits along a barrier but the last
LEAST_THETA, MOST_THETA = 1e-8, 1e8  # the latter stands for counts that are no wider than Poisson
THETA_ROUNDS, THETA_SETTLED, THETA_PRECISION = 25, 1e-4, 1e-7  # the last two are in log theta


def maximise(problem: Problem, start: Array) -> Solution:
    """Newton's steps from `start`. Outliers that stall them are refused."""
    settings, rows, tol = problem.settings, problem.moments.rows, problem.settings.tol
    if rows < FEW_ROWS:
        tol *= FEW_ROWS_TOL
    elif settings.covariance != CLASSICAL or settings.firth:
        tol *= STRICTER_TOL
    if problem.family.has_edge:  # where any other start may lie too near the edge
        start = problem.null_point if math.isfinite(problem.null.loss) else start
        return _along_a_barrier(problem, start, tol)
    solution = solve(Newton(problem, tol), start, settings.max_iter)
    is_slow = solution.status in (Status.SEPARATED, Status.STALLED) or len(solution.history) > SLOW
    if not (problem.family.can_separate and is_slow):
        return solution
    diagnosis = Diagnosis.of(problem, solution.point)
    diagnosis.refuse_outliers(solution.status)
    # A harmless outlier makes its feature's variance look huge.
    features = solution.separated % (problem.moments.width + 1) - 1
    is_sure = ~np.isin(features, np.flatnonzero(diagnosis.outliers))
    return replace(solution, separated=solution.separated[is_sure]) if is_sure.any() else solution


def separated_among_free_terms(problem: Problem) -> Array:
    """The raw coefficients that run away because a penalty leaves them free. Those of the other
    terms are held, so a fit of the free terms alone shows them."""
    settings, moments = problem.settings, problem.census.moments
    scales = settings.scales if settings.reg_param and not settings.bounds else None
    if not scales or scales.factors.all() or moments.is_diagonal or not problem.family.can_separate:
        return np.zeros(0, int)
    design = Design.of(moments, settings.intercept, np.where(scales.factors > 0, np.inf, 0))
    alone = replace(problem.within(design), settings=Settings(settings.intercept)).identified()
    return maximise(alone, alone.null_point).separated


def with_null_model(problem: Problem) -> Problem:
    """Measures it, if the census does not give it. Under an offset it is a fit, as in R."""
    if problem.null.deviance is not None:
        return problem
    labels = problem.data.mapped(lambda block: [replace(block, x=np.zeros((len(block.y), 0)))])
    census, settings = problem.census.without_features(), Settings(problem.settings.intercept)
    bare = Problem.of_all_columns(labels, census, problem.family, settings)
    if census.offsets and settings.intercept:
        solution = solve(Newton(bare, NULL_TOL), bare.null_point, NULL_STEPS)
        intercepts, loss = solution.point, solution.loss
    else:
        intercepts, loss = bare.null_point, Expansion.of(bare, bare.null_point).loss
    loss = loss if math.isfinite(loss) else math.inf
    return replace(problem, null=NullModel(intercepts, loss, 2 * loss))


def with_best_theta(solution: Solution, refit: Callable[[Problem, Array], Solution]) -> Solution:
    """Fits theta and the coefficients in turn. They are nearly independent, so that soon ends."""
    if not solution.problem.family.is_theta_estimated:
        return solution
    stride = 1.0
    for _ in range(THETA_ROUNDS):
        problem = solution.problem
        earlier = math.log(problem.family.theta or 1)
        log_theta = _best_log_theta(problem, solution.point, earlier, stride)
        family = problem.family.with_theta(math.exp(log_theta))
        null = NullModel(problem.null.intercepts)  # whose loss has changed
        solution = refit(replace(problem, family=family, null=null), solution.point)
        if (stride := abs(log_theta - earlier)) <= THETA_SETTLED:
            return solution
    return replace(solution, status=Status.MAX_ITER)


def _best_log_theta(problem: Problem, point: Array, near: float, stride: float) -> float:
    """The root of the score, sought in growing strides from `near`. Each try is a pass."""
    coefficients = problem.shaped(point)

    @functools.cache
    def score(log_theta: float) -> float:
        family = problem.family.with_theta(math.exp(log_theta))

        def of(chunk: Block) -> float:
            mean = family.link.mean(chunk.predictors(coefficients)[:, 0])
            return float(chunk.w @ family.theta_scores(chunk.y, mean))

        return float(problem.basis.reduce(problem.data, of, np.add))

    step = math.copysign(min(max(stride, THETA_SETTLED), 1), score(near))
    while (far := float(np.clip(near + step, *np.log([LEAST_THETA, MOST_THETA])))) != near:
        if score(far) * step <= 0:
            return float(optimize.brentq(score, near, far, xtol=THETA_PRECISION))
        near, step = far, 2 * step
    return near


def _along_a_barrier(problem: Problem, start: Array, tol: float) -> Solution:
    """For a best fit that may lie on the edge of the link's domain: an interior-point method.

    A step that runs into the edge cannot slide along it, and jams short of the optimum. A label
    that is moved a little off the edge holds its row's mean off it too, as a barrier does. So the
    labels are moved less and less, and each fit, of up to `max_iter` steps, starts the next.
    """
    mean, history = problem.census.moments.mean[-1], list[float]()
    distance, earlier, fallback = FIRST_DISTANCE, None, None
    while True:
        move = functools.partial(_off_the_edge, family=problem.family, distance=distance * mean)
        moved = replace(
            problem, data=problem.data.mapped(move), null=NullModel(problem.null.intercepts)
        )
        is_last = distance <= LAST_DISTANCE
        newton = Newton(moved, tol if is_last else ROUGH_TOL, fallback)
        solution = solve(newton, start, problem.settings.max_iter)
        history += solution.history[1 if history else 0 :]
        if is_last or solution.status == Status.MAX_ITER:
            return replace(solution, problem=problem, history=history)
        start, fallback, distance = solution.point, solution.state.at.point, distance * SHRINKING
        if earlier:  # the estimate moves in proportion to the distance
            start = start + (solution.point - earlier.point) * SHRINKING
            now, before = (one.state.at.hessian.diagonal() for one in (solution, earlier))
            distance = LAST_DISTANCE if np.allclose(now, before, UNTOUCHED, 0) else distance
        earlier = solution


def _off_the_edge(block: Block, family: Family, distance: float) -> list[Block]:
    return [replace(block, y=family.off_the_edge(block.y, distance))]
