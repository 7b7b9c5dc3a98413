"""The coordinates that every solver works in.

Coefficients are arrays whose first axis is [intercept, features]. They are raw, for [1, x];
shifted, for [1, x - origin]; or working, for [1, basis.apply(x)].
"""

import functools
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
lazy from scipy import sparse

from ..rows import Block, Rows, add
from .extended import Pair, SplitMatrix, add_pairs
from .matrices import Array, Matrix, add_to_columns, scale_columns, shift, unmixed


@dataclass(frozen=True)
class Basis:
    """Subtracts an origin from the features, and replaces weak ones by their residuals."""

    origin: Array  # (p,)
    weak: Array  # the k columns that are replaced
    residuals: Array  # (1 + p, k): the shifted coefficients that give their replacements

    @staticmethod
    def about(origin: Array) -> Basis:
        return Basis(origin, np.zeros(0, int), np.zeros((len(origin) + 1, 0)))

    def apply(self, block: Block) -> Block:
        x = shift(block.x, self.origin)
        if len(self.weak):
            x = unmixed(x)
            x = self.replace_weak(x, extended_margins(SplitMatrix(x), self.residuals)[0])
        return replace(block, x=x)

    def reduce[V](
        self,
        data: Rows,
        of: Callable[[Block], V],
        merge: Callable[[Any, Any], Any] = add,
        copies: int = 1,
        extra: int = 0,
    ) -> V:
        """One pass, in working coordinates and in the slices of `Block.chunks`."""

        def of_block(block: Block) -> Any:
            chunks = block.chunks(copies, extra + len(self.weak))  # replaced columns are dense
            with np.errstate(all="ignore"):  # a trial outside a link's domain has a loss of NaN
                return functools.reduce(merge, map(of, map(self.apply, chunks)))

        value: V = data.reduce(of_block, merge)
        return value

    def replace_weak(self, x: Matrix, residuals: Array) -> Matrix:
        if sparse.issparse(x):
            others = scale_columns(x, 1.0 - np.isin(np.arange(x.shape[1]), self.weak))
            return add_to_columns(others, self.weak, residuals)
        x = x.copy()
        x[:, self.weak] = residuals
        return x

    def to_shifted(self, working: Array) -> Array:
        shifted = working.copy()
        if len(self.weak):
            shifted[1 + self.weak] = 0
            shifted += np.tensordot(self.residuals, working[1 + self.weak], 1)
        return shifted

    def to_working(self, shifted: Array) -> Array:
        """The inverse of `to_shifted`."""
        weak = np.linalg.solve(self.residuals[1 + self.weak], shifted[1 + self.weak])
        working = shifted - self.residuals @ weak
        working[1 + self.weak] = weak
        return np.asarray(working)

    def converted(self, working: Array, other: Basis) -> Array:
        """The same model, in the working coordinates of another basis."""
        shifted = self.to_shifted(working)
        shifted[0] += (other.origin - self.origin) @ shifted[1:]
        return other.to_working(shifted)

    def to_raw(self, working: Array) -> Array:
        return self.to_raw_from_shifted(self.to_shifted(working))

    def to_raw_from_shifted(self, shifted: Array) -> Array:
        raw = shifted.copy()
        raw[0] -= self.origin @ raw[1:]
        return raw


def extended_margins(x: SplitMatrix, coefficients: Array) -> Pair:
    """[1, x] @ coefficients, in extended precision."""
    return add_pairs(x.times(coefficients[1:]), (coefficients[0], np.zeros(1)))
