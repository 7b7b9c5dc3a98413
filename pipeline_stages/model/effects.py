"""Average marginal effects over a block of rows, and their gradients for the delta method."""

import functools
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
from scipy import special

from ..numerics.families.family import Family
from ..numerics.linalg.matrices import Array, Matrix, column_sums, dense, unmixed
from ..numerics.rows import Block, DataError
from . import expressions
from .columns import ColumnMaker
from .encoding import Encoding, made_unique
from .expressions import ZERO, Expression, number
from .predictor import EDGE, Predictor
from .variables import FLAG_LEVELS, NUMBER, Variable

NUDGE = 1e-5  # of a predictor, for the mean's second derivative. Only errors rest on that.


class Slope(NamedTuple):
    """A column's effect. Its parts are places among a row's numbers."""

    variables: list[tuple[int, int]]  # each that it is in, and that one's derivative
    offset: int | None  # the derivative of the offset, if it is in that too


class Switch(NamedTuple):
    """The effects of a category, or of a condition, that stands inside some numbers."""

    sides: list[dict[int, int]]  # at each level, where those numbers' values stand instead
    variable: int | None  # the category itself, if there is one


@dataclass(frozen=True)
class Effects:
    """The effects that an encoding has, in the order of these fields."""

    slopes: list[Slope]
    slots: list[int]  # the model's columns that come from vectors
    levels: list[tuple[int, int]]  # each category's variable, and how many levels it has
    switches: list[Switch]
    maker: ColumnMaker
    family: Family
    coefficients: Array  # (c, 1 + p), for several classes against the first

    def sums(self, block: Block, codes: Mapping[Any, Array]) -> tuple[float, Array, Array]:
        """The weight, the (effects, means) weighted sums, and their (effects, means, c, 1 + p)
        gradients. `block` has the rows' numbers."""
        columns = replace(block, x=self.maker(block.x, codes))
        eta = columns.predictors(self.coefficients)
        low, high = self.family.predictor_range
        if eta.min() < low - EDGE or eta.max() > high + EDGE:
            raise DataError("Some rows have a mean that the family cannot have. Filter them out.")
        found = [
            *self._slopes(block, codes, columns.x, eta),
            *self._changes(block, codes, columns.x, eta),
            *self._switches(block, codes),
        ]
        return block.w.sum(), np.array([v for v, _ in found]), np.array([g for _, g in found])

    def _slopes(
        self, block: Block, codes: Mapping[Any, Array], x: Matrix, eta: Array
    ) -> Iterator[tuple[Array, Array]]:
        w, numbers = block.w[:, None, None], unmixed(block.x)
        first, second = w * self._response(eta)[1], w[..., None] * self._second_derivatives(eta)
        for variables, offset in self.slopes:
            # By the product rule, each variable in turn gives way to its derivative.
            parts = [
                self.maker.only(place=place)(_replaced(numbers, {place: derivative}), codes)
                for place, derivative in variables
            ]
            change = sum(part @ self.coefficients[:, 1:].T for part in parts)
            if offset is not None:
                change = change + dense(numbers[:, [offset]])
            gradient = _sums(x, np.einsum("imcd,ic->imd", second, change))
            gradient[..., 1:] += sum(_sums(part, first) for part in parts)[..., 1:]  # type: ignore[index]
            yield np.einsum("imc,ic->m", first, change), gradient
        if self.slots:
            total, bent = first.sum(axis=0), _sums(x, second)
            for slot in self.slots:
                slope = self.coefficients[:, 1 + slot]
                gradient = np.einsum("mcdp,c->mdp", bent, slope)
                gradient[:, :, 1 + slot] += total
                yield total @ slope, gradient

    def _changes(
        self, block: Block, codes: Mapping[Any, Array], x: Matrix, eta: Array
    ) -> Iterator[tuple[Array, Array]]:
        slopes = self.coefficients[:, 1:].T
        for variable, count in self.levels:
            maker, own = (
                self.maker.only(variable=variable),
                self.maker.without(variable)(block.x, codes),
            )
            others, reference = eta - maker(block.x, codes) @ slopes, None
            for level in range(count):
                part = maker(block.x, {**codes, variable: np.full(len(eta), level)})
                means, first = self._response(others + part @ slopes)
                first = first * block.w[:, None, None]
                gradient = _sums(own, first)
                gradient[..., 1:] += _sums(part, first)[..., 1:]
                if reference is None:
                    reference = block.w @ means, gradient
                else:
                    yield block.w @ means - reference[0], gradient - reference[1]

    def _switches(self, block: Block, codes: Mapping[Any, Array]) -> Iterator[tuple[Array, Array]]:
        for sides, variable in self.switches:
            sums = []
            for code, places in enumerate(sides):
                level = {} if variable is None else {variable: np.full(len(block.y), code)}
                x = self.maker(_replaced(unmixed(block.x), places), {**codes, **level})
                means, first = self._response(replace(block, x=x).predictors(self.coefficients))
                sums.append((block.w @ means, _sums(x, first * block.w[:, None, None])))
            yield from ((means - sums[0][0], slopes - sums[0][1]) for means, slopes in sums[1:])

    def _response(self, eta: Array) -> tuple[Array, Array]:
        """The (rows, m) means or probabilities, and their (rows, m, c) derivatives."""
        if self.family.predictors == 1:
            return self.family.link.mean(eta), self.family.link.slope(eta)[:, :, None]
        shares = special.softmax(np.column_stack([np.zeros(len(eta)), eta]), axis=1)
        return shares, shares[:, :, None] * (np.eye(shares.shape[1])[:, 1:] - shares[:, None, 1:])

    def _second_derivatives(self, eta: Array) -> Array:
        """(rows, m, c, c), by central differences."""
        size = NUDGE * (
            np.ones_like(eta) if self.family.link.is_logarithmic else np.abs(eta) + (eta == 0)
        )
        bent = []
        for unit in np.eye(eta.shape[1]):
            up, down = (self._response(eta + sign * size * unit)[1] for sign in (1, -1))
            bent.append((up - down) / (2 * size @ unit)[:, None, None])
        return np.stack(bent, axis=-1)


