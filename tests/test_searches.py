"""Choosing a penalty: against cv.glmnet's recorded results, and against refitting each fold."""

import logging

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from pyspark.ml import Pipeline, PipelineModel
from pyspark.ml.feature import VectorAssembler
from pyspark.sql import functions as F
from scipy import special
from support import ROOT, estimates, recorded, table

import pipeline_stages as ps
from pipeline_stages.numerics.solvers import path

pytestmark = pytest.mark.filterwarnings("ignore:The chosen regParam")
IN_R, ROWS = recorded("searches.tsv"), pd.read_csv(ROOT / "tests/recorded/search_rows.csv")
PENALTIES = np.logspace(0, -3, 7).tolist()
GLM, GLM_CV = ps.GeneralizedLinearRegression, ps.GeneralizedLinearRegressionCV
SEARCHES = [
    (ps.NormalEquationRegressionCV, "count", {}),
    (ps.LogisticRegressionCV, "event", {}),
    (GLM_CV, "count", {"family": "poisson"}),
]


@pytest.fixture(scope="module")
def df(spark):
    return table(spark, ROWS, partitions=3).localCheckpoint()


def as_in_r(case):
    family, mix, *extra = case.split()
    response = {"binomial": "event", "poisson": "count", "multinomial": "kind"}[family]
    formula = f"{response} ~ x + z + u" + ("" if extra == ["standardized"] else " + g")
    stage = ps.LogisticRegressionCV(formula=formula)
    if family == "poisson":
        stage = GLM_CV(formula=f"{formula} + offset(log(t))", family=family)
    return stage.setParams(
        regParams=PENALTIES,
        elasticNetParams=[float(mix)],
        weightCol="w",
        numFolds=5,
        foldCol="fold",
        standardization=extra == ["standardized"],
        penaltyFactors={"x": 0, "z": 3, "g": 0.5} if extra == ["factors"] else None,
    )


def check_against_r(df, case, tolerance):
    deviances, errors, (best, sparest), coefficients = IN_R[case]
    model = as_in_r(case).fit(df)
    assert_allclose(model.summary.cvResults["deviance"], deviances, rtol=tolerance)
    assert_allclose(model.summary.cvResults["devianceError"], errors, rtol=20 * tolerance)
    assert_allclose(estimates(model), coefficients, atol=20 * tolerance)
    assert model.getRegParam() == pytest.approx(best) and model.summary.converged
    return sparest


@pytest.mark.parametrize("case", IN_R)
def test_a_search_is_cv_glmnets(df, case):
    # glmnet standardises by the population's deviation, and MLlib by the sample's.
    sparest = check_against_r(df, case, 5e-4 if "standardized" in case else 1e-6)
    assert as_in_r(case).setSelection("1se").fit(df).getRegParam() == pytest.approx(sparest)


@pytest.mark.parametrize("case", ["binomial 0.5 factors", "poisson 0", "multinomial 0.5"])
def test_so_is_a_search_by_descent(df, case, monkeypatch):
    monkeypatch.setattr(path, "NARROW", 0)
    check_against_r(df, case, 2e-5)


@pytest.mark.contract
def test_folds_share_each_pass_on_a_cluster_too(df, distributed):
    stage = as_in_r("poisson 0.9").setParams(regParams=PENALTIES[2:5])
    five = stage.fit(df).summary
    assert_allclose(five.cvResults["deviance"], IN_R["poisson 0.9"][0][2:5], rtol=1e-6)
    assert five.numPasses < 30


