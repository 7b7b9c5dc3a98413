"""The suite again, in processes of their own, on other kinds and versions of Spark."""

import sys
import tomllib

import pyspark
import pytest
from support import ROOT

pytestmark = pytest.mark.deployment
PYTEST = "-m", "pytest", "-q", "-n", "2", "-p", "no:cacheprovider"
CONTRACT = *PYTEST, "-m", "contract"
# The tests of all that builds SQL, where ANSI mode matters.
SQL = (
    "tests/test_input.py",
    "tests/test_split.py",
    "tests/engine/test_scoring.py",
    "tests/test_formulas.py",
)

SAVE_OR_LOAD = """
import sys
from pyspark.ml import Pipeline, PipelineModel
from pyspark.sql import SparkSession
import pipeline_stages as ps

df = SparkSession.builder.getOrCreate().range(60).selectExpr("id AS x", "id % 3 AS label")
stages = [
    ps.NormalEquationRegression(featuresCols=["x"], predictionCol="number"),
    ps.DivideAndConquerLogisticRegression(featuresCols=["x"]),
]
action, path = sys.argv[1:]
model = Pipeline(stages=stages).fit(df) if action == "save" else PipelineModel.load(path)
if action == "save":
    model.save(path)
print(*(stage.summary for stage in model.stages), model.transform(df).first())
"""


def test_contract_on_spark_connect(run):
    assert " passed" in run(sys.executable, *CONTRACT, "--connect", "-n", "0")


def test_sql_with_ansi_off(run):
    assert " passed" in run(sys.executable, *PYTEST, *SQL, "--ansi=false")


def test_suite_on_spark_35(run, spark_35):
    assert " passed" in run(spark_35, *PYTEST, "-m", "not deployment")


def test_the_lowest_declared_versions_with_ansi_on(run, environment):
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    declared = project["dependencies"] + [
        *project["optional-dependencies"]["plot"],
        *project["optional-dependencies"]["sql"],
    ]
    pins = [requirement.replace(">=", "==") for requirement in declared]
    python = environment("lowest", *pins, "--editable", f"{ROOT}[test]")
    others = "tests/numerics", "tests/engine/test_batches.py", "tests/test_persistence.py"
    assert " passed" in run(python, *PYTEST, *SQL, *others, "tests/reporting", "--ansi=true")


def test_a_model_saved_under_one_version_loads_under_the_other(run, spark_35, tmp_path):
    for at, (saver, loader) in enumerate([(sys.executable, spark_35), (spark_35, sys.executable)]):
        saved = run(saver, "-c", SAVE_OR_LOAD, "save", tmp_path / str(at))
        assert run(loader, "-c", SAVE_OR_LOAD, "load", tmp_path / str(at)) == saved


FIT_ON_OTHER_NUMPY = """
import numpy as np
from pyspark.sql import SparkSession
import pipeline_stages as ps

ps.engine.scoring.vectors.MAX_SQL_TERMS, ps.engine.scoring.vectors.COMPILES_LOOPS = 0, (99, 0)
df = SparkSession.builder.getOrCreate().range(0, 900, 1, 3).selectExpr(
    "array(sin(id), cos(id)) AS v", "string(id % 3) AS t", "id % 2 AS g", "int(id % 7 < 3) AS y"
)
for level in "MEMORY_AND_DISK", "MEMORY_ONLY":
    stage = ps.DivideAndConquerLogisticRegression(formula="y ~ v + t")
    model = stage.setIntermediateStorageLevel(level).fit(df).setLowerCol("low")
    print(np.round([*model.coefficients, model.transform(df).first().low], 8).tolist())
print(ps.GroupedEstimator(estimator=stage, groupCols=["g"]).fit(df).coefficientTable.count())
"""


def test_the_driver_and_the_workers_may_have_numpy_1_and_2(run, environment):
    wanted = (
        "numpy==1.26.4",
        f"pyspark=={pyspark.__version__}",
        "pandas<3",
        "pyarrow<21",
        "-e",
        ROOT,
    )
    old, new = environment("numpy1", *wanted), sys.executable
    outputs = {
        run(driver, "-c", FIT_ON_OTHER_NUMPY, PYSPARK_PYTHON=str(workers))
        for driver, workers in [(new, new), (old, new), (new, old)]
    }
    assert len(outputs) == 1


def test_the_package_imports_under_the_connect_client_alone(run, environment):
    others = "formulaic", "scipy", "threadpoolctl", "tqdm"
    python = environment("client", "pyspark-client", *others)
    script = "import importlib.util as u, pipeline_stages; print(u.find_spec('py4j'))"
    assert run(python, "-c", script, PYTHONPATH=str(ROOT)) == "None\n"
