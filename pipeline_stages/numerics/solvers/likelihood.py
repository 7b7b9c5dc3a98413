"""A family's likelihood in working coordinates: its expansions, and steps on them."""

import functools
import math
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from ..families.census import Census
from ..families.family import Family
from ..families.sums import second_order
from ..linalg.basis import Basis
from ..linalg.design import Design
from ..linalg.factors import inverse_root, is_positive_definite, solve
from ..linalg.matrices import Array, margins
from ..rows import Block, Rows, add
from .active_set import minimise_quadratic
from .penalty import Penalty

# With so many rows for each entry of the Hessian, one step may be enough. The first pass then
# measures the concentration, which can prove that.
MANY_ROWS = 100
EXPECTED_SHARES = 0, 0.01, 0.1, 0.5
EXACT_FIT = 1e-16  # the least dispersion, as a share of the null model's


@dataclass(frozen=True)
class Expansion:
    """The summed loss to second order, around flat working coefficients."""

    point: Array
    loss: float
    gradient: Array
    hessian: Array
    # A step of reach r changes each variance by at most about r times this, if it was measured.
    # It is near 1 / sqrt(rows) if every coefficient rests on all rows.
    concentration: float = np.inf

    def loss_at(self, step: Array) -> float:
        return float(self.loss + step @ (self.gradient + self.hessian @ step / 2))


@dataclass(frozen=True)
class NullModel:
    """The model without features."""

    intercepts: Array
    loss: float = math.inf  # if it is not known, or lies outside the link's domain
    unattained_loss: float | None = None  # which R reports, if the link cannot give the mean

    @property
    def deviance(self) -> float:
        return 2 * (self.loss if self.unattained_loss is None else self.unattained_loss)


