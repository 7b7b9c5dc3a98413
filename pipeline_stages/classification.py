"""The logistic stages and their model. Saved models name this module, so its classes never move."""

import functools
import warnings
from dataclasses import replace
from typing import Any

import numpy as np
from pyspark.ml.classification import LogisticRegressionModel
from pyspark.ml.functions import array_to_vector
from pyspark.ml.linalg import DenseMatrix, DenseVector
from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from .model.predictor import thresholds_for
from .numerics.families.census import Census
from .numerics.families.classes import Classes, check_classes
from .numerics.families.family import Family
from .numerics.fit import Bounds, Fit, Settings
from .numerics.inference.covariance import CLASSICAL
from .numerics.linalg.matrices import Array
from .numerics.solvers import choice, descent
from .numerics.solvers.divide_and_conquer import doubt
from .numerics.solvers.path import PathSearch
from .report.advice import FitWarning
from .report.evaluation import Evaluation
from .report.logistic import LogisticMetrics, LogisticSummary
from .spark.groups.solver import GroupSolver
from .spark.passes import arrangement
from .spark.passes.training_data import TrainingData
from .spark.read.batches import MAX_BLOCK_BYTES
from .spark.read.columns import class_names, declared_classes
from .spark.read.layout import Limits
from .spark.read.source import Source
from .spark.saving.mllib import native_model
from .spark.scoring import outputs
from .spark.scoring.reading import Reading
from .spark.sql import Sql, sql
from .stages.checks import accessors, flag, one_of, param, whole
from .stages.classifier_params import BoundParams, ClassifierParams
from .stages.estimator import BaseEstimator
from .stages.model import BaseModel, Outputs
from .stages.params import CovarianceParams, DescentParams, MLlibParams, SeedParams
from .stages.references import with_sound_references
from .stages.search import BaseSearch

DEALT_BLOCK_BYTES = 2**28  # an unrefined combination should have the blocks that were asked for
CERTAIN = 40.0  # log-odds at which a probability rounds to 1
USE_DESCENT = "Use GradientDescentLogisticRegression, which fits any width."


class LogisticModel(BaseModel[LogisticSummary], ClassifierParams, BoundParams, MLlibParams):
    """What the logistic estimators fit: binomial or multinomial, with MLlib's outputs.

    >>> model = DivideAndConquerLogisticRegression(formula="label ~ hours").fit(exams)
    >>> model.predict([5.0]), round(float(model.predictProbability([5.0])[1]), 2)
    (1.0, 0.86)
    >>> model.transform(exams).columns
    ['hours', 'label', 'rawPrediction', 'probability', 'prediction']
    """

    @property
    def numClasses(self) -> int:
        return self._fitted.classes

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

    def predictRaw(self, value: Any) -> Any:
        margins, is_one = self._margins(value)
        raw = self._predictor().logits(margins) if self._multinomial else margins * [-1, 1]
        return DenseVector(raw[0]) if is_one else raw

    def predictProbability(self, value: Any) -> Any:
        """A vector for one row or one vector of features, and an array for a table."""
        margins, is_one = self._margins(value)
        probabilities = self._predictor().probabilities(margins)
        return DenseVector(probabilities[0]) if is_one else probabilities

    def evaluate(self, dataset: DataFrame) -> LogisticMetrics:
        """The model's metrics on other rows."""
        return LogisticMetrics(self._fitted, self._evaluation(dataset))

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
        elif self._predictor().boosts.any():
            params["thresholds"] = self.getThresholds()
        return native_model(LogisticRegressionModel, data, params, scratchDir)

    def __repr__(self) -> str:
        sizes = f"numClasses={self.numClasses}, numFeatures={self.numFeatures}"
        return f"LogisticModel: uid={self.uid}, {sizes}"

    @property
    def _multinomial(self) -> bool:
        return len(self._fitted.fit.coefficients) > 1

    def _rows(self) -> Array:
        """The coefficients, intercept first. A class that never occurs has log-odds of -inf."""
        fit = self._fitted.fit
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

    def _summarise(self, evaluation: Evaluation) -> LogisticSummary:
        return LogisticSummary(self._fitted, evaluation)

    def _outputs(self) -> dict[str, str]:
        is_text = self._fitted.encoding.response.is_category
        return super()._outputs() | (self._named(self.predictedLabelCol) if is_text else {})

    def _output_columns(self, reading: Reading, margin: Sql) -> Outputs:
        raw, probability, prediction = outputs.classified(reading.predictor, margin)
        size, is_kept = {"num_attrs": self.numClasses}, self.getHandleInvalid() == "keep"

        def as_vector(values: Sql) -> Any:
            vector = array_to_vector(F.expr(values))
            return F.when(F.col(margin).isNotNull(), vector) if is_kept else vector

        return {
            "rawPredictionCol": (as_vector(raw), size),
            "probabilityCol": (as_vector(probability), size),
            "predictionCol": (F.expr(prediction), {"type": "nominal", "num_vals": self.numClasses}),
            "predictedLabelCol": (
                F.expr(sql(t"get({reading.class_names()}, int({prediction}))")),
                None,
            ),
        }


