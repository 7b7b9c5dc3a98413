"""From a pass's audit to a short error that names the column, the count and the way out."""

from collections.abc import Iterator
from typing import Any

from pyspark.sql import functions as F

from ...model.encoding import RESPONSE, Encoding
from ...model.listing import listed
from ...model.variables import UNFILLED, WIDEN, is_like_an_id
from ...numerics.rows import FOLD, DataError, FeatureError, LabelError
from . import audit as kinds
from .audit import Audit
from .layout import LABEL, OFFSET, WEIGHT, Layout
from .source import Source
from .tally import TOO_MANY_LEVELS

SKIP = 'Fill them, or set handleInvalid="skip".'
IMPUTE = 'Fill them, or set handleInvalid="skip". To fill nulls and NaN, set it to "impute".'
NO_GAP = "Only a column's null or NaN is a gap. Make these null, or filter them out, first."
POOL = "To keep its commonest levels and pool the others, set maxLevels or minLevelCount."
MOST_SHOWN = 3


def check(audit: Audit, source: Source, layout: Layout) -> None:
    if audit.refusal:
        raise refusal(audit.refusal, source, layout)
    if problems := list(_problems(audit, source, layout)):
        more = [f"And {len(problems) - MOST_SHOWN:,} more."] if problems[MOST_SHOWN:] else []
        raise ValueError("\n".join(problems[:MOST_SHOWN] + more))


def named(error: DataError, encoding: Encoding) -> str:
    """The message of an error from the numerics, which know no names."""
    if isinstance(error, FeatureError):
        return f"Feature {encoding.names()[1 + error.feature]!r} {error}"
    return f"{encoding.response.subject} {error}" if isinstance(error, LabelError) else str(error)


def refusal(message: str, source: Source, layout: Layout) -> ValueError:
    """The error for a worker's message. One about too many levels takes a scan to count them."""
    if not message.startswith(TOO_MANY_LEVELS):
        return ValueError(message)
    position = int(message.removeprefix(TOO_MANY_LEVELS))
    use, variable = list(source.categories.items())[position]
    estimate = F.approx_count_distinct(F.expr(source.names.level(variable)), 0.01)
    count = float(f"{source.selected.select(estimate).collect()[0][0]:.2g}")
    is_poolable = isinstance(use, int) and not source.roles.pools
    return ValueError(
        f"{variable.subject} has about {count:,.0f} levels, and this fit takes "
        f"{layout.most_levels[position]:,}. If it is an id, leave it out. "
        + (f"{POOL} {layout.limits.too_wide}" if is_poolable else "")
    )


def check_ids(encoding: Encoding, rows: int, source: Source) -> None:
    """Weighted rows may be a table with a row for each level, so they are let through."""
    for variable in encoding.variables if WEIGHT not in source.numbers else ():
        if is_like_an_id(len(variable.levels), rows):
            raise ValueError(
                f"{variable.subject} has {len(variable.levels):,} levels in {rows:,} rows, "
                f"like an id. Leave it out or, if it holds numbers, cast it to double. {POOL}"
            )


def _problems(audit: Audit, source: Source, layout: Layout) -> Iterator[str]:
    for index, part in enumerate(source.parts):
        lengths = [(n, width) for (at, width), n in audit.widths.most_common() if at == index]
        if len(lengths) > 1:
            counts = ", ".join(f"{width:,} in {n:,} rows" for n, width in lengths[:MOST_SHOWN])
            yield f"{part[0].subject} has vectors of unequal length ({counts}). Make them equal."
        elif part and lengths and not lengths[0][1]:
            yield f"{part[0].subject} holds empty vectors."
    for fault, count in sorted(audit.faults.items()):
        yield _describe(fault, f"in {count:,} of {audit.rows:,} rows", source, layout)
    if audit.clean and not audit.used:
        if not audit.rows:
            yield "The DataFrame has no rows to fit. Check the filters and joins that made it."
        elif audit.skipped == audit.rows:
            yield f"No rows are left: all {audit.rows:,} have a null, NaN or infinity. Fill them."
        else:
            rows = audit.rows - audit.skipped
            weight = _role(source, WEIGHT) if WEIGHT in source.numbers else "The exposure"
            yield f"{weight} is zero in all {rows:,} rows. Give some a positive weight."


def _describe(fault: tuple[Any, ...], rows: str, source: Source, layout: Layout) -> str:
    imputes = source.roles.imputes
    bad, remedy = (UNFILLED, NO_GAP) if imputes else ("is null, NaN or infinite", SKIP)
    of_a_vector = "Vectors are not filled: name their columns in featuresCols." if imputes else SKIP
    match fault:
        case kinds.MISSING, role if role == OFFSET and layout.has_exposures:
            rule = (
                "Only a row whose label is zero may have no exposure, and Spark's log(0) is null: "
                "write offset(log(exposure)) in a formula."
            )
            return f"{_role(source, role)} {bad} {rows}. {rule} {remedy}"
        case kinds.MISSING, role:
            return f"{_role(source, role)} {bad} {rows}. {remedy}"
        case kinds.MISSING_PART, part:
            return f"{source.parts[part][0].subject} is null {rows}. {of_a_vector}"
        case kinds.MISSING_LEVEL, position:
            use, variable = [*source.categories.items()][position]
            remedy = SKIP if use == RESPONSE else NO_GAP if imputes else IMPUTE
            remedy = f"{WIDEN} {SKIP}" if variable.has_outer_breaks else remedy
            return f"{variable.subject} {variable.fault} {rows}. {remedy}"
        case kinds.MISSING_FEATURE, part, position if source.parts[part][0].is_list:
            return f"{_slot(source, part, position)} is null, NaN or infinite {rows}. {of_a_vector}"
        case kinds.MISSING_FEATURE, part, position:
            variable = source.parts[part][position]
            return f"{variable.subject} {variable.fault} {rows}. {NO_GAP if imputes else IMPUTE}"
        case (kinds.NEGATIVE_WEIGHT,):
            return f"{_role(source, WEIGHT)} is negative {rows}. Weights must be zero or more."
        case kinds.BAD_LABEL, position:
            rule = layout.label_rules[position]
            return f"{_role(source, LABEL)} {rule.fault} {rows}. {rule.remedy}"
    remedy = f"Use whole numbers from 0 to {layout.folds - 1}, or raise numFolds."
    return f"{_role(source, FOLD)} is no fold {rows}. {remedy}"


def _role(source: Source, role: str) -> str:
    if role == LABEL:
        return source.encoding.response.subject
    if role in source.keys:
        return f"Column {source.keys[role]!r}"
    value = source.numbers[role]
    return (
        f"Column {value.value!r}" if value.is_column else f"The {role} from {listed(value.columns)}"
    )


def _slot(source: Source, part: int, position: int) -> str:
    variables = source.parts[part]
    label = source.schema.labels(variables[0], alone=True).get(position)
    name = position if label is None else repr(label.text)
    return f"Feature {name} of column {variables[0].name!r}"
