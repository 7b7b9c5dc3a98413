"""A model for each group of rows. Saved models name this module, so its classes never move."""

import importlib
import warnings
from dataclasses import replace
from typing import Any, Self

import numpy as np
from pyspark.ml import Estimator, Model
from pyspark.ml.param import Params
from pyspark.sql import DataFrame
from pyspark.sql import functions as F
from pyspark.sql import types as T

from .model import groups as results
from .model.encoding import RESPONSE, Encoding
from .model.fitted import FittedModel
from .model.groups import FITTED
from .model.listing import listed
from .model.saved import schema as saved
from .model.saved.migrations import with_dates_marked
from .model.variables import NUMBERED
from .numerics.families.classes import Classes
from .numerics.fit import Fit, NoErrors, Status
from .report.advice import FitWarning
from .spark.groups import lasting
from .spark.groups import tables as group_tables
from .spark.groups.fitting import fit_groups, group_names
from .spark.groups.keys import check_key_type, is_key
from .spark.groups.scoring import GroupReading
from .spark.read.columns import Schema
from .spark.read.source import check_batch
from .spark.saving.files import Saved
from .spark.scoring import row_columns
from .spark.scoring.response import skip_unanswered
from .stages.checks import accessors, list_of, param, text
from .stages.estimator import BaseEstimator
from .stages.label import label_output, warn_of_another_label
from .stages.model import BaseModel, named_outputs
from .stages.params import CommonParams, IntervalParams
from .stages.persistence import Persistent


def wrapped(name: str, value: Any) -> BaseEstimator[Any]:
    if isinstance(value, dict):  # as it was saved
        kind = getattr(importlib.import_module(__package__), value["class"].rpartition(".")[2])
        value = kind._restored(Saved(value, saved.Contents()))
    if not (isinstance(value, BaseEstimator) and value._model_class):
        raise TypeError(
            f"{name} must be a NormalEquationRegression, a DivideAndConquerLogisticRegression or a "
            f"GeneralizedLinearRegression, not {type(value).__name__}."
        )
    return value


class GroupedParams(Persistent):
    estimator = param("estimator", wrapped, "the stage that fits each group.")
    groupCols = param("groupCols", list_of(text), "the columns whose values make a group.")
    # Where they are set, these stand in for the estimator's.
    handleInvalid, unseenLevels = CommonParams.handleInvalid, CommonParams.unseenLevels
    lowerCol, upperCol = IntervalParams.lowerCol, IntervalParams.upperCol
    intervalLevel, intervalType = IntervalParams.intervalLevel, IntervalParams.intervalType

    getEstimator, setEstimator = accessors(estimator)
    getGroupCols, setGroupCols = accessors(groupCols)
    setHandleInvalid, setUnseenLevels = accessors(handleInvalid)[1], accessors(unseenLevels)[1]
    setLowerCol, setUpperCol = accessors(lowerCol)[1], accessors(upperCol)[1]
    setIntervalLevel, setIntervalType = accessors(intervalLevel)[1], accessors(intervalType)[1]

    def setParams(self, **params: Any) -> Self:
        return self._set(**params)

    def copy(self, extra: Any = None) -> Self:
        """`extra` may hold the wrapped estimator's params too, as a tuner's grid does."""
        other = Params.copy(self, extra)
        return (
            other._set(estimator=other.getEstimator().copy(extra))
            if other.isSet("estimator")
            else other
        )

    def _stage(self) -> BaseEstimator[Any]:
        if not (self.isSet(self.estimator) and self.isSet(self.groupCols)):
            raise ValueError("A grouped stage needs both estimator and groupCols. Set them.")
        own = {
            p.name: v for p, v in self._paramMap.items() if p.name not in ("estimator", "groupCols")
        }
        return self.getEstimator().copy().setParams(**own)


