"""The blocks' losses to second order, summed in a form that merges across origins and classes."""

from dataclasses import dataclass

import numpy as np
from scipy import sparse

from ..linalg.matrices import Array, Matrix


@dataclass(frozen=True)
class Pool:
    """Sums over blocks, for the coefficients of [1, x - origin] against the first of `classes`.

    The blocks' losses, each to second order at its own estimate b, add up to
    v' information v / 2 - target' v + energy / 2, and a constant.
    """

    origin: Array
    classes: Array  # empty for a label of numbers
    information: Array  # sum of H
    target: Array  # sum of H b - gradient, which keeps an unfinished fit honest
    energy: float
    covariance: Array | None  # sum of inverse H, if asked for and all have the same classes

    def merge(self, other: Pool) -> Pool:
        classes = np.union1d(self.classes, other.classes)
        a, b = self.moved(self.origin, classes), other.moved(self.origin, classes)
        covariance = None
        if a.covariance is not None and b.covariance is not None:
            covariance = a.covariance + b.covariance
        sums = a.information + b.information, a.target + b.target, a.energy + b.energy
        return Pool(self.origin, classes, *sums, covariance)

    def moved(self, origin: Array, classes: Array) -> Pool:
        """The same sums about another origin, and for more classes."""
        same_classes = len(classes) == len(self.classes)
        if same_classes and np.array_equal(origin, self.origin):
            return self
        members = 1.0 * (self.classes[:, None] == classes[1:])
        contrasts = members[1:] - members[0] if len(classes) else np.eye(1)
        old = _coordinates(contrasts, self.origin - origin)  # old coefficients from new ones
        covariance = None
        if self.covariance is not None and same_classes:
            new = _coordinates(contrasts, origin - self.origin)
            covariance = new @ (new @ self.covariance).T
        information = old.T @ (old.T @ self.information).T
        return Pool(origin, classes, information, old.T @ self.target, self.energy, covariance)

    def for_every_class(self) -> tuple[Array, Array]:
        """The information and the target of coefficients that have a row for the first
        class too."""
        each = np.eye(len(self.classes))
        old = _coordinates(each[1:] - each[0], 0 * self.origin)
        return old.T @ (old.T @ self.information).T, old.T @ self.target


def _coordinates(contrasts: Array, gap: Array) -> Matrix:
    """The map that takes `contrasts` of the classes, and adds gap . slopes to each intercept."""
    move = sparse.lil_array(sparse.identity(len(gap) + 1))
    move[0, 1:] = gap
    return sparse.csr_array(sparse.kron(contrasts, move))
