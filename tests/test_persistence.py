import copy
import json
import pickle
import shutil
import tempfile

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from pyspark.ml import Pipeline, PipelineModel
from pyspark.ml.feature import VectorAssembler
from pyspark.ml.linalg import Matrices
from support import ROOT, STAGES, estimates, frame, problem, setting, values

import pipeline_stages
from pipeline_stages import (
    DivideAndConquerLogisticRegression,
    LinearModel,
    LogisticModel,
    NormalEquationRegression,
)
from pipeline_stages.model.saved import folder as saved_folder
from pipeline_stages.spark.saving import files, tables

pytestmark = pytest.mark.contract
RELEASED = ROOT / "tests" / "saved_models"


@pytest.fixture(scope="module")
def models(spark):
    return [NormalEquationRegression().fit(frame(spark, *problem(seed=seed))) for seed in (0, 1)]


@pytest.mark.parametrize("stage", STAGES)
def test_estimators_and_models_come_back_whole(spark, stage, tmp_path):
    df, path = frame(spark, *problem(classes=2)), str(tmp_path / "stage")
    estimator = stage(predictionCol="guess", maxIter=77)
    estimator.save(path)
    assert stage.load(path).extractParamMap() == estimator.extractParamMap()
    model = estimator.fit(df)
    model.write().overwrite().save(path)
    loaded = type(model).load(path)
    assert (loaded.uid, loaded.extractParamMap()) == (estimator.uid, model.extractParamMap())
    assert estimates(loaded).tolist() == estimates(model).tolist()
    assert str(loaded.summary) == str(model.summary)
    assert loaded.summary.objectiveHistory == model.summary.objectiveHistory
    with pytest.raises(RuntimeError, match=r"model\.evaluate"):
        _ = loaded.summary.predictions


def test_pipelines_save_and_load(spark, tmp_path):
    df = frame(spark, *problem()).drop("features")
    pipeline = Pipeline(
        stages=[VectorAssembler(inputCols=["x0"], outputCol="features"), NormalEquationRegression()]
    )
    pipeline.save(str(tmp_path / "pipeline"))
    model = Pipeline.load(str(tmp_path / "pipeline")).fit(df)
    model.save(str(tmp_path / "model"))
    assert (
        PipelineModel.load(str(tmp_path / "model")).transform(df).collect()
        == model.transform(df).collect()
    )


@pytest.mark.parametrize("folder", sorted(RELEASED.glob("v1/*/")), ids=lambda path: path.name)
def test_models_saved_in_format_1_still_load(spark, folder):
    expected = json.loads(folder.with_suffix(".json").read_text())
    model = (LinearModel if expected["linear"] else LogisticModel).load(str(folder))
    scored = model.transform(spark.createDataFrame(expected["rows"], ["dep_delay", "distance"]))
    assert_allclose(values(scored, expected["output"]), expected["predictions"], rtol=1e-12)
    table = model.summary.coefficientTable
    assert_allclose(table[["estimate", "stdError"]], np.array(expected["table"], float), rtol=1e-12)
    for name, value in expected["figures"].items():
        figure = getattr(model.summary, name)
        assert (len(figure) if name in ("blocks", "cvResults") else figure) == pytest.approx(value)


@pytest.mark.parametrize("folder", sorted(RELEASED.glob("v2/*/")), ids=lambda path: path.name)
def test_models_saved_in_format_2_still_load(spark, folder):
    expected = json.loads(folder.with_suffix(".json").read_text())
    model = getattr(pipeline_stages, expected["class"]).load(str(folder))
    rows = spark.createDataFrame(expected["rows"], expected["columns"])
    scored = model.transform(rows).orderBy("distance")
    assert_allclose(values(scored, expected["output"]), expected["predictions"], rtol=1e-12)
    summary = (model.modelFor("JFK") if expected["class"] == "GroupedModel" else model).summary
    assert summary.coefficientTable.index.get_level_values("term").tolist() == expected["terms"]
    assert_allclose(summary.coefficientTable.iloc[:, :2], expected["table"], rtol=1e-12)
    assert_allclose([summary.deviance, summary.numInstances], expected["figures"], rtol=1e-12)
    if "covariance" in expected:
        assert_allclose(summary.covariance, expected["covariance"], rtol=1e-10)


