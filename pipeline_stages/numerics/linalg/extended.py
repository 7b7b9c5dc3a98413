"""Sums and products to about 72 bits, from float64 and BLAS.

A value is a pair (high, low) whose exact sum is meant. `np.longdouble` would be slow, and on ARM
Macs no longer than a float64.
"""

import numpy as np

from .matrices import Array, Matrix, dense, scale_columns, stored_values, with_values

type Pair = tuple[Array, Array]


def two_sum(a: Array, b: Array) -> Pair:
    """a + b, and its rounding error (Knuth)."""
    total = a + b
    from_b = total - a
    return total, (a - (total - from_b)) + (b - from_b)


def add_pairs(a: Pair, b: Pair) -> Pair:
    high, low = two_sum(a[0], b[0])
    return two_sum(high, low + a[1] + b[1])


def times(weights: Array, pair: Pair) -> Pair:
    """Elementwise weights * pair. Halves of 26 bits multiply exactly (Dekker)."""
    (w_top, w_rest), (top, rest) = _halves(weights), _halves(pair[0])
    return two_sum(w_top * top, w_top * rest + w_rest * pair[0] + weights * pair[1])


class SplitMatrix:
    """A matrix cut so that BLAS forms the leading part of its products exactly (Ozaki).

    With the columns scaled to at most 1, `top` holds multiples of 2^-bits. Sums of products of
    two such numbers fit in a float64, so only the small `rest` meets rounding.
    """

    def __init__(self, x: Matrix) -> None:
        self.bits = (53 - int(np.ceil(np.log2(max(x.shape) + 1)))) // 2
        self.scale = _power_of_two(dense(abs(x).max(axis=0)).ravel())
        scaled = scale_columns(x, 1 / self.scale)
        top, rest = self._cut(stored_values(scaled))
        self.top, self.rest = with_values(scaled, top), with_values(scaled, rest)

    def times(self, b: Array) -> Pair:
        """x @ b, for a 2-D b."""
        return self._product(self.top, self.rest, b * self.scale[:, None])

    def transpose_times(self, b: Array) -> Pair:
        """x.T @ b, for a 2-D b."""
        high, low = self._product(self.top.T, self.rest.T, b)
        return high * self.scale[:, None], low * self.scale[:, None]

    def _product(self, top: Matrix, rest: Matrix, b: Array) -> Pair:
        scale = _power_of_two(np.abs(b).max(axis=0, initial=0))
        b_top, b_rest = self._cut(b / scale)
        return two_sum(top @ b_top * scale, (top @ b_rest + rest @ (b / scale)) * scale)

    def _cut(self, values: Array) -> Pair:
        rounder = 1.5 * 2.0 ** (52 - self.bits)  # adding it rounds to a multiple of 2^-bits
        top = (values + rounder) - rounder
        return top, values - top


def _halves(a: Array) -> Pair:
    spread = a * (2**27 + 1)
    top = spread - (spread - a)
    return top, a - top


def _power_of_two(magnitudes: Array) -> Array:
    # An all-zero column gets a tiny scale, so that it cannot set the scale of a product.
    return np.asarray(np.ldexp(1.0, np.where(magnitudes > 0, np.frexp(magnitudes)[1], -500)))
