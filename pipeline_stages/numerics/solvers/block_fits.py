"""The first half of divide and conquer: each block's own fit, in a form that merges."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
lazy from scipy import sparse

from ..families.census import Census
from ..families.family import Family
from ..fit import Settings, Status
from ..linalg.design import Design
from ..linalg.matrices import Array, Matrix
from ..linalg.moments import MAX_FEATURES
from ..rows import Block, DataError, LocalRows, merge_optional
from .newton import Newton
from .problem import Problem
from .solve import solve

FITTED, UNFITTED, SEPARATED = "fitted", "not fitted", "separated"
ONE_CLASS, TOO_FEW = "one class", "too few rows"
FINAL_LIMITS, ROUGH_LIMITS = (1e-9, 100), (0.1, 8)  # a block's tolerance and iterations
# A rough fit needs two rows for each coefficient. From MANY_TERMS on, it costs so much that it
# needs as many rows for each.
MANY_TERMS = 100
SAME_MEANS = 1e-6  # classes' means that are this near to dependent count as dependent


class BlockRecord(NamedTuple):
    partition: int
    rows: int
    weight: float
    classes: Array
    status: str
    # If fitted: raw (c, 1 + p) coefficients, and the features that it had to leave out.
    estimate: Array | None = None
    dropped: Array | None = None


@dataclass(frozen=True)
class Pool:
    """Sums over blocks, for the coefficients of [1, x - origin] against the first of `classes`.

    The blocks' losses, each to second order at its own estimate b, add up to
    v' information v / 2 - target' v, and a constant.
    """

    origin: Array
    classes: Array  # empty for a label of numbers
    information: Array  # sum of H
    target: Array  # sum of H b - gradient, which keeps an unfinished fit honest
    covariance: Array | None  # sum of inverse H, if asked for and all have the same classes

    def merge(self, other: Pool) -> Pool:
        classes = np.union1d(self.classes, other.classes)
        a, b = self.moved(self.origin, classes), other.moved(self.origin, classes)
        has_both = a.covariance is not None and b.covariance is not None
        covariance = a.covariance + b.covariance if has_both else None  # type: ignore[operator]
        sums = a.information + b.information, a.target + b.target
        return Pool(self.origin, classes, *sums, covariance)

    def moved(self, origin: Array, classes: Array, symmetric: bool = False) -> Pool:
        """The same sums about another origin, for more classes, or with a row for the first too."""
        same_classes = len(classes) == len(self.classes) and not symmetric
        if same_classes and np.array_equal(origin, self.origin):
            return self
        members = 1.0 * (self.classes[:, None] == classes[0 if symmetric else 1 :])
        contrasts = members[1:] - members[0] if len(classes) else np.eye(1)
        old, covariance = _change(contrasts, self.origin - origin), None  # from new coefficients
        if self.covariance is not None and same_classes:
            new = _change(contrasts, origin - self.origin)
            covariance = new @ (new @ self.covariance).T
        information = old.T @ (old.T @ self.information).T
        return Pool(origin, classes, information, old.T @ self.target, covariance)


@dataclass(frozen=True)
class BlockFits:
    """Rows that are too wide for a Hessian, or whose moments are enough, have only a census."""

    census: Census
    records: tuple[BlockRecord, ...] = ()
    pool: Pool | None = None

    @staticmethod
    def of(block: Block, family: Family, settings: Settings) -> BlockFits:
        """Fits one block: exactly if no refinement follows, and else only as a start."""
        census, is_final = family.census(block, block.width > MAX_FEATURES), not settings.max_iter
        if family.is_quadratic or is_too_wide(census):
            return BlockFits(census)
        family, moments = family.given(census), census.moments
        record = BlockRecord(
            block.partition, moments.rows, moments.weight, census.classes, UNFITTED
        )
        terms = family.predictors * (block.width + 1)
        is_thin = not is_final and moments.rows < terms * (2 if terms < MANY_TERMS else MANY_TERMS)
        if is_thin or not terms:
            return BlockFits(census, (record._replace(status=TOO_FEW if terms else ONE_CLASS),))
        design = Design.of(moments, settings.intercept)
        (tol, steps) = FINAL_LIMITS if is_final else ROUGH_LIMITS
        try:
            plain = Settings(settings.intercept)
            problem = Problem.of_all_columns(LocalRows([block]), census, family, plain).within(
                design
            )
            solution = solve(Newton(problem, tol), free_start(problem), steps)
        except DataError:  # these rows alone have no start, as when all their counts are zero
            return BlockFits(census, (record,))
        at = solution.state.at
        target = at.hessian @ at.point - at.gradient
        root = problem.root(at.hessian) if is_final else None
        covariance = None if root is None else root @ root.T
        pool = Pool(design.basis.origin, census.classes, at.hessian, target, covariance)
        if solution.status != Status.CONVERGED:
            return BlockFits(census, (record._replace(status=SEPARATED),), pool)
        estimate = problem.shaped(problem.to_raw(solution.point))
        record = record._replace(
            status=FITTED, estimate=estimate, dropped=np.flatnonzero(~design.kept)
        )
        return BlockFits(census, (record,), pool)

    def merge(self, other: BlockFits) -> BlockFits:
        both = BlockFits(self.census.merge(other.census))
        if is_too_wide(both.census):
            return both
        pool = merge_optional(Pool.merge, self.pool, other.pool)
        return replace(both, records=self.records + other.records, pool=pool)

    def tables(self) -> dict[str, dict[str, Array]]:
        """A row for each block, and the flat estimates of those that have every class."""
        names = ("partition", "rows", "weight", "status")
        blocks = {name: np.array([getattr(r, name) for r in self.records]) for name in names}
        shape = len(self.census.classes) - 1, self.census.moments.width + 1
        whole = [at for at, record in enumerate(self.records) if np.shape(record.estimate) == shape]  # type: ignore[arg-type]
        estimates = np.array([self.records[at].estimate for at in whole]).reshape(-1, *shape)
        for estimate, at in zip(estimates, whole, strict=True):
            estimate[:, 1:][:, self.records[at].dropped] = np.nan
        flat = estimates.reshape(-1, shape[0] * shape[1])
        return {
            "blocks": blocks,
            "blockEstimates": {"block": np.array(whole, int), "estimates": flat},
        }


def is_too_wide(census: Census, symmetric: bool = False) -> bool:
    """Whether the model has more coefficients than a Hessian may."""
    predictors = len(census.classes) - (not symmetric)
    return max(predictors, 1) * census.moments.width > MAX_FEATURES


def free_start(problem: Problem) -> Array:
    """One that takes no pass: for classes linear discriminant analysis, and else the null model."""
    census, settings, moments = problem.census, problem.settings, problem.moments
    is_plain = settings.intercept and not (settings.is_constrained or len(problem.basis.weak))
    if not (is_plain and problem.family.classes):
        return problem.null_point
    means = (census.sums / census.weights[:, None]).T
    # The inverse of the scatter within classes, from that of the total scatter (Woodbury).
    overall = problem.design.solve(means)
    slopes = overall @ np.linalg.pinv(np.eye(len(means.T)) - census.sums @ overall, SAME_MEANS)
    slopes *= moments.weight
    constants = -np.sum(slopes * (means / 2 + moments.mean[:-1, None]), axis=0)
    scores = np.column_stack([constants, slopes.T])
    return np.asarray(problem.null_point + np.ravel(scores[1:] - scores[0]))


def _change(contrasts: Array, gap: Array) -> Matrix:
    """The map that takes `contrasts` of the classes, and adds gap . slopes to each intercept."""
    move = sparse.lil_array(sparse.identity(len(gap) + 1))
    move[0, 1:] = gap
    return sparse.csr_array(sparse.kron(contrasts, move))
