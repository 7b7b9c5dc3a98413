"""Mergeable tallies of a classifier's predictions, from which its metrics and curves follow."""

from dataclasses import dataclass

import numpy as np
lazy from scipy import special

from ..linalg.matrices import Array, dense
from ..rows import Block

MAX_POINTS = 4000
FINEST = 48  # log-odds are first told apart to 2^-48


@dataclass(frozen=True)
class Histogram:
    """Weights by score: each score alone if there are few, else in equal steps of log-odds."""

    level: int  # a bin is 2^-level wide
    thresholds: Array  # each bin's lowest score, ascending
    sums: Array  # (3, bins): the weight of label 0, that of label 1, and the sum of w * score

    @staticmethod
    def of(scores: Array, sums: Array, level: int = FINEST) -> Histogram:
        order = np.argsort(scores, kind="stable")
        scores, sums = scores[order], sums[:, order]
        keys = np.floor(np.clip(special.logit(scores), -750, 40) * 2.0**level).astype(np.int64)
        starts = np.arange(len(keys))
        while True:
            first = np.append(True, keys[1:] != keys[:-1])
            starts, keys = starts[first], keys[first]
            if len(starts) <= MAX_POINTS:
                return Histogram(level, scores[starts], np.add.reduceat(sums, starts, axis=1))
            halvings = max(1, int(np.log2(np.diff(keys).min())))
            keys, level = keys >> halvings, level - halvings

    def merge(self, other: Histogram) -> Histogram:
        scores = np.append(self.thresholds, other.thresholds)
        return Histogram.of(
            scores, np.hstack([self.sums, other.sums]), min(self.level, other.level)
        )


@dataclass(frozen=True)
class Tally:
    confusion: Array  # weights by (label, prediction)
    loss: float  # minus the log-likelihood
    histogram: Histogram | None  # of the probability of class 1, if there are two classes

    @staticmethod
    def of(block: Block) -> Tally:
        """The block's features are the prediction, then each class's probability."""
        x, labels = dense(block.x), block.y.astype(int)
        size = max(x.shape[1] - 1, labels.max() + 1)
        cells = np.bincount(labels * size + x[:, 0].astype(int), block.w, size**2)
        known = labels + 1 < x.shape[1]
        of_the_label = x[np.arange(len(x)), (labels + 1) * known] * known
        histogram = None
        if x.shape[1] == 3:
            sums = block.w * np.array([labels == 0, labels > 0, x[:, 2]])
            histogram = Histogram.of(x[:, 2], sums)
        with np.errstate(divide="ignore"):
            return Tally(cells.reshape(size, size), -block.w @ np.log(of_the_label), histogram)

    def merge(self, other: Tally) -> Tally:
        size = max(len(self.confusion), len(other.confusion))
        a, b = (np.pad(part.confusion, (0, size - len(part.confusion))) for part in (self, other))
        histogram = self.histogram and other.histogram and self.histogram.merge(other.histogram)
        return Tally(a + b, self.loss + other.loss, histogram)
