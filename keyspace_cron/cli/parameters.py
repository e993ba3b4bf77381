"""The options and arguments that commands share, and those that are made from a model's fields."""

import inspect
import json
from collections.abc import Callable
from inspect import Parameter, Signature
from typing import Annotated, Any, TypeVar

import typer

from keyspace_cron.errors import InvalidInput
from keyspace_cron.model.base import Model
from keyspace_cron.targets.webhook.spec import Webhook

F = TypeVar("F", bound=Callable[..., Any])


def subcommands(name: str, help: str) -> typer.Typer:
    return typer.Typer(name=name, help=help, rich_markup_mode=None, no_args_is_help=True)


def option(metavar: str, help: str, *flags: str) -> Any:
    return typer.Option(*flags, metavar=metavar, help=help, show_default=False)


def flag(help: str, *flags: str) -> Any:
    return typer.Option(*flags, help=help, show_default=False)


def argument(metavar: str, help: str) -> Any:
    return typer.Argument(metavar=metavar, help=help, show_default=False)


def keyword(name: str, annotation: object, default: object = None) -> Parameter:
    return Parameter(name, Parameter.KEYWORD_ONLY, default=default, annotation=annotation)


def set_parameters(function: Callable[..., Any], parameters: list[Parameter]) -> None:
    """Typer reads a command's options from its signature, so that is where shared ones are added."""
    function.__signature__ = Signature(parameters)  # type: ignore[attr-defined]
    function.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}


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
AllowEviction = Annotated[bool, flag("Accept a Redis that may evict jobs when full.", "--allow-eviction")]
Json = Annotated[bool, flag("Print JSON.", "--json")]
Yes = Annotated[bool, flag("Do not ask before removing many jobs.", "--yes", "-y")]
Until = Annotated[str | None, option("WHEN", "Resume at a time (2030-01-31T18:00Z) or after 2h.", "--until")]
Hold = Annotated[bool, flag("On resume, run once each job that was due meanwhile.", "--hold")]
Name = Annotated[str, argument("NAME", "Its name.")]

_METAVARS = {
    **dict.fromkeys(("every", "delay", "jitter", "timeout", "backoff", "grace"), "DURATION"),
    **dict.fromkeys(("at", "start", "end"), "TIME"),
    **dict.fromkeys(("max_runs", "retries", "history", "concurrency"), "N"),
    **dict.fromkeys(("handler", "group", "host"), "NAME"),
    **dict.fromkeys(("webhook", "notify"), "URL|JSON"),
    **dict.fromkeys(("args", "kwargs"), "JSON"),
    "cron": "EXPR",
    "solar": "EVENT,LAT,LON",
    "timezone": "ZONE",
    "overlap": "skip|queue|allow",
    "misfire": "once|all|skip",
}
_SWITCHES = {"manual": "--manual", "recover": "--recover/--no-recover", "enabled": "--enabled/--disabled"}
_SWITCH_HELP = {"manual": "Only when triggered.", "enabled": "Disabling it pauses its jobs."}
_WEBHOOK_PARTS = (
    keyword("method", Annotated[str | None, option("METHOD", "The webhook's. Default: POST.", "--method")]),
    keyword("headers", Annotated[list[str] | None, option("'NAME: VALUE'", "Repeatable.", "--header")]),
    keyword("body", Annotated[str | None, option("TEXT", "The webhook's body, sent as it is.", "--body")]),
    keyword("secret", Annotated[str | None, option("whsec_...", "Signs the webhook.", "--secret")]),
)
_JSON_EXAMPLES = {"args": '["eu", 7]', "kwargs": '{"tenant": "acme"}'}


def with_fields(model: type[Model]) -> Callable[[F], F]:
    """Give a command that ends in `**options` an option for each field that it does not take itself."""

    def decorate(function: F) -> F:
        *own, _ = inspect.signature(function).parameters.values()
        names = [name for name in model.model_fields if name not in [parameter.name for parameter in own]]
        names.sort(key=lambda name: name not in model.__annotations__)  # a job's schedule comes first
        added = [
            keyword(name, _annotation(name, model.model_fields[name].description or "")) for name in names
        ]
        if "webhook" in names:
            after = names.index("webhook") + 1
            added[after:after] = _WEBHOOK_PARTS
        set_parameters(function, [*own, *added])
        return function

    return decorate


def _annotation(name: str, help: str) -> object:
    if name in _SWITCHES:
        return Annotated[bool | None, flag(_SWITCH_HELP.get(name, help), _SWITCHES[name])]
    if name == "exclude":
        return Annotated[list[str] | None, option("DATES", help, "--exclude")]
    flags = ["--" + name.replace("_", "-"), *(["--tz"] if name == "timezone" else [])]
    return Annotated[str | None, option(_METAVARS.get(name, "TEXT"), help, *flags)]


def read_fields(options: dict[str, Any], stored_webhook: Webhook | None = None) -> dict[str, Any]:
    """The options that were given, as input for a model. Without --webhook, its parts edit the stored one."""
    fields = {name: value for name, value in options.items() if value is not None and value != []}
    for name in ("args", "kwargs", "webhook", "notify", "solar"):
        if name in fields and (name in _JSON_EXAMPLES or fields[name].lstrip().startswith("{")):
            fields[name] = _decoded(name, fields[name])
    if isinstance(solar := fields.get("solar"), str):
        fields["solar"] = _solar(solar)
    if "exclude" in fields:
        fields["exclude"] = split_commas(fields["exclude"])

    parts = {part.name: fields.pop(part.name) for part in _WEBHOOK_PARTS if part.name in fields}
    if parts:
        webhook = fields.get("webhook") or (stored_webhook and stored_webhook.to_dict())
        if not webhook:
            raise InvalidInput(
                "--method, --header, --body and --secret describe a webhook; add --webhook URL"
            )
        if "headers" in parts:
            parts["headers"] = _headers(parts["headers"])
        if "secret" in parts:
            parts["secret"] = split_commas([parts["secret"]]) or [""]  # an empty one is refused, not dropped
        fields["webhook"] = ({"url": webhook} if isinstance(webhook, str) else webhook) | parts
    return fields


def _decoded(name: str, text: str) -> Any:
    try:
        return json.loads(text)
    except (ValueError, RecursionError) as error:
        example = f"; write it like --{name} '{_JSON_EXAMPLES[name]}'" if name in _JSON_EXAMPLES else ""
        raise InvalidInput.at(name, f"is not valid JSON ({error}){example}") from None


def _solar(text: str) -> dict[str, str]:
    parts = text.replace(",", " ").split()
    if len(parts) != 3:
        raise InvalidInput.at("solar", "takes an event, a latitude and a longitude: sunrise,52.52,13.4")
    return dict(zip(("event", "latitude", "longitude"), parts, strict=True))


def _headers(lines: list[str]) -> dict[str, str]:
    headers = {name.strip(): value for name, colon, value in (line.partition(":") for line in lines) if colon}
    if len(headers) != len(lines):
        raise InvalidInput.at("--header", "write each as 'Name: value', and each name once")
    return headers
