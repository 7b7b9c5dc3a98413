"""A model of any family by gradient descent, at any width.

Slow gradients cannot tell a minimum from a slow escape. So a narrow fit that may be separated ends
with Newton's method, which confirms it in one pass or carries it on. A wide one is diagnosed
feature by feature.
"""

import operator
from dataclasses import dataclass, replace

import numpy as np

from ..families.census import Census
from ..families.family import Family
from ..fit import Fit, NoErrors, Settings, Status
from ..linalg.matrices import Array
from ..rows import Block, Rows
from .diagnosis import FAR_OUT, Diagnosis
from .gradient_steps import Plain, QuasiNewton, Stochastic
from .least_squares import fit_penalised, with_residuals
from .maximum_likelihood import maximise, with_best_theta, with_null_model
from .objective import Objective
from .problem import Problem
from .results import finished
from .solve import Solution, solve

STEPS = {"auto": QuasiNewton, "plain": Plain, "sgd": Stochastic}
NARROW = 2048  # up to this width the first pass gathers a p x p matrix
PATIENCE = 100  # iterations, after which Newton's method takes over a narrow fit, for as many
SAME_SCALE = 0.5  # a fitted scale above this share of the metric's needs no new metric
VANISHING, NOTICEABLE = 20, 1e-6  # a row's loss that fell by this factor, and a total of such


@dataclass(frozen=True)
class Optimiser:
    name: str = "auto"
    step_size: float | None = None
    seed: int = 0
    by_passes: bool = False  # whether the rows are read even where their moments would do

    def is_textbook(self, settings: Settings) -> bool:
        """Whether it steps on the features as they are given."""
        return self.name == "plain" and bool(self.step_size) and not settings.standardization

    def objective(self, problem: Problem) -> Objective:
        by_passes = self.by_passes or self.name == "sgd"
        return Objective.of(problem, not self.is_textbook(problem.settings), by_passes)

    def descend(self, objective: Objective, start: Array, max_iter: int) -> Solution:
        return solve(STEPS[self.name](objective, self.step_size, self.seed), start, max_iter)

    def maximise(self, problem: Problem, start: Array) -> Solution:
        """The descent of a likelihood, and its diagnosis."""
        objective, max_iter = self.objective(problem), problem.settings.max_iter
        raw, family = problem.census.moments, problem.family
        is_narrow = not raw.is_diagonal and family.predictors * raw.width <= NARROW
        is_far = not problem.settings.may_centre and raw.far_origin(True).any()
        is_loose = _has_negligible_penalty(objective)
        by_newton, may_go_on = is_narrow and (is_loose or is_far), self.name == "auto"
        patience = PATIENCE if by_newton and may_go_on else max_iter
        solution = self.descend(objective, start, min(max_iter, patience))
        steps_left = max_iter + 1 - len(solution.history)
        if by_newton and (solution.status == Status.CONVERGED or (may_go_on and steps_left)):
            return _continued_by_newton(solution, max(1, min(steps_left, PATIENCE)))
        return _diagnosed(objective, solution) if family.can_separate and is_loose else solution


def survey(data: Rows, family: Family, widest: int = NARROW) -> Census:
    """The first pass. Past `widest` features it has only the diagonal of their products."""
    return data.reduce(lambda block: family.census(block, block.width > widest), Census.merge)


def fit_by_descent(
    data: Rows, census: Census, family: Family, settings: Settings, optimiser: Optimiser
) -> Fit:
    family, raw = family.given(census, symmetric=True), census.moments
    if optimiser.is_textbook(settings):  # where even a constant column moves
        free = family.free(np.append(settings.intercept, raw.informative(False)))
        problem = Problem.of_all_columns(data, census, family, settings)
        problem = replace(problem.about(np.zeros(raw.width)), free=free)
    else:
        problem = Problem.of(data, census, family, settings)
        if optimiser.name != "auto":  # the others step on the standardised features themselves
            problem = problem.about(problem.basis.origin)
    start = problem.null_point
    if optimiser.name == "plain":  # from zero, as in the textbook
        problem.shaped(start)[:, 0] = family.null_intercepts(census, intercept=False)
    if family.is_quadratic:
        fit = _least_squares(optimiser.objective(problem), start, optimiser)
    elif family.fits_scale:
        fit = _with_scale(optimiser.objective(problem), start, optimiser)
    else:
        solution = with_best_theta(optimiser.maximise(problem, start), optimiser.maximise)
        fit = finished(solution, by_newton=False)
    reason = NoErrors.HUBER if family.fits_scale else NoErrors.DESCENT
    return replace(fit, no_errors=NoErrors.under(settings) or reason)


