"""Passes that the driver runs itself, over blocks that the workers have handed to it."""

import contextlib
import functools
import os
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np
from pyspark import InheritableThread
from pyspark.sql import SparkSession
from threadpoolctl import ThreadpoolController

from ..session import on_a_worker
from .worker import Reduction

UNWATCHED_SECONDS, POLL_SECONDS = 1.0, 0.01

# A pass takes every core, and the limit on BLAS threads holds for the whole process.
_one_at_a_time = threading.Lock()
_blas = functools.cache(ThreadpoolController)


def reduce_on_threads(
    blocks: Sequence[Callable[[], Any]], reduction: Reduction, cores: int, check: Callable[[], None]
) -> Any:
    """Merges in the order of the `blocks`, each of which loads one. `check` may end the pass."""
    errors = np.geterr()  # which a new thread would not inherit

    def run(load: Callable[[], Any]) -> Any:
        check()
        with np.errstate(**errors):
            return reduction.of(load())

    if min(cores, len(blocks)) == 1:
        return functools.reduce(reduction.merge, map(run, blocks))
    with _one_at_a_time, _blas().limit(limits=1), ThreadPoolExecutor(cores) as threads:
        values = threads.map(run, blocks, buffersize=cores + 1)  # so few are held at once
        return functools.reduce(reduction.merge, values)


class Canceller:
    """Lets `cancelJobGroup` and its kin stop the driver's passes.

    They reach only running jobs. So once the passes have gone on for a while, a job of one idle
    task runs in the caller's group for as long as a file exists. If it fails, so does the fit.
    """

    def __init__(self, spark: SparkSession, folder: str) -> None:
        self.spark, self.flag = spark, os.path.join(folder, "running")
        self.since: float | None = None
        self.error: Exception | None = None

    @contextlib.contextmanager
    def watching(self) -> Iterator[Callable[[], None]]:
        """Around a pass. It gives the function that raises if the fit was cancelled."""
        self.since = self.since or time.monotonic()
        if time.monotonic() - self.since > UNWATCHED_SECONDS and not os.path.exists(self.flag):
            open(self.flag, "x").close()
            self._thread().start()
        yield self._check

    def pause(self) -> None:
        """Frees the job's core, before the fit runs a job of its own."""
        self.since = None
        with contextlib.suppress(FileNotFoundError):
            os.remove(self.flag)

    def _check(self) -> None:
        if self.error:
            raise self.error

    def _thread(self) -> threading.Thread:
        flag, pause = self.flag, POLL_SECONDS

        def idle() -> str:
            while os.path.exists(flag):
                time.sleep(pause)
            return ""

        def run() -> None:
            try:
                on_a_worker(self.spark, idle)
            except Exception as error:
                self.error = error

        return InheritableThread(run, session=self.spark, daemon=True)
