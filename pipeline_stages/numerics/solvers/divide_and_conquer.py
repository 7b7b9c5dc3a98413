"""A likelihood's fit from block fits: combine them, and refine the result on all rows."""

import math
from dataclasses import dataclass, replace

from ..families.classes import Classes
from ..families.exponential import NegativeBinomial
from ..families.family import Family
from ..fit import Fit, Settings
from ..inference.covariance import Covariance
from ..rows import DataError, Rows
from .block_fits import FITTED, BlockFits, check_size
from .firth import FirthLikelihood
from .likelihood import Likelihood, NullModel
from .maximum_likelihood import FURTHER, finish, fit_at, maximise
from .overdispersion import with_theta
from .posing import pose
from .starts import start_from_labels

USE_THE_DEFAULT = "Leave maxIter at its default, which is exact however the rows lie."


@dataclass(frozen=True)
class Conquest:
    """What to do with the blocks' fits."""

    combine: str = "weighted"
    firth: bool = False


def fit_by_blocks(
    data: Rows, blocks: BlockFits, family: Family, settings: Settings, conquest: Conquest
) -> Fit:
    """The fit of `data`, whose `blocks` the caller has fitted."""
    family = family.given(blocks.census)
    if isinstance(family, Classes) and family.multinomial and settings.is_constrained:
        family = replace(family, baseline=False)  # MLlib penalises a row for every class
        check_size(blocks.census, baseline=False)
    likelihood = pose(data, blocks.census, family, settings)
    if settings.max_iter == 0:
        return _combined(blocks, likelihood, settings, conquest.combine)

    if conquest.firth:
        return _firth(data, likelihood, settings)
    if math.isfinite(likelihood.null.loss):
        start = blocks.start(likelihood)
    else:
        start = start_from_labels(likelihood, data)
    run = maximise(data, likelihood, start, settings)
    if isinstance(family, NegativeBinomial) and family.is_theta_estimated:
        likelihood, run = with_theta(data, blocks.census, likelihood, run, settings)
    return finish(data, likelihood, run, settings)


def _firth(data: Rows, plain: Likelihood, settings: Settings) -> Fit:
    # The null model's Firth term is not known, so nothing is compared with it.
    unknown = NullModel(plain.null.intercepts)
    unit = plain.design.raw.weight / plain.design.raw.observations(settings.frequencies)
    firth = FirthLikelihood(
        plain.family, plain.design, plain.census, unknown, plain.free, unit=unit
    )
    run = maximise(
        data, firth, firth.null_point, replace(settings, tol=settings.tol * FURTHER**0.5)
    )
    return finish(
        data, replace(firth, null=plain.null), replace(run, history=run.history[1:]), settings
    )


def _combined(blocks: BlockFits, likelihood: Likelihood, settings: Settings, combine: str) -> Fit:
    """The fit that the blocks alone give."""
    records, basis = blocks.records, likelihood.design.basis
    if len(basis.weak):
        raise DataError(f"The features are too collinear to fit block by block. {USE_THE_DEFAULT}")
    if combine == "average":
        flaws = blocks.flaws(likelihood.design)
        if bad := [index for index, flaw in enumerate(flaws) if flaw]:
            record = records[bad[0]]
            raise DataError(
                f"Block {bad[0]} (partition {record.partition}, {record.rows:,} rows) has no "
                f"finite estimate of every coefficient: {flaws[bad[0]]}. {len(bad):,} of "
                f'{len(records):,} blocks lack one. Use combine="weighted", or a small numBlocks. '
                + USE_THE_DEFAULT
            )
        point, root = blocks.average(likelihood), blocks.average_root(likelihood)
    elif any(record.status == FITTED for record in records):
        point, information, _ = blocks.weighted(likelihood)
        root = likelihood.root(information)
    else:
        raise DataError(f"No block has a finite estimate to combine. {USE_THE_DEFAULT}")
    covariance = None if likelihood.penalty else Covariance.classical(basis.origin, root, 1.0)
    return replace(fit_at(likelihood, point, settings), covariance=covariance)
