"""A family's loss and its derivatives, summed over a block at (c, 1 + p) working coefficients."""

import numpy as np

from ..linalg.basis import Basis
from ..linalg.matrices import Array, column_sums, row_terms
from ..linalg.products import design_gram, gram
from ..rows import Block, total
from .family import Family, RowTerms


def loss_and_gradient(
    block: Block, family: Family, basis: Basis, coefficients: Array
) -> tuple[float, Array]:
    def of(chunk: Block) -> tuple[float, Array]:
        loss, slope = family.loss_and_slope(chunk.predictors(coefficients), chunk.y)
        return float(chunk.w @ loss), column_sums(chunk.x, slope * chunk.w[:, None])

    with np.errstate(all="ignore"):  # a trial outside the link's domain has a loss of NaN
        return total(map(of, basis.chunks(block, extra=len(coefficients))))


def second_order(
    block: Block, family: Family, basis: Basis, coefficients: Array
) -> tuple[float, Array, Array, Array | float]:
    """The loss, its flat gradient, a Hessian that is safe to step by, and any truer one."""

    def of(chunk: Block) -> tuple[float, Array, Array, Array | float]:
        terms = family.terms(chunk.predictors(coefficients), chunk.y)
        gradient = column_sums(chunk.x, terms.slope * chunk.w[:, None]).ravel()
        curvature = terms.information if terms.curvature is None else terms.curvature
        observed: Array | float = 0.0
        if terms.observed is not None:  # in two parts, as `gram` takes no negative weight
            upward, downward = (np.maximum(sign * terms.observed, 0) for sign in (1, -1))
            observed = hessian(chunk, terms, upward) - hessian(chunk, terms, downward)
        return float(chunk.w @ terms.loss), gradient, hessian(chunk, terms, curvature), observed

    with np.errstate(all="ignore"):
        return total(map(of, basis.chunks(block, family.predictors)))


def hessian(block: Block, terms: RowTerms, curvature: Array) -> Array:
    """Of the flat coefficients, given each row's (rows, c) `curvature` in its own predictors."""
    diagonal = [design_gram(block.x, block.w * column) for column in curvature.T]
    if terms.coupling is None:
        return diagonal[0]
    matrix = -gram(row_terms(block.x, terms.coupling * np.sqrt(block.w)[:, None]))
    for k, part in enumerate(diagonal):
        own = slice(k * len(part), (k + 1) * len(part))
        matrix[own, own] = part
    return matrix
