"""Generalised linear models, Huber's loss and bounds, beside MLlib's and statsmodels'."""

import numpy as np
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose
from pyspark.ml.classification import LogisticRegression
from pyspark.ml.linalg import Matrices, Vectors
from pyspark.ml.regression import GeneralizedLinearRegression, LinearRegression
from support import LOGISTIC, estimates, frame, problem, table, values, with_ones

import pipeline_stages as ps
from pipeline_stages.numerics.solvers import block_fits

GLM = ps.GeneralizedLinearRegression
RANDOM, (X, _) = np.random.default_rng(0), problem(width=2)
TRIALS, OFFSET = np.arange(400) % 4 + 1.0, np.sin(np.arange(400)) / 10
MEAN = np.exp(1 + X[:, 0] + OFFSET)
LABELS = {
    "counts": RANDOM.poisson(MEAN * RANDOM.gamma(3, 1 / 3, 400)) * 1.0,
    "amounts": RANDOM.gamma(4, MEAN / 4),
    "shares": RANDOM.binomial(TRIALS.astype(int), MEAN / (3 + MEAN)) / TRIALS,
}
FIELDS = """deviance dispersion rank numInstances
    degreesOfFreedom residualDegreeOfFreedom residualDegreeOfFreedomNull"""


@pytest.fixture(scope="module")
def df(spark):
    return frame(spark, X, 0 * MEAN, w=TRIALS, offset=OFFSET, **LABELS).localCheckpoint()


@pytest.mark.contract
@pytest.mark.parametrize(
    ("label", "params"),
    [
        ("amounts", {"family": "gaussian"}),
        ("counts", {"family": "Poisson"}),
        ("shares", {"family": "binomial", "link": "cloglog"}),
        ("amounts", {"family": "gamma", "link": "log"}),
        ("counts", {"family": "tweedie", "variancePower": 1.5, "linkPower": 0.25}),
    ],
)
def test_one_import_gives_mllibs_model_and_summary(df, label, params):
    params = params | {
        "labelCol": label,
        "weightCol": "w",
        "offsetCol": "offset",
        "linkPredictionCol": "eta",
    }
    ours, theirs = GLM(**params).fit(df), GeneralizedLinearRegression(tol=1e-9, **params).fit(df)
    assert_allclose(estimates(ours), estimates(theirs), atol=1e-6)
    names = [*FIELDS.split(), "nullDeviance", *["aic"] * (params["family"] != "tweedie")]
    for name in [*names, "coefficientStandardErrors", "tValues"]:
        assert_allclose(
            getattr(ours.summary, name), getattr(theirs.summary, name), rtol=1e-5, err_msg=name
        )
    again = ours.evaluate(df)
    assert_allclose(
        [getattr(again, n) for n in names], [getattr(ours.summary, n) for n in names], rtol=1e-9
    )
    kind = {"gaussian": "response", "Poisson": "pearson", "binomial": "working"}.get(
        params["family"], "deviance"
    )
    residuals = [
        values(model.summary.residuals(kind), f"{kind}Residuals") for model in (ours, theirs)
    ]
    assert_allclose(*residuals, atol=1e-5)
    own, native = (
        m.transform(df).select("eta", "prediction").collect() for m in (ours, ours.toMLlib())
    )
    assert_allclose(own, native, rtol=1e-12)


def test_quasi_and_negative_binomial_families_with_rate_ratios(df, tmp_path):
    y = LABELS["counts"]
    quasi = GLM(family="quasipoisson", labelCol="counts").fit(df).summary
    expected = sm.GLM(y, with_ones(X), sm.families.Poisson()).fit(scale="X2", use_t=True)
    ratios = quasi.coefficientTable[["rateRatioLow", "rateRatioHigh"]]
    assert_allclose(ratios, np.exp(expected.conf_int()), rtol=1e-6)
    assert np.isnan(quasi.aic) and "Against the null model: F =" in str(quasi)
    GLM(family="negativebinomial", labelCol="counts").fit(df).save(str(tmp_path / "m"))
    wider = ps.GeneralizedLinearModel.load(str(tmp_path / "m")).summary
    expected = sm.NegativeBinomial(y, with_ones(X)).fit(disp=0, method="newton")
    assert_allclose([wider.theta, wider.aic], [1 / expected.params[-1], expected.aic], rtol=1e-6)


