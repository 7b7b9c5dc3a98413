import re

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from pyspark.ml import Pipeline, PipelineModel
from support import estimates, frame, problem, setting, table, values

import pipeline_stages as ps
from pipeline_stages.spark.groups import task

pytestmark = pytest.mark.contract
Linear, Logit = ps.NormalEquationRegression, ps.DivideAndConquerLogisticRegression
RANDOM = np.random.default_rng(0)
ROWS = pd.DataFrame(
    {"store": np.arange(900) % 3, "x": RANDOM.normal(size=900), "w": RANDOM.uniform(1, 2, 900)}
)
ROWS["kind"] = np.array(list("abcde"))[ROWS.store + RANDOM.integers(0, 3, 900)]  # each its own
ROWS["y"] = ROWS.x * ROWS.store + (ROWS.kind == "c") + RANDOM.normal(size=900) * (1 + ROWS.store)
ROWS["won"], ROWS["n"], ROWS["row"] = (
    np.where(ROWS.y > 0, "yes", "no"),
    RANDOM.poisson(2, 900),
    ROWS.index,
)
ROWS["at"] = 1.7e9 + RANDOM.integers(0, 10**4, 900)


@pytest.fixture(scope="module")
def df(spark):
    return table(spark, ROWS).localCheckpoint()


@pytest.mark.parametrize(
    ("stage", "formula", "family"),
    [
        (Linear(formula="y ~ x * kind"), "y ~ x * kind", sm.families.Gaussian()),
        (Logit(formula="won ~ x + kind"), "I(1 * (y > 0)) ~ x + kind", sm.families.Binomial()),
        (
            ps.GeneralizedLinearRegression(formula="n ~ x + kind", family="poisson"),
            "n ~ x + kind",
            sm.families.Poisson(),
        ),
    ],
    ids=["linear", "logistic", "poisson"],
)
def test_each_group_equals_a_fit_of_its_own_rows(df, stage, formula, family, tmp_path):
    grouped = ps.GroupedEstimator(
        estimator=stage, groupCols=["store"], lowerCol="low", intervalType="confidence"
    )
    Pipeline(stages=[grouped]).fit(df).save(str(tmp_path / "m"))
    (model,) = PipelineModel.load(str(tmp_path / "m")).stages
    coefficients, groups = (
        model.coefficientTable.toPandas(),
        model.groups.toPandas().set_index("store"),
    )
    low = values(model.transform(df).orderBy("row"), "low")
    for store, rows in ROWS.groupby("store"):
        expected = smf.glm(formula, rows, family=family).fit(use_t=type(stage) is Linear, tol=1e-12)
        found = coefficients[coefficients.store == store].set_index("term")
        theirs = pd.concat([expected.params, expected.bse, expected.pvalues], axis=1)
        theirs = theirs.rename(lambda name: re.sub(r"\[T\.(.)\]", r"_\1", name))
        theirs = theirs.rename({"Intercept": "(Intercept)"})
        assert_allclose(found[["estimate", "stdError", "pValue"]], theirs.loc[found.index], 1e-5)
        assert len(found) == len(theirs)
        assert groups.deviance[store] == pytest.approx(expected.deviance)
        assert_allclose(low[rows.row], expected.get_prediction().conf_int()[:, 0], atol=1e-6)
    alone = stage.fit(df.where("store = 1"))
    assert_allclose(model.modelFor(1).summary.covariance, alone.summary.covariance, rtol=1e-6)
    assert model.modelFor(1).predict(df.collect()[1]) == pytest.approx(
        alone.predict(df.collect()[1])
    )


def test_groups_that_cannot_be_fitted_get_a_status_and_follow_handle_invalid(spark):
    x, y = problem(300, 1, 2)
    names = np.array(["fine", "one class", "separated", None, "tiny", "empty"], object)[
        np.repeat(range(6), [100, 50, 50, 97, 2, 1])
    ]
    y[100:150], y[150:200], y[297:] = 1, x[150:200, 0] > 0.1, [0, 1, np.nan]
    df = frame(spark, x, y, name=names)
    stage = ps.GroupedEstimator(estimator=Logit(), groupCols=["name"])
    with pytest.raises(ValueError, match="'label' is null, NaN or infinite in 1 of 300"):
        stage.fit(df)
    with pytest.warns(
        ps.FitWarning, match="4 of 6 groups have no model: 1 one class, 1 separated, 2 too few rows"
    ):
        model = stage.setHandleInvalid("keep").fit(df)
    assert {row.name for row in model.groups.where("status = 'fitted'").collect()} == {"fine", None}
    scored = model.transform(df).collect()
    assert len(scored) == 300 and sum(row.probability is None for row in scored) == 103
    first = next(row for row in scored if row.name is None)
    assert_allclose(first.probability, model.modelFor(None).predictProbability(first.features))
    assert model.setHandleInvalid("skip").transform(df).count() == 197
    with pytest.raises(Exception, match="no fitted model for 'name' = one class"):
        model.setHandleInvalid("error").transform(df.where("name = 'one class'")).collect()
    with pytest.raises(TypeError, match="GroupedEstimator"):
        Logit().fit(df.groupBy("name"))


