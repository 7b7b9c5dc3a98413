"""Reading a stage's folder, in any released format and on any kind of file system."""

import contextlib
import hashlib
import io
import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from json import JSONDecodeError
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from ...numerics.linalg.matrices import Array
from . import strict_json
from .migrations import from_format_1, from_format_2
from .schema import FORMAT_VERSION, Contents

PIECE_BYTES = 2**20
PIECES = "piece long, bytes binary"  # a table that holds an archive of arrays


class Damaged(ValueError):
    """The folder was read, and holds no whole stage."""


class Foreign(ValueError):
    """The folder was read, and holds a stage of another library or of a later format."""


class Broken(OSError):
    """Files were read, and do not hold what was written."""


@dataclass(frozen=True)
class Saved:
    metadata: dict[str, Any]  # what Spark's own stages write: class, uid and params
    contents: Contents


@dataclass(frozen=True)
class Folder(ABC):
    path: str

    @abstractmethod
    def metadata_line(self) -> str: ...

    @abstractmethod
    def table(self, name: str, schema: str, rows: int) -> Callable[[], pa.Table]:
        """A function that gives the table, whatever has since become of the folder.

        Its first column numbers the rows.
        """

    @abstractmethod
    def frame(self, name: str, rows: int) -> Any:
        """A table that may be too large for the driver."""

    def is_damage(self, error: Exception) -> bool:
        """Whether the files are at fault, and not the means of reading them."""
        malformed = JSONDecodeError, KeyError, IndexError, AttributeError, UnicodeDecodeError
        return isinstance(error, (Broken, FileNotFoundError, *malformed))

    @property
    def previous(self) -> Folder:
        """Where an overwrite keeps the old stage."""
        return replace(self, path=f"{self.path}/previous")

    def read(self) -> Saved:
        try:
            return self._read()
        except Damaged as error:
            with contextlib.suppress(Damaged):
                return self.previous._read()
            raise error

    def is_whole(self) -> bool:
        with contextlib.suppress(Damaged):
            return bool(self._read())
        return False

    def _read(self) -> Saved:
        with self._explaining_failure():
            metadata = strict_json.loads(self.metadata_line())
            match version := metadata.get("formatVersion"):
                case 1:
                    return Saved(*from_format_1(metadata, self._format_1_arrays(metadata)))
                case 2:
                    return Saved(metadata, from_format_2(self._contents(metadata)))
                case _ if version == FORMAT_VERSION:
                    return Saved(metadata, self._contents(metadata))
        if version is None:
            raise Foreign(
                f"{self.path} holds a {metadata.get('class')}. Load it with its own class."
            )
        raise Foreign(
            f"{self.path} has format version {version}, and this pipeline_stages reads up to "
            f"{FORMAT_VERSION}. Upgrade to a newer one."
        )

    def _contents(self, metadata: dict[str, Any]) -> Contents:
        readers = {name: self._checked(name, facts) for name, facts in metadata["folders"].items()}
        frames = {name: self.frame(name, rows) for name, rows in metadata["frames"].items()}
        pieces = readers.pop("matrices", None)
        tables = {name: read().drop_columns("position") for name, read in readers.items()}
        matrices = (lambda: _arrays(_joined(pieces()))) if pieces else None
        return Contents(metadata["model"], tables, matrices, frames)

    def _checked(self, name: str, expected: dict[str, Any]) -> Callable[[], pa.Table]:
        read = self.table(name, expected["schema"], expected["rows"])

        def checked() -> pa.Table:
            with self._explaining_failure():
                if digest(table := read()) != expected["sha256"]:
                    raise Broken(f"{name} fails its checksum.")
                return table

        return checked

    def _format_1_arrays(self, metadata: dict[str, Any]) -> dict[str, Array]:
        if not metadata["dataBytes"]:
            return {}
        payload = _joined(self.table("data", PIECES, -(-metadata["dataBytes"] // PIECE_BYTES))())
        if hashlib.sha256(payload).hexdigest() != metadata["dataSha256"]:
            raise Broken("data fails its checksum.")
        return _arrays(payload)

    @contextlib.contextmanager
    def _explaining_failure(self) -> Iterator[None]:
        try:
            yield
        except Damaged:
            raise
        except Exception as error:  # from the JVM, Connect, Arrow or JSON
            lines = str(error).splitlines()
            telling = [line for line in lines if not re.match(r"An error occurred|\s*$", line)]
            cause = (telling or [type(error).__name__])[0].strip(": ")[:300]
            if not self.is_damage(error):
                raise ValueError(
                    f"Could not read {self.path}. If its files are damaged, delete them. "
                    f"The cause: {cause}"
                ) from error
            raise Damaged(
                f"{self.path} holds no whole saved stage: its files are missing, cut off or "
                f"damaged. The cause: {cause}"
            ) from error


class LocalFolder(Folder):
    """On this machine, read without Spark."""

    def metadata_line(self) -> str:
        return "".join(Path(file).read_text("utf-8") for file in self._files("metadata"))

    def table(self, name: str, schema: str, rows: int) -> Callable[[], pa.Table]:
        return mapped_table(self._files(name), rows)

    def frame(self, name: str, rows: int) -> pa.Table:
        return mapped_table(self._files(name), rows, is_numbered=False)()

    def _files(self, name: str) -> list[str]:
        return [str(file) for file in Path(self.path, name).iterdir() if file.name[0] not in "._"]


def mapped_table(
    paths: Iterable[str], rows: int, is_numbered: bool = True
) -> Callable[[], pa.Table]:
    """Files are only mapped into memory now, which keeps them readable after they are deleted."""
    mapped = [pa.memory_map(path).read_buffer() for path in paths]
    with _decoding():
        files = [
            pq.ParquetFile(pa.BufferReader(b), coerce_int96_timestamp_unit="us") for b in mapped
        ]
    check_rows(sum(file.metadata.num_rows for file in files), rows)

    @_decoding()
    def read() -> pa.Table:
        table = pa.concat_tables([file.read() for file in files], promote_options="default")
        return table.sort_by(table.column_names[0]) if is_numbered else table

    return read


def check_rows(found: int, expected: int) -> None:
    if found != expected:
        raise Broken(f"A table has {found:,} of its {expected:,} rows.")


def in_pieces(arrays: dict[str, Array]) -> pa.Table:
    np.savez(file := io.BytesIO(), **arrays)  # type: ignore[arg-type]
    payload = file.getvalue()
    bounds = np.append(np.arange(0, len(payload), PIECE_BYTES), len(payload)).astype(np.int32)
    pieces = pa.Array.from_buffers(
        pa.binary(), len(bounds) - 1, [None, pa.py_buffer(bounds), pa.py_buffer(payload)]
    )
    return pa.table({"piece": np.arange(len(pieces)), "bytes": pieces})


def digest(table: pa.Table) -> str:
    """Of the doubles, the bytes and the text, column by column."""
    sha = hashlib.sha256()
    for column in table.columns:
        if pa.types.is_floating(column.type):
            sha.update(np.nan_to_num(column.to_numpy()).astype("<f8").tobytes())
        elif column.type in (pa.binary(), pa.large_binary()):
            for piece in column:
                sha.update(piece.as_buffer())
        elif column.type in (pa.string(), pa.large_string()):
            sha.update("".join(column.to_pylist()).encode())
    return sha.hexdigest()


def _joined(pieces: pa.Table) -> bytes:
    return b"".join(pieces["bytes"].to_pylist())


def _arrays(payload: bytes) -> dict[str, Array]:
    return dict(np.load(io.BytesIO(payload), allow_pickle=False))


@contextlib.contextmanager
def _decoding() -> Iterator[None]:
    """Of bytes that are already in memory, where any failure is theirs."""
    try:
        yield
    except (pa.ArrowInvalid, OSError) as error:
        raise Broken(str(error)) from error
