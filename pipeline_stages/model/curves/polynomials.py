"""R's scale and poly."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np
from numpy.polynomial import Polynomial

from ...numerics.linalg.moments import Moments
from ...numerics.linalg.quadrature import Quadrature
from ...numerics.rows import DataError
from ..expressions import Expression, polynomial
from .curve import Curve, Learnt, Sample

MAX_DEGREE = 20


class Scale(Curve):
    """Less the mean, and over the sample deviation."""

    function = "scale"
    parameter_count = 2

    def learnt(self, tally: Moments) -> Learnt:
        if not (
            deviation := np.sqrt(tally.squares(True)[0] / tally.sample_divisor(frequencies=True))
        ):
            raise DataError(f"{self.name!r} needs values that vary. Leave it out.")
        return Learnt([tally.mean[0], deviation])

    def basis(self, x: Expression, parameters: Sequence[Expression]) -> Sequence[Expression]:
        mean, deviation = parameters
        return [(x - mean) / deviation]


@dataclass(frozen=True)
class Poly(Curve):
    """Polynomials that are orthonormal over the training rows or, if `raw`, plain powers."""

    function, usage = "poly", "poly(x, 3)"

    degree: int = 1
    raw: bool = field(default=False, kw_only=True)

    def __post_init__(self) -> None:
        self.check_whole("the degree", self.degree, 1, MAX_DEGREE)

    @property
    def degrees(self) -> range:
        return range(1, int(self.degree) + 1)

    @property
    def parameter_count(self) -> int:
        """The mean, and each polynomial's coefficients."""
        return 0 if self.raw else 1 + sum(degree + 1 for degree in self.degrees)

    def tally(self, sample: Sample) -> Quadrature:
        return Quadrature.of(sample.x, sample.counts, len(self.degrees) + 1)

    def learnt(self, tally: Quadrature) -> Learnt:
        if self.raw:
            return Learnt([])
        self.check_distinct(len(tally.nodes), len(self.degrees), "Lower its degree.")
        mean, a, b = tally.recurrence()
        parameters, before, last = (
            [mean],
            Polynomial(0),
            Polynomial(1 / np.sqrt(tally.weights.sum())),
        )
        for k in range(len(self.degrees)):
            before, last = last, (Polynomial([-a[k], 1]) * last - b[k - 1] * before) / b[k]
            parameters += [*last.coef, *[0.0] * (k + 2 - len(last))]
        return Learnt(parameters)

    def basis(self, x: Expression, parameters: Sequence[Expression]) -> Sequence[Expression]:
        if self.raw:
            return [x**degree for degree in self.degrees]
        mean, coefficients = parameters[0], iter(parameters[1:])
        return [
            polynomial(x - mean, [*itertools.islice(coefficients, d + 1)]) for d in self.degrees
        ]
