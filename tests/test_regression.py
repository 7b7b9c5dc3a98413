import logging

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose
from pyspark.ml.evaluation import RegressionEvaluator
from pyspark.ml.feature import FeatureHasher, OneHotEncoder, StringIndexer, VectorAssembler
from pyspark.ml.regression import LinearRegression
from pyspark.ml.tuning import CrossValidator, ParamGridBuilder
from pyspark.sql import functions as F
from support import ROOT, estimates, frame, problem, table, values, with_ones

from pipeline_stages import (
    DivideAndConquerLogisticRegression,
    FitWarning,
    GradientDescentLogisticRegression,
    GradientDescentRegression,
    NormalEquationRegression,
    NormalEquationRegressionCV,
)


@pytest.mark.parametrize("partitions", [1, 4, 64])
def test_real_flights_match_statsmodels_over_any_partitions(spark, partitions):
    flights = pd.read_parquet(ROOT / "examples/data/flights.parquet").dropna()[::20]
    x, y = (
        flights[["dep_delay", "distance", "hour", "month"]].to_numpy(),
        flights.arr_delay.to_numpy(),
    )
    df = frame(spark, x, y, late=y > 15).repartition(partitions, "x3")  # 12 months: some are empty
    linear, logistic = sm.OLS(y, with_ones(x)).fit(), sm.Logit(y > 15, with_ones(x)).fit(disp=0)
    for stage, expected, tolerance in [
        (NormalEquationRegression(), linear, 1e-6),
        (GradientDescentRegression(), linear, 1e-2),
        (DivideAndConquerLogisticRegression(labelCol="late"), logistic, 1e-3),
        (GradientDescentLogisticRegression(labelCol="late"), logistic, 1e-2),
    ]:
        assert np.abs((estimates(stage.fit(df)) - expected.params) / expected.bse).max() < tolerance


@pytest.mark.parametrize("intercept", [True, False])
@pytest.mark.parametrize("standardization", [True, False])
def test_penalties_match_mllib_with_exact_zeros(spark, intercept, standardization):
    x, y = problem(width=6)
    df = frame(spark, x, y, w=np.arange(400) % 4 + 0.5)
    params = {"weightCol": "w", "fitIntercept": intercept, "standardization": standardization}
    for reg, mix in [(0.3, 0), (0.1, 0.5), (0.2, 1)]:
        params |= {"regParam": reg, "elasticNetParam": mix}
        ours = estimates(NormalEquationRegression(**params).fit(df))
        theirs = estimates(LinearRegression(**params, tol=1e-15, maxIter=5000).fit(df))
        assert_allclose((ours - theirs)[1:] * x.std(axis=0) / y.std(), 0, atol=1e-6)
        assert (ours == 0).tolist() == (theirs == 0).tolist()


def test_encoders_that_keep_every_level_cost_one_warning_and_no_inference(spark):
    x, y = problem()
    levels = np.array(["UA", "AA", "UA", "DL", "AA", "UA"])[np.arange(400) % 6]
    df = table(spark, {"carrier name": levels, "x": x[:, 0], "label": y})
    df = (
        StringIndexer(inputCol="carrier name", outputCol="i", handleInvalid="keep")
        .fit(df)
        .transform(df)
    )
    df = OneHotEncoder(inputCol="i", outputCol="carrier", dropLast=False).fit(df).transform(df)
    df = VectorAssembler(inputCols=["carrier", "x"], outputCol="features").transform(df)
    with pytest.warns(FitWarning, match="'carrier_DL', 'carrier___unknown'") as caught:
        summary = NormalEquationRegression().fit(df).summary
    assert sum(warning.category is FitWarning for warning in caught) == 1
    expected = sm.OLS(
        y, with_ones(np.column_stack([levels == "UA", levels == "AA", x[:, 0]]))
    ).fit()
    assert summary.droppedFeatures == ["carrier_DL", "carrier___unknown"]
    assert summary.degreesOfFreedom == 396
    assert_allclose(summary.coefficientTable["pValue"].dropna(), expected.pvalues, rtol=1e-8)
    assert summary.waldTest("carrier").pValue == pytest.approx(
        expected.f_test(np.eye(4)[1:3]).pvalue
    )


@pytest.mark.parametrize("stage", [NormalEquationRegression, GradientDescentRegression])
def test_a_solve_that_max_iter_stops_warns(spark, stage):
    with pytest.warns(FitWarning, match="maxIter=1 "):
        model = stage(regParam=1e-3, elasticNetParam=1, maxIter=1).fit(
            frame(spark, *problem(width=40))
        )
    assert not model.summary.converged


