"""Terms that learn from the training rows: splines, polynomials, bins, and the manual's own."""

import re

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose
from support import ROOT, estimates, policies, predictions, recorded, table

import pipeline_stages as ps

ROWS = policies()
IN_R, R_ROWS = recorded("curves.tsv"), pd.read_csv(ROOT / "tests/recorded/curve_rows.csv")


@pytest.fixture(scope="module")
def df(spark):
    return table(spark, ROWS, partitions=5).localCheckpoint()


@pytest.fixture(scope="module")
def r_rows(spark):
    return table(spark, R_ROWS.assign(row=R_ROWS.index), partitions=3).localCheckpoint()


@pytest.mark.parametrize("side", IN_R)
def test_curves_are_rs_on_ties_and_beyond_the_range(r_rows, side):
    coefficients, expected = IN_R[side]
    stage = ps.LinearRegression(formula=f"y ~ {side}", weightCol="w", handleInvalid="keep")
    model = stage.fit(r_rows)
    assert_allclose(predictions(model, r_rows), expected, rtol=1e-8)
    assert_allclose(model.predict(R_ROWS), expected, rtol=1e-8)
    if not np.isnan(coefficients).any():  # R keeps a column that tied knots make useless
        assert_allclose(estimates(model), coefficients, rtol=1e-7)


@pytest.mark.contract
def test_all_is_learnt_in_one_pass_and_alike_for_any_partitioning(spark, distributed):
    rows = ROWS.assign(gappy=ROWS.z.where(ROWS.row % 7 > 0))
    formula = "y ~ ns(x, 3) + bs(gappy, 4) + poly(t, 2) + qcut(cost, 3) * a + cut(z, c(-9, 0, 9))"
    stage = ps.LinearRegression(formula=formula, handleInvalid="impute", maxLevels=2)
    one, many = (stage.fit(table(spark, rows, partitions=count)) for count in (1, 7))
    assert one.summary.numPasses == many.summary.numPasses == 2
    pd.testing.assert_frame_equal(
        one.summary.coefficientTable, many.summary.coefficientTable, rtol=1e-7
    )


def test_bins_have_rs_names_in_numeric_order(df):
    formula = "y ~ cut(t, c(-Inf, 2, 9.5, Inf)) + qcut(row, 3)"
    model = ps.LinearRegression(formula=formula, referenceLevels={"qcut(row, 3)": "(133,266]"}).fit(
        df
    )
    assert [name.rpartition("_")[2] for name in model.summary.coefficientTable.index[1:]] == [
        *("(2,9.5]", "(9.5,Inf]", "(-Inf,133]", "(266,Inf]")
    ]
    assert model.summary.termTests["df"].tolist() == [2, 2]


def test_tied_quantiles_merge_and_a_gap_is_in_no_bin(spark):
    x = np.r_[[-0.0] * 30, [0.0] * 30, 1:11, [11] * 30]
    df = table(spark, {"x": x, "y": np.sin(np.arange(100)), "row": range(100)}, partitions=4)
    model = ps.LinearRegression(formula="y ~ qcut(x, 4)", handleInvalid="keep").fit(df)
    assert model.summary.coefficientTable.index.tolist() == ["(Intercept)", "qcut(x, 4)_(0,Inf]"]
    new = spark.createDataFrame([(0, -5.0), (1, 99.0), (2, None), (3, np.nan)], "row int, x double")
    expected = [model.intercept, sum(estimates(model)), np.nan, np.nan]
    assert_allclose(predictions(model, new), expected)


def test_a_value_outside_the_breaks_is_invalid_and_is_never_filled(df):
    stage = ps.LinearRegression(formula="y ~ cut(t, c(2, 5, 10))")
    outside = int((ROWS.t <= 2).sum())
    for policy in "error", "impute":
        with pytest.raises(ValueError, match=f"outside its breaks in {outside} of 400 rows"):
            stage.setHandleInvalid(policy).fit(df)
    assert stage.setHandleInvalid("skip").fit(df).summary.numSkipped == outside


@pytest.mark.contract
def test_crowded_times_take_one_more_pass_for_their_quantiles(spark):
    random = np.random.default_rng(0)
    x = np.r_[1.7e9 + random.random(60_000), np.exp(random.uniform(0, 21, 140_000))] - 1e3
    x = np.where(x < 1e9, np.abs(x) / 1e3, x)
    df = table(spark, {"x": x, "y": random.normal(size=len(x))}, partitions=3)
    model = ps.LinearRegression(formula="y ~ qcut(x, 10)").fit(df)
    _, counts = np.unique(model.predict(pd.DataFrame({"x": x})), return_counts=True)
    assert_allclose(counts / len(x), 0.1, atol=2e-3)
    assert model.summary.numPasses == 3


def test_frequencies_count_as_rows_and_precisions_do_not(spark, df):
    times = 1 + ROWS.row % 3
    formula = "y ~ ns(x, 3) + poly(t, 2) + qcut(z, 3)"
    counted = ps.LinearRegression(formula=formula, weightCol="n", weightType="frequency")
    found = counted.fit(table(spark, ROWS.assign(n=times)))
    expected = ps.LinearRegression(formula=formula).fit(
        table(spark, ROWS.loc[ROWS.index.repeat(times)])
    )
    pd.testing.assert_frame_equal(found.summary.coefficientTable, expected.summary.coefficientTable)


