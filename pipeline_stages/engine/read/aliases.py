"""SQL text for a model's values, on a frame whose columns have been given plain names."""

from collections.abc import Mapping

from ...design import expressions
from ...design.expressions import Expression
from ...design.variables import Variable
from .. import sql
from .columns import Schema


class Aliases:
    def __init__(self, schema: Schema, aliases: Mapping[str, str]) -> None:
        """`aliases` are by the user's names for the columns."""
        self.schema, self.aliases = schema, aliases

    def alias(self, name: str) -> str:
        return self.aliases[name]

    def value(self, expression: Expression) -> str:
        return expressions.to_sql(expression, self.alias, sql.text)

    def level(self, variable: Variable) -> str:
        return sql.level(variable, self.alias, self.schema.type_of(variable))
