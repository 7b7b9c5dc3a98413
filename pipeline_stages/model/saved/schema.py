"""Format 3: each saved field of a model, by name. docs/saved-models.md describes them."""

import functools
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pyarrow as pa

from ...numerics.fit import Absorbed, Fit, NoErrors, Status
from ...numerics.inference.covariance import Covariance, Roots
from ...numerics.linalg.matrices import Array
from ...numerics.linalg.moments import Moments
from ..encoding import Encoding
from ..expressions import Expression
from ..families import restored_family, saved_family
from ..fitted import FittedModel
from ..terms import Product
from ..variables import Column, Variable

FORMAT_VERSION = 3
RESPONSE, ABSORBED = -1, -2  # in place of a variable's index, in the table of levels
# The saved name of each of these fields.
FIGURES = {
    "intercept": "intercept",
    "rows": "rows",
    "weight": "weight",
    "observations": "observations",
    "rank": "rank",
    "deviance": "deviance",
    "null_deviance": "nullDeviance",
    "log_likelihood": "logLikelihood",
    "dispersion": "dispersion",
    "label_mean": "labelMean",
}
SUMS = {
    "rows": "sums.rows",
    "weight": "sums.weight",
    "squared_weight": "sums.squaredWeight",
    "log_weight": "sums.logWeight",
    "least_weight": "sums.leastWeight",
    "origin": "sums.origin",
    "remainder": "sums.meanFromOrigin",
    "scatter": "sums.scatter",
}


@dataclass(frozen=True)
class Contents:
    """What a stage saves beside its params."""

    description: dict[str, Any] = field(default_factory=dict)  # as JSON holds it
    tables: dict[str, pa.Table] = field(default_factory=dict)
    # The large arrays, which scoring does not need. They are read when this is called.
    matrices: Callable[[], dict[str, Array]] | None = None
    frames: dict[str, Any] = field(default_factory=dict)  # DataFrames, too large for the driver


def contents_of(fitted: FittedModel) -> Contents:
    fit, encoding, covariance = fitted.fit, fitted.encoding, fitted.fit.covariance
    description = {
        "family": saved_family(fit.family),
        "encoding": describe_encoding(encoding),
        "figures": {name: np.asarray(getattr(fit, key)).item() for key, name in FIGURES.items()},
        "status": fit.status.value,
        "noErrors": fit.no_errors and fit.no_errors.value,
        "history": fit.history.tolist(),
        "passes": fitted.passes,
        "skipped": fitted.skipped,
        "classes": fitted.classes,
        "classNames": fitted.class_names,
        "dropped": fit.dropped.tolist(),
        "dependentSets": None if fit.aliases is None else [*map(_members, fit.aliases.T)],
        "separated": fit.separated.tolist(),
        "withinSquares": fit.absorbed and fit.absorbed.within_squares,
        "singletons": fit.absorbed and fit.absorbed.singletons,
        "covariance": covariance and _described_covariance(covariance),
        "hasSums": fitted.sums is not None,
        "tables": _each_column(fitted.tables, np.ndarray.tolist),
    }
    tables = {"coefficients": _coefficients(fit, encoding)}
    if levels := levels_table(encoding, fit.absorbed):
        tables["levels"] = levels
    if encoding.empty_cells:
        cells = encoding.empty_cells.values()
        crossing = np.repeat(np.arange(len(cells)), [*map(len, cells)])
        tables["cells"] = pa.table({"crossing": crossing, "cell": np.concatenate([*cells])})
    matrices = functools.partial(_matrices, fitted) if covariance or fitted.sums else None
    return Contents(description, tables, matrices)


def model_of(contents: Contents) -> FittedModel:
    saved, levels = contents.description, contents.tables.get("levels")
    family = restored_family(saved["family"])
    encoding = encoding_of(saved["encoding"], contents.tables)
    matrices = functools.cache(contents.matrices or dict)
    absorbed = aliases = None
    if encoding.absorbed and levels:
        effects = levels["effect"].to_numpy()[levels["variable"].to_numpy() == ABSORBED]
        absorbed = Absorbed(effects, saved["withinSquares"], saved["singletons"])
    if saved["dependentSets"] is not None:
        aliases = np.zeros((encoding.width + 1, len(saved["dropped"])))
        for alias, members in zip(aliases.T, saved["dependentSets"], strict=True):
            for at, weight in members:
                alias[at] = weight
    estimates = contents.tables["coefficients"]["estimate"].to_numpy()
    fit = Fit(
        family=family,
        coefficients=estimates.reshape(-1, encoding.width + 1),
        history=np.array(saved["history"], float),
        status=Status(saved["status"]),
        no_errors=saved["noErrors"] and NoErrors(saved["noErrors"]),
        covariance=saved["covariance"] and _covariance(saved["covariance"], matrices),
        dropped=np.array(saved["dropped"], int),
        aliases=aliases,
        separated=np.array(saved["separated"], int),
        absorbed=absorbed,
        **{key: saved["figures"][name] for key, name in FIGURES.items()},
    )

    def sums() -> Moments:
        fields: dict[str, Any] = {key: matrices()[name][()] for key, name in SUMS.items()}
        return Moments(**fields)

    tables = _each_column(saved["tables"], np.array)
    counts = saved["passes"], saved["skipped"], saved["classes"], saved["classNames"]
    return FittedModel(fit, encoding, *counts, tables, sums if saved["hasSums"] else None)


