"""A bar for whoever watches a long fit, and a log line for every pass."""

import logging
import sys
import time

from tqdm import tqdm

logger = logging.getLogger("pipeline_stages")
QUIET_SECONDS, REDRAW_SECONDS = 3.0, 0.1


class Progress:
    def __init__(self, name: str) -> None:
        self.name = name
        self.latest = ""
        self.since = time.perf_counter()
        self.bar = tqdm(
            desc=name,
            bar_format="{desc}: pass {n}{postfix} [{elapsed}]",
            delay=QUIET_SECONDS,
            mininterval=REDRAW_SECONDS,
            miniters=0,
            leave=False,
            disable=False if "ipykernel" in sys.modules else None,  # None: unless on a terminal
        )

    def passed(self, number: int, driver_bytes: int) -> None:
        seconds, self.since = time.perf_counter() - self.since, time.perf_counter()
        line = "%s: pass %d, %.2f s, %d bytes to the driver%s"
        logger.info(line, self.name, number, seconds, driver_bytes, self.latest)
        self.bar.update()

    def report(self, objective: float) -> None:
        self.announce(f"objective so far {objective:.10g}")

    def announce(self, stage: str) -> None:
        self.latest = f", {stage}"
        self.bar.set_postfix_str(stage, refresh=False)
        self.bar.update(0)

    def close(self) -> None:
        self.bar.close()
