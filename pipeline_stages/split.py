"""A train and validation split that depends on what rows hold, never on where they lie."""

import uuid
import warnings
import weakref
from collections.abc import Sequence

from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F
from pyspark.sql import types as T

from .model.listing import listed
from .spark import hashing
from .spark.draws import Draws, SideCounts, changing_columns, unless_changed
from .spark.plans import LogicalPlan
from .spark.read.columns import Schema, check_frame
from .stages.checks import real, whole

WRITE_OUT = "Write the data out first, and split what you read back."
ONE_SIDED = "The rows or keys are so few that all fell on one side. Another seed draws them anew."
# Equal rows draw together, with no shuffle, while that makes a side's size vary at most about twice
# as much as independent draws would.
MOST_COPIES = 4
CHANGED = f"The rows' values have changed since the split, as if by the clock. {WRITE_OUT}"

# A side that is split again draws afresh. Once it has been through further steps, only its rows can
# show that it is one, and few keys or a stream do not.
_depths = weakref.WeakKeyDictionary[DataFrame, int]()


def train_validation_split(
    df: DataFrame, fraction: float = 0.8, *, keyCols: Sequence[str] | None = None, seed: int = 0
) -> tuple[DataFrame, DataFrame]:
    """Splits `df` into a side with about `fraction` of the rows, and the rest.

    The sides are disjoint and complete, and the same for a `seed` however the rows are partitioned
    or ordered. With `keyCols`, rows that share a key stay together. A side can be split again with
    the same seed. It reads the rows once, to see that the draws suit them.

    >>> train, validation = train_validation_split(spark.range(1000))
    >>> train.count() + validation.count(), train.intersect(validation).count()
    (1000, 0)
    """
    fraction, seed = real(0, 1)("fraction", fraction), whole()("seed", seed)
    if fraction in (0, 1):
        raise ValueError(f"fraction={fraction:g} leaves one side empty. Give a share such as 0.8.")
    check_frame(df)
    if df.isStreaming and keyCols is None:
        raise ValueError("A stream cannot be split by row. Give keyCols, such as an id.")
    plan, columns = LogicalPlan.of(df), _columns(df, keyCols)
    times = [name for name, _, kind in columns if isinstance(kind, T.DatetimeType)]
    if df.isStreaming and times and plan.may_read_the_clock:
        raise ValueError(f"The values of {listed(times)} may change between reads. Key by an id.")
    if not (df.isStreaming or plan.is_steady):
        columns = _steady(df, plan, columns, by_key=keyCols is not None)

    content, copy = (f"{name}_{uuid.uuid4().hex[:8]}" for name in ("content", "copy"))
    values = [(value, kind) for _, value, kind in columns]
    if keyCols:
        rows = hashing.with_key(df, content, values, in_any_type=True)
    else:
        rows = hashing.with_hash(df, content, values)
    draws = Draws(content, "0" if keyCols else "1", fraction, seed, 1 + _depths.get(df, 0))
    is_unchanged = F.lit(True)
    if not df.isStreaming:
        if plan.may_read_the_clock:  # a value such as today's date is the same in two reads
            is_unchanged = unless_changed(rows, content, CHANGED)
        counts = SideCounts.of(rows, draws)
        if not keyCols and counts.copies > MOST_COPIES:
            rows, draws = hashing.with_copy_numbers(rows, content, copy), draws.numbered(copy)
            counts = SideCounts.of(rows, draws)
        draws, in_train = counts.fair_draws(rows, by_key=bool(keyCols))
        if counts.rows and in_train in (0, counts.rows):
            warnings.warn(ONE_SIDED, stacklevel=2)
    is_train = F.expr(draws.is_train)
    train, validation = (
        rows.where(is_unchanged & side).drop(content, copy) for side in (is_train, ~is_train)
    )
    _depths[train] = _depths[validation] = draws.depth
    return train, validation


def _columns(df: DataFrame, keys: Sequence[str] | None) -> list[tuple[str, Column, T.DataType]]:
    """The name, the value and the type of each column that decides a row's side."""
    schema = Schema(df)
    if keys is not None:
        names = [keys] if isinstance(keys, str) else keys
        if not names:
            raise ValueError("keyCols is empty. Name a column, or leave it out to split by row.")
        fields = [schema.field(name, "keyCols") for name in names]
    elif len(schema.index) == len(schema.fields):
        fields = schema.fields
    else:  # names repeat
        pairs = hashing.by_position(F.struct("*"), df.schema)
        return [(field.name, *pair) for field, pair in zip(schema.fields, pairs, strict=True)]
    return [(field.name, schema.column(field.name), field.dataType) for field in fields]


def _steady(
    df: DataFrame, plan: LogicalPlan, columns: list[tuple[str, Column, T.DataType]], by_key: bool
) -> list[tuple[str, Column, T.DataType]]:
    """Those of `columns` that are the same in every read."""
    hashes = [F.xxhash64(*hashing.hashable(value, kind)) for _, value, kind in columns]
    changing = changing_columns(df, hashes, plan.may_read_the_clock)
    if changing and (by_key or len(changing) == len(columns)):
        names = listed([columns[at][0] for at in sorted(changing)])
        raise ValueError(
            f"The values of {names} change between reads, "
            f"so no split by them could be disjoint. {WRITE_OUT}"
        )
    return [column for at, column in enumerate(columns) if at not in changing]
