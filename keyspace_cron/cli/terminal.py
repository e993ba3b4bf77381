"""Writing to a terminal or a pipe. Users' text passes through `safe`, so it cannot steer a terminal."""

import os
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import orjson
import typer

from keyspace_cron.errors import InvalidInput

MANY_JOBS = 10  # removing more than this needs consent
_CODES = {"bold": 1, "dim": 2, "red": 31, "green": 32, "yellow": 33, "cyan": 36}
COLOURS = {
    **dict.fromkeys(("succeeded", "created", "live", "ok"), "green"),
    **dict.fromkeys(("failed", "timed_out", "lost", "overdue", "broken", "failing", "error", "dead"), "red"),
    **dict.fromkeys(("paused", "disabled", "skipped", "missed", "cancelled", "warning"), "yellow"),
    **dict.fromkeys(("running", "waiting", "draining"), "cyan"),
    **dict.fromkeys(("finished", "retired"), "dim"),
}


def safe(text: str) -> str:
    """One line, with control characters spelt out."""
    if text.isprintable():
        return text
    return "".join(char if char.isprintable() else repr(char)[1:-1] for char in text)


def wants_colour() -> bool:
    return sys.stdout.isatty() and not os.environ.get("NO_COLOR") and os.environ.get("TERM") != "dumb"


def paint(text: str, style: str | None) -> str:
    return f"\x1b[{_CODES[style]}m{text}\x1b[0m" if style and wants_colour() else text


def say(text: str = "", style: str | None = None) -> None:
    print(paint(safe(text), style))


def answer(as_json: bool, data: object, text: str) -> None:
    """Report what a command did, to a program or a person."""
    if as_json:
        print_json(data)
    else:
        say(text)


def note(text: str) -> None:
    """A remark for people, kept out of the data on stdout."""
    print(safe(text), file=sys.stderr)


def complain(message: str) -> None:
    for line in message.split("\n"):
        note(line if line.startswith(" ") else f"error: {line}")


def print_json(value: object) -> None:
    print(json_text(value, indent=sys.stdout.isatty()))


def json_text(value: object, *, indent: bool = False) -> str:
    text = orjson.dumps(value, option=orjson.OPT_UTC_Z | (orjson.OPT_INDENT_2 if indent else 0)).decode()
    # JSON lets the 8-bit control characters through, and some terminals obey them.
    return text if text.isascii() else text.translate({code: f"\\u{code:04x}" for code in range(128, 160)})


def confirm(question: str, yes: bool) -> None:
    """Go on only with the user's consent. Where nobody can answer, refuse instead of waiting."""
    if yes:
        return
    if not sys.stdin or not sys.stdin.isatty():
        raise InvalidInput(f"{question} There is no terminal to ask on; add --yes to go ahead")
    typer.confirm(safe(question), abort=True, err=True)


@contextmanager
def progress_bar(label: str, total: int, *, wanted: bool = True) -> Iterator[Callable[[int], None]]:
    """Yields a function to tell of more steps done. Only long work on a terminal shows a bar."""
    if total < 2000 or not wanted or not sys.stderr.isatty():
        yield lambda _: None
        return
    from rich.console import Console
    from rich.progress import MofNCompleteColumn, Progress

    columns = (*Progress.get_default_columns(), MofNCompleteColumn())
    with Progress(*columns, console=Console(stderr=True), transient=True, redirect_stdout=False) as bar:
        task = bar.add_task(label, total=total)
        yield lambda steps: bar.advance(task, steps)
