"""Questions about a fit's coefficients. They use its own covariance, and need no scan."""

import math
import numbers
from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from ..model.fitted import FittedModel
from ..model.listing import listed
from ..numerics.inference.covariance import CLASSICAL
from ..numerics.inference.significance import (
    WaldTest,
    critical_value,
    inflation_factors,
    joint_test,
    p_values,
    wald_test,
)
from ..numerics.linalg.matrices import Array
from .advice import covariance_of
from .evaluation import Metrics

# A contrast counts as touching a dependent set, or as having a variance, above this share of the
# terms that cancel in it.
CANCELLED = 1e-6


def table_of(
    estimates: Array, errors: Array, df: float, index: pd.Index, value: float = 0.0
) -> pd.DataFrame:
    with np.errstate(divide="ignore", invalid="ignore"):
        statistics = (estimates - value) / errors
    half = critical_value(df) * errors
    columns = {
        "estimate": estimates,
        "stdError": errors,
        "statistic": statistics,
        "pValue": p_values(statistics, df),
        "confLow": estimates - half,
        "confHigh": estimates + half,
    }
    return pd.DataFrame(columns, index)


def ratio_name(fitted: FittedModel) -> str | None:
    """What the exponential of a coefficient is, under the fit's link."""
    return {"logit": "oddsRatio", "log": "rateRatio"}.get(fitted.fit.family.link.name)


def with_ratios(table: pd.DataFrame, name: str | None) -> pd.DataFrame:
    sources = {f"{name}": "estimate", f"{name}Low": "confLow", f"{name}High": "confHigh"}
    with np.errstate(over="ignore"):
        ratios = {column: np.exp(table[source]) for column, source in sources.items()}
    return table.assign(**ratios) if name else table


