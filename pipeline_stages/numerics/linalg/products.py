"""Sums of products of a matrix's columns: the arithmetic that most passes spend their time on."""

import numpy as np
lazy from scipy import sparse

from .matrices import Array, Matrix, Mixed, scale_rows, weighted_sums

PAIRED_VALUES = 2**16  # how many of a sparse matrix's values are paired at once, within the cache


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
