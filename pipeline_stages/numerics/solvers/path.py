"""Trying penalties on any family, along a path from warm starts.

All rows are fitted at each penalty, starting from the one before. Each training set then starts
from that fit, and borrows its Hessian. The fits that are under way share every pass.
"""

import contextlib
import functools
import itertools
import math
import operator
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from ..families.census import Census
from ..families.family import Family
from ..fit import Bounds, Fit, Settings, Status
from ..linalg.matrices import EPSILON, Array
from ..rows import Block, DataError, LabelError
from . import trials
from .chord import Chord
from .descent import Optimiser
from .folds import Folding, SharedRows
from .maximum_likelihood import maximise, with_best_theta, with_null_model
from .problem import Problem
from .results import finished
from .solve import Solution, solve
from .trials import Trial

NARROW = 640  # coefficients. With more, gradient descent is quicker than Newton's method.
# A narrow path is cut into stretches that are followed at once. Each saves passes, but starts cold.
STRETCHES = 4
NO_PENALTY = 1e-6  # stands in for zero, beside the summed loss
RISES = 3  # of the deviance in a row, after which a wide default path ends
MANY_ROWS = 100_000
LEAST_PROBABILITY = 1e-5  # of a held-out class, and of any other, as in cv.glmnet


class HeldOut(NamedTuple):
    """What the fit of one training set gives."""

    deviance: float  # of the fold that it leaves out
    converged: bool


@dataclass
class Stretch:
    """A run of grid points of one mix, from its strongest penalty to its weakest."""

    ahead: list[int]
    latest: tuple[int, Solution] | None = None  # a point whose training sets are yet to be fitted


