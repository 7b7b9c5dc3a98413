"""A model's variables in the columns that it is now asked to score."""

from collections.abc import Sequence
from dataclasses import replace

from ...model import expressions
from ...model.encoding import Encoding, Term
from ...model.labels import Label, check_same_features
from ...model.listing import listed
from ..read.columns import Schema


def matched(
    encoding: Encoding, schema: Schema | None, names: Sequence[str], param: str
) -> Encoding:
    """`names` are the feature columns, which need not be those of the fit.

    A formula names its own.
    """
    if not encoding.is_formula and schema and not encoding.has_categories:
        encoding = _regrouped(encoding, schema, names, param)
    elif not encoding.is_formula:
        if len(names) != len(encoding.variables) and not (schema or encoding.has_categories):
            return encoding
        if len(names) != len(encoding.variables):
            raise ValueError(
                f"The model takes {len(encoding.variables)} columns, which {listed(names)} are not."
            )
        own = zip(encoding.variables, names, strict=True)
        renamed = (replace(v, name=name, expression=expressions.column(name)) for v, name in own)
        encoding = replace(encoding, variables=tuple(renamed))
    if schema is None:
        return encoding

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
    """Numbers may come as one vector in the fit and as plain columns now, or the other way
    round."""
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

    terms = tuple(Term((at,), (False,)) for at in range(len(variables)))
    sized = tuple(replace(v, width=width) for v, width in zip(variables, widths, strict=True))
    result = replace(encoding, variables=sized, terms=terms)
    given: dict[int, Label] = {}
    for variable, start in zip(sized, result.bounds, strict=False):
        given |= {
            start + at: label for at, label in schema.labels(variable, len(sized) == 1).items()
        }
    check_same_features(encoding.labels(), given)
    return result
