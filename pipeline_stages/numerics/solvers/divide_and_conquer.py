"""The second half of divide and conquer: combine the blocks' fits, and refine that on all rows."""

import math
from dataclasses import replace

import numpy as np

from ..families.family import Family
from ..fit import Fit, Settings, Status
from ..inference.covariance import Covariance
from ..linalg.basis import Basis
from ..linalg.factors import TINY, solve, square_root
from ..linalg.matrices import Array, column_sums, design_gram
from ..rows import Block, DataError, Rows
from .block_fits import FITTED, SEPARATED, BlockFits, BlockRecord, Pool, free_start
from .expansion import Expansion
from .maximum_likelihood import maximise, with_best_theta, with_null_model
from .problem import Problem
from .results import finished

USE_THE_DEFAULT = "Leave maxIter at its default, which is exact however the rows lie."
UNINFORMED = 1e-13  # the damping that keeps what no block informs at the null model
ENOUGH_FITTED = 0.8  # the combination is the start if this share of the weight was fitted
BIAS = 0.3  # what a flawed block adds to each coefficient's squared error, in standard errors
# An unrefined combination is in doubt past this ratio of sizes, or this share of unfitted weight.
UNEQUAL, MUCH_UNFITTED = 3, 0.1


def fit_by_blocks(data: Rows, blocks: BlockFits, family: Family, settings: Settings) -> Fit:
    """The fit of `data`, whose `blocks` the caller has fitted."""
    # MLlib penalises, and bounds, a row for every class.
    family = family.given(blocks.census, symmetric=settings.is_constrained)
    problem = with_null_model(Problem.of(data, blocks.census, family, settings).identified())
    if settings.max_iter == 0:
        return _unrefined(blocks, problem)
    if settings.firth:  # whose term in the null model's loss is not known
        problem = replace(problem, null=problem.null._replace(loss=math.inf))
        solution = maximise(problem, problem.null_point)
        return finished(replace(solution, history=solution.history[1:]))
    has_null = math.isfinite(problem.null.loss)
    start = _start(blocks, problem) if has_null else _start_from_labels(problem)
    return finished(with_best_theta(maximise(problem, start), maximise))


def doubt(blocks: BlockFits, combine: str) -> str:
    """Why the combination, left unrefined, may be far from the estimate of all rows."""
    sizes = [record.weight for record in blocks.records]
    if combine == "average" and max(sizes) > UNEQUAL * min(sizes):
        return (
            f"The blocks are of very unequal size ({min(sizes):,.0f} to {max(sizes):,.0f}), "
            f"but the average counts them alike. Set numBlocks for equal ones. {USE_THE_DEFAULT}"
        )
    unfitted = sum(record.weight for record in blocks.records if record.status != FITTED) / sum(
        sizes
    )
    message = f"{unfitted:.0%} of the rows lie in blocks with no finite estimate. {USE_THE_DEFAULT}"
    return message if unfitted > MUCH_UNFITTED else ""


def _unrefined(blocks: BlockFits, problem: Problem) -> Fit:
    """The fit that the blocks alone give."""
    records, is_constrained = blocks.records, problem.settings.is_constrained
    if len(problem.basis.weak):
        raise DataError(f"The features are too collinear to fit block by block. {USE_THE_DEFAULT}")
    if problem.settings.combine == "average":
        if bad := [at for at, record in enumerate(records) if _flaw(record, problem)]:
            record = records[bad[0]]
            raise DataError(
                f"Block {bad[0]} (partition {record.partition}, {record.rows:,} rows) has no "
                f"finite estimate of every coefficient: {_flaw(record, problem)}. {len(bad):,} of "
                f'{len(records):,} blocks lack one. Use combine="weighted", or a small numBlocks. '
                + USE_THE_DEFAULT
            )
        covariances = _pool(blocks, problem).covariance
        assert covariances is not None
        point, root = _average(blocks, problem), square_root(covariances) / len(records)
    elif any(record.status == FITTED for record in records):
        pool = _pool(blocks, problem)
        point, root = _weighted(pool, problem), problem.root(pool.information)
    else:
        raise DataError(f"No block has a finite estimate to combine. {USE_THE_DEFAULT}")
    covariance = None if is_constrained else Covariance.classical(problem.basis.origin, root, 1.0)
    return replace(problem.fit_at(point), status=Status.UNREFINED, covariance=covariance)


def _start(blocks: BlockFits, problem: Problem) -> Array:
    """Where the passes over all rows should begin."""
    pooled = sum(r.weight for r in blocks.records if r.status in (FITTED, SEPARATED))
    if len(problem.basis.weak) or pooled < ENOUGH_FITTED * problem.moments.weight:
        return free_start(problem)
    pool = _pool(blocks, problem)
    point = _weighted(pool, problem)
    flawed = sum(bool(_flaw(record, problem)) for record in blocks.records)
    if problem.settings.is_constrained or flawed:
        # A category too rare for the blocks biases their combination. The free start is the
        # better one if it differs by no more than such a bias.
        gap = free_start(problem) - point
        is_bias = gap @ pool.information @ gap < BIAS * flawed * len(problem.free)
        return np.asarray(point + gap) if is_bias else point
    # Small blocks bias the average away from zero, and the weighted combination as much towards it.
    return np.asarray(point + _average(blocks, problem, [r.weight for r in blocks.records])) / 2


def _start_from_labels(problem: Problem) -> Array:
    """For a null model outside the link's domain: the regression of the linked labels, as in R."""
    family, free, census = problem.family, problem.free, problem.census
    is_attained = not problem.settings.intercept or family.unattained_null_loss(census) is None
    overall = census.moments.mean[-1] if is_attained else 0.0

    def of(chunk: Block) -> tuple[Array, Array]:
        eta = family.link.of((chunk.y + overall) / 2)  # halfway, as a label may lie on the edge
        w = chunk.w * family.terms(eta[:, None], chunk.y).information[:, 0]
        eta, w = (np.where(np.isfinite(eta), values, 0) for values in (eta, w))  # past the edge
        target = eta if chunk.offset is None else eta - chunk.offset
        return design_gram(chunk.x, w), column_sums(chunk.x, (w * target)[:, None])[0]

    products, sums = problem.basis.reduce(problem.data, of)
    start = np.zeros(len(sums))
    start[free] = solve(np.nan_to_num(products[np.ix_(free, free)]), sums[free])
    return start


def _flaw(record: BlockRecord, problem: Problem) -> str:
    """Why a block does not estimate every coefficient, or "" if it does."""
    if record.dropped is None:
        return record.status
    if len(record.classes) < len(problem.family.classes):
        return "a class is missing"
    return "a feature is constant or collinear" if problem.design.kept[record.dropped].any() else ""


def _pool(blocks: BlockFits, problem: Problem) -> Pool:
    assert blocks.pool is not None
    return blocks.pool.moved(
        problem.basis.origin, blocks.census.classes, problem.family.is_symmetric
    )


def _average(blocks: BlockFits, problem: Problem, weights: list[float] | None = None) -> Array:
    """The mean of the blocks' estimates, none of which has a flaw."""
    raw = np.average(np.array([record.estimate for record in blocks.records]), 0, weights)
    return np.ravel(Basis.about(-problem.basis.origin).to_raw(raw.T).T)


def _weighted(pool: Pool, problem: Problem) -> Array:
    """The blocks' estimates, weighted by their information."""
    null, level = problem.null_point, pool.information[0, 0] + TINY
    at_null = Expansion(null, 0.0, pool.information @ null - pool.target, pool.information)
    return np.asarray(null + at_null.step(problem, UNINFORMED * level / problem.moments.weight))
