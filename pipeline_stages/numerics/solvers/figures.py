"""A fit's figures at its estimate, where the solver's last pass does not give them."""

import functools
from dataclasses import dataclass
from typing import Any

import numpy as np

from ..families.family import Family
from ..families.sums import hessian
from ..linalg.basis import Basis
from ..linalg.design import Design
from ..linalg.factors import TINY
from ..linalg.matrices import Array
from ..linalg.moments import Moments
from ..rows import Block, Rows, add, total

VANISHED = 1e-6  # a mean below this share of the label's has reached the edge of its domain


@dataclass(frozen=True)
class Figures:
    loss: float
    pearson: float  # the weighted sum of squared Pearson residuals
    label_sum: float  # of the family's `label_terms`
    vanished: int  # rows whose label is at the end of its range, and whose mean has reached it
    information: Array  # the expected one, if asked for

    @staticmethod
    def of(
        data: Rows,
        family: Family,
        basis: Basis,
        coefficients: Array,
        moments: Moments,
        frequencies: bool,
        with_information: bool,
    ) -> Figures:
        """Takes a pass."""
        edge = VANISHED * moments.mean[-1]

        def of(chunk: Block) -> tuple[float, float, float, int, Array | float]:
            y, w, eta = chunk.y, chunk.w, chunk.predictors(coefficients)
            terms = family.terms(eta, y)
            own = w * family.label_terms(y, w**0) if frequencies else family.label_terms(y, w)
            return (
                float(w @ terms.loss),
                float(w @ (terms.slope**2 / (terms.information + TINY**2))[:, 0]),
                own.sum(),
                int(_has_vanished(family, eta, y, edge).sum()),
                hessian(chunk, terms, terms.information) if with_information else 0.0,
            )

        def of_block(block: Block) -> Any:
            with np.errstate(all="ignore"):
                return total(map(of, basis.chunks(block, len(coefficients))))

        return Figures(*data.reduce(of_block, add))


def set_by_vanished_rows(data: Rows, family: Family, design: Design, coefficients: Array) -> Array:
    """The raw coefficients that only rows with a vanished mean determine. It takes a pass."""
    basis, edge = design.basis, VANISHED * design.raw.mean[-1]

    def others(block: Block) -> list[Moments]:
        gone = _has_vanished(family, basis.apply(block).predictors(coefficients), block.y, edge)
        return [] if gone.all() else [Moments.of(block.take(np.flatnonzero(~gone)))]

    (moments,) = data.reduce(
        others, lambda a, b: [functools.reduce(Moments.merge, a + b)] if a + b else []
    )
    rest = Design.of(moments, design.intercept, np.where(design.kept, 0, np.inf))
    newly = design.kept[~rest.kept]
    return np.flatnonzero(rest.aliases()[:, newly].any(axis=1))


def _has_vanished(family: Family, eta: Array, y: Array, edge: float) -> Array:
    if family.has_trials and family.has_edge:
        return np.asarray((y == 1) & (eta[:, 0] > -edge))
    if family.link.is_logarithmic or not family.label_rules:
        return np.zeros(len(y), bool)
    return np.asarray((y == 0) & (family.link.mean(eta[:, 0]) < edge))
