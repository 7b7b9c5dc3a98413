import io
import logging
import sys
import threading
import time
from pathlib import Path

import numpy as np
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose
from pyspark.errors import AnalysisException
from pyspark.sql import functions as F
from support import estimates, frame, problem, table, values, with_ones

from pipeline_stages import (
    DivideAndConquerLogisticRegression,
    GradientDescentLogisticRegression,
    GradientDescentRegression,
    NormalEquationRegression,
    train_validation_split,
)
from pipeline_stages.spark import session
from pipeline_stages.spark.passes import arrangement, driver, progress, stores
from pipeline_stages.spark.passes.worker import Reduction
from pipeline_stages.spark.plans import PhysicalPlan
from pipeline_stages.spark.session import LocalMachine


def cached(spark):
    """At any time, Spark's cleaner may remove what an earlier test has left."""
    return set(spark.sparkContext._jsc.getPersistentRDDs().keySet())


def changing(spark):
    """Rows that are drawn anew each time that they are read."""
    noise = F.expr("double(reflect('java.lang.Math', 'random'))")
    return spark.range(0, 2000, 1, 3).select(noise.alias("x"), (F.col("id") % 2).alias("label"))


def test_the_bits_do_not_depend_on_which_task_reads_a_partition(spark):
    df = frame(spark, *problem(3000), partitions=12)
    before = estimates(NormalEquationRegression().fit(df))
    df.cache().count()  # Spark now groups the partitions by where they are cached
    assert estimates(NormalEquationRegression().fit(df)).tolist() == before.tolist()
    assert df.storageLevel.useMemory
    df.unpersist()


@pytest.mark.parametrize("cores", [1, 2, 5])
def test_the_driver_merges_in_the_blocks_order_on_any_number_of_cores(cores):
    blocks = [lambda at=at: time.sleep(at % 3 / 500) or [at] for at in range(12)]
    merged = driver.reduce_on_threads(blocks, Reduction(list, list.__add__), cores, lambda: None)
    assert merged == list(range(12))


def test_what_reaches_the_driver_does_not_grow_with_the_partitions(spark, distributed, caplog):
    features = F.array(*[F.randn(j) for j in range(300)]).alias("features")
    with caplog.at_level(logging.INFO, "pipeline_stages"):
        NormalEquationRegression().fit(
            spark.range(0, 3000, 1, 60).select(features, F.rand(0).alias("label"))
        )
    assert caplog.records[0].args[3] < 2 * 2**22 < 60 * 8 * 300**2


def test_a_source_that_changes_is_read_once_and_nothing_stays_cached(spark, distributed):
    before = cached(spark)
    model = DivideAndConquerLogisticRegression(featuresCols=["x"]).fit(changing(spark))
    assert model.summary.converged and model.summary.numPasses > 1
    assert cached(spark) <= before


@pytest.fixture
def our_files(spark):
    scratch = Path(LocalMachine.of(spark).scratch)
    return lambda: list(scratch.glob("pipeline_stages-*/*"))


@pytest.mark.contract
def test_on_one_machine_later_passes_need_no_job_and_leave_no_file(spark, our_files, caplog):
    with caplog.at_level(logging.INFO, "pipeline_stages"):
        DivideAndConquerLogisticRegression().fit(frame(spark, *problem(classes=3), partitions=5))
    assert {record.args[3] for record in caplog.records[1:]} == {0}
    assert not our_files()


@pytest.mark.parametrize(("level", "files"), [("DISK_ONLY", 3), ("MEMORY_ONLY", 0), ("NONE", 0)])
def test_only_a_level_with_disk_writes_files_and_an_interrupted_fit_leaves_none(
    spark, our_files, monkeypatch, level, files
):
    def fail(*_):
        assert len(our_files()) == files
        raise KeyboardInterrupt

    monkeypatch.setattr(stores, "reduce_on_threads", fail)
    stage, before = (
        DivideAndConquerLogisticRegression(intermediateStorageLevel=level),
        cached(spark),
    )
    with pytest.raises(KeyboardInterrupt):
        stage.fit(frame(spark, *problem(classes=2), partitions=3))
    assert not our_files() and cached(spark) <= before


def test_workers_whose_disk_the_driver_cannot_reach_use_sparks_cache(spark, monkeypatch):
    monkeypatch.setitem(session._machines, spark, LocalMachine(2, "/on/another/machine"))
    monkeypatch.delattr(stores.FolderStore, "__init__")
    model = DivideAndConquerLogisticRegression(featuresCols=["x"]).fit(changing(spark))
    assert model.summary.converged and model.summary.numPasses > 1


def test_cancelling_the_job_group_stops_the_drivers_passes(spark, monkeypatch):
    monkeypatch.setattr(driver, "UNWATCHED_SECONDS", 0)
    df, context = frame(spark, *problem(classes=2)), spark.sparkContext
    endless = GradientDescentLogisticRegression(optimizer="plain", stepSize=1e-9, maxIter=200_000)
    done = threading.Event()

    def cancel(objective):
        if not done.is_set() and context.statusTracker().getActiveJobsIds():
            context.cancelJobGroup("fit")
            done.set()

    monkeypatch.setattr(progress.Progress, "report", lambda self, objective: cancel(objective))
    context.setJobGroup("fit", "")
    try:
        with pytest.raises(Exception, match="cancelled"):
            endless.fit(df)
    finally:
        context.setLocalProperty("spark.jobGroup.id", None)