def describe_encoding(encoding: Encoding) -> dict[str, Any]:
    def described(v: Variable) -> dict[str, Any]:
        saved: dict[str, Any] = {"name": v.name, "expression": v.expression.saved(), "kind": v.kind}
        saved |= {"curve": v.curve, "isFilled": v.is_filled}
        if v.is_category:
            return saved | {"dataType": v.data_type, "isDeclared": v.is_declared}
        slots = [[at, name, v.factors.get(at, "")] for at, name in v.labels.items()]
        return saved | {"width": v.width, "slots": slots} if v.is_list else saved

    return {
        "variables": [described(variable) for variable in encoding.variables],
        "terms": [product._asdict() for product in encoding.products],
        "response": described(encoding.response),
        "intercept": encoding.intercept,
        "offsets": [offset.saved() for offset in encoding.offsets],
        "absorbed": encoding.absorbed and described(encoding.absorbed),
        "isFormula": encoding.is_formula,
        "trials": encoding.trials and encoding.trials.saved(),
        "columns": encoding.columns,
        "crossings": [*encoding.empty_cells],
        "filled": encoding.filled,
        "pooled": encoding.pooled,
    }


def encoding_of(saved: dict[str, Any], tables: dict[str, pa.Table]) -> Encoding:
    def rows(name: str, key: str, index: int) -> pa.Table:
        return tables[name].filter(tables[name][key].to_numpy() == index)

    def variable(fields: dict[str, Any], index: int) -> Variable:
        slots = fields.get("slots", [])
        found = Variable(
            *(fields["name"], Expression.restored(fields["expression"]), fields["kind"]),
            width=fields.get("width", 1),
            labels={at: name for at, name, _ in slots},
            factors={at: name for at, _, name in slots},
            data_type=fields.get("dataType", ""),
            is_declared=fields.get("isDeclared", False),
            curve=fields.get("curve", ""),
            is_filled=fields.get("isFilled", False),
        )
        if not (found.is_category and "levels" in tables):
            return found
        levels = rows("levels", "variable", index)
        names, shares = tuple(levels["level"].to_pylist()), levels["share"].to_numpy()
        return replace(found, levels=names, shares=shares)

    crossings = enumerate(map(tuple, saved["crossings"]))
    return Encoding(
        tuple(variable(fields, at) for at, fields in enumerate(saved["variables"])),
        tuple(Product(tuple(t["variables"]), tuple(t["contrasts"])) for t in saved["terms"]),
        variable(saved["response"], RESPONSE),
        saved["intercept"],
        tuple(map(Expression.restored, saved["offsets"])),
        saved["absorbed"] and variable(saved["absorbed"], ABSORBED),
        saved["isFormula"],
        saved["trials"] and Expression.restored(saved["trials"]),
        {crossing: rows("cells", "crossing", at)["cell"].to_numpy() for at, crossing in crossings},
        {name: Column(a, b, tuple(path), z) for name, (a, b, path, z) in saved["columns"].items()},
        saved["filled"],
        saved["pooled"],
    )


def levels_table(encoding: Encoding, absorbed: Absorbed | None = None) -> pa.Table | None:
    indexed = [*enumerate(encoding.variables), (RESPONSE, encoding.response)]
    parts = []
    for index, variable in [*indexed, (ABSORBED, encoding.absorbed)]:
        if variable and (count := len(variable.levels)):
            effects = absorbed.effects if absorbed and index == ABSORBED else np.full(count, np.nan)
            names = {"variable": np.full(count, index), "name": pa.repeat(variable.name, count)}
            levels = {
                "level": pa.array(variable.levels),
                "share": variable.shares,
                "effect": effects,
            }
            parts.append(pa.table(names | levels))
    return pa.concat_tables(parts) if parts else None


def _coefficients(fit: Fit, encoding: Encoding) -> pa.Table:
    rows, width = fit.coefficients.shape
    terms = pa.array(encoding.names(), pa.string()).take(np.tile(np.arange(width), rows))
    classes = pa.array(np.repeat(fit.classes, width)) if rows > 1 else pa.nulls(width, pa.int64())
    return pa.table({"class": classes, "term": terms, "estimate": fit.coefficients.ravel()})


def _members(alias: Array) -> list[tuple[int, float]]:
    return [(int(at), alias[at]) for at in np.flatnonzero(alias)]


def _each_column(tables: dict[str, dict[str, Any]], convert: Any) -> dict[str, dict[str, Any]]:
    return {name: {k: convert(v) for k, v in table.items()} for name, table in tables.items()}


def _described_covariance(covariance: Covariance) -> dict[str, Any]:
    arrays = {"origin": covariance.origin.tolist(), "errors": covariance.errors.tolist()}
    kind = {"type": covariance.kind, "clusters": covariance.clusters}
    return kind | {"repaired": covariance.repaired} | arrays


def _matrices(fitted: FittedModel) -> dict[str, Array]:
    matrices: dict[str, Array] = {}
    if fitted.fit.covariance:
        roots = fitted.fit.covariance.loaded
        name = "covariance.information" if roots.has_information else "covariance.root"
        matrices |= {name: roots.information, "covariance.factor": roots.factor}
    if sums := fitted.loaded_sums():
        matrices |= {name: np.asarray(getattr(sums, key)) for key, name in SUMS.items()}
    return matrices


def _covariance(saved: dict[str, Any], matrices: Callable[[], dict[str, Array]]) -> Covariance:
    def roots() -> Roots:
        has_information = "covariance.information" in matrices()
        first = matrices()["covariance.information" if has_information else "covariance.root"]
        return Roots(first, matrices()["covariance.factor"], has_information)

    arrays = np.array(saved["origin"], float), np.array(saved["errors"], float)
    return Covariance(*arrays, roots, saved["type"], tuple(saved["clusters"]), saved["repaired"])
