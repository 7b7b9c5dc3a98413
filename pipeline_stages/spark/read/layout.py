"""The columns that a worker receives, and how it unpacks them.

Spark's Arrow writer pays for every column of every row, and more for a null. So a row's features
travel as one list of doubles: some leading numbers, a tag, and a body.

    the features are    tag          body
    missing             null
    dense               -1           values
    sparse              size         indices, values
    sparse, all ones    -2 - size    indices
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
from scipy import sparse

from ...model.curves import Curve
from ...numerics.families.family import LabelRule
from ...numerics.linalg.matrices import Array, Matrix
from ...numerics.rows import DataError

DENSE = -1
# The numbers that lead a row's first list, after its partition.
LABEL, WEIGHT, OFFSET = "label", "weight", "offset"
MAX_LEVELS = 2**21


@dataclass(frozen=True)
class Lists:
    """Packed rows, end to end. A null has become NaN."""

    flat: Array
    lengths: Array
    starts: Array
    leading: int
    tags: Array
    widths: Array  # how many features each row has, or -1 if they are missing

    @staticmethod
    def of(lists: pa.Array, leading: int = 0) -> Lists:
        bounds = lists.offsets.to_numpy().astype(np.intp)
        flat = lists.flatten().to_numpy(zero_copy_only=False)
        lengths, starts = np.diff(bounds), bounds[:-1] - bounds[0]
        tags = flat[starts + leading]
        widths = np.where(tags == DENSE, lengths - leading - 1, np.maximum(tags, -2 - tags))
        widths = np.where(np.isnan(tags), -1, widths).astype(np.int64)
        return Lists(flat, lengths, starts, leading, tags, widths)

    def at(self, position: int) -> Array:
        """That number of each list."""
        return np.asarray(self.flat[self.starts + position])

    def matrix(self, width: int) -> Matrix:
        """The rows, all of which have `width` features or are missing. The latter come as zeros."""
        tags, head = self.tags, self.leading + 1
        if (tags == DENSE).all():
            return self.flat.reshape(len(tags), head + width)[:, head:]
        counts = (self.lengths - head) // np.where(tags >= 0, 2, 1)
        indexed, valued = tags != DENSE, tags >= DENSE
        bounds = np.append(0, np.cumsum(counts)).astype(np.int32)
        runs = np.column_stack([np.full(len(tags), head), counts * indexed, counts * valued])
        roles = np.repeat(np.tile(np.arange(3, dtype=np.int8), len(tags)), runs.ravel())

        indices, values = self.flat[roles == 1].astype(np.int32), self.flat[roles == 2]
        if len(indices) < bounds[-1]:
            positions = np.arange(bounds[-1], dtype=np.int32) - np.repeat(bounds[:-1], counts)
            indices = _filled(positions, indices, np.repeat(indexed, counts))
        if len(values) < bounds[-1]:
            values = _filled(np.ones(bounds[-1]), values, np.repeat(valued, counts))
        if len(indices) and not 0 <= indices.min() <= indices.max() < width:
            raise DataError(
                f"A sparse vector of length {width:,} has an index outside that length."
            )
        return sparse.csr_array((values, indices, bounds), shape=(len(tags), width))


def _filled(defaults: Array, given: Array, where: Array) -> Array:
    defaults[where] = given
    return defaults


@dataclass(frozen=True)
class Limits:
    width: int = 2**31
    too_wide: str = ""  # the way out, past `width`
    block_bytes: int = 2**21

    @property
    def levels(self) -> int:
        return min(self.width + 1, MAX_LEVELS)


@dataclass(frozen=True)
class Layout:
    """The Arrow columns: a list for each part, then keys, then a list
    of levels. A part is a vector, an array, or a run of plain numbers.
    """

    parts: int
    roles: tuple[str, ...] = (LABEL,)  # of the leading numbers. A fold is one of them.
    keys: tuple[str, ...] = ()  # columns of hashes
    most_levels: tuple[int, ...] = ()  # of each category
    invalid: str = "error"  # handleInvalid
    response: int = 0  # its place among the categories, if it is one
    label_rules: tuple[LabelRule, ...] = ()
    folds: int = 0
    limits: Limits = Limits()
    has_exposures: bool = False  # whether an offset of minus infinity gives a mean of zero
    curves: tuple[Curve, ...] = ()  # in terms of their inputs, which are a row's last numbers
    curve_inputs: int = 0
    frequencies: bool = False

    @property
    def part_names(self) -> list[str]:
        return [f"part{at}" for at in range(self.parts)]

    def categories(self, columns: Any) -> list[pa.Array]:
        """The text of each category in a batch. Arrow's writer is quicker with one list of all."""
        count = len(self.most_levels)
        if not count:
            return []
        flat = columns["levels"].flatten()
        return [flat.take(np.arange(at, len(flat), count)) for at in range(count)]

    def lists(self, columns: Any) -> list[Lists]:
        """The parts of a batch."""
        first, *others = (columns[name] for name in self.part_names)
        return [Lists.of(first, leading=1 + len(self.roles)), *map(Lists.of, others)]
