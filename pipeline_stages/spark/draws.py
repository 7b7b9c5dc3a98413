"""Each row's draw in a split, and the scans of a frame that show whether its draws will do."""

import math
import time
from dataclasses import dataclass, replace

from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F

DRAWS = 2**52
DEPTHS_AT_ONCE = 2  # that one scan counts
SIGNS = 16  # random sums, from which the number of equal rows is estimated to about a third
# A side's size is unfair past this many standard deviations. With an estimated deviation, a fresh
# frame lies so far out less than once in a thousand times.
UNFAIR = 4.2
MOST_DEPTHS = 64
# A side that is due this many keys is left empty by chance about once in a thousand times.
KEYS_DUE = 7
GRACE_SECONDS = 60  # a clock that shows minutes changes no value within one


@dataclass(frozen=True)
class Draws:
    content: str  # the column with a hash of each row's values
    copy: str  # SQL for its number among equal rows
    fraction: float
    seed: int
    depth: int  # 1 in a first split, 2 in a split of one of its sides, and so on

    @property
    def is_train(self) -> str:
        draw = f"xxhash64('split {self.depth} {self.seed}', {self.content}, {self.copy})"
        return f"pmod({draw}, {DRAWS}) < {int(self.fraction * DRAWS)}"

    def numbered(self, copy: str) -> Draws:
        return replace(self, copy=copy)

    def deeper(self, levels: int) -> Draws:
        return replace(self, depth=self.depth + levels)


@dataclass(frozen=True)
class SideCounts:
    draws: Draws
    rows: int
    in_train: list[int]  # at the draws' depth, and at the next ones
    copies: float  # about how many rows draw together with a typical one, itself included

    @staticmethod
    def of(rows: DataFrame, draws: Draws) -> SideCounts:
        """One scan. If each distinct row gets a random sign, the square of the signs' sum is on
        average the sum of the squared numbers of copies."""
        counts = [f"count_if({draws.deeper(at).is_train})" for at in range(DEPTHS_AT_ONCE)]
        signs = [
            f"sum(shiftright(xxhash64({draws.content}, {draws.copy}), {bit}) & 1)"
            for bit in range(SIGNS)
        ]
        total, *sums = rows.selectExpr("count(*)", *counts, *signs).collect()[0]
        squares = sum((2 * (ones or 0) - total) ** 2 for ones in sums[DEPTHS_AT_ONCE:]) / SIGNS
        return SideCounts(draws, total, sums[:DEPTHS_AT_ONCE], max(squares / max(total, 1), 1))

    def fair_draws(self, rows: DataFrame, by_key: bool) -> tuple[Draws, int]:
        """The first depth whose sides have the asked sizes, and its rows in the train side.

        The depths of earlier splits do not. Keys draw again only if chance cannot explain their
        sides, so that a key keeps its side from table to table.
        """
        counts, share = self, self.draws.fraction
        leeway = UNFAIR * math.sqrt(share * (1 - share) * self.rows * self.copies) + self.copies
        due = min(share, 1 - share) * self.rows
        needs_both = due >= (KEYS_DUE * self.copies if by_key else 1)
        while counts.draws.depth < MOST_DEPTHS:
            for at, count in enumerate(counts.in_train):
                is_fair = abs(count - share * self.rows) <= leeway
                if is_fair and not (needs_both and count in (0, self.rows)):
                    return counts.draws.deeper(at), count
            counts = SideCounts.of(rows, counts.draws.deeper(DEPTHS_AT_ONCE))
        return self.draws, self.in_train[0]


def changing_columns(df: DataFrame, hashes: list[Column], may_read_the_clock: bool) -> set[int]:
    """Which of the columns with these `hashes` differ between two reads."""
    names = {at: f"h{at}" for at in range(len(hashes))}
    frame = df.select([hashes[at].alias(name) for at, name in names.items()])

    def read(values: dict[int, str]) -> list[int]:
        """The second of the read, and a checksum of each of the values."""
        sums = (f"sum(xxhash64({value}) % {2**24})" for value in values.values())
        return list(frame.selectExpr("unix_timestamp()", *sums).collect()[0])

    def differing(values: dict[int, str]) -> set[int]:
        second, *before = read(values)
        if may_read_the_clock:  # which a column may show in whole seconds
            time.sleep(min(max(second + 1 - time.time(), 0), 1))
        _, *after = read(values)
        return {at for at, a, b in zip(values, before, after, strict=True) if a != b}

    def is_steady(columns: dict[int, str]) -> bool:
        return not (columns and differing({0: ", ".join(columns.values())}))

    changing: set[int] = set()
    if not is_steady(names):
        changing = differing(names)
        rest = {at: name for at, name in names.items() if at not in changing}
        if not is_steady(rest):  # a column keeps its values, and deals them to other rows
            first = next(iter(rest.values()))
            changing |= differing({at: f"{first}, {name}" for at, name in rest.items()})
            changing |= (
                set()
                if is_steady({at: n for at, n in rest.items() if at not in changing})
                else set(rest)
            )
    return changing


def unless_changed(rows: DataFrame, content: str, message: str) -> Column:
    """True, or an error in a later read that finds as many rows as now with other values.

    Within this minute, Spark folds the condition away, and with it the scan that it takes.
    """
    minute = f"unix_timestamp() DIV {GRACE_SECONDS}"
    totals = rows.selectExpr("count(*) AS rows", f"sum({content} % {2**24}) AS checksum")
    count, checksum, now = totals.selectExpr("*", minute).collect()[0]
    has_changed = totals.selectExpr(f"rows = {count} AND checksum != {checksum or 0}").scalar()
    is_stale = F.expr(f"{minute} != {now}") & has_changed
    return F.when(is_stale, F.raise_error(message)).otherwise(True)
