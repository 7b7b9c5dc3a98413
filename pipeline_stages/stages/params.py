"""The params that estimators share. Each group adds its own part to the roles and the settings."""

from dataclasses import replace
from typing import Any, Self

from pyspark.ml.param import Param, shared

from ..model.roles import Roles
from ..numerics.fit import Settings
from ..numerics.inference.covariance import CLASSICAL, CLUSTERED, ROBUST
from ..numerics.rows import CLUSTERS
from ..numerics.solvers.descent import Optimiser
from .checks import accessors, factors, levels, list_of, one_of, param, real, text, whole

DESCENT_STEPS = 1000
# MLlib's params that some stages do not have, and what to do about each.
ABSENT = {
    "solver": "Remove it: the class chooses the solver",
    "aggregationDepth": "Remove it: results are merged in as many levels as they need",
    "maxBlockSizeInMB": "Remove it: blocks are sized by the data",
    "loss": "LinearRegression and GradientDescentRegression have Huber's loss",
    "regParam": "Set regParams, a list of the penalties to try",
    "elasticNetParam": "Set elasticNetParams, a list of the mixes to try",
}


class CommonParams(
    shared.HasFeaturesCol,
    shared.HasLabelCol,
    shared.HasPredictionCol,
    shared.HasWeightCol,
    shared.HasFitIntercept,
    shared.HasStandardization,
):
    """What every estimator and model has."""

    formula = param("formula", text, "the model as in R, in place of the feature params.")
    featuresCols = param(
        "featuresCols",
        list_of(text),
        "numeric, text, array or vector columns, in place of featuresCol.",
    )
    offsetCol = param("offsetCol", text, "a column that is added to the linear predictor as it is.")
    weightType = param(
        "weightType",
        one_of("precision", "frequency"),
        "'precision' (a row is one observation) or 'frequency' (a row stands for so many).",
        "precision",
    )
    referenceLevels = param(
        "referenceLevels", levels, "by column, the level that the others are compared with."
    )
    unseenLevels = param(
        "unseenLevels",
        one_of("error", "average"),
        "how to score a level that the fit did not see: 'error', or the factor's 'average'.",
        "error",
    )
    handleInvalid = param(
        "handleInvalid",
        one_of("error", "skip", "keep", "impute"),
        "what to do with a row that has a null, NaN or infinity: 'error', 'skip', 'keep', which "
        "skips it in fit and gives it null outputs in transform, or 'impute', which fills gaps.",
        "error",
    )
    minLevelCount = param(
        "minLevelCount", whole(1), "levels with fewer rows become one, (other).", 1
    )
    maxLevels = param(
        "maxLevels", whole(1), "levels past the commonest so many become one, (other)."
    )
    penaltyFactors = param(
        "penaltyFactors", factors, "by term, what multiplies its penalty. 0 leaves it free."
    )
    maxIter = param("maxIter", whole(0), "the most iterations to run (>= 0).", 100)
    tol = param("tol", real(0), "how near the optimum to stop, in standard errors (>= 0).", 1e-3)

    getFormula, setFormula = accessors(formula)
    getFeaturesCols, setFeaturesCols = accessors(featuresCols)
    getOffsetCol, setOffsetCol = accessors(offsetCol)
    getWeightType, setWeightType = accessors(weightType)
    getReferenceLevels, setReferenceLevels = accessors(referenceLevels)
    getUnseenLevels, setUnseenLevels = accessors(unseenLevels)
    getHandleInvalid, setHandleInvalid = accessors(handleInvalid)
    getMinLevelCount, setMinLevelCount = accessors(minLevelCount)
    getMaxLevels, setMaxLevels = accessors(maxLevels)
    getPenaltyFactors, setPenaltyFactors = accessors(penaltyFactors)
    getMaxIter, setMaxIter = accessors(maxIter)
    getTol, setTol = accessors(tol)
    setFeaturesCol = accessors(shared.HasFeaturesCol.featuresCol)[1]
    setLabelCol = accessors(shared.HasLabelCol.labelCol)[1]
    setPredictionCol = accessors(shared.HasPredictionCol.predictionCol)[1]
    setWeightCol = accessors(shared.HasWeightCol.weightCol)[1]
    setFitIntercept = accessors(shared.HasFitIntercept.fitIntercept)[1]
    setStandardization = accessors(shared.HasStandardization.standardization)[1]

    def __init__(self) -> None:
        super().__init__()
        defaults = {p.name: getattr(p, "default", None) for p in self.params}
        self._setDefault(**{name: value for name, value in defaults.items() if value is not None})

    def setParams(self, **params: Any) -> Self:
        """Sets several params by name. None puts one back to its default."""
        return self._set(**params)

    def _set(self, **params: Any) -> Self:
        for name, value in params.items():
            if not isinstance(getattr(type(self), name, None), Param):
                hint = ABSENT.get(name, "See explainParams()")
                raise TypeError(f"{type(self).__name__} has no param {name!r}. {hint}.")
            if value is None:  # Spark would store it, unconverted
                self.clear(self.getParam(name))
            else:
                super()._set(**{name: value})
        return self

    def _optional(self, wanted: Param[Any]) -> Any:
        """A param's value, or None if it has none."""
        return self.getOrDefault(wanted) if self.isDefined(wanted) else None

    def _values(self) -> dict[str, Any]:
        """The params that have a value, by name."""
        values = self._defaultParamMap | self._paramMap
        return {param.name: value for param, value in values.items()}

    def _features(self) -> tuple[tuple[str, ...], str]:
        """The feature columns, and the param that names them."""
        given = [p.name for p in (self.formula, self.featuresCols) if self._optional(p)]
        if self.getFeaturesCol() != "features":
            given.append("featuresCol")
        if len(given) > 1:
            raise ValueError(f"Both {given[0]} and {given[1]} are set. Set only one of them.")
        if given == ["featuresCols"]:
            return tuple(self.getFeaturesCols()), "featuresCols"
        return (self.getFeaturesCol(),), "featuresCol"

    def _roles(self) -> Roles:
        return Roles(
            *self._features(),
            formula=self._optional(self.formula),
            label=self.getLabelCol(),
            weight=self._optional(self.weightCol) or None,
            offset=self._optional(self.offsetCol) or None,
            intercept=self.getFitIntercept(),
            references=self._optional(self.referenceLevels) or {},
            penalty_factors=self._optional(self.penaltyFactors) or {},
            invalid=self.getHandleInvalid(),
            min_level_count=self.getMinLevelCount(),
            max_levels=self._optional(self.maxLevels),
            frequencies=self.getWeightType() == "frequency",
        )

    def _settings(self) -> Settings:
        return Settings(
            intercept=self.getFitIntercept(),
            standardization=self.getStandardization(),
            max_iter=self.getMaxIter(),
            tol=self.getTol(),
            frequencies=self.getWeightType() == "frequency",
        )

    def _outputs(self) -> dict[str, str]:
        """The columns that `transform` adds, by param."""
        return self._named(self.predictionCol)

    def _unused(self) -> dict[str, str]:
        """The params that a fit would ignore as the others stand, and what each of them needs."""
        return {}

    def _descent_steps(self) -> int:
        """How many a fit may take where it is too wide for a Hessian. With none it is refused."""
        return 0

    def _named(self, *outputs: Param[str]) -> dict[str, str]:
        """An empty name turns an output off."""
        return {output.name: name for output in outputs if (name := self._optional(output))}


