"""Executors in processes of their own: without the package, without SciPy, killed, and composed."""

import contextlib
import os
import re
import shlex
import signal
import socket
import subprocess
import sys
import sysconfig
import time
from pathlib import Path

import pytest
from support import ROOT

pytestmark = pytest.mark.deployment

START = """
import logging, os, shutil, signal
import numpy as np
from pyspark.sql import SparkSession, functions as F
import pipeline_stages as ps
import pipeline_stages.grouped  # and so the modules whose constants are set below

builder = SparkSession.builder.master("local-cluster[2,1,1024]")
spark = builder.config("spark.executorEnv.PYTHONSAFEPATH", "1").getOrCreate()
df = spark.range(0, 600_000, 1, 6).selectExpr("id", "randn(1) AS a", "randn(2) AS b")
df = df.selectExpr("*", "id % 50 AS firm", "rand(3) < 1 / (1 + exp(a - b)) AS label")
params = {"featuresCols": ["a", "b"]}
"""

EVERY_STAGE = """
def worker_has_package(batches):
    import importlib.util, pyarrow
    yield pyarrow.record_batch([[bool(importlib.util.find_spec("pipeline_stages"))]], ["has"])

assert not spark.range(1).mapInArrow(worker_has_package, "has boolean").first().has
ps.spark.passes.stores.DRIVER_BYTES = 2**12
df = df.selectExpr("*", "array(a, b) AS features", "2 * a AS twice")
for stage in (
    ps.NormalEquationRegression(featuresCols=["a", "b", "twice"], clusterCol="firm"),
    ps.NormalEquationRegressionCV(),
    ps.GradientDescentRegression(optimizer="sgd", maxIter=2),
    ps.DivideAndConquerLogisticRegression(firth=True, maxIter=2),
    ps.GradientDescentLogisticRegression(maxIter=2),
    ps.GeneralizedLinearRegression(formula="label ~ a + C(firm)", family="binomial"),
):
    model = stage.fit(df)
    assert model.coefficients[0] < -0.1 and model.summary.numInstances == 600_000
    print(repr(model.evaluate(df)))
ps.spark.scoring.vectors.MAX_SQL_TERMS = 0  # so that a UDF scores the vectors
three = df.withColumn("label", df.id % 3)
assert ps.GradientDescentLogisticRegression(maxIter=1).fit(three).transform(three).first()
grouped = ps.GroupedEstimator(estimator=ps.NormalEquationRegression(**params), groupCols=["firm"])
assert grouped.setLowerCol("low").fit(df).transform(df).where("low < prediction").count() == 600_000
"""

FIND_EXECUTOR = """
def executor_pid(batches):
    import pyarrow
    daemon = open(f"/proc/{os.getppid()}/stat").read()
    yield pyarrow.record_batch([[int(daemon.rsplit(")")[-1].split()[1])]], ["pid"])
"""

KILL = """
class KillAfterPass(logging.Handler):
    def emit(self, record):
        if record.args[1] == number:
            kill()

def kill():
    os.kill(victim, signal.SIGKILL)
    print("killed")

def killing(value):
    # Kills its executor in the middle of a pass over the source, once.
    if value == 599_000 and os.path.exists(armed):
        os.remove(armed)
        daemon = open(f"/proc/{os.getppid()}/stat").read()
        os.kill(int(daemon.rsplit(")")[-1].split()[1]), signal.SIGKILL)
    return True

ps.numerics.inference.sandwich.MAX_CLUSTER_VALUES = 0
armed, number = os.path.abspath("armed"), 0
logging.getLogger("pipeline_stages").addHandler(KillAfterPass())
logging.getLogger("pipeline_stages").setLevel("INFO")
stores = ps.spark.passes.stores
stores.FEW_BYTES = stores.FEW_BYTES_IF_KEPT = 0
rows = df.where(F.pandas_udf(lambda ids: ids.map(killing), "boolean").asNondeterministic()("id"))
Logit = ps.DivideAndConquerLogisticRegression
for stage, at, driver_bytes in (
    (Logit(**params, numBlocks=7, maxIter=0, combine="average"), 0, 2**27),  # in the first pass
    (ps.GradientDescentLogisticRegression(**params), 2, 2**27),  # before one over the cache
    (ps.NormalEquationRegression(**params, clusterCol="firm"), 2, 2**10),  # a sort, and a tree
):
    stores.DRIVER_BYTES, number = driver_bytes, 0
    calm = stage.fit(rows)
    victim, number = spark.range(1).mapInArrow(executor_pid, "pid long").first().pid, at
    assert "CoarseGrainedExecutorBackend" in open(f"/proc/{victim}/cmdline").read()
    if not at:
        open(armed, "x").close()
    hit = stage.fit(rows)
    assert not os.path.exists(armed) and hit.summary.numInstances == 600_000
    tables = [model.summary.coefficientTable.iloc[:, :2] for model in (hit, calm)]
    np.testing.assert_allclose(*tables, rtol=1e-12)
    assert not spark.sparkContext._jsc.getPersistentRDDs()
"""

GROUPS = """
def executors():
    pids = set()
    while len(pids) < 2:
        found = spark.range(0, 8, 1, 8).mapInArrow(executor_pid, "pid long")
        pids = {row.pid for row in found.collect()}
    return list(pids)

stage = ps.GroupedEstimator(estimator=ps.NormalEquationRegression(**params), groupCols=["firm"])
for small_bytes, losses in (2**24, 2), (0, 1):
    ps.spark.groups.lasting.SMALL_BYTES, victims = small_bytes, executors()[:losses]
    model = stage.fit(df)
    model.write().overwrite().save("model")
    models = model, ps.GroupedModel.load("model")
    expected = sorted(model.coefficientTable.collect())
    shutil.rmtree("model")
    for victim in victims:
        os.kill(victim, signal.SIGKILL)
    print(all(sorted(own.coefficientTable.collect()) == expected for own in models))
"""

