"""Tables and JSON arrays, printed as their rows arrive, so that memory stays flat."""

import shutil
import sys
from collections.abc import AsyncIterable, AsyncIterator, Callable, Iterable, Sequence
from typing import TypeVar

from keyspace_cron.cli.terminal import COLOURS, json_text, note, paint, safe, wants_colour
from keyspace_cron.present.documents import document

T = TypeVar("T")
Row = Sequence[str]

_MEASURED_ROWS = 250  # the widths come from the first rows; a longer cell further down shifts its own line
_COLOURED = ("STATE", "STATUS", "LAST RUN")
_PROSE = ("SCHEDULE", "DETAIL", "HANDLERS", "DESCRIPTION")  # may be cut to fit a terminal, unlike names
_MINOR = ("TARGET", "LATE", "NODE", "ATTEMPT")
_NARROWEST = 20


class Table:
    def __init__(self, headings: Row) -> None:
        self._headings = headings
        self._held: list[Row] = []
        self._widths: list[int] = []  # 0 hides a column
        self._last_limit = sys.maxsize
        self._coloured = {
            at for at, heading in enumerate(headings) if heading in _COLOURED and wants_colour()
        }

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
        widths = [max(map(_width, column)) for column in zip(self._headings, *self._held, strict=True)]
        self._widths = widths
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
        for at, (cell, width) in enumerate(zip(cells, self._widths, strict=True)):
            if not width:
                continue
            if at == len(cells) - 1 and len(cell) > self._last_limit:
                cell = cell[: self._last_limit - 1] + "\N{HORIZONTAL ELLIPSIS}"
            padding = " " * (width - _width(cell))
            if at in self._coloured:
                cell = paint(cell, COLOURS.get(cell.partition(" ")[0]))
            parts.append(cell + padding)
        return "  ".join(parts).rstrip()


def _width(text: str) -> int:
    if text.isascii():
        return len(text)
    from rich.cells import cell_len

    return cell_len(text)


def print_table(headings: Row, rows: Iterable[Row]) -> None:
    table = Table(headings)
    for row in rows:
        table.add(row)
    table.end()


def print_facts(facts: Iterable[tuple[str, str]]) -> None:
    """Names and their values, one a line."""
    for name, value in facts:
        print(paint(f"{name:<12}", "dim"), safe(value))


async def print_views(
    views: AsyncIterable[T] | Iterable[T],
    as_json: bool,
    headings: Row,
    row: Callable[[T], Row],
    if_empty: str,
) -> None:
    if as_json:
        opening = "[\n"
        async for view in _each(views):
            sys.stdout.write(opening + json_text(document(view)))
            opening = ",\n"
        print("\n]" if opening == ",\n" else "[]")
        return
    table = Table(headings)
    async for view in _each(views):
        table.add(row(view))
    table.end(if_empty)


async def _each(views: AsyncIterable[T] | Iterable[T]) -> AsyncIterator[T]:
    if isinstance(views, AsyncIterable):
        async for view in views:
            yield view
    else:
        for view in views:
            yield view
