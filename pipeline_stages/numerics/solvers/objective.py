"""A problem as gradient descent sees it: a mean loss on standardised features."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from ..linalg.factors import inverse_root
from ..linalg.matrices import Array
from .penalty import Penalty
from .problem import Problem

WHITENING_FLOOR = 1e-12  # keeps dependent features from getting endless steps
LEAST_ROWS = 10**6  # fewer are held to the standard errors of so many
EXACT_FIT = 1e-17  # a gap below this share of the label's variance is rounding


class Point(NamedTuple):
    at: Array
    loss: float
    value: float  # with the penalty
    gradient: Array  # of all but the lasso


@dataclass(frozen=True)
class Objective:
    """A point holds the free coefficients of the working features less their `centre`.

    The centre is taken out of the intercepts and not out of the rows, so sparse rows stay sparse.
    """

    problem: Problem
    penalty: Penalty  # beside the mean loss
    centre: Array  # (p,)
    variances: Array  # of each free coefficient's column: 1 for an intercept
    curvatures: Array  # (c,) a typical row's, in each predictor
    by_moments: bool  # whether the loss follows from the moments, with no pass

    @staticmethod
    def of(problem: Problem, standardised: bool, by_passes: bool) -> Objective:
        family, census, moments = problem.family, problem.census, problem.moments
        centred = standardised and problem.settings.may_centre
        variances = np.append(1.0, moments.squares(centred)[:-1] / moments.weight)
        variances = np.where((variances > 0) & standardised, variances, 1.0)
        label = census.classes[:1] if family.classes else census.moments.mean[-1:]
        eta = family.null_intercepts(replace(census, offsets=None), True)[None]
        return Objective(
            problem,
            problem.penalty.times(1 / moments.weight),
            centre=moments.mean[:-1] * centred,
            variances=variances[problem.free % len(variances)],
            curvatures=family.terms(eta, label).information[0],
            by_moments=family.is_quadratic and not (moments.is_diagonal or by_passes),
        )

    def __call__(self, at: Array) -> Point:
        working = self.to_working(at)
        if self.by_moments:
            return self.point(at, *self._from_moments(working[0]))
        return self.point(at, *self.problem.loss_and_gradient(working))

    def point(self, at: Array, loss: float, gradient: Array) -> Point:
        """From the summed loss, and its (c, 1 + p) gradient in working coordinates."""
        weight = self.problem.moments.weight
        slope = self.centred(gradient) / weight + self.penalty.ridge * at
        return Point(at, loss / weight, loss / weight + self.penalty(at), slope)

    def to_working(self, at: Array) -> Array:
        coefficients = np.zeros((self.problem.family.predictors, len(self.centre) + 1))
        coefficients.reshape(-1)[self.problem.free] = at
        coefficients[:, 0] -= coefficients[:, 1:] @ self.centre
        return coefficients

    def from_working(self, point: Array) -> Array:
        rows = self.problem.shaped(point)
        centred = np.column_stack([rows @ np.append(1, self.centre), rows[:, 1:]]).ravel()
        return np.asarray(centred[self.problem.free].clip(self.penalty.lower, self.penalty.upper))

    def centred(self, gradient: Array) -> Array:
        """The gradient at a point, from that in working coordinates."""
        slopes = gradient[:, 1:] - gradient[:, :1] * self.centre
        return np.column_stack([gradient[:, 0], slopes]).ravel()[self.problem.free]

    def metric(self, gradient: Array) -> Array:
        """About the inverse Hessian times `gradient`: what distances are judged by."""
        result, root = gradient / self.diagonal, self._whitening
        if root is not None:
            whole = len(result) - self.problem.family.fits_scale  # which has no features
            result[:whole] = np.ravel(gradient[:whole].reshape(-1, len(root)) @ root @ root.T)
        return np.asarray(result)

    @cached_property
    def is_slope(self) -> Array:
        return np.asarray(self.problem.free % (len(self.centre) + 1) > 0)

    @cached_property
    def least_curvature(self) -> float:
        """A lower bound on the Hessian in that metric, or 0 if none is known."""
        if self._whitening is not None:
            return float(self.problem.family.is_quadratic)
        return float((self.penalty.ridge / self.diagonal)[self.is_slope].min(initial=1))

    @cached_property
    def diagonal(self) -> Array:
        """About that of the Hessian."""
        curvatures = self.curvatures[self.problem.free // (len(self.centre) + 1)]
        return np.asarray(curvatures * self.variances + self.penalty.ridge)

    def allowed_gap(self, value: float) -> float:
        """How far above the minimum is within `tol` standard errors for each coefficient."""
        family, settings, moments = self.problem.family, self.problem.settings, self.problem.moments
        # A fit that may be separated is held to the error of a single coefficient.
        may_separate = family.can_separate and not settings.reg_param
        terms = 1 if may_separate else min(len(self.variances), moments.rows)
        variance = value if family.has_dispersion else 0.5
        if family.fits_scale:  # whose value is that of its outliers
            variance = 1 / self.curvatures[0]
        gap = settings.tol**2 * terms / max(moments.rows, LEAST_ROWS) * variance
        spread = (
            moments.squares(settings.intercept)[-1] / moments.weight if family.is_quadratic else 1
        )
        return max(gap, EXACT_FIT * spread) if settings.tol else 0.0

    def _from_moments(self, working: Array) -> tuple[float, Array]:
        moments, residual = self.problem.moments, np.append(working[1:], -1.0)
        bias, products = working[0] + moments.mean @ residual, moments.scatter @ residual
        of_the_bias = moments.weight * bias * np.append(1, moments.mean[:-1])
        loss = (max(residual @ products, 0) + moments.weight * bias**2) / 2
        return loss, (np.append(0, products[:-1]) + of_the_bias)[None]

    @cached_property
    def _whitening(self) -> Array | None:
        """The root of the inverse of curvature * (the columns' products) + ridge, if known."""
        moments, free = self.problem.moments, self.problem.free
        columns = free[free <= moments.width]
        if moments.is_diagonal or self.penalty.has_walls or not len(columns):
            return None
        products = moments.shifted(self.centre).design_products()[np.ix_(columns, columns)]
        hessian = self.curvatures.mean() * products / moments.weight
        return inverse_root(hessian + np.diag(self.penalty.ridge[: len(columns)]), WHITENING_FLOOR)
