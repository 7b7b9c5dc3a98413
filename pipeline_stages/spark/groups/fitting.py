"""The one shuffle and the one job that fit every group."""

import functools
import io
from dataclasses import replace

from pyspark.sql import DataFrame
from pyspark.sql import functions as F
from pyspark.sql import types as T
from pyspark.sql.pandas.types import from_arrow_type

from ...model import groups as results
from ...model.encoding import Encoding
from ...numerics.linalg.moments import MAX_FEATURES
from .. import sql
from ..passes import pickles
from ..passes.shipping import shipped
from ..read import faults
from ..read.audit import Audit, with_widths
from ..read.layout import Limits
from ..read.source import Source
from ..session import may_write_files
from . import lasting
from .solver import GroupSolver
from .task import GROUP, GroupTask


def group_names(count: int) -> list[str]:
    """Of the group columns among the results."""
    return [f"group{at}" for at in range(count)]


def fit_groups(source: Source, own: GroupSolver, storage: str) -> tuple[DataFrame, Encoding]:
    """A row of `results.FIELDS` for each group, and the encoding of all, which lacks the levels.

    The groups are those of the source's `roles.others`.
    """
    spark, aliases = (
        source.df.sparkSession,
        [source.names.name(name) for name in source.roles.others],
    )
    kinds = [source.schema.field(name, "groupCols").dataType for name in source.roles.others]
    names = group_names(len(aliases))
    rows = sql.with_key(source.selected.repartition(*aliases), GROUP, [*map(F.col, aliases)], kinds)
    others = [GROUP, *map(" AS ".join, zip(aliases, names, strict=True))]
    frame = source.packed(rows.sortWithinPartitions(GROUP), "0", others)

    layout = source.layout(Limits(MAX_FEATURES, "Use fewer features."), own.family)
    encoding = source.labelled(source.encoding).with_contrasts(
        source.roles.keeps_every_level, source.references
    )
    contrasts = source.references, source.roles.keeps_every_level
    run = GroupTask(
        replace(layout, keys=(*layout.keys, GROUP)),
        names,
        encoding,
        *contrasts,
        own,
        may_write_files(spark, storage),
    )
    fields = [
        *zip(names, kinds, strict=True),
        *((n, from_arrow_type(t)) for n, t in results.FIELDS.items()),
    ]
    schema = T.StructType(
        [T.StructField(*pair) for pair in [*fields, (results.AUDIT, T.BinaryType())]]
    )
    fitted = lasting.checkpointed(frame.mapInArrow(shipped(run), schema))

    audits = fitted.where(f"{results.AUDIT} IS NOT NULL").select(results.AUDIT).collect()
    audit = functools.reduce(
        Audit.merge, (pickles.load(io.BytesIO(row[0])) for row in audits), Audit()
    )
    faults.check(audit, source, layout)
    fitted = fitted.where(f"{results.AUDIT} IS NULL").drop(results.AUDIT)
    return lasting.on_the_driver_if_small(fitted), with_widths(encoding, audit)
