"""The suite again, in processes of their own, on other kinds of session."""

import sys

import pytest
from support import ROOT

pytestmark = pytest.mark.deployment
PYTEST = "-m", "pytest", "-q", "-n", "2", "-p", "no:cacheprovider"
CONTRACT = *PYTEST, "-m", "contract and not slow"
# The tests of all that builds SQL, where ANSI mode matters.
SQL = (
    "tests/test_input.py",
    "tests/test_split.py",
    "tests/spark/test_scoring.py",
    "tests/test_formulas.py",
)


def test_contract_on_spark_connect(run):
    assert " passed" in run(sys.executable, *CONTRACT, "--connect", "-n", "0")


WIDEST_INTERVALS = """
from pyspark.sql import SparkSession
import pipeline_stages as ps

spark = SparkSession.builder.remote("local[2]").config("spark.driver.memory", "3g").getOrCreate()
df = spark.range(20_000).selectExpr("concat('g', id % 4990) g", "cos(id) x", "sin(id * id) y")
model = ps.NormalEquationRegression(formula="y ~ x + g", lowerCol="low").fit(df)
print(model.transform(df.limit(9)).where("low < prediction").count())
"""


def test_intervals_of_the_widest_model_fit_in_a_message_of_spark_connect(run):
    assert run(sys.executable, "-c", WIDEST_INTERVALS).split()[-1] == "9"


def test_sql_with_ansi_off(run):
    assert " passed" in run(sys.executable, *PYTEST, *SQL, "--ansi=false")


def test_the_package_imports_under_the_connect_client_alone(run, environment):
    others = "scipy", "threadpoolctl", "tqdm"
    python = environment("client", "pyspark-client", *others)
    script = "from pipeline_stages import *; import importlib.util as u; print(u.find_spec('py4j'))"
    assert run(python, "-c", script, PYTHONPATH=str(ROOT)) == "None\n"
