"""The elastic net, and bounds on coefficients."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from ..families.family import Family
from ..fit import Settings
from ..linalg.matrices import Array
from ..linalg.moments import Moments


@dataclass(frozen=True)
class Penalty:
    """sum of lasso * |b| + ridge * b^2 / 2, for b between `lower` and `upper`.

    It is smooth between its walls, which are the bounds and, under a lasso, zero.
    """

    lasso: Array
    ridge: Array
    lower: Array
    upper: Array

    @staticmethod
    def of(settings: Settings, moments: Moments, family: Family, free: Array) -> Penalty:
        """MLlib's penalty, beside the mean loss, on the flat coefficients with indices `free`."""
        ridge = settings.reg_param * (1 - settings.elastic_net)
        if family.has_label_scaled_ridge:
            ridge /= moments.deviations()[-1] or abs(moments.mean[-1]) or 1.0
        columns = free % (moments.width + 1)
        scale = np.append(0.0, scales_of(settings, moments, family))[columns]  # intercepts go free
        factors = np.append(0.0, settings.scales.factors)[columns] if settings.scales else 1.0
        lower, upper = np.full(len(free), -np.inf), np.full(len(free), np.inf)
        if settings.bounds:
            lower, upper = settings.bounds.lower.ravel()[free], settings.bounds.upper.ravel()[free]
        lasso = settings.reg_param * settings.elastic_net * factors * scale
        return Penalty(lasso, ridge * factors * scale**2, lower, upper)

    def __call__(self, b: Array) -> float:
        return float(self.lasso @ np.abs(b) + self.ridge @ b**2 / 2)

    def times(self, factor: float) -> Penalty:
        return Penalty(self.lasso * factor, self.ridge * factor, self.lower, self.upper)

    @cached_property
    def has_walls(self) -> bool:
        return bool(self.lasso.any() or np.isfinite(np.append(self.lower, self.upper)).any())

    def at_wall(self, b: Array) -> Array:
        return np.asarray(((b == 0) & (self.lasso > 0)) | (b == self.lower) | (b == self.upper))

    def walls(self, b: Array, heading: Array) -> tuple[Array, Array]:
        """The nearest wall below and above each coefficient. From zero, it follows `heading`."""
        side = np.where(b == 0, heading, b) * self.lasso
        low = np.where(side > 0, np.maximum(self.lower, 0), self.lower)
        return low, np.where(side < 0, np.minimum(self.upper, 0), self.upper)

    def steepest(self, b: Array, gradient: Array) -> Array:
        """The smallest subgradient of the whole objective, given its smooth part's gradient."""
        if not self.has_walls:
            return gradient
        slope = np.where(b == 0, _shrink(gradient, self.lasso), gradient + self.lasso * np.sign(b))
        blocked = ((b <= self.lower) & (slope > 0)) | ((b >= self.upper) & (slope < 0))
        return np.where(blocked, 0, slope)

    def proximal(self, b: Array, steps: Array | float) -> Array:
        """Where the lasso and the bounds move `b` to, after gradient steps of these sizes."""
        if not self.has_walls:
            return b
        return np.asarray(np.clip(_shrink(b, steps * self.lasso), self.lower, self.upper))


def scales_of(settings: Settings, moments: Moments, family: Family) -> Array:
    """(p,) the unit in which each feature is penalised. Standardising the indicators of a category
    would shrink its rarest levels least."""
    if not settings.standardization:
        return np.ones(moments.width)
    is_population = family.has_label_scaled_ridge  # as in MLlib
    divisor = moments.weight if is_population else moments.sample_divisor(settings.frequencies)
    squares, means = moments.squares(True)[:-1], moments.mean[:-1]
    spread = squares.copy()
    for product, parts in settings.scales.products if settings.scales else ():
        # No row has a value in two of the parts.
        between = means[parts] @ means[parts] - means[parts].sum() ** 2
        spread[product] = max(squares[parts].sum() + moments.weight * between, 0) or spread[product]
    is_indicator = settings.scales.is_indicator if settings.scales else False
    return np.asarray(np.where(is_indicator, 1.0, np.sqrt(spread / divisor)))


def _shrink(values: Array, amounts: Array) -> Array:
    return np.asarray(np.sign(values) * np.maximum(np.abs(values) - amounts, 0))
