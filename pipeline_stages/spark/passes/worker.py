"""The executor's side of a pass."""

import functools
import itertools
import tempfile
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field, replace
from typing import Any

import pyarrow as pa
from pyspark import TaskContext

from ...numerics.linalg.matrices import value_count
from ...numerics.rows import DataError
from ..read.audit import Audit
from ..read.batches import partitions, read_blocks
from ..read.blocks import RawBlock
from ..read.layout import Layout
from . import pickles, stored, streams

# A task returns its partitions' values apart while they fit in this. The driver then merges them
# in partition order, so the bits do not depend on which task read which partition.
APART_BYTES = 2**20
FIRST_TASKS = 8  # task i may send back 1 / (i + FIRST_TASKS) of the bytes set aside for few rows


@dataclass
class Outcome:
    """What a pass made of one or more partitions."""

    partition: int  # the first of them
    audit: Audit = field(default_factory=Audit)
    value: Any = None
    blocks: list[Any] | None = field(default_factory=list)  # the rows, packed, if they are few
    files: list[str] = field(default_factory=list)  # the rows, if they went to a folder
    tasks: int = 0  # how many the pass had, at least
    value_bytes: int = 0  # of the largest value, as far as it was measured
    withheld: bool = False  # whether a value stayed behind, being too large for the driver


@dataclass(frozen=True)
class Reduction:
    of: Callable[[RawBlock], Any]
    merge: Callable[[Any, Any], Any]

    def combine(self, a: Outcome, b: Outcome) -> Outcome:
        audit, value = a.audit.merge(b.audit), a.value if b.value is None else b.value
        if audit.clean and a.value is not None and b.value is not None:
            try:
                value = self.merge(a.value, b.value)
            except DataError as error:
                audit.refusal = str(error)
        return Outcome(
            min(a.partition, b.partition),
            audit,
            value,
            None if a.blocks is None or b.blocks is None else a.blocks + b.blocks,
            a.files + b.files,
            max(a.tasks, b.tasks),
            max(a.value_bytes, b.value_bytes),
            a.withheld or b.withheld,
        )


@dataclass(frozen=True)
class Storage:
    """What a pass over the user's frame does with blocks of at least `from_width` features."""

    from_width: float
    checksum: bool
    cache: bool = False  # whether they go out as STORED rows
    on_disk: bool = False  # whether those wait in a file, or else in memory, until the input ends
    folder: str | None = None  # where they go to files
    few_bytes: int = 0  # the rows go back with the results, if they take about so little in all


@dataclass(frozen=True)
class Route:
    """How a task's result leaves it."""

    to_driver: bool = True  # or else to another task, which merges it
    folder: str | None = None  # where it waits for the driver, if not in the task's rows
    # Task i sends at most 1 / (i + 2) of this, so that the driver never gets much more in all.
    quota: float = float("inf")


