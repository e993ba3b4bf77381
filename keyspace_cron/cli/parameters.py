"""What a command is given: shared options, a client for the Redis that they name, and a model's fields.

The client and the store are imported on use, so that `check` and `next` start without them.
"""

import json
import os
from collections.abc import Callable, Coroutine, Iterator
from contextlib import contextmanager, suppress
from functools import wraps
from inspect import Parameter, Signature, signature
from typing import TYPE_CHECKING, Annotated, Any, NamedTuple, TypeVar

import typer
import uvloop

from keyspace_cron.errors import InvalidInput, KeyspaceCronError, NotFound
from keyspace_cron.model.base import About, Model
from keyspace_cron.present.documents import read_headers
from keyspace_cron.targets.webhook.spec import Webhook
from keyspace_cron.text import join_words

if TYPE_CHECKING:
    from keyspace_cron.client.client import Client
    from keyspace_cron.model.views import StoredJob
    from keyspace_cron.store.redis.credentials import CredentialProvider
    from keyspace_cron.store.redis.private import PrivateRedis

F = TypeVar("F", bound=Callable[..., Any])
T = TypeVar("T")
PRIVATE_NAMESPACE = "default"


def subcommands(name: str, help: str) -> typer.Typer:
    return typer.Typer(name=name, help=help, rich_markup_mode=None, no_args_is_help=True)


def option(metavar: str, help: str, *flags: str) -> Any:
    return typer.Option(*flags, metavar=metavar, help=help, show_default=False)


def flag(help: str, *flags: str) -> Any:
    return typer.Option(*flags, help=help, show_default=False)


def argument(metavar: str, help: str) -> Any:
    return typer.Argument(metavar=metavar, help=help, show_default=False)


def _keyword(name: str, annotation: object) -> Parameter:
    return Parameter(name, Parameter.KEYWORD_ONLY, default=None, annotation=annotation)


def _set_parameters(function: Callable[..., Any], parameters: list[Parameter]) -> None:
    """Typer reads a command's options from its signature, so that is where shared ones are added."""
    function.__signature__ = Signature(parameters)  # type: ignore[attr-defined]
    function.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}


def with_option_sets(function: Callable[..., T]) -> Callable[..., T]:
    """Let commands share options: a parameter whose type is a NamedTuple stands for that tuple's fields."""
    own = signature(function).parameters.values()
    sets = {one.name: one.annotation for one in own if hasattr(one.annotation, "_fields")}

    @wraps(function)
    def command(*args: Any, **options: Any) -> T:
        for name, kind in sets.items():
            options[name] = kind(*map(options.pop, kind._fields))
        return function(*args, **options)

    parts = (signature(one.annotation).parameters.values() if one.name in sets else [one] for one in own)
    _set_parameters(command, [one.replace(kind=Parameter.KEYWORD_ONLY) for part in parts for one in part])
    return command


def split_commas(values: list[str] | None) -> list[str]:
    """The items of an option that may be repeated, or hold several."""
    return [item.strip() for value in values or () for item in value.split(",") if item.strip()]


Redis = Annotated[
    str | None,
    typer.Option(
        "--redis",
        metavar="URL",
        envvar=["KEYSPACE_CRON_REDIS", "REDIS_URL"],
        help="Default: REDIS_URL, or else this folder's private Redis.",
    ),
]
Namespace = Annotated[str | None, option("NAME", "Whose jobs. Required with a Redis URL.", "--namespace")]
PasswordPath = Annotated[
    str | None, option("FILE", "Holds Redis's password, which may change.", "--password-file")
]
AllowEviction = Annotated[bool, flag("Accept a Redis that may evict jobs when full.", "--allow-eviction")]
Json = Annotated[bool, flag("Print JSON.", "--json")]
Yes = Annotated[bool, flag("Do not ask before removing many jobs.", "--yes", "-y")]
Reason = Annotated[str | None, option("TEXT", "Why, for whoever finds it paused.", "--reason")]
Limit = Annotated[int | None, option("N", "At most this many.", "--limit", "-n")]
Name = Annotated[str, argument("NAME", "Its name.")]
JobId = Annotated[str, argument("ID", "The job's id.")]


