"""What must hold for any data: a fit depends on the rows, and on nothing about how they lie."""

from fractions import Fraction

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from support import (
    WIDE,
    descend,
    errors,
    least_squares,
    local,
    newton_fit,
    problem,
)

from pipeline_stages.numerics.families.census import Census
from pipeline_stages.numerics.inference.tallies import MAX_POINTS, Histogram
from pipeline_stages.numerics.linalg.extended import SplitMatrix, times

ROWS = 300
seeds = st.integers(0, 10**6)
cuts = st.lists(st.integers(0, ROWS), max_size=6).map(sorted)


FITS = {  # the fit, its classes, and how near two runs must be
    "least squares": (least_squares, 0, 1e-9),
    "lasso": (lambda data: least_squares(data, reg_param=0.05, elastic_net=0.7), 0, 1e-9),
    "binomial": (newton_fit, 2, 1e-6),
    "multinomial": (lambda data: newton_fit(data, multinomial=True), 3, 1e-6),
    "linear descent": (lambda data: descend(data, widest=WIDE), 0, 1e-4),
    "logistic descent": (lambda data: descend(data, 2), 2, 1e-4),
}


@pytest.mark.parametrize("name", FITS)
@given(seed=seeds, at=cuts, as_sparse=st.booleans(), by_label=st.booleans())
def test_fit_does_not_depend_on_partitions_order_or_storage(name, seed, at, as_sparse, by_label):
    fit, classes, tolerance = FITS[name]
    x, y = problem(ROWS, 3, classes, seed)
    random = np.random.default_rng(seed)
    x[random.random(x.shape) < 0.5] = 0
    w = random.uniform(0.2, 3, ROWS)
    order = np.argsort(y) if by_label else random.permutation(ROWS)
    moved = fit(local(x[order], y[order], w[order], blocks=at, as_sparse=as_sparse))
    whole = fit(local(x, y, w, blocks=1))
    assert moved.converged
    assert_allclose(moved.coefficients, whole.coefficients, atol=10 * tolerance)
    assert moved.deviance == pytest.approx(whole.deviance, rel=tolerance)
    if whole.covariance is not None:
        assert_allclose(errors(moved), errors(whole), rtol=tolerance)


@pytest.mark.parametrize("name", FITS)
@given(
    seed=seeds,
    shifts=st.lists(st.sampled_from([0, -40, 2**30, 2**40]), min_size=3, max_size=3),
    powers=st.lists(st.integers(-40, 40), min_size=3, max_size=3),
    as_sparse=st.booleans(),
)
def test_slopes_follow_shifts_and_scales_of_the_features(name, seed, shifts, powers, as_sparse):
    fit, classes, tolerance = FITS[name]
    x, y = problem(ROWS, 3, classes, seed)
    x, scales = np.round(x * 1024) / 64, 2.0 ** np.array(powers)  # so that moving it is exact
    moved = fit(local((x + shifts) * scales, y, as_sparse=as_sparse))
    expected = fit(local(x, y)).coefficients[:, 1:]
    assert_allclose(moved.coefficients[:, 1:] * scales, expected, atol=tolerance)


@pytest.mark.parametrize("name", ["least squares", "binomial", "multinomial", "logistic descent"])
def test_weight_of_three_gives_the_coefficients_of_three_copies(name):
    fit, classes, tolerance = FITS[name]
    x, y = problem(ROWS, 3, classes)
    w = np.arange(ROWS) % 3 + 1
    copies = fit(local(x.repeat(w, axis=0), y.repeat(w)))
    assert_allclose(fit(local(x, y, 1.0 * w)).coefficients, copies.coefficients, atol=tolerance)


@given(seed=seeds, at=st.lists(st.integers(1, ROWS - 1), min_size=2, max_size=2, unique=True))
def test_merging_is_associative_and_gives_numpys_moments(seed, at):
    x, y = problem(ROWS, 3, 3, seed)
    w = np.random.default_rng(seed).lognormal(0, 2, ROWS)
    a, b, c = map(Census.of_classes, local(x, y, w, blocks=sorted(at)).blocks)
    columns = np.column_stack([x, y])
    mean = np.average(columns, 0, w)
    for merged in (a.merge(b).merge(c), a.merge(b.merge(c)), c.merge(a).merge(b)):
        moments = merged.moments
        assert_allclose(moments.mean, mean, atol=1e-12)
        assert_allclose(
            moments.scatter / w.sum(), np.cov(columns.T, aweights=w, ddof=0), atol=1e-10
        )
        assert_allclose(
            moments.squares(True) / moments.sample_divisor(False),
            np.cov(columns.T, aweights=w).diagonal(),
        )
        sums = [(w * (y == k)) @ (x - mean[:-1]) for k in merged.classes]
        assert_allclose(merged.sums, sums, atol=1e-8)


@given(seed=seeds)
def test_extended_products_keep_more_than_65_bits(seed):
    random, exact = np.random.default_rng(seed), np.vectorize(Fraction, otypes=[object])
    scales = 10.0 ** random.integers(-9, 9, 5)
    x, b = random.normal(size=(6, 5)) * scales, random.normal(size=(5, 1)) / scales[:, None]
    high, low = SplitMatrix(x).times(b)
    assert abs(exact(high) + exact(low) - exact(x) @ exact(b)).max() < 2**-68
    w = random.random((6, 1))
    assert (
        abs(sum(map(exact, times(w, (high, low)))) - exact(w) * (exact(x) @ exact(b))).max()
        < 2**-66
    )


def test_a_thinned_histogram_is_exact_at_the_thresholds_it_keeps():
    random = np.random.default_rng(0)
    scores, sums = np.append(random.beta(0.3, 2, 30_000), [0, 1]), random.random((3, 30_002))
    merged = Histogram.of(scores[:500], sums[:, :500]).merge(
        Histogram.of(scores[500:], sums[:, 500:])
    )
    assert MAX_POINTS / 4 < len(merged.thresholds) <= MAX_POINTS
    for at in (0, 17, 900, -1):
        above = sums[:, scores >= merged.thresholds[at]].sum(axis=1)
        assert_allclose(merged.sums[:, at:].sum(axis=1), above)
