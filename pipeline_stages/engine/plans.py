"""What a frame's query plan shows, read from the text of EXPLAIN.

Only steps that are known to be harmless count as such, so a plan that is not understood costs
speed and nothing else.
"""

import math
import re
from dataclasses import dataclass

from pyspark.errors import PySparkException
from pyspark.sql import DataFrame
from pyspark.sql import functions as F

# Steps that do the same work whichever task runs them, and that leave partitions about as full.
ROW_BY_ROW = re.compile(
    r"Project|ColumnarToRow|AdaptiveSparkPlan|ResultQueryStage|TableCacheQueryStage|InMemory|==|"
    r"FileScan|Range|LocalTableScan|Scan ExistingRDD|"
    r"Filter (\(*(isnotnull|atleastnnonnulls)\([^()]*\)\)*( AND )?)+$"
)
SHUFFLE = re.compile(r"Exchange|ShuffleQueryStage|AQEShuffleRead")
UNITS = ["B", "KiB", "MiB", "GiB", "TiB", "PiB", "EiB"]

# Steps and functions whose values are the same in every read.
STEADY_STEP = re.compile(
    r"Project|Filter|SubqueryAlias|View|Range|LocalRelation|Repartition|Relation .* "
    r"(parquet|orc|csv|json)$"
)
CLOCK = re.compile(r"\b(current_(date|time)\w*|now|curdate|localtimestamp)\(")
CALL = re.compile(r"(\w+|>)\(")
STEADY_CALLS = frozenset(
    [
        "abs",
        "array",
        "atleastnnonnulls",
        "cast",
        "coalesce",
        "concat",
        "cos",
        "exp",
        "floor",
        "isnan",
        "isnotnull",
        "isnull",
        "ln",
        "log",
        "lower",
        "nanvl",
        "pmod",
        "round",
        "sin",
        "some",
        "sqrt",
        "struct",
        "trim",
        "upper",
        "xxhash64",
    ]
)
CUT_SHORT = re.compile(r"Project .*\.\.\. \d+ more fields")


@dataclass(frozen=True)
class PhysicalPlan:
    last_stage: list[str]  # its steps, from the top down to a shuffle or a source
    size: float  # the most bytes that any step is thought to give

    @staticmethod
    def of(df: DataFrame) -> PhysicalPlan:
        costs, _, physical = _explained(df, "COST").partition("== Physical Plan ==")
        steps = _steps(physical)
        end = next((at for at, step in enumerate(steps) if SHUFFLE.match(step)), len(steps))
        sizes = re.findall(r"sizeInBytes=([\d.E+]+) (\w+)", costs)
        size = max((float(n) * 1024 ** UNITS.index(unit) for n, unit in sizes), default=math.inf)
        return PhysicalPlan(steps[:end] if steps else ["unknown"], size)

    @property
    def may_coalesce(self) -> bool:
        """Whether one task may run many partitions.

        A hash join frees its memory only when its task ends, a Python UDF seeds `rand` by the
        task, and a filter can leave all rows in the partitions of one.
        """
        return all(ROW_BY_ROW.match(step) for step in self.last_stage)


@dataclass(frozen=True)
class LogicalPlan:
    steps: list[str]  # from the top down

    @staticmethod
    def of(df: DataFrame) -> LogicalPlan:
        analysed = _explained(df, "EXTENDED").partition("== Analyzed Logical Plan ==")[2]
        return LogicalPlan(_steps(analysed.partition("== Optimized")[0])[1:])  # after the schema

    @property
    def is_steady(self) -> bool:
        """Whether every read is sure to give the same rows."""
        calls = {name.lower() for step in self.steps for name in CALL.findall(step)}
        is_plain = all(STEADY_STEP.match(s) and not CUT_SHORT.match(s) for s in self.steps)
        return bool(self.steps) and is_plain and calls <= STEADY_CALLS

    @property
    def may_hide_a_clock(self) -> bool:
        return not self.steps or any(map(CUT_SHORT.match, self.steps))

    def clock_columns(self) -> set[str]:
        """The names of the columns that are computed from the date or the time of the read."""
        found: dict[str, str] = {}  # by Spark's number for the column
        for step in reversed(self.steps):
            for sql, name, number in re.findall(r"(.*?) AS ((?:(?! AS )[^#])+)#(\d+)", step):
                own = _last_item(sql)
                if CLOCK.search(own) or found.keys() & set(re.findall(r"#(\d+)", own)):
                    found[number] = name
        return set(found.values())


def _explained(df: DataFrame, mode: str) -> str:
    # The extra column keeps Spark from uncaching `df` when it drops the view that it makes here.
    rows = df.select("*", F.lit(0).alias("explained"))
    try:
        return str(
            df.sparkSession.sql(f"EXPLAIN {mode} SELECT * FROM {{rows}}", rows=rows).collect()[0][0]
        )
    except PySparkException:
        return ""


def _steps(tree: str) -> list[str]:
    return [
        re.sub(r"^[\s:+\-]*(\*\(\d+\) )?", "", line) for line in tree.splitlines() if line.strip()
    ]


def _last_item(text: str) -> str:
    """What follows the last comma that is outside brackets."""
    depth = 0
    for at in reversed(range(len(text))):
        depth += {")": 1, "(": -1}.get(text[at], 0)
        if text[at] == "," and not depth:
            return text[at:]
    return text
