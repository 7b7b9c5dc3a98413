"""The parts of dates, and the clock of a time zone."""

import bisect
import functools
import re
from collections.abc import Iterable
from datetime import UTC, datetime, tzinfo
from zoneinfo import ZoneInfo

import numpy as np

from ..numerics.linalg.matrices import Array

FIXED_OFFSET = re.compile(r"(?:UTC|GMT|UT)?([-+])(\d\d?):?(\d\d)?:?(\d\d)?")
# The short names that Java, and so Spark, takes for a zone.
ALIASES = dict(
    pair.split("=")
    for pair in """ACT=Australia/Darwin AET=Australia/Sydney AGT=America/Argentina/Buenos_Aires
    ART=Africa/Cairo AST=America/Anchorage BET=America/Sao_Paulo BST=Asia/Dhaka CAT=Africa/Harare
    CNT=America/St_Johns CST=America/Chicago CTT=Asia/Shanghai EAT=Africa/Addis_Ababa
    ECT=Europe/Paris IET=America/Indiana/Indianapolis IST=Asia/Kolkata JST=Asia/Tokyo
    MIT=Pacific/Apia NET=Asia/Yerevan NST=Pacific/Auckland PLT=Asia/Karachi PNT=America/Phoenix
    PRT=America/Puerto_Rico PST=America/Los_Angeles SST=Pacific/Guadalcanal VST=Asia/Ho_Chi_Minh
    EST=-05:00 MST=-07:00 HST=-10:00""".split()  # noqa: SIM905
)
DAY = 86_400  # seconds
THURSDAY = 4  # days after Sunday, as the first of January 1970 was
# The seconds since then that Python's calendar can show in any time zone.
EARLIEST, LATEST = -62_135_510_400, 253_402_214_399


def zone_of(name: str) -> tzinfo:
    """As Spark names it: a region, or an offset."""
    if offset := FIXED_OFFSET.fullmatch(name := ALIASES.get(name, name)):
        digits = "".join(f"{part or 0:0>2}" for part in offset.groups()[1:])
        return datetime.strptime(offset[1] + digits, "%z").tzinfo or UTC
    return ZoneInfo(name) if name not in ("", "Z", "UT", "UTC", "Etc/UTC") else UTC


def offset_at(zone: tzinfo, second: int) -> int:
    """The seconds by which its clock is ahead of UTC, at a second since 1970."""
    offset = datetime.fromtimestamp(min(max(second, EARLIEST), LATEST), zone).utcoffset()
    return round(offset.total_seconds()) if offset else 0


def offset_changes(zone: tzinfo, days: Iterable[int]) -> tuple[list[int], list[int]]:
    """The seconds at which the offset changes on these sorted days, and one more of offsets."""
    at, seconds, offsets = functools.partial(offset_at, zone), list[int](), list[int]()
    for day in days:
        whole = range(day * DAY, (day + 1) * DAY)
        first, last = at(whole[0]), at(whole[-1])
        if offsets[-1:] != [first]:
            seconds, offsets = [*seconds, whole[0]], [*offsets, first]
        if first != last:
            seconds.append(whole[bisect.bisect_left(whole, True, key=lambda s: at(s) != first)])
            offsets.append(last)
    return seconds[1:], offsets


def date_part(moments: Array, part: str, zone: tzinfo = UTC) -> Array:
    """Of datetime64 values in UTC, on the clock of `zone`. Sunday is 1, and NaT gives NaN."""
    is_missing = np.isnat(moments)
    seconds = np.where(is_missing, 0, moments.astype("M8[s]").view(np.int64))
    if zone is not UTC and len(seconds):
        changes, offsets = offset_changes(zone, np.unique(seconds // DAY).tolist())
        seconds = seconds + np.array(offsets)[np.searchsorted(changes, seconds, side="right")]
    if part in ("hour", "wday"):
        values = seconds % DAY // 3600 if part == "hour" else (seconds // DAY + THURSDAY) % 7 + 1
    else:
        unit, within = {"year": ("Y", ""), "month": ("M", "Y"), "day": ("D", "M")}[part]
        whole = seconds.view("M8[s]").astype(f"M8[{unit}]")
        start = whole.astype(f"M8[{within}]") if within else np.datetime64("0001")
        values = (whole - start).astype(np.int64) + 1
    return np.asarray(np.where(is_missing, np.nan, values))
