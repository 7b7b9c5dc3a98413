"""The linear stages and their model. Saved models name this module, so its classes never move."""

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any, Self

from pyspark.ml.regression import LinearRegressionModel
from pyspark.sql import DataFrame

from .model.families import saved_family
from .model.roles import Roles
from .numerics.families.census import Census
from .numerics.inference.covariance import CLASSICAL
from .numerics.linalg.moments import MAX_FEATURES, Moments
from .numerics.solvers import choice, cross_validation, descent
from .numerics.solvers.absorption import fit_absorbed
from .numerics.solvers.block_fits import BlockFits
from .numerics.solvers.least_squares import LEAST_SQUARES, fit_least_squares
from .numerics.solvers.trials import chosen
from .report.evaluation import Evaluation
from .report.linear import LinearMetrics, LinearSummary
from .report.search import search_tables
from .spark.passes.training_data import TrainingData
from .spark.read.batches import check_width
from .spark.read.columns import Schema
from .spark.read.layout import Limits
from .spark.saving.mllib import native_model
from .stages import least_squares
from .stages.checks import accessors, one_of, param, text
from .stages.estimator import BaseEstimator
from .stages.model import RegressionModel
from .stages.params import (
    CovarianceParams,
    DescentParams,
    LinearSolverParams,
    LossParams,
    PredictionIntervalParams,
)
from .stages.search import BaseSearch

USE_DESCENT = "Use GradientDescentRegression, which fits any width."


class LinearModel(RegressionModel[LinearSummary], PredictionIntervalParams, LinearSolverParams):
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
        return self._fitted.fit.family.scale or 1.0

    def evaluate(self, dataset: DataFrame) -> LinearMetrics:
        """The model's metrics on other rows."""
        return LinearMetrics(self._fitted, self._evaluation(dataset))

    def update(self, dataset: DataFrame) -> Self:
        """A new model, equal to a fit of the old rows and these together. It reads only these."""
        encoding = self._predictor(Schema(dataset)).encoding
        params = self._roles(), self._settings(), self.getIntermediateStorageLevel()
        fitted = least_squares.updated(self._fitted, dataset, encoding, *params)
        model = self.copy()
        model._fitted, model._summary, model._latest = fitted, None, ("", None)
        model._warn()
        return model

    def toMLlib(self, scratchDir: str | None = None) -> LinearRegressionModel:
        """The equal native model, which reads a vector column.

        It is made through files. On a cluster, give a `scratchDir` that all machines can reach.
        """
        data = {"intercept": self.intercept, "coefficients": self.coefficients, "scale": self.scale}
        params = self._native_params("elasticNetParam", "standardization")
        family = self._fitted.fit.family
        if family.scale:
            params |= {"loss": "huber", "epsilon": saved_family(family)["epsilon"]}
        return native_model(LinearRegressionModel, data, params, scratchDir)

    def _summarise(self, evaluation: Evaluation) -> LinearSummary:
        return LinearSummary(self._fitted, evaluation)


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
            reads = replace(
                estimator._roles(), intercept=True, keeps_every_level=False, penalty_factors={}
            )
            key = repr([reads, estimator.getIntermediateStorageLevel(), estimator._family()])
            groups.setdefault(key, {})[index] = estimator
        # All are fitted now: a list's iterator is safe to share between threads.
        models = (self._fit_all(dataset, [*group.values()]) for group in groups.values())
        return iter(
            [*zip(itertools.chain(*groups.values()), itertools.chain(*models), strict=True)]
        )

    def _roles(self) -> Roles:
        return replace(super()._roles(), absorbed=self._optional(self.absorbCol) or None)

    def _fit(self, dataset: DataFrame) -> LinearModel:
        return self._fit_all(dataset, [self])[0]

    def _fit_all(self, dataset: DataFrame, stages: Sequence[Self]) -> list[LinearModel]:
        """Of stages that read the same columns."""
        first, models = stages[0], []
        with first._training_data(dataset, LEAST_SQUARES, first._limits(USE_DESCENT)) as data:
            has_sandwich = any(stage._settings().covariance != CLASSICAL for stage in stages)
            if has_sandwich or first._descent_steps():
                data.keep(from_width=0 if has_sandwich else MAX_FEATURES + 1)
            sums = None if data.source.encoding.absorbed else least_squares.full_sums(data)
            shared = data.passes.count
            for stage in stages:
                data.passes.count = shared
                rows = data if stage is first else data.declared_by(stage._source(dataset))
                models.append(stage._fit_rows(rows, sums))
        return models

    def _fit_rows(self, data: TrainingData, sums: Moments | None) -> LinearModel:
        """`sums` are those of `least_squares.full_sums`, if there are any."""
        settings, encoding, steps = self._settings_for(data), data.encoding, self._descent_steps()
        if encoding.absorbed:
            if settings.reg_param:
                raise ValueError("A fit with absorbed effects takes no penalty. Set regParam=0.")
            check_width(encoding.width, Limits(MAX_FEATURES, "Absorbed effects need fewer."))
            fit = fit_absorbed(data, len(encoding.absorbed.levels), encoding.width, settings)
            return self._model(LinearModel, fit, data)
        if sums:
            blocks = BlockFits(Census.of_moments(least_squares.sums_of(encoding, sums)))
        else:
            blocks = choice.first_pass(data, LEAST_SQUARES, settings, steps)
        fit = choice.fit(data, blocks, LEAST_SQUARES, settings, steps)
        return self._model(
            LinearModel, fit, data, sums=sums if settings.covariance == CLASSICAL else None
        )


