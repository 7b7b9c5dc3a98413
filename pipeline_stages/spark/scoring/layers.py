"""A frame that gains temporary columns, and loses them all at the end."""

import itertools
import uuid
from collections.abc import Callable, Iterable, Mapping, Sequence

import numpy as np
import pyarrow as pa
from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F

from ...model.expressions import Expression
from ...model.sql.spark import Buckets
from ...model.variables import Column as FittedColumn
from ...model.variables import Variable
from ...numerics.linalg.matrices import Array
from ..passes.shipping import shipped
from ..read.aliases import Aliases
from ..read.columns import Schema
from ..sql import Sql, apart_if_long, error, in_own_method, literal, sql, subquery

# A constant array of more items is no literal, which Spark would unpack anew in every task.
MOST_LITERAL_ITEMS = 4096
FEW_LEVELS = 12  # are quicker to search one by one


def is_large(items: int) -> bool:
    return items > MOST_LITERAL_ITEMS


class Layers(Aliases):
    def __init__(
        self,
        df: DataFrame,
        schema: Schema,
        read: Iterable[Expression],
        fitted: Mapping[str, FittedColumn],
    ) -> None:
        """The columns that are `read` get plain names, which SQL text can hold."""
        self.df, self._temporary = df, list[Sql]()
        self._names = (Sql(f"t{uuid.uuid4().hex[:8]}_{at}") for at in itertools.count())
        names = [*dict.fromkeys(*expression.columns for expression in read)]
        aliases = self.add_columns(schema.values(df, names))
        super().__init__(schema, dict(zip(names, aliases, strict=True)), fitted)

    def fresh(self, count: int) -> list[Sql]:
        names = list(itertools.islice(self._names, count))
        self._temporary += names
        return names

    def add(self, values: Sequence[Sql]) -> list[Sql]:
        """The names of new columns with this SQL."""
        if names := self.fresh(len(values)):
            self.df = self.df.selectExpr("*", *map(" AS ".join, zip(values, names, strict=True)))
        return names

    def add_columns(self, values: Sequence[Column]) -> list[Sql]:
        if names := self.fresh(len(values)):
            self.df = self.df.withColumns(dict(zip(names, values, strict=True)))
        return names

    def add_once(self, *values: Sql) -> list[Sql]:
        """Through a generator, or Catalyst would copy all that led here into each use of them."""
        names = self.fresh(len(values))
        fields = [sql(t"{value} AS {name}") for value, name in zip(values, names, strict=True)]
        self.df = self.df.selectExpr("*", sql(t"inline_outer(array(struct({fields})))"))
        return names

    def add_computed(self, function: Callable[..., Array], lists: Sequence[Sql]) -> Sql:
        """An array column, by a UDF whose `function` of Arrow lists gives (rows, k) numbers."""

        def on_lists(*lists: pa.Array) -> pa.Array:
            with np.errstate(invalid="ignore", over="ignore"):
                values = function(*lists)
            bounds = np.arange(0, values.size + 1, values.shape[1], dtype=np.int32)
            return pa.ListArray.from_arrays(bounds, values.ravel())

        on_a_worker = shipped(on_lists)

        def hinted(*lists: pa.Array) -> pa.Array:  # Spark reads the kind of UDF from these hints
            return on_a_worker(*lists)

        udf = F.arrow_udf(hinted, "array<double>")  # type: ignore[attr-defined]
        return self.add_columns([udf(*map(F.expr, lists))])[0]

    def add_codes(self, variables: Sequence[Variable]) -> tuple[list[Sql], list[Sql]]:
        """The names of each category's level and code. An unseen level's follows the last."""
        levels = self.add([apart_if_long(self.level(variable)) for variable in variables])
        codes, starts = {}, {}
        for variable, level in zip(variables, levels, strict=True):
            place = sql(t"int(array_position({literal(variable.levels[:FEW_LEVELS])}, {level}))")
            codes[level] = sql(t"pmod({place} - 1, {len(variable.levels) + 1})")
        pairs = zip(variables, levels, strict=True)
        many = {level: Buckets.of(v.levels) for v, level in pairs if len(v.levels) > FEW_LEVELS}
        for level, buckets in many.items():  # the cost must not grow with their number
            starts[level] = in_own_method(self.taken(buckets.starts, buckets.bucket_of(level)))
        for (level, buckets), start in zip(many.items(), self.add([*starts.values()]), strict=True):
            place = buckets.place_in(self.taken(buckets.names, start, buckets.size), level)
            found = self.taken(buckets.codes, sql(t"{start} + {place}"))
            codes[level] = sql(
                t"coalesce({found}, if({level} IS NULL, NULL, {len(buckets.codes)}))"
            )
        return levels, self.add([*map(in_own_method, codes.values())])

    def response(self, response: Variable, unseen: str) -> Sql:
        """As a number. A class that the fit did not see is an "error", "null", or one "more"."""
        if not response.is_category:
            return self.value(response.expression)
        (level,), (code,) = self.add_codes([response])
        remedy = 'Filter it out, or set handleInvalid="skip".'
        message = f"{response.subject} has the class '", sql(t"left({level}, 60)")
        instead = {
            "error": error(*message, f"', which the fit did not see. {remedy}"),
            "null": Sql("NULL"),
        }
        return sql(
            t"double(if({code} = {len(response.levels)}, {instead.get(unseen, code)}, {code}))"
        )

    def taken(self, items: Array | Sequence[str], at: Sql, count: int | None = None) -> Sql:
        """A constant array's item `at` some position, or `count` items from there."""
        function = Sql("get" if count is None else "slice")
        arguments = [at] if count is None else [sql(t"{at} + 1"), sql(t"{count}")]
        if not is_large(len(items)):
            return sql(t"{function}({literal(items)}, {arguments})")
        whole = subquery(self.df.sparkSession, items)
        part = F.call_function(function, whole, *map(F.expr, arguments))
        return self.add_columns([F.least(part, part)])[0]  # as `in_own_method`

    def finish(self, outputs: Sequence[Column]) -> DataFrame:
        return self.df.select("*", *outputs).drop(*self._temporary)
