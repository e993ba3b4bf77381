"""Reading what people type, where the dashboard's forms and the command line's options take the same text."""

from collections.abc import Sequence


def read_headers(lines: Sequence[str]) -> dict[str, str] | None:
    """Headers from "Name: value" lines, or None if a line has no colon or repeats a name."""
    headers = {name.strip(): value for name, colon, value in (line.partition(":") for line in lines) if colon}
    return headers if len(headers) == len(lines) else None
