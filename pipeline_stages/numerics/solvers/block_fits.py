"""Divide and conquer: fit each block alone, in a form that merges, and combine the fits."""

import functools
import math
from dataclasses import dataclass

import numpy as np

from ..families.census import Census
from ..families.family import Family
from ..fit import Settings, Status
from ..linalg.basis import Basis
from ..linalg.design import Design
from ..linalg.factors import TINY, square_root
from ..linalg.matrices import Array
from ..linalg.moments import MAX_FEATURES
from ..rows import Block, DataError, LocalRows
from .likelihood import Expansion, Likelihood, NullModel
from .newton import newton
from .pool import Pool
from .starts import free_start

FITTED, ONE_CLASS, SEPARATED, THIN = "fitted", "one class", "separated", "too few rows"
UNFITTED = "not fitted"

FINAL_LIMITS, ROUGH_LIMITS = (100, 1e-9), (8, 0.1)  # a block's iterations and tolerance
# A rough fit needs two rows for each coefficient. From MANY_TERMS on, it costs so much that it
# needs as many rows for each.
MANY_TERMS = 100
UNINFORMED = 1e-13  # the damping that keeps what no block informs at the null model
# The combination is the start if this share of the weight was fitted, and the blocks' predictors
# lie within this mean square of it.
ENOUGH_FITTED, AGREEING = 0.8, 1.0
BIAS = 0.3  # what a flawed block adds to each coefficient's squared error, in standard errors
# An unrefined combination is in doubt past this ratio of sizes, or this share of unfitted weight.
UNEQUAL, MUCH_UNFITTED = 3, 0.1


@dataclass(frozen=True)
class BlockRecord:
    partition: int
    rows: int
    weight: float
    status: str
    classes: Array
    # If fitted: raw (c, 1 + p) coefficients, and the features it had to leave out.
    estimate: Array | None = None
    dropped: Array | None = None


