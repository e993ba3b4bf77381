"""The sorts of value that fields take: names, numbers, durations, times and arguments."""

import re
from collections.abc import Mapping, Sequence
from datetime import date, datetime, timedelta
from functools import lru_cache
from typing import TYPE_CHECKING, Any, Generic, TypeVar

from keyspace_cron.model.arguments import json_copy, plain_text
from keyspace_cron.model.base import Kind, Model
from keyspace_cron.text import nearest, safe_repr
from keyspace_cron.timing.durations import format_duration, parse_duration
from keyspace_cron.timing.instants import parse_instant
from keyspace_cron.timing.zones import canonical_zone

MAX_NAME = 200
_DIGITS = r"^\s*[0-9]{1,15}\s*$"

# Many jobs share a few durations.
_parse_duration = lru_cache(maxsize=1024, typed=True)(parse_duration)
_format_duration = lru_cache(maxsize=1024)(format_duration)

Input = TypeVar("Input")
Value = TypeVar("Value")

if TYPE_CHECKING:

    class Loose(Generic[Input, Value]):
        """Tells a type checker that a field is given as an `Input` and read as a `Value`."""

        def __get__(self, instance: object, owner: object) -> Value: ...
        def __set__(self, instance: object, value: Input) -> None: ...

else:

    class Loose:
        def __class_getitem__(cls, types):
            return types[1]


Duration = Loose[str | float | timedelta | None, timedelta | None]
Instant = Loose[str | date | None, datetime | None]
Args = Loose[Sequence[Any] | None, list[Any]]
Kwargs = Loose[Mapping[str, Any] | None, dict[str, Any]]


def text(value: object) -> str:
    if not isinstance(value, str):
        raise ValueError(f"must be text, not {safe_repr(value)}")
    return value if type(value) is str and value.isascii() else plain_text(value)


def read_id(value: object) -> str:
    name = value if type(value) is str else text(value)
    if not 0 < len(name) <= MAX_NAME:
        raise ValueError(f"has {len(name)} characters; use 1 to {MAX_NAME}")
    if not name.isprintable():
        raise ValueError(f"{safe_repr(name)} has a character that is not printable; remove it")
    return name


def read_name(value: object) -> str:
    return read_id(value.strip() if isinstance(value, str) else value)


def read_flag(value: object) -> bool:
    if isinstance(value, bool):
        return value
    if isinstance(value, str) and (word := value.strip().lower()) in ("true", "false"):
        return word == "true"
    raise ValueError(f"must be true or false, not {safe_repr(value)}")


def _read_args(value: object) -> Any:
    if not isinstance(value, (list, tuple)):
        raise ValueError('must be a list, such as ["eu", 7]')
    return json_copy(value) or None


def _read_kwargs(value: object) -> Any:
    if not isinstance(value, (dict, Mapping)):
        raise ValueError("must be an object of names and values")
    return json_copy(value) or None


def _read_instant(value: Any, zone: Any) -> datetime:
    try:
        zone = None if zone is None else canonical_zone(text(zone))
    except ValueError:
        zone = "UTC"  # the timezone field reports it
    if not isinstance(value, str | date):
        raise ValueError(f"{safe_repr(value)} is not a time; write it like 2030-01-31T09:00:00Z")
    return parse_instant(value, zone)


def write_instant(instant: datetime) -> str:
    """ISO 8601 text for a time in UTC."""
    precision = "milliseconds" if instant.microsecond else "seconds"
    return instant.isoformat(timespec=precision).replace("+00:00", "Z")


def _any_case(words: Sequence[str]) -> dict[str, Any]:
    spellings = ("".join(f"[{letter.lower()}{letter.upper()}]" for letter in word) for word in words)
    return {"type": "string", "pattern": rf"^\s*({'|'.join(spellings)})\s*$"}


def choice(*words: str) -> Kind:
    """One of some words, in any letter case."""
    by_lower = {word.lower(): word for word in words}

    def read(value: object) -> str:
        if isinstance(value, str) and (word := by_lower.get(value.strip().lower())):
            return word
        guess = nearest(value, by_lower)
        hint = f'; did you mean "{by_lower[guess]}"?' if guess else ""
        raise ValueError(f"{safe_repr(value)} is not one of {', '.join(words)}{hint}")

    return Kind(read, lambda: {"anyOf": [{"type": "string", "enum": list(words)}, _any_case(words)]})


def whole_number(least: int, most: int) -> Kind:
    """An integer. Digits as text count, because that is what a form or `${NAME}` gives."""

    def read(value: object) -> int:
        if (isinstance(value, str) and re.match(_DIGITS, value)) or (
            isinstance(value, float) and value.is_integer()
        ):
            value = int(value.strip() if isinstance(value, str) else value)
        if isinstance(value, bool) or not isinstance(value, int) or not least <= value <= most:
            raise ValueError(f"must be a whole number from {least:,} to {most:,}, not {safe_repr(value)}")
        return int(value)

    number = {"type": "integer", "minimum": least, "maximum": most}
    return Kind(read, lambda: {"anyOf": [dict(number), {"type": "string", "pattern": _DIGITS}]})


def degrees(most: int) -> Kind:
    def read(value: Any) -> float:
        try:
            if not isinstance(value, bool) and -most <= (number := float(value)) <= most:
                return number
        except (TypeError, ValueError, OverflowError):
            pass
        raise ValueError(f"must be a number of degrees from -{most} to {most}, not {safe_repr(value)}")

    return Kind(read, lambda: {"type": ["number", "string"], "minimum": -most, "maximum": most})


def duration(least_ms: int = 0, *, zero_is_unset: bool = False) -> Kind:
    least = timedelta(milliseconds=least_ms)

    def read(value: object) -> timedelta | None:
        if not isinstance(value, str | int | float | timedelta):
            raise ValueError(f"{safe_repr(value)} is not a duration; write it like 90s or 1h30m")
        length = _parse_duration(value)
        if length < least:
            raise ValueError(f"{format_duration(length)} is too short; the least is {format_duration(least)}")
        return None if zero_is_unset and not length else length

    return Kind(
        read,
        lambda: {"type": ["string", "number"], "minimum": least_ms / 1000, "examples": ["90s", "1h30m"]},
        _format_duration,
    )


def nested(model: type[Model]) -> Kind:
    return Kind(model.parse, model.model_json_schema, model.to_dict)


ID = Kind(read_id, lambda: {"type": "string", "minLength": 1, "maxLength": MAX_NAME})
NAME = Kind(read_name, ID.schema)
TEXT = Kind(lambda value: text(value) or None, lambda: {"type": "string"})
FLAG = Kind(read_flag, lambda: {"anyOf": [{"type": "boolean"}, _any_case(["true", "false"])]})
ARGS = Kind(_read_args, lambda: {"type": "array", "items": {}})
KWARGS = Kind(_read_kwargs, lambda: {"type": "object"})
INSTANT = Kind(
    _read_instant,
    lambda: {"type": "string", "examples": ["2030-01-31T09:00:00Z"]},
    write_instant,
    beside="timezone",
)
