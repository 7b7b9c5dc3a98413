"""Raw tables: formulas, categories and text labels, against statsmodels' own formulas."""

import duckdb
import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose
from pyspark.ml.evaluation import BinaryClassificationEvaluator, RegressionEvaluator
from pyspark.ml.tuning import CrossValidator
from pyspark.sql import functions as F
from support import ROOT, STAGES, estimates, table, values

import pipeline_stages as ps

pytestmark = pytest.mark.contract
Linear, Logit = ps.NormalEquationRegression, ps.DivideAndConquerLogisticRegression
FLIGHTS = (
    pd.read_parquet(ROOT / "examples/data/flights.parquet").dropna()[::150].reset_index(drop=True)
)
FLIGHTS["late"] = np.where(FLIGHTS.arr_delay > -10, "Yes", "No")  # the majority
FLIGHTS["row"] = FLIGHTS.index
ODD = ["it's", 'a "b"', "back\\slash", "", "a:b", "${env:HOME}", "高", "<b>", ",", " "]


@pytest.fixture(scope="module")
def flights(spark):
    return table(spark, FLIGHTS).localCheckpoint()


def in_order(scored, name):
    return values(scored.orderBy("row"), name)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    ("formula", "theirs", "partitions"),
    [
        (
            "dep_delay + log(distance) + carrier * origin",
            "dep_delay + np.log(distance) + carrier * origin",
            64,
        ),
        ("origin / hour + C(month) + I(hour^2)", "origin / hour + C(month) + I(hour**2)", 1),
        ("0 + origin + origin:I(hour > 12) + I(dep_delay / distance)", None, 3),
    ],
)
def test_fits_and_predictions_are_statsmodels(flights, formula, theirs, partitions):
    model = Linear(formula=f"arr_delay ~ {formula}").fit(flights.repartition(partitions, "carrier"))
    expected = smf.ols(f"arr_delay ~ {theirs or formula}", FLIGHTS).fit()
    assert_allclose(
        in_order(model.transform(flights), "prediction"), expected.fittedvalues, atol=1e-7
    )
    assert model.summary.degreesOfFreedom == expected.df_resid
    own = model.summary.coefficientTable
    for name, term in {
        "dep_delay": "dep_delay",
        "month_7": "C(month)[T.7]",
        "origin_LGA:hour": "origin[LGA]:hour",
        "origin_EWR": "origin[EWR]",
    }.items():
        if term in expected.params:
            assert_allclose(
                own.loc[name][:2], [expected.params[term], expected.bse[term]], rtol=1e-8
            )
    assert model.predict(FLIGHTS.iloc[5].to_dict()) == pytest.approx(expected.fittedvalues[5])


def test_a_text_label_is_sorted_named_and_predicted_and_evaluators_need_no_params(flights):
    model = Logit(formula="late ~ hour + origin", referenceLevels={"origin": "LGA"}).fit(flights)
    expected = smf.logit(
        "I(1 * (late == 'Yes')) ~ hour + C(origin, Treatment('LGA'))", FLIGHTS
    ).fit(disp=0)
    assert_allclose(estimates(model), expected.params.iloc[[0, 3, 1, 2]], atol=1e-5)
    assert "Class 0 is 'No', 1 is 'Yes'.\nReference levels: origin 'LGA'." in str(model.summary)
    assert model.summary.waldTest("origin").df == 2
    scored = model.transform(flights, {model.threshold: 0.65})
    assert BinaryClassificationEvaluator().evaluate(scored) == pytest.approx(
        model.summary.areaUnderROC
    )
    assert {tuple(row) for row in scored.select("prediction", "predictedLabel").collect()} == {
        (0, "No"),
        (1, "Yes"),
    }
    assert "label" not in model.transform(flights.drop("late")).columns
    flipped = Logit(
        formula="late ~ hour + origin", referenceLevels={"origin": "LGA", "late": "Yes"}
    )
    assert_allclose(estimates(flipped.fit(flights)), -estimates(model), atol=1e-5)


@pytest.mark.parametrize("stage", STAGES)
def test_every_stage_takes_text_among_its_features_and_an_offset(flights, stage):
    rows = flights.selectExpr("*", "double(late = 'Yes') AS label", "hour / 10 AS shift")
    rows = rows.withColumns({name: (F.col("origin") == name) for name in ("EWR", "JFK", "LGA")})
    dummies = ["EWR", "JFK", "LGA"][stage is not ps.NormalEquationRegressionCV :]
    # A penalty would standardise the plain columns, and not the category's indicators.
    params = {"offsetCol": "shift", "standardization": stage is not ps.NormalEquationRegressionCV}
    by_hand = stage(featuresCols=[*dummies, "distance"], **params).fit(rows)
    assert_allclose(
        estimates(stage(featuresCols=["origin", "distance"], **params).fit(rows)),
        estimates(by_hand),
        atol=1e-5,
    )
    is_linear = not hasattr(by_hand, "numClasses")
    expected = (
        smf.ols("I(label - shift) ~ origin + distance", rows.toPandas()).fit()
        if is_linear
        else None
    )
    if stage is ps.NormalEquationRegressionCV:
        return
    if not is_linear:
        expected = smf.logit(
            "label ~ origin + distance", rows.toPandas(), offset=FLIGHTS.hour / 10
        ).fit(disp=0)
    assert_allclose(estimates(by_hand), expected.params, atol=1e-4)