def test_a_platform_that_refuses_settings_and_caching_is_told_what_to_set(
    spark, distributed, monkeypatch
):
    def refuse(*_):
        raise AnalysisException("[CONFIG_NOT_AVAILABLE]")

    x, y = problem(classes=2)
    df, stage, get = frame(spark, x, y), DivideAndConquerLogisticRegression(), type(spark.conf).get
    ours = lambda: "pipeline_stages" in sys._getframe(2).f_globals["__name__"]  # noqa: E731
    monkeypatch.setattr(type(spark.conf), "get", lambda *given: refuse() if ours() else get(*given))
    monkeypatch.setattr(type(df), "persist", refuse)
    monkeypatch.setattr(session, "_machines", {})
    with pytest.raises(RuntimeError, match='intermediateStorageLevel="NONE"'):
        stage.fit(df)
    model = stage.setIntermediateStorageLevel("NONE").fit(df)
    assert_allclose(estimates(model), sm.Logit(y, with_ones(x)).fit(disp=0).params, rtol=1e-6)
    assert sum(model.transform(side).count() for side in train_validation_split(df)) == 400


def test_partitions_share_a_task_only_where_that_changes_nothing(spark):
    rows = spark.range(0, 1000, 1, 50).selectExpr("id", "sin(id) AS x")
    other = rows.selectExpr("id", "x AS z").hint("shuffle_hash")
    noisy = rows.withColumn("z", F.udf(float, "double")(F.rand(1)))
    safe = [rows, rows.select("id").localCheckpoint().dropna(), noisy.repartition(20)]
    unsafe = [rows.where("id < 20"), rows.join(other, "id"), noisy]
    assert [PhysicalPlan.of(df).may_coalesce for df in safe + unsafe] == [True] * 3 + [False] * 3


def test_a_udf_over_rand_gives_the_fit_the_rows_that_collect_sees(spark):
    df = spark.range(0, 400, 1, 5).select("id", F.udf(float, "double")(F.rand(1)).alias("label"))
    expected = np.polyfit(values(df, "id"), values(df, "label"), 1)[::-1]
    assert_allclose(estimates(NormalEquationRegression(featuresCols=["id"]).fit(df)), expected)


def test_a_clusters_pass_has_the_datas_own_tasks_and_no_shuffle(spark, distributed, monkeypatch):
    monkeypatch.setattr(arrangement.LocalMachine, "of", lambda spark: None)
    df, context = frame(spark, *problem(), partitions=2).localCheckpoint(), spark.sparkContext
    context.setJobGroup("tasks", "")
    passes = NormalEquationRegression(covarianceType="robust").fit(df).summary.numPasses
    context.setLocalProperty("spark.jobGroup.id", None)
    tracker = context.statusTracker()
    stages = [
        at for job in tracker.getJobIdsForGroup("tasks") for at in tracker.getJobInfo(job).stageIds
    ]
    assert len(stages) <= passes + 1  # one more fills the cache
    assert {tracker.getStageInfo(at).numTasks for at in stages} == {2}


@pytest.mark.contract
def test_dealt_blocks_follow_from_the_values_and_spread_equal_rows(spark):
    df = table(spark, {"x": np.arange(2000) % 3, "label": np.arange(2000) % 2})
    stage = DivideAndConquerLogisticRegression(featuresCols=["x"], numBlocks=4)
    first, again = (stage.fit(rows).summary.blocks for rows in (df, df.repartition(5).orderBy("x")))
    assert first.equals(again) and first["rows"].between(420, 580).all()


def test_a_refusal_in_a_later_pass_is_a_short_error(spark, distributed):
    df = table(spark, {"g": ["a", "b"] * 50, "x": [1e200, 1.0] * 50, "y": np.arange(100.0)})
    with pytest.raises(ValueError, match=r"^Some values are too large.*them\.$"):
        NormalEquationRegression(formula="y ~ g + x").fit(df)


def test_rows_that_change_between_passes_are_refused(spark, distributed):
    stage = DivideAndConquerLogisticRegression(featuresCols=["x"], intermediateStorageLevel="NONE")
    with pytest.raises(ValueError, match="Write the data out first"):
        stage.fit(changing(spark))


def test_nothing_stays_cached_after_a_failure(spark, distributed):
    before = cached(spark)
    stage = GradientDescentRegression(gradientSource="passes", optimizer="plain", stepSize=1e3)
    with pytest.raises(ValueError, match="diverges"):
        stage.fit(frame(spark, *problem()))
    assert cached(spark) <= before


def test_num_passes_counts_the_scans_of_the_source(spark, distributed):
    reads = spark.sparkContext.accumulator(0)

    def count(batches):
        for batch in batches:
            reads.add(len(batch))
            yield batch

    x, y = problem()
    df = frame(spark, np.column_stack([x[:, 0], 2 * x[:, 0]]), y).drop("features")
    df = df.mapInArrow(count, df.schema)
    assert NormalEquationRegression(featuresCols=["x0"]).fit(df).summary.numPasses == 1
    assert reads.value == 400
    with pytest.warns(UserWarning, match="Dropped 'x1'"):
        model = NormalEquationRegression(featuresCols=["x0", "x1"]).fit(df)
    assert reads.value == 400 * (1 + model.summary.numPasses)


@pytest.mark.parametrize("terminal", [True, False])
def test_a_long_fit_shows_a_bar_on_a_terminal_alone_and_logs_each_pass(
    spark, monkeypatch, caplog, terminal
):
    class Screen(io.StringIO):
        def isatty(self):
            return terminal

    monkeypatch.setattr(sys, "stderr", Screen())
    monkeypatch.setattr(progress, "QUIET_SECONDS", 1e-3)
    monkeypatch.setattr(progress, "REDRAW_SECONDS", 0)
    with caplog.at_level(logging.INFO, "pipeline_stages"):
        model = DivideAndConquerLogisticRegression().fit(frame(spark, *problem(classes=2)))
    assert ("pass 2, objective so far 0." in sys.stderr.getvalue()) == terminal
    assert len(caplog.records) == model.summary.numPasses
