"""The driver's tables and bytes as Parquet folders, on any file system that Spark has."""

import contextlib
import functools
import os
import re
from collections.abc import Callable, Iterable, Iterator
from urllib.parse import unquote, urlparse

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from pyspark.sql import DataFrame, SparkSession

from ..groups.lasting import checkpointed

TYPES = {"int64": "long", "double": "double", "string": "string", "binary": "binary"}
FILE_BYTES, PIECE_BYTES = 2**24, 2**20  # so that no large table ever sits whole in the JVM
PIECES = "piece long, bytes binary"


class Broken(OSError):
    """Files were read, and do not hold what was written."""


def as_written(path: str) -> str:
    """For reading, where Hadoop would take these signs for a pattern. It does not in writing."""
    return re.sub(r"[][{}*?\\]", r"\\\g<0>", path)


def schema_of(table: pa.Table) -> str:
    return ", ".join(f"`{field.name}` {TYPES[str(field.type)]}" for field in table.schema)


def as_frames(spark: SparkSession, table: pa.Table) -> Iterator[DataFrame]:
    """A frame for each file.

    A worker makes it, since the JVM would keep a local one on its heap.
    """
    step = max(1, len(table) * FILE_BYTES // max(table.nbytes, 1))
    for start in range(0, len(table), step):
        sink = pa.BufferOutputStream()
        with pa.ipc.new_stream(sink, table.schema) as writer:
            writer.write_table(table.slice(start, step), max(1, step * PIECE_BYTES // FILE_BYTES))

        def emit(
            one_row: Iterable[pa.RecordBatch], data: bytes = sink.getvalue().to_pybytes()
        ) -> Iterator[pa.RecordBatch]:
            for _ in one_row:
                yield from pa.ipc.open_stream(data)

        yield spark.range(0, 1, 1, 1).mapInArrow(emit, schema_of(table))


def write_table(spark: SparkSession, path: str, table: pa.Table | DataFrame) -> None:
    for frame in as_frames(spark, table) if isinstance(table, pa.Table) else [table]:
        frame.write.parquet(path, mode="append")


def read_frame(spark: SparkSession, path: str, rows: int) -> DataFrame:
    """A copy on the executors, which outlasts the folder."""
    frame = checkpointed(spark.read.parquet(as_written(path)))
    if (found := frame.count()) != rows:
        raise Broken(f"{path} has {found:,} of its {rows:,} rows.")
    return frame


def in_pieces(payload: bytes) -> pa.Table:
    bounds = np.append(np.arange(0, len(payload), PIECE_BYTES), len(payload)).astype(np.int32)
    pieces = pa.Array.from_buffers(
        pa.binary(), len(bounds) - 1, [None, pa.py_buffer(bounds), pa.py_buffer(payload)]
    )
    return pa.table({"piece": np.arange(len(pieces)), "bytes": pieces})


def table_reader(
    spark: SparkSession, path: str, schema: str, rows: int, step: int
) -> Callable[[], pa.Table]:
    """A function that gives the table, whatever has since become of the folder.

    Its first column numbers the rows. Files on this machine are only mapped into memory now, which
    keeps them readable after they are deleted. Others are fetched at once, `step` rows at a time.
    """
    pattern = as_written(path)
    frame = spark.read.schema(schema).parquet(pattern, pattern)  # one missing path logs a trace
    urls, number = (
        [urlparse(name) for name in set(frame.inputFiles())],
        schema.split()[0].strip("`"),
    )
    if all(url.scheme == "file" and os.path.isfile(unquote(url.path)) for url in urls):
        mapped = [pa.memory_map(unquote(url.path)).read_buffer() for url in urls]
        with _decoding():
            files = [pq.ParquetFile(pa.BufferReader(buffer)) for buffer in mapped]
        found = sum(file.metadata.num_rows for file in files)
        parts = [_decoding()(file.read) for file in files]
    else:
        frame = spark.read.schema(schema).parquet(pattern)
        fetched = [
            frame.where(f"{number} >= {at} AND {number} < {at + step}").toArrow()
            for at in range(0, rows, step)
        ]
        found, parts = (
            sum(map(len, fetched)),
            [functools.partial(pa.table, part) for part in fetched],
        )
    if found != rows:
        raise Broken(f"{path} has {found:,} of its {rows:,} rows.")
    return lambda: pa.concat_tables([part() for part in parts], promote_options="default").sort_by(
        number
    )


@contextlib.contextmanager
def _decoding() -> Iterator[None]:
    """Of bytes that are already in memory, where any failure is theirs."""
    try:
        yield
    except (pa.ArrowInvalid, OSError) as error:
        raise Broken(str(error)) from error
