"""Rows to score without Spark, by column: one row, a pandas frame, or an Arrow table."""

import math
from abc import ABC, abstractmethod
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from datetime import UTC, date, datetime
from decimal import Decimal
from numbers import Number
from typing import Any

import numpy as np
import pyarrow as pa

from ..numerics.linalg.matrices import Array
from . import dates
from .listing import listed
from .variables import CHAR, TIMESTAMP, Column, as_text

NUMERIC = pa.types.is_integer, pa.types.is_floating, pa.types.is_boolean, pa.types.is_null


@dataclass(frozen=True)
class Table(ABC):
    """As in Spark, a name's case does not matter, and "s.x" is a struct's field."""

    rows: Any
    names: Collection[Any]
    columns: Mapping[str, Column]  # as the fit saw them
    is_row: bool = False  # and so scores as a number, and not as an array
    is_collected: bool = False  # by Spark, which gives timestamps in this machine's time zone

    @staticmethod
    def of(rows: Any, columns: Mapping[str, Column]) -> Table:
        if hasattr(rows, "sparkSession"):
            raise TypeError("For a Spark DataFrame, use the model's transform.")
        if hasattr(rows, "asDict"):  # Spark's Row
            return OneRow(row := rows.asDict(), row, columns, is_row=True, is_collected=True)
        if isinstance(rows, Mapping) or (hasattr(rows, "iloc") and rows.ndim == 1):
            return OneRow(row := dict(rows), row, columns, is_row=True)
        if hasattr(rows, "iloc") and len(rows) == 1 and rows.columns.is_unique:  # which is quicker
            row = dict(zip(rows.columns.tolist(), rows.to_numpy(object)[0], strict=True))
            return OneRow(row, row, columns)
        if hasattr(rows, "iloc"):  # whose other columns need not convert to Arrow
            return ManyRows(rows, list(rows.columns), columns)
        if hasattr(rows, "__arrow_c_stream__"):
            return ManyRows(table := pa.table(rows), table.column_names, columns)
        raise TypeError(
            "Give one row as a dict, or a table such as pandas.DataFrame(rows), "
            f"not a {type(rows).__name__}."
        )

    @abstractmethod
    def __len__(self) -> int: ...

    @abstractmethod
    def numbers(self, name: str) -> Array:
        """With NaN for what is missing."""

    @abstractmethod
    def distinct(self, name: str) -> tuple[list[Any], Array]:
        """The Python values, with None for a missing one, and each row's place among them."""

    @abstractmethod
    def vectors(self, name: str) -> Sequence[Any]: ...

    @abstractmethod
    def is_missing(self, name: str) -> Array:
        """Where a column of any type is null or NaN."""

    def take(self, rows: Array) -> Table:
        return self

    def date_part(self, name: str, part: str) -> Array:
        """Of dates, of timestamps, or of ISO text. A time without a zone is in the fit's."""
        column, (values, places) = self.columns.get(name, Column()), self.distinct(name)
        moments = np.full(len(values), np.datetime64("NaT", "us"))
        for at, value in enumerate(values):
            try:
                if value is not None:
                    moments[at] = _moment(value, column)
            except TypeError, ValueError:
                raise TypeError(f"Column {name!r} must hold dates, not {value!r:.60}.") from None
        return np.asarray(dates.date_part(moments, part, dates.zone_of(column.zone))[places])

    def equals(self, name: str, text: str) -> Array:
        """By the collation, or the padding, that the column had in the fit."""
        column, (values, places) = self.columns.get(name, Column()), self.distinct(name)
        wanted = column.folded(text.rstrip(" ") if column.data_type == CHAR else text)
        found = [
            v if v is None else column.folded(as_text(v, column.data_type)) == wanted
            for v in values
        ]
        return np.asarray(np.array(found, float)[places])

    def _path(self, name: str) -> Sequence[str]:
        """To a column, and then through the fields of structs."""
        if name in self.names or ("." in name and name.lower() in map(_lower, self.names)):
            return [name]
        recorded = self.columns.get(name, Column())
        return recorded.path or ([name] if recorded.data_type else name.split("."))

    def _plain(self, name: str, value: Any) -> Any:
        """A timestamp without a time zone gets that of the fit's session, as pandas has it."""
        value, column = plain(value), self.columns.get(name, Column())
        if column.data_type != TIMESTAMP or not isinstance(value, datetime) or value.tzinfo:
            return value
        return (
            value.astimezone()
            if self.is_collected
            else value.replace(tzinfo=dates.zone_of(column.zone))
        )


class OneRow(Table):
    def __len__(self) -> int:
        return 1

    def numbers(self, name: str) -> Array:
        value = self._value(name)
        if not (value is None or isinstance(value, Number)):
            raise TypeError(f"Column {name!r} must be numeric, not {value!r:.60}.")
        return np.array([value], float)

    def distinct(self, name: str) -> tuple[list[Any], Array]:
        return [self._value(name)], np.zeros(1, np.intp)

    def vectors(self, name: str) -> Sequence[Any]:
        return [self._value(name)]

    def is_missing(self, name: str) -> Array:
        return np.array([self._value(name) is None])

    def _value(self, name: str) -> Any:
        value = self.rows
        for step in self._path(name):
            fields = value.asDict() if hasattr(value, "asDict") else plain(value)
            if fields is None:
                return None
            value = fields[_found(step, fields if isinstance(fields, Mapping) else (), name)]
        return self._plain(name, value)


