"""A frame that gains temporary columns, and loses them all at the end."""

import itertools
import uuid
from collections.abc import Iterable, Sequence

from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F

from ...model import expressions
from ...model.expressions import Expression
from ...numerics.linalg.matrices import Array
from .. import sql
from ..read.aliases import Aliases
from ..read.columns import Schema

# A constant array of more items is no literal, which Spark would unpack anew in every task.
MOST_LITERAL_ITEMS = 4096


def is_large(items: int) -> bool:
    return items > MOST_LITERAL_ITEMS


class Layers(Aliases):
    def __init__(self, df: DataFrame, schema: Schema, read: Iterable[Expression]) -> None:
        """The columns that are `read` get plain names, which SQL text can hold."""
        self.df = df
        self._temporary: list[str] = []
        self._names = (f"t{uuid.uuid4().hex[:8]}_{at}" for at in itertools.count())
        names = list(dict.fromkeys(name for own in read for name in expressions.columns(own)))
        aliases = self.add_columns(schema.values(df, names))
        super().__init__(schema, dict(zip(names, aliases, strict=True)))

    def taken(self, items: Array | Sequence[str], at: str, count: int | None = None) -> str:
        """SQL for a constant array's item `at` some position, or for `count` items from there."""
        function, arguments = (
            ("get", [at]) if count is None else ("slice", [f"{at} + 1", str(count)])
        )
        if not is_large(len(items)):
            return f"{function}({sql.literal(items)}, {', '.join(arguments)})"
        whole = sql.subquery(self.df.sparkSession, items)
        part = F.call_function(function, whole, *map(F.expr, arguments))
        return self.add_columns([F.least(part, part)])[0]  # as `sql.in_own_method`

    def add(self, values: Sequence[str]) -> list[str]:
        """The names of new columns with this SQL."""
        names = self.fresh(len(values))
        if names:
            self.df = self.df.selectExpr("*", *map(" AS ".join, zip(values, names, strict=True)))
        return names

    def add_columns(self, values: Sequence[Column]) -> list[str]:
        names = self.fresh(len(values))
        if names:
            self.df = self.df.withColumns(dict(zip(names, values, strict=True)))
        return names

    def add_once(self, *values: str) -> list[str]:
        """Through a generator, or Catalyst would copy all that led here into each use of them."""
        names = self.fresh(len(values))
        fields = ", ".join(map(" AS ".join, zip(values, names, strict=True)))
        self.df = self.df.selectExpr("*", f"inline_outer(array(struct({fields})))")
        return names

    def finish(self, outputs: Sequence[Column]) -> DataFrame:
        return self.df.select("*", *outputs).drop(*self._temporary)

    def fresh(self, count: int) -> list[str]:
        names = list(itertools.islice(self._names, count))
        self._temporary += names
        return names