class BaseClassifier(BaseEstimator[LogisticModel], ClassifierParams, BoundParams):
    def _source(self, dataset: DataFrame, others: tuple[str, ...] = ()) -> Source:
        source = super()._source(dataset, others)
        if source.encoding.response.is_category:
            source.schema.check_unused(self._named(self.predictedLabelCol))
        return source

    def _fit_rows(self, data: TrainingData) -> tuple[Fit, dict[str, Any]]:
        """The fit, and further fields of the `FittedModel`."""
        raise NotImplementedError

    def _fit_within(self, dataset: DataFrame, limits: Limits) -> LogisticModel:
        with self._training_data(dataset, Classes(), limits) as data:
            if self.getMaxIter():  # or else the first pass is the last
                data.keep()
            data, fit, fields = with_sound_references(data, self._fit_rows)
            return self._model(LogisticModel, fit, data, **fields)

    def _problem(
        self, census: Census, data: TrainingData
    ) -> tuple[Family, Settings, dict[str, Any]]:
        """The family and the settings for rows with this census, and the model's classes."""
        asked, (declared, names) = self.getFamily(), self._declared_classes(data)
        check_classes(census, asked)
        count = max(int(census.classes[-1]) + 1, 0 if self._is_binomial() else declared)
        thresholds_for(count, self._values())
        family = Classes(multinomial=asked == "multinomial" or count > 2)
        settings, rows = self._settings_for(data), count if family.multinomial else 1
        bounds = self._bounds(rows, census.moments.width, settings.intercept)
        if bounds and family.multinomial:  # a class that never occurs has no coefficients
            bounds = Bounds(bounds.lower[census.classes], bounds.upper[census.classes])
        return family, replace(settings, bounds=bounds), {"classes": count, "class_names": names}

    def _constant_fit(self, census: Census, data: TrainingData) -> Fit | None:
        """A tuner's fold of rare events may hold one class, which should not end the search."""
        encoding, is_alone = data.encoding, census.classes.tolist() in ([0], [1])
        is_binary = self.getFamily() != "multinomial" and self._declared_classes(data)[0] <= 2
        is_held = self._settings().reg_param > 0 and encoding.intercept
        if not (is_alone and is_binary and is_held) or encoding.response.is_category:
            return None
        label = f"{encoding.response.subject} is {census.classes[0]} in every row"
        warnings.warn(f"{label}, so the model predicts only that.", FitWarning, stacklevel=6)
        raw = np.zeros((1, census.moments.width + 1))
        raw[0, 0] = CERTAIN if census.classes[0] else -CERTAIN
        fit = Fit.of(Classes(), raw, census.moments, 1, self._settings()).with_figures(
            0.0, 0.0, 0.0
        )
        return replace(fit, null_deviance=0.0, history=np.zeros(1))

    def _is_binomial(self) -> bool:
        return self.getFamily() == "binomial"

    def _declared_classes(self, data: TrainingData) -> tuple[int, list[str]]:
        """How many classes the label's levels or its metadata list, and their names."""
        response = data.encoding.response
        if response.is_category or not response.expression.is_column:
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
        "weighted",
    )
    firth = param(
        "firth", flag, "whether to give Firth's finite, bias-reduced binomial estimate.", False
    )

    getNumBlocks, setNumBlocks = accessors(numBlocks)
    getCombine, setCombine = accessors(combine)
    getFirth, setFirth = accessors(firth)
    _model_class = LogisticModel

    def _is_binomial(self) -> bool:
        return super()._is_binomial() or self.getFirth()

    def _settings(self) -> Settings:
        return replace(super()._settings(), combine=self.getCombine(), firth=self.getFirth())

    def _unused_in_groups(self) -> dict[str, str]:
        return dict.fromkeys(("numBlocks", "combine"), "blocks, and a group is fitted whole")

    def _group_solver(self) -> GroupSolver:
        has_bounds = any("BoundsOn" in name for name in self._values())
        if has_bounds or not self.getMaxIter():
            raise ValueError("A grouped fit takes neither bounds nor maxIter=0. Leave them unset.")
        self._check(self._family(), self._settings())
        return super()._group_solver()

    def _arranged(self, source: Source) -> DataFrame | None:
        blocks = self._optional(self.numBlocks)
        return arrangement.dealt(source, blocks, self.getSeed()) if blocks else None

    def _fit(self, dataset: DataFrame) -> LogisticModel:
        self._check(self._family(), self._settings())
        is_final = self.isSet(self.numBlocks) and not self.getMaxIter()
        block_bytes = DEALT_BLOCK_BYTES if is_final else MAX_BLOCK_BYTES
        return self._fit_within(dataset, self._limits(USE_DESCENT, block_bytes))

    def _fit_rows(self, data: TrainingData) -> tuple[Fit, dict[str, Any]]:
        steps = self._descent_steps()
        blocks = choice.first_pass(data, Classes(), self._settings_for(data), steps)
        if steps and (constant := self._constant_fit(blocks.census, data)):
            return constant, {"classes": 2}
        family, settings, fields = self._problem(blocks.census, data)
        self._check(family, settings)
        fit = choice.fit(data, blocks, family, settings, steps)
        if not settings.max_iter and (message := doubt(blocks, settings.combine)):
            warnings.warn(message, FitWarning, stacklevel=6)
        return fit, fields | ({"tables": blocks.tables()} if blocks.records else {})

    def _check(self, family: Family, settings: Settings) -> None:
        """Refuses what cannot be honoured."""
        firth, has_sandwich = self.getFirth(), settings.covariance != CLASSICAL
        if firth and family.name == "multinomial":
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
        self._optimiser()  # which refuses its params before any pass
        return self._fit_within(dataset, Limits())

    def _fit_rows(self, data: TrainingData) -> tuple[Fit, dict[str, Any]]:
        census = descent.survey(data, Classes())
        if constant := self._constant_fit(census, data):
            return constant, {"classes": 2}
        family, settings, fields = self._problem(census, data)
        return descent.fit_by_descent(data, census, family, settings, self._optimiser()), fields


