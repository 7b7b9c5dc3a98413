"""A term's effect at each combination of its levels, and at those that the fit did not see."""

import numpy as np
from scipy.sparse import linalg

from ..numerics.linalg.matrices import Array
from .encoding import Encoding, Term

FILL_PRECISION = 1e-12


def effects_table(
    encoding: Encoding, term: Term, slopes: Array, fills: bool, separated: Array | None = None
) -> Array:
    """A term's (c, columns) slopes with an axis for each of its categories, and c last.

    An axis has every level, and then one for a level that was not seen: their weighted mean. That
    leaves out the columns in the mask `separated`, whose huge slopes say nothing of a new level.
    With `fills`, a cell that had no rows gets the effect that has the least interaction.
    """
    categories, table = encoding.categories_of(term), _by_level(encoding, term, slopes)
    shares = [encoding.variables[at].shares for at in categories]
    if fills and len(encoding.empty_cells.get(categories, ())):
        table = _filled(table, encoding.is_empty(categories)[(slice(-1),) * len(shares)], shares)
    if separated is None or separated.all():
        separated = np.zeros(slopes.shape[1], bool)
    is_sound = _by_level(encoding, term, separated[None] * 1.0) == 0
    for axis, share in enumerate(shares):
        has_sound = is_sound.any(axis, keepdims=True)
        weights = _along(share, axis, table.ndim) * (is_sound | ~has_sound)
        total = weights.sum(axis, keepdims=True)
        mean = (weights * table).sum(axis, keepdims=True) / np.where(total > 0, total, 1)
        table = np.concatenate([table, mean], axis)
        is_sound = np.concatenate([is_sound, has_sound], axis)
    return table


def _by_level(encoding: Encoding, term: Term, slopes: Array) -> Array:
    """With an axis for each category, on which a reference level has zero."""
    table = slopes.T.reshape(*encoding.sizes(term), len(slopes), order="F")
    table = np.pad(table, [*((int(contrast), 0) for contrast in term.contrasts), (0, 0)])
    numbers = encoding.numbers_of(term)
    return table.squeeze(tuple(term.variables.index(at) for at in numbers))


def _filled(table: Array, is_empty: Array, shares: list[Array]) -> Array:
    """With the values in the empty cells that minimise the interaction's mean square.

    For two factors that is their additive fit, whichever levels are the references.
    """

    def interaction(values: Array) -> Array:
        """The gradient of that mean square in the empty cells."""
        for axis, share in enumerate(shares):
            weights = _along(share, axis, values.ndim)
            values = weights * (values - (weights * values).sum(axis, keepdims=True))
        return values[is_empty].ravel()

    def spread(changes: Array) -> Array:
        values = np.zeros_like(table)
        values[is_empty] = changes.reshape(-1, table.shape[-1])
        return values

    gradient = interaction(table)
    curvature = linalg.LinearOperator((len(gradient),) * 2, lambda v: interaction(spread(v)))
    return np.asarray(table - spread(linalg.cg(curvature, gradient, rtol=FILL_PRECISION)[0]))


def _along(values: Array, axis: int, axes: int) -> Array:
    return values.reshape([-1 if at == axis else 1 for at in range(axes)])
