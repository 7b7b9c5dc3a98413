"""A group's fit as one row of plain columns, and back."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pyarrow as pa

from ..numerics.families.classes import Classes
from ..numerics.families.exponential import NegativeBinomial
from ..numerics.families.family import Family
from ..numerics.fit import Fit, NoErrors, Status
from ..numerics.inference.covariance import Covariance, Roots
from ..numerics.inference.significance import critical_value, p_values
from ..numerics.linalg.matrices import Array
from .encoding import Encoding
from .level_effects import effects_table

FITTED, TOO_FEW, ONE_CLASS, REFUSED = "fitted", "too few rows", "one class", "refused"

DOUBLES, INTEGERS, TEXTS = (pa.list_(kind) for kind in (pa.float64(), pa.int32(), pa.string()))
# What `GroupedModel.groups` shows.
SHOWN = {"rows": pa.int64(), "skipped": pa.int64(), "status": pa.string(), "reason": pa.string()}
FIGURES = ["rank", "deviance", "nullDeviance", "dispersion", "logLikelihood", "aic"]
FIELDS = {
    **SHOWN,
    **dict.fromkeys(FIGURES, pa.float64()),
    "rank": pa.int64(),
    # The rows of its coefficient table.
    "terms": TEXTS,
    "estimates": DOUBLES,
    "errors": DOUBLES,
    "pValues": DOUBLES,
    "critical": pa.float64(),  # value of its 95% intervals
    # For scoring. `effects` has a block for each predictor, and then for each column of the
    # covariance's root. In a block the intercept comes first, and each term at one of `starts`.
    "levels": pa.list_(TEXTS),
    "classes": INTEGERS,
    "predictors": pa.int32(),
    "starts": INTEGERS,
    "effects": DOUBLES,
    "emptyCells": INTEGERS,  # the places in a block of combinations of levels that had no rows
    "testDf": pa.float64(),
    # The rest, for `modelFor`.
    "numbers": pa.list_(DOUBLES),
    "details": pa.string(),
}
AUDIT = "audit"  # a column that is null but in each task's last row


@dataclass(frozen=True)
class GroupFit:
    status: str
    reason: str = ""
    fit: Fit | None = None
    encoding: Encoding | None = None
    passes: int = 0


def row_of(group: GroupFit, used: int, skipped: int) -> dict[str, Any]:
    row = {"rows": used, "skipped": skipped, "status": group.status, "reason": group.reason or None}
    fit, encoding = group.fit, group.encoding
    if fit is None or encoding is None:
        return row
    figures = fit.rank, fit.deviance, fit.null_deviance, fit.dispersion, fit.log_likelihood
    estimates, errors, df, covariance = fit.estimates, fit.errors, fit.test_df, fit.covariance
    with np.errstate(divide="ignore", invalid="ignore"):
        significance = p_values(estimates / errors, df)
    has_root = covariance is not None and len(fit.coefficients) == 1 and not len(fit.withheld)
    scored = (
        np.vstack([fit.coefficients, covariance.root.T])
        if covariance and has_root
        else fit.coefficients
    )
    starts, effects = _effects(encoding, scored, fills=not fit.penalised)
    empty_cells = [
        start + np.flatnonzero(encoding.is_empty(encoding.categories_of(term)))
        for term, start in zip(encoding.terms, starts, strict=False)
        if encoding.categories_of(term) in encoding.empty_cells
    ]
    categories = encoding.categories().values()
    roots = (
        (
            covariance.origin,
            covariance.errors,
            covariance.loaded.information,
            covariance.loaded.factor,
        )
        if covariance
        else ()
    )
    numbers: list[Any] = [
        fit.coefficients,
        fit.history,
        fit.dropped,
        [] if fit.aliases is None else fit.aliases,
        *roots,
    ]
    details = {
        "weight": fit.weight,
        "observations": fit.observations,
        "passes": group.passes,
        "theta": fit.family.theta if isinstance(fit.family, NegativeBinomial) else None,
        "shares": [variable.shares.tolist() for variable in categories],
        "emptyCells": [[crossing, at.tolist()] for crossing, at in encoding.empty_cells.items()],
        "covariance": covariance and [covariance.kind, covariance.clusters, covariance.repaired],
    }
    return row | {
        **dict(zip(FIGURES, (*figures, fit.criterion(fit.log_likelihood, 2.0)), strict=True)),
        "terms": encoding.names(),
        "estimates": estimates,
        "errors": errors,
        "pValues": significance,
        "critical": critical_value(df),
        "levels": [variable.levels for variable in categories],
        "classes": fit.classes.tolist(),
        "predictors": len(fit.coefficients),
        "starts": starts,
        "effects": effects,
        "emptyCells": np.concatenate([np.zeros(0, int), *empty_cells]).astype(np.int32),
        "testDf": float(df),
        "numbers": [np.ravel(values).astype(float) for values in numbers],
        "details": json.dumps(details),
    }


def value_count(row: Mapping[str, Any]) -> int:
    """Of the arrays in a row of results, which hold nearly all its bytes."""
    return sum(map(len, [row.get("effects", ()), *row.get("numbers", ())]))


def batch_of(rows: Sequence[Mapping[str, Any]]) -> list[pa.Array]:
    return [pa.array([row.get(name) for row in rows], kind) for name, kind in FIELDS.items()]


def fit_of(row: Mapping[str, Any], family: Family, declared: Encoding) -> tuple[Fit, Encoding, int]:
    """A fitted group's fit, encoding and passes. `declared` has all but the levels."""
    details, (flat, history, dropped, aliases, *roots) = (
        json.loads(row["details"]),
        map(np.array, row["numbers"]),
    )
    own = zip(declared.categories().items(), row["levels"], details["shares"], strict=True)
    encoding = declared.with_categories(
        {
            use: replace(v, levels=tuple(levels), shares=np.array(shares))
            for (use, v), levels, shares in own
        }
    )
    empty_cells = {tuple(crossing): np.array(at) for crossing, at in details.get("emptyCells", [])}
    encoding = replace(encoding, empty_cells=empty_cells)
    if isinstance(family, Classes):
        family = Classes(tuple(row["classes"]), row["predictors"] > 1, row["predictors"] == 1)
    if isinstance(family, NegativeBinomial):
        family = replace(family, theta=details["theta"])
    covariance = None
    if roots:
        (origin, errors, information, factor), (kind, clusters, repaired) = (
            roots,
            details["covariance"],
        )
        factor = factor[0] if kind == "classical" else factor.reshape(row["rank"], -1)
        covariance = Covariance(
            origin,
            errors,
            Roots(information.reshape(len(errors), -1), np.asarray(factor)),
            kind,
            tuple(clusters),
            repaired,
        )
    fit = Fit(
        family=family,
        coefficients=flat.reshape(row["predictors"], -1),
        intercept=encoding.intercept,
        rows=row["rows"],
        weight=details["weight"],
        observations=details["observations"],
        rank=row["rank"],
        deviance=row["deviance"],
        null_deviance=row["nullDeviance"],
        history=history,
        status=Status.BOUNDARY if row["reason"] else Status.CONVERGED,
        log_likelihood=row["logLikelihood"],
        dispersion=row["dispersion"],
        covariance=covariance,
        no_errors=None if covariance else NoErrors.PENALISED,
        dropped=dropped.astype(int),
        aliases=aliases.reshape(encoding.width + 1, len(dropped)),
    )
    return fit, encoding, details["passes"]


def _effects(encoding: Encoding, rows: Array, fills: bool) -> tuple[list[int], Array]:
    """Where each term starts and the last one ends, and the blocks for (k, 1 + p) `rows`."""
    if not encoding.has_categories:
        return [1 + start for start in encoding.bounds], rows.ravel()
    tables = [rows[:, :1]]
    for term, span in encoding.spans():
        slopes = rows[:, 1:][:, span]
        tables.append(
            slopes
            if encoding.is_list(term)
            else effects_table(encoding, term, slopes, fills).reshape(-1, len(rows)).T
        )
    return np.cumsum([table.shape[1] for table in tables]).tolist(), np.hstack(tables).ravel()
