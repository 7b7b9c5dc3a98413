"""The rank of the features, and a basis in which their sums of products keep their digits.

Sums of products square a design's condition number. So a column that the earlier ones nearly
explain is replaced by its residual on them, computed in extended precision, and the moments are
taken again. A residual that stays at rounding level marks a dependent column.
"""

from dataclasses import dataclass

import numpy as np

from ..rows import Rows
from .basis import Basis
from .matrices import Array
from .moments import DEPENDENT, Moments
from .rounding import explained_by_rounding

# Thresholds on the factor by which a column multiplies the rounding error of the sums.
WEAK = 1e3  # replace it, if there is to be another pass
UNSOUND = 3e4  # fewer than 11 digits are left: make another pass
UNRESOLVED = 1e7  # these sums cannot tell whether it is dependent
RESOLUTION = 1e-10  # a residual sum of squares is not trusted below this share of its terms
MAX_ROUNDS = 12
PANEL = 48  # columns are orthogonalised so many at a time, which leaves most of the work to BLAS
# A residual under this share of the terms that cancel in it may be their rounding. Below it, a
# term is also no part of a dependent set.
NEGLIGIBLE = 1e-6


@dataclass(frozen=True)
class Design:
    """The features in a basis: their moments there, and what those reveal."""

    intercept: bool
    raw: Moments
    basis: Basis
    moments: Moments  # in the basis
    noise: Array  # (p,) sums of squares below which a column is dependent
    kept: Array  # (p,) the columns that these moments can solve for
    dropped: Array  # (p,) the dependent ones. Any others are unresolved.
    directions: Array  # (p, p) column j: feature j less its fit on the earlier kept ones
    squares: Array  # (p,) the directions' sums of squares

    @staticmethod
    def of(raw: Moments, intercept: bool, noise: Array | float = 0.0) -> Design:
        """`noise` is what the caller knows to be rounding in each column's sum of squares."""
        basis = Basis.about(raw.far_origin(intercept))
        noise = np.maximum(noise, DEPENDENT**2 * raw.squares(False)[:-1])
        moments = raw.shifted(basis.origin)
        factors = _orthogonalise(moments.products(intercept)[:-1, :-1], noise)
        return Design(intercept, raw, basis, moments, noise, *factors)

    def measured(self, basis: Basis, moments: Moments) -> Design:
        """The same features, given their `moments` in another `basis`."""
        noise = np.where(self.dropped, np.inf, self.noise)
        factors = _orthogonalise(moments.products(self.intercept)[:-1, :-1], noise)
        return Design(self.intercept, self.raw, basis, moments, noise, *factors)

    def without(self, features: Array) -> Design:
        """A fresh start, with the `features` of a mask known to be dependent."""
        return Design.of(self.raw, self.intercept, np.where(features, np.inf, self.noise))

    def resolved(self, data: Rows) -> Design:
        """A sound design. Unless this is one already, it takes a pass for each better basis."""
        design = self
        for _ in range(MAX_ROUNDS):
            if design.is_sound():
                break
            basis = design.better_basis()
            design = design.measured(basis, basis.reduce(data, Moments.of, Moments.merge))
        copies = design.rounded_copies(data)
        if copies.any():
            return design.without(copies | design.dropped).resolved(data)
        # If every replaced column proved dependent, the first coordinates still serve.
        unchanged = (design.kept == self.kept).all() and not design.kept[design.basis.weak].any()
        return self.without(design.dropped) if unchanged and design is not self else design

    @property
    def free(self) -> Array:
        """(1 + p,) which coefficients are estimated."""
        return np.append(self.intercept, self.kept)

    def is_sound(self, slack: float = 1) -> bool:
        """Whether the rank is known, and a solve with these moments keeps 11 digits."""
        live = self.basis.residuals[1:, ~self.dropped[self.basis.weak]]
        if not (self.kept | self.dropped).all() or live[self.dropped].any():
            return False
        inflation = self._scaled_directions() ** 2 @ self._precisions()
        return bool(inflation.max(initial=0) <= slack * UNSOUND)

    def root(self) -> Array:
        """F, (1 + p, rank), with F F' the inverse of the free columns' sums of products."""
        slopes = (self.directions * np.sqrt(self._precisions()))[:, self.kept]
        root = np.zeros((len(slopes) + 1, self.intercept + slopes.shape[1]))
        root[1:, int(self.intercept) :] = slopes
        if self.intercept:
            root[0] = np.append(self.moments.weight**-0.5, -self.moments.mean[:-1] @ slopes)
        return root

    def solve(self, products: Array) -> Array:
        """The slopes of a target, given its `products` with the features: (p,) or (p, c)."""
        return np.asarray(self.directions @ ((products.T @ self.directions) * self._precisions()).T)

    def better_basis(self) -> Basis:
        """A basis in which the weak columns are replaced by their residuals."""
        is_weak = np.linalg.norm(self._scaled_directions(), axis=0) ** 2 > WEAK * self.squares
        is_weak[self.basis.weak] = True
        weak = np.flatnonzero(is_weak & ~self.dropped)
        residuals = self._residuals(weak)
        residuals[1:][self.dropped] = 0
        return Basis(self.basis.origin, weak, residuals)

    def rounded_copies(self, data: Rows) -> Array:
        """Which kept columns differ from their fit on earlier ones by mere rounding, as a float32
        total does from its parts. It takes a pass if any is near enough to be suspected."""
        spread, size = (self.raw.squares(centred)[:-1] for centred in (self.intercept, False))
        suspects = np.flatnonzero(self.kept & (self.squares < NEGLIGIBLE * spread))
        if not len(suspects):
            return np.zeros(len(size), bool)
        slopes = self._residuals(suspects)[1:]
        close = self.squares[suspects] < NEGLIGIBLE**2 * (size @ slopes**2)
        suspects, copies = suspects[close], np.zeros(len(size), bool)
        if len(suspects):
            left = self.squares[suspects]
            copies[suspects] = explained_by_rounding(data, self.raw, slopes[:, close], left)
        return copies

    def aliases(self) -> Array:
        """(1 + p, dropped) raw coefficients that change no prediction: a dependent set each."""
        dropped = np.flatnonzero(~self.kept)
        if not len(dropped):
            return np.zeros((len(self.kept) + 1, 0))
        aliases = self.basis.to_raw_from_shifted(self._residuals(dropped))
        norms = np.sqrt(self.raw.squares(self.intercept)[:-1])
        least = NEGLIGIBLE * norms[dropped] + 10 * np.sqrt(self.squares[dropped])
        is_constant = ~self.raw.informative(self.intercept)[dropped]
        aliases[1:][(np.abs(aliases[1:]) * norms[:, None] <= least) | is_constant] = 0
        aliases[1 + dropped, np.arange(len(dropped))] = 1
        level = np.abs(self.raw.mean[:-1]) @ np.abs(aliases[1:])
        aliases[0] = -self.raw.mean[:-1] @ aliases[1:] * self.intercept
        aliases[0][np.abs(aliases[0]) <= NEGLIGIBLE * level] = 0
        return aliases

    def _residuals(self, features: Array) -> Array:
        """(1 + p, features) shifted coefficients that give each one's residual on earlier ones."""
        slopes = self.directions[:, features]
        constants = -self.moments.mean[:-1] @ slopes * self.intercept
        return self.basis.to_shifted(np.vstack([constants, slopes]))

    def _scaled_directions(self) -> Array:
        """The size of the terms that cancel in each direction."""
        norms = np.sqrt(self.moments.squares(self.intercept)[:-1, None])
        return np.asarray(self.directions * norms)

    def _precisions(self) -> Array:
        return np.asarray(self.kept / np.where(self.kept, self.squares, 1.0))


