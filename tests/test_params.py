import contextlib

import numpy as np
import pytest
from pyspark.ml.linalg import Matrices
from support import STAGES

from pipeline_stages import DivideAndConquerLogisticRegression, GradientDescentRegression

# For each kind of param, values of which at least one is neither its default nor refused.
CANDIDATES = [
    *[
        "frequency",
        "average",
        "keep",
        "robust",
        "confidence",
        "prediction",
        "NONE",
        "plain",
        "passes",
    ],
    *["huber", "multinomial", "poisson", "log", "irls", False, True, 7, 0.25],
    *[["a", "b"], [0.25, 0.5], {"a": "b"}, {"a": 0.5}, "1se", Matrices.dense(1, 1, [2])],
]


@pytest.mark.parametrize("stage", STAGES)
def test_every_setter_changes_its_own_param_alone_and_copy_keeps_that(stage):
    for name in {param.name for param in stage().params} - {"solver"}:  # which has a single value
        estimator, suffix = stage(), name[0].upper() + name[1:]
        before = {param.name: value for param, value in estimator.extractParamMap().items()}
        for value in CANDIDATES:
            if repr(value) != repr(before.get(name)):
                with contextlib.suppress(TypeError, ValueError):
                    getattr(estimator, f"set{suffix}")(value)
                    break
        copy = estimator.copy()
        after = {param.name: own for param, own in copy.extractParamMap().items()}
        found = getattr(copy, f"get{suffix}")()
        assert repr(found) != repr(before.get(name)) and np.array_equal(found, value), name
        assert after == before | {name: found} and f"{name}: " in copy.explainParams()


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("regParam", -1),
        ("regParam", np.nan),
        ("elasticNetParam", 1.5),
        ("maxIter", 2.5),
        ("stepSize", 0),
        ("optimizer", "adam"),
        ("featuresCols", []),
        ("featuresCols", "x"),
        ("tol", "small"),
    ],
)
def test_a_value_out_of_range_is_refused_in_a_grid_too(name, value):
    stage = GradientDescentRegression()
    with pytest.raises((ValueError, TypeError), match=name):
        stage.copy({stage.getParam(name): value})


def test_an_unknown_param_is_refused_with_a_hint():
    with pytest.raises(TypeError, match="the class chooses the solver"):
        GradientDescentRegression(solver="normal")


def test_threshold_and_thresholds_stand_for_each_other():
    stage = DivideAndConquerLogisticRegression(threshold=0.25)
    assert stage.getThresholds() == [0.75, 0.25]
    assert stage.setThresholds([1, 4]).getThreshold() == 0.8
    with pytest.raises(ValueError, match="disagree"):
        stage.setParams(threshold=0.1).getThresholds()
