"""Tests and effects of whole terms."""

import numpy as np
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose
from pyspark.sql import functions as F
from support import policies, predictions, table

import pipeline_stages as ps

Linear, Logit = ps.NormalEquationRegression, ps.DivideAndConquerLogisticRegression
GLM, ROWS = ps.GeneralizedLinearRegression, policies()


@pytest.fixture(scope="module")
def df(spark):
    return table(spark, ROWS).localCheckpoint()


@pytest.mark.parametrize("references", [None, {"a": "a3", "b": "b2"}])
def test_term_tests_are_of_type_two(df, references):
    formula = "y ~ x * a * b + z"
    found = Linear(formula=formula, referenceLevels=references).fit(df).summary.termTests
    expected = sm.stats.anova_lm(smf.ols(formula, ROWS).fit(), typ=2).loc[found.index]
    assert_allclose(found, expected[["F", "df", "PR(>F)"]], rtol=1e-6)


def test_a_term_goes_before_a_coefficient_of_the_same_name(df):
    df = df.selectExpr("y", "if(b = 'b1', 'basic', 'type') AS plan", "a AS plan_type")
    summary = Linear(formula="y ~ plan + plan_type").fit(df).summary
    assert summary.waldTest("plan_type").pValue == summary.termTests.pValue["plan_type"]


@pytest.mark.parametrize(
    "params", [{}, {"clusterCol": "firm"}, {"weightCol": "t", "covarianceType": "robust"}]
)
def test_absorbed_levels_of_one_row_are_dropped_and_counted(df, params):
    df = df.withColumn("firm", F.expr("if(row < 60, row % 5, row)")).repartitionByRange(3, "row")
    stage = Linear(formula="y ~ x | firm", **params)
    model, expected = stage.fit(df), stage.fit(df.where("row < 60")).summary
    assert_allclose(model.summary.coefficientTable, expected.coefficientTable, rtol=1e-8)
    found = model.summary
    assert_allclose([found.r2, found.aic, found.numDropped], [expected.r2, expected.aic, 340])
    assert found.meanAbsoluteError == pytest.approx(expected.meanAbsoluteError)
    assert "5 levels of firm, and dropped 340" in str(found)
    assert_allclose(predictions(model, df)[60:], ROWS.y[60:])


def test_marginal_effects_include_an_offsets_slope(df):
    model = GLM(formula="claims ~ t + offset(log(t))", family="poisson").fit(df)
    fit = smf.glm("claims ~ t", ROWS, family=sm.families.Poisson(), offset=np.log(ROWS.t)).fit()
    slopes = fit.mu * (fit.params.t + 1 / ROWS.t)
    gradient = np.array([slopes.mean(), (slopes * ROWS.t + fit.mu).mean()])
    expected = slopes.mean(), np.sqrt(gradient @ fit.cov_params() @ gradient)
    assert_allclose(model.marginalEffects(df).loc["t"][:2], expected, rtol=1e-5)


@pytest.mark.parametrize(
    ("terms", "name"),
    [
        ("I(z * (t > 5))", "I(t > 5)"),
        ("I(z * (t>5)) + I(t>5)", "I(t>5)"),
        ("I(z * long) + long", "long"),
    ],
)
def test_a_condition_inside_a_number_has_one_marginal_effect(df, terms, name):
    df = df.selectExpr("*", "t > 5 AS long")
    model = Linear(formula=f"y ~ x + {terms}").fit(df)
    sides = (df.withColumns({"t": F.lit(t), "long": F.lit(t > 5)}) for t in (1, 9))
    before, after = (predictions(model, side).mean() for side in sides)
    effects = model.marginalEffects(df).estimate
    assert effects.index.tolist() == ["x", "z", name] and effects[name] == pytest.approx(
        after - before
    )


def test_a_levels_marginal_effect_goes_through_comparisons_with_it(df):
    model = Linear(formula='y ~ a + I(t * (a == "a3"))').fit(df)
    means = [predictions(model, df.withColumn("a", F.lit(f"a{k}"))).mean() for k in (1, 2, 3)]
    effects = model.marginalEffects(df).estimate
    assert effects.index.tolist() == ["t", "a_a2", "a_a3"]
    assert_allclose(effects[1:], np.subtract(means[1:], means[0]))
