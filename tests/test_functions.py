"""Everyday functions have R's values, and the parts of dates Spark's, in every evaluator."""

import contextlib
import datetime

import engines
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from support import predictions, recorded, setting

import pipeline_stages as ps
from pipeline_stages.model.formula import arithmetic
from pipeline_stages.model.operations import evaluate
from pipeline_stages.model.sql.prediction import DIALECTS
from pipeline_stages.model.sql.writer import Writer
from pipeline_stages.model.tables import Table
from pipeline_stages.model.variables import Column

IN_R = {call: values for call, (values,) in recorded("functions.tsv").items()}
GRID = {name: IN_R.pop(name) for name in "ab"}
# Half of the gaps are null, and half NaN.
ROWS = pa.table(
    {"row": range(55)} | {k: pa.array(v, from_pandas=k == "a") for k, v in GRID.items()}
)
PARTS = {"year": "year", "month": "month", "day": "day", "wday": "dayofweek", "hour": "hour"}
MOMENTS = [
    *(
        "2024-03-10 06:59:59.999999",
        "2024-03-10 07:00:00",
        "2024-11-03 05:30:00",
        "2024-11-03 06:30:00",
    ),
    *(
        "2024-01-01 00:10:00",
        "2023-12-31 19:00:00",
        "2024-02-29 23:59:59.9996",
        "1969-12-31 23:59:59.5",
    ),
    *("1931-06-07 03:00:00", "2055-07-04 03:30:00", None),
]
ZONES = "UTC", "America/New_York", "+05:30"


@pytest.fixture(
    scope="module",
    params=[
        "spark",
        "duckdb",
        "sqlite",
        *(pytest.param(name, marks=pytest.mark.deployment) for name in ("postgres", "mysql")),
    ],
)
def engine(request, spark):
    ready = {"spark": engines.in_spark(spark), "duckdb": engines.in_duckdb}.get(request.param)
    with contextlib.nullcontext(ready) if ready else getattr(engines, request.param)() as run:
        yield DIALECTS[request.param], run


def in_sql(engine, rows, text, column):
    dialect, run = engine
    writer = Writer(dialect, lambda name: (dialect.name([name]), column))
    return run(rows, writer.value(arithmetic.parse(text, resolve=known).expression))


def in_arrays(rows, text, columns=frozendict()):
    with np.errstate(all="ignore"):
        return evaluate(arithmetic.parse(text, resolve=known).expression, Table.of(rows, columns))


def known(name):
    if name == "pi":
        raise ValueError(name)
    return name


def of_r(call):
    """Dividing by zero is invalid, as R's infinity would be in a model."""
    return np.where(np.isinf(IN_R[call]), np.nan, IN_R[call])


@pytest.mark.parametrize("call", IN_R)
def test_functions_are_rs_in_arrays(call):
    assert_allclose(in_arrays(ROWS, call), of_r(call), atol=1e-12)
    assert_allclose([*in_arrays(row, call) for row in ROWS.to_pylist()], of_r(call), atol=1e-12)


def test_functions_are_rs_in_sql(engine):
    for call in IN_R:
        assert_allclose(
            in_sql(engine, ROWS, call, Column("double")), of_r(call), atol=1e-12, err_msg=call
        )


def moments(zone):
    return pa.table(
        {
            "row": range(len(MOMENTS)),
            "t": pd.to_datetime(MOMENTS, format="ISO8601", utc=bool(zone)).as_unit("us"),
        }
    )


@pytest.mark.parametrize("zone", [*ZONES, ""])
def test_the_parts_of_a_timestamp_are_sparks_in_the_fits_zone(spark, engine, zone):
    rows, column = moments(zone), Column("timestamp" if zone else "timestamp_ntz", zone=zone)
    with setting(spark, "spark.sql.session.timeZone", zone or "UTC"):
        expected = {
            part: engines.in_spark(spark)(rows, f"{name}(t)") for part, name in PARTS.items()
        }
    for part, values in expected.items():
        assert_array_equal(in_sql(engine, rows, f"{part}(t)", column), values, part)
        assert_array_equal(in_arrays(rows, f"{part}(t)", {"t": column}), values, part)
        one_by_one = [*in_arrays(row, f"{part}(t)", {"t": column}) for row in rows.to_pylist()]
        assert_array_equal(one_by_one, values, part)


def test_the_parts_of_a_date(engine):
    rows = pa.table({"row": [0, 1], "d": [datetime.date(1960, 2, 28), None]})
    for part, value in zip(PARTS, (1960, 2, 28, 1, 0), strict=True):
        assert_array_equal(in_sql(engine, rows, f"{part}(d)", Column("date")), [value, np.nan])
        assert_array_equal(in_arrays(rows, f"{part}(d)"), [value, np.nan])
        assert in_arrays({"d": "1960-02-28"}, f"{part}(d)") == value


@pytest.mark.parametrize("zone", ["JST", "UT+9", "+09:00:00"])
def test_a_model_keeps_the_time_zone_of_its_fit(spark, zone, tmp_path):
    df = spark.range(48).selectExpr("id AS row", "timestamp_seconds(1700000000 + 3600 * id) AS t")
    with setting(spark, "spark.sql.session.timeZone", zone):
        rows = df.selectExpr("*", "hour(t) + 0D AS y").localCheckpoint()
        ps.LinearRegression(formula="y ~ hour(t)").fit(rows).save(str(tmp_path / "model"))
    with setting(spark, "spark.sql.session.timeZone", "Asia/Tokyo"):
        local = rows.toPandas()
    model = ps.LinearModel.load(str(tmp_path / "model"))
    assert_allclose(predictions(model, df), local.y, atol=1e-9)
    assert_allclose(ps.Scorer.load(tmp_path / "model").predict(local), local.y, atol=1e-9)
    assert model.predict({"t": "2024-05-06T07:08:09"}) == pytest.approx(7)
    assert model.predict({"t": "2024-05-06T07:08:09Z"}) == pytest.approx(16)


@pytest.mark.parametrize(
    ("term", "message"),
    [
        ("year(x)", "takes dates or timestamps"),
        ("hour(x + 1)", "takes a column"),
        ("I(0 < x < 1)", "Join comparisons by &"),
        ('ifelse(x > 0, "a", "b")', "can only be compared"),
        ("ifelse(x > 0, 1)", "not understood"),
        ("pmin(x, 1, na.rm=TRUE)", "'na.rm' is not known"),
        ("I(x %in% 1:3)", "cannot hold ':'"),
        ("round(" * 9 + "x" + ")" * 9, "too long"),
    ],
)
def test_a_bad_call_gets_a_short_error(spark, term, message):
    with pytest.raises((TypeError, ValueError), match=message):
        ps.LinearRegression(formula=f"y ~ {term}").fit(spark.range(3).selectExpr("id x", "id y"))
