import numpy as np
import pytest
import statsmodels.api as sm
from matplotlib.figure import Figure
from numpy.testing import assert_allclose
from pyspark.ml.classification import LogisticRegression
from pyspark.ml.feature import OneHotEncoder, RFormula
from pyspark.ml.regression import LinearRegression
from support import frame, problem, table, values, with_ones

from pipeline_stages import DivideAndConquerLogisticRegression, NormalEquationRegression

W = np.arange(400) % 4 + 0.5
BY_LABEL = "labels truePositiveRateByLabel falsePositiveRateByLabel precisionByLabel recallByLabel"
WEIGHTED = (
    "accuracy weightedTruePositiveRate weightedFalsePositiveRate weightedRecall weightedPrecision"
)
REGRESSION = "meanSquaredError rootMeanSquaredError meanAbsoluteError explainedVariance"


def assert_table(summary, expected, rtol):
    columns = [
        expected.params,
        expected.bse,
        expected.tvalues,
        expected.pvalues,
        expected.conf_int(),
    ]
    assert_allclose(summary.coefficientTable.iloc[:, :6], np.column_stack(columns), rtol=rtol)
    assert_allclose(summary.covariance, expected.cov_params(), rtol=rtol)


@pytest.mark.contract
@pytest.mark.parametrize("kind", ["nonrobust", "HC1", "cluster"])
def test_linear_inference_matches_statsmodels_and_ignores_zero_weights(spark, kind):
    x, y = problem(signal=3)
    w, firms = W * (np.arange(400) >= 20), np.arange(400) % 23
    df = frame(spark, x, y, partitions=3, w=w, firm=[f"firm {firm}" for firm in firms])
    params = {"HC1": {"covarianceType": "robust"}, "cluster": {"clusterCol": "firm"}}.get(kind, {})
    summary = NormalEquationRegression(weightCol="w", **params).fit(df).summary
    options = {"cov_kwds": {"groups": firms[20:]}} if kind == "cluster" else {}
    expected = sm.WLS(y[20:], with_ones(x[20:]), w[20:]).fit(cov_type=kind, use_t=True, **options)
    assert_table(summary, expected, 1e-8)
    assert 0 < min(summary.pValues) < 1e-16
    test, joint = summary.waldTest(["x0", "x2"]), expected.f_test(np.eye(5)[[1, 3]])
    ours = [summary.r2, summary.r2adj, summary.logLikelihood, summary.aic, summary.bic]
    theirs = [
        expected.rsquared,
        expected.rsquared_adj,
        expected.llf,
        expected.aic + 2,
        expected.bic + np.log(380),
    ]
    assert_allclose(ours, theirs, rtol=1e-10)
    assert_allclose([test.statistic, test.pValue], [joint.fvalue, joint.pvalue], rtol=1e-8)
    assert_allclose(
        [summary.fTest.statistic, summary.fTest.pValue], [expected.fvalue, expected.f_pvalue], 1e-8
    )


@pytest.mark.parametrize("stage", [NormalEquationRegression, DivideAndConquerLogisticRegression])
def test_terms_with_a_singular_covariance_get_no_joint_test(spark, stage):
    x, y = problem(width=2, classes=2)
    firms = np.arange(400) % 4
    df = frame(spark, np.column_stack([x, np.eye(4)[firms, 1:]]), y, firm=firms, half=firms % 2)
    fixed_effects = stage(clusterCol="firm").fit(df).summary
    two_clusters = stage(featuresCols=["x0", "x1"], clusterCol="half").fit(df).summary
    assert fixed_effects.waldTest(["x0", "x1"]).df == 2
    for summary, terms in (fixed_effects, ["x2", "x3", "x4"]), (two_clusters, ["x0", "x1"]):
        with pytest.raises(ValueError, match="singular covariance"):
            summary.waldTest(terms)
        assert "nan" not in str(summary)


