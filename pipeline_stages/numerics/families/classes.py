"""The family of the classifiers: a label that is one of two or more classes."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from ..linalg.matrices import Array
from ..rows import Block, DataError, LabelError
from .census import Census
from .family import Family, LabelRule, RowTerms
from .links import LOGIT

MAX_CLASSES = 1000
FEW_CLASSES = 20  # so many are never taken for an id
NO_CLASS = LabelRule(
    lambda y: (y < 0) | (y != np.floor(y)),
    "is fractional or negative",
    "Classes are whole numbers from 0, or text: cast it to string. For shares, use "
    'GeneralizedLinearRegression(family="binomial") with the trials as weightCol.',
)
LIKE_AN_ID = LabelRule(
    lambda y: y >= MAX_CLASSES,
    f"is {MAX_CLASSES:,} or more, like an id,",
    f"Classes run from 0 to {MAX_CLASSES - 1}: check labelCol, or cast it to string.",
)


@dataclass(frozen=True)
class Classes(Family):
    """The loss is minus the log-likelihood of the labels in `classes`."""

    classes: tuple[int, ...] = (0, 1)
    multinomial: bool = False  # whether the model has a row of coefficients for every class
    baseline: bool = True  # whether the first class has no predictor: its log-odds are zero
    link = LOGIT
    label_rules = (NO_CLASS, LIKE_AN_ID)

    @property
    def name(self) -> str:  # type: ignore[override]
        return "multinomial" if self.multinomial else "binomial"

    @property
    def predictors(self) -> int:
        return len(self.classes) - self.baseline

    @property
    def is_symmetric(self) -> bool:
        return not self.baseline

    @property
    def has_steady_curvature(self) -> bool:
        return True

    def terms(self, eta: Array, y: Array) -> RowTerms:
        if self.predictors == 1:
            loss, slope, odds = self._of_two(eta, y)
            information = (odds / (1 + odds) ** 2)[:, None]
            return RowTerms(loss, slope, information, information)
        loss, slope, shares, others = self._of_many(eta, y)
        information = shares * others
        return RowTerms(loss, slope, information, information, coupling=shares)

    def loss_and_slope(self, eta: Array, y: Array) -> tuple[Array, Array]:
        return (self._of_two if self.predictors == 1 else self._of_many)(eta, y)[:2]

    def _of_two(self, eta: Array, y: Array) -> tuple[Array, Array, Array]:
        """The loss, the slope, and the odds of the less likely class."""
        sign = 1.0 - 2.0 * (y == self.classes[1])
        wrong = sign * eta[:, 0]  # the log-odds of the other class
        odds = np.exp(-np.abs(wrong))
        slope = sign * np.maximum(odds, wrong > 0) / (1 + odds)  # which is quicker than a branch
        return np.maximum(wrong, 0) + np.log1p(odds), slope[:, None], odds

    def _of_many(self, eta: Array, y: Array) -> tuple[Array, Array, Array, Array]:
        """The loss, the slope, each class's probability p, and 1 - p."""
        actual = np.searchsorted(self.classes, y), np.arange(len(y))
        logits = np.zeros((len(self.classes), len(y)))  # classes first: NumPy reduces faster so
        logits[int(self.baseline) :] = eta.T
        logits -= logits.max(axis=0)
        odds, is_top = np.exp(logits), logits == 0
        # The odds of all but the likeliest class are summed apart. Taken as 1 - p, that class's
        # curvature would round to zero while the others' do not, and the Hessian be indefinite.
        beyond_top = (odds * ~is_top).sum(axis=0) + (is_top.sum(axis=0) - 1)
        shares = odds / (1 + beyond_top)
        others = np.where(is_top, beyond_top / (1 + beyond_top), 1 - shares)
        slope = shares.copy()
        slope[actual] = -others[actual]
        first = int(self.baseline)
        loss = np.log1p(beyond_top) - logits[actual]
        return loss, slope[first:].T, shares[first:].T, others[first:].T

    def outcomes(self, y: Array) -> list[Array]:
        return [y == label for label in self.classes]

    def census(self, block: Block, diagonal: bool = False) -> Census:
        return Census.of_classes(block, diagonal)

    def given(self, census: Census, symmetric: bool = False) -> Self:
        classes = tuple(census.classes.tolist())
        multinomial = self.multinomial or classes[-1] > 1
        return type(self)(classes, multinomial, baseline=not (multinomial and symmetric))

    def null_intercepts(self, census: Census, intercept: bool) -> Array:
        log_shares = np.log(self._null_shares(census, intercept))
        logits = (log_shares - log_shares[0])[int(self.baseline) :]
        if census.offsets and intercept:
            logits -= census.offsets.total / census.moments.weight
        return np.asarray(logits)

    def null_expansion(self, census: Census, intercept: bool) -> tuple[float, Array] | None:
        if census.offsets:
            return None
        shares = self._null_shares(census, intercept)
        excess = shares * census.moments.weight - census.weights
        slopes = np.outer(excess, census.moments.mean[:-1]) - census.sums
        gradient = np.column_stack([excess, slopes])[int(self.baseline) :]
        return float(-census.weights @ np.log(shares)), gradient

    def label_terms(self, y: Array, w: Array) -> Array:
        return np.zeros(len(y))

    def for_scoring(self, coefficients: Array) -> tuple[Family, Array]:
        """A multinomial model has a row for every class, as MLlib's has."""
        if not (self.multinomial and self.baseline):
            return self, coefficients
        return replace(self, baseline=False), np.vstack([0 * coefficients[:1], coefficients])

    def _null_shares(self, census: Census, intercept: bool) -> Array:
        weights = census.weights if intercept else np.ones(len(census.weights))
        return np.asarray(weights / weights.sum())


def check_classes(census: Census, asked: str) -> None:
    """Refuses labels that cannot be classes of the family that the user has `asked` for."""
    count, rows = len(census.classes), census.moments.rows
    if count == 1:
        raise LabelError(
            f"is {census.classes[0]} in all {rows:,} rows. A classifier needs at least two classes."
        )
    # A heavy row stands for many, as in a table of counts by class.
    if count > max(FEW_CLASSES, rows / 2, census.moments.weight / 2):
        raise LabelError(
            f"has {count:,} different values in {rows:,} rows, like an id. "
            "Pass a column of classes, or use a regression stage."
        )
    if asked == "binomial" and census.classes[-1] > 1:
        raise DataError(
            f"A binomial fit takes labels 0 and 1, but the label reaches {census.classes[-1]}. "
            'Recode it, or set family="multinomial".'
        )
    if census.offsets and (asked == "multinomial" or census.classes[-1] > 1):
        raise DataError("An offset needs a binomial fit, with labels 0 and 1. Leave it out.")
