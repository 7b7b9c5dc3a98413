"""The linear stages and their model. Saved models name this module, so its classes never move."""

import itertools
import warnings
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any, Self

import numpy as np
from pyspark.ml.regression import LinearRegressionModel
from pyspark.sql import DataFrame

from .model.roles import Roles
from .numerics.families.huber import Huber
from .numerics.fit import Settings, Status
from .numerics.inference.covariance import CLASSICAL
from .numerics.linalg.moments import MAX_FEATURES, Moments
from .numerics.solvers import cross_validation, descent
from .numerics.solvers.absorption import fit_absorbed
from .numerics.solvers.least_squares import LEAST_SQUARES, fit_least_squares
from .report.advice import FitWarning
from .report.evaluation import Evaluation
from .report.linear import LinearMetrics, LinearSummary
from .spark.groups.solver import GroupSolver
from .spark.passes.training_data import TrainingData
from .spark.read.columns import Schema
from .spark.read.layout import Limits
from .spark.saving.mllib import native_model
from .stages import least_squares
from .stages.checks import accessors, list_of, one_of, param, real, text, whole
from .stages.estimator import BaseEstimator, way_out
from .stages.model import RegressionModel
from .stages.params import CovarianceParams, DescentParams, PredictionIntervalParams, SeedParams

USE_DESCENT = "Use GradientDescentRegression, which fits any width."


class LinearModel(RegressionModel[LinearSummary], PredictionIntervalParams):
    """What the linear estimators fit: prediction = intercept + coefficients . features.

    >>> model = NormalEquationRegression(formula="y ~ x").fit(line)
    >>> round(model.predict({"x": 10}), 2)
    21.0
    >>> model.transform(line).columns
    ['x', 'y', 'prediction', 'label']
    """

    @property
    def scale(self) -> float:
        """Of the residuals under Huber's loss, and else 1, as in MLlib."""
        family = self._record.fit.family
        return family.scale if isinstance(family, Huber) and family.scale else 1.0

    def evaluate(self, dataset: DataFrame) -> LinearMetrics:
        """The model's metrics on other rows."""
        return LinearMetrics(self._record, self._evaluation(dataset))

    def update(self, dataset: DataFrame) -> Self:
        """A new model, equal to a fit of the old rows and these together. It reads only these."""
        encoding = self._predictor(Schema(dataset)).encoding
        params = self._roles(), self._settings(), self.getIntermediateStorageLevel()
        record = least_squares.updated(self._record, dataset, encoding, *params)
        model = self.copy()
        model._record, model._summary = record, None
        model._warn()
        return model

    def toMLlib(self, scratchDir: str | None = None) -> LinearRegressionModel:
        """The equal native model, which reads a vector column.

        It is made through files. On a cluster, give a `scratchDir` that all machines can reach.
        """
        data = {"intercept": self.intercept, "coefficients": self.coefficients, "scale": self.scale}
        params, family = (
            self._native_params("elasticNetParam", "standardization"),
            self._record.fit.family,
        )
        params |= {"loss": "huber", "epsilon": family.epsilon} if isinstance(family, Huber) else {}
        return native_model(LinearRegressionModel, data, params, scratchDir)

    def _summarise(self, evaluation: Evaluation) -> LinearSummary:
        return LinearSummary(self._record, evaluation)


