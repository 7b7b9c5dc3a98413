"""What a search for a penalty leaves in the summary of its model."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
lazy from matplotlib.axes import Axes

from ..model.fitted import FittedModel
from ..numerics.linalg.matrices import Array
from ..numerics.solvers.trials import Trial
from . import plots
from .render import term_label

MOST_PATHS = 200  # coefficients whose path is kept: those that grow largest


def search_tables(
    trials: Sequence[Trial],
    best: Trial,
    score: str,
    names: Sequence[str],
    folds: int,
    classes: Sequence[int] | Array = (),
) -> dict[str, dict[str, Array]]:
    """Those of a `FittedModel`. `score` is "rmse" or "deviance", and `names` are the terms'."""
    results = {
        "regParam": [trial.settings.reg_param for trial in trials],
        "elasticNetParam": [trial.settings.elastic_net for trial in trials],
        score: [trial.score for trial in trials],
        **(
            {"rmseStd": [trial.scores.std() for trial in trials]}
            if score == "rmse"
            else {"devianceError": [trial.error for trial in trials]}
        ),
        "nonZero": [trial.coefficients[:, 1:].any(axis=0).sum() for trial in trials],
    }
    path = [t for t in trials if t.settings.elastic_net == best.settings.elastic_net]
    slopes = np.array([trial.coefficients[:, 1:].ravel() for trial in path])
    kept = np.argsort(-np.abs(slopes).max(axis=0), kind="stable")[:MOST_PATHS]
    rows, columns = np.unravel_index(kept, best.coefficients[:, 1:].shape)
    labels = [names[1 + at] for at in columns]
    if len(best.coefficients) > 1:
        labels = [term_label((classes[row], name)) for row, name in zip(rows, labels, strict=True)]
    return {
        "cvResults": {name: np.array(values) for name, values in results.items()},
        "search": {
            "errors": np.array([trial.error for trial in trials]),
            "foldsLeftOut": np.array([folds - len(trial.scores) for trial in trials]),
            "isChosen": np.array([trial is best for trial in trials]),
        },
        "path": {"terms": np.array(labels), "estimates": slopes[:, kept].T},
    }


class SearchResults:
    """A part of every summary. Only the model of a search has them."""

    _fitted: FittedModel

    @property
    def cvResults(self) -> pd.DataFrame:
        """A row for each penalty that was tried."""
        return pd.DataFrame(self._table("cvResults"))

    def plotValidation(self, ax: Axes | None = None) -> Axes:
        """The held-out score against the penalty, with its standard errors."""
        results = self.cvResults.assign(error=self._table("search")["errors"])
        return plots.validation(results, self._score_name, self._chosen, ax)

    def plotPath(self, ax: Axes | None = None, top: int = 10) -> Axes:
        """The coefficients against the penalty, at the chosen mix. The `top` largest are named."""
        path, results, best = self._table("path"), self.cvResults, self._chosen
        penalties = results["regParam"][results["elasticNetParam"] == best["elasticNetParam"]]
        estimates = path["estimates"].reshape(-1, len(penalties)).T
        table = pd.DataFrame(estimates, penalties, path["terms"]).sort_index()
        return plots.path(table, best["regParam"], ax, top)

    def _search_notes(self) -> list[str]:
        if "cvResults" not in self._fitted.tables:
            return []
        best, name = self._chosen, self._score_name
        notes = [
            f"Cross-validation chose regParam={best.regParam:.4g} and elasticNetParam="
            f"{best.elasticNetParam:g}, with {plots.SCORES[name]} {best[name]:.6g}"
        ]
        if left_out := self._fitted.tables.get("search", {}).get("foldsLeftOut", [0])[0]:
            notes.append(
                f"That score leaves out {left_out} of the folds, which had no rows, or all the "
                "rows of a kind of label."
            )
        return notes

    @property
    def _score_name(self) -> str:
        return "rmse" if "rmse" in self._table("cvResults") else "deviance"

    @property
    def _chosen(self) -> pd.Series:
        results, search = self.cvResults, self._fitted.tables.get("search")
        row = np.argmax(search["isChosen"]) if search else results["rmse"].idxmin()
        return results.iloc[row]

    def _table(self, name: str) -> dict[str, Array]:
        if "cvResults" not in self._fitted.tables:
            raise RuntimeError("Only a stage whose name ends in CV gives a search's results.")
        if name not in self._fitted.tables:
            raise RuntimeError(
                "This model was saved in format 1 or 2, without its path. Fit it again."
            )
        return self._fitted.tables[name]
