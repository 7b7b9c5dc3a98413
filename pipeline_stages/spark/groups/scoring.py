"""Each row's linear predictors under its own group's model, in SQL."""

from collections.abc import Sequence

from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from ...model import expressions
from ...model.encoding import RESPONSE, Term
from ...model.expressions import Expression, is_finite
from ...model.listing import listed
from ...model.predictor import Predictor
from ...model.variables import Variable
from .. import sql
from ..read.columns import Schema
from ..scoring.margins import REMEDY, Reading, settled
from ..scoring.vectors import Fields
from .fitting import group_names
from .keys import check_key_type, is_key

JOINED = (
    *("status", "levels", "classes", "predictors"),
    *("starts", "effects", "emptyCells", "dispersion", "testDf"),
)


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
        self._groups, self.keys = groups, [schema.field(name, "groupCols") for name in keys]
        key_columns = [expressions.column(key.name) for key in self.keys]
        super().__init__(df, schema, predictor, [*others, *key_columns])
        # Columns of their own: a struct's field in the generator of `add_once` makes Spark prune
        # columns that a later filter needs.
        self._vectors = {
            at: Fields(*self.layers.add(Fields.of(self.layers, variable)))
            for at, variable in enumerate(self.variables)
            if variable.is_list
        }

    def _add_codes(self, categories: dict[int, Variable]) -> list[tuple[str, str]]:
        self._join()
        uses = self.predictor.encoding.categories()
        self.known = {use: f"get({self.model['levels']}, {at})" for at, use in enumerate(uses)}
        levels = self.layers.add([*map(self.layers.level, categories.values())])
        codes = self.layers.add([*map(self._code, categories, levels, strict=True)])
        return list(zip(levels, codes, strict=True))

    def _join(self) -> None:
        """Adds the columns of `model`, which are null for a group that the fit did not see."""
        layers, names = self.layers, group_names(len(self.keys))
        self.key_names = [layers.name(key.name) for key in self.keys]
        self.model = dict(zip(JOINED, layers.fresh(len(JOINED)), strict=True))
        theirs, matches = layers.fresh(len(names)), []
        for at, key in enumerate(self.keys):
            check_key_type(key, fitted := self._groups.schema[names[at]])
            value = F.col(self.key_names[at])
            matches.append(is_key(value, key.dataType, F.col(theirs[at]), fitted.dataType))
        models = self._groups.select(*names, *JOINED).toDF(*theirs, *self.model.values())
        layers.df = layers.df.join(models, matches, "left")

    @property
    def is_new_group(self) -> str:
        """A null is no new group, but a missing value."""
        has_keys = (f"{name} IS NOT NULL" for name in self.key_names)
        return f"({' AND '.join([f'{self.model["status"]} IS NULL', *has_keys])})"

    def response(self) -> str:
        """The label as a number, by its group's own classes, of which a new one is one more."""
        response = self.predictor.encoding.response
        if not response.is_category:
            return self.layers.value(response.expression)
        return f"double({self._code(RESPONSE, self.layers.level(response))})"

    def add_margin(self, classes: int) -> str:
        """The name of the predictor or, for several `classes`, of an array with one for each."""
        layers, model, predictor = self.layers, self.model, self.predictor
        margin = sql.total([self._product("0"), *filter(None, [self.offset])])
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
        if predictor.invalid == "skip":  # a new group is not invalid, and must not vanish
            is_valid = f"if({self.is_new_group}, {self._no_model()}, {is_valid})"
        if predictor.invalid == "error":
            causes = {f"{model['effects']} IS NULL": self._no_model()}
            for value, message in self.checks(range(len(self.variables))).items():
                causes[f"({is_finite(value)}) IS NOT TRUE"] = f"raise_error({sql.text(message)})"
            bad_vector = sql.text(f"A vector is null or has a null, NaN or infinity. {REMEDY}")
            cases = " ".join(f"WHEN {cause} THEN {error}" for cause, error in causes.items())
            errors[f"({is_valid}) IS NOT TRUE"] = f"CASE {cases} ELSE raise_error({bad_vector}) END"
            is_valid = "true"
        if predictor.unseen == "error":
            for variables, is_unseen in self._unseen().items():
                message = self.unseen_message(variables, " in its group")
                errors[is_unseen] = f"raise_error({message})"
        return settled(self, margin, is_valid, errors)

    def variance(self) -> str:
        """Of the predictor. Null at an unseen level, or if the fit withholds standard errors."""
        blocks = f"int(size({self.model['effects']}) / element_at({self.model['starts']}, -1))"
        total = (
            f"aggregate(sequence(1, {blocks} - 1), 0D, (sum, "
            f"k) -> sum + pow({self._product('k')}, 2))"
        )
        return f"if({' OR '.join([f'{blocks} <= 1', *self._unseen().values()])}, NULL, {total})"

    def _no_model(self) -> str:
        values = ", ".join(f"coalesce(string({name}), 'null')" for name in self.key_names)
        start = sql.text(f"There is no fitted model for {listed([k.name for k in self.keys])} = ")
        end = sql.text('. See the model\'s groups, or set handleInvalid="keep".')
        return f"raise_error(concat({start}, concat_ws(', ', {values}), {end}))"

    def _unseen(self) -> dict[tuple[int, ...], str]:
        """SQL for whether a row's group lacks its level, or its combination of levels."""
        encoding = self.predictor.encoding
        conditions: dict[tuple[int, ...], str] = {
            (at,): f"{code} = size({self.known[at]})" for at, code in self.codes.items()
        }
        for at, term in enumerate(encoding.terms):
            if len(crossing := encoding.categories_of(term)) > 1:
                place = f"get({self.model['starts']}, {at}) + {self._cell(term)}"
                conditions[crossing] = f"array_contains({self.model['emptyCells']}, {place})"
        return conditions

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
            size, indices, values = vector = self._vectors[term.variables[0]]
            products = (
                f"transform({values}, (v, at) -> v * get({effects}, {start} + if({size} < 0, "
                f"at, get({indices}, at))))"
            )
            return vector.checked(variable, f"aggregate({products}, 0D, (a, b) -> a + b)")
        effect = f"get({effects}, {start} + {self._cell(term)})"
        if not (numbers := encoding.numbers_of(term)):
            return effect
        product = " * ".join([*map(self.value, numbers), effect])
        is_plain = not encoding.categories_of(term)  # whose zero effect needs no value
        return f"if({effect} = 0, 0D, {product})" if is_plain else product

    def _cell(self, term: Term) -> str:
        """The place of a row's levels among a term's effects."""
        index = "0"
        for at in self.predictor.encoding.categories_of(term):
            index = f"({index}) * (size({self.known[at]}) + 1) + {self.codes[at]}"
        return index
