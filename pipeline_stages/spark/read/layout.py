"""What a worker is told about the columns that it receives."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa

from ...model.curves import Curve
from ...numerics.families.family import LabelRule
from .wire import Lists

# The numbers that lead a row's first list, after its partition.
LABEL, WEIGHT, OFFSET = "label", "weight", "offset"
MAX_LEVELS = 2**21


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
    """The Arrow columns: a list for each part, as `wire` packs it, then keys, then a list
    of levels. A part is a vector, an array, or a run of plain numbers.
    """

    parts: int
    roles: tuple[str, ...] = (LABEL,)  # of the leading numbers. A fold is one of them.
    keys: tuple[str, ...] = ()  # columns of hashes
    most_levels: tuple[int, ...] = ()  # of each category
    skip: bool = False
    label_rules: tuple[LabelRule, ...] = ()
    folds: int = 0
    limits: Limits = Limits()
    crossings: tuple[tuple[int, ...], ...] = ()  # the categories that meet in a term
    has_exposures: bool = False  # whether an offset of minus infinity gives a mean of zero
    curves: tuple[Curve, ...] = ()  # whose inputs are a row's last numbers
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
