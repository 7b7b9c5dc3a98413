"""A logistic model's training summary."""

import math

import pandas as pd
lazy from matplotlib.axes import Axes

from ..numerics.linalg.matrices import Array
from . import plots
from .classifier_metrics import LogisticMetrics
from .render import term_label
from .summary import FitSummary


class LogisticSummary(FitSummary, LogisticMetrics):
    """What `LogisticModel.summary` returns. It prints like R's `summary(glm(...))`."""

    @property
    def logLikelihood(self) -> float:
        """After maxIter=0, which never tries its estimate on all rows, this takes a scan."""
        return float(
            -self._tally.loss if math.isnan(self._fit.deviance) else self._fit.log_likelihood
        )

    @property
    def deviance(self) -> float:
        return -2 * self.logLikelihood

    @property
    def mcFaddenR2(self) -> float:
        return 1 - self.deviance / self.nullDeviance if self.nullDeviance else 0.0

    @property
    def blocks(self) -> pd.DataFrame:
        """A row for each block: partition, rows, weight, status, and "coef <term>" if fitted."""
        fitted, estimates = self._block_estimates()
        names = [f"coef {term_label(term)}" for term in self._index[self._shown]]
        table = pd.DataFrame(self._fitted.tables["blocks"]).rename_axis("block")
        return table.join(pd.DataFrame(estimates, fitted, names))

    def plotBlocks(self, ax: Axes | None = None, top: int = 30) -> Axes:
        """The blocks' estimates around the final one, for the first `top` terms."""
        estimates = self._block_estimates()[1]
        if not len(estimates):
            raise RuntimeError("No block has an estimate of its own. See blocks.status.")
        return plots.blocks(estimates, self.coefficientTable, ax, top)

    def _block_estimates(self) -> tuple[Array, Array]:
        if "blocks" not in self._fitted.tables:
            raise RuntimeError("Only DivideAndConquerLogisticRegression fits blocks.")
        table = self._fitted.tables["blockEstimates"]
        estimates = table["estimates"].reshape(-1, len(self._shown))
        return table["block"].astype(int), estimates[:, self._shown]

    def _heading(self, response: str) -> str:
        if len(self._fit.coefficients) == 1:
            return f"Logistic regression of {response}"
        return f"Multinomial regression of {response} against class {self._fit.classes[0]}"

    def _figures(self) -> list[str]:
        if math.isnan(self._fit.deviance):
            return [f"Null deviance {self.nullDeviance:.2f}. The blocks' fits were not refined."]
        deviances = f"Deviance {self.deviance:.2f}, null deviance {self.nullDeviance:.2f}"
        first = f"{deviances}, McFadden's R-squared {self.mcFaddenR2:.4f}"
        return [first, *self._against_null(), *self._criteria()]
