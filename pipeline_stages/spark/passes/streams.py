"""Pickles as rows of a DataFrame: (position long, data binary).

Spark closes an Arrow batch by its number of rows, whatever their size. So the bytes are cut into
short rows, and a batch of them stays small.
"""

import io
import itertools
import os
import secrets
import tempfile
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from pyarrow.parquet import encryption

from . import pickles

SCHEMA = "position long, data binary"
STORED = -1  # the position of the stored copy's rows. Results count up from task << 32.
ROW_BYTES = 1024
BATCH_BYTES = 2**20
KEY_BYTES = 32  # for AES-256


def to_batches(data: bytes, position: int, row_bytes: int = ROW_BYTES) -> Iterator[pa.RecordBatch]:
    """The bytes, in rows numbered from `position`, or all STORED."""
    for start in range(0, len(data), BATCH_BYTES):
        piece = memoryview(data)[start : start + BATCH_BYTES]
        bounds = np.append(np.arange(0, len(piece), row_bytes), len(piece)).astype(np.int32)
        rows, buffers = len(bounds) - 1, [None, pa.py_buffer(bounds), pa.py_buffer(piece)]
        positions = np.full(rows, STORED) if position == STORED else position + np.arange(rows)
        columns = [pa.array(positions), pa.Array.from_buffers(pa.binary(), rows, buffers)]
        yield pa.record_batch(columns, ["position", "data"])
        position += rows * (position != STORED)


def scratch_folder() -> str | None:
    """On a worker, Spark's own local directory."""
    return os.environ.get("SPARK_LOCAL_DIRS", "").split(",")[0] or None


def spooled(batches: Iterator[pa.RecordBatch], on_disk: bool) -> Iterator[pa.RecordBatch]:
    """The same batches, but only once all have been made, and so once a task's input is read.

    A worker that sends much while Spark still floods it can fill their connection both routes, and
    Linux may then leave it stalled for good. On disk the batches wait in a file that has no name,
    encrypted by a key that only this call knows.
    """
    if (first := next(batches, None)) is None:
        return
    batches = itertools.chain([first], batches)
    if not on_disk:
        yield from list(batches)
        return
    key, schema = secrets.token_bytes(KEY_BYTES), pa.schema({"batch": pa.large_binary()})
    as_they_are = {"compression": "none", "use_dictionary": False, "write_statistics": False}
    with tempfile.TemporaryFile(dir=scratch_folder()) as file:
        lock = encryption.create_encryption_properties(key)
        with pq.ParquetWriter(file, schema, encryption_properties=lock, **as_they_are) as writer:
            for batch in batches:
                writer.write_table(pa.table([[memoryview(batch.serialize())]], schema=schema))
        file.flush()
        unlock = encryption.create_decryption_properties(key)
        spool = pq.ParquetFile(file, decryption_properties=unlock)
        for at in range(spool.num_row_groups):
            message = spool.read_row_group(at, use_threads=False)["batch"][0].as_buffer()
            yield pa.ipc.read_record_batch(message, first.schema)


def unpickled(pieces: Iterable[Any]) -> Iterator[Any]:
    """The values in a stream of bytes, however it was cut."""
    file = io.BufferedReader(_Joined(pieces))
    while file.peek(1):
        yield pickles.load(file)


def batch_bytes(batches: Iterable[pa.RecordBatch]) -> Iterator[pa.Buffer]:
    """Each batch's rows as one piece, which is how Arrow already holds them."""
    for batch in batches:
        data = batch.column("data")
        _, offsets, buffer = data.buffers()
        kind = np.int64 if pa.types.is_large_binary(data.type) else np.int32
        bounds = np.frombuffer(offsets, kind, len(data) + 1 + data.offset)[data.offset :]
        yield buffer[int(bounds[0]) : int(bounds[-1])]


class _Joined(io.RawIOBase):
    def __init__(self, pieces: Iterable[Any]) -> None:
        self.pieces = (memoryview(piece).cast("B") for piece in pieces if len(piece))
        self.left = memoryview(b"")

    def readable(self) -> bool:
        return True

    def readinto(self, target: Any) -> int:
        self.left = self.left or next(self.pieces, self.left)
        count = min(len(target), len(self.left))
        target[:count], self.left = self.left[:count], self.left[count:]
        return count
