"""The two places where a fit keeps its rows between passes. Each has a route for results."""

import functools
import math
import os
import shutil
import tempfile
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace

from pyspark import StorageLevel
from pyspark.errors import PySparkException
from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from ..read.layout import Layout
from ..session import LocalMachine, may_write_files
from . import jobs, pickles, stored, streams
from .driver import Canceller, reduce_on_threads
from .worker import Outcome, Reduction, Route, Storage, Task

DRIVER_BYTES = 2**27  # about the most that a pass sends to the driver, unless one value is larger
PART_BYTES = 2**24  # in which such a value comes
FAN_IN = 8
# Rows this few come back with the first pass, and later passes need no Spark job.
FEW_BYTES, FEW_BYTES_IF_KEPT = 2**21, 2**24

LEVELS = {
    "MEMORY_AND_DISK": StorageLevel(True, True, False, True),  # deserialised, so twice as fast
    "MEMORY_ONLY": StorageLevel(False, True, False, True),
    "DISK_ONLY": StorageLevel.DISK_ONLY,
}


@dataclass
class Store(ABC):
    frame: DataFrame
    layout: Layout
    received: int = 0  # bytes that reached the driver in the last pass

    @abstractmethod
    def reduce(self, reduction: Reduction, keep_from: float) -> Outcome:
        """A pass. Once one has met blocks of `keep_from` features, the later ones read its copy.

        The outcome's audit is empty if the driver has run it.
        """

    @abstractmethod
    def close(self) -> None:
        """Removes the copy."""

    def _reading(self, task: Task, storage: Storage) -> DataFrame:
        return jobs.mapped(
            self.frame, functools.partial(task.read_source, layout=self.layout, storage=storage)
        )


def store_for(frame: DataFrame, layout: Layout, level: str) -> Store:
    machine = LocalMachine.of(frame.sparkSession)
    # A Connect server may be elsewhere, or run as another user.
    if (
        machine
        and may_write_files(frame.sparkSession, level)
        and os.access(machine.scratch, os.W_OK)
    ):
        folder = tempfile.mkdtemp(prefix="pipeline_stages-", dir=machine.scratch)
        if os.stat(folder).st_uid == os.stat(machine.scratch).st_uid:
            return FolderStore(frame, layout, folder, machine.cores)
        os.rmdir(folder)
    return SparkStore(frame, layout, level)


class FolderStore(Store):
    """On one machine: workers leave blocks and results in files, and the driver runs later passes.

    The folder lies among Spark's own scratch files, which the JVM removes even if Python is killed.
    """

    def __init__(self, frame: DataFrame, layout: Layout, folder: str, cores: int) -> None:
        super().__init__(frame, layout)
        self.folder, self.cores = folder, cores
        self.files: list[str] = []
        self.canceller = Canceller(frame.sparkSession, folder)

    def reduce(self, reduction: Reduction, keep_from: float) -> Outcome:
        self.received = 0
        if self.files:
            with self.canceller.watching() as check:
                blocks = [functools.partial(stored.load, path) for path in self.files]
                return Outcome(0, value=reduce_on_threads(blocks, reduction, self.cores, check))
        # Only a sort by key reads the user's frame again, and needs a checksum to compare.
        storage = Storage(keep_from, checksum=bool(self.layout.keys), folder=self.folder)
        results = self._reading(Task(reduction, Route(folder=self.folder)), storage)
        paths = streams.unpickled(jobs.collected(results))
        outcome = _merged(reduction, map(self._taken, paths))
        self.files = outcome.files
        return outcome

    def close(self) -> None:
        # Under its new name, tasks that are still running can add nothing to it.
        os.rename(self.folder, f"{self.folder}-closed")
        shutil.rmtree(f"{self.folder}-closed")

    def _taken(self, path: str) -> list[Outcome]:
        self.received += os.path.getsize(path)
        with open(path, "rb") as file:
            outcomes: list[Outcome] = pickles.load(file)
        os.remove(path)
        return outcomes


