"""The one shuffle and the one job that fit every group."""

import functools
import io
from dataclasses import replace

from pyspark.sql import DataFrame
from pyspark.sql import functions as F
from pyspark.sql import types as T

from ...model import groups as results
from ...model.encoding import Encoding
from ...model.groups import key_names
from ...model.penalties import check_named_terms
from ...numerics.linalg.moments import MAX_FEATURES
from ..hashing import with_key
from ..passes import pickles
from ..passes.shipping import shipped
from ..read import faults
from ..read.audit import Audit, with_widths
from ..read.layout import Limits
from ..read.source import Source
from ..saving.tables import sql_type
from ..session import may_write_files
from . import lasting
from .solver import GroupSolver
from .task import GROUP, GroupTask


def fit_groups(source: Source, solver: GroupSolver, storage: str) -> tuple[DataFrame, Encoding]:
    """A row of `results.FIELDS` for each group, and the encoding of all, which lacks the levels.

    The groups are those of the source's `roles.others`.
    """
    roles, spark = source.roles, source.df.sparkSession
    aliases = [source.names.aliases[name] for name in roles.others]
    names = key_names(len(roles.others))
    kinds = [source.schema.field(name, "groupCols").dataType for name in roles.others]
    keys = [*zip(map(F.col, aliases), kinds, strict=True)]
    rows = with_key(source.selected.repartition(*aliases), GROUP, keys).sortWithinPartitions(GROUP)
    frame = source.packed(rows, "0", [GROUP, *map(" AS ".join, zip(aliases, names, strict=True))])

    layout = source.layout(Limits(MAX_FEATURES, "Use fewer features."), solver.family)
    encoding = source.labelled(source.encoding)
    encoding = encoding.with_contrasts(roles.keeps_every_level, source.references, roles.free_terms)
    keyed = replace(layout, keys=(*layout.keys, GROUP))
    roles = replace(roles, references=source.references)
    task = GroupTask(keyed, names, encoding, roles, solver, may_write_files(spark, storage))
    fields = [f"{name} {sql_type(kind)}" for name, kind in results.FIELDS.items()]
    of_results = T.DataType.fromDDL(", ".join([*fields, f"{results.AUDIT} binary"]))
    schema = T.StructType([*map(T.StructField, names, kinds, strict=True), *of_results])  # type: ignore[misc]
    fitted = lasting.checkpointed(frame.mapInArrow(shipped(task), schema))
    audits = fitted.where(f"{results.AUDIT} IS NOT NULL").select(results.AUDIT).collect()
    each = (pickles.load(io.BytesIO(row[0])) for row in audits)
    audit = functools.reduce(Audit.merge, each, Audit())
    faults.check(audit, source, layout)
    fitted = fitted.where(f"{results.AUDIT} IS NULL").drop(results.AUDIT)
    encoding = with_widths(encoding, audit)
    check_named_terms(roles.penalty_factors, encoding, encoding)
    return lasting.on_the_driver_if_small(fitted), encoding
