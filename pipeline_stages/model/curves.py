"""Terms that learn something from the training rows, such as scale(x). Each is one class here."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from ..numerics.linalg.matrices import Array
from ..numerics.linalg.moments import Moments
from ..numerics.rows import Block, DataError
from .expressions import Expression, Values, number


@dataclass(frozen=True)
class Curve:
    """Columns that are expressions of one number, and of parameters that a first pass learns.

    A fitted model holds only those expressions. So scoring, SQL, inference and saving need to know
    nothing of the curve itself.
    """

    function: ClassVar[str]  # that a formula calls
    argument_count: ClassVar[int] = 0  # of the numbers that follow x in that call

    name: str  # as written
    x: Expression
    arguments: tuple[float, ...] = ()

    @staticmethod
    def kinds() -> dict[str, type[Curve]]:
        return {kind.function: kind for kind in Curve.__subclasses__()}

    @property
    def parameter_count(self) -> int:
        raise NotImplementedError

    def tally(self, x: Array, counts: Array) -> Any:
        """A small value that has a `merge`, from one block's values and how often each counts."""
        return Moments.of(Block(np.zeros((len(x), 0)), x, counts))

    def parameters(self, tally: Any) -> Sequence[float]:
        """From the tally of all rows."""
        raise NotImplementedError

    def basis(self, x: Expression, parameters: Sequence[Expression]) -> Sequence[Expression]:
        """Its columns."""
        raise NotImplementedError

    def columns(self, x: Array, parameters: Sequence[float]) -> list[Array]:
        return [one.evaluate(Values(x)) for one in self.basis(Values.X, [*map(number, parameters)])]


class Scale(Curve):
    """As R's: less the mean, and over the sample deviation."""

    function = "scale"
    parameter_count = 2

    def parameters(self, tally: Moments) -> Sequence[float]:
        if not (deviation := tally.sample_deviations(frequencies=True)[0]):
            raise DataError(f"{self.name!r} needs values that vary. Leave it out.")
        return tally.mean[0], deviation

    def basis(self, x: Expression, parameters: Sequence[Expression]) -> Sequence[Expression]:
        mean, deviation = parameters
        return [(x - mean) / deviation]
