"""Format 3: each saved field of a model, by name. docs/saved-models.md describes them."""

import functools
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pyarrow as pa

from ...numerics.families import exponential
from ...numerics.families.classes import Classes
from ...numerics.families.family import Family
from ...numerics.families.huber import Huber
from ...numerics.families.links import LINKS, Power
from ...numerics.fit import Absorbed, Fit, NoErrors, Status
from ...numerics.inference.covariance import Covariance, Roots
from ...numerics.linalg.matrices import Array
from ...numerics.linalg.moments import Moments
from ..encoding import Encoding, Term
from ..families import FAMILIES, link_named
from ..fitted import FittedModel
from ..variables import Variable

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


def contents_of(record: FittedModel) -> Contents:
    fit, encoding, covariance = record.fit, record.encoding, record.fit.covariance
    aliases = () if fit.aliases is None else fit.aliases.T
    description = {
        "family": describe_family(fit.family),
        "encoding": describe_encoding(encoding),
        "figures": {name: np.asarray(getattr(fit, own)).item() for own, name in FIGURES.items()},
        "status": fit.status.value,
        "noErrors": fit.no_errors and fit.no_errors.value,
        "history": fit.history.tolist(),
        "passes": record.passes,
        "skipped": record.skipped,
        "classes": record.classes,
        "classNames": record.class_names,
        "dropped": fit.dropped.tolist(),
        "dependentSets": None
        if fit.aliases is None
        else [[[int(at), own[at]] for at in np.flatnonzero(own)] for own in aliases],
        "separated": fit.separated.tolist(),
        "withinSquares": fit.absorbed and fit.absorbed.within_squares,
        "singletons": fit.absorbed and fit.absorbed.singletons,
        "covariance": covariance
        and {
            "type": covariance.kind,
            "clusters": list(covariance.clusters),
            "repaired": covariance.repaired,
            "origin": covariance.origin.tolist(),
            "errors": covariance.errors.tolist(),
        },
        "hasSums": record.sums is not None,
        "tables": {
            name: {c: v.tolist() for c, v in own.items()} for name, own in record.tables.items()
        },
    }
    tables = {"coefficients": _coefficients(fit, encoding)}
    if levels := levels_table(encoding, fit.absorbed):
        tables["levels"] = levels
    if encoding.empty_cells:
        cells = encoding.empty_cells.values()
        crossing = np.repeat(np.arange(len(cells)), [*map(len, cells)])
        tables["cells"] = pa.table({"crossing": crossing, "cell": np.concatenate([*cells])})
    return Contents(
        description,
        tables,
        functools.partial(_matrices, record) if covariance or record.sums else None,
    )


def record_of(contents: Contents) -> FittedModel:
    saved, levels = contents.description, contents.tables.get("levels")
    family, encoding = family_of(saved["family"]), encoding_of(saved["encoding"], contents.tables)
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
    fit = Fit(
        family=family,
        coefficients=contents.tables["coefficients"]["estimate"]
        .to_numpy()
        .reshape(-1, encoding.width + 1),
        history=np.array(saved["history"], float),
        status=Status(saved["status"]),
        no_errors=saved["noErrors"] and NoErrors(saved["noErrors"]),
        covariance=saved["covariance"] and _covariance(saved["covariance"], matrices),
        dropped=np.array(saved["dropped"], int),
        aliases=aliases,
        separated=np.array(saved["separated"], int),
        absorbed=absorbed,
        **{own: saved["figures"][name] for own, name in FIGURES.items()},
    )

    def sums() -> Moments:
        fields: dict[str, Any] = {own: matrices()[name][()] for own, name in SUMS.items()}
        return Moments(**fields)

    tables = {
        name: {c: np.array(v) for c, v in own.items()} for name, own in saved["tables"].items()
    }
    counts = saved["passes"], saved["skipped"], saved["classes"], saved["classNames"]
    return FittedModel(fit, encoding, *counts, tables, sums if saved["hasSums"] else None)


def describe_family(family: Family) -> dict[str, Any]:
    saved: dict[str, Any] = {"name": family.name, "link": family.link.name}
    match family:
        case exponential.LeastSquares():
            return saved | {"name": "least squares"}
        case Classes(classes=classes):
            return saved | {"classes": list(classes)}
        case Huber(epsilon=epsilon, scale=scale):
            return saved | {"epsilon": epsilon, "scale": scale}
        case exponential.NegativeBinomial(theta=theta, is_theta_estimated=estimated):
            return saved | {"theta": theta, "thetaEstimated": estimated}
        case exponential.Tweedie(link=link, power=power):
            return saved | {"linkPower": link.power, "variancePower": power}
    return saved


def family_of(saved: dict[str, Any]) -> Family:
    name = saved["name"]
    if name == "least squares":
        return exponential.LeastSquares()
    if "classes" in saved:
        return Classes(tuple(saved["classes"]), name == "multinomial", name != "multinomial")
    if name == "huber":
        return Huber(saved["epsilon"], saved["scale"])
    kind, link = FAMILIES[name][0], saved["link"]
    arguments = [link_named(link, kind) if link in LINKS else Power(saved["linkPower"])]
    arguments += [
        saved[own] for own in ("variancePower", "theta", "thetaEstimated") if own in saved
    ]
    return kind(*arguments)  # type: ignore[no-any-return]


