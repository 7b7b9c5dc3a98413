"""All that a model knows of its fit, as a plain value."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from ..numerics.fit import Fit
from ..numerics.linalg.matrices import Array
from ..numerics.linalg.moments import Moments
from .encoding import Encoding


@dataclass(frozen=True)
class FittedModel:
    fit: Fit
    encoding: Encoding
    passes: int
    skipped: int
    classes: int = 0  # a classifier's, with those that never occur
    class_names: list[str] = field(default_factory=list)
    # Columns of equal length, by table: those of the blocks, or of a search.
    tables: dict[str, dict[str, Array]] = field(default_factory=dict)
    # Of least squares, with a column for every level, to add new rows to. A loaded model reads
    # them when it first needs them.
    sums: Moments | Callable[[], Moments] | None = None

    def loaded_sums(self) -> Moments | None:
        return self.sums() if callable(self.sums) else self.sums

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"sums": self.loaded_sums()}
