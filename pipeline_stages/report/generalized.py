"""A generalised linear model's metrics and its training summary, under MLlib's names."""

import math
import warnings
from dataclasses import replace
from functools import cached_property

import numpy as np

from ..numerics.families.census import Census
from ..numerics.fit import Fit, Settings
from ..numerics.inference.influence import RESIDUALS
from ..numerics.solvers.maximum_likelihood import with_null_model
from ..numerics.solvers.problem import Problem
from ..numerics.solvers.results import measured
from . import advice
from .evaluation import DataFrame, ResidualPlots
from .summary import FitSummary


class GeneralizedLinearMetrics(ResidualPlots):
    """What `GeneralizedLinearModel.evaluate` returns."""

    _plotted = "deviance"

    @property
    def numInstances(self) -> int:
        return round(self._measured.observations)

    @property
    def rank(self) -> int:
        return int(self._fit.rank)

    @property
    def degreesOfFreedom(self) -> int:
        return self.numInstances - self.rank

    residualDegreeOfFreedom = degreesOfFreedom

    @property
    def residualDegreeOfFreedomNull(self) -> int:
        return self.numInstances - self._fit.intercept

    @property
    def deviance(self) -> float:
        return float(self._measured.deviance)

    @property
    def nullDeviance(self) -> float:
        return float(self._measured.null_deviance)

    @property
    def dispersion(self) -> float:
        """Pearson's estimate, or 1 in a family that has none."""
        return float(self._measured.dispersion)

    @property
    def aic(self) -> float:
        """NaN for a penalised fit, and for a family that has no likelihood."""
        return self._measured.criterion(self._measured.log_likelihood, 2.0)

    def residuals(self, residualsType: str = "deviance") -> DataFrame:
        """One column: "deviance", "pearson", "working" or "response" residuals."""
        kind = str(residualsType).lower()
        if kind not in RESIDUALS:
            raise ValueError(
                f"residualsType must be one of {', '.join(RESIDUALS)}, not {residualsType!r}."
            )
        return self._scored.residuals(kind, f"{kind}Residuals")

    def __repr__(self) -> str:
        return f"Deviance {self.deviance:.6g}, null deviance {self.nullDeviance:.6g}"

    @cached_property
    def _measured(self) -> Fit:
        """The fit, with its figures taken on these rows."""
        fit, as_it_is = self._fit, np.array([0.0, 1.0])  # of the linear predictor
        settings = Settings(fit.intercept, frequencies=self._frequencies)
        with self._scored.linear_predictors() as data:
            data.keep()
            census = data.reduce(lambda block: Census.of(block, diagonal=True), Census.merge)
            problem = Problem.of_all_columns(data, census, fit.family, settings).about(np.zeros(1))
            here = with_null_model(problem).fit_at(as_it_is)
            here = replace(here, rank=fit.rank, no_errors=fit.no_errors)
            return measured(here, problem, as_it_is)[0]


class GeneralizedLinearSummary(FitSummary, GeneralizedLinearMetrics):
    """What `GeneralizedLinearModel.summary` returns. It prints like R's `summary(glm(...))`."""

    solver = "irls"

    @property
    def numIterations(self) -> int:
        return max(self.totalIterations, 1)

    @property
    def theta(self) -> float:
        if self._fit.family.theta is None:
            raise RuntimeError('Only family="negativebinomial" has a theta.')
        return self._fit.family.theta

    @cached_property
    def _measured(self) -> Fit:
        return self._fit

    def _intercept_last(self, name: str) -> list[float]:
        """MLlib's class gives these lists under a penalty too, so ours does not raise."""
        if self._fit.covariance:
            return super()._intercept_last(name)
        reason = f"This fit has no standard errors: {advice.why_no_errors(self._fit)}."
        warnings.warn(reason, advice.FitWarning, stacklevel=3)
        return [math.nan] * len(self.coefficientTable)

    def _heading(self, response: str) -> str:
        family = self._fit.family
        return f"Generalised linear model of {response} ({family.title}, {family.link.name} link)"

    def _figures(self) -> list[str]:
        family, spread = self._fit.family, f"Dispersion {self.dispersion:.6g}"
        if family.theta:
            spread = f"Theta {family.theta:.6g}"
        return [
            f"Deviance {self.deviance:.2f} on {self.degreesOfFreedom:,} degrees of freedom, "
            f"null deviance {self.nullDeviance:.2f} on {self.residualDegreeOfFreedomNull:,}",
            *([spread] if family.has_dispersion or family.theta else []),
            *self._against_null(),
            *self._criteria(),
        ]
