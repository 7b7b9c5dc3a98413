"""Gaps that are filled, and rare levels that are pooled, against tables mended in pandas."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose
from pyspark.ml.evaluation import RegressionEvaluator
from pyspark.sql import functions as F
from support import LOGISTIC, STAGES, estimates, policies, predictions, table

import pipeline_stages as ps

CLEAN = policies()
JOBS = np.array(
    ["clerk"] * 200 + ["nurse"] * 100 + ["cook"] * 45 + ["baker"] * 45 + [*"qrstuvwxyz"]
)
ROWS = CLEAN.assign(
    x=CLEAN.x.where(CLEAN.row % 5 > 0),
    t=CLEAN.t.where(CLEAN.row % 9 > 0),
    a=CLEAN.a.where(CLEAN.row % 7 > 0),
    n=(CLEAN.row % 4).astype("Int64").where(CLEAN.row % 11 > 0),
    flag=(CLEAN.z > 0).astype("boolean").where(CLEAN.row % 6 > 0),
    job=np.random.default_rng(1).permutation(JOBS),
)


def mended(rows, **numbers):
    """With each number's mean in its gaps, and with the indicators."""
    gaps = {f"{name}_missing": rows[name].isna() * 1.0 for name in ("x", "t", "n")}
    filled = {name: values.fillna(values.mean()) for name, values in numbers.items()}
    return rows.assign(**gaps, **filled, a=rows.a.fillna("missing"))


def imputing(formula, stage=ps.LinearRegression, **params):
    return stage(formula=formula, handleInvalid="impute", **params)


def terms(model):
    return model.summary.coefficientTable.index.tolist()[1:]


@pytest.fixture(scope="module")
def df(spark):
    """Half of the gaps in x are NaN."""
    rows = table(spark, ROWS, partitions=4)
    return rows.withColumn("x", F.expr("if(row % 10 = 0, double('nan'), x)")).localCheckpoint()


@pytest.mark.contract
def test_gaps_take_their_variables_mean_an_indicator_or_a_level(df, tmp_path):
    model = imputing("y ~ x + log(t) + n + z + a + flag").fit(df)
    rows = mended(ROWS, x=ROWS.x, log_t=np.log(ROWS.t), n=ROWS.n.astype(float))
    rows["flag"] = ROWS.flag.astype(float).fillna(2)
    expected = smf.ols(
        "y ~ a + C(flag) + x + log_t + n + z + x_missing + t_missing + n_missing", rows
    ).fit()
    assert terms(model) == [
        *("x", "log(t)", "n", "z", "a_a2", "a_a3", "a_(missing)", "flag", "flag_(missing)"),
        *("x_missing", "t_missing", "n_missing"),
    ]
    order = [0, 6, 7, 8, 9, 1, 2, 3, 4, 5, 10, 11, 12]
    assert_allclose(estimates(model), expected.params.iloc[order])
    assert_allclose(model.summary.coefficientTable.stdError, expected.bse.iloc[order])
    assert_allclose(predictions(model, df), expected.fittedvalues)
    model.save(str(tmp_path / "model"))
    assert_allclose(ps.Scorer.load(tmp_path / "model").predict(ROWS), expected.fittedvalues)
    loaded = ps.LinearModel.load(str(tmp_path / "model"))
    assert "filled, in rows: 58 of 'a', 67 of 'flag', 80 of 'x', 45 of 't', 37 of 'n'." in str(
        loaded.summary
    )


@pytest.mark.parametrize("stage", STAGES)
def test_every_estimator_fills_and_pools_plain_columns(spark, df, stage):
    label = "event" if stage in LOGISTIC else "y"
    found = stage(
        featuresCols=["x", "job", "z"], labelCol=label, handleInvalid="impute", maxLevels=2
    )
    rows = mended(ROWS, x=ROWS.x).assign(job=ROWS.job.where(ROWS.job.isin(["clerk", "nurse"]), "z"))
    plain = stage(featuresCols=["x", "job", "z", "x_missing"], labelCol=label)
    if stage is ps.NormalEquationRegressionCV:
        found, plain = (
            one.setParams(regParams=[0.1], standardization=False) for one in (found, plain)
        )
    model = found.fit(df)
    assert_allclose(estimates(model), estimates(plain.fit(table(spark, rows))), atol=1e-3)
    renamed = model.copy().setFeaturesCols(["u", "job", "z"])
    assert_allclose(predictions(renamed, df.withColumnRenamed("x", "u")), model.predict(ROWS))


