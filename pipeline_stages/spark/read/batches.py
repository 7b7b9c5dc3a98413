"""From Arrow batches to blocks, with no work per row in Python."""

import itertools
from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa
from scipy import sparse

from ...numerics.linalg.matrices import (
    Array,
    Matrix,
    beside,
    best_storage,
    stored_values,
    with_values,
)
from ...numerics.rows import FOLD, DataError
from . import audit as faults
from .audit import Audit
from .blocks import Coded, RawBlock
from .layout import LABEL, OFFSET, WEIGHT, Layout, Limits, Lists

MAX_BLOCK_BYTES = 2**25


def check_width(width: int, limits: Limits) -> None:
    if width > limits.width:
        limit = f"{width:,} features pass this fit's limit of {limits.width:,}."
        raise DataError(f"{limit} {limits.too_wide}")


def partitions(batches: Iterable[pa.RecordBatch]) -> Iterator[tuple[int, Iterator[pa.RecordBatch]]]:
    """A task's batches by the partition they came from. A task reads several, one after another."""

    def runs() -> Iterator[tuple[int, pa.RecordBatch]]:
        for batch in batches:
            lists = batch["part0"]
            if len(lists) and (first := lists[0][0].as_py()) == lists[-1][0].as_py():
                yield int(first), batch
                continue
            ids = Lists.of(lists).at(0)
            starts = np.flatnonzero(np.diff(ids, prepend=-1))
            for start, stop in itertools.pairwise([*starts, len(ids)]):
                yield int(ids[start]), batch.slice(start, stop - start)

    for partition, run in itertools.groupby(runs(), lambda pair: pair[0]):
        yield partition, (batch for _, batch in run)


def read_blocks(
    partition: int, batches: Iterable[pa.RecordBatch], layout: Layout, audit: Audit
) -> Iterator[RawBlock]:
    """A partition's usable rows. After the first fault it only counts, in `audit`."""
    for index, table in enumerate(_cut(batches, layout)):
        columns = {name: _one_array(table[name]) for name in table.column_names}
        block = _to_block(columns, layout, audit)
        if block is not None:
            audit.used += len(block.y)
            yield replace(block, partition=partition, index=index)


