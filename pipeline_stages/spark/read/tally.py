"""The first pass of a formula: all that it has to learn, as a value that merges."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pyarrow as pa

from ...model.curves import Sample
from ...model.encoding import Encoding
from ...model.learning import CurveTally, Levels, learnt_encoding
from ...model.operations import evaluate
from ...model.roles import Roles
from ...numerics.linalg.histogram import Histogram
from ...numerics.linalg.matrices import Array
from ...numerics.rows import DataError
from .blocks import Coded, RawBlock
from .layout import Layout

TOO_MANY_LEVELS = "too many levels in category "  # and its position. The driver words this anew.

type Reduce = Callable[[Callable[[RawBlock], Any], Callable[[Any, Any], Any]], Any]  # one pass


class TooManyLevels(DataError):
    def __init__(self, position: int) -> None:
        super().__init__(f"{TOO_MANY_LEVELS}{position}")
        self.position = position


@dataclass(frozen=True)
class LevelTally:
    """One category's levels. Parts are added up when they outgrow the first."""

    position: int
    limit: int
    parts: tuple[tuple[pa.Array, Array], ...]  # levels, and their (2, levels) rows and weights

    @staticmethod
    def of(position: int, coded: Coded, counts: Array, w: Array, limit: int) -> LevelTally:
        assert coded.names is not None
        sums = _sums_by_code(coded.codes, counts, w)
        used = np.flatnonzero(sums[0])
        return LevelTally(position, limit, ((coded.names.take(used), sums[:, used]),)).added()

    def merge(self, other: LevelTally) -> LevelTally:
        both = replace(self, parts=self.parts + other.parts)
        return both.added() if both._is_due else both

    def added(self) -> LevelTally:
        """In one part. Too many levels are refused."""
        names, sums = self.parts[0]
        if len(self.parts) > 1:
            some_names, some_sums = zip(*self.parts, strict=True)
            encoded = pa.concat_arrays(some_names).dictionary_encode()
            codes = encoded.indices.to_numpy()
            names, sums = encoded.dictionary, _sums_by_code(codes, *np.hstack(some_sums))
        if len(names) > self.limit:
            raise TooManyLevels(self.position)
        return replace(self, parts=((names, sums),))

    def by_name(self) -> Levels:
        names, sums = self.added().parts[0]
        levels = names.to_pylist()
        return Levels(*(dict(zip(levels, values, strict=True)) for values in sums.tolist()))

    @property
    def _is_due(self) -> bool:
        return sum(len(names) for names, _ in self.parts) >= 2 * len(self.parts[0][0])


@dataclass(frozen=True)
class FormulaTally:
    levels: tuple[LevelTally, ...] = ()
    curves: tuple[CurveTally, ...] = ()

    @staticmethod
    def of(block: RawBlock, layout: Layout) -> FormulaTally:
        counts = _counts(block, layout)
        levels = tuple(
            LevelTally.of(at, coded, counts, block.w, layout.most_levels[at])
            for at, coded in enumerate(block.categories)
        )
        return FormulaTally(
            levels, tuple(map(CurveTally.of, layout.curves, _samples(block, layout), strict=True))
        )

    def merge(self, other: FormulaTally) -> FormulaTally:
        return FormulaTally(_merged(self.levels, other.levels), _merged(self.curves, other.curves))

    def refined(self, layout: Layout, reduce: Reduce) -> FormulaTally:
        """With more passes if many values crowd around a quantile, as times can."""
        crowded = {
            at: buckets
            for at, (curve, tally) in enumerate(zip(layout.curves, self.curves, strict=True))
            if tally.count and len(buckets := curve.crowded(tally.of_values))
        }
        if not crowded:
            return self
        coarse = {at: self.curves[at].of_values for at in crowded}
        ranges = {at: (coarse[at].low[some], coarse[at].high[some]) for at, some in crowded.items()}

        def of(block: RawBlock) -> tuple[Histogram, ...]:
            samples = _samples(block, layout)
            inside = (samples[at].where(_is_within(samples[at].x, *ranges[at])) for at in ranges)
            return tuple(Histogram.of(*sample) for sample in inside)

        curves = [*self.curves]
        for (at, buckets), finer in zip(crowded.items(), reduce(of, _merged), strict=True):
            curves[at] = replace(curves[at], of_values=coarse[at].with_finer(buckets, finer))
        return replace(self, curves=tuple(curves)).refined(layout, reduce)

    def applied_to(self, declared: Encoding, roles: Roles, earlier_weight: float = 0.0) -> Encoding:
        levels = [tally.by_name() for tally in self.levels]
        return learnt_encoding(declared, levels, self.curves, roles, earlier_weight)


def _counts(block: RawBlock, layout: Layout) -> Array:
    return block.w if layout.frequencies else np.ones(len(block.w))


def _samples(block: RawBlock, layout: Layout) -> list[Sample]:
    if not layout.curves:
        return []
    inputs, counts = block.last_numbers(layout.curve_inputs), _counts(block, layout)
    return [Sample(evaluate(curve.x, inputs), counts, block.w) for curve in layout.curves]


def _sums_by_code(codes: Array, *summands: Array) -> Array:
    return np.array([np.bincount(codes, summand) for summand in summands])


def _merged(left: tuple[Any, ...], right: tuple[Any, ...]) -> tuple[Any, ...]:
    return tuple(a.merge(b) for a, b in zip(left, right, strict=True))


def _is_within(x: Array, lows: Array, highs: Array) -> Array:
    """Of any of some sorted ranges."""
    return np.asarray(np.searchsorted(lows, x, "right") > np.searchsorted(highs, x, "left"))