@pytest.mark.parametrize(
    "damage", ["no folder", "no matrices", "cut matrices", "cut coefficients", "cut metadata"]
)
def test_a_cut_off_folder_gets_a_clear_error(models, tmp_path, damage):
    path = tmp_path / "model"
    models[0].save(str(path))
    if damage.startswith("no"):
        shutil.rmtree(path if damage == "no folder" else path / "matrices")
    else:
        file = next((path / damage.split()[1]).glob("part*"))
        file.write_bytes(file.read_bytes()[:200])
    with pytest.raises(ValueError, match="missing, cut off or damaged"):
        LinearModel.load(str(path))
    models[1].write().overwrite().save(str(path))
    assert LinearModel.load(str(path)).uid == models[1].uid


def test_another_class_a_newer_version_and_any_existing_folder_get_clear_errors(
    models, tmp_path, monkeypatch
):
    path = str(tmp_path / "model")
    models[0].save(path)
    with pytest.raises(ValueError, match="LinearModel, not a LogisticModel"):
        LogisticModel.load(path)
    for existing in path, tmp_path, tempfile.mkdtemp(dir=tmp_path):
        with pytest.raises(FileExistsError, match="overwrite"):
            models[1].save(str(existing))
    with monkeypatch.context() as future:
        future.setattr(files, "FORMAT_VERSION", 99)
        models[0].write().overwrite().save(path)
    with pytest.raises(ValueError, match=r"version 99.*Upgrade"):
        LinearModel.load(path)


def test_a_failed_load_gives_its_cause(spark):
    with pytest.raises(ValueError, match=r"The cause: .*nosuchfs"):
        LinearModel.load("nosuchfs:/model")


def test_saves_that_fail_halfway_leave_what_was_there(models, tmp_path, monkeypatch):
    (old, new), path, write_metadata = models, tmp_path / "model", files.write_metadata

    def fail_for_the_new(spark, folder, line):
        write_metadata(spark, folder, line)
        if new.uid in line:
            raise OSError("disk full")

    def fail_to(save):
        with monkeypatch.context() as broken, pytest.raises(OSError, match="disk full"):
            broken.setattr(files, "write_metadata", fail_for_the_new)
            broken.setattr(
                tables,
                "write_table",
                lambda *given: None if given[1].endswith("model/matrices") else write(*given),
            )
            save(str(path))

    write = tables.write_table
    fail_to(new.save)
    assert not path.exists()
    old.save(str(path))
    for _ in range(2):
        fail_to(new.write().overwrite().save)
        assert estimates(LinearModel.load(str(path))).tolist() == estimates(old).tolist()
    new.write().overwrite().save(str(path))
    assert estimates(LinearModel.load(str(path))).tolist() == estimates(new).tolist()
    assert not (path / "previous").exists()


@pytest.mark.parametrize("on_this_machine", [True, False])
def test_a_loaded_model_stays_whole_when_its_folder_is_overwritten(
    models, tmp_path, monkeypatch, on_this_machine
):
    (old, new), path, opened = models, str(tmp_path / "model"), []
    old.save(path)
    with monkeypatch.context() as watched:
        watched.setattr(tables.os.path, "isfile", lambda _: on_this_machine)
        watched.setattr(saved_folder, "_arrays", opened.append)
        LinearModel.load(path).predict(np.zeros(4))
        loaded = LinearModel.load(path)
    new.write().overwrite().save(path)
    assert not opened and loaded.summary.covariance.equals(old.summary.covariance)


def test_a_model_loads_from_another_file_system_under_large_arrow_types(
    spark, models, tmp_path, monkeypatch
):
    models[0].save(str(tmp_path / "model"))
    monkeypatch.setattr(tables.os.path, "isfile", lambda _: False)
    with setting(spark, "spark.sql.execution.arrow.useLargeVarTypes", True):
        loaded = LinearModel.load(str(tmp_path / "model"))
    assert loaded.summary.covariance.equals(models[0].summary.covariance)


