"""Average marginal effects over a block of rows, and their gradients for the delta method."""

import functools
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
lazy from scipy import special

from ..numerics.families.family import Family
from ..numerics.linalg.matrices import Array, Matrix, column_sums, dense, unmixed
from ..numerics.rows import Block, DataError
from .columns import ColumnMaker
from .encoding import Encoding, made_unique
from .expressions import NA, ZERO, Expression, call, has_gap, ifelse, number, total
from .operations import STEPS, derivative
from .predictor import EDGE, Predictor
from .variables import FLAG_LEVELS, MISSING, NUMBER, OWN_LEVELS, Variable

NUDGE = 1e-5  # of a predictor, for the mean's second derivative. Only errors rest on that.

type Codes = Mapping[Any, Array]


class Slope(NamedTuple):
    """A column's effect. Its parts are places among a row's numbers."""

    variables: list[tuple[int, int]]  # each that it is in, and that one's derivative
    offset: int | None  # the derivative of the offset, if it is in that too
    gap: int | None  # whether the row has no value of it, and so no slope, if gaps are filled


class Change(NamedTuple):
    """The effects of a category, or of a condition, from its first level to each other one."""

    category: int | None
    # At each level, the numbers that it stands inside, and where their values then stand.
    levels: list[dict[int, int]]


@dataclass(frozen=True)
class Effects:
    """The effects that an encoding has, in the order of these fields."""

    slopes: list[Slope]
    slots: list[int]  # the model's columns that come from vectors
    changes: list[Change]
    maker: ColumnMaker
    family: Family
    coefficients: Array  # (c, 1 + p), for several classes against the first

    def sums(self, block: Block, codes: Codes) -> tuple[Array, Array, Array]:
        """Each effect's weight, the (effects, means) weighted sums, and their
        (effects, means, c, 1 + p) gradients. `block` has the rows' numbers."""
        columns = replace(block, x=self.maker(block.x, codes))
        eta, block = columns.predictors(self.coefficients), replace(block, x=unmixed(block.x))
        low, high = self.family.predictor_range
        if eta.min() < low - EDGE or eta.max() > high + EDGE:
            raise DataError("Some rows have a mean that the family cannot have. Filter them out.")
        found = [*self._slopes(block, codes, columns.x, eta), *self._changes(block, codes, eta)]
        weights = np.full(len(found), block.w.sum())
        for at, slope in enumerate(self.slopes):
            if slope.gap is not None:
                weights[at] = block.w @ (1 - dense(block.x[:, [slope.gap]])[:, 0])
        return weights, np.array([v for v, _ in found]), np.array([g for _, g in found])

    def _slopes(
        self, block: Block, codes: Codes, x: Matrix, eta: Array
    ) -> Iterator[tuple[Array, Array]]:
        w = block.w[:, None, None]
        first, second = w * self._response(eta)[1], w[..., None] * self._second_derivatives(eta)
        for variables, offset, _ in self.slopes:
            # By the product rule, each variable in turn gives way to its derivative.
            parts = [
                self.maker.split([place])[0](_replaced(block.x, {place: slope}), codes)
                for place, slope in variables
            ]
            change = sum(part @ self.coefficients[:, 1:].T for part in parts)
            if offset is not None:
                change = change + dense(block.x[:, [offset]])
            gradient = _sums(x, np.einsum("imcd,ic->imd", second, change))
            gradient[..., 1:] += sum(_sums(part, first)[..., 1:] for part in parts)
            yield np.einsum("imc,ic->m", first, change), gradient
        if self.slots:
            summed, bent = first.sum(axis=0), _sums(x, second)
            for slot in self.slots:
                slope = self.coefficients[:, 1 + slot]
                gradient = np.einsum("mcdp,c->mdp", bent, slope)
                gradient[:, :, 1 + slot] += summed
                yield summed @ slope, gradient

    def _changes(self, block: Block, codes: Codes, eta: Array) -> Iterator[tuple[Array, Array]]:
        slopes = self.coefficients[:, 1:].T
        for category, levels in self.changes:
            changing, steady = self.maker.split(levels[0], category)
            rest, of_the_rest = steady(block.x, codes), eta - changing(block.x, codes) @ slopes
            sums = []
            for code, places in enumerate(levels):
                held: Codes = {**codes, category: np.full(len(eta), code)}
                part = changing(_replaced(block.x, places), held)
                means, first = self._response(of_the_rest + part @ slopes)
                gradient = _sums(rest, first := first * block.w[:, None, None])
                gradient[..., 1:] += _sums(part, first)[..., 1:]
                sums.append((block.w @ means, gradient))
            yield from ((means - sums[0][0], gradient - sums[0][1]) for means, gradient in sums[1:])

    def _response(self, eta: Array) -> tuple[Array, Array]:
        """The (rows, m) means or probabilities, and their (rows, m, c) derivatives."""
        if self.family.predictors == 1:
            return self.family.link.mean(eta), self.family.link.slope(eta)[:, :, None]
        shares = special.softmax(np.column_stack([np.zeros(len(eta)), eta]), axis=1)
        return shares, shares[:, :, None] * (np.eye(shares.shape[1])[:, 1:] - shares[:, None, 1:])

    def _second_derivatives(self, eta: Array) -> Array:
        """(rows, m, c, c), by central differences."""
        is_absolute = self.family.link.is_logarithmic | (eta == 0)
        size, bent = NUDGE * np.where(is_absolute, 1, np.abs(eta)), []
        for unit in np.eye(eta.shape[1]):
            up, down = (self._response(eta + sign * size * unit)[1] for sign in (1, -1))
            bent.append((up - down) / (2 * size @ unit)[:, None, None])
        return np.stack(bent, axis=-1)


