"""A predictor evaluated on a frame: its linear predictors, and their variances, as lazy columns."""

import functools
import math
from collections.abc import Iterable, Sequence
from functools import cached_property

import numpy as np
from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from ...model import offsets
from ...model.columns import ColumnMaker
from ...model.expressions import ZERO, Expression
from ...model.predictor import Predictor
from ...model.sql.writer import written
from ...model.variables import MISSING, NUMBER, OURS, Variable, parts_of
from ...numerics.inference.significance import critical_value
from ...numerics.linalg.matrices import Array
from ...report.advice import covariance_for_rows
from ..read.columns import Schema
from ..sql import LONG_SQL, Sql, any_of, cases, error, in_own_method, is_finite, literal, sql, total
from . import kernels
from .layers import Layers
from .pieces import Summand, flat_index, scalar_sum
from .vectors import add_products

MAX_FUSED_TERMS = 64  # and as many columns, which add to the same method
TERMS_PER_LOOKUP = 5  # finding a level's code adds as much to that method as so many terms
NULL = Sql("NULL")


class Reading:
    """A frame with the numbers and the codes of a model's variables."""

    is_new_group = Sql("false")
    where = ""  # the fit did not see a level, for messages

    def __init__(
        self, df: DataFrame, schema: Schema, predictor: Predictor, others: Sequence[Expression] = ()
    ) -> None:
        """`others` are further expressions that `layers` will be asked for."""
        self.predictor, self.variables = predictor, predictor.variables
        read = [*(variable.expression for variable in self.variables), *predictor.offsets, *others]
        self.layers = Layers(df, schema, read, predictor.encoding.columns)
        if predictor.is_skipped != ZERO:
            self.layers.df = self.layers.df.where(
                sql(t"{self.layers.value(predictor.is_skipped)} = 0")
            )
        self._join()
        categories = {at: v for at, v in enumerate(self.variables) if v.is_category}
        found = self._add_codes(categories)
        self.levels, self.codes = (dict(zip(categories, some, strict=True)) for some in found)
        # The sum of any offsets, but zero in a row without exposure.
        self.offset = self.is_unexposed = Sql()
        if predictor.offsets:
            (self.offset,) = self.layers.add([self.layers.value(offsets.summed(predictor.offsets))])
        if self.offset and predictor.has_exposures:
            self.is_unexposed = sql(t"{self.offset} = {-math.inf}")
            self.offset = sql(t"if({self.is_unexposed}, 0D, {self.offset})")

    def response(self) -> Sql:
        """A new class is one more, which evaluators count as never predicted."""
        return self.layers.response(self.predictor.encoding.response, "more")

    def class_names(self) -> Sql:
        return literal(self.predictor.encoding.response.level_names)

    def skip_unanswered(self, label: Sql) -> None:
        """Drops the rows without a `label`, on which evaluators would fail.

        A stream is not evaluated, and a table without any label is there to be scored. Both stay.
        """
        if not self.layers.df.isStreaming:
            (has_label,) = self.layers.add([is_finite(label)])
            is_kept, rows = F.expr(any_of([has_label, self.is_new_group])), self.layers.df
            self.layers.df = rows.where(is_kept | ~rows.where(has_label).exists())

    def add_margin(self) -> Sql:
        """The name of the linear predictor, or of an array of several. Null in a kept bad row."""
        layers, predictor = self.layers, self.predictor
        intercepts, strict = predictor.coefficients[:, 0], predictor.invalid == "error"
        summands = [
            Summand(effects, [self.codes[at] for at in codes], [*map(self._value, numbers)])
            for effects, codes, numbers in predictor.scalar_terms
        ]
        summands += [Summand(np.ones(1), numbers=[self.offset])] if self.offset else []
        is_single, errors = len(intercepts) == 1, self._unseen_errors()
        size = max(len(summands) + TERMS_PER_LOOKUP * len(self.codes), len(layers.schema.fields))
        fused = is_single and not predictor.vector_terms and size <= MAX_FUSED_TERMS
        sums = [sql(t"{intercepts[0]}" if is_single else t"get({literal(intercepts)}, k)")]
        if summands:
            sums.append(scalar_sum(layers, summands, self._checks(predictor.needed), strict, fused))
        for variable, slopes in predictor.vector_terms:
            part = sql(
                t"get({add_products(layers, variable, slopes)}, {0 if is_single else Sql('k')})"
            )
            checked = sql(t"if({is_finite(part)}, {part}, {error(predictor.missing(variable))})")
            sums.append(checked if strict else part)
        each = sql(t"transform(sequence(0, {len(intercepts) - 1}), k -> {total(sums)})")
        (margin,) = layers.add_once(total(sums) if is_single else each)
        return self._settled(
            margin, is_finite(margin if is_single else sql(t"{margin}[0]")), errors
        )

    def add_variance(self, origin: Array, root: Array) -> Sql:
        """The predictor's, under the covariance with this `root`. Null at what was not seen."""
        encoding, layers = self.predictor.encoding, self.layers
        # A level that was not seen has no column.
        leading = [
            sql(t"nullif({c}, {len(self.variables[at].levels)})") for at, c in self.codes.items()
        ]
        parts = parts_of(encoding.variables)
        lists = [layers.packed(part, [] if at else leading) for at, part in enumerate(parts)]
        widths = [sum(variable.width for variable in part) for part in parts]
        compute = functools.partial(
            kernels.variances,
            columns=kernels.RowColumns(ColumnMaker.of(encoding), widths, [*self.codes]),
            origin=origin,
            root=kernels.PackedRoot.of(root),
        )
        is_unseen, variance = any_of([*self._unseen.values()]), layers.add_computed(compute, lists)
        return layers.add([sql(t"if({is_unseen}, NULL, nanvl({variance}[0], NULL))")])[0]

    def uncertainty(self, level: float) -> tuple[Sql, Sql | float, Sql | float]:
        """What an interval needs: the predictor's variance, a critical value and the dispersion."""
        fit = self.predictor.fit
        covariance = covariance_for_rows(fit, "Intervals")
        if len(fit.withheld):
            raise RuntimeError(
                "Intervals need every standard error, and this fit withholds some. See its summary."
            )
        variance = self.add_variance(covariance.origin, covariance.shifted_root)
        return variance, critical_value(fit.test_df, level), fit.dispersion

    def _join(self) -> None:
        """Adds whatever else a row's predictors depend on."""

    def _add_codes(self, categories: dict[int, Variable]) -> tuple[list[Sql], list[Sql]]:
        """As `Layers.add_codes`, but a level that the fit did not see joins any (other)."""
        levels, codes = self.layers.add_codes([*categories.values()])
        for k, (variable, level, code) in enumerate(
            zip(categories.values(), levels, codes, strict=True)
        ):
            if variable.other_code is not None:
                instead = sql(
                    t"if({level} = {MISSING}, {variable.gap_code}, {variable.other_code})"
                )
                (codes[k],) = self.layers.add(
                    [sql(t"if({code} = {len(variable.levels)}, {instead}, {code})")]
                )
        return levels, codes

    def _value(self, at: int) -> Sql:
        return self._values[at]

    @cached_property
    def _values(self) -> dict[int, Sql]:
        """The numbers. A long expression is a column with a method of its own."""
        numbers = {at: v.expression for at, v in enumerate(self.variables) if v.kind == NUMBER}
        values = {at: self.layers.value(expression) for at, expression in numbers.items()}
        long = {at: in_own_method(value) for at, value in values.items() if len(value) > LONG_SQL}
        return values | dict(zip(long, self.layers.add([*long.values()]), strict=True))

    def _checks(self, variables: Iterable[int]) -> dict[Sql, str]:
        """The message for each value that must be finite."""
        checks = {}
        for at in (at for at in variables if not self.variables[at].is_list):
            value = sql(t"double({self.codes[at]})") if at in self.codes else self._value(at)
            checks[value] = self.predictor.missing(self.variables[at])
        return checks | ({self.offset: self.predictor.missing(None)} if self.offset else {})

    @cached_property
    def _unseen(self) -> dict[tuple[int, ...], Sql]:
        """By categories, whether a row has a level, or a combination, that had no rows."""
        conditions: dict[tuple[int, ...], Sql] = {}
        for categories, cells in self.predictor.unseen_cells.items():
            place = flat_index(cells.shape, [self.codes[at] for at in categories])
            if len(categories) == 1:
                conditions[categories] = sql(t"{place} = {len(cells) - 1}")
            else:
                conditions[categories] = sql(
                    t"{self.layers.taken(cells.ravel().astype(np.int32), place)} = 1"
                )
        return conditions

    def _unseen_errors(self) -> dict[Sql, Sql]:
        """One error for all categories. Its long message is a column, to keep methods short."""
        messages = {}
        for categories, is_unseen in (
            self._unseen.items() if self.predictor.unseen == "error" else ()
        ):
            start, end = self.predictor.not_seen(categories, self.where)
            levels = [sql(t"left(replace({self.levels[at]}, {OURS}), 60)") for at in categories]
            if len(categories) == 1 and self.variables[categories[0]].is_filled:
                is_unseen = sql(t"{is_unseen} AND {self.levels[categories[0]]} != {MISSING}")
            messages[is_unseen] = sql(t"concat({start}, concat_ws({"' and '"}, {levels}), {end})")
        names = self.layers.add([in_own_method(cases(messages, NULL))] if messages else [])
        return {sql(t"{name} IS NOT NULL"): error(name) for name in names}

    def _settled(self, margin: Sql, is_valid: Sql, errors: dict[Sql, Sql]) -> Sql:
        """The margin after invalid rows are dropped or made null, and others raise `errors`."""
        layers, predictor = self.layers, self.predictor
        value = layers.value(predictor.bounded(written(margin)))
        is_outside = sql(t"{value} IS NULL")
        if value != margin and predictor.invalid == "error":
            errors = errors | {is_outside: error(predictor.out_of_range())}
        elif value != margin:
            is_inside = any_of([sql(t"NOT {is_outside}"), *filter(None, [self.is_unexposed])])
            is_valid = sql(t"{is_valid} AND {is_inside}")
        if self.is_unexposed:  # whose mean is zero at any level, seen or not
            errors = {
                sql(t"{self.is_unexposed} AND {is_finite(margin)}"): sql(t"{-math.inf}")
            } | errors
        if predictor.invalid == "skip":
            layers.df = layers.df.where(is_valid)
        if predictor.invalid != "keep" and not errors and value == margin:
            return margin
        return layers.add([cases({sql(t"({is_valid}) IS NOT TRUE"): NULL} | errors, value)])[0]
