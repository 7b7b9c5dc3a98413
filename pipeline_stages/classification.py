"""The logistic stages and their model. Saved models name this module, so its classes never move."""

import warnings
from dataclasses import replace
from typing import Any

import numpy as np
from pyspark.ml.classification import LogisticRegressionModel
from pyspark.ml.functions import array_to_vector
from pyspark.ml.linalg import DenseMatrix, DenseVector
from pyspark.sql import DataFrame
from pyspark.sql import functions as F
from scipy import special

from .model import expressions
from .numerics.families.census import Census
from .numerics.families.classes import Classes, check_classes
from .numerics.fit import Fit, Settings
from .numerics.inference.covariance import CLASSICAL
from .numerics.linalg.matrices import Array
from .numerics.linalg.moments import MAX_FEATURES
from .numerics.solvers import choice, descent
from .numerics.solvers.divide_and_conquer import doubt
from .report.advice import FitWarning
from .report.classifier_metrics import LogisticMetrics
from .report.evaluation import Evaluation
from .report.logistic import LogisticSummary
from .spark import sql
from .spark.groups.solver import GroupSolver
from .spark.passes import arrangement
from .spark.passes.training_data import TrainingData
from .spark.read.batches import MAX_BLOCK_BYTES
from .spark.read.columns import class_names, declared_classes
from .spark.read.faults import subject
from .spark.read.layout import Limits
from .spark.read.source import Source
from .spark.saving.mllib import native_model
from .spark.scoring.outputs import class_sql, mean_sql, winner_sql
from .stages.checks import accessors, flag, one_of, param, whole
from .stages.classifier_params import BoundParams, ClassifierParams
from .stages.estimator import BaseEstimator, way_out
from .stages.model import BaseModel, Features, Outputs
from .stages.params import CovarianceParams, DescentParams, PenaltyParams, SeedParams
from .stages.references import with_sound_references

DEALT_BLOCK_BYTES = 2**28  # an unrefined combination should have the blocks that were asked for
CERTAIN = 40.0  # log-odds at which a probability rounds to 1
USE_DESCENT = "Use GradientDescentLogisticRegression, which fits any width."


