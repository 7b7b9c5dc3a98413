"""A model's linear predictors, and their variances, as lazy columns."""

import functools
import math
from collections.abc import Iterable, Sequence
from functools import cached_property

import numpy as np
from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F

from ...model import expressions
from ...model.columns import ColumnMaker
from ...model.encoding import Encoding
from ...model.expressions import INFINITY, Expression, double, is_finite
from ...model.listing import listed
from ...model.predictor import EDGE, Predictor
from ...model.variables import NUMBER, Variable, parts_of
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


class Reading:
    """A frame with the numbers and the codes of a model's variables."""

    def __init__(
        self, df: DataFrame, schema: Schema, predictor: Predictor, others: Sequence[Expression] = ()
    ) -> None:
        """`others` are further expressions that `layers` will be asked for."""
        self.predictor, self.variables = predictor, predictor.variables
        read = [*(variable.expression for variable in self.variables), *predictor.offsets, *others]
        self.layers = Layers(df, schema, read)
        categories = {at: v for at, v in enumerate(self.variables) if v.is_category}
        found = self._add_codes(categories)
        self.levels = {at: level for at, (level, _) in zip(categories, found, strict=True)}
        self.codes = {at: code for at, (_, code) in zip(categories, found, strict=True)}

        # The sum of the offsets, but zero in a row without exposure.
        self.offset, self.is_unexposed = "", ""
        if predictor.offsets:
            (self.offset,) = self.layers.add([self.layers.offset(predictor.offsets)])
        if self.offset and predictor.has_exposures:
            self.is_unexposed = f"{self.offset} = -{INFINITY}"
            self.offset = f"if({self.is_unexposed}, 0D, {self.offset})"

    def _add_codes(self, categories: dict[int, Variable]) -> list[tuple[str, str]]:
        return add_codes(self.layers, [*categories.values()])

    def value(self, at: int) -> str:
        return self.layers.value(self.variables[at].expression)

    def checks(self, variables: Iterable[int]) -> dict[str, str]:
        """The message for each value that must be finite."""
        checks = {}
        for at in variables:
            variable = self.variables[at]
            if variable.is_category:
                checks[f"double({self.codes[at]})"] = f"{subject(variable)} is null. {REMEDY}"
            elif variable.kind == NUMBER:
                checks[self.value(at)] = f"{subject(variable)} is null, NaN or infinite. {REMEDY}"
        if self.offset:
            names = [name for own in self.predictor.offsets for name in expressions.columns(own)]
            checks[self.offset] = (
                f"The offset from {listed(names)} is null, NaN or infinite. {REMEDY}"
            )
        return checks

    def unseen_message(self, variables: Sequence[int], where: str = "") -> str:
        """SQL for the error at a level that was not seen, or at a combination of levels."""
        start = f"{subject(self.variables[variables[0]])} has the level '"
        if len(variables) > 1:
            start = f"Columns {listed([self.variables[at].name for at in variables])} have '"
            where = f" together{where}"
        levels = ", ".join(f"left({self.levels[at]}, 60)" for at in variables)
        end = f"', which the fit did not see{where}. {UNSEEN_REMEDY}"
        joined = f"concat_ws({sql.text("' and '")}, {levels})"
        return f"concat({sql.text(start)}, {joined}, {sql.text(end)})"

    @cached_property
    def empty_cells(self) -> dict[tuple[int, ...], str]:
        """For categories that lacked some combinations, SQL for whether a row has one."""
        encoding, conditions = self.predictor.encoding, {}
        in_use = {term.categories for term in self.predictor.scalar_terms}
        for crossing in (crossing for crossing in encoding.empty_cells if crossing in in_use):
            is_empty = encoding.is_empty(crossing).astype(np.int32)[..., None]
            cell = Summand(is_empty, [self.codes[at] for at in crossing]).index
            conditions[crossing] = f"{self.layers.taken(is_empty.ravel(), cell)} = 1"
        return conditions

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
                self.layers.value(v.expression) if kind == NUMBER else self.layers.name(v.name)
                for v in part
            ]
            lists.append(F.expr(packed(kind, names, [] if lists else leading)))
        widths = [sum(variable.width for variable in part) for part in parts]
        return kernels.RowColumns(ColumnMaker.of(encoding), widths, own), lists


