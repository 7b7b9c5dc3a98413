"""What all engines' SQL has in common, and the one function that writes it."""

import math
import re
from collections.abc import Callable, Mapping, Sequence
from string.templatelib import Template
from typing import Any

import numpy as np

from ...numerics.linalg.matrices import Array
from ..variables import Column

PLAIN = re.compile(r"[A-Za-z0-9_ .,:/+|-]*")  # text that no engine could misread in quotes


class Sql(str):
    """Text that is SQL already. Any other text in a template is a value, and is quoted."""


class Dialect:
    """A subclass says where its engine differs."""

    double, name_quote = Sql("DOUBLE"), '"'
    operations: Mapping[str, str] = frozendict()  # in place of an `Operation`'s own SQL
    without_nan = "{}"  # NaN as null, in an engine that has it
    has_arrays = False  # and so `code` and `item`

    def sql(self, template: Template) -> Sql:
        """The template's text, with each value in it quoted. A list has commas between."""
        parts = (part if isinstance(part, str) else self.quoted(part.value) for part in template)
        return Sql("".join(parts))

    def quoted(self, value: Any) -> Sql:
        match value:
            case Sql():
                return value
            case str():
                return Sql(self.text(value))
            case int() | np.integer():
                return Sql(value)
            case float():
                return Sql(
                    f"CAST(NULL AS {self.double})" if math.isnan(value) else self.number(value)
                )
        return Sql(", ".join(map(self.quoted, value)))

    def name(self, path: Sequence[str]) -> Sql:
        mark = self.name_quote
        return Sql(".".join(mark + part.replace(mark, 2 * mark) + mark for part in path))

    def text(self, value: str) -> str:
        return "'" + value.replace("'", "''") + "'"

    def number(self, value: float) -> str:
        """A literal that every engine reads as this very double."""
        digits = repr(float(value))
        return f"({digits if 'e' in digits else digits + 'e0'})"

    def as_number(self, value: Sql, column: Column) -> Sql:
        return self.sql(t"CAST({value} AS {self.double})")

    def of_condition(self, condition: Sql) -> Sql:
        """1 or 0."""
        return self.as_number(condition, Column("boolean"))

    def as_text(self, value: Sql, column: Column) -> Sql:
        """A column's value as the fit spelt its levels, to be compared byte by byte."""
        raise NotImplementedError

    def greatest(self, values: Sequence[Sql]) -> Sql:
        return self.sql(t"GREATEST({values})")

    def let(self, value: Sql, body: Callable[[Sql], Sql]) -> Sql:
        """`body` of a value that it holds several times, computed once where that is possible."""
        return body(value)

    def code(self, text: Sql, levels: Sequence[str]) -> Sql:
        """The place of the text among the levels, from 0, or null."""
        raise NotImplementedError

    def item(self, values: Array, index: Sql) -> Sql:
        """The value at a place from 0, with null for NaN."""
        raise NotImplementedError
