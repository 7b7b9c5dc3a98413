"""The code in the manual, the docstrings and the examples runs, and says what is printed there."""

import doctest
import re
import runpy

import pytest
from support import ROOT

import pipeline_stages

EXAMPLES = {
    "average_or_exact": "the average says: Block 0",
    "clicks": "Validation AUC 0.7",
    "downsampled": r"True rate (0\.0\d)\d+\nWithout the offset 0\.[2-9]\d+\nWith the offset \1",
    "experiment": r"(?s)Gain of 'b' over 'a': 0\.[3-7].*arm_b +0\.0",
    "flights": r"NormalEquationRegression +RMSE +(17\.\d\d).*\nGradientDescentRegression +RMSE +\1",
    "insurance": r"(?s)region_city +1\.[45].*Predicted over actual cost: (0\.9|1\.0)",
    "stream": r"3,000 rows, slope 2\.0.*\nAfter the replay: 3,000 rows",
    "assembler": r"NormalEquationRegression +RMSE +(17\.\d+) +\1\n",
    "learning_rates": "stepSize=3 diverges",
    "vectors": r"RowMatrix +\[ 2\. -1\.\] \[3\.0, -1\.0, 6\.0, 0\.0\]",
}
PAGES = [
    page
    for page in (ROOT / "README.md", *ROOT.glob("docs/*.md"))
    if "```python" in page.read_text()
]


@pytest.fixture
def elsewhere(tmp_path, monkeypatch):
    (tmp_path / "examples").symlink_to(ROOT / "examples")
    monkeypatch.chdir(tmp_path)


def test_every_example_is_listed():
    assert {path.stem for path in ROOT.glob("examples/*.py")} == {"local_spark", *EXAMPLES}


@pytest.mark.slow
@pytest.mark.parametrize("name", EXAMPLES)
def test_examples_run(spark, name, elsewhere, monkeypatch, capsys):
    monkeypatch.syspath_prepend(ROOT / "examples")
    monkeypatch.setattr("local_spark.start", lambda: spark)
    runpy.run_path(f"examples/{name}.py", run_name="__main__")
    assert re.search(EXAMPLES[name], capsys.readouterr().out)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_manuals_code_prints_the_text_that_follows_it(
    spark, page, capsys, monkeypatch, tmp_path
):
    monkeypatch.chdir(tmp_path)
    text = (
        page.read_text()
        .replace('"/tmp/', f'"{tmp_path}/')
        .replace('"examples/', f'"{ROOT}/examples/')
    )
    names = {"spark": spark}
    for code, output in re.findall(r"```python\n(.*?)```(?:\s*```text\n(.*?)```)?", text, re.S):
        if "import mlflow" not in code:  # test-all runs that, where MLflow is installed
            exec(code, names)
            assert capsys.readouterr().out == output


@pytest.mark.parametrize("name", sorted(set(pipeline_stages.__all__) - {"FitWarning"}))
def test_docstring_examples(spark, name, tmp_path):
    line = [(0.0, 1.1), (1.0, 2.9), (2.0, 4.9), (3.0, 7.1)]
    exams = [(1.0, 0), (2.0, 0), (3.0, 1), (4.0, 0), (5.0, 1), (6.0, 1)]
    names = {name: getattr(pipeline_stages, name) for name in pipeline_stages.__all__} | {
        "spark": spark,
        "folder": str(tmp_path / "model"),
        "line": spark.createDataFrame(line, ["x", "y"]),
        "exams": spark.createDataFrame(exams, ["hours", "label"]),
    }
    test = doctest.DocTestParser().get_doctest(names[name].__doc__, names, name, None, 0)
    failed, attempted = doctest.DocTestRunner().run(test)
    assert attempted and not failed
