"""Finding and checking the user's columns."""

import difflib
from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import Any

import numpy as np
from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F
from pyspark.sql import types as T

from ...model import expressions, variables
from ...model.expressions import DATE_PARTS, Expression
from ...model.formula.parser import Factor
from ...model.labels import Label
from ...model.listing import listed
from ...model.variables import ARRAY, CHAR, FLAG, NUMBER, NUMBERED, TEXT, VECTOR, Variable
from ..session import is_on, setting
from ..sql import column

NUMERIC = (T.NumericType, T.BooleanType)
TEXTUAL = (T.StringType, T.CharType, T.VarcharType)
SPELT_ALIKE = {"string", CHAR, "date"}  # a level matches in any of these types
# How to make a number of each type that is none.
AS_NUMBER = {
    T.DateType: "Count its days with F.unix_date.",
    T.TimestampType: "Cast it to double.",
    T.TimestampNTZType: "Cast it to timestamp, and that to double.",
    T.DayTimeIntervalType: "Cast it to long.",
    T.StringType: "Cast numbers to double.",
    T.NullType: "Cast it to double.",
}

type Path = tuple[str, ...]


class Schema:
    """A frame's columns, looked up by the rules of its session."""

    def __init__(self, df: DataFrame) -> None:
        check_frame(df)
        self.fields, self.spark = df.schema.fields, df.sparkSession
        self.exact = is_on(self.spark, "spark.sql.caseSensitive")
        self.index: dict[str, list[T.StructField]] = {}
        for field in self.fields:
            self.index.setdefault(self._key(field.name), []).append(field)

    def __contains__(self, name: str) -> bool:
        return self._key(name) in self.index or self._key(name) in self._nested

    def is_same(self, name: str, other: str) -> bool:
        return self._key(name) == self._key(other)

    def check_unused(self, outputs: dict[str, str]) -> None:
        """`outputs` are the names of columns to be added, by param."""
        taken, clashes = set(self.index), []
        for param, name in outputs.items():
            if self._key(name) in taken:
                clashes.append(f"Column {name!r} already exists: set another {param}.")
            taken.add(self._key(name))
        if clashes:
            raise ValueError(f"{' '.join(clashes)} Or drop what the model does not read.")

    def field(self, name: str, param: str = "") -> T.StructField:
        """A column, or else a struct's field, such as "s.x"."""
        matches = self.index.get(self._key(name), [])
        if not matches and self._key(name) in self._nested:
            return self._nested[self._key(name)][1]
        if len(matches) > 1:
            raise ValueError(f"{len(matches)} columns are named {name!r} ({param}). Rename one.")
        if not matches:
            names = [field.name for field in self.fields]
            nearest_first = dict.fromkeys(difflib.get_close_matches(name[:60], names) + names)
            needs_backticks = param == "formula" and not all(map(str.isidentifier, names))
            hint = " Put odd names in backticks." if needs_backticks else ""
            raise ValueError(
                f"Column {name[:60]!r} ({param}) is missing. The columns are "
                f"{listed([*nearest_first], 12)}.{hint}"
            )
        return matches[0]

    def number(self, name: str, param: str) -> T.StructField:
        field = self.field(name, param)
        if not isinstance(field.dataType, NUMERIC):
            raise _not_numeric(field, param)
        return field

    def feature(self, name: str, param: str) -> Variable:
        """A plain column as a number, a category of text, an array or a vector."""
        field = self.field(name, param)
        kind, name = field.dataType, field.name
        if isinstance(kind, TEXTUAL):
            return Variable.of_column(name, TEXT, data_type=data_type(field))
        if isinstance(kind, T.ArrayType) and isinstance(kind.elementType, NUMERIC):
            return Variable.of_column(name, ARRAY, width=0)
        if is_vector(kind):
            return Variable.of_column(name, VECTOR, width=_attributes(field).get("num_attrs", 0))
        return Variable.of_column(self.number(name, param).name)

    def factor(self, factor: Factor, param: str) -> Variable:
        """A formula's factor. As in R, a boolean is a category of two levels."""
        if factor.curve or not factor.expression.is_column:
            self.check(factor.expression, param)
            kind = NUMBERED if factor.is_category else NUMBER
            is_flag = factor.expression.is_condition and not factor.curve
            return Variable(factor.name, factor.expression, FLAG if is_flag else kind)
        field = self.field(factor.expression.value, param)
        if isinstance(field.dataType, T.BooleanType):
            return Variable(factor.name, factor.expression, FLAG)
        if factor.is_category and isinstance(field.dataType, T.AtomicType):
            kind = NUMBERED if isinstance(field.dataType, NUMERIC) else TEXT
            return Variable.of_column(
                field.name, kind, data_type=data_type(field), is_declared=True
            )
        return self.feature(factor.expression.value, param)

    def check(self, expression: Expression, param: str) -> None:
        """Refuses arithmetic on what is no number."""
        for name in expression.columns:
            self.field(name, param)
        for leaf in expression.numeric_leaves():
            if leaf.kind == expressions.TEXT:
                raise ValueError(f"The formula's text {leaf} can only be compared with a column.")
            if leaf.is_column:
                self.number(leaf.value, param)
        for node in expression.nodes():
            if node.kind in DATE_PARTS:
                _check_dates(self.field(node.arguments[0].value), node.kind)

    def check_as_fitted(self, variable: Variable, param: str) -> None:
        """Refuses a column whose type is not of the kind that the model was fitted on."""
        if variable.kind == TEXT:
            _check_text_levels(variable, self.field(variable.expression.value, param))
        elif not variable.is_list:
            self.check(variable.expression, param)
            _check_numbered_levels(variable, self.type_of(variable))
        elif not self.feature(variable.expression.value, param).is_list:
            raise TypeError(f"Column {variable.name!r} must hold vectors, as it did in the fit.")

    def holds(self, response: Variable) -> bool:
        """Whether the response can be read. Numbers may be text, as a CSV's blank column is."""
        if not all(name in self for name in response.expression.columns):
            return False
        if response.kind == TEXT:
            return _spells_alike(response, self.field(response.expression.value))
        leaves = response.expression.numeric_leaves()
        fields = (self.field(leaf.value) for leaf in leaves if leaf.is_column)
        return all(isinstance(field.dataType, NUMERIC + TEXTUAL) for field in fields)

    def type_of(self, variable: Variable) -> T.DataType | None:
        """That of its column, if it is a plain one."""
        expression = variable.expression
        return self.field(expression.value).dataType if expression.is_column else None

    def labels(self, variable: Variable, alone: bool) -> dict[int, Label]:
        """A column's features' names by position. Beside others, as a VectorAssembler has them."""
        if not variable.is_list:
            return {0: Label(variable.name)}
        prefix = "" if alone else f"{variable.name}_"
        return {
            item["idx"]: Label(prefix + item["name"], is_level=kind == "binary")
            for kind, group in _attributes(self.field(variable.name)).get("attrs", {}).items()
            for item in group
            if "name" in item
        }

    def values(self, df: DataFrame, names: Sequence[str]) -> list[Column]:
        """The columns, in types that SQL can take apart."""
        # `F.col` takes 2 ms, five times as long, but no setting makes it read a pattern.
        columns = {name: df[name] if name.isidentifier() else self.column(name) for name in names}
        return [
            F.unwrap_udt(c) if is_vector(self.field(n).dataType) else c for n, c in columns.items()
        ]

    def described(self, name: str) -> variables.Column:
        field, is_nested = self.field(name), self._key(name) not in self.index
        collation = getattr(field.dataType, "collation", "").replace("UTF8_BINARY", "")
        path = self._nested[self._key(name)][0] if is_nested else ()
        is_instant = isinstance(field.dataType, T.TimestampType)
        zone = setting(self.spark, "spark.sql.session.timeZone") if is_instant else ""
        return variables.Column(data_type(field), collation, path, zone)

    def column(self, name: str) -> Column:
        return column(*self.described(name).path or [name])

    @cached_property
    def _nested(self) -> dict[str, tuple[Path, T.StructField]]:
        """The fields of structs by their dotted names."""

        def within(path: Path, outer: T.StructField) -> Iterator[tuple[Path, T.StructField]]:
            for inner in outer.dataType if isinstance(outer.dataType, T.StructType) else ():
                inner_path = *path, inner.name
                field = T.StructField(".".join(inner_path), inner.dataType, metadata=inner.metadata)
                yield inner_path, field
                yield from within(inner_path, field)

        found = (pair for field in self.fields for pair in within((field.name,), field))
        return {self._key(field.name): (path, field) for path, field in found}

    def _key(self, name: str) -> str:
        return name if self.exact else name.lower()


