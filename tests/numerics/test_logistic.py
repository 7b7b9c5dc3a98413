import numpy as np
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose
from scipy import optimize, special
from support import (
    covariance_of,
    errors,
    local,
    newton_fit,
    problem,
    with_ones,
)

from pipeline_stages.numerics.families.classes import Classes
from pipeline_stages.numerics.fit import Settings, Status
from pipeline_stages.numerics.rows import DataError, FeatureError
from pipeline_stages.numerics.solvers import divide_and_conquer
from pipeline_stages.numerics.solvers.block_fits import BlockFits
from pipeline_stages.numerics.solvers.expansion import Expansion
from pipeline_stages.numerics.solvers.problem import Problem


def reference(x, y, **options):
    return sm.Logit(y, with_ones(x)).fit(disp=0, tol=1e-13, maxiter=200, **options)


def assert_is_the_mle(fit, expected):
    assert fit.converged and not len(fit.separated)
    assert np.abs((fit.estimates - expected.params) / expected.bse).max() < 1e-3
    assert_allclose(errors(fit), expected.bse, rtol=1e-3)
    assert fit.deviance / 2 == pytest.approx(-expected.llf, abs=1e-4)


@pytest.mark.parametrize("signal", [0.5, 3])
@pytest.mark.parametrize(
    ("by_label", "blocks", "most"), [(False, 4, 3), (False, 32, 3), (True, 7, 8)]
)
def test_passes_are_few_however_the_rows_lie(signal, by_label, blocks, most):
    x, y = problem(9000, 8, 2, signal=signal)
    order = np.argsort(y) if by_label else np.arange(9000)
    data = local(x[order], y[order], blocks=blocks)
    assert_is_the_mle(newton_fit(data), reference(x, y))
    assert data.passes <= most


@pytest.mark.parametrize("blocks", [100, 400])
def test_categories_too_rare_for_the_blocks_cost_no_more_passes(blocks):
    random = np.random.default_rng(0)
    x = np.column_stack(
        [random.normal(size=(20_000, 4)), random.random((20_000, 2)) < [0.02, 0.005]]
    )
    y = 1.0 * (random.random(20_000) < special.expit(x @ [0.5, -0.5, 0.2, 0, 0.5, -0.5] - 0.5))
    data = local(x, y, blocks=blocks)
    assert_is_the_mle(newton_fit(data), reference(x, y))
    assert data.passes <= 3


@pytest.mark.parametrize(
    "case", ["rare events", "local category", "tiny blocks", "strong", "outlier"]
)
def test_awkward_data_still_give_the_mle(case):
    x, y = problem(20_000, 3, 2)
    random, blocks = np.random.default_rng(0), 8
    if case == "rare events":
        y = 1.0 * np.isin(np.arange(20_000), random.choice(np.flatnonzero(y), 40, replace=False))
    elif case == "local category":
        x[:, 0] = np.arange(20_000) < 25
    elif case == "tiny blocks":
        blocks = [1, 2, 4, 9, 30]
    elif case == "strong":  # all but one of 2,000 rows: large, and finite
        x[:, 0], y[:2000] = np.arange(20_000) < 2000, np.arange(2000) > 0
    else:
        slope = reference(x, y).params[1]
        x[0, 0], y[0] = 1e7 * np.sign(slope), 1
    kept = slice(int(case == "outlier"), None)  # a row predicted with certainty adds nothing
    assert_is_the_mle(newton_fit(local(x, y, blocks=blocks)), reference(x[kept], y[kept]))


def test_the_textbook_estimator_is_the_mean_of_the_blocks():
    x, y = problem(1200, 3, 2)
    x[:, 1] += 100
    fits = [reference(x[rows], y[rows]) for rows in np.split(np.arange(1200), 4)]
    data = local(x, y, blocks=4)
    average = newton_fit(data, combine="average", max_iter=0)
    assert data.passes == 1
    assert_allclose(average.estimates, np.mean([fit.params for fit in fits], axis=0), rtol=1e-8)
    assert_allclose(covariance_of(average), sum(fit.cov_params() for fit in fits) / 16, 1e-7)

    information = [np.linalg.inv(fit.cov_params()) for fit in fits]
    target = sum(h @ fit.params for h, fit in zip(information, fits, strict=True))
    weighted = newton_fit(data, max_iter=0)
    assert_allclose(weighted.estimates, np.linalg.solve(sum(information), target), rtol=1e-7)
    assert_allclose(covariance_of(weighted), np.linalg.inv(sum(information)), rtol=1e-6)


def test_the_average_names_a_block_without_an_estimate_and_the_weighted_one_does_not_mind():
    x, y = problem(4000, 3, 2)
    x[1000:2000, 0] = 0
    with pytest.raises(DataError, match=r"Block 1 .*constant.*weighted"):
        newton_fit(local(x, y, blocks=4), combine="average", max_iter=0)
    expected = reference(x, y)
    weighted = newton_fit(local(x, y, blocks=4), max_iter=0)
    assert np.abs((weighted.estimates - expected.params) / expected.bse).max() < 0.5


