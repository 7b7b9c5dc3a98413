"""The generalised linear stage and its model. Saved models name this module."""

from collections.abc import Callable

from pyspark.ml.regression import GeneralizedLinearRegressionModel
from pyspark.sql import DataFrame

from .model import offsets
from .model.families import saved_family
from .numerics.families.census import Census
from .numerics.families.family import Family
from .numerics.fit import Fit, Settings
from .numerics.inference.covariance import CLASSICAL
from .numerics.linalg.moments import MAX_FEATURES
from .numerics.rows import Rows
from .numerics.solvers import choice
from .numerics.solvers.path import PathSearch
from .report.evaluation import Evaluation
from .report.generalized import GeneralizedLinearMetrics, GeneralizedLinearSummary
from .spark.passes.training_data import TrainingData
from .spark.read.batches import MAX_BLOCK_BYTES
from .spark.read.layout import OFFSET, Limits
from .spark.read.source import Source
from .spark.saving.mllib import native_model
from .stages.estimator import BaseEstimator
from .stages.glm_params import FamilyParams
from .stages.model import RegressionModel
from .stages.params import CovarianceParams, MLlibParams
from .stages.references import with_sound_references
from .stages.search import BaseSearch

SHARE_LINKS = "logit", "probit", "cloglog"


class GeneralizedLinearModel(RegressionModel[GeneralizedLinearSummary], FamilyParams, MLlibParams):
    """What `GeneralizedLinearRegression` fits: its prediction is the label's mean.

    >>> model = GeneralizedLinearRegression(formula="y ~ x", family="gamma", link="log").fit(line)
    >>> round(model.predict({"x": 2}), 1)
    4.5
    """

    def evaluate(self, dataset: DataFrame) -> GeneralizedLinearMetrics:
        """The model's figures on other rows."""
        return GeneralizedLinearMetrics(self._fitted, self._evaluation(dataset))

    def toMLlib(self, scratchDir: str | None = None) -> GeneralizedLinearRegressionModel:
        """The native model with equal predictions, which reads a vector column.

        It is made through files. On a cluster, give a `scratchDir` that all machines can reach.
        """
        family = self._fitted.fit.family
        params = self._native_params("offsetCol", "linkPredictionCol")
        saved, link = saved_family(family), family.link.name
        if family.name == "tweedie":
            params |= {name: saved[name] for name in ("variancePower", "linkPower")} | {
                "family": "tweedie"
            }
        else:  # predictions depend on the link alone, so any family that has it will do
            other = (
                "binomial"
                if link in SHARE_LINKS
                else "gaussian"
                if link == "inverse"
                else "poisson"
            )
            params |= {
                "family": family.name if family.name in ("gaussian", "gamma") else other,
                "link": link,
            }
        data = {"intercept": self.intercept, "coefficients": self.coefficients}
        return native_model(GeneralizedLinearRegressionModel, data, params, scratchDir)

    def _summarise(self, evaluation: Evaluation) -> GeneralizedLinearSummary:
        return GeneralizedLinearSummary(self._fitted, evaluation)


class BaseGeneralized(BaseEstimator[GeneralizedLinearModel], FamilyParams, MLlibParams):
    def _source(self, dataset: DataFrame, others: tuple[str, ...] = ()) -> Source:
        if self.getFamily() == "tweedie" and not self.isSet(self.variancePower):
            raise ValueError(
                'family="tweedie" needs a variancePower: between 1 and 2 for amounts that are '
                "often zero, such as 1.5."
            )
        source = super()._source(dataset, others)
        self._check_offset(source, lambda: False)
        return source

    def _check_offset(self, source: Source, swamps_the_link: Callable[[], bool]) -> None:
        """Refuses the logarithm of an exposure under a default link that is a negative power."""
        family, offset = self._family(), source.numbers.get(OFFSET)
        is_link_chosen = self.isSet(self.link) or self.isSet(self.linkPower)
        power = family.link.power
        if is_link_chosen or offset is None or power is None or power >= 0:
            return
        if offsets.is_logarithm(offset) or swamps_the_link():
            usual = (
                f"linkPower={power:g}" if family.name == "tweedie" else f'link="{family.link.name}"'
            )
            raise ValueError(
                f"The offset looks like a logarithm, but the {family.name} family's default is the "
                f'{family.link.name} link. Set link="log". To keep the default, set {usual}.'
            )

    def _settings(self) -> Settings:
        if not self.getMaxIter():
            raise ValueError(
                "A generalised linear fit needs passes over all rows. Set maxIter above 0."
            )
        return super()._settings()

    def _class_names(self, data: TrainingData) -> list[str]:
        """Those of a response that is a category."""
        response = (data if data.source.categories else data.source).encoding.response
        if response.is_category and len(response.levels) != 2:
            raise ValueError(
                f"{response.subject} has {len(response.levels):,} levels, and a binomial fit "
                "takes two. For more, use DivideAndConquerLogisticRegression."
            )
        return [*response.level_names]


