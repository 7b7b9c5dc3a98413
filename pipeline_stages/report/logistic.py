"""A logistic model's metrics and its training summary, under MLlib's names."""

import math
from functools import cached_property

import numpy as np
import pandas as pd
lazy from matplotlib.axes import Axes

from ..numerics.inference.tallies import Histogram, Tally
from ..numerics.linalg.matrices import Array
from . import plots
from .evaluation import DataFrame, Metrics
from .render import term_label
from .summary import FitSummary


class LogisticMetrics(Metrics):
    """What `LogisticModel.evaluate` returns. Lists by label follow the order of `labels`."""

    @property
    def scoreCol(self) -> str | None:
        return self.probabilityCol

    @property
    def labels(self) -> list[float]:
        """The labels that occur."""
        return [float(label) for label in np.flatnonzero(self._tally.confusion.sum(axis=1))]

    @property
    def accuracy(self) -> float:
        return self.weightedRecall

    @property
    def recallByLabel(self) -> list[float]:
        right, actual, _ = self._counts
        return _shares(right, actual)

    truePositiveRateByLabel = recallByLabel

    @property
    def precisionByLabel(self) -> list[float]:
        right, _, predicted = self._counts
        return _shares(right, predicted)

    @property
    def falsePositiveRateByLabel(self) -> list[float]:
        right, actual, predicted = self._counts
        return _shares(predicted - right, actual.sum() - actual)

    def fMeasureByLabel(self, beta: float = 1.0) -> list[float]:
        right, actual, predicted = self._counts
        return _shares((1 + beta**2) * right, beta**2 * actual + predicted)

    @property
    def weightedRecall(self) -> float:
        return self._weighted(self.recallByLabel)

    weightedTruePositiveRate = weightedRecall

    @property
    def weightedPrecision(self) -> float:
        return self._weighted(self.precisionByLabel)

    @property
    def weightedFalsePositiveRate(self) -> float:
        return self._weighted(self.falsePositiveRateByLabel)

    def weightedFMeasure(self, beta: float = 1.0) -> float:
        return self._weighted(self.fMeasureByLabel(beta))

    @cached_property
    def areaUnderROC(self) -> float:
        self._binary_histogram()  # its pass checks the labels, which the evaluator would not
        return self._scored.area_under_roc()

    @property
    def roc(self) -> DataFrame:
        return self._frame(["FPR", "TPR"], *self._roc)

    @property
    def pr(self) -> DataFrame:
        recall, precision = self._curve["recall"], self._curve["precision"]
        return self._frame(["recall", "precision"], [0.0, *recall], [precision[0], *precision])

    @property
    def precisionByThreshold(self) -> DataFrame:
        return self._by_threshold("precision")

    @property
    def recallByThreshold(self) -> DataFrame:
        return self._by_threshold("recall")

    @property
    def fMeasureByThreshold(self) -> DataFrame:
        return self._by_threshold("F-Measure")

    def plotRoc(self, ax: Axes | None = None) -> Axes:
        return plots.roc(self._roc, ax)

    def plotCalibration(self, ax: Axes | None = None) -> Axes:
        """The observed share of class 1 against its predicted probability, by tenths of the
        rows."""
        return plots.calibration(self._binary_histogram(), ax)

    def __repr__(self) -> str:
        return f"Accuracy {self.accuracy:.4f}, weighted F-measure {self.weightedFMeasure():.4f}"

    @cached_property
    def _tally(self) -> Tally:
        return self._scored.tally()

    def _binary_histogram(self) -> Histogram:
        if self._fitted.classes > 2:
            raise RuntimeError(f"Curves need a model of two classes, not {self._fitted.classes}.")
        assert self._tally.histogram is not None
        return self._tally.histogram

    @property
    def _counts(self) -> tuple[Array, Array, Array]:
        """For each label, the weight of rows predicted rightly, that have it, and that get it."""
        cells, labels = self._tally.confusion, np.array(self.labels, int)
        return cells.diagonal()[labels], cells.sum(axis=1)[labels], cells.sum(axis=0)[labels]

    def _weighted(self, by_label: list[float]) -> float:
        return float(np.average(by_label, weights=self._counts[1]))

    @cached_property
    def _curve(self) -> dict[str, list[float]]:
        """The measures when class 1 is predicted from each threshold up, highest first."""
        histogram = self._binary_histogram()
        wrong, right = np.cumsum(histogram.sums[:2, ::-1], axis=1)
        return {
            "threshold": histogram.thresholds[::-1].tolist(),
            "FPR": _shares(wrong, wrong[-1]),
            "recall": _shares(right, right[-1]),
            "precision": _shares(right, right + wrong),
            "F-Measure": _shares(2 * right, right + wrong + right[-1]),
        }

    @property
    def _roc(self) -> tuple[Array, Array]:
        return np.array([0, *self._curve["FPR"], 1]), np.array([0, *self._curve["recall"], 1])

    def _by_threshold(self, measure: str) -> DataFrame:
        return self._frame(["threshold", measure], self._curve["threshold"], self._curve[measure])

    def _frame(self, names: list[str], *columns: Array | list[float]) -> DataFrame:
        return self._scored.frame(names, np.column_stack(columns))


def _shares(parts: Array, wholes: Array) -> list[float]:
    """parts / wholes, and 0 where the whole is."""
    return [float(share) for share in parts / np.where(wholes > 0, wholes, 1)]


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
