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
    "tests/engine/test_scoring.py",
    "tests/test_formulas.py",
)


def test_contract_on_spark_connect(run):
    assert " passed" in run(sys.executable, *CONTRACT, "--connect", "-n", "0")


def test_sql_with_ansi_off(run):
    assert " passed" in run(sys.executable, *PYTEST, *SQL, "--ansi=false")


def test_the_package_imports_under_the_connect_client_alone(run, environment):
    others = "formulaic", "scipy", "threadpoolctl", "tqdm"
    python = environment("client", "pyspark-client", *others)
    script = "import importlib.util as u, pipeline_stages; print(u.find_spec('py4j'))"
    assert run(python, "-c", script, PYTHONPATH=str(ROOT)) == "None\n"
