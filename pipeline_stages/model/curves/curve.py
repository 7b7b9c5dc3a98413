"""What every term that learns from the rows has to say."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar, NamedTuple

import numpy as np

from ...numerics.linalg.histogram import Histogram
from ...numerics.linalg.matrices import Array
from ...numerics.linalg.moments import Moments
from ...numerics.rows import Block, DataError
from ..expressions import Expression


class Sample(NamedTuple):
    """One block's values of a number."""

    x: Array
    counts: Array  # how many rows each stands for
    weights: Array

    def where(self, is_kept: Array) -> Sample:
        return self if is_kept.all() else Sample(*(values[is_kept] for values in self))


class Learnt(NamedTuple):
    parameters: Sequence[float]
    columns: int | None = None  # how many of the first have a use on these rows, if not all
    bins: Mapping[str, float] = frozendict()  # of a category, each level's weight


@dataclass(frozen=True)
class Curve:
    """Columns that are expressions of one number, and of parameters that a first pass learns.

    A fitted model holds only those expressions. So scoring, SQL, inference and saving need to know
    nothing of the curve itself. A subclass's own fields are the further arguments of its call.
    """

    function: ClassVar[str] = ""  # that a formula calls
    usage: ClassVar[str] = ""  # for messages, if that call takes more than x
    is_category: ClassVar[bool] = False  # whose one column numbers its levels

    name: str  # as written
    x: Expression
    fills: bool = field(default=False, kw_only=True)  # whether x may have gaps

    @staticmethod
    def kinds() -> dict[str, type[Curve]]:
        """All that a formula may call, by their function."""

        def below(parent: type[Curve]) -> list[type[Curve]]:
            return [parent, *(*below(child) for child in parent.__subclasses__())]

        return {kind.function: kind for kind in below(Curve) if kind.function}

    @classmethod
    def called(
        cls, name: str, x: Expression, arguments: Sequence[Any], keywords: Mapping[str, Any]
    ) -> Curve:
        try:
            return cls(name, x, *arguments, **keywords, fills=False)
        except TypeError:
            usage = cls.usage or f"{cls.function}(x)"
            raise ValueError(
                f"The formula's {name[:60]!r} is not understood. Write {usage}."
            ) from None

    @property
    def parameter_count(self) -> int:
        raise NotImplementedError

    @property
    def learns(self) -> bool:
        return bool(self.parameter_count) or self.fills

    def tally(self, sample: Sample) -> Any:
        """A small value that has a `merge`."""
        return Moments.of(Block(np.zeros((len(sample.x), 0)), sample.x, sample.counts))

    def learnt(self, tally: Any) -> Learnt:
        """From the tally of all rows."""
        raise NotImplementedError

    def basis(self, x: Expression, parameters: Sequence[Expression]) -> Sequence[Expression]:
        """Its columns."""
        raise NotImplementedError

    def crowded(self, tally: Any) -> Array:
        """If the tally is a `Histogram`, the buckets that need another pass."""
        return np.zeros(0, int)

    def check_whole(self, name: str, value: Any, least: int, most: int) -> None:
        if not (least <= value <= most and value % 1 == 0):
            raise ValueError(
                f"In {self.name!r}, {name} must be a whole number from {least} to {most}."
            )

    def check_distinct(self, found: int, columns: int, remedy: str) -> None:
        if found <= columns:
            raise DataError(
                f"{self.name!r} needs {columns + 1} distinct values, and the rows have {found}. "
                + (remedy if found > 1 else "Leave it out.")
            )


@dataclass(frozen=True)
class QuantileCurve(Curve):
    """One that divides the rows into equal parts."""

    @property
    def parts(self) -> int:
        raise NotImplementedError

    @property
    def shares(self) -> Array:
        return np.arange(1, self.parts) / self.parts

    def tally(self, sample: Sample) -> Histogram:
        return Histogram.of(*sample)

    def crowded(self, tally: Histogram) -> Array:
        return tally.crowded(self.shares)


def as_tuple(numbers: float | tuple[float, ...]) -> tuple[float, ...]:
    """In R, a number is a vector of one."""
    return numbers if isinstance(numbers, tuple) else (numbers,)
