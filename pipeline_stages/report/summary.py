"""The part of a training summary that all models share: the fit's own figures, and its printing."""

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any

import numpy as np
lazy from matplotlib.axes import Axes

from ..model.listing import listed
from . import advice, plots, render
from .hypotheses import Hypotheses
from .search import SearchResults


class FitSummary(Hypotheses, SearchResults, ABC):
    """Figures that the fit itself gave. They need no scan, and are saved with the model."""

    @property
    def converged(self) -> bool:
        return self._fit.converged

    @property
    def numPasses(self) -> int:
        """How many times the fit scanned all rows."""
        return self._fitted.passes

    @property
    def numSkipped(self) -> int:
        return self._fitted.skipped

    @property
    def numInstances(self) -> int:
        """The rows that were fitted, neither skipped nor of zero weight, or their total
        frequency."""
        return round(self._fit.observations)

    @property
    def objectiveHistory(self) -> list[float]:
        """The mean loss plus the penalty, at the start and after each iteration."""
        return [float(value) for value in self._fit.history]

    @property
    def totalIterations(self) -> int:
        return max(len(self._fit.history) - 1, 0)

    @property
    def droppedFeatures(self) -> list[str]:
        """Features that are constant, or dependent on earlier ones."""
        return [self._names[1 + at] for at in self._fit.dropped]

    @property
    def separatedFeatures(self) -> list[str]:
        """Features whose maximum-likelihood coefficient is not finite."""
        return advice.feature_names(self._fitted, self._fit.separated)

    @property
    def referenceLevels(self) -> dict[str, str]:
        """The level that each category's others are compared with."""
        return self._fitted.encoding.references()

    @property
    def coefficientStandardErrors(self) -> list[float]:
        """In MLlib's order, with the intercept last. So are `tValues` and `pValues`."""
        return self._intercept_last("stdError")

    @property
    def tValues(self) -> list[float]:
        return self._intercept_last("statistic")

    @property
    def pValues(self) -> list[float]:
        return self._intercept_last("pValue")

    @property
    def deviance(self) -> float:
        """Of least squares, the weighted sum of squared residuals."""
        return float(self._fit.deviance)

    @property
    def nullDeviance(self) -> float:
        return float(self._fit.null_deviance)

    @property
    def logLikelihood(self) -> float:
        return float(self._fit.log_likelihood)

    @property
    def aic(self) -> float:
        """NaN for a penalised fit, which has no count of parameters. So is `bic`."""
        return self._fit.criterion(self.logLikelihood, 2.0)

    @property
    def bic(self) -> float:
        return self._fit.criterion(self.logLikelihood, math.log(self._fit.observations))

    def plotCoefficients(
        self, ax: Axes | None = None, top: int = 30, terms: str | Sequence[Any] | None = None
    ) -> Axes:
        """The features' estimates with 95% intervals: those of `terms`, as in `waldTest`, or all.

        Of more than `top`, each of the model's terms shows its clearest before any shows a second.
        """
        fit, table = self._fit, self.coefficientTable
        chosen = fit.positions > 0 if terms is None else self._all_matching(terms)
        groups = np.zeros(len(self._names), int)
        for group, columns in enumerate(self._groups.values()):
            groups[np.add(columns, 1)] = group
        absent = np.where(self._dropped, "dropped", "").astype(object)
        absent[fit.separated] = "separated"
        table = table.assign(group=groups[fit.positions][self._shown], absent=absent[self._shown])
        return plots.coefficients(table[chosen[self._shown]], ax, top)

    def plotConvergence(self, ax: Axes | None = None, label: str | None = None) -> Axes:
        """The objective against the iteration."""
        return plots.convergence(self.objectiveHistory, ax, label)

    def __repr__(self) -> str:
        return render.as_text(self._title(), self.coefficientTable, self._letter, self._notes())

    def _repr_html_(self) -> str:
        return render.as_html(self._title(), self.coefficientTable, self._letter, self._notes())

    @abstractmethod
    def _heading(self, response: str) -> str: ...

    @abstractmethod
    def _figures(self) -> list[str]:
        """The lines below the table."""

    @property
    def _letter(self) -> str:
        return "z" if math.isinf(self._fit.test_df) else "t"

    def _intercept_last(self, name: str) -> list[float]:
        advice.covariance_of(self._fit)
        predictors = max(len(self._fit.coefficients) - 1, 1)
        values = self.coefficientTable[name].to_numpy().reshape(predictors, -1)
        return [float(value) for value in np.roll(values, -self._fit.intercept, axis=1).ravel()]

    def _criteria(self) -> list[str]:
        line = f"Log-likelihood {self.logLikelihood:.2f}, AIC {self.aic:.2f}, BIC {self.bic:.2f}"
        return [] if math.isnan(self.aic) else [line]

    def _against_null(self) -> list[str]:
        has_test = self._fit.covariance and self._fitted.encoding.width > len(self._fit.dropped)
        return [f"Against the null model: {self.nullTest}"] if has_test else []

    def _title(self) -> str:
        covariance, errors = self._fit.covariance, ""
        if covariance and covariance.clusters:
            groups = " and ".join(f"{count:,}" for count in covariance.clusters)
            errors = f", standard errors clustered in {groups} groups"
        elif covariance and covariance.kind == "robust":
            errors = ", robust standard errors (HC1)"
        skipped = f" ({self.numSkipped:,} skipped)" if self.numSkipped else ""
        heading = self._heading(self._fitted.encoding.response.name)
        return f"{heading}, {self.numInstances:,} rows{skipped}{errors}"

    def _notes(self) -> list[str]:
        fit, names, notes = self._fit, self._fitted.class_names, []
        if names:
            classes = [f"{at} is {name!r}" for at, name in enumerate(names[: render.MAX_ROWS])]
            notes.append(f"Class {', '.join(classes)}.")
        if references := self.referenceLevels:
            levels = (f"{name} {level!r}" for name, level in references.items())
            notes.append(f"Reference levels: {', '.join(levels)}.")
        notes += advice.repairs(self._fitted.encoding) + self._figures() + self._search_notes()
        if fit.covariance is None:
            notes.append(f"No p-values: {advice.why_no_errors(fit)}.")
        elif fit.covariance.repaired:
            notes.append(
                "The two-way covariance was indefinite, and is repaired: "
                "its negative variances are set to zero."
            )
        notes += filter(None, [advice.dependence(self._fitted), advice.rounding(self._fitted)])
        if self.separatedFeatures:
            notes.append(f"Separated, with no finite estimate: {listed(self.separatedFeatures)}.")
        state = "Converged" if self.converged else "Not converged"
        passes = "1 pass" if self.numPasses == 1 else f"{self.numPasses:,} passes"
        return [*notes, f"{state} after {passes}."]