class SparkStore(Store):
    """Anywhere: blocks stay in Spark's cache, or with the level NONE are read again in each pass.

    Results come back as rows. They go straight to the driver until tasks report that they are too
    many or too large for that, and from then on through a tree of merges that is sized to them.
    """

    def __init__(self, frame: DataFrame, layout: Layout, level: str) -> None:
        super().__init__(frame, layout)
        self.level = level
        self.cached: DataFrame | None = None
        self.few: list[Callable[[], object]] = []
        self.tasks = self.value_bytes = 0  # as the last pass found them

    def reduce(self, reduction: Reduction, keep_from: float) -> Outcome:
        if self.few:
            self.received = 0
            return Outcome(0, value=reduce_on_threads(self.few, reduction, 1, lambda: None))
        is_first = self.cached is None
        while (outcome := self._try(reduction, keep_from)).withheld and not outcome.audit.refusal:
            self.tasks = max(self.tasks, outcome.tasks)
            self.value_bytes = max(outcome.value_bytes, 2 * self.value_bytes)
            if is_first:  # whose tasks have stopped before storing all their rows
                self.close()
        self.tasks, self.value_bytes = outcome.tasks, outcome.value_bytes
        self.few = [functools.partial(stored.unpack, fields) for fields in outcome.blocks or []]
        if is_first and sum(width for _, width in outcome.audit.widths) < keep_from:
            self.close()
        return outcome

    def close(self) -> None:
        if self.cached is not None:
            self.cached.unpersist(blocking=True)
            self.cached = None

    def _try(self, reduction: Reduction, keep_from: float) -> Outcome:
        tree, is_huge = self._tree(), 2 * self.value_bytes > DRIVER_BYTES
        last = Route(quota=math.inf if is_huge else DRIVER_BYTES)
        routes = [*[Route(to_driver=False)] * len(tree), last]
        results = self._first_results(Task(reduction, routes[0]), keep_from, is_huge)
        for tasks, route in zip(tree, routes[1:], strict=True):  # DataFrames have no treeAggregate
            results = results.repartition(tasks, F.shiftright("position", 32))
            results = results.sortWithinPartitions("position")
            results = jobs.mapped(results, Task(reduction, route).read_results)
        pieces = jobs.collected(results, math.ceil(self.value_bytes / PART_BYTES) if is_huge else 0)
        self.received = sum(map(len, pieces))
        return _merged(reduction, streams.unpickled(pieces))

    def _tree(self) -> list[int]:
        """How many tasks each level of merges has."""
        levels, tasks = [], self.tasks
        while tasks > 1 and (tasks + 1) * self.value_bytes > DRIVER_BYTES:
            levels.append(tasks := math.ceil(tasks / FAN_IN))
        return levels

    def _first_results(self, task: Task, keep_from: float, is_huge: bool) -> DataFrame:
        if self.cached is not None:
            copy = self.cached.where(f"position = {streams.STORED}").select("data")
            return jobs.mapped(copy, task.read_stored)
        is_kept = keep_from < math.inf
        storage = Storage(
            keep_from, checksum=True, few_bytes=FEW_BYTES_IF_KEPT if is_kept else FEW_BYTES
        )
        if not is_kept or self.level not in LEVELS:
            return self._reading(task, storage)
        results = self._reading(task, replace(storage, cache=True, on_disk="DISK" in self.level))
        # Huge values need the heap for themselves.
        level = "DISK_ONLY" if is_huge and "DISK" in self.level else self.level
        try:
            self.cached = results.persist(LEVELS[level])
        except PySparkException as error:
            raise RuntimeError(
                'This platform refuses to cache. Set intermediateStorageLevel="NONE", and the fit '
                "will read its input in every pass."
            ) from error
        return results.where(f"position != {streams.STORED}")


def _merged(reduction: Reduction, results: Iterable[list[Outcome]]) -> Outcome:
    """Small outcomes are merged in the order of their partitions, and large ones as they come."""
    merged, waiting = Outcome(0), []
    for outcomes in results:
        waiting += outcomes
        if len(waiting) * outcomes[0].value_bytes > DRIVER_BYTES:
            merged, waiting = functools.reduce(reduction.combine, waiting, merged), []
    return functools.reduce(reduction.combine, sorted(waiting, key=lambda o: o.partition), merged)
