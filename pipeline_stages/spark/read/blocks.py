"""Rows as a worker has read them. A block names its levels by 64-bit hashes, so that no later pass
handles text."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import pandas as pd
import pyarrow as pa

from ...model.operations import Values
from ...numerics.linalg.matrices import Array, dense, unmixed
from ...numerics.rows import Block

MIXER = np.uint64(0x9E3779B97F4A7C15)  # makes one hash of several


def hashes_of(levels: pa.Array) -> Array:
    return np.asarray(pd.util.hash_array(levels.to_numpy(zero_copy_only=False), categorize=False))


@dataclass(frozen=True)
class Coded:
    codes: Array  # each row's position among `hashes`
    hashes: Array
    names: pa.Array | None = None  # of the levels, until the block is stored

    @staticmethod
    def of(column: pa.Array) -> Coded:
        """A null gets the code 0. Its row is not used."""
        encoded = column.dictionary_encode()
        codes = encoded.indices.fill_null(0).to_numpy()
        small = codes.astype(np.min_scalar_type(len(encoded.dictionary)))
        return Coded(small, hashes_of(encoded.dictionary), encoded.dictionary)


@dataclass(frozen=True)
class RawBlock(Block):
    """Rows as they were read: `x` holds their numbers alone, with NaN in a gap to fill."""

    categories: tuple[Coded, ...] = ()

    def take(self, rows: slice | Array) -> Self:
        categories = tuple(replace(coded, codes=coded.codes[rows]) for coded in self.categories)
        return replace(super().take(rows), categories=categories)

    def last_numbers(self, count: int) -> Values:
        """Which are the inputs of the curves."""
        return Values(*np.ascontiguousarray(dense(unmixed(self.x)[:, -count:]).T))
