"""How coarsely a column's values were rounded before they reached us, read off their digits.

A float32 total differs from the sum of its parts by about 1e-8 of its size, and the last power of
a quartic in years differs from its fit on the lower ones by less. Size alone cannot tell them
apart. But the total's residual is just as large as its rounding, and as erratic.
"""

import numpy as np

from ..rows import Block, Rows
from .matrices import EPSILON, Array, dense, take_rows, unmixed
from .moments import Moments

SAMPLED_ROWS = 1024
FULL_DIGITS = 15  # a value with so many was not rounded in decimal
FLOAT32_BITS, FLOAT32_DIGITS = 24, 9  # the second is how many it has when written as text
# Rounding explains a residual whose sum of squares is within these factors of its own.
SMALLER, LARGER = 100, 10
SMOOTH = 0.6  # neighbouring rows' residuals that correlate so much are no rounding


def explained_by_rounding(data: Rows, moments: Moments, slopes: Array, squares: Array) -> Array:
    """For each of the (p, k) combinations `slopes`, whether rounding accounts for its `squares`."""
    columns = np.flatnonzero(slopes.any(axis=1))

    def sample(block: Block) -> Array:
        rows = _thinned(np.arange(len(block.y)))
        return dense(unmixed(take_rows(block.x, rows))[:, columns])

    rows = data.reduce(sample, lambda a, b: _thinned(np.vstack([a, b])))
    decimals, digits, bits = _precision(np.abs(rows))
    sizes = moments.squares(False)[columns]

    # Rounding to a step s adds a variance of s^2 / 12. Whole numbers count as exact. Where the
    # step follows a value's size, it is on average about half of the largest relative step.
    is_decimal = (decimals > 0) & (digits < FULL_DIGITS)
    was_float32 = np.isin(bits, [FLOAT32_BITS - 1, FLOAT32_BITS])
    was_float32 |= is_decimal & np.isin(digits, [FLOAT32_DIGITS - 1, FLOAT32_DIGITS])
    squared_steps = [
        is_decimal * moments.weight * 100.0**-decimals,
        is_decimal * sizes * (10.0 ** (1 - digits) / 2) ** 2,
        was_float32 * sizes * 4.0**-FLOAT32_BITS * 2,
    ]
    noise = np.array(squared_steps)[:, :, None] / 12 * slopes[columns] ** 2
    # A column whose rounding would show far more than is seen was rounded before the others
    # were computed from it.
    plausible = np.sum(noise * (noise <= SMALLER * squares), axis=(0, 1))
    as_doubles = EPSILON**2 * sizes @ slopes[columns] ** 2
    is_erratic = np.array([not _is_smooth(rows, combination) for combination in slopes[columns].T])
    return np.asarray(squares <= LARGER * (plausible * is_erratic + as_doubles))


def _thinned(rows: Array) -> Array:
    return rows[:: -(-len(rows) // SAMPLED_ROWS)]


def _is_smooth(rows: Array, slopes: Array) -> bool:
    """Whether a combination is a smooth function of its last column, as a polynomial's rest is."""
    distinct = np.unique(rows[:, np.flatnonzero(slopes)[-1]], return_index=True)[1]
    residuals = (rows[distinct] - rows[0]) @ slopes
    residuals -= residuals.mean()
    return bool(residuals[1:] @ residuals[:-1] > SMOOTH * residuals @ residuals)


def _precision(values: Array) -> Array:
    """(3, columns): the most decimals, significant digits and significant bits that values use."""
    present = values > 0
    leading = np.floor(np.log10(np.where(present, values, 1))) + 1

    digits = np.full(values.shape, FULL_DIGITS)
    for count in range(FULL_DIGITS - 1, 0, -1):
        scaled = values * 10.0 ** (count - leading)
        digits[np.abs(scaled - np.round(scaled)) <= 2 * EPSILON * scaled] = count

    mantissas = np.ldexp(np.frexp(values)[0], 53).astype(np.int64)
    bits = 54 - np.frexp(mantissas & -mantissas)[1]  # up to the lowest one that is set
    return np.asarray((np.array([digits - leading, digits, bits]) * present).max(axis=1))
