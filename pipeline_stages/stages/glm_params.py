"""The params of the generalised linear stage and its model."""

from dataclasses import replace
from typing import Any

from ..model.roles import Roles
from ..numerics.families.exponential import FAMILIES
from ..numerics.families.links import LINKS
from .checks import accessors, one_of, param, real, text
from .params import CommonParams


def variance_power(name: str, value: Any) -> float:
    if 0 < real(0)(name, value) < 1:
        raise ValueError(f"{name} must be 0, or at least 1, not {value!r}.")
    return float(value)


class FamilyParams(CommonParams):
    family = param(
        "family", one_of(*FAMILIES), f"the label's distribution: {', '.join(FAMILIES)}.", "gaussian"
    )
    link = param("link", one_of(*LINKS), f"{', '.join(LINKS)}. Unset, the family's usual one.")
    variancePower = param(
        "variancePower", variance_power, "Tweedie's, which needs it: 0, or at least 1.", 0.0
    )
    linkPower = param(
        "linkPower", real(-1e3), "Tweedie's, with 0 for log. Unset, 1 - variancePower."
    )
    theta = param("theta", real(0, above=True), "the negative binomial's. Unset, it is estimated.")
    linkPredictionCol = param("linkPredictionCol", text, "an output: the linear predictor.")
    solver = param("solver", one_of("irls"), "'irls', as in MLlib.", "irls")

    getFamily, setFamily = accessors(family)
    getLink, setLink = accessors(link)
    getVariancePower, setVariancePower = accessors(variancePower)
    getLinkPower, setLinkPower = accessors(linkPower)
    getTheta, setTheta = accessors(theta)
    getLinkPredictionCol, setLinkPredictionCol = accessors(linkPredictionCol)
    getSolver, setSolver = accessors(solver)

    def _roles(self) -> Roles:
        is_binomial = FAMILIES[self.getFamily()].has_trials
        takes_trials = is_binomial and self.getWeightType() != "frequency"
        return replace(super()._roles(), takes_text_label=is_binomial, takes_trials=takes_trials)

    def _outputs(self) -> dict[str, str]:
        return self._named(self.linkPredictionCol) | super()._outputs()

    def _unused(self) -> dict[str, str]:
        needs = {"variancePower": "tweedie", "linkPower": "tweedie", "theta": "negativebinomial"}
        return {
            name: f'family="{need}"' for name, need in needs.items() if need != self.getFamily()
        }