class NormalEquationRegression(
    BaseEstimator[LinearModel], CovarianceParams, PredictionIntervalParams
):
    """Least squares, ridge, lasso and elastic net from sums, for up to 5,000 features.

    Takes its params as keywords; `explainParams()` lists them.

    >>> model = NormalEquationRegression(formula="y ~ x").fit(line)
    >>> model.summary.coefficientTable[["estimate", "stdError"]].round(3).to_dict("index")
    {'(Intercept)': {'estimate': 1.0, 'stdError': 0.118}, 'x': {'estimate': 2.0, 'stdError': 0.063}}
    """

    absorbCol = param(
        "absorbCol", text, "a factor whose levels each get an effect, outside the table."
    )

    getAbsorbCol, setAbsorbCol = accessors(absorbCol)
    _absorbs, _model_class = True, LinearModel

    def fitMultiple(
        self, dataset: DataFrame, paramMaps: Sequence[dict[Any, Any]]
    ) -> Iterator[tuple[int, LinearModel]]:
        """Fits a model for each param map. Maps that read the same columns share their passes."""
        groups: dict[str, dict[int, NormalEquationRegression]] = {}
        for index, params in enumerate(paramMaps):
            estimator = self.copy(params)
            reads = replace(estimator._roles(), intercept=True, keeps_every_level=False)
            groups.setdefault(repr([reads, estimator.getIntermediateStorageLevel()]), {})[index] = (
                estimator
            )
        # All are fitted now: a list's iterator is safe to share between threads.
        pairs = (
            zip(group, _fit_all(dataset, [*group.values()]), strict=True)
            for group in groups.values()
        )
        return iter([*itertools.chain(*pairs)])

    def _roles(self) -> Roles:
        return replace(super()._roles(), absorbed=self._optional(self.absorbCol) or None)

    def _fit(self, dataset: DataFrame) -> LinearModel:
        return _fit_all(dataset, [self])[0]

    def _group_solver(self) -> GroupSolver:
        return GroupSolver(LEAST_SQUARES, self._settings())

    def _fit_rows(self, data: TrainingData, sums: Moments | None) -> LinearModel:
        """`sums` are those of `least_squares.full_sums`, if there are any."""
        settings, encoding = self._settings_for(data), data.encoding
        if encoding.absorbed:
            if settings.reg_param:
                raise ValueError("A fit with absorbed effects takes no penalty. Set regParam=0.")
            fit = fit_absorbed(data, len(encoding.absorbed.levels), encoding.width, settings)
        else:
            own = (
                least_squares.own_sums(sums, encoding)
                if sums
                else data.reduce(Moments.of, Moments.merge)
            )
            fit = fit_least_squares(data, own, settings)
        return self._model(
            LinearModel, fit, data, sums=sums if settings.covariance == CLASSICAL else None
        )


def _fit_all(dataset: DataFrame, estimators: list[NormalEquationRegression]) -> list[LinearModel]:
    first, grid = estimators[0], [estimator._settings() for estimator in estimators]
    limits = Limits(MAX_FEATURES, way_out(grid[0], USE_DESCENT))
    with first._training_data(dataset, LEAST_SQUARES, limits) as data:
        if any(settings.covariance != CLASSICAL for settings in grid):
            data.keep()
        sums = None if data.source.encoding.absorbed else least_squares.full_sums(data)
        shared, models = data.passes.count, []
        for estimator in estimators:
            data.passes.count = shared
            own = data if estimator is first else data.declared_by(estimator._source(dataset))
            models.append(estimator._fit_rows(own, sums))
        return models