@dataclass
class Task:
    """One task of a pass. Its `read_` methods are what `mapInArrow` runs."""

    reduction: Reduction
    route: Route
    held: list[Outcome] = field(default_factory=list)
    value_bytes: int = 0
    spare_bytes: int = -1

    def read_source(
        self, batches: Iterator[pa.RecordBatch], layout: Layout, storage: Storage
    ) -> Iterator[pa.RecordBatch]:
        """Reads the user's frame."""
        self.spare_bytes = storage.few_bytes // (_task_number() + FIRST_TASKS)
        outcomes = ((Outcome(partition), run) for partition, run in partitions(batches))
        runs = (
            (outcome, read_blocks(outcome.partition, run, layout, outcome.audit))
            for outcome, run in outcomes
        )
        rows = (batch for pair in self._added(runs) for batch in self._keep(*pair, storage))
        yield from streams.spooled(rows, storage.on_disk)
        yield from self._result(unread=batches)

    def read_stored(self, batches: Iterator[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        """Reads the copy that `read_source` has left in Spark's cache."""

        def blocks(run: Iterable[tuple[RawBlock, int]], audit: Audit) -> Iterator[RawBlock]:
            for block, checksum in run:
                audit.checksum += checksum
                yield block

        values = streams.unpickled(streams.batch_bytes(batches))
        pairs = ((stored.unpack(fields), checksum) for fields, checksum in values)
        by_partition = itertools.groupby(pairs, lambda pair: pair[0].partition)
        outcomes = ((Outcome(partition, blocks=None), run) for partition, run in by_partition)
        for outcome, block in self._added(
            (outcome, blocks(run, outcome.audit)) for outcome, run in outcomes
        ):
            outcome.audit.used += len(block.y)
        yield from self._result(unread=batches)

    def read_results(self, batches: Iterator[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        """Merges other tasks' results, on their way to the driver."""
        results: Iterable[list[Outcome]] = streams.unpickled(streams.batch_bytes(batches))
        merged = itertools.chain.from_iterable(results)
        self.held = [functools.reduce(self.reduction.combine, merged, Outcome(2**62))]
        yield from self._result(unread=batches)

    def _added(
        self, runs: Iterable[tuple[Outcome, Iterable[RawBlock]]]
    ) -> Iterator[tuple[Outcome, RawBlock]]:
        """Adds each partition's blocks to its outcome, and gives each to the caller before that.

        It stops at a refusal, or at a value that is too large to send.
        """
        for outcome, blocks in runs:
            try:
                for block in blocks:
                    yield outcome, block
                    if not self._add(outcome, block):
                        break
            except DataError as error:
                outcome.audit.refusal = str(error)
            if not self._hold(outcome):
                break

    def _keep(
        self, outcome: Outcome, block: RawBlock, storage: Storage
    ) -> Iterator[pa.RecordBatch]:
        self.spare_bytes -= 8 * (value_count(block.x) + len(block.y) * (2 + len(block.categories)))
        outcome.blocks = (
            [*(outcome.blocks or []), stored.pack(block)] if self.spare_bytes >= 0 else None
        )
        if block.width < storage.from_width:
            return
        total = stored.checksum(block) if storage.checksum else 0
        outcome.audit.checksum += total
        if storage.folder:
            outcome.files.append(stored.save(block, storage.folder))
        if storage.cache:
            yield from streams.to_batches(
                pickles.dumps((stored.pack(block), total)), streams.STORED
            )

    def _add(self, outcome: Outcome, block: RawBlock) -> bool:
        """Whether to go on. The first value shows if the driver could take this task's at all."""
        value = self.reduction.of(block)
        outcome.value = (
            value if outcome.value is None else self.reduction.merge(outcome.value, value)
        )
        self.value_bytes = self.value_bytes or _size(value)
        outcome.withheld = self._is_too_large(self.value_bytes)
        return not outcome.withheld

    def _hold(self, outcome: Outcome) -> bool:
        """Whether to go on."""
        self.held.append(outcome)
        apart = len(self.held) * max(self.value_bytes, 512)
        if apart > APART_BYTES or self._is_too_large(apart):
            self.held = [functools.reduce(self.reduction.combine, self.held)]
        return not (self.held[-1].withheld or self.held[-1].audit.refusal)

    def _is_too_large(self, size: int) -> bool:
        return size * (_task_number() + 2) > self.route.quota

    def _result(self, unread: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        held, self.held = self.held, []
        if not held:
            return
        size = max(_size(outcome.value) for outcome in held)
        is_withheld = self._is_too_large(size) or any(outcome.withheld for outcome in held)
        if is_withheld:
            # Spark ends a worker that leaves input unread, and a new one takes a second to start.
            deque(unread, maxlen=0)
        for outcome in held:
            outcome.tasks, outcome.value_bytes = max(outcome.tasks, _task_number() + 1), size
            if is_withheld:
                outcome.value, outcome.withheld = None, True
        if any(outcome.blocks is None for outcome in held):
            held = [replace(outcome, blocks=None) for outcome in held]

        data = pickles.dumps(held)
        if self.route.folder:
            with tempfile.NamedTemporaryFile(dir=self.route.folder, delete=False) as file:
                file.write(data)
            data = pickles.dumps(file.name)
        # Another task takes these rows as Arrow batches, which must stay small.
        row_bytes = streams.BATCH_BYTES if self.route.to_driver else streams.ROW_BYTES
        yield from streams.to_batches(data, _task_number() << 32, row_bytes)


def _task_number() -> int:
    context = TaskContext.get()
    return context.partitionId() if context else 0


def _size(value: Any) -> int:
    """Of its pickle, without copying its arrays."""
    buffers: list[Any] = []
    return len(pickles.dumps(value, buffers.append)) + sum(b.raw().nbytes for b in buffers)
