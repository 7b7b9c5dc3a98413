"""Categories on a worker: coded within each block, tallied for the driver, and then looked up.

A block names its levels by 64-bit hashes, so that no later pass handles text.
"""

import functools
import itertools
import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import pandas as pd
import pyarrow as pa

from ...model.columns import ColumnMaker
from ...model.curves import Curve
from ...model.encoding import RESPONSE, Encoding
from ...numerics.linalg.matrices import Array, Matrix, beside, dense, unmixed
from ...numerics.rows import LEVEL, Block, DataError
from .layout import Layout

MIXER = np.uint64(0x9E3779B97F4A7C15)  # makes one hash of several
TOO_MANY_LEVELS = "too many levels in category "  # and its position. The driver words this anew.


class TooManyLevels(DataError):
    def __init__(self, position: int) -> None:
        super().__init__(f"{TOO_MANY_LEVELS}{position}")
        self.position = position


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
        categories = tuple(replace(coded, codes=coded.codes[rows]) for coded in self.categories)
        return replace(super().take(rows), categories=categories)


@dataclass(frozen=True)
class LevelWeights:
    """One category's levels and their weights. Parts are added up when they outgrow the first."""

    position: int
    limit: int
    parts: tuple[tuple[pa.Array, Array], ...]

    @staticmethod
    def of(position: int, coded: Coded, w: Array, limit: int) -> LevelWeights:
        assert coded.names is not None
        weights = np.bincount(coded.codes, w, len(coded.hashes))
        used = np.flatnonzero(weights)
        return LevelWeights(position, limit, ((coded.names.take(used), weights[used]),)).added()

    def merge(self, other: LevelWeights) -> LevelWeights:
        both = replace(self, parts=self.parts + other.parts)
        return both.added() if both._is_due else both

    def added(self) -> LevelWeights:
        """In one part. Too many levels are refused."""
        names, weights = self.parts[0]
        if len(self.parts) > 1:
            some_names, some_weights = zip(*self.parts, strict=True)
            encoded = pa.concat_arrays(some_names).dictionary_encode()
            each = np.concatenate(some_weights)
            names, weights = encoded.dictionary, np.bincount(encoded.indices.to_numpy(), each)
        if len(names) > self.limit:
            raise TooManyLevels(self.position)
        return replace(self, parts=((names, weights),))

    def by_name(self) -> dict[str, float]:
        names, weights = self.added().parts[0]
        return dict(zip(names.to_pylist(), weights.tolist(), strict=True))

    @property
    def _is_due(self) -> bool:
        return sum(len(names) for names, _ in self.parts) >= 2 * len(self.parts[0][0])


@dataclass(frozen=True)
class LevelTally:
    """What a formula learns: levels, their combinations in crossings, and each curve's tally."""

    weights: tuple[LevelWeights, ...] = ()
    cells: tuple[Array, ...] = ()  # as hashes
    most_cells: int = 0  # that are listed. A model with more is refused for its width.
    curves: tuple[Any, ...] = ()

    @staticmethod
    def of(block: RawBlock, layout: Layout) -> LevelTally:
        weights = tuple(
            LevelWeights.of(at, coded, block.w, layout.most_levels[at])
            for at, coded in enumerate(block.categories)
        )
        crossed = ([block.categories[at] for at in crossing] for crossing in layout.crossings)
        cells = (pd.unique(_mixed(c.hashes[c.codes] for c in coded)) for coded in crossed)
        counts = block.w if layout.frequencies else np.ones(len(block.w))
        inputs = zip(layout.curves, _last_columns(block, len(layout.curves)), strict=True)
        curves = tuple(curve.tally(x, counts) for curve, x in inputs)
        return LevelTally(weights, tuple(cells), 2 * layout.limits.width, curves)

    @staticmethod
    def of_model(encoding: Encoding, weight: float, layout: Layout) -> LevelTally:
        """That of the rows, of this total `weight`, which gave a model its levels."""
        weights = tuple(
            LevelWeights(at, layout.most_levels[at], ((pa.array(v.levels), v.shares * weight),))
            for at, v in enumerate(encoding.categories().values())
        )
        cells = (
            np.delete(_all_cells(encoding, crossing), encoding.empty_cells.get(crossing, []))
            for crossing in encoding.crossings()
        )
        return LevelTally(weights, tuple(cells), 2 * layout.limits.width)

    def merge(self, other: LevelTally) -> LevelTally:
        weights = map(LevelWeights.merge, self.weights, other.weights, strict=True)
        cells = map(np.union1d, self.cells, other.cells, strict=True)
        curves = tuple(a.merge(b) for a, b in zip(self.curves, other.curves, strict=True))
        listed = tuple(some[: self.most_cells] for some in cells)
        return LevelTally(tuple(weights), listed, self.most_cells, curves)

    def applied_to(
        self, declared: Encoding, references: Mapping[str, Any], keeps_every_level: bool
    ) -> Encoding:
        """The encoding with all that it had to learn."""
        each = zip(declared.categories().items(), self.weights, strict=True)
        found = {use: v.with_levels(w.by_name(), references.get(v.name)) for (use, v), w in each}
        encoding = declared.with_contrasts(keeps_every_level, references).with_categories(found)
        if declared.curves:
            pairs = zip(declared.curves, self.curves, strict=True)
            encoding = encoding.with_parameters([*c.parameters(tally) for c, tally in pairs])
        empty_cells = {
            crossing: np.flatnonzero(~np.isin(_all_cells(encoding, crossing), seen))
            for crossing, seen in zip(encoding.crossings(), self.cells, strict=True)
            if math.prod(len(encoding.variables[at].levels) for at in crossing) <= self.most_cells
        }
        return replace(encoding, empty_cells={c: at for c, at in empty_cells.items() if len(at)})


