"""Assembles each script from the constants in records.py, the shared `lua/lib/` and its own file."""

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


def _read(name: str) -> str:
    return (_FOLDER / f"{name}.lua").read_text(encoding="utf-8")


def _in_lua(value: object) -> str:
    if isinstance(value, tuple):
        return "{" + ", ".join(map(repr, value)) + "}"
    return repr(value.lua if isinstance(value, records.Layout) else value)


@cache
def _prelude() -> str:
    constants = (
        f"local {name} = {_in_lua(value)}\n" for name, value in vars(records).items() if name.isupper()
    )
    return "".join(constants) + "".join(_read(f"lib/{name}") for name in _LIBRARY)


@cache
def script(name: str) -> Script:
    source = f"{_prelude()}local function main()\n{_read(name)}end\n{_read('lib/reply')}".encode()
    return Script.of(source)
