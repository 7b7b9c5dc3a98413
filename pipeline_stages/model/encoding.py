"""From a row's variables to a model's columns: which terms there are, and what each is called."""

import itertools
import math
import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np

from ..numerics.linalg.matrices import Array
from ..numerics.rows import LEVEL
from . import expressions
from .expressions import Expression
from .variables import FLAG, Variable

INTERCEPT, RESPONSE = "(Intercept)", "response"


def made_unique(names: Sequence[str]) -> list[str]:
    counts = Counter([INTERCEPT, *names])
    return [name if counts[name] == 1 else f"{name}[{at}]" for at, name in enumerate(names)]


@dataclass(frozen=True)
class Term:
    """A product of variables. It has a column for each combination of their levels."""

    variables: tuple[int, ...]
    contrasts: tuple[bool, ...] = ()  # for each, whether its reference level is left out


@dataclass(frozen=True)
class Encoding:
    variables: tuple[Variable, ...]
    terms: tuple[Term, ...]
    response: Variable
    intercept: bool = True
    offsets: tuple[Expression, ...] = ()  # those in the formula
    absorbed: Variable | None = None
    is_formula: bool = False
    trials: Expression | None = None  # of cbind(successes, failures)
    # For some of the `crossings`, the flat positions of the combinations that had no rows.
    empty_cells: Mapping[tuple[int, ...], Array] = field(default_factory=dict)

    def weight(self, column: str | None) -> Expression | None:
        """Each row's weight, given any `column` of weights."""
        return self.trials or (expressions.column(column) if column else None)

    def categories(self) -> dict[int | str, Variable]:
        """By their use: a variable's index, RESPONSE, or LEVEL for the absorbed factor."""
        uses: list[tuple[int | str, Variable | None]] = [
            *enumerate(self.variables),
            (RESPONSE, self.response),
            (LEVEL, self.absorbed),
        ]
        return {use: variable for use, variable in uses if variable and variable.is_category}

    def with_levels(
        self,
        levels: Sequence[Mapping[str, float]],
        references: Mapping[str, Any],
        keeps_every_level: bool,
    ) -> Encoding:
        """Given the weights of the levels of each of the `categories`."""
        own = zip(self.categories().items(), levels, strict=True)
        found = {use: v.with_levels(weights, references.get(v.name)) for (use, v), weights in own}
        return self.with_contrasts(keeps_every_level, references).with_categories(found)

    def with_categories(self, found: Mapping[int | str, Variable]) -> Encoding:
        variables = tuple(found.get(at, variable) for at, variable in enumerate(self.variables))
        return replace(
            self,
            variables=variables,
            response=found.get(RESPONSE, self.response),
            absorbed=found.get(LEVEL),
        )

    def with_contrasts(self, keeps_every_level: bool, references: Mapping[str, Any]) -> Encoding:
        """R's rule: a term leaves out a factor's reference if earlier terms hold the rest of it."""
        terms: list[Term] = []
        earlier = {frozenset[int]()}
        needs_constant = not (self.intercept or self.absorbed)
        for term in self.terms:
            contrasts = []
            for at in term.variables:
                variable, rest = self.variables[at], frozenset(term.variables) - {at}
                is_implied = variable.is_category and (
                    rest in earlier or any(rest <= other for other in earlier)
                )
                # Without an intercept, the first factor stands in for it.
                if variable.is_category and needs_constant:
                    is_implied = needs_constant = False
                if keeps_every_level and variable.kind != FLAG and variable.name not in references:
                    is_implied = False
                contrasts.append(is_implied)
            earlier.add(frozenset(term.variables))
            terms.append(replace(term, contrasts=tuple(contrasts)))
        return replace(self, terms=tuple(terms))

    @property
    def has_categories(self) -> bool:
        return any(variable.is_category for variable in self.variables)

    def sizes(self, term: Term) -> list[int]:
        """How many columns each of a term's variables gives. The first varies fastest, as in R."""
        own = zip((self.variables[at] for at in term.variables), term.contrasts, strict=True)
        return [len(v.levels) - contrast if v.is_category else v.width for v, contrast in own]

    @cached_property
    def bounds(self) -> list[int]:
        """Where each term's columns start, and where the last ones end."""
        return [0, *itertools.accumulate(math.prod(self.sizes(term)) for term in self.terms)]

    @property
    def width(self) -> int:
        return self.bounds[-1]

    def spans(self) -> Iterator[tuple[Term, slice]]:
        return zip(
            self.terms, itertools.starmap(slice, itertools.pairwise(self.bounds)), strict=True
        )

    def term_name(self, term: Term) -> str:
        return ":".join(self.variables[at].name for at in term.variables)

    def names(self) -> list[str]:
        """The intercept's name, then each column's. Names that repeat get their position."""
        names = []
        for term in self.terms:
            own = zip(term.variables, term.contrasts, strict=True)
            pieces = [self.variables[at].column_names(contrast) for at, contrast in own]
            names += [":".join(reversed(one)) for one in itertools.product(*reversed(pieces))]
        return [INTERCEPT, *made_unique(names)]

    def labels(self) -> dict[int, str]:
        """The names that the data themselves give, by position, of a model without categories."""
        labels: dict[int, str] = {}
        for term, span in self.spans():
            variable = self.variables[term.variables[0]]
            own = variable.labels if variable.is_list else {0: variable.name}
            labels |= {span.start + at: name for at, name in own.items()}
        return labels

    def groups(self) -> dict[str, list[int]]:
        """The columns of each term. A vector's go by the factors that its metadata point to."""
        groups: dict[str, list[int]] = {}
        names = self.names()[1:]
        for term, span in self.spans():
            variable = self.variables[term.variables[0]]
            for at in range(span.start, span.stop):
                own = variable.factors.get(at - span.start) or names[at]
                groups.setdefault(own if variable.is_list else self.term_name(term), []).append(at)
        return groups

    def parts(self) -> dict[str, frozenset[str]]:
        """What each of the `groups` is a product of."""
        of_terms = {
            self.term_name(term): frozenset(self.variables[at].name for at in term.variables)
            for term in self.terms
        }
        return {name: of_terms.get(name, frozenset(name.split(":"))) for name in self.groups()}

    def references(self) -> dict[str, str]:
        """The level that each category is measured from, where a term leaves one out."""
        pairs = (pair for t in self.terms for pair in zip(t.variables, t.contrasts, strict=True))
        own = (self.variables[at] for at, contrast in pairs if contrast)
        return {v.name: v.level_names[0] for v in own if v.kind != FLAG or v.levels[0] == "1"}

    def categories_of(self, term: Term) -> tuple[int, ...]:
        return tuple(at for at in term.variables if self.variables[at].is_category)

    def numbers_of(self, term: Term) -> tuple[int, ...]:
        return tuple(at for at in term.variables if not self.variables[at].is_category)

    def crossings(self) -> list[tuple[int, ...]]:
        """The sets of two or more categories that meet in a term."""
        return [*dict.fromkeys(c for c in map(self.categories_of, self.terms) if len(c) > 1)]

    def is_empty(self, categories: tuple[int, ...]) -> Array:
        """Which combinations of known levels had no rows. Each axis ends with an unseen level."""
        is_empty = np.zeros([len(self.variables[at].levels) for at in categories], bool)
        is_empty.reshape(-1)[self.empty_cells.get(categories, [])] = True
        return np.pad(is_empty, (0, 1)) if categories else is_empty

    def is_list(self, term: Term) -> bool:
        return self.variables[term.variables[0]].is_list

    def slots(self) -> list[int]:
        """The columns that come from vectors."""
        spans = (span for term, span in self.spans() if self.is_list(term))
        return [at for span in spans for at in range(span.start, span.stop)]

    def spelt(self, name: str) -> str:
        """A term's own name, for its variables in any order, or for C(column)."""
        pieces = sorted(re.sub(r"^C\((.*)\)$", r"\1", piece) for piece in name.split(":"))
        own = [self.term_name(term) for term in self.terms]
        return (
            name if name in own else next((n for n in own if sorted(n.split(":")) == pieces), name)
        )

    def in_full(self) -> Encoding:
        """With a column for every level."""
        return replace(
            self, terms=tuple(Term(t.variables, (False,) * len(t.variables)) for t in self.terms)
        )

    def columns_among(self, full: Encoding) -> Array:
        """Where each column stands in a `full` encoding of the same terms, or -1 if that lacks a
        level of it."""
        places = [np.zeros(0, int)]
        for term, (other, span) in zip(self.terms, full.spans(), strict=True):
            own = np.arange(span.start, span.stop).reshape(full.sizes(other), order="F")
            for axis, (at, contrast) in enumerate(zip(term.variables, term.contrasts, strict=True)):
                if self.variables[at].is_category:
                    codes = {level: code for code, level in enumerate(full.variables[at].levels)}
                    wanted = [
                        codes.get(level, -1) for level in self.variables[at].levels[contrast:]
                    ]
                    absent = np.full_like(own.take([0], axis), -1)
                    own = np.concatenate([own, absent], axis).take(np.array(wanted, int), axis)
            places.append(own.ravel(order="F"))
        return np.concatenate(places)