def test_unseen_and_null_levels(spark, flights):
    model = Linear(formula="arr_delay ~ carrier + origin:hour").fit(flights)
    rows = [("??", "JFK", 9), ("UA", "??", 9), (None, "JFK", 9), ("??", "JFK", None)]
    new = spark.createDataFrame(rows, "carrier string, origin string, hour int")
    with pytest.raises(Exception, match=r"'carrier' has the level '\?\?'.*unseenLevels"):
        model.transform(new.where("carrier = '??' AND hour = 9")).collect()
    with pytest.raises(TypeError, match="'origin' is int, but was text"):
        model.transform(new.withColumn("origin", F.lit(1)))
    assert model.setHandleInvalid("skip").transform(new.where("hour IS NULL")).collect() == []

    def mean_over(name, row):
        return np.mean([model.predict(row | {name: level}) for level in FLIGHTS[name]])

    known = {"carrier": "UA", "origin": "JFK", "hour": 9}
    expected = [mean_over("carrier", known), mean_over("origin", known), np.nan, np.nan]
    model.setParams(unseenLevels="average", handleInvalid="keep")
    assert_allclose(values(model.transform(new), "prediction").astype(float), expected)
    assert model.predict(new.first()) == pytest.approx(expected[0])


@pytest.mark.parametrize(
    ("stage", "output"),
    [
        (Linear(unseenLevels="average"), "prediction"),
        (Logit(regParam=0.01), "probability"),
        (ps.GeneralizedLinearRegression(family="binomial", link="probit"), "prediction"),
    ],
    ids=["linear", "logistic", "probit"],
)
def test_odd_names_and_levels_stay_text_in_sql_duckdb_and_saved_models(
    spark, stage, output, tmp_path
):
    random, name = np.random.default_rng(0), "it's a `b`.${c}"
    rows = pd.DataFrame(
        {
            name: random.choice(ODD + list("uvwxyz"), 900),
            "x.1": random.uniform(1, 2, 900),
            "n": random.choice([1998, 2.5], 900),
        }
    )
    rows["y"], rows["row"] = 1.0 * (random.random(900) < 0.5), rows.index
    formula = "y ~ `it's a ``b``.${c}` + log(x.1) * C(n) + I(x.1 > 1.5) + offset(x.1 / 9)"
    stage.setParams(formula=formula, handleInvalid="keep").fit(table(spark, rows)).save(
        str(tmp_path / "m")
    )
    model = stage._model_class.load(str(tmp_path / "m"))
    assert {f"{name}_高", "n_1998"} <= set(model.summary.coefficientTable.index)
    assert "_&lt;b&gt;" in model.summary._repr_html_()

    rows.loc[0, name], rows.loc[1, "x.1"], rows.loc[2, "x.1"], rows.loc[3, "n"] = (
        None,
        -1,
        np.inf,
        np.nan,
    )
    rows.loc[4, name] = "unseen"
    is_refused = (rows.row == 4) & (model.getUnseenLevels() == "error")
    scored = (
        in_order(model.transform(table(spark, rows[~is_refused])), output)
        if output == "prediction"
        else None
    )
    if scored is None:
        collected = model.transform(table(spark, rows[~is_refused])).orderBy("row").collect()
        scored = [row.probability and row.probability[1] for row in collected]
    expected = np.full(900, np.nan)
    expected[~is_refused] = np.array(scored, float)
    assert np.isnan(expected).sum() == 4 + is_refused.sum()
    assert expected[9] == pytest.approx(
        getattr(model, "predictProbability", lambda r: [0, model.predict(r)])(
            rows.iloc[9].to_dict()
        )[1],
        rel=1e-12,
    )
    in_spark = in_order(table(spark, rows).withColumn("p", F.expr(model.toSQL())), "p")
    in_duckdb = (
        duckdb.from_df(rows)
        .query("t", f"SELECT {model.toSQL('duckdb')} FROM t ORDER BY row")
        .fetchall()
    )
    assert_allclose(np.array([in_spark, np.ravel(in_duckdb)], float), [expected] * 2, rtol=1e-12)


