"""What the iterative solvers minimise: a family's loss on some rows, and any penalty."""

import math
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from ..families.census import Census
from ..families.family import Family
from ..fit import Fit, Settings
from ..linalg.basis import Basis
from ..linalg.design import Design
from ..linalg.factors import inverse_root
from ..linalg.matrices import Array, column_sums
from ..linalg.moments import Moments
from ..rows import Block, Rows
from .penalty import Penalty


class NullModel(NamedTuple):
    """The model without features."""

    intercepts: Array
    loss: float = math.inf  # if it is not known, or lies outside the link's domain
    deviance: float | None = None  # as R reports it, once that is known


@dataclass(frozen=True)
class Problem:
    """A point is the flat (c, 1 + p) coefficients, in the working coordinates of `basis`."""

    data: Rows
    family: Family
    settings: Settings
    census: Census  # of the rows as they are
    null: NullModel
    basis: Basis
    moments: Moments  # of the features in that basis
    free: Array  # the indices of the coefficients that are estimated
    ranked: Design | None = None  # if dependent columns were looked for

    @staticmethod
    def of(data: Rows, census: Census, family: Family, settings: Settings) -> Problem:
        """Leaves out dependent columns where it can. Nearly dependent ones take extra passes."""
        problem = Problem.of_all_columns(data, census, family, settings)
        if settings.is_constrained or census.moments.is_diagonal:
            return problem
        return problem.within(Design.of(census.moments, settings.intercept).resolved(data))

    @staticmethod
    def of_all_columns(data: Rows, census: Census, family: Family, settings: Settings) -> Problem:
        """Leaves out only constant columns, and takes no pass."""
        raw, bounds, intercept = census.moments, settings.bounds, settings.intercept
        features = raw.informative(settings.may_centre)
        if bounds:  # which may keep the coefficient of a constant from being zero
            features |= ((bounds.lower > 0) | (bounds.upper < 0))[:, 1:].any(axis=0)
        null = NullModel(family.null_intercepts(census, intercept))
        if intercept and (loss := family.unattained_null_loss(census)) is not None:
            null = null._replace(deviance=2 * loss)
        elif known := family.null_expansion(census, intercept):
            null = null._replace(loss=known[0], deviance=2 * known[0])
        origin = raw.far_origin(settings.may_centre)
        free = family.free(np.append(intercept, features))
        basis, moments = Basis.about(origin), raw.shifted(origin)
        return Problem(data, family, settings, census, null, basis, moments, free)

    def within(self, design: Design) -> Problem:
        """In the design's basis, and with its independent columns alone."""
        free = self.family.free(design.free)
        return replace(self, basis=design.basis, moments=design.moments, free=free, ranked=design)

    def about(self, origin: Array) -> Problem:
        """With the features as they are, less an origin."""
        return replace(self, basis=Basis.about(origin), moments=self.census.moments.shifted(origin))

    def identified(self) -> Problem:
        """With the coefficients held still that a symmetric family has too many of."""
        if self.family.is_symmetric and not self.settings.is_constrained:
            return replace(self, free=self.free[self.free > self.moments.width])
        if self.family.is_symmetric and self.settings.may_centre:  # intercepts have no penalty
            return replace(self, free=self.free[1:])
        return self

    @cached_property
    def design(self) -> Design:
        return self.ranked or Design.of(self.census.moments, self.settings.may_centre)

    @cached_property
    def penalty(self) -> Penalty:
        """On the free coefficients, and on the scale of the summed loss."""
        raw = self.census.moments
        return Penalty.of(self.settings, raw, self.family, self.free).times(raw.weight)

    @property
    def null_point(self) -> Array:
        coefficients = np.zeros((self.family.predictors, self.moments.width + 1))
        coefficients[:, 0] = self.null.intercepts
        return self.within_bounds(coefficients.ravel())

    def within_bounds(self, point: Array) -> Array:
        if self.settings.bounds:
            point = point.copy()
            point[self.free] = np.clip(point[self.free], self.penalty.lower, self.penalty.upper)
        return point

    def loss_and_gradient(self, working: Array) -> tuple[float, Array]:
        """Their sums at (c, 1 + p) coefficients. It takes a pass."""
        family = self.family

        def of(chunk: Block) -> tuple[float, Array]:
            loss, slope = family.loss_and_slope(chunk.predictors(working), chunk.y)
            return float(chunk.w @ loss), column_sums(chunk.x, slope * chunk.w[:, None])

        return self.basis.reduce(self.data, of, extra=len(working))

    def shaped(self, flat: Array) -> Array:
        return flat.reshape(self.family.predictors, -1)

    def to_shifted(self, flat: Array) -> Array:
        """For a point, or for each column of a matrix of them. So is `to_raw`."""
        return np.concatenate([*map(self.basis.to_shifted, np.split(flat, self.family.predictors))])

    def to_raw(self, flat: Array) -> Array:
        return np.concatenate([*map(self.basis.to_raw, np.split(flat, self.family.predictors))])

    def root(self, hessian: Array) -> Array:
        """F with F F' the inverse information, and zero rows for what is not estimated."""
        root = np.zeros((len(hessian), len(self.free)))
        root[self.free] = inverse_root(hessian[np.ix_(self.free, self.free)])
        return root

    def fit_at(self, point: Array) -> Fit:
        """The fit with these coefficients, and as yet no figures but the null model's."""
        width, family = self.moments.width + 1, self.family
        # The last predictor of a family that fits its scale has no feature.
        columns = np.unique(self.free[: len(self.free) - family.fits_scale] % width)
        rank = len(columns) * max(len(family.classes) - 1, 1)
        raw = self.shaped(self.to_raw(point))
        fit = Fit.of(family, raw, self.census.moments, rank, self.settings)
        if self.ranked:
            fit = replace(
                fit, dropped=np.flatnonzero(~self.ranked.kept), aliases=self.ranked.aliases()
            )
        deviance = self.null.deviance
        return fit if deviance is None else replace(fit, null_deviance=deviance)
