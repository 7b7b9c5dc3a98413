"""A block in the stored copy that later passes read, and the checksum that guards such a copy."""

import mmap
import pickle
import tempfile
from typing import Any

import numpy as np
from scipy import sparse

from ...numerics.linalg.matrices import Array, Matrix, Mixed, with_values
from ..read.blocks import MIXER, Coded, RawBlock
from . import pickles

ALIGNMENT = 64


def pack(block: RawBlock) -> tuple[Any, ...]:
    """Plain arrays, which any worker can unpickle."""
    categories = [(coded.codes, coded.hashes) for coded in block.categories]
    roles = _narrowed(block.y), _narrowed(block.w), block.offset, dict(block.keys)
    return _pack_matrix(block.x), *roles, block.partition, block.index, categories


def unpack(fields: tuple[Any, ...]) -> RawBlock:
    x, y, w, *others, categories = fields
    numbers = _unpack_matrix(x), _widened(y), _widened(w)
    return RawBlock(*numbers, *others, categories=tuple(Coded(*coded) for coded in categories))  # type: ignore[misc]


def save(block: RawBlock, folder: str) -> str:
    """Writes a file of a new name, so that a task which runs again leaves no stale one in use.

    Its arrays follow the pickle as they are, so that `load` maps them and copies nothing.
    """
    buffers: list[pickle.PickleBuffer] = []
    skeleton = pickles.dumps(pack(block), buffers.append)
    with tempfile.NamedTemporaryFile(dir=folder, delete=False) as file:
        pickle.dump((skeleton, [buffer.raw().nbytes for buffer in buffers]), file)
        for buffer in buffers:
            file.write(bytes(-file.tell() % ALIGNMENT))
            file.write(buffer.raw())
    return file.name


def load(path: str) -> RawBlock:
    with open(path, "rb") as file:
        skeleton, sizes = pickle.load(file)
        at, whole = file.tell(), memoryview(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_COPY))
    buffers = []
    for size in sizes:
        at += -at % ALIGNMENT
        buffers.append(whole[at : at + size])
        at += size
    return unpack(pickle.loads(skeleton, buffers=buffers))


def checksum(block: RawBlock) -> int:
    """A sum of row hashes, so it depends on neither the order of rows nor how they are stored."""
    rows = _weighted_bits(block.x)
    roles = [values for values in (block.y, block.w, block.offset) if values is not None]
    keys = [block.keys[name] for name in sorted(block.keys)]
    levels = [coded.hashes[coded.codes] for coded in block.categories]
    for column in (*roles, *keys, *levels, block.y):
        rows ^= rows >> np.uint64(32)
        rows = rows * MIXER + column.view(np.uint64)
    return int(rows.sum())


def _weighted_bits(x: Matrix) -> Array:
    """Each row's sum of its values' bits, times an odd number for their column."""
    odd = 2 * np.arange(x.shape[1], dtype=np.uint64) + np.uint64(1)
    if isinstance(x, Mixed):
        full = np.einsum("ij,j->i", x.full.view(np.uint64), odd[x.columns])
        return np.asarray(full + _weighted_bits(x.rest))
    if sparse.issparse(x):
        return np.asarray(with_values(x, x.data.view(np.uint64)) @ odd)
    return np.asarray(np.einsum("ij,j->i", x.view(np.uint64), odd))


def _pack_matrix(x: Matrix) -> Any:
    if isinstance(x, Mixed):
        return [x.columns, x.full, _pack_matrix(x.rest)]
    if not sparse.issparse(x):
        return x
    indices = x.indices.astype(np.uint16) if x.shape[1] <= 2**16 else x.indices
    return _narrowed(x.data), indices, x.indptr, x.shape


def _unpack_matrix(x: Any) -> Matrix:
    if isinstance(x, list):
        return Mixed(x[0], x[1], _unpack_matrix(x[2]))
    if isinstance(x, tuple):
        values, indices, bounds, shape = x
        return sparse.csr_array(
            (_widened(values), indices.astype(bounds.dtype, copy=False), bounds), shape
        )
    return x


def _narrowed(values: Array) -> Array | int:
    """Indicators and unit weights are only counted. Counts and classes take a byte each."""
    if (values == 1).all():
        return len(values)
    with np.errstate(invalid="ignore"):
        small = values.astype(np.uint8)
    return small if (small == values).all() else values


def _widened(values: Array | int) -> Array:
    return np.ones(values) if isinstance(values, int) else values.astype(float, copy=False)
