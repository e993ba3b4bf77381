"""A command, as a node's own files define it. Unlike the other models, it is never stored."""

from collections.abc import Mapping, Sequence
from typing import Any

from keyspace_cron.model.base import FieldType, FrozenDict, FrozenList, Model, option
from keyspace_cron.model.fields import NAME, Loose, text, whole_number
from keyspace_cron.text import safe_repr

MAX_STDIN_BYTES = 4096  # Every pipe holds this much, so the node never waits for a command to read.


def _read_text(value: object) -> str:
    if "\0" in (checked := text(value)):
        raise ValueError("has a NUL character, which no program can be given; remove it")
    return checked


def _read_word(value: object) -> str:
    """An argument or a variable's value, which people write without quotes if it is a number."""
    if isinstance(value, bool | float):
        raise ValueError(f"{safe_repr(value)} must be text; put it in quotes")
    return str(value) if isinstance(value, int) else _read_text(value)


def _read_run(value: object) -> str | list[str]:
    if not isinstance(value, str | list | tuple):
        raise ValueError('must be text for the shell, or a list such as ["/opt/bin/backup", "--full"]')
    run = _read_text(value) if isinstance(value, str) else FrozenList(map(_read_word, value))
    if not (run if isinstance(run, str) else "".join(run[:1])).strip():
        raise ValueError("is empty; name a program to run")
    return run


def _read_env(value: object) -> dict[str, str] | None:
    if not isinstance(value, Mapping):
        raise ValueError('must be a table of names and values, such as { PGHOST = "localhost" }')
    for name in value:
        if not _read_text(name) or "=" in name:
            raise ValueError('a variable\'s name is empty or has "="; write NAME = "value"')
    return FrozenDict((name, _read_word(item)) for name, item in value.items()) or None


def _read_stdin(value: object) -> str | None:
    if len(text(value).encode()) > MAX_STDIN_BYTES:
        raise ValueError("is over the limit of 4 KiB; put it in a file, and redirect that with <")
    return text(value) or None


def _field(read: Any, *json_types: str) -> FieldType:
    return FieldType(read, lambda: {"type": list(json_types)})


_PATH = _field(lambda value: _read_text(value) or None, "string")


class Command(Model):
    """A program to run, and what it starts with."""

    run: Loose[str | Sequence[str], str | list[str]] = option(
        _field(_read_run, "string", "array"), "Text for the shell, or a program and its arguments.", ...
    )
    env: Loose[Mapping[str, str] | None, dict[str, str]] = option(
        _field(_read_env, "object"), "Variables to add to those that it inherits.", {}
    )
    cwd: str | None = option(_PATH, "The folder to start in.", default_words="the node's")
    shell: str = option(_PATH, "The program that is given text, after -c.", "/bin/sh")
    stdin: str | None = option(_field(_read_stdin, "string"), "Text for it to read.")
    user: str | None = option(NAME, "The user to run as.", default_words="the node's")
    concurrency: int = option(whole_number(1, 1_000_000), "The most runs at once on one node.", 100)
