"""What a session runs on, as far as it will say."""

import os
import re
import weakref
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass

import pyarrow as pa
from pyspark.errors import PySparkException
from pyspark.sql import SparkSession


def setting(spark: SparkSession, name: str) -> str:
    """Empty if it is not set, or if the platform keeps it to itself."""
    try:
        return spark.conf.get(name, None) or ""
    except PySparkException:
        return ""


def is_on(spark: SparkSession, name: str) -> bool:
    return setting(spark, name).lower() == "true"


def may_write_files(spark: SparkSession, storage_level: str) -> bool:
    """Whether rows may lie in files of ours, which are not encrypted as Spark's own can be."""
    return "DISK" in storage_level and not is_on(spark, "spark.io.encryption.enabled")


def on_a_worker(spark: SparkSession, look: Callable[[], str]) -> str:
    def run(one_row: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        return (pa.record_batch([[look()]], ["answer"]) for _ in one_row)

    return str(spark.range(0, 1, 1, 1).mapInArrow(run, "answer string").collect()[0][0])


@dataclass(frozen=True)
class LocalMachine:
    """The one machine of a session in local mode."""

    cores: int
    scratch: str  # Spark's local directory

    @staticmethod
    def of(spark: SparkSession) -> LocalMachine | None:
        if spark not in _machines:
            _machines[spark] = _look(spark)
        return _machines[spark]


_machines = weakref.WeakKeyDictionary[SparkSession, LocalMachine | None]()


def _look(spark: SparkSession) -> LocalMachine | None:
    master = re.fullmatch(r"local(?:\[(\d+|\*).*\])?", setting(spark, "spark.master"))
    if not master:
        return None

    def look() -> str:
        return f"{os.process_cpu_count()},{os.environ.get('SPARK_LOCAL_DIRS', '')}"

    found, scratch, *_ = on_a_worker(spark, look).split(",")
    cores = int(found if master[1] == "*" else master[1] or 1)
    return LocalMachine(cores, scratch)
