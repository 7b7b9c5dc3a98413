"""A stage's folder: writing it whole or not at all, and reading any released format."""

import contextlib
import hashlib
import io
import re
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from json import JSONDecodeError
from typing import Any

import numpy as np
import pyarrow as pa
from pyspark.errors import AnalysisException
from pyspark.ml.util import MLWriter
from pyspark.sql import SparkSession, is_remote
from pyspark.sql import functions as F
lazy from pyspark.ml.connect.readwrite import RemoteMLWriter

from ...model.saved import strict_json
from ...model.saved.migrations import from_format_1, from_format_2
from ...model.saved.schema import FORMAT_VERSION, Contents
from ...numerics.linalg.matrices import Array
from . import tables

# Of all formats.
FOLDERS = "metadata", "coefficients", "levels", "cells", "groups", "matrices", "data"
# What Spark says of files that are missing or broken. Any other failure may be the session's.
DAMAGE = re.compile(
    "PATH_NOT_FOUND|CANNOT_READ_FILE_FOOTER|ChecksumException|UNABLE_TO_INFER_SCHEMA|"
    "ParquetDecodingException|can not read class"
)
FETCHED_ROWS = 2**18


class Damaged(ValueError):
    """The folder was read, and holds no whole stage."""


class Foreign(ValueError):
    """The folder was read, and holds a stage of another library or of a later format."""


@dataclass(frozen=True)
class Saved:
    metadata: dict[str, Any]  # what Spark's own stages write: class, uid and params
    contents: Contents


def write(spark: SparkSession, path: str, saved: Saved, overwrite: bool) -> None:
    """Spark cannot rename. So a stage that is overwritten is first copied to `previous`."""
    parts, old = _parts(saved), None  # which fails, if at all, before anything is touched
    if _exists(spark, path):
        if not overwrite:
            raise FileExistsError(f"{path} already exists. Use write().overwrite().save(path).")
        with contextlib.suppress(Damaged, Foreign):
            old = _parts(read(spark, path))
        if old is None:
            remove(spark, path)
    if old is None:
        _write_or_remove(spark, path, *parts)
        return
    if not _is_whole(spark, f"{path}/previous") or _is_whole(spark, path):
        remove(spark, f"{path}/previous")
        _write_or_remove(spark, f"{path}/previous", *old)
    for folder in FOLDERS:
        remove(spark, f"{path}/{folder}")
    _write(spark, path, *parts)
    remove(spark, f"{path}/previous")


def read(spark: SparkSession, path: str) -> Saved:
    try:
        return _read(spark, path)
    except Damaged as error:
        with contextlib.suppress(Damaged):
            return _read(spark, f"{path}/previous")
        raise error


def write_metadata(spark: SparkSession, path: str, line: str) -> None:
    spark.range(0, 1, 1, 1).select(F.lit(line)).write.text(f"{path}/metadata")


def remove(spark: SparkSession, path: str) -> None:
    """DataFrames cannot delete, so this is the call by which MLlib's writers overwrite."""
    if is_remote():
        RemoteMLWriter.handleOverwrite(path, True)
    else:
        _EmptyWriter().session(spark).overwrite().save(path)


class _EmptyWriter(MLWriter):
    def saveImpl(self, path: str) -> None:
        """Writes nothing in place of what `save` has removed."""


def _parts(saved: Saved) -> tuple[str, dict[str, Any]]:
    """The line of metadata, and the table or the frame of each folder."""
    contents, checks = saved.contents, {}
    folders = {
        name: own.add_column(0, "position", pa.array(np.arange(len(own))))
        for name, own in contents.tables.items()
    }
    if contents.matrices:
        np.savez(file := io.BytesIO(), **contents.matrices())  # type: ignore[arg-type]
        folders["matrices"] = tables.in_pieces(file.getvalue())
    for name, table in folders.items():
        checks[name] = {
            "rows": len(table),
            "schema": tables.schema_of(table),
            "sha256": _digest(table),
        }
    extra = {"formatVersion": FORMAT_VERSION, "model": contents.description, "folders": checks}
    extra |= {"frames": {name: frame.count() for name, frame in contents.frames.items()}}
    return strict_json.dumps(saved.metadata | extra), folders | contents.frames


def _write(spark: SparkSession, path: str, metadata: str, folders: dict[str, Any]) -> None:
    """In any order, since the metadata say what a whole stage has."""
    with ThreadPoolExecutor() as threads:
        started = [
            threads.submit(tables.write_table, spark, f"{path}/{name}", own)
            for name, own in folders.items()
        ]
        write_metadata(spark, path, metadata)
        for one in started:
            one.result()


def _write_or_remove(
    spark: SparkSession, path: str, metadata: str, folders: dict[str, Any]
) -> None:
    with contextlib.ExitStack() as on_failure:
        on_failure.callback(remove, spark, path)
        _write(spark, path, metadata, folders)
        on_failure.pop_all()