def test_blocks_that_lack_the_first_class_still_inform_the_others():
    x, y = problem(9000, 2, 3)
    kept = (y > 0) | (np.arange(9000) >= 3000)
    x, y = x[kept], y[kept]
    cut = len(y) - 6000
    both = newton_fit(local(x, y, blocks=[cut]), multinomial=True, max_iter=0)
    whole = sm.MNLogit(y[cut:], with_ones(x[cut:])).fit(disp=0)
    part = reference(x[:cut], y[:cut] - 1)
    contrast, information = np.kron([-1, 1], np.eye(3)), np.linalg.inv(whole.cov_params())
    extra = contrast.T @ np.linalg.inv(part.cov_params())
    target = information @ whole.params.T.ravel() + extra @ part.params
    assert_allclose(both.estimates, np.linalg.solve(information + extra @ contrast, target), 1e-6)


def test_multinomial_reproduces_the_published_anes96_fit():
    """Stata's figures, as recorded in statsmodels' tests."""
    anes = sm.datasets.anes96.load_pandas().data
    x = np.column_stack([np.log(anes.popul + 0.1), anes[["selfLR", "age", "educ", "income"]]])
    fit = newton_fit(local(x, anes.PID.to_numpy()), multinomial=True)
    assert fit.deviance / 2 == pytest.approx(1461.922747312, abs=1e-6)
    assert_allclose(fit.estimates[-6:-3], [-12.105751, -0.14088069, 2.0700801], rtol=1e-7)
    assert_allclose(errors(fit)[-6:-3], [1.059954821, 0.042138047, 0.1434089089], rtol=1e-6)
    assert_allclose(fit.coefficients.sum(axis=0), 0, atol=1e-12)


@pytest.mark.parametrize("classes", [2, 3])
@pytest.mark.parametrize("covariance", ["robust", "clustered"])
def test_sandwiches_treat_weights_as_frequencies(classes, covariance):
    x, y = problem(600, 3, classes)
    w, groups = np.arange(600) % 3 + 1, np.arange(600) // 20
    model = sm.MNLogit(y.repeat(w), with_ones(x.repeat(w, axis=0)))
    expected = model.fit(disp=0, tol=1e-13)
    scores, rows = model.score_obs(expected.params.ravel("F")), w.sum()
    factor = rows / (rows - expected.params.size)
    if covariance == "clustered":
        scores, factor = (
            np.eye(30)[groups.repeat(w)].T @ scores,
            factor * (rows - 1) / rows * 30 / 29,
        )
    group = groups if covariance == "clustered" else None
    fit = newton_fit(
        local(x, y, 1.0 * w, group, 7), classes > 2, covariance=covariance, frequencies=True
    )
    bread = expected.cov_params()
    assert_allclose(covariance_of(fit), factor * bread @ scores.T @ scores @ bread, rtol=1e-5)


def test_rank_is_handled_as_in_least_squares():
    x, y = problem(2000, 2, 2)
    years = np.arange(2000) % 31 - 15.0
    dummies = np.eye(3)[np.arange(2000) % 3]
    fit = newton_fit(
        local(np.column_stack([dummies, (years[:, None] + 2000) ** [1, 2, 3, 4], x]), y)
    )
    expected = reference(np.column_stack([dummies[:, :2], years[:, None] ** [1, 2, 3, 4], x]), y)
    assert fit.dropped.tolist() == [2]
    assert_allclose(fit.estimates[-3:], expected.params[-3:], rtol=1e-4)
    assert_allclose(errors(fit)[-3:], expected.bse[-3:], rtol=1e-3)


