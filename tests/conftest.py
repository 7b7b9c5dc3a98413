import os
import sys

import pytest
from hypothesis import settings
from pyspark.sql import SparkSession

from pipeline_stages.spark.passes import shipping, stores, training_data

os.environ.setdefault("PYSPARK_PYTHON", sys.executable)
os.environ.setdefault("SPARK_LOCAL_IP", "127.0.0.1")
os.environ.setdefault("MPLBACKEND", "Agg")
settings.register_profile("quick", max_examples=25, derandomize=True, deadline=None, database=None)
settings.load_profile("quick")
JVM_OPTIONS = [
    # Short jobs finish sooner without the optimising compiler. Leaving it out also shrinks the
    # cache of compiled code to 48 MB, which the suite fills, so the usual size is asked for.
    "-XX:TieredStopAtLevel=1 -XX:ReservedCodeCacheSize=240m",
    # MLlib is to use its Java libraries on every machine. With Debian's OpenBLAS, a
    # long-lived JVM can die without a word during its Huber fit.
    *(f"-Ddev.ludovic.netlib.{name}.nativeLib=none" for name in ("blas", "lapack", "arpack")),
]


def pytest_addoption(parser):
    parser.addoption("--master", default="local[2]")
    parser.addoption("--connect", action="store_true", help="run on Spark Connect")
    parser.addoption("--ansi", choices=["true", "false"], default="true")
    parser.addoption("--sweep", type=int, default=60, help="how many seeds each sweep tries")


@pytest.fixture
def seeds(request):
    return range(request.config.getoption("sweep"))


@pytest.fixture(scope="session")
def spark(request, tmp_path_factory):
    option = request.config.getoption
    builder = (
        SparkSession.builder.config("spark.sql.shuffle.partitions", "4")
        .config("spark.sql.ansi.enabled", option("ansi"))
        .config("spark.ui.enabled", "false")
        .config("spark.ui.showConsoleProgress", "false")
        .config("spark.sql.warehouse.dir", str(tmp_path_factory.mktemp("warehouse")))
        # Spark's parser caches every shape of SQL that it meets, and the suite has thousands.
        .config("spark.sql.parser.manageParserCaches", "true")
        .config("spark.sql.parser.parserDfaCacheFlushRatio", "15")
        .config("spark.driver.memory", "3g")
        .config("spark.driver.extraJavaOptions", " ".join(JVM_OPTIONS))
    )
    session = (builder.remote if option("connect") else builder.master)(
        option("master")
    ).getOrCreate()
    yield session
    session.stop()


@pytest.fixture
def distributed(monkeypatch):
    """As large data on a cluster: every pass is a Spark job."""
    monkeypatch.setattr(stores, "FEW_BYTES", 0)
    monkeypatch.setattr(stores, "FEW_BYTES_IF_KEPT", 0)
    monkeypatch.setattr(training_data, "store_for", stores.SparkStore)


@pytest.fixture
def on_workers(monkeypatch):
    """Sets a module's constant, in the code that workers get too."""

    def set_constant(module, name, value):
        monkeypatch.setattr(module, name, value)
        shipping.bundle.cache_clear()

    yield set_constant
    shipping.bundle.cache_clear()
