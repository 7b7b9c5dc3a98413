"""A model's predictions on a frame, and passes over them for the metrics."""

import contextlib
import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from pyspark.errors import SparkRuntimeException
from pyspark.ml.evaluation import BinaryClassificationEvaluator
from pyspark.ml.functions import vector_to_array
from pyspark.sql import Column, DataFrame, Window
from pyspark.sql import functions as F

from ...model.expressions import ONE
from ...model.predictor import Predictor
from ...model.roles import Roles
from ...model.variables import Variable
from ...numerics.inference.tallies import Tally
from ...numerics.linalg.matrices import Array
from ...numerics.linalg.moments import Moments
from ..passes.training_data import TrainingData, opened
from ..read.columns import Schema
from ..read.layout import Limits
from ..read.source import Source
from ..sql import Sql, column, sql
from . import row_columns
from .layers import Layers
from .reading import Reading

# Columns that the public frames leave out.
Y, W = "label of the evaluation", "weight of the evaluation"
SAMPLE_SEED = 7919  # not one that users give to `rand`, whose draws it would repeat


@dataclass(frozen=True)
class Scored:
    """The `ScoredRows` of a DataFrame."""

    transform: Callable[[DataFrame], DataFrame]
    predictor_for: Callable[[Schema | None], Predictor]
    rows: DataFrame
    outputs: dict[str, str]  # by param, what `transform` adds, in place of any that `rows` has
    weight: str | None
    skip: bool
    storage: str
    without_singletons: bool = False  # of an absorbed factor, as in the fit's own figures

    @cached_property
    def response(self) -> Variable:
        return self.predictor_for(None).encoding.response

    @cached_property
    def labelled(self) -> DataFrame:
        """The predictions, with Y and W."""
        rows = self.transform(self.usable.drop(*self.outputs.values()))
        predictor = self.predictor_for(None)
        if not (self.without_singletons and (absorbed := predictor.encoding.absorbed)):
            return rows
        level = Window.partitionBy(Schema(rows).column(absorbed.name))
        is_frequency = predictor.fit.observations != predictor.fit.rows
        count = F.sum(column(W) if is_frequency else F.signum(column(W))).over(level)
        name = f"{W} count"
        return rows.withColumn(name, count).where(column(name) > 1).drop(name)

    @cached_property
    def usable(self) -> DataFrame:
        """The rows with Y and W, less any that are skipped for those."""
        schema = Schema(self.rows)
        schema.check_as_fitted(self.response, "labelCol")
        if self.weight:
            schema.number(self.weight, "weightCol")
        encoding = self.predictor_for(None).encoding
        weight = encoding.weight(self.weight) or ONE
        layers = Layers(self.rows, schema, [self.response.expression, weight], encoding.columns)
        y = layers.response(self.response, "null" if self.skip else "error")
        rows = layers.finish([F.expr(y).alias(Y), F.expr(layers.value(weight)).alias(W)])
        return rows.where(is_finite(column(Y)) & is_finite(column(W))) if self.skip else rows

    def reading(self) -> tuple[Reading, Sql, Sql]:
        """Of the usable rows, with the names of their Y and W."""
        schema = Schema(self.usable)
        reading = Reading(self.usable, schema, self.predictor_for(schema))
        y, w = reading.layers.add_columns([column(Y), column(W)])
        return reading, y, w

    @property
    def predictions(self) -> DataFrame:
        return self.labelled.drop(Y, W)

    def error_moments(self) -> Moments:
        residual = column(Y) - self._output("predictionCol")
        features = self._output("predictionCol"), residual, F.abs(residual)
        # A missing label should be reported as that, and not as a missing residual too.
        present = [F.when(is_finite(column(Y)), value).otherwise(0.0) for value in features]
        with self._opened(self.labelled, present) as data:
            return data.reduce(Moments.of, Moments.merge)

    def tally(self) -> Tally:
        features = [self._output("predictionCol"), self._output("probabilityCol")]
        with self._opened(self.labelled, features) as data:
            return data.reduce(Tally.of, Tally.merge)

    def area_under_roc(self) -> float:
        score = vector_to_array(self._output("probabilityCol"))[1]
        rows = self.labelled.select(score, column(Y), column(W)).toDF(
            "rawPrediction", "label", "weight"
        )
        return BinaryClassificationEvaluator(weightCol="weight").evaluate(rows)

    def residuals(self, kind: str, name: str) -> DataFrame:
        return self._residuals(kind).select(F.col(kind).alias(name))

    def residual_range(self, kind: str) -> list[float]:
        return list(self._residuals(kind).agg(F.min(kind), F.max(kind)).collect()[0])

    def sample(self, kind: str, points: int) -> tuple[Array, Array]:
        rows = self._residuals(kind).select("fitted", kind).dropna()
        fitted, residuals = np.array(rows.orderBy(F.rand(SAMPLE_SEED)).limit(points).collect()).T
        return fitted, residuals

    def frame(self, names: list[str], rows: Array) -> DataFrame:
        return self.rows.sparkSession.createDataFrame(rows.tolist(), names)

    def _output(self, param: str) -> Column:
        return column(self.outputs[param])

    def _residuals(self, kind: str) -> DataFrame:
        """A frame with the columns "fitted" and `kind`. Only some kinds need the family."""
        if kind not in ("response", "weighted"):
            return row_columns.residuals(*self.reading())
        fitted = self._output("predictionCol")
        residual = (column(Y) - fitted) * (F.sqrt(column(W)) if kind == "weighted" else 1)
        return self.labelled.select(fitted, residual).toDF("fitted", kind)

    def linear_predictors(self) -> contextlib.AbstractContextManager[TrainingData]:
        reading, *_ = self.reading()
        margin, is_unexposed = reading.add_margin(), reading.is_unexposed or Sql("false")
        feature = F.expr(sql(t"if({is_unexposed}, 0D, {margin} - {reading.offset or 0})"))
        offset = F.expr(sql(t"if({is_unexposed}, {margin}, {reading.offset or 0})"))
        return self._opened(reading.layers.df, [feature], offset if reading.offset else None)

    @contextlib.contextmanager
    def _opened(
        self, rows: DataFrame, features: list[Column], offset: Column | None = None
    ) -> Iterator[TrainingData]:
        """Labels and weights are checked as in a fit, under their own names."""
        label = self.response.name
        names = tuple(f"{label} score {index}" for index in range(len(features)))
        weight = self.weight if self.weight and self.weight != label else f"{label} weight"
        columns = dict(zip(names, features, strict=True)) | {label: column(Y), weight: column(W)}
        roles = Roles(names, label=label, weight=weight)
        if offset is not None:
            columns[f"{label} offset"], roles = offset, replace(roles, offset=f"{label} offset")
        source = Source.of(rows.select(*columns.values()).toDF(*columns), roles)
        family = self.predictor_for(None).fit.family
        with opened("evaluate", source, source.layout(Limits(), family), self.storage) as data:
            try:
                yield data
            except SparkRuntimeException as error:  # a row that scoring refuses
                if error.getCondition() != "USER_RAISED_EXCEPTION":
                    raise
                raise ValueError((error.getMessageParameters() or {})["errorMessage"]) from None


def is_finite(value: Column) -> Column:
    return F.abs(value) < math.inf  # in Spark SQL, NaN is above everything