def test_many_text_classes_score_in_sql_and_in_a_stream(spark, flights, tmp_path):
    model = Logit(formula="origin ~ carrier + distance", regParam=0.01).fit(flights)
    flights.write.parquet(str(tmp_path / "in"))
    stream = model.transform(spark.readStream.schema(flights.schema).parquet(str(tmp_path / "in")))
    writer = stream.writeStream.trigger(availableNow=True)
    writer.start(str(tmp_path / "out"), checkpointLocation=str(tmp_path / "at")).awaitTermination()
    scored = (
        spark.read.parquet(str(tmp_path / "out"))
        .withColumn("by_sql", F.expr(model.toSQL()))
        .collect()
    )
    assert [row.prediction for row in scored] == [row.by_sql for row in scored]
    assert all(
        model.predict(row) == ["EWR", "JFK", "LGA"].index(row.predictedLabel) for row in scored[:50]
    )


def test_the_mean_alone_and_every_other_column_fit(flights):
    assert Linear(formula="arr_delay ~ 1").fit(flights).intercept == pytest.approx(
        FLIGHTS.arr_delay.mean()
    )
    model = Linear(formula="arr_delay ~ . - row", weightCol="hour").fit(
        flights.drop("carrier", "late")
    )
    assert model.summary.termTests.index.tolist() == ["month", "origin", "distance", "dep_delay"]


def test_a_tuner_names_unseen_levels_as_the_way_past_a_fold_that_lacks_one(flights):
    stage = Linear(formula="arr_delay ~ dep_delay + carrier")
    rows = flights.withColumn("carrier", F.expr("if(row = 0, 'rare', origin)"))
    grid = [{stage.regParam: penalty} for penalty in (0, 1e3)]
    search = CrossValidator(
        estimator=stage,
        estimatorParamMaps=grid,
        evaluator=RegressionEvaluator(),
        numFolds=2,
        seed=0,
    )
    with pytest.raises(Exception, match="unseenLevels"):
        search.fit(rows)
    stage.setUnseenLevels("average")
    assert search.fit(rows).bestModel.getRegParam() == 0


@pytest.mark.parametrize(
    ("rows", "count"), [(30_000, "about 30,000 levels"), (900, "900 levels in 900 rows")]
)
def test_an_id_is_refused_by_name_and_count(spark, rows, count):
    with pytest.raises(ValueError, match=f"'user' has {count}"):
        Linear(formula="id ~ user").fit(spark.range(rows).selectExpr("id", "string(id) AS user"))


def test_rows_that_are_skipped_bring_no_level_and_bad_expressions_are_named(flights):
    rows = flights.withColumn("origin", F.expr("if(dep_delay > 0, origin, 'early')"))
    stage = Linear(formula="arr_delay ~ log(dep_delay) + origin")
    with pytest.raises(
        ValueError, match=r"Expression 'log\(dep_delay\)' is null, NaN or infinite in"
    ):
        stage.fit(rows)
    summary = stage.setHandleInvalid("skip").fit(rows).summary
    assert summary.referenceLevels == {"origin": "EWR"}
    assert summary.predictions.count() == summary.numInstances == (FLIGHTS.dep_delay > 0).sum()


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("terms", ["a:b + b + a - a:b", ". - f - a + a", "b:f + a + b"])
def test_coefficients_keep_their_names_however_the_terms_are_ordered(spark, terms):
    rows = spark.range(50).selectExpr("sin(id) AS a", "cos(3 * id) AS b", "'only' AS f")
    rows = rows.selectExpr("*", "2 * a + 100 * b AS y")
    model = Linear(formula=f"y ~ {terms}").fit(rows)
    assert_allclose(model.summary.coefficientTable["estimate"][["a", "b"]], [2, 100])
    assert_allclose(values(model.transform(rows), "prediction"), values(rows, "y"), atol=1e-9)


def test_a_factor_of_one_level_is_named(flights):
    with pytest.warns(ps.FitWarning, match="one level of 'origin'"):
        Linear(formula="arr_delay ~ origin + hour").fit(flights.where("origin = 'JFK'"))


@pytest.mark.parametrize(("policy", "rows"), [("skip", 40), ("keep", 50)])
def test_rows_without_a_response_have_no_influence(spark, policy, rows):
    df = spark.range(50).selectExpr("sin(id) AS x", "if(id < 40, cos(id), NULL) AS y")
    influence = Linear(formula="y ~ x", handleInvalid=policy).fit(df).influence(df)
    assert influence.count() == rows
    assert influence.agg(F.sum("leverage")).first()[0] == pytest.approx(2)


def test_predict_and_transform_agree_outside_a_links_domain(spark):
    df = spark.range(1, 30).selectExpr("id AS x", "pow(id + 2, 2) + id % 3 AS y")
    model = ps.GeneralizedLinearRegression(formula="y ~ x", family="poisson", link="sqrt").fit(df)
    far = model.transform(spark.sql("SELECT -9 AS x")).first().prediction
    assert model.predict({"x": -9}) == pytest.approx(far) and far > 0
