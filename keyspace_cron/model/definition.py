"""A job as it is stored, and as it applies once its group, its host and the defaults are merged in.

A stored *spec* is three lines of JSON: the schedule, the settings and the arguments. Many jobs differ only
in the third, so what is worked out from the first two is cached by their text. A run's *call* is two lines:
the merged settings and the job's arguments. It is all that a node needs, so later edits cannot reach the run.
"""

from collections.abc import Callable
from functools import cached_property, lru_cache, wraps
from typing import Any, TypeVar, TypeVarTuple

import orjson

from keyspace_cron.errors import InvalidInput
from keyspace_cron.model.host import Host
from keyspace_cron.model.settings import (
    DEFAULT_RETRIES,
    Fields,
    Inheritable,
    check_with_group,
    defaults,
    inherited,
)
from keyspace_cron.model.targets import DEFAULT_TARGET, target_of
from keyspace_cron.targets.webhook.spec import origin
from keyspace_cron.timing.durations import duration_ms
from keyspace_cron.timing.schedule import Schedule

T = TypeVar("T")
Rest = TypeVarTuple("Rest")

HANDLER_TARGET = "handler:"  # a target is this and a name, or a webhook's origin
_INHERITABLE = tuple(Inheritable.model_fields)
_SCHEDULE = ("cron", "every", "at", "solar", "manual", "timezone", "start", "end", "max_runs", "exclude")
_LINE_OF = (
    dict.fromkeys((*_SCHEDULE, "jitter"), 0)
    | dict.fromkeys((*_INHERITABLE, "group", "host"), 1)
    | dict.fromkeys(("args", "kwargs", "description"), 2)
    | {"id": 3}
)


def cached_if_short(function: Callable[[bytes, *Rest], T]) -> Callable[[bytes, *Rest], T]:
    """Cache by stored text, within a bound on memory as well as on entries."""
    cached: Any = lru_cache(maxsize=4096)(function)

    @wraps(function)
    def choose(text: bytes, *rest: *Rest) -> T:
        result: T = cached(text, *rest) if len(text) < 4096 else function(text, *rest)
        return result

    return choose


def encode(fields: Fields) -> bytes:
    return orjson.dumps(fields, option=orjson.OPT_SORT_KEYS)


def spec_lines(fields: Fields) -> tuple[bytes, bytes, bytes]:
    lines: tuple[dict[str, Any], ...] = ({}, {}, {}, {})
    for name, value in fields.items():
        lines[_LINE_OF[name]][name] = value
    return encode(lines[0]), encode(lines[1]), encode(lines[2]) if lines[2] else b""


def spec_fields(job_id: str, spec: bytes) -> dict[str, Any]:
    schedule, settings, arguments = spec.split(b"\n")
    return {
        "id": job_id,
        **orjson.loads(schedule),
        **orjson.loads(settings),
        **orjson.loads(arguments or b"{}"),
    }


@cached_if_short
def schedule_of(line: bytes) -> Schedule:
    try:
        return Schedule(orjson.loads(line))
    except ValueError as error:
        raise InvalidInput(str(error)) from None


class Settings:
    """The first line of a call: everything about a run but the job's own arguments."""

    def __init__(self, text: bytes) -> None:
        given = orjson.loads(text)
        self.text = text
        self.recurring: bool = given["recurring"]
        fields = defaults(target_of(given) or DEFAULT_TARGET, recurring=self.recurring) | given
        self.handler: str | None = fields.get("handler")
        self.webhook: Fields | None = fields.get("webhook")
        self.notify: Fields | None = fields.get("notify")
        self.group: str | None = fields.get("group")
        self._host: Fields | None = fields.get("host")
        self.timeout_ms = duration_ms(fields["timeout"])
        self.retries: int = fields["retries"]
        self.retries_on_request: int = given.get("retries", DEFAULT_RETRIES)  # for a raised `Retry`
        self.backoff_ms = duration_ms(fields["backoff"])
        self.overlap: str = fields["overlap"]
        self.misfire: str = fields["misfire"]
        self.grace_ms = duration_ms(fields["grace"])
        self.recover: bool = fields["recover"]
        self.history: int = fields["history"]
        shared = {name: fields[name] for name in ("args", "kwargs") if name in fields}
        self._shared_arguments = encode(shared) if shared else None
        self.target = self._origin(self.webhook) or HANDLER_TARGET + fields["handler"]
        self.notify_target = self._origin(self.notify)
        self.prepared: dict[str, Any] = {}  # for the node to keep the requests that it makes from these

    @cached_property
    def host(self) -> Host | None:
        return Host.parse(self._host) if self._host else None

    @property
    def address(self) -> str | None:
        return self._host["address"] if self._host else None

    def arguments(self, line: bytes) -> tuple[list[Any], dict[str, Any]]:
        """Decoded anew for each attempt, so that a handler may change them."""
        own = orjson.loads(line) if line else {}
        args, kwargs = own.get("args", []), own.get("kwargs", {})
        if self._shared_arguments is None:
            return args, kwargs
        shared = orjson.loads(self._shared_arguments)
        return args + shared.get("args", []), shared.get("kwargs", {}) | kwargs

    def _origin(self, webhook: Fields | None) -> str:
        return origin(webhook["url"]).replace("{host}", self.address or "") if webhook else ""


settings_of = cached_if_short(Settings)


def merge(line: bytes, group: bytes, host: bytes, recurring: bool) -> Settings:
    """The settings of a job, from the second line of its spec and its group's and host's definitions."""
    job = orjson.loads(line)
    fields = job | {"recurring": recurring}
    if "group" in job:
        group_fields = orjson.loads(group)
        check_with_group(job, group_fields)
        fields |= inherited(job, group_fields)
    if "host" in job:
        fields["host"] = orjson.loads(host)
    return settings_of(encode(fields))
