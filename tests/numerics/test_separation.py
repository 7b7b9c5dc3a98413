"""Both classifiers on data that are separated, or that hold stray values."""

import numpy as np
import pytest
from scipy import optimize, special
from support import NARROW, WIDE, descend, local, newton_fit, problem, with_ones

from pipeline_stages.numerics.fit import Status
from pipeline_stages.numerics.rows import FeatureError

SOLVERS = {
    "blocks": lambda data, classes, **options: newton_fit(data, classes > 2, **options),
    "narrow descent": lambda data, classes, **options: descend(data, classes, NARROW, **options),
    "wide descent": lambda data, classes, **options: descend(data, classes, WIDE, **options),
}


def prone_to_separation(seed):
    """Strong effects, rare levels or clouds of points, with few rows for many classes."""
    random = np.random.default_rng(seed)
    rows, width = random.choice([30, 100, 400, 2000]), random.choice([2, 4, 10])
    classes, x = random.choice([2, 3, 5, 10]), random.normal(size=(rows, width))
    if seed % 3 == 1:
        levels = np.minimum(random.zipf(2, rows) - 1, width)
        x = np.column_stack([np.eye(width + 1)[levels, 1:], x[:, 0]])
    eta = with_ones(x) @ random.normal(size=(x.shape[1] + 1, classes)) * random.choice([1, 3, 10])
    y = np.argmax(eta + random.gumbel(size=eta.shape), axis=1)
    if seed % 3 == 2:
        y = random.integers(0, classes, rows)
        x += random.normal(size=(classes, width))[y] * random.choice([1, 3])
    return x, 1.0 * np.unique(y, return_inverse=True)[1]


def deviance(coefficients, x, y):
    eta = with_ones(x) @ coefficients.T
    eta = np.column_stack([0 * y, eta]) if eta.shape[1] == 1 else eta
    return 2 * np.sum(special.logsumexp(eta, axis=1) - eta[np.arange(len(y)), y.astype(int)])


def test_a_sweep_of_separated_classes_ends_as_low_as_descent(seeds):
    """Wide descent shares no step with Newton's method."""
    failures = []
    for seed in *seeds, 662, 707:  # in those two, the curvature collapses
        x, y = prone_to_separation(seed)
        classes, penalty = int(y.max()) + 1, {"reg_param": 1e-5 * (seed % 5 == 0)}
        if classes > 1:
            fit = newton_fit(local(x, y, blocks=1 + seed % 4), classes > 2, **penalty)
            rival = descend(local(x, y), classes, WIDE, max_iter=150, **penalty)
            ours, theirs = (deviance(f.coefficients, x, y) for f in (fit, rival))
            if fit.penalised:
                ours, theirs = (2 * len(y) * f.history[-1] for f in (fit, rival))
            if fit.status not in (Status.CONVERGED, Status.SEPARATED) or ours > theirs + 0.01:
                failures.append((seed, fit.status, ours, theirs))
    assert not failures


@pytest.mark.parametrize("solver", SOLVERS)
@pytest.mark.parametrize("members", [1, 5, 40])
@pytest.mark.parametrize("classes", [2, 3])
def test_a_rare_dummy_that_separates_is_named_beside_skewed_amounts(solver, members, classes):
    x, y = problem(8000, 3, classes, seed=members)
    x[:, 0], x[:, 2] = np.round(np.exp(8 + 20 * x[:, 0])), 0
    x[np.flatnonzero(y == 0)[:members], 2] = 1
    fit = SOLVERS[solver](local(x, y), classes)
    assert fit.status == Status.SEPARATED
    assert set(fit.positions[fit.separated]) == {3}


@pytest.mark.parametrize("solver", ["blocks", "narrow descent"])
@pytest.mark.parametrize("stray", [1e9, -1e9])
def test_a_harmless_stray_is_not_blamed_when_something_else_separates(solver, stray):
    x, y = problem(2000, 3, 2)
    x[0, 1], x[:, 2] = stray, np.isin(np.arange(2000), np.flatnonzero(y)[5:15])
    assert SOLVERS[solver](local(x, y), 2).separated.tolist() == [3]


def least_objective_with_a_stray(x, y, classes, ridge):
    """So far out, the first row costs nothing if its class has the steepest slope its way."""
    rows = 1 if classes == 2 else classes

    def objective(b):
        b = b.reshape(rows, -1)
        return deviance(b, x[1:], y[1:]) / 2 / len(y) + ridge / 2 * np.sum(b[:, 1:] ** 2)

    def lead(b):
        slopes = b.reshape(rows, -1)[:, 2]
        slopes = np.append(0, slopes) if classes == 2 else slopes
        return np.delete((slopes[int(y[0])] - slopes) * np.sign(x[0, 1]), int(y[0]))

    constraint = {"type": "ineq", "fun": lead}
    return optimize.minimize(objective, np.zeros(4 * rows), constraints=constraint, tol=1e-12).fun


@pytest.mark.parametrize("solver", SOLVERS)
@pytest.mark.parametrize("classes", [2, 3])
@pytest.mark.parametrize("ridge", [0, 0.01])
def test_any_stray_gives_the_right_fit_or_is_named_within_a_few_hundred_passes(
    solver, classes, ridge
):
    for stray in [1e8, -1e8, 1e10, -1e12, 1.7e15, -9.97e36, 1e99]:
        x, y = problem(1000, 3, classes)
        x[0, 1] = stray
        data = local(x, y)
        try:
            fit = SOLVERS[solver](data, classes, reg_param=ridge, standardization=False)
        except FeatureError as error:
            assert error.feature == 1 and data.passes < 350
        else:
            best = least_objective_with_a_stray(x, y, classes, ridge)
            found = deviance(fit.coefficients, x[1:], y[1:]) / 2 / len(y)
            found += ridge / 2 * np.sum(fit.coefficients[:, 1:] ** 2)
            assert (fit.status, found) == ("converged", pytest.approx(best, abs=1e-6)), stray


@pytest.mark.parametrize("seed", [115, 119, 131])
def test_a_variance_that_grows_ever_more_slowly_is_no_separation(seed):
    (x, y), random = problem(600, 3, 2, seed, signal=4), np.random.default_rng(seed)
    x[0, 1] = random.choice([-1, 1]) * 10 ** random.uniform(5, 14)
    assert newton_fit(local(x, y)).converged


def test_a_wide_fit_sees_separation_that_no_feature_gives_alone():
    x, y = problem(2000, 3, 2)
    x[:, 1] = x[:, 0] + np.isin(np.arange(2000), np.flatnonzero(y)[:200])
    assert descend(local(x, y), 2, WIDE).status == Status.SEPARATED
