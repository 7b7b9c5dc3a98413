"""Predictions without Spark."""

import os
from collections.abc import Mapping
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from ..numerics.linalg.matrices import Array
from . import arrays, groups
from .families import family_for
from .listing import listed
from .predictor import Predictor
from .saved import schema
from .saved.folder import LocalFolder, Saved
from .tables import Table, plain
from .variables import NUMBERED, TEXT, TIMESTAMP, Column, Variable

CHOICES = {
    "handleInvalid": ("error", "skip", "keep", "impute"),
    "unseenLevels": ("error", "average"),
}


class Scorer:
    """Scores rows as a saved model's `transform` does, with no JVM and without `pyspark`.

    One row is a dict, a `Row` or a pandas Series. A table is a pandas frame, or anything that
    exports an Arrow stream. No row is ever dropped: one that `transform` would skip gives NaN.

    >>> NormalEquationRegression(formula="y ~ x").fit(line).save(folder)
    >>> round(Scorer.load(folder).predict({"x": 10}), 2)
    21.0
    """

    def __init__(self, predictor: Predictor) -> None:
        self._predictor = predictor

    @staticmethod
    def load(path: str | os.PathLike[str], **params: Any) -> Scorer:
        """Opens what `model.save` wrote to a local folder.

        `handleInvalid` and `unseenLevels` replace the model's own.
        """
        saved = _read(os.fspath(path))
        if "figures" not in saved.contents.description:
            return GroupScorer(saved, params)
        model = schema.model_of(saved.contents)
        return Scorer(Predictor.of(model, _with_overrides(_params(saved.metadata), params)))

    def predict(self, rows: Any) -> Any:
        """What `transform` puts in `prediction`: a float for one row, and an array for a table."""
        table = self._table(rows)
        predictions = self._predictions(table)
        return float(predictions[0]) if table.is_row else predictions

    def predictProbability(self, rows: Any) -> Array:
        """A classifier's probability of each class, with a row for each of a table's."""
        table = self._table(rows)
        probabilities = self._probabilities(table)
        return probabilities[0] if table.is_row else probabilities

    def _table(self, rows: Any) -> Table:
        return Table.of(rows, self._predictor.encoding.columns)

    def _predictions(self, table: Table) -> Array:
        return self._predictor.predictions(arrays.margins(self._predictor, table))

    def _probabilities(self, table: Table) -> Array:
        return self._predictor.probabilities(arrays.margins(self._predictor, table))


class GroupKey(NamedTuple):
    """A group column as a category."""

    variable: Variable
    column: Column

    @staticmethod
    def of(name: str, keys: pa.ChunkedArray, seen: Column | None) -> GroupKey:
        """Format 2 has not `seen` the column, so there the saved keys show its type."""
        kind = keys.type
        shown = (
            "timestamp_ntz"
            if pa.types.is_timestamp(kind)
            else "date"
            if pa.types.is_date(kind)
            else ""
        )
        is_text = shown or pa.types.is_string(kind) or pa.types.is_binary(kind)
        column = seen or Column(shown)
        return GroupKey(
            Variable.of_column(name, TEXT if is_text else NUMBERED, data_type=column.data_type),
            column,
        )

    def saved(self, keys: pa.ChunkedArray) -> list[Any]:
        is_instant = self.column.data_type == TIMESTAMP  # which Spark writes in UTC, and unmarked
        return [
            *map(plain, (keys.cast(pa.timestamp("us", "UTC")) if is_instant else keys).to_pylist())
        ]

    def spelt(self, value: Any) -> Any:
        key = None if value is None else self.variable.key(value)
        return self.column.folded(key) if isinstance(key, str) else key


