"""From raw blocks to those with a model's columns, on a worker."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from ...model.columns import ColumnMaker
from ...model.encoding import RESPONSE, Encoding
from ...model.expressions import Expression
from ...model.operations import evaluate
from ...model.variables import MISSING, Variable
from ...numerics.linalg.matrices import Array, beside, unmixed
from ...numerics.rows import LEVEL, Block, DataError
from .blocks import Coded, RawBlock, hashes_of
from .cells import Positions

REFUSED = -1  # in place of a code

type Codes = dict[int | str, Array]  # by a category's use: a variable's index, RESPONSE or LEVEL


@dataclass(frozen=True)
class Lookup:
    """From a level's hash to its code in the encoding."""

    hashes: Array  # in order
    codes: Array
    name: str
    unseen_code: int

    @staticmethod
    def of(variable: Variable, last_is_unseen: bool) -> Lookup:
        levels, last = variable.levels, len(variable.levels) - 1
        codes = np.arange(len(levels), dtype=np.int32)
        if variable.is_filled and MISSING not in levels:
            # Without a level, a gap takes the average, which only an added last level can hold.
            levels, codes = (
                (*levels, MISSING),
                np.append(codes, codes[min(variable.gap_code, last)]),
            )
        hashes, unseen = hashes_of(pa.array(levels, pa.string())), variable.other_code
        if unseen is None:
            unseen = last if last_is_unseen else REFUSED
        order = np.argsort(hashes)
        return Lookup(hashes[order], codes[order], variable.name, unseen)

    def __call__(self, coded: Coded) -> Array:
        at = np.minimum(np.searchsorted(self.hashes, coded.hashes), len(self.hashes) - 1)
        is_known = self.hashes[at] == coded.hashes
        codes = np.where(is_known, self.codes[at], self.unseen_code)[coded.codes]
        if codes.min() < 0:
            raise DataError(
                f"Column {self.name!r} has a level that was not seen when its levels were found. "
                'Set unseenLevels="average" on a model or, if the rows of a fit change between '
                "reads, write them out first."
            )
        return np.asarray(codes)


@dataclass(frozen=True)
class Encoder:
    columns: ColumnMaker
    lookups: Mapping[int | str, Lookup]  # of the categories that were read as text
    crossings: Mapping[tuple[int, ...], tuple[int, ...]]  # and how many levels their members have
    # What the curves make of a row's last numbers.
    curve_inputs: int
    numbers: tuple[Expression, ...]
    bins: Mapping[int, tuple[Expression, Array]]  # with the code of each bin. A gap's comes first.

    @staticmethod
    def of(encoding: Encoding, last_is_unseen: bool = False) -> Encoder:
        """With `last_is_unseen`, each category's last level stands for all that it lacks."""
        lookups = {
            use: Lookup.of(v, last_is_unseen) for use, v in encoding.read_categories().items()
        }
        crossings = {crossing: _shape(encoding, crossing) for crossing in encoding.crossings()}
        numbers, bins = [], {}
        for at, variable in [*enumerate(encoding.variables)][encoding.read_count :]:
            value = encoding.of_curve_inputs(variable.expression)
            if variable.is_category:
                # A bin that merged with its neighbour has no level, and no row can fall in it.
                codes = [variable.code(k) or 0 for k in range(1, len(value.arguments))]
                bins[at] = value, np.array([variable.gap_code, *codes], np.int32)
            else:
                numbers.append(value)
        inputs = len(encoding.curve_inputs)
        return Encoder(ColumnMaker.of(encoding), lookups, crossings, inputs, tuple(numbers), bins)

    def codes(self, block: RawBlock) -> Codes:
        each = zip(self.lookups.items(), block.categories, strict=True)
        codes = {use: lookup(coded) for (use, lookup), coded in each}
        inputs = block.last_numbers(self.curve_inputs) if self.bins else None
        for at, (value, by_bin) in self.bins.items():
            codes[at] = by_bin[np.fmax(evaluate(value, inputs), 0).astype(np.intp)]
        return codes

    def cells(self, block: RawBlock) -> Positions:
        """The combinations of levels that these rows have."""
        codes = self.codes(block)
        return {
            crossing: np.unique(np.ravel_multi_index([codes[at] for at in crossing], shape))
            for crossing, shape in self.crossings.items()
        }

    def __call__(self, block: RawBlock) -> Block:
        codes, numbers = self.codes(block), block.x
        if self.curve_inputs:
            inputs = block.last_numbers(self.curve_inputs)
            with np.errstate(all="ignore"):
                made = np.reshape(
                    [evaluate(value, inputs) for value in self.numbers], (-1, len(inputs))
                )
            numbers = beside([unmixed(numbers)[:, : -self.curve_inputs], made.T])
        y = codes[RESPONSE].astype(float) if RESPONSE in codes else block.y
        keys = {**block.keys, LEVEL: codes[LEVEL]} if LEVEL in codes else block.keys
        x = self.columns(numbers, codes)  # type: ignore[arg-type]
        return Block(x, y, block.w, block.offset, keys, block.partition, block.index)


def _shape(encoding: Encoding, crossing: tuple[int, ...]) -> tuple[int, ...]:
    return tuple(len(encoding.variables[at].levels) for at in crossing)
