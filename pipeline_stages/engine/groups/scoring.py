"""Each row's linear predictors under its own group's model, in SQL."""

import functools
import operator
from collections.abc import Sequence

from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from ...design import expressions
from ...design.encoding import RESPONSE, Term
from ...design.expressions import Expression, is_finite
from ...design.listing import listed
from .. import sql
from ..read.columns import Schema
from ..scoring.layers import Layers
from ..scoring.margins import REMEDY, Predictor, Reading, settled
from ..scoring.vectors import Fields
from .fitting import group_names
from .solver import FITTED

JOINED = "levels", "classes", "predictors", "starts", "effects", "dispersion", "testDf"


class GroupReading(Reading):
    """A frame joined with its groups' models, whose own levels give the codes."""

    def __init__(
        self,
        df: DataFrame,
        schema: Schema,
        predictor: Predictor,
        others: list[Expression],
        groups: DataFrame,
        keys: Sequence[str],
    ) -> None:
        self.predictor, self.variables, self.keys = predictor, predictor.variables, keys
        own = [expressions.column(schema.field(name, "groupCols").name) for name in keys]
        self.layers = layers = Layers(
            df, schema, [*(v.expression for v in self.variables), *others, *own]
        )
        self.key_names = [layers.alias(name) for _, name in own]
        theirs = layers.fresh(len(keys))
        self.model = dict(zip(JOINED, layers.fresh(len(JOINED)), strict=True))
        models = groups.where(f"status = '{FITTED}'").select(*group_names(len(keys)), *JOINED)
        matches = (
            F.col(a).eqNullSafe(F.col(b)) for a, b in zip(self.key_names, theirs, strict=True)
        )
        layers.df = layers.df.join(
            models.toDF(*theirs, *self.model.values()),
            functools.reduce(operator.and_, matches),
            "left",
        )

        categories = predictor.encoding.categories()
        self.known = {
            use: f"get({self.model['levels']}, {at})" for at, use in enumerate(categories)
        }
        own_categories = {at: v for at, v in categories.items() if isinstance(at, int)}
        self.levels = dict(
            zip(
                own_categories,
                layers.add([*map(layers.level, own_categories.values())]),
                strict=True,
            )
        )
        self.codes = dict(
            zip(
                self.levels,
                layers.add([self._code(at, level) for at, level in self.levels.items()]),
                strict=True,
            )
        )

    def response(self) -> str:
        """The label as a number, by its group's own classes."""
        response = self.predictor.encoding.response
        if not response.is_category:
            return self.layers.value(response.expression)
        return (
            f"double(nullif({self._code(RESPONSE, self.layers.level(response))}, "
            f"size({self.known[RESPONSE]})))"
        )

    def add_margin(self, classes: int) -> str:
        """The name of the predictor or, for several `classes`, of an array with one for each."""
        layers, model, predictor = self.layers, self.model, self.predictor
        offsets = [layers.value(offset) for offset in predictor.offsets]
        margin = sql.total([self._product("0"), *offsets])
        if classes:  # a binomial group's first class has log-odds of zero
            place = f"int(array_position({model['classes']}, class)) - 1"
            own = f"if({model['predictors']} = 1, class * {margin}, {self._product(place)})"
            margin = (
                f"transform(sequence(0, {classes - 1}), class -> if({place} < 0, "
                f"double('-inf'), {own}))"
            )
        (margin,) = layers.add_once(margin)
        is_valid = is_finite(f"array_max({margin})" if classes else margin)

        errors = {}
        if predictor.invalid == "error":
            values = ", ".join(f"coalesce(string({name}), 'null')" for name in self.key_names)
            key = f"concat_ws(', ', {values})"
            start = sql.text(f"There is no fitted model for {listed(self.keys)} = ")
            end = sql.text('. See the model\'s groups, or set handleInvalid="skip" or "keep".')
            errors[f"{model['effects']} IS NULL"] = f"raise_error(concat({start}, {key}, {end}))"
            for value, message in self.checks(predictor.offsets).items():
                errors[f"({is_finite(value)}) IS NOT TRUE"] = f"raise_error({sql.text(message)})"
            bad_vector = sql.text(f"A vector is null or has a null, NaN or infinity. {REMEDY}")
            errors[f"({is_valid}) IS NOT TRUE"] = f"raise_error({bad_vector})"
        if predictor.unseen == "error":
            for at, code in self.codes.items():
                message = self.unseen_message(at, " in its group")
                errors[f"{code} = size({self.known[at]})"] = f"raise_error({message})"
        return settled(
            layers,
            margin,
            "true" if predictor.invalid == "error" else is_valid,
            predictor.invalid,
            errors,
        )

    def variance(self) -> str:
        """Of the predictor. Null in a group whose fit withholds standard errors."""
        blocks = f"int(size({self.model['effects']}) / element_at({self.model['starts']}, -1))"
        total = (
            f"aggregate(sequence(1, {blocks} - 1), 0D, (sum, "
            f"k) -> sum + pow({self._product('k')}, 2))"
        )
        return f"if({blocks} > 1, {total}, NULL)"

    def _code(self, use: int | str, level: str) -> str:
        return (
            f"pmod(int(array_position({self.known[use]}, {level})) - 1, "
            f"size({self.known[use]}) + 1)"
        )

    def _product(self, block: str) -> str:
        """The row's columns times one block of its group's effects."""
        first = f"({block}) * element_at({self.model['starts']}, -1)"
        terms = [
            self._term(term, f"{first} + get({self.model['starts']}, {at})")
            for at, term in enumerate(self.predictor.encoding.terms)
        ]
        return sql.total([f"get({self.model['effects']}, {first})", *terms])

    def _term(self, term: Term, start: str) -> str:
        encoding, effects = self.predictor.encoding, self.model["effects"]
        if encoding.is_list(term):
            variable = encoding.variables[term.variables[0]]
            size, indices, values = vector = Fields.of(self.layers, variable)
            products = (
                f"transform({values}, (v, at) -> v * get({effects}, {start} + if({size} < 0, "
                f"at, get({indices}, at))))"
            )
            return vector.checked(variable, f"aggregate({products}, 0D, (a, b) -> a + b)")
        index = "0"
        for at in encoding.categories_of(term):
            index = f"({index}) * (size({self.known[at]}) + 1) + {self.codes[at]}"
        return " * ".join(
            [*map(self.value, encoding.numbers_of(term)), f"get({effects}, {start} + {index})"]
        )
