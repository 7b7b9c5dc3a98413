"""What a model reads from each row: numbers, vectors, and categories with their levels."""

import itertools
from collections.abc import Mapping, Sequence, Sized
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime, time
from decimal import Decimal
from functools import cached_property
from numbers import Number
from typing import Any, NamedTuple

import numpy as np

from ..numerics.linalg.matrices import Array
from .expressions import Expression, column
from .listing import listed

NUMBER, ARRAY, VECTOR = "number", "array", "vector"
# Categories, by what their levels are. All travel as text.
TEXT, NUMBERED, FLAG = "text", "numbered", "flag"
FLAG_LEVELS = "0", "1"
# The types of column whose levels are not simply their values as text.
CHAR, TIMESTAMP, BINARY = "char", "timestamp", "binary"
WHOLE = "byte", "short", "integer", "long"
# Past so many levels, a category in which nearly every row has its own is an id.
FEW_LEVELS, NEARLY_ALL = 50, 0.99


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
    def subject(self) -> str:
        """How a message names it."""
        return f"{'Column' if self.name == self.expression.value else 'Expression'} {self.name!r}"

    @property
    def level_names(self) -> tuple[str, ...]:
        if self.kind == FLAG:
            return tuple("true" if level == "1" else "false" for level in self.levels)
        return self.levels

    def column_names(self, contrast: bool) -> list[str]:
        """With `contrast`, the reference level has none."""
        if self.is_list:
            return [self.labels.get(at) or f"{self.name}_{at}" for at in range(self.width)]
        if not self.is_category or (self.kind == FLAG and contrast and self.levels[1] == "1"):
            return [self.name]
        return [f"{self.name}_{level}" for level in self.level_names[int(contrast) :]]

    def with_levels(self, weights: Mapping[str, float], reference: Any = None) -> Variable:
        """With the levels that occur in sorted order, after any that is named as the
        `reference`."""
        weights = dict.fromkeys(FLAG_LEVELS, 0.0) | dict(weights) if self.kind == FLAG else weights
        order = sorted(weights) if self.kind == TEXT else sorted(weights, key=_as_number)
        if reference is not None:
            first = replace(self, levels=tuple(order)).code(reference)
            if first is None:
                raise ValueError(
                    f"referenceLevels names {reference!r}, which {self.name!r} does not hold in "
                    f"the rows that are fitted. Name one of {listed(order)}."
                )
            order.insert(0, order.pop(first))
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
        keys = self.levels if self.kind == TEXT else map(_as_number, self.levels)
        return {key: code for code, key in enumerate(keys)}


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
