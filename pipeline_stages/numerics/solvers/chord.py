"""Newton's steps with the Hessian of a nearby fit, so that a pass need only find a gradient."""

import math
from dataclasses import dataclass, field

from ..fit import Status
from ..linalg.factors import TINY
from ..linalg.matrices import Array
from .expansion import Expansion
from .newton import Iterate, Newton

# Of the factor by which the steps shrink. One ratio is a rough guide, so none counts as less than
# the first. Past the second, the true Hessian would be worth its cost.
LEAST_RATE, SLOW_RATE = 0.1, 0.4


@dataclass(frozen=True)
class Chord(Newton):
    """It ends as STALLED where that Hessian proves too far from the true one."""

    hessian: Array = field(kw_only=True)

    def status(self, state: Iterate) -> Status | None:
        rate = state.length / (state.before[1] + TINY) if state.before else 1.0
        if state.length * max(rate, LEAST_RATE) <= self.tol:
            return Status.CONVERGED
        has_failed = math.isfinite(state.radius)
        return Status.STALLED if has_failed or (state.before and rate > SLOW_RATE) else None

    def _expand(self, point: Array, with_concentration: bool = False) -> Expansion:
        loss, gradient = self.problem.loss_and_gradient(self.problem.shaped(point))
        return Expansion(point, loss, gradient.ravel(), self.hessian)
