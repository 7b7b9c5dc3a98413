"""What a worker reports about the values that it has read."""

from collections import Counter
from dataclasses import dataclass, field, replace
from typing import Any

from ...model.encoding import Encoding
from ...model.variables import Variable, parts_of

# Faults, by which `Audit.faults` counts rows. The first four are what "skip" drops.
MISSING = "missing"  # (MISSING, a role or a key)
MISSING_FEATURE = "missing feature"  # (MISSING_FEATURE, part, position)
MISSING_PART = "missing part"  # (MISSING_PART, part): the whole vector is null
MISSING_LEVEL = "missing level"  # (MISSING_LEVEL, category)
BAD_LABEL = "refused label"  # (BAD_LABEL, the family's rule)
NEGATIVE_WEIGHT, NOT_A_FOLD = "weight", "not a fold"


@dataclass
class Audit:
    rows: int = 0  # all that were read
    skipped: int = 0
    used: int = 0  # those with a positive weight
    checksum: int = 0
    faults: Counter[tuple[Any, ...]] = field(default_factory=Counter)
    widths: Counter[tuple[int, int]] = field(default_factory=Counter)  # rows by (part, width)
    refusal: str = ""  # the message of a DataError

    def merge(self, other: Audit) -> Audit:
        return Audit(
            self.rows + other.rows,
            self.skipped + other.skipped,
            self.used + other.used,
            (self.checksum + other.checksum) % 2**64,
            self.faults + other.faults,
            self.widths + other.widths,
            self.refusal or other.refusal,
        )

    @property
    def clean(self) -> bool:
        parts = {part for part, _ in self.widths}
        return not self.faults and not self.refusal and len(parts) == len(self.widths)


def with_widths(encoding: Encoding, audit: Audit) -> Encoding:
    """With its vectors as long as a clean audit has found them."""
    parts = parts_of(encoding.inputs)
    widths = {parts[at][0].name: width for at, width in audit.widths if parts[at]}

    def sized(variable: Variable) -> Variable:
        width = widths[variable.name]
        labels = {at: label for at, label in variable.labels.items() if at < width}
        return replace(variable, width=width, labels=labels)

    variables = tuple(sized(v) if v.is_list else v for v in encoding.variables)
    return replace(encoding, variables=variables)
