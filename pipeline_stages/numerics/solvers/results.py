"""From a solver's solution to a fit: its figures, its status and its covariance."""

import math
from dataclasses import replace
from typing import Any

import numpy as np

from ..fit import Fit, Status
from ..inference.covariance import CLASSICAL, Covariance
from ..inference.sandwich import Sandwich
from ..linalg.design import Design
from ..linalg.factors import TINY
from ..linalg.matrices import Array
from ..linalg.moments import Moments
from ..rows import Block
from .maximum_likelihood import separated_among_free_terms, with_null_model
from .problem import Problem
from .solve import Solution

VANISHED = 1e-6  # a mean within this share of the label's from the edge has reached it
SCORE_NOISE = 1e-8  # a sandwich variance under this share of the classical one is rounding


def finished(solution: Solution, by_newton: bool = True) -> Fit:
    """With the figures and, for an unconstrained solution `by_newton`, the covariance."""
    problem, point = with_null_model(solution.problem), solution.point
    family, settings = problem.family, problem.settings
    if len(running := separated_among_free_terms(problem)):
        solution = replace(solution, status=Status.SEPARATED, separated=running)
    # Among `Fit.estimates`, a symmetric family's first class has no row.
    separated, first_row = solution.separated, (problem.moments.width + 1) * family.is_symmetric
    separated = np.unique(np.where(separated < first_row, separated, separated - first_row))
    fit = problem.fit_at(point)
    fit = replace(
        fit, history=np.array(solution.history), status=solution.status, separated=separated
    )
    has_errors = by_newton and not settings.is_constrained
    if family.classes and not settings.firth:  # whose last pass gives all the figures
        fit, on_the_edge = fit.with_figures(max(2 * solution.loss, 0.0), math.nan, 0.0), 0
        information: Any = solution.state.at.hessian if has_errors else None
    else:
        fit, on_the_edge, information = measured(fit, problem, point, has_errors)
    if by_newton and not math.isfinite(fit.deviance) and (point != solution.state.at.point).any():
        # The last, unchecked step has left the link's domain.
        return finished(replace(solution, problem=problem, point=solution.state.at.point))
    if by_newton and on_the_edge and fit.status != Status.MAX_ITER:
        separated = _set_by_the_edge(problem, point)
        status = Status.SEPARATED if len(separated) else Status.BOUNDARY
        fit = replace(fit, status=status, separated=separated)
    if not has_errors:
        return fit
    return replace(fit, covariance=_covariance(fit, problem, point, problem.root(information)))


def measured(
    fit: Fit, problem: Problem, point: Array, with_information: bool = False
) -> tuple[Fit, int, Any]:
    """By a pass: the fit with its figures, its rows on the link's edge, and its information."""
    family, coefficients = problem.family, problem.shaped(point)
    edge, frequencies = VANISHED * problem.census.moments.mean[-1], problem.settings.frequencies

    def of(chunk: Block) -> tuple[Any, ...]:
        y, w, eta = chunk.y, chunk.w, chunk.predictors(coefficients)
        terms = family.terms(eta, y)
        pearson = (terms.slope**2 / (terms.information + TINY**2))[:, 0]
        of_labels = w * family.label_terms(y, w**0) if frequencies else family.label_terms(y, w)
        on_the_edge = family.is_on_the_edge(eta[:, 0], y, edge)
        information = terms.hessian(chunk, terms.information) if with_information else 0.0
        return w @ terms.loss, w @ pearson, of_labels.sum(), on_the_edge.sum(), information

    sums = problem.basis.reduce(problem.data, of, copies=len(coefficients))
    loss, pearson, label_sum, on_the_edge, information = sums
    return fit.with_figures(max(2 * loss, 0.0), pearson, label_sum), on_the_edge, information


def _set_by_the_edge(problem: Problem, point: Array) -> Array:
    """The raw coefficients that only rows on the link's edge determine. It takes a pass."""
    family, basis, design = problem.family, problem.basis, problem.design
    coefficients, edge = problem.shaped(point), VANISHED * design.raw.mean[-1]

    def inside(block: Block) -> list[Block]:
        eta = basis.apply(block).predictors(coefficients)[:, 0]
        rows = np.flatnonzero(~family.is_on_the_edge(eta, block.y, edge))
        return [block.take(rows)] if len(rows) else []

    moments = problem.data.mapped(inside).reduce(Moments.of, Moments.merge)
    rest = Design.of(moments, design.intercept, np.where(design.kept, 0, np.inf))
    is_newly_dependent = design.kept[~rest.kept]
    return np.flatnonzero(rest.aliases()[:, is_newly_dependent].any(axis=1))


def _covariance(fit: Fit, problem: Problem, point: Array, root: Array) -> Covariance:
    family, settings, basis = problem.family, problem.settings, problem.basis
    if settings.covariance == CLASSICAL:
        return Covariance.classical(basis.origin, problem.to_shifted(root), fit.dispersion)
    unit = fit.dispersion if family.has_dispersion else problem.moments.least_weight
    noise = SCORE_NOISE * (min(unit, 1) if settings.frequencies else unit)
    sandwich = Sandwich(family, basis, problem.shaped(point), fit.observations, fit.rank, noise)
    return sandwich.covariance(problem.data, root, settings)
