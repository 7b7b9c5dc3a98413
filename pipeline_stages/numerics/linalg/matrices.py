"""The few operations in which dense, sparse and mixed matrices differ."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
lazy from scipy import sparse

type Array = np.ndarray[Any, Any]
type Matrix = Any  # a 2-D ndarray, a scipy.sparse.csr_array or a Mixed

EPSILON = float(np.finfo(float).eps)
# BLAS beats sparse arithmetic once this share of a matrix's, or of a column's, values is not zero.
DENSE_MATRIX, DENSE_COLUMN = 1 / 3, 0.75
LEADING_ROWS = 64  # that suggest which columns are so full
PAIRED_VALUES = 2**16  # how many of a sparse matrix's values are paired at once, within the cache


@dataclass(frozen=True)
class Mixed:
    """A few full columns, such as amounts, among many that are mostly zero, such as indicators."""

    columns: Array  # where the full ones stand
    full: Array  # (rows, len(columns))
    rest: Matrix  # sparse, of the whole width, and empty in `columns`

    @property
    def shape(self) -> tuple[int, int]:
        return self.rest.shape  # type: ignore[no-any-return]

    def __matmul__(self, other: Array) -> Array:
        return np.asarray(self.full @ other[self.columns] + self.rest @ other)


def best_storage(x: Matrix) -> Matrix:
    """The same matrix, in the form whose products are fastest."""
    if not sparse.issparse(x):
        return x
    rows, width = x.shape
    if x.nnz >= DENSE_MATRIX * rows * width:
        return x.toarray()
    sample = take_rows(x, slice(LEADING_ROWS))
    used, counts = np.unique(sample.indices, return_counts=True)
    columns = used[counts > DENSE_COLUMN * sample.shape[0]].astype(np.intp)
    # Sorted rows can mislead. Columns that are truly full take little more room when dense.
    if len(columns) < 2 or DENSE_COLUMN * rows * len(columns) > x.nnz:
        return x
    # SciPy adds up the values that share a place, so all the other columns go to a spare one.
    spare = len(columns)
    place_of_column = np.full(width, spare, np.int32)
    place_of_column[columns] = np.arange(spare)
    places = place_of_column.take(x.indices)
    full = sparse.csr_array((x.data, places, x.indptr), shape=(rows, spare + 1)).toarray()
    layout = x.data * (places == spare), x.indices.copy(), x.indptr.copy()
    rest = sparse.csr_array(layout, shape=x.shape)
    rest.eliminate_zeros()
    return Mixed(columns, full[:, :spare].copy(), rest)


def unmixed(x: Matrix) -> Matrix:
    """A dense or a sparse matrix, for the rare operations that have no mixed form."""
    return add_to_columns(x.rest, x.columns, x.full) if isinstance(x, Mixed) else x


def dense(x: Matrix) -> Array:
    if isinstance(x, Mixed):
        values = x.rest.toarray()
        values[:, x.columns] = x.full
        return np.asarray(values)
    return np.asarray(x.toarray() if sparse.issparse(x) else x)


def value_count(x: Matrix) -> int:
    return int(x.full.size + x.rest.nnz if isinstance(x, Mixed) else x.size)


def stored_values(x: Matrix) -> Array:
    """Of a dense or a sparse matrix."""
    return np.asarray(x.data if sparse.issparse(x) else x)


def with_values(x: Matrix, values: Array) -> Matrix:
    """A matrix with the layout of `x`, holding `values` in place of `stored_values(x)`."""
    if sparse.issparse(x):
        return sparse.csr_array((values, x.indices, x.indptr), shape=x.shape)
    return values


def elementwise(x: Matrix, function: Callable[[Array], Array]) -> Matrix:
    """`function` of each value. It must leave zero as it is."""
    if isinstance(x, Mixed):
        return replace(x, full=function(x.full), rest=elementwise(x.rest, function))
    return with_values(x, function(stored_values(x)))


def take_rows(x: Matrix, rows: slice | Array) -> Matrix:
    if isinstance(x, Mixed):
        return replace(x, full=x.full[rows], rest=take_rows(x.rest, rows))
    if sparse.issparse(x) and isinstance(rows, slice):  # as a view, which SciPy does not offer
        start, stop, _ = rows.indices(x.shape[0])
        bounds = x.indptr[start : stop + 1]
        stored = slice(bounds[0], bounds[-1])
        layout = x.data[stored], x.indices[stored], bounds - bounds[0]
        return sparse.csr_array(layout, shape=(stop - start, x.shape[1]))
    return x[rows]


def beside(parts: Sequence[Matrix]) -> Matrix:
    """Dense or sparse parts side by side: sparse if any is."""
    return _joined(parts, np.hstack, sparse.hstack)


def stacked(parts: Sequence[Matrix]) -> Matrix:
    """The parts one above the other: sparse if any is not dense."""
    return _joined([unmixed(part) for part in parts], np.vstack, sparse.vstack)


def _joined(parts: Sequence[Matrix], if_dense: Any, if_sparse: Any) -> Matrix:
    if len(parts) == 1:
        return parts[0]
    if any(sparse.issparse(part) for part in parts):
        return sparse.csr_array(if_sparse([sparse.csr_array(part) for part in parts], "csr"))
    return if_dense(parts)


def scale_rows(x: Matrix, factors: Array) -> Matrix:
    """Of a dense or a sparse matrix. So is `scale_columns`."""
    if sparse.issparse(x):
        return with_values(x, x.data * np.repeat(factors, np.diff(x.indptr)))
    return x * factors[:, None]


def scale_columns(x: Matrix, factors: Array) -> Matrix:
    return with_values(x, x.data * factors[x.indices]) if sparse.issparse(x) else x * factors


def add_to_columns(x: Matrix, columns: Array, values: Array) -> Matrix:
    """Sparse `x` with the dense `values` added to some columns. The others stay sparse."""
    rows = x.shape[0]
    layout = np.tile(columns, rows), np.arange(rows + 1) * len(columns)
    values = np.broadcast_to(values, (rows, len(columns)))
    return x + sparse.csr_array((values.ravel(), *layout), shape=x.shape)


def shift(x: Matrix, origin: Array) -> Matrix:
    """x - origin. A sparse matrix fills in only where the origin is not zero."""
    if not origin.any():
        return x
    if isinstance(x, Mixed):
        others = origin.copy()
        others[x.columns] = 0
        return replace(x, full=x.full - origin[x.columns], rest=shift(x.rest, others))
    if sparse.issparse(x):
        columns = np.flatnonzero(origin)
        return add_to_columns(x, columns, -origin[columns])
    return x - origin


def margins(x: Matrix, coefficients: Array) -> Array:
    """(rows, c) products of [1, x] with (c, 1 + p) coefficients."""
    return np.asarray(x @ coefficients[:, 1:].T + coefficients[:, 0])


def weighted_sums(x: Matrix, factors: Array) -> Array:
    """x' factors, for (rows,) or (rows, c) factors."""
    if isinstance(x, Mixed):
        sums = x.rest.T @ factors
        sums[x.columns] += x.full.T @ factors
        return np.asarray(sums)
    return np.asarray(x.T @ factors)


