"""Categories on a worker: coded within each block, tallied for the driver, and then looked up.

A block names its levels by 64-bit hashes, so that no later pass handles text.
"""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import pandas as pd
import pyarrow as pa

from ...design.columns import ColumnMaker
from ...design.encoding import RESPONSE, Encoding
from ...numerics.linalg.matrices import Array
from ...numerics.rows import LEVEL, Block, DataError

TOO_MANY_LEVELS = "too many levels in category "  # and its position. The driver words this anew.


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
    """Rows as they were read: `x` holds their numbers alone."""

    categories: tuple[Coded, ...] = ()

    def take(self, rows: slice | Array) -> Self:
        own = tuple(replace(coded, codes=coded.codes[rows]) for coded in self.categories)
        return replace(super().take(rows), categories=own)


@dataclass(frozen=True)
class LevelWeights:
    """One category's levels and their weights. Parts are added up when they outgrow the first."""

    position: int
    limit: int
    parts: tuple[tuple[pa.Array, Array], ...]

    @staticmethod
    def of_block(block: RawBlock, limits: tuple[int, ...]) -> list[LevelWeights]:
        tallies = []
        for at, coded in enumerate(block.categories):
            assert coded.names is not None
            weights = np.bincount(coded.codes, block.w, len(coded.hashes))
            used = np.flatnonzero(weights)
            tallies.append(
                LevelWeights(at, limits[at], ((coded.names.take(used), weights[used]),)).added()
            )
        return tallies

    @staticmethod
    def merge_all(left: list[LevelWeights], right: list[LevelWeights]) -> list[LevelWeights]:
        merged = [replace(a, parts=a.parts + b.parts) for a, b in zip(left, right, strict=True)]
        return [tally.added() if tally._is_due else tally for tally in merged]

    def added(self) -> LevelWeights:
        """In one part. Too many levels are refused."""
        names, weights = self.parts[0]
        if len(self.parts) > 1:
            encoded = pa.concat_arrays([own for own, _ in self.parts]).dictionary_encode()
            each = np.concatenate([own for _, own in self.parts])
            names, weights = encoded.dictionary, np.bincount(encoded.indices.to_numpy(), each)
        if len(names) > self.limit:
            raise DataError(f"{TOO_MANY_LEVELS}{self.position}")
        return replace(self, parts=((names, weights),))

    def by_name(self) -> dict[str, float]:
        names, weights = self.added().parts[0]
        return dict(zip(names.to_pylist(), weights.tolist(), strict=True))

    @property
    def _is_due(self) -> bool:
        return sum(len(names) for names, _ in self.parts) >= 2 * len(self.parts[0][0])


@dataclass(frozen=True)
class Lookup:
    """From a level's hash to its code in the encoding."""

    hashes: Array  # in order
    codes: Array
    name: str

    @staticmethod
    def of(levels: tuple[str, ...], name: str) -> Lookup:
        hashes = hashes_of(pa.array(levels, pa.string()))
        order = np.argsort(hashes).astype(np.int32)
        return Lookup(hashes[order], order, name)

    def __call__(self, coded: Coded) -> Array:
        at = np.minimum(np.searchsorted(self.hashes, coded.hashes), len(self.hashes) - 1)
        codes = np.where(self.hashes[at] == coded.hashes, self.codes[at], -1)[coded.codes]
        if codes.min() < 0:
            raise DataError(
                f"Column {self.name!r} has a level that was not seen when its levels were found. "
                "Filter such rows out or, if the rows change between reads, write them out first."
            )
        return np.asarray(codes)


@dataclass(frozen=True)
class Encoder:
    """From a raw block to one with the model's columns."""

    columns: ColumnMaker
    lookups: tuple[Lookup, ...]
    uses: tuple[int | str, ...]  # of each category: a variable's index, RESPONSE or LEVEL

    @staticmethod
    def of(encoding: Encoding) -> Encoder:
        own = encoding.categories()
        lookups = tuple(Lookup.of(variable.levels, variable.name) for variable in own.values())
        return Encoder(ColumnMaker.of(encoding), lookups, tuple(own))

    def codes(self, block: RawBlock) -> dict[int | str, Array]:
        own = zip(self.uses, self.lookups, block.categories, strict=True)
        return {use: lookup(coded) for use, lookup, coded in own}

    def __call__(self, block: RawBlock) -> Block:
        codes = self.codes(block)
        y = codes[RESPONSE].astype(float) if RESPONSE in codes else block.y
        keys = {**block.keys, LEVEL: codes[LEVEL]} if LEVEL in codes else block.keys
        x = self.columns(block.x, codes)  # type: ignore[arg-type]
        return Block(x, y, block.w, block.offset, keys, block.partition, block.index)
