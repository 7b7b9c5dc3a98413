"""One group's fit, on a worker, by the solvers of the stage that is wrapped."""

import functools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace

from ...model.encoding import Encoding
from ...model.groups import FITTED, ONE_CLASS, REFUSED, TOO_FEW, GroupFit
from ...model.penalties import penalty_scales
from ...numerics.families.census import Census
from ...numerics.families.classes import check_classes
from ...numerics.families.family import Family
from ...numerics.fit import Fit, Settings, Status
from ...numerics.rows import Block, DataError, FeatureError, LabelError, LocalRows, Rows
from ...numerics.solvers import choice
from ...numerics.solvers.block_fits import BlockFits
from ..read.blocks import RawBlock
from ..read.encoder import Encoder

AT_THE_EDGE = (
    "Some means are at the edge of the link, so the standard errors are not to be trusted."
)


class GroupRows(Rows):
    """A group's blocks, each of which a function loads: from memory, or from a file."""

    def __init__(self, blocks: Sequence[Callable[[], RawBlock]], encode: Encoder) -> None:
        # A single block is encoded once, and several as they come.
        self.whole = [encode(blocks[0]())] if len(blocks) == 1 else None
        self.blocks, self.encode, self.passes = blocks, encode, 0

    def reduce[V](self, of: Callable[[Block], V], merge: Callable[[V, V], V]) -> V:
        self.passes += 1
        blocks = self.whole or (self.encode(load()) for load in self.blocks)
        return functools.reduce(merge, map(of, blocks))

    def sorted_by(self, keys: Sequence[str]) -> Rows:
        return LocalRows(self.encode(load()) for load in self.blocks).sorted_by(keys)


@dataclass(frozen=True)
class GroupSolver:
    family: Family
    settings: Settings
    asked_family: str = "auto"  # of a classifier
    penalty_factors: Mapping[str, float] = frozendict()

    def __call__(
        self, blocks: Sequence[Callable[[], RawBlock]], encoding: Encoding, encode: Encoder
    ) -> GroupFit:
        data = GroupRows(blocks, encode)
        try:
            fit = self._fit(data, encoding)
        except FeatureError as error:
            return GroupFit(
                REFUSED,
                f"Feature {encoding.without(encoding.unused).names()[1 + error.feature]!r} {error}",
            )
        except DataError as error:
            return GroupFit(
                REFUSED, f"The label {error}" if isinstance(error, LabelError) else str(error)
            )
        if isinstance(fit, str):
            return GroupFit(fit)
        if fit.residual_df <= 0 and not fit.penalised:
            return GroupFit(TOO_FEW)
        if fit.status not in (Status.CONVERGED, Status.BOUNDARY):
            return GroupFit("separated" if fit.status == Status.SEPARATED else "not converged")
        return GroupFit(FITTED, "" if fit.converged else AT_THE_EDGE, fit, encoding, data.passes)

    def _fit(self, data: Rows, encoding: Encoding) -> Fit | str:
        """The fit, or the status of a group that has none."""
        family, settings = self.family, self.settings
        if settings.reg_param:
            scales = penalty_scales(encoding.without(encoding.unused), self.penalty_factors)
            settings = replace(settings, scales=scales)
        census, asked = data.reduce(family.census, Census.merge), self.asked_family
        if len(census.classes) == 1 or len(encoding.response.levels) == 1:
            return ONE_CLASS
        if family.classes:
            check_classes(census, "binomial" if settings.firth else asked)
        elif len(encoding.response.levels) > 2:
            raise LabelError("has more than two levels, and a binomial fit takes two.")
        # A group is on one worker, so there is nothing to gain from fitting its blocks apart.
        return choice.fit(data, BlockFits(census), family, settings)