class GeneralizedLinearRegression(BaseGeneralized, CovarianceParams):
    """Counts, amounts and shares, as R's `glm` fits them: by divide and conquer, or past 5,000
    features by gradient descent.

    Takes its params as keywords; `explainParams()` lists them.

    >>> stage = GeneralizedLinearRegression(formula="hours ~ passed", family="poisson")
    >>> model = stage.fit(exams.toDF("hours", "passed"))
    >>> round(float(model.summary.coefficientTable.loc["passed", "rateRatio"]), 3)
    2.0
    """

    _model_class = GeneralizedLinearModel

    def _fit(self, dataset: DataFrame) -> GeneralizedLinearModel:
        family, steps = self._family(), self._descent_steps()
        limits = self._limits("", Limits.block_bytes if family.is_quadratic else MAX_BLOCK_BYTES)
        with self._training_data(dataset, family, limits) as data:
            names, settings = self._class_names(data), self._settings_for(data)
            takes_one_pass = family.is_quadratic and settings.covariance == CLASSICAL
            data.keep(from_width=MAX_FEATURES + 1 if takes_one_pass else 0)
            self._check_offset(data.source, lambda: _offset_swamps(data, family))

            def fit_rows(rows: Rows) -> tuple[Fit, None]:
                blocks = choice.first_pass(rows, family, settings, steps)
                return choice.fit(rows, blocks, family, settings, steps), None

            data, fit, _ = with_sound_references(data, fit_rows)
            return self._model(GeneralizedLinearModel, fit, data, class_names=names)


class GeneralizedLinearRegressionCV(BaseGeneralized, BaseSearch[GeneralizedLinearModel]):
    """Chooses the penalty by cross-validation, and returns the best model of all rows.

    For any family, at any width. All folds share each pass.

    >>> search = GeneralizedLinearRegressionCV(formula="hours ~ passed", family="poisson")
    >>> search.fit(exams.toDF("hours", "passed")).summary.cvResults.columns.tolist()
    ['regParam', 'elasticNetParam', 'deviance', 'devianceError', 'nonZero']
    """

    def _fit(self, dataset: DataFrame) -> GeneralizedLinearModel:
        family, limits = self._family(), Limits(block_bytes=MAX_BLOCK_BYTES)
        with self._training_data(dataset, family, limits, self.getNumFolds()) as data:
            names, settings = self._class_names(data), self._settings_for(data)
            data.keep()
            self._check_offset(data.source, lambda: _offset_swamps(data, family))
            folds = PathSearch.census_by_fold(self._folding(data), family)
            kind = GeneralizedLinearModel
            return self._search_along_path(kind, data, folds, family, settings, class_names=names)


def _offset_swamps(data: Rows, family: Family) -> bool:
    """Whether the offset alone varies by more than a typical predictor. It takes a pass."""
    census = data.reduce(lambda block: Census.of(block, diagonal=True), Census.merge)
    assert census.offsets is not None
    spread = census.offsets.total / census.moments.weight - census.offsets.least
    return bool(census.moments.mean[-1] > 0 and spread > family.link.of(census.moments.mean[-1]))
