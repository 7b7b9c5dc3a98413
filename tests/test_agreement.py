"""Every way of scoring gives the same values, and refuses the same rows."""

import contextlib
import datetime
import re
import warnings

import engines
import numpy as np
import polars
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose
from pyspark.ml.functions import vector_to_array
from pyspark.sql import functions as F

import pipeline_stages as ps

ODD = ["it's", 'a "b"', "back\\slash", "", "${env:HOME}", "高", "%s", "a", "A", "a ", ","]
TERMS = [
    *("x", "log(t)", "sqrt(t)", "I(x^2)", "I(x / t)", "I(x > 0.5)", "scale(t)", "log1p(t)"),
    *("I(1 / (1 + exp(-400 * x)))", "sin(x)", "I(t^0.3)", "flag", 'I(flag == "true")'),
    *("g", "C(n)", "C(day)", "`odd ``name`", "many", "g:x", "g * flag", "g * C(n)"),
    *('I(g == "b")', 'I(x * (g != "a"))', "scale(x):g", "offset(x / 9)"),
    *('I(day == "2024-01-02")', 'I(n == "20")'),
    *(
        "ns(x, 4)",
        "bs(round(pmin(log(t), 1.2), 2), 4)",
        "poly(t, 3)",
        "ns(t, 2):flag",
        "qcut(t, 15)",
        "qcut(x, 3) * g",
    ),
    *("cut(x, c(-8, 0, 1, 8))", "pmin(x, t)", "ifelse(is.na(t), 0, sqrt(t))", "round(t, 1)"),
    *("C(n %/% 20)", "I(t %% 0.3)", 'I(g %in% c("a", "c") | x > 1 & !flag)', "C(wday(day))"),
    *("day(day)", "is.na(g)", "ceiling(x)", "many:flag"),
]
GLM = ps.GeneralizedLinearRegression
STAGES = [
    (ps.LinearRegression(), "y"),
    (ps.LogisticRegression(), "event"),
    (GLM(family="poisson"), "count ~ offset(log(t)) +"),
    (ps.LogisticRegression(regParam=0.01, thresholds=[1, 2, 1]), "kind"),
    (GLM(family="binomial", link="probit"), "event"),
    (ps.LinearRegression(regParam=0.1, elasticNetParam=1), "y"),
    (GLM(family="gamma", link="identity"), "cost"),
    (GLM(family="binomial", link="cloglog"), "event"),
    (GLM(family="gamma"), "cost"),
    (GLM(family="poisson", link="sqrt"), "count"),
]
GAPS = {"x": 11, "g": 13, "flag": 17, "many": 101}  # in every so many training rows
# What may stand in each column of a row that is scored.
DIRT = {
    "x": [None, np.nan, np.inf, -9.0, 30.0, 0.5],
    "t": [None, 0.0, -1.0, np.inf],
    "flag": [None],
    "g": [None, "new", "B"],
    "n": [None, 7],
    "day": [None, datetime.date(2000, 1, 1)],
    "odd `name": [None, "?", "a  "],
    "many": [None, "level 999"],
}


def draw_rows(random, count):
    x, t, n = random.normal(size=count), random.uniform(1, 4, count), random.integers(1, 4, count)
    g = np.where(n == 3, "a", random.choice(list("abc"), count))  # so that some cells are empty
    columns = {
        "row": np.arange(count),
        "store": np.arange(count) % 2,
        "x": x,
        "t": t,
        "n": n * 10,
        "g": g,
        "flag": random.random(count) < 0.5,
        "day": [datetime.date(2024, 1, 1 + at) for at in random.integers(0, 3, count)],
        "odd `name": random.choice(ODD, count),
        "many": [f"level {at}" for at in random.integers(0, 30, count)],
        "y": x + (g == "b") + random.normal(size=count),
        "event": 1.0 * (x + random.logistic(size=count) > 0),
        "count": 1.0 * random.poisson(2 * t * np.exp(x / 4)),
        "cost": random.gamma(9, (5 + np.clip(x, -3, 3)) / 9),
        "kind": np.digitize(x + random.logistic(size=count), [-1, 1]) * 1.0,
    }
    return pa.table(columns)


