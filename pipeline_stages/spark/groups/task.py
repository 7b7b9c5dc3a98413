"""A worker's task: it reads rows that are sorted by group, and fits each group in turn."""

import contextlib
import functools
import itertools
import tempfile
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pyarrow as pa

from ...model import groups as results
from ...model.encoding import Encoding
from ...model.groups import REFUSED, TOO_FEW, GroupFit
from ...model.roles import Roles
from ...numerics.linalg.matrices import Array, value_count
from ...numerics.linalg.moments import MAX_FEATURES
from ...numerics.rows import DataError
from ..passes import pickles, stored, streams
from ..read.audit import Audit, with_widths
from ..read.batches import read_blocks
from ..read.blocks import RawBlock
from ..read.cells import Cells, union
from ..read.encoder import Encoder
from ..read.layout import Layout
from ..read.tally import FormulaTally, TooManyLevels
from .solver import GroupSolver

GROUP = "group_key"
HELD_VALUES = 2**22  # of one group. Its further blocks go to files, if that is allowed.
# Results leave in batches of at most so many groups, and of about so many numbers.
BATCH_GROUPS, BATCH_VALUES = 512, 2**19

type Result = tuple[pa.RecordBatch, dict[str, Any]]  # a group's values, and its row of results


@dataclass
class Arrival:
    """A group as its rows came, before any was skipped."""

    key: int
    values: pa.RecordBatch  # one row of the group columns
    rows: int


@dataclass
class Held:
    """A group's usable rows: functions that load its blocks, and their tally."""

    loaders: list[Callable[[], RawBlock]] = field(default_factory=list)
    rows: int = 0
    tally: FormulaTally | None = None  # also once some category has had too many
    too_many: int = 0  # that category's position

    def add_to_tally(self, block: RawBlock, layout: Layout) -> None:
        is_refused, self.rows = self.rows and self.tally is None, self.rows + len(block.y)
        if is_refused:
            return
        try:
            tally = FormulaTally.of(block, layout)
            self.tally = self.tally.merge(tally) if self.tally else tally
        except TooManyLevels as error:
            self.tally, self.too_many = None, error.position

    def reduce[V](self, of: Callable[[RawBlock], V], merge: Callable[[V, V], V]) -> V:
        return functools.reduce(merge, (of(load()) for load in self.loaders))


@dataclass(frozen=True)
class GroupTask:
    layout: Layout
    group_columns: list[str]
    encoding: Encoding  # as declared
    roles: Roles
    solver: GroupSolver
    may_spill: bool

    def __call__(self, batches: Iterator[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        return streams.spooled(self._results(batches), on_disk=True)

    def _results(self, batches: Iterator[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        if (first := next(batches, None)) is None:
            return
        audit, arrivals = Audit(), deque[Arrival]()
        nulls = [pa.nulls(1, first.schema.field(name).type) for name in self.group_columns]
        noted = self._noting(itertools.chain([first], batches), arrivals)
        try:
            for some in _in_batches(self._fitted(noted, arrivals, audit)):
                values = pa.concat_batches([values for values, _ in some])
                yield self._batch(values.columns, [row for _, row in some], None)
        except DataError as error:
            audit.refusal = str(error)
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
    ) -> Iterator[Result]:
        def without_rows(until: int | None) -> Iterator[Result]:
            while arrivals and arrivals[0].key != until:
                arrival = arrivals.popleft()
                yield arrival.values, results.row_of(GroupFit(TOO_FEW), 0, arrival.rows)

        blocks = read_blocks(0, batches, self.layout, audit)
        pieces = (block.take(slice(*run)) for block in blocks for run in _runs(block.keys[GROUP]))
        shared: list[
            tuple[Encoding, Encoder]
        ] = []  # by all groups, if the encoding has nothing to learn
        for key, rows in itertools.groupby(pieces, lambda piece: piece.keys[GROUP][0]):
            yield from without_rows(until=key)
            with self._held(rows) as held:
                try:
                    encoding, encode = shared[0] if shared else self._encoded(held, audit)
                    if not (encoding.categories() or encoding.curves):
                        shared = [(encoding, encode)]
                    group = self.solver(held.loaders, encoding, encode)
                except ValueError as error:  # too many levels, or none that is the reference
                    group = GroupFit(REFUSED, str(error))
            arrival = arrivals.popleft()
            yield arrival.values, results.row_of(group, held.rows, arrival.rows - held.rows)
        yield from without_rows(until=None)

    def _encoded(self, held: Held, audit: Audit) -> tuple[Encoding, Encoder]:
        try:
            if held.tally is None:
                raise TooManyLevels(held.too_many)
            declared = with_widths(self.encoding, audit)
            encoding = held.tally.refined(self.layout, held.reduce).applied_to(declared, self.roles)
        except TooManyLevels as error:
            name = [*self.encoding.read_categories().values()][error.position].name
            most = self.layout.most_levels[error.position]
            raise DataError(f"{name!r} has more than {most:,} levels.") from None
        if (width := (used := encoding.without(encoding.unused)).width) > MAX_FEATURES:
            raise DataError(f"{width:,} features pass the limit of {MAX_FEATURES:,}.")
        if (encode := Encoder.of(used)).crossings:
            encoding = Cells.at(encoding, held.reduce(encode.cells, union)).applied_to(encoding)
        return encoding, encode

    @contextlib.contextmanager
    def _held(self, pieces: Iterable[RawBlock]) -> Iterator[Held]:
        held, values, folder = Held(), 0, ""
        with contextlib.ExitStack() as stack:
            for piece in pieces:
                held.add_to_tally(piece, self.layout)
                if held.tally is None:
                    continue
                values += value_count(piece.x) + len(piece.y)
                if values > HELD_VALUES and self.may_spill:
                    scratch = streams.scratch_folder()
                    folder = folder or stack.enter_context(tempfile.TemporaryDirectory(dir=scratch))
                    held.loaders.append(functools.partial(stored.load, stored.save(piece, folder)))
                else:
                    held.loaders.append(lambda piece=piece: piece)  # type: ignore[misc]
            yield held


def _in_batches(fitted: Iterable[Result]) -> Iterator[list[Result]]:
    batch: list[Result] = []
    values = 0
    for result in fitted:
        batch.append(result)
        values += results.value_count(result[1])
        if len(batch) == BATCH_GROUPS or values >= BATCH_VALUES:
            yield batch
            batch, values = [], 0
    if batch:
        yield batch


def _runs(keys: Array) -> Iterator[tuple[int, int]]:
    starts = np.flatnonzero(keys[1:] != keys[:-1]) + 1
    return itertools.pairwise([0, *starts.tolist(), len(keys)] if len(keys) else [])
