"""The negative binomial's theta, by maximum likelihood.

Theta and the coefficients are nearly independent, so fitting each in turn ends in a few rounds.
"""

import math
import operator
from dataclasses import replace

import numpy as np
from scipy import optimize, special

from ..families.census import Census
from ..families.exponential import NegativeBinomial
from ..fit import Settings, Status
from ..linalg.basis import Basis
from ..linalg.matrices import Array
from ..rows import Block, Rows
from .likelihood import Likelihood
from .maximum_likelihood import maximise
from .newton import NewtonRun
from .posing import null_model

LEAST_THETA, MOST_THETA = 1e-8, 1e8  # the latter stands for counts that are no wider than Poisson
SERIES_FROM = 100  # from here, three terms of a series have more digits than the difference
MAX_ROUNDS, SETTLED, PRECISION = 25, 1e-4, 1e-7  # the last two are in log theta


def with_theta(
    data: Rows, census: Census, likelihood: Likelihood, run: NewtonRun, settings: Settings
) -> tuple[Likelihood, NewtonRun]:
    """The likelihood at the best theta and its maximum, from a `run` at any other."""
    family, stride = likelihood.family, 1.0
    assert isinstance(family, NegativeBinomial)
    for _ in range(MAX_ROUNDS):
        coefficients = likelihood.shaped(run.estimate)
        theta = best_theta(data, family, likelihood.design.basis, coefficients, stride)
        stride, family = abs(math.log(theta / family.theta)), replace(family, theta=theta)
        likelihood = replace(
            likelihood, family=family, null=replace(likelihood.null, loss=math.inf)
        )
        run = maximise(data, likelihood, run.estimate, settings)
        if stride <= SETTLED:
            break
    else:
        run = replace(run, status=Status.MAX_ITER)
    return replace(likelihood, null=null_model(data, census, family, settings.intercept)), run


def best_theta(
    data: Rows, family: NegativeBinomial, basis: Basis, coefficients: Array, stride: float
) -> float:
    """The root of the score, sought in steps of `stride` from the family's. Each try is a pass."""
    scores: dict[float, float] = {}

    def score(log_theta: float) -> float:
        theta = math.exp(log_theta)

        def of(chunk: Block) -> float:
            mean = family.link.mean(chunk.predictors(coefficients)[:, 0])
            return float(chunk.w @ _scores(chunk.y, mean, theta))

        def of_block(block: Block) -> float:
            return sum(map(of, basis.chunks(block)))

        if log_theta not in scores:
            scores[log_theta] = data.reduce(of_block, operator.add)
        return scores[log_theta]

    near, limits = math.log(family.theta), (math.log(LEAST_THETA), math.log(MOST_THETA))
    step = math.copysign(min(max(stride, SETTLED), 1), score(near))
    while (far := float(np.clip(near + step, *limits))) != near:
        if score(far) * step <= 0:
            return math.exp(optimize.brentq(score, near, far, xtol=PRECISION))
        near, step = far, 2 * step
    return math.exp(near)


def _scores(y: Array, mean: Array, theta: float) -> Array:
    """Each row's derivative of the log-likelihood in theta, times theta squared.

    Its terms cancel to the order of 1 / theta^2, so each is taken apart from its leading part.
    """
    gap = (y - mean) / (theta + mean)
    beyond_log = _digamma_less_log(theta + y) - _digamma_less_log(np.array(theta))
    return np.asarray(theta**2 * (beyond_log + (np.log1p(gap) - gap)))


def _digamma_less_log(z: Array) -> Array:
    series = -1 / (2 * z) - 1 / (12 * z**2) + 1 / (120 * z**4)
    return np.asarray(np.where(z > SERIES_FROM, series, special.digamma(z) - np.log(z)))