@pytest.mark.parametrize(
    "family",
    [
        {"family": "gaussian"},
        {"family": "gamma", "link": "log"},
        {"family": "tweedie", "variancePower": 1.5, "linkPower": 0.0},
        {"family": "poisson", "link": "sqrt"},
        {"family": "negativebinomial", "theta": 2.0},
        {"family": "poisson", "fitIntercept": False},
    ],
    ids=str,
)
def test_the_deviances_are_those_of_ordinary_fits_and_so_is_the_model(df, family):
    params = {"formula": "I(count + 0.5) ~ x * g + z", "weightCol": "w", **family}
    rows = df.withColumn("fold", F.col("fold") % 2)
    model = GLM_CV(regParams=[0.03, 0.3], elasticNetParams=[0.3], foldCol="fold", **params).fit(
        rows
    )
    stage = GLM(regParam=0.3, elasticNetParam=0.3, **params)
    sides = [rows.where(f"fold = {fold}") for fold in (0, 1)]
    held_out = sum(stage.fit(a).evaluate(b).deviance for a, b in (sides, sides[::-1]))
    assert model.summary.cvResults["deviance"][1] == pytest.approx(
        held_out / ROWS.w.sum(), rel=1e-5
    )
    expected = stage.setRegParam(model.getRegParam()).fit(rows)
    assert_allclose(estimates(model), estimates(expected), atol=1e-5)
    assert model.summary.deviance == pytest.approx(expected.summary.deviance, rel=1e-6)


def test_theta_is_estimated_with_the_chosen_model(df):
    params = {"formula": "I(count^2) ~ x + g", "family": "negativebinomial"}
    model = GLM_CV(**params).fit(df)
    expected = GLM(regParam=model.getRegParam(), **params).fit(df)
    assert model.summary.theta == pytest.approx(expected.summary.theta, rel=1e-3)


@pytest.mark.parametrize(("stage", "response", "params"), SEARCHES)
def test_the_path_starts_where_the_first_penalised_term_enters(df, stage, response, params):
    search = stage(
        formula=f"{response} ~ x + z + g", elasticNetParams=[1], penaltyFactors={"x": 0}, **params
    )
    results = search.fit(df).summary.cvResults
    first = results["regParam"].max()
    around = search.setRegParams([first * 1.001, first * 0.999]).fit(df).summary.cvResults
    assert around["nonZero"].tolist() == [1, 2]
    assert results["nonZero"].iloc[0] >= 5


@pytest.mark.parametrize(("stage", "response", "params"), SEARCHES)
def test_a_search_plots_and_is_saved_with_its_model(df, stage, response, params, tmp_path):
    assembler = VectorAssembler(inputCols=["x", "z", "u"], outputCol="features")
    search = stage(labelCol=response, elasticNetParams=[0.5, 1], selection="1se", **params)
    Pipeline(stages=[assembler, search]).save(str(tmp_path / "search"))
    Pipeline.load(str(tmp_path / "search")).fit(df).save(str(tmp_path / "model"))
    model = PipelineModel.load(str(tmp_path / "model")).stages[-1]
    results, score = model.summary.cvResults, model.summary.cvResults.columns[2]
    assert model.getRegParam() > results["regParam"][results[score].idxmin()]
    assert f"chose regParam={model.getRegParam():.4g}" in str(model.summary)
    assert len(model.summary.plotValidation().containers) == 2
    ax = model.summary.plotPath()
    assert ax.get_legend().get_texts()[0].get_text() == "x"
    at_the_chosen = np.interp(model.getRegParam(), *ax.lines[0].get_data())
    assert at_the_chosen == pytest.approx(model.coefficients[0], abs=1e-5)


@pytest.mark.parametrize(("stage", "response", "params"), SEARCHES)
def test_rows_that_share_a_key_share_a_fold(spark, stage, response, params):
    """Each key's label is its own noise, which only a fold that has seen the key can predict."""
    rows = spark.range(600).selectExpr("id % 60 key", f"hash(id % 60) & 1 {response}")
    search = stage(formula=f"{response} ~ C(key)", regParams=[1e-4, 100], **params)
    assert search.fit(rows).getRegParam() == 1e-4
    one, other = (
        search.setFoldKeyCols(["key"]).fit(rows.repartition(n)).summary.cvResults for n in (1, 5)
    )
    assert one.iloc[0, 2] >= 0.98 * one.iloc[1, 2]
    pd.testing.assert_frame_equal(one, other, rtol=1e-5)


