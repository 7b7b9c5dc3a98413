"""The families of generalised linear models, by the names that params and saved models use."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from ..numerics.families import exponential
from ..numerics.families.family import Family
from ..numerics.families.links import LINKS, LOG_SHARE, Link, Power

COUNT_LINKS, SHARE_LINKS = ("log", "identity", "sqrt"), ("logit", "probit", "cloglog", "log")
# Each family's links, its default first.
FAMILIES: dict[str, tuple[Any, tuple[str, ...]]] = {
    "gaussian": (exponential.Gaussian, ("identity", "log", "inverse")),
    "binomial": (exponential.Binomial, SHARE_LINKS),
    "poisson": (exponential.Poisson, COUNT_LINKS),
    "gamma": (exponential.Gamma, ("inverse", "identity", "log")),
    "tweedie": (exponential.Tweedie, ("log", "identity", "inverse", "sqrt")),
    "quasipoisson": (exponential.QuasiPoisson, COUNT_LINKS),
    "quasibinomial": (exponential.QuasiBinomial, SHARE_LINKS),
    "negativebinomial": (exponential.NegativeBinomial, COUNT_LINKS),
}


def link_named(name: str, family: type[Family]) -> Link:
    is_share = issubclass(family, exponential.Binomial)
    return LOG_SHARE if is_share and name == "log" else LINKS[name]


def family_for(params: Mapping[str, Any]) -> Family:
    """The family that a generalised linear stage's params name."""
    name, link, power = params["family"], params.get("link"), params.get("linkPower")
    kind, links = FAMILIES[name]
    if link and link not in links:
        raise ValueError(f"The {name} family takes the links {', '.join(links)}, not {link}.")
    if name == "tweedie":
        if link and power is not None and LINKS[link] != Power(power):
            raise ValueError("link and linkPower disagree. Set only one of them.")
        usual = Power(1 - params["variancePower"] if power is None else power)
        return kind(LINKS[link] if link else usual, params["variancePower"])  # type: ignore[no-any-return]
    family: Family = kind(link_named(link or links[0], kind))
    if name == "negativebinomial":
        theta = params.get("theta")
        return replace(family, theta=theta or 1.0, is_theta_estimated=theta is None)  # type: ignore[type-var]
    return family