@pytest.mark.contract
def test_intervals_tests_effects_and_updates_go_through_a_spline(df):
    model = ps.LinearRegression(formula="y ~ bs(x, 5) * b + floor(t)", lowerCol="low").fit(df)
    expected = smf.ols("y ~ bs(x, df=5) * b + np.floor(t)", ROWS).fit()
    assert_allclose(
        predictions(model, df, "low"), expected.get_prediction().conf_int(obs=True)[:, 0]
    )
    assert model.summary.termTests["df"].to_dict() == {
        "bs(x, 5)": 5,
        "b": 1,
        "floor(t)": 1,
        "bs(x, 5):b": 5,
    }
    slopes = (model.predict(ROWS.assign(x=ROWS.x + 1e-7)) - model.predict(ROWS)) / 1e-7
    effects = model.marginalEffects(df)["estimate"]
    assert effects["x"] == pytest.approx(slopes.mean(), rel=1e-5)
    assert effects["floor(t)"] == pytest.approx(expected.params["np.floor(t)"])
    # The knots stay where they were, so rows that are added twice only weigh more.
    weighted = smf.wls(expected.model.formula, ROWS, weights=1 + (ROWS.x > 0)).fit()
    assert_allclose(model.update(df.where("x > 0")).predict(ROWS), weighted.fittedvalues)


def test_the_sql_of_a_curve_holds_a_long_input_only_once_for_each_column(df):
    formula = "y ~ ns(round(pmin(pmax(t, 2), 9), 1), 4) + cut(row + 1e6, c(0, 1000123.5, Inf))"
    model = ps.LinearRegression(formula=formula, handleInvalid="impute").fit(df)
    assert len(model.toSQL("duckdb")) < 50_000
    assert_allclose(predictions(model, df), model.predict(ROWS))
    assert model.summary.coefficientTable.index[-1].endswith("(1000123.5,Inf]")
    assert model.summary.waldTest("ns(round(pmin(pmax(t,2),9),1),4)").df == 4


def test_scale_is_rs_and_is_never_learnt_again(df):
    model = ps.LinearRegression(formula="y ~ scale(t) + x", weightCol="t").fit(df)
    rows = ROWS.assign(scaled=(ROWS.t - ROWS.t.mean()) / ROWS.t.std())
    expected = smf.wls("y ~ scaled + x", rows, weights=ROWS.t).fit()
    assert model.summary.coefficientTable.index.tolist() == ["(Intercept)", "scale(t)", "x"]
    assert_allclose(estimates(model), expected.params)
    assert_allclose(predictions(model, df.where("t > 8")), expected.fittedvalues[ROWS.t > 8])
    twice = (
        model.update(df.where("t > 8")),
        ps.LinearRegression(formula="y ~ t + x", weightCol="t").fit(df.union(df.where("t > 8"))),
    )
    assert_allclose(*(predictions(one, df) for one in twice))


@pytest.mark.parametrize(
    ("term", "message"),
    [
        ("scale(a)", "must be numeric"),
        ("scale(x - x)", "values that vary"),
        ("scale(x, 2)", r"Write scale\(x\)"),
        ("ns(a, 3)", "must be numeric"),
        ("ns(event, 4)", "needs 5 distinct values, and the rows have 2"),
        ("poly(event, 2)", "needs 3 distinct values"),
        ("bs(x, 2)", "df must be a whole number from 3 to 50"),
        ("ns(x, 1e9)", "df must be a whole number"),
        ("ns(x, knots=c(0, 50))", "must lie in its range"),
        ("ns(x, df=z)", "only plain numbers"),
        ("cut(x, c(3, 1, 2))", "must rise"),
        ("cut(x, 5)", r"qcut\(x, 10\)"),
        ("qcut(x)", r"Write qcut\(x, 10\)"),
        ("log(ns(x, 2))", r"ns\(\) cannot stand here"),
        ("poly(x, 2, 3)", r"Write poly\(x, 3\)"),
        ("ns(x, 2, fills=TRUE)", "Write ns"),
    ],
)
def test_a_bad_curve_gets_a_short_error(df, term, message):
    with pytest.raises((TypeError, ValueError), match=message):
        ps.LinearRegression(formula=f"y ~ {term}").fit(df)


@pytest.mark.contract
def test_the_manuals_new_term_works_everywhere(df, tmp_path):
    page = (ROOT / "docs/architecture.md").read_text()
    exec(
        re.search(r"## To add a term.*?```python\n(.*?)```", page, re.S)[1],
        names := {"__name__": "recipe"},
    )
    assert names["Hinge"].function == "hinge"
    model = ps.LinearRegression(formula="y ~ hinge(x) * b", lowerCol="low").fit(df)
    rows = ROWS.assign(above=np.maximum(ROWS.x - ROWS.x.mean(), 0))
    expected = smf.ols("y ~ (x + above) * b", rows).fit()
    model.save(str(tmp_path / "model"))
    assert_allclose(predictions(model, df), expected.fittedvalues)
    assert_allclose(ps.Scorer.load(tmp_path / "model").predict(ROWS), expected.fittedvalues)
    assert_allclose(
        predictions(model, df, "low"), expected.get_prediction().conf_int(obs=True)[:, 0]
    )
    assert model.summary.termTests["df"].to_dict() == {"hinge(x)": 2, "b": 1, "hinge(x):b": 2}
    slopes = (model.predict(ROWS.assign(x=ROWS.x + 1e-6)) - model.predict(ROWS)) / 1e-6
    assert model.marginalEffects(df)["estimate"]["x"] == pytest.approx(slopes.mean(), rel=1e-6)
