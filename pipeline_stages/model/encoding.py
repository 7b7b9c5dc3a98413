"""From a row's variables to a model's columns: which terms there are, and what each is called."""

import itertools
import re
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np

from ..numerics.linalg.matrices import Array
from ..numerics.rows import LEVEL
from .curves import Curve
from .expressions import PARAMETER, Expression, column, number
from .listing import listed
from .terms import Product, Term
from .variables import FLAG, NUMBER, Column, Variable

INTERCEPT, RESPONSE = "(Intercept)", "response"


@dataclass(frozen=True)
class Encoding:
    variables: tuple[Variable, ...]
    products: tuple[Product, ...]
    response: Variable
    intercept: bool = True
    offsets: tuple[Expression, ...] = ()  # those in the formula
    absorbed: Variable | None = None
    is_formula: bool = False
    trials: Expression | None = None  # of cbind(successes, failures)
    # For some of the `crossings`, the flat positions of the combinations that had no rows.
    empty_cells: Mapping[tuple[int, ...], Array] = field(default_factory=dict)
    columns: Mapping[str, Column] = field(default_factory=dict)  # that the variables read
    # During a fit: the curves whose columns are the last variables, and what they have learnt.
    curves: tuple[Curve, ...] = ()
    parameters: tuple[float, ...] = ()

    @staticmethod
    def additive(variables: Sequence[Variable], response: Variable, intercept: bool) -> Encoding:
        products = tuple(Product((at,), (False,)) for at in range(len(variables)))
        return Encoding(tuple(variables), products, response, intercept)

    @cached_property
    def terms(self) -> list[Term]:
        terms: list[Term] = []
        for places, contrasts in self.products:
            variables = tuple(self.variables[at] for at in places)
            categories = tuple(at for at in places if self.variables[at].is_category)
            empty = self.empty_cells.get(categories, np.zeros(0, int))
            terms.append(
                Term(places, variables, contrasts, terms[-1].span.stop if terms else 0, empty)
            )
        return terms

    @property
    def width(self) -> int:
        return int(self.terms[-1].span.stop) if self.terms else 0

    @property
    def has_categories(self) -> bool:
        return any(variable.is_category for variable in self.variables)

    @property
    def inputs(self) -> Sequence[Variable]:
        """The variables that a fit reads. Of a curve, that is the number which it bends."""
        kept = (variable for variable in self.variables if not (variable.curve and self.curves))
        return [*kept, *(Variable(curve.name, curve.x, NUMBER) for curve in self.curves)]

    def categories(self) -> dict[int | str, Variable]:
        """By their use: a variable's index, RESPONSE, or LEVEL for the absorbed factor."""
        uses = dict[int | str, Any](enumerate(self.variables))
        uses |= {RESPONSE: self.response, LEVEL: self.absorbed}
        return {
            use: variable for use, variable in uses.items() if variable and variable.is_category
        }

    def crossings(self) -> list[tuple[int, ...]]:
        """The sets of two or more categories that meet in a term."""
        sets = (
            [at for at in places if self.variables[at].is_category] for places, _ in self.products
        )
        return [*dict.fromkeys(tuple(some) for some in sets if len(some) > 1)]

    def weight(self, name: str | None) -> Expression | None:
        """Each row's weight, given the `name` of any column of weights."""
        return self.trials or (column(name) if name else None)

    def with_curves(self, curves: Mapping[int, Curve]) -> Encoding:
        """With the columns of `curves` in place of the variables that they are keyed by."""
        kept = [at for at in range(len(self.variables)) if at not in curves]
        variables = [self.variables[at] for at in kept]
        places = {at: [k] for k, at in enumerate(kept)}
        unlearnt = (Expression(PARAMETER, value=index) for index in itertools.count())
        for at, curve in curves.items():
            basis = curve.basis(curve.x, [*itertools.islice(unlearnt, curve.parameter_count)])
            if not basis:
                raise ValueError(f"{curve.name!r} has no column. Check its arguments.")
            places[at] = [len(variables) + k for k in range(len(basis))]
            for k, expression in enumerate(basis, 1):
                name = f"{curve.name}_{k}" if len(basis) > 1 else curve.name
                variables.append(Variable(name, expression, NUMBER, curve=curve.name))
        each = (itertools.product(*(places[at] for at in p.variables)) for p in self.products)
        products = tuple(map(Product, itertools.chain(*each)))
        return replace(
            self, variables=tuple(variables), products=products, curves=(*curves.values(),)
        )

    def with_parameters(self, parameters: Sequence[float]) -> Encoding:
        """With what the curves have learnt, in their order."""
        variables = tuple(
            replace(v, expression=v.expression.bound(lambda at: number(parameters[at])))
            if v.curve
            else v
            for v in self.variables
        )
        return replace(self, variables=variables, parameters=tuple(parameters))

    def with_categories(self, found: Mapping[int | str, Variable]) -> Encoding:
        variables = tuple(found.get(at, variable) for at, variable in enumerate(self.variables))
        response = found.get(RESPONSE, self.response)
        return replace(self, variables=variables, response=response, absorbed=found.get(LEVEL))

    def with_contrasts(self, keeps_every_level: bool, references: Mapping[str, Any]) -> Encoding:
        """R's rule: a term leaves out a factor's reference if earlier terms hold the rest of it."""
        products, earlier = [], {frozenset[int]()}
        needs_constant = not (self.intercept or self.absorbed)
        for places, _ in self.products:
            contrasts = []
            for at in places:
                variable, rest = self.variables[at], frozenset(places) - {at}
                is_implied = variable.is_category and (
                    rest in earlier or any(map(rest.issubset, earlier))
                )
                # Without an intercept, the first factor stands in for it.
                if variable.is_category and needs_constant:
                    is_implied = needs_constant = False
                if keeps_every_level and variable.kind != FLAG and variable.name not in references:
                    is_implied = False
                contrasts.append(is_implied)
            earlier.add(frozenset(places))
            products.append(Product(places, tuple(contrasts)))
        return replace(self, products=tuple(products))

    def in_full(self) -> Encoding:
        """With a column for every level."""
        products = (Product(places, (False,) * len(places)) for places, _ in self.products)
        return replace(self, products=tuple(products))

    def renamed(self, features: Sequence[str], label: str) -> Encoding:
        """Reading other columns than the fit did. A formula names its own."""
        if self.is_formula:
            return self
        response = replace(self.response, name=label, expression=column(label))
        if len(features) != len(self.variables) and self.has_categories:
            count = len(self.variables)
            raise ValueError(f"The model takes {count} columns, which {listed(features)} are not.")
        if len(features) != len(self.variables):  # numbers may come in vectors, or apart
            return replace(self, response=response)
        variables, columns = [], dict(self.columns)
        for variable, name in zip(self.variables, features, strict=True):
            variables.append(replace(variable, name=name, expression=column(name)))
            if name != variable.name:
                columns[name] = self.columns.get(variable.name, Column())._replace(path=())
        return replace(self, variables=tuple(variables), response=response, columns=columns)

    def names(self) -> list[str]:
        """The intercept's name, then each column's."""
        return [INTERCEPT, *made_unique([*term.column_names() for term in self.terms])]

    def labels(self) -> dict[int, str]:
        """The names that the data themselves give, by position, of a model without categories."""
        each = ((t.start, t.vector.labels if t.vector else {0: t.name}) for t in self.terms)
        return {start + at: name for start, labels in each for at, name in labels.items()}

    def groups(self) -> dict[str, list[int]]:
        """The columns of each term. A vector's go by the factors that its metadata point to."""
        groups, names = dict[str, list[int]](), self.names()[1:]
        for term in self.terms:
            for at in term.columns:
                name = (
                    (term.vector.factors.get(at - term.start) or names[at])
                    if term.vector
                    else term.name
                )
                groups.setdefault(name, []).append(at)
        return groups

    def parts(self) -> dict[str, frozenset[str]]:
        """What each of the `groups` is a product of."""
        factors = {term.name: term.factors for term in self.terms}
        return {name: frozenset(factors.get(name) or name.split(":")) for name in self.groups()}

    def references(self) -> dict[str, str]:
        """The level that each category is measured from, where a term leaves one out."""
        measured = (self.variables[at] for term in self.terms for at in term.with_reference)
        return {v.name: v.level_names[0] for v in measured if v.kind != FLAG or v.levels[0] == "1"}

    def slots(self) -> list[int]:
        """The columns that come from vectors."""
        return [*term.columns for term in self.terms if term.vector]

    def spelt(self, name: str) -> str:
        """A term's name, given that with its variables in any order, or with C(column)."""
        pieces = sorted(re.sub(r"^C\((.*)\)$", r"\1", piece) for piece in name.split(":"))
        names = [term.name for term in self.terms]
        reordered = (other for other in names if sorted(other.split(":")) == pieces)
        return name if name in names else next(reordered, name)

    def columns_among(self, full: Encoding) -> Array:
        """Where each column stands in an encoding `in_full`, or -1 if that lacks a level of it."""
        places = map(Term.columns_among, self.terms, full.terms, strict=True)
        return np.concatenate([np.zeros(0, int), *places])


def made_unique(names: Sequence[str]) -> list[str]:
    """Names that repeat get their position."""
    counts = Counter([INTERCEPT, *names])
    return [name if counts[name] == 1 else f"{name}[{at}]" for at, name in enumerate(names)]