def test_a_gap_in_a_column_that_had_none_takes_the_mean_or_the_average(spark, df):
    model = imputing("y ~ z + ns(cost, 3) + b + job", minLevelCount=20).fit(df)
    row = {"row": 0, "z": 1.0, "cost": 3.0, "b": "b1", "job": "cook"}
    rows = [row | {name: None} for name in ("z", "cost", "b", "job")]
    expected = [
        *(model.predict(row | {name: ROWS[name].mean()}) for name in ("z", "cost")),
        *(np.mean([model.predict(row | {name: v}) for v in ROWS[name]]) for name in ("b", "job")),
    ]
    assert not any("missing" in name for name in terms(model))
    assert_allclose([*map(model.predict, rows)], expected)
    new = table(spark, pd.DataFrame(rows).assign(row=range(4)))
    assert_allclose(predictions(model, new), expected)
    assert np.isfinite(model.marginalEffects(new.union(new)).estimate).all()


@pytest.mark.contract
def test_rows_without_a_response_weight_or_offset_are_skipped_and_counted(df):
    rows = df.withColumns({"y": F.expr("if(row % 13 = 0, NULL, cost)"), "w": F.abs("x")})
    stage = imputing(
        "y ~ a + offset(log(t))", ps.GeneralizedLinearRegression, weightCol="w", family="poisson"
    )
    model, is_whole = stage.fit(rows), (ROWS.row % 13 > 0) & ROWS.t.notna()
    assert model.summary.numSkipped == (~is_whole | ROWS.x.isna()).sum()
    assert f"({model.summary.numSkipped} skipped)" in str(model.summary)
    expected = smf.glm(
        "cost ~ a",
        kept := mended(ROWS)[is_whole & ROWS.x.notna()],
        family=sm.families.Poisson(),
        exposure=kept.t,
        var_weights=kept.x.abs(),
    ).fit()
    assert_allclose(estimates(model), expected.params, atol=1e-4)
    assert model.evaluate(rows).deviance == pytest.approx(expected.deviance)
    assert model.transform(rows).count() == is_whole.sum()
    assert np.isfinite(RegressionEvaluator().evaluate(model.transform(rows)))
    assert model.transform(rows.drop("y")).count() == ROWS.t.count()
    assert np.isnan(model.predict(ROWS)).tolist() == ROWS.t.isna().tolist()


@pytest.mark.parametrize(
    ("formula", "message"),
    [
        ("y ~ log(x)", r"'log\(x\)' is infinite or undefined in \d+ of 400"),
        ("y ~ huge", "'huge' is infinite or undefined in 1 of 400"),
        ("huge ~ z", "'huge' is infinite or undefined in 1 of 400"),
        ("sqrt(x) ~ z", r"'sqrt\(x\)' is infinite or undefined"),
        ("y ~ qcut(log(x), 3)", "is infinite or undefined"),
        ("y ~ C(floor(sqrt(x)))", "is infinite or undefined"),
        ("y ~ z + no_number", "'no_number' is null in every row"),
        ("y ~ ns(no_number, 2)", "'no_number' is null in every row"),
        ("y ~ z + no_text", "'no_text' is null in every row"),
        ("y ~ pair", "Vectors are not filled"),
    ],
)
def test_what_is_no_gap_stays_an_error(df, formula, message):
    more = "if(row = 3, double('inf'), z) huge", "double(NULL) no_number", "string(NULL) no_text"
    with pytest.raises(ValueError, match=message):
        imputing(formula).fit(df.selectExpr("*", *more, "array(x, z) pair"))


def test_the_fills_are_the_models_until_it_is_told_to_refuse_gaps(df):
    model = imputing("y ~ log(t) + a").fit(df)
    with pytest.raises(ValueError, match="infinite or undefined"):
        model.predict({"t": -1, "a": None})
    filled = model.predict({"t": None, "a": None})
    assert model.setHandleInvalid("keep").predict({"t": None, "a": None}) == filled
    assert np.isnan(model.predict({"t": -1, "a": None}))
    with pytest.raises(ValueError, match="is null"):
        model.setHandleInvalid("error").predict({"t": None, "a": "a1"})
    with pytest.raises(ValueError, match="learnt no fills"):
        ps.LinearRegression(formula="y ~ z").fit(df).setHandleInvalid("impute").transform(df)


