"""What a model reads from each row: numbers, vectors, and categories with their levels."""

import itertools
import math
from collections.abc import Collection, Mapping, Sequence, Sized
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime, time
from decimal import Decimal
from functools import cached_property
from numbers import Number
from typing import Any, NamedTuple

import numpy as np

from ..numerics.linalg.matrices import Array
from .expressions import Expression, column, number
from .listing import listed
from .piecewise import bin_labels

NUMBER, ARRAY, VECTOR = "number", "array", "vector"
# Categories, by what their levels are. All travel as text.
TEXT, NUMBERED, FLAG = "text", "numbered", "flag"
FLAG_LEVELS = "0", "1"
# Our own levels, in the order in which they sort, begin with a character that Unicode keeps out of
# text. The last is (other) too, where the rows with a gap were so few as to be pooled.
OURS = "\uffff"
OWN_LEVELS = MISSING, OTHER, OTHER_OR_MISSING = (
    f"{OURS}(missing)",
    f"{OURS}(other)",
    f"{OURS}(other){OURS}",
)
# The types of column whose levels are not simply their values as text.
CHAR, TIMESTAMP, BINARY = "char", "timestamp", "binary"
WHOLE = "byte", "short", "integer", "long"
NUMERIC_TYPES = *WHOLE, "float", "double", "decimal"
# Past so many levels, a category in which nearly every row has its own is an id.
FEW_LEVELS, NEARLY_ALL = 50, 0.99
WIDEN = "The lowest break is outside too: begin with -Inf, and end with Inf."
UNFILLED = "is infinite or undefined"  # said of a value that is bad, and is no gap


class Column(NamedTuple):
    """What a fit saw of a column, for scoring where there is no schema."""

    data_type: str = ""  # empty in a model of format 1 or 2
    collation: str = ""  # if it is not the binary one
    path: tuple[str, ...] = ()  # if it is a struct's field
    zone: str = ""  # the session's, if it holds timestamps

    def folded(self, text: str) -> str:
        """The same for all texts that its collation takes to be equal."""
        if self.collation not in ("", "UTF8_LCASE"):
            raise TypeError(f"Only Spark compares text by {self.collation}. Use transform.")
        return text.lower() if self.collation else text