class LinearRegression(NormalEquationRegression, LinearSolverParams):
    """In place of MLlib's: by the normal equations, or else by gradient descent, which takes
    Huber's loss and more than 5,000 features.

    >>> model = LinearRegression(formula="y ~ x", solver="normal").fit(line)
    >>> round(model.summary.coefficientStandardErrors[0], 3)
    0.063
    """

    def _unused(self) -> dict[str, str]:
        of_least_squares = "absorbCol", "covarianceType", "clusterCol", "clusterCols"
        unused = dict.fromkeys(of_least_squares, 'loss="squaredError"')
        return unused if self.getLoss() == "huber" else super()._unused()

    def _unused_in_groups(self) -> dict[str, str]:
        return {"loss": "gradient descent, which does not fit groups"}

    def _fit_all(self, dataset: DataFrame, stages: Sequence[Self]) -> list[LinearModel]:
        if stages[0].getLoss() != "huber":
            return super()._fit_all(dataset, stages)
        return [
            _fit_by_descent(s, dataset, descent.Optimiser(), s._descent_steps()) for s in stages
        ]


class NormalEquationRegressionCV(BaseSearch[LinearModel], PredictionIntervalParams):
    """Chooses the penalty by cross-validation in one pass, and returns the best model of all rows.

    >>> search = NormalEquationRegressionCV(formula="y ~ x", numFolds=2)
    >>> model = search.setRegParams([0, 100.0]).fit(line)
    >>> model.getRegParam(), len(model.summary.cvResults)
    (0.0, 2)
    """

    def _fit(self, dataset: DataFrame) -> LinearModel:
        count = self.getNumFolds()
        too_wide = (
            f"Lower numFolds, or put NormalEquationRegression in a CrossValidator. {USE_DESCENT}"
        )
        limits = Limits(cross_validation.max_features(count), too_wide)
        with self._training_data(dataset, LEAST_SQUARES, limits, count) as data:
            search = cross_validation.LeastSquaresSearch.of(self._folding(data))
            trials = search.run(self._grid(self._settings_for(data), search.default_penalties))
            best, moments = chosen(trials, self.getSelection()), search.moments
            tables = search_tables(trials, best, "rmse", data.encoding.names(), self.getNumFolds())
            if not best.settings.reg_param and data.source.encoding.has_categories:
                data = self._with_references(data)
                moments = data.reduce(Moments.of, Moments.merge)
            fit = fit_least_squares(data, moments, best.settings)
            return self._searched(LinearModel, fit, data, best, tables=tables)


class GradientDescentRegression(
    BaseEstimator[LinearModel], DescentParams, LossParams, PredictionIntervalParams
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
        "auto",
    )

    getGradientSource, setGradientSource = accessors(gradientSource)

    def _fit(self, dataset: DataFrame) -> LinearModel:
        source = self.getGradientSource()
        optimiser = replace(self._optimiser(), by_passes=source == "passes")
        return _fit_by_descent(self, dataset, optimiser, self.getMaxIter(), source == "moments")


def _fit_by_descent(
    stage: BaseEstimator[LinearModel],
    dataset: DataFrame,
    optimiser: descent.Optimiser,
    steps: int,
    only_moments: bool = False,
) -> LinearModel:
    family, widest = stage._family(), MAX_FEATURES if only_moments else descent.NARROW
    needs_rows = optimiser.by_passes or optimiser.name == "sgd" or not family.is_quadratic
    if only_moments and needs_rows:
        raise ValueError(
            'optimizer="sgd" and loss="huber" need the rows. Set gradientSource="passes".'
        )
    limits = Limits(widest, 'Set gradientSource="passes".') if only_moments else Limits()
    with stage._training_data(dataset, family, limits) as data:
        if data.source.encoding.absorbed:
            raise ValueError("Only least squares absorbs a factor. Add it as a term, with C().")
        if not only_moments:
            data.keep(from_width=0 if needs_rows else widest + 1)
        census, settings = descent.survey(data, family, widest), stage._settings_for(data)
        fit = descent.fit_by_descent(
            data, census, family, replace(settings, max_iter=steps), optimiser
        )
        return stage._model(LinearModel, fit, data)
