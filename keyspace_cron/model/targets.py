"""The kinds of target that a job can call. The rest of the model knows them only through this table."""

from collections.abc import Callable, Container, Coroutine, Iterable, Mapping
from importlib.util import find_spec
from typing import TYPE_CHECKING, Any, ClassVar, Protocol, Self

import orjson

from keyspace_cron.errors import InvalidInput, Problem
from keyspace_cron.model.base import Model, option
from keyspace_cron.model.fields import ARGS, KWARGS, NAME, Args, Kwargs, Loose
from keyspace_cron.model.masks import IS_MASK, MASK, redact_json, secrets_in
from keyspace_cron.targets.function.spec import HandlerSpec
from keyspace_cron.targets.grpc.spec import GRPC, GrpcField, GrpcSpec
from keyspace_cron.targets.webhook.spec import WEBHOOK, WebhookField, WebhookSpec

if TYPE_CHECKING:
    from keyspace_cron.model.calls import HandlerCall


class TargetSpec(Protocol):
    """What is known about a kind of target without calling it. A `value` is its field's canonical JSON."""

    name: str  # of the job's field
    noun: str  # what a sentence calls it
    runner: str  # where the class that calls it is, as "module:Class"; only a node imports that
    on_every_node: bool  # given its extra, if any. False if only the nodes that loaded it can call it
    default_timeout: str
    retries_recurring: bool  # whether a recurring job retries when `retries` is unset
    retries_timeouts: bool  # whether a recurring job retries an attempt that timed out
    takes_args: bool
    instead_of_args: str  # what to advise if it takes no `args`

    @property
    def extra_modules(self) -> tuple[str, ...]:
        """What the extra of the same name installs, if the runner needs one."""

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
        """The value for those who may edit it, with `***` in place of what is surely secret."""

    def redacted(self, value: Any) -> Any:
        """The value for those who may only read, with `***` in place of all that could be secret."""

    def secrets(self, value: Any) -> Iterable[str]:
        """What to hide in the target's replies, output and errors."""

    def masks(self, value: Any) -> Iterable[str]:
        """The names of its parts that hold a mask, as they do if they were copied from where it was shown."""

    def unmasked(self, value: Any, stored: Any, *, same_host: bool) -> Any:
        """Unchecked input with its masks filled from the stored value, if any. Raises InvalidInput."""


TARGETS: dict[str, TargetSpec] = {"handler": HandlerSpec(), "webhook": WebhookSpec(), "grpc": GrpcSpec()}
DEFAULT_TARGET = TARGETS["handler"]  # whose defaults are shown while a job has no target
# Every field that holds something to call: the targets, and the receiver of notices.
CALLED = TARGETS | {"notify": TARGETS["webhook"]}
NO_COMMAND = "a command cannot be stored, or whoever can store a job could run anything on the nodes"
_NAME_A_COMMAND = 'put [commands.NAME] in a file that the nodes are started with, and set handler = "NAME"'
_ARGUMENTS = ("args", "kwargs")
_MAY_BE_SECRET = (*CALLED, *_ARGUMENTS)


class TargetFields(Model):
    """One field for each kind of target, and the arguments to call it with."""

    _refused: ClassVar = {"command": (f"{NO_COMMAND}; {_NAME_A_COMMAND}", "handler")}

    handler: Loose["str | Callable[..., Any] | HandlerCall | None", str | None] = option(
        NAME, "The name of the function to call.", label="Handler name"
    )
    args: Args = option(
        ARGS,
        "The handler's positional arguments. A group's follow the job's.",
        [],
        label="Positional arguments",
        example='["eu", 7]',
    )
    kwargs: Kwargs = option(
        KWARGS,
        "The handler's keyword arguments, the webhook's JSON body, or the gRPC request.",
        {},
        label="Keyword arguments",
        example='{"tenant": "acme"}',
    )
    webhook: WebhookField = option(WEBHOOK, "The URL or request to call.")
    grpc: GrpcField = option(
        GRPC,
        "The gRPC method to call.",
        label="gRPC",
        example='{"address": "orders.internal:50051", "method": "shop.Orders/Expire"}',
    )

    @classmethod
    def _without_function(cls, fields: Mapping[str, Any], problems: list[Problem]) -> Mapping[str, Any]:
        if (given := fields["handler"]) is None:
            return fields
        from keyspace_cron.model.calls import HandlerCall, spelt_out  # Jobs that give a name never need it.

        try:
            if isinstance(given, Coroutine):
                raise InvalidInput.at("handler", "the function has been called; write call(function, ...)")
            if callable(given) or isinstance(given, HandlerCall):
                return spelt_out(fields, of_group="group" not in cls._types)
        except InvalidInput as error:
            problems += error.problems
            return {**fields, "handler": "refused", "args": None, "kwargs": None}
        return fields

    def __repr_args__(self) -> Iterable[tuple[str | None, Any]]:
        shown = super().__repr_args__()
        return [(name, redact_json(value) if name in _ARGUMENTS else value) for name, value in shown]

    def replace(self, /, **changes: Any) -> Self:
        """A checked copy with some fields changed. None unsets; a new target displaces the old one."""
        if not isinstance(handler := changes.get("handler"), str | None) and not callable(handler):
            # It is a `call`, which brings its own arguments.
            changes = dict.fromkeys(_ARGUMENTS) | changes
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


