"""A schedule in plain English."""

from collections.abc import Mapping, Sequence
from datetime import datetime
from functools import lru_cache
from typing import Any
from zoneinfo import ZoneInfo

from keyspace_cron.text import counted
from keyspace_cron.timing.describe_cron import describe_cron, join_words
from keyspace_cron.timing.durations import DAY_MS, HOUR_MS, MINUTE_MS, SECOND_MS, duration_ms
from keyspace_cron.timing.instants import LAST_MS, to_ms

_UNITS = (
    ("day", DAY_MS),
    ("hour", HOUR_MS),
    ("minute", MINUTE_MS),
    ("second", SECOND_MS),
    ("millisecond", 1),
)
_MAX_DATES_LISTED = 3


def describe(fields: Mapping[str, Any]) -> str:
    """Describe a job's canonical JSON fields. Times are on the 24-hour clock of the job's zone."""
    zone = fields.get("timezone", "UTC")
    parts = [_kind(fields, zone)]
    if "start" in fields:
        parts.append(f"from {_moment(fields['start'], zone)}")
    if "end" in fields:
        parts.append(f"until {_moment(fields['end'], zone)}")
    if fields.get("exclude"):
        parts.append(f"except {_dates(fields['exclude'])}")
    if runs := fields.get("max_runs"):
        parts.append(f"at most {counted(runs, 'run')}")
    if "jitter" in fields and duration_ms(fields["jitter"]):
        parts.append(f"delayed by up to {_length(fields['jitter'])}")
    text = ", ".join(parts)
    uses_zone = any(name in fields for name in ("cron", "at", "start", "end", "exclude"))
    return f"{text} ({zone})" if uses_zone else text


def _kind(fields: Mapping[str, Any], zone: str) -> str:
    if "cron" in fields:
        return describe_cron(fields["cron"])
    if "every" in fields:
        length = _length(fields["every"])
        return f"Every {length.removeprefix('1 ') if length.count(' ') == 1 else length}"
    if "at" in fields:
        return f"Once, at {_moment(fields['at'], zone)}"
    if "delay" in fields:
        return f"Once, {_length(fields['delay'])} after it is stored"
    if solar := fields.get("solar"):
        event = "solar noon" if solar["event"] == "noon" else solar["event"]
        return f"At {event} at {_degrees(solar['latitude'], 'NS')}, {_degrees(solar['longitude'], 'EW')}"
    return "Only when triggered"


@lru_cache(maxsize=1024)
def _length(duration: str) -> str:
    rest_ms, words = duration_ms(duration), []
    for name, unit_ms in _UNITS:
        count, rest_ms = divmod(rest_ms, unit_ms)
        if count:
            words.append(counted(count, name))
    return " ".join(words) or "0 seconds"


@lru_cache(maxsize=1024)
def _moment(instant: str, zone: str) -> str:
    moment = datetime.fromisoformat(instant)
    if to_ms(moment) > LAST_MS - DAY_MS:
        return "the end of 9999"  # East of Greenwich, datetime could not hold the local time.
    local = moment.astimezone(ZoneInfo(zone))
    return f"{local:%Y-%m-%d %H:%M:%S}".removesuffix(":00")


def _dates(exclude: Sequence[str]) -> str:
    listed = [item.replace("..", " to ") for item in exclude[:_MAX_DATES_LISTED]]
    more = len(exclude) - len(listed)
    return join_words([*listed, f"{more} more"] if more else listed)


def _degrees(angle: float, sides: str) -> str:
    return f"{abs(angle):g}\N{DEGREE SIGN}{sides[angle < 0]}"
