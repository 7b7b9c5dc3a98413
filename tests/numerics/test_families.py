"""Every family through every solver, against statsmodels or a general optimiser."""

import re

import numpy as np
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose
from scipy import optimize, special, stats
from statsmodels.genmod import families as theirs
from support import (
    NARROW,
    ROOT,
    WIDE,
    descend,
    least_squares,
    local,
    newton_fit,
    problem,
    with_ones,
)

from pipeline_stages.numerics.families import exponential as ours
from pipeline_stages.numerics.families.huber import Huber
from pipeline_stages.numerics.families.links import LINKS, LOG, LOG_SHARE, Power
from pipeline_stages.numerics.fit import Bounds, Status

pytestmark = pytest.mark.filterwarnings("ignore::statsmodels.tools.sm_exceptions.DomainWarning")
THEIR_LINKS = {
    "identity": theirs.links.Identity,
    "log": theirs.links.Log,
    "inverse": theirs.links.InversePower,
    "sqrt": theirs.links.Sqrt,
    "logit": theirs.links.Logit,
    "probit": theirs.links.Probit,
    "cloglog": theirs.links.CLogLog,
}
PAIRS = {  # ours, theirs, and the links
    "gaussian": (ours.Gaussian, theirs.Gaussian, "identity log inverse"),
    "binomial": (ours.Binomial, theirs.Binomial, "logit probit cloglog"),
    "poisson": (ours.Poisson, theirs.Poisson, "log identity sqrt"),
    "gamma": (ours.Gamma, theirs.Gamma, "inverse identity log"),
    "tweedie": (ours.Tweedie, lambda link: theirs.Tweedie(link, 1.5), "log sqrt"),
    "negativebinomial": (
        ours.NegativeBinomial,
        lambda k: theirs.NegativeBinomial(k, 1.0),
        "log sqrt",
    ),
}
CASES = [(name, link) for name, (*_, links) in PAIRS.items() for link in links.split()]


def doctor_visits(name):
    """The RAND Health Insurance Experiment, as statsmodels bundles it."""
    rows = sm.datasets.randhie.load_pandas().data[::4]
    y = rows.mdvis.to_numpy(float)
    y = {"binomial": 1.0 * (y > 0), "gamma": y + 1, "gaussian": y + 1}.get(name, y)
    return rows[["lncoins", "idp", "physlm", "disea", "hlthf"]].to_numpy(float), y


def assert_matches(fit, expected):
    assert fit.converged
    assert np.abs((fit.estimates - expected.params) / expected.bse).max() < 1e-3
    assert_allclose(fit.errors, expected.bse, rtol=1e-3)
    assert fit.deviance == pytest.approx(expected.deviance, abs=1e-3)


@pytest.mark.parametrize(("name", "link"), CASES)
@pytest.mark.parametrize(("by_label", "blocks"), [(False, 1), (False, 64), (True, 64)])
def test_every_family_and_link_matches_statsmodels_on_real_data(name, link, by_label, blocks):
    (x, y), (own, their, _) = doctor_visits(name), PAIRS[name]
    w, order = np.arange(len(y)) % 3 + 1.0, np.argsort(y * by_label, kind="stable")
    fit = newton_fit(local(x[order], y[order], w[order], blocks=blocks), family=own(LINKS[link]))
    model = sm.GLM(y, with_ones(x), their(THEIR_LINKS[link]()), var_weights=w)
    # From its own start, statsmodels can end at negative means.
    expected = model.fit(0.9 * fit.estimates, tol=1e-12, maxiter=500)
    assert_matches(fit, expected)
    assert fit.null_deviance == pytest.approx(expected.null_deviance, rel=1e-9)
    assert fit.dispersion == pytest.approx(expected.scale, rel=1e-5)
    if name in ("poisson", "binomial", "negativebinomial"):
        assert fit.log_likelihood == pytest.approx(expected.llf, abs=1e-3)


@pytest.mark.parametrize(("name", "link"), CASES)
def test_wide_descent_reaches_the_same_fit(name, link):
    (x, y), family = doctor_visits(name), PAIRS[name][0](LINKS[link])
    fit, exact = (
        descend(local(x, y), widest=WIDE, family=family),
        newton_fit(local(x, y), family=family),
    )
    assert fit.converged
    assert np.abs((fit.estimates - exact.estimates) / exact.errors).max() < 1e-2
    assert_allclose([fit.null_deviance, fit.deviance], [exact.null_deviance, exact.deviance], 1e-8)


