"""The exact minimum of a quadratic under a penalty.

An iteration frees the coefficients that most want to leave a wall of the penalty, and then solves
for all that are at none. Unlike coordinate descent, it is not slowed by correlated features.
"""

from dataclasses import dataclass

import numpy as np

from ..linalg.factors import TINY, solve
from ..linalg.matrices import Array
from .penalty import Penalty

ROUNDING = 1e-14  # of a slope, as a share of the terms that cancel in it
LEAST_ENTRANTS = 32  # in one iteration. Later, up to twice as many as are free already.
TRIED_LENGTHS = np.linspace(0, 1, 8) ** 2  # as quantiles of where a step meets walls


@dataclass(frozen=True)
class RankOneTerm:
    """The term weight * (direction . b - target)^2 / 2.

    Without an intercept, the features' means add such a term. If they are far from zero, adding it
    to the curvature would round the rest of that away.
    """

    direction: Array
    target: float = 0.0
    weight: float = 1.0

    def residual(self, b: Array) -> Array:
        return np.asarray(b @ self.direction - self.target)


@dataclass(frozen=True)
class QuadraticMinimum:
    point: Array
    history: list[float]  # the objective at the start, and after each iteration
    converged: bool


def minimise_quadratic(
    curvature: Array,
    target: Array,
    penalty: Penalty,
    start: Array,
    max_iter: int = 1000,
    term: RankOneTerm | None = None,
) -> QuadraticMinimum:
    """Minimises b' curvature b / 2 - target' b + penalty(b), and any `term`."""
    smooth, term = curvature + np.diag(penalty.ridge), term or RankOneTerm(np.zeros(len(start)))
    diagonal = smooth.diagonal() + TINY
    norms, full_diagonal = np.sqrt(diagonal), diagonal + term.weight * term.direction**2

    def objective(b: Array) -> float:
        value = b @ (smooth @ b / 2 - target) + penalty.lasso @ np.abs(b)
        return float(value + term.weight * term.residual(b) ** 2 / 2)

    b = np.clip(start, penalty.lower, penalty.upper)
    history, multiplier = [objective(b)], float(term.weight * term.residual(b))
    while True:
        net_target, resting = target - multiplier * term.direction, penalty.at_wall(b)
        rounding = ROUNDING * (np.abs(target) + norms * (norms @ np.abs(b)))
        excess = np.abs(penalty.steepest(b, smooth @ b - net_target)) - rounding
        entrants = np.flatnonzero(resting & (excess > 0))
        converged = len(history) > 1 and not len(entrants)
        if converged or len(history) > max_iter:
            return QuadraticMinimum(b, history, converged)

        steepest = entrants[np.argsort(-excess[entrants] / norms[entrants])]
        for j in steepest[: max(LEAST_ENTRANTS, 2 * int(np.count_nonzero(~resting)))]:
            moved = b[j] * full_diagonal[j] + net_target[j] - smooth[j] @ b
            shrunk = np.sign(moved) * max(abs(moved) - penalty.lasso[j], 0) / full_diagonal[j]
            b[j] = min(max(shrunk, penalty.lower[j]), penalty.upper[j])
        b, multiplier = _solve_free(smooth, target, penalty, term, b)
        history.append(objective(b))


def _solve_free(
    smooth: Array, target: Array, penalty: Penalty, term: RankOneTerm, b: Array
) -> tuple[Array, float]:
    """The minimum over the coefficients that are at no wall, each stopping at any that it meets.

    Also the term's multiplier there, which is too small a difference to take from the result.
    """
    b = b.copy()
    while True:
        free = np.flatnonzero(~penalty.at_wall(b))
        matrix, point, direction = smooth[np.ix_(free, free)], b[free], term.direction[free]
        downhill = (target - smooth @ b - penalty.lasso * np.sign(b))[free]
        plain_step, response = solve(matrix, np.column_stack([downhill, direction])).T
        residual = term.residual(b)
        multiplier = (residual + direction @ plain_step) / (1 / term.weight + direction @ response)
        step = plain_step - multiplier * response

        low, high = (wall[free] for wall in penalty.walls(b, b))
        crossing = (point + step < low) | (point + step > high)
        if not crossing.any():
            b[free] += step
            return b, float(multiplier)
        # Stopping at the first wall always descends. Going on, held at the walls, often
        # does better.
        wall, met_at = np.where(step < 0, low, high), np.full(len(free), np.inf)
        met_at[crossing] = (wall - point)[crossing] / step[crossing]
        lengths = np.append(np.quantile(met_at[crossing], TRIED_LENGTHS), 1.0)[:, None]
        ends = np.where(met_at <= lengths, wall, point + lengths * step)
        moves = ends - point
        changes = np.sum((moves @ matrix / 2 - downhill) * moves, axis=1)
        changes += term.weight * (residual + moves @ direction) ** 2 / 2
        b[free] = ends[np.argmin(changes)]
