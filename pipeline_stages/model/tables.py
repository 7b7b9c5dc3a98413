"""Rows to score without Spark, by column: one row, a pandas frame, or an Arrow table."""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property
from numbers import Number
from typing import Any

import numpy as np
import pyarrow as pa

from ..numerics.linalg.matrices import Array
from .listing import listed
from .variables import CHAR, Column, as_text

NUMERIC = pa.types.is_integer, pa.types.is_floating, pa.types.is_boolean, pa.types.is_null


class Table(ABC):
    """As in Spark, a name's case does not matter, and "s.x" is a struct's field."""

    def __init__(self, rows: Any, names: Iterable[Any], columns: Mapping[str, Column]) -> None:
        """`columns` are as the fit saw them."""
        self.rows, self.names, self.columns = rows, names, columns

    @staticmethod
    def of(rows: Any, columns: Mapping[str, Column]) -> Table:
        if hasattr(rows, "sparkSession"):
            raise TypeError("For a Spark DataFrame, use the model's transform.")
        if hasattr(rows, "asDict"):  # Spark's Row
            return OneRow(rows.asDict(recursive=True), columns)
        if isinstance(rows, Mapping) or (hasattr(rows, "iloc") and rows.ndim == 1):
            return OneRow(dict(rows), columns)
        if hasattr(rows, "iloc"):  # whose other columns need not convert to Arrow
            return ManyRows(rows, rows.columns, columns)
        if hasattr(rows, "__arrow_c_stream__"):
            table = pa.table(rows)
            return ManyRows(table, table.column_names, columns)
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
    def take(self, rows: Array) -> Table: ...

    def equals(self, name: str, text: str) -> Array:
        """By the collation, or the padding, that the column had in the fit."""
        data_type, collation, _ = self.columns.get(name, Column())
        if collation not in ("", "UTF8_LCASE"):
            raise TypeError(f"Only Spark compares {name!r} by {collation}. Use transform.")

        def spelt(value: Any, data_type: str) -> str:
            return as_text(value, data_type).lower() if collation else as_text(value, data_type)

        wanted = spelt(text, CHAR if data_type == CHAR else "")
        values, places = self.distinct(name)
        found = [
            math.nan if value is None else spelt(value, data_type) == wanted for value in values
        ]
        return np.asarray(np.array(found, float)[places])

    def _find(self, name: str) -> tuple[Any, Sequence[str]]:
        """The name of the column that holds it, and the path within that."""
        if name in self.names:
            return name, ()
        first, *path = self.columns.get(name, Column()).path or (name,)
        if first.lower() not in self._by_lower_case:
            names = listed([*map(str, self.names)], 12)
            raise ValueError(f"Column {name!r} is missing. The columns are {names}.")
        return (first if first in self.names else self._by_lower_case[first.lower()]), path

    @cached_property
    def _by_lower_case(self) -> dict[str, Any]:
        return {str(name).lower(): name for name in self.names}


class OneRow(Table):
    def __init__(self, row: Mapping[str, Any], columns: Mapping[str, Column]) -> None:
        super().__init__(row, row, columns)

    def __len__(self) -> int:
        return 1

    def numbers(self, name: str) -> Array:
        value = _plain(self._value(name))
        if not (value is None or isinstance(value, Number)):
            raise TypeError(f"Column {name!r} must be numeric, not {value!r:.60}.")
        return np.array([value], float)

    def distinct(self, name: str) -> tuple[list[Any], Array]:
        return [_plain(self._value(name))], np.zeros(1, np.intp)

    def vectors(self, name: str) -> Sequence[Any]:
        return [self._value(name)]

    def take(self, rows: Array) -> Table:
        return self

    def _value(self, name: str) -> Any:
        first, path = self._find(name)
        value = self.rows[first]
        for field in path:
            value = value and value.get(field)
        return value


class ManyRows(Table):
    def __len__(self) -> int:
        return len(self.rows)

    def numbers(self, name: str) -> Array:
        column = self._arrow(name)
        if pa.types.is_decimal(column.type):  # Arrow's own cast may miss the nearest double
            column = column.cast(pa.string())
        elif not any(is_kind(column.type) for is_kind in NUMERIC):
            raise TypeError(f"Column {name!r} must be numeric, not {column.type}.")
        return np.asarray(column.cast(pa.float64(), safe=False).to_numpy())

    def distinct(self, name: str) -> tuple[list[Any], Array]:
        encoded = self._arrow(name).dictionary_encode().combine_chunks()
        values = [*map(_plain, encoded.dictionary.to_pylist()), None]
        return values, encoded.indices.fill_null(len(values) - 1).to_numpy()

    def vectors(self, name: str) -> Sequence[Any]:
        column = self.rows[self._find(name)[0]] if name in self.names else self._arrow(name)
        return column.to_numpy()  # type: ignore[no-any-return]

    def take(self, rows: Array) -> Table:
        return ManyRows(self.rows.take(rows), self.names, self.columns)

    def _arrow(self, name: str) -> pa.ChunkedArray:
        first, path = self._find(name)
        try:
            column = self.rows[first]
            column = column if isinstance(column, pa.ChunkedArray) else pa.array(column)
            column = column if isinstance(column, pa.ChunkedArray) else pa.chunked_array([column])
        except (pa.ArrowInvalid, pa.ArrowTypeError) as error:
            raise TypeError(f"Column {name!r} holds values of several types: {error}") from None
        for field in path:
            column = column.flatten()[column.type.get_field_index(field)]
        if pa.types.is_dictionary(column.type):
            kind = column.type.value_type
            kind = pa.large_string() if pa.types.is_string_view(kind) else kind
            column = column.cast(pa.dictionary(pa.int32(), kind)).cast(kind)
        return column


def _plain(value: Any) -> Any:
    """A built-in value, or None for NaN and for the missing values of pandas."""
    if isinstance(value, np.generic):
        value = (value.astype("M8[us]") if isinstance(value, np.datetime64) else value).item()
    return value if (value == value) is True else None
