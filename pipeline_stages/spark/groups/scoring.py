"""Each row's linear predictors under its own group's model, in SQL."""

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property

from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F
from pyspark.sql import types as T

from ...model.encoding import RESPONSE
from ...model.expressions import Expression, column
from ...model.groups import key_names
from ...model.listing import listed
from ...model.predictor import REMEDY, Predictor
from ...model.sql.writer import written
from ...model.terms import Term
from ...model.variables import MISSING, OTHER, OTHER_OR_MISSING, Variable
from ...numerics.inference.significance import critical_values
from ...report.advice import check_one_predictor, covariance_of
from ..read.columns import NUMERIC, SPELT_ALIKE, Schema, data_type
from ..scoring import kernels
from ..scoring.reading import Reading
from ..scoring.vectors import Fields
from ..sql import Sql, any_of, cases, error, is_finite, sql, total

JOINED = (
    *("status", "levels", "classes", "predictors", "starts"),
    *("effects", "emptyCells", "parameters", "dispersion", "testDf"),
)


class GroupReading(Reading):
    """A frame joined with its groups' models. The predictor only says which terms they have."""

    where = " in its group"

    def __init__(
        self,
        df: DataFrame,
        schema: Schema,
        predictor: Predictor,
        others: Sequence[Expression],
        results: DataFrame,
        keys: Sequence[str],
    ) -> None:
        self._results, self._keys = results, [schema.field(name, "groupCols") for name in keys]
        super().__init__(df, schema, predictor, [*others, *(column(k.name) for k in self._keys)])
        # Columns of their own: a struct's field in the generator of `add_once` makes Spark prune
        # columns that a later filter needs.
        self._vectors = {
            variable.name: Fields(*self.layers.add(Fields.of(self.layers, variable)))
            for variable in self.variables
            if variable.is_list
        }

    def response(self) -> Sql:
        """By its group's own classes."""
        response = self.predictor.encoding.response
        if not response.is_category:
            return super().response()
        return sql(t"double({self._code(RESPONSE, self.layers.level(response))})")

    def class_names(self) -> Sql:
        return self._known.get(RESPONSE, super().class_names())

    def add_margin(self) -> Sql:
        model, predictor, classes = self._model, self.predictor, len(self.predictor.coefficients)
        margin = total([self._product(Sql("0")), *filter(None, [self.offset])])
        if classes > 1:  # a binomial group's first class has log-odds of zero
            place = sql(t"int(array_position({model['classes']}, class)) - 1")
            known = sql(t"if({model['predictors']} = 1, class * {margin}, {self._product(place)})")
            each = sql(t"if({place} < 0, {-math.inf}, {known})")
            margin = sql(t"transform(sequence(0, {classes - 1}), class -> {each})")
        (margin,) = self.layers.add_once(margin)
        is_valid, errors = is_finite(sql(t"array_max({margin})") if classes > 1 else margin), {}
        if predictor.invalid == "skip":  # a new group is not invalid, and must not vanish
            is_valid = sql(t"if({self.is_new_group}, {self._no_model()}, {is_valid})")
        if predictor.invalid == "error":
            causes = {sql(t"{model['effects']} IS NULL"): self._no_model()}
            for value, message in self._checks(range(len(self.variables))).items():
                causes[sql(t"({is_finite(value)}) IS NOT TRUE")] = error(message)
            bad_vector = error(f"A vector is null or has a null, NaN or infinity. {REMEDY}")
            errors[sql(t"({is_valid}) IS NOT TRUE")] = cases(causes, bad_vector)
            is_valid = Sql("true")
        return self._settled(margin, is_valid, errors | self._unseen_errors())

    def uncertainty(self, level: float) -> tuple[Sql, Sql, Sql]:
        """The variance is null at an unseen level, or if the fit withholds standard errors."""
        model, template = self._model, self.predictor.fit
        if template.no_errors:
            covariance_of(template)  # which says why there is none
        check_one_predictor(template, "Intervals")
        blocks = sql(t"int(size({model['effects']}) / element_at({model['starts']}, -1))")
        square = sql(t"pow({self._product(Sql('k'))}, 2)")
        summed = sql(t"aggregate(sequence(1, {blocks} - 1), 0D, (sum, k) -> sum + {square})")
        is_unknown = any_of([sql(t"{blocks} <= 1"), *self._unseen.values()])
        quantiles = kernels.on_numbers(critical_values, level)
        critical = self.layers.add_computed(quantiles, [sql(t"array({model['testDf']})")])
        return sql(t"if({is_unknown}, NULL, {summed})"), sql(t"{critical}[0]"), model["dispersion"]

    def _add_codes(self, categories: dict[int, Variable]) -> tuple[list[Sql], list[Sql]]:
        uses = enumerate(self.predictor.encoding.categories())
        self._known = {use: sql(t"get({self._model['levels']}, {at})") for at, use in uses}
        levels = self.layers.add([*map(self.layers.level, categories.values())])
        codes = self.layers.add([*map(self._code, categories, levels, strict=True)])
        return levels, self.layers.add(
            [*map(self._or_other, categories, levels, codes, strict=True)]
        )

    def _or_other(self, at: int, level: Sql, code: Sql) -> Sql:
        """A level that its group did not see joins any (other) there."""
        if not self.variables[at].may_be_pooled:
            return code
        unseen = sql(t"size({self._known[at]})")
        other, with_gaps = (self._code(at, sql(t"{ours}")) for ours in (OTHER, OTHER_OR_MISSING))
        instead = sql(t"least({with_gaps}, if({level} = {MISSING}, {unseen}, {other}))")
        return sql(t"if({code} = {unseen}, {instead}, {code})")

    def _join(self) -> None:
        """Adds the columns of `_model`, which are null for a group that the fit did not see."""
        layers, names = self.layers, key_names(len(self._keys))
        self._key_values = [layers.aliases[key.name] for key in self._keys]
        self._model = dict(zip(JOINED, layers.fresh(len(JOINED)), strict=True))
        theirs, matches = layers.fresh(len(names)), []
        for key, value, name, other in zip(
            self._keys, self._key_values, names, theirs, strict=True
        ):
            check_key_type(key, fitted := self._results.schema[name])
            matches.append(is_key(F.col(value), key.dataType, F.col(other), fitted.dataType))
        models = self._results.select(*names, *JOINED).toDF(*theirs, *self._model.values())
        layers.df = layers.df.join(models, matches, "left")
        # A null is no new group, but a missing value.
        lacks_a_key = any_of([sql(t"{value} IS NULL") for value in self._key_values])
        self.is_new_group = sql(t"({self._model['status']} IS NULL AND NOT {lacks_a_key})")
        # A curve has each group's own parameters.
        parameters = self._model["parameters"]
        self.variables = [
            replace(
                v, expression=v.expression.bound(lambda k: written(sql(t"get({parameters}, {k})")))
            )
            for v in self.variables
        ]

    def _no_model(self) -> Sql:
        values = [sql(t"coalesce(string({value}), 'null')") for value in self._key_values]
        start = f"There is no fitted model for {listed([key.name for key in self._keys])} = "
        end = '. See the model\'s groups, or set handleInvalid="keep".'
        return error(start, sql(t"concat_ws(', ', {values})"), end)

    @cached_property
    def _unseen(self) -> dict[tuple[int, ...], Sql]:
        terms, conditions = self.predictor.encoding.terms, dict[tuple[int, ...], Sql]()
        for at, code in self.codes.items():
            conditions[at,] = sql(t"{code} = size({self._known[at]})")
        for at, term in enumerate(terms):
            if len(term.categories) > 1:
                place = sql(t"get({self._model['starts']}, {at}) + {self._cell(term)}")
                conditions[term.categories] = sql(
                    t"array_contains({self._model['emptyCells']}, {place})"
                )
        for categories, condition in conditions.items() if self.predictor.fit.penalised else ():
            holders = [at for at, t in enumerate(terms) if {*categories} <= {*t.categories}]
            conditions[categories] = sql(
                t"{condition} AND {any_of([*map(self._has_effect, holders)])}"
            )
        return conditions

    def _has_effect(self, term: int) -> Sql:
        start, end = (sql(t"get({self._model['starts']}, {at})") for at in (term, term + 1))
        return sql(
            t"exists(slice({self._model['effects']}, {start} + 1, {end} - {start}), e -> e != 0)"
        )

    def _code(self, use: int | str, level: Sql) -> Sql:
        known = self._known[use]
        return sql(t"pmod(int(array_position({known}, {level})) - 1, size({known}) + 1)")

    def _product(self, block: Sql) -> Sql:
        """The row's columns times one block of its group's effects."""
        first = sql(t"({block}) * element_at({self._model['starts']}, -1)")
        parts = [
            self._term(at, term, first) for at, term in enumerate(self.predictor.encoding.terms)
        ]
        return total([sql(t"get({self._model['effects']}, {first})"), *parts])

    def _term(self, at: int, term: Term, first: Sql) -> Sql:
        effects, start = (
            self._model["effects"],
            sql(t"{first} + get({self._model['starts']}, {at})"),
        )
        if term.vector:
            size, indices, values = fields = self._vectors[term.vector.name]
            slope = sql(t"get({effects}, {start} + if({size} < 0, at, get({indices}, at)))")
            products = sql(t"transform({values}, (v, at) -> v * {slope})")
            return fields.checked(term.vector, sql(t"aggregate({products}, 0D, (a, b) -> a + b)"))
        effect = sql(t"get({effects}, {start} + {self._cell(term)})")
        product = Sql(" * ".join([*map(self._value, term.numbers), effect]))
        # As in `Predictor.scalar_terms`, a term without effect needs no values.
        if not term.categories:
            return sql(t"if({effect} = 0, 0D, {product})")
        if not self.predictor.fit.penalised:
            return product
        return sql(t"if({is_finite(product)} OR {self._has_effect(at)}, {product}, 0D)")

    def _cell(self, term: Term) -> Sql:
        """The place of a row's levels among a term's effects."""
        index = Sql("0")
        for at in term.categories:
            index = sql(t"({index}) * (size({self._known[at]}) + 1) + {self.codes[at]}")
        return index


def check_key_type(given: T.StructField, fitted: T.StructField) -> None:
    """Refuses a type in which several keys could look alike, as "1" and "01" do as numbers."""
    types = {data_type(given), data_type(fitted)}
    are_numbers = all(isinstance(field.dataType, NUMERIC) for field in (given, fitted))
    if not (
        (are_numbers and "float" not in types) or len(types - {"void"}) == 1 or types <= SPELT_ALIKE
    ):
        raise TypeError(
            f"Column {given.name!r} (groupCols) is {data_type(given)}, but was "
            f"{data_type(fitted)} in the fit. Read it in that type."
        )


def is_key(value: Column, value_type: T.DataType, key: Column, key_type: T.DataType) -> Column:
    """The value is taken into the key's type, where keys are distinct, and must lose nothing."""
    if value_type == key_type or isinstance(value_type, T.NullType):
        return value.eqNullSafe(key)
    converted = value.try_cast(key_type)
    is_exact = converted.try_cast(value_type).eqNullSafe(value)
    if isinstance(value_type, T.DoubleType):  # past here, it may be a neighbour's rounding
        is_exact &= F.coalesce(F.abs(value) < 2**53, F.lit(True))
    return converted.eqNullSafe(key) & is_exact
