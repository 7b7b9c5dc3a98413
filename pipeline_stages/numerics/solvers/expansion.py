"""A problem's loss to second order, and the step to the minimum of that."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from ..linalg.factors import is_positive_definite, solve
from ..linalg.matrices import Array, column_sums, margins
from ..rows import Block
from .active_set import minimise_quadratic
from .problem import Problem


@dataclass(frozen=True)
class Expansion:
    """The summed loss around a point."""

    point: Array
    loss: float
    gradient: Array
    hessian: Array
    # A step of norm r changes each variance by at most about r times this, if it was measured.
    # It is near 1 / sqrt(rows) if every coefficient rests on all rows.
    concentration: float = np.inf

    @staticmethod
    def of(problem: Problem, point: Array, with_concentration: bool = False) -> Expansion:
        """Takes one pass."""
        family, coefficients, moments = problem.family, problem.shaped(point), problem.moments
        directions = _partial_residuals(problem) if with_concentration else None

        def of(chunk: Block) -> tuple[Array | float, ...]:
            terms = family.terms(chunk.predictors(coefficients), chunk.y)
            gradient = column_sums(chunk.x, terms.slope * chunk.w[:, None]).ravel()
            observed = fourth_powers = np.array(np.nan)
            if terms.observed is not None:  # in two parts, as `gram` takes no negative weight
                upward, downward = (np.maximum(sign * terms.observed, 0) for sign in (1, -1))
                observed = terms.hessian(chunk, upward) - terms.hessian(chunk, downward)
            if directions is not None:
                fourth_powers = chunk.w @ np.square(np.square(margins(chunk.x, directions)))
            hessian = terms.hessian(chunk, terms.curvature)
            return float(chunk.w @ terms.loss), gradient, hessian, observed, fourth_powers

        sums: tuple[Any, ...] = problem.basis.reduce(problem.data, of, copies=family.predictors)
        loss, gradient, hessian, observed, fourth_powers = sums
        # With few rows the expected information can be so far off that it takes hundreds of steps.
        free = np.ix_(problem.free, problem.free)
        if np.isfinite(observed).all() and is_positive_definite(observed[free]):
            hessian = observed
        peak = fourth_powers.max(initial=0) if with_concentration else np.inf
        concentration = np.sqrt(peak * moments.weight / moments.rows)
        return Expansion(point, loss, gradient, hessian, concentration)

    @property
    def is_finite(self) -> bool:
        return bool(np.isfinite(self.loss) and np.isfinite(self.hessian.diagonal()).all())

    def loss_at(self, step: Array) -> float:
        return float(self.loss + step @ (self.gradient + self.hessian @ step / 2))

    def step(self, problem: Problem, damping: float = 0.0) -> Array:
        """To the minimum: exact, or proximal under a penalty. `damping` shortens it."""
        hessian, free = self.hessian, problem.free
        if damping:
            products = problem.moments.design_products()
            hessian = hessian + np.kron(damping * np.eye(problem.family.predictors), products)
        hessian, gradient, b = hessian[np.ix_(free, free)], self.gradient[free], self.point[free]
        step = np.zeros(len(self.point))
        if problem.settings.is_constrained:
            step[free] = (
                minimise_quadratic(hessian, hessian @ b - gradient, problem.penalty, b).point - b
            )
        else:
            step[free] = -solve(hessian, gradient)
        return step


def _partial_residuals(problem: Problem) -> Array:
    """Working coefficients that give each column less its fit on all the others."""
    root = problem.design.root()
    rows = problem.basis.to_raw(root)[problem.design.free]
    return np.asarray(rows / np.linalg.norm(rows, axis=1)[:, None] @ root.T)
