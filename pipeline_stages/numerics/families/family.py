"""The one thing that solvers, sandwiches, scoring and summaries know of a kind of model."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from ..linalg.matrices import Array
from ..rows import Block, LabelError
from .census import Census
from .links import Link, ShareLink


class LabelRule(NamedTuple):
    """Labels that a family refuses. The message reads: Column 'y' `fault` in 3 rows. `remedy`"""

    is_broken: Callable[[Array], Array]
    fault: str
    remedy: str


@dataclass(frozen=True)
class RowTerms:
    """Each row's loss and its derivatives in its (rows, c) linear predictors, before weights."""

    loss: Array  # half the row's deviance, and not finite outside the link's domain
    slope: Array
    information: Array  # the second derivative's expectation, which gives standard errors
    curvature: Array | None = None  # the second derivative itself, where that is better to step by
    coupling: Array | None = None  # u, if predictors j and k have a mixed derivative of -u_j u_k
    observed: Array | None = None  # the second derivative, where it may be negative in some rows


class Family:
    """A new family needs a `name`, a `link` and `terms`. The rest has defaults."""

    link: Link

    @property
    def name(self) -> str:
        raise NotImplementedError

    def terms(self, eta: Array, y: Array) -> RowTerms:
        raise NotImplementedError

    def loss_and_slope(self, eta: Array, y: Array) -> tuple[Array, Array]:
        """All that gradient descent needs, for a family that can give it more cheaply."""
        terms = self.terms(eta, y)
        return terms.loss, terms.slope

    @property
    def predictors(self) -> int:
        """How many linear predictors a row has."""
        return 1

    @property
    def label_rules(self) -> tuple[LabelRule, ...]:
        return ()

    @property
    def has_dispersion(self) -> bool:
        """Whether the label's variance has a factor that is estimated. Tests are then t, not z."""
        return False

    @property
    def is_quadratic(self) -> bool:
        """Whether the loss is half the squared residual, so that moments are enough to fit it."""
        return False

    @property
    def has_steady_curvature(self) -> bool:
        """Whether the information is the true curvature, and a change of d in a predictor
        multiplies it by exp(d) at most. Newton's method can then foresee its own end."""
        return False

    @property
    def has_label_scaled_ridge(self) -> bool:
        """Whether the penalty is that of MLlib's LinearRegression, and not the logistic one."""
        return False

    @property
    def has_trials(self) -> bool:
        """Whether a row's weight counts its trials."""
        return False

    @property
    def has_zero_labels(self) -> bool:
        """Whether a label of exactly zero is common, as among counts and shares."""
        return bool(self.label_rules) and not any(
            rule.is_broken(np.zeros(1))[0] for rule in self.label_rules
        )

    @property
    def predictor_range(self) -> tuple[float, float]:
        """The linear predictors whose mean the label can have."""
        return -math.inf, math.inf

    @property
    def has_edge(self) -> bool:
        """Whether a finite predictor gives a mean at the very end of the label's range."""
        return False

    def off_the_edge(self, y: Array, distance: float) -> Array:
        """The labels, with those at that end moved inwards by `distance`."""
        return np.where(y > 0, y, distance)

    def outcomes(self, y: Array) -> list[Array]:
        """Kinds of label, of which a level needs each to have a finite coefficient."""
        return [y > 0]

    def census(self, block: Block, diagonal: bool = False) -> Census:
        return Census.of(block, diagonal)

    def given(self, census: Census) -> Self:
        """The family for rows with this census."""
        return self

    def free(self, features: Array) -> Array:
        """(c, 1 + p) which coefficients are estimated, given those of [intercept, features]."""
        return np.tile(features, (self.predictors, 1))

    def null_intercepts(self, census: Census, intercept: bool) -> Array:
        """(c,) the model without features: exactly if there is no offset, and else as a start."""
        if not intercept:
            return np.zeros(self.predictors)
        mean, offsets = census.moments.mean[-1:], census.offsets
        with np.errstate(divide="ignore", invalid="ignore"):
            eta = self.link.of(mean)
        if not np.isfinite(eta).all():
            raise LabelError(
                f"has a mean of {mean[0]:g}, which the {self.link.name} link cannot give. "
                "Check the column, and the filters that made the rows."
            )
        if offsets is None:
            return eta
        if isinstance(self.link, ShareLink):
            return eta - offsets.total / census.moments.weight
        if self.link.is_logarithmic:
            return eta - (offsets.log_exposure - math.log(census.moments.weight))
        return eta - offsets.least  # so that no row starts at a predictor below zero

    def unattained_null_loss(self, census: Census) -> float | None:
        """If the link cannot give the label's mean, but some features may fit: that mean's loss."""
        return None

    def null_expansion(self, census: Census, intercept: bool) -> tuple[float, Array] | None:
        """The null model's summed loss and (c, 1 + p) gradient, if the census alone gives them."""
        return None

    def label_terms(self, y: Array, w: Array) -> Array:
        """What each row adds to the log-likelihood whatever the coefficients are."""
        return np.full(len(y), np.nan)

    def log_likelihood(self, deviance: float, label_sum: float, weight: float, n: float) -> float:
        """From the sum of `label_terms`, the total weight and the number of observations.

        This is right at a dispersion of 1. A family that estimates one overrides it.
        """
        return label_sum - deviance / 2

    def for_scoring(self, coefficients: Array) -> tuple[Family, Array]:
        """The family and (c, 1 + p) coefficients that a model holds, from a solver's."""
        return self, coefficients
