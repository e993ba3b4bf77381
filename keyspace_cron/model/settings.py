"""The settings that a job can take from its group, and what applies when neither sets them."""

from collections.abc import Callable, Container, Iterator, Mapping
from functools import cached_property
from types import MappingProxyType
from typing import Any, Literal, get_args

import orjson

from keyspace_cron.errors import InvalidInput
from keyspace_cron.model.base import option
from keyspace_cron.model.fields import FLAG, Duration, Loose, choice, duration, whole_number
from keyspace_cron.model.host import Host
from keyspace_cron.model.masks import secrets_in
from keyspace_cron.model.queues import NOTICES, on_agent
from keyspace_cron.model.targets import (
    CALLED,
    DEFAULT_TARGET,
    TARGETS,
    TargetFields,
    TargetSpec,
    misfits,
    missing_host,
    target_of,
)
from keyspace_cron.targets.function.spec import OWN_COMMAND, OWN_COMMAND_DEFAULTS
from keyspace_cron.targets.webhook.spec import WEBHOOK, WebhookField
from keyspace_cron.text import join_words, safe_repr
from keyspace_cron.timing.durations import duration_ms
from keyspace_cron.timing.kinds import KINDS

Fields = Mapping[str, Any]  # a job or a group as canonical JSON
Layer = Literal["job", "group", "default"]

DEFAULT_RETRIES = 8
REPORT_WITHIN, START_WITHIN_MS = "1h", 30_000  # for work that reports back
_TIMEOUTS = ", ".join(f"{target.default_timeout} for a {target.noun}" for target in TARGETS.values())
_NOT_RETRIED = " or ".join(name for name, target in TARGETS.items() if not target.retries_recurring)

Overlap = Literal["skip", "queue", "allow"]
Misfire = Literal["once", "all", "skip"]
Completion = Literal["return", "callback"]
KeepOutput = Literal["failures", "always", "never"]


class Inheritable(TargetFields):
    """A target and its policies. None stands for the group's value, or else the default."""

    timeout: Duration = option(duration(1), "For each attempt.", default_words=_TIMEOUTS)
    completion: Loose[str | None, Completion | None] = option(
        choice(*get_args(Completion)),
        "With callback, the target only starts the work, which reports back within the timeout.",
        fallback="return",
    )
    retries: int | None = option(
        whole_number(0, 1000),
        "Attempts after the first.",
        default_words=f"{DEFAULT_RETRIES}, but 0 for a recurring {_NOT_RETRIED}",
    )
    backoff: Duration = option(duration(), "The wait before the first retry; it then triples.", fallback="5s")
    overlap: Loose[str | None, Overlap | None] = option(
        choice(*get_args(Overlap)), "What a fire does while a run is active.", fallback="skip"
    )
    misfire: Loose[str | None, Misfire | None] = option(
        choice(*get_args(Misfire)), "Which fires run when they are found late.", fallback="once"
    )
    grace: Duration = option(duration(), "How late a fire can be before misfire applies.", fallback="1m")
    recover: bool | None = option(FLAG, "Whether to run again if the node dies mid-run.", fallback=True)
    history: int | None = option(whole_number(0, 1000), "Runs kept, besides the last failure.", fallback=20)
    keep_finished: Duration = option(
        duration(),
        "How long the job stays once it has finished.",
        default_words="1d after a success, else 30d",
    )
    keep_output: Loose[str | None, KeepOutput | None] = option(
        choice(*get_args(KeepOutput)),
        "Which runs keep their output. With always, a run also keeps the value that it returned.",
        fallback="failures",
    )
    expect_success: Duration = option(
        duration(1),
        "The job is failing once this has passed without a success, even while paused.",
        example="26h",
    )
    notify: WebhookField = option(WEBHOOK, "Called when the job starts failing, and when it recovers.")


_INHERITABLE = tuple(Inheritable.model_fields)
_FALLBACKS = {
    name: default
    for name in _INHERITABLE
    if name not in TargetFields.model_fields and (default := Inheritable.about(name).default) is not None
}