class LogisticModel(BaseModel[LogisticSummary], ClassifierParams):
    """What the logistic estimators fit: binomial or multinomial, with MLlib's outputs.

    >>> model = DivideAndConquerLogisticRegression(formula="label ~ hours").fit(exams)
    >>> model.predict([5.0]), round(float(model.predictProbability([5.0])[1]), 2)
    (1.0, 0.86)
    >>> model.transform(exams).columns
    ['hours', 'label', 'rawPrediction', 'probability', 'prediction']
    """

    @property
    def numClasses(self) -> int:
        return self._record.classes

    @property
    def coefficientMatrix(self) -> DenseMatrix:
        """One row if binomial, else one for each class."""
        slopes = self._rows()[:, 1:]
        return DenseMatrix(len(slopes), self.numFeatures, slopes.ravel(), isTransposed=True)

    @property
    def interceptVector(self) -> DenseVector:
        return DenseVector(self._rows()[:, 0])

    @property
    def coefficients(self) -> DenseVector:
        return DenseVector(self._binomial_row("coefficientMatrix")[1:])

    @property
    def intercept(self) -> float:
        return float(self._binomial_row("interceptVector")[0])

    def predictRaw(self, value: Features) -> DenseVector:
        logits = self._logits(value)
        return DenseVector(logits if self._multinomial else [-logits[1], logits[1]])

    def predictProbability(self, value: Features) -> DenseVector:
        return DenseVector(special.softmax(self._logits(value)))

    def predict(self, value: Features) -> float:
        classes = self._record.fit.classes
        return float(classes[np.argmax(self._logits(value)[classes] + self._boosts()[classes])])

    def evaluate(self, dataset: DataFrame) -> LogisticMetrics:
        """The model's metrics on other rows."""
        return LogisticMetrics(self._record, self._evaluation(dataset))

    def toMLlib(self, scratchDir: str | None = None) -> LogisticRegressionModel:
        """The equal native model, which reads a vector column.

        It is made through files. On a cluster, give a `scratchDir` that all machines can reach.
        """
        data = {
            "numClasses": self.numClasses,
            "numFeatures": self.numFeatures,
            "interceptVector": self.interceptVector,
            "coefficientMatrix": self.coefficientMatrix,
            "isMultinomial": self._multinomial,
        }
        params = self._native_params(
            "elasticNetParam", "standardization", "family", "probabilityCol", "rawPredictionCol"
        )
        if not self._multinomial:
            params["threshold"] = self.getThreshold()
        elif self._boosts().any():
            params["thresholds"] = self.getThresholds()
        return native_model(LogisticRegressionModel, data, params, scratchDir)

    def __repr__(self) -> str:
        sizes = f"numClasses={self.numClasses}, numFeatures={self.numFeatures}"
        return f"LogisticModel: uid={self.uid}, {sizes}"

    @property
    def _multinomial(self) -> bool:
        return len(self._record.fit.coefficients) > 1

    def _rows(self) -> Array:
        """The coefficients, intercept first. A class that never occurs has log-odds of -inf."""
        fit = self._record.fit
        if not self._multinomial:
            return fit.coefficients.copy()
        rows = np.zeros((self.numClasses, self.numFeatures + 1))
        rows[:, 0] = -np.inf
        rows[fit.classes] = fit.coefficients
        return rows

    def _binomial_row(self, otherwise: str) -> Array:
        if self._multinomial:
            raise RuntimeError(f"A multinomial model has a row for each class. Use {otherwise}.")
        return np.asarray(self._rows()[0])

    def _logits(self, value: Features) -> Array:
        logits, margins = np.full(self.numClasses, -np.inf), self._margins(value)
        logits[self._record.fit.classes] = margins if self._multinomial else [0.0, margins[0]]
        return logits

    def _boosts(self) -> Array:
        """What the thresholds add to each class's log-odds, before the largest is predicted."""
        with np.errstate(divide="ignore"):
            boosts = -np.log(self._thresholds_for(self.numClasses))
        return np.asarray(boosts - boosts.min())

    def _summarise(self, evaluation: Evaluation) -> LogisticSummary:
        return LogisticSummary(self._record, evaluation)

    def _outputs(self) -> dict[str, str]:
        is_text = self._record.encoding.response.is_category
        return super()._outputs() | (self._named(self.predictedLabelCol) if is_text else {})

    def _output_columns(self, margin: str) -> Outputs:
        raw, probability, prediction = class_sql(
            margin, self._record.fit.classes, self._boosts(), self._multinomial
        )
        size, names = {"num_attrs": self.numClasses}, self._record.encoding.response.level_names

        def as_vector(values: str) -> Any:
            is_kept = self.getHandleInvalid() == "keep"
            vector = array_to_vector(F.expr(values))
            return F.when(F.expr(f"{margin} IS NOT NULL"), vector) if is_kept else vector

        return {
            "rawPredictionCol": (as_vector(raw), size),
            "probabilityCol": (as_vector(probability), size),
            "predictionCol": (F.expr(prediction), {"type": "nominal", "num_vals": self.numClasses}),
            "predictedLabelCol": (F.expr(f"get({sql.texts(names)}, int({prediction}))"), None),
        }

    def _prediction_sql(self, margins: list[str]) -> str:
        fit = self._record.fit
        if self.numClasses > 2:
            return winner_sql(margins, fit.classes, self._boosts())
        return mean_sql(
            fit.family.link, f"({margins[1]} - {margins[0]})" if self._multinomial else margins[0]
        )


