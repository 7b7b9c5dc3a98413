"""A model's prediction as one SQL expression that stands on its own."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from ...numerics.linalg.matrices import Array
from ..expressions import Expression, column, has_gap
from ..listing import listed
from ..offsets import exposure_of
from ..predictor import Predictor
from ..variables import FLAG, TEXT, Column, Variable
from .dialect import LARGEST, Dialect, Sql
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
        values = [
            self._if_valid(v, 0, 0) if v.is_category else self._finite(v.expression) for v in needed
        ]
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
        return self._case(
            self.dialect.greatest(scores), zip(scores, classes.astype(float).tolist(), strict=True)
        )

    def _margin(self, k: int) -> Sql:
        predictor = self.predictor
        summands = [self.dialect.quoted(predictor.coefficients[k, 0])]
        summands += map(self._finite, predictor.offsets)
        for effects, categories, numbers in predictor.scalar_terms:
            table = self._by_value(effects[..., k], categories)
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
        return self.dialect.if_finite(value := self.writer.value(expression), value)

    def _by_value(self, effects: Array, categories: tuple[int, ...]) -> Array:
        """A term's effects, with NaN where a row is refused. On each axis the data's own levels
        come first, then any other value, and then a gap."""
        predictor, refuses = self.predictor, self.predictor.unseen == "error"
        if refuses and len(categories) > 1:
            effects = np.where(predictor.unseen_cells.get(categories, False), np.nan, effects)
        for axis, variable in enumerate(predictor.variables[at] for at in categories):
            unseen = len(variable.levels) if variable.other_code is None else variable.other_code
            effects = effects.take([*variable.value_codes, unseen, variable.gap_code], axis)
            if refuses and variable.other_code is None:
                np.moveaxis(effects, axis, 0)[-2] = np.nan
        return effects

    def _effect(self, table: Array, variables: Sequence[Variable]) -> Sql:
        """At a row's levels, in a table `_by_value`."""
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
        levels, key = _values(variable), self._key(variable)[0]
        is_whole = all(level.lstrip("-").isdigit() for level in levels)
        if len(levels) <= FEW_CASES or not (variable.kind == TEXT or is_whole):
            return self._searched(variable, range(len(levels) + 2))
        text = key
        if variable.kind != TEXT:
            digits = self.dialect.as_text(self.sql(t"CAST({key} AS DECIMAL(38, 0))"), Column())
            text = self.sql(
                t"CASE WHEN ABS({key}) < 1e37 AND {key} = FLOOR({key}) THEN {digits} END"
            )
        otherwise = self._if_valid(variable, len(levels), len(levels) + 1)
        return self.sql(t"COALESCE({self.dialect.code(text, levels)}, {otherwise})")

    def _searched(self, variable: Variable, results: Sequence[Any]) -> Sql:
        """The result at a row's level, by binary search. The last two are for any other value, and
        for a gap."""
        (key, literals), levels = self._key(variable), _values(variable)
        is_refused = results[-2] == self.dialect.quoted(np.nan) and not variable.is_filled
        otherwise = results[-2] if is_refused else self._if_valid(variable, *results[-2:])

        def among(codes: list[int]) -> Sql:
            if len(codes) <= FEW_CASES:
                return self._case(key, ((literals[at], results[at]) for at in codes), otherwise)
            lower, upper = codes[: len(codes) // 2], codes[len(codes) // 2 :]
            split = literals[upper[0]]
            return self.sql(
                t"CASE WHEN {key} < {split} THEN {among(lower)} ELSE {among(upper)} END"
            )

        order = sorted(range(len(levels)), key=lambda at: variable.key(levels[at]))
        return among(order) if order else otherwise

    def _if_valid(self, variable: Variable, with_a_value: Any, in_a_gap: Any) -> Sql:
        cases = self.sql(t"WHEN {self._key(variable)[0]} IS NOT NULL THEN {with_a_value}")
        if variable.is_filled:
            is_gap = self.writer.value(has_gap(variable.expression))
            cases = self.sql(t"{cases} WHEN {is_gap} = 1 THEN {in_a_gap}")
        return self.sql(t"CASE {cases} END")

    def _key(self, variable: Variable) -> tuple[Sql, Sequence[Any]]:
        """A category's value, and its levels as they compare with that."""
        levels = _values(variable)
        if variable.kind == TEXT:
            value, holds = self._column(variable.expression.value)
            holds = holds._replace(data_type=variable.data_type)
            return self.dialect.as_text(value, holds), levels
        # Ids and long decimals are compared as they are, since a double cannot hold them.
        is_long = any(len(level) > DOUBLE_DIGITS for level in levels)
        if (
            is_long
            and variable.expression.is_column
            and variable.data_type not in ("float", "double")
        ):
            return self._column(variable.expression.value)[0], [*map(Sql, levels)]
        write = self.writer.value if variable.is_binned else self._finite
        return write(variable.expression), [*map(float, levels)]

    def _case(self, value: Sql, results: Iterable[tuple[Any, Any]], otherwise: Any = np.nan) -> Sql:
        pairs = (self.sql(t"WHEN {case} THEN {result}") for case, result in results)
        return self.sql(t"CASE {value} {Sql(' '.join(pairs))} ELSE {otherwise} END")

    def _column(self, name: str) -> tuple[Sql, Column]:
        encoding = self.predictor.encoding
        holds = encoding.columns.get(name, Column())
        flags = (v.expression for v in encoding.variables if v.kind == FLAG)
        if not holds.data_type and column(name) in flags:  # in an old model, which has no types
            holds = Column("boolean")
        return self.dialect.name(holds.path or [name]), holds


def _values(variable: Variable) -> list[str]:
    return [variable.levels[code] for code in variable.value_codes]