def is_installed(target: TargetSpec) -> bool:
    """Whether this process could call it. Finding out imports nothing."""
    return all(map(find_spec, target.extra_modules))


def target_conflicts(given: Container[str]) -> list[Problem]:
    """What is wrong with giving these fields together."""
    names = [name for name in TARGETS if name in given]
    if len(names) > 1:
        return [Problem(names[1], f"a {TARGETS[names[0]].noun} is set too; keep one of the two")]
    if names and "args" in given and not (target := TARGETS[names[0]]).takes_args:
        return [Problem("args", f"a {target.noun} would never send them; use {target.instead_of_args}")]
    return []


def misplaced_digest(fields: Mapping[str, Any]) -> list[Problem]:
    if "digest" in fields.get("webhook", ()):
        return [Problem("webhook.digest", "belongs in notify, where it gathers notices; remove it")]
    return []


def missing_host(fields: Mapping[str, Any], whose: str = "the") -> list[Problem]:
    """The problems that these fields cause in a job that names no host."""
    problems = []
    for name in CALLED:
        if name in fields and CALLED[name].needs_host(fields[name]):
            part = "URL" if "url" in fields[name] else "address"
            problems.append(Problem("host", f"is required, because {whose} {name} {part} has {{host}}"))
    return problems


def misfits(fields: Mapping[str, Any], host_address: str) -> dict[str, str]:
    """Those of these fields that cannot be called on a host with that address, and why."""
    return {
        name: why
        for name, target in CALLED.items()
        if name in fields and (why := target.misfit(fields[name], host_address))
    }


def masked(fields: dict[str, Any]) -> dict[str, Any]:
    """A `to_dict()` with secrets, header values, URL credentials, tokens and query values as `***`."""
    return fields | {name: target.masked(fields[name]) for name, target in CALLED.items() if fields.get(name)}


def redacted(fields: dict[str, Any]) -> dict[str, Any]:
    """A `to_dict()` for readers. It also hides URLs' paths, and the secrets among arguments and in bodies."""
    hidden = {name: target.redacted(fields[name]) for name, target in CALLED.items() if fields.get(name)}
    return fields | hidden | {name: redact_json(fields[name]) for name in _ARGUMENTS if name in fields}


def printable(fields: dict[str, Any]) -> dict[str, Any]:
    """A `to_dict()` for output that may end up in a log. Unlike `redacted`, it keeps paths of plain words."""
    hidden = masked(fields)
    return hidden | {name: redact_json(hidden[name]) for name in _MAY_BE_SECRET if name in hidden}


def refuse_masks(fields: Mapping[str, Any]) -> None:
    """Refuse to store a mask in place of a secret.

    The models leave this to the client, since they must go on reading what earlier releases have stored.
    """
    if b"***" not in orjson.dumps(fields):
        return
    for name, target in CALLED.items():
        if name in fields and (parts := target.masks(fields[name])):
            raise InvalidInput(Problem(f"{name}.{part}", IS_MASK, "masked") for part in parts)
    for name in _ARGUMENTS:
        if MASK in secrets_in(fields.get(name)):
            raise InvalidInput.at(name, IS_MASK, "masked")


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
