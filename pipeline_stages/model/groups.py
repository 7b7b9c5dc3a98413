"""A group's fit as one row of plain columns, and back."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pyarrow as pa

from ..numerics.families.classes import Classes
from ..numerics.families.family import Family
from ..numerics.fit import Fit, NoErrors, Status
from ..numerics.inference.covariance import Covariance, Roots
from ..numerics.inference.significance import critical_value, p_values
from ..numerics.linalg.matrices import Array
from .encoding import Encoding
from .fitted import FittedModel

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
    "parameters": DOUBLES,  # of the curves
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
    encoding: Encoding | None = None  # with the `unused` columns, which the fit lacks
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
    numbers: list[Any] = [
        fit.coefficients,
        fit.history,
        fit.dropped,
        [] if fit.aliases is None else fit.aliases,
    ]
    scored, categories = fit.coefficients, encoding.categories().values()
    if covariance:
        roots = covariance.loaded
        numbers += [covariance.origin, covariance.errors, roots.information, roots.factor]
    if covariance and len(scored) == 1 and not len(fit.withheld):
        scored = np.vstack([scored, covariance.root.T])
    fitted = encoding.without(encoding.unused)
    if encoding.unused:  # all groups are scored by the same terms
        in_use, scored = scored, np.zeros((len(scored), 1 + encoding.width))
        scored[:, np.append(0, 1 + fitted.columns_among(encoding))] = in_use
    starts, effects = _effects(encoding, scored, fills=not fit.penalised)
    pairs = zip(encoding.terms, starts, strict=False)
    empty_cells = [*(at + np.flatnonzero(t.is_empty())) for t, at in pairs if len(t.empty_cells)]
    details = {
        "weight": fit.weight,
        "observations": fit.observations,
        "passes": group.passes,
        "theta": fit.family.theta,
        "shares": [variable.shares.tolist() for variable in categories],
        "emptyCells": [[crossing, at.tolist()] for crossing, at in encoding.empty_cells.items()],
        "learnt": {"unused": encoding.unused, "filled": encoding.filled, "pooled": encoding.pooled},
        "covariance": covariance and [covariance.kind, covariance.clusters, covariance.repaired],
    }
    return row | {
        **dict(zip(FIGURES, (*figures, fit.criterion(fit.log_likelihood, 2.0)), strict=True)),
        "terms": fitted.names(),
        "estimates": estimates,
        "errors": errors,
        "pValues": significance,
        "critical": critical_value(df),
        "levels": [variable.levels for variable in categories],
        "classes": fit.classes.tolist(),
        "predictors": len(fit.coefficients),
        "starts": starts,
        "effects": effects,
        "emptyCells": empty_cells,
        "parameters": encoding.parameters,
        "testDf": float(df),
        "numbers": [np.ravel(values).astype(float) for values in numbers],
        "details": json.dumps(details),
    }


def value_count(row: Mapping[str, Any]) -> int:
    """Of the arrays in a row of results, which hold nearly all its bytes."""
    return sum(map(len, [row.get("effects", ()), *row.get("numbers", ())]))


def batch_of(rows: Sequence[Mapping[str, Any]]) -> list[pa.Array]:
    return [pa.array([row.get(name) for row in rows], kind) for name, kind in FIELDS.items()]


def key_names(count: int) -> list[str]:
    """Of the group columns among the results."""
    return [f"group{at}" for at in range(count)]


def model_of(row: Mapping[str, Any], family: Family, declared: Encoding) -> FittedModel:
    """A fitted group's model. `declared` has all but the levels."""
    details, covariance = json.loads(row["details"]), None
    flat, history, dropped, aliases, *roots = map(np.array, row["numbers"])
    each = zip(declared.categories().items(), row["levels"], details["shares"], strict=True)
    found = {
        use: replace(variable, levels=tuple(levels), shares=np.array(shares))
        for (use, variable), levels, shares in each
    }
    encoding = declared.with_categories(found).with_parameters(row.get("parameters", ()))
    empty_cells = {tuple(crossing): np.array(at) for crossing, at in details.get("emptyCells", [])}
    encoding = replace(encoding, empty_cells=empty_cells, curves=(), **details.get("learnt", {}))
    encoding = encoding.without(encoding.unused)
    if family.classes:
        family = Classes(tuple(row["classes"]), row["predictors"] > 1, row["predictors"] == 1)
    if family.theta:
        family = family.with_theta(details["theta"])
    if roots:
        origin, errors, information, factor = roots
        kind, clusters, repaired = details["covariance"]
        factor = factor.reshape(() if kind == "classical" else (row["rank"], -1))
        both = Roots(information.reshape(len(errors), -1), factor)
        covariance = Covariance(origin, errors, both, kind, tuple(clusters), repaired)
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
    classes, names = max(row["classes"], default=-1) + 1, list(encoding.response.level_names)
    return FittedModel(fit, encoding, details["passes"], row["skipped"], classes, names)


def _effects(encoding: Encoding, rows: Array, fills: bool) -> tuple[list[int], Array]:
    """Where each term starts and the last one ends, and the blocks for (k, 1 + p) `rows`."""
    if not encoding.has_categories:
        return [*(1 + term.start for term in encoding.terms), rows.shape[1]], rows.ravel()
    tables = [rows[:, :1]]
    for term in encoding.terms:
        slopes = rows[:, 1:][:, term.span]
        tables.append(
            slopes if term.vector else term.effects(slopes, fills).reshape(-1, len(rows)).T
        )
    return np.cumsum([table.shape[1] for table in tables]).tolist(), np.hstack(tables).ravel()