def add_margin(reading: Reading) -> str:
    """The name of a column with the linear predictor, or with an array of them if there are
    several. It is null in an invalid row that is kept."""
    layers, predictor = reading.layers, reading.predictor
    encoding, coefficients = predictor.encoding, predictor.coefficients
    strict, count = predictor.invalid == "error", len(coefficients)
    summands = [
        Summand(effects, [reading.codes[at] for at in codes], [*map(reading.value, numbers)])
        for effects, codes, numbers in predictor.scalar_terms
    ]
    summands += [Summand(np.ones(1), numbers=[reading.offset])] if reading.offset else []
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
        checks = reading.checks(predictor.needed)
        totals.append(scalar_pieces(layers, summands, checks, strict, fused).total(k))
    for variable, slopes in lists:
        total = list_pieces(layers, variable, slopes).total(k)
        totals.append(checked_list(total, variable) if strict else total)
    margin = sql.total(totals)
    (margin,) = layers.add_once(
        margin if count == 1 else f"transform(sequence(0, {count - 1}), k -> {margin})"
    )

    is_valid = is_finite(margin if count == 1 else f"{margin}[0]")
    return settled(reading, margin, is_valid, errors)


def _unseen_errors(reading: Reading) -> dict[str, str]:
    """One error for all categories. Its long message comes before the sums, to share their step."""
    is_unseen: dict[tuple[int, ...], str] = {
        (at,): f"{reading.codes[at]} = {len(reading.variables[at].levels)}"
        for at in reading.predictor.needed
        if at in reading.codes
    }
    cases = [
        f"WHEN {condition} THEN {reading.unseen_message(variables)}"
        for variables, condition in (is_unseen | reading.empty_cells).items()
    ]
    if not cases:
        return {}
    (message,) = reading.layers.add([f"CASE {' '.join(cases)} END"])
    return {f"{message} IS NOT NULL": f"raise_error({message})"}


def checked_list(total: str, variable: Variable) -> str:
    message = f"{subject(variable)} is null or has a null, NaN or infinity. {REMEDY}"
    return f"if({is_finite(total)}, {total}, raise_error({sql.text(message)}))"


def settled(reading: Reading, margin: str, is_valid: str, errors: dict[str, str]) -> str:
    """The margin after invalid rows are dropped or made null. `errors` are what a valid row raises,
    by condition. A row is also invalid if its family has no mean for it."""
    layers, predictor, value = reading.layers, reading.predictor, margin
    low, high = predictor.fit.family.predictor_range
    if math.isfinite(low) or math.isfinite(high):
        is_outside = f"{margin} < {sql.number(low - EDGE)} OR {margin} > {sql.number(high + EDGE)}"
        value = f"least(greatest({margin}, {sql.number(low)}), {sql.number(high)})"
        if predictor.invalid == "error":
            message = f'{predictor.out_of_range()}, or set handleInvalid="keep".'
            errors = errors | {is_outside: f"raise_error({sql.text(message)})"}
        else:
            is_valid = f"{is_valid} AND NOT ({is_outside})"
    if reading.is_unexposed:  # whose mean is zero at any level, seen or not
        errors = {reading.is_unexposed: f"-{INFINITY}"} | errors
    if predictor.invalid == "skip":
        layers.df = layers.df.where(is_valid)
    if predictor.invalid != "keep" and not errors and value == margin:
        return margin
    cases = " ".join(f"WHEN {condition} THEN {error}" for condition, error in errors.items())
    (name,) = layers.add([f"CASE WHEN ({is_valid}) IS NOT TRUE THEN NULL {cases} ELSE {value} END"])
    return name


def add_variance(reading: Reading, origin: Array, root: Array) -> str:
    """The name of a column with the predictor's variance under the covariance with this `root`.

    It is null at a level, or a combination of levels, that was not seen.
    """
    columns, lists = reading.packed(reading.predictor.encoding)
    compute = functools.partial(
        kernels.variances, columns=columns, origin=origin, root=kernels.PackedRoot.of(root)
    )
    is_unseen = " OR ".join(["false", *reading.empty_cells.values()])
    (variance,) = reading.layers.add_columns([udfs.list_udf(compute)(*lists)[0]])
    return reading.layers.add([f"if({is_unseen}, NULL, nanvl({variance}, NULL))"])[0]
