"""What all models have in common."""

import warnings
from abc import abstractmethod
from collections.abc import Callable, Sized
from dataclasses import replace
from typing import Any, Self

import numpy as np
import pandas as pd
from pyspark.ml import Model
from pyspark.ml.linalg import DenseVector
from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F

from ..model import arrays
from ..model.fitted import FittedModel
from ..model.predictor import Predictor
from ..model.saved import schema as saved
from ..model.sql.prediction import prediction_sql
from ..model.tables import Table
from ..numerics.linalg.matrices import Array
from ..report.advice import FitWarning, concerns
from ..report.evaluation import Evaluation
from ..spark.read.columns import Schema
from ..spark.scoring import outputs, row_columns
from ..spark.scoring.evaluation import Scored
from ..spark.scoring.marginal_effects import marginal_effects
from ..spark.scoring.matching import matched
from ..spark.scoring.reading import Reading
from ..spark.sql import Sql
from .label import label_output, warn_of_another_label
from .params import IntervalParams, PenaltyParams, StorageParams
from .persistence import Persistent

# By param, a column and any ML attributes.
type Outputs = dict[str, tuple[Column, dict[str, Any] | None]]


class BaseModel[S](Model, PenaltyParams, IntervalParams, StorageParams, Persistent):
    """A fitted model. An estimator's `fit` makes one, and so does `load`."""

    def __init__(self, fitted: FittedModel) -> None:
        super().__init__()
        self._fitted = fitted
        self._summary: S | None = None
        self._latest: tuple[str, Any] = "", None  # some params, and the predictor under them

    @property
    def numFeatures(self) -> int:
        return int(self._fitted.fit.coefficients.shape[1] - 1)

    @property
    def hasSummary(self) -> bool:
        return True

    @property
    def summary(self) -> S:
        """The training summary. It is saved with the model, but for figures that need a scan."""
        if self._summary is None:
            self._summary = self._summarise(self._evaluation(None))
        return self._summary

    def predict(self, value: Any) -> Any:
        """As `Scorer.predict`, of one row or a table. It also takes one vector of features."""
        margins, is_one = self._margins(value)
        predictions = self._predictor().predictions(margins)
        return float(predictions[0]) if is_one else predictions

    def toSQL(self, dialect: str = "spark") -> str:
        """One SQL expression for the prediction or, of two classes, the probability of class 1.

        It is null where `transform` would refuse a row. The dialects are "spark", "duckdb",
        "sqlite", "postgres" and "mysql".
        """
        return prediction_sql(self._predictor(), dialect)

    def marginalEffects(self, dataset: DataFrame) -> pd.DataFrame:
        """Over these rows, each variable's average slope, or each level's average change from the
        reference, with errors by the delta method. It takes one pass."""
        predictor = self._predictor(Schema(dataset))
        counts_rows = self._settings().frequencies or predictor.fit.family.has_trials
        weight = self._roles().weight if counts_rows else None
        storage = self.getIntermediateStorageLevel()
        return marginal_effects(dataset, self._fitted, predictor, weight, storage)

    def influence(self, dataset: DataFrame) -> DataFrame:
        """The rows of the fit with their `leverage`, `studentizedResidual` and `cooksDistance`."""
        schema, roles = Schema(dataset), self._roles()
        predictor = self._predictor(schema)
        return row_columns.influence(dataset, schema, predictor, roles.weight, roles.frequencies)

    @abstractmethod
    def _summarise(self, evaluation: Evaluation) -> S: ...

    @abstractmethod
    def _output_columns(self, reading: Reading, margin: Sql) -> Outputs:
        """The outputs but for intervals, from the name of the column of linear predictors."""

    def _warn(self) -> None:
        for message in concerns(self._fitted, self.getMaxIter()):
            warnings.warn(message, FitWarning, stacklevel=5)

    def _fitted_on(self, dataset: DataFrame) -> None:
        self._summary = self._summarise(self._evaluation(dataset, is_training=True))

    def _transform(self, dataset: DataFrame, read: Callable[..., Reading] = Reading) -> DataFrame:
        return self._scored(dataset, self.getHandleInvalid() in ("skip", "impute"), read)

    def _scored(
        self, dataset: DataFrame, needs_label: bool = False, read: Callable[..., Reading] = Reading
    ) -> DataFrame:
        schema = Schema(dataset)
        predictor = self._predictor(schema)
        response = predictor.encoding.response
        names = self._outputs() | label_output(self, schema, predictor.encoding)
        schema.check_unused(names)
        warn_of_another_label(self, schema, predictor.encoding)
        needs_label = needs_label and schema.holds(response)
        reads_label = needs_label or "labelCol" in names
        reading = read(dataset, schema, predictor, [response.expression] if reads_label else [])
        columns: Outputs = {}
        if reads_label:
            label, classes = reading.response(), {"type": "nominal", "vals": response.level_names}
            columns["labelCol"] = F.expr(label), classes if response.levels else {}
        if needs_label:
            reading.skip_unanswered(label)
        columns |= self._output_columns(reading, margin := reading.add_margin())
        if names.keys() & {"lowerCol", "upperCol"}:
            ends = outputs.interval(
                reading, margin, self.getIntervalLevel(), self.getIntervalType()
            )
            columns |= {"lowerCol": (F.expr(ends[0]), {}), "upperCol": (F.expr(ends[1]), {})}
        named = ((name, *columns[param]) for param, name in names.items())
        return reading.layers.finish(
            [c.alias(name, metadata={} if a is None else {"ml_attr": a}) for name, c, a in named]
        )

    def _predictor(self, schema: Schema | None = None) -> Predictor:
        """With the columns that the params name now, checked against a frame's `schema`."""
        (features, param), values = self._features(), self._values()
        if self._latest[0] != (key := repr(values)):
            self._latest = key, Predictor.of(self._fitted, values)
        predictor: Predictor = self._latest[1]
        if schema is None:
            return predictor
        for offset in predictor.offsets:
            schema.check(offset, "offsetCol" if values.get("offsetCol") else "formula")
        return replace(predictor, encoding=matched(predictor.encoding, schema, features, param))

    def _margins(self, rows: Any) -> tuple[Array, bool]:
        """The (rows, c) linear predictors, and whether the rows are just one."""
        predictor = self._predictor()
        is_sequence = type(rows) in (list, tuple, np.ndarray)
        is_nested = is_sequence and len(rows) and isinstance(rows[0], Sized)  # which is refused
        if hasattr(rows, "toArray") or (is_sequence and not is_nested):
            return arrays.margins_of_vector(predictor, rows), True
        table = Table.of(rows, predictor.encoding.columns)
        return arrays.margins(predictor, table), table.is_row

    def _evaluation(self, dataset: DataFrame | None, is_training: bool = False) -> Evaluation:
        """The predictions on `dataset`, under the params of this moment."""
        model, encoding, weight = self.copy(), self._fitted.encoding, self._roles().weight
        model._set(lowerCol=None, upperCol=None)
        for name in {"predictionCol", "probabilityCol"} & self._values().keys():
            model._set(
                **{name: model.getOrDefault(name) or f"{name}_{self.uid}"}
            )  # metrics need it
        skip = self.getHandleInvalid() != "error"
        if self.getHandleInvalid() == "keep":
            model.setHandleInvalid("skip")
        rows = None
        if dataset is not None:
            if self.getLabelCol() in Schema(dataset) and encoding.is_formula:
                model.setLabelCol("")
            absorbed = self._fitted.fit.absorbed
            without_singletons = bool(is_training and absorbed and absorbed.singletons)
            options = weight, skip, self.getIntermediateStorageLevel(), without_singletons
            rows = Scored(model._scored, model._predictor, dataset, model._outputs(), *options)
        columns = self.getFeaturesCol(), self.getLabelCol(), model.getPredictionCol(), weight
        return Evaluation(
            *columns, model._outputs().get("probabilityCol"), self._settings().frequencies, rows
        )

    def _native_params(self, *names: str) -> dict[str, Any]:
        """The params that MLlib's model has too. It is refused if it cannot predict the same."""
        encoding = self._fitted.encoding
        are_columns = all(v.expression.is_column and not v.is_category for v in encoding.variables)
        is_plain = are_columns and all(len(term.variables) == 1 for term in encoding.terms)
        has_offset = encoding.offsets or (self._roles().offset and "offsetCol" not in names)
        if not is_plain or encoding.absorbed or has_offset:
            raise ValueError(
                "MLlib's model reads one vector of numbers. It has no categories, expressions, "
                "fills or absorbed effects, and no offset but a GLM's offsetCol. Use toSQL()."
            )
        shared = "featuresCol", "labelCol", "predictionCol", "weightCol", "fitIntercept", "regParam"
        return {name: value for name, value in self._values().items() if name in (*shared, *names)}

    def _contents(self) -> saved.Contents:
        return saved.contents_of(self._fitted)

    @classmethod
    def _from_contents(cls, contents: saved.Contents) -> Self:
        return cls(saved.model_of(contents))


class RegressionModel[S](BaseModel[S]):
    """A model with one linear predictor, whose prediction is the label's mean."""

    @property
    def coefficients(self) -> DenseVector:
        return DenseVector(self._fitted.fit.coefficients[0, 1:].copy())

    @property
    def intercept(self) -> float:
        return float(self._fitted.fit.coefficients[0, 0])

    def __repr__(self) -> str:
        return f"{type(self).__name__}: uid={self.uid}, numFeatures={self.numFeatures}"

    def _output_columns(self, reading: Reading, margin: Sql) -> Outputs:
        mean = F.expr(outputs.mean(reading, margin))
        return {"predictionCol": (mean, {}), "linkPredictionCol": (F.col(margin), {})}