class PauseOptions(NamedTuple):
    until: Annotated[
        str | None, option("WHEN", "Resume at a time (2030-01-31T18:00Z) or after 2h.", "--until")
    ] = None
    hold: Annotated[bool, flag("On resume, run once each job that was due meanwhile.", "--hold")] = False
    reason: Reason = None


class Location(NamedTuple):
    url: str
    namespace: str
    private: "PrivateRedis | None" = None
    credentials: "CredentialProvider | None" = None

    def client(self, allow_eviction: bool) -> "Client":
        from keyspace_cron.client.client import Client

        return Client(
            self.url, namespace=self.namespace, allow_eviction=allow_eviction, credentials=self.credentials
        )


@contextmanager
def locate_redis(
    redis: str | None, namespace: str | None, password_file: str | None, *, create: bool = False
) -> Iterator[Location]:
    """The server that was named, or else the folder's private one, which `create` allows to be new."""
    from keyspace_cron.store.redis.credentials import PasswordFile
    from keyspace_cron.store.redis.private import DEFAULT_FOLDER, PrivateRedis, find_private

    # An empty --redis is a script's unset variable, and must not mean the private server.
    if redis is not None:
        if namespace is None:
            # REDIS_URL may be set for another program, so the user may not know where the URL came from.
            origin = " (here from REDIS_URL)" if redis == os.environ.get("REDIS_URL") else ""
            raise InvalidInput(
                f"a Redis URL{origin} needs a namespace, so that two services never mix; "
                "add --namespace NAME or set KEYSPACE_CRON_NAMESPACE"
            )
        yield Location(redis, namespace, None, None if password_file is None else PasswordFile(password_file))
        return
    if password_file is not None:
        raise InvalidInput("--password-file is given, but no Redis is named; add --redis URL")
    namespace = PRIVATE_NAMESPACE if namespace is None else namespace
    if not create and (url := find_private()):
        yield Location(url, namespace)
    elif create or DEFAULT_FOLDER.is_dir():
        with PrivateRedis() as private:
            yield Location(private.url, namespace, private)
    else:
        raise InvalidInput(
            "no Redis is named, and this folder has no private one; "
            "give --redis URL and --namespace NAME, or start `keyspace-cron run` here first"
        )


def connected(function: Callable[..., Coroutine[Any, Any, int | None]]) -> Callable[..., int | None]:
    """Make a command of `async def function(client, ...)`, with the options that say where Redis is."""
    function = with_option_sets(function)

    async def call(client: "Client", options: dict[str, Any]) -> int | None:
        try:  # It connects on first use, so bad input is reported as such even while Redis is away.
            return await function(client, **options)
        except NotFound as error:
            if error.kind == "job" and (ids := await _ids_like(client, error.name)):
                raise NotFound(error.what, f"did you mean {join_words(ids, 'or')}?") from None
            raise
        finally:
            await client.close()

    def command(
        *,
        redis: Redis = None,
        namespace: Namespace = None,
        password_file: PasswordPath = None,
        allow_eviction: AllowEviction = False,
        **options: Any,
    ) -> int | None:
        with locate_redis(redis, namespace, password_file) as location:
            return uvloop.run(call(location.client(allow_eviction), options))

    _, *own = signature(function).parameters.values()
    *where, _ = signature(command).parameters.values()
    _set_parameters(command, [*own, *where])
    command.__doc__ = function.__doc__
    return command


async def _ids_like(client: "Client", typed: str) -> list[str]:
    """A few ids that contain the text, as a crontab line's contains the name of its program."""
    with suppress(KeyspaceCronError):  # A guess must not displace the error that it is for.
        found = await client.jobs_page(q=typed, limit=3, history=0)
        return [repr(stored.id) for stored in found.items if typed.strip()]
    return []


