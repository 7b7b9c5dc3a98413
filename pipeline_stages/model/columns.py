"""A model's columns for some rows, from their numbers and the codes of their levels."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np
from scipy import sparse

from ..numerics.linalg.matrices import DENSE_MATRIX, Array, Matrix, Mixed, dense, unmixed
from ..numerics.rows import DataError
from .encoding import Encoding


@dataclass(frozen=True)
class Product:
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
    products: tuple[Product, ...]  # all other terms

    @staticmethod
    def of(encoding: Encoding) -> ColumnMaker:
        widths = [0 if variable.is_category else variable.width for variable in encoding.variables]
        places, copied, products = np.cumsum([0, *widths]), [np.zeros((2, 0), int)], []
        for term, span in encoding.spans():
            numbers, sizes = encoding.numbers_of(term), encoding.sizes(term)
            if len(term.variables) == len(numbers) == 1:
                copied.append(np.arange(sizes[0]) + np.array([[places[numbers[0]]], [span.start]]))
            elif all(sizes):
                categories = tuple(
                    (at, int(term.contrasts[k]), math.prod(sizes[:k]))
                    for k, at in enumerate(term.variables)
                    if at not in numbers
                )
                products.append(
                    Product(span.start, tuple(int(places[n]) for n in numbers), categories)
                )
        return ColumnMaker(encoding.width, int(places[-1]), np.hstack(copied), tuple(products))

    def only(self, place: int | None = None, variable: int | None = None) -> ColumnMaker:
        """With zeros but in the terms that hold the number at `place`, or the category
        `variable`."""
        own = (
            p
            for p in self.products
            if place in p.numbers or any(c[0] == variable for c in p.categories)
        )
        return replace(self, copied=self.copied[:, self.copied[0] == place], products=tuple(own))

    def without(self, variable: int) -> ColumnMaker:
        """With zeros in the terms that hold that category."""
        own = self.only(variable=variable).products
        return replace(self, products=tuple(p for p in self.products if p not in own))

    def __call__(self, numbers: Matrix, codes: Mapping[int, Array]) -> Matrix:
        """`codes` are by variable. Indicators stay sparse, unless they are too few to matter."""
        if numbers.shape[1] != self.number_count:
            raise DataError(
                f"The rows hold {numbers.shape[1]:,} numbers, "
                f"but the model takes {self.number_count:,}."
            )
        has_every_number = self.width == self.number_count == self.copied.shape[1]
        if has_every_number and not self.products and np.array_equal(*self.copied):
            return numbers  # which are the columns, in their order
        numbers, rows = unmixed(numbers), numbers.shape[0]
        multiplied = sorted({place for product in self.products for place in product.numbers})
        factors = dict(zip(multiplied, dense(numbers[:, multiplied]).T, strict=True))

        def values(product: Product) -> Array:
            return np.asarray(
                math.prod((factors[at] for at in product.numbers), start=np.ones(rows))
            )

        plain = [product for product in self.products if not product.categories]
        coded = [product for product in self.products if product.categories]
        rest = self._indicators(
            coded, [values(p) if p.numbers else None for p in coded], codes, rows
        )
        columns, full = [product.start for product in plain], [values(product) for product in plain]
        if sparse.issparse(numbers):
            layout = np.ones(self.copied.shape[1]), tuple(self.copied)
            rest = rest + numbers @ sparse.csr_array(layout, shape=(self.number_count, self.width))
        else:
            columns, full = [*self.copied[1], *columns], [numbers[:, self.copied[0]], *full]
        x = Mixed(np.array(columns, int), np.column_stack([np.zeros((rows, 0)), *full]), rest)
        return dense(x) if len(columns) + len(coded) >= DENSE_MATRIX * self.width else x

    def _indicators(
        self,
        products: list[Product],
        values: list[Array | None],
        codes: Mapping[int, Array],
        rows: int,
    ) -> Matrix:
        """A row has one value in each of these terms, unless it is at a level that is left out."""
        columns = np.empty((len(products), rows), np.int32)
        present = np.ones((len(products), rows), bool)
        for column, has_value, product in zip(columns, present, products, strict=True):
            column[:] = product.start - sum(
                first * stride for _, first, stride in product.categories
            )
            for variable, first, stride in product.categories:
                column += codes[variable] * stride
                has_value &= codes[variable] >= first
        bounds = np.append(0, np.cumsum(present.sum(axis=0))).astype(np.int32)
        data = np.ones(bounds[-1])
        if any(own is not None for own in values):
            data = np.array([np.ones(rows) if own is None else own for own in values]).T[present.T]
        return sparse.csr_array((data, columns.T[present.T], bounds), shape=(rows, self.width))
