"""All that gives a row's linear predictors, and which rows have none."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from ..numerics.fit import Fit
from ..numerics.linalg.matrices import Array
from .encoding import Encoding
from .expressions import ZERO, Expression, call, column, has_gap, total
from .fitted import FittedModel
from .gaps import unfilled
from .listing import listed
from .terms import Term
from .variables import WIDEN, Variable

EDGE = 1e-9  # a predictor this little outside its range is on the edge, but for rounding
UNSEEN_REMEDY = 'Set unseenLevels="average", or filter such rows out.'
POOLING_REMEDY = "It would join (other) in a fit that pooled rare levels, by minLevelCount."
REMEDY = 'Fill it, or set handleInvalid="skip".'
IMPUTING_REMEDY = 'A model that is fitted with handleInvalid="impute" fills nulls and NaN.'


def thresholds_for(classes: int, params: Mapping[str, Any]) -> tuple[float, ...]:
    threshold, thresholds = params["threshold"], params.get("thresholds")
    if thresholds is None:
        thresholds = [1.0] * classes if threshold == 0.5 else [1 - threshold, threshold]
    if len(thresholds) != classes:
        raise ValueError(f"The model has {classes} classes. Set thresholds, one for each.")
    return tuple(thresholds)


class ScalarTerm(NamedTuple):
    """An effect, which a row's levels choose, times some of its numbers."""

    effects: Array  # as `Term.effects` gives them
    categories: tuple[int, ...]  # among the predictor's `variables`
    numbers: tuple[int, ...]


