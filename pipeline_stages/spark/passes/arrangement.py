"""How a source's rows are spread over tasks: as they lie, dealt into blocks, or sorted by key."""

import math
from collections.abc import Sequence

from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from ..hashing import with_copy_numbers, with_hash
from ..plans import PhysicalPlan
from ..read.source import Source
from ..session import LocalMachine

# A cluster's cores cannot be counted, so there a task gets partitions up to about this size.
TASK_BYTES, LEAST_TASKS, MOST_TASKS = 2**24, 16, 2**20


def as_they_lie(source: Source) -> DataFrame:
    """A Python task costs some 50 ms before its first row, so where that is safe one reads many
    partitions. Each row still tells which it came from."""
    frame, plan = source.packed(source.selected), PhysicalPlan.of(source.selected)
    if not plan.may_coalesce:
        return frame
    if machine := LocalMachine.of(frame.sparkSession):
        return frame.coalesce(machine.cores)
    return frame.coalesce(max(LEAST_TASKS, math.ceil(min(plan.size / TASK_BYTES, MOST_TASKS))))


def dealt(source: Source, blocks: int, seed: int) -> DataFrame:
    """Each row's partition is one of `blocks`, drawn from its values and the seed alone, so that a
    task which runs again deals the same."""
    rows = source.selected
    values = [(F.col(field.name), field.dataType) for field in rows.schema.fields]
    rows = with_copy_numbers(with_hash(rows, "content", values), "content", "copy")
    block = F.pmod(F.xxhash64(F.lit(f"block {seed}"), "content", "copy"), F.lit(blocks))
    rows = rows.withColumn("block", block).repartition("block")
    return source.packed(rows.sortWithinPartitions("block", "content", "copy"), "block")


def sorted_by(source: Source, keys: Sequence[str]) -> DataFrame:
    return source.packed(source.selected.repartition(*keys).sortWithinPartitions(*keys))