@pytest.mark.parametrize("name", ["poisson", "gamma", "binomial"])
@pytest.mark.parametrize("intercept", [True, False])
def test_the_null_model_under_an_offset_is_fitted_as_in_r(name, intercept):
    (x, y), (own, their, _) = doctor_visits(name), PAIRS[name]
    link, offset = "logit" if name == "binomial" else "log", np.sin(np.arange(len(y)))
    fit = newton_fit(local(x, y, offset=offset), family=own(LINKS[link]), intercept=intercept)
    family = their(THEIR_LINKS[link]())
    expected = sm.GLM(y, with_ones(x) if intercept else x, family, offset=offset).fit(tol=1e-12)
    assert_allclose(fit.estimates[1 - intercept :], expected.params, atol=1e-5)
    null = sm.GLM(y, np.ones(len(y)), family, offset=offset).fit(tol=1e-12).deviance
    null = null if intercept else family.deviance(y, family.fitted(offset))
    assert fit.null_deviance == pytest.approx(null, abs=1e-4)


def test_a_link_whose_null_model_is_outside_its_domain_starts_from_the_labels():
    x, y = doctor_visits("gamma")
    fit = newton_fit(local(with_ones(x), y), family=ours.Gamma(LINKS["inverse"]), intercept=False)
    expected = sm.GLM(y, with_ones(x), theirs.Gamma()).fit(0.9 * fit.estimates[1:], tol=1e-12)
    assert fit.converged
    assert_allclose(fit.estimates[1:], expected.params, rtol=1e-4)


def test_theta_is_the_maximum_likelihood_estimate():
    x, y = doctor_visits("poisson")
    fit = newton_fit(local(x, y), family=ours.NegativeBinomial(LOG, is_theta_estimated=True))
    expected = sm.NegativeBinomial(y, with_ones(x)).fit(disp=0, method="newton", tol=1e-12)
    assert fit.converged and fit.family.theta == pytest.approx(1 / expected.params[-1], rel=1e-6)
    assert_allclose(fit.estimates, expected.params[:-1], atol=1e-6)
    assert fit.log_likelihood == pytest.approx(expected.llf, abs=1e-6)


def test_counts_no_wider_than_poisson_give_poissons_fit():
    x, _ = problem(500, 2)
    y = np.round(np.exp(1 + x[:, 0]))
    fit = newton_fit(local(x, y), family=ours.NegativeBinomial(LOG, is_theta_estimated=True))
    assert fit.family.theta > 1e7
    assert_allclose(
        fit.estimates, newton_fit(local(x, y), family=ours.Poisson()).estimates, atol=1e-6
    )


@pytest.mark.parametrize(
    "family",
    [
        ours.Poisson(),
        ours.Poisson(LINKS["identity"]),
        ours.Poisson(LINKS["sqrt"]),
        ours.Tweedie(),
        ours.NegativeBinomial(),
        ours.Binomial(LINKS["probit"]),
        ours.Binomial(LINKS["cloglog"]),
    ],
    ids=lambda family: f"{family.name} {family.link.name}",
)
@pytest.mark.parametrize(("level", "named"), [(2, [2]), (0, [0, 1, 2])])
def test_a_level_whose_counts_are_all_zero_is_named(family, level, named):
    levels = np.arange(1500) % 3
    y = np.random.default_rng(0).poisson(1, 1500) * (levels != level) * 1.0
    y = np.minimum(y, 1) if family.name == "binomial" else y
    fit = newton_fit(local(np.eye(3)[levels, 1:], y), family=family)
    assert (fit.status, fit.separated.tolist()) == (Status.SEPARATED, named)
    mean = family.link.mean(fit.estimates[:1] + fit.estimates[1])
    assert mean == pytest.approx(y[levels == 1].mean(), rel=1e-4)


