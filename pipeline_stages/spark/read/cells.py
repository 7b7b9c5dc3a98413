"""Which combinations of levels have rows, where categories meet in a term."""

import functools
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa

from ...model.encoding import Encoding
from ...numerics.linalg.matrices import Array
from .blocks import MIXER, hashes_of

type Positions = dict[tuple[int, ...], Array]  # by crossing, flat ones among its combinations


def union(left: Positions, right: Positions) -> Positions:
    return {crossing: np.union1d(some, right[crossing]) for crossing, some in left.items()}


@dataclass(frozen=True)
class Cells:
    """As hashes, which hold whatever the order of the levels."""

    hashes: Positions

    @staticmethod
    def at(encoding: Encoding, positions: Positions) -> Cells:
        return Cells({c: _all_hashes(encoding, c)[some] for c, some in positions.items()})

    @staticmethod
    def of_model(encoding: Encoding) -> Cells:
        empty = encoding.empty_cells
        return Cells(
            {c: np.delete(_all_hashes(encoding, c), empty.get(c, [])) for c in encoding.crossings()}
        )

    def merge(self, other: Cells) -> Cells:
        return Cells(union(self.hashes, other.hashes))

    def applied_to(self, encoding: Encoding) -> Encoding:
        """With all others as its `empty_cells`."""
        is_seen = {c: np.isin(_all_hashes(encoding, c), some) for c, some in self.hashes.items()}
        empty = {c: np.flatnonzero(~where) for c, where in is_seen.items() if not where.all()}
        return replace(encoding, empty_cells=empty) if is_seen else encoding


def _all_hashes(encoding: Encoding, crossing: tuple[int, ...]) -> Array:
    levels = (pa.array(encoding.variables[at].levels, pa.string()) for at in crossing)
    mixed: Array = functools.reduce(lambda a, b: a * MIXER + b, np.ix_(*map(hashes_of, levels)))
    return mixed.ravel()
