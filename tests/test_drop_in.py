"""The stages in the places where MLlib's stand."""

import re
import runpy
from pathlib import Path

import numpy as np
import pyspark
import pytest
from numpy.testing import assert_allclose
from pyspark.ml import classification, regression
from pyspark.ml.classification import OneVsRest, OneVsRestModel
from pyspark.ml.evaluation import BinaryClassificationEvaluator, RegressionEvaluator
from pyspark.ml.feature import FeatureHasher, RFormula
from pyspark.ml.tuning import CrossValidator, TrainValidationSplit
from support import LOGISTIC, MLLIB_NAMED, STAGES, estimates, frame, problem, table, values

import pipeline_stages as ps

SPARK_HOME = Path(pyspark.__file__).parent
# Figures that each prints, as a pattern. They are those of MLlib's own class, once it converges.
EXAMPLES = {
    "linear_regression_with_elastic_net": r"RMSE: 10\.189",
    "generalized_linear_regression_example": r"Null Deviance: 53229\.365.*Freedom: 490",
    "train_validation_split": r"\|\(10,\[0,1,2,3,4,5,\.\.\.\| *-?\d+\.\d+\| *-?[0-4]\.\d+\|",
    "logistic_regression_with_elastic_net": r"Multinomial intercepts: \[0\.39115\d+,-0\.39115",
    "logistic_regression_summary_example": r"areaUnderROC: 0\.999",
    "multiclass_logistic_regression_with_elastic_net": r"Accuracy: 0\.8",
    "one_vs_rest_example": r"Test Error = 0(\.[01]\d*)?\n",
    "estimator_transformer_param_example": r"prediction=1\.0.*prediction=0\.0.*prediction=1\.0",
    "pipeline_example": r"\(6, spark hadoop spark\) --> prob=\S+ prediction=1\.0",
    "cross_validator": r"text='spark i j k'.*text='apache hadoop', [^\n]*prediction=0\.0",
}


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::pipeline_stages.FitWarning")
@pytest.mark.parametrize("name", EXAMPLES)
def test_sparks_own_examples_run_with_one_import_changed(spark, name, monkeypatch, capsys):
    for stage in MLLIB_NAMED:
        module = "classification" if stage is ps.LogisticRegression else "regression"
        monkeypatch.setattr(f"pyspark.ml.{module}.{stage.__name__}", stage)
    monkeypatch.setattr(type(spark), "stop", lambda self: None)
    # The examples set no seed, and PySpark's default is a hash that differs between processes.
    monkeypatch.setattr("pyspark.ml.param.shared.hash", len, raising=False)
    reader = type(spark.read)
    load = reader.load
    monkeypatch.setattr(reader, "load", lambda self, path: load(self, str(SPARK_HOME / path)))
    runpy.run_path(str(SPARK_HOME / f"examples/src/main/python/ml/{name}.py"), run_name="__main__")
    assert re.search(EXAMPLES[name], capsys.readouterr().out, re.S)


@pytest.mark.contract
@pytest.mark.parametrize("stage", STAGES)
@pytest.mark.parametrize(
    ("tuner", "options"), [(CrossValidator, {"numFolds": 2}), (TrainValidationSplit, {})]
)
def test_tuners_pick_the_better_model_and_save_it(spark, stage, tuner, options, tmp_path):
    df, estimator = frame(spark, *problem(classes=2, signal=3)), stage()
    evaluator = BinaryClassificationEvaluator() if stage in LOGISTIC else RegressionEvaluator()
    grid = [{estimator.featuresCols: names} for names in (["x0"], df.columns[:4])]
    search = tuner(
        estimator=estimator,
        estimatorParamMaps=grid,
        evaluator=evaluator,
        parallelism=2,
        seed=0,
        **options,
    )
    tuned = search.fit(df)
    tuned.save(str(tmp_path / "tuned"))
    loaded = type(tuned).load(str(tmp_path / "tuned"))
    assert estimates(loaded.bestModel).tolist() == estimates(estimator.fit(df, grid[1])).tolist()
    assert loaded.getEstimatorParamMaps() == grid


