"""A predictor evaluated on arrays. `sql` is its other evaluator."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from ..numerics.linalg.matrices import Array
from . import offsets
from .expressions import has_gap
from .operations import Values, evaluate
from .predictor import Predictor
from .tables import Table, plain
from .variables import FLAG, MISSING, OURS, Variable

NULL = -1  # the code of an invalid row. That of an unseen level is the one after the last.


@np.errstate(all="ignore")
def margins(predictor: Predictor, table: Table) -> Array:
    """The (rows, c) linear predictors. An invalid row raises an error, or has NaN."""
    offset = evaluate(offsets.summed(predictor.offsets), table)
    is_unexposed = np.isneginf(offset) & predictor.has_exposures
    offset = np.where(is_unexposed, 0, offset)
    values, gaps = {}, list[tuple[Variable | None, Array]]()
    for at in predictor.needed:
        variable = predictor.variables[at]
        if variable.is_category:
            values[at] = _codes(variable, table)
            gaps.append((variable, values[at] == NULL))
        else:
            values[at] = evaluate(variable.expression, table)
            gaps.append((variable, ~np.isfinite(values[at])))
    gaps.append((None, ~np.isfinite(offset)))

    total = predictor.coefficients[:, 0] + offset[:, None]
    for effects, categories, numbers in predictor.scalar_terms:
        factors = (values[at][:, None] for at in numbers)
        total += math.prod(factors, start=effects[tuple(values[at] for at in categories)])
    for variable, slopes in predictor.vector_terms:
        products = [_product(slopes, vector) for vector in table.vectors(variable.name)]
        total += (part := np.reshape(products, total.shape))
        gaps.append((variable, ~np.isfinite(part[:, 0])))

    is_invalid = np.logical_or.reduce([where for _, where in gaps])
    if predictor.invalid == "error" and is_invalid.any():
        is_skipped = evaluate(predictor.is_skipped, table) == 1
        for variable_at_fault in (v for v, where in gaps if (where & ~is_skipped).any()):
            raise ValueError(predictor.missing(variable_at_fault))
    total[is_invalid] = np.nan
    is_bounded = ~(is_unexposed | is_invalid)
    total[is_bounded] = _bounded(predictor, total[is_bounded])
    is_valid = ~np.isnan(total[:, 0])
    total[is_unexposed & is_valid] = -np.inf  # whose mean is zero at any level, seen or not
    for categories, cells in predictor.unseen_cells.items() if predictor.unseen == "error" else ():
        is_unseen = cells[tuple(values[at] for at in categories)] & is_valid & ~is_unexposed
        variables = [predictor.variables[at] for at in categories]
        if is_unseen.any() and len(variables) == 1:  # a gap has that code too, if the fit had none
            is_unseen &= ~_is_gap(variables[0], table)
        if is_unseen.any():
            row = table.take(np.flatnonzero(is_unseen)[:1])
            levels = "' and '".join(_spelt(variable, row)[:60] for variable in variables)
            raise ValueError(levels.join(predictor.not_seen(categories)))
    return np.asarray(total)


def margins_of_vector(predictor: Predictor, vector: Any) -> Array:
    """The (1, c) predictors of one vector of the model's columns, which has no offset."""
    if predictor.fit.absorbed:
        raise TypeError("A model with absorbed effects predicts from a dict or a Row.")
    total = predictor.coefficients[:, 0] + _product(predictor.coefficients[:, 1:], vector)
    if not np.isfinite(total).all():
        raise ValueError("A feature is null, NaN or infinite. Fill it.")
    return _bounded(predictor, total[None])


def _distinct(variable: Variable, table: Table) -> tuple[list[Any], Array]:
    if variable.expression.is_column:
        return table.distinct(variable.expression.value)
    values, places = np.unique(evaluate(variable.expression, table), return_inverse=True)
    return values.tolist(), places


def _codes(variable: Variable, table: Table) -> Array:
    unseen = len(variable.levels) if variable.other_code is None else variable.other_code

    def code(value: Any) -> int:
        if value is None or (isinstance(value, float) and not math.isfinite(value)):
            return NULL
        variable.check_type(value)
        found = variable.code(value)
        return found if found is not None else NULL if variable.kind == FLAG else unseen

    values, places = _distinct(variable, table)
    codes = np.array([*map(code, values)], np.intp)[places]
    if variable.is_filled and (is_null := codes == NULL).any():
        codes[is_null & _is_gap(variable, table)] = variable.gap_code
    return np.asarray(codes)


def _is_gap(variable: Variable, table: Table) -> Array:
    return np.asarray(evaluate(has_gap(variable.expression), table) == 1)


def _spelt(variable: Variable, row: Table) -> str:
    values, (place,) = _distinct(variable, row)
    if (value := plain(values[place])) is None:
        return MISSING.strip(OURS)
    return str(value).removesuffix(".0") if isinstance(value, float) else str(value)


def _product(slopes: Array, vector: Any) -> Array:
    """With one of Spark's vectors, as an object or as Arrow holds it, or with a list."""
    if vector is None:
        return np.full(len(slopes), np.nan)
    if isinstance(vector, Mapping):
        size, indices, values = vector["size"], vector["indices"], vector["values"]
        size = len(values) if indices is None else int(size)
    else:
        size, indices = len(vector), getattr(vector, "indices", None)
        values = getattr(vector, "values", vector)
    if size != slopes.shape[1]:
        raise ValueError(f"The model takes {slopes.shape[1]:,} features, not {size:,}.")
    slopes = slopes if indices is None else slopes[:, indices]
    return np.asarray(slopes @ np.asarray(values, float))


def _bounded(predictor: Predictor, total: Array) -> Array:
    bounded = evaluate(predictor.bounded(Values.FIRST), Values(total[:, 0]))
    if predictor.invalid == "error" and np.isnan(bounded).any():
        raise ValueError(predictor.out_of_range())
    total[:, 0] = bounded
    return total
