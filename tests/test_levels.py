"""Levels and keys: in other types, without events, and unseen."""

import re

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose
from pyspark.sql import functions as F
from support import policies, predictions, setting, table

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
    ("stage", "family"),
    [
        (Logit(formula="event ~ x + a"), sm.families.Binomial()),
        (ps.GradientDescentLogisticRegression(formula="event ~ x + a"), sm.families.Binomial()),
        (GLM(formula="claims ~ x + a", family="poisson"), sm.families.Poisson()),
    ],
    ids=["blocks", "descent", "poisson"],
)
def test_a_reference_level_without_events_gives_way(spark, stage, family):
    rows = ROWS.copy()
    rows.loc[:29, ["a", "event", "claims"]] = "a0", 0, 0
    rows.loc[:9, "a"] = "a00"
    with pytest.warns(ps.FitWarning) as said:
        summary = stage.fit(table(spark, rows)).summary
    assert "'a0' of 'a' has no finite estimate, so 'a1'" in str(said.pop(ps.FitWarning).message)
    assert summary.separatedFeatures == ["a_a0", "a_a00"]
    expected = smf.glm(stage.getFormula(), rows[30:], family=family).fit(tol=1e-12)
    found = summary.coefficientTable.loc[["(Intercept)", "a_a2", "a_a3", "x"]]
    assert_allclose(found.estimate, expected.params, atol=1e-4)
    if found.stdError.notna().any():
        assert_allclose(found.stdError, expected.bse, rtol=1e-3)
        p = expected.wald_test_terms(scalar=True).table.pvalue["a"]
        assert_allclose([summary.termTests.pValue["a"], summary.waldTest("a").pValue], p, rtol=1e-3)
        assert summary.contrast({"a_a2": 1, "a_a1": -1}).estimate == found.estimate["a_a2"]


@pytest.mark.filterwarnings("ignore::pipeline_stages.FitWarning")
def test_a_cell_without_events_is_the_only_one_blamed_whatever_the_references(df):
    df = df.withColumn("claims", F.expr("if(a = 'a1' AND b = 'b1', 0, claims)"))
    stage = GLM(formula="claims ~ a * b", family="poisson", unseenLevels="average")
    first, other = stage.fit(df), stage.setReferenceLevels({"a": "a3", "b": "b2"}).fit(df)
    assert first.summary.separatedFeatures == other.summary.separatedFeatures == ["a_a1:b_b1"]
    assert_allclose(first.summary.termTests, other.summary.termTests, rtol=1e-4, equal_nan=False)
    assert 1 < first.predict({"a": "new", "b": "b1"}) < 3


def test_the_advised_penalty_holds_a_separated_level_and_hardly_moves_the_rest(spark):
    rows = ROWS.assign(claims=ROWS.claims * (ROWS.a != "a3") * (ROWS.row % 9 == 0))
    df, stage = table(spark, rows), GLM(formula="claims ~ x + a", family="poisson")
    with pytest.warns(ps.FitWarning, match="regParam=") as said:
        free = stage.fit(df).summary.coefficientTable.loc["x"]
    advised = float(re.search(r"regParam=([\d.e-]*\d)", str(said.pop(ps.FitWarning).message))[1])
    held = stage.setRegParam(advised).fit(df).coefficients[0]
    # The mode under a unit normal prior on each level, and on the standardised slope.
    x = np.c_[np.ones(len(rows)), rows.x, pd.get_dummies(rows.a)].astype(float)
    precisions, b = np.r_[0, rows.x.var(), 1, 1, 1], np.zeros(5)
    for _ in range(30):
        means = np.exp(x @ b)
        gradient = x.T @ (means - rows.claims) + precisions * b
        b -= np.linalg.solve(x.T * means @ x + np.diag(precisions), gradient)
    assert held == pytest.approx(b[1], rel=0.01)
    assert abs(held - free.estimate) < free.stdError / 2


@pytest.mark.parametrize("stage", [Logit(), GLM(family="poisson")], ids=["logistic", "poisson"])
def test_an_unseen_level_scores_at_the_overall_rate_beside_separated_ones(spark, stage):
    region = np.arange(1000) // 100
    rows = pd.DataFrame(
        {"region": [f"r{k}" for k in region], "y": (region < 4) * (np.arange(1000) % 2)}
    )
    with pytest.warns(ps.FitWarning, match="no proper estimate"):
        model = stage.setParams(formula="y ~ region", unseenLevels="average").fit(
            table(spark, rows)
        )
    new = spark.sql("SELECT 'new' AS region").selectExpr(model.toSQL())
    assert new.first()[0] == pytest.approx(rows.y.mean(), rel=1e-4)