def effects_of(
    predictor: Predictor, encoding: Encoding, coefficients: Array
) -> tuple[Effects, Encoding, list[str]]:
    """The effects, the encoding with the further numbers that they need, and their names.

    `encoding` is the predictor's own, or one with more levels. The `coefficients` are for that.
    """
    variables = predictor.encoding.variables
    places = np.cumsum([0, *(0 if v.is_category else v.width for v in variables)]).tolist()
    numbers = {places[at]: v for at, v in enumerate(variables) if v.kind == NUMBER}
    coded = {v.expression: at for at, v in enumerate(variables) if v.is_category}
    further: list[Variable] = []

    @functools.cache
    def added(name: str, expression: Expression) -> int:
        further.append(Variable(name, expression, NUMBER))
        return int(places[-1]) + len(further) - 1

    by_column: dict[str, list[tuple[int, int]]] = {}
    conditions: dict[Expression, list[int]] = {}
    for place, variable in numbers.items():
        for name in expressions.columns(variable.expression):
            if expressions.column(name) in coded:
                conditions.setdefault(expressions.column(name), []).append(place)
            elif (slope := expressions.derivative(variable.expression, name)) != ZERO:
                derivative = added(f"the slope of {variable.name}", slope)
                by_column.setdefault(name, []).append((place, derivative))
        for condition in dict.fromkeys(expressions.conditions(variable.expression)):
            if not any(expressions.column(c) in coded for c in expressions.columns(condition)):
                conditions.setdefault(condition, []).append(place)

    slopes, offset = [], functools.reduce(lambda a, b: ("+", a, b), predictor.offsets, ZERO)
    for name, parts in by_column.items():
        slope = expressions.derivative(offset, name)
        slopes.append(Slope(parts, None if slope == ZERO else added("the offset's slope", slope)))

    switches, switch_names = [], []
    for condition, inside in conditions.items():
        at = coded.get(condition)
        if at is None and all(name in by_column for name in expressions.columns(condition)):
            continue  # it only bends the slopes, as in I((x - 5) * (x > 5))
        sides = [
            {
                place: added(numbers[place].name, _at(numbers[place].expression, condition, level))
                for place in inside
            }
            for level in (FLAG_LEVELS if at is None else variables[at].levels)
        ]
        switches.append(Switch(sides, at))
        written = [f"I({expressions.written(condition)})"]
        switch_names += written if at is None else variables[at].column_names(True)

    switched = {switch.variable for switch in switches}
    categories = {at: v for at, v in enumerate(variables) if v.is_category and at not in switched}
    levels = [(at, len(variable.levels)) for at, variable in categories.items()]
    slots, slot_names = encoding.slots(), []
    if slots:
        slot_names = np.take(predictor.encoding.names()[1:], predictor.encoding.slots()).tolist()
    level_names = [name for variable in categories.values() for name in variable.column_names(True)]
    extended = replace(encoding, variables=(*encoding.variables, *further))
    maker, family = ColumnMaker.of(extended), predictor.fit.family
    return (
        Effects(slopes, slots, levels, switches, maker, family, coefficients),
        extended,
        made_unique([*by_column, *slot_names, *level_names, *switch_names]),
    )


def _at(expression: Expression, category: Expression, level: str) -> Expression:
    """With a column, or a condition, held at one of its levels."""
    kind, *parts = expression
    if expression == category:
        return number(float(level))
    if expressions.compares_text(expression) and category in parts:
        return number((dict(parts)[expressions.TEXT] == level) == (kind == "=="))
    if kind not in expressions.OPERATIONS:
        return expression
    return kind, *(_at(part, category, level) for part in parts)


def _replaced(numbers: Matrix, places: Mapping[int, int]) -> Matrix:
    """With the numbers at some places taken from others."""
    return numbers[:, [places.get(place, place) for place in range(numbers.shape[1])]]


def _sums(x: Matrix, factors: Array) -> Array:
    """The sums of [1, x] times factors with any axes after the rows'. The columns come last."""
    return column_sums(x, factors.reshape(len(factors), -1)).reshape(*factors.shape[1:], -1)
