"""The columns that a fit reads, as the frame that its workers receive."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from ...model import expressions
from ...model.encoding import RESPONSE, Encoding
from ...model.expressions import Expression
from ...model.roles import Roles
from ...model.variables import NUMBER, Variable, parts_of
from ...numerics.families.classes import MAX_CLASSES
from ...numerics.families.family import Family
from ...numerics.rows import CLUSTERS, FOLD, LEVEL
from .. import sql
from .aliases import Aliases
from .audit import Audit, with_widths
from .columns import Schema, check_frame
from .declaration import declared_encoding
from .layout import LABEL, MAX_LEVELS, OFFSET, WEIGHT, Layout, Limits
from .levels import LevelTally
from .wire import packed


@dataclass(frozen=True)
class Source:
    df: DataFrame
    schema: Schema
    roles: Roles
    encoding: Encoding  # as declared: it has no levels yet, and may lack vectors' widths

    @staticmethod
    def of(df: DataFrame, roles: Roles) -> Source:
        check_batch(df)
        schema = Schema(df)
        return Source(df, schema, roles, declared_encoding(schema, roles)).checked()

    def checked(self) -> Source:
        """Refuses roles that the frame cannot fill."""
        roles = self.roles
        for param, name in {
            "weightCol": roles.weight,
            "offsetCol": roles.offset,
            "foldCol": roles.fold,
        }.items():
            if name:
                self.schema.number(name, param)
        if self.encoding.trials:
            self.schema.check(self.encoding.trials, "formula")
        for name in roles.clusters:
            self.schema.field(name, "clusterCol")
        return self

    @cached_property
    def parts(self) -> list[list[Variable]]:
        return parts_of(self.encoding.variables)

    @cached_property
    def categories(self) -> dict[int | str, Variable]:
        return self.encoding.categories()

    @property
    def references(self) -> dict[str, Any]:
        """The roles' reference levels, by the categories' own names."""
        named = itertools.product(self.categories.values(), self.roles.references.items())
        return {
            own.name: level for own, (name, level) in named if self.schema.is_same(name, own.name)
        }

    @cached_property
    def numbers(self) -> dict[str, tuple[Expression, ...]]:
        """For each role that a number plays, what adds up to that number."""
        roles, response = self.roles, self.encoding.response
        weight = self.encoding.weight(roles.weight)

        def plain(name: str | None) -> tuple[Expression, ...]:
            return (expressions.column(name),) if name else ()

        summands = {
            LABEL: () if response.is_category else (response.expression,),
            WEIGHT: (weight,) if weight else (),
            OFFSET: self.encoding.offsets + plain(roles.offset),
            FOLD: plain(roles.fold),
        }
        return {role: own for role, own in summands.items() if own}

    @property
    def needs_a_look(self) -> bool:
        """Whether the model's columns are known only after a pass."""
        return bool(self.categories) or any(v.is_list for v in self.encoding.variables)

    @property
    def keys(self) -> dict[str, str]:
        """The column of each key."""
        return dict(zip(CLUSTERS, self.roles.clusters, strict=False))

    def layout(self, limits: Limits, family: Family | None = None, folds: int = 0) -> Layout:
        """The `family` says which labels are refused."""
        most = {RESPONSE: MAX_CLASSES, LEVEL: MAX_LEVELS}
        levels = tuple(most.get(str(use), limits.levels) for use in self.categories)
        columns = len(self.parts), tuple(self.numbers), tuple(self.keys), levels
        label_rules = family.label_rules if family else ()
        has_exposures = family is not None and family.link.takes_exposures
        places = {use: place for place, use in enumerate(self.categories)}
        crossings = tuple(tuple(places[at] for at in some) for some in self.encoding.crossings())
        rules = self.roles.skip, label_rules, folds, limits
        return Layout(*columns, *rules, crossings, has_exposures)

    def fitted(self, audit: Audit, levels: LevelTally) -> Encoding:
        """The encoding, with the widths of a pass's audit and the levels that it has found."""
        return with_widths(self.labelled(self.with_levels(levels)), audit)

    def with_levels(self, levels: LevelTally) -> Encoding:
        return levels.applied_to(self.encoding, self.references, self.roles.keeps_every_level)

    def labelled(self, encoding: Encoding) -> Encoding:
        """With the names that the frame's metadata give to the slots of its vectors."""
        frame, alone = {field.name for field in self.schema.fields}, len(encoding.variables) == 1

        def named(variable: Variable) -> Variable:
            own = self.schema.labels(variable, alone)
            factors = {at: label.factor(frame) for at, label in own.items()}
            return replace(
                variable, labels={at: label.text for at, label in own.items()}, factors=factors
            )

        return replace(
            encoding, variables=tuple(named(v) if v.is_list else v for v in encoding.variables)
        )

    @cached_property
    def selected(self) -> DataFrame:
        """The columns that are read, as c0, c1 and so on, and the keys."""
        aliases = self.names.aliases
        frame = self.df.select(self.schema.values(self.df, [*aliases])).toDF(*aliases.values())
        for key, name in self.keys.items():
            alias, kind = aliases[name], self.schema.field(name, "clusterCol").dataType
            is_missing = f"{alias} IS NULL" + f" OR isnan({alias})" * (
                kind.typeName() in ("float", "double")
            )
            frame = sql.with_key(frame, key, [F.col(alias)], [kind])
            frame = frame.withColumn(key, F.expr(f"if({is_missing}, NULL, {key})"))
        return frame

    def packed(
        self,
        selected: DataFrame,
        partition: str = "spark_partition_id()",
        others: Sequence[str] = (),
    ) -> DataFrame:
        """The frame of a `Layout`, from `selected` or a rearrangement of it."""
        leading = [partition] + [
            self.names.offset(summands) if role == OFFSET else self.names.value(*summands)
            for role, summands in self.numbers.items()
        ]
        lists = []
        for at, part in enumerate(self.parts):
            kind = part[0].kind if part else NUMBER
            own = [
                self.names.value(v.expression) if kind == NUMBER else self.names.name(v.name)
                for v in part
            ]
            lists.append(f"{packed(kind, own, [] if at else leading)} AS part{at}")
        levels = [f"{sql.array(map(self.names.level, self.categories.values()))} AS levels"] * bool(
            self.categories
        )
        return selected.selectExpr(*lists, *self.keys, *levels, *others)

    @cached_property
    def names(self) -> Aliases:
        """Those of the columns in `selected`."""
        variables = [*self.encoding.variables, *self.categories.values()]
        read = [*(v.expression for v in variables), *itertools.chain(*self.numbers.values())]
        names = [
            *(name for own in read for name in expressions.columns(own)),
            *self.keys.values(),
            *self.roles.others,
        ]
        return Aliases(
            self.schema, {name: f"c{at}" for at, name in enumerate(dict.fromkeys(names))}
        )


def check_batch(df: DataFrame) -> None:
    check_frame(df)
    if df.isStreaming:
        raise ValueError(
            "fit needs a batch DataFrame, not a stream. Fit on stored data, then transform "
            "the stream with the model."
        )