def _exists(spark: SparkSession, path: str) -> bool:
    try:
        _ = spark.read.format("binaryFile").load([tables.as_written(path)] * 2).schema
    except AnalysisException as error:
        if "PATH_NOT_FOUND" in str(error):
            return False
        raise
    return True


def _is_whole(spark: SparkSession, path: str) -> bool:
    with contextlib.suppress(Damaged):
        return bool(_read(spark, path))
    return False


def _read(spark: SparkSession, path: str) -> Saved:
    with _explaining_failure(path):
        # Twice, since for a single path that is missing Spark logs a long trace.
        lines = spark.read.text([tables.as_written(f"{path}/metadata")] * 2).collect()
        metadata = strict_json.loads(lines[0][0])
        version = metadata.get("formatVersion")
        if version == 1:
            return Saved(*from_format_1(metadata, _format_1_arrays(spark, path, metadata)))
        if version in (2, FORMAT_VERSION):
            readers = {
                name: _reader(spark, path, name, own) for name, own in metadata["folders"].items()
            }
            frames = {
                name: tables.read_frame(spark, f"{path}/{name}", rows)
                for name, rows in metadata["frames"].items()
            }
            pieces = readers.pop("matrices", None)
            own = {name: table().drop_columns("position") for name, table in readers.items()}
            matrices = (
                (lambda: _arrays(b"".join(pieces()["bytes"].to_pylist()))) if pieces else None
            )
            contents = Contents(metadata["model"], own, matrices, frames)
            return Saved(metadata, from_format_2(contents) if version == 2 else contents)
    if version is None:
        raise Foreign(f"{path} holds a {metadata.get('class')}. Load it with its own class.")
    raise Foreign(
        f"{path} has format version {version}, and this pipeline_stages reads up to "
        f"{FORMAT_VERSION}. Upgrade to a newer one."
    )


def _reader(
    spark: SparkSession, path: str, name: str, expected: dict[str, Any]
) -> Callable[[], pa.Table]:
    step = tables.FILE_BYTES // tables.PIECE_BYTES if name == "matrices" else FETCHED_ROWS
    table = tables.table_reader(spark, f"{path}/{name}", expected["schema"], expected["rows"], step)

    def checked() -> pa.Table:
        with _explaining_failure(path):
            if _digest(found := table()) != expected["sha256"]:
                raise tables.Broken(f"{name} fails its checksum.")
            return found

    return checked


def _format_1_arrays(spark: SparkSession, path: str, metadata: dict[str, Any]) -> dict[str, Array]:
    if not metadata["dataBytes"]:
        return {}
    rows, step = (
        -(-metadata["dataBytes"] // tables.PIECE_BYTES),
        tables.FILE_BYTES // tables.PIECE_BYTES,
    )
    payload = b"".join(
        tables.table_reader(spark, f"{path}/data", tables.PIECES, rows, step)()["bytes"].to_pylist()
    )
    if hashlib.sha256(payload).hexdigest() != metadata["dataSha256"]:
        raise tables.Broken("data fails its checksum.")
    return _arrays(payload)


def _arrays(payload: bytes) -> dict[str, Array]:
    return dict(np.load(io.BytesIO(payload), allow_pickle=False))


def _digest(table: pa.Table) -> str:
    """Of the doubles, the bytes and the text, column by column."""
    digest = hashlib.sha256()
    for column in table.columns:
        if pa.types.is_floating(column.type):
            digest.update(np.nan_to_num(column.to_numpy()).astype("<f8").tobytes())
        elif column.type in (pa.binary(), pa.large_binary()):
            for piece in column:
                digest.update(piece.as_buffer())
        elif column.type in (pa.string(), pa.large_string()):
            digest.update("".join(column.to_pylist()).encode())
    return digest.hexdigest()


@contextlib.contextmanager
def _explaining_failure(path: str) -> Any:
    try:
        yield
    except Damaged:
        raise
    except Exception as error:  # from the JVM, Connect, Arrow or JSON
        lines = [
            line
            for line in str(error).splitlines()
            if not re.match(r"An error occurred|\s*$", line)
        ]
        cause = (lines or [type(error).__name__])[0].strip(": ")[:300]
        is_misspelt = isinstance(error, JSONDecodeError | KeyError | IndexError | AttributeError)
        if isinstance(error, tables.Broken) or is_misspelt or DAMAGE.search(str(error)):
            raise Damaged(
                f"{path} holds no whole saved stage: its files are missing, cut off or damaged. "
                f"The cause: {cause}"
            ) from error
        raise ValueError(
            f"Spark could not read {path}. If its files are damaged, delete them. "
            f"The cause: {cause}"
        ) from error
