"""What a fit is asked for, and what it returns."""

import math
from dataclasses import dataclass, field, replace
from enum import StrEnum

import numpy as np

from .families.family import Family
from .inference.covariance import CLASSICAL, Covariance
from .linalg.matrices import Array
from .linalg.moments import Moments


@dataclass(frozen=True)
class Bounds:
    """Limits on the (c, 1 + p) raw coefficients. An infinite one is none."""

    lower: Array
    upper: Array

    @property
    def on_intercepts(self) -> bool:
        return bool(np.isfinite(np.append(self.lower[:, 0], self.upper[:, 0])).any())


@dataclass(frozen=True)
class PenaltyScales:
    """Where a penalty does not simply go by each column's own deviation."""

    factors: Array  # (p,) that multiply the penalty
    is_indicator: Array  # (p,) which columns are never standardised
    # The columns of a category times a number, and columns that add up to that number.
    products: tuple[tuple[slice, slice], ...]


@dataclass(frozen=True)
class Settings:
    intercept: bool = True
    reg_param: float = 0.0
    elastic_net: float = 0.0
    standardization: bool = True
    scales: PenaltyScales | None = None
    max_iter: int = 100
    tol: float = 1e-3
    covariance: str = CLASSICAL
    cluster_keys: tuple[str, ...] = ()  # the one or two keys of a clustered covariance
    frequencies: bool = False  # whether a row of weight w stands for w rows
    bounds: Bounds | None = None
    combine: str = "weighted"  # or "average": how the blocks' estimates make one
    firth: bool = False

    @property
    def is_constrained(self) -> bool:
        return self.reg_param > 0 or self.bounds is not None

    @property
    def may_centre(self) -> bool:
        """Whether the intercepts are free to take up a shift of the features."""
        return self.intercept and not (self.bounds and self.bounds.on_intercepts)


class Status(StrEnum):
    CONVERGED = "converged"
    MAX_ITER = "maxIter"
    STALLED = "stalled"  # rounding hides the way down
    SEPARATED = "separated"  # some coefficients have no finite estimate
    BOUNDARY = "boundary"  # some rows' mean is at the edge of the link's domain
    UNREFINED = "unrefined"  # the blocks' combination, as asked for


class NoErrors(StrEnum):
    """Why a fit has no standard errors."""

    PENALISED = "penalised"
    BOUNDED = "bounded"
    DESCENT = "descent"
    HUBER = "huber"

    @staticmethod
    def under(settings: Settings) -> NoErrors | None:
        if settings.reg_param > 0:
            return NoErrors.PENALISED
        return NoErrors.BOUNDED if settings.bounds else None


@dataclass(frozen=True)
class Absorbed:
    """A factor whose levels each have an effect that is not among the coefficients."""

    effects: Array
    within_squares: float  # of the label about its levels' means
    singletons: int = 0  # levels of one row, which the fit leaves out


@dataclass(frozen=True)
class Fit:
    """A fitted model and its figures."""

    family: Family
    coefficients: Array  # (c, 1 + p), intercept first
    intercept: bool
    rows: int = 0
    weight: float = 0.0
    observations: float = 0.0  # the rows, or with frequency weights their total
    rank: int = 0  # how many coefficients were estimated
    deviance: float = math.nan  # of least squares, the residual sum of squares
    null_deviance: float = math.nan
    history: Array = field(default_factory=lambda: np.zeros(0))
    status: Status = Status.CONVERGED
    log_likelihood: float = math.nan
    dispersion: float = 1.0
    covariance: Covariance | None = None
    no_errors: NoErrors | None = None
    dropped: Array = field(default_factory=lambda: np.zeros(0, int))  # feature indices
    aliases: Array | None = None  # (1 + p, dropped): each one's dependent set
    separated: Array = field(default_factory=lambda: np.zeros(0, int))  # indices of `estimates`
    absorbed: Absorbed | None = None
    label_mean: float = math.nan

    @staticmethod
    def of(family: Family, raw: Array, moments: Moments, rank: int, settings: Settings) -> Fit:
        """With a solver's (c, 1 + p) `raw` coefficients, and as yet no figures of its own."""
        family, coefficients = family.for_scoring(raw)
        if len(coefficients) > 1 and not settings.bounds:
            # As in MLlib, the classes' coefficients sum to zero wherever that is free.
            has_lasso = settings.reg_param > 0 and settings.elastic_net > 0
            free = slice(1) if has_lasso else slice(None)
            coefficients[:, free] -= coefficients[:, free].mean(axis=0)
        sizes = moments.rows, moments.weight, moments.observations(settings.frequencies), rank
        fit = Fit(family, coefficients + 0.0, settings.intercept, *sizes)  # -0.0 becomes 0.0
        return replace(fit, no_errors=NoErrors.under(settings), label_mean=float(moments.mean[-1]))

    def with_figures(self, deviance: float, pearson: float, label_sum: float) -> Fit:
        """From its sums of squared Pearson residuals, and of the family's `label_terms`."""
        family, sizes = self.family, (self.weight, self.observations)
        dispersion = pearson / self.residual_df if self.residual_df > 0 else math.nan
        return replace(
            self,
            deviance=deviance,
            dispersion=dispersion if family.has_dispersion else 1.0,
            log_likelihood=family.log_likelihood(deviance, label_sum, *sizes),
        )

    @property
    def converged(self) -> bool:
        return self.status == Status.CONVERGED

    @property
    def penalised(self) -> bool:
        return self.no_errors == NoErrors.PENALISED

    @property
    def classes(self) -> Array:
        """A classifier's, of which a multinomial one has a row of coefficients for each."""
        return np.array(self.family.classes, int)

    def criterion(self, log_likelihood: float, price: float) -> float:
        """AIC or BIC, at this `price` of a parameter. A dispersion or a theta counts as one."""
        extra = self.family.has_dispersion or self.family.is_theta_estimated
        return math.nan if self.penalised else price * (self.rank + extra) - 2 * log_likelihood

    @property
    def estimates(self) -> Array:
        """The coefficients that inference is about: for several classes, against the first."""
        rows = self.coefficients
        return np.ravel(rows if len(rows) == 1 else rows[1:] - rows[0])

    @property
    def positions(self) -> Array:
        """Which of [intercept, features] each of the `estimates` belongs to."""
        return np.arange(len(self.estimates)) % int(self.coefficients.shape[1])

    @property
    def errors(self) -> Array:
        """The standard errors of the `estimates`. What cannot be known is NaN."""
        if self.covariance is None:
            return np.full(len(self.estimates), np.nan)
        errors = np.where(np.isin(self.positions, 1 + self.dropped), np.nan, self.covariance.errors)
        errors[self.separated] = np.nan
        return errors

    @property
    def withheld(self) -> Array:
        """The `estimates` whose sandwich variance is nothing but rounding."""
        if self.covariance is None or self.covariance.kind == CLASSICAL or self.residual_df <= 0:
            return np.zeros(0, int)
        is_absent = np.isin(self.positions, 1 + self.dropped)
        is_absent[self.positions == 0] = not self.intercept
        lacking = np.flatnonzero(np.isnan(self.covariance.errors) & ~is_absent)
        return np.setdiff1d(lacking, self.separated)

    @property
    def residual_df(self) -> float:
        return self.observations - self.rank

    @property
    def test_df(self) -> float:
        """The degrees of freedom of tests: infinite for z and chi-squared."""
        if not self.family.has_dispersion:
            return math.inf
        clusters = self.covariance.clusters if self.covariance else ()
        return min(clusters) - 1 if clusters else self.residual_df
