"""Newton's method where the best fit may lie on the edge of the link's domain.

A step that runs into the edge cannot slide along it, and the fit jams short of its optimum. A label
that is moved a little off the edge holds its row's mean off it too, as a barrier does. So the
labels are moved less and less, and each fit starts the next (an interior-point method).
"""

import functools
from dataclasses import replace

import numpy as np

from ..families.family import Family
from ..fit import Status
from ..linalg.matrices import Array
from ..rows import Block, Rows
from .likelihood import Likelihood, NullModel
from .newton import NewtonRun, newton

# The distances, as shares of the mean label, and the factor from one to the next.
FIRST_DISTANCE, LAST_DISTANCE, SHRINKING = 1 / 8, 2**-30, 1 / 8
UNTOUCHED = 0.05  # a change in the information below this share shows that no row is near the edge
ROUGH_TOL = 0.1  # in standard errors, of all fits but the last


def along_the_barrier(
    likelihood: Likelihood, data: Rows, start: Array, max_iter: int, tol: float
) -> NewtonRun:
    """Each of its fits may take `max_iter` steps."""
    family, scale = likelihood.family, likelihood.census.moments.mean[-1]
    moved = replace(likelihood, null=NullModel(likelihood.null.intercepts))  # of unknown loss
    history: list[float] = []
    distance, earlier, fallback = FIRST_DISTANCE, None, None
    while True:
        rows = data.mapped(functools.partial(_moved, family=family, distance=distance * scale))
        is_last = distance <= LAST_DISTANCE
        run = newton(moved, rows, start, max_iter, tol if is_last else ROUGH_TOL, fallback)
        history += run.history[1 if history else 0 :]
        if is_last or run.status == Status.MAX_ITER:
            return replace(run, history=history)

        start, fallback, distance = run.estimate, run.last.point, distance * SHRINKING
        if earlier:  # the estimate moves in proportion to the distance
            start = start + (run.estimate - earlier.estimate) * SHRINKING
            now, before = (own.last.hessian.diagonal() for own in (run, earlier))
            distance = LAST_DISTANCE if np.allclose(now, before, UNTOUCHED, 0) else distance
        earlier = run


def _moved(block: Block, family: Family, distance: float) -> Block:
    return replace(block, y=family.off_the_edge(block.y, distance))
