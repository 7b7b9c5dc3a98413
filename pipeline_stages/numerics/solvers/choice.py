"""The one place that chooses among the three methods."""

from dataclasses import replace

from ..families.family import Family
from ..fit import Fit, Settings
from ..inference.covariance import CLASSICAL
from ..linalg.moments import MAX_FEATURES
from ..rows import Block, DataError, Rows
from .block_fits import BlockFits, is_too_wide
from .descent import Optimiser, fit_by_descent
from .divide_and_conquer import fit_by_blocks
from .least_squares import fit_least_squares


def first_pass(data: Rows, family: Family, settings: Settings, descent_steps: int = 0) -> BlockFits:
    """What `fit` starts from. The first block shows if that would refuse the rows."""

    def of(block: Block) -> BlockFits:
        blocks = BlockFits.of(block, family, settings)
        _needs_descent(blocks, family, settings, descent_steps)
        return blocks

    return data.reduce(of, BlockFits.merge)


def fit(
    data: Rows, blocks: BlockFits, family: Family, settings: Settings, descent_steps: int = 0
) -> Fit:
    """By the normal equations or by divide and conquer, where the width allows.

    Else it takes up to `descent_steps` of gradient descent, and with none it refuses the rows.
    """
    if _needs_descent(blocks, family, settings, descent_steps):
        settings = replace(settings, max_iter=descent_steps)
        return fit_by_descent(data, blocks.census, family, settings, Optimiser())
    if family.is_quadratic:
        return fit_least_squares(data, blocks.census.moments, settings, family)
    return fit_by_blocks(data, blocks, family, settings)


def _needs_descent(blocks: BlockFits, family: Family, settings: Settings, steps: int) -> bool:
    census = blocks.census
    if not is_too_wide(census, family.given(census, settings.is_constrained).is_symmetric):
        return False
    if steps and settings.covariance == CLASSICAL and not settings.firth:
        return True
    classes = f"{len(census.classes):,} classes of " if len(census.classes) > 2 else ""
    remedy = "Use fewer, or leave covarianceType and the cluster columns unset."
    if not steps or settings.firth:
        remedy = (
            "Check that the label is not an id. If you need no standard errors, use "
            "GradientDescentLogisticRegression."
        )
    raise DataError(
        f"{classes}{census.moments.width:,} features pass the limit of {MAX_FEATURES:,} "
        f"coefficients for standard errors. {remedy}"
    )
