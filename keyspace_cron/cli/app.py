"""Finds the command, loads only its module, and turns errors into messages and an exit status."""

import gc
import os
import re
import sys
from contextlib import suppress
from importlib import import_module
from typing import Annotated, Any

import typer
from typer.core import TyperCommand, TyperGroup, TyperOption

from keyspace_cron.cli.terminal import complain, say
from keyspace_cron.errors import InvalidInput, KeyspaceCronError
from keyspace_cron.text import nearest

# name: (module, what it does)
COMMANDS = {
    "run": ("running", "Run jobs."),
    "serve": ("running", "Serve the HTTP API and the dashboard, running no jobs."),
    "add": ("editing", "Store a job, or one for each of several hosts."),
    "list": ("reading", "List jobs."),
    "show": ("reading", "Show a job's settings, next fires and latest runs."),
    "runs": ("reading", "List a job's runs, or all active runs and recent failures."),
    "pause": ("control", "Pause a job."),
    "resume": ("control", "Resume a paused job."),
    "trigger": ("control", "Run a job now."),
    "skip": ("control", "Leave out a job's next fire."),
    "cancel-run": ("control", "Cancel a job's active runs."),
    "remove": ("editing", "Remove jobs."),
    "group": ("fleet", "List, set, pause, resume or remove groups."),
    "host": ("fleet", "List, set, pause, resume or remove hosts."),
    "node": ("fleet", "List, pause or resume nodes."),
    "apply": ("files", "Store a job file or an export."),
    "export": ("files", "Write out all groups, hosts and jobs."),
    "check": ("offline", "Check job files, without Redis."),
    "next": ("offline", "Explain a cron expression and list its next fires."),
    "status": ("health", "Show totals, nodes and what needs attention."),
    "doctor": ("health", "Check Redis and the nodes, and say how to fix what is wrong."),
}
_SYNONYMS = {"delete": "remove", "rm": "remove", "put": "add", "create": "add", "get": "show", "jobs": "list"}
_PREFIX = "KEYSPACE_CRON_"
_SHARED_OPTIONS = ("--redis", "--namespace", "--allow-eviction", "--json", "--yes")
# A node's KEYSPACE_CRON_CONCURRENCY must not end up in a group, nor a filter for `list` in `remove`.
_OWN_VARIABLES = ("add", "remove", "group set", "host set")


class _LazyCommands(TyperGroup):
    _only_listing = False

    def list_commands(self, ctx: Any) -> list[str]:
        self._only_listing = True  # for help or completion, which need no more than the summaries
        return list(COMMANDS)

    def get_command(self, ctx: Any, cmd_name: str) -> Any:
        if cmd_name not in COMMANDS:
            if ctx.resilient_parsing:  # completion
                return None
            guess = nearest(_SYNONYMS.get(cmd_name, cmd_name), COMMANDS)
            ctx.fail(f"No such command {cmd_name!r}." + (f" Did you mean {guess!r}?" if guess else ""))
        module, summary = COMMANDS[cmd_name]
        if self._only_listing:
            return TyperCommand(cmd_name, short_help=summary)
        commands: typer.Typer = import_module(f"keyspace_cron.cli.{module}").commands
        if not gc.isenabled():
            gc.freeze()
            gc.enable()
        command = typer.main.get_group(commands).commands[cmd_name]
        _name_variables(command, cmd_name)
        return command


def _name_variables(command: Any, path: str) -> None:
    for option in command.params:
        if isinstance(option, TyperOption) and not option.envvar:
            flag = option.opts[0]
            scope = f"{path}_" if path in _OWN_VARIABLES and flag not in _SHARED_OPTIONS else ""
            option.envvar = _PREFIX + re.sub("[ -]", "_", scope + flag.removeprefix("--")).upper()
        option.show_envvar = False
    for name, inner in getattr(command, "commands", {}).items():
        _name_variables(inner, f"{path} {name}")


def _show_version(wanted: bool) -> None:
    if wanted:
        from importlib.metadata import version

        say(f"keyspace-cron {version('keyspace-cron')}")
        raise typer.Exit


app = typer.Typer(rich_markup_mode=None, context_settings={"help_option_names": ["-h", "--help"]})


@app.callback(cls=_LazyCommands, no_args_is_help=True)
def _root(
    version: Annotated[
        bool, typer.Option("--version", callback=_show_version, is_eager=True, help="Show the version.")
    ] = False,
) -> None:
    """Cron for microservices, on the Redis they already run.

    Options follow the command. Each can also be set in the environment: --namespace is
    KEYSPACE_CRON_NAMESPACE.
    """


def execute(arguments: list[str]) -> int:
    """Run one command line. Returns 0 if done, 1 if it failed, and 2 for bad input."""
    try:
        status = typer.main.get_command(app).main(arguments, "keyspace-cron", standalone_mode=False)
        sys.stdout.flush()
    except typer.Abort:
        complain("cancelled; nothing was changed")
        return 1
    except typer.TyperException as error:
        return _explain_usage(error)
    except KeyspaceCronError as error:
        complain(str(error))
        return exit_status(error)
    except OSError as error:
        if not isinstance(error, BrokenPipeError):
            complain(f"{error.filename or 'the output'}: {error.strerror or error}")
        with suppress(OSError):  # or Python would try to flush it again as it exits
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 1
    return status or 0


def exit_status(error: KeyspaceCronError) -> int:
    return 2 if isinstance(error, InvalidInput) else 1


def _explain_usage(error: Any) -> int:
    message: str = error.format_message()
    if message.startswith("Usage:"):  # no arguments were given, and this is the help
        print(message, file=sys.stderr)
        return 2
    # The parser quotes stray arguments, and a misplaced URL or token is the likeliest of them.
    if message.startswith("Got unexpected extra argument"):
        message = "Too many arguments. Quote a value that has spaces or *, and put each after its option."
    message = re.sub(r"://\S+", "://...", message)
    context = getattr(error, "ctx", None)
    if context and not context.parent and message.startswith("No such option"):
        message += " (options follow the command)"
    complain(message)
    print(f"Try '{context.command_path if context else 'keyspace-cron'} --help'.", file=sys.stderr)
    return 2
