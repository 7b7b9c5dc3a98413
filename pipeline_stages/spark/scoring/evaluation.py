"""A model's predictions on a frame, and passes over them for the metrics."""

import contextlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from pyspark.errors import SparkRuntimeException
from pyspark.ml.evaluation import BinaryClassificationEvaluator
from pyspark.ml.functions import vector_to_array
from pyspark.sql import Column, DataFrame, Window
from pyspark.sql import functions as F

from ...model import expressions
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
from ..sql import column
from . import row_columns
from .layers import Layers
from .margins import Reading, add_margin
from .response import response_sql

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

    @property
    def y(self) -> Column:
        return column(Y)

    @property
    def w(self) -> Column:
        return column(W)

    @cached_property
    def response(self) -> Variable:
        return self.predictor_for(None).encoding.response

    @cached_property
    def labelled(self) -> DataFrame:
        """The predictions, with `y` and `w`."""
        rows = self.transform(self.usable.drop(*self.outputs.values()))
        predictor = self.predictor_for(None)
        if not (self.without_singletons and (absorbed := predictor.encoding.absorbed)):
            return rows
        level = Window.partitionBy(Schema(rows).column(absorbed.name))
        is_frequency = predictor.fit.observations != predictor.fit.rows
        count = F.sum(self.w if is_frequency else F.signum(self.w)).over(level)
        return (
            rows.withColumn(f"{W} count", count).where(column(f"{W} count") > 1).drop(f"{W} count")
        )

    @cached_property
    def usable(self) -> DataFrame:
        """The rows with `y` and `w`, less any that are skipped for those."""
        schema = Schema(self.rows)
        schema.check_as_fitted(self.response, "labelCol")
        if self.weight:
            schema.number(self.weight, "weightCol")
        weight = self.predictor_for(None).encoding.weight(self.weight) or expressions.ONE
        layers = Layers(self.rows, schema, [self.response.expression, weight])
        y = response_sql(layers, self.response, "null" if self.skip else "error")
        rows = layers.finish([F.expr(y).alias(Y), F.expr(layers.value(weight)).alias(W)])
        return rows.where(is_finite(self.y) & is_finite(self.w)) if self.skip else rows

    def reading(self) -> tuple[Reading, str, str]:
        """Of the usable rows, with the names of their `y` and `w`."""
        schema = Schema(self.usable)
        reading = Reading(self.usable, schema, self.predictor_for(schema))
        y, w = reading.layers.add_columns([self.y, self.w])
        return reading, y, w

    @property
    def predictions(self) -> DataFrame:
        return self.labelled.drop(Y, W)

    def error_moments(self) -> Moments:
        residual = self.y - self._output("predictionCol")
        features = self._output("predictionCol"), residual, F.abs(residual)
        # A missing label should be reported as that, and not as a missing residual too.
        present = [F.when(is_finite(self.y), value).otherwise(0.0) for value in features]
        with self._opened(self.labelled, present) as data:
            return data.reduce(Moments.of, Moments.merge)

    def tally(self) -> Tally:
        features = [self._output("predictionCol"), self._output("probabilityCol")]
        with self._opened(self.labelled, features) as data:
            return data.reduce(Tally.of, Tally.merge)

    def area_under_roc(self) -> float:
        score = vector_to_array(self._output("probabilityCol"))[1]
        rows = self.labelled.select(score, self.y, self.w).toDF("rawPrediction", "label", "weight")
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
        residual = (self.y - fitted) * (F.sqrt(self.w) if kind == "weighted" else 1)
        return self.labelled.select(fitted, residual).toDF("fitted", kind)

    def linear_predictors(self) -> contextlib.AbstractContextManager[TrainingData]:
        reading, *_ = self.reading()
        margin, is_unexposed = add_margin(reading), reading.is_unexposed or "false"
        feature = F.expr(f"if({is_unexposed}, 0D, {margin} - {reading.offset or 0})")
        offset = F.expr(f"if({is_unexposed}, {margin}, {reading.offset or 0})")
        return self._opened(reading.layers.df, [feature], offset if reading.offset else None)

    @contextlib.contextmanager
    def _opened(
        self,
        rows: DataFrame,
        features: list[Column],
        offset: Column | None = None,
    ) -> Iterator[TrainingData]:
        """Labels and weights are checked as in a fit, under their own names."""
        label = self.response.name
        names = tuple(f"{label} score {index}" for index in range(len(features)))
        weight = self.weight if self.weight and self.weight != label else f"{label} weight"
        columns = dict(zip(names, features, strict=True)) | {label: self.y, weight: self.w}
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
    return F.abs(value) < F.expr(expressions.INFINITY)  # in Spark SQL, NaN is above everything
