import numpy as np
import pytest
import statsmodels.api as sm
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from support import (
    covariance_of,
    errors,
    exact_least_squares,
    least_squares,
    local,
    problem,
    with_ones,
)

from pipeline_stages.numerics.fit import Settings
from pipeline_stages.numerics.linalg.moments import Moments
from pipeline_stages.numerics.rows import DataError
from pipeline_stages.numerics.solvers.cross_validation import LeastSquaresSearch
from pipeline_stages.numerics.solvers.folds import Folding
from pipeline_stages.numerics.solvers.least_squares import fit_from_sums


def hard_problem(name):
    random = np.random.default_rng(1)
    noise, t = random.normal(size=60), np.linspace(0, 1, 60)
    powers = {
        "years": (1990 + 30 * t, 4),
        "degree 9": (-9 + 6 * t, 9),
        "huge residual": (20 * t, 5),
    }
    if name in powers:
        base, degree = powers[name]
        x = base[:, None] ** np.arange(1, degree + 1)
        if name != "huge residual":
            return x, np.sin(7 * t) + 0.01 * noise
        basis = np.linalg.qr(with_ones(x))[0]
        return x, 1 + x.sum(axis=1) + 1e7 * (noise - basis @ (basis.T @ noise))
    a, b = random.normal(size=(2, 60))
    x = {
        "epoch seconds": [1.7e9 + 100 * a, b],
        "near 1e12": [1e12 + a, b],
        "near twins": [a, a + 1e-10 * b],
        "near sum": [a, b, a + b + 1e-7 * random.normal(size=60)],
        "scales": [1e-90 * a, 1e90 * b],
    }[name]
    return np.column_stack(x), 2 * a - b + noise


HARD = [
    "years",
    "degree 9",
    "huge residual",
    "epoch seconds",
    "near 1e12",
    "near twins",
    "near sum",
    "scales",
]


@pytest.mark.parametrize("name", HARD)
@pytest.mark.parametrize(("blocks", "as_sparse"), [(1, False), (3, False), (7, True)])
def test_hard_problems_match_exact_arithmetic(name, blocks, as_sparse):
    x, y = hard_problem(name)
    coefficients, standard_errors, squares = exact_least_squares(x, y)
    fit = least_squares(local(x, y, blocks=blocks, as_sparse=as_sparse))
    assert not len(fit.dropped)
    assert_allclose(fit.estimates, coefficients, rtol=1e-10)
    assert_allclose(errors(fit), standard_errors, rtol=1e-9)
    assert fit.deviance == pytest.approx(squares, rel=1e-9)


@given(seed=st.integers(0, 10**6), digits=st.integers(0, 10), noise=st.integers(-8, 2))
def test_any_conditioning_keeps_nine_digits(seed, digits, noise):
    random = np.random.default_rng(seed)
    turn = np.linalg.qr(random.normal(size=(4, 4)))[0]
    x = random.normal(size=(25, 4)) * np.logspace(0, -digits, 4) @ turn
    y = 1 + x @ random.uniform(1, 2, 4) + 10.0**noise * random.normal(size=25)
    coefficients, standard_errors, _ = exact_least_squares(x, y)
    fit = least_squares(local(x, y))
    assert_allclose(fit.estimates, coefficients, rtol=1e-9)
    assert_allclose(errors(fit), standard_errors, rtol=1e-8)


def test_weights_are_refined_like_copies_of_rows():
    x, y = hard_problem("huge residual")
    w = np.arange(60) % 3 + 1
    exact = exact_least_squares(x.repeat(w, axis=0), y.repeat(w))[0]
    assert_allclose(least_squares(local(x, y, 1.0 * w)).estimates, exact, rtol=1e-10)


@pytest.mark.parametrize("offset", [0, 1.7e9])
def test_well_conditioned_data_take_one_pass(offset):
    x, y = problem(20_000, 60)
    data = local(x + offset * (np.arange(60) == 59), y)
    least_squares(data)
    assert data.passes == 1


