"""The package as users install it, away from the checkout."""

import re
import shutil
import subprocess
import sys

import pytest
from support import ROOT

pytestmark = pytest.mark.deployment
LOAD_WITH_MLFLOW = """
import sys
import mlflow
from pyspark.sql import SparkSession

spark = SparkSession.builder.getOrCreate()
model = mlflow.spark.load_model(sys.argv[1])
flight = spark.createDataFrame([(30.0, 1000.0)], ["dep_delay", "distance"])
print(model.transform(flight).first().prediction)
print(model.stages[-1].summary.numInstances)
"""


def blocks(page):
    text = (ROOT / page).read_text().replace('"examples/', f'"{ROOT}/examples/')
    return re.findall(r"```python\n(.*?)```(?:\s*```text\n(.*?)```)?", text, re.S)


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_an_installed_copy_runs_the_demo_and_the_readme(run, environment, tmp_path, source):
    subprocess.run(["git", "clone", "--quiet", ROOT, tmp_path / "clone"], check=True)
    # In the form that the manual gives for MLflow.
    target = f"git+{(tmp_path / 'clone').as_uri()}#egg=pipeline-stages"
    if source == "wheel":
        run(sys.executable, "-m", "pip", "wheel", "--no-deps", "./clone", cwd=tmp_path)
        target = next(tmp_path.glob("*.whl"))
    python = environment("installed", target)
    run(python, "-m", "pip", "install", "--force-reinstall", "--no-deps", target)
    shutil.move(tmp_path / "clone/examples", tmp_path)
    shutil.rmtree(tmp_path / "clone")
    assert "RMSE  17." in run(python, "examples/flights.py", cwd=tmp_path)
    code, output = blocks("README.md")[0]
    assert run(python, "-c", code, cwd=tmp_path) == output
    assert list(python.parents[1].glob("lib/*/site-packages/pipeline_stages/py.typed"))


def test_a_pipeline_logged_with_mlflow_predicts_in_a_new_process(run, environment, tmp_path):
    python = environment("installed", "mlflow-skinny>=3.19", "sqlalchemy", "alembic", ROOT)
    settings = {"cwd": tmp_path, "MLFLOW_DISABLE_TELEMETRY": "true", "DO_NOT_TRACK": "true"}
    (recipe,) = (code for code, _ in blocks("docs/deployment.md") if "import mlflow" in code)
    # As files: under `python -c`, PySpark exits when MLflow looks for Connect and grpc is missing.
    (tmp_path / "log.py").write_text(recipe + "print(logged.model_uri)")
    (tmp_path / "load.py").write_text(LOAD_WITH_MLFLOW)
    uri = run(python, "log.py", **settings).split()[-1]
    prediction, rows = run(python, "load.py", uri, **settings).split()[-2:]
    assert 20 < float(prediction) < 30 and rows == "327346"
