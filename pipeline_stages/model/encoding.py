"""From a row's variables to a model's columns: which terms there are, and what each is called."""

import itertools
import re
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np

from ..numerics.linalg.matrices import Array
from ..numerics.rows import LEVEL
from .curves import Curve
from .expressions import PARAMETER, Expression, call, column
from .listing import listed
from .terms import Product, Term
from .variables import FLAG, NUMBER, NUMBERED, Column, Variable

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
    # How many rows had a gap that was filled, or a level that was pooled, by name.
    filled: Mapping[str, int] = field(default_factory=dict)
    pooled: Mapping[str, int] = field(default_factory=dict)
    # During a fit: the curves whose columns are the last variables, what they have learnt, and the
    # places of the columns that turned out to have no use.
    curves: tuple[Curve, ...] = ()
    parameters: tuple[float, ...] = ()
    unused: tuple[int, ...] = ()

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
    def imputes(self) -> bool:
        return any(v and v.is_filled for v in (*self.variables, self.absorbed))

    @cached_property
    def read_count(self) -> int:
        """How many of the first variables a fit reads as they are. Its curves make the others."""
        names = {curve.name for curve in self.curves}
        return sum(variable.curve not in names for variable in self.variables)

    @cached_property
    def curve_inputs(self) -> list[Variable]:
        """The numbers that the curves need. A column's gaps need no number beside its own."""
        inputs: dict[Expression, Variable] = {}
        for curve in self.curves:
            if not (curve.x.kind == "is.na" and curve.x.arguments[0] in inputs):
                name = curve.x.value if curve.x.is_column else curve.name
                inputs.setdefault(curve.x, Variable(name, curve.x, NUMBER, is_filled=curve.fills))
        return [*inputs.values()]

    @property
    def inputs(self) -> Sequence[Variable]:
        """The variables that a fit reads."""
        return [*self.variables[: self.read_count], *self.curve_inputs]

    def of_curve_inputs(self, expression: Expression) -> Expression:
        """The same value, from `Values` of the `curve_inputs`."""
        places = {v.expression: column(str(at)) for at, v in enumerate(self.curve_inputs)}
        return expression.replaced(places.get)

    def places_of(self, curve: Curve) -> list[int]:
        made = range(self.read_count, len(self.variables))
        return [at for at in made if self.variables[at].curve == curve.name]

    def read_categories(self) -> dict[int | str, Variable]:
        """Those of the `categories` that a fit reads as text."""
        made = range(self.read_count, len(self.variables))
        return {use: variable for use, variable in self.categories().items() if use not in made}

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
        # Those that learn come last, and of them the numbers, since only those can be `unused`.
        order = sorted(curves, key=lambda at: (curves[at].learns, not curves[at].is_category))
        kept = [at for at in range(len(self.variables)) if at not in curves]
        variables, places = (
            [self.variables[at] for at in kept],
            {at: [k] for k, at in enumerate(kept)},
        )
        unlearnt = (Expression(PARAMETER, value=index) for index in itertools.count())
        for at, curve in ((at, curves[at]) for at in order):
            parameters = [*itertools.islice(unlearnt, curve.parameter_count)]
            takes_mean = curve.fills and not curve.is_category
            basis = curve.basis(
                call("fill", curve.x, next(unlearnt)) if takes_mean else curve.x, parameters
            )
            places[at] = [len(variables) + k for k in range(len(basis))]
            for k, expression in enumerate(basis, 1):
                name = f"{curve.name}_{k}" if len(basis) > 1 else curve.name
                kind = NUMBERED if curve.is_category else NUMBER
                variables.append(
                    Variable(name, expression, kind, curve=curve.name, is_filled=curve.fills)
                )
        products = tuple(
            Product(each, contrasts)
            for factors, contrasts in self.products
            for each in itertools.product(*(places[at] for at in factors))
        )
        learning = (*self.curves, *(curves[at] for at in order if curves[at].learns))
        return replace(self, variables=tuple(variables), products=products, curves=learning)

    def with_parameters(self, parameters: Sequence[float]) -> Encoding:
        """With what the curves have learnt, in their order."""
        variables = tuple(v.bound(parameters) if v.curve else v for v in self.variables)
        return replace(self, variables=variables, parameters=tuple(parameters))

    def without(self, numbers: Collection[int]) -> Encoding:
        """Less the variables at these places, which follow all categories, and their terms."""
        if not numbers:
            return self
        kept = [at for at in range(len(self.variables)) if at not in numbers]
        places = {at: k for k, at in enumerate(kept)}
        products = tuple(
            Product(tuple(places[at] for at in factors), contrasts)
            for factors, contrasts in self.products
            if places.keys() >= {*factors}
        )
        return replace(
            self, variables=tuple(self.variables[at] for at in kept), products=products, unused=()
        )

    def with_categories(self, found: Mapping[int | str, Variable]) -> Encoding:
        variables = tuple(found.get(at, variable) for at, variable in enumerate(self.variables))
        response = found.get(RESPONSE, self.response)
        return replace(self, variables=variables, response=response, absorbed=found.get(LEVEL))

    def with_contrasts(
        self, keeps_every_level: bool, references: Mapping[str, Any], free: Collection[str] = ()
    ) -> Encoding:
        """R's rule: a term leaves out a factor's reference if earlier terms hold the rest of it.

        A penalty `keeps_every_level`, but in the terms that it leaves `free`.
        """
        products, earlier = [], {frozenset[int]()}
        needs_constant = not (self.intercept or self.absorbed)
        for places, _ in self.products:
            name = ":".join(self.variables[at].curve or self.variables[at].name for at in places)
            contrasts, is_held = (
                [],
                keeps_every_level and not any(is_same_term(name, n) for n in free),
            )
            for at in places:
                variable, rest = self.variables[at], frozenset(places) - {at}
                is_implied = variable.is_category and (
                    rest in earlier or any(map(rest.issubset, earlier))
                )
                # Without an intercept, the first factor stands in for it.
                if variable.is_category and needs_constant:
                    is_implied = needs_constant = False
                if is_held and variable.kind != FLAG and variable.name not in references:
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
        read = [term.name for term in self.terms if not term.variables[0].is_indicator]
        if len(features) != len(read) and (self.has_categories or self.imputes):
            raise ValueError(
                f"The model takes {len(read)} columns, which {listed(features)} are not."
            )
        if (
            len(features) != len(read) or [*features] == read
        ):  # numbers may come in vectors, or apart
            return replace(self, response=response)
        names = dict(zip(read, features, strict=True))
        leaves = {column(old): column(new) for old, new in names.items()}
        variables = tuple(
            replace(v, name=names.get(v.name, v.name), expression=v.expression.replaced(leaves.get))
            for v in self.variables
        )
        seen = {
            new: self.columns.get(old, Column())._replace(path=())
            for old, new in names.items()
            if new != old
        }
        return replace(
            self, variables=variables, response=response, columns={**self.columns, **seen}
        )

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
        return {v.name: v.level_names[0] for v in measured if v.kind != FLAG or v.levels[0] != "0"}

    def slots(self) -> list[int]:
        """The columns that come from vectors."""
        return [*term.columns for term in self.terms if term.vector]

    def spelt(self, name: str) -> str:
        """A term's name, given that with its variables in any order, or with C(column)."""
        names = [term.name for term in self.terms]
        reordered = (other for other in names if is_same_term(other, name))
        return name if name in names else next(reordered, name)

    def columns_among(self, another: Encoding) -> Array:
        """Where each column stands in another encoding of the model, or -1 if that lacks it."""
        theirs, places = {term.key: term for term in another.terms}, [np.zeros(0, int)]
        for term in self.terms:
            other = theirs.get(term.key)
            places.append(term.columns_among(other) if other else np.full(len(term.columns), -1))
        return np.concatenate(places)


def is_same_term(name: str, other: str) -> bool:
    """With their variables in any order, and with or without spaces and C()."""

    def variables(text: str) -> list[str]:
        return sorted(
            re.sub(r"^C\((.*)\)$", r"\1", piece) for piece in text.replace(" ", "").split(":")
        )

    return variables(name) == variables(other)


def made_unique(names: Sequence[str]) -> list[str]:
    """Names that repeat get their position."""
    counts = Counter([INTERCEPT, *names])
    return [name if counts[name] == 1 else f"{name}[{at}]" for at, name in enumerate(names)]