@pytest.mark.parametrize("as_sparse", [False, True])
def test_the_later_of_dependent_columns_goes_and_the_rest_keep_their_inference(as_sparse):
    x, y = problem()
    dummies = np.eye(3)[np.arange(400) % 3]
    columns = [
        x[:, 0],
        np.full(400, 0.1),
        *dummies.T,
        0 * y,
        x[:, 1],
        0.3 * x[:, 0] - x[:, 1] / 7,
        x[:, 2],
    ]
    full = np.column_stack(columns)
    fit = least_squares(local(full, y, as_sparse=as_sparse))
    assert fit.dropped.tolist() == [1, 4, 5, 7]
    expected = sm.OLS(y, with_ones(np.delete(full, fit.dropped, axis=1))).fit()
    assert not fit.estimates[1 + fit.dropped].any()
    assert_allclose(np.delete(fit.estimates, 1 + fit.dropped), expected.params, rtol=1e-10)
    assert_allclose(np.delete(errors(fit), 1 + fit.dropped), expected.bse, rtol=1e-10)
    assert fit.rank == 6


def test_a_duration_after_its_start_and_end_is_dropped():
    random = np.random.default_rng(0)
    start, duration = 1.7e9 + random.integers(0, 10**8, 80), 1.0 * random.integers(1, 99, 80)
    last = duration + 1e-3 * random.normal(size=80)
    x, y = np.column_stack([start, start + duration, duration, last]), last + random.normal(size=80)
    fit = least_squares(local(x, y))
    assert fit.dropped.tolist() == [2]
    assert_allclose(
        fit.estimates, np.insert(exact_least_squares(x[:, [0, 1, 3]], y)[0], 3, 0), 1e-9
    )


def test_without_an_intercept_a_constant_column_is_a_feature():
    x, y = problem()
    fit = least_squares(local(with_ones(x), y), intercept=False)
    expected = sm.OLS(y, with_ones(x)).fit()
    assert_allclose(fit.estimates, [0, *expected.params], rtol=1e-10)
    assert_allclose(errors(fit)[1:], expected.bse, rtol=1e-10)


def test_a_constant_label_and_an_exact_fit_leave_no_residual():
    x = np.round(problem()[0] * 100)
    constant = least_squares(local(x, np.full(400, 0.1)))
    assert (constant.estimates.tolist(), constant.deviance) == ([0.1, 0, 0, 0, 0], 0)
    exact = least_squares(local(x, 5 + x @ [1, -2, 0, 3]))
    assert_allclose(exact.estimates, [5, 1, -2, 0, 3], atol=1e-14)
    assert exact.deviance < 1e-25


def test_more_features_than_rows_keeps_the_first_and_fits_exactly():
    x, y = problem(20, 70)
    fit = least_squares(local(x, y))
    assert fit.dropped.tolist() == list(range(19, 70))
    assert_allclose(with_ones(x) @ fit.estimates, y, atol=1e-9)


def test_values_too_large_to_square_are_refused():
    x, y = problem()
    with pytest.raises(DataError, match="Rescale"):
        least_squares(local(x * 1e160, y))


@pytest.mark.parametrize("covariance", ["classical", "robust", "clustered"])
@pytest.mark.parametrize(("blocks", "as_sparse"), [(1, False), (150, False), (5, True)])
def test_weighted_covariances_match_statsmodels(covariance, blocks, as_sparse):
    x, y = problem()
    random = np.random.default_rng(0)
    w, groups = random.uniform(0.1, 4, 400), np.sort(random.integers(0, 30, 400))
    kind = {"classical": "nonrobust", "robust": "HC1", "clustered": "cluster"}[covariance]
    group = groups if covariance == "clustered" else None
    options = {} if group is None else {"cov_kwds": {"groups": groups}}
    expected = sm.WLS(y, with_ones(x), w).fit(cov_type=kind, **options)
    fit = least_squares(local(x, y, w, group, blocks, as_sparse), covariance=covariance)
    assert_allclose(covariance_of(fit), expected.cov_params(), rtol=1e-9)


def test_robust_errors_of_a_hard_design_equal_those_of_an_easy_one_with_the_same_span():
    t = np.arange(-15.0, 16).repeat(3)
    y = np.cos(t / 5) + np.random.default_rng(0).normal(size=len(t)) * (20 + t) / 100
    hard = least_squares(local((t[:, None] + 2000) ** [1, 2, 3, 4], y), covariance="robust")
    easy = sm.OLS(y, t[:, None] ** np.arange(5)).fit(cov_type="HC1")
    assert errors(hard)[-1] == pytest.approx(easy.bse[-1], rel=1e-8)


