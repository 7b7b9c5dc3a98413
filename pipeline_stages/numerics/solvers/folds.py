"""Rows in folds, and fits of several training sets that share every pass."""

import functools
import queue
from collections.abc import Callable, Collection, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from ..linalg.matrices import Array
from ..rows import FOLD, FOLD_KEY, Block, DataError, Rows, merge_optional

SPLITMIX = np.uint64(0xBF58476D1CE4E5B9)  # which spreads a change in any bit over the high ones


class Request(NamedTuple):
    """A pass over some folds."""

    folds: Collection[int]
    of: Callable[[Block], Any]
    merge: Callable[[Any, Any], Any]


@dataclass(frozen=True)
class Folding:
    """A row's fold is its key FOLD. Without one it is drawn, for its FOLD_KEY or for the row."""

    data: Rows
    count: int
    seed: int

    def gather[V](self, of: Callable[[Block], V], merge: Callable[[V, V], V]) -> dict[int, V]:
        """A value of each fold that has rows. It takes a pass."""
        values = self.answer([Request([fold], of, merge) for fold in range(self.count)])
        folds = {fold: value for fold, value in enumerate(values) if value is not None}
        if len(folds) < 2:
            raise DataError(
                "All rows are in one fold. Give more rows, keys or folds, another seed, or foldCol."
            )
        return folds

    def answer(self, requests: Sequence[Request]) -> list[Any]:
        """All in one pass. One whose folds have no rows gets None."""
        count, seed = self.count, self.seed  # so that the functions below travel without the data
        merges = [functools.partial(merge_optional, request.merge) for request in requests]

        def of(block: Block) -> list[Any]:
            folds, values = _folds_of(block, count, seed), [None] * len(requests)
            for fold in np.flatnonzero(np.bincount(folds)).tolist():
                rows = block.take(np.flatnonzero(folds == fold))
                for at, request in enumerate(requests):
                    if fold in request.folds:
                        values[at] = merges[at](values[at], request.of(rows))
            return values

        def merge(left: list[Any], right: list[Any]) -> list[Any]:
            return [merge(a, b) for merge, a, b in zip(merges, left, right, strict=True)]

        return self.data.reduce(of, merge)

    def together[R](self, tasks: Sequence[Callable[[SharedRows], R]]) -> list[R]:
        """Runs each task on a thread. A pass begins when all that have not ended wait for one."""
        asked = queue.SimpleQueue[tuple[Request, Future[Any]] | None]()

        def run(task: Callable[[SharedRows], R]) -> R:
            try:
                return task(SharedRows(asked, range(self.count)))
            finally:
                asked.put(None)

        with ThreadPoolExecutor(len(tasks)) as threads:
            results, running = [threads.submit(run, task) for task in tasks], len(tasks)
            waiting: list[tuple[Request, Future[Any]]] = []
            error: BaseException | None = None
            while running:
                try:
                    if len(waiting) < running:
                        if request := asked.get():
                            waiting.append(request)
                        else:  # a task has ended
                            running -= 1
                    elif error:  # each task ends by raising it
                        waiting.pop()[1].set_exception(error)
                    else:
                        for value in reversed(self.answer([request for request, _ in waiting])):
                            waiting.pop()[1].set_result(value)
                except BaseException as failure:  # an interrupt too, or the threads would never end
                    error = failure
        if error:
            raise error
        return [result.result() for result in results]


@dataclass(frozen=True)
class SharedRows(Rows):
    """Some folds, as a task of `Folding.together` sees them."""

    asked: queue.SimpleQueue[Any] = field(repr=False)
    folds: Collection[int]

    def within(self, folds: Collection[int]) -> SharedRows:
        return SharedRows(self.asked, folds)

    def reduce[V](self, of: Callable[[Block], V], merge: Callable[[V, V], V]) -> V:
        self.asked.put((Request(self.folds, of, merge), answer := Future[V]()))
        return answer.result()

    def sorted_by(self, keys: Sequence[str]) -> Rows:
        raise NotImplementedError("A search has no clustered errors.")


def _folds_of(block: Block, count: int, seed: int) -> Array:
    if FOLD in block.keys:
        return block.keys[FOLD].astype(np.intp)
    if FOLD_KEY in block.keys:
        salt = np.random.default_rng(seed % 2**64).integers(2**63, dtype=np.uint64)
        mixed = (block.keys[FOLD_KEY].view(np.uint64) ^ salt) * SPLITMIX
        return np.asarray((mixed >> np.uint64(32)) % np.uint64(count)).astype(np.intp)
    random = block.random(seed)
    return np.asarray(random.permutation(count)[random.permutation(len(block.y)) % count])
