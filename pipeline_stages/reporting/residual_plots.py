"""Plots of a sample of a regression's residuals."""

from abc import ABC, abstractmethod

import numpy as np
from pyspark.sql import DataFrame
from pyspark.sql import functions as F
lazy from matplotlib.axes import Axes

from ..numerics.linalg.matrices import Array
from . import plots
from .evaluation import Metrics

SAMPLE_SEED = 7919  # not one that users give to `rand`, whose draws it would repeat


class ResidualPlots(Metrics, ABC):
    def plotResiduals(self, ax: Axes | None = None, points: int = 5000) -> Axes:
        """Residuals against fitted values, for at most `points` rows drawn at random."""
        return plots.residuals(*sample(self._fitted_and_residual(), points), ax)

    def plotQQ(self, ax: Axes | None = None, points: int = 5000) -> Axes:
        """The quantiles of such a sample's residuals against a normal distribution's."""
        return plots.quantiles(sample(self._fitted_and_residual(), points)[1], ax)

    @abstractmethod
    def _fitted_and_residual(self) -> DataFrame: ...


def sample(rows: DataFrame, points: int) -> tuple[Array, Array]:
    """The two columns of at most so many rows."""
    drawn = rows.dropna().orderBy(F.rand(SAMPLE_SEED)).limit(points)
    fitted, residuals = np.array(drawn.collect(), float).T
    return fitted, residuals