def test_a_factor_stands_for_its_own_levels_alone(spark):
    x, y = problem(classes=2)
    sex, kind = np.where(x[:, 0] > 0, "m", "f"), np.array(["a", "b_c", "d:e"])[np.arange(400) % 3]
    columns = {"sex": sex, "sex_ratio": x[:, 1], "sex_of_child": kind, "x": x[:, 2]}
    df = table(spark, columns | {"y": np.where(y, "good", "bad")})
    df = RFormula(formula="y ~ sex * x + sex_ratio + sex_of_child").fit(df).transform(df)
    with pytest.warns(UserWarning, match="Dropped 'sex_f:x'"):  # RFormula keeps all its levels
        summary = DivideAndConquerLogisticRegression().fit(df).summary
    p_values = summary.coefficientTable["pValue"]
    assert summary.waldTest("sex").pValue == pytest.approx(p_values["sex_m"])
    assert summary.waldTest("sex:x").pValue == pytest.approx(p_values["sex_m:x"])
    assert summary.waldTest("sex_of_child").df == 2
    assert "Class 0 is 'good', 1 is 'bad'." in str(summary)


def test_encoded_columns_among_others_are_named_as_an_assembler_names_them(spark):
    x, y = problem()
    df = table(spark, {"i": (x[:, 0] > 0) * 1.0, "j": (x[:, 1] > 1) * 1.0, "label": y})
    df = OneHotEncoder(inputCols=["i", "j"], outputCols=["a", "b"]).fit(df).transform(df)
    summary = NormalEquationRegression(featuresCols=["a", "b"]).fit(df).summary
    assert summary.coefficientTable.index.tolist() == ["(Intercept)", "a_0", "b_0"]


def test_a_joint_test_of_a_quartic_in_years_keeps_its_digits(spark):
    years = np.arange(90) % 30 + 1990.0
    y = np.cos(years / 4) + np.random.default_rng(0).normal(size=90)
    summary = (
        NormalEquationRegression().fit(frame(spark, years[:, None] ** [1, 2, 3, 4], y)).summary
    )
    expected = sm.OLS(y, (years[:, None] - 2005) ** np.arange(5)).fit().fvalue
    assert summary.waldTest(["x0", "x1", "x2", "x3"]).statistic == pytest.approx(expected, rel=1e-6)


@pytest.mark.parametrize(("intercept", "weight"), [(True, "w"), (True, ""), (False, "w")])
def test_linear_metrics_are_mllibs(spark, intercept, weight):
    # With weights and an intercept, MLlib's R-squared is not R's. Ours is checked above.
    names = [*REGRESSION.split(), *([] if intercept and weight else ["r2", "r2adj"])]
    train, test = (frame(spark, *problem(seed=seed), w=W) for seed in (0, 1))
    stages = NormalEquationRegression, LinearRegression
    ours, theirs = (stage(weightCol=weight, fitIntercept=intercept).fit(train) for stage in stages)
    for a, b in [
        (ours.summary, theirs.summary),
        (ours.evaluate(ours.transform(test)), theirs.evaluate(test)),
    ]:
        for name in [*names, "numInstances", "degreesOfFreedom", "devianceResiduals"]:
            assert_allclose(getattr(a, name), getattr(b, name), rtol=1e-9, err_msg=name)
        assert_allclose(
            values(a.residuals, "residuals"), values(b.residuals, "residuals"), atol=1e-9
        )
    for name in ("coefficientStandardErrors", "tValues", "pValues"):
        assert_allclose(getattr(ours.summary, name), getattr(theirs.summary, name), atol=1e-9)


def test_logistic_inference_matches_statsmodels(spark):
    x, y = problem(classes=2)
    w = np.arange(400) % 3
    summary = (
        DivideAndConquerLogisticRegression(weightCol="w", weightType="frequency")
        .fit(frame(spark, x, y, w=w))
        .summary
    )
    expected = sm.Logit(y.repeat(w), with_ones(x.repeat(w, axis=0))).fit(disp=0, tol=1e-13)
    assert_table(summary, expected, 1e-5)
    assert_allclose(summary.coefficientTable["oddsRatio"], np.exp(expected.params), rtol=1e-6)
    ours = [summary.deviance, summary.nullDeviance, summary.aic, summary.bic, summary.mcFaddenR2]
    assert_allclose(
        ours,
        [-2 * expected.llf, -2 * expected.llnull, expected.aic, expected.bic, expected.prsquared],
        1e-7,
    )
    joint = expected.wald_test(np.eye(5)[1:3], scalar=True)
    assert summary.waldTest(["x0", "x1"]).pValue == pytest.approx(joint.pvalue, rel=1e-5)