class GroupedModel(Model, GroupedParams):
    """What `GroupedEstimator` fits. It scores each row by its group's model.

    >>> model = GroupedEstimator(estimator=NormalEquationRegression(formula="hours ~ 1"))
    >>> model.setGroupCols(["passed"]).fit(exams.toDF("hours", "passed")).modelFor(0).predict({})
    2.3333333333333335
    """

    def __init__(self, fitted: DataFrame, encoding: Encoding, classes: int) -> None:
        """`encoding` lacks the levels, which are each group's own.

        `classes` are the most of any.
        """
        super().__init__()
        self._fitted, self._encoding, self._classes = fitted, encoding, classes

    @property
    def groups(self) -> DataFrame:
        """A row for each group: its columns, `rows`, `skipped`, `status`, `reason` and
        figures of fit."""
        return group_tables.groups(self._fitted, self.getGroupCols(), self._template()._record)

    @property
    def coefficientTable(self) -> DataFrame:
        """The fitted groups' coefficients: the group columns, `term`, and the usual fields."""
        return group_tables.coefficients(
            self._fitted, self.getGroupCols(), self._template()._record
        )

    def modelFor(self, *key: Any) -> BaseModel[Any]:
        """One group's ordinary model, given a value for each of `groupCols`."""
        names = self.getGroupCols()
        if len(key) != len(names):
            raise ValueError(f"modelFor takes a value for each of {listed(names)}.")
        values, groups = [*map(F.lit, key)], self._fitted
        for name, value, given, own in zip(
            names, values, groups.select(values).schema, group_names(len(key)), strict=True
        ):
            fitted = groups.schema[own]
            if isinstance(fitted.dataType, T.StringType):  # others may be spelt as text
                check_key_type(T.StructField(name, given.dataType), fitted)
            groups = groups.where(is_key(value, given.dataType, F.col(own), fitted.dataType))
        rows = groups.collect()
        if not rows or rows[0].status != FITTED:
            state = f"was not fitted: {rows[0].reason or rows[0].status}" if rows else "is unknown"
            raise ValueError(f"The group {key!r} {state}. See the model's groups.")
        row = rows[0].asDict()
        fit, encoding, passes = results.fit_of(
            row, self._stage()._group_solver().family, self._encoding
        )
        classes, class_names = (
            max(row["classes"], default=-1) + 1,
            list(encoding.response.level_names),
        )
        return self._ordinary(
            FittedModel(fit, encoding, passes, row["skipped"], classes, class_names)
        )

    def __repr__(self) -> str:
        return f"GroupedModel: uid={self.uid}, groupCols={self.getGroupCols()}"

    def _ordinary(self, record: FittedModel) -> BaseModel[Any]:
        stage = self._stage()
        assert stage._model_class is not None
        model: BaseModel[Any] = stage._model_class(record)
        return stage._copyValues(model._resetUid(stage.uid))

    def _template(self) -> BaseModel[Any]:
        """A model without coefficients, which knows the outputs of all the groups'."""
        own, rows = self._stage()._group_solver(), 1
        family = own.family
        if isinstance(family, Classes) and (self._classes > 2 or own.asked_family == "multinomial"):
            family, rows = Classes(tuple(range(self._classes)), True, False), self._classes
        fit = Fit(
            family,
            np.zeros((rows, 1)),
            self._encoding.intercept,
            0,
            0,
            0,
            0,
            0,
            0,
            np.zeros(0),
            Status.CONVERGED,
            no_errors=NoErrors.under(own.settings),
        )
        return self._ordinary(FittedModel(fit, self._encoding, 0, 0, self._classes))

    def _transform(self, dataset: DataFrame) -> DataFrame:
        model, schema = self._template(), Schema(dataset)
        fit = model._record.fit
        names = model._outputs() | label_output(model, schema, self._encoding)
        schema.check_unused(names)
        warn_of_another_label(model, schema, self._encoding)
        predictor = model._predictor(schema)
        response = predictor.encoding.response
        needs_label = predictor.invalid == "skip" and schema.holds(response)
        others = [response.expression] * (needs_label or "labelCol" in names)
        reading = GroupReading(
            dataset, schema, predictor, others, self._fitted, self.getGroupCols()
        )
        if needs_label:
            skip_unanswered(reading.layers, reading.response(), exempt=reading.is_new_group)
        margin = reading.add_margin(self._classes if len(fit.coefficients) > 1 else 0)
        outputs = model._output_columns(margin)
        if "labelCol" in names:
            outputs["labelCol"] = F.expr(reading.response()), {}
        if "predictedLabelCol" in names:
            spelt = F.get(F.expr(reading.known[RESPONSE]), outputs["predictionCol"][0].cast("int"))
            outputs["predictedLabelCol"] = spelt, None
        if names.keys() & {"lowerCol", "upperCol"}:
            lower, upper = row_columns.group_interval(
                reading, fit, margin, model.getIntervalLevel(), model.getIntervalType()
            )
            outputs |= {"lowerCol": (F.expr(lower), {}), "upperCol": (F.expr(upper), {})}
        return reading.layers.finish(named_outputs(outputs, names))

    def _contents(self) -> saved.Contents:
        description = {
            "encoding": saved.describe_encoding(self._encoding),
            "classes": self._classes,
        }
        return saved.Contents(description, frames={"groups": self._fitted})

    @classmethod
    def _from_contents(cls, contents: saved.Contents) -> Self:
        own = contents.description
        fitted = lasting.on_the_driver_if_small(contents.frames["groups"])
        encoding = saved.encoding_of(own["encoding"], {})
        if any(not variable.data_type for variable in encoding.categories().values()):
            some = fitted.where("levels IS NOT NULL").select("levels").first()
            encoding = with_dates_marked(encoding, some[0]) if some else encoding
        return cls(fitted, encoding, own["classes"])