@dataclass(frozen=True)
class PathSearch:
    """A trial's scores are deviances per unit of weight."""

    folding: Folding
    folds: dict[int, Census]
    family: Family
    settings: Settings
    descent_steps: int

    @staticmethod
    def census_by_fold(folding: Folding, family: Family) -> dict[int, Census]:
        return folding.gather(lambda rows: family.census(rows, rows.width > NARROW), Census.merge)

    def default_penalties(self, settings: Settings) -> list[float]:
        problem = self._problem
        curvature = float(Optimiser().objective(problem).curvatures.mean())
        return trials.default_penalties(
            settings, problem.census.moments, problem.family, self._entry_gradient, curvature
        )

    def with_theta(self, weakest: Settings) -> PathSearch:
        """Deviances compare only at one theta. That is estimated at the weakest penalty."""
        if not self.family.is_theta_estimated:
            return self
        return replace(
            self, family=self._fit_with_theta(weakest, self._problem.null_point).problem.family
        )

    def run(self, grid: Sequence[Settings], may_end_early: bool = False) -> list[Trial]:
        """The trials in the order of the `grid`. Wide rows may leave out its weakest penalties."""
        stretches, found, folds = self._stretches(grid), dict[int, Trial](), [*self._training]
        while any(stretch.ahead or stretch.latest for stretch in stretches):
            self.folding.data.announce(f"{len(found)} of {len(grid)} penalties tried")
            results = iter(self.folding.together([*self._tasks(s, grid) for s in stretches]))
            for stretch in stretches:
                has_turned = False
                if stretch.latest:
                    (at, whole), held_out = stretch.latest, [next(results) for _ in folds]
                    found[at] = self._trial(grid[at], whole, held_out)
                    has_turned = (
                        may_end_early and not self._is_narrow and _has_turned(found, grid[at])
                    )
                stretch.latest = (stretch.ahead.pop(0), next(results)) if stretch.ahead else None
                if has_turned:
                    stretch.ahead, stretch.latest = [], None
        return [found[at] for at in sorted(found)]

    def refit(self, trial: Trial) -> Fit:
        """Of all rows, as exact as an ordinary fit."""
        start = trial.coefficients.copy()
        start[:, 0] += start[:, 1:] @ self._problem.basis.origin
        return finished(
            self._fit_with_theta(trial.settings, start.ravel()), by_newton=self._is_narrow
        )

    @cached_property
    def _problem(self) -> Problem:
        census = functools.reduce(Census.merge, self.folds.values())
        family = self.family.given(census, symmetric=True)
        return with_null_model(
            Problem.of_all_columns(self.folding.data, census, family, self.settings)
        )

    @cached_property
    def _is_narrow(self) -> bool:
        return len(self._problem.null_point) <= NARROW

    @cached_property
    def _training(self) -> dict[int, Problem]:
        """By the fold that each leaves out. One with a single class, or without any event, would
        score alike at every penalty, and is left out."""
        of_all, problems = self._problem, {}
        for fold in self.folds:
            census = functools.reduce(Census.merge, (c for k, c in self.folds.items() if k != fold))
            family, settings = of_all.family.given(census, symmetric=True), self.settings
            if settings.bounds and family.is_symmetric:
                rows = np.isin(of_all.family.classes, family.classes)
                settings = replace(
                    settings,
                    bounds=Bounds(settings.bounds.lower[rows], settings.bounds.upper[rows]),
                )
            with contextlib.suppress(LabelError):
                if len(census.classes) != 1:
                    problem = Problem.of_all_columns(of_all.data, census, family, settings)
                    problems[fold] = problem.about(of_all.basis.origin)
        if not problems:
            raise DataError("Each fold holds labels that all the others lack. Use other folds.")
        return problems

    @cached_property
    def _entry_gradient(self) -> Array:
        """(c, p) that of the mean loss, where only the free terms are fitted."""
        problem, point = self._problem, self._problem.null_point
        moments, scales = problem.census.moments, self.settings.scales
        if scales and not scales.factors.all():
            is_free = np.append(True, scales.factors == 0)[problem.free % (moments.width + 1)]
            held = replace(problem, free=problem.free[is_free])
            solution = self._minimised(
                self._under(held, replace(self.settings, reg_param=1.0)), point
            )
            if solution.loss < EPSILON * problem.null.loss < math.inf:  # they leave nothing to fit
                return np.zeros(moments.width)
            point = solution.point
        gradient = problem.loss_and_gradient(problem.shaped(point))[1] / moments.weight
        return gradient[:, 1:]

    def _stretches(self, grid: Sequence[Settings]) -> list[Stretch]:
        order = sorted(range(len(grid)), key=lambda at: (grid[at].elastic_net, -grid[at].reg_param))
        paths = [[*run] for _, run in itertools.groupby(order, lambda at: grid[at].elastic_net)]
        cuts = max(STRETCHES // len(paths), 1) if self._is_narrow else 1
        return [Stretch(part.tolist()) for path in paths for part in np.array_split(path, cuts)]

    def _tasks(
        self, stretch: Stretch, grid: Sequence[Settings]
    ) -> Iterator[Callable[[SharedRows], Any]]:
        """Each training set at its latest point, and then all rows at the next."""
        whole = stretch.latest[1] if stretch.latest else None
        if whole:
            for fold in self._training:
                yield functools.partial(self._held_out, whole, fold)
        if stretch.ahead:
            yield functools.partial(self._fit_all_rows, grid[stretch.ahead[0]], whole)

    def _under(self, problem: Problem, settings: Settings) -> Problem:
        """Under the penalty of `settings`."""
        strength = settings.reg_param or NO_PENALTY / problem.moments.weight
        penalty = replace(problem.settings, reg_param=strength, elastic_net=settings.elastic_net)
        problem = replace(problem, settings=penalty)
        return problem.identified() if self._is_narrow else problem

    def _minimised(self, problem: Problem, start: Array) -> Solution:
        if self._is_narrow:
            return maximise(problem, start)
        return Optimiser().descend(Optimiser().objective(problem), start, self.descent_steps)

    def _fit_with_theta(self, settings: Settings, start: Array) -> Solution:
        return with_best_theta(
            self._minimised(self._under(self._problem, settings), start), self._minimised
        )

    def _fit_all_rows(
        self, settings: Settings, earlier: Solution | None, rows: SharedRows
    ) -> Solution:
        problem = self._under(replace(self._problem, data=rows), settings)
        start = earlier.point if earlier else problem.null_point
        if earlier and self._is_narrow and not problem.family.has_edge:
            # What the earlier fit knows of the loss gives a first step without a pass.
            start = earlier.state.at.point + earlier.state.at.step(problem)
        return self._minimised(self._for_scoring(problem), start)

    def _for_scoring(self, problem: Problem) -> Problem:
        """With the `tol` of a fit that is only scored: one for each coefficient and not for all
        together, but a stricter one on few rows, whose passes cost little."""
        if not self._is_narrow:
            return problem
        slack = math.sqrt(len(problem.free)) * min(problem.moments.rows / MANY_ROWS, 1)
        return replace(
            problem, settings=replace(problem.settings, tol=problem.settings.tol * slack)
        )

    def _held_out(self, whole: Solution, fold: int, rows: SharedRows) -> HeldOut:
        training = replace(self._training[fold], data=rows.within(self.folds.keys() - {fold}))
        problem, family = (
            self._for_scoring(self._under(training, whole.problem.settings)),
            training.family,
        )
        # The training set may lack a class, or a feature.
        shared = whole.problem.shaped(whole.point)
        if family != whole.problem.family:
            shared = shared[np.isin(whole.problem.family.classes, family.classes)]
        start = np.where(np.isin(np.arange(shared.size), training.free), shared.ravel(), 0)
        solution = self._minimised_near(whole, problem, start)

        of = functools.partial(
            _deviance, family=family, coefficients=problem.shaped(solution.point)
        )
        deviance = problem.basis.reduce(rows.within([fold]), of, operator.add, extra=len(shared))
        weight = self.folds[fold].moments.weight
        return HeldOut(deviance / weight, solution.status == Status.CONVERGED)

    def _minimised_near(self, whole: Solution, problem: Problem, start: Array) -> Solution:
        """The minimum, with the Hessian of all rows for as long as that serves."""
        if (
            self._is_narrow
            and problem.family == whole.problem.family
            and not problem.family.has_edge
        ):
            share = problem.moments.weight / whole.problem.moments.weight
            chord = Chord(problem, problem.settings.tol, hessian=share * whole.state.at.hessian)
            solution = solve(chord, start, problem.settings.max_iter)
            if solution.status == Status.CONVERGED:
                return solution
            start = solution.point
        return self._minimised(problem, start)

    def _trial(self, settings: Settings, whole: Solution, held_out: list[HeldOut]) -> Trial:
        scores = np.array([one.deviance for one in held_out])
        weights = np.array([self.folds[fold].moments.weight for fold in self._training])
        coefficients = whole.problem.shaped(whole.problem.to_raw(whole.point))
        return Trial(settings, coefficients, scores, weights, all(o.converged for o in held_out))


def _deviance(rows: Block, family: Family, coefficients: Array) -> float:
    """Infinite if a row's mean is outside the family's range."""
    labels, is_known = rows.y, np.isin(rows.y, family.classes)
    if family.classes:  # one that the training set lacks is as unlikely as any may be
        labels = np.where(is_known, labels, family.classes[0])
    loss = family.loss_and_slope(rows.predictors(coefficients), labels)[0]
    if family.classes:
        loss = np.clip(
            np.where(is_known, loss, np.inf),
            -math.log1p(-LEAST_PROBABILITY),
            -math.log(LEAST_PROBABILITY),
        )
    return float(np.nan_to_num(2 * rows.w @ loss, nan=math.inf, posinf=math.inf))


def _has_turned(found: dict[int, Trial], latest: Settings) -> bool:
    """Whether the deviance along this mix's path has kept rising, and is clearly past its best."""
    path = [trial for trial in found.values() if trial.settings.elastic_net == latest.elastic_net]
    best, last = min(path, key=lambda trial: trial.score), [t.score for t in path[-RISES - 1 :]]
    return len(last) > RISES and last == sorted(last) and last[-1] > best.score + best.error
