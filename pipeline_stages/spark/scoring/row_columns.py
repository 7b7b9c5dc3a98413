"""Lazy columns that follow from a fit and its labels: each row's residuals and its influence."""

from collections.abc import Callable, Sequence

from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from ...model.expressions import ONE
from ...model.predictor import Predictor
from ...numerics.inference import influence as by_row
from ...numerics.linalg.matrices import Array
from ...report.advice import covariance_for_rows
from ..read.columns import Schema
from ..sql import Sql, is_finite, sql
from . import kernels
from .reading import Reading

INFLUENCE = "leverage", "studentizedResidual", "cooksDistance"


def influence(
    df: DataFrame, schema: Schema, predictor: Predictor, weight: str | None, frequencies: bool
) -> DataFrame:
    """As R's hatvalues, rstudent and cooks.distance, which rest on the information alone."""
    fit, encoding = predictor.fit, predictor.encoding
    covariance = covariance_for_rows(fit, "Leverages")
    for name in filter(schema.__contains__, INFLUENCE):
        raise ValueError(f"Column {name!r} already exists. Drop it, or rename it.")
    if not covariance.loaded.has_information:
        raise RuntimeError(
            "This model was saved in format 1, without what leverages need. Fit it again."
        )
    schema.check_as_fitted(encoding.response, "labelCol")
    weights = encoding.weight(schema.number(weight, "weightCol").name if weight else None) or ONE
    reading = Reading(df, schema, predictor, [encoding.response.expression, weights])
    layers, unseen = reading.layers, "error" if predictor.invalid == "error" else "null"
    y = layers.response(encoding.response, unseen)
    w = layers.value(weights)
    margin = reading.add_margin()
    was_fitted = sql(t"{is_finite(y)} AND {is_finite(w)}")
    if predictor.invalid == "skip":
        layers.df = layers.df.where(was_fitted)
    variance = reading.add_variance(covariance.origin, covariance.loaded.information)
    figures = fit.family, fit.deviance, fit.dispersion, fit.residual_df, fit.rank
    # A row that stands for several has the influence of one of them.
    inputs = [
        margin,
        y,
        Sql("1D") if frequencies else w,
        sql(t"if({was_fitted}, {variance}, NULL)"),
    ]
    return _with_columns(reading, INFLUENCE, kernels.on_numbers(by_row.measures, *figures), inputs)


def residuals(reading: Reading, y: Sql, w: Sql) -> DataFrame:
    """Each type of residual under its own name, and the `fitted` means."""
    names = [*by_row.RESIDUALS, "fitted"]
    compute = kernels.on_numbers(by_row.residuals, reading.predictor.fit.family)
    unused = [f"{y} {name}" for name in names]  # as no column of the user's is called
    frame = _with_columns(reading, unused, compute, [reading.add_margin(), y, w])
    return frame.select(unused).toDF(*names)


def _with_columns(
    reading: Reading, names: Sequence[str], compute: Callable[..., Array], inputs: list[Sql]
) -> DataFrame:
    values = reading.layers.add_computed(compute, [sql(t"array({inputs})")])
    columns = (F.expr(sql(t"nanvl({values}[{at}], NULL)")).alias(n) for at, n in enumerate(names))
    return reading.layers.finish([*columns])
