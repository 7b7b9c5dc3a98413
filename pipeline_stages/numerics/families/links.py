"""Links: how a linear predictor gives the label's mean."""

from dataclasses import dataclass

import numpy as np
lazy from scipy import special

from ..linalg.matrices import Array

LARGEST_LOG = 200.0  # the cube of its exponential is still a float


class Link:
    name: str
    power: float | None = None  # of the mean, if the link is one

    def of(self, mean: Array) -> Array:
        """The predictor that gives this mean."""
        raise NotImplementedError

    def mean(self, eta: Array) -> Array:
        raise NotImplementedError

    def prediction(self, eta: Array) -> Array:
        """`mean`, also for a new row outside the domain that a fit keeps to, as in R and MLlib."""
        return np.where(np.isneginf(eta), 0.0, self.mean(eta))

    def slope(self, eta: Array) -> Array:
        """The derivative of `mean`."""
        raise NotImplementedError

    @property
    def is_logarithmic(self) -> bool:
        """Whether the mean reaches zero only as the predictor runs to minus infinity."""
        return True

    @property
    def takes_exposures(self) -> bool:
        """Whether an offset is the logarithm of an exposure, and may be that of zero."""
        return self.name in ("log", "cloglog")


@dataclass(frozen=True)
class Power(Link):
    """eta = mean ^ power, where a power of zero stands for the logarithm."""

    power: float = 1.0

    @property
    def name(self) -> str:  # type: ignore[override]
        named = (name for name, link in LINKS.items() if link == self)
        return next(named, f"power {self.power:g}")

    def of(self, mean: Array) -> Array:
        return np.asarray(mean**self.power if self.power else np.log(mean))

    def mean(self, eta: Array) -> Array:
        if not self.power:
            return np.asarray(np.exp(np.clip(eta, -LARGEST_LOG, LARGEST_LOG)))
        if abs(self.power) == 1:
            return np.asarray(eta**self.power)
        return np.asarray(np.where(eta > 0, eta, np.nan) ** (1 / self.power))

    def prediction(self, eta: Array) -> Array:
        with np.errstate(all="ignore"):
            return np.asarray(eta ** (1 / self.power) if self.power else np.exp(eta))

    def slope(self, eta: Array) -> Array:
        if not self.power:
            return self.mean(eta)
        return np.asarray(self.mean(eta) ** (1 - self.power) / self.power)

    @property
    def is_logarithmic(self) -> bool:
        return not self.power


class ShareLink(Link):
    """A link to a probability. It works in logarithms, which keep their digits in the tails."""

    def log_shares(self, eta: Array) -> tuple[Array, Array]:
        """log(mean) and log(1 - mean)."""
        raise NotImplementedError

    def log_slope(self, eta: Array) -> tuple[Array, Array]:
        """log(slope), and its derivative."""
        raise NotImplementedError

    def mean(self, eta: Array) -> Array:
        return np.asarray(np.exp(self.log_shares(eta)[0]))

    def slope(self, eta: Array) -> Array:
        return np.asarray(np.exp(self.log_slope(eta)[0]))


@dataclass(frozen=True)
class Logit(ShareLink):
    name = "logit"

    def of(self, mean: Array) -> Array:
        return np.asarray(special.logit(mean))

    def log_shares(self, eta: Array) -> tuple[Array, Array]:
        common = -np.log1p(np.exp(-np.abs(eta)))
        return common + np.minimum(eta, 0), common - np.maximum(eta, 0)

    def log_slope(self, eta: Array) -> tuple[Array, Array]:
        return np.add(*self.log_shares(eta)), -np.tanh(eta / 2)


@dataclass(frozen=True)
class Probit(ShareLink):
    name = "probit"

    def of(self, mean: Array) -> Array:
        return np.asarray(special.ndtri(mean))

    def log_shares(self, eta: Array) -> tuple[Array, Array]:
        return special.log_ndtr(eta), special.log_ndtr(-eta)

    def log_slope(self, eta: Array) -> tuple[Array, Array]:
        return -(eta**2 + np.log(2 * np.pi)) / 2, -eta


@dataclass(frozen=True)
class CLogLog(ShareLink):
    name = "cloglog"

    def of(self, mean: Array) -> Array:
        return np.asarray(np.log(-np.log1p(-mean)))

    def log_shares(self, eta: Array) -> tuple[Array, Array]:
        hazard = LOG.mean(eta)
        by_size = np.log(-np.expm1(-hazard)), np.log1p(-np.exp(-np.maximum(hazard, 1)))
        return np.where(hazard < 1, *by_size), -hazard

    def log_slope(self, eta: Array) -> tuple[Array, Array]:
        hazard = LOG.mean(eta)
        return np.log(hazard) - hazard, 1 - hazard


@dataclass(frozen=True)
class LogShare(ShareLink):
    """The logarithm of a probability, whose coefficients give risk ratios."""

    name = "log"

    def of(self, mean: Array) -> Array:
        return np.asarray(np.log(mean))

    def log_shares(self, eta: Array) -> tuple[Array, Array]:
        with np.errstate(divide="ignore", invalid="ignore"):
            return np.maximum(eta, -LARGEST_LOG), np.log(-np.expm1(eta))

    def log_slope(self, eta: Array) -> tuple[Array, Array]:
        return np.maximum(eta, -LARGEST_LOG), np.ones_like(eta)


IDENTITY, LOG, LOGIT, LOG_SHARE = Power(1.0), Power(0.0), Logit(), LogShare()
LINKS: dict[str, Link] = {
    "identity": IDENTITY,
    "log": LOG,
    "inverse": Power(-1.0),
    "sqrt": Power(0.5),
    "logit": LOGIT,
    "probit": Probit(),
    "cloglog": CLogLog(),
}