def defaults(target: TargetSpec, *, recurring: bool, given: Fields = MappingProxyType({})) -> dict[str, Any]:
    """The settings that apply where neither a job nor its group sets them."""
    retries = 0 if recurring and not target.retries_recurring else DEFAULT_RETRIES
    timeout = REPORT_WITHIN if given.get("completion") == "callback" else target.default_timeout
    of_command = OWN_COMMAND_DEFAULTS if given.get("handler", "").startswith(OWN_COMMAND) else {}
    return {"timeout": timeout, "retries": retries, **_FALLBACKS, **of_command}


def keep_finished_ms(fields: Fields) -> int:
    """It is -1 if unset, since the default depends on how the job ends."""
    return duration_ms(fields["keep_finished"]) if "keep_finished" in fields else -1


def expect_success_ms(fields: Fields) -> int:
    return duration_ms(fields["expect_success"]) if "expect_success" in fields else 0


def inherited(job: Fields, group: Fields) -> dict[str, Any]:
    """What the group gives the job. Its arguments are combined with the job's, not displaced by them."""
    has_target = target_of(job) is not None
    return {
        name: group[name]
        for name in _INHERITABLE
        if name in group
        and (name in ("args", "kwargs") or name not in job)
        and not (has_target and name in TARGETS)
    }


def effective(job: Fields, group: Fields) -> dict[str, tuple[Any, Layer]]:
    """Each setting that applies to a job, and where it comes from. Arguments that both set show the job's."""
    given = inherited(job, group)
    target = target_of(job) or target_of(given) or DEFAULT_TARGET
    recurring = any(kind.recurring for name, kind in KINDS.items() if name in job)
    layers: dict[Layer, Fields] = {
        "default": defaults(target, recurring=recurring, given={**given, **job}),
        "group": given,
        "job": job,
    }
    return {
        name: (fields[name], layer)
        for name in _INHERITABLE
        for layer, fields in layers.items()
        if name in fields
    }


def check_with_group(job: Fields, group: Fields) -> None:
    """Refuse what is wrong only in the light of the job's group."""
    given = inherited(job, group)
    target = target_of(given)
    if not target and not target_of(job):
        raise InvalidInput(
            f'the job has no {join_words(list(TARGETS), "or")}, and group "{job.get("group")}" gives it none'
        )
    if target and not target.takes_args and "args" in job:
        raise InvalidInput.at("args", f"the group's {target.noun} would never send them; use kwargs")
    if "host" not in job and (problems := missing_host(given, "the group's")):
        raise InvalidInput(problems[:1])


def check_with_host(job: Fields, group: Fields, address: str) -> None:
    """Refuse a job whose host's address does not fit what it calls. An unknown address is given as ""."""
    if address and (found := misfits({**inherited(job, group), **job}, address)):
        name, why = next(iter(found.items()))
        whose = "its" if name in job else "its group's"
        what = f"{safe_repr(job['host'])} does not fit job {safe_repr(job['id'])}"
        raise InvalidInput.at("host", f"{what}: {whose} {name} {why}")


def check_references(
    jobs: Mapping[int, Fields],
    groups: Mapping[str, Fields],
    hosts: Mapping[str, str],
    absent: Callable[[str, str], str],
) -> Iterator[tuple[int, InvalidInput]]:
    """The position of each job that does not fit these groups and hosts, and why.

    `hosts` has the address of each. `absent` is given "group" or "host" and a name, and words the mistake of
    naming one that does not exist.
    """
    known: dict[str, Container[str]] = {"group": groups, "host": hosts}
    accepted = set()  # Jobs that set the same fields fare alike in a group, so only one of them is checked.
    for position, job in jobs.items():
        try:
            for kind, names in known.items():
                if kind in job and job[kind] not in names:
                    raise InvalidInput.at(kind, absent(kind, job[kind]))
            if "group" in job and (shape := (job["group"], *job)) not in accepted:
                check_with_group(job, groups[job["group"]])
                accepted.add(shape)
            if "host" in job:
                check_with_host(job, groups.get(job.get("group", ""), {}), hosts[job["host"]])
        except InvalidInput as error:
            yield position, error