def skewed_with_large_offsets(seed):
    random = np.random.default_rng(seed)
    rows, (name, link) = random.choice([60, 400, 3000]), CASES[seed % len(CASES)]
    x = np.exp(random.normal(size=(rows, 3)) * random.choice([0.5, 1, 2.5]))
    family = PAIRS[name][0](LINKS[link])
    signal = np.log(x) @ random.normal(size=3) / 3
    if family.link.is_logarithmic:
        offset = random.normal(size=rows) * random.choice([0.3, 1.5]) + random.choice([0, 25, -25])
        mean = np.exp(signal + offset - offset.mean() + random.choice([0, 2, 12]) * (link == "log"))
    else:
        offset, mean = random.uniform(0, 0.2, rows) + random.choice([0, 25]), np.exp(signal + 1)
    draws = {
        "gaussian": mean * (1 + random.normal(size=rows) / 5),
        "binomial": random.random(rows) < mean / (1 + mean),
        "gamma": random.gamma(2, mean / 2),
    }
    y = draws.get(name, random.poisson(mean)) * 1.0
    return family, PAIRS[name][1](THEIR_LINKS[link]()), x, y, offset


def scores_of(family, their, eta, y):
    """Not by statsmodels' own `score`, which cuts means off at 1e-16."""
    if family.name == "binomial":
        laws = {"logit": stats.logistic, "probit": stats.norm, "cloglog": stats.gumbel_l}
        law = laws[family.link.name]
        return (2 * y - 1) * np.exp(law.logpdf(eta) - np.where(y, law.logcdf(eta), law.logsf(eta)))
    eta = np.maximum(eta, -300) if family.link == LOG else eta
    mean = their.link.inverse(eta)
    variance = mean + mean**2 if family.name == "negativebinomial" else their.variance(mean)
    return (y - mean) * their.link.inverse_deriv(eta) / variance


def test_a_sweep_of_skewed_features_and_large_offsets_always_ends_at_the_optimum(seeds):
    failures = []
    for seed in seeds:
        family, their, x, y, offset = skewed_with_large_offsets(seed)
        fit = newton_fit(local(x, y, offset=offset, blocks=1 + seed % 5), family=family)
        if fit.converged:
            # The oracle's score, in standard errors, is how far it would move from our estimate.
            scores = scores_of(family, their, with_ones(x) @ fit.estimates + offset, y)
            score = scores @ with_ones(x) / fit.dispersion
            distance = np.linalg.norm(score @ fit.covariance.root)
            failures += [] if distance < 2e-3 else [(seed, family, distance)]
        elif fit.status not in (Status.BOUNDARY, Status.SEPARATED):
            failures.append((seed, family, fit.status))
    assert not failures


def small_and_noisy(family, seed):
    random = np.random.default_rng(seed)
    x = random.normal(size=(random.choice([15, 30, 80, 400]), random.choice([1, 2, 4])))
    mean = np.exp(random.choice([-0.5, 0.5]) + x @ random.normal(size=x.shape[1]) / 3)
    if family.name == "binomial":
        return x, 1.0 * (random.random(len(x)) < mean / (1 + mean))
    if family.name == "gaussian":
        return x, mean + random.normal(size=len(x)) / 3
    return x, random.poisson(mean) * 1.0 if family.has_zero_labels else random.gamma(
        1.5, mean / 1.5
    )


@pytest.mark.parametrize(
    "family",
    [
        ours.Tweedie(LINKS["identity"]),
        ours.Tweedie(LINKS["sqrt"]),
        ours.Tweedie(LOG, 3),
        ours.Gamma(LINKS["identity"]),
        ours.Gaussian(LINKS["inverse"]),
    ],
    ids=lambda family: f"{family.name} {family.link.name}",
)
def test_a_sweep_of_small_fits_with_an_unusual_link_always_ends(family, seeds):
    fits = (newton_fit(local(*small_and_noisy(family, seed)), family=family) for seed in seeds)
    assert {fit.status for fit in fits} <= {Status.CONVERGED, Status.BOUNDARY}


