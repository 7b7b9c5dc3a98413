"""The families of generalised linear models, with R's deviances and log-likelihoods."""

import math
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
lazy from scipy import special

from ..linalg.matrices import Array
from .census import Census
from .family import Family, LabelRule, RowTerms
from .links import IDENTITY, LARGEST_LOG, LOG, LOG_SHARE, LOGIT, Power, ShareLink

NEGATIVE = LabelRule(lambda y: y < 0, "is negative", 'Filter them out, or set family="gaussian".')
NOT_POSITIVE = LabelRule(
    lambda y: y <= 0,
    "is zero or negative",
    'Filter them out. For amounts with zeros, set family="tweedie" and variancePower=1.5.',
)
NO_SHARE = LabelRule(
    lambda y: (y < 0) | (y > 1),
    "is outside 0 to 1",
    "Give each row's share of successes, and its trials as weightCol, or two counts in cbind().",
)
# Under a link that reaches zero, a label of zero counts as this. A step then stops just short of
# the edge of the domain, where the variance would vanish.
NEARLY_ZERO = 1e-12
SERIES_FROM = 100  # from here, three terms of digamma's series have more digits than a difference
COUNT_LINKS: tuple[str, ...] = "log", "identity", "sqrt"


class MeanAndVariance(Family):
    """A label whose variance is a function of its mean."""

    link: Power

    def variance(self, mean: Array) -> tuple[Array, Array | float]:
        """V, and the power of the mean that it follows there: d log V / d log mean."""
        raise NotImplementedError

    def half_deviance(self, y: Array, mean: Array) -> Array:
        raise NotImplementedError

    @property
    def predictor_range(self) -> tuple[float, float]:
        is_any_positive = not self.link.power or 1 / self.link.power % 2 == 0  # as a square is
        return (0.0 if self.label_rules and not is_any_positive else -math.inf), math.inf

    @property
    def has_edge(self) -> bool:
        return self.link.power > 0 and self.has_zero_labels

    def terms(self, eta: Array, y: Array) -> RowTerms:
        mean = self.link.mean(eta[:, 0])
        change = mean if self.link == LOG else self.link.slope(eta[:, 0])
        variance, power = self.variance(mean)
        aim = y
        if self.label_rules and self.link != LOG:
            aim, mean = np.where(y > 0, y, NEARLY_ZERO), np.where(mean > 0, mean, np.nan)
        ratio = change / variance
        information = curvature = (ratio * change)[:, None]
        observed = None
        if np.any(bend := 1 - self.link.power - power):  # which is zero for the canonical link
            observed = information * (1 + bend * (1 - y / mean))[:, None]
        is_convex = self.link == LOG and np.all((power >= 1) & (power <= 2))
        if is_convex and observed is not None:
            curvature, observed = observed, None
        loss, slope = self.half_deviance(y, mean), ratio * (mean - aim)
        if self.link == LOG:  # past where the link cuts the mean off, the loss goes on straight
            beyond = eta[:, 0] - np.clip(eta[:, 0], -LARGEST_LOG, LARGEST_LOG)
            loss += np.maximum(slope * beyond, 0)
        return RowTerms(loss, slope[:, None], information, curvature, observed=observed)


@dataclass(frozen=True)
class Tweedie(MeanAndVariance):
    """Variance = dispersion * mean ^ power. Powers 0, 1 and 2 have classes of their own."""

    link: Power = LOG
    power: float = 1.5
    name = "tweedie"
    links = (*COUNT_LINKS, "inverse")
    has_dispersion = True

    @property
    def title(self) -> str:
        return f"tweedie of variance power {self.power:g}" if self.name == "tweedie" else self.name

    @property
    def has_steady_curvature(self) -> bool:
        return self.power == 1 and self.link == LOG

    @property
    def is_quadratic(self) -> bool:
        return self.power == 0 and self.link == IDENTITY

    @property
    def label_rules(self) -> tuple[LabelRule, ...]:  # type: ignore[override]
        if self.power == 0:
            return ()
        return (NEGATIVE,) if self.power < 2 else (NOT_POSITIVE,)

    def variance(self, mean: Array) -> tuple[Array, float]:
        return mean**self.power, self.power

    def half_deviance(self, y: Array, mean: Array) -> Array:
        """In terms of y / mean, so that large counts near their mean lose no digits."""
        if self.power == 0:
            return np.asarray((y - mean) ** 2 / 2)
        ratio, p = y / mean, self.power
        if p == 1:
            return np.asarray(mean * (ratio * np.log(ratio + (ratio == 0)) - (ratio - 1)))
        if p == 2:
            return np.asarray(ratio - 1 - np.log(ratio))
        with np.errstate(divide="ignore"):
            bent = np.expm1((2 - p) * np.log(ratio)) / (2 - p)
        return np.asarray(mean ** (2 - p) * (bent - (ratio - 1)) / (1 - p))


