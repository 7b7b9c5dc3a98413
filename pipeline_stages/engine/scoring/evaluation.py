"""A model's predictions on a frame, and passes over them for the metrics."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F

from ...design import expressions
from ...design.roles import Roles
from ...design.variables import Variable
from ...numerics.families.family import LabelRule
from ...numerics.rows import Block
from ..passes.training_data import opened
from ..read.columns import Schema
from ..read.layout import Limits
from ..read.source import Source
from ..sql import column
from .layers import Layers
from .lookups import add_codes
from .margins import Predictor

Y = "label of the evaluation"  # a column that the public frames leave out


def response_sql(layers: Layers, response: Variable) -> str:
    """The response as a number: null for a class that the fit did not see."""
    if not response.is_category:
        return layers.value(response.expression)
    ((_, code),) = add_codes(layers, [response])
    return f"double(nullif({code}, {len(response.levels)}))"


@dataclass(frozen=True)
class Scored:
    transform: Callable[[DataFrame], DataFrame]
    predictor_for: Callable[[Schema | None], Predictor]
    rows: DataFrame
    outputs: tuple[str, ...]  # the columns that `transform` adds, in place of any that `rows` has
    weight: str | None
    skip: bool

    def predictor(self) -> Predictor:
        return self.predictor_for(Schema(self.rows))

    @cached_property
    def response(self) -> Variable:
        return self.predictor_for(None).encoding.response

    @cached_property
    def labelled(self) -> DataFrame:
        """The predictions, and the response as `y`."""
        return self.transform(self.usable.drop(*self.outputs))

    @cached_property
    def usable(self) -> DataFrame:
        """The rows with `y`, less any that are skipped for their label or their weight."""
        schema = Schema(self.rows)
        schema.check_as_fitted(self.response, "labelCol")
        if self.weight:
            schema.number(self.weight, "weightCol")
        layers = Layers(self.rows, schema, [self.response.expression])
        rows = layers.finish([F.expr(response_sql(layers, self.response)).alias(Y)])
        return rows.where(is_finite(self.y) & is_finite(self.w)) if self.skip else rows

    @property
    def y(self) -> Column:
        return column(Y)

    @property
    def w(self) -> Column:
        return column(self.weight).cast("double") if self.weight else F.lit(1.0)

    def reduce[V](
        self,
        features: list[Column],
        of: Callable[[Block], V],
        merge: Callable[[V, V], V],
        label_rules: tuple[LabelRule, ...] = (),
    ) -> V:
        """One pass, with `features` as x. Labels and weights are checked as in a fit."""
        label = self.response.name
        names = tuple(f"{label} score {index}" for index in range(len(features)))
        weight = self.weight if self.weight != label else f"{label} weight"
        own = [*features, self.y, *[self.w] * bool(weight)]
        frame = self.labelled.select(own).toDF(*names, label, *filter(None, [weight]))
        source = Source.of(frame, Roles(names, label=label, weight=weight))
        with opened(
            "evaluate", source, source.layout(Limits(), label_rules, 0), "DISK_ONLY"
        ) as data:
            return data.reduce(of, merge)


def is_finite(value: Column) -> Column:
    return F.abs(value) < F.expr(expressions.INFINITY)  # in Spark SQL, NaN is above everything
