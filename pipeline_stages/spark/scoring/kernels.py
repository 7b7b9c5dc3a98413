"""What scoring UDFs compute: products that are too large for SQL, by BLAS."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa

from ...model.columns import ColumnMaker
from ...numerics.linalg.matrices import Array, Matrix, beside, margins, shift, take_rows
from ..read.layout import Lists

MOST_PRODUCTS = 2**22  # that are held at once
LARGE_ROOT = 2**23  # values. Half of the largest root just fits in a message of Spark Connect.


def usable_rows(
    lists: list[pa.Array], widths: list[int], leading: int
) -> tuple[Array, Lists, Matrix]:
    """Which rows have all their numbers, and of those the first lists and the numbers."""

    def unpacked(some: list[pa.Array]) -> list[Lists]:
        return [Lists.of(part, 0 if at else leading) for at, part in enumerate(some)]

    parts = unpacked(lists)
    usable = np.all([part.widths == width for part, width in zip(parts, widths, strict=True)], 0)
    for at in range(leading):
        usable &= np.isfinite(parts[0].at(at))
    parts = parts if usable.all() else unpacked([part.filter(pa.array(usable)) for part in lists])
    return usable, parts[0], beside([p.matrix(w) for p, w in zip(parts, widths, strict=True)])


def dot_products(lists: pa.Array, slopes: Array) -> Array:
    """Each row times (width, c) `slopes`. NaN if it is missing or of another width."""
    usable, _, x = usable_rows([lists], [len(slopes)], 0)
    products = np.full((len(usable), slopes.shape[1]), np.nan)
    products[usable] = x @ slopes
    return products


@dataclass(frozen=True)
class RowColumns:
    """A model's columns from a row's packed parts, the first of which leads with its codes."""

    maker: ColumnMaker
    widths: list[int]  # of the parts
    categories: list[int]  # the variables whose codes lead

    def __call__(self, lists: list[pa.Array]) -> tuple[Array, Matrix]:
        usable, first, numbers = usable_rows(lists, self.widths, len(self.categories))
        codes = {use: first.at(at).astype(np.int32) for at, use in enumerate(self.categories)}
        return usable, self.maker(numbers, codes)


@dataclass(frozen=True)
class PackedRoot:
    """The root of a covariance, without its zeros."""

    shape: tuple[int, ...]
    is_stored: Array  # a bit for each value
    values: Array

    @staticmethod
    def of(root: Array) -> PackedRoot:
        if np.count_nonzero(root) > max(LARGE_ROOT, len(root) * (len(root) + 1) // 2):
            root = np.linalg.qr(root.T, mode="r").T  # a triangular root of the same covariance
        return PackedRoot(root.shape, np.packbits(root != 0), root[root != 0])

    @cached_property
    def matrix(self) -> Array:
        root = np.zeros(self.shape)
        root.reshape(-1)[np.unpackbits(self.is_stored, count=root.size).view(bool)] = self.values
        return root


def variances(*lists: pa.Array, columns: RowColumns, origin: Array, root: PackedRoot) -> Array:
    """The squared length of [1, x - origin] times `root`. NaN for a row that has no columns."""
    usable, x = columns(list(lists))
    step, x = max(1, MOST_PRODUCTS // max(root.shape[1], 1)), shift(x, origin)
    chunks = (
        margins(take_rows(x, slice(at, at + step)), root.matrix.T)
        for at in range(0, x.shape[0], step)
    )
    result = np.full((len(usable), 1), np.nan)
    result[usable, 0] = np.concatenate([[], *(np.einsum("ij,ij->i", z, z) for z in chunks)])
    return result


def on_numbers(function: Callable[..., Array], *arguments: Any) -> Callable[[pa.Array], Array]:
    """For lists of one length: `function` takes their columns, and then the `arguments`."""

    def run(lists: pa.Array) -> Array:
        numbers = lists.flatten().to_numpy(zero_copy_only=False).reshape(len(lists), -1)
        return function(*numbers.T, *arguments)

    return run