@pytest.mark.contract
def test_one_pass_tuning_gives_cross_validators_errors(spark):
    x, y = problem(60, 20)
    df, mllib = frame(spark, x, y, fold=np.arange(60, dtype="int32") % 2), LinearRegression()
    grid = ParamGridBuilder().addGrid(mllib.regParam, [0.0, 1.0]).build()
    folds = {"numFolds": 2, "foldCol": "fold"}
    theirs = CrossValidator(
        estimator=mllib, estimatorParamMaps=grid, evaluator=RegressionEvaluator(), **folds
    ).fit(df)
    with pytest.warns(FitWarning, match="the largest of regParams"):
        ours = NormalEquationRegressionCV(regParams=[0, 1], **folds).fit(df)
    assert_allclose(ours.summary.cvResults["rmse"], theirs.avgMetrics, rtol=1e-8)
    assert_allclose(estimates(ours), estimates(theirs.bestModel), rtol=1e-8)
    assert (ours.getRegParam(), ours.summary.numPasses) == (1.0, 1)


def test_random_folds_follow_the_seed(spark):
    df = frame(spark, *problem())
    first, again, other = (
        NormalEquationRegressionCV(seed=s).fit(df).summary.cvResults for s in (1, 1, 2)
    )
    assert first.equals(again) and not first.equals(other)


def test_a_grid_of_penalties_reads_the_data_once(spark, caplog):
    df, stage = frame(spark, *problem()), NormalEquationRegression()
    grid = (
        ParamGridBuilder()
        .addGrid(stage.regParam, [0, 0.1])
        .addGrid(stage.fitIntercept, [True, False])
        .build()
    )
    grid.insert(1, {stage.labelCol: "x0", stage.featuresCols: ["x1"]})
    with caplog.at_level(logging.INFO, "pipeline_stages"):
        models = stage.fit(df, grid)
    assert len(caplog.records) == 2
    for model, params in zip(models, grid, strict=True):
        assert estimates(model).tolist() == estimates(stage.fit(df, params)).tolist()


@pytest.mark.contract
@pytest.mark.parametrize("optimizer", ["auto", "sgd"])
def test_descent_by_passes_runs_on_the_executors(spark, distributed, optimizer):
    df = frame(spark, *problem(width=2), partitions=3)
    stage = GradientDescentRegression(gradientSource="passes", optimizer=optimizer, tol=10)
    summary, best = stage.fit(df).summary, NormalEquationRegression().fit(df).summary
    assert summary.numPasses > summary.totalIterations > 1
    assert summary.meanSquaredError == pytest.approx(best.meanSquaredError, rel=1e-3)


@pytest.mark.contract
def test_a_million_hashed_columns_fit_score_and_save(spark, tmp_path):
    rows = spark.range(0, 600, 1, 2).select(*[(F.col("id") % k).alias(f"c{k}") for k in (7, 11)])
    rows = rows.withColumn("label", F.col("c7") - F.col("c11") / 2)
    hasher = FeatureHasher(
        inputCols=["c7", "c11"],
        categoricalCols=["c7", "c11"],
        numFeatures=2**20,
        outputCol="features",
    )
    df = hasher.transform(rows)
    model = GradientDescentRegression().fit(df)
    assert model.coefficients.numNonzeros() == 18
    assert model.summary.degreesOfFreedom == 600 - 19  # unused columns do not count
    model.save(str(tmp_path / "wide"))
    scored = type(model).load(str(tmp_path / "wide")).transform(df)
    assert_allclose(values(scored, "prediction"), values(df, "label"), atol=1e-6)


def test_the_default_grid_follows_the_labels_scale_and_the_choice_is_printed(spark):
    x, y = problem(60, 20)
    small, large = (
        NormalEquationRegressionCV(elasticNetParams=[0, 1]).fit(frame(spark, x, y * scale))
        for scale in (1, 2**20)
    )
    assert_allclose(estimates(large), estimates(small) * 2**20, rtol=1e-9)
    tried = small.summary.cvResults.query(
        f"elasticNetParam == {small.getElasticNetParam()}"
    ).regParam
    assert tried.min() < small.getRegParam() < tried.max()
    assert f"chose regParam={small.getRegParam():.4g}" in str(small.summary)
    with pytest.raises(RuntimeError, match="Use NormalEquationRegression with regParam=0"):
        _ = small.summary.pValues


def test_an_r2_without_an_intercept_is_marked_as_uncentred(spark):
    assert "Uncentred R-squared" in str(
        NormalEquationRegression(fitIntercept=False).fit(frame(spark, *problem())).summary
    )


def test_absorb_col_gives_the_fit_with_an_indicator_for_each_level(spark):
    x, y = problem(width=2)
    firm = np.arange(400) % 25
    df = frame(spark, x, y + firm, firm=firm)
    model = NormalEquationRegression(absorbCol="firm").fit(df)
    expected = sm.OLS(y + firm, np.column_stack([x, np.eye(25)[firm]])).fit()
    found = model.summary.coefficientTable[["estimate", "stdError"]].T
    assert_allclose(found, [expected.params[:2], expected.bse[:2]], rtol=1e-9)
    assert_allclose(values(model.transform(df), "prediction"), expected.fittedvalues)