@pytest.mark.parametrize("label", [0, 1])
def test_a_penalised_fit_of_a_fold_with_one_class_predicts_that_class(spark, label, tmp_path):
    x, _ = problem(20)
    df = frame(spark, x, np.full(20, label))
    with pytest.warns(ps.FitWarning, match=f"'label' is {label} in every row"):
        ps.GradientDescentLogisticRegression(regParam=0.1).fit(df).save(str(tmp_path / "m"))
    model = ps.LogisticModel.load(str(tmp_path / "m"))
    assert values(model.transform(df), "prediction").tolist() == [label] * 20
    assert model.predictProbability(x[0])[label] == 1
    assert "20 rows" in str(model.summary)


@pytest.mark.contract
@pytest.mark.parametrize("stage", LOGISTIC)
def test_one_vs_rest_predicts_the_likeliest_class(spark, stage, tmp_path):
    x, y = problem(classes=3)
    df = frame(spark, x, y, w=np.arange(400) % 2 + 1.0)
    OneVsRest(classifier=stage(), weightCol="w", parallelism=2).fit(df).save(str(tmp_path / "m"))
    model = OneVsRestModel.load(str(tmp_path / "m"))
    margins = np.column_stack([x @ one.coefficients + one.intercept for one in model.models])
    assert values(model.transform(df), "prediction").tolist() == margins.argmax(axis=1).tolist()
    assert model.models[0].getWeightCol() == "w"


@pytest.mark.parametrize("stage", STAGES)
def test_r_formula_names_the_terms(spark, stage):
    x, y = problem(classes=2)
    df = table(spark, {"y": y, "x": x[:, 0], "kind": np.where(x[:, 1] > 0, "high", "low")})
    model = stage().fit(RFormula(formula="y ~ x + kind").fit(df).transform(df))
    assert model.summary.coefficientTable.index.tolist() == ["(Intercept)", "x", "kind_high"]


@pytest.mark.contract
def test_the_native_linear_model_predicts_the_same(spark):
    df = frame(spark, *problem())
    model = ps.NormalEquationRegression(predictionCol="guess").fit(df)
    assert_allclose(
        values(model.toMLlib().transform(df), "guess"), values(model.transform(df), "guess")
    )


@pytest.mark.parametrize("stage", MLLIB_NAMED)
def test_a_stage_under_mllibs_name_takes_all_its_params_and_defaults(spark, stage):
    module = classification if stage is ps.LogisticRegression else regression
    theirs = getattr(module, stage.__name__)()
    ours = stage(**{param.name: value for param, value in theirs.extractParamMap().items()})
    for param in theirs.params:
        suffix = param.name[0].upper() + param.name[1:]
        assert hasattr(ours, f"get{suffix}") and hasattr(ours, f"set{suffix}"), param.name
    model = ours.fit(frame(spark, *problem(classes=2)))
    assert type(model) is getattr(ps, f"{stage.__name__}Model")
    assert all(model.hasParam(param.name) for param in theirs.params)


@pytest.mark.parametrize("stage", [ps.LinearRegression, ps.LogisticRegression])
@pytest.mark.parametrize("features", [{"featuresCol": "features"}, {"formula": "label ~ x + g"}])
def test_past_5000_features_they_fit_by_descent(spark, stage, features):
    rows = spark.range(12_000).selectExpr(
        "sin(id) x", "concat('g', id % 5100) g", "hash(id) & 1 label"
    )
    rows = FeatureHasher(inputCols=["x", "g"], outputCol="features", numFeatures=2**13).transform(
        rows
    )
    named = LOGISTIC[1] if stage is ps.LogisticRegression else ps.GradientDescentRegression
    model, expected = (kind(regParam=0.1, **features).fit(rows) for kind in (stage, named))
    assert model.summary.converged
    assert_allclose(estimates(model), estimates(expected), atol=1e-4)
    with pytest.raises(ValueError, match="Standard errors need fewer features"):
        stage(covarianceType="robust", **features).fit(rows)


def test_linear_regression_takes_hubers_loss_in_a_grid_too(spark):
    df, stage = frame(spark, *problem()), ps.LinearRegression()
    plain, huber = stage.fit(df, [{}, {stage.loss: "huber"}])
    expected = ps.GradientDescentRegression(loss="huber").fit(df)  # which is tested against MLlib's
    assert_allclose(
        [*estimates(huber), huber.scale], [*estimates(expected), expected.scale], atol=1e-3
    )
    assert_allclose(estimates(plain), estimates(regression.LinearRegression().fit(df)), rtol=1e-8)
    with pytest.raises(ValueError, match="clusterCol would be ignored"):
        stage.setParams(loss="huber", clusterCol="x0").fit(df)
