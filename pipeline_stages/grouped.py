"""A model for each group of rows. Saved models name this module, so its classes never move."""

import functools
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

from .model import groups as group_rows
from .model.encoding import Encoding
from .model.fitted import FittedModel
from .model.groups import FITTED, key_names
from .model.listing import listed
from .model.saved import schema as saved
from .model.saved.folder import Saved
from .model.saved.migrations import with_dates_marked
from .model.variables import NUMBERED
from .numerics.families.classes import Classes
from .numerics.fit import Fit, NoErrors
from .report.advice import FitWarning
from .spark.groups import lasting
from .spark.groups import tables as group_tables
from .spark.groups.fitting import fit_groups
from .spark.groups.scoring import GroupReading, check_key_type, is_key
from .spark.read.columns import Schema
from .spark.read.source import check_batch
from .stages.checks import accessors, list_of, param, text
from .stages.estimator import BaseEstimator
from .stages.label import label_output
from .stages.model import BaseModel
from .stages.params import CommonParams, IntervalParams
from .stages.persistence import Persistent


def wrapped(name: str, value: Any) -> BaseEstimator[Any]:
    if isinstance(value, dict):  # as it was saved
        kind = getattr(importlib.import_module(__package__), value["class"].rpartition(".")[2])
        value = kind._restored(Saved(value, saved.Contents()))
    if not (isinstance(value, BaseEstimator) and value._model_class):
        raise TypeError(
            f"{name} must be a NormalEquationRegression, a DivideAndConquerLogisticRegression, or "
            f"a stage under MLlib's name, not {type(value).__name__}."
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
        if other.isSet("estimator"):
            other._set(estimator=other.getEstimator().copy(extra))
        return other

    def _stage(self) -> BaseEstimator[Any]:
        if not (self.isSet(self.estimator) and self.isSet(self.groupCols)):
            raise ValueError("A grouped stage needs both estimator and groupCols. Set them.")
        overrides = {
            p.name: v for p, v in self._paramMap.items() if p.name not in ("estimator", "groupCols")
        }
        return self.getEstimator().copy().setParams(**overrides)


class GroupedModel(Model, GroupedParams):
    """What `GroupedEstimator` fits. It scores each row by its group's model.

    >>> model = GroupedEstimator(estimator=NormalEquationRegression(formula="hours ~ 1"))
    >>> model.setGroupCols(["passed"]).fit(exams.toDF("hours", "passed")).modelFor(0).predict({})
    2.3333333333333335
    """

    def __init__(self, results: DataFrame, encoding: Encoding, classes: int) -> None:
        """`encoding` lacks the levels, which are each group's own.

        `classes` are the most of any.
        """
        super().__init__()
        self._results, self._encoding, self._classes = results, encoding, classes

    @property
    def groups(self) -> DataFrame:
        """A row for each group: its columns, `rows`, `skipped`, `status`, `reason` and
        figures of fit."""
        return group_tables.groups(self._results, self.getGroupCols(), self._template()._fitted)

    @property
    def coefficientTable(self) -> DataFrame:
        """The fitted groups' coefficients: the group columns, `term`, and the usual fields."""
        return group_tables.coefficients(
            self._results, self.getGroupCols(), self._template()._fitted
        )

    def modelFor(self, *key: Any) -> BaseModel[Any]:
        """One group's ordinary model, given a value for each of `groupCols`."""
        names = self.getGroupCols()
        if len(key) != len(names):
            raise ValueError(f"modelFor takes a value for each of {listed(names)}.")
        values, groups = [*map(F.lit, key)], self._results
        for name, value, given, column in zip(
            names, values, groups.select(values).schema, key_names(len(key)), strict=True
        ):
            fitted = groups.schema[column]
            if isinstance(fitted.dataType, T.StringType):  # others may be spelt as text
                check_key_type(T.StructField(name, given.dataType), fitted)
            groups = groups.where(is_key(value, given.dataType, F.col(column), fitted.dataType))
        rows = groups.collect()
        if not rows or rows[0].status != FITTED:
            state = f"was not fitted: {rows[0].reason or rows[0].status}" if rows else "is unknown"
            raise ValueError(f"The group {key!r} {state}. See the model's groups.")
        family = self._stage()._family()
        return self._ordinary(group_rows.model_of(rows[0].asDict(), family, self._encoding))

    def __repr__(self) -> str:
        return f"GroupedModel: uid={self.uid}, groupCols={self.getGroupCols()}"

    def _ordinary(self, fitted: FittedModel) -> BaseModel[Any]:
        stage = self._stage()
        assert stage._model_class is not None
        model: BaseModel[Any] = stage._model_class(fitted)
        return stage._copyValues(model._resetUid(stage.uid))

    def _template(self) -> BaseModel[Any]:
        """A model without coefficients, which knows the outputs of all the groups'."""
        stage, rows = self._stage(), 1
        family = stage._family()
        if self._classes > 2 or family.name == "multinomial":
            family, rows = Classes(tuple(range(self._classes)), True, False), self._classes
        no_errors = NoErrors.under(stage._settings())
        fit = Fit(family, np.zeros((rows, 1)), self._encoding.intercept, no_errors=no_errors)
        return self._ordinary(FittedModel(fit, self._encoding, 0, 0, self._classes))

    def _transform(self, dataset: DataFrame) -> DataFrame:
        read = functools.partial(GroupReading, results=self._results, keys=self.getGroupCols())
        return self._template()._transform(dataset, read)

    def _contents(self) -> saved.Contents:
        description = {
            "encoding": saved.describe_encoding(self._encoding),
            "classes": self._classes,
        }
        return saved.Contents(description, frames={"groups": self._results})

    @classmethod
    def _from_contents(cls, contents: saved.Contents) -> Self:
        description = contents.description
        fitted = contents.frames["groups"]
        if "emptyCells" not in fitted.columns:  # in format 2
            fitted = fitted.selectExpr(
                "*",
                "CAST(array() AS array<int>) AS emptyCells",
                "CAST(array() AS array<double>) AS parameters",
            )
        fitted = lasting.on_the_driver_if_small(fitted)
        encoding = saved.encoding_of(description["encoding"], {})
        if any(not variable.data_type for variable in encoding.categories().values()):
            some = fitted.where("levels IS NOT NULL").select("levels").first()
            encoding = with_dates_marked(encoding, some[0]) if some else encoding
        return cls(fitted, encoding, description["classes"])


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
        solver = stage._group_solver()
        if source.encoding.absorbed:
            raise ValueError("A grouped fit absorbs no factor. Add it as a term, with C().")
        solver = replace(
            solver, settings=replace(solver.settings, intercept=source.encoding.intercept)
        )
        fitted, encoding = fit_groups(source, solver, stage.getIntermediateStorageLevel())

        if encoding.response.kind == NUMBERED:  # whose codes are each group's own
            last = fitted.selectExpr("try_element_at(levels, -1)").dropna().distinct()
            for (levels,) in last.collect():
                response = replace(encoding.response, levels=tuple(levels))
                label_output(stage, schema, replace(encoding, response=response))
        classes, message = group_tables.census(fitted)
        model = GroupedModel(fitted, encoding, max(classes, 2) if solver.family.classes else 0)
        if message:
            warnings.warn(message, FitWarning, stacklevel=3)
        return self._copyValues(model._resetUid(self.uid)).setEstimator(self.getEstimator().copy())
