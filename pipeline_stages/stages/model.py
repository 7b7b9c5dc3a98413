"""What all models have in common."""

import warnings
from abc import abstractmethod
from collections.abc import Mapping
from dataclasses import replace
from typing import Any, Self

import pandas as pd
from pyspark.ml import Model
from pyspark.ml.linalg import DenseVector, Vector
from pyspark.sql import Column, DataFrame, Row
from pyspark.sql import functions as F

from ..model import expressions
from ..model.fitted import FittedModel
from ..model.predictor import Predictor
from ..model.saved import schema as saved
from ..numerics.linalg.matrices import Array
from ..report.advice import FitWarning, concerns
from ..report.evaluation import Evaluation
from ..spark.read.columns import Schema
from ..spark.saving.sql import prediction_sql
from ..spark.scoring import row_columns
from ..spark.scoring.evaluation import Scored
from ..spark.scoring.marginal_effects import marginal_effects
from ..spark.scoring.margins import Reading, add_margin
from ..spark.scoring.matching import matched
from ..spark.scoring.one_row import margins_of_row, margins_of_vector, within_range
from ..spark.scoring.outputs import mean_sql
from ..spark.scoring.response import response_sql, skip_unanswered
from .label import label_output, warn_of_another_label
from .params import IntervalParams, PenaltyParams, StorageParams
from .persistence import Persistent

type Features = Vector | Array | list[float] | Mapping[str, Any] | Row
# By param, a column and any ML attributes.
type Outputs = dict[str, tuple[Column, dict[str, Any] | None]]


def named_outputs(outputs: Outputs, names: dict[str, str]) -> list[Column]:
    """Those that have a name, with the attributes that evaluators and assemblers read."""
    named = [(*outputs[param], name) for param, name in names.items()]
    return [
        value.alias(name, metadata={} if own is None else {"ml_attr": own})
        for value, own, name in named
    ]


