"""Offsets, exposures, trials, and means that a link could push out of range."""

import numpy as np
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from matplotlib.figure import Figure
from numpy.testing import assert_allclose
from pyspark.sql import functions as F
from support import estimates, policies, predictions, table, values

import pipeline_stages as ps

pytestmark = pytest.mark.contract
Linear, Logit = ps.NormalEquationRegression, ps.DivideAndConquerLogisticRegression
GLM, ROWS = ps.GeneralizedLinearRegression, policies()


@pytest.fixture(scope="module")
def df(spark):
    return table(spark, ROWS).localCheckpoint()


def grouped(stage, *columns):
    return ps.GroupedEstimator(estimator=stage, groupCols=list(columns))


@pytest.mark.parametrize(
    ("stage", "message"),
    [
        (GLM(family="tweedie"), "needs a variancePower"),
        (GLM(family="poisson", theta=2.0), "theta would be ignored"),
        (GLM(family="gamma", variancePower=1.5), "variancePower would be ignored"),
        (GLM(family="gamma", linkPower=0.0), "linkPower would be ignored"),
        (ps.GradientDescentRegression(epsilon=2.0), "epsilon would be ignored"),
        (grouped(Logit(numBlocks=4), "b"), "numBlocks would be ignored"),
        (grouped(GLM(family="tweedie"), "b"), "needs a variancePower"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_param_that_is_missing_or_would_be_ignored_is_refused(df, stage, message):
    with pytest.raises(ValueError, match=message):
        stage.fit(df.selectExpr("array(x) AS features", "event AS label", "b"))


@pytest.mark.parametrize(
    ("params", "usual"),
    [
        ({"family": "gamma", "formula": "cost ~ x + offset(log(t))"}, {"link": "inverse"}),
        (
            {
                "family": "tweedie",
                "variancePower": 1.5,
                "formula": "cost ~ x",
                "offsetCol": "off",
            },
            {"linkPower": -0.5},
        ),
    ],
)
def test_a_log_exposure_is_refused_under_another_default_link_and_both_remedies_work(
    df, params, usual
):
    df = df.withColumn("off", F.log("t"))
    with pytest.raises(ValueError, match=f'Set link="log".*{next(iter(usual))}='):
        GLM(**params).fit(df)
    family = sm.families.Tweedie(sm.families.links.Log(), params.get("variancePower", 2))
    expected = smf.glm("cost ~ x", ROWS, family=family, offset=np.log(ROWS.t)).fit(tol=1e-12)
    model = GLM(**params, link="log").fit(df)
    assert_allclose(estimates(model), expected.params, atol=1e-6)
    assert ("variance power 1.5" in str(model.summary)) == ("variancePower" in params)
    assert GLM(**params, **usual).fit(df).summary.converged


@pytest.mark.parametrize("offset", ["log(t)", "log(t / 2) + log(1 + x^2)"])
def test_a_row_without_exposure_or_claims_stops_nothing_and_scores_zero(spark, offset):
    rows = ROWS.assign(t=ROWS.t * (ROWS.row >= 9), claims=ROWS.claims * (ROWS.row >= 9))
    df, stage = table(spark, rows), GLM(formula=f"claims ~ x + offset({offset})", family="poisson")
    model, without = stage.fit(df), stage.fit(df.where("t > 0"))
    assert_allclose(model.summary.coefficientTable, without.summary.coefficientTable, rtol=1e-7)
    assert model.evaluate(df).deviance == pytest.approx(without.summary.deviance)
    means = predictions(model, df)
    assert not means[:9].any() and means[9:].all() and model.predict(rows.iloc[0].to_dict()) == 0
    assert_allclose(values(df.orderBy("row").selectExpr(f"{model.toSQL()} AS p"), "p"), means)
    everyone = df.withColumn("all", F.lit(1))
    assert_allclose(predictions(grouped(stage, "all").fit(everyone), everyone), means, rtol=1e-6)
    with pytest.raises(ValueError, match=r"in 9 of 400 rows. Only a row whose label is zero"):
        stage.fit(df.withColumn("claims", F.lit(1)))


@pytest.mark.parametrize(
    ("params", "far", "fault"),
    [
        ({"family": "poisson", "link": "identity", "formula": "claims ~ t"}, -50, "negative mean"),
        ({"family": "gamma", "formula": "cost ~ t"}, 99, "negative mean"),
        ({"family": "binomial", "link": "log", "formula": "I(claims > 3) ~ t"}, 99, "above 1"),
    ],
)
def test_a_mean_that_the_family_cannot_have_is_never_predicted(spark, df, params, far, fault):
    new = spark.createDataFrame([(0, 5, "b1"), (1, far, "b1")], ["row", "t", "b"])
    model = GLM(**params).fit(df)
    for scorer in model, grouped(GLM(**params), "b").fit(df):
        with pytest.raises(Exception, match=f"{fault}.*Fit with link="):
            scorer.transform(new).collect()
        assert np.isnan(predictions(scorer.setHandleInvalid("keep"), new)).tolist() == [0, 1]
    assert np.isnan(model.predict({"t": far}))
    with pytest.raises(ValueError, match=fault):
        model.setHandleInvalid("error").predict({"t": far})
    assert new.where(f"{model.toSQL()} IS NULL").count() == 1


def test_zero_exposure_stops_no_rate_no_new_level_and_no_marginal_effect(df):
    df = df.withColumns(
        {c: F.expr(f"if(row < 9, {v}, {c})") for c, v in {"t": 0, "claims": 0, "a": "'a9'"}.items()}
    )
    model = GLM(formula="claims ~ a + t + offset(log(t))", family="poisson").fit(df)
    assert not predictions(model, df)[:9].any()
    assert_allclose(model.marginalEffects(df), model.marginalEffects(df.where("t > 0")))
    rate = GLM(formula="I(claims / t) ~ a + t", family="quasipoisson", weightCol="t").fit(df)
    assert_allclose(estimates(rate), estimates(model), atol=1e-6)


def test_the_log_link_gives_risk_ratios_and_is_saved(df, tmp_path):
    GLM(formula="event ~ b", family="binomial", link="log").fit(df).save(str(tmp_path / "m"))
    model, risks = (
        ps.GeneralizedLinearModel.load(str(tmp_path / "m")),
        ROWS.groupby("b").event.mean(),
    )
    assert model.summary.coefficientTable.rateRatio["b_b2"] == pytest.approx(risks.b2 / risks.b1)
    assert_allclose(predictions(model, df), risks[ROWS.b])


def test_quasi_poisson_takes_fractional_counts(df):
    expected = smf.glm("cost ~ x", ROWS, family=sm.families.Poisson()).fit(scale="X2", tol=1e-12)
    found = GLM(formula="cost ~ x", family="quasipoisson").fit(df).summary.coefficientTable
    assert_allclose(found[["estimate", "stdError"]].T, [expected.params, expected.bse], rtol=1e-6)


def test_cbind_counts_successes_and_failures_in_every_figure(spark, tmp_path):
    rows = ROWS.assign(lost=ROWS.row % 4)  # so some rows have no trials
    df, tried = table(spark, rows), rows[rows.claims + rows.lost > 0]
    GLM(formula="cbind(claims, lost) ~ x", family="binomial").fit(df).save(str(tmp_path / "m"))
    model = ps.GeneralizedLinearModel.load(str(tmp_path / "m"))
    expected = smf.glm("claims + lost ~ x", tried, family=sm.families.Binomial()).fit(tol=1e-12)
    found = model.summary.coefficientTable[["estimate", "stdError"]]
    assert_allclose(found.T, [expected.params, expected.bse], rtol=1e-6)
    figures = model.summary.aic, model.evaluate(df).deviance, model.summary.numInstances
    assert_allclose(figures, [expected.aic, expected.deviance, len(tried)], rtol=1e-8)
    slopes = expected.params.x * expected.mu * (1 - expected.mu)
    effect = np.average(slopes, weights=tried.claims + tried.lost)
    assert model.marginalEffects(df).estimate["x"] == pytest.approx(effect)
    with pytest.raises(ValueError, match=r"cbind.*needs GeneralizedLinearRegression"):
        Logit(formula="cbind(claims, lost) ~ x").fit(df)


@pytest.mark.parametrize("method", ["update", "evaluate", "marginalEffects"])
def test_a_models_passes_follow_its_storage_level(df, monkeypatch, method):
    stage = Linear() if method == "update" else GLM(family="poisson")
    model = stage.setParams(formula="claims ~ x + a", intermediateStorageLevel="NONE").fit(df)
    monkeypatch.setattr("pipeline_stages.spark.passes.stores.FolderStore.reduce", pytest.fail)
    monkeypatch.setattr(type(df), "persist", pytest.fail)
    assert repr(getattr(model, method)(df))


def test_residuals_of_counts_are_binned_and_a_lassos_zeros_are_left_out(df):
    summary = GLM(formula="claims ~ x + offset(log(t))", family="poisson").fit(df).summary
    means = summary.plotResiduals(Figure().subplots()).collections[0].get_offsets()[:, 1]
    assert len(means) == 20 and np.abs(means).max() < 4 / np.sqrt(20)
    lasso = Linear(formula="y ~ x + t", regParam=0.5, elasticNetParam=1.0).fit(df).summary
    ax = lasso.plotCoefficients(Figure().subplots())
    assert [label.get_text() for label in ax.get_yticklabels()] == ["x"]
    assert "1 at zero" in ax.get_xlabel()
