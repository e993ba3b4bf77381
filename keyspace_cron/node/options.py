"""Reads the options of a node, so that a mistake shows when it is made."""

import itertools
import os
import socket
from collections.abc import Callable
from datetime import timedelta
from hashlib import sha1
from typing import Any

from keyspace_cron.errors import InvalidInput
from keyspace_cron.model.definition import encode
from keyspace_cron.model.fields import NAME, duration, whole_number
from keyspace_cron.model.views import Definitions

Span = str | float | timedelta
_numbers = itertools.count(1)


def _read(place: str, read: Callable[[Any], Any], value: object) -> Any:
    try:
        return read(value)
    except ValueError as error:
        raise InvalidInput.at(place, str(error)) from None


def span_ms(place: str, value: Span, shortest_ms: int) -> int:
    return int(_read(place, duration(shortest_ms).read, value) // timedelta(milliseconds=1))


def node_concurrency(value: int) -> int:
    return int(_read("concurrency", whole_number(1, 100_000).read, value))


def node_name(value: str | None) -> str:
    if value is not None:
        return str(_read("name", NAME.read, value))
    number = next(_numbers)
    return f"{socket.gethostname().partition('.')[0]}-{os.getpid()}" + (f"-{number}" if number > 1 else "")


def manifest_of(bundle: Definitions) -> str:
    """A digest of what a node declares; empty if that is nothing."""
    lines = sorted(
        encode(model.canonical) for models in (bundle.groups, bundle.hosts, bundle.jobs) for model in models
    )
    return sha1(b"\n".join(lines), usedforsecurity=False).hexdigest()[:16] if lines else ""