def dirty_rows(random):
    clean = draw_rows(random, 60).drop_columns(["y", "event", "count", "cost", "kind"])
    rows, faults = clean.to_pylist(), [(k, v) for k, values in DIRT.items() for v in values]
    for at, (name, value) in enumerate(faults):
        rows[at][name] = value
        rows[random.integers(len(faults), 50)][name] = value  # which gives some rows several
    return pa.Table.from_pylist(rows, clean.schema)


@pytest.fixture(scope="module")
def training(spark):
    """Some columns have gaps, and the others leave it to scoring to meet their first."""
    rows = spark.createDataFrame(draw_rows(np.random.default_rng(0), 1500))
    gaps = {name: F.when(F.col("row") % every > 0, F.col(name)) for name, every in GAPS.items()}
    return rows.withColumns(gaps).localCheckpoint()


def drawn(seed):
    """A stage, and rows to score."""
    random, (stage, start) = np.random.default_rng(seed), STAGES[seed % len(STAGES)]
    # Each round of the stages deals out all the terms.
    dealt = np.random.default_rng(seed // len(STAGES)).permutation(TERMS)[
        seed % len(STAGES) :: len(STAGES)
    ]
    terms = [term for term in dealt if "offset" not in term or start in ("y", "event")]
    formula = f"{start}{'' if '~' in start else ' ~'} {' + '.join(['x', *terms])}"
    policies = {
        "handleInvalid": ["impute", "keep", "impute"][seed % 3],
        "unseenLevels": random.choice(["error", "average"]),
        "maxLevels": [None, 20, 2][random.integers(3)],
    }
    return stage.copy().setParams(formula=formula, **policies), dirty_rows(random)


def fitted(stage, training):
    with warnings.catch_warnings(action="ignore", category=ps.FitWarning):
        return stage.fit(training).setHandleInvalid("keep")  # and so with any fills


def one_by_one(score, rows):
    """The values, with NaN where a row is refused, and the message for each of those."""
    values, refusals = np.full(len(rows), np.nan), {}
    for at, row in enumerate(rows.to_pylist()):
        try:
            values[at] = score(row)
        except ValueError as error:
            refusals[at] = str(error)
    return values, refusals


def what_sql_gives(model):
    """The column of `transform`, and the same of one row or a table."""
    if getattr(model, "numClasses", 0) != 2:
        return F.col("prediction"), lambda scorer, rows: scorer.predict(rows)
    column = F.when(F.col("probability").isNotNull(), vector_to_array("probability")[1])
    return column, lambda scorer, rows: np.asarray(scorer.predictProbability(rows))[..., 1]


def transformed(spark, model, rows, column):
    found = model.transform(spark.createDataFrame(rows)).orderBy("row").select(column).collect()
    return np.array(found, float).ravel()


def assert_same(found, expected, what):
    assert_allclose(found, expected, rtol=1e-9, atol=1e-290, err_msg=what)


def check_engines(spark, training, seed, by_dialect):
    """Against `transform`, whose refusals are null in SQL. It gives what it has found."""
    stage, rows = drawn(seed)
    model = fitted(stage, training)
    column, score = what_sql_gives(model)
    expected, refusals = one_by_one(lambda row: score(model, row), rows)
    accepted = np.array([at not in refusals for at in range(len(rows))])
    found = transformed(spark, model, rows.filter(accepted), column)
    assert_same(found, expected[accepted], stage.getFormula())
    assert np.isfinite(found).sum() > 15
    has_infinity = np.isinf([rows["x"].to_numpy(), rows["t"].to_numpy()]).any(axis=0)
    for dialect, run in by_dialect.items():
        is_held = ~has_infinity | (dialect != "mysql")  # which has no infinity
        found = run(rows, model.toSQL(dialect))[is_held]
        assert_same(found, expected[is_held], f"{dialect}: {stage.getFormula()}")
    return model, rows, expected, accepted, refusals


