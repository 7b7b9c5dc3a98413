"""The encoding that a fit's roles declare on a frame, before any row is read."""

from dataclasses import replace

from ...model.curves import Curve
from ...model.encoding import Encoding
from ...model.formula.parser import Factor, parse
from ...model.gaps import imputing
from ...model.listing import listed
from ...model.roles import Roles
from ...model.terms import Product
from ...model.variables import FLAG, NUMBER, Variable
from .columns import Schema


def declared_encoding(schema: Schema, roles: Roles) -> Encoding:
    encoding, curves = (
        _of_formula(schema, roles, roles.formula)
        if roles.formula
        else (_of_columns(schema, roles), {})
    )
    if roles.absorbed and encoding.absorbed:
        raise ValueError("Both absorbCol and the formula name a factor to absorb. Set only one.")
    if roles.absorbed:
        factor = Factor.of_column(schema.field(roles.absorbed, "absorbCol").name)
        encoding = replace(encoding, absorbed=_category(schema, factor, "absorbCol"))
    encoding = (
        imputing(encoding, curves, roles.pools) if roles.imputes else encoding.with_curves(curves)
    )
    categories = [v.name for v in (*encoding.variables, encoding.response) if v.is_category]
    for name in roles.references:
        if not any(schema.is_same(name, category) for category in categories):
            known = f"The categories are {listed(categories)}." if categories else "Leave it out."
            raise ValueError(f"referenceLevels names {name!r}, which is no category here. {known}")
    read = [v.expression for v in (*encoding.variables, encoding.response, encoding.absorbed) if v]
    names = [*(*e.columns for e in (*read, *encoding.offsets)), *roles.others]
    columns = {name: schema.described(name) for name in names}
    intercept = encoding.intercept and not encoding.absorbed
    return replace(encoding, intercept=intercept, columns=columns)


def _of_columns(schema: Schema, roles: Roles) -> Encoding:
    variables = tuple(schema.feature(name, roles.features_param) for name in roles.features)
    label = Factor.of_column(schema.field(roles.label, "labelCol").name)
    return Encoding.additive(
        variables, _response(schema, roles, label, "labelCol"), roles.intercept
    )


def _of_formula(schema: Schema, roles: Roles, text: str) -> tuple[Encoding, dict[int, Curve]]:
    """The curves are by the variable that stands for each."""
    names = [field.name for field in schema.fields]
    others = [name for name in names if not any(schema.is_same(name, r) for r in roles.reserved)]
    parsed = parse(text, lambda name: schema.field(name, "formula").name, others)
    variables = tuple(schema.factor(factor, "formula") for factor in parsed.factors)
    crossed = (variables[at] for term in parsed.terms if len(term) > 1 for at in term)
    for variable in filter(lambda variable: variable.is_list, crossed):
        raise ValueError(f"Column {variable.name!r} holds vectors, which can only be a term alone.")
    for offset in parsed.offsets:
        schema.check(offset, "formula")
    if parsed.trials and (roles.weight or not roles.takes_trials):
        raise ValueError(
            'cbind(successes, failures) needs GeneralizedLinearRegression(family="binomial"), '
            "or the quasibinomial family, with weightCol and weightType left unset."
        )
    intercept = roles.intercept and parsed.intercept
    if not (intercept or variables):
        raise ValueError(f"The formula {text[:60]!r} has no term to fit. Add one, or an intercept.")
    return Encoding(
        variables,
        tuple(map(Product, parsed.terms)),
        _response(schema, roles, parsed.response, "response"),
        intercept,
        parsed.offsets,
        _category(schema, parsed.absorbed, "formula") if parsed.absorbed else None,
        is_formula=True,
        trials=parsed.trials,
    ), {at: f.curve for at, f in enumerate(parsed.factors) if f.curve}


def _response(schema: Schema, roles: Roles, factor: Factor, param: str) -> Variable:
    """A category if it is text, C(...), or a boolean with a reference level. Else a number."""
    variable = schema.factor(factor, param)
    is_named = any(schema.is_same(name, variable.name) for name in roles.references)
    if roles.takes_text_label and variable.is_category and (variable.kind != FLAG or is_named):
        return variable
    schema.check(factor.expression, param)
    return replace(variable, kind=NUMBER)


def _category(schema: Schema, factor: Factor, param: str) -> Variable:
    variable = schema.factor(replace(factor, wrapper="C"), param)
    if not variable.is_category:
        raise TypeError(f"Column {variable.name!r} ({param}) holds vectors. Name a column of ids.")
    return variable
