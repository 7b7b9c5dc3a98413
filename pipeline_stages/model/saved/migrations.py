"""Stages that were saved in an earlier format, as the current one would hold them."""

import json
import math
import re
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from ...numerics.families.classes import Classes
from ...numerics.families.exponential import LeastSquares
from ...numerics.fit import Fit, NoErrors, Status
from ...numerics.inference.covariance import CLASSICAL, Covariance, Roots
from ...numerics.linalg.matrices import Array
from ..encoding import Encoding
from ..fitted import FittedModel
from ..variables import NUMBER, TEXT, VECTOR, Variable
from .schema import ABSORBED, RESPONSE, Contents, contents_of

DATE = re.compile(r"\d{4}-\d\d-\d\d")


def from_format_2(contents: Contents) -> Contents:
    """It did not record empty cells, singletons or the types of categories. Dates show theirs."""
    if not (saved := contents.description):
        return contents
    encoding, levels = saved["encoding"], contents.tables.get("levels")
    indexed = [*enumerate(encoding["variables"]), (ABSORBED, encoding["absorbed"])]
    for index, variable in [*indexed, (RESPONSE, encoding["response"])]:
        if levels and variable and variable["kind"] == TEXT:
            names = levels["level"].filter(levels["variable"].to_numpy() == index)
            are_dates = all(DATE.fullmatch(name.as_py()) for name in names)
            variable["dataType"] = "date" if are_dates else ""
    encoding |= {"trials": None, "columns": {}, "crossings": [], "filled": {}, "pooled": {}}
    if "figures" in saved:
        saved["figures"]["labelMean"], saved["singletons"] = math.nan, 0
    return contents


def with_dates_marked(encoding: Encoding, levels: Sequence[Sequence[str]]) -> Encoding:
    """For a grouped model of format 2, given one group's `levels` of each category."""
    found = {
        use: replace(variable, data_type="date") if all(map(DATE.fullmatch, names)) else variable
        for (use, variable), names in zip(encoding.categories().items(), levels, strict=True)
    }
    return encoding.with_categories(found)


def from_format_1(
    metadata: dict[str, Any], arrays: dict[str, Array]
) -> tuple[dict[str, Any], Contents]:
    params = metadata["defaultParamMap"] | metadata["paramMap"]
    is_classifier = ".classification." in metadata["class"]
    if is_classifier and params.get("weightCol"):  # which were always frequencies
        metadata = metadata | {"paramMap": metadata["paramMap"] | {"weightType": "frequency"}}
    if not arrays:
        return metadata, Contents()

    groups: dict[str, dict[str, Any]] = {}
    for key, values in arrays.items():
        group, name = key.split(".")
        groups.setdefault(group, {})[name] = values if values.ndim else values.item()
    about, old = json.loads(groups.pop("about")["json"].tobytes()), groups.pop("fit")
    encoding = _encoding(about["terms"], params["labelCol"], old["intercept"])
    counts = about["passes"], about["skipped"], about["classes"], about["class_names"]
    return metadata, contents_of(FittedModel(_fit(old, is_classifier), encoding, *counts, groups))


def _encoding(terms: dict[str, Any], label: str, intercept: bool) -> Encoding:
    variables, start = [], 0
    for name, width in zip(terms["columns"], terms["widths"], strict=True):
        slots = {str(at): at - start for at in range(start, start + width)}
        labels = {slots[at]: text for at, text in terms["labels"].items() if at in slots}
        factors = {slots[at]: text for at, text in terms["factors"].items() if at in slots}
        kind = NUMBER if labels == {0: name} and width == 1 else VECTOR
        variables.append(
            Variable.of_column(name, kind, width=width, labels=labels, factors=factors)
        )
        start += width
    return Encoding.additive(variables, Variable.of_column(label), intercept)


def _fit(old: dict[str, Any], is_classifier: bool) -> Fit:
    """A classifier's loss was minus its log-likelihood, and a regression's its deviance."""
    multinomial, loss, spare = len(old["coefficients"]) > 1, old["loss"], old["rows"] - old["rank"]
    classes = (
        Classes(tuple(old["classes"].tolist()), multinomial, not multinomial)
        if is_classifier
        else None
    )
    family = classes or LeastSquares()
    dispersion = 1.0 if is_classifier else loss / spare if spare > 0 else math.nan
    status = Status.UNREFINED if math.isnan(loss) else Status.MAX_ITER
    status = Status.SEPARATED if old["diverging"] else status
    reason = NoErrors.PENALISED if old["penalised"] else NoErrors.DESCENT
    deviance = (1 + is_classifier) * loss
    return Fit(
        family=family,
        coefficients=old["coefficients"],
        intercept=old["intercept"],
        rows=old["rows"],
        weight=old["weight"],
        observations=old["weight"] if is_classifier else old["rows"],
        rank=old["rank"],
        deviance=deviance,
        null_deviance=(1 + is_classifier) * old["null_loss"],
        history=old["history"],
        status=Status.CONVERGED if old["converged"] else status,
        log_likelihood=family.log_likelihood(
            deviance, old["log_weight"] / 2, old["weight"], old["rows"]
        ),
        dispersion=dispersion,
        covariance=_covariance(old, dispersion) if "root" in old else None,
        no_errors=None if "root" in old else reason,
        dropped=old["dropped"],
        separated=old["separated"],
    )


def _covariance(old: dict[str, Any], dispersion: float) -> Covariance:
    root, is_classical = old["root"], old["covariance"] == CLASSICAL
    scale = math.sqrt(dispersion) if is_classical and dispersion > 0 else 1.0
    roots = Roots(root / scale, np.array(scale), has_information=is_classical and dispersion > 0)
    origin = np.zeros(old["coefficients"].shape[1] - 1)
    clusters = (old["clusters"],) if old["clusters"] else ()
    return Covariance(origin, np.linalg.norm(root, axis=1), roots, old["covariance"], clusters)
