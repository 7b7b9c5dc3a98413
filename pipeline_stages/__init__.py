"""Linear, logistic and generalised linear models for spark.ml, with R's inference."""

from .classification import (
    DivideAndConquerLogisticRegression,
    GradientDescentLogisticRegression,
    LogisticModel,
)
from .generalized import GeneralizedLinearModel, GeneralizedLinearRegression
from .grouped import GroupedEstimator, GroupedModel
from .regression import (
    GradientDescentRegression,
    LinearModel,
    NormalEquationRegression,
    NormalEquationRegressionCV,
)
from .report.advice import FitWarning
from .split import train_validation_split

__all__ = [
    "DivideAndConquerLogisticRegression",
    "FitWarning",
    "GeneralizedLinearModel",
    "GeneralizedLinearRegression",
    "GradientDescentLogisticRegression",
    "GradientDescentRegression",
    "GroupedEstimator",
    "GroupedModel",
    "LinearModel",
    "LogisticModel",
    "NormalEquationRegression",
    "NormalEquationRegressionCV",
    "train_validation_split",
]
