"""Firth's binomial estimate, which maximises the likelihood times the root of det(information)."""

import functools
from dataclasses import dataclass, replace

import numpy as np
from scipy import special

from ..linalg.basis import Basis
from ..linalg.matrices import Array, column_sums, margins
from ..linalg.products import design_gram
from ..rows import Block, Rows, add, total
from .likelihood import Expansion, Likelihood


@dataclass(frozen=True)
class FirthLikelihood(Likelihood):
    has_steady_curvature = False  # its Hessian is only near the true one
    may_separate = False
    unit: float = 1.0  # the weight of one observation, to which the penalty is scaled

    def expand(self, data: Rows, point: Array, first: bool = False) -> Expansion:
        """Two passes, since the leverages need the information at the same point."""
        plain = super().expand(data, point)
        root = self.root(plain.hessian)
        of = functools.partial(
            _adjustments, basis=self.design.basis, coefficients=self.shaped(point), root=root
        )
        gradient, hessian = data.reduce(of, add)
        penalty = np.log(root[self.free].diagonal()).sum()  # -log det(information) / 2
        return replace(
            plain,
            loss=plain.loss + self.unit * penalty,
            gradient=plain.gradient + self.unit * gradient,
            hessian=plain.hessian + self.unit * hessian,
        )


def _adjustments(
    block: Block, basis: Basis, coefficients: Array, root: Array
) -> tuple[Array, Array]:
    """What Firth's penalty adds to the gradient, and about what it adds to the Hessian.

    It acts as h / 2 more successes and h / 2 more failures on a row of leverage h. `root` is that
    of the inverse information.
    """

    def of(chunk: Block) -> tuple[Array, Array]:
        p = special.expit(chunk.predictors(coefficients)[:, 0])
        leverage = chunk.w * p * (1 - p) * np.sum(margins(chunk.x, root.T) ** 2, axis=1)
        gradient = column_sums(chunk.x, (leverage * (p - 0.5))[:, None]).ravel()
        return gradient, design_gram(chunk.x, leverage * p * (1 - p))

    return total(map(of, basis.chunks(block, extra=len(root))))