class LogisticRegression(DivideAndConquerLogisticRegression, MLlibParams):
    """In place of MLlib's: by divide and conquer, or past 5,000 coefficients by gradient descent.

    >>> model = LogisticRegression(formula="label ~ hours", aggregationDepth=3).fit(exams)
    >>> round(model.summary.pValues[0], 2)
    0.18
    """


class LogisticRegressionCV(BaseClassifier, BaseSearch[LogisticModel], MLlibParams):
    """Chooses the penalty by cross-validation, and returns the best model of all rows.

    Binomial or multinomial, at any width. All folds share each pass.

    >>> model = LogisticRegressionCV(formula="label ~ hours", selection="1se").fit(exams)
    >>> model.getRegParam() in model.summary.cvResults["regParam"].tolist()
    True
    """

    def _fit(self, dataset: DataFrame) -> LogisticModel:
        limits = Limits(block_bytes=MAX_BLOCK_BYTES)
        with self._training_data(dataset, Classes(), limits, self.getNumFolds()) as data:
            data.keep()
            folds = PathSearch.census_by_fold(self._folding(data), Classes())
            census = functools.reduce(Census.merge, folds.values())
            family, settings, fields = self._problem(census, data)
            return self._search_along_path(LogisticModel, data, folds, family, settings, **fields)
