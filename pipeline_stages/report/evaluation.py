"""What the metrics of all models stand on."""

from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import Any, Protocol

lazy from matplotlib.axes import Axes

from ..model.fitted import FittedModel
from ..numerics.inference.tallies import Tally
from ..numerics.linalg.matrices import Array
from ..numerics.linalg.moments import Moments
from ..numerics.rows import Rows
from . import plots

type DataFrame = Any  # Spark's


class ScoredRows(Protocol):
    """What the metrics ask of a model's predictions on some rows. Most take a scan."""

    @property
    def predictions(self) -> DataFrame: ...

    def error_moments(self) -> Moments:
        """Of the prediction, the residual, its size, and the label."""

    def tally(self) -> Tally:
        """Of a classifier's predictions."""

    def area_under_roc(self) -> float: ...

    def linear_predictors(self) -> AbstractContextManager[Rows]:
        """Rows whose one feature is the linear predictor, less their offset."""

    def residuals(self, kind: str, name: str) -> DataFrame:
        """One column, with that `name`."""

    def residual_range(self, kind: str) -> list[float]: ...

    def sample(self, kind: str, points: int) -> tuple[Array, Array]:
        """The fitted values and the residuals of at most so many rows."""

    def frame(self, names: list[str], rows: Array) -> DataFrame: ...


@dataclass(frozen=True)
class Evaluation:
    """A model's columns at the moment when it was asked to evaluate, and the rows."""

    features: str
    label: str
    prediction: str
    weight: str | None
    probability: str | None
    frequencies: bool
    rows: ScoredRows | None  # a loaded model has none


class Metrics:
    """A model's predictions on some rows. Each metric scans them when it is first asked for."""

    def __init__(self, fitted: FittedModel, evaluation: Evaluation) -> None:
        self.featuresCol, self.labelCol = evaluation.features, evaluation.label
        self.predictionCol, self.probabilityCol = evaluation.prediction, evaluation.probability
        self.weightCol, self._frequencies = evaluation.weight, evaluation.frequencies
        self._fitted, self._fit, self._rows = fitted, fitted.fit, evaluation.rows

    def __getstate__(self) -> dict[str, Any]:
        """A pickle holds the figures that are known, and no DataFrame."""
        return vars(self) | {"_rows": None}

    def __copy__(self) -> Metrics:
        other = object.__new__(type(self))
        vars(other).update(vars(self))
        return other

    @property
    def predictions(self) -> DataFrame:
        return self._scored.predictions

    @property
    def _scored(self) -> ScoredRows:
        if self._rows is None:
            raise RuntimeError(
                "This figure needs the training rows, and a loaded or pickled model lacks them. "
                "Use model.evaluate(df)."
            )
        return self._rows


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