def _least_squares(objective: Objective, start: Array, optimiser: Optimiser) -> Fit:
    problem = objective.problem
    settings = objective.problem.settings
    raw = objective.problem.census.moments
    solution = optimiser.descend(objective, start, settings.max_iter)
    fit = with_residuals(problem.fit_at(solution.point), raw, settings, 2 * solution.loss)
    fit = replace(fit, history=np.array(solution.history), status=solution.status)
    if settings.intercept or not settings.reg_param or not raw.far_origin(True).any():
        return fit
    # Without an intercept, far means hide the rest of the curvature from a diagonal metric.
    if optimiser.name == "auto" and not raw.is_diagonal:
        exact = fit_penalised(raw, settings, problem.family, fit.coefficients[0])
        return replace(exact, history=np.append(fit.history, exact.history[1:]))
    # So the gap is judged again, by the features' spread about their means.
    point, spread = solution.state.point, (raw.squares(True) / raw.weight)[problem.free - 1]
    slope = objective.penalty.steepest(point.at, point.gradient)
    curvature = np.where(spread > 0, spread, objective.variances) + objective.penalty.ridge
    is_far = slope @ (slope / curvature) / 2 > objective.allowed_gap(point.value)
    return replace(fit, status=Status.STALLED) if is_far and fit.converged else fit


def _with_scale(objective: Objective, start: Array, optimiser: Optimiser) -> Fit:
    """Outliers inflate the first scale, which the metric rests on. So it goes on at the new one."""
    problem, settings = objective.problem, objective.problem.settings
    solution = optimiser.descend(objective, start, settings.max_iter)
    history = solution.history
    while optimiser.name == "auto" and len(history) <= settings.max_iter:
        scale = problem.shaped(solution.point)[-1, 0]
        if scale * objective.curvatures[0] > SAME_SCALE:
            break
        objective = replace(objective, curvatures=np.full(2, 1 / scale))
        solution = optimiser.descend(
            objective, solution.point, settings.max_iter + 1 - len(history)
        )
        history = history + solution.history[1:]
    fit = problem.fit_at(solution.point)

    def of(block: Block) -> float:
        return float(block.w @ (block.y - block.predictors(fit.coefficients)[:, 0]) ** 2)

    fit = with_residuals(
        fit, problem.census.moments, settings, problem.data.reduce(of, operator.add)
    )
    return replace(fit, history=np.array(history), status=solution.status)


def _has_negligible_penalty(objective: Objective) -> bool:
    """Whether some standardised slope could grow huge at next to no cost."""
    size, penalty = FAR_OUT / np.sqrt(objective.variances), objective.penalty
    return bool((penalty.lasso * size + penalty.ridge * size**2 < 1)[objective.is_slope].any())


def _continued_by_newton(descent: Solution, max_iter: int) -> Solution:
    problem, ranked = descent.problem, descent.problem.ranked
    settings = replace(problem.settings, max_iter=max_iter)
    if ranked:
        exact = replace(problem.within(ranked), settings=settings)
    else:
        exact = Problem.of(problem.data, problem.census, problem.family, settings)
    start = problem.basis.converted(problem.shaped(descent.point).T, exact.basis).T.ravel()
    solution = maximise(with_null_model(exact.identified()), start)
    # The first two objectives are the null model's and the start's.
    history = descent.history + solution.history[2:]
    problem = replace(solution.problem, settings=problem.settings, ranked=ranked)
    return replace(solution, problem=problem, history=history)


def _diagnosed(objective: Objective, solution: Solution) -> Solution:
    problem, has_ended = solution.problem, solution.status != Status.MAX_ITER
    diagnosis = Diagnosis.of(problem, solution.point)
    if has_ended or len(solution.history) > PATIENCE:
        diagnosis.refuse_outliers(solution.status)
    if problem.settings.is_constrained or not has_ended:
        return solution
    # An outlier's loss vanishes as a separated row's does, and so proves nothing.
    if diagnosis.separating.any() or (
        not diagnosis.outliers.any() and _is_escaping(objective, solution)
    ):
        is_separated = np.tile(np.append(False, diagnosis.separating), problem.family.predictors)
        return replace(solution, status=Status.SEPARATED, separated=np.flatnonzero(is_separated))
    return solution


def _is_escaping(objective: Objective, solution: Solution) -> bool:
    """Whether the last small gains came from rows whose loss was vanishing. It takes a pass."""
    problem, family = solution.problem, solution.problem.family
    if family.classes and solution.loss < problem.moments.least_weight / 2:
        return True  # every row is on its own side
    ends = objective.to_working(solution.state.recent[0][1]), problem.shaped(solution.point)

    def vanished(chunk: Block) -> float:
        before, after = (family.loss_and_slope(chunk.predictors(end), chunk.y)[0] for end in ends)
        is_open_ended = bool(family.classes) | (chunk.y == 0)
        return float(before @ ((before > VANISHING * after) & is_open_ended))

    lost = problem.basis.reduce(problem.data, vanished, np.add, extra=family.predictors)
    return bool(lost > NOTICEABLE)
