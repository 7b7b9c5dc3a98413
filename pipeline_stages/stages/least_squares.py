"""Least squares from sums that have a column for every level: first fits, and updates."""

import warnings
from dataclasses import replace

import numpy as np
from pyspark.sql import DataFrame

from ..model.encoding import Encoding
from ..model.fitted import FittedModel
from ..model.gaps import with_indicators
from ..model.penalties import penalty_scales
from ..model.roles import Roles
from ..numerics.fit import Settings
from ..numerics.inference.covariance import CLASSICAL
from ..numerics.linalg.moments import MAX_FEATURES, Moments
from ..numerics.solvers.least_squares import fit_from_sums
from ..report import advice
from ..spark.passes.training_data import TrainingData, opened
from ..spark.read import faults
from ..spark.read.batches import MAX_BLOCK_BYTES, check_width
from ..spark.read.cells import Cells
from ..spark.read.columns import Schema
from ..spark.read.layout import Limits
from ..spark.read.source import Source, check_batch

MOST_SUMS = MAX_FEATURES * 11 // 10  # columns, with the reference levels'
REFIT = "Fit all the rows again."


def full_sums(data: TrainingData) -> Moments | None:
    """The moments with a column for every level, unless those are too many. It takes a pass.

    Any choice of reference levels is a part of them, so new rows may bring new levels.
    """
    if not data.source.encoding.has_categories:
        return data.reduce(lambda b: Moments.of(b, b.width > MAX_FEATURES), Moments.merge)
    full = data.encoding.in_full()
    return data.encoded(full).reduce(Moments.of, Moments.merge) if full.width <= MOST_SUMS else None


def sums_of(encoding: Encoding, sums: Moments) -> Moments:
    """The part of `full_sums` that has the encoding's columns."""
    if not encoding.has_categories:
        return sums
    return sums.rearranged(encoding.columns_among(encoding.in_full()))


def updated(
    fitted: FittedModel,
    df: DataFrame,
    encoding: Encoding,
    roles: Roles,
    settings: Settings,
    storage: str,
) -> FittedModel:
    """The model of the old rows and `df`. `encoding` is the old one, in `df`'s columns."""
    old = _sums_to_add_to(fitted)
    check_batch(df)
    if df.isEmpty():
        return fitted
    schema = Schema(df)
    schema.check_as_fitted(encoding.response, "labelCol")
    source = Source(
        df, schema, roles, with_indicators(encoding, roles.pools) if encoding.imputes else encoding
    ).checked()
    limits = Limits(MAX_FEATURES, REFIT, MAX_BLOCK_BYTES // 4)
    layout = source.layout(limits)
    with opened("update", source, layout, storage) as data:
        if source.categories or source.encoding.curves:
            data.learn()
        grown, rows = source.learnt(data.tally, old.weight), data.passes.audit.used
        faults.check_ids(grown, old.rows + rows, source)
        for message in advice.new_levels(encoding, grown, rows):
            warnings.warn(message, advice.FitWarning, stacklevel=3)
        check_width(grown.width, limits)
        data.encode(grown.in_full())
        new = data.reduce(Moments.of, Moments.merge)
    if data.passes.cells:
        grown = data.passes.cells.merge(Cells.of_model(encoding)).applied_to(grown)
    if encoding.has_categories or encoding.imputes:
        old = old.rearranged(grown.in_full().columns_among(encoding.in_full()))
        lists = {
            at: variable
            for at, variable in enumerate(fitted.encoding.variables)
            if variable.is_list
        }
        variables = tuple(lists.get(at, variable) for at, variable in enumerate(grown.variables))
        grown = replace(grown, variables=variables, curves=())
    else:
        grown = fitted.encoding
    sums, were_dropped = old.merge(new), np.take(fitted.encoding.names()[1:], fitted.fit.dropped)
    suspects = np.isin(grown.names()[1:], were_dropped)
    settings = replace(
        settings, intercept=grown.intercept, scales=penalty_scales(grown, roles.penalty_factors)
    )
    fit = fit_from_sums(sums_of(grown, sums), settings, suspects)
    if fit is None:
        raise ValueError(
            "The features are so nearly dependent, or the fit so nearly exact, that sums alone "
            f"would lose digits: the old rows are needed. {REFIT}"
        )
    skipped = fitted.skipped + data.passes.audit.skipped
    return FittedModel(fit, grown, data.passes.count, skipped, sums=sums)


def _sums_to_add_to(fitted: FittedModel) -> Moments:
    covariance, sums = fitted.fit.covariance, fitted.loaded_sums()
    if covariance and covariance.kind != CLASSICAL:
        raise ValueError(
            f"A {covariance.kind} covariance needs the old rows' residuals at the new "
            f"estimate. {REFIT}"
        )
    if fitted.fit.absorbed:
        raise ValueError(
            f"Absorbed effects are not kept as sums that rows can be added to. {REFIT}"
        )
    if sums is None or sums.is_diagonal:
        raise ValueError(
            "This model has no sums to add rows to. NormalEquationRegression keeps them, but not "
            f"for a group, in format 1 or past {MOST_SUMS:,} columns. {REFIT}"
        )
    return sums
