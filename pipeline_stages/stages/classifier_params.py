"""The params of the classifiers and their model."""

from dataclasses import replace
from typing import Any, Self

import numpy as np
from pyspark.ml.param import shared

from ..model.roles import Roles
from ..numerics.fit import Bounds
from ..numerics.linalg.matrices import Array
from .checks import accessors, list_of, matrix, one_of, param, real, text, vector
from .params import CommonParams


class ClassifierParams(CommonParams, shared.HasProbabilityCol, shared.HasRawPredictionCol):
    family = param(
        "family",
        one_of("auto", "binomial", "multinomial"),
        "'binomial', 'multinomial', or 'auto' for binomial if the labels are 0 and 1.",
        "auto",
    )
    threshold = param(
        "threshold", real(0, 1), "of two classes, 1 is predicted above this probability.", 0.5
    )
    thresholds = param(
        "thresholds",
        list_of(real(0)),
        "one for each class: the class with the largest probability / threshold is predicted.",
    )
    predictedLabelCol = param(
        "predictedLabelCol",
        text,
        "an output, for a label of text: the class as the data spell it.",
        "predictedLabel",
    )

    getPredictedLabelCol, setPredictedLabelCol = accessors(predictedLabelCol)
    getFamily, setFamily = accessors(family)
    setProbabilityCol = accessors(shared.HasProbabilityCol.probabilityCol)[1]
    setRawPredictionCol = accessors(shared.HasRawPredictionCol.rawPredictionCol)[1]

    def _roles(self) -> Roles:
        return replace(super()._roles(), takes_text_label=True)

    def _outputs(self) -> dict[str, str]:
        return self._named(self.rawPredictionCol, self.probabilityCol) | super()._outputs()

    def setThreshold(self, value: float) -> Self:
        """Sets `threshold`, and clears `thresholds`."""
        return self._set(threshold=value, thresholds=None)

    def setThresholds(self, value: list[float]) -> Self:
        """Sets `thresholds`, and clears `threshold`."""
        return self._set(thresholds=value, threshold=None)

    def getThreshold(self) -> float:
        """Gets `threshold`, or what two `thresholds` amount to."""
        if not self.isSet(self.thresholds):
            return self.getOrDefault(self.threshold)
        thresholds = self.getThresholds()
        if len(thresholds) != 2:
            raise ValueError(f"There is no single threshold for {len(thresholds)} classes.")
        return thresholds[1] / sum(thresholds)

    def getThresholds(self) -> list[float]:
        """Gets `thresholds`, or what `threshold` amounts to."""
        threshold = self.getOrDefault(self.threshold)
        if not self.isSet(self.thresholds):
            return [1 - threshold, threshold]
        thresholds = self.getOrDefault(self.thresholds)
        if thresholds.count(0) > 1 or not sum(thresholds):
            raise ValueError(f"At most one of thresholds may be 0, not {thresholds}.")
        if self.isSet(self.threshold) and abs(thresholds[-1] / sum(thresholds) - threshold) > 1e-5:
            raise ValueError("threshold and thresholds disagree. Set only one of them.")
        return thresholds

    def _values(self) -> dict[str, Any]:
        self.getThresholds()  # which refuses those that disagree
        return super()._values()


class BoundParams(CommonParams):
    """As in MLlib, a bound has one row if the fit is binomial, and else one for each class."""

    lowerBoundsOnCoefficients = param("lowerBoundsOnCoefficients", matrix, "the least slopes.")
    upperBoundsOnCoefficients = param("upperBoundsOnCoefficients", matrix, "the greatest slopes.")
    lowerBoundsOnIntercepts = param("lowerBoundsOnIntercepts", vector, "the least intercepts.")
    upperBoundsOnIntercepts = param("upperBoundsOnIntercepts", vector, "the greatest intercepts.")

    getLowerBoundsOnCoefficients, setLowerBoundsOnCoefficients = accessors(
        lowerBoundsOnCoefficients
    )
    getUpperBoundsOnCoefficients, setUpperBoundsOnCoefficients = accessors(
        upperBoundsOnCoefficients
    )
    getLowerBoundsOnIntercepts, setLowerBoundsOnIntercepts = accessors(lowerBoundsOnIntercepts)
    getUpperBoundsOnIntercepts, setUpperBoundsOnIntercepts = accessors(upperBoundsOnIntercepts)

    def _bounds(self, rows: int, width: int, intercept: bool) -> Bounds | None:
        lower, upper = np.full((rows, 1 + width), -np.inf), np.full((rows, 1 + width), np.inf)
        places: dict[Any, Array] = {
            self.lowerBoundsOnCoefficients: lower[:, 1:],
            self.upperBoundsOnCoefficients: upper[:, 1:],
            self.lowerBoundsOnIntercepts: lower[:, 0],
            self.upperBoundsOnIntercepts: upper[:, 0],
        }
        given = {bound: place for bound, place in places.items() if self.isSet(bound)}
        for bound, place in given.items():
            values = self.getOrDefault(bound).toArray()
            if values.shape != place.shape:
                raise ValueError(
                    f"{bound.name} must have the shape {place.shape}, not {values.shape}."
                )
            place[:] = values
        if (lower > upper).any():
            raise ValueError("A lower bound lies above its upper bound. Check both.")
        bounds = Bounds(lower, upper)
        if bounds.on_intercepts and not intercept:
            raise ValueError("A fit without an intercept takes no bounds on it. Leave them unset.")
        return bounds if given else None
