"""Spark's own SQL, in which `transform` is written too."""

import itertools
import zlib
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from ...numerics.linalg.matrices import Array
from ..variables import BINARY, CHAR, TIMESTAMP, Column
from .dialect import PLAIN, Dialect, Sql

SHORT_ARRAY = 32  # a longer one is quicker to parse as one string
MOST_SPARE_BUCKETS = 4095  # up to here there are several buckets for each level
NOWHERE = 2**30  # a place far outside any array, which gives null


class Buckets(NamedTuple):
    """Levels sorted by a checksum that Python and SQL both have.

    Spark searches a map literal from end to end. Here a row looks in its own bucket alone.
    """

    starts: Array  # of each bucket
    size: int  # of the largest
    names: list[str]
    codes: Array  # of those

    @staticmethod
    def of(levels: Sequence[str]) -> Buckets:
        count = max(len(levels), min(4 * len(levels), MOST_SPARE_BUCKETS)) | 1
        buckets = np.array([zlib.crc32(name.encode()) for name in levels]) % count
        sizes, codes = np.bincount(buckets, minlength=count), np.argsort(buckets, kind="stable")
        starts, names = np.cumsum(sizes) - sizes, [levels[code] for code in codes.tolist()]
        return Buckets(starts.astype(np.int32), int(sizes.max()), names, codes.astype(np.int32))

    def bucket_of(self, level: Sql) -> Sql:
        return SPARK.sql(t"int(crc32(binary({level})) % {len(self.starts)})")

    @staticmethod
    def place_in(bucket: Sql, level: Sql) -> Sql:
        return SPARK.sql(t"pmod(int(array_position({bucket}, {level})) - 1, {NOWHERE})")


class Spark(Dialect):
    name_quote = "`"
    operations = frozendict(
        {"/": "TRY_DIVIDE({0}, {1})"},  # NULLIF would hold its argument twice
        fmod="TRY_MOD({0}, {1})",
        log1p="LOG1P({0})",
        floor="IF(ABS({0}) < 1e18, FLOOR({0}), {0})",  # which goes through a whole number
    )
    date_parts = frozendict(Dialect.date_parts, wday="DAYOFWEEK({})")
    without_nan = "NANVL({}, NULL)"
    has_arrays = True

    def name(self, path: Sequence[str]) -> Sql:
        name = super().name(path)  # Spark would substitute ${...} even between backticks
        return self.sql(t"IDENTIFIER({str(name)})") if "${" in name else name

    def text(self, value: str) -> str:
        is_plain = PLAIN.fullmatch(value)
        return f"'{value}'" if is_plain else f"CAST(X'{value.encode().hex()}' AS STRING)"

    def number(self, value: float) -> str:
        return super().number(value) if np.isfinite(value) else f"double('{value}')"

    def as_number(self, value: Sql, column: Column) -> Sql:
        """Only a response may be text here, as a CSV's blank column is."""
        cast = Sql("TRY_CAST" if column.data_type in ("string", CHAR) else "CAST")
        return self.sql(t"{cast}({value} AS DOUBLE)")

    def as_text(self, value: Sql, column: Column) -> Sql:
        if column.data_type == TIMESTAMP:  # in UTC, whatever the session's time zone
            return self.sql(t"string({self._in_utc(value)})")
        if column.data_type == BINARY:
            return self.sql(t"hex({value})")
        text = self.sql(t"string(binary({value}))" if column.collation else t"string({value})")
        return self.sql(t"rtrim({text})") if column.data_type == CHAR else text

    def on_the_clock(self, value: Sql, column: Column) -> Sql:
        if column.data_type != TIMESTAMP:
            return self.sql(t"CAST({value} AS TIMESTAMP_NTZ)")
        return self.sql(t"convert_timezone('UTC', {column.zone}, {self._in_utc(value)})")

    def _in_utc(self, value: Sql) -> Sql:
        epoch = Sql("TIMESTAMP_NTZ '1970-01-01 00:00:00'")
        return self.sql(t"timestampadd(MICROSECOND, unix_micros({value}), {epoch})")

    def let(self, value: Sql, body: Callable[[Sql], Sql]) -> Sql:
        return self.sql(t"transform(array({value}), eta -> {body(Sql('eta'))})[0]")

    def code(self, text: Sql, levels: Sequence[str]) -> Sql:
        buckets = Buckets.of(levels)
        start = self.sql(t"get({self.array(buckets.starts)}, {buckets.bucket_of(text)})")
        bucket = self.sql(t"slice({self.array(buckets.names)}, {start} + 1, {buckets.size})")
        place = buckets.place_in(bucket, text)
        return self.sql(t"get({self.array(buckets.codes)}, {start} + {place})")

    def item(self, values: Array, index: Sql) -> Sql:
        return self.sql(t"NANVL(get({self.array(values)}, {index}), NULL)")

    def array(self, items: Array | Sequence[str]) -> Sql:
        """A constant array of doubles, of ints or of text, which Spark builds once."""
        if not isinstance(items, np.ndarray):
            whole = "".join(items)
            marks = (f",{n}:" if n else "," for n in itertools.count())
            separator = next(mark for mark in marks if mark not in whole)
            return self.sql(t"split({separator.join(items)}, {separator})")
        if len(items) <= SHORT_ARRAY:
            return self.sql(t"array({items.tolist()})")
        kind = Sql("double" if items.dtype == float else "int")
        return self.sql(t"CAST(split({','.join(map(repr, items.tolist()))}, ',') AS array<{kind}>)")


SPARK = Spark()