async def existing_job(client: "Client", id: str, history: int = 1) -> "StoredJob":
    if stored := await client.get(id, history=history):
        return stored
    raise NotFound.named("job", id)


# A field's option is named after it, and a switch also has a `--no-` form. These are the exceptions.
_SPELLINGS = {"timezone": ["--timezone", "--tz"], "manual": ["--manual"], "enabled": ["--enabled/--disabled"]}
_WEBHOOK_PARTS = (
    _keyword("method", Annotated[str | None, option("METHOD", "The webhook's. Default: POST.", "--method")]),
    _keyword("headers", Annotated[list[str] | None, option("'NAME: VALUE'", "Repeatable.", "--header")]),
    _keyword("body", Annotated[str | None, option("TEXT", "The webhook's body, sent as it is.", "--body")]),
    _keyword("secret", Annotated[str | None, option("whsec_...", "Signs the webhook.", "--secret")]),
)


def with_fields(model: type[Model]) -> Callable[[F], F]:
    """Give a command that ends in `**options` an option for each field that it does not take itself."""

    def decorate(function: F) -> F:
        *own, _ = signature(function).parameters.values()
        names = [name for name in model.model_fields if name not in [parameter.name for parameter in own]]
        names.sort(key=lambda name: name not in model.__annotations__)  # A job's schedule comes first.
        added = [_keyword(name, _field_option(name, model.about(name))) for name in names]
        if "webhook" in names:
            after = names.index("webhook") + 1
            added[after:after] = _WEBHOOK_PARTS
        _set_parameters(function, [*own, *added])
        return function

    return decorate


def _field_option(name: str, about: About) -> object:
    word = name.replace("_", "-")
    if about.shape == "flag":
        flags = _SPELLINGS.get(name, [f"--{word}/--no-{word}"])
        return Annotated[bool | None, flag(about.description, *flags)]
    declared = option(about.metavar, about.description, *_SPELLINGS.get(name, [f"--{word}"]))
    return Annotated[list[str] | None, declared] if about.shape == "list" else Annotated[str | None, declared]


def read_fields(
    model: type[Model], options: dict[str, Any], stored_webhook: Webhook | None = None
) -> dict[str, Any]:
    """The options that were given, as input for a model. Without --webhook, its parts edit the stored one."""
    given = {name: value for name, value in options.items() if value is not None and value != []}
    parts = {part.name: given.pop(part.name) for part in _WEBHOOK_PARTS if part.name in given}
    fields = {name: _read_field(name, model.about(name), value) for name, value in given.items()}
    if not parts:
        return fields
    webhook = fields.get("webhook") or (stored_webhook and stored_webhook.to_dict())
    if not webhook:
        raise InvalidInput("--method, --header, --body and --secret describe a webhook; add --webhook URL")
    if "headers" in parts:
        parts["headers"] = read_headers(parts["headers"])
        if parts["headers"] is None:
            raise InvalidInput.at("--header", "write each as 'Name: value', and each name once")
    if "secret" in parts:
        parts["secret"] = split_commas([parts["secret"]]) or [""]  # An empty one is refused, not dropped.
    return fields | {"webhook": ({"url": webhook} if isinstance(webhook, str) else webhook) | parts}


def _read_field(name: str, about: About, value: Any) -> Any:
    if about.shape == "list":
        return split_commas(value)
    if about.shape == "json" or (
        about.shape == "object" and (about.metavar == "JSON" or value.lstrip().startswith("{"))
    ):
        try:
            return json.loads(value)
        except (ValueError, RecursionError) as error:
            example = f"; write it like --{name} '{about.example}'" if about.example[:1] in ("{", "[") else ""
            raise InvalidInput.at(name, f"is not valid JSON ({error}){example}") from None
    if name == "solar":
        parts = value.replace(",", " ").split()
        if len(parts) != 3:
            raise InvalidInput.at(name, f"takes an event, a latitude and a longitude: {about.example}")
        return dict(zip(("event", "latitude", "longitude"), parts, strict=True))
    return value
