"""The kinds of target that a job can call. The rest of the model knows them only through this table."""

from collections.abc import Container, Mapping
from typing import Any, Protocol, Self

from keyspace_cron.errors import InvalidInput, Problem
from keyspace_cron.model.base import Model, option
from keyspace_cron.model.fields import ARGS, KWARGS, NAME, Args, Kwargs
from keyspace_cron.targets.function.spec import HandlerSpec
from keyspace_cron.targets.webhook.spec import WEBHOOK, WebhookField, WebhookSpec


class TargetSpec(Protocol):
    """What is known about a kind of target without calling it. A `value` is its field's canonical JSON."""

    name: str  # of the job's field
    runner: str  # where the class that calls it is, as "module:Class"; only a node imports that
    on_every_node: bool  # False if only the nodes that loaded it can call it
    default_timeout: str
    retries_recurring: bool  # whether a recurring job retries when `retries` is unset
    retries_timeouts: bool  # whether a recurring job retries an attempt that timed out
    takes_args: bool
    instead_of_args: str  # what to advise if it takes no `args`

    @property
    def schemes(self) -> tuple[str, ...]:
        """What the names of its queues have before their first colon."""

    def queue(self, value: Any, host_address: str | None) -> str:
        """The name of the queue where its runs wait for a node. It holds no secret."""

    def needs_host(self, value: Any) -> bool:
        """Whether the job must name a host."""

    def misfit(self, value: Any, host_address: str) -> str | None:
        """Why it cannot be called on a host with that address, and the fix. None if it can."""

    def describe(self, value: Any) -> str:
        """The value in a few words for people, with no secret."""

    def describe_queue(self, queue: str) -> str:
        """The name of a queue for people, such as "handler send_digest"."""

    def masked(self, value: Any) -> Any:
        """The value with `***` in place of each secret."""

    def unmasked(self, value: Any, stored: Any, *, same_host: bool) -> Any:
        """Unchecked input with its masks filled from the stored value, if any. Raises InvalidInput."""


TARGETS: dict[str, TargetSpec] = {"handler": HandlerSpec(), "webhook": WebhookSpec()}
DEFAULT_TARGET = TARGETS["handler"]  # whose defaults are shown while a job has no target
# Every field that holds something to call: the targets, and the receiver of notices.
CALLED = TARGETS | {"notify": TARGETS["webhook"]}
_BY_SCHEME = {scheme: target for target in TARGETS.values() for scheme in target.schemes}


class TargetFields(Model):
    """One field for each kind of target, and the arguments to call it with."""

    handler: str | None = option(NAME, "The name of the function to call.", label="Handler name")
    args: Args = option(
        ARGS,
        "The handler's positional arguments. A group's follow the job's.",
        [],
        label="Positional arguments",
        example='["eu", 7]',
    )
    kwargs: Kwargs = option(
        KWARGS,
        "The handler's keyword arguments, or the webhook's JSON body.",
        {},
        label="Keyword arguments",
        example='{"tenant": "acme"}',
    )
    webhook: WebhookField = option(WEBHOOK, "The URL or request to call.")

    def replace(self, /, **changes: Any) -> Self:
        """A checked copy with some fields changed. None unsets; a new target displaces the old one."""
        for name, target in TARGETS.items():
            if changes.get(name) is not None:
                changes = dict.fromkeys(TARGETS if target.takes_args else [*TARGETS, "args"]) | changes
        return super().replace(**changes)


def target_of(fields: Container[str]) -> TargetSpec | None:
    """The kind of target that the fields of a job or a group set."""
    for name, target in TARGETS.items():
        if name in fields:
            return target
    return None


def target_of_queue(queue: str) -> TargetSpec | None:
    """The kind of target whose runs wait in a queue. None if only a later release knows it."""
    return _BY_SCHEME.get(queue.partition(":")[0])


def target_conflicts(given: Container[str]) -> list[Problem]:
    """What is wrong with giving these fields together."""
    names = [name for name in TARGETS if name in given]
    if len(names) > 1:
        return [Problem(names[1], f"a {names[0]} is set too; keep one of the two")]
    if names and "args" in given and not (target := TARGETS[names[0]]).takes_args:
        return [Problem("args", f"a {target.name} would never send them; use {target.instead_of_args}")]
    return []


def missing_host(fields: Mapping[str, Any], whose: str = "the") -> list[Problem]:
    """The problems that these fields cause in a job that names no host."""
    problems = []
    for name in CALLED:
        if name in fields and CALLED[name].needs_host(fields[name]):
            problems.append(Problem("host", f"is required, because {whose} {name} URL has {{host}}"))
    return problems


def misfits(fields: Mapping[str, Any], host_address: str) -> dict[str, str]:
    """Those of these fields that cannot be called on a host with that address, and why."""
    return {
        name: why
        for name, target in CALLED.items()
        if name in fields and (why := target.misfit(fields[name], host_address))
    }


def masked(fields: dict[str, Any]) -> dict[str, Any]:
    """A `to_dict()` with secrets, header values, URL credentials and query values replaced by `***`."""
    return fields | {name: target.masked(fields[name]) for name, target in CALLED.items() if fields.get(name)}


def unmasked(new: dict[str, Any], stored: dict[str, Any] | None) -> dict[str, Any]:
    """Unchecked input, with each mask replaced by the value in `stored`, a `to_dict()`.

    Input of the wrong shape is left for `parse` to report.
    """
    if not isinstance(new, dict):
        return new
    stored = stored or {}
    same_host = new.get("host") == stored.get("host")
    result = dict(new)
    problems: list[Problem] = []
    for name, target in CALLED.items():
        if name in new:
            try:
                result[name] = target.unmasked(new[name], stored.get(name), same_host=same_host)
            except InvalidInput as error:
                problems += error.within(name)
    if problems:
        raise InvalidInput(problems)
    return result