def test_a_group_too_large_to_hold_is_read_from_files_with_the_same_result(spark, on_workers):
    on_workers(task, "HELD_VALUES", 10)
    x, y = problem(600, 2, 3)
    y[300:] = y[300:] > 0
    df = frame(spark, x, y, half=np.arange(600) // 300)
    model = ps.GroupedEstimator(estimator=Logit(), groupCols=["half"]).fit(df)
    expected = [
        sm.MNLogit(y[own], sm.add_constant(x[own])).fit(disp=0).predict()
        for own in np.split(np.arange(600), 2)
    ]
    scored = model.transform(df).orderBy("half", "x0")
    expected = np.vstack([expected[0], np.c_[expected[1], np.zeros(300)]])[
        np.lexsort([x[:, 0], np.arange(600) // 300])
    ]
    assert_allclose(values(scored, "probability"), expected, atol=1e-6)


@pytest.mark.parametrize("params", [{"weightCol": "w"}, {"regParam": 0.05, "elasticNetParam": 0.5}])
def test_updates_equal_a_fit_of_all_rows_as_new_levels_arrive(df, params, tmp_path):
    stage = Linear(formula="y ~ at + x * kind", **params)
    stage.fit(df.where("store = 2")).save(str(tmp_path / "m"))
    model = ps.LinearModel.load(str(tmp_path / "m"))
    for batch in "store = 1", "false", "store = 0":  # the last brings a new reference level
        model = model.update(df.where(batch))
    whole = stage.fit(df).summary
    assert model.summary.coefficientTable.index.equals(whole.coefficientTable.index)
    assert_allclose(model.summary.coefficientTable, whole.coefficientTable, rtol=1e-9)
    assert_allclose(
        *([own.r2, own.aic, own.numInstances] for own in (model.summary, whole)), rtol=1e-9
    )
    if "weightCol" in params:
        expected = smf.wls("y ~ I(at - 1.7e9) + x * kind", ROWS, weights=ROWS.w).fit()
        assert_allclose(
            whole.coefficientTable.loc["at"][:2],
            [expected.params.iloc[5], expected.bse.iloc[5]],
            rtol=1e-9,
        )


def test_what_sums_cannot_give_is_refused_with_the_reason(df):
    reasons = {
        "robust covariance needs": Linear(formula="y ~ x", covarianceType="robust"),
        "Absorbed effects": Linear(formula="y ~ x | store"),
        "no sums": ps.GradientDescentRegression(formula="y ~ x"),
        "old rows are needed": Linear(formula="y ~ x + I(x + w / 1e6)"),
    }
    for reason, stage in reasons.items():
        with pytest.raises(ValueError, match=reason):
            stage.fit(df).update(df)


def test_an_update_of_vectors_keeps_a_dependent_column_dropped(spark):
    x, y = problem()
    df = frame(spark, np.column_stack([x, x[:, 0] + x[:, 1]]), y, half=np.arange(400) // 200)
    with pytest.warns(ps.FitWarning, match="Dropped 'x4'"):
        model = Linear().fit(df.where("half = 0")).update(df.where("half = 1"))
    assert_allclose(estimates(model), [*sm.OLS(y, sm.add_constant(x)).fit().params, 0], rtol=1e-9)


@settings(max_examples=4)
@given(seed=st.integers(0, 999), parts=st.integers(1, 9), groups=st.integers(1, 4))
def test_any_partitions_groups_and_batches_give_the_fit_of_the_same_rows(df, seed, parts, groups):
    rows = df.selectExpr("*", f"pmod(hash(row, {seed}), {groups}) AS part").repartition(
        parts, "kind"
    )
    stage = Linear(formula="y ~ x + kind", weightCol="w")
    grouped = ps.GroupedEstimator(estimator=stage, groupCols=["part"]).fit(rows).modelFor(0)
    own = rows.where("part = 0")
    expected = smf.wls("y ~ x + kind", (pandas := own.toPandas()), weights=pandas.w).fit()
    assert_allclose(estimates(grouped), expected.params.iloc[[0, 5, 1, 2, 3, 4]], rtol=1e-9)
    updated = stage.fit(own).update(rows.where("part > 0"))
    assert_allclose(estimates(updated), estimates(stage.fit(df)), rtol=1e-9)


def test_a_new_group_is_never_skipped_in_silence(df):
    stage = Linear(formula="y ~ x", handleInvalid="skip")
    model = ps.GroupedEstimator(estimator=stage, groupCols=["store"]).fit(df.where("store < 2"))
    with pytest.raises(Exception, match="no fitted model for 'store' = 2"):
        model.transform(df).collect()
    assert model.setHandleInvalid("keep").transform(df).where("prediction IS NULL").count() == 300


def test_group_columns_may_have_our_names_and_large_arrow_types(spark, df):
    rows = df.selectExpr("y", "string(store) AS term", "won AS Status")
    with setting(spark, "spark.sql.execution.arrow.useLargeVarTypes", True):
        stage = ps.GroupedEstimator(estimator=Linear(formula="y ~ 1"), groupCols=["term", "Status"])
        model = stage.fit(rows)
    assert model.groups.columns[:3] == ["term", "group_Status", "rows"]
    found = model.coefficientTable.orderBy("group_term", "Status")
    assert_allclose(values(found, "estimate"), ROWS.groupby(["store", "won"]).y.mean())


def test_a_group_with_too_many_levels_leaves_the_others(spark):
    df = spark.range(5100).selectExpr(
        "sin(id) y", "id < 5002 wide", "string(if(wide, id, id % 2)) a"
    )
    with pytest.warns(ps.FitWarning, match="1 refused"):
        model = ps.GroupedEstimator(estimator=Linear(formula="y ~ a"), groupCols=["wide"]).fit(df)
    found = {tuple(row) for row in model.groups.select("rows", "reason").collect()}
    assert found == {(5002, "'a' has more than 5,001 levels."), (98, None)}


def test_results_leave_a_worker_in_batches_of_bounded_size():
    wide = None, {"effects": np.zeros(task.BATCH_VALUES // 3), "numbers": [np.zeros(9)]}
    assert [*map(len, task._in_batches([wide] * 7))] == [3, 3, 1]
