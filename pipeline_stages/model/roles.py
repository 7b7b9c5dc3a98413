"""Which of the user's columns play which part in a fit."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any


@dataclass(frozen=True)
class Roles:
    """Estimators with equal roles read the same blocks, so they may share a pass."""

    features: tuple[str, ...] = ()
    features_param: str = "featuresCol"  # which gave them, for messages
    formula: str | None = None  # in place of the features and the label
    label: str = "label"
    weight: str | None = None
    offset: str | None = None
    clusters: tuple[str, ...] = ()
    fold: str | None = None
    fold_keys: tuple[str, ...] = ()
    absorbed: str | None = None
    others: tuple[str, ...] = ()  # columns with a part of their own, which "." leaves out

    # How they are read.
    intercept: bool = True
    references: Mapping[str, Any] = field(default_factory=dict)
    keeps_every_level: bool = False  # but for the `references`, as under a penalty
    penalty_factors: Mapping[str, float] = field(default_factory=dict)  # by term
    takes_text_label: bool = False
    takes_trials: bool = False
    invalid: str = "error"  # handleInvalid
    min_level_count: int = 1
    max_levels: int | None = None
    frequencies: bool = False  # whether a row of weight w stands for w rows

    @property
    def imputes(self) -> bool:
        return self.invalid == "impute"

    @property
    def pools(self) -> bool:
        return self.min_level_count > 1 or self.max_levels is not None

    @property
    def free_terms(self) -> list[str]:
        return [name for name, factor in self.penalty_factors.items() if not factor]

    @property
    def reserved(self) -> list[str]:
        names = self.weight, self.offset, self.fold, self.absorbed
        return [*filter(None, names), *self.clusters, *self.fold_keys, *self.others]
