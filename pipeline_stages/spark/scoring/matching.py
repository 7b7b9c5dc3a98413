"""A model's variables in the columns that it is now asked to score."""

from collections.abc import Sequence
from dataclasses import replace

from ...model.encoding import Encoding
from ...model.labels import Label, check_same_features
from ...model.listing import listed
from ..read.columns import Schema


def matched(encoding: Encoding, schema: Schema, names: Sequence[str], param: str) -> Encoding:
    """Refuses columns that are not of the fit's kind. `names` are the feature columns."""
    if not (encoding.is_formula or encoding.has_categories or encoding.imputes):
        encoding = _regrouped(encoding, schema, names, param)
    variables, alone = list(encoding.variables), len(encoding.variables) == 1
    for at, variable in enumerate(variables):
        schema.check_as_fitted(variable, "formula" if encoding.is_formula else param)
        if variable.is_list:
            check_same_features(variable.labels, schema.labels(variable, alone))
            variables[at] = replace(variable, kind=schema.feature(variable.name, param).kind)
    if encoding.absorbed:
        schema.check_as_fitted(encoding.absorbed, "absorbCol")
    return replace(encoding, variables=tuple(variables))


def _regrouped(encoding: Encoding, schema: Schema, names: Sequence[str], param: str) -> Encoding:
    """Numbers may come as one vector in the fit and as plain columns now, or the reverse."""
    variables = [schema.feature(name, param) for name in names]
    for variable in variables:
        if variable.is_category:
            schema.number(variable.name, param)
    numbers, widths = [not v.is_list for v in variables], [v.width for v in encoding.variables]
    if numbers.count(False) <= 1:
        widths = [1 if number else encoding.width - sum(numbers) for number in numbers]
    if len(widths) != len(variables) or sum(widths) != encoding.width or min(widths) < 1:
        raise ValueError(
            f"The model takes {encoding.width:,} features, which {listed(names)} are not."
        )

    sized = [replace(v, width=width) for v, width in zip(variables, widths, strict=True)]
    result = Encoding.additive(sized, encoding.response, encoding.intercept)
    result = replace(encoding, variables=result.variables, products=result.products)
    given: dict[int, Label] = {}
    for term in result.terms:
        labels = schema.labels(term.variables[0], alone=len(sized) == 1)
        given |= {term.start + at: label for at, label in labels.items()}
    check_same_features(encoding.labels(), given)
    return result
