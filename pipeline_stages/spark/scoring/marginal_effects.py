"""A model's average marginal effects over a frame, as a table."""

import functools
from dataclasses import replace

import numpy as np
import pandas as pd
from pyspark.sql import DataFrame
from scipy import sparse

from ...model.effects import effects_of
from ...model.encoding import Encoding
from ...model.expressions import ZERO
from ...model.fitted import FittedModel
from ...model.predictor import Predictor
from ...model.roles import Roles
from ...model.variables import NUMBER, Variable
from ...numerics.linalg.matrices import Array, Matrix
from ...numerics.rows import add
from ...report.advice import covariance_of
from ...report.hypotheses import inestimable, table_of
from ..passes.training_data import opened
from ..read.blocks import RawBlock
from ..read.columns import Schema
from ..read.encoder import Encoder
from ..read.layout import Limits
from ..read.source import Source

NO_LABEL = Variable("", ZERO, NUMBER)
UNSEEN = "\0unseen"  # a level that stands for all that the fit did not see


def marginal_effects(
    df: DataFrame, fitted: FittedModel, predictor: Predictor, weight: str | None, storage: str
) -> pd.DataFrame:
    """An effect that a dropped or a separated term leaves undetermined has no standard error."""
    fit, covariance, averages = fitted.fit, covariance_of(fitted.fit), predictor.takes_averages
    encoding = predictor.encoding
    coefficients = fit.estimates.reshape(-1, fit.coefficients.shape[1])
    from_estimates = sparse.eye_array(coefficients.shape[1])
    if averages:
        encoding, coefficients, from_estimates = _with_unseen_levels(predictor, coefficients)
    effects, encoding, names = effects_of(predictor, encoding, coefficients)
    if not names:
        raise ValueError("The model has no variable whose effect could be averaged.")

    encoding = replace(encoding, response=NO_LABEL, offsets=predictor.offsets, absorbed=None)
    roles = Roles(weight=weight, invalid="impute" if predictor.skips_gaps else predictor.invalid)
    source = Source(df, Schema(df), roles, encoding).checked()
    encoder = Encoder.of(encoding, predictor.unseen == "average")
    layout = replace(source.layout(Limits()), has_exposures=predictor.has_exposures)

    def of(block: RawBlock) -> tuple[Array, Array, Array]:
        chunks = block.chunks(extra=len(coefficients) ** 3)
        return functools.reduce(
            add, (effects.sums(chunk, encoder.codes(chunk)) for chunk in chunks)
        )

    with opened("marginalEffects", source, layout, storage) as data:
        weights, sums, gradients = data.passes.run(of, add)

    weights = np.tile(np.where(weights > 0, weights, np.nan), sums.shape[1])
    estimates = sums.T.ravel() / weights
    gradients = gradients.swapaxes(0, 1).reshape(-1, coefficients.shape[1]) @ from_estimates
    combinations = gradients.reshape(len(estimates), -1) / weights[:, None]
    errors = np.linalg.norm(covariance.root_of(combinations), axis=1)
    # A separated or withheld coefficient spoils the effects of its own term.
    unknown = {fitted.encoding.names()[at] for at in fit.positions[[*fit.separated, *fit.withheld]]}
    errors[np.tile([name in unknown for name in names], len(errors) // len(names))] = np.nan
    is_lost = inestimable(fitted, combinations).any(axis=1)
    estimates[is_lost] = errors[is_lost] = np.nan
    index = pd.Index(names, name="term")
    if len(fit.coefficients) > 1:
        index = pd.MultiIndex.from_product([fit.classes.tolist(), names], names=["class", "term"])
    return table_of(estimates, errors, fit.test_df, index)


def _with_unseen_levels(predictor: Predictor, estimates: Array) -> tuple[Encoding, Array, Matrix]:
    """The same model with a column for every level and for unseen ones.

    That is its encoding, its coefficients, and their derivatives in the (c, 1 + p) `estimates`.
    """
    encoding, coefficients, derivatives = predictor.encoding, [estimates[:, :1]], [np.eye(1)]
    for term in encoding.terms:
        slopes, unit = estimates[:, 1:][:, term.span], sparse.eye_array(len(term.columns))
        if term.categories:
            effects = predictor.effects(term, slopes)
            slopes = effects.reshape(-1, len(estimates), order="F").T
            unit = predictor.linear_effects(term, unit.toarray())
            unit = unit.reshape(slopes.shape[1], unit.shape[-1], order="F")
        coefficients.append(slopes)
        derivatives.append(unit)
    variables = tuple(
        replace(v, levels=(*v.levels, UNSEEN)) if v.is_category else v for v in encoding.variables
    )
    extended = replace(encoding, variables=variables).in_full()
    blocks = [sparse.csr_array(block) for block in derivatives]
    return extended, np.hstack(coefficients), sparse.block_diag(blocks, "csr")