@pytest.mark.parametrize("rows", [200, 20_000])
@pytest.mark.parametrize("flipped", [False, True])
def test_a_separating_category_is_named_and_the_other_terms_stay_right(rows, flipped):
    x, y = problem(rows, 3, 2)
    member = np.arange(rows) % (rows // 10) == 0
    x[:, 1], y[member] = member != flipped, 1
    data = local(x, y)
    fit, expected = newton_fit(data), reference(x[~member][:, [0, 2]], y[~member])
    assert (fit.status == Status.SEPARATED) and not fit.converged and data.passes <= 40
    assert fit.separated.tolist() == ([0, 2] if flipped else [2])
    assert_allclose(fit.estimates[[1, 3]], expected.params[1:], rtol=1e-5)
    assert_allclose(errors(fit)[[1, 3]], expected.bse[1:], rtol=1e-4)


def test_complete_separation_ends_with_right_predictions():
    x, _ = problem(500, 3)
    y = 1.0 * (x[:, 1] > 1)
    fit = newton_fit(local(x, y))
    assert 2 in fit.separated
    assert_allclose(special.expit(with_ones(x) @ fit.estimates), y, atol=1e-6)


def test_firth_maximises_the_penalised_likelihood():
    x, y = problem(60, 3, 2)
    x[:, 1], x[:, 2], y[:9] = np.arange(60) < 9, np.arange(60) == 59, 1
    design = with_ones(x)

    def objective(b):
        p = special.expit(design @ b)
        information = design.T * (p * (1 - p)) @ design
        return -np.log(np.where(y, p, 1 - p)).sum() - np.linalg.slogdet(information)[1] / 2

    fit = newton_fit(local(x, y), firth=True)
    assert fit.converged and not len(fit.separated)
    assert_allclose(fit.estimates, optimize.minimize(objective, np.zeros(4), tol=1e-9).x, atol=1e-4)


def test_no_pass_raises_the_objective_and_max_iter_bounds_them():
    x, y = problem(3000, 3, 2, signal=4)
    x, order = np.exp(2 * x / x.std(axis=0)), np.argsort(y)
    full = newton_fit(local(x[order], y[order], blocks=9))
    assert full.converged and (np.diff(full.history) <= 1e-12).all()
    data = local(x[order], y[order], blocks=9)
    assert not newton_fit(data, max_iter=2).converged
    assert data.passes == 3


@pytest.mark.parametrize("weight", [50.0, 1000.0])
@pytest.mark.parametrize("flipped", [False, True])
def test_light_rows_separate_too(weight, flipped):
    x, y = problem(1000, 2, 2)
    x[:, 1] = np.isin(np.arange(1000), np.flatnonzero(y)[:3]) != flipped
    fit = newton_fit(local(x, y, np.where(y, 1, weight)))
    assert fit.separated.tolist() == ([0, 2] if flipped else [2])


def test_a_stray_timestamp_is_not_taken_for_separation():
    x, y = problem(1000, 1, 2)
    expected = reference(x[1:], y[1:])
    x[0], y[0] = 1.7e11 * np.sign(expected.params[1]), 1
    assert_is_the_mle(newton_fit(local(x, y)), expected)


@pytest.mark.parametrize("stray", [1.7e15, -9.97e36])
@pytest.mark.parametrize("as_sparse", [False, True])
def test_strays_that_stall_the_fit_are_refused_by_feature(stray, as_sparse):
    x, y = problem(1000, 3, 2)
    x[np.flatnonzero(y)[:2], 1] = stray
    with pytest.raises(FeatureError, match="in 2 of 1,000 rows") as error:
        newton_fit(local(x, y, as_sparse=as_sparse))
    assert error.value.feature == 1


def test_separation_by_skewed_amounts_or_beside_rounding_is_no_stray():
    x, y = problem(1000, 3, 2)
    x[:, 0], x[:, 1], y[:60] = 0, np.where(np.arange(1000) % 2, 0.1 + 0.2, 0.3), 1
    x[:30, 0], x[30:60, 1] = np.logspace(-2, 3, 30), 1
    assert newton_fit(local(x, y)).separated.tolist() == [0, 1, 2]


def test_firth_converges_under_complete_separation():
    x, _ = problem(2000, 2, 2)
    assert newton_fit(local(x, 1.0 * (x[:, 0] > 0.1)), firth=True).converged


def posed(x, y):
    data = local(x, y, blocks=1)
    fits = BlockFits.of(data.blocks[0], Classes(), Settings())
    return fits, Problem.of(data, fits.census, Classes(), Settings())


def test_an_unfinished_block_fit_enters_the_combination_with_its_last_step():
    x, y = problem(2000, 3, 2)
    fits, whole = posed(x, y)
    expected = reference(x, y)
    distance = (divide_and_conquer._weighted(fits.pool, whole) - expected.params) / expected.bse
    assert np.abs(distance).max() < 0.01


def test_a_rare_category_keeps_a_fit_from_stopping_after_one_step():
    x, y = problem(20_000, 2, 2)
    for rare, expected in [(False, np.sqrt(3 / 20_000)), (True, np.sqrt(1 / 25))]:
        x[:, 1] = np.arange(20_000) < 25 if rare else x[:, 1]
        first = Expansion.of(posed(x, y)[1], np.zeros(3), with_concentration=True)
        assert first.concentration == pytest.approx(expected, rel=0.1)


@pytest.mark.parametrize("level", [0, 2])
@pytest.mark.parametrize("covariance", ["robust", "clustered"])
def test_a_separated_level_leaves_the_other_terms_their_sandwich_errors(covariance, level):
    x, y = problem(3000, 2, classes=2)
    levels, firms = np.arange(3000) % 3, np.arange(3000) // 50
    y[levels == level] = 1
    group = firms if covariance == "clustered" else None
    design = np.column_stack([np.eye(3)[levels, 1:], x])
    fit = newton_fit(local(design, y, cluster=group), covariance=covariance)
    rest = levels != level
    options = {"cov_type": "HC0"}
    if group is not None:
        options = {"cov_type": "cluster", "cov_kwds": {"groups": firms[rest]}}
    expected = sm.Logit(y[rest], with_ones(design[rest][:, [0, 2, 3]])).fit(disp=0, **options)
    assert_allclose(errors(fit)[3:], expected.bse[2:], rtol=2e-3)  # their n and k differ