class Hypotheses(Metrics):
    @property
    def coefficientTable(self) -> pd.DataFrame:
        """Estimates, standard errors, tests and 95% intervals. What cannot be known is NaN.

        Several classes are each set against the lowest that occurs.
        """
        table = table_of(self._fit.estimates, self._fit.errors, self._fit.test_df, self._index)
        return with_ratios(table[self._shown], ratio_name(self._fitted))

    @property
    def covariance(self) -> pd.DataFrame:
        root = np.where(np.isnan(self._fit.errors)[:, None], np.nan, self._root)[self._shown]
        return pd.DataFrame(root @ root.T, *[self._index[self._shown]] * 2)

    def waldTest(self, terms: str | Sequence[Any]) -> WaldTest:
        """Tests that all of `terms` are zero. Dropped or separated levels are left out.

        A term is one of the model's own, or else a name in `coefficientTable`: "carrier" stands
        for its levels, and "carrier:hour" for an interaction. With several classes a name covers
        them all, and (class, name) picks one.
        """
        if isinstance(terms, Mapping):
            raise TypeError("waldTest takes a list of terms. For a weighted sum, use contrast().")
        covariance_of(self._fit)
        chosen = np.zeros(len(self._index), bool)
        for term in [terms] if isinstance(terms, str) else terms:
            matching = self._matching(term) & ~self._dropped
            chosen |= matching & self._is_finite if self._is_finite[matching].any() else matching
        self._check_testable(chosen)
        if not chosen.any():
            raise ValueError("waldTest needs at least one term that was not dropped.")
        test = self._wald_test(chosen)
        if math.isnan(test.statistic):
            raise ValueError(
                f"These {test.df:,} terms have a singular covariance, so there is no joint test. "
                "Clustered errors can test fewer terms than there are clusters."
            )
        return test

    def contrast(self, weights: Mapping[Any, float], value: float = 0.0) -> pd.Series:
        """A weighted sum of coefficients, as a row of `coefficientTable`, tested against `value`.

        The keys are that table's: names or, with several classes, (class, name).
        """
        fit, covariance = self._fit, covariance_of(self._fit)
        combination = self._combination(weights)
        self._check_testable(combination != 0)
        self._check_estimable(combination)
        error = np.linalg.norm(covariance.root_of(combination[None]))
        if covariance.kind != CLASSICAL:
            # The same sum's error under the information alone, on the scale of the sandwich.
            typical = np.linalg.norm(covariance.loaded.factor) / math.sqrt(fit.rank)
            usual = np.linalg.norm(covariance.information_root_of(combination[None])) * typical
            if not error > CANCELLED * usual:
                raise ValueError("The sandwich holds nothing but rounding for this contrast.")
        estimate = np.array([math.fsum(combination * fit.estimates)])
        row = table_of(estimate, np.array([error]), fit.test_df, pd.Index(["contrast"]), value)
        return with_ratios(row, ratio_name(self._fitted)).iloc[0]

    @property
    def termTests(self) -> pd.DataFrame:
        """Each term's type II Wald test, as in R's car: after all the terms that do not contain it.

        So it does not depend on reference levels. It is NaN where there can be none.
        """
        covariance_of(self._fit)
        parts, rows = self._fitted.encoding.parts(), []
        products = {name: part for name, part in parts.items() if len(part) > 1}
        for name, columns in self._groups.items():
            higher = [other for other, part in products.items() if part > parts[name]]
            ignored = self._of_columns([at for other in higher for at in self._groups[other]])
            is_estimated = self._is_finite & ~self._dropped
            test = self._wald_test(self._of_columns(columns) & is_estimated, ignored & is_estimated)
            rows.append((test.statistic, test.df, test.pValue))
        return pd.DataFrame(
            rows, pd.Index(self._groups, name="term"), ["statistic", "df", "pValue"]
        )

    @property
    def vif(self) -> pd.Series:
        """Each term's variance inflation factor: for a factor, Fox and Monette's generalised one.

        It describes the design, so under a sandwich it still rests on the information.
        """
        roots, kept = covariance_of(self._fit).loaded, np.flatnonzero(~self._dropped[1:])
        if len(self._fit.coefficients) > 1 or not roots.has_information:
            raise RuntimeError(
                "VIFs need one linear predictor and its information, which a multinomial model, or "
                "a sandwich saved in format 1, does not have. Take them from a least squares fit."
            )
        groups = [np.flatnonzero(np.isin(kept, columns)) for columns in self._groups.values()]
        factors = inflation_factors(roots.information[1 + kept], groups)
        return pd.Series(factors, pd.Index(self._groups, name="term"), name="vif")

    @cached_property
    def nullTest(self) -> WaldTest:
        """The test against the model without features: by the deviance, or under a sandwich
        Wald's."""
        fit, slopes = self._fit, (self._fit.positions > 0) & ~self._dropped
        if covariance_of(fit).kind != CLASSICAL:
            return self._wald_test(slopes)
        null = fit.absorbed.within_squares if fit.absorbed else fit.null_deviance
        with np.errstate(divide="ignore", invalid="ignore"):
            squares = np.divide(np.maximum(null - fit.deviance, 0), fit.dispersion)
        return joint_test(float(squares), int(slopes.sum()), fit.test_df)

    @cached_property
    def _names(self) -> list[str]:
        return self._fitted.encoding.names()

    @cached_property
    def _groups(self) -> dict[str, list[int]]:
        return self._fitted.encoding.groups()

    @cached_property
    def _index(self) -> pd.Index:
        """A label for each of the fit's `estimates`."""
        if len(self._fit.coefficients) == 1:
            return pd.Index(self._names, name="term")
        classes = self._fit.classes[1:].tolist()
        return pd.MultiIndex.from_product([classes, self._names], names=["class", "term"])

    @property
    def _shown(self) -> Array:
        return np.asarray((self._fit.positions > 0) | self._fit.intercept)

    @property
    def _dropped(self) -> Array:
        return np.isin(self._fit.positions, 1 + self._fit.dropped)

    @cached_property
    def _is_finite(self) -> Array:
        return ~np.isin(np.arange(len(self._index)), self._fit.separated)

    @cached_property
    def _root(self) -> Array:
        return covariance_of(self._fit).root

    def _of_columns(self, columns: Sequence[int]) -> Array:
        return np.isin(self._fit.positions, np.add(columns, 1))

    def _all_matching(self, terms: str | Sequence[Any]) -> Array:
        chosen = np.zeros(len(self._index), bool)
        for term in [terms] if isinstance(terms, str) else terms:
            chosen |= self._matching(term)
        return chosen

    def _matching(self, term: Any) -> Array:
        names, encoding = self._index.get_level_values("term"), self._fitted.encoding
        if isinstance(term, str):
            ways = [
                self._of_columns(self._groups.get(encoding.spelt(term), [])),
                names == term,
                # A vector's metadata may not show which of its slots make up a factor.
                names.str.startswith(term + "_") & self._of_columns(encoding.slots()),
            ]
            matches = np.asarray(next(filter(np.any, ways), ways[0]))
        else:
            matches = np.array([label == tuple(term) for label in self._index])
        if not (matches & self._shown).any():
            raise ValueError(f"There is no term {term!r}. The terms are {listed(self._names[1:])}.")
        return matches

    def _combination(self, weights: Mapping[Any, float]) -> Array:
        if not isinstance(weights, Mapping) or not all(
            isinstance(w, numbers.Real) for w in weights.values()
        ):
            raise TypeError('contrast takes a dict of term and weight, such as {"b": 1, "c": -1}.')
        combination, shown = np.zeros(len(self._index)), self._index[self._shown]
        references = {"_".join(pair) for pair in self._fitted.encoding.references().items()}
        for term, weight in weights.items():
            name = term[-1] if isinstance(term, tuple) else term
            if name in references and term not in set(shown):
                continue  # its coefficient is zero
            if term not in set(shown):
                raise ValueError(
                    f"There is no coefficient {term!r}. "
                    f"The first are {listed([str(key) for key in shown[:9]])}."
                )
            combination[self._index.get_loc(term)] = weight
        if not (combination.any() and np.isfinite(combination).all()):
            raise ValueError("A contrast needs finite weights, not all of them zero.")
        return combination

    def _check_testable(self, chosen: Array) -> None:
        if chosen[self._fit.separated].any():
            raise ValueError(
                "A separated term has no estimate to test. Merge its level with another or, in a "
                "binomial DivideAndConquerLogisticRegression, set firth=True."
            )

    def _check_estimable(self, combination: Array) -> None:
        is_broken = inestimable(self._fitted, combination[None])[0]
        if is_broken.any():
            names = [self._names[1 + at] for at in self._fit.dropped[is_broken]]
            raise ValueError(
                f"This contrast is inestimable: it would change if another member of the dependent "
                f"set of {listed(names)} had been dropped."
            )

    def _wald_test(self, chosen: Array, ignored: Array | None = None) -> WaldTest:
        """Of the `chosen` estimates, in the model that lacks the `ignored` ones."""
        first = np.flatnonzero(ignored) if ignored is not None else np.zeros(0, int)
        rows = np.append(first, np.flatnonzero(chosen))
        root = np.where(np.isnan(self._fit.errors[rows])[:, None], 0, self._root[rows])
        return wald_test(self._fit.estimates[rows], root, self._fit.test_df, len(first))


def inestimable(fitted: FittedModel, combinations: Array) -> Array:
    """(combinations, dropped): whether each depends on that feature's having been the one
    dropped."""
    fit = fitted.fit
    rows = combinations.reshape(len(combinations), -1, fit.coefficients.shape[1])
    if fit.aliases is None:
        return np.asarray(rows[:, :, 1 + fit.dropped].any(axis=1))
    is_moved = np.abs(rows @ fit.aliases) > CANCELLED * (np.abs(rows) @ np.abs(fit.aliases))
    return np.asarray(is_moved.any(axis=1))
