"""A number's moments up to some power, kept as a Gauss rule, in which no digits cancel."""

from dataclasses import dataclass

import numpy as np

from .matrices import Array


@dataclass(frozen=True)
class Quadrature:
    """At most `size` weighted nodes, on which a polynomial of a degree below twice that has the
    same sum as on the rows. There are fewer only if the rows have fewer distinct values."""

    nodes: Array
    weights: Array
    size: int

    @staticmethod
    def of(x: Array, weights: Array, size: int) -> Quadrature:
        """By the method of Golub and Welsch."""
        if len(np.unique(x[: 100 * size])) <= size and len(nodes := np.unique(x)) <= size:
            return Quadrature(nodes, np.bincount(np.searchsorted(nodes, x), weights), size)
        centre, diagonal, beside = Quadrature(x, weights, size).recurrence()
        nodes, vectors = np.linalg.eigh(np.diag(diagonal) + np.diag(beside, -1))
        return Quadrature(centre + nodes, weights.sum() * vectors[0] ** 2, size)

    def merge(self, other: Quadrature) -> Quadrature:
        both = np.append(self.nodes, other.nodes), np.append(self.weights, other.weights)
        return Quadrature.of(*both, self.size)

    def recurrence(self) -> tuple[float, Array, Array]:
        """By Lanczos's method, the mean, and a and b of orthonormal polynomials in u = x - mean:

        b[k] p[k + 1] = (u - a[k]) p[k] - b[k - 1] p[k - 1].
        """
        centre = float(np.average(self.nodes, weights=self.weights))
        u, basis = self.nodes - centre, np.empty((self.size, len(self.nodes)))
        basis[0], lengths = np.sqrt(self.weights / self.weights.sum()), np.empty(self.size - 1)
        for k in range(1, self.size):
            vector = u * basis[k - 1]
            for _ in range(2):  # once is not enough against rounding
                vector -= (basis[:k] @ vector) @ basis[:k]
            lengths[k - 1] = np.linalg.norm(vector)
            basis[k] = vector / (lengths[k - 1] or 1)
        return centre, basis**2 @ u, lengths
