"""The parts of a linear predictor as arrays of short partial sums.

The JVM compiles no method longer than 8 KB, and runs a longer one thirty times slower. Spark fuses
neighbouring steps, such as a VectorAssembler and a long sum, into one method. A `zip_with` keeps a
projection out of that fusion, and there Spark spreads an array's elements over several methods.
So a sum is built as an array of short partial sums, beside a `zip_with`.

One short sum is faster left in the fusion, with each partial sum in a method of its own.
"""

import itertools
import math
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from ...numerics.linalg.matrices import Array
from ..sql import Sql, in_own_method, is_finite, literal, sql, total
from .layers import Layers, is_large

MOST_WRITTEN_TERMS = 512  # past which several predictors share one loop
TERMS_PER_METHOD = 16


class Summand(NamedTuple):
    """A coefficient, which the codes of a row's levels may choose, times some of its numbers."""

    effects: Array  # with an axis for each code, and the predictors last
    codes: Sequence[Sql] = ()
    numbers: Sequence[Sql] = ()


def flat_index(shape: Sequence[int], codes: Sequence[Sql]) -> Sql:
    """Of the first item with these codes on an array's leading axes."""
    steps = (sql(t"{code} * {math.prod(shape[axis + 1 :])}") for axis, code in enumerate(codes))
    return Sql(" + ".join(["0", *steps]))


def scalar_sum(
    layers: Layers, summands: list[Summand], checks: dict[Sql, str], strict: bool, fused: bool
) -> Sql:
    """The sum for the only predictor, or for predictor `k` of several.

    `checks` has the message for each value that, if `strict`, must be finite.
    """
    predictors = summands[0].effects.shape[-1]
    is_looped = predictors > 1 and predictors * len(summands) > MOST_WRITTEN_TERMS
    places = _places(layers, {at: s for at, s in enumerate(summands) if s.codes or is_looped})

    def terms(predictor: int | Sql) -> Iterable[Sql]:
        for at, (effects, _, numbers) in enumerate(summands):
            if at in places:
                effect = sql(t"get({places[at][0]}, {places[at][1]} + {predictor})")
            else:
                effect = sql(t"{effects[int(predictor)]}")
            yield Sql(" * ".join([*numbers, effect]))

    guards = [_guard(dict(some), strict, fused) for some in _in_methods(checks.items())]
    if is_looped:
        loop = sql(t"transform(sequence(0, {predictors - 1}), k -> {total([*terms(Sql('k'))])})")
        (name,), count = layers.add([sql(t"concat({loop}, array({[*guards, 0.0]}))")]), 1
    else:
        sums = [total(some) for k in range(predictors) for some in _in_methods(terms(k))]
        pieces = [*map(in_own_method, sums + guards)] if fused else sums + guards
        (name,), count = layers.add([sql(t"array({pieces})")]), len(sums) // predictors
    first = sql(t"k * {count} + ") if predictors > 1 else Sql()
    return total([sql(t"get({name}, {first}{at})") for at in range(count)])


def _guard(checks: dict[Sql, str], strict: bool, fused: bool) -> Sql:
    """Zero. Only a bad row gets as far as its lambda, which finds the column to name."""
    values, messages = sql(t"array({[*checks]})"), sql(t"array({checks.values()})")
    message = sql(t"get({messages}, at)") if fused else Sql("message")
    otherwise = sql(t"raise_error({message})") if strict else 0
    check = sql(t"if({is_finite(Sql('a'))}, 0, {otherwise})")
    if fused:
        search = sql(t"transform({values}, (a, at) -> {check})")
    else:
        search = sql(t"zip_with({values}, {messages}, (a, message) -> {check})")
    return sql(t"if({is_finite(total([*checks]))}, 0D, double(size({search})))")


def _places(layers: Layers, summands: dict[int, Summand]) -> dict[int, tuple[Sql, Sql]]:
    """For each summand, the array that holds a row's effects, and where in it they begin."""
    starts = {at: flat_index(s.effects.shape, s.codes) for at, s in summands.items()}
    small = {at: s.effects for at, s in summands.items() if not is_large(s.effects.size)}
    tables = layers.add([literal(effects.ravel()) for effects in small.values()])
    places = {at: (table, starts[at]) for at, table in zip(small, tables, strict=True)}
    large = {at: s.effects for at, s in summands.items() if at not in small}
    rows = [
        layers.taken(effects.ravel(), starts[at], effects.shape[-1])
        for at, effects in large.items()
    ]
    # Once, since in a loop that Spark interprets, a slice would copy all the effects.
    names = layers.add_once(*rows) if rows else []
    return places | {at: (name, Sql("0")) for at, name in zip(large, names, strict=True)}


def _in_methods[T](items: Iterable[T]) -> Iterable[tuple[T, ...]]:
    return itertools.batched(items, TERMS_PER_METHOD, strict=False)
