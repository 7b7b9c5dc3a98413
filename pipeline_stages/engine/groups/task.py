"""A worker's task: it reads rows that are sorted by group, and fits each group in turn."""

import contextlib
import functools
import itertools
import tempfile
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa

from ...design.encoding import Encoding
from ...numerics.linalg.matrices import Array, value_count
from ...numerics.rows import DataError
from ..passes import pickles, stored, streams
from ..read.audit import Audit, with_widths
from ..read.batches import read_blocks
from ..read.layout import Layout
from ..read.levels import Encoder, LevelWeights, RawBlock
from . import results
from .solver import REFUSED, TOO_FEW, GroupFit, GroupSolver

GROUP = "group_key"
HELD_VALUES = 2**22  # of one group. Its further blocks go to files, if that is allowed.
RESULTS_AT_ONCE = 512


@dataclass
class Arrival:
    """A group as its rows came, before any was skipped."""

    key: int
    values: pa.RecordBatch  # one row of the group columns
    rows: int


@dataclass(frozen=True)
class GroupTask:
    layout: Layout
    group_columns: list[str]
    group_types: list[pa.DataType]
    encoding: Encoding  # as declared
    references: Mapping[str, Any]
    keeps_every_level: bool
    solver: GroupSolver
    may_spill: bool

    def __call__(self, batches: Iterator[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        rows = self._results(batches)
        return streams.spooled(rows) if self.may_spill else rows

    def _results(self, batches: Iterator[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        audit, arrivals = Audit(), deque[Arrival]()
        fitted = self._fitted(self._noting(batches, arrivals), arrivals, audit)
        try:
            for some in itertools.batched(fitted, RESULTS_AT_ONCE, strict=False):
                values = pa.Table.from_batches([own for own, _ in some]).combine_chunks()
                yield self._batch(
                    [column.chunk(0) for column in values.columns], [row for _, row in some], None
                )
        except DataError as error:
            audit.refusal = str(error)
        nulls = [pa.nulls(1, kind) for kind in self.group_types]
        yield self._batch(nulls, [{}], pickles.dumps(audit))

    def _batch(
        self, values: list[pa.Array], rows: list[dict[str, Any]], audit: bytes | None
    ) -> pa.RecordBatch:
        columns = [*values, *results.batch_of(rows), pa.array([audit] * len(rows), pa.binary())]
        return pa.record_batch(columns, [*self.group_columns, *results.FIELDS, results.AUDIT])

    def _noting(
        self, batches: Iterable[pa.RecordBatch], arrivals: deque[Arrival]
    ) -> Iterator[pa.RecordBatch]:
        for batch in batches:
            keys, values = batch[GROUP].to_numpy(), batch.select(self.group_columns)
            for start, stop in _runs(keys):
                if arrivals and arrivals[-1].key == keys[start]:
                    arrivals[-1].rows += stop - start
                else:
                    arrivals.append(Arrival(keys[start], values.slice(start, 1), stop - start))
            yield batch.drop_columns(self.group_columns)

    def _fitted(
        self, batches: Iterator[pa.RecordBatch], arrivals: deque[Arrival], audit: Audit
    ) -> Iterator[tuple[pa.RecordBatch, dict[str, Any]]]:
        """Each group's values and its row of results."""

        def without_rows(until: int | None) -> Iterator[tuple[pa.RecordBatch, dict[str, Any]]]:
            while arrivals and arrivals[0].key != until:
                arrival = arrivals.popleft()
                yield arrival.values, results.row_of(GroupFit(TOO_FEW), 0, arrival.rows)

        blocks = read_blocks(0, batches, self.layout, audit)
        pieces = (block.take(slice(*run)) for block in blocks for run in _runs(block.keys[GROUP]))
        shared: list[tuple[Encoding, Encoder]] = []  # by all groups, if there are no categories
        for key, own in itertools.groupby(pieces, lambda piece: piece.keys[GROUP][0]):
            yield from without_rows(until=key)
            with self._held(own) as (loaders, levels, used):
                try:
                    encoding, encode = shared[0] if shared else self._encoded(levels, audit)
                    shared += [(encoding, encode)] if not (levels or shared) else []
                    group = self.solver(loaders, encoding, encode)
                except ValueError as error:  # the group lacks a reference level that was asked for
                    group = GroupFit(REFUSED, str(error))
            arrival = arrivals.popleft()
            yield arrival.values, results.row_of(group, used, arrival.rows - used)
        yield from without_rows(until=None)

    def _encoded(self, levels: list[LevelWeights], audit: Audit) -> tuple[Encoding, Encoder]:
        weights = [tally.by_name() for tally in levels]
        encoding = with_widths(self.encoding, audit).with_levels(
            weights, self.references, self.keeps_every_level
        )
        return encoding, Encoder.of(encoding)

    @contextlib.contextmanager
    def _held(
        self, pieces: Iterable[RawBlock]
    ) -> Iterator[tuple[list[Callable[[], RawBlock]], list[LevelWeights], int]]:
        """A group's blocks as functions that load them, its levels, and how many rows it has."""
        loaders: list[Callable[[], RawBlock]] = []
        levels: list[LevelWeights] = []
        rows = values = 0
        with contextlib.ExitStack() as stack:
            folder = ""
            for piece in pieces:
                own = LevelWeights.of_block(piece, self.layout.most_levels)
                levels = LevelWeights.merge_all(levels, own) if levels else own
                rows, values = rows + len(piece.y), values + value_count(piece.x) + len(piece.y)
                if values > HELD_VALUES and self.may_spill:
                    scratch = streams.scratch_folder()
                    folder = folder or stack.enter_context(tempfile.TemporaryDirectory(dir=scratch))
                    loaders.append(functools.partial(stored.load, stored.save(piece, folder)))
                else:
                    loaders.append(lambda piece=piece: piece)  # type: ignore[misc]
            yield loaders, levels, rows


def _runs(keys: Array) -> Iterator[tuple[int, int]]:
    starts = np.flatnonzero(keys[1:] != keys[:-1]) + 1
    return itertools.pairwise([0, *starts.tolist(), len(keys)] if len(keys) else [])
