"""Tests and intervals. With infinite degrees of freedom, t becomes normal and F chi-squared."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
lazy from scipy import linalg, special

from ..linalg.matrices import Array

SINGULAR = 1e-13  # a root's least singular value, as a share of its largest


@dataclass(frozen=True)
class WaldTest:
    """A joint test that some coefficients are zero: F, or chi-squared if `dfResidual` is None."""

    statistic: float
    df: int
    dfResidual: float | None
    pValue: float

    def __str__(self) -> str:
        if math.isnan(self.statistic):
            return f"no joint test of {self.df} terms is possible"
        p = f"p = {self.pValue:.3g}" if not self.pValue < 1e-300 else "p < 1e-300"
        if self.dfResidual is None:
            return f"chi-squared = {self.statistic:.4g} on {self.df} df, {p}"
        return f"F = {self.statistic:.4g} on {self.df} and {self.dfResidual:,.0f} df, {p}"


def p_values(statistics: Array, df: float) -> Array:
    """Two-sided, from the tail itself: 1 - cdf would round to zero below 1e-16."""
    tail = -np.abs(statistics)
    return np.asarray(2 * (special.ndtr(tail) if math.isinf(df) else special.stdtr(df, tail)))


def critical_value(df: float, level: float = 0.95) -> float:
    share = (1 + level) / 2
    return float(special.ndtri(share) if math.isinf(df) else special.stdtrit(df, share))


def critical_values(dfs: Array, level: float) -> Array:
    """As a column, for many degrees of freedom of which few are distinct."""
    distinct, each = np.unique(dfs, return_inverse=True)
    return np.array([critical_value(df, level) for df in distinct])[each, None]


def joint_test(squares: float, count: int, df: float) -> WaldTest:
    """From `count` standardised estimates' sum of `squares`."""
    if math.isinf(df):
        return WaldTest(squares, count, None, float(special.chdtrc(count, squares)))
    statistic = squares / count if count else math.nan
    return WaldTest(statistic, count, df, float(special.fdtrc(count, df, statistic)))


def wald_test(estimates: Array, root: Array, df: float, ignored: int = 0) -> WaldTest:
    """b' (root root')^-1 b, less that of the first `ignored` estimates alone."""
    errors, squares = np.linalg.norm(root, axis=1), math.nan
    if ignored < len(errors) <= root.shape[1] and (errors > 0).all():
        # In this triangular root, each estimate's own part is independent of the earlier ones.
        upper = np.linalg.qr(root.T / errors, mode="r")
        sizes = np.linalg.svd(upper, compute_uv=False)
        if sizes[-1] > SINGULAR * sizes[0]:  # else, as with few clusters, there is no test
            parts = linalg.solve_triangular(upper, estimates / errors, trans="T")[ignored:]
            squares = float(parts @ parts)
    return joint_test(squares, len(estimates) - ignored, df)


def inflation_factors(root: Array, groups: Sequence[Array]) -> list[float]:
    """For each group of coefficients, the determinant of its covariance times that of its block of
    the inverse. `root` is that of the slopes' covariance."""
    scaled = root / np.linalg.norm(root, axis=1)[:, None]
    upper = np.linalg.qr(scaled.T, mode="r")
    inverse = linalg.solve_triangular(upper, np.eye(len(upper))) if len(upper) else upper

    def log_determinant(rows: Array) -> float:
        return float(2 * np.log(np.linalg.svd(rows, compute_uv=False)).sum())

    logs = (
        log_determinant(scaled[g]) + log_determinant(inverse[g]) if len(g) else math.nan
        for g in groups
    )
    return [math.exp(value) for value in logs]
