"""SQL for a model's values, on a frame whose columns have been given plain names."""

import math
from collections.abc import Mapping, Sequence

from pyspark.sql import types as T

from ...model.expressions import Expression, call, has_gap, ifelse
from ...model.sql.spark import SPARK
from ...model.sql.writer import Writer
from ...model.variables import ARRAY, CHAR, FLAG, MISSING, NUMBER, TEXT, Column, Variable
from ..sql import Sql, is_finite, sql
from .columns import Schema
from .layout import DENSE

LARGEST_EXACT = 2**53  # whole number in a double


class Aliases:
    def __init__(
        self, schema: Schema, aliases: Mapping[str, Sql], fitted: Mapping[str, Column]
    ) -> None:
        """`aliases` are by the user's names for the columns, and so is what the fit saw of them."""
        self.schema, self.aliases, self.fitted = schema, aliases, fitted
        self.value = Writer(SPARK, self._column).value

    def level(self, variable: Variable) -> Sql:
        """A category's level as text. It is null if the row is invalid."""
        if not variable.is_filled:
            return self._spelt(variable)
        if variable.kind == TEXT:  # which is null only in a gap
            return sql(t"coalesce({self._spelt(variable)}, {MISSING})")
        is_gap = self.value(has_gap(variable.expression))
        return sql(t"coalesce({self._spelt(variable)}, if({is_gap} = 1, {MISSING}, NULL))")

    def with_gaps(self, value: Expression) -> Sql:
        """Null or NaN only where its columns have a gap. Any other bad value is infinite."""
        if value.is_column or not value.columns:
            return self.value(value)
        bad = ifelse(has_gap(value), math.nan, math.inf)
        return self.value(ifelse(call("is.na", value), bad, value))

    def _spelt(self, variable: Variable) -> Sql:
        if variable.kind == TEXT:
            value, column = self._column(variable.expression.value)
            is_padded = variable.data_type and column.data_type == CHAR
            return SPARK.as_text(
                value, column._replace(data_type=CHAR if is_padded else variable.data_type)
            )
        value, kind = self.value(variable.expression), self.schema.type_of(variable)
        if variable.kind == FLAG:
            return sql(t"CASE {value} WHEN 1 THEN '1' WHEN 0 THEN '0' END")
        if variable.is_binned:
            return sql(t"string(int({value}))")
        if isinstance(kind, T.IntegralType):
            return sql(t"string({self.aliases[variable.expression.value]})")
        # 1998.0 is the level "1998", so that it is the same in a column of any numeric type.
        as_double = sql(t"""CASE WHEN abs({value}) < {LARGEST_EXACT} AND {value} = rint({value})
            THEN string(bigint({value})) WHEN {is_finite(value)} THEN string({value}) END""")
        if not isinstance(kind, T.DecimalType):
            return as_double
        decimal = self.aliases[variable.expression.value]
        return sql(t"""CASE WHEN {decimal} = floor({decimal}) THEN string(floor({decimal}))
            WHEN try_cast({value} AS {Sql(kind.simpleString())}) = {decimal} THEN {as_double}
            ELSE trim(TRAILING '0' FROM string({decimal})) END""")

    def packed(self, part: Sequence[Variable], leading: Sequence[Sql]) -> Sql:
        """A list as `layout` describes it: of plain numbers, of one array, or of one vector."""

        def start(*rest: Sql | int) -> Sql:
            return sql(t"array({[sql(t'double({value})') for value in (*leading, *rest)]})")

        if not part or part[0].kind == NUMBER:
            return start(
                DENSE,
                *(
                    (self.with_gaps if v.is_filled and not v.curve else self.value)(v.expression)
                    for v in part
                ),
            )
        name = self.aliases[part[0].name]
        size, values = sql(t"{name}.size"), sql(t"{name}.values")
        indices = sql(t"CAST({name}.indices AS array<double>)")
        of_an_array = sql(t"ELSE concat({start(DENSE)}, CAST({name} AS array<double>))")
        of_a_vector = sql(t"""WHEN {size} IS NULL THEN concat({start(DENSE)}, {values})
            WHEN get({values}, 0) = 1 AND array_min({values}) = 1 AND array_max({values}) = 1
                THEN concat({start(sql(t"-2D - {size}"))}, {indices})
            ELSE concat({start(size)}, {indices}, {values})""")
        present = of_an_array if part[0].kind == ARRAY else of_a_vector
        return sql(t"CASE WHEN {name} IS NULL THEN {start(Sql('NULL'))} {present} END")

    def _column(self, name: str) -> tuple[Sql, Column]:
        column = self.schema.described(name)
        return self.aliases[name], column._replace(
            zone=self.fitted.get(name, column).zone or column.zone
        )
