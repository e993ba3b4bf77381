"""The settings that a job can take from its group, and what applies when neither sets them."""

from collections.abc import Mapping
from typing import Any, Literal, get_args

from keyspace_cron.errors import InvalidInput
from keyspace_cron.model.base import option
from keyspace_cron.model.fields import FLAG, Duration, Loose, choice, duration, whole_number
from keyspace_cron.model.targets import (
    DEFAULT_TARGET,
    TARGETS,
    TargetFields,
    TargetSpec,
    missing_host,
    target_of,
)
from keyspace_cron.targets.webhook.spec import WEBHOOK, WebhookField
from keyspace_cron.timing.kinds import KINDS

Fields = Mapping[str, Any]  # a job or a group as canonical JSON
Layer = Literal["job", "group", "default"]

DEFAULT_RETRIES = 8
_TIMEOUTS = ", ".join(f"{target.default_timeout} for a {name}" for name, target in TARGETS.items())
_NOT_RETRIED = " or ".join(name for name, target in TARGETS.items() if not target.retries_recurring)

Overlap = Literal["skip", "queue", "allow"]
Misfire = Literal["once", "all", "skip"]


class Inheritable(TargetFields):
    """A target and its policies. None stands for the group's value, or else the default."""

    timeout: Duration = option(duration(1), "For each attempt.", default_words=_TIMEOUTS)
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
    notify: WebhookField = option(WEBHOOK, "Called when the job starts failing, and when it recovers.")


_INHERITABLE = tuple(Inheritable.model_fields)
_FALLBACKS = {
    name: default
    for name in _INHERITABLE
    if name not in TargetFields.model_fields and (default := Inheritable.about(name).default) is not None
}


def defaults(target: TargetSpec, *, recurring: bool) -> dict[str, Any]:
    """The settings that apply where neither a job nor its group sets them."""
    retries = 0 if recurring and not target.retries_recurring else DEFAULT_RETRIES
    return {"timeout": target.default_timeout, "retries": retries, **_FALLBACKS}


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
        "default": defaults(target, recurring=recurring),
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
            f'the job has no {" or ".join(TARGETS)}, and group "{job.get("group")}" gives it none'
        )
    if target and not target.takes_args and "args" in job:
        raise InvalidInput.at("args", f"the group's {target.name} would never send them; use kwargs")
    if "host" not in job and (problems := missing_host(given, "the group's")):
        raise InvalidInput(problems[:1])
