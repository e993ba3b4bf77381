"""Checks that a value comes back from JSON as it went in, and copies it."""

from collections.abc import Mapping
from math import isfinite
from typing import Any

from keyspace_cron.errors import InvalidInput
from keyspace_cron.model.base import MAX_BYTES, TOO_LARGE
from keyspace_cron.text import safe_repr

MAX_DEPTH = 32
_MIN_INT, _MAX_INT = -(2**63), 2**64 - 1


class _Refused(Exception):
    """Gathers the path of a wrong value on its way up, so that good values never pay for one."""

    def __init__(self, message: str) -> None:
        self.message = message
        self.path: list[str] = []


def json_copy(value: object) -> Any:
    """A copy made of plain JSON types. Raises InvalidInput with the path of what JSON would lose."""
    try:
        return _copy(value, 1, [MAX_BYTES])
    except _Refused as refused:
        place = "".join(reversed(refused.path)).removeprefix(".")
        raise InvalidInput.at(place, refused.message) from None


def plain_text(value: str) -> str:
    """The text as an exact `str`, if UTF-8 can hold it."""
    try:
        return value.encode().decode()
    except UnicodeEncodeError:
        raise ValueError("holds a lone surrogate, which is not valid Unicode; fix its decoding") from None


def _copy(value: Any, depth: int, room: list[int]) -> Any:
    # `room` counts down a lower bound of the encoded size, which ends the walk of a huge value early.
    if isinstance(value, str):
        room[0] -= len(value)
        if room[0] < 0:
            raise ValueError(TOO_LARGE)
        if type(value) is str and value.isascii():
            return value
        try:
            return plain_text(value)
        except ValueError as error:
            raise _Refused(str(error)) from None
    if value is None or value is True or value is False:
        return value
    if isinstance(value, int):
        if not _MIN_INT <= value <= _MAX_INT:
            raise _Refused("the integer does not fit in 64 bits; pass it as text")
        return int(value)
    if isinstance(value, float):
        if not isfinite(value):
            raise _Refused(f"JSON has no {value}; pass null or text")
        return float(value)
    if not isinstance(value, (dict, list, tuple, Mapping)):
        raise _Refused(f"{safe_repr(value)} is not JSON; pass text, a number, a list or a dict")
    if depth > MAX_DEPTH:
        raise ValueError(f"is nested deeper than the limit of {MAX_DEPTH} levels, or contains itself")
    room[0] -= len(value)
    if room[0] < 0:
        raise ValueError(TOO_LARGE)
    if isinstance(value, (list, tuple)):
        items: list[Any] = []
        try:
            for item in value:
                items.append(_copy(item, depth + 1, room))
        except _Refused as refused:
            refused.path.append(f"[{len(items)}]")
            raise
        return items
    members = {}
    for key, item in value.items():
        if not isinstance(key, str):
            raise _Refused(f"JSON keys are text, and {safe_repr(key)} is not")
        try:
            members[_copy(key, depth, room)] = _copy(item, depth + 1, room)
        except _Refused as refused:
            refused.path.append(f".{key}" if key.isidentifier() and len(key) <= 60 else f"[{safe_repr(key)}]")
            raise
    return members