def check_every_route(spark, training, seed, tmp_path):
    with engines.sqlite() as in_sqlite:
        by_dialect = {
            "spark": engines.in_spark(spark),
            "duckdb": engines.in_duckdb,
            "sqlite": in_sqlite,
        }
        model, rows, expected, accepted, refusals = check_engines(spark, training, seed, by_dialect)
    model.save(str(tmp_path / "model"))
    scorer, (column, score) = ps.Scorer.load(tmp_path / "model"), what_sql_gives(model)
    table = rows.filter(accepted)
    for form in table, table.to_pandas(), polars.from_arrow(table):
        assert_same(score(scorer, form), expected[accepted], str(type(form)))
    ones = [score(scorer, table.to_pandas()[at : at + 1]) for at in range(len(table))]
    assert_same(np.concatenate(ones), expected[accepted], "frames of one row")
    assert_same(
        [score(scorer, r) for _, r in table.to_pandas().iterrows()], expected[accepted], "Series"
    )

    # A row that was null is now refused, and in the same words everywhere.
    policy = drawn(seed)[0].getHandleInvalid().replace("keep", "error")
    strict = ps.Scorer.load(tmp_path / "model", handleInvalid=policy)
    _, all_refusals = one_by_one(strict.predict, rows)
    # Imputing skips a row without an offset.
    skips = policy == "impute" and re.search(r"offset\((?:log\()?(.)", model.getFormula())
    is_skipped = np.isnan(rows[skips[1]].to_numpy()) if skips else False
    assert (
        sorted(all_refusals) == np.flatnonzero(np.isnan(expected) & ~np.array(is_skipped)).tolist()
    )
    assert refusals.items() <= all_refusals.items()
    model.setHandleInvalid(policy)
    single_faults = {message: at for at, message in all_refusals.items() if at < 20}
    for message, at in [*single_faults.items()][seed % 2 :: 4]:
        with pytest.raises(Exception, match=re.escape(message)):
            transformed(spark, model, rows.slice(at, 1), column)


@pytest.mark.parametrize("seed", range(len(STAGES)))
def test_every_way_of_scoring_agrees(spark, training, seed, tmp_path):
    check_every_route(spark, training, seed, tmp_path)


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(len(STAGES), 3 * len(STAGES)))
def test_every_way_of_scoring_agrees_on_more_draws(spark, training, seed, tmp_path):
    check_every_route(spark, training, seed, tmp_path)


@pytest.mark.parametrize("seed", [0, 1, 2, 5, 13, 15])
def test_groups_score_as_their_own_models_do(spark, training, seed, tmp_path):
    stage, rows = drawn(seed)
    stage.setParams(formula=f"{stage.getFormula()} + scale(t) + C(day)", unseenLevels="average")
    model = fitted(ps.GroupedEstimator(estimator=stage, groupCols=["store"]), training)
    alone = [fitted(stage, training.where(f"store = {store}")) for store in (0, 1)]
    expected = [alone[row["store"]].predict(row) for row in rows.to_pylist()]
    model.save(str(tmp_path / "model"))
    assert_allclose(transformed(spark, model, rows, "prediction"), expected, rtol=1e-5)
    assert_allclose(ps.Scorer.load(tmp_path / "model").predict(rows), expected, rtol=1e-5)
    assert_allclose(model.modelFor(1).predict(rows)[1::2], expected[1::2], rtol=1e-5)


@pytest.fixture(scope="module")
def servers():
    with contextlib.ExitStack() as stack:
        yield {
            name: stack.enter_context(getattr(engines, name)()) for name in ("postgres", "mysql")
        }


@pytest.mark.deployment
@pytest.mark.parametrize("seed", range(3 * len(STAGES)))
def test_postgres_and_mysql_agree_with_transform(spark, training, servers, seed):
    check_engines(spark, training, seed, servers)