class GroupScorer(Scorer):
    """Of a `GroupedModel`. A group's model is unpacked when a row first needs it."""

    def __init__(self, saved: Saved, overrides: Mapping[str, Any]) -> None:
        outer, description = _params(saved.metadata), saved.contents.description
        self._params = _with_overrides(_params(outer["estimator"]) | outer, overrides)
        self._encoding = schema.encoding_of(description["encoding"], {})
        self._classes, self._results = description["classes"], saved.contents.frames["groups"]
        keys = self._results.select(groups.key_names(len(outer["groupCols"]))).columns
        seen = {name.lower(): column for name, column in self._encoding.columns.items()}
        each = zip(outer["groupCols"], keys, strict=True)
        self._keys = [GroupKey.of(name, values, seen.get(name.lower())) for name, values in each]
        spelt = (map(key.spelt, key.saved(k)) for key, k in zip(self._keys, keys, strict=True))
        self._rows = {key: row for row, key in enumerate(zip(*spelt, strict=True))}
        self._scorers: dict[int, Scorer | None] = {}

    def _table(self, rows: Any) -> Table:
        return Table.of(rows, self._encoding.columns)

    def _predictions(self, table: Table) -> Array:
        return self._by_group(table, Scorer._predictions, ())

    def _probabilities(self, table: Table) -> Array:
        return self._by_group(table, Scorer._probabilities, (self._classes,))

    def _by_group(self, table: Table, score: Any, shape: tuple[int, ...]) -> Array:
        scores = np.full((len(table), *shape), np.nan)
        values, places = zip(
            *(table.distinct(key.variable.name) for key in self._keys), strict=True
        )
        order = np.lexsort(places)
        starts = np.flatnonzero(np.diff(np.array(places)[:, order], prepend=-1).any(axis=0))
        for rows in np.split(order, starts)[1:]:
            group = [some[at[rows[0]]] for some, at in zip(values, places, strict=True)]
            if scorer := self._scorer_of(group):
                scores[rows] = score(scorer, table.take(rows))
        return scores

    def _scorer_of(self, group: list[Any]) -> Scorer | None:
        for key, value in zip(self._keys, group, strict=True):
            if value is not None:
                key.variable.check_type(value)
        row = self._rows.get(tuple(map(GroupKey.spelt, self._keys, group, strict=True)))
        if row is not None and row not in self._scorers:
            self._scorers[row] = self._unpacked(row)
        scorer, policy = None if row is None else self._scorers[row], self._params["handleInvalid"]
        is_new = row is None and None not in group
        if not scorer and (policy in ("error", "impute") or (policy == "skip" and is_new)):
            raise ValueError(
                f"There is no fitted model for the group {tuple(group)!r:.200}. "
                'Set handleInvalid="keep".'
            )
        return scorer

    def _unpacked(self, row: int) -> Scorer | None:
        (result,) = self._results.slice(row, 1).to_pylist()
        if result["status"] != groups.FITTED:
            return None
        model = groups.model_of(result, family_for(self._params), self._encoding)
        return Scorer(Predictor.of(replace(model, classes=self._classes), self._params))


def _read(path: str) -> Saved:
    if "://" in (path := path.removeprefix("file://")):
        raise ValueError(f"Scorer reads a local folder. Copy {path} to this machine.")
    if os.path.isdir(os.path.join(path, "stages")):
        raise ValueError(
            f"{path} holds a pipeline. Load the folder of its model, in stages/, and give that the "
            "columns which the earlier stages make."
        )
    saved = LocalFolder(path).read()
    if not saved.contents.description:
        raise ValueError(f"{path} holds an estimator. Save the model that its fit returns.")
    return saved


def _params(metadata: Mapping[str, Any]) -> dict[str, Any]:
    return dict(metadata["defaultParamMap"] | metadata["paramMap"])


def _with_overrides(params: dict[str, Any], overrides: Mapping[str, Any]) -> dict[str, Any]:
    for name, value in overrides.items():
        if name not in CHOICES:
            raise TypeError(f"Scorer.load takes {', '.join(CHOICES)}, not {name}.")
        if value not in CHOICES[name]:
            raise ValueError(f"{name} must be one of {listed(CHOICES[name])}, not {value!r}.")
    return params | dict(overrides)