@pytest.mark.parametrize(
    "family",
    [ours.Poisson(LINKS["identity"]), ours.Poisson(LINKS["sqrt"]), ours.Binomial(LOG_SHARE)],
    ids=lambda family: f"{family.name} {family.link.name}",
)
def test_a_sweep_of_fits_at_the_edge_of_a_link_reaches_the_constrained_minimum(family, seeds):
    side, statuses = -1 if family.name == "binomial" else 1, set()

    def deviance(b, x, y):
        mean = family.link.prediction(side * np.maximum(side * x @ b, 1e-14))
        return (theirs.Binomial if side < 0 else theirs.Poisson)().deviance(y, mean)

    for seed in seeds[::2]:
        x, y = small_and_noisy(family, seed)
        fit, x = newton_fit(local(x, y), family=family), with_ones(x)
        start = np.append(family.link.of(y.mean()), 0 * x[0, 1:])
        inside = optimize.LinearConstraint(side * x, lb=0)
        best = optimize.minimize(deviance, start, (x, y), "SLSQP", constraints=inside, tol=1e-10)
        assert (side * x @ fit.estimates).min() > -1e-9, seed
        assert deviance(fit.estimates, x, y) < best.fun + 1e-4, seed
        statuses.add(fit.status)
    assert statuses >= {Status.CONVERGED, Status.BOUNDARY} and Status.MAX_ITER not in statuses


def test_a_gaussian_log_link_fits_a_negative_mean():
    x, noise = np.random.default_rng(0).normal(size=(2, 400))
    y = np.exp(2 * x - 3) - 0.6 + 0.3 * noise
    fit = newton_fit(local(x[:, None], y), family=ours.Gaussian(LOG))
    best = optimize.least_squares(lambda b: y - np.exp(b[0] + b[1] * x), [-3, 2], xtol=1e-12)
    assert y.mean() < 0 and fit.converged
    assert_allclose([fit.deviance, fit.null_deviance], [2 * best.cost, 400 * y.var()], rtol=1e-6)


@pytest.mark.parametrize(
    ("weight", "frequencies", "rows"), [(0.03, False, 1), (7, False, 1), (7, True, 7)]
)
def test_firth_adds_half_a_row_to_each_cell_whatever_precisions_sum_to(weight, frequencies, rows):
    cells = np.array([12, 3, 5, 10])
    x, y = np.repeat([[0.0, 0], [0, 1], [1, 0], [1, 1]], cells, axis=0).T
    fit = newton_fit(
        local(x[:, None], y, np.full(30, weight * 1.0)), firth=True, frequencies=frequencies
    )
    assert fit.estimates[1] == pytest.approx(np.log(rows * cells + 0.5) @ [1, -1, -1, 1], rel=1e-5)


def test_the_manuals_new_family_gets_the_oracles_fit_from_every_solver():
    recipe = re.search(
        r"a family\n.*?```python\n(.*?)```", (ROOT / "docs/architecture.md").read_text(), re.S
    )[1]
    assert len(recipe.splitlines()) < 40
    exec(recipe, names := {"__name__": __name__})
    family, (x, y) = names["InverseGaussian"](), doctor_visits("gamma")
    model = sm.GLM(y, with_ones(x), theirs.InverseGaussian(theirs.links.Log()))
    expected = model.fit(tol=1e-12)
    assert_matches(newton_fit(local(x, y), family=family), expected)
    scores = model.score_obs(expected.params, scale=expected.scale) @ expected.cov_params()
    robust = newton_fit(local(x, y), family=family, covariance="robust")
    assert_allclose(robust.errors**2, np.sum(scores**2, axis=0) * len(y) / (len(y) - 6), rtol=1e-4)
    for widest, name in [(NARROW, "auto"), (WIDE, "auto"), (NARROW, "sgd")]:
        fit = descend(local(x, y), widest=widest, name=name, family=family)
        assert np.abs((fit.estimates - expected.params) / expected.bse).max() < 1e-2


@pytest.mark.parametrize("widest", [NARROW, WIDE])
@pytest.mark.parametrize("outlier", [30, 1e6])
def test_huber_reaches_the_minimum_of_mllibs_objective(widest, outlier):
    x, y = problem()
    y[::20] += outlier

    def objective(b):
        size = np.abs(y - with_ones(x) @ b[:-1]) / b[-1]
        return b[-1] * np.mean(1 + 2 * special.huber(1.35, size)) / 2

    fit = descend(local(x, y), widest=widest, family=Huber())
    found = np.append(fit.estimates, fit.family.scale)
    better = optimize.minimize(objective, found, method="Nelder-Mead", tol=1e-12)
    assert fit.converged and fit.history[-1] == pytest.approx(objective(found), rel=1e-12)
    assert_allclose(found, better.x, atol=2e-3)
    assert fit.deviance == pytest.approx(np.sum((y - with_ones(x) @ fit.estimates) ** 2))


