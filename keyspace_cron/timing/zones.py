"""Time zones: their names, and their rules as spans of constant offset.

An *instant* counts seconds from 1970 in UTC. A *wall* time counts them on the zone's clocks. A *day*
counts days from 1970.

The rules always come from the tzdata package. `ZoneInfo(name)` would prefer the system's, which are often
years old, and differ between machines that run the same release.
"""

import re
from bisect import bisect_left
from datetime import date, datetime, timedelta, tzinfo
from functools import cache, lru_cache
from io import BytesIO
from typing import Any, NamedTuple
from zoneinfo import ZoneInfo

from keyspace_cron.text import nearest, safe_repr, squeeze

DAY_S = 86_400
LAST_DAY = 2_932_896  # 9999-12-31, in days from 1970
SAMPLE_YEARS = range(2001, 2029)  # Within these, a year and each month start on every weekday, leap or not.
_EPOCH_ORDINAL = 719_163
_MAX_NAME_CHARS = 100
_BLOCK_S = 32 * DAY_S
_ONE_S = timedelta(seconds=1)
_GIVE_NAME = 'give an IANA name such as "Europe/Berlin"'


class Span(NamedTuple):
    """A stretch of instants, up to but not including `end_s`, in which the clocks do not change."""

    end_s: int
    offset_s: int
    changed_s: int
    """When this offset began, if that was recent."""
    earlier_offset_s: int
    """The offset before `changed_s`; the same as `offset_s` if there was no recent change."""


class PackagedZone(ZoneInfo):
    """A zone that was read from a file, and unlike others of its kind can be copied and pickled."""

    def __reduce__(self) -> tuple[Any, ...]:
        return load_zone, (self.key,)


@cache
def load_zone(name: str) -> ZoneInfo:
    """A zone with the rules of the tzdata package."""
    name = canonical_zone(name)
    return PackagedZone.from_file(BytesIO(_packaged(f"zoneinfo/{name}")), name)


def rules_version() -> str:
    """IANA's name for the release of the rules, such as "2026f"."""
    from tzdata import IANA_VERSION  # type: ignore[import-untyped]

    return str(IANA_VERSION)


def canonical_zone(given: object) -> str:
    """The IANA spelling of a zone that is given as an object, or by its name in any letter case."""
    if given == "UTC":
        return "UTC"
    name = _name_of(given) if isinstance(given, tzinfo) else given
    if not isinstance(name, str):
        raise ValueError(f"{safe_repr(name)} is not a time zone; {_GIVE_NAME}")
    key = squeeze(name).lower().replace(" ", "_")[:_MAX_NAME_CHARS]
    if zone := _zones().get(key):
        return zone
    names = {zone.rpartition("/")[2].lower(): zone for zone in _zones().values()} | _zones()
    # "UTC+2" is close to "Etc/GMT+2", which lies two hours the other way.
    near = None if re.search("[+-][0-9]", key) else nearest(key, names, cutoff=0.75)
    fix = f"did you mean {names[near]!r}?" if near else _GIVE_NAME
    raise ValueError(f"{safe_repr(name)} is not a known time zone; {fix}")


def span_at(zone: str, instant_s: int) -> Span:
    """The span that holds an instant."""
    for span in _spans(zone, instant_s // _BLOCK_S):
        if instant_s < span.end_s:
            break
    return span


def wall_to_instant_s(zone: str, wall_s: int) -> int:
    """When the clocks first show a wall time. If they skip it, this is the instant at which they jump."""
    info = load_zone(zone)
    earlier_offset_s, later_offset_s = _offset_s(info, wall_s - DAY_S), _offset_s(info, wall_s + DAY_S)
    if earlier_offset_s == later_offset_s:
        return wall_s - earlier_offset_s
    changed_s = _find_change_s(info, wall_s - DAY_S, wall_s + DAY_S)
    if wall_s - earlier_offset_s < changed_s:
        return wall_s - earlier_offset_s
    return max(wall_s - later_offset_s, changed_s)


def instant_to_wall_s(zone: str, instant_s: int) -> int:
    """What the clocks show at an instant."""
    return instant_s + _offset_s(load_zone(zone), instant_s)


def day_of(when: date) -> int:
    return when.toordinal() - _EPOCH_ORDINAL


def date_of(day: int) -> date:
    """A day past the calendar's end gives its last date."""
    return date.fromordinal(min(day, LAST_DAY) + _EPOCH_ORDINAL)


def _name_of(zone: tzinfo) -> str:
    # These are where zoneinfo and pendulum, pytz, and dateutil keep a zone's name.
    for attribute in ("key", "zone", "_filename"):
        if isinstance(name := getattr(zone, attribute, None), str):
            return name.rpartition("zoneinfo/")[2]
    offset, label = zone.utcoffset(None), zone.tzname(None)
    # An offset with a label such as "CET" comes from `astimezone()`, and holds for only a part of the year.
    if offset is not None and re.fullmatch(r"(UTC)?([+-]\d\d:\d\d)?", label or ""):
        hours, rest_s = divmod(offset // _ONE_S, 3600)
        if not rest_s and -12 <= hours <= 14:
            return f"Etc/GMT{-hours:+}" if hours else "UTC"  # These names count hours to the west.
    raise ValueError(f"this {type(zone).__name__} does not say which place's clocks it follows; {_GIVE_NAME}")


def _packaged(path: str) -> bytes:
    from pkgutil import get_data

    return get_data("tzdata", path) or b""


@cache
def _zones() -> dict[str, str]:
    # tzdata's index is one small file, where zoneinfo.available_timezones() opens every zone.
    names = _packaged("zones").decode().split()
    return {name.lower(): name for name in names if name != "Factory"} | {"z": "UTC"}


@lru_cache(maxsize=8192)
def _spans(zone: str, block: int) -> tuple[Span, ...]:
    """The spans of a block of time. zoneinfo lists no changes, so probe: no zone has two in two days."""
    info = load_zone(zone)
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
