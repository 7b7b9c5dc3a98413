"""The parts of a linear predictor as arrays of short partial sums.

The JVM compiles no method longer than 8 KB, and runs a longer one thirty times slower. Spark fuses
neighbouring steps, such as a VectorAssembler and a long sum, into one method. A `zip_with` keeps a
projection out of that fusion, and there Spark spreads an array's elements over several methods.
So a sum is built as an array of short partial sums, beside a `zip_with`.

One short sum is faster left in the fusion, with each partial sum in a method of its own.
"""

import itertools
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np

from ...model.expressions import double, is_finite
from ...numerics.linalg.matrices import Array
from .. import sql
from .layers import Layers, is_large

MOST_WRITTEN_TERMS = 512  # past which several predictors share one loop
TERMS_PER_METHOD = 16


@dataclass(frozen=True)
class Pieces:
    """An array column with `count` partial sums for each predictor in turn."""

    name: str
    count: int

    def total(self, predictor: str) -> str:
        first = "" if predictor == "0" else f"{predictor} * {self.count} + "
        return sql.total([f"get({self.name}, {first}{at})" for at in range(self.count)])


@dataclass(frozen=True)
class Summand:
    """A coefficient, which the codes of a row's levels may choose, times some of its numbers."""

    effects: Array  # with an axis for each code, and the predictors last
    codes: Sequence[str] = ()
    numbers: Sequence[str] = ()

    @property
    def index(self) -> str:
        """Of the first predictor's effect, among the flat `effects`."""
        strides = [int(np.prod(self.effects.shape[axis + 1 :])) for axis in range(len(self.codes))]
        return " + ".join(["0", *map("{} * {}".format, self.codes, strides, strict=False)])


def scalar_pieces(
    layers: Layers, summands: list[Summand], checks: dict[str, str], strict: bool, fused: bool
) -> Pieces:
    """`checks` has the message for each SQL value that, if `strict`, must be finite."""
    predictors = summands[0].effects.shape[-1]
    is_looped = predictors > 1 and predictors * len(summands) > MOST_WRITTEN_TERMS
    places = _places(layers, {at: own for at, own in enumerate(summands) if own.codes or is_looped})

    def terms(predictor: int | str) -> Iterable[str]:
        for at, own in enumerate(summands):
            if at in places:
                table, start = places[at]
                effect = f"get({table}, {start} + {predictor})"
            else:
                effect = double(float(own.effects[int(predictor)]))
            yield " * ".join([*own.numbers, effect])

    guards, checked = [], list(checks.items())
    for start in range(0, len(checked), TERMS_PER_METHOD):
        own, messages = zip(*checked[start : start + TERMS_PER_METHOD], strict=True)
        # Only a bad row gets as far as the lambda, which finds the column to name.
        check = f"if({is_finite('a')}, 0, {'raise_error({b})' if strict else '0'})"
        search = _pairs(sql.array(own), sql.array(map(sql.text, messages)), check, fused)
        guards.append(f"if({is_finite(sql.total(own))}, 0D, double(size({search})))")
    if is_looped:
        loop = f"transform(sequence(0, {predictors - 1}), k -> {sql.total(list(terms('k')))})"
        return Pieces(layers.add([f"concat({loop}, {sql.array([*guards, '0D'])})"])[0], 1)
    pieces = [piece for k in range(predictors) for piece in _short_sums(list(terms(k)))]
    return Pieces(layers.add([_in_methods(pieces + guards, fused)])[0], len(pieces) // predictors)


def _places(layers: Layers, summands: dict[int, Summand]) -> dict[int, tuple[str, str]]:
    """For each summand, the array that holds a row's effects, and where in it they begin."""
    small = {at: own for at, own in summands.items() if not is_large(own.effects.size)}
    tables = layers.add([sql.literal(own.effects.ravel()) for own in small.values()])
    places = {at: (table, small[at].index) for at, table in zip(small, tables, strict=True)}

    large = {at: own for at, own in summands.items() if at not in small}
    rows = [
        layers.taken(own.effects.ravel(), own.index, own.effects.shape[-1])
        for own in large.values()
    ]
    # Once, since in a loop that Spark interprets, a slice would copy all the effects.
    names = layers.add_once(*rows) if rows else []
    return places | {at: (name, "0") for at, name in zip(large, names, strict=True)}


def _pairs(first: str, second: str, body: str, fused: bool) -> str:
    """The array of `body` for each element `a` of `first`, and its match `{b}` in `second`."""
    if fused:
        return f"transform({first}, (a, at) -> {body.format(b=f'get({second}, at)')})"
    return f"zip_with({first}, {second}, (a, b) -> {body.format(b='b')})"


def _in_methods(pieces: list[str], fused: bool) -> str:
    return sql.array(map(sql.in_own_method, pieces) if fused else pieces)


def _short_sums(terms: list[str]) -> list[str]:
    return [sql.total(some) for some in itertools.batched(terms, TERMS_PER_METHOD, strict=False)]