def _cut(batches: Iterable[pa.RecordBatch], layout: Layout) -> Iterator[pa.Table]:
    """Near-equal tables of bounded size, wherever the batches happened to end."""
    held: list[pa.RecordBatch] = []
    sizes: list[Array] = []
    total = limit = 0
    for batch in batches:
        if not limit:  # a block should outweigh the p x p matrix that it adds to
            width = _checked_width(layout.lists(batch), layout)
            limit = max(layout.limits.block_bytes, min(32 * width**2, MAX_BLOCK_BYTES))
        held.append(batch)
        lengths = [np.diff(batch[name].offsets) for name in layout.part_names]
        sizes.append(8 * (np.add.reduce(lengths, dtype=np.int64) + len(layout.most_levels)))
        total += int(sizes[-1].sum())
        while total > 3 * limit:
            table, size = pa.Table.from_batches(held), np.concatenate(sizes)
            rows = max(1, int(np.searchsorted(np.cumsum(size), limit, side="right")))
            held, sizes, total = table.slice(rows).to_batches(), [size[rows:]], size[rows:].sum()
            yield table.slice(0, rows)
    if total:
        table, ends = pa.Table.from_batches(held), np.cumsum(np.concatenate(sizes))
        bounds = np.searchsorted(ends, np.linspace(0, total, -(-total // limit) + 1), side="right")
        for start, stop in itertools.pairwise(np.unique(bounds)):
            yield table.slice(start, stop - start)


def _checked_width(parts: list[Lists], layout: Layout) -> int:
    """The number of features, which is refused here if it is past the limit."""
    width = sum(int(part.widths.max(initial=0)) for part in parts)
    check_width(width, layout.limits)
    return width


def _to_block(columns: dict[str, Any], layout: Layout, audit: Audit) -> RawBlock | None:
    parts = layout.lists(columns)
    rows = len(parts[0].lengths)
    _checked_width(parts, layout)
    audit.rows += rows
    invalid, is_idle, lacks_a_role = np.zeros((3, rows), bool)
    imputes, skips = layout.invalid == "impute", layout.invalid in ("skip", "keep")

    def missing(fault: tuple[Any, ...], where: Array) -> None:
        invalid[where] = ~is_idle[where]
        if not skips:
            count(fault, invalid[where] & ~lacks_a_role[where])

    def count(fault: tuple[Any, ...], where: Array) -> None:
        if where.any():
            audit.faults[fault] += int(where.sum())

    roles = {role: parts[0].at(1 + at) for at, role in enumerate(layout.roles)}
    if layout.has_exposures and {LABEL, OFFSET} <= roles.keys():
        # A row with no exposure and no count fits any model exactly, so it has no weight.
        is_idle = np.isneginf(roles[OFFSET]) & (roles[LABEL] == 0)
        roles[OFFSET] = np.where(is_idle, 0.0, roles[OFFSET])
        roles[WEIGHT] = np.where(is_idle, 0.0, roles.get(WEIGHT, 1.0))
    if {LABEL, WEIGHT} <= roles.keys():  # nor does a rate of 0 / 0 count, at a weight of zero
        roles[LABEL] = np.where(roles[WEIGHT] == 0, 0.0, roles[LABEL])
    texts = layout.categories(columns)
    if imputes:  # which skips these rows. A value that is bad, and no gap, has come as infinity.
        nulls = [
            *(columns[name] for name in layout.keys),
            *([] if LABEL in roles else [texts[layout.response]]),
        ]
        lacks_a_role = np.any([*map(np.isnan, roles.values()), *map(_nulls, nulls)], axis=0)
    for role, values in roles.items():
        missing((faults.MISSING, role), ~np.isfinite(values))
    for name in layout.keys:
        missing((faults.MISSING, name), _nulls(columns[name]))
    for at, levels in enumerate(texts):
        missing((faults.MISSING_LEVEL, at), _nulls(levels))

    matrices = []
    for part, lists in enumerate(parts):
        widths = lists.widths
        missing((faults.MISSING_PART, part), widths < 0)
        seen = (
            {widths[0]: rows}
            if (widths == widths[0]).all()
            else dict(zip(*np.unique_counts(widths), strict=True))
        )
        audit.widths.update({(part, int(width)): int(n) for width, n in seen.items() if width >= 0})
        if len(seen.keys() - {-1}) == 1:
            matrices.append(lists.matrix(int(widths.max())))
            filled = layout.curve_inputs if imputes and part == len(parts) - 1 else 0
            for position, where in _non_finite(matrices[-1], filled):
                missing((faults.MISSING_FEATURE, part, position), where)

    y, w, valid = roles.get(LABEL, np.zeros(rows)), roles.get(WEIGHT, np.ones(rows)), ~invalid
    used = valid & (w > 0)
    count((faults.NEGATIVE_WEIGHT,), valid & (w < 0))
    for at, rule in enumerate(layout.label_rules if LABEL in roles else ()):
        count((faults.BAD_LABEL, at), used & rule.is_broken(y))
    if FOLD in roles:
        count((faults.NOT_A_FOLD,), valid & ~np.isin(roles[FOLD], np.arange(layout.folds)))
    audit.skipped += int(invalid.sum())
    if not audit.clean or not used.any():
        return None

    # A hash must not become a float, as it would beside a null.
    keys = {name: columns[name].fill_null(0).to_numpy() for name in layout.keys}
    keys |= {FOLD: roles[FOLD]} if FOLD in roles else {}
    categories = tuple(map(Coded.of, texts))
    x = best_storage(beside(matrices))
    block = RawBlock(x, y, w, roles.get(OFFSET), keys, categories=categories)
    return block if used.all() else block.take(np.flatnonzero(used))


def _nulls(column: pa.Array) -> Array:
    return np.asarray(column.is_null().to_numpy(zero_copy_only=False))


def _non_finite(x: Matrix, filled: int) -> Iterator[tuple[int, Array]]:
    """Each column that has a null, NaN or infinity, with the rows where. The last so many are
    `filled`, and may have gaps."""
    finite = np.isfinite(stored_values(x))
    if filled:
        finite[:, -filled:] = ~np.isinf(x[:, -filled:])
    if finite.all():
        return
    bad = sparse.csc_array(with_values(x, ~finite))
    bad.eliminate_zeros()
    for position in np.flatnonzero(np.diff(bad.indptr)):
        yield int(position), bad.indices[bad.indptr[position] : bad.indptr[position + 1]]


def _one_array(column: pa.ChunkedArray) -> pa.Array:
    return column.chunk(0) if column.num_chunks == 1 else column.combine_chunks()
