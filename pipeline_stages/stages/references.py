"""A reference level whose labels are all alike makes every other level's coefficient infinite.

So does a cell of an interaction that lies at a reference level.
"""

import functools
import math
import warnings
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from ..numerics.families.family import Family
from ..numerics.fit import Fit, NoErrors
from ..numerics.linalg.matrices import Array
from ..numerics.rows import add
from ..report.advice import FitWarning
from ..spark.passes.training_data import TrainingData
from ..spark.read.blocks import RawBlock
from ..spark.read.encoder import Encoder


def with_sound_references[R](
    data: TrainingData, fit_rows: Callable[[TrainingData], tuple[Fit, R]]
) -> tuple[TrainingData, Fit, R]:
    """The rows and what `fit_rows` gives for them, fitted again if a reference must give way."""
    fit, rest = fit_rows(data)
    encoding, references, messages = data.encoding, {}, []
    if not (len(fit.separated) and encoding.has_categories) or fit.no_errors == NoErrors.BOUNDED:
        return data, fit, rest

    gaps = _missing_outcomes(data, fit.family)
    for at in sorted({*term.with_reference for term in encoding.terms}):
        if best := int(np.argmin(gaps[at])):
            variable = encoding.variables[at]
            references[variable.name], names = variable.levels[best], variable.level_names
            messages.append(
                f"The level {names[0]!r} of {variable.name!r} has no finite estimate, "
                f"so {names[best]!r} is the reference in its place."
            )
    if not references:
        return data, fit, rest
    warnings.warn(" ".join(messages), FitWarning, stacklevel=4)
    roles = replace(data.source.roles, references=data.source.references | references)
    data = data.declared_by(replace(data.source, roles=roles))
    return data, *fit_rows(data)


def _missing_outcomes(data: TrainingData, family: Family) -> dict[int, Array]:
    """By category, how many outcomes each level and its cells lack. It takes a pass."""
    encoding, gaps = data.encoding, dict[int, Array]()
    shapes = {
        term.categories: tuple(len(encoding.variables[at].levels) for at in term.categories)
        for term in encoding.terms
        if term.categories
    }
    of = functools.partial(_outcome_counts, encode=data.encoder, family=family, shapes=shapes)
    for categories, counts in zip(shapes, data.passes.run(of, add), strict=True):
        missing = (counts[1:] == 0).sum(axis=0) * (counts[0] > 0)  # an empty cell lacks none
        for axis, at in enumerate(categories):
            by_level = np.moveaxis(missing, axis, 0).reshape(missing.shape[axis], -1).sum(axis=1)
            gaps[at] = gaps.get(at, 0) + by_level
    return gaps


def _outcome_counts(
    block: RawBlock, encode: Encoder, family: Family, shapes: dict[tuple[int, ...], tuple[int, ...]]
) -> tuple[Array, ...]:
    """For each set of categories, all rows and those of each outcome, by their levels."""
    codes, outcomes, counts = encode.codes(block), family.outcomes(encode(block).y), []
    for categories, shape in shapes.items():
        cells = np.ravel_multi_index(tuple(codes[at] for at in categories), shape)
        by_outcome = [np.bincount(cells, has, math.prod(shape)) for has in (None, *outcomes)]
        counts.append(np.reshape(by_outcome, (-1, *shape)))
    return tuple(counts)
