"""The options and arguments that commands share, and those that are made from a model's fields."""

import inspect
import json
from collections.abc import Callable
from inspect import Parameter, Signature
from typing import Annotated, Any, TypeVar

import typer

from keyspace_cron.errors import InvalidInput
from keyspace_cron.model.base import About, Model
from keyspace_cron.present.documents import read_headers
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

# A field's option is named after it, and a switch also has a `--no-` form. These are the exceptions.
_SPELLINGS = {"timezone": ["--timezone", "--tz"], "manual": ["--manual"], "enabled": ["--enabled/--disabled"]}
_WEBHOOK_PARTS = (
    keyword("method", Annotated[str | None, option("METHOD", "The webhook's. Default: POST.", "--method")]),
    keyword("headers", Annotated[list[str] | None, option("'NAME: VALUE'", "Repeatable.", "--header")]),
    keyword("body", Annotated[str | None, option("TEXT", "The webhook's body, sent as it is.", "--body")]),
    keyword("secret", Annotated[str | None, option("whsec_...", "Signs the webhook.", "--secret")]),
)


def with_fields(model: type[Model]) -> Callable[[F], F]:
    """Give a command that ends in `**options` an option for each field that it does not take itself."""

    def decorate(function: F) -> F:
        *own, _ = inspect.signature(function).parameters.values()
        names = [name for name in model.model_fields if name not in [parameter.name for parameter in own]]
        names.sort(key=lambda name: name not in model.__annotations__)  # A job's schedule comes first.
        added = [keyword(name, _field_option(name, model.about(name))) for name in names]
        if "webhook" in names:
            after = names.index("webhook") + 1
            added[after:after] = _WEBHOOK_PARTS
        set_parameters(function, [*own, *added])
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
    if parts:
        webhook = fields.get("webhook") or (stored_webhook and stored_webhook.to_dict())
        if not webhook:
            raise InvalidInput(
                "--method, --header, --body and --secret describe a webhook; add --webhook URL"
            )
        if "headers" in parts:
            parts["headers"] = read_headers(parts["headers"])
            if parts["headers"] is None:
                raise InvalidInput.at("--header", "write each as 'Name: value', and each name once")
        if "secret" in parts:
            parts["secret"] = split_commas([parts["secret"]]) or [""]  # An empty one is refused, not dropped.
        fields["webhook"] = ({"url": webhook} if isinstance(webhook, str) else webhook) | parts
    return fields


def _read_field(name: str, about: About, value: Any) -> Any:
    if about.shape == "list":
        return split_commas(value)
    if about.shape == "json" or (about.shape == "object" and value.lstrip().startswith("{")):
        try:
            return json.loads(value)
        except (ValueError, RecursionError) as error:
            example = f"; write it like --{name} '{about.example}'" if about.shape == "json" else ""
            raise InvalidInput.at(name, f"is not valid JSON ({error}){example}") from None
    if name == "solar":
        parts = value.replace(",", " ").split()
        if len(parts) != 3:
            raise InvalidInput.at(name, f"takes an event, a latitude and a longitude: {about.example}")
        return dict(zip(("event", "latitude", "longitude"), parts, strict=True))
    return value
