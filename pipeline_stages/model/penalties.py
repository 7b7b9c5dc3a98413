"""How a penalty treats each of a model's columns."""

from collections.abc import Mapping

import numpy as np

from ..numerics.fit import PenaltyScales
from .encoding import Encoding, is_same_term
from .listing import listed
from .terms import Term


def penalty_scales(encoding: Encoding, factors: Mapping[str, float]) -> PenaltyScales:
    """`factors` are by term. One that the model lacks, as a group's may, changes nothing."""
    by_column, is_indicator, products = np.ones(encoding.width), np.zeros(encoding.width, bool), []
    named = _columns_by_name(encoding) if factors else {}
    for name, factor in factors.items():
        by_column[named.get(name) or [*named[n] for n in named if is_same_term(n, name)]] = factor
    for term in encoding.terms:
        if all(variable.is_category or variable.is_indicator for variable in term.variables):
            is_indicator[term.span] = True
        elif term.categories:
            products.append((term.span, _with_whole_number(term, encoding).span))
    return PenaltyScales(by_column, is_indicator, tuple(products))


def check_named_terms(factors: Mapping[str, float], encoding: Encoding, declared: Encoding) -> None:
    """The `declared` encoding has indicators of gaps that these rows may not need."""
    known = [*_columns_by_name(encoding)] if factors else []
    spare = [variable.name for variable in declared.variables if variable.is_indicator]
    for name in factors:
        if not any(is_same_term(name, other) for other in (*known, *spare)):
            raise ValueError(
                f"penaltyFactors names {name[:60]!r}, which is no term. "
                f"The terms are {listed(known)}."
            )


def _columns_by_name(encoding: Encoding) -> dict[str, list[int]]:
    """A vector goes by its column's name, and its slots by their own too."""
    names = encoding.names()[1:]
    slots = {names[at]: [at] for at in encoding.slots()}
    whole: dict[str, list[int]] = {}
    for term in encoding.terms:
        whole.setdefault(term.name, []).extend(term.columns)
    return whole | slots | encoding.groups()


def _with_whole_number(product: Term, encoding: Encoding) -> Term:
    """A term whose columns add up to a product's number. R's contrasts always leave one."""
    whole = (t for t in encoding.terms if t.numbers == product.numbers and not t.with_reference)
    return next(whole, product)
