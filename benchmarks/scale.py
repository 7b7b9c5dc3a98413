"""Time, worker memory and driver traffic as the data grow, under Spark's default memory (Linux)."""

import logging
import logging.handlers
import re
import sys
import tempfile
import time
from pathlib import Path

from pyspark.ml.feature import FeatureHasher
from pyspark.sql import functions as F
from session import start

import pipeline_stages as ps


def worker_peak():
    """The largest peak resident memory of a Python worker so far, in MB."""

    def peak(batches):
        import pyarrow

        statuses = (Path(f"/proc/{pid}/status") for pid in _siblings())
        peaks = [int(re.search(r"VmHWM:\s+(\d+)", path.read_text())[1]) for path in statuses]
        yield pyarrow.record_batch([[max(peaks) // 1024]], ["peak"])

    return spark.range(0, 1, 1, 1).mapInArrow(peak, "peak long").first().peak


def _siblings():
    daemon = re.search(r"PPid:\s+(\d+)", Path("/proc/self/status").read_text())[1]
    return Path(f"/proc/{daemon}/task/{daemon}/children").read_text().split()


def report(name, stage, frame, use=False):
    log.flush()
    begin = time.perf_counter()
    model = stage.fit(frame)
    seconds, sent = time.perf_counter() - begin, sum(record.args[3] for record in log.buffer)
    cells = f"{seconds:.1f} | {len(log.buffer) or 1} | {sent / 1e6:.2f} | {worker_peak()}"
    if use:
        model.write().overwrite().save(f"{folder.name}/model")
        loaded = type(model).load(f"{folder.name}/model").setHandleInvalid("keep")
        loaded.transform(frame).agg(F.avg("prediction")).first()
        print(
            f"Saved, loaded and scored {time.perf_counter() - begin - seconds:.0f} s later",
            file=sys.stderr,
        )
    print(f"| {name} | {type(stage).__name__} | {cells} |", flush=True)


def tall(millions):
    names, path = [f"x{j}" for j in range(50)], f"{folder.name}/tall{millions}"
    rows = spark.range(0, millions * 10**6, 1, 4 * millions).selectExpr("randn(99) AS shared")
    rows = rows.selectExpr(*(f"shared + randn({j}) AS x{j}" for j in range(50)))
    rows.selectExpr("*", "rand(77) < 1 / (1 + exp(x0 - x1 / 2)) AS label").write.parquet(path)
    for stage in (ps.NormalEquationRegression, ps.DivideAndConquerLogisticRegression):
        fit, frame = stage(featuresCols=names), spark.read.parquet(path)
        fit.fit(frame.limit(300_000))  # warms up
        report(f"{millions}M x 50, Parquet", fit, frame)


def arrays(rows, width, partitions):
    features = f"transform(sequence(1, {width}), j -> xxhash64(id, j) / 9e18D) AS features"
    frame = spark.range(0, rows, 1, partitions).selectExpr(features)
    return frame.selectExpr("*", "features[0] + randn(1) > 0 AS label")


def wide():
    report(
        "100k x 500, 2,000 partitions", ps.NormalEquationRegression(), arrays(100_000, 500, 2000)
    )
    clustered = arrays(2 * 10**6, 5, 8).withColumn("firm", F.monotonically_increasing_id() % 10**6)
    report("2M x 5, a million clusters", ps.NormalEquationRegression(clusterCol="firm"), clustered)
    fields = [f"string(floor(pow({10 ** (1 + j / 2)}D, rand({j})))) AS c{j}" for j in range(10)]
    rows = spark.range(0, 10**6, 1, 4).selectExpr(*fields)
    hasher = FeatureHasher(inputCols=rows.columns, outputCol="features", numFeatures=2**20)
    hashed = hasher.transform(rows).selectExpr("features", "sin(hash(c3)) + randn(77) > 0 AS label")
    for stage in (ps.GradientDescentRegression, ps.GradientDescentLogisticRegression):
        report("1M rows hashed to 2^20", stage(regParam=0.1), hashed, use=True)


def raw(rows, levels=100):
    numbers = [f"randn({j}) AS x{j}" for j in range(3)]
    columns = [*numbers, f"string(pmod(xxhash64(id), {levels})) AS t", "id % 2 AS half"]
    frame = spark.range(0, rows, 1, 8).selectExpr(*columns)
    return frame.selectExpr("*", "floor(exp(x0 / 2 + sin(hash(t)) / 2 + randn(9) / 2)) AS y")


def features():
    """Each at one size, and at ten times the rows."""
    terms, linear = "y ~ x0 + x1 + x2", ps.NormalEquationRegression
    stages = {
        "100 levels": linear(formula=f"{terms} + t"),
        "Poisson, 100 levels": ps.GeneralizedLinearRegression(
            formula=f"{terms} + t", family="poisson"
        ),
        "two groups": ps.GroupedEstimator(estimator=linear(formula=terms), groupCols=["half"]),
    }
    for name, stage in stages.items():
        stage.fit(raw(10**5))  # warms up
        for millions in (1, 10):
            report(f"{millions}M rows, {name}", stage, raw(millions * 10**6))
    for millions in (1, 10):
        rows = raw(millions * 10**6, millions * 10**5)
        report(
            f"{millions}M rows, {millions * 10**5:,} absorbed levels",
            linear(formula=f"{terms} | t"),
            rows,
            use=True,
        )
    descent = ps.GradientDescentRegression(formula=f"{terms} + t", regParam=1)
    report("4M rows, a million levels", descent, raw(4 * 10**6, 10**6), use=True)


def groups():
    stage = ps.NormalEquationRegression(formula="y ~ x0")
    rows = raw(8 * 10**6).withColumn("store", F.monotonically_increasing_id() % 10**6)
    report(
        "8M rows, a million groups",
        ps.GroupedEstimator(estimator=stage, groupCols=["store"]),
        rows,
        use=True,
    )


def widest():
    report("12k x 5,000", ps.NormalEquationRegression(), arrays(12_000, 5000, 4), use=True)


spark, folder, log = (
    start(),
    tempfile.TemporaryDirectory(),
    logging.handlers.BufferingHandler(10**6),
)
logging.getLogger("pipeline_stages").addHandler(log)
logging.getLogger("pipeline_stages").setLevel(logging.INFO)
parts = {
    "tall": lambda: (tall(1), tall(10)),
    "wide": wide,
    "features": features,
    "groups": groups,
    "widest": widest,
}
print("| Data | Stage | Seconds | Passes | MB to the driver | Worker's peak so far, MB |")
print("|---|---|--:|--:|--:|--:|")
for part in sys.argv[1:] or parts:
    parts[part]()
