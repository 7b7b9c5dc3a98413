"""A model's prediction as one SQL expression that stands on its own."""

import math
import re
from collections.abc import Callable, Sequence

import numpy as np

from ...model import expressions
from ...model.expressions import double, finite_or_null
from ...model.predictor import EDGE, Predictor
from ...model.variables import TEXT, Variable
from ...numerics.linalg.matrices import Array
from .. import sql

NO_EXPOSURE = -1e300  # an offset whose exponential is zero


def prediction_sql(predictor: Predictor, outer: Callable[[list[str]], str], dialect: str) -> str:
    """`outer` gives the prediction from the SQL of each linear predictor."""
    if any(variable.is_list for variable in predictor.variables):
        raise ValueError(
            "toSQL needs a model of plain columns. Fit it with a formula, "
            "or on featuresCols of numbers and text."
        )
    if dialect.lower() == "spark":
        return outer(_Writer(predictor, _spark_name, sql.text).margins())
    try:
        import sqlglot
    except ImportError:
        raise ImportError(
            "Other dialects need sqlglot: install this package's 'sql' extra."
        ) from None

    # Names and levels pass through the translation as placeholders, so no parser ever sees them.
    nodes: dict[str, sqlglot.exp.Expression] = {}

    def held(node: sqlglot.exp.Expression) -> str:
        nodes[key := f"p{len(nodes)}"] = node
        return key

    writer = _Writer(
        predictor,
        lambda name: held(sqlglot.exp.Column(this=sqlglot.exp.Identifier(this=name, quoted=True))),
        lambda text: held(sqlglot.exp.Literal.string(text)),
    )
    tree = sqlglot.parse_one(outer(writer.margins()), read="spark")
    tree = tree.transform(
        lambda n: nodes[n.name].copy() if isinstance(n, sqlglot.exp.Column) else n, copy=False
    )
    return tree.sql(dialect=dialect.lower())


def _spark_name(name: str) -> str:
    # Spark would substitute ${...} even between backticks.
    return f"IDENTIFIER({sql.text(sql.quoted(name))})" if "${" in name else sql.quoted(name)


class _Writer(expressions.SqlWriter):
    def __init__(
        self, predictor: Predictor, name: Callable[[str], str], text: Callable[[str], str]
    ) -> None:
        self.predictor, self._name, self._text = predictor, name, text
        self.is_guarded = name is not _spark_name

    def name(self, column: str) -> str:
        return self._name(column)

    def text(self, value: str) -> str:
        return self._text(value)

    def margins(self) -> list[str]:
        predictor, margins = self.predictor, []
        offsets = [self._offset(offset) for offset in predictor.offsets]
        for k, intercept in enumerate(predictor.coefficients[:, 0]):
            summands = [double(intercept), *offsets]
            for effects, categories, numbers in predictor.scalar_terms:
                table = effects[..., k]
                if categories in predictor.encoding.empty_cells and predictor.unseen == "error":
                    table = np.where(predictor.encoding.is_empty(categories), np.nan, table)
                own = [predictor.variables[at] for at in categories]
                factors = [self._number(predictor.variables[at].expression) for at in numbers]
                summands.append(" * ".join([*factors, self._chosen(table, own)]))
            margins.append(self._within_range(f"({sql.total(summands)})"))
        return margins

    def _offset(self, offset: expressions.Expression) -> str:
        exposures = expressions.exposures(offset) if self.predictor.has_exposures else []
        cases = [f"WHEN {self.value(value)} = 0 THEN {double(NO_EXPOSURE)}" for value in exposures]
        number = self._number(offset)
        return f"CASE {' '.join(cases)} ELSE {number} END" if cases else number

    def _within_range(self, margin: str) -> str:
        low, high = self.predictor.fit.family.predictor_range
        if math.isinf(low) and math.isinf(high):
            return margin
        side, edge, slack = (">", low, -EDGE) if math.isfinite(low) else ("<", high, EDGE)
        return (
            f"(CASE WHEN {margin} {side} {double(edge)} THEN {margin} "
            f"WHEN {margin} {side} {double(edge + slack)} THEN {double(edge)} END)"
        )

    def _number(self, expression: expressions.Expression) -> str:
        return finite_or_null(self.value(expression))

    def _chosen(self, effects: Array, variables: Sequence[Variable]) -> str:
        """The effect at a row's levels."""
        if not variables:
            return "NULL" if np.isnan(effects) else double(float(effects))
        variable, *others = variables
        if variable.kind == TEXT:
            value = f"CAST({self.name(variable.expression[1])} AS STRING)"
            present, levels = value, [self.text(level) for level in variable.levels]
        else:
            # A whole number is compared as it is, since a double cannot hold every id.
            is_id = variable.expression[0] == expressions.COLUMN and any(
                re.fullmatch(r"-?\d{16,}", level) for level in variable.levels
            )
            present = self._number(variable.expression)
            value = self.name(variable.expression[1]) if is_id else present
            levels = [level if is_id else double(float(level)) for level in variable.levels]
        cases = [
            f"WHEN {level} THEN {self._chosen(own, others)}"
            for level, own in zip(levels, effects, strict=False)
        ]
        if self.predictor.unseen == "average":
            cases.append(
                f"ELSE CASE WHEN {present} IS NOT NULL THEN {self._chosen(effects[-1], others)} END"
            )
        return f"CASE {value} {' '.join(cases)} END"
