"""Points to start Newton's method from, when the blocks' own fits give none."""

import numpy as np

from ..linalg.factors import solve
from ..linalg.matrices import Array, column_sums
from ..linalg.products import design_gram
from ..rows import Block, Rows, add, total
from .likelihood import Likelihood

SAME_MEANS = 1e-6  # classes' means that are this near to dependent count as dependent


def free_start(likelihood: Likelihood) -> Array:
    """One that takes no pass: for classes linear discriminant analysis, and else the null model."""
    census, design = likelihood.census, likelihood.design
    if likelihood.penalty or not design.intercept or not len(census.classes):
        return likelihood.null_point
    means = (census.sums / census.weights[:, None]).T
    # The inverse of the scatter within classes, from that of the total scatter (Woodbury).
    overall = design.solve(means)
    slopes = overall @ np.linalg.pinv(np.eye(len(means.T)) - census.sums @ overall, SAME_MEANS)
    slopes *= census.moments.weight
    constants = -np.sum(slopes * (means / 2 + census.moments.mean[:-1, None]), axis=0)
    scores = np.column_stack([constants, slopes.T])
    return np.asarray(likelihood.null_point + np.ravel(scores[1:] - scores[0]))


def start_from_labels(likelihood: Likelihood, data: Rows) -> Array:
    """For a null model outside the link's domain: the regression of the linked labels, as in R."""
    family, basis = likelihood.family, likelihood.design.basis
    overall = likelihood.census.moments.mean[-1] * (likelihood.null.unattained_loss is None)

    def of(chunk: Block) -> tuple[Array, Array]:
        eta = family.link.of((chunk.y + overall) / 2)  # halfway, as a label may lie on the edge
        w = chunk.w * family.terms(eta[:, None], chunk.y).information[:, 0]
        eta, w = (np.where(np.isfinite(eta), values, 0) for values in (eta, w))  # past the edge
        target = eta if chunk.offset is None else eta - chunk.offset
        return design_gram(chunk.x, w), column_sums(chunk.x, (w * target)[:, None])[0]

    with np.errstate(all="ignore"):
        products, sums = data.reduce(lambda block: total(map(of, basis.chunks(block))), add)
    start, free = np.zeros(len(sums)), likelihood.free
    start[free] = solve(np.nan_to_num(products[np.ix_(free, free)]), sums[free])
    return start