class PenaltyParams(CommonParams):
    regParam = param("regParam", real(0), "the strength of the penalty (>= 0).", 0.0)
    elasticNetParam = param(
        "elasticNetParam", real(0, 1), "the penalty's mix, from 0 (ridge) to 1 (lasso).", 0.0
    )

    getRegParam, setRegParam = accessors(regParam)
    getElasticNetParam, setElasticNetParam = accessors(elasticNetParam)

    def _roles(self) -> Roles:
        return replace(super()._roles(), keeps_every_level=self.getRegParam() > 0)

    def _settings(self) -> Settings:
        mix = self.getElasticNetParam()
        return replace(super()._settings(), reg_param=self.getRegParam(), elastic_net=mix)


class CovarianceParams(PenaltyParams):
    covarianceType = param(
        "covarianceType",
        one_of(CLASSICAL, ROBUST),
        "the standard errors: 'classical', or 'robust' to unequal variances (HC1).",
        CLASSICAL,
    )
    clusterCol = param("clusterCol", text, "the column by which standard errors are clustered.")
    clusterCols = param("clusterCols", list_of(text), "two columns, to cluster by both.")

    getCovarianceType, setCovarianceType = accessors(covarianceType)
    getClusterCol, setClusterCol = accessors(clusterCol)
    getClusterCols, setClusterCols = accessors(clusterCols)

    def _clusters(self) -> tuple[str, ...]:
        one, several = self._optional(self.clusterCol), self._optional(self.clusterCols) or []
        if (one and several) or len(several) > len(CLUSTERS):
            raise ValueError(
                "Errors are clustered by one column or two. Set clusterCols alone, to those."
            )
        return (one,) if one else tuple(several)

    def _roles(self) -> Roles:
        return replace(super()._roles(), clusters=self._clusters())

    def _settings(self) -> Settings:
        keys = CLUSTERS[: len(self._clusters())]
        kind = CLUSTERED if keys else self.getCovarianceType()
        if kind != CLASSICAL and self.getRegParam() > 0:
            raise ValueError(
                f"A penalised fit has no standard errors, so none can be {kind}. "
                "Set regParam=0, or leave covarianceType and the cluster columns unset."
            )
        return replace(super()._settings(), covariance=kind, cluster_keys=keys)