def test_a_multinomial_table_is_indexed_by_class_and_term(spark):
    x, y = problem(width=2, classes=3)
    summary = DivideAndConquerLogisticRegression().fit(frame(spark, x, y)).summary
    expected = sm.MNLogit(y, with_ones(x)).fit(disp=0)
    assert summary.coefficientTable.loc[(2, "x0"), "stdError"] == pytest.approx(expected.bse[1, 1])
    assert_allclose(summary.tValues, np.roll(expected.tvalues.T, -1, axis=1).ravel(), rtol=1e-6)
    assert summary.waldTest("x1").df == 2
    assert summary.waldTest([(2, "x1")]).pValue == pytest.approx(expected.pvalues[2, 1], rel=1e-5)


@pytest.mark.contract
@pytest.mark.parametrize("classes", [2, 3])
def test_classifier_metrics_are_mllibs(spark, classes):
    df = frame(spark, *problem(classes=classes), w=W).localCheckpoint()
    ours = DivideAndConquerLogisticRegression(weightCol="w").fit(df).summary
    theirs = LogisticRegression(weightCol="w", tol=1e-12).fit(df).summary
    for name in [*BY_LABEL.split(), *WEIGHTED.split(), *["areaUnderROC"] * (classes == 2)]:
        assert_allclose(getattr(ours, name), getattr(theirs, name), rtol=1e-9, err_msg=name)
    assert_allclose(ours.fMeasureByLabel(2.0), theirs.fMeasureByLabel(2.0))
    assert ours.weightedFMeasure() == pytest.approx(theirs.weightedFMeasure())
    curves = ["roc", "pr", "fMeasureByThreshold", "precisionByThreshold", "recallByThreshold"]
    for name in curves * (classes == 2):
        a, b = getattr(ours, name), getattr(theirs, name)
        assert a.columns == b.columns
        assert_allclose(a.collect(), b.collect(), atol=1e-5, err_msg=name)


def test_a_penalised_fit_says_why_it_has_no_p_values(spark):
    summary = NormalEquationRegression(regParam=0.1).fit(frame(spark, *problem())).summary
    assert summary.coefficientTable["pValue"].isna().all()
    assert "No p-values: a penalty" in str(summary) and "Pr(" not in str(summary)
    with pytest.raises(RuntimeError, match="regParam=0"):
        _ = summary.pValues


def test_names_stay_text_in_html_and_plots(spark):
    x, y = problem(width=1)
    name = "<script>$\\bad$"
    df = table(spark, {name: x[:, 0], "<b>": y})
    summary = NormalEquationRegression(featuresCols=[name], labelCol="<b>").fit(df).summary
    html = summary._repr_html_()
    assert "&lt;script&gt;" in html and "of &lt;b&gt;" in html and "<script>" not in html
    assert name in str(summary)
    summary.plotCoefficients(Figure().subplots()).figure.draw_without_rendering()


def test_plots_draw_the_summarys_figures_on_the_given_axes(spark):
    df = frame(spark, *problem(2000, classes=2), partitions=4)
    linear, logistic = (
        s().fit(df).summary for s in (NormalEquationRegression, DivideAndConquerLogisticRegression)
    )
    axes = Figure().subplots(7)
    assert linear.plotCoefficients(axes[0]) is axes[0]
    assert_allclose(axes[0].lines[0].get_xdata(), linear.coefficientTable["estimate"].iloc[1:])
    assert len(linear.plotResiduals(axes[1], points=300).collections[0].get_offsets()) == 300
    assert (np.diff(linear.plotQQ(axes[6]).collections[0].get_offsets(), axis=0) >= 0).all()
    assert list(logistic.plotConvergence(axes[2]).lines[0].get_ydata()) == logistic.objectiveHistory
    (curve, _), (calibration, _) = (
        logistic.plotRoc(axes[3]).lines,
        logistic.plotCalibration(axes[5]).lines,
    )
    assert f"{logistic.areaUnderROC:.3f}" in curve.get_label()
    assert_allclose(calibration.get_xdata(), calibration.get_ydata(), atol=0.1)
    assert len(logistic.plotBlocks(axes[4]).collections[0].get_offsets()) == 4 * 5
