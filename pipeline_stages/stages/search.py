"""What the estimators that choose a penalty have in common."""

import math
import warnings
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pyspark

from ..model.roles import Roles
from ..numerics.families.census import Census
from ..numerics.families.family import Family
from ..numerics.fit import Fit, Settings, Status
from ..numerics.solvers import choice
from ..numerics.solvers.folds import Folding
from ..numerics.solvers.path import PathSearch
from ..numerics.solvers.trials import Trial, chosen
from ..report.advice import FitWarning
from ..report.search import search_tables
from ..spark.passes.training_data import TrainingData
from .checks import accessors, list_of, one_of, param, real, text, whole
from .estimator import BaseEstimator
from .model import BaseModel
from .params import SeedParams
from .references import with_sound_references


class SearchParams(SeedParams):
    regParams = param(
        "regParams", list_of(real(0)), "the penalties to try. Unset, they follow from the data."
    )
    elasticNetParams = param(
        "elasticNetParams", list_of(real(0, 1)), "the penalty mixes to try.", [0.0]
    )
    numFolds = param("numFolds", whole(2), "the number of folds (>= 2).", 3)
    foldCol = param("foldCol", text, "each row's fold, from 0. Unset, folds are drawn by seed.")
    foldKeyCols = param("foldKeyCols", list_of(text), "rows that share these share a fold.")
    selection = param(
        "selection",
        one_of("min", "1se"),
        "'min' for the best score, or '1se' for the largest penalty within a standard error of it.",
        "min",
    )

    getRegParams, setRegParams = accessors(regParams)
    getElasticNetParams, setElasticNetParams = accessors(elasticNetParams)
    getNumFolds, setNumFolds = accessors(numFolds)
    getFoldCol, setFoldCol = accessors(foldCol)
    getFoldKeyCols, setFoldKeyCols = accessors(foldKeyCols)
    getSelection, setSelection = accessors(selection)

    def _roles(self) -> Roles:
        is_penalised = any(self._optional(self.regParams) or [1])
        fold, keys = self._optional(self.foldCol) or None, self._optional(self.foldKeyCols) or ()
        if fold and keys:
            raise ValueError("Both foldCol and foldKeyCols are set. Set only one of them.")
        return replace(
            super()._roles(), fold=fold, fold_keys=tuple(keys), keeps_every_level=is_penalised
        )


class BaseSearch[M: BaseModel[Any]](BaseEstimator[M], SearchParams):
    def _folding(self, data: TrainingData) -> Folding:
        return Folding(data, self.getNumFolds(), self.getSeed())

    def _grid(
        self, settings: Settings, default: Callable[[Settings], list[float]]
    ) -> list[Settings]:
        """`default` gives the penalties for a mix."""
        mixes = [replace(settings, elastic_net=mix) for mix in self.getElasticNetParams()]
        if given := self._optional(self.regParams):
            return [replace(mix, reg_param=penalty) for penalty in given for mix in mixes]
        return [replace(mix, reg_param=penalty) for mix in mixes for penalty in default(mix)]

    def _search_along_path(
        self,
        kind: type[M],
        data: TrainingData,
        folds: dict[int, Census],
        family: Family,
        settings: Settings,
        **fields: Any,
    ) -> M:
        """The best model, given the census of each fold. `fields` are for `_model`."""
        steps, penalties = self._descent_steps(), self._optional(self.regParams) or ()
        if settings.bounds and 0 in penalties and data.source.encoding.has_categories:
            raise ValueError(
                "Bounds are by level, and at a penalty of 0 some levels have no coefficient. "
                "Leave 0 out of regParams."
            )
        search = PathSearch(self._folding(data), folds, family, settings, steps)
        grid = self._grid(settings, search.default_penalties)
        search = search.with_theta(min(grid, key=lambda point: point.reg_param))
        trials = search.run(grid, may_end_early=not self.isSet(self.regParams))
        best, names = chosen(trials, self.getSelection()), data.encoding.names()
        if best.settings.reg_param:
            fit = search.refit(best)
        else:

            def fit_rows(rows: TrainingData) -> tuple[Fit, None]:
                blocks = choice.first_pass(rows, family, best.settings, steps)
                return choice.fit(rows, blocks, family, best.settings, steps), None

            data, fit, _ = with_sound_references(self._with_references(data), fit_rows)
        if impossible := sum(math.isinf(trial.score) for trial in trials):
            _warn(
                f"At {impossible} of {len(trials)} penalties some held-out row gets a mean that "
                "the family cannot have, so none of those was chosen. Use its default link."
            )
        classes = (
            np.take(fields["class_names"], fit.classes)
            if fields.get("class_names")
            else fit.classes
        )
        tables = search_tables(trials, best, "deviance", names, self.getNumFolds(), classes)
        return self._searched(kind, fit, data, best, tables=tables, **fields)

    def _with_references(self, data: TrainingData) -> TrainingData:
        """The rows as a fit without a penalty takes them."""
        if not data.source.encoding.has_categories:
            return data
        roles = replace(data.source.roles, keeps_every_level=False)
        return data.declared_by(replace(data.source, roles=roles))

    def _searched(
        self, kind: type[M], fit: Fit, data: TrainingData, best: Trial, **fields: Any
    ) -> M:
        """The model, under the params that were chosen."""
        if fit.converged and not best.converged:
            fit = replace(fit, status=Status.MAX_ITER)
        model, strength = self._model(kind, fit, data, **fields), best.settings.reg_param
        given = set(self._optional(self.regParams) or [])
        is_empty = strength == max(given, default=0) and not best.coefficients[:, 1:].any()
        if len(given) > 1 and strength and strength in (min(given), max(given)) and not is_empty:
            side = "smallest" if strength == min(given) else "largest"
            _warn(
                f"The chosen regParam, {strength:g}, is the {side} of regParams, so a better one "
                "may lie past that edge. Widen the grid, or leave it unset."
            )
        return model.setParams(regParam=strength, elasticNetParam=best.settings.elastic_net)


def _warn(message: str) -> None:
    """At the line of the user's that called `fit`."""
    libraries = Path(__file__).parents[1], Path(pyspark.__file__).parent
    warnings.warn(message, FitWarning, skip_file_prefixes=tuple(map(str, libraries)))
