"""Beside a formula `labelCol` is an output: the response as evaluators need it."""

import warnings

from ..model.encoding import Encoding
from ..model.variables import NUMBERED, Variable
from ..spark.read.columns import Schema
from .params import CommonParams


def label_output(stage: CommonParams, schema: Schema, encoding: Encoding) -> dict[str, str]:
    """Its name by param, if there is to be one. A name that would mislead evaluators is refused."""
    name, response = stage.getLabelCol(), encoding.response
    if not (encoding.is_formula and name and schema.holds(response)):
        return {}
    if not _is_read(name, schema, response):
        is_taken_by_chance = name in schema and not stage.isSet(stage.labelCol)
        return {} if is_taken_by_chance else {"labelCol": name}
    codes = tuple(str(code) for code in range(len(response.levels)))
    is_recoded = response.kind == NUMBERED and response.levels != codes
    if is_recoded or not response.expression.is_column:
        raise ValueError(
            f"Evaluators read column {name!r}, which the formula's response recodes. "
            'Set labelCol="response", on the evaluators too.'
        )
    return {}


def warn_of_another_label(stage: CommonParams, schema: Schema, encoding: Encoding) -> None:
    name, response = stage.getLabelCol(), encoding.response
    is_output = encoding.is_formula and schema.holds(response)
    if is_output and name in schema and not _is_read(name, schema, response):
        warnings.warn(
            f"Column {name!r} is left as it is, and evaluators will read it in place of "
            f'{response.name!r}. If they differ, set labelCol="response", on the evaluators too.',
            stacklevel=4,
        )


def _is_read(name: str, schema: Schema, response: Variable) -> bool:
    return any(schema.is_same(name, read) for read in response.expression.columns)
