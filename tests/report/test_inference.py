"""Intervals, contrasts, marginal effects, influence, fixed effects and two-way clusters."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from matplotlib.figure import Figure
from numpy.testing import assert_allclose
from statsmodels.stats.outliers_influence import variance_inflation_factor
from support import frame, least_squares, local, problem, table, values, with_ones

import pipeline_stages as ps
from pipeline_stages.numerics.inference.significance import critical_value

Linear, Logit, GLM = (
    ps.NormalEquationRegression,
    ps.DivideAndConquerLogisticRegression,
    ps.GeneralizedLinearRegression,
)
RANDOM = np.random.default_rng(0)
ROWS = pd.DataFrame(
    {
        "x": RANDOM.uniform(1, 3, 600),
        "arm": RANDOM.choice(list("abc"), 600),
        "firm": np.arange(600) % 40,
        "year": np.arange(600) // 60,
    }
)
ROWS["z"], ROWS["w"] = (
    ROWS.x + np.sin(ROWS.firm) + RANDOM.normal(size=600),
    np.arange(600) % 7 % 3 + 1,
)
ROWS["y"] = ROWS.x + (ROWS.arm == "b") + np.cos(ROWS.firm) + RANDOM.normal(size=600) * ROWS.x
ROWS["won"], ROWS["n"] = 1.0 * (ROWS.y > 2), RANDOM.poisson(ROWS.x)
ROWS["grade"], ROWS["at"] = np.digitize(ROWS.y, [1, 3]), 1.7e9 + np.round(ROWS.x * 64)


@pytest.fixture(scope="module")
def df(spark):
    return table(spark, ROWS).localCheckpoint()


def ends(model, df, **params):
    return np.array(
        model.setParams(lowerCol="low", upperCol="high", **params)
        .transform(df)
        .select("low", "high")
        .collect()
    )


@pytest.mark.contract
def test_intervals_stay_exact_at_epoch_seconds_in_a_loaded_model(df, tmp_path):
    Linear(formula="y ~ at + arm * z", clusterCol="firm").fit(df).save(str(tmp_path / "m"))
    model, options = (
        ps.LinearModel.load(str(tmp_path / "m")),
        {"cov_kwds": {"groups": ROWS.firm}, "use_t": True},
    )
    expected = smf.ols("y ~ I(at - 1.7e9) + arm * z", ROWS).fit(cov_type="cluster", **options)
    mean, error = expected.fittedvalues, expected.get_prediction().se_mean
    for kind, variance in {"prediction": error**2 + expected.scale, "confidence": error**2}.items():
        low, high = ends(model, df, intervalLevel=0.9, intervalType=kind).T
        assert_allclose((high - low) / 2, critical_value(39, 0.9) * np.sqrt(variance), rtol=1e-7)
        assert_allclose((high + low) / 2, mean, atol=1e-7)


def test_intervals_of_a_mean_go_through_the_link(spark, df):
    x, y = problem(classes=2)
    vectors = frame(spark, x, y)
    expected = sm.GLM(y, with_ones(x), sm.families.Binomial()).fit().get_prediction().conf_int()
    assert_allclose(ends(Logit().fit(vectors), vectors), expected, atol=1e-6)
    expected = (
        smf.glm("n ~ x + arm", ROWS, family=sm.families.Poisson()).fit().get_prediction().conf_int()
    )
    assert_allclose(
        ends(GLM(formula="n ~ x + arm", family="poisson").fit(df), df), expected, rtol=1e-6
    )
    with pytest.raises(RuntimeError, match="a penalty biases"):
        ends(Linear(regParam=0.1).fit(vectors), vectors)


def test_95_percent_intervals_cover_95_percent():
    covered, random = np.zeros(2), np.random.default_rng(0)
    for _ in range(3000):
        x = random.normal(size=(13, 2))
        y = x @ [1, 2] + random.normal(size=13)
        fit, new = least_squares(local(x[1:], y[1:], blocks=1)), with_ones(x[:1])
        variances = np.sum(fit.covariance.root_of(new) ** 2) + np.array([0, fit.dispersion])
        misses = new @ fit.estimates - [x[0] @ [1, 2], y[0]]
        covered += np.abs(misses) <= critical_value(fit.test_df) * np.sqrt(variances)
    assert_allclose(covered / 3000, 0.95, atol=0.01)


def test_contrasts_term_tests_and_vifs(df):
    summary = Linear(formula="y ~ x + z + arm", clusterCol="firm").fit(df).summary
    options = {"cov_type": "cluster", "cov_kwds": {"groups": ROWS.firm}, "use_t": True}
    expected = smf.ols("y ~ x + z + arm", ROWS).fit(**options)
    ours, theirs = (
        summary.contrast({"arm_b": 1, "arm_c": -1}, value=0.5),
        expected.t_test("arm[T.b] - arm[T.c] = 0.5"),
    )
    assert_allclose(ours, theirs.summary_frame().iloc[0], rtol=1e-9)
    terms = expected.wald_test_terms(scalar=True).table.loc[["x", "z", "arm"]]
    assert_allclose(
        summary.termTests, terms[["statistic", "df_constraint", "pvalue"]].astype(float), rtol=1e-8
    )
    design = expected.model.exog
    assert_allclose(
        summary.vif[["x", "z"]], [variance_inflation_factor(design, at) for at in (3, 4)]
    )
    r, det = np.corrcoef(design[:, 1:].T), np.linalg.det
    assert summary.vif["arm"] == pytest.approx(det(r[:2, :2]) * det(r[2:, 2:]) / det(r))
    with pytest.raises(TypeError, match="contrast"):
        summary.waldTest({"arm_b": 1, "arm_c": -1})


def test_only_estimable_contrasts_of_a_dependent_set_are_given(df):
    with pytest.warns(
        ps.FitWarning, match=r"depend on which member was dropped: 'x', 'z', 'I\(x \+ z\)'"
    ):
        summary = Linear(formula="y ~ x + z + I(x + z) + year").fit(df).summary
    with pytest.raises(ValueError, match="inestimable"):
        summary.contrast({"x": 1})
    expected = smf.ols("y ~ x + z + year", ROWS).fit()
    assert_allclose(
        summary.contrast({"x": 1, "I(x + z)": 1})[:2], [expected.params.x, expected.bse.x]
    )
    ax = summary.plotCoefficients(Figure().subplots())
    assert len(ax.lines[0].get_xdata()) == 3 and ax.get_yticklabels()[2].get_text().endswith(
        "(dropped)"
    )


def test_thirty_dummies_do_not_crowd_the_treatment_out_of_a_plot(df):
    summary = Linear(formula="I(y + 9 * firm) ~ C(firm) + arm").fit(df).summary

    def shown(**options):
        return [
            label.get_text()
            for label in summary.plotCoefficients(Figure().subplots(), **options).get_yticklabels()
        ]

    assert shown()[-2:] == shown(terms="arm") == ["arm_b", "arm_c"] and len(shown()) == 30


@pytest.mark.contract
def test_marginal_effects_go_through_every_term_that_holds_a_variable(df):
    effects = Logit(formula="won ~ log(x) * arm + I(x^2) + z").fit(df).marginalEffects(df)
    fit = smf.logit("won ~ np.log(x) * arm + I(x**2) + z", ROWS).fit(disp=0, tol=1e-12)
    changes = [
        ({"x": ROWS.x + 1e-4}, {"x": ROWS.x - 1e-4}, 2e-4),
        ({"z": ROWS.z + 1e-4}, {"z": ROWS.z - 1e-4}, 2e-4),
    ]
    expected = []
    for after, before, size in [*changes, *(({"arm": arm}, {"arm": "a"}, 1) for arm in "bc")]:
        designs = [fit._transform_predict_exog(ROWS.assign(**own))[0] for own in (after, before)]
        shares = [fit.model.predict(fit.params, design) for design in designs]
        slopes = [(p * (1 - p)) @ design for p, design in zip(shares, designs, strict=True)]
        gradient = np.subtract(*slopes) / size / 600
        expected.append(
            [np.subtract(*shares).mean() / size, np.sqrt(gradient @ fit.cov_params() @ gradient)]
        )
    assert effects.index.tolist() == ["x", "z", "arm_b", "arm_c"]
    assert_allclose(effects[["estimate", "stdError"]], expected, rtol=1e-5)


def test_marginal_effects_of_a_vector_in_a_multinomial_model(spark):
    x, y = problem(width=2, classes=3)
    df = frame(spark, x, y)
    ours, theirs = (
        Logit().fit(df).marginalEffects(df),
        sm.MNLogit(y, with_ones(x)).fit(disp=0).get_margeff(),
    )
    assert_allclose(
        ours[["estimate", "stdError"]].T,
        [theirs.margeff.T.ravel(), theirs.margeff_se.T.ravel()],
        rtol=1e-5,
    )


def test_influence_is_statsmodels(df):
    names = ["leverage", "studentizedResidual", "cooksDistance"]
    ours = (
        Linear(formula="y ~ x + arm", covarianceType="robust")
        .fit(df)
        .influence(df)
        .select(names)
        .collect()
    )
    theirs = smf.ols("y ~ x + arm", ROWS).fit().get_influence()
    assert_allclose(
        np.transpose(ours),
        [theirs.hat_matrix_diag, theirs.resid_studentized_external, theirs.cooks_distance[0]],
        rtol=1e-8,
    )
    ours = GLM(formula="n ~ x", family="poisson").fit(df).influence(df).select(names[::2]).collect()
    theirs = smf.glm("n ~ x", ROWS, family=sm.families.Poisson()).fit(tol=1e-12).get_influence()
    assert_allclose(
        np.transpose(ours), [theirs.hat_matrix_diag, theirs.cooks_distance[0]], rtol=1e-5
    )


@pytest.mark.contract
@pytest.mark.parametrize("cluster", [None, "firm", "year"])
def test_an_absorbed_factor_equals_its_indicators(df, cluster, tmp_path):
    stage = Linear(formula="y ~ z + arm + sin(firm) | firm", weightCol="w", clusterCol=cluster)
    with pytest.warns(ps.FitWarning, match=r"'sin\(firm\)': constant within 'firm'"):
        stage.fit(df).save(str(tmp_path / "m"))
    model = ps.LinearModel.load(str(tmp_path / "m"))
    options = {"cov_type": "cluster", "cov_kwds": {"groups": ROWS[cluster]}} if cluster else {}
    expected = smf.wls("y ~ z + arm + C(firm)", ROWS, weights=ROWS.w).fit(**options)
    # Nested in the clusters, the 40 effects count as one.
    errors = expected.bse * (np.sqrt((600 - 43) / (600 - 4)) if cluster == "firm" else 1)
    own, terms = model.summary.coefficientTable[:3], ["z", "arm[T.b]", "arm[T.c]"]
    assert_allclose(
        own[["estimate", "stdError"]].T, [expected.params[terms], errors[terms]], rtol=1e-9
    )
    assert_allclose(values(model.transform(df), "prediction"), expected.fittedvalues, atol=1e-10)
    within = 1 - expected.ssr / smf.wls("y ~ C(firm)", ROWS, weights=ROWS.w).fit().ssr
    figures = model.summary.withinR2, model.summary.r2adj, model.summary.degreesOfFreedom
    assert_allclose(figures, [within, expected.rsquared_adj, expected.df_resid])


def test_two_way_clusters_and_the_repair_of_an_indefinite_covariance(df):
    summary = Linear(formula="y ~ z", clusterCols=["firm", "year"]).fit(df).summary
    expected = smf.ols("y ~ z", ROWS).fit(
        cov_type="cluster", cov_kwds={"groups": ROWS[["firm", "year"]].to_numpy()}
    )
    assert_allclose(summary.covariance, expected.cov_params(), rtol=1e-9)
    assert summary.fTest.dfResidual == 9 and "repaired" not in str(summary)
    summary = Linear(formula="y ~ z + C(year)", clusterCols=["firm", "year"]).fit(df).summary
    assert "repaired" in str(summary) and np.linalg.eigvalsh(summary.covariance).min() > -1e-12


@pytest.mark.parametrize("stage", [Linear, Logit])
def test_a_sandwich_that_is_only_rounding_is_withheld(df, stage):
    with pytest.warns(ps.FitWarning, match="withheld.*in every cluster"):
        summary = stage(formula="won ~ arm", clusterCol="arm").fit(df).summary
    assert summary.coefficientTable["pValue"].isna().all() and "*" not in str(summary)


@pytest.mark.parametrize(
    "stage",
    [Linear(formula="y ~ x"), Logit(formula="won ~ x"), GLM(formula="x ~ z", family="gamma")],
    ids=type,
)
def test_weights_are_precisions_unless_they_are_called_frequencies(df, stage):
    def summary(rows, **params):
        return stage.copy().setParams(covarianceType="robust", **params).fit(rows).summary

    rows = df.selectExpr("*", "w / 1200 AS share")
    assert_allclose(
        summary(rows, weightCol="w").covariance,
        summary(rows, weightCol="share").covariance,
        rtol=1e-6,
    )
    counted = summary(rows, weightCol="w", weightType="frequency")
    repeated = summary(rows.selectExpr("*", "explode(sequence(1, w))"))
    assert_allclose(counted.coefficientTable, repeated.coefficientTable, rtol=1e-5, atol=1e-12)
    figures = [[own.numInstances, own.aic, own.bic] for own in (counted, repeated)]
    assert_allclose(*figures, rtol=1e-9)
