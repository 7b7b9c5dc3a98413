"""A reference level whose labels are all alike makes every other level's coefficient infinite."""

import functools
import warnings
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from ..engine.passes.training_data import TrainingData
from ..engine.read.levels import Encoder, RawBlock
from ..numerics.families.family import Family
from ..numerics.fit import Fit, NoErrors
from ..numerics.linalg.matrices import Array
from ..numerics.rows import add
from ..reporting.advice import FitWarning


def with_sound_references[R](
    data: TrainingData, fit_rows: Callable[[TrainingData], tuple[Fit, R]]
) -> tuple[TrainingData, Fit, R]:
    """The rows and what `fit_rows` gives for them, fitted again if a reference must give way."""
    fit, rest = fit_rows(data)
    encoding, separated = data.encoding, fit.positions[fit.separated] - 1
    suspects = [
        term.variables[0]
        for term, span in encoding.spans()
        if term.contrasts == (True,) and np.isin(range(span.start, span.stop), separated).all()
    ]
    if not suspects or not len(separated) or fit.no_errors == NoErrors.BOUNDED:
        return data, fit, rest

    of = functools.partial(_outcomes, encode=data.encoder, family=fit.family, variables=suspects)
    references, messages = {}, []
    for at, outcomes in zip(suspects, data.passes.run(of, add), strict=True):
        variable, is_mixed = encoding.variables[at], outcomes.all(axis=0)
        if is_mixed.any() and not is_mixed[0]:
            references[variable.name] = variable.levels[first := int(np.argmax(is_mixed))]
            messages.append(
                f"The level {variable.level_names[0]!r} of {variable.name!r} has no finite "
                f"estimate, so {variable.level_names[first]!r} is the reference in its place."
            )
    if not references:
        return data, fit, rest
    warnings.warn(" ".join(messages), FitWarning, stacklevel=4)
    roles = replace(data.source.roles, references=data.source.references | references)
    data = data.declared_by(replace(data.source, roles=roles))
    return data, *fit_rows(data)


def _outcomes(
    block: RawBlock, encode: Encoder, family: Family, variables: list[int]
) -> tuple[Array, ...]:
    """For each variable, the (outcomes, levels) counts of rows."""
    codes, outcomes = encode.codes(block), family.outcomes(encode(block).y)
    sizes = {
        use: len(lookup.codes) for use, lookup in zip(encode.uses, encode.lookups, strict=True)
    }
    return tuple(
        np.array([np.bincount(codes[at], has, sizes[at]) for has in outcomes]) for at in variables
    )
