"""Least squares with an effect for each level of a factor that is too large for indicator columns.

One pass takes each level's means. The regression of the rows less those means has the same slopes
and residuals as that with every indicator (Frisch, Waugh and Lovell).
"""

import functools
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from ..fit import Absorbed, Fit, Settings
from ..linalg.design import Design
from ..linalg.keyed import KeyedSums
from ..linalg.matrices import Array, dense
from ..linalg.moments import Moments
from ..rows import LEVEL, Block, DataError, Rows
from .least_squares import exact_fit, regress

MAX_LEVEL_VALUES = 2**26  # levels times features: 512 MB of means
MEAN_ROUNDING = 1e-10  # a feature that varies within levels by less than this share is constant
TAG_VALUES = 2**20  # a cluster's key is cut to a number below this, whose means floats can hold


def fit_absorbed(data: Rows, levels: int, width: int, settings: Settings) -> Fit:
    """Every level, from 0 to `levels`, must occur in the blocks' key LEVEL."""
    if levels * width > MAX_LEVEL_VALUES:
        raise DataError(
            f"{levels:,} absorbed levels of {width:,} features pass the limit of "
            f"{MAX_LEVEL_VALUES:,} means. Use fewer features."
        )
    keys = settings.cluster_keys
    of = functools.partial(_level_sums, settings=settings)
    totals = data.mapped(_dense_chunks).reduce(of, KeyedSums.merge).totals()[1]
    observations, weights, means = totals[:, 0], totals[:, 1], totals[:, 2:] / totals[:, 1:2]
    x_means, y_means, tag_means = means[:, :width], means[:, width], means[:, width + 1 :]

    # A level's only row is fitted exactly, and would count as a row and a cluster for nothing.
    is_repeated = observations > 1 + MEAN_ROUNDING
    singletons = levels - int(is_repeated.sum())
    if singletons == levels:
        raise DataError("Every absorbed level has a single row, like an id. Absorb another column.")
    levels, weights = levels - singletons, weights * is_repeated

    def within(block: Block) -> Iterator[Block]:
        """The rows that count, less their levels' means."""
        kept = block.take(np.flatnonzero(is_repeated[block.keys[LEVEL]])) if singletons else block
        for chunk in _dense_chunks(kept) if len(kept.y) else ():
            level = chunk.keys[LEVEL]
            x, y = dense(chunk.x) - x_means[level], chunk.net_y - y_means[level]
            yield replace(chunk, x=x, y=y, offset=None)

    def survey(chunk: Block) -> tuple[Moments, Array]:
        """The moments, and whether any level spans clusters of each clustering."""
        gaps = _tags(chunk, keys) - tag_means[chunk.keys[LEVEL]]
        return Moments.of(chunk), (np.abs(gaps) > MEAN_ROUNDING * TAG_VALUES).any(axis=0)

    rows = data.mapped(within)
    moments, spans = rows.reduce(survey, lambda a, b: (a[0].merge(b[0]), a[1] | b[1]))
    noise = MEAN_ROUNDING**2 * (weights @ x_means**2)
    regression = regress(rows, Design.of(moments, False, noise))
    # Effects nested in the clusters cost clustered errors one degree of freedom, as in fixest.
    counted = levels if spans.all() else 1
    settings = replace(settings, intercept=False)
    fit = exact_fit(rows, regression, settings, absorbed=(levels, counted))

    effects = y_means - x_means @ fit.coefficients[0, 1:]
    between = weights @ (y_means - np.average(y_means, weights=weights)) ** 2
    absorbed = Absorbed(effects, fit.null_deviance, singletons)
    return replace(fit, null_deviance=fit.null_deviance + between, absorbed=absorbed)


def _level_sums(chunk: Block, settings: Settings) -> KeyedSums:
    """Each level's observations, its weight, and the weighted sums of its columns and tags."""
    ones, tags = np.ones(len(chunk.y)), _tags(chunk, settings.cluster_keys)
    counts = ones if settings.frequencies else 1 / chunk.w
    columns = np.column_stack([counts, ones, dense(chunk.x), chunk.net_y, tags])
    return KeyedSums.of(chunk.keys[LEVEL], columns, chunk.w)


def _tags(block: Block, cluster_keys: tuple[str, ...]) -> Array:
    tags = [block.keys[name] % TAG_VALUES for name in cluster_keys]
    return np.array(tags, float).reshape(len(tags), len(block.y)).T


def _dense_chunks(block: Block) -> Iterator[Block]:
    return block.chunks(extra=block.width)
