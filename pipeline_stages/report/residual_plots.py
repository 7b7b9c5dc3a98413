"""Plots of a sample of a regression's residuals."""

lazy from matplotlib.axes import Axes

from . import plots
from .evaluation import Metrics


class ResidualPlots(Metrics):
    _plotted: str  # the kind of residual

    def plotResiduals(self, ax: Axes | None = None, points: int = 5000) -> Axes:
        """Residuals against fitted values, for at most `points` rows drawn at random.

        Those of counts and shares lie in bands that mean nothing, so they are averaged in bins.
        """
        if self._fit.family.has_zero_labels:
            return plots.binned_residuals(*self._scored.sample("pearson", points), ax)
        return plots.residuals(*self._scored.sample(self._plotted, points), ax)

    def plotQQ(self, ax: Axes | None = None, points: int = 5000) -> Axes:
        """The quantiles of such a sample's residuals against a normal distribution's."""
        return plots.quantiles(self._scored.sample(self._plotted, points)[1], ax)
