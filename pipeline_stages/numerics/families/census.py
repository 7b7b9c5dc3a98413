"""What an iterative fit learns in its first pass: the moments, the classes and the offsets."""

from dataclasses import dataclass, replace

import numpy as np

from ..linalg.matrices import Array, dense, shift, sums_by_code, weighted_sums
from ..linalg.moments import Moments
from ..rows import Block, DataError

MAX_CLASS_TERMS = 2**24  # classes times features, in any classifier


@dataclass(frozen=True)
class Offsets:
    least: float
    total: float  # sum of w * offset
    log_exposure: float  # log of the sum of w * exp(offset)

    @staticmethod
    def of(offset: Array, w: Array) -> Offsets:
        most = offset.max()
        return Offsets(offset.min(), float(w @ offset), most + np.log(w @ np.exp(offset - most)))

    def merge(self, other: Offsets) -> Offsets:
        log_exposure = np.logaddexp(self.log_exposure, other.log_exposure)
        return Offsets(min(self.least, other.least), self.total + other.total, log_exposure)


@dataclass(frozen=True)
class Census:
    moments: Moments  # of the features and the label itself
    offsets: Offsets | None
    classes: Array  # the labels that occur, in order. None are listed for a label of numbers.
    weights: Array  # each class's total
    sums: Array  # (classes, p): each class's sum of w (x - overall mean)

    @staticmethod
    def of(block: Block, diagonal: bool = False) -> Census:
        moments = Moments.of(replace(block, offset=None), diagonal)
        offsets = None if block.offset is None else Offsets.of(block.offset, block.w)
        return Census.of_moments(moments, offsets)

    @staticmethod
    def of_moments(moments: Moments, offsets: Offsets | None = None) -> Census:
        return Census(moments, offsets, np.zeros(0, int), np.zeros(0), np.zeros((0, moments.width)))

    @staticmethod
    def of_classes(block: Block, diagonal: bool = False) -> Census:
        census, labels = Census.of(block, diagonal), block.y.astype(np.intp)
        totals = np.bincount(labels, block.w)
        classes = np.flatnonzero(totals)
        _check_size(len(classes), block.width)
        codes, origin = np.cumsum(totals > 0)[labels] - 1, census.moments.far_origin(True)
        x = shift(block.x, origin)
        if len(classes) == 2:  # two products cost less than sorting the rows by class
            sums = np.array([weighted_sums(x, block.w * (codes == code)) for code in (0, 1)])
        else:
            sums = dense(sums_by_code(x, codes, len(classes), block.w))
        sums -= np.outer(totals[classes], census.moments.shifted(origin).mean[:-1])
        return replace(census, classes=classes, weights=totals[classes], sums=sums)

    def merge(self, other: Census) -> Census:
        moments = self.moments.merge(other.moments)
        classes = np.union1d(self.classes, other.classes)
        _check_size(len(classes), moments.width)
        weights, sums = np.zeros(len(classes)), np.zeros((len(classes), moments.width))
        for part in (self, other):
            at = np.searchsorted(classes, part.classes)
            gap = part.moments.mean_from(moments.origin) - moments.remainder
            weights[at] += part.weights
            sums[at] += part.sums + np.outer(part.weights, gap[:-1])
        offsets = self.offsets and other.offsets and self.offsets.merge(other.offsets)
        return Census(moments, offsets, classes, weights, sums)

    def shifted(self, origin: Array) -> Census:
        return replace(self, moments=self.moments.shifted(origin))

    def without_features(self) -> Census:
        moments = self.moments.rearranged(np.zeros(0, int))
        moments = replace(moments, scatter=moments.scatter.reshape(1, 1))
        return replace(self, moments=moments, sums=self.sums[:, :0])


def _check_size(classes: int, width: int) -> None:
    if classes > 2 and classes * width > MAX_CLASS_TERMS:
        raise DataError(
            f"{classes:,} classes of {width:,} features pass the limit of {MAX_CLASS_TERMS:,} "
            "coefficients. Check that the label is not an id, or use fewer features."
        )
