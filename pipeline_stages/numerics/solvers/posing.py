"""From a census to the likelihood that a solver maximises, with its rank and its null model."""

import functools
import math
from dataclasses import replace

import numpy as np

from ..families.census import Census
from ..families.classes import Classes
from ..families.family import Family
from ..fit import Settings
from ..linalg.basis import Basis
from ..linalg.design import Design
from ..linalg.matrices import Array
from ..linalg.moments import Moments
from ..rows import Block, Rows
from .likelihood import Likelihood, NullModel
from .newton import newton
from .penalty import Penalty

NULL_LIMITS = 100, 1e-4  # the iterations and the tolerance of a null model under an offset


def pose(data: Rows, census: Census, family: Family, settings: Settings) -> Likelihood:
    """Takes passes only for a hard design, or a null model that the census does not give."""
    null, moments = null_model(data, census, family, settings.intercept), census.moments
    design = Design.of(moments, settings.may_centre)
    working = census.shifted(design.basis.origin)
    if not settings.is_constrained:

        def measure(basis: Basis) -> Moments:
            nonlocal working
            working = data.reduce(functools.partial(_census_in, basis, family), Census.merge)
            return working.moments

        design = design.resolved(data, measure)
        working = working if len(design.basis.weak) else census.shifted(design.basis.origin)
        return Likelihood.unpenalised(family, design, working, null)

    free = free_coefficients(moments, family, settings)
    if isinstance(family, Classes) and not family.baseline and settings.may_centre:
        free = free[1:]  # the intercepts have no penalty, so one of them is pinned
    penalty = Penalty.of(settings, moments, family, free).times(moments.weight)
    return Likelihood(family, design, working, null, free, penalty)


def free_coefficients(moments: Moments, family: Family, settings: Settings) -> Array:
    """The flat indices of those that a fit moves, when it does not look for the rank."""
    features = moments.informative(settings.may_centre)
    if settings.bounds:  # which may keep the coefficient of a constant from being zero
        features |= ((settings.bounds.lower > 0) | (settings.bounds.upper < 0))[:, 1:].any(axis=0)
    return np.flatnonzero(family.free(np.append(settings.intercept, features)))


def null_model(data: Rows, census: Census, family: Family, intercept: bool) -> NullModel:
    """Under an offset it is a fit of its own, as in R."""
    null = NullModel(family.null_intercepts(census, intercept))
    if intercept and (loss := family.unattained_null_loss(census)) is not None:
        return replace(null, unattained_loss=loss)
    if known := family.null_expansion(census, intercept):
        return replace(null, loss=known[0])
    labels = data.mapped(lambda block: replace(block, x=np.zeros((len(block.y), 0))))
    bare = census.without_features()
    likelihood = Likelihood.unpenalised(family, Design.of(bare.moments, intercept), bare, null)
    if census.offsets and intercept:
        run = newton(likelihood, labels, null.intercepts, *NULL_LIMITS)
        return NullModel(run.estimate, run.last.loss_at(run.step))
    loss = likelihood.expand(labels, null.intercepts).loss
    return replace(null, loss=loss if math.isfinite(loss) else math.inf)


def _census_in(basis: Basis, family: Family, block: Block) -> Census:
    return functools.reduce(Census.merge, map(family.census, basis.chunks(block)))