@given(
    seed=st.integers(0, 10**6),
    rows=st.sampled_from([12, 200]),
    reg=st.sampled_from([1e-4, 0.02, 0.5]),
    mix=st.sampled_from([0, 0.5, 1]),
    intercept=st.booleans(),
    standardization=st.booleans(),
)
def test_penalised_fits_meet_the_conditions_of_a_minimum(
    seed, rows, reg, mix, intercept, standardization
):
    x, y = problem(rows, 50, seed=seed)
    x[:, 7] = x[:, 3]
    settings = {"intercept": intercept, "standardization": standardization}
    fit = least_squares(local(x, y), reg_param=reg, elastic_net=mix, **settings)
    b, scale = fit.estimates[1:], x.std(axis=0) if standardization else np.ones(50)
    residual = y - with_ones(x) @ fit.estimates
    pull = (x.T @ residual / rows - reg * (1 - mix) / y.std() * scale**2 * b) / scale
    assert fit.converged
    assert_allclose(pull[b != 0], reg * mix * np.sign(b[b != 0]), atol=1e-8)
    assert (np.abs(pull[b == 0]) <= reg * mix + 1e-8).all()
    assert fit.deviance == pytest.approx(residual @ residual, abs=1e-8)


@pytest.mark.parametrize("name", ["years", "near 1e12"])
@pytest.mark.parametrize("intercept", [True, False])
def test_cross_validation_equals_refitting_each_fold(name, intercept):
    x, y = hard_problem(name) if intercept else problem(60)
    folds = np.arange(60) % 3
    grid = [Settings(intercept, reg, mix) for reg, mix in [(0.3, 0.5), (0, 0), (0.01, 1)]]
    folding = Folding(local(x, y, fold=folds), 3, seed=0)
    trials = LeastSquaresSearch.of(folding).run(grid)
    for row, settings in enumerate(grid):
        for fold in range(3):
            out = folds == fold
            b = least_squares(local(x[~out], y[~out]), **vars(settings)).estimates
            centred = (x[out] - x[0]) @ b[1:] + (y[~out] - (x[~out] - x[0]) @ b[1:]).mean()
            residual = y[out] - (centred if intercept else x[out] @ b[1:])
            assert trials[row].scores[fold] == pytest.approx(
                np.sqrt(np.mean(residual**2)), rel=1e-6
            )


def test_a_penalised_fit_through_the_origin_keeps_its_residual_far_from_zero():
    x, y = 1e9 + np.random.default_rng(0).normal(size=(2, 200))
    fit = least_squares(local(x[:, None], y), intercept=False, reg_param=1e-9)
    assert fit.deviance == pytest.approx(np.sum((y - x * fit.estimates[1]) ** 2), rel=1e-6)


@pytest.mark.parametrize("covariance", ["classical", "robust"])
def test_no_spare_rows_give_no_standard_errors(covariance):
    assert np.isnan(errors(least_squares(local(*problem(2, 1)), covariance=covariance))).all()


@pytest.mark.parametrize("name", ["Longley", "Wampler1", "Wampler2"])
def test_nists_reference_sets_keep_eleven_digits(name):
    """NIST's certified values.

    Wampler's data follow from a formula, and statsmodels has Longley's.
    """
    x = np.arange(21.0)[:, None] ** np.arange(1, 6)
    certified = 10.0 ** -np.arange(6) if name == "Wampler2" else np.ones(6)
    y = np.round(with_ones(x) @ certified, 5)
    if name == "Longley":
        data = sm.datasets.longley.load_pandas()
        x, y = data.exog.to_numpy(float), data.endog.to_numpy(float)
        certified = [-3482258.63459582, 15.0618722713733, -0.0358191792925910, -2.02022980381683]
        certified += [-1.03322686717359, -0.0511041056535807, 1829.15146461355]
    assert_allclose(least_squares(local(x, y)).estimates, certified, rtol=1e-11)


def test_365_updates_at_epoch_seconds_equal_one_fit():
    random = np.random.default_rng(0)
    x = np.column_stack([1.7e9 + 864.0 * np.arange(36_500), random.normal(size=36_500)])
    y, w = x[:, 1] + x[:, 0] * 1e-7 + random.normal(size=36_500), random.uniform(1, 2, 36_500)
    sums = local(x, y, w, blocks=365).reduce(Moments.of, Moments.merge)
    fit = fit_from_sums(sums, Settings(), np.zeros(2, bool))
    expected = sm.WLS(y, with_ones(x - [1.7e9, 0]), w).fit()
    assert_allclose(
        [fit.estimates[1:], fit.errors[1:]], [expected.params[1:], expected.bse[1:]], rtol=1e-9
    )
