"""A term of a model: a product of variables, with a column for each combination of their levels."""

import itertools
import math
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
lazy from scipy.sparse import linalg

from ..numerics.linalg.matrices import Array
from .variables import Variable

FILL_PRECISION = 1e-12


class Product(NamedTuple):
    """A term as it is declared and saved."""

    variables: tuple[int, ...]  # their places in the encoding
    contrasts: tuple[bool, ...] = ()  # for each, whether its reference level is left out


@dataclass(frozen=True)
class Term:
    places: tuple[int, ...]  # of its variables in the encoding
    variables: tuple[Variable, ...]
    contrasts: tuple[bool, ...]
    start: int  # of its columns
    empty_cells: Array  # the flat positions of the combinations of levels that had no rows

    @property
    def factors(self) -> list[str]:
        """A curve's columns all go by its name."""
        return [variable.curve or variable.name for variable in self.variables]

    @property
    def name(self) -> str:
        return ":".join(self.factors)

    @property
    def key(self) -> tuple[tuple[str, str], ...]:
        """The same in all encodings of one model."""
        return tuple((variable.name, variable.kind) for variable in self.variables)

    @property
    def vector(self) -> Variable | None:
        """Its variable, if that is a vector or an array, which can only be a term alone."""
        return self.variables[0] if self.variables[0].is_list else None

    @cached_property
    def categories(self) -> tuple[int, ...]:
        pairs = zip(self.places, self.variables, strict=True)
        return tuple(at for at, variable in pairs if variable.is_category)

    @property
    def numbers(self) -> tuple[int, ...]:
        return tuple(at for at in self.places if at not in self.categories)

    @property
    def with_reference(self) -> list[int]:
        """The categories whose reference level it leaves out."""
        return [*itertools.compress(self.places, self.contrasts)]

    @cached_property
    def sizes(self) -> list[int]:
        """How many columns each variable gives. The first varies fastest, as in R."""
        pairs = zip(self.variables, self.contrasts, strict=True)
        return [len(v.levels) - contrast if v.is_category else v.width for v, contrast in pairs]

    @property
    def span(self) -> slice:
        return slice(self.start, self.start + math.prod(self.sizes))

    @property
    def columns(self) -> range:
        return range(self.start, self.span.stop)

    def column_names(self) -> list[str]:
        pieces = [*map(Variable.column_names, self.variables, self.contrasts, strict=True)]
        return [":".join(reversed(one)) for one in itertools.product(*reversed(pieces))]

    def columns_among(self, full: Term) -> Array:
        """Where each column stands in a term of the same variables, or -1 if in none."""
        places = np.array(full.columns).reshape(full.sizes, order="F")
        for axis, (variable, other) in enumerate(zip(self.variables, full.variables, strict=True)):
            if variable.is_category:
                codes = {
                    level: code for code, level in enumerate(other.levels[full.contrasts[axis] :])
                }
                wanted = [codes.get(level, -1) for level in variable.levels[self.contrasts[axis] :]]
                absent = np.full_like(places.take([0], axis), -1)
                places = np.concatenate([places, absent], axis).take(np.array(wanted, int), axis)
        return places.ravel(order="F")

    def is_empty(self) -> Array:
        """Which combinations of known levels had no rows. Each axis ends with an unseen level."""
        is_empty = np.zeros([len(shares) for shares in self._shares], bool)
        is_empty.reshape(-1)[self.empty_cells] = True
        return np.pad(is_empty, (0, 1))

    def effects(self, slopes: Array, fills: bool, separated: Array | None = None) -> Array:
        """Its (c, columns) slopes with an axis for each of its categories, and c last.

        An axis has every level, and then one for a level that was not seen: their weighted mean.
        That leaves out the columns in the mask `separated`, whose huge slopes say nothing of a new
        level. With `fills`, a cell that had no rows gets the effect that has the least interaction.
        """
        table = self._by_level(slopes)
        if fills and len(self.empty_cells):
            table = self._filled(table)
        if separated is None or separated.all():
            separated = np.zeros(slopes.shape[1], bool)
        is_sound = self._by_level(separated[None] * 1.0) == 0
        for axis, shares in enumerate(self._shares):
            has_sound = is_sound.any(axis, keepdims=True)
            weights = _along(shares, axis, table.ndim) * (is_sound | ~has_sound)
            total = weights.sum(axis, keepdims=True)
            mean = (weights * table).sum(axis, keepdims=True) / np.where(total > 0, total, 1)
            table = np.concatenate([table, mean], axis)
            is_sound = np.concatenate([is_sound, has_sound], axis)
        return table

    @property
    def _shares(self) -> list[Array]:
        return [variable.shares for variable in self.variables if variable.is_category]

    def _by_level(self, slopes: Array) -> Array:
        """With an axis for each category, on which a reference level has zero."""
        table = slopes.T.reshape(*self.sizes, len(slopes), order="F")
        table = np.pad(table, [*((int(contrast), 0) for contrast in self.contrasts), (0, 0)])
        return table.squeeze(tuple(map(self.places.index, self.numbers)))

    def _filled(self, table: Array) -> Array:
        """With the values in the empty cells that minimise the interaction's mean square.

        For two factors that is their additive fit, whichever levels are the references.
        """
        cells = np.unravel_index(self.empty_cells, table.shape[:-1])

        def interaction(values: Array) -> Array:
            """The gradient of that mean square in the empty cells."""
            for axis, shares in enumerate(self._shares):
                weights = _along(shares, axis, values.ndim)
                values = weights * (values - (weights * values).sum(axis, keepdims=True))
            return np.ravel(values[cells])

        def spread(changes: Array) -> Array:
            values = np.zeros_like(table)
            values[cells] = changes.reshape(-1, table.shape[-1])
            return values

        gradient = interaction(table)
        curvature = linalg.LinearOperator((len(gradient),) * 2, lambda v: interaction(spread(v)))
        return np.asarray(table - spread(linalg.cg(curvature, gradient, rtol=FILL_PRECISION)[0]))


def _along(values: Array, axis: int, axes: int) -> Array:
    return values.reshape([-1 if at == axis else 1 for at in range(axes)])