class RunSettings:
    """Everything about a run but its job's own arguments. Runs with the same settings share one.

    It is made from the job's settings with those that it inherits, its host's fields, and `recurring`.
    """

    def __init__(self, given: Fields) -> None:
        target = target_of(given)
        if target is None:
            raise ValueError("it has no target")
        fields = defaults(target, recurring=given["recurring"], given=given) | dict(given)
        self.target = target
        self.target_value: Any = fields[target.name]  # such as a handler's name, or a webhook's fields
        self.handler: str | None = fields.get("handler")
        self.group: str | None = fields.get("group")
        self.reports_back: bool = fields["completion"] == "callback"
        self.timeout_ms = self.report_within_ms = duration_ms(fields["timeout"])
        if self.reports_back:
            self.timeout_ms = min(self.timeout_ms, START_WITHIN_MS)
        self.retries: int = fields["retries"]
        self.retries_on_request: int = given.get("retries", DEFAULT_RETRIES)  # after a raised `Retry`
        self.retries_after_timeout = self.retries if target.retries_timeouts or not given["recurring"] else 0
        self.retries_after_report = self.retries if "retries" in given or not given["recurring"] else 0
        self.backoff_ms = duration_ms(fields["backoff"])
        self.overlap: Overlap = fields["overlap"]
        self.misfire: Misfire = fields["misfire"]
        self.grace_ms = duration_ms(fields["grace"])
        self.recover: bool = fields["recover"]
        self.history: int = fields["history"]
        self.keep_finished_ms = keep_finished_ms(fields)
        self.keep_output: KeepOutput = fields["keep_output"]
        self.sets_keep_output = "keep_output" in given
        self.expect_success_ms = expect_success_ms(fields)
        self._host: Fields | None = fields.get("host")
        self.notify: Fields | None = fields.get("notify")
        self.address: str | None = self._host["address"] if self._host else None
        self.agent: str | None = self._host["name"] if self._host and self._host.get("agent") else None
        self.queue = on_agent(target.queue(self.target_value, self.address), self.agent)
        self.notice_queue = (
            f"{NOTICES}:{CALLED['notify'].queue(self.notify, self.address)}" if self.notify else ""
        )
        shared = {name: fields[name] for name in ("args", "kwargs") if name in fields}
        self._group_arguments = orjson.dumps(shared) if shared else None
        self.prepared: Any = None  # The target's runner may keep here what it makes from these settings.

    @cached_property
    def host(self) -> Host | None:
        return Host.parse(self._host) if self._host else None

    def of_notice(self, body: object) -> "RunSettings":
        """The settings of a notice about this run, which is sent like a one-off job with the defaults."""
        fields = {
            CALLED["notify"].name: {**(self.notify or {}), "body": body},
            "host": self._host,
            "recurring": False,
            "keep_output": "never",
        }
        # No newer notice replaces a digest, so it is tried for longer.
        return RunSettings(fields | {"retries": 1000} if "digest" in (self.notify or ()) else fields)

    def arguments(self, own_json: bytes) -> tuple[list[Any], dict[str, Any]]:
        """The job's and its group's arguments, decoded anew each time so that a handler may change them."""
        own = orjson.loads(own_json) if own_json else {}
        args, kwargs = own.get("args", []), own.get("kwargs", {})
        if self._group_arguments is None:
            return args, kwargs
        shared = orjson.loads(self._group_arguments)
        return args + shared.get("args", []), shared.get("kwargs", {}) | kwargs

    def secrets(self, own_json: bytes) -> list[str]:
        """Those of the target, of `notify`, and among the arguments."""
        found = [*self.target.secrets(self.target_value), *secrets_in(list(self.arguments(own_json)))]
        if self.notify:
            found += CALLED["notify"].secrets(self.notify)
        # The path `/orders` is no secret at `http://orders:8000`, and a mask there would spoil each error.
        return [secret for secret in found if secret not in self.queue]
