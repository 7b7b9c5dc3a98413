"""The params of the generalised linear stage and its model, and the family that they name."""

from dataclasses import replace
from typing import Any

from ..design.roles import Roles
from ..numerics.families import exponential
from ..numerics.families.family import Family
from ..numerics.families.links import LINKS, LOG_SHARE, Link, Power
from .checks import accessors, one_of, param, real, text
from .params import CommonParams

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


def variance_power(name: str, value: Any) -> float:
    if 0 < real(0)(name, value) < 1:
        raise ValueError(f"{name} must be 0, or at least 1, not {value!r}.")
    return float(value)


class FamilyParams(CommonParams):
    family = param("family", one_of(*FAMILIES), f"the label's distribution: {', '.join(FAMILIES)}.")
    link = param("link", one_of(*LINKS), f"{', '.join(LINKS)}. Unset, the family's usual one.")
    variancePower = param(
        "variancePower", variance_power, "Tweedie's, which needs it: 0, or at least 1."
    )
    linkPower = param(
        "linkPower", real(-1e3), "Tweedie's, with 0 for log. Unset, 1 - variancePower."
    )
    theta = param("theta", real(0, above=True), "the negative binomial's. Unset, it is estimated.")
    linkPredictionCol = param("linkPredictionCol", text, "an output: the linear predictor.")
    solver = param("solver", one_of("irls"), "'irls', as in MLlib.")

    getFamily, setFamily = accessors(family)
    getLink, setLink = accessors(link)
    getVariancePower, setVariancePower = accessors(variancePower)
    getLinkPower, setLinkPower = accessors(linkPower)
    getTheta, setTheta = accessors(theta)
    getLinkPredictionCol, setLinkPredictionCol = accessors(linkPredictionCol)
    getSolver, setSolver = accessors(solver)

    def __init__(self) -> None:
        super().__init__()
        self._setDefault(family="gaussian", variancePower=0.0, solver="irls")

    def _roles(self) -> Roles:
        is_binomial = self.getFamily() in ("binomial", "quasibinomial")
        takes_trials = is_binomial and self.getWeightType() != "frequency"
        return replace(super()._roles(), takes_text_label=is_binomial, takes_trials=takes_trials)

    def _outputs(self) -> dict[str, str]:
        return self._named(self.linkPredictionCol) | super()._outputs()

    def _family(self) -> Family:
        name, link, power = (
            self.getFamily(),
            self._optional(self.link),
            self._optional(self.linkPower),
        )
        kind, links = FAMILIES[name]
        if link and link not in links:
            raise ValueError(f"The {name} family takes the links {', '.join(links)}, not {link}.")
        if name == "tweedie":
            if link and power is not None and LINKS[link] != Power(power):
                raise ValueError("link and linkPower disagree. Set only one of them.")
            usual = Power(1 - self.getVariancePower() if power is None else power)
            return exponential.Tweedie(LINKS.get(link, usual), self.getVariancePower())  # type: ignore[arg-type]
        family: Family = kind(link_named(link or links[0], kind))
        if isinstance(family, exponential.NegativeBinomial):
            theta = self._optional(self.theta)
            return replace(family, theta=theta or 1.0, is_theta_estimated=theta is None)
        return family
