"""Sums by key that merge: of the scores in each cluster, or of the rows in each absorbed level."""

from dataclasses import dataclass

import numpy as np

from .matrices import Array, Matrix, stacked, sums_by_code, value_count


@dataclass(frozen=True)
class KeyedSums:
    """Parts are added up only when they outgrow the first, so that all merging takes linear
    time."""

    parts: tuple[tuple[Array, Matrix], ...]  # distinct keys in order, and a row of sums for each

    @staticmethod
    def of(keys: Array, rows: Matrix, weights: Array | None = None) -> KeyedSums:
        distinct, codes = np.unique(keys, return_inverse=True)
        return KeyedSums(((distinct, sums_by_code(rows, codes, len(distinct), weights)),))

    def merge(self, other: KeyedSums) -> KeyedSums:
        both = KeyedSums(self.parts + other.parts)
        sizes = [len(keys) for keys, _ in both.parts]
        return KeyedSums((both.totals(),)) if sum(sizes) >= 2 * sizes[0] else both

    @property
    def least_size(self) -> int:
        """How many values the totals hold, at least."""
        return value_count(self.parts[0][1])

    def totals(self) -> tuple[Array, Matrix]:
        if len(self.parts) == 1:
            return self.parts[0]
        keys, sums = zip(*self.parts, strict=True)
        return KeyedSums.of(np.concatenate(keys), stacked(sums)).parts[0]
