"""Running tasks as a Spark job, and reading their results."""

import re
import uuid
import warnings
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import pyarrow as pa
from pyspark.errors import PySparkException
from pyspark.sql import DataFrame

from . import streams
from .shipping import shipped

# PySpark would repeat this in every pass, about conversions that our Arrow batches never meet.
warnings.filterwarnings("ignore", "PySpark does not yet fully support pandas", FutureWarning)

MISSING_MODULE = re.compile(
    r"No module named '(numpy|scipy|pandas|pyarrow)'|(Pandas|PyArrow) >= \S+ must be"
)


def mapped(frame: DataFrame, task: Callable[..., Iterator[pa.RecordBatch]]) -> DataFrame:
    function = shipped(task)
    function.job = uuid.uuid4()  # type: ignore[attr-defined]  # Spark shares the caches of equal plans
    return frame.mapInArrow(function, streams.SCHEMA)


def collected(results: DataFrame, in_parts: int = 0) -> list[Any]:
    """The bytes of all results, in the order of their tasks, as pieces.

    The JVM holds several copies of what it collects, so a huge result should come `in_parts`.
    """
    try:
        rows = _rows(results, in_parts)
        return [data for _, data in sorted(rows, key=lambda row: row[0])]
    except PySparkException as error:
        if match := MISSING_MODULE.search(str(error)):
            raise RuntimeError(
                f"The executors' Python lacks {(match[1] or match[2]).lower()}. Install numpy, "
                "scipy, pandas and pyarrow there, or set PYSPARK_PYTHON to a Python that has them."
            ) from None
        raise


def _rows(results: DataFrame, in_parts: int) -> Iterable[tuple[Any, ...]]:
    if in_parts:
        return results.repartition(in_parts).toLocalIterator()
    positions, data = results.toArrow().columns
    return zip(positions.to_pylist(), (piece.as_buffer() for piece in data), strict=True)
