"""Names in a message."""

from collections.abc import Sequence

LONGEST = 60


def listed(names: Sequence[str], most: int = 8) -> str:
    more = f" and {len(names) - most:,} more" if len(names) > most else ""
    return ", ".join(repr(name[:LONGEST]) for name in names[:most]) + more
