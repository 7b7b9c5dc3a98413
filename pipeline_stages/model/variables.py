"""What a model reads from each row: numbers, vectors, and categories with their levels."""

import itertools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime
from decimal import Decimal
from functools import cached_property
from typing import Any

import numpy as np

from ..numerics.linalg.matrices import Array
from . import expressions
from .expressions import Expression
from .listing import listed

NUMBER, ARRAY, VECTOR = "number", "array", "vector"
# Categories, by what their levels are. All travel as text.
TEXT, NUMBERED, FLAG = "text", "numbered", "flag"
FLAG_LEVELS = "0", "1"
# The types of column whose levels are not simply their values as text.
CHAR, TIMESTAMP, BINARY = "char", "timestamp", "binary"
# Past so many levels, a category in which nearly every row has its own is an id.
FEW_LEVELS, NEARLY_ALL = 50, 0.99


@dataclass(frozen=True)
class Variable:
    name: str
    expression: Expression
    kind: str
    data_type: str = field(default="", kw_only=True)  # of a category's column, if it is known
    is_declared: bool = field(default=False, kw_only=True)  # as a category, by C()
    # What the fit has found.
    width: int = 1  # of a vector or an array
    labels: Mapping[int, str] = field(default_factory=dict)  # the names of a vector's slots
    factors: Mapping[int, str] = field(default_factory=dict)  # the columns that those derive from
    levels: tuple[str, ...] = ()  # with the reference first
    shares: Array = field(default_factory=lambda: np.zeros(0))  # of the weight, by level

    @property
    def is_category(self) -> bool:
        return self.kind in (TEXT, NUMBERED, FLAG)

    @property
    def is_list(self) -> bool:
        return self.kind in (ARRAY, VECTOR)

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
            if self.kind == TEXT:
                return self._codes.get(self._as_text(value))
            return self._codes.get(
                _as_number({"true": 1, "false": 0}.get(str(value).lower(), value))
            )
        except TypeError, ValueError, ArithmeticError:
            return None

    def _as_text(self, value: Any) -> str:
        """As the fit spells it. Text without a time zone is a time in UTC, as the levels are."""
        if self.data_type == BINARY and isinstance(value, bytes | bytearray):
            return value.hex().upper()
        if self.data_type != TIMESTAMP:
            return str(value)
        time = datetime.fromisoformat(str(value))
        time = time.astimezone(UTC) if time.tzinfo or not isinstance(value, str) else time
        return f"{time:%Y-%m-%d %H:%M:%S.%f}".rstrip("0").rstrip(".")

    def value_in(self, row: Mapping[str, Any]) -> Any:
        """Its Python value in one row: None or NaN if that is missing."""
        is_plain = self.expression[0] == expressions.COLUMN and self.kind != NUMBER
        return row[self.expression[1]] if is_plain else expressions.evaluate(self.expression, row)

    @cached_property
    def _codes(self) -> dict[Any, int]:
        keys = self.levels if self.kind == TEXT else map(_as_number, self.levels)
        return {key: code for code, key in enumerate(keys)}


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
    parts = []
    for kind, run in itertools.groupby(
        (v for v in variables if not v.is_category), lambda v: v.kind
    ):
        alike = list(run)
        parts += [alike] if kind == NUMBER else [[variable] for variable in alike]
    return parts or [[]]