@dataclass(frozen=True)
class Variable:
    name: str
    expression: Expression
    kind: str
    data_type: str = field(default="", kw_only=True)  # of a category's column, if it is known
    is_declared: bool = field(default=False, kw_only=True)  # as a category, by C()
    curve: str = field(default="", kw_only=True)  # the name of one that it is a column of
    is_filled: bool = field(default=False, kw_only=True)  # where its columns have gaps
    # What the fit has found.
    width: int = 1  # of a vector or an array
    labels: Mapping[int, str] = field(default_factory=dict)  # the names of a vector's slots
    factors: Mapping[int, str] = field(default_factory=dict)  # the columns that those derive from
    levels: tuple[str, ...] = ()  # with the reference first
    shares: Array = field(default_factory=lambda: np.zeros(0))  # of the weight, by level

    @staticmethod
    def of_column(name: str, kind: str = NUMBER, **fields: Any) -> Variable:
        return Variable(name, column(name), kind, **fields)

    @property
    def is_category(self) -> bool:
        return self.kind in (TEXT, NUMBERED, FLAG)

    @property
    def is_list(self) -> bool:
        return self.kind in (ARRAY, VECTOR)

    @property
    def is_binned(self) -> bool:
        """Whether its levels are the numbers of bins."""
        return self.expression.kind == "bin"

    @property
    def has_outer_breaks(self) -> bool:
        ends = (self.expression.arguments[at].value for at in (1, -1))
        return self.is_binned and any(map(math.isfinite, ends))

    @property
    def is_indicator(self) -> bool:
        """Whether it is one that imputing has added."""
        return self.kind == NUMBER and self.expression.kind == "is.na"

    @property
    def may_be_pooled(self) -> bool:
        return self.kind in (TEXT, NUMBERED) and not self.is_binned

    @property
    def subject(self) -> str:
        """How a message names it."""
        return (
            f"{'Column' if self.expression.columns == [self.name] else 'Expression'} {self.name!r}"
        )

    @property
    def fault(self) -> str:
        """How a message says that a row has no value of it."""
        if self.is_list:
            return "is null or has a null, NaN or infinity"
        if self.has_outer_breaks:
            return "is outside its breaks" if self.is_filled else "is null or outside its breaks"
        if self.is_filled:
            return UNFILLED
        return "is null" if self.is_category and not self.is_binned else "is null, NaN or infinite"

    @property
    def level_names(self) -> tuple[str, ...]:
        names = {level: level.strip(OURS) for level in OWN_LEVELS}
        if self.kind == FLAG:
            names |= zip(FLAG_LEVELS, ("false", "true"), strict=True)
        if self.is_binned and self.levels:
            labels = bin_labels([edge.value for edge in self.expression.arguments[1:]])
            names |= {str(at): label for at, label in enumerate(labels, 1)}
        return tuple(names.get(level, level) for level in self.levels)

    @cached_property
    def value_codes(self) -> list[int]:
        """Those of the levels that are values of the data, and not our own."""
        return [code for code, level in enumerate(self.levels) if level not in OWN_LEVELS]

    @cached_property
    def other_code(self) -> int | None:
        """That of (other), which a level joins if the fit never saw it."""
        return self._first_code(OTHER, OTHER_OR_MISSING)

    @cached_property
    def gap_code(self) -> int:
        """That of a filled gap. If the fit had none, it is the one after the last: the average."""
        code = self._first_code(MISSING, OTHER_OR_MISSING)
        return len(self.levels) if code is None else code

    def bound(self, parameters: Sequence[float]) -> Variable:
        """With what the curves have learnt."""
        return replace(self, expression=self.expression.bound(lambda at: number(parameters[at])))

    def column_names(self, contrast: bool) -> list[str]:
        """With `contrast`, the reference level has none."""
        if self.is_list:
            return [self.labels.get(at) or f"{self.name}_{at}" for at in range(self.width)]
        if not self.is_category:
            return [self.name]
        names = [f"{self.name}_{level}" for level in self.level_names[int(contrast) :]]
        is_plain_flag = self.kind == FLAG and contrast and self.levels[:2] == FLAG_LEVELS
        return [self.name, *names[1:]] if is_plain_flag else names

    def in_order(self, levels: Collection[str]) -> list[str]:
        values = (level for level in levels if level not in OWN_LEVELS)
        ordered = sorted(values) if self.kind == TEXT else sorted(values, key=_as_number)
        return ordered + [level for level in OWN_LEVELS if level in levels]

    def with_levels(self, weights: Mapping[str, float], reference: Any = None) -> Variable:
        """With the levels that occur in sorted order, after any that is named as the
        `reference`."""
        weights = dict.fromkeys(FLAG_LEVELS, 0.0) | dict(weights) if self.kind == FLAG else weights
        order = self.in_order(weights)
        if reference is not None:
            order.insert(0, order.pop(replace(self, levels=tuple(order))._named(reference)))
        shares = np.array([weights[level] for level in order])
        return replace(self, levels=tuple(order), shares=shares / shares.sum())

    def code(self, value: Any) -> int | None:
        """The position of a Python value among the levels, if it is one."""
        try:
            return self._codes.get(self.key(value))
        except TypeError, ValueError, ArithmeticError:
            return None

    def key(self, value: Any) -> Any:
        """The same for all Python values that are the same level."""
        if self.kind == TEXT:
            return as_text(value, self.data_type)
        if self.data_type == "float" and isinstance(value, float):  # as JSON gives one
            value = float(np.float32(value))
        return _as_number({"true": 1, "false": 0}.get(str(value).lower(), value))

    def check_type(self, value: Any) -> None:
        """Refuses a Python value of a type whose levels the fit spelt otherwise."""
        if self.kind != TEXT:
            is_rounded = (
                isinstance(value, float) and abs(value) >= 2**53 and self.data_type in WHOLE
            )
            is_alike = isinstance(value, Number) and not is_rounded
        elif isinstance(value, datetime):  # pandas holds dates as midnights
            is_date = self.data_type == "date" and not value.tzinfo and value.time() == time()
            is_alike = is_date or self.data_type in (TIMESTAMP, "timestamp_ntz", "")
        else:
            is_bytes = isinstance(value, bytes | bytearray) and self.data_type == BINARY
            is_alike = is_bytes or isinstance(value, str) or not isinstance(value, Number | Sized)
        if not is_alike:
            was = self.data_type or ("text" if self.kind == TEXT else "numeric")
            was = "text" if was == "string" else was
            raise TypeError(
                f"{self.subject} must be {was}, as it was in the fit, not {value!r:.60}."
            )

    @cached_property
    def _codes(self) -> dict[Any, int]:
        key = str if self.kind == TEXT else _as_number
        return {key(self.levels[code]): code for code in self.value_codes}

    def _first_code(self, *levels: str) -> int | None:
        return next((self.levels.index(level) for level in levels if level in self.levels), None)

    def _named(self, reference: Any) -> int:
        """The code of a level that is given by its value, or by the name that a table shows."""
        if (code := self.code(reference)) is not None:
            return code
        for names in self.levels, self.level_names:
            if reference in names:
                return names.index(reference)
        raise ValueError(
            f"referenceLevels names {reference!r}, which is no level of {self.name!r} in the rows "
            f"that are fitted. Name one of {listed(self.level_names)}."
        )


def as_text(value: Any, data_type: str) -> str:
    """A Python value as a fit spells that type. Text without a time zone is a time in UTC."""
    if isinstance(value, bytes | bytearray) and data_type == BINARY:
        return value.hex().upper()
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, float) and data_type in WHOLE:  # which pandas makes of one beside a null
        return f"{value:.0f}"
    if isinstance(value, datetime) and data_type == "date":
        return str(value.date())
    if not (isinstance(value, datetime) or data_type.startswith(TIMESTAMP)):
        return str(value).rstrip(" ") if data_type == CHAR else str(value)
    moment = datetime.fromisoformat(str(value))
    if data_type == TIMESTAMP and (moment.tzinfo or not isinstance(value, str)):
        moment = moment.astimezone(UTC)
    return f"{moment:%Y-%m-%d %H:%M:%S.%f}".rstrip("0").rstrip(".")


def _as_number(level: Any) -> int | Decimal:
    """With all its digits, which a float lacks for ids and long decimals."""
    if isinstance(level, int | np.integer) or str(level).lstrip("-").isdigit():
        return int(level)
    return Decimal(level if isinstance(level, str | Decimal) else repr(float(level)))


def is_like_an_id(levels: int, rows: int) -> bool:
    return levels > max(FEW_LEVELS, NEARLY_ALL * rows)


def parts_of(variables: Sequence[Variable]) -> list[list[Variable]]:
    """Each vector or array alone, and numbers that stand side by side together. There is always a
    part, if only an empty one, since the first carries the label."""
    parts, numeric = [], (variable for variable in variables if not variable.is_category)
    for kind, run in itertools.groupby(numeric, lambda variable: variable.kind):
        alike = list(run)
        parts += [alike] if kind == NUMBER else [[variable] for variable in alike]
    return parts or [[]]
