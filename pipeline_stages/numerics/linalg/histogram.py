"""The distribution of a number, in a bounded size, and the same however its rows are divided.

A bucket holds the doubles that share their leading bits. As few bits are dropped as leave few
enough buckets, so it is exact while the values are few.
"""

from dataclasses import dataclass

import numpy as np

from .matrices import Array

MOST_BUCKETS = 100_000
RANK_ERROR = 1e-3  # the share of all rows by which a quantile may be out


@dataclass(frozen=True)
class Histogram:
    low: Array  # each bucket's least value, in order
    high: Array
    sums: Array  # (k, buckets). The first row counts the observations.
    dropped_bits: int = 0

    @staticmethod
    def of(x: Array, *summands: Array) -> Histogram:
        if all((summand == 1).all() for summand in summands):  # a plain sort is much quicker
            x, sums = np.sort(x + 0.0), np.ones((len(summands), len(x)))  # -0.0 becomes 0.0
        else:
            order = np.argsort(x)
            x, sums = x[order] + 0.0, np.array(summands)[:, order]
        return Histogram(x, x, sums)._coarsened()

    def merge(self, other: Histogram) -> Histogram:
        return self._beside(other)._coarsened()

    def quantiles(self, shares: Array) -> Array:
        """R's type 7. Inside a bucket of several values it is the greatest, so none is split."""
        before, after, fraction = self._around(shares)
        start = self.high[before]
        end = np.where(after == before, start, self.low[after])
        return np.asarray(np.where(end == start, start, (1 - fraction) * start + fraction * end))

    def crowded(self, shares: Array) -> Array:
        """The buckets that hold too many rows to place the quantiles that fall in them."""
        buckets, counts = np.union1d(*self._around(shares)[:2]), self.sums[0]
        is_large = counts[buckets] > RANK_ERROR * counts.sum()
        return np.asarray(buckets[is_large & (self.low[buckets] < self.high[buckets])])

    def with_finer(self, buckets: Array, finer: Histogram) -> Histogram:
        """With a histogram of just their rows in place of some buckets. It merges no further."""
        low, high, sums = (np.delete(a, buckets, -1) for a in (self.low, self.high, self.sums))
        return Histogram(low, high, sums)._beside(finer)

    def sums_between(self, edges: Array) -> Array:
        """(k, 1 + edges) sums of the intervals, closed on the right, that the edges part."""
        intervals = np.searchsorted(edges, self.high)
        return np.array([np.bincount(intervals, row, len(edges) + 1) for row in self.sums])

    def _around(self, shares: Array) -> tuple[Array, Array, Array]:
        """The buckets of the rows on both sides of each quantile, and its way between the two."""
        ends = np.cumsum(self.sums[0] / min(self.sums[0].min(), 1))  # no value is less than one row
        # As in R, a rank that only rounding keeps from a whole number is that number.
        ranks = (ends[-1] - 1) * shares
        whole = np.floor(ranks * (1 + 4 * np.finfo(float).eps))
        before, after = np.minimum(
            np.searchsorted(ends, [whole, whole + 1], "right"), len(ends) - 1
        )
        return before, after, np.maximum(ranks - whole, 0)

    def _beside(self, other: Histogram) -> Histogram:
        low, high = np.append(self.low, other.low), np.append(self.high, other.high)
        order, bits = np.argsort(low, kind="stable"), max(self.dropped_bits, other.dropped_bits)
        return Histogram(
            low[order], high[order], np.hstack([self.sums, other.sums]).take(order, 1), bits
        )

    def _coarsened(self) -> Histogram:
        if not len(self.low):
            return self
        keys, bits = self.low.view(np.uint64), self.dropped_bits
        differences = keys[1:] ^ keys[:-1]  # whose leading bit is the first that parts neighbours
        if len(differences) >= MOST_BUCKETS:
            bits = max(
                bits, int(np.partition(differences, -MOST_BUCKETS)[-MOST_BUCKETS]).bit_length()
            )
        starts = np.append(0, 1 + np.flatnonzero(differences >> np.uint64(bits)))
        high, sums = np.maximum.reduceat(self.high, starts), np.add.reduceat(self.sums, starts, 1)
        return Histogram(self.low[starts], high, sums, bits)
