"""Writing to a terminal or a pipe: lines, JSON, tables, questions and progress bars.

Users' text passes through `safe`, so that it cannot steer a terminal. Listings are printed as their rows
arrive, so that memory stays flat.
"""

import json
import os
import re
import shutil
import sys
from collections.abc import AsyncIterable, AsyncIterator, Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import TypeVar

import orjson
import typer

from keyspace_cron.errors import InvalidInput

T = TypeVar("T")
Row = Sequence[str]

MANY_JOBS = 10  # Removing more than this needs consent.
_CODES = {"bold": 1, "dim": 2, "red": 31, "green": 32, "yellow": 33, "cyan": 36}
COLOURS = {
    **dict.fromkeys(("succeeded", "created", "live", "ok"), "green"),
    **dict.fromkeys(("failed", "timed_out", "lost", "overdue", "broken", "failing", "error"), "red"),
    **dict.fromkeys(("paused", "disabled", "skipped", "missed", "cancelled", "warning"), "yellow"),
    **dict.fromkeys(("running", "awaiting", "waiting", "stopping"), "cyan"),
    **dict.fromkeys(("finished", "retired"), "dim"),
}
TONE_COLOURS = {"good": "green", "warn": "yellow", "bad": "red"}

_MEASURED_ROWS = 250  # Widths come from the first rows. A longer cell further down shifts its own line.
_COLOURED = ("STATE", "STATUS", "LAST RUN")
_PROSE = ("SCHEDULE", "DETAIL", "HANDLERS", "DESCRIPTION")  # Unlike names, these may be cut to fit.
# A narrow terminal hides these, in order.
_MINOR = ("TARGET", "LAST SUCCESS", "LATE", "NODE", "ATTEMPT", "TOOK")
_NARROWEST = 20


def safe(text: str) -> str:
    """One line, with control characters and those that the output's encoding lacks spelt out."""
    if not text.isascii():  # The stream would do the same, but only after a table has measured the text.
        text = text.encode(sys.stdout.encoding, "backslashreplace").decode(sys.stdout.encoding)
    if text.isprintable():
        return text
    return "".join(char if char.isprintable() else repr(char)[1:-1] for char in text)


def _wants_colour() -> bool:
    return sys.stdout.isatty() and not os.environ.get("NO_COLOR") and os.environ.get("TERM") != "dumb"


def paint(text: str, style: str | None) -> str:
    return f"\x1b[{_CODES[style]}m{text}\x1b[0m" if style and _wants_colour() else text


def say(text: str = "", style: str | None = None) -> None:
    print(paint(safe(text), style))


def print_lines(text: str, indent: str = "") -> None:
    """Text that keeps its line breaks, such as a run's output. Its tabs become spaces."""
    for line in re.split("\r?\n", text.rstrip("\r\n")):
        say(indent + line.expandtabs())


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
    """JSON in which each view and run has its usual document, with secrets masked."""
    options = orjson.OPT_UTC_Z | orjson.OPT_PASSTHROUGH_DATACLASS | (orjson.OPT_INDENT_2 if indent else 0)
    text = orjson.dumps(value, _document, options).decode()
    if text.isascii() and "\x7f" not in text:
        return text
    # JSON lets DEL and the 8-bit control characters through, and some terminals obey them. And its readers
    # expect UTF-8, so in any other encoding only ASCII is safe.
    unsafe = r"[\x7f-\x9f]+" if sys.stdout.encoding.lower() == "utf-8" else r"[^\x00-\x7e]+"
    return re.sub(unsafe, lambda found: json.dumps(found[0])[1:-1], text)


def _document(view: object) -> object:
    from keyspace_cron.present.documents import document  # The help must start without the models.

    return document(view)


def value_text(value: object) -> str:
    """A field's value as it would be typed after its option."""
    return value if isinstance(value, str) else json_text(value)


def confirm(question: str) -> None:
    """Go on only with the user's consent. Where nobody can answer, refuse instead of waiting."""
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


class _Table:
    """Holds its first rows back to measure the columns, and then prints each row as it is added.

    A cell beyond the headings is a remark, which is never cut. A terminal shows it under its row. In a pipe
    it ends the row's line, so that `grep` finds the two together.
    """

    def __init__(self, headings: Row) -> None:
        self._headings = headings
        self._held: list[Row] = []
        self._widths: list[int] = []  # A width of 0 hides its column.
        self._last_limit = sys.maxsize
        self._coloured = _COLOURED if _wants_colour() else ()
        self._before_remark = "\n  " if sys.stdout.isatty() else "  "

    def add(self, row: Row) -> None:
        cells = [safe(cell) for cell in row]
        if self._widths:
            print(self._line(cells))
            return
        self._held.append(cells)
        if len(self._held) == _MEASURED_ROWS:
            self._begin()

    def end(self, if_empty: str = "") -> None:
        if self._held:
            self._begin()
        elif if_empty and not self._widths:
            note(if_empty)

    def _begin(self) -> None:
        self._widths = [max(map(_width, column)) for column in zip(self._headings, *self._held, strict=False)]
        if sys.stdout.isatty() and self._headings[-1] in _PROSE:
            self._fit(shutil.get_terminal_size().columns)
        print(paint(self._line(self._headings), "bold"))
        print("\n".join(map(self._line, self._held)))
        self._held = []

    def _fit(self, columns: int) -> None:
        """Make room for the last column by hiding minor ones, then cut it to what is left."""
        widths = self._widths

        def room() -> int:
            return columns - sum(width + 2 for width in widths[:-1] if width)

        for heading in _MINOR:
            if heading in self._headings[1:] and room() < min(widths[-1], _NARROWEST):
                widths[self._headings.index(heading)] = 0
        self._last_limit = max(room(), _NARROWEST)

    def _line(self, cells: Row) -> str:
        parts = []
        for at, (cell, width) in enumerate(zip(cells, self._widths, strict=False)):
            if not width:
                continue
            if at == len(self._widths) - 1 and len(cell) > self._last_limit:
                cell = cell[: self._last_limit - 3] + "..."
            padding = " " * (width - _width(cell))
            if self._headings[at] in self._coloured:
                cell = paint(cell, COLOURS.get(cell.partition(" ")[0]))
            parts.append(cell + padding)
        return self._before_remark.join(
            ["  ".join(parts).rstrip(), *filter(None, cells[len(self._widths) :])]
        )


def _width(text: str) -> int:
    if text.isascii():
        return len(text)
    from rich.cells import cell_len

    return cell_len(text)


def print_table(headings: Row, rows: Iterable[Row]) -> None:
    table = _Table(headings)
    for row in rows:
        table.add(row)
    table.end()


def print_facts(facts: dict[str, str]) -> None:
    """Names and their values, one a line."""
    width = max(12, *map(len, facts))
    for name, value in facts.items():
        print(paint(name.ljust(width), "dim"), safe(value))


async def print_listing(
    views: AsyncIterable[T] | list[T], as_json: bool, headings: Row, row: Callable[[T], Row], if_empty: str
) -> None:
    """Print what the client reports as one JSON array, or as a table with a `row` for each."""
    if as_json:
        opening = "[\n"
        async for view in _each(views):
            sys.stdout.write(opening + json_text(view))
            opening = ",\n"
        print("\n]" if opening == ",\n" else "[]")
        return
    table = _Table(headings)
    async for view in _each(views):
        table.add(row(view))
    table.end(if_empty)


async def _each(views: AsyncIterable[T] | list[T]) -> AsyncIterator[T]:
    if isinstance(views, AsyncIterable):
        async for view in views:
            yield view
    else:
        for view in views:
            yield view
