"""All that gives a row's linear predictors, and which rows have none."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from ..numerics.fit import Fit
from ..numerics.linalg.matrices import Array
from .encoding import Encoding, Term
from .expressions import Expression
from .level_effects import effects_table
from .variables import Variable

EDGE = 1e-9  # a predictor this little outside its range is on the edge, but for rounding


class ScalarTerm(NamedTuple):
    """An effect, which a row's levels choose, times some of its numbers."""

    effects: Array  # as `effects_table` gives them
    categories: tuple[int, ...]  # among the predictor's `variables`
    numbers: tuple[int, ...]


@dataclass(frozen=True)
class Predictor:
    encoding: Encoding
    fit: Fit
    offsets: tuple[Expression, ...] = ()
    invalid: str = "error"  # or "skip", or "keep"
    unseen: str = "error"  # or "average"

    @property
    def coefficients(self) -> Array:
        return self.fit.coefficients

    @property
    def variables(self) -> list[Variable]:
        """The encoding's, and last any absorbed factor."""
        return [*self.encoding.variables, *filter(None, [self.encoding.absorbed])]

    @property
    def has_exposures(self) -> bool:
        """Whether an offset of minus infinity gives a mean of zero."""
        return self.fit.family.link.takes_exposures

    @cached_property
    def scalar_terms(self) -> list[ScalarTerm]:
        """The terms that add to the predictors, but for the vectors."""
        encoding, terms = self.encoding, []
        for term, span in encoding.spans():
            slopes, categories = self.coefficients[:, 1:][:, span], encoding.categories_of(term)
            # Without a penalty, a factor whose columns were dropped must still know its levels.
            is_idle = not slopes.any() and (self.fit.penalised or not categories)
            if not (encoding.is_list(term) or is_idle):
                effects = self.effects(term, span, slopes)
                terms.append(ScalarTerm(effects, categories, encoding.numbers_of(term)))
        if encoding.absorbed and self.fit.absorbed:
            effects = self.fit.absorbed.effects
            effects = np.append(effects, encoding.absorbed.shares @ effects)
            terms.append(ScalarTerm(effects[:, None], (len(encoding.variables),), ()))
        return terms

    @cached_property
    def needed(self) -> list[int]:
        """The variables of the `scalar_terms`. A row may lack a value of any other number."""
        return sorted({at for t in self.scalar_terms for at in (*t.categories, *t.numbers)})

    def effects(self, term: Term, span: slice, slopes: Array) -> Array:
        """The `effects_table` of the term's own `slopes`."""
        table = self.linear_effects(term, span, slopes)
        is_factor = len(term.variables) == 1 and table.ndim == 2
        if is_factor and len(self.coefficients) == 1 and self._separated[span].any():
            is_separated = np.append([False] * term.contrasts[0], self._separated[span])
            shares = self.encoding.variables[term.variables[0]].shares * is_separated
            table[-1] += self._separated_pull(shares, is_high=table[:-1, 0] > table[-1, 0])
        return table

    def linear_effects(self, term: Term, span: slice, slopes: Array) -> Array:
        """The part of `effects` that is linear in the slopes."""
        fills = self.unseen == "average" and not self.fit.penalised  # a penalty has filled them
        return effects_table(self.encoding, term, slopes, fills, self._separated[span])

    def out_of_range(self) -> str:
        """What is wrong with a row whose predictor is outside the family's range."""
        family = self.fit.family
        is_share = family.predictor_range[1] == 0
        mean, link = ("a probability above 1", "logit") if is_share else ("a negative mean", "log")
        return (
            f"The {family.link.name} link gives a row {mean}, which the {family.name} family "
            f'cannot have. Fit with link="{link}"'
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
