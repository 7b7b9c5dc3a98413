"""From linear predictors to what users read: means, intervals, probabilities and classes."""

import math

import numpy as np

from ...model.predictor import Predictor
from ...model.sql.spark import SPARK
from ...model.sql.writer import mean_of, written
from ...numerics.families.links import IDENTITY, Power
from ..sql import Sql, literal, sql
from .reading import Reading


def mean(reading: Reading, eta: Sql) -> Sql:
    return reading.layers.value(mean_of(reading.predictor.fit.family.link, written(eta)))


def interval(reading: Reading, eta: Sql, level: float, kind: str) -> tuple[Sql, Sql]:
    """The means at both ends of an interval of the predictor, the lower one first."""
    family = reading.predictor.fit.family
    if level in (0, 1):
        raise ValueError("intervalLevel must lie between 0 and 1, such as 0.95.")
    variance, critical, dispersion = reading.uncertainty(level)
    if kind == "prediction" and not family.is_quadratic:
        raise ValueError(
            'Only least squares has prediction intervals. Set intervalType="confidence".'
        )
    noise = dispersion if kind == "prediction" else 0.0
    (half_width,) = reading.layers.add([sql(t"{critical} * sqrt({variance} + {noise})")])
    low, high, link = sql(t"({eta} - {half_width})"), sql(t"({eta} + {half_width})"), family.link
    if math.isfinite(most := family.predictor_range[1]):
        high = sql(t"if({high} > {most}, {most}, {high})")
    if not isinstance(link, Power) or link.is_logarithmic or link == IDENTITY:
        return mean(reading, low), mean(reading, high)
    # An interval that reaches past zero ends at the edge of the link's domain.
    low = sql(t"if({eta} > 0 AND {low} <= 0, 0D, {low})")
    high = sql(t"if({eta} < 0 AND {high} >= 0, -0D, {high})")
    ends = [sql(t"power({end}, {1 / link.power})") for end in (low, high)]
    return sql(t"least({ends})"), sql(t"greatest({ends})")


def classified(predictor: Predictor, margin: Sql) -> tuple[Sql, Sql, Sql]:
    """Arrays of the raw predictions and of the probabilities, and the predicted class."""
    classes, boosts = predictor.fit.classes, predictor.boosts
    if len(predictor.coefficients) == 1:
        shares = sql(t"array(1 / (1 + exp({margin})), 1 / (1 + exp(-{margin})))")
        winner = sql(t"double({margin} > {boosts[0] - boosts[1]})")
        return sql(t"array(-{margin}, {margin})"), shares, winner
    raw = boosted = margin
    if len(classes) < len(boosts):  # a class that never occurs has log-odds of minus infinity
        places = np.full(len(boosts), -1)
        places[classes] = np.arange(len(classes))
        raw = sql(t"transform({literal(places)}, at -> coalesce(get({margin}, at), {-math.inf}))")
    if boosts.any():
        boosted = sql(t"zip_with({margin}, array({boosts[classes]}), (m, boost) -> m + boost)")

    def normalised(odds: Sql) -> Sql:
        summed = sql(t"aggregate({odds}, 0D, (a, b) -> a + b)")
        return sql(t"transform(array({summed}), total -> transform({odds}, o -> o / total))[0]")

    most = sql(t"array_max({margin})")
    odds = SPARK.let(most, lambda most: sql(t"transform({raw}, m -> exp(m - {most}))"))
    place = sql(t"int(array_position({boosted}, array_max({boosted}))) - 1")
    return raw, SPARK.let(odds, normalised), sql(t"double(get({literal(classes)}, {place}))")
