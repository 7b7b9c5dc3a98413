"""Residuals, and how much each row moves a fit."""

import numpy as np

from ..families.family import Family
from ..linalg.factors import TINY
from ..linalg.matrices import Array

RESIDUALS = "deviance", "pearson", "working", "response"
ALONE = 1 - 1e-10  # a row of higher leverage sets its own prediction, and has no residual to judge


def residuals(eta: Array, y: Array, w: Array, family: Family) -> Array:
    """(rows, 5): each row's deviance, Pearson, working and response residual, and its mean."""
    terms = family.terms(eta[:, None], y)
    slope, information = terms.slope[:, 0], terms.information[:, 0] + TINY**2
    mean = family.link.mean(eta)
    side = np.sign(y - mean)
    deviance = np.sqrt(w * 2 * np.maximum(terms.loss, 0))
    pearson = np.abs(slope) * np.sqrt(w / information)
    return np.column_stack([side * deviance, side * pearson, -slope / information, y - mean, mean])


def measures(
    eta: Array,
    y: Array,
    w: Array,
    variance: Array,
    family: Family,
    deviance: float,
    dispersion: float,
    residual_df: float,
    rank: int,
) -> Array:
    """(rows, 3): leverage, studentised residual and Cook's distance, as R defines them.

    `variance` is that of the predictor under the inverse information.
    """
    by_deviance, pearson, *_ = residuals(eta, y, w, family).T
    leverage = np.minimum(w * family.terms(eta[:, None], y).information[:, 0] * variance, 1)
    rest = np.where(leverage < ALONE, 1 - leverage, np.nan)
    studentised = np.sign(by_deviance) * np.sqrt(by_deviance**2 + leverage * pearson**2 / rest)
    # R scales all but Poisson and binomial residuals, by a deviation that leaves the row out.
    if family.name not in ("poisson", "binomial"):
        studentised /= np.sqrt((deviance - by_deviance**2 / rest) / (residual_df - 1))
    cook = (pearson / rest) ** 2 * leverage / (dispersion * rank)
    return np.column_stack([leverage, studentised, cook])
