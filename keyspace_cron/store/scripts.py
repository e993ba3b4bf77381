"""Assembles each script from the constants in records.py, the shared `lua/lib/` and its own file."""

import re
from functools import cache
from hashlib import sha1
from pathlib import Path
from typing import NamedTuple

from keyspace_cron.store import records

_FOLDER = Path(__file__).with_name("lua")
_LIBRARY = ("base", "writes", "gates", "jobs", "history", "runs", "endings", "plans", "nodes")


class Script(NamedTuple):
    source: bytes
    sha: bytes

    @classmethod
    def of(cls, source: bytes) -> "Script":
        return cls(source, sha1(source, usedforsecurity=False).hexdigest().encode())


def _in_lua(value: object) -> str:
    if isinstance(value, tuple):
        return "{" + ", ".join(map(repr, value)) + "}"
    return repr(value.lua if isinstance(value, records.Layout) else value)


_CONSTANTS = {name: _in_lua(value) for name, value in vars(records).items() if name.isupper()}


@cache
def _read(name: str) -> str:
    """Constants are written in place, where they cost nothing each time that the script is called."""
    source = (_FOLDER / f"{name}.lua").read_text(encoding="utf-8")
    return re.sub(r"[A-Z]\w+", lambda word: _CONSTANTS.get(word[0], word[0]), source)


@cache
def script(name: str) -> Script:
    library = "".join(_read(f"lib/{part}") for part in _LIBRARY)
    return Script.of(f"{library}local function main()\n{_read(name)}end\n{_read('lib/reply')}".encode())
