"""The engines beside Spark that `toSQL` writes for. Each is tested on its own."""

import json
from collections.abc import Callable, Sequence

from ...numerics.linalg.matrices import Array
from ..variables import BINARY, CHAR, TIMESTAMP, Column
from .dialect import PLAIN, Dialect, Sql

# Where an engine would raise an error, an exponential is held between these powers of e.
LEAST, MOST = -700, 709
POWER_IN_DOMAIN = (
    "CASE WHEN NOT ({0} < 0 AND {1} <> FLOOR({1}) OR {0} = 0 AND {1} < 0) THEN POWER({0}, {1}) END"
)


class DuckDB(Dialect):
    operations = frozendict(
        log="TRY(LN({0}))",
        sqrt="TRY(SQRT({0}))",
        sin="TRY(SIN({0}))",
        cos="TRY(COS({0}))",
    )
    without_nan = "NULLIF({}, 'NaN'::DOUBLE)"
    has_arrays = True

    def as_text(self, value: Sql, column: Column) -> Sql:
        if column.data_type in ("string", CHAR):
            # This takes text alone. A CSV's Yes and No, read as booleans, would match no level.
            text = t"rtrim({value})" if column.data_type == CHAR else t"repeat({value}, 1)"
        elif column.data_type == BINARY:
            text = t"hex({value})"
        elif column.data_type == TIMESTAMP:
            text = t"CAST(make_timestamp(epoch_us({value})) AS TEXT)"
        else:
            text = t"CAST({value} AS TEXT)"
        return self.sql(t'({self.sql(text)} COLLATE "binary")')

    def let(self, value: Sql, body: Callable[[Sql], Sql]) -> Sql:
        return self.sql(t"list_transform([{value}], lambda eta: {body(Sql('eta'))})[1]")

    def code(self, text: Sql, levels: Sequence[str]) -> Sql:
        return self.sql(t"CAST(enum_code(TRY_CAST({text} AS ENUM({levels}))) AS BIGINT)")

    def item(self, values: Array, index: Sql) -> Sql:
        return self.sql(t"CAST([{values.tolist()}] AS DOUBLE[])[1 + {index}]")


class SQLite(Dialect):
    double, name_quote = Sql("REAL"), "`"  # in double quotes, a missing column would be text
    date_parts = frozendict(
        year="strftime('%Y', {})",
        month="strftime('%m', {})",
        day="strftime('%d', {})",
        hour="strftime('%H', {})",
        wday="strftime('%w', {}) + 1",
    )

    def as_number(self, value: Sql, column: Column) -> Sql:
        """A cast alone would read 'NA' as 0."""
        number = super().as_number(value, column)
        return self.sql(t"CASE WHEN {number} = {value} THEN {number} END")

    def of_condition(self, condition: Sql) -> Sql:
        return super().as_number(condition, Column())

    def as_text(self, value: Sql, column: Column) -> Sql:
        if column.data_type.startswith(TIMESTAMP):  # whose microseconds `datetime` would lose
            in_utc = self.sql(t"substr({value}, 27) IN ('', 'Z', '+00:00')")
            has_micros = self.sql(t"{value} GLOB {'*.' + '[0-9]' * 6 + '*'} AND {in_utc}")
            exact = self.sql(t"replace(substr({value}, 1, 26), 'T', ' ')")
            spelt = self.sql(t"iif({has_micros}, {exact}, datetime({value}, 'subsec'))")
            return self.sql(t"rtrim(rtrim({spelt}, '0'), '.')")
        if column.data_type == "boolean":
            return self.sql(t"CASE {value} WHEN 1 THEN 'true' WHEN 0 THEN 'false' END")
        if column.data_type == BINARY:
            return self.sql(t"CASE WHEN {value} IS NOT NULL THEN hex({value}) END")
        text = t"rtrim({value})" if column.data_type == CHAR else t"CAST({value} AS TEXT)"
        return self.sql(t"({self.sql(text)} COLLATE BINARY)")

    def on_the_clock(self, value: Sql, column: Column) -> Sql:
        # The text is cut to whole seconds if it has microseconds, which SQLite would round.
        spelt = self.as_text(value, column._replace(data_type=TIMESTAMP))
        whole = self.sql(t"unixepoch(substr({spelt}, 1, 19))")
        offset = self.zone_offset(self.sql(t"unixepoch({value})"), column)
        return self.sql(t"datetime({whole} + {offset}, 'unixepoch')")

    def greatest(self, values: Sequence[Sql]) -> Sql:
        if len(values) > 100:  # a function takes few more arguments
            values = [self.greatest(values[half::2]) for half in range(2)]
        return self.sql(t"MAX({values})")

    def let(self, value: Sql, body: Callable[[Sql], Sql]) -> Sql:
        return self.sql(t"(SELECT {body(Sql('eta'))} FROM (SELECT {value} AS eta))")