def test_a_penalty_is_that_of_the_logistic_stages(df):
    params = {"labelCol": "high", "regParam": 0.02, "elasticNetParam": 0.5}
    rows = df.selectExpr("features", "double(shares > 0.5) AS high")
    logistic = ps.DivideAndConquerLogisticRegression(**params).fit(rows)
    assert_allclose(
        estimates(GLM(family="binomial", **params).fit(rows)), estimates(logistic), atol=1e-7
    )


@pytest.mark.parametrize("family", ["gaussian", "negativebinomial"])
def test_past_the_limit_descent_gives_the_same_fit(df, on_workers, family):
    stage = GLM(family=family, labelCol="counts", offsetCol="offset")
    exact = stage.fit(df)
    on_workers(block_fits, "MAX_FEATURES", 1)
    wide = stage.fit(df)
    assert_allclose(estimates(wide), estimates(exact), atol=1e-4)
    assert "gradient descent does not compute" in str(wide.summary)


@pytest.mark.parametrize(
    ("params", "message"),
    [
        (
            {"family": "gamma", "labelCol": "counts"},
            r"'counts' is zero or negative in \d+ of 400 rows",
        ),
        ({"family": "binomial", "labelCol": "amounts"}, "'amounts' is outside 0 to 1"),
        ({"family": "poisson"}, "'label' has a mean of 0"),
        ({"family": "poisson", "link": "probit"}, "takes the links log, identity, sqrt"),
    ],
)
def test_labels_and_links_outside_the_family_are_refused(df, params, message):
    with pytest.raises(ValueError, match=message):
        GLM(**params).fit(df)


def test_a_level_with_no_counts_is_named_and_a_penalty_is_the_way_out(df):
    rows = df.selectExpr("if(w = 2, 0, counts) AS claims", "string(int(w)) AS band")
    stage = GLM(family="poisson", formula="claims ~ band")
    with pytest.warns(ps.FitWarning, match="all zero.*'band_2'.*regParam"):
        assert stage.fit(rows).summary.separatedFeatures == ["band_2"]
    assert stage.setRegParam(0.01).fit(rows).summary.converged


def test_huber_is_mllibs_fit(df):
    params = {
        "loss": "huber",
        "epsilon": 1.5,
        "labelCol": "counts",
        "weightCol": "w",
        "regParam": 0.1,
    }
    ours, theirs = (
        ps.GradientDescentRegression(**params).fit(df),
        LinearRegression(tol=1e-13, **params).fit(df),
    )
    assert_allclose([*estimates(ours), ours.scale], [*estimates(theirs), theirs.scale], atol=1e-4)
    assert ours.toMLlib().scale == ours.scale


def test_bounds_give_mllibs_fit_and_are_saved(df, tmp_path):
    rows = df.selectExpr("features", "double(shares > 0.5) AS label")
    bounds = {
        "upperBoundsOnCoefficients": Matrices.dense(1, 2, [0.3, np.inf]),
        "lowerBoundsOnIntercepts": Vectors.dense(0),
    }
    theirs = LogisticRegression(tol=1e-12, **bounds).fit(rows)
    for at, stage in enumerate(LOGISTIC):
        stage(**bounds).save(str(tmp_path / str(at)))
        assert_allclose(
            estimates(stage.load(str(tmp_path / str(at))).fit(rows)), estimates(theirs), atol=1e-4
        )


def test_the_quasibinomial_family_has_pearsons_dispersion(spark):
    random = np.random.default_rng(0)
    x, trials = random.normal(size=300), random.integers(5, 40, 300)
    share = random.binomial(trials, 1 / (1 + np.exp(-x - random.normal(size=300)))) / trials
    df = table(spark, {"x": x, "share": share, "trials": trials})
    stage = ps.GeneralizedLinearRegression(
        formula="share ~ x", family="quasibinomial", weightCol="trials"
    )
    summary = stage.fit(df).summary
    expected = sm.GLM(share, sm.add_constant(x), sm.families.Binomial(), var_weights=trials).fit(
        tol=1e-12
    )
    dispersion = expected.pearson_chi2 / 298
    assert summary.dispersion == pytest.approx(dispersion) and dispersion > 2
    found = summary.coefficientTable[["estimate", "stdError"]].T
    assert_allclose(found, [expected.params, expected.bse * dispersion**0.5], rtol=1e-6)
    assert np.isnan(summary.aic)
