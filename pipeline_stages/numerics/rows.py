"""How the numerics see data: blocks of rows, and passes that reduce them to one value."""

import functools
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np

from .linalg.matrices import Array, Matrix, margins, stacked, take_rows, value_count

# The names of a block's keys.
FOLD, FOLD_KEY, LEVEL = "fold", "fold_key", "level"
CLUSTERS = "cluster", "second_cluster"

# A chunk has about as many values as the processor's cache, unless the matrix it adds to is larger.
LEAST_CHUNK_VALUES, MOST_CHUNK_VALUES = 2**17, 2**22


class DataError(ValueError):
    """Data that a stage refuses. Raised in a pass, it reaches the user without a stack trace."""


class FeatureError(DataError):
    """A fault of one feature. The stage, which knows its name, puts that before the message."""

    def __init__(self, feature: int, message: str) -> None:
        super().__init__(message)
        self.feature = feature


class LabelError(DataError):
    """A fault of the label. The stage puts the column's name before the message."""


@dataclass(frozen=True)
class Block:
    """One or more rows of a partition. All values are finite and all weights positive."""

    x: Matrix  # (rows, p)
    y: Array
    w: Array
    offset: Array | None = None
    keys: Mapping[str, Array] = field(default_factory=dict)
    partition: int = 0
    index: int = 0  # among the partition's blocks

    @property
    def width(self) -> int:
        return int(self.x.shape[1])

    @property
    def net_y(self) -> Array:
        """The label less the offset, which is what least squares explains."""
        return self.y if self.offset is None else np.asarray(self.y - self.offset)

    def predictors(self, coefficients: Array) -> Array:
        """(rows, c) linear predictors, with the offset, from (c, 1 + p) coefficients."""
        eta = margins(self.x, coefficients)
        if self.offset is not None:
            eta[:, 0] += self.offset
        return eta

    def random(self, *seeds: int) -> np.random.Generator:
        """Random numbers of this block's own, which are the same in every pass."""
        return np.random.default_rng([self.partition, self.index, *(s % 2**64 for s in seeds)])

    def take(self, rows: slice | Array) -> Self:
        return replace(
            self,
            x=take_rows(self.x, rows),
            y=self.y[rows],
            w=self.w[rows],
            offset=None if self.offset is None else self.offset[rows],
            keys={name: values[rows] for name, values in self.keys.items()},
        )

    @staticmethod
    def joined(blocks: Sequence[Block]) -> Block:
        """All their rows, in order."""
        first = blocks[0]
        offsets = [block.offset for block in blocks if block.offset is not None]
        return Block(
            stacked([block.x for block in blocks]),
            np.concatenate([block.y for block in blocks]),
            np.concatenate([block.w for block in blocks]),
            np.concatenate(offsets) if offsets else None,
            {name: np.concatenate([block.keys[name] for block in blocks]) for name in first.keys},
        )

    def chunks(self, copies: int = 1, extra: int = 0) -> Iterator[Self]:
        """Slices to work on at once, given `copies` of each row and `extra` values beside it."""
        per_row = copies * (value_count(self.x) // len(self.y) + 1) + extra
        wanted = 16 * (copies * self.width) ** 2
        step = max(1, min(max(LEAST_CHUNK_VALUES, wanted), MOST_CHUNK_VALUES) // per_row)
        if step >= len(self.y):
            yield self
        else:
            yield from (self.take(slice(at, at + step)) for at in range(0, len(self.y), step))


class Rows(ABC):
    """Data that can be passed over."""

    @abstractmethod
    def reduce[V](self, of: Callable[[Block], V], merge: Callable[[V, V], V]) -> V:
        """One pass: a value `of` each block. A partition's values are merged in their order."""

    @abstractmethod
    def sorted_by(self, keys: Sequence[str]) -> Rows:
        """The same rows, with those that agree in `keys` next to each other in one partition."""

    def mapped(self, change: Callable[[Block], Iterable[Block]]) -> Rows:
        """The rows with each block replaced by those that `change` makes of it, if any."""
        return MappedRows(self, change)

    def keep(self) -> None:  # noqa: B027 (most rows have nothing to do)
        """Says that several passes will follow, which must all see the same rows."""

    def report(self, objective: float) -> None:  # noqa: B027
        """Tells whoever watches the fit how far it has come."""

    def announce(self, stage: str) -> None:  # noqa: B027
        """Tells them which of several fits is under way."""


class LocalRows(Rows):
    """Blocks in this process's memory."""

    def __init__(self, blocks: Iterable[Block]) -> None:
        self.blocks = list(blocks)
        self.passes = 0

    def reduce[V](self, of: Callable[[Block], V], merge: Callable[[V, V], V]) -> V:
        self.passes += 1
        return functools.reduce(merge, map(of, self.blocks))

    def sorted_by(self, keys: Sequence[str]) -> Rows:
        whole = Block.joined(self.blocks)
        return LocalRows([whole.take(np.lexsort([whole.keys[name] for name in keys]))])


@dataclass(frozen=True)
class MappedRows(Rows):
    rows: Rows
    change: Callable[[Block], Iterable[Block]]

    def reduce[V](self, of: Callable[[Block], V], merge: Callable[[V, V], V]) -> V:
        change = self.change  # so that the function below travels without `self.rows`
        merge_any = functools.partial(merge_optional, merge)
        return self.rows.reduce(  # type: ignore[no-any-return]
            lambda block: functools.reduce(merge_any, map(of, change(block)), None), merge_any
        )

    def sorted_by(self, keys: Sequence[str]) -> Rows:
        return MappedRows(self.rows.sorted_by(keys), self.change)

    def keep(self) -> None:
        self.rows.keep()

    def report(self, objective: float) -> None:
        self.rows.report(objective)


def add(left: tuple[Any, ...], right: tuple[Any, ...]) -> Any:
    """The merge for tuples of sums."""
    return tuple(a + b for a, b in zip(left, right, strict=True))


def merge_optional(merge: Callable[[Any, Any], Any], left: Any, right: Any) -> Any:
    """For values of which either may be None, as that of no rows is."""
    return right if left is None else left if right is None else merge(left, right)
