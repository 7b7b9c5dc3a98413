"""The driver's tables and bytes as Parquet folders, on any file system that Spark has."""

import os
import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from urllib.parse import unquote, urlparse

import pyarrow as pa
from pyspark.sql import DataFrame, SparkSession

from ...model.saved.folder import PIECE_BYTES, Folder, check_rows, mapped_table
from ..groups.lasting import checkpointed

FILE_BYTES, FETCHED_ROWS = 2**24, 2**18  # so that no large table ever sits whole in the JVM
# What Spark says of files that are missing or broken. Any other failure may be the session's.
DAMAGE = re.compile(
    "PATH_NOT_FOUND|CANNOT_READ_FILE_FOOTER|ChecksumException|UNABLE_TO_INFER_SCHEMA|"
    "ParquetDecodingException|can not read class"
)


def as_written(path: str) -> str:
    """For reading, where Hadoop would take these signs for a pattern. It does not in writing."""
    return re.sub(r"[][{}*?\\]", r"\\\g<0>", path)


def sql_type(kind: pa.DataType) -> str:
    if pa.types.is_list(kind):
        return f"array<{sql_type(kind.value_type)}>"
    return {"int64": "long", "int32": "int"}.get(str(kind), str(kind))


def schema_of(table: pa.Table) -> str:
    return ", ".join(f"`{field.name}` {sql_type(field.type)}" for field in table.schema)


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


@dataclass(frozen=True)
class SparkFolder(Folder):
    spark: SparkSession

    def metadata_line(self) -> str:
        # Twice, since for a single path that is missing Spark logs a long trace.
        return str(self.spark.read.text([self._pattern("metadata")] * 2).collect()[0][0])

    def table(self, name: str, schema: str, rows: int) -> Callable[[], pa.Table]:
        """Files that are not on this machine are fetched at once, some rows at a time."""
        reader, pattern = self.spark.read.schema(schema), self._pattern(name)
        urls = [urlparse(file) for file in set(reader.parquet(pattern, pattern).inputFiles())]
        if all(url.scheme == "file" and os.path.isfile(unquote(url.path)) for url in urls):
            return mapped_table([unquote(url.path) for url in urls], rows)
        frame, number = reader.parquet(pattern), schema.split()[0].strip("`")
        step = FILE_BYTES // PIECE_BYTES if number == "piece" else FETCHED_ROWS
        parts = [
            frame.where(f"{number} >= {at} AND {number} < {at + step}").toArrow()
            for at in range(0, rows, step)
        ]
        check_rows(sum(map(len, parts)), rows)
        return lambda: pa.concat_tables(parts).sort_by(number)

    def frame(self, name: str, rows: int) -> DataFrame:
        """A copy on the executors, which outlasts the folder."""
        frame = checkpointed(self.spark.read.parquet(self._pattern(name)))
        check_rows(frame.count(), rows)
        return frame

    def is_damage(self, error: Exception) -> bool:
        return super().is_damage(error) or bool(DAMAGE.search(str(error)))

    def _pattern(self, name: str) -> str:
        return as_written(f"{self.path}/{name}")
