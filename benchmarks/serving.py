"""Times `Scorer` and `toSQL`, and prints the table of serving in docs/performance.md."""

import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path

import data
from pyspark.sql import functions as F
from race import K, M, Race
from session import start
from sklearn.compose import make_column_transformer
from sklearn.linear_model import Ridge
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder
from speed import run

import pipeline_stages as ps

NUMBERS, TEXTS = [f"x{j}" for j in range(6)], [f"t{j}" for j in range(6)]
START_SPARK = """import pyspark.ml
from pyspark.sql import SparkSession
SparkSession.builder.getOrCreate()"""


def in_a_process(code):
    return partial(subprocess.run, [sys.executable, "-c", code], check=True, capture_output=True)


def races(frames):
    table = data.raw(M, len(NUMBERS), (3, 7, 12, 28, 50, 200))
    path, rows = str(frames.folder / "model"), table.select(NUMBERS + TEXTS).to_pandas()
    ps.LinearRegression(featuresCols=NUMBERS + TEXTS, labelCol="gaussian").fit(
        frames.read(table)
    ).save(path)
    encoder = make_column_transformer((OneHotEncoder(), TEXTS), remainder="passthrough")
    rival = make_pipeline(encoder, Ridge()).fit(
        rows[: 100 * K], table["gaussian"][: 100 * K].to_numpy()
    )
    scorer, one = ps.Scorer.load(path), rows[:1]

    def repeated(predict, row):
        return lambda: [predict(row) for _ in range(K)]

    load = f"from pipeline_stages import Scorer; Scorer.load({path!r})"
    yield (
        "Import and load, against starting Spark",
        Race(in_a_process(load), [in_a_process(START_SPARK)]),
    )
    theirs = repeated(rival.predict, one)
    yield (
        "1,000 rows one by one, as dicts",
        Race(repeated(scorer.predict, one.iloc[0].to_dict()), [theirs]),
    )
    yield "1,000 rows one by one, as frames", Race(repeated(scorer.predict, one), [theirs])
    yield "1M rows", Race(partial(scorer.predict, rows), [partial(rival.predict, rows)])

    wide = frames.read(data.raw(M, 2, (3000,)))
    model = ps.LinearRegression(formula="gaussian ~ x0 + x1 + t0", regParam=0.01).fit(wide)
    yield (
        "`toSQL` in Spark against `transform`, 1M rows and 3,000 levels",
        Race(
            lambda: wide.agg(F.sum(F.expr(model.toSQL()))).first(),
            [lambda: model.transform(wide).agg(F.sum("prediction")).first()],
        ),
    )


if __name__ == "__main__":
    print("| Job | Rival, s | Ours, s | Ratio |\n|---|--:|--:|--:|")
    with tempfile.TemporaryDirectory() as folder:
        for name, race in races(data.Frames(start("4g"), Path(folder), 4)):
            theirs, ours, _ = run(race, repeats=3)
            print(f"| {name} | {theirs:.2f} | {ours:.3f} | {theirs / ours:.1f} |")