@dataclass(frozen=True)
class Gaussian(Tweedie):
    link: Power = IDENTITY
    power: float = 0.0
    name = "gaussian"
    links = ("identity", "log", "inverse")

    def loss_and_slope(self, eta: Array, y: Array) -> tuple[Array, Array]:
        if not self.is_quadratic:
            return super().loss_and_slope(eta, y)
        error = eta - y[:, None]
        return error[:, 0] ** 2 / 2, error

    def null_intercepts(self, census: Census, intercept: bool) -> Array:
        if intercept and self.unattained_null_loss(census) is not None:
            return self.link.of(census.moments.deviations()[-1:])
        return super().null_intercepts(census, intercept)

    def unattained_null_loss(self, census: Census) -> float | None:
        mean, squares = census.moments.mean[-1], census.moments.squares(True)[-1]
        is_unattained = mean <= 0 if self.link == LOG else mean == 0 and self.link != IDENTITY
        return squares / 2 if is_unattained and squares else None

    def label_terms(self, y: Array, w: Array) -> Array:
        return np.asarray(np.log(w) / 2)

    def log_likelihood(self, deviance: float, label_sum: float, weight: float, n: float) -> float:
        spread = math.log(2 * math.pi * deviance / n) if deviance else -math.inf
        return label_sum - n * (spread + 1) / 2


@dataclass(frozen=True)
class LeastSquares(Gaussian):
    """The family of the linear stages, which differs in the scale of its penalty alone."""

    name = "least squares"
    has_label_scaled_ridge = True


@dataclass(frozen=True)
class Poisson(Tweedie):
    power: float = 1.0
    name = "poisson"
    links = COUNT_LINKS
    has_dispersion = False

    def label_terms(self, y: Array, w: Array) -> Array:
        return np.asarray(w * (special.xlogy(y, y) - y - special.gammaln(y + 1)))


@dataclass(frozen=True)
class QuasiPoisson(Tweedie):
    power: float = 1.0
    name = "quasipoisson"
    links = COUNT_LINKS


@dataclass(frozen=True)
class Gamma(Tweedie):
    power: float = 2.0
    name = "gamma"
    links = ("inverse", "identity", "log")

    def label_terms(self, y: Array, w: Array) -> Array:
        return np.asarray(-w * np.log(y))

    def log_likelihood(self, deviance: float, label_sum: float, weight: float, n: float) -> float:
        """As in R, at a dispersion of the deviance over the total weight."""
        if deviance <= 0:
            return math.inf
        shape = weight / deviance
        return label_sum + weight * (shape * (math.log(shape) - 1) - math.lgamma(shape) - 0.5)