@pytest.mark.parametrize(
    "side", ["x + is.na(x)", "ifelse(is.na(x), 0, x)", "x + qcut(x, 3)", "x + I(!is.na(x))"]
)
def test_gaps_that_the_formula_handles_get_no_second_indicator(df, side):
    model = imputing(f"y ~ {side}").fit(df)
    assert "x_missing" not in terms(model)
    assert ("80 of 'x'" in str(model.summary)) == side.startswith("x")


def test_a_gap_in_a_branch_that_is_not_taken_excuses_no_bad_value(df):
    model = imputing("y ~ ifelse(b == 'b1', log(cost), x)").fit(df)
    assert np.isfinite(model.predict({"b": "b2", "cost": -1, "x": None}))
    with pytest.raises(ValueError, match="undefined"):
        model.predict({"b": "b1", "cost": -1, "x": None})


def test_the_effect_of_a_gap_reaches_the_numbers_that_hold_its_category(df):
    model = imputing("y ~ a + I(z * (a == 'a1'))").fit(df)
    change = model.predict(ROWS.assign(a=None)) - model.predict(ROWS.assign(a="a1"))
    assert model.marginalEffects(df).estimate["a_(missing)"] == pytest.approx(change.mean())


def test_frequencies_below_one_pool_nothing_and_keep_their_quantiles(df):
    stage = ps.LinearRegression(formula="y ~ job + qcut(z, 4)", maxLevels=99, regParam=1e-9)
    light = stage.copy().setParams(weightCol="w", weightType="frequency")
    assert terms(light.fit(df.withColumn("w", F.lit(1 / 512)))) == terms(stage.fit(df))


@pytest.mark.parametrize(
    ("params", "kept"),
    [
        ({"minLevelCount": 45}, ["baker", "clerk", "cook", "nurse"]),
        ({"minLevelCount": 46}, ["clerk", "nurse"]),
        ({"maxLevels": 3}, ["baker", "clerk", "nurse"]),
        ({"maxLevels": 5, "minLevelCount": 101}, ["clerk"]),
    ],
)
def test_rare_levels_and_new_ones_join_other(spark, df, params, kept):
    model = ps.LinearRegression(formula="y ~ job", weightCol="cost", **params).fit(df)
    is_kept = ROWS.job.isin(kept)
    expected = smf.wls(
        "y ~ job", ROWS.assign(job=ROWS.job.where(is_kept, "z")), weights=ROWS.cost
    ).fit()
    assert terms(model) == [f"job_{level}" for level in [*kept[1:], "(other)"]]
    assert_allclose(predictions(model, df), expected.fittedvalues)
    assert f"(other), in rows: {(~is_kept).sum()} of 'job'" in str(model.summary)
    other = expected.fittedvalues[~is_kept].iloc[0]
    assert model.predict({"job": "pilot"}) == pytest.approx(other)
    assert_allclose(predictions(model, df.withColumn("job", F.lit("pilot"))), other)


def test_other_exists_only_if_it_has_rows_and_never_in_a_response_or_an_absorbed_factor(df):
    model = ps.LinearRegression(formula="y ~ b | job", minLevelCount=60).fit(df)
    assert (model.numFeatures, model.summary.numDropped) == (1, 10)
    with pytest.raises(ValueError, match=r"did not see.*unseenLevels.*minLevelCount"):
        model.predict({"b": "b3", "job": "cook"})
    classes = ps.LogisticRegression(formula="job ~ z", maxLevels=1, regParam=0.1).fit(df)
    assert classes.numClasses == len(set(JOBS))


def test_real_levels_that_are_spelt_as_ours_stay_apart(spark):
    levels = ["(missing)"] * 5 + ["(other)"] * 5 + [None] * 5 + ["rare", "rarer"]
    y = np.repeat([1.0, 2, 3, 4], [5, 5, 5, 2])
    df = table(spark, {"row": range(17), "g": levels, "y": y + np.r_[[-2, -1, 0, 1, 2] * 3, -1, 1]})
    model = imputing("y ~ g", minLevelCount=3).fit(df)
    assert_allclose(predictions(model, df), y)
    assert_allclose(model.predict(df.toPandas()), y)
    assert_allclose([row[0] for row in df.selectExpr(model.toSQL()).collect()], y)
    assert len(set(terms(model))) == 3


