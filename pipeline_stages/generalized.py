"""The generalised linear stage and its model. Saved models name this module."""

from collections.abc import Callable

from pyspark.ml.param import shared
from pyspark.ml.regression import GeneralizedLinearRegressionModel
from pyspark.sql import DataFrame

from .model import expressions
from .numerics.families.census import Census
from .numerics.families.exponential import Tweedie
from .numerics.families.family import Family
from .numerics.fit import Fit, Settings
from .numerics.linalg.moments import MAX_FEATURES
from .numerics.rows import Rows
from .numerics.solvers import choice
from .report.evaluation import Evaluation
from .report.generalized import GeneralizedLinearMetrics, GeneralizedLinearSummary
from .spark.groups.solver import GroupSolver
from .spark.read.batches import MAX_BLOCK_BYTES
from .spark.read.faults import subject
from .spark.read.layout import OFFSET, Limits
from .spark.read.source import Source
from .spark.saving.mllib import native_model
from .stages.checks import accessors
from .stages.estimator import BaseEstimator
from .stages.glm_params import FamilyParams
from .stages.model import RegressionModel
from .stages.params import CovarianceParams
from .stages.references import with_sound_references

DESCENT_MAX_ITER = 1000  # unless maxIter is set
# MLlib's family with the same links, and so the same predictions.
NATIVE_FAMILIES = {
    "quasipoisson": "poisson",
    "negativebinomial": "poisson",
    "quasibinomial": "binomial",
}


class GeneralizedLinearModel(RegressionModel[GeneralizedLinearSummary], FamilyParams):
    """What `GeneralizedLinearRegression` fits: its prediction is the label's mean.

    >>> model = GeneralizedLinearRegression(formula="y ~ x", family="gamma", link="log").fit(line)
    >>> round(model.predict({"x": 2}), 1)
    4.5
    """

    def evaluate(self, dataset: DataFrame) -> GeneralizedLinearMetrics:
        """The model's figures on other rows."""
        return GeneralizedLinearMetrics(self._record, self._evaluation(dataset))

    def toMLlib(self, scratchDir: str | None = None) -> GeneralizedLinearRegressionModel:
        """The native model with equal predictions, which reads a vector column.

        It is made through files. On a cluster, give a `scratchDir` that all machines can reach.
        """
        family, params = (
            self._record.fit.family,
            self._native_params("offsetCol", "linkPredictionCol"),
        )
        params["family"] = NATIVE_FAMILIES.get(family.name, family.name)
        if isinstance(family, Tweedie) and family.name == "tweedie":
            params |= {"variancePower": family.power, "linkPower": family.link.power}
        else:
            params["link"] = family.link.name
        if params.get("link") == "log" and params["family"] == "binomial":
            params["family"] = "poisson"
        data = {"intercept": self.intercept, "coefficients": self.coefficients}
        return native_model(GeneralizedLinearRegressionModel, data, params, scratchDir)

    def _summarise(self, evaluation: Evaluation) -> GeneralizedLinearSummary:
        return GeneralizedLinearSummary(self._record, evaluation)


class GeneralizedLinearRegression(
    BaseEstimator[GeneralizedLinearModel],
    FamilyParams,
    CovarianceParams,
    shared.HasAggregationDepth,
):
    """Counts, amounts and shares, as R's `glm` fits them: by divide and conquer, or past 5,000
    features by gradient descent.

    Takes its params as keywords; `explainParams()` lists them.

    >>> stage = GeneralizedLinearRegression(formula="hours ~ passed", family="poisson")
    >>> model = stage.fit(exams.toDF("hours", "passed"))
    >>> round(float(model.summary.coefficientTable.loc["passed", "rateRatio"]), 3)
    2.0
    """

    # Accepted for MLlib's programs. Results are merged in as many levels as they need.
    setAggregationDepth = accessors(shared.HasAggregationDepth.aggregationDepth)[1]

    _model_class = GeneralizedLinearModel

    def _unused(self) -> dict[str, str]:
        families = {"variancePower": "tweedie", "linkPower": "tweedie", "theta": "negativebinomial"}
        return {
            name: f'family="{family}"'
            for name, family in families.items()
            if family != self.getFamily()
        }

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
        family, offsets = self._family(), source.numbers.get(OFFSET, ())
        is_link_chosen = self.isSet(self.link) or self.isSet(self.linkPower)
        if is_link_chosen or not (offsets and isinstance(family, Tweedie) and family.power > 1):
            return
        if any(map(expressions.is_logarithm, offsets)) or swamps_the_link():
            usual = (
                'link="inverse"' if family.name == "gamma" else f"linkPower={1 - family.power:g}"
            )
            raise ValueError(
                f"The offset looks like a logarithm, but the {family.name} family's default is the "
                f'{family.link.name} link. Set link="log". To keep the default, set {usual}.'
            )

    def _group_solver(self) -> GroupSolver:
        return GroupSolver(self._family(), self._settings())

    def _settings(self) -> Settings:
        if not self.getMaxIter():
            raise ValueError(
                "A generalised linear fit needs passes over all rows. Set maxIter above 0."
            )
        return super()._settings()

    def _fit(self, dataset: DataFrame) -> GeneralizedLinearModel:
        family, needs_errors = self._family(), self._settings().covariance != "classical"
        limits = Limits() if family.is_quadratic else Limits(block_bytes=MAX_BLOCK_BYTES)
        with self._training_data(dataset, family, limits) as data:
            response = (
                data.encoding.response if data.source.categories else data.source.encoding.response
            )
            if response.is_category and len(response.levels) != 2:
                raise ValueError(
                    f"{subject(response)} has {len(response.levels):,} levels, and a binomial fit "
                    "takes two. For more, use DivideAndConquerLogisticRegression."
                )
            data.keep(
                from_width=MAX_FEATURES + 1 if family.is_quadratic and not needs_errors else 0
            )
            self._check_offset(data.source, lambda: _offset_swamps(data, family))
            max_iter = self.getMaxIter() if self.isSet(self.maxIter) else DESCENT_MAX_ITER
            settings = self._settings_for(data)

            def fit_rows(rows: Rows) -> tuple[Fit, None]:
                blocks = choice.first_pass(rows, family, settings, max_iter)
                return choice.fit(rows, blocks, family, settings, max_iter), None

            data, fit, _ = with_sound_references(data, fit_rows)
            return self._model(
                GeneralizedLinearModel, fit, data, class_names=list(response.level_names)
            )


def _offset_swamps(data: Rows, family: Family) -> bool:
    """Whether the offset alone varies by more than a typical predictor. It takes a pass."""
    census = data.reduce(lambda block: Census.of(block, diagonal=True), Census.merge)
    assert census.offsets is not None
    spread = census.offsets.total / census.moments.weight - census.offsets.least
    return bool(census.moments.mean[-1] > 0 and spread > family.link.of(census.moments.mean[-1]))