@dataclass(frozen=True)
class BlockFits:
    census: Census
    records: tuple[BlockRecord, ...]
    pool: Pool | None

    @staticmethod
    def of(block: Block, family: Family, settings: Settings) -> BlockFits:
        """Fits one block: exactly if no refinement follows, and else only as a start."""
        census, final = family.census(block), settings.max_iter == 0
        check_size(census)
        family, moments = family.given(census), census.moments
        record = functools.partial(BlockRecord, block.partition, moments.rows, moments.weight)

        def unfitted(status: str) -> BlockFits:
            return BlockFits(census, (record(status, census.classes),), None)

        terms = family.predictors * (block.width + 1)
        if not terms:
            return unfitted(ONE_CLASS)
        if not final and moments.rows < terms * (2 if terms < MANY_TERMS else MANY_TERMS):
            return unfitted(THIN)
        design = Design.of(moments, settings.intercept)
        try:
            known = family.null_expansion(census, settings.intercept)
            intercepts = family.null_intercepts(census, settings.intercept)
            null = NullModel(intercepts, known[0] if known else math.inf)
            own = Likelihood.unpenalised(family, design, census.shifted(design.basis.origin), null)
            limits = FINAL_LIMITS if final else ROUGH_LIMITS
            run = newton(own, LocalRows([block]), free_start(own), *limits)
        except DataError:  # these rows alone have no start, as when all their counts are zero
            return unfitted(UNFITTED)

        at = run.last
        root = own.root(at.hessian) if final else None
        pool = Pool(
            design.basis.origin,
            census.classes,
            at.hessian,
            at.hessian @ at.point - at.gradient,
            at.point @ (at.hessian @ at.point - 2 * at.gradient) - at.gradient @ run.step,
            None if root is None else root @ root.T,
        )
        if run.status != Status.CONVERGED:
            return BlockFits(census, (record(SEPARATED, census.classes),), pool)
        estimate = own.shaped(own.to_raw(run.estimate))
        fitted = record(FITTED, census.classes, estimate, np.flatnonzero(~design.kept))
        return BlockFits(census, (fitted,), pool)

    def merge(self, other: BlockFits) -> BlockFits:
        census = self.census.merge(other.census)
        check_size(census)
        pool = self.pool.merge(other.pool) if self.pool and other.pool else self.pool or other.pool
        return BlockFits(census, self.records + other.records, pool)

    def flaws(self, design: Design) -> list[str]:
        """For each block, why it does not estimate every coefficient, or "" if it does."""

        def flaw(record: BlockRecord) -> str:
            if record.dropped is None:
                return record.status
            if len(record.classes) < len(self.census.classes):
                return "a class is missing"
            return "a feature is constant or collinear" if design.kept[record.dropped].any() else ""

        return [flaw(record) for record in self.records]

    def average(self, likelihood: Likelihood, by_weight: bool = False) -> Array:
        """The mean of the blocks' estimates, none of which has a flaw."""
        weights = [record.weight for record in self.records] if by_weight else None
        raw = np.average(np.array([record.estimate for record in self.records]), 0, weights)
        return np.ravel(Basis.about(-likelihood.design.basis.origin).to_raw(raw.T).T)

    def average_root(self, likelihood: Likelihood) -> Array:
        pool = self._pool(likelihood)
        assert pool.covariance is not None
        return square_root(pool.covariance) / len(self.records)

    def weighted(self, likelihood: Likelihood) -> tuple[Array, Array, float]:
        """The blocks' estimates weighted by their information; that information; and how far
        they lie from the result, as a mean square of the predictors."""
        pool, null = self._pool(likelihood), likelihood.null_point
        information, target = pool.information, pool.target
        if len(null) > len(target):
            information, target = pool.for_every_class()
        level = pool.information[0, 0] + TINY
        start = Expansion(null, 0.0, information @ null - target, information)
        point = null + likelihood.step(start, UNINFORMED * level / self.census.moments.weight)
        misfit = point @ (information @ point - 2 * target) + pool.energy
        return point, information, float(misfit / level)

    def start(self, likelihood: Likelihood) -> Array:
        """Where the passes over all rows should begin."""
        pooled = sum(r.weight for r in self.records if r.status in (FITTED, SEPARATED))
        if len(likelihood.design.basis.weak) or pooled < ENOUGH_FITTED * self.census.moments.weight:
            return free_start(likelihood)
        point, information, disagreement = self.weighted(likelihood)
        if likelihood.family.link.is_logarithmic and disagreement > AGREEING:
            return free_start(likelihood)  # as when the rows are sorted by label
        flawed = sum(map(bool, self.flaws(likelihood.design)))
        if likelihood.penalty or flawed:
            # A category too rare for the blocks biases their combination. The free start is the
            # better one if it differs by no more than such a bias.
            gap = free_start(likelihood) - point
            bias = BIAS * flawed * len(likelihood.free)
            return np.asarray(point + gap * (gap @ information @ gap < bias))
        # Small blocks bias the average away from zero, and the weighted combination as much
        # towards it.
        return np.asarray((point + self.average(likelihood, by_weight=True)) / 2)

    def doubt(self, combine: str) -> str:
        """Why the combination, left unrefined, may be far from the estimate of all rows."""
        sizes = [record.weight for record in self.records]
        if combine == "average" and max(sizes) > UNEQUAL * min(sizes):
            return (
                f"The blocks are of very unequal size ({min(sizes):,.0f} to {max(sizes):,.0f}), "
                "but the average counts them alike. Set numBlocks for equal ones."
            )
        unfitted = sum(record.weight for record in self.records if record.status != FITTED)
        if unfitted > MUCH_UNFITTED * sum(sizes):
            return f"{unfitted / sum(sizes):.0%} of the rows lie in blocks with no finite estimate."
        return ""

    def tables(self) -> dict[str, dict[str, Array]]:
        """A row for each block, and the flat estimates of those that have every class."""
        names = ("partition", "rows", "weight", "status")
        blocks = {name: np.array([getattr(r, name) for r in self.records]) for name in names}
        shape = len(self.census.classes) - 1, self.census.moments.width + 1
        whole = {
            at: r for at, r in enumerate(self.records) if getattr(r.estimate, "shape", 0) == shape
        }
        estimates = np.array([record.estimate for record in whole.values()]).reshape(-1, *shape)
        for estimate, record in zip(estimates, whole.values(), strict=True):
            estimate[:, 1:][:, record.dropped] = np.nan
        flat = estimates.reshape(-1, shape[0] * shape[1])
        return {
            "blocks": blocks,
            "blockEstimates": {"block": np.array([*whole], int), "estimates": flat},
        }

    def _pool(self, likelihood: Likelihood) -> Pool:
        assert self.pool is not None
        return self.pool.moved(likelihood.design.basis.origin, self.census.classes)


def check_size(census: Census, baseline: bool = True) -> None:
    classes, width = len(census.classes), census.moments.width
    if (classes - baseline) * width > MAX_FEATURES:
        raise DataError(
            f"{classes:,} classes of {width:,} features pass this stage's limit of "
            f"{MAX_FEATURES:,} coefficients. Check that the label is not an id. If you need no "
            "standard errors, use GradientDescentLogisticRegression."
        )
