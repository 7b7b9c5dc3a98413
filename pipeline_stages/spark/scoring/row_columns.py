"""Lazy columns that follow from a fit: each row's interval, its residuals and its influence."""

from collections.abc import Callable, Sequence

from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from ...model import expressions
from ...model.expressions import double
from ...model.predictor import Predictor
from ...numerics.fit import Fit
from ...numerics.inference import influence as by_row
from ...numerics.inference.covariance import Covariance
from ...numerics.inference.significance import critical_value, critical_values
from ...numerics.linalg.matrices import Array
from ...report.advice import covariance_of
from .. import sql
from ..groups.scoring import GroupReading
from ..read.columns import Schema
from . import kernels, udfs
from .margins import Reading, add_margin, add_variance
from .outputs import interval_sql
from .response import response_sql

INFLUENCE = "leverage", "studentizedResidual", "cooksDistance"


def interval(reading: Reading, margin: str, level: float, kind: str) -> tuple[str, str]:
    """SQL for both ends. They are null at a level that was not seen."""
    fit = reading.predictor.fit
    covariance = covariance_for_rows(fit, "Intervals")
    if len(fit.withheld):
        raise RuntimeError(
            "Intervals need every standard error, and this fit withholds some. See its summary."
        )
    variance = add_variance(reading, covariance.origin, covariance.shifted_root)
    noise = double(fit.dispersion if wants_prediction(fit.family.is_quadratic, kind) else 0)
    half_width = (
        f"{double(critical_value(fit.test_df, checked_level(level)))} * sqrt({variance} + {noise})"
    )
    return interval_sql(fit.family.link, margin, half_width)


def group_interval(
    reading: GroupReading, template: Fit, margin: str, level: float, kind: str
) -> tuple[str, str]:
    """As `interval`, by each group's own covariance and degrees of freedom."""
    if template.no_errors:
        covariance_of(template)  # which says why there is none
    _check_one_predictor(template, "Intervals")
    model = reading.model
    quantiles = udfs.list_udf(kernels.on_numbers(critical_values, checked_level(level)))
    (critical,) = reading.layers.add_columns([quantiles(F.array(model["testDf"]))[0]])
    noise = model["dispersion"] if wants_prediction(template.family.is_quadratic, kind) else "0D"
    (half_width,) = reading.layers.add([f"{critical} * sqrt({reading.variance()} + {noise})"])
    return interval_sql(template.family.link, margin, half_width)


def _check_one_predictor(fit: Fit, what: str) -> None:
    if len(fit.coefficients) > 1:
        raise RuntimeError(
            f"{what} need a single linear predictor, and a multinomial model has several."
        )


def wants_prediction(is_least_squares: bool, kind: str) -> bool:
    if kind == "prediction" and not is_least_squares:
        raise ValueError(
            'Only least squares has prediction intervals. Set intervalType="confidence".'
        )
    return kind == "prediction"


def checked_level(level: float) -> float:
    if level in (0, 1):
        raise ValueError("intervalLevel must lie between 0 and 1, such as 0.95.")
    return level


def covariance_for_rows(fit: Fit, what: str) -> Covariance:
    covariance = covariance_of(fit)
    _check_one_predictor(fit, what)
    if fit.absorbed:
        raise RuntimeError(
            f"{what} need the errors of the absorbed effects, which are not computed. "
            "Fit that column as a category, with C()."
        )
    return covariance


def influence(
    df: DataFrame,
    schema: Schema,
    predictor: Predictor,
    weight: str | None,
    frequencies: bool,
) -> DataFrame:
    """As R's hatvalues, rstudent and cooks.distance, which rest on the information alone."""
    fit, covariance = predictor.fit, covariance_for_rows(predictor.fit, "Leverages")
    for name in INFLUENCE:
        if name in schema:
            raise ValueError(f"Column {name!r} already exists. Drop it, or rename it.")
    if not covariance.loaded.has_information:
        raise RuntimeError(
            "This model was saved in format 1, without what leverages need. Fit it again."
        )
    reading, (margin, y, w) = _inputs(df, schema, predictor, weight)
    was_fitted = f"{expressions.is_finite(y)} AND {expressions.is_finite(w)}"
    if predictor.invalid == "skip":
        reading.layers.df = reading.layers.df.where(was_fitted)
    variance = add_variance(reading, covariance.origin, covariance.loaded.information)
    figures = fit.family, fit.deviance, fit.dispersion, fit.residual_df, fit.rank
    # A row that stands for several has the influence of one of them.
    inputs = [margin, y, "1D" if frequencies else w, f"if({was_fitted}, {variance}, NULL)"]
    return _with_columns(reading, INFLUENCE, kernels.on_numbers(by_row.measures, *figures), inputs)


def residuals(reading: Reading, y: str, w: str) -> DataFrame:
    """Each type of residual under its own name, and the `fitted` means."""
    names = [*by_row.RESIDUALS, "fitted"]
    compute = kernels.on_numbers(by_row.residuals, reading.predictor.fit.family)
    unused = [f"{y} {name}" for name in names]  # as no column of the user's is called
    frame = _with_columns(reading, unused, compute, [add_margin(reading), y, w])
    return frame.select(unused).toDF(*names)


def _inputs(
    df: DataFrame, schema: Schema, predictor: Predictor, weight: str | None
) -> tuple[Reading, list[str]]:
    """SQL for each row's predictor, label and weight."""
    response = predictor.encoding.response
    schema.check_as_fitted(response, "labelCol")
    name = schema.number(weight, "weightCol").name if weight else None
    w = predictor.encoding.weight(name) or expressions.ONE
    reading = Reading(df, schema, predictor, [response.expression, w])
    y = response_sql(reading.layers, response, "error" if predictor.invalid == "error" else "null")
    return reading, [add_margin(reading), y, reading.layers.value(w)]


def _with_columns(
    reading: Reading, names: Sequence[str], compute: Callable[..., Array], inputs: list[str]
) -> DataFrame:
    udf = udfs.list_udf(compute)
    (values,) = reading.layers.add_columns([udf(F.expr(sql.array(inputs)))])
    return reading.layers.finish(
        [F.expr(f"nanvl({values}[{at}], NULL)").alias(name) for at, name in enumerate(names)]
    )
