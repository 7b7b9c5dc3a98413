import pickle
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_array_equal
from scipy import sparse

from pipeline_stages.numerics.linalg.matrices import best_storage, dense, value_count
from pipeline_stages.spark.passes import stored, streams
from pipeline_stages.spark.passes.stored import checksum
from pipeline_stages.spark.passes.worker import Reduction, Route, Storage, Task
from pipeline_stages.spark.read.audit import Audit
from pipeline_stages.spark.read.batches import partitions, read_blocks
from pipeline_stages.spark.read.blocks import Coded, RawBlock
from pipeline_stages.spark.read.layout import Layout, Limits


def as_batch(x, is_dense, partition=0):
    def features(row, whole):
        at = np.flatnonzero(row)
        if whole:
            return [-1, *row]
        return [-2 - len(row), *at] if (row[at] == 1).all() else [len(row), *at, *row[at]]

    rows = zip(np.broadcast_to(partition, len(x)), x, is_dense, strict=True)
    lists = [np.array([at, 1, *features(row, whole)], float) for at, row, whole in rows]
    return pa.RecordBatch.from_pydict({"part0": pa.array(lists, pa.list_(pa.float64()))})


def blocks_of(batches, **limits):
    return list(read_blocks(0, batches, Layout(1, limits=Limits(**limits)), Audit()))


@given(
    seed=st.integers(0, 10**6),
    filled=st.floats(0, 1),
    whole=st.floats(0, 1),
    step=st.integers(1, 400),
)
def test_mixed_rows_in_sliced_batches_arrive_as_they_were(seed, filled, whole, step):
    random = np.random.default_rng(seed)
    x = random.normal(size=(300, 7)) * (random.random((300, 7)) < filled)
    x[::3] = x[::3] != 0
    batch = as_batch(x, random.random(300) < whole)
    blocks = blocks_of([batch.slice(at, step) for at in range(0, 300, step)], block_bytes=1600)
    assert_array_equal(np.vstack([dense(block.x) for block in blocks]), x)
    assert [len(b.y) for b in blocks] == [len(b.y) for b in blocks_of([batch], block_bytes=1600)]


def test_a_long_partition_is_cut_into_near_equal_blocks_as_it_streams():
    batch, read = as_batch(np.ones((100, 2)), [True] * 100), []
    batches = (read.append(at) or batch for at in range(41))
    blocks = read_blocks(0, batches, Layout(1, limits=Limits(block_bytes=40 * 400)), Audit())
    sizes = [len(next(blocks).y)]
    assert len(read) == 13
    sizes += [len(block.y) for block in blocks]
    assert sum(sizes) == 4100 and min(sizes) >= 400 * 2 / 3 and max(sizes) == 400


def test_wide_rows_stay_sparse():
    (block,) = blocks_of([as_batch(np.eye(500), [False] * 500)])
    assert sparse.issparse(block.x) and block.x.nnz == 500


def test_a_batch_is_divided_among_the_partitions_it_spans():
    batch = as_batch(np.ones((6, 1)), [True] * 6, [4, 4, 9, 9, 9, 2])
    runs = partitions([batch.slice(0, 3), batch.slice(3)])
    assert [(at, sum(map(len, run))) for at, run in runs] == [(4, 2), (9, 3), (2, 1)]


def test_a_few_full_columns_beside_indicators_are_stored_apart():
    x = np.column_stack(
        [np.eye(40)[np.arange(200) % 40], np.random.default_rng(0).random((200, 3))]
    )
    mixed = best_storage(sparse.csr_array(x))
    assert (mixed.columns.tolist(), value_count(mixed)) == ([40, 41, 42], 800)
    assert_array_equal(dense(mixed), x)


@given(seed=st.integers(0, 10**6), full_rows=st.integers(0, 200))
def test_storage_keeps_every_value_wherever_the_full_rows_lie(seed, full_rows):
    random = np.random.default_rng(seed)
    x = random.integers(-2, 3, (200, 60)) * (random.random((200, 60)) < 0.05) * 1.0
    x[:full_rows, random.choice(60, 4)] = random.normal(size=(full_rows, 4))
    plain = RawBlock(x + 0.0, np.zeros(200), np.ones(200))
    block = replace(plain, x=best_storage(sparse.csr_array(x)))
    assert_array_equal(dense(stored.unpack(stored.pack(block)).x), x)
    assert checksum(block) == checksum(plain)


def test_columns_that_are_full_only_in_the_first_rows_take_no_more_room():
    x = sparse.vstack([sparse.csr_array(np.ones((100, 500))), sparse.eye(5000, 500)], "csr")
    assert value_count(best_storage(sparse.csr_array(x))) == x.nnz


