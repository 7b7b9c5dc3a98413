"""From a declared encoding to a fitted one, given what a pass has tallied of its rows."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from ..numerics.rows import DataError, merge_optional
from .curves import Curve, Learnt, Sample
from .encoding import Encoding
from .listing import listed
from .roles import Roles
from .variables import MISSING, OTHER, OTHER_OR_MISSING, Variable


class Levels(NamedTuple):
    """Those of one category that the rows have."""

    rows: dict[str, float]
    weights: dict[str, float]


@dataclass(frozen=True)
class CurveTally:
    """A curve's own tally, which is of the rows that have a value, and what fills the others."""

    of_values: Any  # None without any
    count: float
    total: float
    gaps: float
    gap_weight: float

    @staticmethod
    def of(curve: Curve, sample: Sample) -> CurveTally:
        is_gap = np.isnan(sample.x)
        present, gaps = sample.where(~is_gap), (sample.counts @ is_gap, sample.weights @ is_gap)
        tally = curve.tally(present) if len(present.x) else None
        return CurveTally(tally, present.counts.sum(), present.x @ present.counts, *gaps)

    def merge(self, other: CurveTally) -> CurveTally:
        return CurveTally(
            merge_optional(lambda a, b: a.merge(b), self.of_values, other.of_values),
            self.count + other.count,
            self.total + other.total,
            self.gaps + other.gaps,
            self.gap_weight + other.gap_weight,
        )

    def learnt_by(self, curve: Curve) -> Learnt:
        if not self.count:
            raise _all_null(curve.x.columns)
        learnt = curve.learnt(self.of_values)
        if curve.fills and not curve.is_category:
            return learnt._replace(parameters=[*learnt.parameters, self.total / self.count])
        return (
            learnt._replace(bins={**learnt.bins, MISSING: self.gap_weight}) if self.gaps else learnt
        )


def learnt_encoding(
    declared: Encoding,
    levels: Sequence[Levels],
    curves: Sequence[CurveTally],
    roles: Roles,
    earlier_weight: float = 0.0,
) -> Encoding:
    """With its levels and parameters. To update a model, `declared` has those of earlier rows."""
    found, filled, pooled = {}, dict[str, int](), dict(declared.pooled)
    for (use, variable), (rows, weights) in zip(
        declared.read_categories().items(), levels, strict=True
    ):
        if [*rows] == [MISSING] and not variable.levels:
            raise _all_null(variable.expression.columns)
        filled[variable.name] = round(rows.get(MISSING, 0))
        if isinstance(use, int) and (rare := _rare_levels(variable, rows, roles)):
            count, earlier = round(sum(rows[level] for level in rare)), pooled.get(variable.name, 0)
            weights, pooled[variable.name] = _with_pooled(variable, weights, rare), earlier + count
        earlier_weights = dict(zip(variable.levels, variable.shares * earlier_weight, strict=True))
        both = {level: w + earlier_weights.get(level, 0) for level, w in weights.items()}
        found[use] = variable.with_levels(
            earlier_weights | both, roles.references.get(variable.name)
        )

    parameters, unused = list[float](), list[int]()
    for curve, tally in zip(declared.curves, curves, strict=True):
        learnt, places = tally.learnt_by(curve), declared.places_of(curve)
        parameters += learnt.parameters
        unused += [] if learnt.columns is None else places[learnt.columns :]
        if curve.is_category:
            variable = declared.variables[places[0]].bound(parameters)
            found[places[0]] = variable.with_levels(learnt.bins, roles.references.get(curve.name))
        name = curve.x.columns[0] if len(curve.x.columns) == 1 else curve.name
        filled[name] = max(filled.get(name, 0), round(tally.gaps))
        if curve.x.kind == "is.na" and earlier_weight:  # an update reads its numbers filled
            filled[name] = round(tally.total)

    encoding = declared.with_contrasts(roles.keeps_every_level, roles.references, roles.free_terms)
    encoding = encoding.with_categories(found).with_parameters(parameters)
    return replace(
        encoding,
        unused=tuple(unused),
        filled=dict(Counter(declared.filled) + Counter(filled)),
        pooled=pooled,
    )


def _rare_levels(variable: Variable, rows: Mapping[str, float], roles: Roles) -> set[str]:
    """Those to pool. The levels of a model that is being updated stay as they are."""
    if not (roles.pools and variable.may_be_pooled):
        return set()
    new = rows.keys() - {*variable.levels}
    if variable.other_code is not None:
        return new if OTHER_OR_MISSING in variable.levels else new - {MISSING}
    least = roles.min_level_count if roles.min_level_count > 1 else 0  # a frequency may be below 1
    common = [level for level in variable.in_order(new) if rows[level] >= least]
    common.sort(key=rows.__getitem__, reverse=True)  # which keeps ties in their order
    room = max(roles.max_levels - len(variable.levels), 0) if roles.max_levels else None
    return new.difference(common[:room])


def _with_pooled(
    variable: Variable, weights: Mapping[str, float], rare: set[str]
) -> dict[str, float]:
    other = OTHER_OR_MISSING if MISSING in rare or OTHER_OR_MISSING in variable.levels else OTHER
    kept = {level: weight for level, weight in weights.items() if level not in rare}
    return kept | {other: sum(weight for level, weight in weights.items() if level in rare)}


def _all_null(columns: Sequence[str]) -> DataError:
    subject = f"Column {listed(columns)}" if len(columns) == 1 else f"One of {listed(columns)}"
    return DataError(f"{subject} is null in every row, so nothing can fill it. Leave it out.")