@pytest.mark.slow
def test_a_model_of_4000_coefficients_is_overwritten_in_sparks_default_memory(spark, tmp_path):
    df = spark.range(40_000).selectExpr("concat('level ', id % 4000) AS g", "sin(id) AS y")
    model, path = NormalEquationRegression(formula="y ~ g").fit(df), str(tmp_path / "model")
    for _ in range(2):
        model.write().overwrite().save(path)
    assert estimates(LinearModel.load(path)).tolist() == estimates(model).tolist()


@pytest.mark.parametrize("name", ["run[1]", "alpha=[0.1, 0.5]", "{run1,b}", "run?", "r*", "a\\b"])
def test_a_path_is_no_pattern(models, tmp_path, name):
    (other, model), path = models, tmp_path / name
    other.save(str(tmp_path / "run1"))
    (path / "notes").mkdir(parents=True)
    with pytest.raises(FileExistsError):
        model.save(str(path))
    assert (path / "notes").exists()
    model.write().overwrite().save(str(path))
    assert LinearModel.load(str(path)).uid == model.uid
    assert LinearModel.load(str(tmp_path / "run1")).uid == other.uid


def test_an_overwrite_that_cannot_read_the_old_model_keeps_it(spark, models, tmp_path, monkeypatch):
    def cancelled(*_):
        raise RuntimeError("[SPARK_JOB_CANCELLED] Job 7 cancelled")

    (old, new), path = models, str(tmp_path / "model")
    old.save(path)
    with (
        monkeypatch.context() as broken,
        pytest.raises(ValueError, match=r"Could not read.*cancel"),
    ):
        broken.setattr(type(spark.range(0)), "collect", cancelled)
        new.write().overwrite().save(path)
    assert LinearModel.load(path).uid == old.uid


def test_saved_json_is_strict_and_keeps_what_is_not_finite(spark, tmp_path):
    bound = Matrices.dense(1, 4, [np.inf, 0.1, np.inf, np.inf])
    stage = DivideAndConquerLogisticRegression(upperBoundsOnCoefficients=bound, maxIter=0)
    stage.save(str(tmp_path / "stage"))
    stage.setUpperBoundsOnCoefficients(None).fit(frame(spark, *problem(classes=2))).save(
        str(tmp_path / "model")
    )
    for file in tmp_path.glob("*/metadata/part-*"):
        json.loads(file.read_text(), parse_constant=pytest.fail)
    assert stage.load(str(tmp_path / "stage")).getUpperBoundsOnCoefficients() == bound
    assert "not refined" in str(LogisticModel.load(str(tmp_path / "model")).summary)


def test_summaries_pickle_with_their_inference(models, tmp_path):
    models[0].save(str(tmp_path / "model"))
    for model in models[0], LinearModel.load(str(tmp_path / "model")):
        twin = pickle.loads(pickle.dumps(model.summary))
        assert str(twin) == str(model.summary) and twin.covariance.equals(model.summary.covariance)


def test_any_tool_reads_the_coefficients(models, tmp_path):
    models[0].save(str(tmp_path / "model"))
    saved = pd.read_parquet(tmp_path / "model/coefficients").set_index("term")["estimate"]
    assert saved.to_dict() == models[0].summary.coefficientTable["estimate"].to_dict()


def test_a_weighted_classifier_of_format_1_keeps_its_frequencies(spark, tmp_path):
    shutil.copytree(
        RELEASED / "v1/binomial", tmp_path / "model", ignore=shutil.ignore_patterns("*.crc")
    )
    (file,) = (tmp_path / "model/metadata").glob("part*")
    file.write_text(file.read_text().replace('"paramMap": {', '"paramMap": {"weightCol": "w", '))
    assert LogisticModel.load(str(tmp_path / "model")).getWeightType() == "frequency"


@pytest.mark.parametrize("stage", STAGES)
def test_stages_and_models_pickle_and_copy(spark, stage):
    df = frame(spark, *problem(classes=2))
    estimator = stage(maxIter=77)
    model = estimator.fit(df)
    for twin in copy.deepcopy, lambda own: pickle.loads(pickle.dumps(own)):
        assert twin(estimator).extractParamMap() == estimator.extractParamMap()
        assert str(twin(model).summary) == str(model.summary)