def column_sums(x: Matrix, factors: Array) -> Array:
    """The transpose of `margins`: (c, 1 + p) sums of the rows [1, x] times (rows, c) factors."""
    return np.column_stack([factors.sum(axis=0), weighted_sums(x, factors).T])


def row_terms(x: Matrix, factors: Array) -> Matrix:
    """The (rows, c * (1 + p)) terms that `column_sums` adds up."""
    design = beside([np.ones((x.shape[0], 1)), unmixed(x)])
    if sparse.issparse(design):
        return beside([scale_rows(design, factor) for factor in factors.T])
    return (factors[:, :, None] * design[:, None, :]).reshape(len(factors), -1)


def sums_by_code(x: Matrix, codes: Array, count: int, weights: Array | None = None) -> Matrix:
    """(count, p) sums of the rows that have each code. Sparse unless `x` is dense."""
    values = np.ones(len(codes)) if weights is None else weights
    members = sparse.csc_array((values, codes, np.arange(len(codes) + 1)), (count, len(codes)))
    if isinstance(x, Mixed):
        return add_to_columns(members.tocsr() @ x.rest, x.columns, members @ x.full)
    return members.tocsr() @ x if sparse.issparse(x) else members @ x


def gram(x: Matrix, weights: Array | None = None) -> Array:
    """x' diag(weights) x."""
    if weights is not None and (weights == 1).all():
        weights = None
    if isinstance(x, Mixed):
        products = _sparse_gram(x.rest, weights)
        across = x.rest.T @ (x.full if weights is None else scale_rows(x.full, weights))
        products[:, x.columns] += across
        products[x.columns] += across.T
        products[np.ix_(x.columns, x.columns)] += gram(x.full, weights)
        return products
    if sparse.issparse(x):
        return _sparse_gram(x, weights)
    # BLAS does half the work when it sees one matrix times itself.
    x = x if weights is None else scale_rows(x, np.sqrt(weights))
    return np.asarray(x.T @ x)


def design_gram(x: Matrix, weights: Array) -> Array:
    """The `gram` of [1, x]."""
    return bordered(weights.sum(), weighted_sums(x, weights), gram(x, weights))


def bordered(corner: float, edge: Array, core: Array) -> Array:
    """The symmetric matrix [[corner, edge], [edge, core]]: the intercept comes first."""
    result = np.empty((len(edge) + 1, len(edge) + 1))
    result[0, 0], result[0, 1:], result[1:, 0], result[1:, 1:] = corner, edge, edge, core
    return result


def _sparse_gram(x: Matrix, weights: Array | None) -> Array:
    """Adds up each pair of a row's values, for rows of one length at a time.

    That is two to seven times as fast as SciPy's product, which builds a sparse result.
    """
    width, lengths = x.shape[1], np.diff(x.indptr)
    half, indicators = np.zeros((width, width)), (x.data == 1).all()
    cells = half.reshape(-1)
    for length in np.flatnonzero(np.bincount(lengths)[1:]) + 1:
        alike, step = np.flatnonzero(lengths == length), max(1, PAIRED_VALUES // int(length))
        for first in range(0, len(alike), step):
            rows = alike[first : first + step]
            at = x.indptr[rows] + np.arange(length)[:, None]
            columns = x.indices[at].astype(np.intp)
            w = np.ones(len(rows)) if weights is None else weights[rows]
            values = np.tile(w, (int(length), 1)) if indicators else x.data[at]
            for k in range(length):
                products = values[k:] if indicators else (w * values[k]) * values[k:]
                np.add.at(cells, (columns[k] * width + columns[k:]).ravel(), products.ravel())
    half[np.diag_indices(width)] /= 2
    return half + half.T