class BaseModel[S](Model, PenaltyParams, IntervalParams, StorageParams, Persistent):
    """A fitted model. An estimator's `fit` makes one, and so does `load`."""

    def __init__(self, record: FittedModel) -> None:
        super().__init__()
        self._record = record
        self._summary: S | None = None

    @property
    def numFeatures(self) -> int:
        return int(self._record.fit.coefficients.shape[1] - 1)

    @property
    def hasSummary(self) -> bool:
        return True

    @property
    def summary(self) -> S:
        """The training summary. It is saved with the model, but for figures that need a scan."""
        if self._summary is None:
            self._summary = self._summarise(self._evaluation(None))
        return self._summary

    def toSQL(self, dialect: str = "spark") -> str:
        """One SQL expression for the prediction or, of two classes, the probability of class 1.

        It is null where `transform` would refuse a row. Other dialects need the `sql` extra.
        """
        return prediction_sql(self._predictor(), self._prediction_sql, dialect)

    def marginalEffects(self, dataset: DataFrame) -> pd.DataFrame:
        """Over these rows, each variable's average slope, or each level's average change from the
        reference, with errors by the delta method. It takes one pass."""
        predictor = self._predictor(Schema(dataset))
        counts_rows = self._settings().frequencies or predictor.fit.family.has_trials
        weight = self._roles().weight if counts_rows else None
        storage = self.getIntermediateStorageLevel()
        return marginal_effects(dataset, self._record, predictor, weight, storage)

    def influence(self, dataset: DataFrame) -> DataFrame:
        """The rows of the fit with their `leverage`, `studentizedResidual` and `cooksDistance`."""
        schema = Schema(dataset)
        return row_columns.influence(
            dataset,
            schema,
            self._predictor(schema),
            self._roles().weight,
            self._settings().frequencies,
        )

    @abstractmethod
    def _summarise(self, evaluation: Evaluation) -> S: ...

    @abstractmethod
    def _output_columns(self, margin: str) -> Outputs:
        """The outputs but for intervals, from the name of the column of linear predictors."""

    @abstractmethod
    def _prediction_sql(self, margins: list[str]) -> str: ...

    def _warn(self) -> None:
        for message in concerns(self._record, self.getMaxIter()):
            warnings.warn(message, FitWarning, stacklevel=5)

    def _fitted_on(self, dataset: DataFrame) -> None:
        self._summary = self._summarise(self._evaluation(dataset, is_training=True))

    def _transform(self, dataset: DataFrame) -> DataFrame:
        return self._scored(dataset, needs_label=self.getHandleInvalid() == "skip")

    def _scored(self, dataset: DataFrame, needs_label: bool = False) -> DataFrame:
        schema = Schema(dataset)
        predictor = self._predictor(schema)
        response = predictor.encoding.response
        names = self._outputs() | label_output(self, schema, predictor.encoding)
        schema.check_unused(names)
        warn_of_another_label(self, schema, predictor.encoding)
        needs_label = needs_label and schema.holds(response)
        reads_label = needs_label or "labelCol" in names
        reading = Reading(dataset, schema, predictor, [response.expression] * reads_label)

        outputs: Outputs = {}
        if reads_label:  # a new class is one more, which evaluators count as never predicted
            label = response_sql(reading.layers, response, "more")
            attributes = {"type": "nominal", "vals": response.level_names}
            outputs["labelCol"] = F.expr(label), attributes if response.levels else {}
        if needs_label:
            skip_unanswered(reading.layers, label)
        margin = add_margin(reading)
        outputs |= self._output_columns(margin)
        if names.keys() & {"lowerCol", "upperCol"}:
            options = self.getIntervalLevel(), self.getIntervalType()
            lower, upper = row_columns.interval(reading, margin, *options)
            outputs |= {"lowerCol": (F.expr(lower), {}), "upperCol": (F.expr(upper), {})}
        return reading.layers.finish(named_outputs(outputs, names))

    def _predictor(self, schema: Schema | None = None) -> Predictor:
        """With the columns that the params name now, checked against a frame's `schema`."""
        fit, encoding, offset = self._record.fit, self._record.encoding, self._roles().offset
        offsets = encoding.offsets + ((expressions.column(offset),) if offset else ())
        encoding = matched(encoding, schema, *self._features())
        if not encoding.is_formula:
            label = self.getLabelCol()
            encoding = replace(
                encoding,
                response=replace(
                    encoding.response, name=label, expression=expressions.column(label)
                ),
            )
        for own in offsets if schema else ():
            schema.check(own, "offsetCol" if offset else "formula")  # type: ignore[union-attr]
        return Predictor(encoding, fit, offsets, self.getHandleInvalid(), self.getUnseenLevels())

    def _margins(self, value: Features) -> Array:
        """The linear predictors of one row, or of one vector, which has no offset."""
        if isinstance(value, Row | Mapping):
            return margins_of_row(
                self._predictor(), value.asDict(recursive=True) if isinstance(value, Row) else value
            )
        if self._record.fit.absorbed:
            raise TypeError("A model with absorbed effects predicts from a dict or a Row.")
        return margins_of_vector(self._record.fit.coefficients, value)

    def _evaluation(self, dataset: DataFrame | None, is_training: bool = False) -> Evaluation:
        """The predictions on `dataset`, under the params of this moment."""
        model, encoding, weight = self.copy(), self._record.encoding, self._roles().weight
        model._set(lowerCol=None, upperCol=None)
        for own in model.params:
            if own.name in ("predictionCol", "probabilityCol") and not model.getOrDefault(own):
                model._set(**{own.name: f"{own.name}_{self.uid}"})  # the metrics need it
        if skip := self.getHandleInvalid() != "error":
            model.setHandleInvalid("skip")
        rows = None
        if dataset is not None:
            if self.getLabelCol() in Schema(dataset) and encoding.is_formula:
                model.setLabelCol("")
            absorbed = self._record.fit.absorbed
            without_singletons = bool(is_training and absorbed and absorbed.singletons)
            options = weight, skip, self.getIntermediateStorageLevel(), without_singletons
            outputs = model._outputs()
            rows = Scored(model._scored, model._predictor, dataset, outputs, *options)
        columns = self.getFeaturesCol(), self.getLabelCol(), model.getPredictionCol(), weight
        return Evaluation(
            *columns, model._outputs().get("probabilityCol"), self._settings().frequencies, rows
        )

    def _native_params(self, *names: str) -> dict[str, Any]:
        """The params that MLlib's model has too. It is refused if it cannot predict the same."""
        encoding = self._record.encoding
        is_plain = all(len(term.variables) == 1 for term in encoding.terms) and not any(
            v.is_category or v.expression[0] != expressions.COLUMN for v in encoding.variables
        )
        has_offset = encoding.offsets or (self._roles().offset and "offsetCol" not in names)
        if not is_plain or encoding.absorbed or has_offset:
            raise ValueError(
                "MLlib's model reads one vector of numbers. It has no categories, expressions or "
                "absorbed effects, and no offset but a GLM's offsetCol. Use toSQL() instead."
            )
        shared = (
            "featuresCol",
            "labelCol",
            "predictionCol",
            "weightCol",
            "fitIntercept",
            "regParam",
        )
        values = {name: self._optional(self.getParam(name)) for name in (*shared, *names)}
        return {name: value for name, value in values.items() if value is not None}

    def _contents(self) -> saved.Contents:
        return saved.contents_of(self._record)

    @classmethod
    def _from_contents(cls, contents: saved.Contents) -> Self:
        return cls(saved.record_of(contents))


class RegressionModel[S](BaseModel[S]):
    """A model with one linear predictor, whose prediction is the label's mean."""

    @property
    def coefficients(self) -> DenseVector:
        return DenseVector(self._record.fit.coefficients[0, 1:].copy())

    @property
    def intercept(self) -> float:
        return float(self._record.fit.coefficients[0, 0])

    def predict(self, value: Features) -> float:
        """The prediction for one row, as a dict or a Row, or for one vector of features."""
        margins = within_range(self._predictor(), self._margins(value))
        return float(self._record.fit.family.link.prediction(margins)[0])

    def __repr__(self) -> str:
        return f"{type(self).__name__}: uid={self.uid}, numFeatures={self.numFeatures}"

    def _output_columns(self, margin: str) -> Outputs:
        mean = F.expr(self._prediction_sql([margin]))
        return {"predictionCol": (mean, {}), "linkPredictionCol": (F.col(margin), {})}

    def _prediction_sql(self, margins: list[str]) -> str:
        return mean_sql(self._record.fit.family.link, margins[0])
