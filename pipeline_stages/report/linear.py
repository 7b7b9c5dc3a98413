"""A linear model's metrics and its training summary."""

import math
from functools import cached_property

from ..numerics.inference.significance import WaldTest
from ..numerics.linalg.moments import Moments
from .evaluation import DataFrame, ResidualPlots
from .summary import FitSummary


class LinearMetrics(ResidualPlots):
    """What `LinearModel.evaluate` returns: MLlib's regression metrics, weighted as the fit was."""

    _plotted = "response"

    @property
    def numInstances(self) -> int:
        return round(self._moments.observations(self._frequencies))

    @property
    def degreesOfFreedom(self) -> int:
        return self.numInstances - int(self._fit.rank)

    @property
    def meanSquaredError(self) -> float:
        residual, _, weight = self._sums
        return residual / weight

    @property
    def rootMeanSquaredError(self) -> float:
        return math.sqrt(self.meanSquaredError)

    @property
    def r2(self) -> float:
        """Measured from zero if there is no intercept, and NaN for a constant label, as in R."""
        residual, total, _ = self._sums
        return 1 - _ratio(residual, total)

    @property
    def r2adj(self) -> float:
        spare = self.numInstances - self._is_centred
        return 1 - (1 - self.r2) * _ratio(spare, self.degreesOfFreedom)

    @property
    def meanAbsoluteError(self) -> float:
        return float(self._moments.mean[2])

    @property
    def explainedVariance(self) -> float:
        """The mean square of the predictions about the label's mean."""
        return float(self._moments.deviations()[0] ** 2 + self._moments.mean[1] ** 2)

    @property
    def residuals(self) -> DataFrame:
        return self._scored.residuals("response", "residuals")

    @cached_property
    def devianceResiduals(self) -> list[float]:
        """The least and the greatest of the residuals times the root of their weight."""
        return self._scored.residual_range("response" if self._frequencies else "weighted")

    def __repr__(self) -> str:
        return f"RMSE {self.rootMeanSquaredError:.6g}, {self._r2_name} {self.r2:.4f}"

    @property
    def _is_centred(self) -> bool:
        return self._fit.intercept or self._fit.absorbed is not None

    @property
    def _r2_name(self) -> str:
        return "R-squared" if self._is_centred else "Uncentred R-squared"

    @cached_property
    def _moments(self) -> Moments:
        return self._scored.error_moments()

    @property
    def _sums(self) -> tuple[float, float, float]:
        """The residual and the total sum of squares, and the weight."""
        moments = self._moments
        total = moments.squares(self._is_centred)[-1]
        return float(moments.squares(False)[1]), float(total), float(moments.weight)


class LinearSummary(FitSummary, LinearMetrics):
    """What `LinearModel.summary` returns. Printing it gives a table like R's `summary(lm(...))`."""

    @property
    def residualStandardError(self) -> float:
        return math.sqrt(self._fit.dispersion)

    @property
    def fTest(self) -> WaldTest:
        """The test that all features' coefficients are zero, under the fit's covariance."""
        return self.nullTest

    @property
    def withinR2(self) -> float:
        """The share that the features explain of what the absorbed effects leave."""
        if self._fit.absorbed is None:
            raise RuntimeError("Only a fit with absorbed effects has a within R-squared.")
        return 1 - _ratio(self.deviance, self._fit.absorbed.within_squares)

    @property
    def numDropped(self) -> int:
        """The rows that are alone in their absorbed level, and so say nothing of the slopes."""
        return self._fit.absorbed.singletons if self._fit.absorbed else 0

    @property
    def _sums(self) -> tuple[float, float, float]:
        return self.deviance, self.nullDeviance, float(self._fit.weight)

    def _heading(self, response: str) -> str:
        return f"{'Huber' if self._fit.family.scale else 'Linear'} regression of {response}"

    def _figures(self) -> list[str]:
        lines, absorbed = [LinearMetrics.__repr__(self)], self._fitted.encoding.absorbed
        if self._fit.covariance:
            test = f"; {self.fTest}" if self.fTest.df else ""
            lines = [
                f"Residual standard error {self.residualStandardError:.4g} "
                f"on {self.degreesOfFreedom:,} degrees of freedom",
                f"{self._r2_name} {self.r2:.4f}, adjusted {self.r2adj:.4f}{test}",
                *self._criteria(),
            ]
        if absorbed:
            levels = f"{len(absorbed.levels) - self.numDropped:,} levels of {absorbed.name}"
            if self.numDropped:
                levels += f", and dropped {self.numDropped:,} of a single row"
            lines.append(f"Absorbed {levels}; within R-squared {self.withinR2:.4f}")
        return lines


def _ratio(top: float, bottom: float) -> float:
    return top / bottom if bottom > 0 else math.nan
