"""One suite, against statsmodels, through every store and way back."""

import numpy as np
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose
from pyspark.ml.linalg import Vectors
from support import estimates, frame, problem, with_ones

import pipeline_stages as ps
from pipeline_stages.numerics.inference import sandwich
from pipeline_stages.spark.passes import stores

pytestmark = [pytest.mark.contract, pytest.mark.slow]
X, Y = problem(1000, 3)
CLASSES = problem(1000, 3, classes=3)[1]
FIRMS, FOLDS = np.arange(1000) % 37, np.arange(1000) % 3


@pytest.fixture(scope="module")
def tables(spark):
    dense = frame(spark, X, Y, partitions=5, firm=FIRMS, fold=FOLDS, classes=CLASSES)
    rows = [
        (Vectors.sparse(38, [0, 1 + f], [x, 1.0]), y)
        for x, y, f in zip(X[:, 0].tolist(), Y.tolist(), FIRMS.tolist(), strict=True)
    ]
    sparse = spark.createDataFrame(rows, ["features", "label"]).repartition(5)
    return dense.localCheckpoint(), sparse.localCheckpoint()


@pytest.fixture(params=["folder", "few rows", "cache", "no copy", "tree"])
def store(request, monkeypatch):
    """The params that a fit needs to take this way."""
    if request.param in ("cache", "no copy", "tree"):
        request.getfixturevalue("distributed")
    trees, tree = [], stores.SparkStore._tree
    if request.param == "tree":
        # Five partitions, which no task may share, merge in two tasks and then in one.
        monkeypatch.setattr("pipeline_stages.spark.plans.PhysicalPlan.may_coalesce", False)
        monkeypatch.setattr(stores, "DRIVER_BYTES", 1)
        monkeypatch.setattr(stores, "PART_BYTES", 2**40)
        monkeypatch.setattr(stores, "FAN_IN", 3)
        monkeypatch.setattr(
            stores.SparkStore, "_tree", lambda own: trees.append(tree(own)) or trees[-1]
        )
    yield {
        "intermediateStorageLevel": {"few rows": "MEMORY_ONLY", "no copy": "NONE"}.get(
            request.param
        )
    }
    assert request.param != "tree" or [2, 1] in trees


@pytest.mark.parametrize("gathered", [True, False], ids=["by key", "sorted"])
def test_least_squares_with_clustered_errors(tables, store, on_workers, gathered):
    on_workers(sandwich, "MAX_CLUSTER_VALUES", 10**6 * gathered)
    model = ps.NormalEquationRegression(clusterCol="firm", **store).fit(tables[0])
    expected = sm.OLS(Y, with_ones(X)).fit(cov_type="cluster", cov_kwds={"groups": FIRMS})
    assert_allclose(estimates(model), expected.params, rtol=1e-10)
    assert_allclose(model.summary.covariance, expected.cov_params(), rtol=1e-9)


def test_cross_validation_scores(tables, store):
    model = ps.NormalEquationRegressionCV(regParams=[0], foldCol="fold", **store).fit(tables[0])
    errors = []
    for held_out in np.arange(3)[:, None] == FOLDS:
        fit = sm.OLS(Y[~held_out], with_ones(X[~held_out])).fit()
        errors.append(np.sqrt(np.mean((Y - fit.predict(with_ones(X)))[held_out] ** 2)))
    assert_allclose(model.summary.cvResults["rmse"], np.mean(errors), rtol=1e-10)


def test_a_sparse_fit(tables, store):
    stage = ps.NormalEquationRegression(fitIntercept=False, covarianceType="robust", **store)
    expected = sm.OLS(Y, np.column_stack([X[:, 0], np.eye(37)[FIRMS]])).fit(cov_type="HC1")
    table = stage.fit(tables[1]).summary.coefficientTable
    assert_allclose(table[["estimate", "stdError"]].T, [expected.params, expected.bse], rtol=1e-9)


def test_a_multinomial_fit(tables, store):
    summary = (
        ps.DivideAndConquerLogisticRegression(labelCol="classes", **store).fit(tables[0]).summary
    )
    expected, table = sm.MNLogit(CLASSES, with_ones(X)).fit(disp=0), summary.coefficientTable
    assert np.abs((table["estimate"] - expected.params.T.ravel()) / table["stdError"]).max() < 1e-3
    assert_allclose(table["stdError"], expected.bse.T.ravel(), rtol=1e-3)
    assert summary.blocks["rows"].tolist() == [200] * 5
