"""The linear predictors of one row, on the driver."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from ...model import expressions
from ...model.listing import listed
from ...model.predictor import EDGE, Predictor
from ...model.variables import TEXT, Variable
from ...numerics.linalg.matrices import Array
from ..read.faults import subject


def margins_of_vector(coefficients: Array, vector: Any) -> Array:
    width = coefficients.shape[1] - 1
    if len(vector) != width:
        raise ValueError(f"The model takes {width:,} features, not {len(vector):,}.")
    values = np.asarray(getattr(vector, "values", vector), float)
    if not np.isfinite(values).all():
        raise ValueError("A feature is null, NaN or infinite. Fill it.")
    slopes = coefficients[:, 1:][:, getattr(vector, "indices", slice(None))]
    return np.asarray(coefficients[:, 0] + slopes @ values)


def margins_of_row(predictor: Predictor, row: Mapping[str, Any]) -> Array:
    encoding, coefficients, row = predictor.encoding, predictor.coefficients, _flattened(row)
    lists = [at for at, variable in enumerate(predictor.variables) if variable.is_list]
    variables = {at: predictor.variables[at] for at in (*predictor.needed, *lists)}
    read = [*(variable.expression for variable in variables.values()), *predictor.offsets]
    if missing := [name for own in read for name in expressions.columns(own) if name not in row]:
        raise ValueError(f"The row lacks {listed(missing)}.")
    values = {at: _value(variable, row, predictor.unseen) for at, variable in variables.items()}

    margins = coefficients[:, 0] + _offset(predictor, row)
    for effects, categories, numbers in predictor.scalar_terms:
        cell = tuple(values[at] for at in categories)
        is_empty = categories in encoding.empty_cells and encoding.is_empty(categories)[cell]
        if is_empty and predictor.unseen == "error":
            names = listed([variables[at].name for at in categories])
            raise ValueError(
                f'The fit did not see these levels of {names} together. Set unseenLevels="average".'
            )
        margins += effects[cell] * math.prod(values[at] for at in numbers)
    for term, span in encoding.spans():
        if encoding.variables[at := term.variables[0]].is_list:
            margins += margins_of_vector(
                np.pad(coefficients[:, 1:][:, span], [(0, 0), (1, 0)]), values[at]
            )
    return np.asarray(margins)


def within_range(predictor: Predictor, margins: Array) -> Array:
    """Refuses a predictor for which the family has no mean."""
    low, high = predictor.fit.family.predictor_range
    if not low - EDGE <= margins[0] <= high + EDGE:
        raise ValueError(f"{predictor.out_of_range()}.")
    return np.asarray(np.clip(margins, low, high))


def _flattened(row: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    """With the fields of structs too, as "s.x"."""
    structs = ((name, value) for name, value in row.items() if isinstance(value, Mapping))
    fields = {**_flattened(value, f"{prefix}{name}.") for name, value in structs}
    return fields | {f"{prefix}{name}": value for name, value in row.items()}


def _offset(predictor: Predictor, row: Mapping[str, Any]) -> float:
    offset = sum(expressions.evaluate(summand, row) for summand in predictor.offsets)
    exposures = (value for summand in predictor.offsets for value in expressions.exposures(summand))
    if any(expressions.evaluate(value, row) == 0 for value in exposures):
        offset = -math.inf
    if not (math.isfinite(offset) or (predictor.has_exposures and offset == -math.inf)):
        raise ValueError("The offset is null, NaN or infinite. Fill it.")
    return offset


def _value(variable: Variable, row: Mapping[str, Any], unseen: str) -> Any:
    """A number, a vector, or the code of a level."""
    try:
        value = variable.value_in(row)
    except TypeError, ValueError:
        raise TypeError(f"{subject(variable)} must be numeric.") from None
    if value is None or (isinstance(value, float) and not math.isfinite(value)):
        raise ValueError(f"{subject(variable)} is null, NaN or infinite. Fill it.")
    if not variable.is_category:
        return value
    if isinstance(value, int | float if variable.kind == TEXT else str):
        kind = "text" if variable.kind == TEXT else "numeric"
        raise TypeError(f"{subject(variable)} must be {kind}, as it was in the fit, not {value!r}.")
    code = variable.code(value)
    if code is None and unseen == "error":
        raise ValueError(
            f"{subject(variable)} has the level {value!r}, which the fit did not see. "
            'Set unseenLevels="average".'
        )
    return len(variable.levels) if code is None else code
