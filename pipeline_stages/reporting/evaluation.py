"""What the metrics of all models stand on."""

from dataclasses import dataclass
from typing import Any

from pyspark.sql import DataFrame

from ..engine.scoring.evaluation import Scored, W, Y
from ..stages.record import Record


@dataclass(frozen=True)
class Evaluation:
    """A model's columns at the moment when it was asked to evaluate, and the rows."""

    features: str
    label: str
    prediction: str
    weight: str | None
    probability: str | None
    frequencies: bool
    rows: Scored | None  # a loaded model has none


class Metrics:
    """A model's predictions on some rows. Each metric scans them when it is first asked for."""

    def __init__(self, record: Record, evaluation: Evaluation) -> None:
        self.featuresCol, self.labelCol = evaluation.features, evaluation.label
        self.predictionCol, self.probabilityCol = evaluation.prediction, evaluation.probability
        self.weightCol, self._frequencies = evaluation.weight, evaluation.frequencies
        self._record, self._fit, self._rows = record, record.fit, evaluation.rows

    def __getstate__(self) -> dict[str, Any]:
        """A pickle holds the figures that are known, and no DataFrame."""
        return vars(self) | {"_rows": None}

    def __copy__(self) -> Metrics:
        other = object.__new__(type(self))
        vars(other).update(vars(self))
        return other

    @property
    def predictions(self) -> DataFrame:
        return self._scored.labelled.drop(Y, W)

    @property
    def _scored(self) -> Scored:
        if self._rows is None:
            raise RuntimeError(
                "This figure needs the training rows, and a loaded or pickled model lacks them. "
                "Use model.evaluate(df)."
            )
        return self._rows
