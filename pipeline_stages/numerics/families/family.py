"""All that solvers, sandwiches, scoring and summaries know of a kind of model."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np

from ..linalg.matrices import Array, design_gram, gram, row_terms
from ..rows import Block, LabelError
from .census import Census
from .links import IDENTITY, Link, ShareLink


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
    curvature: Array  # a second derivative that is never negative, to step by
    coupling: Array | None = None  # u, if predictors j and k have a mixed derivative of -u_j u_k
    observed: Array | None = None  # the true second derivative, if `curvature` is not that

    def hessian(self, block: Block, second: Array) -> Array:
        """The rows' sum for the flat coefficients, given one of their `second` derivatives."""
        diagonal = [design_gram(block.x, block.w * column) for column in second.T]
        if self.coupling is None:
            return diagonal[0]
        matrix = -gram(row_terms(block.x, self.coupling * np.sqrt(block.w)[:, None]))
        for k, part in enumerate(diagonal):
            span = slice(k * len(part), (k + 1) * len(part))
            matrix[span, span] = part
        return matrix


class Family:
    """A new family needs a `name`, a `link` and `terms`. The rest has defaults."""

    name: str
    link: Link
    links: tuple[str, ...] = ()  # that users may ask for, with the default first
    label_rules: tuple[LabelRule, ...] = ()
    classes: tuple[int, ...] = ()  # a classifier's
    has_dispersion = False  # a factor of the variance that is estimated. Tests are then t, not z.
    has_trials = False  # whether a row's weight counts its trials
    has_label_scaled_ridge = False  # as MLlib's LinearRegression has
    scale: float | None = None  # of the residuals, once a robust loss has fitted it
    theta: float | None = None  # the shape of overdispersed counts
    is_theta_estimated = False

    def terms(self, eta: Array, y: Array) -> RowTerms:
        raise NotImplementedError

    def loss_and_slope(self, eta: Array, y: Array) -> tuple[Array, Array]:
        """All that gradient descent needs, for a family that can give it more cheaply."""
        terms = self.terms(eta, y)
        return terms.loss, terms.slope

    @property
    def title(self) -> str:
        return self.name

    @property
    def predictors(self) -> int:
        """How many linear predictors a row has."""
        return 1

    @property
    def is_symmetric(self) -> bool:
        """Whether every class has a predictor, though only their differences matter."""
        return False

    @property
    def is_quadratic(self) -> bool:
        """Whether the loss is half the squared residual, so that moments are enough to fit it."""
        return False

    @property
    def fits_scale(self) -> bool:
        """Whether the last predictor is the residuals' scale. Such a loss has no Hessian."""
        return False

    @property
    def has_steady_curvature(self) -> bool:
        """Whether the information is the true curvature, and a change of d in a predictor
        multiplies it by exp(d) at most. Newton's method can then foresee its own end."""
        return False

    @property
    def can_separate(self) -> bool:
        """Whether the likelihood may go on rising as coefficients run to infinity."""
        return self.link.is_logarithmic

    @property
    def has_zero_labels(self) -> bool:
        """Whether a label of exactly zero is common, as among counts and shares."""
        refusals = [rule.is_broken(np.zeros(1))[0] for rule in self.label_rules]
        return bool(refusals) and not any(refusals)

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

    def is_on_the_edge(self, eta: Array, y: Array, distance: float) -> Array:
        """Which rows have a label at that end, and a mean within `distance` of it."""
        if self.can_separate or not self.label_rules:
            return np.zeros(len(y), bool)
        return np.asarray((y == 0) & (self.link.mean(eta) < distance))

    def outcomes(self, y: Array) -> list[Array]:
        """Kinds of label, of which a level needs each to have a finite coefficient."""
        return [y > 0]

    def census(self, block: Block, diagonal: bool = False) -> Census:
        """With `diagonal`, it has the features' squares and no other products."""
        if self.link == IDENTITY and not self.label_rules:  # an offset just moves the label
            block = replace(block, y=block.net_y, offset=None)
        return Census.of(block, diagonal)

    def given(self, census: Census, symmetric: bool = False) -> Self:
        """The family for rows with this census, and `symmetric` if it is multinomial."""
        return self

    def with_theta(self, theta: float) -> Self:
        raise NotImplementedError

    def theta_scores(self, y: Array, mean: Array) -> Array:
        """Each row's derivative of the log-likelihood in theta, times any positive number."""
        raise NotImplementedError

    def free(self, features: Array) -> Array:
        """The flat coefficients that are estimated, given a mask of [intercept, features]."""
        return np.flatnonzero(np.tile(features, self.predictors))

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
