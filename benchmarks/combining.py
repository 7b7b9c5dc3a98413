"""Simulates the three ways to combine blocks as their number grows, and draws docs/combining.png.

It runs the library's numerics on local blocks, so it needs no Spark.
"""

import argparse
import functools
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure
from scipy import special

from pipeline_stages.numerics.families.classes import Classes
from pipeline_stages.numerics.fit import Settings
from pipeline_stages.numerics.rows import Block, DataError, LocalRows
from pipeline_stages.numerics.solvers.block_fits import BlockFits
from pipeline_stages.numerics.solvers.divide_and_conquer import fit_by_blocks

ROWS, TRUTH = 40_000, np.array([-0.5, 1.0, -1.0, 0.5, 0.5])
COUNTS = [2, 10, 100, 500]
LAYOUTS = ["shuffled", "heterogeneous", "sorted by label"]
WAYS = {"average": ("average", 0), "weighted": ("weighted", 0), "default": ("weighted", 100)}


def fits(x, y, count):
    """Each way's squared error and its intervals' coverage; NaN where it refuses."""
    parts = np.array_split(np.arange(ROWS), count)
    data = LocalRows(
        Block(x[rows], y[rows], np.ones(len(rows)), partition=at) for at, rows in enumerate(parts)
    )

    @functools.cache
    def blocks(max_iter):
        return data.reduce(
            lambda block: BlockFits.of(block, Classes(), Settings(max_iter=max_iter)),
            BlockFits.merge,
        )

    for combine, max_iter in WAYS.values():
        try:
            fit = fit_by_blocks(
                data, blocks(max_iter), Classes(), Settings(max_iter=max_iter, combine=combine)
            )
        except DataError:
            yield np.nan, np.nan
        else:
            errors = fit.estimates - TRUTH
            yield errors @ errors, np.mean(np.abs(errors) < 1.96 * fit.errors)


def trial(seed):
    random = np.random.default_rng(seed)
    x = random.normal(size=(ROWS, len(TRUTH) - 1))
    y = 1.0 * (random.random(ROWS) < special.expit(TRUTH[0] + x @ TRUTH[1:]))
    # Heterogeneous blocks differ in their features, as partitions by date or region do.
    orders = np.arange(ROWS), np.argsort(x[:, 0] + random.normal(size=ROWS)), np.argsort(y)
    results = [[list(fits(x[order], y[order], count)) for count in COUNTS] for order in orders]
    return list(fits(x, y, 1))[-1][0], results


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trials", type=int, default=20)
    with ProcessPoolExecutor() as pool:
        full, results = map(
            np.array, zip(*pool.map(trial, range(parser.parse_args().trials)), strict=True)
        )
    answered = ~np.isnan(results[..., 0])  # (trials, layouts, counts, ways)
    squares, covered = np.moveaxis(np.nansum(results, axis=0), -1, 0)
    trials = np.where(answered.mean(axis=0) >= 0.5, answered.sum(axis=0), np.nan)
    relative = np.sqrt(squares / np.tensordot(full, answered, 1).clip(1e-300)) * trials / trials
    coverage = covered / trials

    figure = Figure(figsize=(10, 5.5), layout="constrained")
    axes = figure.subplots(2, 3, sharex=True, sharey="row")
    for at, layout in enumerate(LAYOUTS):
        for way, name in enumerate(WAYS):
            print(
                f"{layout:16}{name:9}", relative[at, :, way].round(3), coverage[at, :, way].round(3)
            )
            axes[0, at].loglog(COUNTS, relative[at, :, way], "o-", label=name)
            axes[1, at].plot(COUNTS, 100 * coverage[at, :, way], "o-")
        axes[0, at].set_title(layout.capitalize())
        axes[1, at].axhline(95, color="0.6", linewidth=0.8, zorder=0)
        axes[1, at].set(
            xlabel="Blocks (no point: the method refuses)", xticks=COUNTS, xticklabels=COUNTS
        )
    axes[0, 0].set_ylabel("Error, relative to the full fit's")
    axes[1, 0].set_ylabel("Coverage of 95% intervals, %")
    axes[0, 0].legend()
    figure.savefig(Path(__file__).parents[1] / "docs" / "combining.png", dpi=90)


if __name__ == "__main__":
    main()