def test_evaluate_and_marginal_effects_average_unseen_levels(df):
    stage = GLM(formula="claims ~ x + a + b", family="poisson", unseenLevels="average")
    model = stage.fit(df.where("a < 'a3'"))
    means, effects = predictions(model, df), model.marginalEffects(df)
    assert model.evaluate(df).deviance == pytest.approx(
        sm.families.Poisson().deviance(ROWS.claims, means)
    )
    at = [predictions(model, df.withColumn("b", F.lit(level))).mean() for level in ("b1", "b2")]
    assert_allclose(
        effects.estimate[["x", "b_b2"]], [model.coefficients[0] * means.mean(), at[1] - at[0]]
    )
    seen = df.where("a < 'a3'")
    assert_allclose(
        model.marginalEffects(seen), model.setUnseenLevels("error").marginalEffects(seen)
    )


@pytest.mark.filterwarnings("ignore::pipeline_stages.FitWarning")
def test_a_cell_without_rows_is_an_unseen_level(df, tmp_path):
    df, is_cell = df.withColumn("all", F.lit(1)), "a = 'a3' AND b = 'b2'"
    train, new, stage = df.where(f"NOT ({is_cell})"), df.where(is_cell), Linear(formula="y ~ a * b")
    stage.fit(train).save(str(tmp_path / "m"))
    model, groups = ps.LinearModel.load(str(tmp_path / "m")), grouped(stage, "all").fit(train)
    for scorer in model, groups, stage.copy().setRegParam(0.1).fit(train):
        with pytest.raises(Exception, match=r"'a', 'b' have 'a3' and 'b2'.*together.*unseenLevels"):
            scorer.transform(new).collect()
    with pytest.raises(ValueError, match="together"):
        groups.modelFor(1).predict(new.first())
    assert new.selectExpr(model.toSQL()).first()[0] is None
    assert_allclose(predictions(model.update(new), df), smf.ols("y ~ a * b", ROWS).fit().predict())

    # The average is the additive fit of the other cells, whichever levels are the references.
    cells = train.groupBy("a", "b").agg(F.avg("y").alias("y"), F.count("*").alias("n")).toPandas()
    weights = cells.groupby("a").n.transform("sum") * cells.groupby("b").n.transform("sum")
    additive = smf.wls("y ~ a + b", cells, weights=weights).fit().predict(new.toPandas())
    other = stage.setReferenceLevels({"a": "a3", "b": "b2"}).fit(train)
    for scorer in model, groups, other:
        row = scorer.setParams(unseenLevels="average", lowerCol="low").transform(new).first()
        assert (row.prediction, row.low) == (pytest.approx(additive[0]), None)


def test_a_column_whose_coefficients_are_zero_may_be_null(df):
    stage = Linear(formula="y ~ x + t + b", regParam=0.7, elasticNetParam=1.0)
    model, gaps = (
        stage.fit(df),
        df.selectExpr("row", "x", "double(NULL) t", "string(NULL) b", "1 one"),
    )
    assert not model.coefficients[1:].any()
    assert_allclose(predictions(model, gaps), model.intercept + model.coefficients[0] * ROWS.x)
    assert model.predict(gaps.first()) == pytest.approx(gaps.selectExpr(model.toSQL()).first()[0])
    groups = grouped(stage.setFormula("y ~ x + t"), "one").fit(df.withColumn("one", F.lit(1)))
    assert_allclose(predictions(groups, gaps), predictions(model, gaps))


@pytest.mark.parametrize("use", ["C(at)", "1 | at", "group"])
def test_timestamps_are_the_same_levels_in_any_time_zone(spark, df, use):
    # Berlin's clocks show two of these hours alike.
    df = df.withColumn("at", F.timestamp_seconds(1729983600 + 3600 * (F.col("row") % 4)))
    stage = (
        grouped(Linear(formula="y ~ 1"), "at") if use == "group" else Linear(formula=f"y ~ {use}")
    )
    with setting(spark, "spark.sql.session.timeZone", "Europe/Berlin"):
        model = stage.fit(df)
    means = ROWS.groupby(ROWS.row % 4).y.transform("mean")
    with setting(spark, "spark.sql.session.timeZone", "Asia/Tokyo"):
        assert_allclose(predictions(model, df), means)
    row = df.where("row = 1").first()
    assert (model.modelFor(row.at) if use == "group" else model).predict(row) == pytest.approx(
        means[1]
    )


