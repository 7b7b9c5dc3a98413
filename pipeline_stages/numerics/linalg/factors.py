"""Solving with, and taking roots of, matrices that are positive semi-definite up to rounding."""

import numpy as np
lazy from scipy import linalg

from .matrices import EPSILON, Array

TINY = 1e-150  # stands in for a zero that is divided by; its square is still a float


def cholesky(matrix: Array, floor: float = 1e-14) -> Array:
    """Upper R with R'R = matrix, its diagonal raised by the least share that lets it factor."""
    while True:
        raised = np.array(matrix, order="F")
        raised[np.diag_indices_from(raised)] = matrix.diagonal() * (1 + floor) + TINY
        factor, failed_at = linalg.lapack.dpotrf(raised, overwrite_a=True)
        if not failed_at:
            return np.asarray(factor)
        if floor > 1:
            raise linalg.LinAlgError("The matrix is not positive semi-definite.")
        floor *= 100


def is_positive_definite(matrix: Array) -> bool:
    return bool(len(matrix)) and not linalg.lapack.dpotrf(matrix)[1]


def solve(matrix: Array, right: Array) -> Array:
    if not len(right):
        return right
    return np.asarray(linalg.lapack.dpotrs(cholesky(matrix), right)[0])


def inverse_root(matrix: Array, floor: float = 1e-14) -> Array:
    """F with F F' = the inverse of the matrix."""
    if not len(matrix):
        return matrix
    return np.asarray(linalg.lapack.dtrtri(cholesky(matrix, floor), overwrite_c=True)[0])


def square_root(matrix: Array) -> Array:
    """F with F F' = the matrix, and as many columns as that has rank."""
    scale = np.sqrt(matrix.diagonal())
    scale = np.where(scale > 0, scale, 1.0)
    values, vectors = np.linalg.eigh(matrix / scale / scale[:, None])
    positive = values > len(values) * 10 * EPSILON
    return np.asarray(scale[:, None] * vectors[:, positive] * np.sqrt(values[positive]))
