"""The columns that a fit reads, as the frame that its workers receive."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from ...model import offsets
from ...model.encoding import RESPONSE, Encoding
from ...model.expressions import Expression, column
from ...model.roles import Roles
from ...model.variables import Variable, parts_of
from ...numerics.families.classes import MAX_CLASSES
from ...numerics.families.family import Family
from ...numerics.rows import CLUSTERS, FOLD, FOLD_KEY, LEVEL
from ..hashing import with_key
from ..sql import Sql, sql
from .aliases import Aliases
from .audit import Audit, with_widths
from .columns import Schema, check_frame
from .declaration import declared_encoding
from .layout import LABEL, MAX_LEVELS, OFFSET, WEIGHT, Layout, Limits
from .tally import FormulaTally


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
        numbers = {"weightCol": roles.weight, "offsetCol": roles.offset, "foldCol": roles.fold}
        for param, name in numbers.items():
            if name:
                self.schema.number(name, param)
        if self.encoding.trials:
            self.schema.check(self.encoding.trials, "formula")
        for name in roles.clusters:
            self.schema.field(name, "clusterCol")
        for name in roles.fold_keys:
            self.schema.field(name, "foldKeyCols")
        return self

    @cached_property
    def parts(self) -> list[list[Variable]]:
        return parts_of(self.encoding.inputs)

    @cached_property
    def categories(self) -> dict[int | str, Variable]:
        return self.encoding.read_categories()

    @property
    def references(self) -> dict[str, Any]:
        """The roles' reference levels, by the categories' own names."""
        pairs = itertools.product(
            self.encoding.categories().values(), self.roles.references.items()
        )
        return {v.name: level for v, (name, level) in pairs if self.schema.is_same(name, v.name)}

    @cached_property
    def numbers(self) -> dict[str, Expression]:
        """The value of each role that a number plays."""
        roles, encoding = self.roles, self.encoding
        summands = [*encoding.offsets, *([column(roles.offset)] if roles.offset else [])]
        values = {
            LABEL: None if encoding.response.is_category else encoding.response.expression,
            WEIGHT: encoding.weight(roles.weight),
            OFFSET: offsets.summed(summands) if summands else None,
            FOLD: column(roles.fold) if roles.fold else None,
        }
        return {role: value for role, value in values.items() if value}

    @property
    def has_terms(self) -> bool:
        """Whether a fit must know its terms before it starts, and not just take the numbers."""
        encoding = self.encoding
        return bool(
            self.categories or encoding.is_formula or encoding.curves or self.roles.penalty_factors
        )

    @property
    def needs_a_first_pass(self) -> bool:
        """Whether the model's columns are known only after one."""
        has_vectors = any(variable.is_list for variable in self.encoding.variables)
        return bool(self.categories or self.encoding.curves or has_vectors)

    @property
    def keys(self) -> dict[str, str]:
        """The column of each key."""
        return dict(zip(CLUSTERS, self.roles.clusters, strict=False))

    @property
    def key_names(self) -> tuple[str, ...]:
        return (*self.keys, FOLD_KEY) if self.roles.fold_keys else tuple(self.keys)

    def layout(self, limits: Limits, family: Family | None = None, folds: int = 0) -> Layout:
        """The `family` says which labels are refused."""
        roles, encoding, most = (
            self.roles,
            self.encoding,
            {RESPONSE: MAX_CLASSES, LEVEL: MAX_LEVELS},
        )
        levels = tuple(
            most.get(str(use), MAX_LEVELS if roles.pools and v.may_be_pooled else limits.levels)
            for use, v in self.categories.items()
        )
        return Layout(
            *(len(self.parts), tuple(self.numbers), self.key_names, levels, roles.invalid),
            response=sum(isinstance(use, int) for use in self.categories),
            label_rules=family.label_rules if family else (),
            folds=folds,
            limits=limits,
            has_exposures=family is not None and family.link.takes_exposures,
            curves=tuple(replace(c, x=encoding.of_curve_inputs(c.x)) for c in encoding.curves),
            curve_inputs=len(encoding.curve_inputs),
            frequencies=roles.frequencies,
        )

    def fitted(self, audit: Audit, tally: FormulaTally) -> Encoding:
        """The encoding, with the widths of a pass's audit and all that it has tallied."""
        return with_widths(self.labelled(self.learnt(tally)), audit)

    def learnt(self, tally: FormulaTally, earlier_weight: float = 0.0) -> Encoding:
        roles = replace(self.roles, references=self.references)
        encoding = tally.applied_to(self.encoding, roles, earlier_weight)
        return encoding.without(encoding.unused)

    def labelled(self, encoding: Encoding) -> Encoding:
        """With the names that the frame's metadata give to the slots of its vectors."""
        frame, alone = {field.name for field in self.schema.fields}, len(encoding.variables) == 1

        def named(variable: Variable) -> Variable:
            labels = self.schema.labels(variable, alone)
            factors = {at: label.factor(frame) for at, label in labels.items()}
            return replace(
                variable, labels={at: x.text for at, x in labels.items()}, factors=factors
            )

        variables = tuple(named(v) if v.is_list else v for v in encoding.variables)
        return replace(encoding, variables=variables)

    @cached_property
    def selected(self) -> DataFrame:
        """The columns that are read, as c0, c1 and so on, and the keys."""
        aliases = self.names.aliases
        frame = self.df.select(self.schema.values(self.df, [*aliases])).toDF(*aliases.values())
        for key, name in self.keys.items():
            value, kind = F.col(aliases[name]), self.schema.field(name, "clusterCol").dataType
            is_present = value.isNotNull()
            if kind.typeName() in ("float", "double"):
                is_present &= ~F.isnan(value)
            frame = with_key(frame, key, [(value, kind)]).withColumn(
                key, F.when(is_present, F.col(key))
            )
        if keys := [
            (F.col(aliases[n]), self.schema.field(n).dataType) for n in self.roles.fold_keys
        ]:
            frame = with_key(frame, FOLD_KEY, keys, in_any_type=True)
        return frame

    def packed(
        self, rows: DataFrame, partition: str = "spark_partition_id()", others: Sequence[str] = ()
    ) -> DataFrame:
        """The frame of a `Layout`, from the `selected` rows or a rearrangement of them."""
        value = self.names.with_gaps if self.roles.imputes else self.names.value
        leading = [Sql(partition), *map(value, self.numbers.values())]
        lists = [
            sql(t"{self.names.packed(part, [] if at else leading)} AS part{at}")
            for at, part in enumerate(self.parts)
        ]
        levels = [self.names.level(variable) for variable in self.categories.values()]
        texts = [sql(t"array({levels}) AS levels")] if levels else []
        return rows.selectExpr(*lists, *self.key_names, *texts, *others)

    @cached_property
    def names(self) -> Aliases:
        """Those of the columns in `selected`."""
        variables = [*self.encoding.inputs, *self.categories.values()]
        read = [*(variable.expression for variable in variables), *self.numbers.values()]
        names = dict.fromkeys(
            [
                *(*e.columns for e in read),
                *self.keys.values(),
                *self.roles.fold_keys,
                *self.roles.others,
            ]
        )
        aliases = {name: Sql(f"c{at}") for at, name in enumerate(names)}
        return Aliases(self.schema, aliases, self.encoding.columns)


def check_batch(df: DataFrame) -> None:
    check_frame(df)
    if df.isStreaming:
        raise ValueError(
            "fit needs a batch DataFrame, not a stream. Fit on stored data, then transform "
            "the stream with the model."
        )