class Postgres(Dialect):
    double = Sql("FLOAT8")
    operations = frozendict(
        {"^": POWER_IN_DOMAIN},
        # Unlike GREATEST and LEAST, these functions keep a null.
        log="LN(NULLIF(float8larger({0}, 0), 0))",
        sqrt="SQRT(NULLIF(float8larger({0}, -1e-300), -1e-300))",
        exp=f"EXP(float8larger(float8smaller(NULLIF({{0}}, 'NaN'), {MOST}), {LEAST}))",
        sin="SIN(NULLIF(NULLIF({0}, 'Infinity'), '-Infinity'))",
        cos="COS(NULLIF(NULLIF({0}, 'Infinity'), '-Infinity'))",
        # It has no remainder of doubles. With the divisor in two parts, the products are exact.
        fmod="{0} - TRUNC({0} / NULLIF({1}, 0)) * CAST({1} AS FLOAT4)"
        " - TRUNC({0} / NULLIF({1}, 0)) * ({1} - CAST({1} AS FLOAT4))",
    )
    without_nan = "NULLIF({}, 'NaN')"
    has_arrays = True

    def text(self, value: str) -> str:
        """An escape string reads alike under any setting."""
        quoted = super().text(value)
        return "E" + quoted.replace("\\", "\\\\") if "\\" in value else quoted

    def number(self, value: float) -> str:
        return f"{super().number(value)}::FLOAT8"

    def as_number(self, value: Sql, column: Column) -> Sql:
        is_flag = column.data_type == "boolean"
        return super().as_number(self.sql(t"CAST({value} AS INT)") if is_flag else value, column)

    def as_text(self, value: Sql, column: Column) -> Sql:
        if column.data_type == BINARY:
            value = self.sql(t"UPPER(encode({value}, 'hex'))")
        elif column.data_type == TIMESTAMP:
            value = self.sql(t"to_timestamp(EXTRACT(EPOCH FROM {value})) AT TIME ZONE 'UTC'")
        elif column.data_type == CHAR:
            value = self.sql(t"rtrim({value})")
        return self.sql(t'(CAST({value} AS TEXT) COLLATE "C")')

    def let(self, value: Sql, body: Callable[[Sql], Sql]) -> Sql:
        return self.sql(
            t"(SELECT {body(Sql('eta'))} FROM (SELECT {value} AS eta OFFSET 0) AS once)"
        )

    def code(self, text: Sql, levels: Sequence[str]) -> Sql:
        codes = json.dumps({level: code for code, level in enumerate(levels)}, ensure_ascii=False)
        return self.sql(t"CAST({codes}::JSONB ->> {text} AS INT)")

    def item(self, values: Array, index: Sql) -> Sql:
        array = "{" + ",".join(map(repr, values.tolist())) + "}"
        return self.sql(t"NULLIF(({array}::FLOAT8[])[1 + {index}], 'NaN')")


class MySQL(Dialect):
    """Also MariaDB."""

    name_quote = "`"
    operations = frozendict({"^": POWER_IN_DOMAIN}, exp=f"EXP(LEAST({{0}}, {MOST}))")
    date_parts = frozendict(Dialect.date_parts, wday="DAYOFWEEK({})")

    def on_the_clock(self, value: Sql, column: Column) -> Sql:
        second = self.sql(t"(TO_SECONDS({value}) - TO_SECONDS('1970-01-01'))")
        offset = self.zone_offset(second, column)
        return self.sql(t"(CAST({value} AS DATETIME(6)) + INTERVAL ({offset}) SECOND)")

    def text(self, value: str) -> str:
        """A backslash's meaning depends on a setting, and other letters' on the connection."""
        return f"'{value}'" if PLAIN.fullmatch(value) else f"X'{value.encode().hex()}'"

    def as_text(self, value: Sql, column: Column) -> Sql:
        if column.data_type.startswith(TIMESTAMP):
            moment = self.sql(t"TRIM(TRAILING '0' FROM CAST({value} AS DATETIME(6)))")
            value = self.sql(t"TRIM(TRAILING '.' FROM {moment})")
        elif column.data_type == "boolean":
            value = self.sql(t"CASE {value} WHEN 1 THEN 'true' WHEN 0 THEN 'false' END")
        elif column.data_type in (BINARY, CHAR):
            value = self.sql(t"HEX({value})" if column.data_type == BINARY else t"RTRIM({value})")
        return self.sql(t"CAST(CONVERT({value} USING utf8mb4) AS BINARY)")