class BaseClassifier(BaseEstimator[LogisticModel], PenaltyParams, ClassifierParams, BoundParams):
    def _source(self, dataset: DataFrame, others: tuple[str, ...] = ()) -> Source:
        source = super()._source(dataset, others)
        if source.encoding.response.is_category:
            source.schema.check_unused(self._named(self.predictedLabelCol))
        return source

    def _posed(
        self, census: Census, data: TrainingData
    ) -> tuple[Classes, Settings, dict[str, Any]]:
        """The family and the settings for rows with this census, and the record's classes."""
        asked, (declared, names) = self.getFamily(), self._declared_classes(data)
        check_classes(census, asked)
        count = max(int(census.classes[-1]) + 1, 0 if self._is_binomial() else declared)
        self._thresholds_for(count)
        family, settings = (
            Classes(multinomial=asked == "multinomial" or count > 2),
            self._settings_for(data),
        )
        bounds = self._bounds(
            count if family.multinomial else 1, census.moments.width, settings.intercept
        )
        if bounds and family.multinomial:  # a class that never occurs has no coefficients
            bounds = replace(
                bounds, lower=bounds.lower[census.classes], upper=bounds.upper[census.classes]
            )
        return family, replace(settings, bounds=bounds), {"classes": count, "class_names": names}

    def _is_binomial(self) -> bool:
        return self.getFamily() == "binomial"

    def _declared_classes(self, data: TrainingData) -> tuple[int, list[str]]:
        """How many classes the label's levels or its metadata list, and their names."""
        response = data.encoding.response
        if response.is_category or response.expression[0] != expressions.COLUMN:
            return len(response.levels), list(response.level_names)
        field = data.source.schema.field(response.name, "labelCol")
        return declared_classes(field), class_names(field)


class DivideAndConquerLogisticRegression(BaseClassifier, CovarianceParams, SeedParams):
    """Fits each block of rows, combines the fits, and refines them to the estimate of all rows.

    Binomial or multinomial, with up to 5,000 coefficients. Takes its params as keywords;
    `explainParams()` lists them.

    >>> model = DivideAndConquerLogisticRegression(formula="label ~ hours").fit(exams)
    >>> model.summary.coefficientTable.loc["hours", ["oddsRatio", "pValue"]].round(2).to_dict()
    {'oddsRatio': 3.37, 'pValue': 0.18}
    """

    numBlocks = param(
        "numBlocks",
        whole(1),
        "deal the rows at random into this many blocks. Unset: the partitions.",
    )
    combine = param(
        "combine",
        one_of("weighted", "average"),
        "how the blocks' estimates are combined: 'weighted' by their information, or 'average'.",
    )
    firth = param("firth", flag, "whether to give Firth's finite, bias-reduced binomial estimate.")

    getNumBlocks, setNumBlocks = accessors(numBlocks)
    getCombine, setCombine = accessors(combine)
    getFirth, setFirth = accessors(firth)
    _model_class = LogisticModel

    def __init__(self, **params: Any) -> None:
        super().__init__(**params)
        self._setDefault(combine="weighted", firth=False)

    def _is_binomial(self) -> bool:
        return super()._is_binomial() or self.getFirth()

    def _settings(self) -> Settings:
        return replace(super()._settings(), combine=self.getCombine(), firth=self.getFirth())

    def _unused_in_groups(self) -> dict[str, str]:
        return dict.fromkeys(("numBlocks", "combine"), "blocks, and a group is fitted whole")

    def _group_solver(self) -> GroupSolver:
        if not self.getMaxIter() or any(
            self.isSet(own) for own in self.params if "BoundsOn" in own.name
        ):
            raise ValueError("A grouped fit takes neither bounds nor maxIter=0. Leave them unset.")
        self._check(Classes(multinomial=self.getFamily() == "multinomial"), self._settings())
        return GroupSolver(Classes(), self._settings(), self.getFamily())

    def _arranged(self, source: Source) -> DataFrame | None:
        blocks = self._optional(self.numBlocks)
        return arrangement.dealt(source, blocks, self.getSeed()) if blocks else None

    def _fit(self, dataset: DataFrame) -> LogisticModel:
        self._check(Classes(multinomial=self.getFamily() == "multinomial"), self._settings())
        refines = self.getMaxIter() > 0
        block_bytes = (
            DEALT_BLOCK_BYTES if self.isSet(self.numBlocks) and not refines else MAX_BLOCK_BYTES
        )
        limits = Limits(MAX_FEATURES, way_out(self._settings(), USE_DESCENT), block_bytes)

        def fit_rows(data: TrainingData) -> tuple[Fit, dict[str, Any]]:
            blocks = choice.first_pass(data, Classes(), self._settings_for(data))
            family, settings, classes = self._posed(blocks.census, data)
            self._check(family, settings)
            fit = choice.fit(data, blocks, family, settings)
            if not refines and (message := doubt(blocks, settings.combine)):
                warnings.warn(message, FitWarning, stacklevel=5)
            return fit, {"tables": blocks.tables(), **classes}

        with self._training_data(dataset, Classes(), limits) as data:
            if refines:
                data.keep()
            data, fit, record = with_sound_references(data, fit_rows)
            return self._model(LogisticModel, fit, data, **record)

    def _check(self, family: Classes, settings: Settings) -> None:
        """Refuses what cannot be honoured."""
        firth, has_sandwich = self.getFirth(), settings.covariance != CLASSICAL
        if firth and family.multinomial:
            raise ValueError(
                "firth=True is for binomial fits, with labels 0 and 1. Unset it, and set regParam."
            )
        if firth and settings.reg_param > 0:
            raise ValueError("firth=True is a penalty of its own. Set regParam=0, or firth=False.")
        if settings.bounds and (firth or has_sandwich):
            raise ValueError(
                "A fit with bounds has neither standard errors nor Firth's estimate. "
                "Unset the bounds."
            )
        needs_passes = {
            "firth=True": firth,
            f"A {settings.covariance} covariance": has_sandwich,
            'A penalty or a bound with combine="average"': settings.is_constrained
            and self.getCombine() == "average",
        }
        for request, made in needs_passes.items():
            if made and settings.max_iter == 0:
                raise ValueError(f"{request} needs passes over all rows. Set maxIter above 0.")