@dataclass(frozen=True)
class NegativeBinomial(MeanAndVariance):
    """Counts with variance = mean + mean^2 / theta."""

    link: Power = LOG
    theta: float = 1.0
    is_theta_estimated: bool = False
    name = "negativebinomial"
    links = COUNT_LINKS
    label_rules = (NEGATIVE,)

    def variance(self, mean: Array) -> tuple[Array, Array]:
        return mean + mean**2 / self.theta, 1 + mean / (self.theta + mean)

    def half_deviance(self, y: Array, mean: Array) -> Array:
        """Written so that neither large counts nor a large theta cancel its digits."""
        theta, gap = self.theta, y - mean
        of_counts = _log_ratio(y * (mean + theta), mean * (y + theta), theta * gap)
        of_theta = _log_ratio(y + theta, mean + theta, gap)
        return np.asarray(y * np.where(y > 0, of_counts, 0) - theta * of_theta)

    def label_terms(self, y: Array, w: Array) -> Array:
        theta = self.theta
        ways = -special.betaln(y + 1, theta) - np.log(y + theta)
        saturated = special.xlogy(y, y / (y + theta)) - theta * np.log1p(y / theta)
        return np.asarray(w * (ways + saturated))

    def with_theta(self, theta: float) -> Self:
        return replace(self, theta=theta)

    def theta_scores(self, y: Array, mean: Array) -> Array:
        """Its terms cancel to the order of 1 / theta^2, so each is taken less its leading part."""
        theta, gap = np.array(self.theta), (y - mean) / (self.theta + mean)
        beyond_log = _digamma_less_log(theta + y) - _digamma_less_log(theta)
        return np.asarray(theta**2 * (beyond_log + (np.log1p(gap) - gap)))


@dataclass(frozen=True)
class Binomial(Family):
    """Shares of successes, weighted by their trials."""

    link: ShareLink = LOGIT
    name = "binomial"
    links = ("logit", "probit", "cloglog", "log")
    label_rules = (NO_SHARE,)
    has_trials = True

    @property
    def has_steady_curvature(self) -> bool:
        return self.link == LOGIT

    @property
    def predictor_range(self) -> tuple[float, float]:
        return -math.inf, (0.0 if self.link == LOG_SHARE else math.inf)

    @property
    def has_edge(self) -> bool:
        return self.link == LOG_SHARE

    def off_the_edge(self, y: Array, distance: float) -> Array:
        return np.minimum(y, 1 - distance)

    def is_on_the_edge(self, eta: Array, y: Array, distance: float) -> Array:
        return np.asarray((y == 1) & (eta > -distance) & self.has_edge)

    def outcomes(self, y: Array) -> list[Array]:
        return [y > 0] if self.link == LOG_SHARE else [y > 0, y < 1]

    def terms(self, eta: Array, y: Array) -> RowTerms:
        log_success, log_failure = self.link.log_shares(eta[:, 0])
        log_slope, bend = self.link.log_slope(eta[:, 0])
        # How fast the logarithms of the two probabilities rise and fall.
        rise, fall = np.exp(log_slope - log_success), np.exp(log_slope - log_failure)
        loss = -y * log_success - (1 - y) * log_failure - _entropy(y)
        slope = (1 - y) * fall - y * rise
        curvature = np.maximum(y * rise * (rise - bend) + (1 - y) * fall * (fall + bend), 0)
        return RowTerms(loss, slope[:, None], (rise * fall)[:, None], curvature[:, None])

    def label_terms(self, y: Array, w: Array) -> Array:
        ways = -special.betaln(w * y + 1, w * (1 - y) + 1) - np.log1p(w)
        return np.asarray(ways - w * _entropy(y))


@dataclass(frozen=True)
class QuasiBinomial(Binomial):
    name = "quasibinomial"
    has_dispersion = True

    def label_terms(self, y: Array, w: Array) -> Array:
        return np.full(len(y), np.nan)


def _entropy(share: Array) -> Array:
    return np.asarray(special.entr(share) + special.entr(1 - share))


def _log_ratio(top: Array, bottom: Array, difference: Array) -> Array:
    """Near a ratio of 1, the exact `difference` of the two has the digits."""
    with np.errstate(divide="ignore", invalid="ignore"):
        is_near = np.abs(difference) < bottom / 2
        return np.asarray(np.where(is_near, np.log1p(difference / bottom), np.log(top / bottom)))


def _digamma_less_log(z: Array) -> Array:
    series = -1 / (2 * z) - 1 / (12 * z**2) + 1 / (120 * z**4)
    return np.asarray(np.where(z > SERIES_FROM, series, special.digamma(z) - np.log(z)))


# Those that `GeneralizedLinearRegression` offers.
FAMILIES: dict[str, type[Family]] = {
    family.name: family
    for family in (
        *(Gaussian, Binomial, Poisson, Gamma, Tweedie),
        *(QuasiPoisson, QuasiBinomial, NegativeBinomial),
    )
}
