"""Linear, logistic and generalised linear models for spark.ml, with R's inference."""

# Each name loads when it is first used, so that `Scorer` works without Spark.
lazy from .classification import (
    DivideAndConquerLogisticRegression,
    GradientDescentLogisticRegression,
    LogisticModel,
    LogisticRegression,
    LogisticRegressionCV,
)
lazy from .classification import LogisticModel as LogisticRegressionModel
lazy from .generalized import (
    GeneralizedLinearModel,
    GeneralizedLinearRegression,
    GeneralizedLinearRegressionCV,
)
lazy from .generalized import GeneralizedLinearModel as GeneralizedLinearRegressionModel
lazy from .grouped import GroupedEstimator, GroupedModel
lazy from .model.scorer import Scorer
lazy from .regression import (
    GradientDescentRegression,
    LinearModel,
    LinearRegression,
    NormalEquationRegression,
    NormalEquationRegressionCV,
)
lazy from .regression import LinearModel as LinearRegressionModel
lazy from .report.advice import FitWarning
lazy from .split import train_validation_split

__all__ = [
    "DivideAndConquerLogisticRegression",
    "FitWarning",
    "GeneralizedLinearModel",
    "GeneralizedLinearRegression",
    "GeneralizedLinearRegressionCV",
    "GeneralizedLinearRegressionModel",
    "GradientDescentLogisticRegression",
    "GradientDescentRegression",
    "GroupedEstimator",
    "GroupedModel",
    "LinearModel",
    "LinearRegression",
    "LinearRegressionModel",
    "LogisticModel",
    "LogisticRegression",
    "LogisticRegressionCV",
    "LogisticRegressionModel",
    "NormalEquationRegression",
    "NormalEquationRegressionCV",
    "Scorer",
    "train_validation_split",
]