ENCRYPTED = """
import pathlib, struct, sys
from pyspark.sql import SparkSession
import pipeline_stages as ps
import pipeline_stages.grouped  # and so the modules whose constants are set below

builder = SparkSession.builder.master("local[2]").config("spark.local.dir", "scratch")
spark = builder.config("spark.io.encryption.enabled", sys.argv[1]).getOrCreate()
df = spark.range(0, 900_000, 1, 4)
df = df.selectExpr("if(id % 2 = 0, 12345.678D, 1D) AS x", "id % 3 = 0 AS label")

def look(self, objective):
    files = [path for path in pathlib.Path("scratch").rglob("*") if path.is_file()]
    print(any(struct.pack("d", 12345.678) in path.read_bytes() for path in files))

ps.spark.passes.progress.Progress.report = look
stage = ps.GradientDescentLogisticRegression(featuresCols=["x"])
stage.setIntermediateStorageLevel("DISK_ONLY").fit(df)
"""

LACKING = """
try:
    ps.NormalEquationRegression(**params).fit(df)
except RuntimeError as error:
    print(error)
"""


def worker_python(run, folder, without=None):
    """A Python that has the executors' four dependencies, and not this package."""
    run(sys.executable, "-m", "venv", "--without-pip", folder)
    site = next(folder.glob("lib/*/site-packages"))
    needed = {"numpy", "scipy", "pandas", "pyarrow", "dateutil", "tzdata"} - {without}
    for path in Path(sysconfig.get_path("purelib")).iterdir():
        if re.split(r"[-.]", path.name)[0] in needed:
            (site / path.name).symlink_to(path)
    return str(folder / "bin/python")


def on_cluster(run, tmp_path, script, without=None):
    python = worker_python(run, tmp_path / "workers", without)
    return run(sys.executable, "-c", START + script, cwd=tmp_path, PYSPARK_PYTHON=python)


def test_executors_do_not_need_the_package(run, tmp_path):
    output = on_cluster(run, tmp_path, EVERY_STAGE)
    assert (output.count("RMSE"), output.count("Accuracy"), output.count("Deviance")) == (3, 2, 1)


@pytest.mark.parametrize("module", ["scipy", "pyarrow"])
def test_a_dependency_that_executors_lack_is_named(run, tmp_path, module):
    assert f"executors' Python lacks {module}. Install" in on_cluster(
        run, tmp_path, LACKING, module
    )


@pytest.mark.skipif(sys.platform != "linux", reason="finds the executor through /proc")
def test_losing_an_executor_in_any_kind_of_pass_gives_the_same_fit(run, tmp_path):
    assert on_cluster(run, tmp_path, FIND_EXECUTOR + KILL).count("killed") == 2


@pytest.mark.skipif(sys.platform != "linux", reason="finds the executor through /proc")
def test_a_grouped_model_outlasts_its_executors_and_its_folder(run, tmp_path):
    assert on_cluster(run, tmp_path, FIND_EXECUTOR + GROUPS).split() == ["True", "True"]


@pytest.mark.parametrize("encrypted", ["true", "false"])
def test_no_row_lies_on_disk_in_the_clear_when_spark_encrypts(run, tmp_path, encrypted):
    found = set(run(sys.executable, "-c", ENCRYPTED, encrypted, cwd=tmp_path).split())
    assert found == {str(encrypted == "false")}


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return str(server.getsockname()[1])


def test_the_commands_in_the_compose_file_run_the_demo_on_two_workers(tmp_path):
    import yaml  # only test-all installs it

    services = yaml.safe_load((ROOT / "docker/compose.yaml").read_text())["services"]
    ports = [port for service in services.values() for port in service.get("ports", [])]
    assert ports and all(port.startswith("127.0.0.1:") for port in ports)
    shared = {"MASTER_HOST": "127.0.0.1", "MASTER_PORT": free_port(), "MASTER_UI_PORT": free_port()}
    path = f"{os.path.dirname(sys.executable)}{os.pathsep}{os.environ['PATH']}"
    where = {"cwd": ROOT, "env": os.environ | {"PATH": path, "SPARK_WORKER_DIR": str(tmp_path)}}

    def expand(command, variables):
        text = re.sub(r"(?<!\$)\$\{(\w+):-[^}]*\}", lambda match: variables[match[1]], command)
        return shlex.split(text.replace("$$", "$"))

    with contextlib.ExitStack() as stack:
        for name in ["master", *["worker"] * services["worker"]["deploy"]["replicas"]]:
            service, variables = services[name], shared | {"WORKER_UI_PORT": free_port()}
            daemon = subprocess.Popen(
                expand(service["command"], variables), start_new_session=True, **where
            )
            stack.callback(daemon.wait)
            stack.callback(os.killpg, daemon.pid, signal.SIGKILL)
            check = expand(" ".join(service["healthcheck"]["test"][1:]), variables)
            deadline = time.monotonic() + 90
            while subprocess.run(check, capture_output=True, **where).returncode:
                assert time.monotonic() < deadline, f"the {name} never became healthy"
                time.sleep(1)
        submit = expand(services["cluster-demo"]["command"], shared)
        output = subprocess.check_output(submit, text=True, timeout=600, **where)
    assert re.search(r"GradientDescentRegression +RMSE +17\.", output)
    assert len(list(tmp_path.glob("app-*/*/stderr"))) == 2
