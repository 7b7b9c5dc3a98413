import re

import numpy as np
import pytest
from numpy.testing import assert_allclose
from pyspark.ml.feature import VectorAssembler
from pyspark.ml.linalg import Vectors
from pyspark.sql import functions as F
from support import frame, problem, values

from pipeline_stages import (
    DivideAndConquerLogisticRegression,
    GradientDescentLogisticRegression,
    NormalEquationRegression,
)
from pipeline_stages.model.labels import Label, check_same_features
from pipeline_stages.spark.scoring import kernels, layers, pieces, reading
from pipeline_stages.spark.scoring import vectors as vectors_module

pytestmark = pytest.mark.contract


WAYS = {
    "default": [],
    "subqueries": [(layers, "MOST_LITERAL_ITEMS", 1)],
    "unfused": [(reading, "MAX_FUSED_TERMS", 0)],
    "udf": [(vectors_module, "MAX_SQL_TERMS", 0), (pieces, "MOST_WRITTEN_TERMS", 0)],
}


@pytest.fixture(params=WAYS)
def either_way(request, monkeypatch):
    for change in WAYS[request.param]:
        monkeypatch.setattr(*change)


@pytest.fixture(scope="module")
def classifier(spark):
    return DivideAndConquerLogisticRegression().fit(frame(spark, *problem(width=2, classes=2)))


def vectors(spark, *rows):
    return spark.createDataFrame([(at, row) for at, row in enumerate(rows)], ["id", "features"])


def test_dense_sparse_and_empty_rows_score_as_numpy_does(spark, either_way):
    x, y = problem(600, 20, 3)
    x[::2, 2:], x[0] = 0, 0
    df = frame(spark, x, y)
    model = DivideAndConquerLogisticRegression(regParam=0.1).fit(df)
    scored = model.transform(df)
    assert scored.columns == [*df.columns, "rawPrediction", "probability", "prediction"]
    expected = x @ model.coefficientMatrix.toArray().T + model.interceptVector.toArray()
    assert_allclose(values(scored, "rawPrediction"), expected, atol=1e-12)


def test_one_predictor_scores_dense_and_sparse_rows(spark, either_way):
    x, y = problem(200, 17)
    x[::2, 2:], x[0] = 0, 0
    df = frame(spark, x, y)
    model = NormalEquationRegression().fit(df)
    expected = x @ model.coefficients + model.intercept
    assert_allclose(values(model.transform(df), "prediction"), expected, atol=1e-12)


@pytest.mark.parametrize("classes", [0, 3])
def test_levels_score_as_they_do_one_row_at_a_time(spark, either_way, classes):
    level = "concat('é', id % 20) AS t"
    df = spark.range(600).selectExpr(level, "sin(id) AS x", "hash(id) % 2 + 1 AS y")
    stage = GradientDescentLogisticRegression if classes else NormalEquationRegression
    model = stage(formula="y ~ x * t", regParam=0.01, unseenLevels="average").fit(df)
    new = spark.createDataFrame([(f"é{k}", k / 9) for k in range(23)], ["t", "x"])
    for row in model.transform(new).collect():
        found, expected = (
            (row.rawPrediction, model.predictRaw) if classes else (row.prediction, model.predict)
        )
        assert_allclose(found, expected(row), atol=1e-12)


def test_a_large_table_of_slopes_is_never_a_column(spark, monkeypatch, capsys):
    """Outside Spark's fused code, such a column would be copied into every row."""
    monkeypatch.setattr(layers, "MOST_LITERAL_ITEMS", 1)
    df = frame(spark, *problem(50, 6))
    NormalEquationRegression().fit(df).transform(df).explain()
    assert not re.search(r"\[id=#\d+\] AS ", capsys.readouterr().out)


def test_a_frame_joined_with_itself_is_fitted_and_scored(spark):
    df = spark.range(50).selectExpr("id", "sin(id) AS x")
    joined = df.join(df.selectExpr("id + 1 AS id", "x AS label"), "id")
    model = NormalEquationRegression(featuresCols=["x", "id"]).fit(joined)
    scored = model.transform(joined).collect()
    assert_allclose([r.prediction for r in scored], [model.predict([r.x, r.id]) for r in scored])


def test_columns_vectors_and_arrays_score_together(spark, either_way):
    x, y = problem(width=22)
    df = frame(spark, x[:, :2], y, **{f"z{j}": x[:, j] for j in range(2, 22)})
    df = df.withColumn("pair", F.array("z20", "z21"))
    model = NormalEquationRegression(featuresCols=["features", *df.columns[3:21], "pair"]).fit(df)
    assert_allclose(
        values(model.transform(df), "prediction"), x @ model.coefficients + model.intercept
    )


