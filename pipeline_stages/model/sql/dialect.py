"""What all engines' SQL has in common, and the one function that writes it."""

import math
import re
from collections.abc import Callable, Mapping, Sequence
from string.templatelib import Template
from typing import Any

import numpy as np

from ...numerics.linalg.matrices import Array
from .. import dates
from ..variables import TIMESTAMP, Column

PLAIN = re.compile(r"[A-Za-z0-9_ .,:/+|-]*")  # text that no engine could misread in quotes
# Beyond this a number counts as infinite. It lies just under the exponentials that dialects cap.
LARGEST = 8e307
LONGEST_SQL = 2**22  # characters, of one term
ZONED_DAYS = range(-25_567, 47_482)  # 1900 to 2099, for an engine that knows no time zones


class Sql(str):
    """Text that is SQL already. Any other text in a template is a value, and is quoted."""


class Dialect:
    """A subclass says where its engine differs."""

    double, name_quote = Sql("DOUBLE"), '"'
    operations: Mapping[str, str] = frozendict()  # in place of an `Operation`'s own SQL
    without_nan = "{}"  # NaN as null, in an engine that has it
    has_arrays = False  # and so `code` and `item`
    date_parts: Mapping[str, str] = frozendict(
        {part: f"EXTRACT({part.upper()} FROM {{}})" for part in ("year", "month", "day", "hour")},
        wday="EXTRACT(DOW FROM {}) + 1",
    )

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

    def on_the_clock(self, value: Sql, column: Column) -> Sql:
        """A date or a timestamp as a time without a zone, in that of the fit."""
        if column.data_type != TIMESTAMP:
            return self.sql(t"CAST({value} AS TIMESTAMP)")
        second, zone = self.sql(t"EXTRACT(EPOCH FROM {value})"), dates.zone_of(column.zone)
        if zone.utcoffset(None) is None:  # it is a region
            return self.sql(t"timezone({str(zone)}, to_timestamp({second}))")
        return self.sql(t"timezone('UTC', to_timestamp({second} + {dates.offset_at(zone, 0)}))")

    def zone_offset(self, second: Sql, column: Column) -> Sql:
        """The seconds by which the fit's clock is ahead of a column's value, which is in UTC."""
        zone = dates.zone_of(column.zone)
        if zone.utcoffset(None) is not None:
            return self.quoted(dates.offset_at(zone, 0))
        changes, offsets = dates.offset_changes(zone, ZONED_DAYS)
        first, last = ZONED_DAYS.start * dates.DAY, ZONED_DAYS.stop * dates.DAY
        return self.steps(second, [first, *changes, last], [Sql("NULL"), *offsets, Sql("NULL")])

    def steps(
        self, value: Sql, edges: Sequence[Any], results: Sequence[Any], below: str = "<"
    ) -> Sql:
        """The result at the first of the sorted edges that the value is `below`, or the last."""
        if all(result == results[0] for result in results):
            return self.quoted(results[0])
        half = len(edges) // 2
        lower = self.steps(value, edges[:half], results[: half + 1], below)
        upper = self.steps(value, edges[half + 1 :], results[half + 1 :], below)
        return self.sql(
            t"CASE WHEN {value} {Sql(below)} {edges[half]} THEN {lower} ELSE {upper} END"
        )

    def if_finite(self, value: Sql, result: Sql) -> Sql:
        return self.sql(t"CASE WHEN ABS({value}) < {LARGEST} THEN {result} END")

    def greatest(self, values: Sequence[Sql]) -> Sql:
        return self.sql(t"GREATEST({values})")

    def let(self, value: Sql, body: Callable[[Sql], Sql]) -> Sql:
        """`body` of a value that it holds several times, computed once where that is possible."""
        if body(Sql("\0")).count("\0") * len(value) > LONGEST_SQL:
            raise ValueError("A term is too long for this dialect. Compute its input as a column.")
        return body(value)

    def code(self, text: Sql, levels: Sequence[str]) -> Sql:
        """The place of the text among the levels, from 0, or null."""
        raise NotImplementedError

    def item(self, values: Array, index: Sql) -> Sql:
        """The value at a place from 0, with null for NaN."""
        raise NotImplementedError
