import os
import subprocess
import sys

import pytest
from support import ROOT


@pytest.fixture(scope="session")
def run():
    """Runs `python` as if its virtual environment were active, and gives the output."""

    def run(python, *arguments, cwd=ROOT, **variables):
        path = f"{os.path.dirname(python)}{os.pathsep}{os.environ['PATH']}"
        inherited = {
            k: v for k, v in os.environ.items() if not k.startswith(("SPARK_HOME", "PYTEST"))
        }
        env = inherited | {"PATH": path, "PYSPARK_PYTHON": str(python)} | variables
        command = [str(part) for part in (python, *arguments)]
        done = subprocess.run(
            command, cwd=cwd, env=env, capture_output=True, text=True, timeout=1500
        )
        assert done.returncode == 0, done.stdout[-6000:] + done.stderr[-3000:]
        return done.stdout

    return run


@pytest.fixture(scope="session")
def environment(run):
    """The Python of a virtual environment with some requirements. It is kept for the next run."""

    def environment(name, *requirements):
        folder = ROOT / ".venv" / name
        run(sys.executable, "-m", "venv", folder)
        run(folder / "bin/python", "-m", "pip", "install", "--quiet", "--upgrade", *requirements)
        return folder / "bin/python"

    return environment
