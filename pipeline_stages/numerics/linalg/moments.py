"""Weighted means and centred sums of squares that merge."""

import functools
from dataclasses import dataclass, replace

import numpy as np
lazy from scipy import sparse

from ..rows import Block, DataError
from .matrices import (
    Array,
    Matrix,
    Mixed,
    bordered,
    elementwise,
    gram,
    shift,
    take_rows,
    weighted_sums,
)

MAX_FEATURES = 5000  # of any fit that holds a p x p matrix: 200 MB
DEPENDENT = 1e-13  # a column is rounding noise below this share of its uncentred norm
FAR = 16  # a mean of this many deviations is subtracted from the rows, as it would cost digits
SAMPLED_ROWS = 15  # from which a block takes each column's typical value


@dataclass(frozen=True)
class Moments:
    """The moments of the p + 1 columns [x, y - offset].

    A mean is held as origin + remainder: one float near 1e12 would be off by 1e-4, and merging
    would carry that error into the sums of squares.
    """

    rows: int
    weight: float  # sum of w
    squared_weight: float  # sum of w^2
    log_weight: float  # sum of log w
    least_weight: float
    origin: Array
    remainder: Array
    scatter: Array  # sum of w (a - mean)(a - mean)', or only its diagonal

    @staticmethod
    def of(block: Block, diagonal: bool = False) -> Moments:
        picked = _rows_by_weight(block.w)
        origin = np.append(
            _typical(take_rows(block.x, picked)), _typical(block.net_y[picked, None])
        )
        parts = (_sums(chunk, origin, diagonal) for chunk in block.chunks())
        with np.errstate(over="ignore", invalid="ignore"):
            sums, scatter = functools.reduce(lambda a, b: (a[0] + b[0], a[1] + b[1]), parts)
        squares = scatter if diagonal else scatter.diagonal()
        if not np.isfinite(squares).all() or sums[squares < 1e-290].any():
            raise DataError("Some values are too large or too small to square. Rescale them.")
        w = block.w
        remainder = sums / w.sum()
        scatter -= _outer(remainder, w.sum(), diagonal)
        return Moments(
            len(w), w.sum(), float(w @ w), np.log(w).sum(), w.min(), origin, remainder, scatter
        )

    def merge(self, other: Moments) -> Moments:
        if other.weight > self.weight:
            self, other = other, self
        weight = self.weight + other.weight
        # Centred sums: raw ones lose the slope when a column's mean dwarfs its spread.
        gap = other.mean_from(self.origin) - self.remainder
        scatter = _outer(gap, self.weight / weight * other.weight, self.is_diagonal)
        scatter += self.scatter
        scatter += other.scatter
        return Moments(
            self.rows + other.rows,
            weight,
            self.squared_weight + other.squared_weight,
            self.log_weight + other.log_weight,
            min(self.least_weight, other.least_weight),
            self.origin,
            self.remainder + gap * (other.weight / weight),
            scatter,
        )

    @property
    def width(self) -> int:
        return len(self.origin) - 1

    @property
    def is_diagonal(self) -> bool:
        return self.scatter.ndim == 1

    @property
    def mean(self) -> Array:
        return np.asarray(self.origin + self.remainder)

    def mean_from(self, origin: Array) -> Array:
        return np.asarray((self.origin - origin) + self.remainder)

    def squares(self, centred: bool) -> Array:
        """Each column's sum of squares, about its mean or about zero."""
        squares = np.maximum(self.scatter if self.is_diagonal else self.scatter.diagonal(), 0)
        return squares if centred else squares + self.weight * self.mean**2

    def products(self, centred: bool) -> Array:
        """The sums of products of all columns, about their means or about zero."""
        return self.scatter if centred else self.scatter + _outer(self.mean, self.weight, False)

    def mean_square(self, combination: Array, mean: float) -> float:
        """The mean square of a `combination` of the columns, given what it is on average."""
        return max(float(combination @ self.scatter @ combination) / self.weight, 0) + mean**2

    def design_products(self) -> Array:
        """The sums of products of the columns [1, x]."""
        return bordered(self.weight, self.weight * self.mean[:-1], self.products(False)[:-1, :-1])

    def observations(self, frequencies: bool) -> float:
        """The n of degrees of freedom. A frequency weight stands for so many rows."""
        return float(self.weight if frequencies else self.rows)

    def deviations(self) -> Array:
        return np.asarray(np.sqrt(self.squares(True) / self.weight))

    def sample_divisor(self, frequencies: bool) -> float:
        """Of the centred squares, for an unbiased variance."""
        divisor = self.weight - (1 if frequencies else self.squared_weight / self.weight)
        return divisor if divisor > 0 else self.weight

    def informative(self, intercept: bool) -> Array:
        """Which features are more than a constant or, without an intercept, more than zero."""
        return np.asarray(self.squares(intercept) > DEPENDENT**2 * self.squares(False))[:-1]

    def far_origin(self, intercept: bool) -> Array:
        """What to subtract from the features: the means that dwarf their spread, and no others."""
        far = intercept & (np.abs(self.mean) > FAR * self.deviations())
        return np.where(far, self.mean, 0.0)[:-1]

    def rearranged(self, features: Array) -> Moments:
        """The moments of the `features` with these indices. An index of -1 is a column of zeros."""
        at, known = np.append(features, self.width), np.append(features >= 0, True)
        if self.is_diagonal:
            scatter = self.scatter[at] * known
        else:
            scatter = self.scatter[np.ix_(at, at)] * known * known[:, None]
        origin, remainder = self.origin[at] * known, self.remainder[at] * known
        return replace(self, origin=origin, remainder=remainder, scatter=scatter)

    def shifted(self, origin: Array) -> Moments:
        """The moments of [x - origin, y]."""
        return replace(self, origin=self.origin - np.append(origin, 0.0))


def _rows_by_weight(w: Array) -> Array:
    """Rows at even steps of the cumulative weight."""
    cumulative = np.cumsum(w)
    steps = (np.arange(SAMPLED_ROWS) + 0.5) / SAMPLED_ROWS * cumulative[-1]
    return np.asarray(np.searchsorted(cumulative, steps))


def _typical(sample: Matrix) -> Array:
    """Each column's median, which is exact for a constant one.

    A sparse column gets zero unless it is nearly full, so that subtracting this keeps it sparse.
    """
    if isinstance(sample, Mixed):
        typical = _typical(sample.rest)
        typical[sample.columns] = _typical(sample.full)
        return typical
    if not sparse.issparse(sample):
        return np.asarray(np.sort(sample, axis=0)[SAMPLED_ROWS // 2])
    used, counts = np.unique(sample.indices, return_counts=True)
    typical, columns = np.zeros(sample.shape[1]), used[counts >= SAMPLED_ROWS - 2]
    if len(columns):
        typical[columns] = _typical(sample[:, columns].toarray())
    return typical


def _sums(block: Block, origin: Array, diagonal: bool) -> tuple[Array, Array]:
    x, y, w = shift(block.x, origin[:-1]), block.net_y - origin[-1], block.w
    sums = np.append(weighted_sums(x, w), w @ y)
    if diagonal:
        return sums, np.append(weighted_sums(elementwise(x, np.square), w), (w * y) @ y)
    products = np.empty((len(origin), len(origin)))
    products[:-1, :-1] = gram(x, w)
    products[-1] = products[:, -1] = np.append(weighted_sums(x, w * y), (w * y) @ y)
    return sums, products


def _outer(vector: Array, weight: float, diagonal: bool) -> Array:
    root = vector * np.sqrt(weight)  # so that the product is symmetric to the bit
    return root**2 if diagonal else np.outer(root, root)