class GroupedEstimator(Estimator[GroupedModel], GroupedParams):
    """Fits `estimator` to each group of rows apart, with one shuffle and one job for all.

    >>> stage = NormalEquationRegression(formula="hours ~ 1")
    >>> grouped = GroupedEstimator(estimator=stage, groupCols=["passed"])
    >>> model = grouped.fit(exams.toDF("hours", "passed"))
    >>> sorted(tuple(row) for row in model.groups.select("passed", "rows", "status").collect())
    [(0, 3, 'fitted'), (1, 3, 'fitted')]
    """

    def __init__(self, **params: Any) -> None:
        super().__init__()
        self._set(**params)

    def _fit(self, dataset: DataFrame) -> GroupedModel:
        check_batch(dataset)
        stage, schema = self._stage(), Schema(dataset)
        fields = [schema.field(name, "groupCols") for name in self.getGroupCols()]
        for field in fields:
            if not isinstance(field.dataType, T.AtomicType):
                raise TypeError(
                    f"Column {field.name!r} (groupCols) must hold single values, "
                    "such as ids or text."
                )
        source = stage._source(dataset, others=tuple(field.name for field in fields))
        source.schema.check_unused(label_output(stage, schema, source.encoding))
        stage._refuse_unused(stage._unused_in_groups())
        own = stage._group_solver()
        if source.encoding.absorbed:
            raise ValueError("A grouped fit absorbs no factor. Add it as a term, with C().")
        own = replace(own, settings=replace(own.settings, intercept=source.encoding.intercept))
        fitted, encoding = fit_groups(source, own, stage.getIntermediateStorageLevel())

        if encoding.response.kind == NUMBERED:  # whose codes are each group's own
            last = fitted.selectExpr("try_element_at(levels, -1)").dropna().distinct()
            for (levels,) in last.collect():
                response = replace(encoding.response, levels=tuple(levels))
                label_output(stage, schema, replace(encoding, response=response))
        classes, message = group_tables.census(fitted)
        model = GroupedModel(
            fitted, encoding, max(classes, 2) if isinstance(own.family, Classes) else 0
        )
        if message:
            warnings.warn(message, FitWarning, stacklevel=3)
        return self._copyValues(model._resetUid(self.uid)).setEstimator(self.getEstimator().copy())