def _orthogonalise(products: Array, noise: Array) -> tuple[Array, ...]:
    """Gram-Schmidt on sums of products, in column order, skipping columns it cannot keep.

    LAPACK cannot skip: it either stops at such a column or reorders, and the later one must go.
    """
    width = len(noise)
    spread = np.maximum(products.diagonal(), 0)
    norms, kept, dropped = np.sqrt(spread), np.zeros(width, bool), np.zeros(width, bool)
    rows, squares, precisions = np.eye(width), np.zeros(width), np.zeros(width)
    for start in range(0, width, PANEL):
        stop = min(start + PANEL, width)
        earlier, current = rows[:start, :start], rows[start:stop, :stop]
        overlap = earlier @ products[:start, start:stop]
        slopes = overlap.T * precisions[:start]
        current[:, :start] = -slopes @ earlier
        left = products[start:stop, start:stop] - slopes @ overlap
        for i, j in enumerate(range(start, stop)):
            squares[j] = max(left[i, i], 0)
            magnitude = np.sum((current[i] * norms[:stop]) ** 2)
            dropped[j] = min(max(squares[j], RESOLUTION * magnitude), spread[j]) <= noise[j]
            kept[j] = not dropped[j] and magnitude < UNRESOLVED * squares[j]
            if kept[j]:
                precisions[j] = 1 / squares[j]
                slope = left[i + 1 :, i, None] / squares[j]
                current[i + 1 :] -= slope * current[i]
                left[i + 1 :] -= slope * left[i]
    return kept, dropped, rows.T, squares