def _last_columns(block: Block, count: int) -> Array:
    """(count, rows)."""
    return dense(unmixed(block.x)[:, -count:]).T if count else np.zeros((0, 0))


def _all_cells(encoding: Encoding, crossing: tuple[int, ...]) -> Array:
    levels = (pa.array(encoding.variables[at].levels, pa.string()) for at in crossing)
    return _mixed(np.ix_(*map(hashes_of, levels))).ravel()


def _mixed(hashes: Iterable[Array]) -> Array:
    return functools.reduce(lambda mixed, more: mixed * MIXER + more, hashes)


@dataclass(frozen=True)
class Lookup:
    """From a level's hash to its code in the encoding."""

    hashes: Array  # in order
    codes: Array
    name: str
    unseen_code: int  # or -1 to refuse a level that was not seen

    @staticmethod
    def of(levels: tuple[str, ...], name: str, unseen_code: int) -> Lookup:
        hashes = hashes_of(pa.array(levels, pa.string()))
        order = np.argsort(hashes).astype(np.int32)
        return Lookup(hashes[order], order, name, unseen_code)

    def __call__(self, coded: Coded) -> Array:
        at = np.minimum(np.searchsorted(self.hashes, coded.hashes), len(self.hashes) - 1)
        is_known = self.hashes[at] == coded.hashes
        codes = np.where(is_known, self.codes[at], self.unseen_code)[coded.codes]
        if codes.min() < 0:
            raise DataError(
                f"Column {self.name!r} has a level that was not seen when its levels were found. "
                'Set unseenLevels="average" on a model or, if the rows of a fit change between '
                "reads, write them out first."
            )
        return np.asarray(codes)


@dataclass(frozen=True)
class Encoder:
    """From a raw block to one with the model's columns."""

    columns: ColumnMaker
    lookups: tuple[Lookup, ...]
    uses: tuple[int | str, ...]  # of each category: a variable's index, RESPONSE or LEVEL
    curves: tuple[Curve, ...]
    parameters: tuple[float, ...]

    @staticmethod
    def of(encoding: Encoding, last_is_unseen: bool = False) -> Encoder:
        """With `last_is_unseen`, each category's last level stands for all that it lacks."""
        categories = encoding.categories()
        lookups = tuple(
            Lookup.of(v.levels, v.name, len(v.levels) - 1 if last_is_unseen else -1)
            for v in categories.values()
        )
        curves = encoding.curves, encoding.parameters
        return Encoder(ColumnMaker.of(encoding), lookups, tuple(categories), *curves)

    def codes(self, block: RawBlock) -> dict[int | str, Array]:
        each = zip(self.uses, self.lookups, block.categories, strict=True)
        return {use: lookup(coded) for use, lookup, coded in each}

    def __call__(self, block: RawBlock) -> Block:
        codes = self.codes(block)
        y = codes[RESPONSE].astype(float) if RESPONSE in codes else block.y
        keys = {**block.keys, LEVEL: codes[LEVEL]} if LEVEL in codes else block.keys
        x = self.columns(self._bent(block) if self.curves else block.x, codes)  # type: ignore[arg-type]
        return Block(x, y, block.w, block.offset, keys, block.partition, block.index)

    def _bent(self, block: RawBlock) -> Matrix:
        """The numbers, with the curves' columns in place of their inputs."""
        count, parameters, columns = len(self.curves), iter(self.parameters), []
        for curve, x in zip(self.curves, _last_columns(block, count), strict=True):
            with np.errstate(all="ignore"):
                columns += curve.columns(x, [*itertools.islice(parameters, curve.parameter_count)])
        return beside([unmixed(block.x)[:, :-count], np.column_stack(columns)])
