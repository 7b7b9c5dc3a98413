"""From a category's text to its code, in SQL, at the same cost for any number of levels.

Spark searches a map literal from end to end. So the levels are sorted into buckets by a checksum
that Python and SQL both have, and a row looks in its own bucket alone.
"""

import zlib
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from ...model.variables import Variable
from .. import sql
from .layers import Layers

FEW_LEVELS = 12  # are quicker to search one by one
MOST_SPARE_BUCKETS = 4095  # up to here there are several buckets for each level


def add_codes(layers: Layers, variables: Sequence[Variable]) -> list[tuple[str, str]]:
    """The names of each one's level and code.

    A level that was not seen has the code after the last.
    """
    levels = layers.add([layers.level(variable) for variable in variables])
    searches = [
        (Buckets if len(variable.levels) > FEW_LEVELS else Search)(layers, variable.levels, level)
        for variable, level in zip(variables, levels, strict=True)
    ]
    starts = layers.add([sql.in_own_method(search.start()) for search in searches])
    codes = [search.code(start) for search, start in zip(searches, starts, strict=True)]
    return list(zip(levels, layers.add([*map(sql.in_own_method, codes)]), strict=True))


@dataclass
class Search:
    """For the column `level` among the `known` levels, one by one."""

    layers: Layers
    known: Sequence[str]
    level: str

    def start(self) -> str:
        """SQL for where to begin. It becomes a column, so that it is computed once."""
        return "0"

    def code(self, start: str) -> str:
        place = f"int(array_position({sql.texts(self.known)}, {self.level}))"
        return f"pmod({place} - 1, {len(self.known) + 1})"


class Buckets(Search):
    """In the level's own bucket alone."""

    def __init__(self, layers: Layers, known: Sequence[str], level: str) -> None:
        super().__init__(layers, known, level)
        count = max(len(known), min(4 * len(known), MOST_SPARE_BUCKETS)) | 1
        buckets = np.array([zlib.crc32(name.encode()) for name in known]) % count
        self.sizes = np.bincount(buckets, minlength=count)
        self.codes = np.argsort(buckets, kind="stable").astype(np.int32)

    def start(self) -> str:
        starts = (np.cumsum(self.sizes) - self.sizes).astype(np.int32)
        return self.layers.taken(starts, f"int(crc32(binary({self.level})) % {len(starts)})")

    def code(self, start: str) -> str:
        names = [self.known[code] for code in self.codes.tolist()]
        bucket = self.layers.taken(names, start, int(self.sizes.max()))
        # Position 0 is "not found", which leads far outside the array, and so to null.
        place = f"pmod(int(array_position({bucket}, {self.level})) - 1, {2**30})"
        found = self.layers.taken(self.codes, f"{start} + {place}")
        return f"coalesce({found}, if({self.level} IS NULL, NULL, {len(self.known)}))"