@dataclass(frozen=True)
class Predictor:
    encoding: Encoding
    fit: Fit
    offsets: tuple[Expression, ...] = ()
    invalid: str = "error"  # or "skip", or "keep"
    unseen: str = "error"  # or "average"
    thresholds: tuple[float, ...] = ()  # a classifier's, one for each class
    skips_gaps: bool = False  # in the offset, although other invalid rows are errors

    @staticmethod
    def of(model: FittedModel, params: Mapping[str, Any]) -> Predictor:
        """Under a stage's `params`, which may name other columns than they did in the fit."""
        features = params.get("featuresCols") or [params["featuresCol"]]
        encoding = model.encoding.renamed(features, params["labelCol"])
        offset = (column(params["offsetCol"]),) if params.get("offsetCol") else ()
        invalid, unseen = params["handleInvalid"], params.get("unseenLevels", "error")
        imputes, has_fills = invalid == "impute", encoding.imputes
        if imputes and not has_fills and not all(v.is_list for v in encoding.variables):
            raise ValueError('This model has learnt no fills. Fit it with handleInvalid="impute".')
        encoding = unfilled(encoding) if has_fills and invalid == "error" else encoding
        thresholds = thresholds_for(model.classes, params) if model.classes else ()
        policies = "error" if imputes else invalid, unseen, thresholds, imputes
        return Predictor(encoding, model.fit, encoding.offsets + offset, *policies)

    @property
    def takes_averages(self) -> bool:
        """Whether a row may get a factor's average effect, for a new level or for a gap."""
        return self.unseen == "average" or self.encoding.imputes

    @cached_property
    def is_skipped(self) -> Expression:
        """Whether a row is skipped, although other invalid rows are errors."""
        offset = total(self.offsets)
        return call("is.na", offset) & has_gap(offset) if self.skips_gaps and self.offsets else ZERO

    @cached_property
    def boosts(self) -> Array:
        """What the thresholds add to each class's log-odds, before the largest is predicted."""
        with np.errstate(divide="ignore"):
            boosts = -np.log(self.thresholds)
        return np.asarray(boosts - boosts.min())

    @property
    def coefficients(self) -> Array:
        return self.fit.coefficients

    @cached_property
    def variables(self) -> list[Variable]:
        """The encoding's, and last any absorbed factor."""
        return [*self.encoding.variables, *filter(None, [self.encoding.absorbed])]

    @property
    def has_exposures(self) -> bool:
        """Whether an offset of minus infinity gives a mean of zero."""
        return self.fit.family.link.takes_exposures

    @cached_property
    def vector_terms(self) -> list[tuple[Variable, Array]]:
        """Each vector or array, and its (c, width) slopes."""
        slopes = self.coefficients[:, 1:]
        return [(term.vector, slopes[:, term.span]) for term in self.encoding.terms if term.vector]

    @cached_property
    def scalar_terms(self) -> list[ScalarTerm]:
        """The terms that add to the predictors, but for the vectors."""
        encoding, terms = self.encoding, []
        for term in encoding.terms:
            slopes = self.coefficients[:, 1:][:, term.span]
            # Without a penalty, a factor whose columns were dropped must still know its levels.
            is_idle = not slopes.any() and (self.fit.penalised or not term.categories)
            if not (term.vector or is_idle):
                terms.append(ScalarTerm(self.effects(term, slopes), term.categories, term.numbers))
        if encoding.absorbed and self.fit.absorbed:
            effects = self.fit.absorbed.effects
            effects = np.append(effects, encoding.absorbed.shares @ effects)
            terms.append(ScalarTerm(effects[:, None], (len(encoding.variables),), ()))
        return terms

    @cached_property
    def needed(self) -> list[int]:
        """The variables of the `scalar_terms`. A row may lack a value of any other."""
        return sorted({at for t in self.scalar_terms for at in (*t.categories, *t.numbers)})

    @cached_property
    def unseen_cells(self) -> dict[tuple[int, ...], Array]:
        """By categories, a mask over their codes: a level, or a combination, that had no rows."""
        counts = {at: len(self.variables[at].levels) for at in self.needed}
        cells: dict[tuple[int, ...], Array] = {
            (at,): np.arange(n + 1) == n for at, n in counts.items() if n
        }
        in_use = {term.categories for term in self.scalar_terms}
        crossed = (t for t in self.encoding.terms if len(t.empty_cells) and t.categories in in_use)
        return cells | {term.categories: term.is_empty() for term in crossed}

    def effects(self, term: Term, slopes: Array) -> Array:
        """The `Term.effects` of these slopes."""
        table, separated = self.linear_effects(term, slopes), self._separated[term.span]
        is_factor = len(term.places) == len(term.categories) == 1
        if is_factor and len(self.coefficients) == 1 and separated.any():
            shares = term.variables[0].shares * np.append([False] * term.contrasts[0], separated)
            table[-1] += self._separated_pull(shares, is_high=table[:-1, 0] > table[-1, 0])
        return table

    def linear_effects(self, term: Term, slopes: Array) -> Array:
        """The part of `effects` that is linear in the slopes."""
        fills = self.takes_averages and not self.fit.penalised  # a penalty has filled them
        return term.effects(slopes, fills, self._separated[term.span])

    def bounded(self, eta: Expression) -> Expression:
        """A linear predictor, or NaN if the family has no mean for it."""
        low, high = self.fit.family.predictor_range
        if math.isfinite(low):
            eta = call("ifelse", eta > low, eta, call("ifelse", eta > low - EDGE, low, math.nan))
        if math.isfinite(high):
            eta = call("ifelse", eta < high, eta, call("ifelse", eta < high + EDGE, high, math.nan))
        return eta

    def predictions(self, margins: Array) -> Array:
        """From (rows, c) linear predictors: each row's mean, or its class."""
        if not self.thresholds:
            return self.fit.family.link.prediction(margins[:, 0])
        classes = self.fit.classes
        boosted = self.logits(margins)[:, classes] + self.boosts[classes]
        winners = classes[np.argmax(boosted, axis=1)]
        return np.asarray(np.where(np.isnan(margins[:, 0]), np.nan, winners))

    def logits(self, margins: Array) -> Array:
        """(rows, classes). A class that never occurs has log-odds of minus infinity."""
        if not self.thresholds:
            raise TypeError("Only a classifier has a probability for each class. Use predict.")
        logits = np.full((len(margins), len(self.thresholds)), -np.inf)
        logits[:, self.fit.classes[0]] = 0  # unless it has a predictor of its own
        logits[:, self.fit.classes[-margins.shape[1] :]] = margins
        return logits

    def probabilities(self, margins: Array) -> Array:
        logits = self.logits(margins)
        odds = np.exp(logits - logits.max(axis=1, keepdims=True))
        return np.asarray(odds / odds.sum(axis=1, keepdims=True))

    def missing(self, variable: Variable | None) -> str:
        """What is wrong with a row that lacks a value of a variable, or else of the offset."""
        if variable is None:
            names = listed([*offset.columns for offset in self.offsets])
            return f"The offset from {names} is null, NaN or infinite. {REMEDY}"
        may_be_filled = not (variable.is_list or variable.is_filled)
        remedy = f"{REMEDY} {IMPUTING_REMEDY}" if may_be_filled else REMEDY
        remedy = f"{WIDEN} {REMEDY}" if variable.has_outer_breaks else remedy
        return f"{variable.subject} {variable.fault}. {remedy}"

    def not_seen(self, categories: tuple[int, ...], where: str = "") -> tuple[str, str]:
        """What is wrong with a row in the `unseen_cells`: the words before and after its levels."""
        first, remedy = self.variables[categories[0]], UNSEEN_REMEDY
        start = f"{first.subject} has {'bin number' if first.is_binned else 'the level'} '"
        if len(categories) > 1:
            start = f"Columns {listed([self.variables[at].name for at in categories])} have '"
            where = f" together{where}"
        elif first.may_be_pooled and first is not self.encoding.absorbed:
            remedy += f" {POOLING_REMEDY}"
        return start, f"', which the fit did not see{where}. {remedy}"

    def out_of_range(self) -> str:
        """What is wrong with a row whose predictor is outside the family's range."""
        family = self.fit.family
        is_share = family.predictor_range[1] == 0
        mean, link = ("a probability above 1", "logit") if is_share else ("a negative mean", "log")
        return (
            f"The {family.link.name} link gives a row {mean}, which the {family.name} family "
            f'cannot have. Fit with link="{link}", or set handleInvalid="keep".'
        )

    @cached_property
    def _separated(self) -> Array:
        """Which of the model's columns have no finite slope."""
        return np.isin(1 + np.arange(self.encoding.width), self.fit.positions[self.fit.separated])

    def _separated_pull(self, shares: Array, is_high: Array) -> float:
        """How far levels whose labels are all 0, or all 1, move the link of the overall mean."""
        overall, link = np.array(self.fit.label_mean), self.fit.family.link
        with np.errstate(all="ignore"):
            of_the_others = (overall - shares @ is_high) / (1 - shares.sum())
            pull = link.of(overall) - link.of(of_the_others)
        return float(pull) if np.isfinite(pull) else 0.0
