"""What handleInvalid="impute" adds to a model: a fill for each number, and indicators of gaps."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

from .curves import Curve, Learnt, Sample
from .encoding import Encoding
from .expressions import COLUMN, Expression, call, column
from .terms import Product
from .variables import NUMBER, Variable


@dataclass(frozen=True)
class AnyGap:
    found: bool

    def merge(self, other: AnyGap) -> AnyGap:
        return AnyGap(self.found or other.found)


class Plain(Curve):
    """A number as it is. It learns only what every curve that `fills` does: its mean."""

    parameter_count = 0

    def tally(self, sample: Sample) -> Any:
        return None

    def learnt(self, tally: Any) -> Learnt:
        return Learnt([])

    def basis(self, x: Expression, parameters: Sequence[Expression]) -> Sequence[Expression]:
        return [x]


@dataclass(frozen=True)
class Indicator(Plain):
    """Of one column's gaps, and so x is is.na(column). It has a use only if there are some."""

    learns = True

    had_gaps: bool = False  # in the rows of the fit that is being updated

    def tally(self, sample: Sample) -> AnyGap:
        return AnyGap(bool(sample.x.any()))

    def learnt(self, tally: AnyGap) -> Learnt:
        return Learnt([], columns=int(self.had_gaps or tally.found))


def imputing(encoding: Encoding, curves: dict[int, Curve], pools: bool) -> Encoding:
    """A declared encoding with its `curves`, and with every gap filled but those of vectors."""
    variables = tuple(replace(v, is_filled=not v.is_list) for v in encoding.variables)
    absorbed = encoding.absorbed and replace(encoding.absorbed, is_filled=True)
    numbers = {
        at: Plain(v.name, v.expression) for at, v in enumerate(variables) if v.kind == NUMBER
    }
    filling = {at: replace(curve, fills=True) for at, curve in (numbers | curves).items()}
    return with_indicators(
        replace(encoding, variables=variables, absorbed=absorbed).with_curves(filling), pools
    )


def with_indicators(encoding: Encoding, pools: bool) -> Encoding:
    """With one for each column that a filled number reads, for a pass to find which have gaps."""
    known = {v.expression for v in encoding.variables if v.is_indicator}
    encoding = encoding.without([at for at, v in enumerate(encoding.variables) if v.is_indicator])
    taken, curves = {variable.name for variable in encoding.variables}, {}
    for at, name in enumerate(_columns_to_indicate(encoding, pools), len(encoding.variables)):
        title = f"is.na({name})" if f"{name}_missing" in taken else f"{name}_missing"
        is_missing = call("is.na", column(name))
        curves[at] = Indicator(title, is_missing, is_missing in known)
    variables = (*encoding.variables, *(Variable(c.name, c.x, NUMBER) for c in curves.values()))
    products = (*encoding.products, *(Product((at,), (False,)) for at in curves))
    return replace(encoding, variables=variables, products=products).with_curves(curves)


def _columns_to_indicate(encoding: Encoding, pools: bool) -> list[str]:
    """But for those whose gaps a term picks out already, as is.na(x) or qcut(x, 10) does."""
    read, covered = list[str](), set[str]()
    for variable in encoding.variables:
        nodes = variable.expression.nodes()
        tested = {n.arguments[0].value for n in nodes if n.kind == "is.na" and n.reads_any_type}
        if variable.kind == NUMBER:
            read += [name for name in variable.expression.columns if name not in tested]
    for variable in (
        encoding.variables[at] for (at, *others), _ in encoding.products if not others
    ):
        kinds = {node.kind for node in variable.expression.nodes()}
        picks_them_out = "is.na" not in kinds or kinds <= {"is.na", "!", COLUMN}
        keeps_its_levels = variable.is_category and not (pools and variable.may_be_pooled)
        if picks_them_out and keeps_its_levels and len(variable.expression.columns) == 1:
            covered.update(variable.expression.columns)
    return [name for name in dict.fromkeys(read) if name not in covered]


def unfilled(encoding: Encoding) -> Encoding:
    """The same model, for which a gap is invalid."""

    def bare(node: Expression) -> Expression | None:
        return node.arguments[0] if node.kind == "fill" else None

    variables = tuple(
        replace(v, expression=v.expression.replaced(bare), is_filled=False)
        for v in encoding.variables
    )
    absorbed = encoding.absorbed and replace(encoding.absorbed, is_filled=False)
    return replace(encoding, variables=variables, absorbed=absorbed)
