"""The summaries that knots, bins and polynomials are learnt from."""

import functools

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

from pipeline_stages.numerics.linalg.histogram import MOST_BUCKETS, Histogram
from pipeline_stages.numerics.linalg.quadrature import Quadrature

SHARES = np.arange(1, 20) / 20


def histogram(x, parts):
    each = (Histogram.of(part, np.ones(len(part))) for part in np.array_split(x, parts))
    return functools.reduce(Histogram.merge, each)


@given(
    st.lists(st.floats(-1e300, 1e300) | st.integers(-2, 2).map(float), min_size=1),
    st.integers(1, 5),
)
def test_quantiles_of_few_values_are_type_7(values, parts):
    x = np.array(values)
    found = histogram(x, parts).quantiles(SHARES)
    assert_allclose(found, np.quantile(x, SHARES), atol=1e-13 * np.abs(x).max())


def test_it_is_exact_up_to_its_limit():
    x = np.random.default_rng(0).normal(size=MOST_BUCKETS)
    assert_array_equal(histogram(np.tile(x, 2), 3).low, np.sort(x))


@pytest.mark.parametrize("draw", ["normal", "standard_cauchy", "lognormal"])
def test_many_values_take_bounded_room_and_give_the_same_bits_in_any_order(draw):
    x = getattr(np.random.default_rng(0), draw)(size=500_000)
    whole, parts = histogram(x, 1), histogram(np.sort(x)[::-1], 11)
    assert len(whole.low) <= MOST_BUCKETS
    assert_array_equal(whole.quantiles(SHARES), parts.quantiles(SHARES))
    assert_allclose(
        np.searchsorted(np.sort(x), whole.quantiles(SHARES)) / len(x), SHARES, atol=1e-3
    )
    assert not len(whole.crowded(SHARES))


@given(seed=st.integers(0, 99), size=st.integers(2, 8), parts=st.integers(1, 40))
def test_a_merged_gauss_rule_has_the_moments_of_all_rows(seed, size, parts):
    random = np.random.default_rng(seed)
    x, w = np.sort(random.gamma(2, size=200).round(1)), random.uniform(0.5, 2, 200)
    pairs = zip(np.array_split(x + 1e4, parts), np.array_split(w, parts), strict=True)
    rule = functools.reduce(Quadrature.merge, (Quadrature.of(*pair, size) for pair in pairs))
    assert len(rule.nodes) == size
    powers = np.arange(2 * size)[:, None]
    assert_allclose((rule.nodes - 1e4) ** powers @ rule.weights, x**powers @ w, rtol=1e-8)