class GradientDescentLogisticRegression(BaseClassifier, DescentParams):
    """Binomial or multinomial logistic regression at any width, such as on hashed text or clicks.

    >>> model = GradientDescentLogisticRegression(featuresCols=["hours"], regParam=0.01).fit(exams)
    >>> model.summary.converged, model.predict([1.0])
    (True, 0.0)
    """

    def _fit(self, dataset: DataFrame) -> LogisticModel:
        optimiser = self._optimiser()

        def fit_rows(data: TrainingData) -> tuple[Fit, dict[str, Any]]:
            census = descent.survey(data, Classes())
            if self._has_constant_model(census, data):
                label = f"{subject(data.encoding.response)} is {census.classes[0]} in every row"
                warnings.warn(
                    f"{label}, so the model predicts only that.", FitWarning, stacklevel=5
                )
                return _constant_fit(census, self._settings()), {"classes": 2}
            family, settings, classes = self._posed(census, data)
            return descent.fit_by_descent(data, census, family, settings, optimiser), classes

        with self._training_data(dataset, Classes(), Limits()) as data:
            data.keep()
            data, fit, record = with_sound_references(data, fit_rows)
            return self._model(LogisticModel, fit, data, **record)

    def _has_constant_model(self, census: Census, data: TrainingData) -> bool:
        """A tuner's fold of rare events may hold one class, which should not end the search."""
        return (
            census.classes.tolist() in ([0], [1])
            and self.getRegParam() > 0
            and data.encoding.intercept
            and not data.encoding.response.is_category
            and self.getFamily() != "multinomial"
            and self._declared_classes(data)[0] <= 2
        )


def _constant_fit(census: Census, settings: Settings) -> Fit:
    """The binomial model that is sure of the only class it has seen."""
    raw = np.zeros((1, census.moments.width + 1))
    raw[0, 0] = CERTAIN if census.classes[0] else -CERTAIN
    fit = Fit.of(Classes(), raw, census.moments, 1, settings).with_figures(0.0, 0.0, 0.0)
    return replace(fit, null_deviance=0.0, history=np.zeros(1))
