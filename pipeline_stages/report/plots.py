"""Pictures of a fit, from data that are already on the driver. They need the `plot` extra."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from scipy import special
lazy from matplotlib.axes import Axes

from ..numerics.inference.tallies import Histogram
from ..numerics.linalg.matrices import Array
from .render import term_label

LONGEST_LABEL, ROW_INCHES, FEW_POINTS, MOST_BINS = 60, 0.2, 500, 40
SCORES = {"rmse": "RMSE", "deviance": "mean deviance"}
GUIDE: dict[str, Any] = {"color": "0.6", "linewidth": 0.8, "zorder": 0}


def coefficients(table: pd.DataFrame, ax: Axes | None, top: int) -> Axes:
    """`table` also has each row's `group`, and why it is `absent` if it has no estimate."""
    has_errors = bool(table["stdError"].notna().any())
    is_zero = (table["estimate"] == 0) & (table["absent"] == "") & (not has_errors)  # by a lasso
    table = table[~is_zero]
    clarity = table["statistic" if has_errors else "estimate"].abs().fillna(0)
    clarity = clarity.reset_index(drop=True)
    place = clarity.groupby(table["group"].to_numpy()).rank(method="first", ascending=False)
    shown = table.iloc[np.sort(np.lexsort([-clarity, place])[:top])]
    ax, rows = _axes(ax, len(shown)), np.arange(len(shown))
    is_present = (shown["absent"] == "").to_numpy()
    ax.hlines(rows, shown["confLow"], shown["confHigh"])
    ax.plot(shown["estimate"][is_present], rows[is_present], "o", markersize=4)
    labels = [f"{_short(t)} ({why})" if why else _short(t) for t, why in shown["absent"].items()]
    meaning = "Estimate with 95% interval" if has_errors else "Estimate"
    if len(shown) < len(table):
        meaning += f" ({len(shown)} of {len(table):,} terms)"
    if is_zero.any():
        meaning += f"\nNot shown: {is_zero.sum():,} at zero"
    return _by_term(ax, labels, meaning)


def convergence(history: Sequence[float], ax: Axes | None, label: str | None) -> Axes:
    ax = _axes(ax)
    ax.plot(history, marker="o" if len(history) < 30 else "", markersize=3, label=label)
    ax.set(xlabel="Iteration", ylabel="Objective")
    ax.locator_params(axis="x", integer=True)
    if label:
        ax.legend()
    return ax


def validation(results: pd.DataFrame, score: str, best: pd.Series, ax: Axes | None) -> Axes:
    """`results` are a search's, with the `error` of each score."""
    ax, is_finite = _axes(ax), np.isfinite(results[score])
    for mix, path in results[is_finite].sort_values("regParam").groupby("elasticNetParam"):
        style = {
            "marker": "o",
            "markersize": 3,
            "elinewidth": 0.6,
            "label": f"elasticNetParam={mix}",
        }
        ax.errorbar(path["regParam"], path[score], path["error"], **style)  # type: ignore[arg-type]
    ax.set_ylabel(f"Held-out {SCORES[score]}, with its standard error")
    _by_penalty(ax, results["regParam"], best["regParam"]).legend()
    return ax


def path(estimates: pd.DataFrame, chosen: float, ax: Axes | None, top: int) -> Axes:
    """`estimates` has a row for each penalty, and a column for each term, the largest first."""
    ax, penalties, values = _axes(ax), estimates.index.to_series(), estimates.to_numpy()
    ax.plot(penalties, values[:, top:], color="0.6", linewidth=0.4, alpha=0.5)
    lines = ax.plot(penalties, values[:, :top], marker="o" if len(penalties) == 1 else "")
    ax.set_ylabel("Estimate")
    lines.append(_by_penalty(ax, penalties, chosen).lines[-1])
    labels = [*map(_short, estimates.columns[:top]), "Chosen"]
    legend = ax.legend(lines, labels, loc="upper left", bbox_to_anchor=(1, 1), fontsize="small")
    for text in legend.get_texts():
        text.set_parse_math(False)
    return ax


def _by_penalty(ax: Axes, penalties: pd.Series, chosen: float) -> Axes:
    ax.axvline(chosen, linestyle="--", label="Chosen", **GUIDE)
    if (penalties > 0).all():
        ax.set_xscale("log")
    elif (penalties > 0).any():
        ax.set_xscale("symlog", linthresh=penalties[penalties > 0].min())
        ax.set_xlim(0, 2 * penalties.max())
    ax.set_xlabel("regParam")
    return ax


