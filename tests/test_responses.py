"""The response in scored rows, as Spark's evaluators meet it."""

import numpy as np
import pytest
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose
from pyspark.ml.evaluation import MulticlassClassificationEvaluator, RegressionEvaluator
from pyspark.sql import functions as F
from support import policies, predictions, table, values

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
    "stage",
    [
        Linear(formula="y ~ x", handleInvalid="skip"),
        Linear(featuresCols=["x"], labelCol="y", handleInvalid="skip"),
        grouped(Linear(formula="y ~ x", handleInvalid="skip"), "b"),
    ],
    ids=["formula", "columns", "groups"],
)
def test_skip_lets_evaluators_past_gaps_and_scores_a_table_without_a_response(df, stage):
    train, validation = ps.train_validation_split(
        df.withColumn("y", F.expr("if(row % 7 = 0, NULL, y)"))
    )
    model = stage.fit(train)
    errors = predictions(model, validation.dropna()) - values(
        validation.dropna().orderBy("row"), "y"
    )
    rmse = RegressionEvaluator(labelCol="y").evaluate(model.transform(validation))
    assert rmse == pytest.approx(np.sqrt(np.mean(errors**2)))
    blanks = (df.withColumn("y", F.expr(blank)) for blank in ("NULL", "double(NULL)", "''"))
    assert [model.transform(rows).count() for rows in (df.drop("y"), *blanks)] == [400] * 4


@pytest.mark.parametrize("blank", ["string(NULL)", "'?'", "NULL", "date(NULL)"])
def test_a_blank_response_of_any_type_stops_no_transform(df, blank):
    scored = Linear(formula="y ~ x").fit(df).transform(df.withColumn("y", F.expr(blank))).collect()
    assert_allclose([row.prediction for row in scored], smf.ols("y ~ x", ROWS).fit().fittedvalues)


def test_a_class_that_the_fit_did_not_see_is_a_miss_is_skipped_or_is_named(df):
    df = df.selectExpr("x", "if(row = 5, 'maybe', if(event = 1, 'yes', 'no')) AS answer")
    model = Logit(formula="answer ~ x").fit(known := df.where("answer != 'maybe'"))
    evaluator, accuracy = (
        MulticlassClassificationEvaluator(metricName="accuracy"),
        model.summary.accuracy,
    )
    assert evaluator.evaluate(model.transform(df)) == pytest.approx(accuracy * known.count() / 400)
    with pytest.raises(ValueError, match="'answer' has the class 'maybe'"):
        _ = model.evaluate(df).accuracy
    assert model.setHandleInvalid("skip").transform(df).count() == 400
    assert model.evaluate(df).accuracy == pytest.approx(accuracy)


def test_another_column_named_label_is_left_as_it_is(df):
    df = df.withColumn("label", F.col("a"))
    model = Linear(formula="y ~ x + label").fit(df)
    with pytest.warns(UserWarning, match="evaluators will read it in place of 'y'"):
        assert values(model.transform(df), "label").tolist() == ROWS.a.tolist()
    assert model.evaluate(df).r2 == pytest.approx(model.summary.r2)
    evaluator = RegressionEvaluator(labelCol="response", metricName="r2")
    scored = model.setLabelCol("response").transform(df)
    assert evaluator.evaluate(scored) == pytest.approx(model.summary.r2)


@pytest.mark.parametrize("response", ["C(label)", "I(label > 1)"])
def test_a_recoded_response_named_label_is_refused_with_a_remedy_that_works(df, response):
    df, stage = df.selectExpr("x", "event + 1 AS label"), Logit(formula=f"{response} ~ x")
    with pytest.raises(ValueError, match='Set labelCol="response"'):
        stage.fit(df)
    model = stage.setLabelCol("response").fit(df)
    evaluator = MulticlassClassificationEvaluator(labelCol="response", metricName="accuracy")
    assert evaluator.evaluate(model.transform(df)) == pytest.approx(model.summary.accuracy)


def test_groups_refuse_a_label_only_if_its_classes_are_recoded(df):
    stage = grouped(Logit(formula="C(label) ~ x"), "b")
    rows = df.selectExpr("x", "b", "event AS label")
    assert stage.fit(rows).transform(rows).count() == 400
    with pytest.raises(ValueError, match="recodes"):
        stage.fit(rows.withColumn("label", rows.label + 1))


def test_a_pandas_frame_gets_the_way_out_everywhere(df):
    model = Linear(formula="y ~ x").fit(df)
    calls = model.transform, model.evaluate, model.update, model.marginalEffects, model.influence
    for call in *calls, ps.train_validation_split, Linear().fit:
        with pytest.raises(TypeError, match="createDataFrame"):
            call(ROWS)
