"""The covariance of a fit's estimates, held as a root: tests on that keep twice the digits."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from ..linalg.matrices import Array

CLASSICAL, ROBUST, CLUSTERED = "classical", "robust", "clustered"


@dataclass(frozen=True)
class Roots:
    """Matrices F with F F' a covariance of the flat coefficients of [1, x - origin]."""

    information: Array  # the inverse information, without any dispersion
    # The fit's own root is `information` times this: a number, or under a sandwich a matrix.
    factor: Array
    has_information: bool = True  # if not, `information` is just a root of the fit's own


@dataclass(frozen=True)
class Covariance:
    # At a mean of 1e9 the raw intercept's variance would cancel the slopes' to no digit at all.
    origin: Array
    errors: Array  # of the raw estimates. NaN where a sandwich holds nothing but rounding.
    roots: Roots | Callable[[], Roots]  # a loaded model reads them when it first needs them
    kind: str = CLASSICAL
    clusters: tuple[int, ...] = ()  # how many there are in each clustering
    repaired: bool = False  # whether negative variances of two-way clustering were set to zero

    @staticmethod
    def classical(origin: Array, information_root: Array, dispersion: float) -> Covariance:
        errors = np.linalg.norm(unshifted(information_root, origin), axis=1) * np.sqrt(dispersion)
        return Covariance(origin, errors, Roots(information_root, np.array(np.sqrt(dispersion))))

    @cached_property
    def loaded(self) -> Roots:
        return self.roots if isinstance(self.roots, Roots) else self.roots()

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"roots": self.loaded}

    @property
    def shifted_root(self) -> Array:
        return np.asarray(np.dot(self.loaded.information, self.loaded.factor))

    @property
    def root(self) -> Array:
        """Of the raw estimates."""
        return unshifted(self.shifted_root, self.origin)

    def root_of(self, combinations: Array) -> Array:
        """The root of the covariance of (k, estimates) `combinations` of the raw estimates."""
        return np.asarray(np.dot(self.information_root_of(combinations), self.loaded.factor))

    def information_root_of(self, combinations: Array) -> Array:
        rows = combinations.reshape(len(combinations), -1, len(self.origin) + 1).copy()
        rows[:, :, 1:] -= rows[:, :, :1] * self.origin
        return np.asarray(rows.reshape(len(combinations), -1) @ self.loaded.information)


def unshifted(root: Array, origin: Array) -> Array:
    """The rows of a root for raw coefficients, from those for [1, x - origin]."""
    rows = root.reshape(len(root) // (len(origin) + 1), len(origin) + 1, root.shape[1]).copy()
    rows[:, 0] -= origin @ rows[:, 1:]
    return rows.reshape(root.shape)