@pytest.mark.parametrize("width", [2**16, 2**16 + 1])
def test_a_stored_block_keeps_its_last_column(width):
    x = sparse.csr_array(([1.0], [width - 1], [0, 1]), shape=(1, width))
    back = stored.unpack(stored.pack(RawBlock(x, np.ones(1), np.ones(1))))
    assert_array_equal(back.x.toarray(), x.toarray())


def test_the_checksum_sees_every_role_but_not_the_rows_order_or_storage():
    x, y, w = np.eye(40)[np.arange(200) % 40], np.arange(200) % 2 * 1.0, np.ones(200)
    levels = (Coded.of(pa.array(["a", "b"] * 100)),)
    block = RawBlock(x, y, w, 2 * y, {"cluster": np.arange(200)}, categories=levels)
    usual = checksum(block)
    assert checksum(replace(block, x=sparse.csr_array(x)).take(np.arange(200)[::-1])) == usual
    changes = {
        "x": np.roll(x, 1, axis=1),
        "y": 1 - y,
        "w": 2 * w,
        "offset": y,
        "keys": {"cluster": np.arange(200) // 2},
        "categories": (Coded.of(pa.array(["a", "c"] * 100)),),
    }
    assert usual not in (checksum(replace(block, **{name: v})) for name, v in changes.items())


def test_stored_blocks_come_back_with_every_role(tmp_path):
    for values in np.array([[1.0, 255.0], [1.0, 256.0], [0.5, -1.0]]):
        block = RawBlock(
            sparse.csr_array(np.diag(values)), values, np.ones(2), -values, {"fold": values}, 3, 4
        )
        back = stored.load(stored.save(block, tmp_path))
        assert_array_equal(back.x.toarray(), np.diag(values))
        assert_array_equal([back.y, -back.offset, back.keys["fold"]], [values] * 3)
        assert (back.partition, back.index) == (3, 4)


def test_a_strided_block_is_mapped_from_its_file_and_not_copied(tmp_path):
    table = np.random.default_rng(0).normal(size=(1000, 5))
    path = stored.save(RawBlock(table[:, 1:], table[:, 0], np.ones(1000)), tmp_path)
    with open(path, "rb") as file:
        _, mapped_bytes = pickle.load(file)
    assert sum(mapped_bytes) == table.nbytes
    assert_array_equal(stored.load(path).x, table[:, 1:])


@given(sizes=st.lists(st.integers(0, 2**20), max_size=4), step=st.integers(1, 900))
def test_values_survive_any_rebatching(sizes, step):
    sent = [np.random.default_rng(size).bytes(size) for size in sizes]
    batches = streams.to_batches(b"".join(map(pickle.dumps, sent)), streams.STORED)
    cut = [batch.slice(at, step) for batch in batches for at in range(0, len(batch), step)]
    assert list(streams.unpickled(streams.batch_bytes(cut))) == sent


def task_on_ten_partitions(way, storage):
    """The task's output, and its input."""
    batches = (as_batch(np.ones((5, 2)), [True] * 5, partition) for partition in range(10))
    task = Task(Reduction(lambda block: len(block.y), np.add), way)
    return task.read_source(batches, Layout(1), storage), batches


@pytest.mark.parametrize("on_disk", [True, False])
def test_stored_rows_go_to_spark_only_after_the_input_has_ended(monkeypatch, tmp_path, on_disk):
    monkeypatch.setenv("SPARK_LOCAL_DIRS", str(tmp_path))
    storage = Storage(0, checksum=True, cache=True, on_disk=on_disk)
    output, unread = task_on_ten_partitions(Route(), storage)
    first = next(output)
    assert not list(unread) and not list(tmp_path.iterdir())
    *copy, outcomes = streams.unpickled(streams.batch_bytes([first, *output]))
    assert [stored.unpack(fields).partition for fields, _ in copy] == list(range(10))
    assert sum(outcome.value for outcome in outcomes) == 50


def test_what_waits_in_a_file_is_encrypted(monkeypatch, tmp_path):
    monkeypatch.setattr(streams.tempfile, "TemporaryFile", lambda dir: open(tmp_path / "f", "w+b"))  # noqa: SIM115
    sent = list(streams.to_batches(b"secret" * 999, streams.STORED))
    assert list(streams.spooled(iter(sent), on_disk=True)) == sent
    assert b"secret" not in (tmp_path / "f").read_bytes()


def test_a_task_that_withholds_its_value_leaves_no_input_unread():
    output, unread = task_on_ten_partitions(Route(quota=1), Storage(np.inf, checksum=False))
    ((outcome,),) = streams.unpickled(streams.batch_bytes(output))
    assert outcome.withheld and not list(unread)