def residuals(fitted: Array, errors: Array, ax: Axes | None) -> Axes:
    ax = _axes(ax)
    size, opacity = (16, 0.8) if len(fitted) < FEW_POINTS else (6, 0.35)
    ax.scatter(fitted, errors, s=size, alpha=opacity, linewidths=0)
    stretches = min(np.clip(len(fitted) // 50, 3, 20), len(fitted))
    groups = np.array_split(np.argsort(fitted), stretches)
    means = np.array([[fitted[group].mean(), errors[group].mean()] for group in groups])
    ax.plot(*means.T, color="C3", label="Local mean")
    ax.axhline(0, **GUIDE)
    ax.set(xlabel="Fitted value", ylabel="Residual")
    ax.legend()
    return ax


def binned_residuals(fitted: Array, errors: Array, ax: Axes | None) -> Axes:
    """The mean Pearson residual in bins of about equal size. Equal fitted values share a bin."""
    ax, count = _axes(ax), min(round(len(fitted) ** 0.5), MOST_BINS)
    edges = np.quantile(fitted, np.arange(1, count) / count)
    bins = pd.DataFrame({"fitted": fitted, "error": errors}).groupby(np.searchsorted(edges, fitted))
    means, chance = bins.mean(), 2 * errors.std() / np.sqrt(bins.size())
    ax.scatter(means["fitted"], means["error"], s=16, linewidths=0, label="Mean of a bin")
    ax.fill_between(
        means["fitted"], -chance, chance, alpha=0.2, linewidth=0, label="Two standard errors"
    )
    ax.axhline(0, **GUIDE)
    ax.set(xlabel="Fitted value", ylabel="Pearson residual")
    ax.legend()
    return ax


def quantiles(errors: Array, ax: Axes | None) -> Axes:
    ax, normal = _axes(ax), special.ndtri((np.arange(len(errors)) + 0.5) / len(errors))
    ax.scatter(normal, np.sort(errors), s=6, linewidths=0)
    # As R draws it, the line goes through the quartiles.
    ax.axline(
        *zip(special.ndtri([0.25, 0.75]), np.quantile(errors, [0.25, 0.75]), strict=True), **GUIDE
    )
    ax.set(xlabel="Normal quantile", ylabel="Residual")
    return ax


def roc(curve: tuple[Array, Array], ax: Axes | None) -> Axes:
    ax, area = _axes(ax), np.diff(curve[0]) @ (curve[1][1:] + curve[1][:-1]) / 2
    ax.plot(*curve, label=f"ROC (area {area:.3f})")
    ax.plot([0, 1], [0, 1], **GUIDE)
    ax.set(xlabel="False positive rate", ylabel="True positive rate")
    ax.legend(loc="lower right")
    return ax


def calibration(scores: Histogram, ax: Axes | None) -> Axes:
    ax, weights = _axes(ax), scores.sums[0] + scores.sums[1]
    tenth = (10 * (np.cumsum(weights) - weights / 2) / weights.sum()).astype(int)
    starts = np.flatnonzero(np.diff(tenth, prepend=-1))
    negative, positive, predicted = np.add.reduceat(scores.sums, starts, axis=1)
    points = np.array([predicted, positive]) / (negative + positive)
    ax.plot(*points, "o-", markersize=4)
    ax.plot([0, points.max()], [0, points.max()], **GUIDE)  # rare events fill the axes too
    ax.set(xlabel="Predicted probability, by tenths of the rows", ylabel="Observed share")
    return ax


def blocks(estimates: Array, table: pd.DataFrame, ax: Axes | None, top: int) -> Axes:
    """`estimates` has a row for each fitted block, and a column for each row of `table`."""
    has_errors = table["stdError"].notna().any()
    unit = table["stdError"].to_numpy() if has_errors else 1.0
    gaps = ((estimates - table["estimate"].to_numpy()) / unit)[:: 1 + len(estimates) // 500, :top]
    ax, rows = _axes(ax), np.arange(gaps.shape[1])
    jitter = np.linspace(-0.2, 0.2, len(gaps))[:, None]
    ax.scatter(gaps, rows + jitter, s=10, alpha=0.6, linewidths=0, label="One block")
    ax.scatter(gaps.mean(axis=0), rows, marker="|", s=200, color="C3", label="Their average")
    ax.legend()
    meaning = "Distance from the final estimate" + (
        ", in its standard errors" if has_errors else ""
    )
    return _by_term(ax, [*map(_short, table.index[:top])], meaning)


def _short(term: Any) -> str:
    label, half = term_label(term), LONGEST_LABEL // 2
    return label if len(label) <= LONGEST_LABEL else f"{label[:half]}…{label[1 - half :]}"


def _by_term(ax: Axes, labels: list[str], meaning: str) -> Axes:
    ax.axvline(0, **GUIDE)
    ax.set_yticks(range(len(labels)), labels, parse_math=False)
    ax.set(xlabel=meaning, ylim=(max(len(labels), 1) - 0.5, -0.5))
    figure: Any = ax.figure.figure
    if figure.get_layout_engine() is None:  # whose margin would cut the labels off
        figure.set_layout_engine("tight")
    return ax


def _axes(ax: Axes | None, rows: int = 0) -> Axes:
    if ax is not None:
        return ax
    try:
        from matplotlib import pyplot
    except ImportError:
        raise ImportError("Plots need matplotlib: install this package's 'plot' extra.") from None
    height = 1 + ROW_INCHES * max(rows, 4) if rows else 4.8
    return pyplot.subplots(layout="constrained", figsize=(7, height))[1]
