"""A model's prediction as one SQL expression that stands on its own."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from ...numerics.linalg.matrices import Array
from ..expressions import Expression, column
from ..listing import listed
from ..offsets import exposure_of
from ..predictor import Predictor
from ..variables import FLAG, TEXT, Column, Variable
from .dialect import Dialect, Sql
from .dialects import DuckDB, MySQL, Postgres, SQLite
from .spark import SPARK
from .writer import Writer, mean_of, total, written

DIALECTS = {
    "spark": SPARK,
    "duckdb": DuckDB(),
    "sqlite": SQLite(),
    "postgres": Postgres(),
    "mysql": MySQL(),
}
FEW_CASES = 12  # are tried one by one
# Beyond this a number counts as infinite. It lies just under the exponentials that dialects cap.
LARGEST = 8e307
DOUBLE_DIGITS = 15
SURE_WIN = 1e300  # the boost of a threshold of zero


def prediction_sql(predictor: Predictor, dialect: str) -> str:
    """The mean, the probability of class 1 of two, or else the class. Null in a refused row."""
    if str(dialect).lower() not in DIALECTS:
        raise ValueError(f"toSQL writes for {listed([*DIALECTS])}, not for {dialect!r}.")
    if predictor.vector_terms:
        raise ValueError(
            "toSQL needs a model of plain columns. Fit it with a formula, "
            "or on featuresCols of numbers and text."
        )
    return str(_Prediction(predictor, DIALECTS[dialect.lower()]).whole())


class _Prediction:
    def __init__(self, predictor: Predictor, dialect: Dialect) -> None:
        self.predictor, self.dialect, self.sql = predictor, dialect, dialect.sql
        self.writer = Writer(dialect, self._column)

    def whole(self) -> Sql:
        predictor, sql = self.predictor, self.sql
        margins = [self._margin(k) for k in range(len(predictor.coefficients))]
        if len(predictor.thresholds) > 2:
            return self._winner(margins)
        eta = margins[0] if len(margins) == 1 else sql(t"({margins[1]} - {margins[0]})")
        is_repeated = self._mean(Sql("eta")).count("eta") > 1
        mean = self.dialect.let(eta, self._mean) if is_repeated else self._mean(eta)
        if not (is_unexposed := self._is_unexposed()):
            return mean
        needed = (predictor.variables[at] for at in predictor.needed)
        values = [self._key(v)[0] if v.is_category else self._finite(v.expression) for v in needed]
        is_valid = Sql(" AND ".join(["1 = 1", *(sql(t"{value} IS NOT NULL") for value in values)]))
        return sql(
            t"CASE WHEN {is_unexposed} THEN CASE WHEN {is_valid} THEN {0.0} END ELSE {mean} END"
        )

    def _mean(self, eta: Sql) -> Sql:
        link = self.predictor.fit.family.link
        return self.writer.value(mean_of(link, self.predictor.bounded(written(eta))))

    def _winner(self, margins: list[Sql]) -> Sql:
        classes = self.predictor.fit.classes
        boosts = np.minimum(self.predictor.boosts[classes], SURE_WIN)
        scores = [self.sql(t"{m} + {boost}") for m, boost in zip(margins, boosts, strict=True)]
        return self._case(self.dialect.greatest(scores), scores, classes.astype(float).tolist())

    def _margin(self, k: int) -> Sql:
        predictor = self.predictor
        summands = [self.dialect.quoted(predictor.coefficients[k, 0])]
        summands += map(self._finite, predictor.offsets)
        for effects, categories, numbers in predictor.scalar_terms:
            table = effects[..., k].copy()
            if predictor.unseen == "error":
                refused = (cells for c, cells in predictor.unseen_cells.items() if c == categories)
                table[next(refused, False)] = np.nan
                for axis in range(table.ndim):
                    np.moveaxis(table, axis, 0)[-1] = np.nan
            factors = [self._finite(predictor.variables[at].expression) for at in numbers]
            effect = self._effect(table, [predictor.variables[at] for at in categories])
            summands.append(Sql(" * ".join([*factors, effect])))
        return Sql(f"({total(summands)})")

    def _is_unexposed(self) -> Sql:
        """Empty if no row can be."""
        offsets = self.predictor.offsets if self.predictor.has_exposures else ()
        value = self.writer.value
        conditions = [self.sql(t"{value(o)} < {-LARGEST}") for o in offsets if o.is_column]
        if exposure := exposure_of(offsets):
            conditions.append(self.sql(t"{value(exposure)} = 0"))
        return Sql(" OR ".join(conditions))

    def _finite(self, expression: Expression) -> Sql:
        value = self.writer.value(expression)
        return self.sql(t"CASE WHEN ABS({value}) < {LARGEST} THEN {value} END")

    def _effect(self, table: Array, variables: Sequence[Variable]) -> Sql:
        """At a row's levels. The last place on each of the table's axes is for an unseen one."""
        if not variables:
            return self.dialect.quoted(float(table))
        if self.dialect.has_arrays and table.size > FEW_CASES:
            strides = np.cumprod([1, *table.shape[:0:-1]])[::-1].tolist()
            places = zip(map(self._code, variables), strides, strict=True)
            index = total([self.sql(t"{code} * {stride}") for code, stride in places])
            return self.dialect.item(table.ravel(), index)
        first, *others = variables
        return self._searched(first, [self._effect(part, others) for part in table])

    def _code(self, variable: Variable) -> Sql:
        """By one look-up if the levels are many, and are text or whole numbers."""
        count, key = len(variable.levels), self._key(variable)[0]
        is_whole = all(level.lstrip("-").isdigit() for level in variable.levels)
        if count <= FEW_CASES or not (variable.kind == TEXT or is_whole):
            return self._searched(variable, range(count + 1))
        text = key
        if variable.kind != TEXT:
            digits = self.dialect.as_text(self.sql(t"CAST({key} AS DECIMAL(38, 0))"), Column())
            text = self.sql(
                t"CASE WHEN ABS({key}) < 1e37 AND {key} = FLOOR({key}) THEN {digits} END"
            )
        code = self.dialect.code(text, variable.levels)
        return self.sql(t"COALESCE({code}, CASE WHEN {key} IS NOT NULL THEN {count} END)")

    def _searched(self, variable: Variable, results: Sequence[Any]) -> Sql:
        """The result at a row's level, by binary search. The last one is for an unseen level."""
        key, levels = self._key(variable)
        order = sorted(range(len(levels)), key=lambda at: variable.key(variable.levels[at]))

        def among(codes: list[int]) -> Sql:
            if len(codes) <= FEW_CASES:
                return self._case(key, [levels[at] for at in codes], [results[at] for at in codes])
            lower, upper = codes[: len(codes) // 2], codes[len(codes) // 2 :]
            split = levels[upper[0]]
            return self.sql(
                t"CASE WHEN {key} < {split} THEN {among(lower)} ELSE {among(upper)} END"
            )

        if results[-1] == self.dialect.quoted(np.nan):
            return among(order)
        return self.sql(
            t"COALESCE({among(order)}, CASE WHEN {key} IS NOT NULL THEN {results[-1]} END)"
        )

    def _key(self, variable: Variable) -> tuple[Sql, Sequence[Any]]:
        """A category's value, and its levels as they compare with that."""
        if variable.kind == TEXT:
            value, holds = self._column(variable.expression.value)
            holds = holds._replace(data_type=variable.data_type)
            return self.dialect.as_text(value, holds), variable.levels
        # Ids and long decimals are compared as they are, since a double cannot hold them.
        is_long = any(len(level) > DOUBLE_DIGITS for level in variable.levels)
        if (
            is_long
            and variable.expression.is_column
            and variable.data_type not in ("float", "double")
        ):
            return self._column(variable.expression.value)[0], [*map(Sql, variable.levels)]
        return self._finite(variable.expression), [*map(float, variable.levels)]

    def _case(self, value: Sql, cases: Sequence[Any], results: Sequence[Any]) -> Sql:
        pairs = (
            self.sql(t"WHEN {case} THEN {result}")
            for case, result in zip(cases, results, strict=True)
        )
        return self.sql(t"CASE {value} {Sql(' '.join(pairs))} END")

    def _column(self, name: str) -> tuple[Sql, Column]:
        encoding = self.predictor.encoding
        holds = encoding.columns.get(name, Column())
        flags = (v.expression for v in encoding.variables if v.kind == FLAG)
        if not holds.data_type and column(name) in flags:  # in an old model, which has no types
            holds = Column("boolean")
        return self.dialect.name(holds.path or [name]), holds