@pytest.mark.parametrize(
    ("stage", "response"),
    [
        (ps.LogisticRegressionCV(), "if(fold = 0, event, 0)"),
        (ps.LogisticRegressionCV(), "if(fold = 0, kind, event)"),
        (ps.LogisticRegressionCV(), "if(fold = 0, kind, 1 + event)"),
        (GLM_CV(family="poisson"), "if(fold = 0, count, 0)"),
        (GLM_CV(family="binomial"), "if(fold = 0, event, 1)"),
    ],
)
def test_a_fold_may_hold_all_of_a_level_of_a_class_or_of_the_events(df, stage, response):
    rows = df.withColumns({"y": F.expr(response), "g": F.expr("if(fold = 1 AND u < 0.5, 'e', g)")})
    summary = stage.setParams(formula="y ~ x + g", foldCol="fold", numFolds=5).fit(rows).summary
    assert np.isfinite(summary.cvResults.to_numpy()).all() and summary.converged
    assert ("leaves out 1 of the folds" in str(summary)) == ("kind" not in response)


def test_a_penalty_whose_held_out_mean_is_impossible_never_wins(spark):
    x = np.r_[np.linspace(0, 1, 59), -30]
    df = table(
        spark,
        {
            "x": x,
            "y": 1 + 5 * np.abs(x.clip(0)) + np.sin(np.arange(60)) / 2,
            "fold": np.arange(60) % 3,
        },
    )
    search = GLM_CV(
        formula="y ~ x", family="gamma", link="identity", regParams=[1e-3, 1e3], foldCol="fold"
    )
    with pytest.warns(ps.FitWarning, match="At 1 of 2 penalties"):
        model = search.fit(df)
    assert np.isinf(model.summary.cvResults["deviance"][0]) and model.getRegParam() == 1e3
    with pytest.raises(ValueError, match="At every penalty"):
        search.setRegParams([1e-3]).fit(df)


@pytest.mark.parametrize("unit", [1e-6, 1e6])
@pytest.mark.parametrize("family", ["gaussian", "gamma"])
@pytest.mark.parametrize("mix", [0, 1])
def test_the_default_path_follows_the_labels_units(df, unit, family, mix):
    search = GLM_CV(formula="y ~ x + z", family=family, elasticNetParams=[mix])
    rows = (df.selectExpr("*", f"(count + 5) * {one}D AS y") for one in (1, unit))
    plain, scaled = (search.fit(some).predict(ROWS) for some in rows)
    assert_allclose(scaled / unit, plain, rtol=1e-5)


def test_the_default_path_reaches_an_unstandardised_feature_of_tiny_units(df):
    search = ps.LogisticRegressionCV(
        formula="event ~ I(x / 1e3) + I(z * 1e3)", standardization=False
    )
    assert search.fit(df).coefficients[0] > 600


@pytest.mark.parametrize("stage", [ps.LogisticRegressionCV(), ps.LogisticRegression(regParam=0.01)])
def test_a_free_term_that_separates_is_named(df, stage):
    stage.setParams(formula="y ~ x + g", penaltyFactors={"g": 0})
    with pytest.warns(ps.FitWarning, match="separated by 'g_d'.*penaltyFactors above 0"):
        stage.fit(df.selectExpr("*", "if(g = 'd', 1, event) AS y"))


@pytest.mark.parametrize(("stage", "response", "params"), SEARCHES)
def test_a_chosen_penalty_of_zero_gives_the_ordinary_fit(df, stage, response, params):
    formula = f"{response} ~ x + g"
    model = stage(formula=formula, regParams=[0, 100], **params).fit(df)
    plain = {"event": ps.LogisticRegression}.get(response, GLM)(formula=formula, **params).fit(df)
    assert_allclose(
        model.summary.coefficientTable.stdError, plain.summary.coefficientTable.stdError, rtol=1e-5
    )


