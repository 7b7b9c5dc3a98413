"""Terms that learn from the training rows: `scale`, and the one in the manual."""

import re

import numpy as np
import pytest
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose
from support import ROOT, estimates, policies, predictions, table

import pipeline_stages as ps

pytestmark = pytest.mark.contract
ROWS = policies()


@pytest.fixture(scope="module")
def df(spark):
    return table(spark, ROWS, partitions=5).localCheckpoint()


def test_scale_is_rs_and_is_never_learnt_again(df):
    model = ps.LinearRegression(formula="y ~ scale(t) + x", weightCol="t").fit(df)
    rows = ROWS.assign(scaled=(ROWS.t - ROWS.t.mean()) / ROWS.t.std())
    expected = smf.wls("y ~ scaled + x", rows, weights=ROWS.t).fit()
    assert model.summary.coefficientTable.index.tolist() == ["(Intercept)", "scale(t)", "x"]
    assert_allclose(estimates(model), expected.params)
    assert_allclose(predictions(model, df.where("t > 8")), expected.fittedvalues[ROWS.t > 8])
    twice = (
        model.update(df.where("t > 8")),
        ps.LinearRegression(formula="y ~ t + x", weightCol="t").fit(df.union(df.where("t > 8"))),
    )
    assert_allclose(*(predictions(one, df) for one in twice))


@pytest.mark.parametrize(
    ("term", "message"),
    [
        ("scale(a)", "must be numeric"),
        ("scale(x - x)", "values that vary"),
        ("scale(x, 2)", "not understood"),
    ],
)
def test_what_cannot_be_scaled_is_refused(df, term, message):
    with pytest.raises((TypeError, ValueError), match=message):
        ps.LinearRegression(formula=f"y ~ {term}").fit(df)


def test_the_manuals_new_term_works_everywhere(df, tmp_path):
    page = (ROOT / "docs/architecture.md").read_text()
    exec(
        re.search(r"## To add a term.*?```python\n(.*?)```", page, re.S)[1],
        names := {"__name__": "recipe"},
    )
    assert names["Hinge"].function == "hinge"
    model = ps.LinearRegression(formula="y ~ hinge(x) * b", lowerCol="low").fit(df)
    rows = ROWS.assign(above=np.maximum(ROWS.x - ROWS.x.mean(), 0))
    expected = smf.ols("y ~ (x + above) * b", rows).fit()
    model.save(str(tmp_path / "model"))
    assert_allclose(predictions(model, df), expected.fittedvalues)
    assert_allclose(ps.Scorer.load(tmp_path / "model").predict(ROWS), expected.fittedvalues)
    assert_allclose(
        predictions(model, df, "low"), expected.get_prediction().conf_int(obs=True)[:, 0]
    )
    assert model.summary.termTests["df"].to_dict() == {"hinge(x)": 2, "b": 1, "hinge(x):b": 2}
    slopes = (model.predict(ROWS.assign(x=ROWS.x + 1e-6)) - model.predict(ROWS)) / 1e-6
    assert model.marginalEffects(df)["estimate"]["x"] == pytest.approx(slopes.mean(), rel=1e-6)
