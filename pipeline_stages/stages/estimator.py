"""What all estimators have in common."""

import contextlib
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np
from pyspark.ml import Estimator
from pyspark.sql import DataFrame

from ..model.families import family_for
from ..model.fitted import FittedModel
from ..model.penalties import check_named_terms, penalty_scales
from ..numerics.families.family import Family
from ..numerics.fit import Fit, Settings
from ..numerics.inference.covariance import CLASSICAL
from ..numerics.linalg.moments import MAX_FEATURES
from ..spark.groups.solver import GroupSolver
from ..spark.passes.training_data import TrainingData, opened
from ..spark.read import faults
from ..spark.read.batches import MAX_BLOCK_BYTES, check_width
from ..spark.read.layout import Limits
from ..spark.read.source import Source
from .label import label_output
from .model import BaseModel
from .params import IntervalParams, StorageParams
from .persistence import Persistent


class BaseEstimator[M: BaseModel[Any]](Estimator[M], StorageParams, IntervalParams, Persistent):
    _absorbs = False
    _model_class: type[M] | None = None  # if a GroupedEstimator can wrap this stage

    def __init__(self, **params: Any) -> None:
        super().__init__()
        self._set(**params)

    def _family(self) -> Family:
        return family_for(self._values())

    def _group_solver(self) -> GroupSolver:
        self._refuse_unused(self._unused_in_groups())
        family, factors = self._values().get("family", ""), self._roles().penalty_factors
        return GroupSolver(self._family(), self._settings(), family, factors)

    def _limits(self, use_descent: str, block_bytes: int = Limits.block_bytes) -> Limits:
        """Of a fit by a Hessian. Descent is no way out for a user who has asked for errors."""
        if self._settings().covariance != CLASSICAL:
            return Limits(MAX_FEATURES, "Standard errors need fewer features.", block_bytes)
        unlimited = Limits(block_bytes=block_bytes)
        return (
            unlimited if self._descent_steps() else Limits(MAX_FEATURES, use_descent, block_bytes)
        )

    def _unused_in_groups(self) -> dict[str, str]:
        return {}

    def _refuse_unused(self, unused: dict[str, str]) -> None:
        for name, need in unused.items():
            param = self.getParam(name)
            default = self._defaultParamMap.get(param)
            if self.isSet(param) and self.getOrDefault(param) != default:
                raise ValueError(f"{name} would be ignored: it needs {need}. Leave it unset.")

    def _source(self, dataset: DataFrame, others: tuple[str, ...] = ()) -> Source:
        """`others` are columns that are read for a part of their own."""
        self._refuse_unused(self._unused())
        source = Source.of(dataset, replace(self._roles(), others=others))
        source.schema.check_unused(self._outputs())
        if source.encoding.absorbed and not self._absorbs:
            raise ValueError(
                "Only NormalEquationRegression absorbs a factor after |. Here, add it as a term: "
                f"C({source.encoding.absorbed.name})."
            )
        return source

    def _arranged(self, source: Source) -> DataFrame | None:
        """The source's frame, if its rows are not to be read as they lie."""
        return None

    @contextlib.contextmanager
    def _training_data(
        self, dataset: DataFrame, family: Family, limits: Limits, folds: int = 0
    ) -> Iterator[TrainingData]:
        """The rows with the model's columns. Levels, knots and fills take a first pass."""
        source = self._source(dataset)
        if source.encoding.categories():  # whose rows are short, beside the matrix that they add to
            limits = replace(limits, block_bytes=max(limits.block_bytes, MAX_BLOCK_BYTES // 4))
        layout, storage = source.layout(limits, family, folds), self.getIntermediateStorageLevel()
        with opened(type(self).__name__, source, layout, storage, self._arranged(source)) as data:
            if source.has_terms:
                if source.needs_a_first_pass:
                    data.learn()
                data.encode(source.fitted(data.passes.audit, data.tally))
                faults.check_ids(data.encoding, data.passes.audit.used, source)
                label = label_output(self, source.schema, data.encoding)
                source.schema.check_unused(self._outputs() | label)
                check_width(data.encoding.width, limits)
            yield data

    def _settings_for(self, data: TrainingData) -> Settings:
        """A formula has a say in the intercept, and the terms in the penalty."""
        settings, factors = (
            replace(self._settings(), intercept=data.intercept),
            self._roles().penalty_factors,
        )
        if not (factors or data.source.has_terms):
            return settings
        check_named_terms(factors, data.encoding, data.source.encoding)
        return replace(settings, scales=penalty_scales(data.encoding, factors))

    def _model(self, kind: type[M], fit: Fit, data: TrainingData, **fields: Any) -> M:
        """`fields` are further ones of the model's `FittedModel`."""
        if not np.isfinite(fit.coefficients).all():
            raise ValueError("The coefficients overflow. Rescale the features or the label.")
        encoding, passes = replace(data.encoding, curves=()), data.passes  # which have learnt
        model = kind(FittedModel(fit, encoding, passes.count, passes.audit.skipped, **fields))
        self._copyValues(model._resetUid(self.uid))
        model._fitted_on(data.source.df)
        model._warn()
        return model
