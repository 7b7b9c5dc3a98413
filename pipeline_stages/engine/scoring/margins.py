"""A model's linear predictors, and their variances, as lazy columns."""

import functools
from dataclasses import dataclass

import numpy as np
from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F

from ...design import expressions
from ...design.columns import ColumnMaker
from ...design.encoding import Encoding
from ...design.expressions import Expression, double, is_finite
from ...design.variables import NUMBER, Variable, parts_of
from ...numerics.linalg.matrices import Array
from .. import sql
from ..read.columns import Schema
from ..read.faults import subject
from ..read.wire import packed
from . import kernels, udfs
from .layers import Layers
from .lookups import add_codes
from .pieces import Summand, scalar_pieces
from .vectors import list_pieces

MAX_FUSED_TERMS = 64  # and as many columns, which add to the same method
TERMS_PER_LOOKUP = 5  # finding a level's code adds as much to that method as so many terms
UNSEEN_REMEDY = 'Set unseenLevels="average", or filter such rows out.'
REMEDY = 'Fill it, or set handleInvalid="skip".'


@dataclass(frozen=True)
class Predictor:
    """All that gives a row's linear predictors."""

    encoding: Encoding
    coefficients: Array  # (c, 1 + p)
    offsets: tuple[Expression, ...] = ()
    level_effects: Array | None = None  # of the absorbed factor
    invalid: str = "error"  # or "skip", or "keep"
    unseen: str = "error"  # or "average"

    @property
    def variables(self) -> list[Variable]:
        """The encoding's, and last any absorbed factor."""
        return [*self.encoding.variables, *filter(None, [self.encoding.absorbed])]

    def scalar_terms(self) -> list[tuple[Array, list[int], list[int]]]:
        """For each term but the vectors: its effects, and its categories and numbers among the
        `variables`."""
        encoding, terms = self.encoding, []
        for term, span in encoding.spans():
            if not encoding.variables[term.variables[0]].is_list:
                effects = encoding.effects(term, self.coefficients[:, 1:][:, span])
                terms.append(
                    (effects, [*encoding.categories_of(term)], [*encoding.numbers_of(term)])
                )
        if encoding.absorbed and self.level_effects is not None:
            effects = np.append(self.level_effects, encoding.absorbed.shares @ self.level_effects)
            terms.append((effects[:, None], [len(encoding.variables)], []))
        return terms


class Reading:
    """A frame with the numbers and the codes of a model's variables."""

    def __init__(
        self, df: DataFrame, schema: Schema, variables: list[Variable], others: list[Expression]
    ) -> None:
        """`others` are further expressions that `layers` will be asked for."""
        self.variables = variables
        self.layers = Layers(df, schema, [*(v.expression for v in variables), *others])
        categories = {at: variable for at, variable in enumerate(variables) if variable.is_category}
        found = add_codes(self.layers, list(categories.values()))
        self.levels = {at: level for at, (level, _) in zip(categories, found, strict=True)}
        self.codes = {at: code for at, (_, code) in zip(categories, found, strict=True)}

    def value(self, at: int) -> str:
        return self.layers.value(self.variables[at].expression)

    def checks(self, offsets: tuple[Expression, ...]) -> dict[str, str]:
        """The message for each value that must be finite."""
        checks = {}
        for at, variable in enumerate(self.variables):
            if variable.is_category:
                checks[f"double({self.codes[at]})"] = f"{subject(variable)} is null. {REMEDY}"
            elif variable.kind == NUMBER:
                checks[self.value(at)] = f"{subject(variable)} is null, NaN or infinite. {REMEDY}"
        for offset in offsets:
            names = ", ".join(map(repr, expressions.columns(offset)))
            checks[self.layers.value(offset)] = (
                f"The offset from {names} is null, NaN or infinite. {REMEDY}"
            )
        return checks

    def unseen_message(self, at: int, where: str = "") -> str:
        remedy = f"', which the fit did not see{where}. {UNSEEN_REMEDY}"
        start = sql.text(f"{subject(self.variables[at])} has the level '")
        return f"concat({start}, left({self.levels[at]}, 60), {sql.text(remedy)})"

    def packed(self, encoding: Encoding) -> tuple[kernels.RowColumns, list[Column]]:
        """The lists that a UDF takes, and how it makes the model's columns of them."""
        own = [at for at in self.codes if at < len(encoding.variables)]
        # A level that was not seen has no column.
        leading = [f"nullif({self.codes[at]}, {len(self.variables[at].levels)})" for at in own]
        lists: list[Column] = []
        parts = parts_of(encoding.variables)
        for part in parts:
            kind = part[0].kind if part else NUMBER
            names = [
                self.layers.value(v.expression) if kind == NUMBER else self.layers.alias(v.name)
                for v in part
            ]
            lists.append(F.expr(packed(kind, names, [] if lists else leading)))
        widths = [sum(variable.width for variable in part) for part in parts]
        return kernels.RowColumns(ColumnMaker.of(encoding), widths, own), lists


