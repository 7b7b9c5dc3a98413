"""The linear predictors of one row, on the driver."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from ...design import expressions
from ...design.listing import listed
from ...design.variables import TEXT, Variable
from ...numerics.linalg.matrices import Array
from ..read.faults import subject
from .margins import Predictor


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
    read = [*(variable.expression for variable in predictor.variables), *predictor.offsets]
    if missing := [name for own in read for name in expressions.columns(own) if name not in row]:
        raise ValueError(f"The row lacks {listed(missing)}.")
    values = [_value(variable, row, predictor.unseen) for variable in predictor.variables]
    offset = sum(expressions.evaluate(own, row) for own in predictor.offsets)
    if not math.isfinite(offset):
        raise ValueError("The offset is null, NaN or infinite. Fill it.")

    encoding, coefficients = predictor.encoding, predictor.coefficients
    margins = coefficients[:, 0] + offset
    for effects, codes, numbers in predictor.scalar_terms():
        margins += effects[tuple(values[at] for at in codes)] * math.prod(
            values[at] for at in numbers
        )
    for term, span in encoding.spans():
        if encoding.variables[at := term.variables[0]].is_list:
            margins += margins_of_vector(
                np.pad(coefficients[:, 1:][:, span], [(0, 0), (1, 0)]), values[at]
            )
    return np.asarray(margins)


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
