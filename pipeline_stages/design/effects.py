"""Average marginal effects over a block of rows, and their gradients for the delta method."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy import special

from ..numerics.families.family import Family
from ..numerics.linalg.matrices import Array, Matrix, beside, column_sums, unmixed
from ..numerics.rows import Block
from . import expressions
from .columns import ColumnMaker
from .encoding import Encoding
from .variables import NUMBER, Variable

NUDGE = 1e-5  # of a predictor, for the mean's second derivative. Only errors rest on that.


@dataclass(frozen=True)
class Effects:
    """The effects that an encoding has, in this order: slopes of columns, of vectors' slots, and
    changes of level."""

    # For each column, its variables: their places among the numbers, and those of their
    # derivatives.
    slopes: list[list[tuple[int, int]]]
    slots: list[int]  # the model's columns that come from vectors
    levels: list[tuple[int, int]]  # each category's variable, and how many levels it has
    maker: ColumnMaker
    family: Family
    coefficients: Array  # (c, 1 + p), for several classes against the first

    @staticmethod
    def of(
        encoding: Encoding, family: Family, coefficients: Array
    ) -> tuple[Effects, Encoding, list[str]]:
        """Also the encoding with the derivatives as further variables, and the effects' names."""
        places = np.cumsum([0, *(0 if v.is_category else v.width for v in encoding.variables)])
        numbers = {
            int(places[at]): v for at, v in enumerate(encoding.variables) if v.kind == NUMBER
        }
        slopes: dict[str, list[tuple[int, int]]] = {}
        derivatives: list[Variable] = []
        for place, variable in numbers.items():
            for name in expressions.columns(variable.expression):
                if (slope := expressions.derivative(variable.expression, name)) != expressions.ZERO:
                    slopes.setdefault(name, []).append((place, int(places[-1]) + len(derivatives)))
                    derivatives.append(Variable(f"the slope of {variable.name}", slope, NUMBER))
        slots = [
            at
            for t, span in encoding.spans()
            if encoding.is_list(t)
            for at in range(span.start, span.stop)
        ]
        categories = {at: v for at, v in enumerate(encoding.variables) if v.is_category}

        all_names = encoding.names() if slots else []
        names = [*slopes, *(all_names[1 + at] for at in slots)]
        names += [name for variable in categories.values() for name in variable.column_names(True)]
        extended = replace(encoding, variables=(*encoding.variables, *derivatives))
        levels = [(at, len(variable.levels)) for at, variable in categories.items()]
        return (
            Effects(
                [*slopes.values()], slots, levels, ColumnMaker.of(extended), family, coefficients
            ),
            extended,
            names,
        )

    def sums(self, block: Block, codes: Mapping[Any, Array]) -> tuple[float, Array, Array]:
        """The weight, the (effects, means) weighted sums, and their (effects, means, c, 1 + p)
        gradients. `block` has the rows' numbers."""
        columns = replace(block, x=self.maker(block.x, codes))
        eta = columns.predictors(self.coefficients)
        found = [
            *self._slopes(block, codes, columns.x, eta),
            *self._changes(block, codes, columns.x, eta),
        ]
        return block.w.sum(), np.array([v for v, _ in found]), np.array([g for _, g in found])

    def _slopes(
        self, block: Block, codes: Mapping[Any, Array], x: Matrix, eta: Array
    ) -> Iterator[tuple[Array, Array]]:
        w, numbers = block.w[:, None, None], unmixed(block.x)
        first, second = w * self._response(eta)[1], w[..., None] * self._second_derivatives(eta)
        for variables in self.slopes:
            # By the product rule, each variable in turn gives way to its derivative.
            parts = [
                self.maker.only(place=place)(
                    beside([numbers[:, :place], numbers[:, [own]], numbers[:, place + 1 :]]), codes
                )
                for place, own in variables
            ]
            change = sum(part @ self.coefficients[:, 1:].T for part in parts)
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


def _sums(x: Matrix, factors: Array) -> Array:
    """The sums of [1, x] times factors with any axes after the rows'. The columns come last."""
    return column_sums(x, factors.reshape(len(factors), -1)).reshape(*factors.shape[1:], -1)
