"""Robust and clustered covariance for any family, from its rows' slopes and features."""

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from ..families.family import Family
from ..fit import Settings
from ..linalg.basis import Basis
from ..linalg.keyed import KeyedSums
from ..linalg.matrices import EPSILON, Array, Matrix, dense, gram, row_terms, sums_by_code
from ..rows import Block, DataError, Rows
from .covariance import Covariance, Roots, unshifted

MAX_CLUSTER_VALUES = 2**22  # clusters whose sums would take more are brought together by a sort
KEY_MIXER = np.int64(0x2545F4914F6CDD1D)  # makes one key of two


@dataclass(frozen=True)
class Meat:
    """The sum of the outer products of the scores of clusters whose rows lie together."""

    products: Array
    clusters: int = 0
    # The first and the last cluster and their scores so far: they may go on in a neighbour.
    ends: tuple[tuple[int, Array], ...] = ()

    @staticmethod
    def of(scores: Matrix, keys: Array) -> Meat:
        runs = np.append(0, np.cumsum(keys[1:] != keys[:-1]))
        last = int(runs[-1])
        sums = sums_by_code(scores, runs, last + 1)
        ends = {0: keys[0], last: keys[-1]}
        open_ends = tuple((key, dense(sums[[run]])[0]) for run, key in ends.items())
        return Meat(gram(sums[1:last]), last + 1 - len(ends), open_ends)

    def merge(self, other: Meat) -> Meat:
        ends = [*self.ends, *other.ends]
        if self.ends[-1][0] == other.ends[0][0]:
            joined = other.ends[0][0], self.ends[-1][1] + other.ends[0][1]
            ends = [*self.ends[:-1], joined, *other.ends[1:]]
        products, clusters = self.products + other.products, self.clusters + other.clusters
        inner = Meat(products, clusters, tuple(ends[1:-1])).closed()
        return Meat(inner.products, inner.clusters, (*ends[:1], *ends[1:][-1:]))

    def closed(self) -> Meat:
        products = self.products + sum(np.outer(score, score) for _, score in self.ends)
        return Meat(products, self.clusters + len(self.ends))


@dataclass(frozen=True)
class Sandwich:
    """A fit's part in its sandwich. It is in working coordinates, and travels with a pass."""

    family: Family
    basis: Basis
    coefficients: Array
    observations: float
    parameters: int  # as the small-sample factor counts them
    noise: float  # the variance that an inexact estimate adds to a score, in units of information

    def covariance(self, data: Rows, bread: Array, settings: Settings) -> Covariance:
        """`bread` is the root of the inverse information.

        It takes a pass, and one more for each clustering that is too large to gather by key.
        """
        n, keys = self.observations, settings.cluster_keys
        if keys:
            meats = self._clustered(data, [keys[:1], keys[1:], keys] if keys[1:] else [keys])
            # Two ways give V1 + V2 - V12, each with its own G / (G - 1).
            signed = zip([1, 1, -1], meats, strict=False)
            meat = sum(sign * m.products * m.clusters / (m.clusters - 1) for sign, m in signed)
            clusters, count = tuple(m.clusters for m in meats[: len(keys)]), n - 1
        else:
            meat, clusters, count = self._robust(data, settings.frequencies), (), n
        spare = n - self.parameters
        scale = count / spare if spare > 0 else np.nan
        return self._assembled(bread, np.asarray(meat), scale, settings.covariance, clusters)

    def _scores(self, chunk: Block, weights: Array) -> Matrix:
        slope = self.family.loss_and_slope(chunk.predictors(self.coefficients), chunk.y)[1]
        return row_terms(chunk.x, slope * weights[:, None])

    def _robust(self, data: Rows, frequencies: bool) -> Array:
        def of(chunk: Block) -> Array:
            # A frequency weight stands for w rows, each squared on its own.
            return gram(self._scores(chunk, np.sqrt(chunk.w) if frequencies else chunk.w))

        return self._pass(data, of, np.add)

    def _pass[V](self, data: Rows, of: Callable[[Block], V], merge: Callable[[V, V], V]) -> V:
        return self.basis.reduce(data, of, merge, len(self.coefficients))

    def _clustered(self, data: Rows, clusterings: list[tuple[str, ...]]) -> list[Meat]:
        def gather(chunk: Block) -> list[KeyedSums | None]:
            scores = self._scores(chunk, chunk.w)
            return [KeyedSums.of(_key(chunk, names), scores) for names in clusterings]

        def of_sorted(chunk: Block, names: Sequence[str]) -> Meat:
            return Meat.of(self._scores(chunk, chunk.w), _key(chunk, names))

        meats, gathered = [], self._pass(data, gather, _merge_while_small)
        for names, sums in zip(clusterings, gathered, strict=True):
            if sums is None:
                of = functools.partial(of_sorted, names=names)
                meats.append(self._pass(data.sorted_by(names), of, Meat.merge).closed())
            else:
                keys, scores = sums.totals()
                meats.append(Meat(gram(scores), len(keys)))
        if min(meat.clusters for meat in meats) < 2:
            raise DataError(
                "The cluster column has one value. Clustered errors need at least two clusters."
            )
        return meats

    def _assembled(
        self, bread: Array, meat: Array, scale: float, kind: str, clusters: tuple[int, ...]
    ) -> Covariance:
        # Some directions have no variance but rounding, which a test would divide by: clusters'
        # scores sum to zero, and a dummy's may be zero in each.
        values, vectors = np.linalg.eigh(bread.T @ meat @ bread)
        terms = np.sqrt(np.abs(meat.diagonal())) @ np.abs(bread) @ np.abs(vectors)
        rounding = self.noise + 10 * EPSILON * (terms**2 + np.abs(values).max(initial=0))
        is_real = values > rounding
        if len(clusters) == 1:  # G clusters give G - 1 directions at most
            is_real[: max(len(values) - (clusters[0] - 1), 0)] = False

        parts = np.split(bread, len(self.coefficients))
        shifted = np.concatenate([self.basis.to_shifted(part) for part in parts])
        squares = (unshifted(shifted, self.basis.origin) @ vectors) ** 2
        variances = squares @ (values * is_real)
        errors = np.sqrt(scale * np.where(variances > squares @ rounding, variances, np.nan))
        roots = Roots(shifted, vectors[:, is_real] * np.sqrt(values[is_real] * scale))
        repaired = bool((values < -rounding).any())
        return Covariance(self.basis.origin, errors, roots, kind, clusters, repaired)


def _key(block: Block, names: Sequence[str]) -> Array:
    return functools.reduce(lambda a, b: a * KEY_MIXER + b, (block.keys[name] for name in names))


def _merge_while_small(
    left: list[KeyedSums | None], right: list[KeyedSums | None]
) -> list[KeyedSums | None]:
    merged = (a and b and a.merge(b) for a, b in zip(left, right, strict=True))
    return [sums if sums and sums.least_size <= MAX_CLUSTER_VALUES else None for sums in merged]
