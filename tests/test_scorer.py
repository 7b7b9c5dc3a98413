"""`Scorer`: saved models without Spark."""

import contextlib
import json
import pickle
import sqlite3
import subprocess
import sys

import numpy as np
import pandas as pd
import patsy
import polars
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose
from pyspark.ml import Pipeline
from pyspark.ml.linalg import Vectors
from pyspark.sql import functions as F
from support import ROOT, frame, policies, predictions, problem, setting, table, values

import pipeline_stages as ps

ROWS = policies()
WITHOUT_SPARK = """
import sys
class Uninstalled:
    def find_spec(name, *_):
        if name in ("pyspark", "scipy", "pandas", "tqdm", "threadpoolctl"):
            raise ModuleNotFoundError(name)
sys.meta_path.insert(0, Uninstalled)
from pipeline_stages import Scorer
print(Scorer.load(sys.argv[1]).predictProbability({"x": 0.5, "a": "a2"})[1])
"""


@pytest.fixture(scope="module")
def df(spark):
    return table(spark, ROWS.assign(n=ROWS.row % 3 * 10)).localCheckpoint()


@pytest.fixture
def scorer_of(tmp_path):
    def load(model, **params):
        model.write().overwrite().save(str(tmp_path / "model"))
        return ps.Scorer.load(tmp_path / "model", **params)

    return load


def test_it_needs_only_numpy_and_pyarrow(df, tmp_path):
    model = ps.LogisticRegression(formula="event ~ x + a").fit(df)
    model.save(str(tmp_path / "model"))
    command = [sys.executable, "-c", WITHOUT_SPARK, tmp_path / "model"]
    found = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    expected = model.predictProbability({"x": 0.5, "a": "a2"})[1]
    assert found.stdout == f"{expected}\n", found.stderr


@pytest.mark.parametrize(
    "folder",
    sorted(ROOT.glob("tests/saved_models/v*/*/")),
    ids=lambda p: f"{p.parent.name} {p.name}",
)
def test_models_of_every_released_format_score_as_they_did(folder):
    expected, scorer = json.loads(folder.with_suffix(".json").read_text()), ps.Scorer.load(folder)
    rows = pd.DataFrame(
        expected["rows"], columns=expected.get("columns", ["dep_delay", "distance"])
    )
    rows = rows.sort_values("distance") if "columns" in expected else rows
    score = scorer.predictProbability if expected["output"] == "probability" else scorer.predict
    if expected["output"] == "high":  # an interval, so the recorded coefficients are the oracle
        x = patsy.dmatrix("dep_delay + origin + np.log(distance) + dep_delay:origin", rows)
        expected["predictions"] = x @ np.array(expected["table"])[[0, 2, 3, 1, 5, 6, 4], 0]
    assert_allclose(score(rows), expected["predictions"], rtol=1e-12)


def test_a_null_that_turns_whole_levels_into_floats_changes_no_other_row(df, scorer_of):
    model = ps.LinearRegression(formula="y ~ C(n)", handleInvalid="skip").fit(df)
    found = scorer_of(model).predict(pd.DataFrame({"n": [10, None, 0]}))
    assert_allclose(found, [model.predict({"n": 10}), np.nan, model.intercept])


def test_categorical_and_nullable_columns_score_as_plain_ones(df, scorer_of):
    model = ps.LinearRegression(formula="y ~ a + x + row").fit(df)
    rows = ROWS.astype({"a": "category", "x": "Float64", "row": "Int32"})[::-1]
    assert_allclose(scorer_of(model).predict(rows)[::-1], predictions(model, df))
    assert model.predict(rows[:0]).shape == (0,)


def test_vectors_score_as_objects_lists_and_parquet(spark, scorer_of, tmp_path):
    x, y = problem(width=8)
    x[::2, 1:] = 0
    df = frame(spark, x, y)
    model = ps.LinearRegression().fit(df)
    scorer, expected = scorer_of(model), values(model.transform(df), "prediction")
    df.write.parquet(str(tmp_path / "rows"))
    assert_allclose(scorer.predict(pd.read_parquet(tmp_path / "rows")), expected)
    assert_allclose(scorer.predict(df.toPandas()), expected)
    for vector in list(x[0]), Vectors.sparse(8, [0], x[0, :1]):
        assert scorer.predict({"features": vector}) == pytest.approx(expected[0])


def test_a_threshold_is_followed(df, scorer_of):
    model = ps.LogisticRegression(formula="event ~ x", threshold=0.8).fit(df)
    scorer = scorer_of(model)
    assert scorer.predict(ROWS).tolist() == predictions(model, df).tolist()
    assert scorer.predict(ROWS).sum() == (scorer.predictProbability(ROWS)[:, 1] > 0.8).sum() > 0


@pytest.mark.parametrize(
    ("row", "kind", "message"),
    [
        ({"x": 1}, ValueError, "Column 'a' is missing. The columns are 'x'"),
        ({"x": "1", "a": "a1"}, TypeError, "'x' must be numeric, not '1'"),
        ({"x": 1, "a": 1}, TypeError, "'a' must be text, as it was in the fit, not 1"),
        ({"x": None, "a": "a1"}, ValueError, "'x' is null, NaN or infinite"),
        ({"x": 1, "a": "zz"}, ValueError, "'a' has the level 'zz'.*unseenLevels"),
        ([{"x": 1, "a": "a1"}], TypeError, r"pandas.DataFrame\(rows\)"),
    ],
)
def test_a_bad_row_gets_a_short_error(df, scorer_of, row, kind, message):
    with pytest.raises(kind, match=message):
        scorer_of(ps.LinearRegression(formula="y ~ x + a").fit(df)).predict(row)


