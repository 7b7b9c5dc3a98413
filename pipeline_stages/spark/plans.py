"""What a frame's query plan shows, read from the text of EXPLAIN.

Only steps that are known to be harmless count as such, so a plan that is not understood costs
speed and nothing else. The text holds users' literals and may be cut short, so it only ever chooses
a faster way to the same result.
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
STEADY_CALL = re.compile(
    "abs|array|atleastnnonnulls|cast|coalesce|concat|cos|exp|floor|isnan|isnotnull|isnull|ln|log|"
    "lower|nanvl|pmod|round|sin|some|sqrt|struct|trim|upper|xxhash64"
)
CUT_SHORT = re.compile(r"\.\.\. \d+ more characters|Truncated plan")
HIDES_EXPRESSIONS = re.compile(r"(?!Relation|LocalRelation|LogicalRDD).*\.\.\. \d+ more fields")


@dataclass(frozen=True)
class PhysicalPlan:
    last_stage: list[str]  # its steps, from the top down to a shuffle or a source
    size: float  # the most bytes that any step is thought to give

    @staticmethod
    def of(df: DataFrame) -> PhysicalPlan:
        costs, _, physical = _explained(df, "COST", "*").partition("== Physical Plan ==")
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
    steps: list[str]  # from the top down, or none if they cannot all be read

    @staticmethod
    def of(df: DataFrame) -> LogicalPlan:
        _, *sections = re.split(
            r"== (?:Analyzed|Optimized) Logical Plan ==", _explained(df, "EXTENDED")
        )
        steps = _steps(sections[0])[1:] if len(sections) == 2 else []  # after the schema
        return LogicalPlan([] if any(map(HIDES_EXPRESSIONS.match, steps)) else steps)

    @property
    def is_steady(self) -> bool:
        """Whether every read is sure to give the same rows."""
        calls = {name.lower() for step in self.steps for name in CALL.findall(step)}
        is_plain = all(map(STEADY_STEP.match, self.steps))
        return bool(self.steps) and is_plain and all(map(STEADY_CALL.fullmatch, calls))

    @property
    def may_read_the_clock(self) -> bool:
        return not self.steps or any(map(CLOCK.search, self.steps))


def _explained(df: DataFrame, mode: str, *columns: str) -> str:
    # The extra column keeps Spark from uncaching `df` when it drops the view that it makes here.
    rows = df.select(*columns, F.lit(0).alias("explained"))
    try:
        explained = df.sparkSession.sql(f"EXPLAIN {mode} SELECT * FROM {{rows}}", rows=rows)
        text = str(explained.collect()[0][0])
    except PySparkException:
        return ""
    return "" if CUT_SHORT.search(text) else text


def _steps(tree: str) -> list[str]:
    return [
        re.sub(r"^[\s:+\-]*(\*\(\d+\) )?", "", line) for line in tree.splitlines() if line.strip()
    ]