class NormalEquationRegressionCV(BaseEstimator[LinearModel], SeedParams, PredictionIntervalParams):
    """Chooses the penalty by cross-validation in one pass, and returns the best model of all rows.

    >>> search = NormalEquationRegressionCV(formula="y ~ x", numFolds=2)
    >>> model = search.setRegParams([0, 100.0]).fit(line)
    >>> model.getRegParam(), len(model.summary.cvResults)
    (0.0, 2)
    """

    regParams = param(
        "regParams", list_of(real(0)), "the penalties to try. Unset, they follow from the data."
    )
    elasticNetParams = param("elasticNetParams", list_of(real(0, 1)), "the penalty mixes to try.")
    numFolds = param("numFolds", whole(2), "the number of folds (>= 2).")
    foldCol = param("foldCol", text, "each row's fold, from 0. Unset, folds are drawn by seed.")

    getRegParams, setRegParams = accessors(regParams)
    getElasticNetParams, setElasticNetParams = accessors(elasticNetParams)
    getNumFolds, setNumFolds = accessors(numFolds)
    getFoldCol, setFoldCol = accessors(foldCol)

    def __init__(self, **params: Any) -> None:
        super().__init__(**params)
        self._setDefault(elasticNetParams=[0.0], numFolds=3)

    def _roles(self) -> Roles:
        is_penalised = any(self._optional(self.regParams) or [1])
        return replace(
            super()._roles(),
            fold=self._optional(self.foldCol) or None,
            keeps_every_level=is_penalised,
        )

    def _fit(self, dataset: DataFrame) -> LinearModel:
        count = self.getNumFolds()
        too_wide = (
            f"Lower numFolds, or put NormalEquationRegression in a CrossValidator. {USE_DESCENT}"
        )
        limits = Limits(cross_validation.max_features(count), too_wide)
        with self._training_data(dataset, LEAST_SQUARES, limits, count) as data:
            folding = cross_validation.Folding(data, count, self.getSeed())
            folds = folding.gather()
            moments = cross_validation.merged(folds)
            grid = self._grid(moments, self._settings_for(data))
            scores = cross_validation.cross_validate(folding, folds, grid)
            best = grid[int(np.argmin(scores.errors.mean(axis=1)))]
            if not best.reg_param and data.source.encoding.has_categories:
                with_references = replace(data.source.roles, keeps_every_level=False)
                data = data.declared_by(replace(data.source, roles=with_references))
                moments = data.reduce(Moments.of, Moments.merge)
            fit = fit_least_squares(data, moments, best)
            fit = fit if scores.converged else replace(fit, status=Status.MAX_ITER)
            results = {
                "regParam": np.array([settings.reg_param for settings in grid]),
                "elasticNetParam": np.array([settings.elastic_net for settings in grid]),
                "rmse": scores.errors.mean(axis=1),
                "rmseStd": scores.errors.std(axis=1),
            }
            model = self._model(LinearModel, fit, data, tables={"cvResults": results})
        self._warn_at_the_edge(best.reg_param)
        return model.setParams(regParam=best.reg_param, elasticNetParam=best.elastic_net)

    def _grid(self, moments: Moments, settings: Settings) -> list[Settings]:
        mixes = [replace(settings, elastic_net=mix) for mix in self.getElasticNetParams()]
        if given := self._optional(self.regParams):
            return [replace(mix, reg_param=penalty) for penalty in given for mix in mixes]
        own = ((mix, cross_validation.default_penalties(moments, mix)) for mix in mixes)
        return [replace(mix, reg_param=penalty) for mix, penalties in own for penalty in penalties]

    def _warn_at_the_edge(self, chosen: float) -> None:
        given = set(self._optional(self.regParams) or [])
        if len(given) > 1 and chosen and chosen in (min(given), max(given)):
            side = "smallest" if chosen == min(given) else "largest"
            warnings.warn(
                f"The chosen regParam, {chosen:g}, is the {side} of regParams, so a better one may "
                "lie past that edge. Widen the grid, or leave it unset.",
                FitWarning,
                stacklevel=4,
            )


class GradientDescentRegression(
    BaseEstimator[LinearModel], DescentParams, PredictionIntervalParams
):
    """Minimises squared or Huber loss, and any penalty, at any width and with no tuning.

    >>> model = GradientDescentRegression(formula="y ~ x").fit(line)
    >>> round(model.intercept, 3), model.summary.converged
    (1.0, True)
    """

    gradientSource = param(
        "gradientSource",
        one_of("auto", "moments", "passes"),
        "'passes' (one for each iteration), 'moments' (one pass in all), or 'auto' by width.",
    )
    loss = param(
        "loss", one_of("squaredError", "huber"), "'squaredError', or 'huber' to resist outliers."
    )
    epsilon = param("epsilon", real(1, above=True), "Huber's loss is straight past so many scales.")

    getGradientSource, setGradientSource = accessors(gradientSource)
    getLoss, setLoss = accessors(loss)
    getEpsilon, setEpsilon = accessors(epsilon)

    def __init__(self, **params: Any) -> None:
        super().__init__(**params)
        self._setDefault(gradientSource="auto", loss="squaredError", epsilon=1.35)

    def _unused(self) -> dict[str, str]:
        return {} if self.getLoss() == "huber" else {"epsilon": 'loss="huber"'}

    def _fit(self, dataset: DataFrame) -> LinearModel:
        source = self.getGradientSource()
        optimiser = replace(self._optimiser(), by_passes=source == "passes")
        family = Huber(self.getEpsilon()) if self.getLoss() == "huber" else LEAST_SQUARES
        needs_rows = optimiser.by_passes or optimiser.name == "sgd" or not family.is_quadratic
        only_moments = source == "moments"
        if only_moments and needs_rows:
            raise ValueError(
                'optimizer="sgd" and loss="huber" need the rows. Set gradientSource="passes".'
            )
        widest = MAX_FEATURES if only_moments else descent.NARROW
        limits = Limits(widest, 'Set gradientSource="passes".') if only_moments else Limits()
        with self._training_data(dataset, family, limits) as data:
            if not only_moments:
                data.keep(from_width=0 if needs_rows else widest + 1)
            census = descent.survey(data, family, widest)
            fit = descent.fit_by_descent(data, census, family, self._settings_for(data), optimiser)
            return self._model(LinearModel, fit, data)