@dataclass(frozen=True)
class Likelihood:
    family: Family
    design: Design
    census: Census  # in the design's working coordinates
    null: NullModel
    free: Array  # indices of the flat coefficients that are estimated
    penalty: Penalty | None = None  # on those, and on the scale of the summed loss

    @staticmethod
    def unpenalised(family: Family, design: Design, census: Census, null: NullModel) -> Likelihood:
        return Likelihood(family, design, census, null, np.flatnonzero(family.free(design.free)))

    @property
    def has_steady_curvature(self) -> bool:
        return self.family.has_steady_curvature

    @property
    def may_separate(self) -> bool:
        """Whether the likelihood may go on rising as coefficients run to infinity."""
        penalty = self.penalty
        is_held = penalty is not None and (penalty.lasso.any() or penalty.ridge.any())
        return self.family.link.is_logarithmic and not is_held

    @property
    def null_point(self) -> Array:
        coefficients = np.zeros((self.family.predictors, self.census.moments.width + 1))
        coefficients[:, 0] = self.null.intercepts
        return self.within_bounds(coefficients.ravel())

    def within_bounds(self, point: Array) -> Array:
        if self.penalty:
            point = point.copy()
            point[self.free] = np.clip(point[self.free], self.penalty.lower, self.penalty.upper)
        return point

    def shaped(self, flat: Array) -> Array:
        return flat.reshape(self.family.predictors, -1)

    def to_shifted(self, flat: Array) -> Array:
        """For flat coefficients, or for each column of a matrix of them. So is `to_raw`."""
        rows = np.split(flat, self.family.predictors)
        return np.concatenate([self.design.basis.to_shifted(row) for row in rows])

    def to_raw(self, flat: Array) -> Array:
        rows = np.split(flat, self.family.predictors)
        return np.concatenate([self.design.basis.to_raw(row) for row in rows])

    def expand(self, data: Rows, point: Array, first: bool = False) -> Expansion:
        """One pass."""
        basis, moments = self.design.basis, self.census.moments
        sums = functools.partial(
            second_order, family=self.family, basis=basis, coefficients=self.shaped(point)
        )
        if not (
            first and self.has_steady_curvature and moments.rows >= MANY_ROWS * len(point) ** 2
        ):
            return self._expansion(point, *data.reduce(sums, add))
        root = self.design.root()
        # Each coefficient's own part of the design: its column less its fit on all the others.
        own = basis.to_raw(root)[self.design.free]
        directions = own / np.linalg.norm(own, axis=1)[:, None] @ root.T
        *expansion, fourth = data.reduce(
            lambda block: (*sums(block), _fourth_powers(block, basis, directions)), add
        )
        concentration = np.sqrt(fourth.max(initial=0) * moments.weight / moments.rows)
        return replace(self._expansion(point, *expansion), concentration=concentration)

    def _expansion(
        self, point: Array, loss: float, gradient: Array, hessian: Array, observed: Array | float
    ) -> Expansion:
        """By the observed information, mixed with as little of the expected as gives a minimum.

        With few rows the expected one alone can be so far off that it takes hundreds of steps.
        """
        if isinstance(observed, np.ndarray) and np.isfinite(observed).all():
            mixes = (observed + share * (hessian - observed) for share in EXPECTED_SHARES)
            free = np.ix_(self.free, self.free)
            hessian = next((mix for mix in mixes if is_positive_definite(mix[free])), hessian)
        return Expansion(point, loss, gradient, hessian)

    def objective(self, at: Expansion) -> float:
        return at.loss + (self.penalty(at.point[self.free]) if self.penalty else 0)

    def step(self, at: Expansion, damping: float = 0.0) -> Array:
        """To the minimum of the expansion, with changes in the predictors held back by
        `damping`."""
        hessian = at.hessian
        if damping:
            products = self.census.moments.design_products()
            hessian = hessian + np.kron(damping * np.eye(self.family.predictors), products)
        hessian, gradient = hessian[np.ix_(self.free, self.free)], at.gradient[self.free]
        step, b = np.zeros(len(at.point)), at.point[self.free]
        if self.penalty:
            minimum = minimise_quadratic(hessian, hessian @ b - gradient, self.penalty, b)
            step[self.free] = minimum.point - b
        else:
            step[self.free] = -solve(hessian, gradient)
        return step

    def root(self, hessian: Array) -> Array:
        """F with F F' the inverse information, and zero rows for what is not estimated."""
        root = np.zeros((len(hessian), len(self.free)))
        root[self.free] = inverse_root(hessian[np.ix_(self.free, self.free)])
        return root

    def reach(self, step: Array) -> float:
        """The root of the summed squared changes that `step` makes to the rows' predictors."""
        moments, size = self.census.moments, np.abs(step).max(initial=0) or 1.0
        rows = self.shaped(step / size)  # whose squares cannot overflow
        spread = np.sum(rows[:, 1:] @ moments.scatter[:-1, :-1] * rows[:, 1:])
        level = np.sum((rows[:, 0] + rows[:, 1:] @ moments.mean[:-1]) ** 2)
        return float(size * np.sqrt(moments.rows * (max(spread, 0) / moments.weight + level)))

    def variance_unit(self, loss: float) -> float:
        """What turns the inverse information into the variances that tolerances are set in.

        That is about the dispersion. Weights that average less than 1 must not loosen a fit.
        """
        moments = self.census.moments
        if not self.family.has_dispersion:
            return min(1.0, moments.weight / moments.rows)
        floor = EXACT_FIT * self.null.loss if math.isfinite(self.null.loss) else 0.0
        return max(2 * loss, floor, 1e-300) / moments.rows

    @cached_property
    def lightness(self) -> float:
        """A step of reach r changes no row's predictor by more than r times this."""
        moments = self.census.moments
        return math.sqrt(moments.weight / moments.rows / moments.least_weight)


def _fourth_powers(block: Block, basis: Basis, directions: Array) -> Array:
    """The sum of w z^4, for z = [1, x] times each of the working `directions`."""

    def of(chunk: Block) -> Array:
        z = margins(chunk.x, directions)
        z *= z
        return np.asarray(chunk.w @ np.square(z, out=z))

    return functools.reduce(np.add, map(of, basis.chunks(block, extra=len(directions))))