@pytest.mark.parametrize(
    ("bad", "message"),
    [
        (Vectors.dense(1, np.nan), "'features' is null or has a null, NaN or infinity"),
        (Vectors.sparse(2, [0], [np.inf]), "'features' is null or has"),
        (None, "'features' is null or has"),
        (
            Vectors.sparse(3, [2], [1.0]),
            "'features' has a vector of length 3, but the model takes 2",
        ),
    ],
    ids=["nan", "inf", "null", "length"],
)
def test_a_bad_vector_fails_the_job_by_name(spark, classifier, either_way, bad, message):
    scored = classifier.transform(vectors(spark, Vectors.dense(1, 2), bad))  # lazy
    with pytest.raises(Exception, match=message):
        scored.select("prediction").collect()


def test_skip_drops_rows_with_a_missing_feature(spark, classifier, either_way):
    df = vectors(spark, None, Vectors.dense(1, 2), Vectors.dense(np.nan, 2), Vectors.sparse(2, {}))
    scored = classifier.transform(df, {classifier.handleInvalid: "skip"})
    assert values(scored, "id").tolist() == [1, 3]


@pytest.mark.parametrize(("bad", "fused_terms"), [(None, 64), (np.nan, 0), (-np.inf, 64)])
def test_a_missing_plain_column_is_named_or_skipped(
    spark, classifier, bad, fused_terms, monkeypatch
):
    monkeypatch.setattr(reading, "MAX_FUSED_TERMS", fused_terms)
    df = spark.createDataFrame([(1.0, 2.0), (1.0, bad)], ["a", "it's ${b}"])
    model = classifier.copy().setFeaturesCols(df.columns)
    with pytest.raises(Exception, match=r"it's \$\{b\}.* is null, NaN or infinite"):
        model.transform(df).collect()
    assert model.setHandleInvalid("skip").transform(df).count() == 1


def test_extreme_margins_give_probabilities_of_zero_and_one(spark, classifier):
    rows = classifier.transform(vectors(spark, Vectors.dense(1e9, 0), Vectors.dense(-1e9, 0)))
    assert sorted(values(rows, "probability").tolist()) == [[0, 1], [1, 0]]


def test_a_stream_is_scored_but_not_fitted(spark, classifier, either_way, tmp_path):
    df = vectors(spark, Vectors.dense(1, 2), Vectors.sparse(2, [1], [-9.0]))
    df.write.parquet(str(tmp_path / "in"))
    stream = spark.readStream.schema(df.schema).parquet(str(tmp_path / "in"))
    writer = classifier.transform(stream).writeStream.trigger(availableNow=True)
    writer.start(str(tmp_path / "out"), checkpointLocation=str(tmp_path / "at")).awaitTermination()
    for row in (rows := spark.read.parquet(str(tmp_path / "out")).collect()):
        assert_allclose(row.probability, classifier.predictProbability(row.features))
    assert len(rows) == 2
    with pytest.raises(ValueError, match="not a stream"):
        DivideAndConquerLogisticRegression(labelCol="id").fit(stream)


def test_names_that_conflict_with_the_fits_are_refused_and_new_ones_are_not(spark):
    df = frame(spark, *problem(width=2))
    model = NormalEquationRegression().fit(df)

    def assembled(*names):
        rows = df.selectExpr("x0", "x1", "x0 AS a", "x1 AS b")
        return VectorAssembler(inputCols=list(names), outputCol="features").transform(rows)

    for conflict in assembled("x1", "x0"), assembled("a", "x0"):
        with pytest.raises(ValueError, match=r"'x.' here, but was 'x.' in the fit"):
            model.transform(conflict)
    assert_allclose(
        *(values(model.transform(own), "prediction") for own in (df, assembled("a", "b")))
    )
    with pytest.raises(ValueError, match="'airline_DL' here"):
        check_same_features({0: "carrier_UA"}, {0: Label("airline_DL", is_level=True)})
    check_same_features({0: "carrier_UA"}, {0: Label("airline_UA", is_level=True)})


def test_a_large_root_travels_as_a_triangle_of_the_same_covariance(monkeypatch):
    monkeypatch.setattr(kernels, "LARGE_ROOT", 0)
    root = np.random.default_rng(0).normal(size=(9, 8))
    packed = kernels.PackedRoot.of(root)
    assert len(packed.values) <= 45
    assert_allclose(packed.matrix @ packed.matrix.T, root @ root.T, atol=1e-12)


def test_outputs_carry_mllibs_attributes(spark, classifier):
    df = frame(spark, *problem(width=2, classes=2))
    ours, theirs = (model.transform(df).schema for model in (classifier, classifier.toMLlib()))
    for name in ("rawPrediction", "probability", "prediction"):
        assert ours[name].metadata == theirs[name].metadata


@pytest.mark.parametrize("features", [["features"], ["x0", "x1"]])
def test_a_thousand_classes_of_one_heavy_row_each_fit_and_score(spark, features):
    x, _ = problem(1000, 2)
    df = frame(spark, x, np.arange(1000), w=np.full(1000, 50))
    model = GradientDescentLogisticRegression(featuresCols=features, weightCol="w", regParam=1).fit(
        df
    )
    found = values(model.transform(df.limit(20)), "probability")
    assert_allclose(found, [model.predictProbability(row) for row in x[:20]], rtol=1e-12)