def effects_of(
    predictor: Predictor, encoding: Encoding, coefficients: Array
) -> tuple[Effects, Encoding, list[str]]:
    """The effects, the encoding with the further numbers that they need, and their names.

    `encoding` is the predictor's, or one with more levels. The `coefficients` are for that.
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

    by_quantity: dict[Expression, list[tuple[int, int]]] = {}
    inside: dict[Expression, list[int]] = {category: [] for category in coded}  # some numbers
    for place, variable in numbers.items():
        for quantity in _quantities(variable.expression):
            if quantity in coded:
                inside[quantity].append(place)
            elif (slope := derivative(variable.expression, quantity)) != ZERO:
                part = place, added(f"the slope of {variable.name}", slope)
                by_quantity.setdefault(quantity, []).append(part)
        for node in dict.fromkeys(variable.expression.nodes(lambda node: node.is_condition)):
            is_switch = node.is_condition and not variable.is_indicator
            if is_switch and not any(quantity in coded for quantity in _quantities(node)):
                inside.setdefault(node, []).append(place)

    slopes, names = [], [*map(str, by_quantity)]
    for quantity, parts in by_quantity.items():
        slope = derivative(total(predictor.offsets), quantity)
        offset = None if slope == ZERO else added("the offset's slope", slope)
        slopes.append(
            Slope(parts, offset, added("a gap", has_gap(quantity)) if encoding.imputes else None)
        )
    if slots := predictor.encoding.slots():
        names += np.take(predictor.encoding.names()[1:], slots).tolist()
    changes = []
    for switch, holders in inside.items():
        at = coded.get(switch)
        if at is None and all(quantity in by_quantity for quantity in _quantities(switch)):
            continue  # it only bends the slopes, as in I((x - 5) * (x > 5))
        levels = [
            {p: added(numbers[p].name, _at(numbers[p].expression, switch, level)) for p in holders}
            for level in (FLAG_LEVELS if at is None else variables[at].levels)
        ]
        changes.append(Change(at, levels))
        names += [f"I({switch})"] if at is None else variables[at].column_names(contrast=True)

    extended = replace(encoding, variables=(*encoding.variables, *further))
    maker, family = ColumnMaker.of(extended), predictor.fit.family
    effects = Effects(slopes, encoding.slots(), changes, maker, family, coefficients)
    return effects, extended, made_unique(names)


def _quantities(expression: Expression) -> list[Expression]:
    """What it may have a slope in: columns, and steps of them such as year(day)."""
    nodes = expression.nodes(lambda node: node.kind in STEPS)
    return [*dict.fromkeys(node for node in nodes if node.is_column or node.kind in STEPS)]


def _at(expression: Expression, switch: Expression, level: str) -> Expression:
    """With a column, or a condition, held at one of its levels."""

    def in_a_gap(node: Expression) -> Expression | None:
        if node.kind == "fill" and switch in node.nodes():
            value = node.arguments[0].replaced(in_a_gap)
            return ifelse(call("is.na", value), node.arguments[1], value)
        return NA if node == switch or (node.compared_text and switch in node.arguments) else None

    def held(node: Expression) -> Expression | None:
        if (compared := node.compared_text) and switch in node.arguments:
            return number((compared[1] == level) == (node.kind == "=="))
        if node == call("is.na", switch):
            return ZERO
        return number(float(level)) if node == switch and level not in OWN_LEVELS else None

    return expression.replaced(in_a_gap if level == MISSING else held)


def _replaced(numbers: Matrix, places: Mapping[int, int]) -> Matrix:
    """With the numbers at some places taken from others."""
    return numbers[:, [places.get(at, at) for at in range(numbers.shape[1])]] if places else numbers


def _sums(x: Matrix, factors: Array) -> Array:
    """The sums of [1, x] times factors with any axes after the rows'. The columns come last."""
    return column_sums(x, factors.reshape(len(factors), -1)).reshape(*factors.shape[1:], -1)
