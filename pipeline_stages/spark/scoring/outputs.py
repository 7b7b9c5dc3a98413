"""From linear predictors to what users read: means, probabilities and classes."""

import functools

import numpy as np
from numpy.polynomial import Chebyshev, Polynomial
from scipy import special

from ...model.expressions import double
from ...numerics.families.links import IDENTITY, LOG_SHARE, Link, Power
from ...numerics.linalg.matrices import Array
from .. import sql

# SQL has no normal distribution. Its tail times exp(z^2 / 2) (|z| + TAIL_CENTRE) is so smooth in
# (|z| - TAIL_CENTRE) / (|z| + TAIL_CENTRE) that a polynomial gives it to 13 digits.
TAIL_CENTRE, TAIL_DEGREE = 5.0, 20


def mean_sql(link: Link, eta: str) -> str:
    """SQL that every engine reads alike."""
    if isinstance(link, Power):
        named = {0: f"EXP({eta})", 1: eta, -1: f"1 / NULLIF({eta}, 0)"}
        return named.get(link.power, f"POWER({eta}, {double(1 / (link.power or 1))})")  # type: ignore[call-overload,no-any-return]
    if link.name == "log":  # of a probability
        return f"EXP({eta})"
    if link.name == "logit":
        return f"1 / (1 + EXP(-{eta}))"
    if link.name == "cloglog":  # 1 - exp(-h), in a form that keeps its digits where h is tiny
        half = f"TANH(EXP({eta}) / 2)"
        return f"2 * {half} / (1 + {half})"
    if link.name != "probit":
        raise NotImplementedError(f"The {link.name} link has no SQL.")
    step, centre = f"(ABS({eta}) + {double(TAIL_CENTRE)})", double(2 * TAIL_CENTRE)
    series = functools.reduce(
        lambda inner, c: f"({double(c)} + (1 - {centre} / {step}) * {inner})",
        _tail_series()[::-1],
        "0",
    )
    side = f"CASE WHEN {eta} > 0 THEN 1 ELSE 0 END"
    return f"ABS({side} - EXP(-{eta} * {eta} / 2) * {series} / {step})"


def interval_sql(link: Link, eta: str, half_width: str) -> tuple[str, str]:
    """The means at both ends of an interval of the predictor, the lower one first."""
    low, high = f"({eta} - {half_width})", f"({eta} + {half_width})"
    if link == LOG_SHARE:
        high = f"if({high} > 0, 0D, {high})"
    if not isinstance(link, Power) or link.is_logarithmic or link == IDENTITY:
        return mean_sql(link, low), mean_sql(link, high)
    # An interval that reaches past zero ends at the edge of the link's domain.
    low = f"if({eta} > 0 AND {low} <= 0, 0D, {low})"
    high = f"if({eta} < 0 AND {high} >= 0, -0D, {high})"
    ends = [f"power({end}, {double(1 / link.power)})" for end in (low, high)]
    return f"least({ends[0]}, {ends[1]})", f"greatest({ends[0]}, {ends[1]})"


def class_sql(
    margin: str, classes: Array, boosts: Array, multinomial: bool
) -> tuple[str, str, str]:
    """Arrays of the raw predictions and of the probabilities, and the predicted class.

    `margin` has the predictors of `classes`. `boosts`, one for every class, are added to them
    before the largest is chosen.
    """
    if not multinomial:
        raw, probability = (
            f"array(-{margin}, {margin})",
            f"array(1 / (1 + exp({margin})), 1 / (1 + exp(-{margin})))",
        )
        return raw, probability, f"double({margin} > {sql.number(boosts[0] - boosts[1])})"
    places = np.full(len(boosts), -1)
    places[classes] = np.arange(len(classes))
    raw = margin
    if len(classes) < len(boosts):
        absent = sql.number(-np.inf)
        raw = (
            f"transform({sql.numbers(places.tolist(), 'int')}, at -> coalesce(get({margin}, "
            f"at), {absent}))"
        )
    odds = _given(f"array_max({margin})", "most", f"transform({raw}, m -> exp(m - most))")
    shares = _given(
        "aggregate(odds, 0D, (a, b) -> a + b)", "total", "transform(odds, o -> o / total)"
    )
    boosted = margin
    if boosts.any():
        own = sql.array(map(sql.number, boosts[classes]))
        boosted = f"zip_with({margin}, {own}, (m, boost) -> m + boost)"
    winner = f"int(array_position({boosted}, array_max({boosted}))) - 1"
    return (
        raw,
        _given(odds, "odds", shares),
        f"double(get({sql.numbers(classes.tolist(), 'int')}, {winner}))",
    )


def winner_sql(margins: list[str], classes: Array, boosts: Array) -> str:
    """The predicted class, in SQL that every engine reads alike."""
    if np.isinf(boosts[classes]).any():  # a threshold of zero always wins
        boosts = np.where(np.isinf(boosts), 1e300, boosts)
    own = ", ".join(
        f"{margin} + {double(boosts[k])}" for margin, k in zip(margins, classes, strict=True)
    )
    cases = " ".join(f"WHEN {at + 1} THEN {double(k)}" for at, k in enumerate(classes))
    first = (
        f"CASE WHEN {margins[0]} IS NOT NULL THEN ARRAY_POSITION(ARRAY({own}), GREATEST({own})) END"
    )
    return f"CASE {first} {cases} END"


def _given(value: str, name: str, body: str) -> str:
    """`body`, with `name` standing for `value`, which is computed once."""
    return f"transform(array({value}), {name} -> {body})[0]"


@functools.cache
def _tail_series() -> Array:
    def scaled_tail(t: Array) -> Array:
        z = TAIL_CENTRE * (1 + t) / (1 - t)
        return np.asarray(special.erfcx(z / np.sqrt(2)) / 2 * (z + TAIL_CENTRE))

    return np.asarray(Chebyshev.interpolate(scaled_tail, TAIL_DEGREE).convert(kind=Polynomial).coef)