@dataclass(frozen=True)
class ManyRows(Table):
    taken: Array | None = None  # which of the rows, if not all
    converted: dict[str, Any] = field(default_factory=dict)  # columns, shared by all `take`s

    def __len__(self) -> int:
        return len(self.rows if self.taken is None else self.taken)

    def numbers(self, name: str) -> Array:
        column = self._arrow(name)
        if pa.types.is_decimal(column.type):  # Arrow's own cast may miss the nearest double
            column = column.cast(pa.string())
        elif not any(is_kind(column.type) for is_kind in NUMERIC):
            raise TypeError(f"Column {name!r} must be numeric, not {column.type}.")
        return np.asarray(column.cast(pa.float64(), safe=False).to_numpy(zero_copy_only=False))

    def distinct(self, name: str) -> tuple[list[Any], Array]:
        if pa.types.is_nested((column := self._arrow(name)).type):
            raise TypeError(f"Column {name!r} must hold single values, not {column.type}.")
        encoded = column.dictionary_encode()
        values = [*(self._plain(name, value) for value in encoded.dictionary.to_pylist()), None]
        return values, encoded.indices.fill_null(len(values) - 1).to_numpy()

    def vectors(self, name: str) -> Sequence[Any]:
        first, *path = self._path(name)
        if path:
            return self._arrow(name).to_pylist()  # type: ignore[no-any-return]
        if name not in self.converted:
            self.converted[name] = self.rows[_found(first, self.names, name)].to_numpy()
        return [
            *map(plain, self.converted[name][slice(None) if self.taken is None else self.taken])
        ]

    def is_missing(self, name: str) -> Array:
        is_null = self._arrow(name).is_null(nan_is_null=True)
        return np.asarray(is_null.to_numpy(zero_copy_only=False))

    def date_part(self, name: str, part: str) -> Array:
        values, zone = self._arrow(name), self.columns.get(name, Column()).zone
        if not (pa.types.is_timestamp(values.type) or pa.types.is_date(values.type)):
            return super().date_part(name, part)
        moments, its_zone = values.to_numpy(zero_copy_only=False), getattr(values.type, "tz", None)
        # Times without a zone are on the fit's clock already.
        return dates.date_part(moments, part, dates.zone_of(zone or its_zone) if its_zone else UTC)

    def take(self, rows: Array) -> Table:
        return replace(self, taken=rows)

    def _arrow(self, name: str) -> pa.Array:
        if name not in self.converted:
            self.converted[name] = self._whole(name)
        return self.converted[name] if self.taken is None else self.converted[name].take(self.taken)

    def _whole(self, name: str) -> pa.Array:
        first, *path = self._path(name)
        column = self.rows[_found(first, self.names, name)]
        try:
            column = column if isinstance(column, pa.ChunkedArray) else pa.array(column)
        except (pa.ArrowInvalid, pa.ArrowTypeError) as error:
            raise TypeError(f"Column {name!r} holds values of several types: {error}") from None
        if column.null_count == len(column):  # whatever its type is
            return pa.nulls(len(column), pa.float64())
        column = column.combine_chunks() if isinstance(column, pa.ChunkedArray) else column
        for step in path:
            fields = column.type.names if pa.types.is_struct(column.type) else []
            column = column.flatten()[fields.index(_found(step, fields, name))]
        # Arrow cannot take rows from views of text, which polars gives.
        if pa.types.is_dictionary(column.type):
            return _without_views(column.dictionary).take(column.indices)
        return _without_views(column)


def plain(value: Any) -> Any:
    """A built-in value, or None for NaN and for the missing values of pandas."""
    if isinstance(value, np.generic):
        value = (value.astype("M8[us]") if isinstance(value, np.datetime64) else value).item()
    is_nan = isinstance(value, float | Decimal) and math.isnan(value)
    return None if is_nan or type(value).__name__ in ("NAType", "NaTType") else value


def _moment(value: Any, column: Column) -> datetime:
    """Without a time zone: in UTC if the fit had instants, and else on the value's own clock."""
    moment = datetime.fromisoformat(value.isoformat() if isinstance(value, date) else value)
    if column.data_type == TIMESTAMP:
        moment = moment.replace(tzinfo=moment.tzinfo or dates.zone_of(column.zone)).astimezone(UTC)
    return moment.replace(tzinfo=None)


def _found(step: str, names: Collection[Any], whole: str) -> Any:
    """Which of the `names` of columns, or of fields, is this step of a path."""
    if isinstance(names, Mapping) and step in names:
        return step
    matches = [n for n in names if n == step] or [n for n in names if _lower(n) == step.lower()]
    if len(matches) > 1:
        raise ValueError(f"{len(matches)} columns are named {whole!r}. Rename one.")
    if not matches:
        known = f" The columns are {listed([*map(str, names)], 12)}." if names else ""
        raise ValueError(f"Column {whole!r} is missing.{known}")
    return matches[0]


def _lower(name: Any) -> str:
    return str(name).lower()


def _without_views(column: pa.Array) -> pa.Array:
    solid = {pa.string_view(): pa.large_string(), pa.binary_view(): pa.large_binary()}
    return column.cast(solid[column.type]) if column.type in solid else column