def check_frame(df: DataFrame) -> None:
    if type(df).__name__ == "GroupedData":
        raise TypeError(
            "This takes a DataFrame. For a model of each group, give the frame itself to "
            "GroupedEstimator(estimator=..., groupCols=...)."
        )
    if not isinstance(df, DataFrame):
        raise TypeError(
            f"This takes a Spark DataFrame, not a {type(df).__module__.partition('.')[0]} "
            f"{type(df).__name__}. Use spark.createDataFrame."
        )


def data_type(field: T.StructField) -> str:
    """The type's name, without any length or collation. A table gives CHAR(n) as a string."""
    declared = field.metadata.get("__CHAR_VARCHAR_TYPE_STRING", field.dataType.typeName())
    if isinstance(field.dataType, TEXTUAL):
        return CHAR if declared.startswith(CHAR) else "string"
    return field.dataType.typeName()


def _spells_alike(variable: Variable, field: T.StructField) -> bool:
    """Whether the column's type spells its values as the fit's did."""
    types = {variable.data_type, data_type(field)}
    is_text = isinstance(field.dataType, T.AtomicType) and not isinstance(field.dataType, NUMERIC)
    if not variable.data_type:  # in an old model, which would have been marked had it dates
        return is_text and not isinstance(field.dataType, T.DateType)
    return is_text and (len(types) == 1 or types <= SPELT_ALIKE)


