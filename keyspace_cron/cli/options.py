"""Options that several commands take."""

from collections.abc import Callable
from inspect import Parameter, Signature
from typing import Annotated, Any

import typer


def command_set(help: str | None = None) -> typer.Typer:
    return typer.Typer(help=help, rich_markup_mode=None, add_completion=False, no_args_is_help=bool(help))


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
JobId = Annotated[str, argument("ID", "The job's id.")]
Until = Annotated[str | None, option("WHEN", "Resume at a time (2030-01-31T18:00Z) or after 2h.", "--until")]
Hold = Annotated[bool, flag("On resume, run once each job that was due meanwhile.", "--hold")]
InGroup = Annotated[str | None, option("NAME", "Only the jobs of this group.", "--group")]
OnHost = Annotated[str | None, option("NAME", "Only the jobs aimed at this host.", "--host")]
InState = Annotated[str | None, option("STATE", "Such as failing, paused, running or finished.", "--state")]
Search = Annotated[str | None, option("TEXT", "Only the jobs with this in their id.", "--search", "-q")]