@pytest.mark.parametrize("classes", [2, 3])
@pytest.mark.parametrize("on_intercepts", [False, True])
@pytest.mark.parametrize("ridge", [0, 0.05])
def test_bounds_give_the_constrained_minimum_in_every_solver(classes, on_intercepts, ridge):
    x, y = problem(600, 4, classes)
    shape = 1 if classes == 2 else classes, 5
    lower, upper = np.tile([-np.inf, 0, -0.1, 0.05, -np.inf], (shape[0], 1)), np.full(shape, 0.4)
    lower[:, 0], upper[:, 0] = (0.2, 0.5) if on_intercepts else (-np.inf, np.inf)

    def objective(b):
        b = b.reshape(shape)
        eta = with_ones(x) @ (np.vstack([0 * b, b]) if classes == 2 else b).T
        loss = np.mean(special.logsumexp(eta, axis=1) - eta[np.arange(600), y.astype(int)])
        return loss + ridge / 2 * np.sum((b[:, 1:] * x.std(axis=0, ddof=1)) ** 2)

    box = optimize.Bounds(lower.ravel(), upper.ravel())
    best = optimize.minimize(objective, np.zeros(lower.size), bounds=box, tol=1e-14).fun
    options = {"bounds": Bounds(lower, upper), "reg_param": ridge}
    data = local(x, y)
    for fit in (
        newton_fit(data, classes > 2, **options),
        descend(data, classes, NARROW, **options),
        descend(data, classes, WIDE, **options),
    ):
        assert fit.converged and objective(fit.coefficients) <= best + 1e-9
        assert (lower <= fit.coefficients).all() and (fit.coefficients <= upper).all()


@pytest.mark.parametrize("distance", [1e3, 1e5, 1e8])
@pytest.mark.parametrize("mix", [0.5, 1])
def test_an_elastic_net_without_an_intercept_reaches_its_minimum_at_far_means(distance, mix):
    random = np.random.default_rng(0)
    z = random.normal(size=(300, 8))
    x, y = z + distance * random.uniform(1, 2, 8), 3 + z @ random.normal(size=8)
    settings = {"intercept": False, "reg_param": 0.1, "elastic_net": mix}

    def objective(b):
        scaled = b * x.std(axis=0)
        penalty = mix * np.abs(scaled).sum() + (1 - mix) / 2 / y.std() * scaled @ scaled
        return np.mean((y - x @ b) ** 2) / 2 + 0.1 * penalty

    # The oracle fixes the mean prediction through the first slope, which leaves an easy problem.
    def slopes(v):
        return np.append((v[0] - x[:, 1:].mean(axis=0) @ v[1:]) / x[:, 0].mean(), v[1:])

    best = optimize.minimize(
        lambda v: objective(slopes(v)), np.zeros(8), method="Powell", tol=1e-12
    )
    for fit in least_squares(local(x, y), **settings), descend(local(x, y), **settings):
        assert fit.converged and objective(fit.estimates[1:]) <= best.fun * (1 + 1e-7)
    wide = descend(local(x, y), widest=WIDE, **settings)
    assert wide.converged == (objective(wide.estimates[1:]) <= best.fun * (1 + 1e-7))


def test_a_power_link_of_any_exponent_matches_statsmodels():
    x, y = doctor_visits("gamma")
    expected = sm.GLM(y, with_ones(x), theirs.Tweedie(theirs.links.Power(0.3), 2.5)).fit(tol=1e-12)
    assert_matches(newton_fit(local(x, y), family=ours.Tweedie(Power(0.3), 2.5)), expected)


@pytest.mark.parametrize("family", [ours.Gamma(LOG), ours.Gaussian(LOG)], ids=["gamma", "gaussian"])
def test_an_exact_fit_converges_in_a_few_passes(family):
    for seed in range(20):
        x = problem(600, 3, 2, seed)[0][1:]
        fit = newton_fit(data := local(x, np.exp(x[:, 0])), family=family)
        assert fit.converged and data.passes < 10
        assert_allclose(fit.estimates, [0, 1, 0, 0], atol=1e-9)