def test_what_is_no_model_is_refused_with_the_way_out(df, scorer_of, tmp_path):
    stage = ps.LinearRegression(formula="y ~ x")
    with pytest.raises(ValueError, match="holds an estimator"):
        scorer_of(stage)
    with pytest.raises(ValueError, match="holds a pipeline"):
        scorer_of(Pipeline(stages=[stage]).fit(df))
    (inner,) = tmp_path.glob("model/stages/*")
    assert ps.Scorer.load(inner).predict({"x": 0}) == pytest.approx(stage.fit(df).intercept)
    with pytest.raises(ValueError, match="missing, cut off or damaged"):
        ps.Scorer.load(tmp_path / "nothing")


def test_a_structs_fields_are_found_by_name(spark, df):
    nested = df.select("y", F.struct("x", "a").alias("s"))
    model = ps.LinearRegression(formula="y ~ s.x + s.a").fit(nested)
    expected = model.transform(nested).first().prediction
    s = {"X": ROWS.x[0], "a": ROWS.a[0], "other": 100.0}
    assert_allclose(model.predict(pa.table({"s": [s, None]})[:1]), expected)
    assert_allclose([model.predict(row) for row in ({"s": s}, nested.first().asDict())], expected)
    for rows in {"s": {"a": "a1"}}, pa.table({"s": [{"a": "a1", "other": 1.0}]}):
        with pytest.raises(ValueError, match=r"'s\.x' is missing"):
            model.predict(rows)


@pytest.mark.parametrize("zone", ["America/New_York", "+05:30"])
@pytest.mark.parametrize("term", ["C(at)", 'I(at == "2020-01-01 01:00:00.123456")'])
def test_timestamps_score_alike_in_every_form(spark, df, zone, term):
    at = "timestamp_micros(1577836800123456 + 3600000000 * (row % 3)) AS at"
    with setting(spark, "spark.sql.session.timeZone", zone):
        rows = df.selectExpr("y", at).limit(30).localCheckpoint()
        model = ps.LinearRegression(formula=f"y ~ {term}").fit(rows)
        expected, naive = values(model.transform(rows), "prediction"), rows.toPandas()
    for form in naive, rows.toArrow():
        assert_allclose(model.predict(form), expected)
    assert_allclose([*map(model.predict, rows.collect())], expected)
    assert model.predict(naive[:0]).shape == model.predict(rows.toArrow()[:0]).shape == (0,)
    query = f"SELECT {model.toSQL('sqlite')} FROM (SELECT '2020-01-01T01:00:00.123456Z' AS at)"
    with contextlib.closing(sqlite3.connect(":memory:")) as database:
        assert database.execute(query).fetchone()[0] == pytest.approx(expected[1])


def test_a_level_in_another_type_matches_or_is_refused(df):
    rows = df.selectExpr("y", "a", "float(row % 2 / 10) f", "9007199254740993 + n id", "x > 0 up")
    stage = ps.LinearRegression(formula="y ~ a + C(f) + C(id) + up", unseenLevels="average")
    model, row = stage.fit(rows), rows.collect()[1].asDict()
    assert model.predict(row | {"f": 0.1}) == model.predict(row)
    for change in {"a": b"a1"}, {"a": ["a1"]}, {"id": float(row["id"])}, {"f": np.ones(2)}:
        with pytest.raises(TypeError, match="as it was in the fit"):
            model.predict(row | change)
    with pytest.raises(ValueError, match="'up' is null"):
        model.predict(row | {"up": 2})
    with pytest.raises(TypeError, match="Give one row as a dict"):
        model.predict(np.ones((5, model.numFeatures)))


def test_sqlite_reads_numbers_in_text_and_nothing_else(df):
    model = ps.LinearRegression(formula="y ~ x").fit(df)
    query = f"SELECT {model.toSQL('sqlite')} FROM (SELECT ? AS x)"
    with contextlib.closing(sqlite3.connect(":memory:")) as database:
        found = [database.execute(query, [x]).fetchone()[0] for x in ("1.5", "NA", "", "1,234")]
    assert found == [pytest.approx(model.predict({"x": 1.5})), None, None, None]


@pytest.mark.parametrize(
    "key",
    [
        "collate(if(row % 4 = 0, upper(b), b), 'UTF8_LCASE')",
        "if(b = 'b1', double('nan'), 1.5)",
        "if(b = 'b1', timestamp'9999-12-31', timestamp'2020-01-01')",
    ],
)
def test_groups_are_found_by_odd_keys_in_polars_and_after_pickling(df, scorer_of, key):
    rows = df.selectExpr("row", "x", "y", "a", f"struct({key} AS key) AS s")
    grouped = ps.GroupedEstimator(
        estimator=ps.LinearRegression(formula="y ~ x"), groupCols=["s.key"]
    )
    model = grouped.fit(rows)
    scorer = pickle.loads(pickle.dumps(scorer_of(model)))
    found = scorer.predict(polars.from_arrow(rows.orderBy("row").toArrow()))
    assert_allclose(found, predictions(model, rows))