@pytest.mark.parametrize(
    ("fitted", "scored", "is_refused"),
    [
        ("date_from_unix_date(k)", "timestamp(key)", True),
        ("timestamp_seconds(k)", "date(key)", True),
        ("timestamp_seconds(k)", "CAST(key AS timestamp_ntz)", True),
        ("concat(repeat('0', k), '1')", "int(key)", True),
        ("float(k / 10)", "double(key)", True),
        ("16777216 + k", "float(key)", True),
        ("date_from_unix_date(k)", "string(key)", False),
        ("k", "double(key)", False),
        ("CAST(k / 10 AS decimal(9, 3))", "double(key)", False),
        ("get(array('a', 'A', 'b'), k)", "collate(key, 'UTF8_LCASE')", False),
        ("unhex(concat('F', k))", "key", False),
        ("CAST(12345678901234567 + k AS decimal(20, 2))", "bigint(key)", False),
        ("CAST(12345678901234567.5 + k AS decimal(20, 2))", "CAST(key AS decimal(30, 4))", False),
    ],
)
def test_a_level_or_a_key_in_another_type_matches_or_is_refused(df, fitted, scored, is_refused):
    df = df.selectExpr("row", "y", "int(row % 3) AS k").withColumn("key", F.expr(fitted))
    other = df.withColumn("key", F.expr(scored))
    for stage in Linear(formula="y ~ C(key)"), grouped(Linear(formula="y ~ 1"), "key"):
        model = stage.setUnseenLevels("average").fit(df)
        if is_refused:
            with pytest.raises(TypeError, match=r"'key'.* in the fit"):
                model.transform(other)
        else:
            assert_allclose(
                predictions(model, other), ROWS.groupby(ROWS.row % 3).y.transform("mean")
            )


@pytest.mark.parametrize(
    ("fitted", "scored"), [("k / 10", "float"), ("9007199254740993 + k", "double")]
)
def test_floats_that_cannot_hold_a_level_are_refused(df, fitted, scored):
    df = df.selectExpr("y", "row % 3 AS k").withColumn("key", F.expr(fitted))
    model = Linear(formula="y ~ C(key)", unseenLevels="average").fit(df)
    with pytest.raises(TypeError, match="cannot hold its level"):
        model.transform(df.withColumn("key", F.col("key").cast(scored)))


@pytest.mark.parametrize("kind", ["CHAR(4)", "STRING COLLATE UTF8_LCASE"])
def test_text_compares_as_in_spark_and_padding_makes_no_new_level(spark, df, kind):
    name = f"codes_{kind[:4]}"
    spark.sql(f"CREATE TABLE {name} (row LONG, code {kind}, y DOUBLE) USING parquet")
    plain = df.selectExpr("row", "decode(a, 'a1', 'é', 'a2', 'É', 'abcd') AS code", "y")
    plain.write.insertInto(name)
    codes, is_match = spark.table(name), ROWS.a == "a1" if "CHAR" in kind else ROWS.a != "a3"
    model = Linear(formula='y ~ I(code == "é")').fit(codes)
    assert_allclose(predictions(model, codes), ROWS.groupby(is_match).y.transform("mean"))
    model = Linear(formula="y ~ code").fit(codes)
    assert_allclose(predictions(model, plain), ROWS.groupby("a").y.transform("mean"))


def test_numbers_as_text_and_an_id_in_an_update_are_named(df):
    df = df.selectExpr("*", "string(round(x, 1)) AS price")
    with pytest.warns(ps.FitWarning, match="'price' spells numbers"):
        Linear(formula="y ~ price").fit(df)
    model = Linear(formula="y ~ C(price)").fit(df)
    with pytest.warns(ps.FitWarning, match="'price' has 60 new levels in 60 new rows"):
        model.update(df.limit(60).withColumn("price", F.expr("concat('id', row)")))


def test_a_structs_field_is_a_column(df):
    nested = df.select("row", F.struct("y", "t", F.struct("x", "a").alias("in ner")).alias("s"))
    model = Linear(formula="s.y ~ `s.in ner.x` + `s.in ner.a`", weightCol="s.t").fit(nested)
    expected = smf.wls("y ~ x + a", ROWS, weights=ROWS.t).fit()
    assert_allclose(predictions(model, nested), expected.fittedvalues)
    assert model.predict(nested.first()) == pytest.approx(expected.fittedvalues[0])
    assert model.evaluate(nested).r2 == pytest.approx(expected.rsquared)


def test_a_search_that_chooses_no_penalty_gives_the_plain_table(df):
    model = ps.NormalEquationRegressionCV(formula="y ~ x + a", regParams=[0.0, 9.0]).fit(df)
    expected = Linear(formula="y ~ x + a").fit(df).summary.coefficientTable
    pd.testing.assert_frame_equal(model.summary.coefficientTable, expected)