def test_a_wide_default_path_ends_once_it_is_past_its_best(spark, caplog):
    rows = spark.range(3000).selectExpr(
        "string(id % 1000) || 'k' g", "sin(id) x", "int(rand(1) < (2 + sin(id)) / 4) y"
    )
    with caplog.at_level(logging.INFO, "pipeline_stages"):
        model = ps.LogisticRegressionCV(formula="y ~ x + g").fit(rows)
    results = model.summary.cvResults
    assert results["regParam"].min() < model.getRegParam() and len(results) < 20
    assert "3 of 2" in caplog.text and "penalties tried" in caplog.text


@pytest.mark.parametrize("stage", [ps.LogisticRegression, ps.GradientDescentLogisticRegression])
def test_indicators_are_not_standardised_and_a_product_takes_its_numbers_scale(df, stage):
    factors = {"g:z": 2, "x": 0}
    model = stage(
        formula="event ~ x + g + z:g", regParam=0.05, penaltyFactors=factors, tol=1e-6
    ).fit(df)
    levels = pd.get_dummies(ROWS.g).to_numpy(float)
    x = np.c_[np.ones(300), ROWS.x, levels, levels * ROWS.z.to_numpy()[:, None]]
    ridge, b = 0.05 * np.r_[0, 0, [1] * 4, [2 * ROWS.z.var()] * 4], estimates(model)
    assert_allclose(x.T @ (special.expit(x @ b) - ROWS.event) / 300 + ridge * b, 0, atol=1e-6)


def test_the_same_rule_holds_in_least_squares_updates_and_groups(df):
    stage = ps.LinearRegression(
        formula="count ~ x + g + C(fold)", regParam=0.2, penaltyFactors={"C(fold)": 0}
    )
    model, folds = stage.fit(df), pd.get_dummies(ROWS.fold, drop_first=True)
    x = np.c_[np.ones(300), ROWS.x, pd.get_dummies(ROWS.g), folds].astype(float)
    ridge = 0.2 / ROWS["count"].std(ddof=0) * np.r_[0, ROWS.x.var(ddof=0), [1] * 4, [0] * 4]
    expected = np.linalg.solve(x.T @ x / 300 + np.diag(ridge), x.T @ ROWS["count"] / 300)
    grouped = ps.GroupedEstimator(estimator=stage, groupCols=["one"]).fit(
        df.withColumn("one", F.lit(1))
    )
    for found in (
        model,
        stage.fit(df.where("u < 0.5")).update(df.where("u >= 0.5")),
        grouped.modelFor(1),
    ):
        assert_allclose(estimates(found), expected)


def test_factors_go_by_a_vectors_name_or_by_its_slots(df):
    rows = VectorAssembler(inputCols=["x", "z"], outputCol="features").transform(df)
    stage = ps.LinearRegression(labelCol="count", regParam=99, elasticNetParam=1)
    for factors, expected in ({"z": 0}, [False, True]), ({"features": 0}, [True, True]):
        assert (
            stage.setPenaltyFactors(factors).fit(rows).coefficients.toArray() != 0
        ).tolist() == expected


@pytest.mark.parametrize(
    ("params", "message"),
    [
        ({"penaltyFactors": {"nothing": 1}}, "which is no term. The terms are 'x', 'g'"),
        ({"penaltyFactors": {"x": -1}}, "at least 0"),
        ({"penaltyFactors": [1, 2]}, "dict of term and factor"),
        ({"regParam": 0.1}, "Set regParams"),
        ({"foldCol": "fold", "foldKeyCols": ["g"]}, "only one of them"),
        ({"foldKeyCols": ["absent"]}, "foldKeyCols"),
        ({"foldCol": "fold"}, "no fold"),
        ({"foldCol": "event"}, "Use other folds"),
    ],
)
def test_bad_params_get_a_short_error(df, params, message):
    with pytest.raises((TypeError, ValueError), match=message):
        ps.LogisticRegressionCV(formula="event ~ x + g", **params).fit(df)
