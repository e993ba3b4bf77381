"""Time zones: their names, and their rules as spans of constant offset.

An *instant* counts seconds from 1970 in UTC. A *wall* time counts them on the zone's clocks.
"""

import re
from bisect import bisect_left
from datetime import datetime, timedelta
from functools import cache, lru_cache
from typing import NamedTuple
from zoneinfo import ZoneInfo

from keyspace_cron.text import nearest, safe_repr, squeeze

DAY_S = 86_400
EPOCH_ORDINAL = 719_163
LAST_DAY = 2_932_896  # 9999-12-31, in days from 1970
_MAX_NAME_CHARS = 100
_BLOCK_S = 32 * DAY_S
_ONE_S = timedelta(seconds=1)


class Span(NamedTuple):
    """A stretch of instants, up to but not including `end_s`, in which the clocks do not change."""

    end_s: int
    offset_s: int
    changed_s: int
    """When this offset began, if that was recent."""
    earlier_offset_s: int
    """The offset before `changed_s`; the same as `offset_s` if there was no recent change."""


def canonical_zone(name: str) -> str:
    """The IANA spelling of a zone's name, given in any letter case."""
    if name == "UTC":
        return name
    key = squeeze(str(name)).lower().replace(" ", "_")[:_MAX_NAME_CHARS]
    if zone := _zones().get(key):
        return zone
    names = {zone.rpartition("/")[2].lower(): zone for zone in _zones().values()} | _zones()
    # "UTC+2" is close to "Etc/GMT+2", which lies two hours the other way.
    near = None if re.search("[+-][0-9]", key) else nearest(key, names, cutoff=0.75)
    fix = f"did you mean {names[near]!r}?" if near else 'give an IANA name such as "Europe/Berlin"'
    raise ValueError(f"{safe_repr(name)} is not a known time zone; {fix}")


def span_at(zone: str, instant_s: int) -> Span:
    """The span that holds an instant."""
    for span in _spans(zone, instant_s // _BLOCK_S):
        if instant_s < span.end_s:
            break
    return span


def wall_to_instant_s(zone: str, wall_s: int) -> int:
    """When the clocks first show a wall time. If they skip it, this is the instant at which they jump."""
    info = _load(zone)
    earlier_offset_s, later_offset_s = _offset_s(info, wall_s - DAY_S), _offset_s(info, wall_s + DAY_S)
    if earlier_offset_s == later_offset_s:
        return wall_s - earlier_offset_s
    changed_s = _find_change_s(info, wall_s - DAY_S, wall_s + DAY_S)
    if wall_s - earlier_offset_s < changed_s:
        return wall_s - earlier_offset_s
    return max(wall_s - later_offset_s, changed_s)


@cache
def _zones() -> dict[str, str]:
    # tzdata's index is one small file, where zoneinfo.available_timezones() opens every zone.
    from pkgutil import get_data

    names = (get_data("tzdata", "zones") or b"").decode().split()
    return {name.lower(): name for name in names if name != "Factory"} | {"z": "UTC"}


@lru_cache(maxsize=1024)
def _load(zone: str) -> ZoneInfo:
    # ZoneInfo itself keeps only eight unreferenced zones, and rereads the file for any other.
    return ZoneInfo(zone)


@lru_cache(maxsize=8192)
def _spans(zone: str, block: int) -> tuple[Span, ...]:
    """The spans of a block of time. zoneinfo lists no changes, so probe: no zone has two in two days."""
    info = _load(zone)
    stride_s = 2 * DAY_S
    # Start early: an hour that began to repeat just before the block may reach into it.
    start_s, end_s = block * _BLOCK_S - stride_s, (block + 1) * _BLOCK_S
    offset_s = _offset_s(info, start_s)
    spans = [Span(end_s, offset_s, start_s, offset_s)]
    for probe_s in range(start_s + stride_s, end_s + 1, stride_s):
        offset_s, last = _offset_s(info, probe_s), spans[-1]
        if offset_s != last.offset_s:
            changed_s = _find_change_s(info, probe_s - stride_s, probe_s)
            spans[-1:] = last._replace(end_s=changed_s), Span(end_s, offset_s, changed_s, last.offset_s)
    return tuple(spans)


def _find_change_s(info: ZoneInfo, before_s: int, after_s: int) -> int:
    old_s = _offset_s(info, before_s)
    return before_s + bisect_left(range(before_s, after_s), True, key=lambda s: _offset_s(info, s) != old_s)


def _offset_s(info: ZoneInfo, instant_s: int) -> int:
    # datetime ends with the year 9999, and no zone changes on its last day.
    offset = datetime.fromtimestamp(min(instant_s, LAST_DAY * DAY_S), info).utcoffset()
    return offset // _ONE_S if offset else 0
