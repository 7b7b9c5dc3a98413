"""The tables of a grouped model, as lazy frames."""

from collections.abc import Sequence

from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from ...model import groups as results
from ...model.fitted import FittedModel
from ...model.groups import FITTED, key_names
from ...report.hypotheses import ratio_name


def groups(fitted: DataFrame, keys: Sequence[str], template: FittedModel) -> DataFrame:
    figures = [*results.SHOWN, *results.FIGURES]
    if template.fit.family.is_quadratic:
        figures += [
            "1 - deviance / nullif(nullDeviance, 0) AS r2",
            "sqrt(dispersion) AS residualStandardError",
        ]
    return _with_keys(fitted, keys, figures)


def coefficients(fitted: DataFrame, keys: Sequence[str], template: FittedModel) -> DataFrame:
    rows = fitted.selectExpr("*", "posexplode(estimates) AS (at, estimate)")
    rows = rows.where(f"at % size(terms) > 0 OR {template.encoding.intercept}")
    is_multinomial = len(template.fit.coefficients) > 1
    fields = ["get(classes, int(at / size(terms)) + 1) AS class"] if is_multinomial else []
    error = "get(errors, at)"
    values = {
        "term": "get(terms, at % size(terms))",
        "estimate": "estimate",
        "stdError": error,
        "statistic": f"estimate / nullif({error}, 0)",
        "pValue": "get(pValues, at)",
        "confLow": f"estimate - critical * {error}",
        "confHigh": f"estimate + critical * {error}",
    }
    if name := ratio_name(template):
        ends = {"": "estimate", "Low": "confLow", "High": "confHigh"}
        values |= {f"{name}{end}": f"exp({values[source]})" for end, source in ends.items()}
    # In SQL, NaN is above every number. What cannot be known is therefore null.
    fields += [
        f"{value if field == 'term' else f'nanvl({value}, NULL)'} AS {field}"
        for field, value in values.items()
    ]
    return _with_keys(rows, keys, fields)


def census(fitted: DataFrame) -> tuple[int, str]:
    """The most classes that any group has, and a warning if some are not fitted in full."""
    figures = (
        "count(*)",
        "max(array_max(classes))",
        "count_if(size(get(numbers, 2)) > 0)",
        "count(reason)",
    )
    rows = fitted.groupBy("status").agg(*map(F.expr, figures)).collect()
    total, failed = sum(row[1] for row in rows), {r[0]: r[1] for r in rows if r[0] != FITTED}
    sentences = []
    if failed:
        counts = ", ".join(f"{count:,} {status}" for status, count in sorted(failed.items()))
        sentences.append(
            f"{sum(failed.values()):,} of {total:,} groups have no model: {counts}. "
            "See the model's groups."
        )
    if incomplete := sum(row[3] for row in rows):
        sentences.append(
            f"In {incomplete:,} groups a feature is constant or dependent, "
            "and has coefficient 0 and no standard error."
        )
    if at_the_edge := sum(row[4] for row in rows if row[0] == FITTED):
        sentences.append(
            f"{at_the_edge:,} groups' fits lie at the edge of the link. See their reason."
        )
    return 1 + max(row[2] or 0 for row in rows), " ".join(sentences)


def _with_keys(rows: DataFrame, keys: Sequence[str], fields: list[str]) -> DataFrame:
    """A group column that has the name of one of the fields gets "group_" before it."""
    ours = {field.rpartition(" AS ")[2].lower() for field in fields}
    taken, columns = ours | {name.lower() for name in keys}, []
    for column, name in zip(key_names(len(keys)), keys, strict=True):
        shown = name
        while name.lower() in ours and shown.lower() in taken:
            shown = f"group_{shown}"
        columns.append(F.col(column).alias(shown))
    return rows.select(*columns, *map(F.expr, fields))