class IntervalParams(CommonParams):
    lowerCol = param("lowerCol", text, "an output: the lower end of each row's interval.")
    upperCol = param("upperCol", text, "an output: the upper end of each row's interval.")
    intervalLevel = param(
        "intervalLevel", real(0, 1), "the share that an interval should cover.", 0.95
    )
    intervalType = param(
        "intervalType",
        one_of("prediction", "confidence"),
        "'prediction' (of a new label; for least squares, and its default) or 'confidence' "
        "(of the mean).",
        "confidence",
    )

    getLowerCol, setLowerCol = accessors(lowerCol)
    getUpperCol, setUpperCol = accessors(upperCol)
    getIntervalLevel, setIntervalLevel = accessors(intervalLevel)
    getIntervalType, setIntervalType = accessors(intervalType)

    def _outputs(self) -> dict[str, str]:
        return super()._outputs() | self._named(self.lowerCol, self.upperCol)


class PredictionIntervalParams(IntervalParams):
    def __init__(self) -> None:
        super().__init__()
        self._setDefault(intervalType="prediction")


class SeedParams(CommonParams):
    seed = param("seed", whole(), "the seed of the random draws.", 0)

    getSeed, setSeed = accessors(seed)


class StorageParams(CommonParams):
    intermediateStorageLevel = param(
        "intermediateStorageLevel",
        one_of("MEMORY_AND_DISK", "MEMORY_ONLY", "DISK_ONLY", "NONE"),
        "where a fit of several passes keeps its copy of the rows: 'MEMORY_AND_DISK', "
        "'MEMORY_ONLY', 'DISK_ONLY', or 'NONE' to read the input in every pass.",
        "MEMORY_AND_DISK",
    )

    getIntermediateStorageLevel, setIntermediateStorageLevel = accessors(intermediateStorageLevel)


class DescentParams(SeedParams, PenaltyParams):
    optimizer = param(
        "optimizer",
        one_of("auto", "plain", "sgd"),
        "'auto' (quasi-Newton), 'plain' (the textbook update) or 'sgd' (mini-batches).",
        "auto",
    )
    stepSize = param(
        "stepSize",
        real(0, above=True),
        "the step of 'plain' and 'sgd'. Unset, a stable one is found.",
    )

    getOptimizer, setOptimizer = accessors(optimizer)
    getStepSize, setStepSize = accessors(stepSize)

    def __init__(self) -> None:
        super().__init__()
        self._setDefault(maxIter=DESCENT_STEPS)

    def _optimiser(self) -> Optimiser:
        if self.isSet(self.stepSize) and self.getOptimizer() == "auto":
            raise ValueError('optimizer="auto" takes no stepSize. Set optimizer="plain" or "sgd".')
        return Optimiser(self.getOptimizer(), self._optional(self.stepSize), self.getSeed())


class LossParams(CommonParams):
    loss = param(
        "loss",
        one_of("squaredError", "huber"),
        "'squaredError', or 'huber' to resist outliers.",
        "squaredError",
    )
    epsilon = param(
        "epsilon", real(1, above=True), "the scales past which 'huber' is straight.", 1.35
    )

    getLoss, setLoss = accessors(loss)
    getEpsilon, setEpsilon = accessors(epsilon)

    def _unused(self) -> dict[str, str]:
        return {} if self.getLoss() == "huber" else {"epsilon": 'loss="huber"'}


class MLlibParams(CommonParams, shared.HasAggregationDepth, shared.HasMaxBlockSizeInMB):
    """Of the stages under MLlib's names, which fit any width.

    These two tune MLlib's own passes. Ours are sized to the data, so they have no effect.
    """

    setAggregationDepth = accessors(shared.HasAggregationDepth.aggregationDepth)[1]
    setMaxBlockSizeInMB = accessors(shared.HasMaxBlockSizeInMB.maxBlockSizeInMB)[1]

    def _descent_steps(self) -> int:
        return self.getMaxIter() if self.isSet(self.maxIter) else DESCENT_STEPS


class LinearSolverParams(MLlibParams, LossParams):
    solver = param(
        "solver",
        one_of("auto", "normal", "l-bfgs"),
        "MLlib's, which all reach the same optimum. Here the width and the loss choose.",
        "auto",
    )
    getSolver, setSolver = accessors(solver)