def test_a_few_gaps_are_pooled_like_any_rare_level(df):
    model = imputing("y ~ a", minLevelCount=90).fit(df)
    assert terms(model) == ["a_a2", "a_(other)"]
    assert_allclose(predictions(model, df)[ROWS.a.isna()], model.predict({"a": "a3"}))


def test_the_remedies_for_gaps_separation_and_many_levels_work(spark, df):
    with pytest.raises(ValueError, match='"impute"'):
        ps.LinearRegression(formula="y ~ x").fit(df)
    with pytest.warns(ps.FitWarning, match="minLevelCount"):
        ps.LogisticRegression(formula="event ~ job").fit(df)
    assert ps.LogisticRegression(formula="event ~ job", minLevelCount=5).fit(df).summary.converged
    many = spark.range(30_000).selectExpr(
        "sin(id) y", "string(if(id % 2 = 0, id % 6, id)) || 'k' g"
    )
    with pytest.raises(ValueError, match="maxLevels"):
        ps.NormalEquationRegression(formula="y ~ g").fit(many)
    assert ps.NormalEquationRegression(formula="y ~ g", maxLevels=3).fit(many).numFeatures == 3


@pytest.mark.contract
def test_a_pooled_combination_without_rows_is_unseen(df):
    rows = df.where("b = 'b1' OR length(job) > 1")
    with pytest.warns(ps.FitWarning, match="Dropped"):
        model = ps.LinearRegression(formula="y ~ job * b", minLevelCount=20).fit(rows)
    assert np.isfinite(model.predict({"job": "pilot", "b": "b1"}))
    with pytest.raises(ValueError, match="did not see together"):
        model.predict({"job": "pilot", "b": "b2"})


def test_an_update_keeps_what_was_learnt_and_takes_new_gaps(df):
    is_first = "isnotnull(t) AND isnotnull(a) AND row < 300"
    model = imputing("y ~ x + t + a + job", minLevelCount=5).fit(df.where(is_first))
    updated = model.update(df.where(f"NOT ({is_first})"))
    whole = imputing("y ~ x + t + a + job", minLevelCount=5).fit(df)
    assert terms(updated) == terms(whole)
    assert_allclose(predictions(updated, df), predictions(whole, df))
    assert "80 of 'x', 58 of 'a', 45 of 't'" in str(updated.summary)


def test_a_slope_is_averaged_over_the_rows_that_have_a_value(df):
    model = imputing("y ~ x + I(x^2) + a", lowerCol="low").fit(df)
    effects, coefficients = (
        model.marginalEffects(df).estimate,
        model.summary.coefficientTable.estimate,
    )
    assert effects["x"] == pytest.approx(
        coefficients["x"] + 2 * coefficients["I(x^2)"] * ROWS.x.mean()
    )
    assert effects["a_(missing)"] == pytest.approx(coefficients["a_(missing)"])
    expected = smf.ols(
        "y ~ x + square + a + x_missing", mended(ROWS, x=ROWS.x, square=ROWS.x**2)
    ).fit()
    assert_allclose(
        predictions(model, df, "low"), expected.get_prediction().conf_int(obs=True)[:, 0]
    )


@pytest.mark.contract
def test_each_group_learns_its_own_fills_levels_and_indicators(spark, tmp_path):
    rows = ROWS.assign(
        x=ROWS.x.where(ROWS.b == "b1", CLEAN.x), zeros=np.maximum(ROWS.z + 9 * (ROWS.b == "b1"), 0)
    )
    stage, df = (
        imputing("y ~ x + job + a + ns(zeros, 3) + qcut(t, 3)", minLevelCount=20),
        table(spark, rows),
    )
    grouped = ps.GroupedEstimator(estimator=stage, groupCols=["b"]).fit(df)
    grouped.save(str(tmp_path / "model"))
    new = rows.assign(
        x=ROWS.x, job=ROWS.job.where(ROWS.row % 8 > 0).mask(ROWS.row % 8 == 1, "pilot")
    )
    found = predictions(ps.GroupedModel.load(str(tmp_path / "model")), table(spark, new))
    assert_allclose(ps.Scorer.load(tmp_path / "model").predict(new), found)
    for key in "b1", "b2":
        alone = stage.fit(df.where(F.col("b") == key))
        assert terms(grouped.modelFor(key)) == terms(alone)
        assert ("x_missing" in terms(alone), "ns(zeros, 3)_3" in terms(alone)) == (key == "b1",) * 2
        assert_allclose(found[rows.b == key], alone.predict(new[rows.b == key]))