def describe_encoding(encoding: Encoding) -> dict[str, Any]:
    def described(variable: Variable) -> dict[str, Any]:
        own = {"name": variable.name, "expression": variable.expression, "kind": variable.kind}
        if variable.is_category:
            return own | {"dataType": variable.data_type, "isDeclared": variable.is_declared}
        slots = [[at, name, variable.factors.get(at, "")] for at, name in variable.labels.items()]
        return own | ({"width": variable.width, "slots": slots} if variable.is_list else {})

    return {
        "variables": [described(variable) for variable in encoding.variables],
        "terms": [{"variables": t.variables, "contrasts": t.contrasts} for t in encoding.terms],
        "response": described(encoding.response),
        "intercept": encoding.intercept,
        "offsets": encoding.offsets,
        "absorbed": encoding.absorbed and described(encoding.absorbed),
        "isFormula": encoding.is_formula,
        "trials": encoding.trials,
        "crossings": [*encoding.empty_cells],
    }


def encoding_of(saved: dict[str, Any], tables: dict[str, pa.Table]) -> Encoding:
    levels, cells = tables.get("levels"), tables.get("cells")

    def empty_cells(index: int) -> Array:
        assert cells is not None
        return np.asarray(cells["cell"].to_numpy()[cells["crossing"].to_numpy() == index])

    def variable(own: dict[str, Any], index: int) -> Variable:
        slots = own.get("slots", [])
        labels, factors = {at: name for at, name, _ in slots}, {at: name for at, _, name in slots}
        found = Variable(
            own["name"],
            _tuples(own["expression"]),
            own["kind"],
            own.get("width", 1),
            labels,
            factors,
            data_type=own.get("dataType", ""),
            is_declared=own.get("isDeclared", False),
        )
        if not found.is_category or levels is None:
            return found
        rows = levels.filter(levels["variable"].to_numpy() == index)
        return replace(
            found, levels=tuple(rows["level"].to_pylist()), shares=rows["share"].to_numpy()
        )

    return Encoding(
        tuple(variable(own, at) for at, own in enumerate(saved["variables"])),
        tuple(Term(tuple(term["variables"]), tuple(term["contrasts"])) for term in saved["terms"]),
        variable(saved["response"], RESPONSE),
        saved["intercept"],
        _tuples(saved["offsets"]),
        saved["absorbed"] and variable(saved["absorbed"], ABSORBED),
        saved["isFormula"],
        _tuples(saved["trials"]),
        {tuple(crossing): empty_cells(at) for at, crossing in enumerate(saved["crossings"])},
    )


def levels_table(encoding: Encoding, absorbed: Absorbed | None = None) -> pa.Table | None:
    indexed = [
        *enumerate(encoding.variables),
        (RESPONSE, encoding.response),
        (ABSORBED, encoding.absorbed),
    ]
    parts = []
    for index, variable in indexed:
        if variable and variable.levels:
            count = len(variable.levels)
            effects = absorbed.effects if absorbed and index == ABSORBED else np.full(count, np.nan)
            columns = [
                np.full(count, index),
                pa.repeat(variable.name, count),
                variable.levels,
                variable.shares,
                effects,
            ]
            parts.append(
                pa.table(
                    [*map(pa.array, columns)], ["variable", "name", "level", "share", "effect"]
                )
            )
    return pa.concat_tables(parts) if parts else None


def _coefficients(fit: Fit, encoding: Encoding) -> pa.Table:
    rows, width = fit.coefficients.shape
    terms = pa.array(encoding.names(), pa.string()).take(np.tile(np.arange(width), rows))
    classes = np.repeat(fit.classes if rows > 1 else [0], width)
    return pa.table(
        {
            "class": pa.array(classes, mask=np.full(len(classes), rows == 1)),
            "term": terms,
            "estimate": fit.coefficients.ravel(),
        }
    )


def _matrices(record: FittedModel) -> dict[str, Array]:
    matrices: dict[str, Array] = {}
    if record.fit.covariance:
        roots = record.fit.covariance.loaded
        name = "covariance.information" if roots.has_information else "covariance.root"
        matrices |= {name: roots.information, "covariance.factor": roots.factor}
    if sums := record.loaded_sums():
        matrices |= {name: np.asarray(getattr(sums, own)) for own, name in SUMS.items()}
    return matrices


def _covariance(saved: dict[str, Any], matrices: Callable[[], dict[str, Array]]) -> Covariance:
    def roots() -> Roots:
        has_information = "covariance.information" in matrices()
        first = matrices()["covariance.information" if has_information else "covariance.root"]
        return Roots(first, matrices()["covariance.factor"], has_information)

    arrays = np.array(saved["origin"], float), np.array(saved["errors"], float)
    return Covariance(*arrays, roots, saved["type"], tuple(saved["clusters"]), saved["repaired"])


def _tuples(tree: Any) -> Any:
    return tuple(map(_tuples, tree)) if isinstance(tree, list | tuple) else tree
