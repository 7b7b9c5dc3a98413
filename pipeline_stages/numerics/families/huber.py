"""Huber's loss with its scale, as MLlib's LinearRegression minimises it."""

from dataclasses import dataclass, replace

import numpy as np

from ..linalg.matrices import Array
from .census import Census
from .family import Family, RowTerms
from .links import IDENTITY


@dataclass(frozen=True)
class Huber(Family):
    """A row's loss is (scale + H(residual / scale) scale) / 2, where H is the square up to
    `epsilon`, and a straight line beyond. That is convex in the coefficients and the scale
    together, so the scale is fitted as a second predictor, which has an intercept and no features.
    """

    epsilon: float = 1.35
    scale: float | None = None  # once it is fitted
    name = "huber"
    link = IDENTITY
    has_dispersion = True

    @property
    def fits_scale(self) -> bool:
        return self.scale is None

    @property
    def predictors(self) -> int:
        return 2 if self.fits_scale else 1

    def terms(self, eta: Array, y: Array) -> RowTerms:
        error, scale = eta[:, 0] - y, np.where(eta[:, 1] > 0, eta[:, 1], np.nan)
        pull = np.clip(error / scale, -self.epsilon, self.epsilon)
        loss = scale * (1 - pull**2) / 2 + pull * error
        slope = np.column_stack([pull, (1 - pull**2) / 2])
        information = np.column_stack([1 / scale, 1 / scale])
        return RowTerms(loss, slope, information, information)

    def free(self, features: Array) -> Array:
        return np.append(np.flatnonzero(features), len(features))

    def null_intercepts(self, census: Census, intercept: bool) -> Array:
        spread = np.sqrt(census.moments.squares(intercept)[-1] / census.moments.weight)
        return np.append(super().null_intercepts(census, intercept)[0], spread or 1.0)

    def for_scoring(self, coefficients: Array) -> tuple[Family, Array]:
        return replace(self, scale=float(coefficients[1, 0])), coefficients[:1]