def add_margin(reading: Reading, predictor: Predictor) -> str:
    """The name of a column with the linear predictor, or with an array of them if there are
    several. It is null in an invalid row that is kept."""
    layers, encoding, coefficients = reading.layers, predictor.encoding, predictor.coefficients
    strict, count = predictor.invalid == "error", len(coefficients)
    summands = [
        Summand(effects, [reading.codes[at] for at in codes], [*map(reading.value, numbers)])
        for effects, codes, numbers in predictor.scalar_terms()
    ] + [Summand(np.ones(1), numbers=[layers.value(offset)]) for offset in predictor.offsets]
    lists = [
        (variable, coefficients[:, 1:][:, span])
        for term, span in encoding.spans()
        if (variable := encoding.variables[term.variables[0]]).is_list
    ]
    size = max(len(summands) + TERMS_PER_LOOKUP * len(reading.codes), len(layers.schema.fields))
    fused = count == 1 and not lists and size <= MAX_FUSED_TERMS

    errors = _unseen_errors(reading) if predictor.unseen == "error" else {}
    k = "0" if count == 1 else "k"
    totals = [
        double(coefficients[0, 0])
        if count == 1
        else f"get({sql.numbers(coefficients[:, 0].tolist())}, k)"
    ]
    if summands:
        checks = reading.checks(predictor.offsets)
        totals.append(scalar_pieces(layers, summands, checks, strict, fused).total(k))
    for variable, slopes in lists:
        total = list_pieces(layers, variable, slopes).total(k)
        totals.append(checked_list(total, variable) if strict else total)
    margin = sql.total(totals)
    (margin,) = layers.add_once(
        margin if count == 1 else f"transform(sequence(0, {count - 1}), k -> {margin})"
    )

    is_valid = is_finite(margin if count == 1 else f"{margin}[0]")
    return settled(layers, margin, is_valid, predictor.invalid, errors)


def _unseen_errors(reading: Reading) -> dict[str, str]:
    """One error for all categories. Its long message comes before the sums, to share their step."""
    cases = [
        f"WHEN {code} = {len(reading.variables[at].levels)} THEN {reading.unseen_message(at)}"
        for at, code in reading.codes.items()
    ]
    if not cases:
        return {}
    (message,) = reading.layers.add([f"CASE {' '.join(cases)} END"])
    return {f"{message} IS NOT NULL": f"raise_error({message})"}


def checked_list(total: str, variable: Variable) -> str:
    message = f"{subject(variable)} is null or has a null, NaN or infinity. {REMEDY}"
    return f"if({is_finite(total)}, {total}, raise_error({sql.text(message)}))"


def settled(
    layers: Layers, margin: str, is_valid: str, invalid: str, errors: dict[str, str]
) -> str:
    """The margin after invalid rows are dropped or made null. `errors` are what a valid row raises,
    by condition."""
    if invalid == "skip":
        layers.df = layers.df.where(is_valid)
    if invalid != "keep" and not errors:
        return margin
    cases = " ".join(f"WHEN {condition} THEN {error}" for condition, error in errors.items())
    return layers.add([f"CASE WHEN ({is_valid}) IS NOT TRUE THEN NULL {cases} ELSE {margin} END"])[
        0
    ]


def add_variance(reading: Reading, encoding: Encoding, origin: Array, root: Array) -> str:
    """The name of a column with the predictor's variance under the covariance with this `root`."""
    columns, lists = reading.packed(encoding)
    compute = functools.partial(kernels.variances, columns=columns, origin=origin, root=root)
    variance = udfs.list_udf(compute)(*lists)[0]
    return reading.layers.add_columns([F.nanvl(variance, F.lit(None))])[0]