def _check_dates(field: T.StructField, function: str) -> None:
    if not isinstance(field.dataType, T.DateType | T.TimestampType | T.TimestampNTZType):
        raise TypeError(
            f"{function}() takes dates or timestamps, but column {field.name!r} is "
            f"{_type_name(field)}. Convert it with F.to_date or F.to_timestamp."
        )


def _check_text_levels(variable: Variable, field: T.StructField) -> None:
    if not _spells_alike(variable, field):
        was = variable.data_type if variable.data_type not in ("", CHAR) else "string"
        levels = f", with the levels {listed(variable.level_names, 3)}" if variable.levels else ""
        raise TypeError(
            f"Column {field.name!r} is {_type_name(field)}, but was "
            f"{'text' if was == 'string' else was} in the fit{levels}. Cast it to {was}."
        )


def _check_numbered_levels(variable: Variable, kind: T.DataType | None) -> None:
    """Refuses floats that lack the digits to hold a level, or whose own digits the fit took."""
    if kind is None or variable.data_type == kind.typeName():
        return
    levels = {code: variable.levels[code] for code in variable.value_codes}
    are_whole = bool(levels) and not any("." in level for level in levels.values())
    # A grouped model has no levels of its own to try.
    is_unknown = variable.data_type and not variable.levels and isinstance(kind, T.FloatType)
    had_floats_digits = variable.data_type == "float" and not are_whole
    if variable.kind == NUMBERED and (is_unknown or had_floats_digits):
        raise TypeError(
            f"Column {variable.name!r} is {kind.typeName()}, but was "
            f"{variable.data_type} in the fit. Read it in that type."
        )
    if not isinstance(kind, T.FloatType | T.DoubleType):
        return
    rounded = np.float32 if isinstance(kind, T.FloatType) else float
    for code, level in levels.items():
        is_huge_id = level.lstrip("-").isdigit() and abs(int(level)) >= 2**53
        if is_huge_id or variable.code(rounded(level)) != code:
            raise TypeError(
                f"Column {variable.name!r} is {kind.typeName()}, which cannot hold its level "
                f"{level} exactly. Read it in the type that it had in the fit."
            )


def is_vector(kind: T.DataType) -> bool:
    """Of pyspark.ml, or of the older pyspark.mllib."""
    return type(kind).__name__ == "VectorUDT"


def declared_classes(label: T.StructField) -> int:
    """How many classes a StringIndexer has recorded on the label, or 0."""
    return int(_attributes(label).get("num_vals", len(class_names(label))))


def class_names(label: T.StructField) -> list[str]:
    """The names that a StringIndexer has recorded on the label, if any."""
    return list(_attributes(label).get("vals", []))


def _attributes(field: T.StructField) -> dict[str, Any]:
    """The metadata that MLlib's feature transformers attach."""
    return dict(field.metadata.get("ml_attr", {}))


def _type_name(field: T.StructField) -> str:
    return field.dataType.simpleString()[:40]


def _not_numeric(field: T.StructField, param: str) -> TypeError:
    remedy = AS_NUMBER.get(type(field.dataType), "Leave it out, or select numbers from it.")
    if isinstance(field.dataType, TEXTUAL) and param in ("labelCol", "response"):
        remedy += " For classes, use a classifier."
    kind = _type_name(field)
    return TypeError(f"Column {field.name!r} ({param}) must be numeric, but is {kind}. {remedy}")
