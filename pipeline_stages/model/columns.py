"""A model's columns for some rows, from their numbers and the codes of their levels."""

import math
from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np
lazy from scipy import sparse

from ..numerics.linalg.matrices import DENSE_MATRIX, Array, Matrix, Mixed, dense, unmixed
from ..numerics.rows import DataError
from .encoding import Encoding


class Recipe(NamedTuple):
    """A term, in the few numbers that a worker needs."""

    start: int  # of its columns
    numbers: tuple[int, ...]  # the places, among a row's numbers, of those that it multiplies
    categories: tuple[tuple[int, int, int], ...]  # each one's variable, first code and stride


@dataclass(frozen=True)
class ColumnMaker:
    """A row's numbers are its numeric variables in order, with each vector spread out."""

    width: int
    number_count: int
    copied: Array  # (2, k): the place among the numbers, and the column, of those that are columns
    recipes: tuple[Recipe, ...]  # all other terms

    @staticmethod
    def of(encoding: Encoding) -> ColumnMaker:
        widths = [0 if variable.is_category else variable.width for variable in encoding.variables]
        places, copied, recipes = np.cumsum([0, *widths]), [np.zeros((2, 0), int)], []
        for term in encoding.terms:
            numbers = tuple(int(places[at]) for at in term.numbers)
            if len(term.places) == len(numbers) == 1:
                copied.append(np.arange(term.sizes[0]) + np.array([numbers, [term.start]]))
            elif term.columns:
                categories = tuple(
                    (at, int(term.contrasts[k]), math.prod(term.sizes[:k]))
                    for k, at in enumerate(term.places)
                    if at in term.categories
                )
                recipes.append(Recipe(term.start, numbers, categories))
        return ColumnMaker(encoding.width, int(places[-1]), np.hstack(copied), tuple(recipes))

    def split(self, places: Collection[int], category: int | None = None) -> tuple[Self, Self]:
        """Two makers, each with zeros in the other's columns. The first has the terms that hold
        the numbers at `places`, or the `category`."""
        is_copied, held, others = np.isin(self.copied[0], [*places]), list[Recipe](), list[Recipe]()
        for recipe in self.recipes:
            has_number = any(place in places for place in recipe.numbers)
            has_category = any(variable == category for variable, *_ in recipe.categories)
            (held if has_number or has_category else others).append(recipe)
        first = replace(self, copied=self.copied[:, is_copied], recipes=tuple(held))
        return first, replace(self, copied=self.copied[:, ~is_copied], recipes=tuple(others))

    def __call__(self, numbers: Matrix, codes: Mapping[int, Array]) -> Matrix:
        """`codes` are by variable. Indicators stay sparse, unless they are too few to matter."""
        if numbers.shape[1] != self.number_count:
            raise DataError(
                f"The rows hold {numbers.shape[1]:,} numbers, "
                f"but the model takes {self.number_count:,}."
            )
        has_every_number = self.width == self.number_count == self.copied.shape[1]
        if has_every_number and not self.recipes and np.array_equal(*self.copied):
            return numbers  # which are the columns, in their order
        numbers, rows = unmixed(numbers), numbers.shape[0]
        multiplied = sorted({place for recipe in self.recipes for place in recipe.numbers})
        factors = dict(zip(multiplied, dense(numbers[:, multiplied]).T, strict=True))

        def values(recipe: Recipe) -> Array:
            return math.prod((factors[at] for at in recipe.numbers), start=np.ones(rows))

        plain = [recipe for recipe in self.recipes if not recipe.categories]
        coded = [recipe for recipe in self.recipes if recipe.categories]
        rest = self._indicators(
            coded, [values(r) if r.numbers else None for r in coded], codes, rows
        )
        columns, full = [recipe.start for recipe in plain], [values(recipe) for recipe in plain]
        if sparse.issparse(numbers):
            layout = np.ones(self.copied.shape[1]), tuple(self.copied)
            rest = rest + numbers @ sparse.csr_array(layout, shape=(self.number_count, self.width))
        else:
            columns, full = [*self.copied[1], *columns], [numbers[:, self.copied[0]], *full]
        x = Mixed(np.array(columns, int), np.column_stack([np.zeros((rows, 0)), *full]), rest)
        return dense(x) if len(columns) + len(coded) >= DENSE_MATRIX * self.width else x

    def _indicators(
        self,
        recipes: list[Recipe],
        values: list[Array | None],
        codes: Mapping[int, Array],
        rows: int,
    ) -> Matrix:
        """A row has one value in each of these terms, unless it is at a level that is left out."""
        columns = np.empty((len(recipes), rows), np.int32)
        present = np.ones((len(recipes), rows), bool)
        for column, has_value, recipe in zip(columns, present, recipes, strict=True):
            column[:] = recipe.start
            for variable, first, stride in recipe.categories:
                column += (codes[variable] - first) * stride
                has_value &= codes[variable] >= first
        bounds = np.append(0, np.cumsum(present.sum(axis=0))).astype(np.int32)
        data = np.ones(bounds[-1])
        if any(factor is not None for factor in values):
            data = np.array([np.ones(rows) if factor is None else factor for factor in values]).T[
                present.T
            ]
        return sparse.csr_array((data, columns.T[present.T], bounds), shape=(rows, self.width))
