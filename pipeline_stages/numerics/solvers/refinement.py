"""A least squares solve, how many digits it kept, and the passes that win back the rest."""

import functools
import math
from dataclasses import dataclass, replace

import numpy as np

from ..linalg.basis import Basis, extended_margins
from ..linalg.design import MAX_ROUNDS, Design
from ..linalg.extended import Pair, SplitMatrix, add_pairs, times
from ..linalg.matrices import EPSILON, Array, shift, unmixed
from ..linalg.moments import Moments
from ..rows import Block, Rows

COEFFICIENT_ERROR, RESIDUAL_ERROR = 1e-11, 1e-9  # the relative errors that one pass may leave
# Refining ends when the features explain this share of the residual, or the slopes move by this.
NOTHING_EXPLAINED, UNMOVED = 1e-6, 1e-10


@dataclass(frozen=True)
class Regression:
    """The regression of a design's last column: the label, or the residual of an earlier try."""

    design: Design
    earlier: Array  # (1 + p,) shifted coefficients of the earlier try
    correction: Array  # and what this regression adds to them
    slopes: Array  # (p,) working slopes of this regression alone
    explained: float
    squares: float  # of the residuals

    @staticmethod
    def of(design: Design, earlier: Array | None = None, score: Array | None = None) -> Regression:
        """`score`, if given, is a more exact [1, x]' W (last column) than the moments hold."""
        moments, intercept = design.moments, design.intercept
        if score is None:
            products, mean = moments.products(intercept)[:-1, -1], moments.mean[-1]
        else:
            products = score[1:] - moments.mean[:-1] * score[0] * intercept
            mean = score[0] / moments.weight
        slopes = design.solve(products)
        working = np.append((mean - moments.mean[:-1] @ slopes) * intercept, slopes)
        explained = float(slopes @ products)
        squares = max(moments.squares(intercept)[-1] - explained, 0.0)
        earlier = 0 * working if earlier is None else earlier
        correction = design.basis.to_shifted(working)
        return Regression(design, earlier, correction, slopes, explained, squares)

    @property
    def shifted(self) -> Array:
        return np.asarray(self.earlier + self.correction)

    @property
    def raw(self) -> Array:
        """The intercept can be a small difference of huge terms, so those are summed exactly."""
        raw, at_zero = self.shifted, np.append(1.0, -self.design.basis.origin)
        terms = times(at_zero, (self.earlier, self.correction))
        raw[0] = math.fsum(np.concatenate(terms))
        return raw

    def accurate(self, slack: float = 1) -> bool:
        """Whether rounding in one pass left each coefficient 11 digits, and the residual 9.

        `slack` multiplies those errors.
        """
        design, moments = self.design, self.design.moments
        if not design.is_sound(slack):
            return False
        norms = np.sqrt(moments.squares(design.intercept))
        # Each sum of products is off by about EPSILON times the norms of its two columns.
        size = np.linalg.norm(norms * np.append(self.slopes, 1.0))
        if EPSILON * size**2 > slack * RESIDUAL_ERROR * self.squares:
            return False
        root = design.basis.to_raw(design.root())
        spread = np.linalg.norm(root, axis=1)
        amplification = np.linalg.norm(root[1:] * norms[:-1, None], axis=0).max(initial=0)
        errors = EPSILON * size * spread * amplification
        # A coefficient that happens to be near zero is held to the error that one row would leave.
        sizes = np.maximum(np.abs(self.raw), spread * self.squares**0.5)
        return bool((errors <= slack * COEFFICIENT_ERROR * sizes).all())


def refined(data: Rows, regression: Regression) -> Regression:
    """Regresses the residuals in ever better coordinates, until that changes nothing."""
    norms = np.sqrt(regression.design.moments.squares(regression.design.intercept)[:-1])
    for attempt in range(MAX_ROUNDS):
        if attempt == 1:
            data.keep()
        design = regression.design
        basis = design.better_basis()
        earlier = regression.shifted * np.append(True, ~design.dropped)
        of = functools.partial(_residual_moments, basis=basis, coefficients=earlier)
        moments, score = data.reduce(of, _merge)
        regression = Regression.of(design.measured(basis, moments), earlier, score[0] + score[1])
        if not regression.design.is_sound() or earlier[1:][regression.design.dropped].any():
            continue
        moved, size = (np.linalg.norm(b[1:] * norms) for b in (regression.correction, earlier))
        is_exhausted = regression.explained <= NOTHING_EXPLAINED * regression.squares
        if is_exhausted or moved <= UNMOVED * size:
            break
    return regression


def _residual_moments(block: Block, basis: Basis, coefficients: Array) -> tuple[Moments, Pair]:
    """The moments of [working features, residual], and the residual's score to 72 bits."""

    def of(chunk: Block) -> tuple[Moments, Pair]:
        x = unmixed(shift(chunk.x, basis.origin))
        split = SplitMatrix(x)
        high, low = extended_margins(split, np.column_stack([-coefficients, basis.residuals]))
        residual = add_pairs((high[:, 0], low[:, 0]), (chunk.net_y, np.zeros(1)))
        weighted = times(chunk.w, residual)
        # The columns to score: 1 and the replacements, which have low parts, then the features.
        others = np.column_stack([np.ones(len(chunk.y)), high[:, 1:]])
        of_low_parts = np.append(0.0, weighted[0] @ low[:, 1:]), np.zeros(1)
        of_others = add_pairs(_score(SplitMatrix(others), others, weighted), of_low_parts)
        score = np.pad(_score(split, x, weighted), [(0, 0), (1, 0)])
        score[:, np.append(0, 1 + basis.weak)] = of_others
        working = replace(chunk, x=basis.replace_weak(x, high[:, 1:]), y=residual[0], offset=None)
        return Moments.of(working), (score[0], score[1])

    return functools.reduce(_merge, map(of, block.chunks(extra=4 * len(basis.weak))))


def _score(split: SplitMatrix, x: Array, weighted: Pair) -> Pair:
    high, low = split.transpose_times(weighted[0][:, None])
    return high[:, 0], low[:, 0] + x.T @ weighted[1]


def _merge(a: tuple[Moments, Pair], b: tuple[Moments, Pair]) -> tuple[Moments, Pair]:
    return a[0].merge(b[0]), add_pairs(a[1], b[1])
