"""A model's predictions on a frame, and passes over them for the metrics."""

import contextlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property

from pyspark.errors import SparkRuntimeException
from pyspark.sql import Column, DataFrame, Window
from pyspark.sql import functions as F

from ...design import expressions
from ...design.predictor import Predictor
from ...design.roles import Roles
from ...design.variables import Variable
from ...numerics.families.family import Family
from ...numerics.rows import Block
from ..passes.training_data import TrainingData, opened
from ..read.columns import Schema
from ..read.layout import Limits
from ..read.source import Source
from ..sql import column
from .layers import Layers
from .margins import Reading, add_margin
from .response import response_sql

# Columns that the public frames leave out.
Y, W = "label of the evaluation", "weight of the evaluation"


@dataclass(frozen=True)
class Scored:
    transform: Callable[[DataFrame], DataFrame]
    predictor_for: Callable[[Schema | None], Predictor]
    rows: DataFrame
    outputs: tuple[str, ...]  # the columns that `transform` adds, in place of any that `rows` has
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
        rows = self.transform(self.usable.drop(*self.outputs))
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

    def reduce[V](
        self,
        features: list[Column],
        of: Callable[[Block], V],
        merge: Callable[[V, V], V],
        family: Family | None = None,
    ) -> V:
        """One pass, with `features` of the predictions as x."""
        with self._opened(self.labelled, features, family) as data:
            return data.reduce(of, merge)

    def linear_predictors(self, family: Family) -> contextlib.AbstractContextManager[TrainingData]:
        """Rows whose one feature is the linear predictor, less their offset."""
        reading, *_ = self.reading()
        margin, is_unexposed = add_margin(reading), reading.is_unexposed or "false"
        feature = F.expr(f"if({is_unexposed}, 0D, {margin} - {reading.offset or 0})")
        offset = F.expr(f"if({is_unexposed}, {margin}, {reading.offset or 0})")
        return self._opened(
            reading.layers.df, [feature], family, offset if reading.offset else None
        )

    @contextlib.contextmanager
    def _opened(
        self,
        rows: DataFrame,
        features: list[Column],
        family: Family | None,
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
        with opened("evaluate", source, source.layout(Limits(), family), self.storage) as data:
            try:
                yield data
            except SparkRuntimeException as error:  # a row that scoring refuses
                if error.getCondition() != "USER_RAISED_EXCEPTION":
                    raise
                raise ValueError((error.getMessageParameters() or {})["errorMessage"]) from None


def is_finite(value: Column) -> Column:
    return F.abs(value) < F.expr(expressions.INFINITY)  # in Spark SQL, NaN is above everything
