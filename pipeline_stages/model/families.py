"""Families and links, by the names that params and saved models use."""

from collections.abc import Mapping
from dataclasses import fields
from typing import Any

from ..numerics.families.classes import Classes
from ..numerics.families.exponential import FAMILIES, LeastSquares
from ..numerics.families.family import Family
from ..numerics.families.huber import Huber
from ..numerics.families.links import LINKS, LOG_SHARE, Power

# The saved names of fields, where they are not the fields' own.
SAVED_NAMES = {"power": "variancePower", "is_theta_estimated": "thetaEstimated"}


def family_for(params: Mapping[str, Any]) -> Family:
    """The family of a stage with these params, before it has seen any rows."""
    if "threshold" in params:
        return Classes(multinomial=params["family"] == "multinomial")
    if "family" not in params:
        return Huber(params["epsilon"]) if params.get("loss") == "huber" else LeastSquares()
    name, link, power = params["family"], params.get("link"), params.get("linkPower")
    links = FAMILIES[name].links
    if link and link not in links:
        raise ValueError(f"The {name} family takes the links {', '.join(links)}, not {link}.")
    if name != "tweedie":
        theta = params.get("theta")
        given = {"link": link or links[0], "theta": theta or 1.0, "thetaEstimated": theta is None}
        return restored_family({"name": name} | given)
    if link and power is not None and LINKS[link] != Power(power):
        raise ValueError("link and linkPower disagree. Set only one of them.")
    variance_power = params["variancePower"]
    given = {"link": link, "linkPower": 1 - variance_power if power is None else power}
    return restored_family({"name": name, "variancePower": variance_power} | given)


def saved_family(family: Family) -> dict[str, Any]:
    saved = {SAVED_NAMES.get(f.name, f.name): getattr(family, f.name) for f in fields(family)}  # type: ignore[arg-type]
    link = {"link": family.link.name, "linkPower": family.link.power}
    return saved | {"name": family.name} | link


def restored_family(saved: Mapping[str, Any]) -> Family:
    name = saved["name"]
    if "classes" in saved:
        return Classes(tuple(saved["classes"]), name == "multinomial", name != "multinomial")
    kind: Any = (FAMILIES | {"least squares": LeastSquares, "huber": Huber})[name]
    link = LINKS.get(saved["link"]) or Power(saved["linkPower"])
    given = {**saved, "link": LOG_SHARE if kind.has_trials and link.name == "log" else link}
    keys = {field.name: SAVED_NAMES.get(field.name, field.name) for field in fields(kind)}
    return kind(**{field: given[key] for field, key in keys.items() if key in given})  # type: ignore[no-any-return]
