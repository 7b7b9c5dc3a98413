"""A stage's folder: writing it whole or not at all."""

import contextlib
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np
import pyarrow as pa
from pyspark.errors import AnalysisException
from pyspark.ml.util import MLWriter
from pyspark.sql import SparkSession, is_remote
from pyspark.sql import functions as F
lazy from pyspark.ml.connect.readwrite import RemoteMLWriter

from ...model.saved import strict_json
from ...model.saved.folder import Damaged, Foreign, Saved, digest, in_pieces
from ...model.saved.schema import FORMAT_VERSION
from . import tables
from .tables import SparkFolder

# Of all formats.
FOLDERS = "metadata", "coefficients", "levels", "cells", "groups", "matrices", "data"


def write(spark: SparkSession, path: str, saved: Saved, overwrite: bool) -> None:
    """Spark cannot rename. So a stage that is overwritten is first copied to `previous`."""
    parts, old = _parts(saved), None  # which fails, if at all, before anything is touched
    folder = SparkFolder(path, spark)
    if _exists(spark, path):
        if not overwrite:
            raise FileExistsError(f"{path} already exists. Use write().overwrite().save(path).")
        with contextlib.suppress(Damaged, Foreign):
            old = _parts(folder.read())
        if old is None:
            remove(spark, path)
    if old is None:
        _write_or_remove(spark, path, *parts)
        return
    if not folder.previous.is_whole() or folder.is_whole():
        remove(spark, folder.previous.path)
        _write_or_remove(spark, folder.previous.path, *old)
    for name in FOLDERS:
        remove(spark, f"{path}/{name}")
    _write(spark, path, *parts)
    remove(spark, folder.previous.path)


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
        name: table.add_column(0, "position", pa.array(np.arange(len(table))))
        for name, table in contents.tables.items()
    }
    if contents.matrices:
        folders["matrices"] = in_pieces(contents.matrices())
    for name, table in folders.items():
        checks[name] = {
            "rows": len(table),
            "schema": tables.schema_of(table),
            "sha256": digest(table),
        }
    extra = {"formatVersion": FORMAT_VERSION, "model": contents.description, "folders": checks}
    extra |= {"frames": {name: frame.count() for name, frame in contents.frames.items()}}
    return strict_json.dumps(saved.metadata | extra), folders | contents.frames


def _write(spark: SparkSession, path: str, metadata: str, folders: dict[str, Any]) -> None:
    """In any order, since the metadata say what a whole stage has."""
    with ThreadPoolExecutor() as threads:
        started = [
            threads.submit(tables.write_table, spark, f"{path}/{name}", table)
            for name, table in folders.items()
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
