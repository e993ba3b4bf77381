"""The tokens that a server accepts, and whom each one stands for."""

import asyncio
import logging
import os
import re
import time
from dataclasses import dataclass, field
from hashlib import sha256
from typing import Any

from keyspace_cron.declare.jobfile import parse_toml, read_text
from keyspace_cron.errors import InvalidInput, Problem
from keyspace_cron.model.fields import MAX_NAME
from keyspace_cron.targets.threads import in_thread
from keyspace_cron.text import safe_repr, squeeze

log = logging.getLogger("keyspace_cron")

MIN_NAMED_TOKEN = 16  # characters
REREAD_S = 1
_LONG_WORD = re.compile(rf"[^\s']{{{MIN_NAMED_TOKEN},}}")
_MAKE_ONE = "make one with: openssl rand -hex 32"
_FORM = 'give each holder a table like [ann], with token = "..." and role = "admin" or "reader"'


@dataclass(frozen=True, slots=True)
class Viewer:
    """Someone who may use the API and the dashboard. The audit puts their changes down to `name`."""

    name: str
    can_write: bool = field(default=False, kw_only=True)


Holders = dict[bytes, Viewer]  # By the digest of each one's token, so a look-up's time tells nothing of it.


class Tokens:
    """A token that may do everything, one that may only read, and a file of named ones."""

    def __init__(
        self,
        token: str | None,
        read_token: str | None = None,
        file: str | os.PathLike[str] | None = None,
        *,
        name: str = "main token",
    ) -> None:
        """`token` may be None if there is a file. `name` is what the audit calls its holder."""
        self._given: Holders = {}
        if token is not None or file is None:
            self._given[_checked_digest("token", token)] = Viewer(name, can_write=True)
        if read_token is not None:
            if (key := _checked_digest("read_token", read_token)) in self._given:
                raise InvalidInput.at("read_token", "is the same as the token; choose another")
            self._given[key] = Viewer("read token")
        self._holders = self._given if file is None else _with_file(self._given, os.fspath(file))
        # A pipe can be read only once, and a handler may change the working folder.
        self._path = os.path.abspath(file) if file is not None and os.path.isfile(file) else None
        self._read_s, self._reading, self._complaint = time.monotonic(), asyncio.Lock(), ""

    async def holders(self) -> Holders:
        """Those who hold a token now. The file is read again, so taking a token away needs no restart."""
        if self._path:
            async with self._reading:
                if time.monotonic() - self._read_s >= REREAD_S:
                    await in_thread(self._reread, self._path)
        return self._holders

    def _reread(self, path: str) -> None:
        try:
            self._holders, self._complaint = _with_file(self._given, path, may_be_empty=True), ""
        except InvalidInput as error:
            if str(error) != self._complaint:
                log.error("the tokens stay as they were until their file is mended: %s", error)
            self._complaint = str(error)
        self._read_s = time.monotonic()


def digest(token: str) -> bytes:
    # HTTP drops the spaces around a header's value, and a token from a file often ends in a line break.
    return sha256(token.strip().encode(errors="surrogatepass")).digest()


def _checked_digest(place: str, token: object) -> bytes:
    if not isinstance(token, str) or not token.strip() or not token.strip().isprintable():
        raise InvalidInput.at(place, f"must be one line of text; {_MAKE_ONE}")
    return digest(token)


def _with_file(given: Holders, path: str, *, may_be_empty: bool = False) -> Holders:
    """The given holders and those of a file. In a file that is wrong, a token may be in any place."""
    # The variable may have been set to the file's contents by mistake.
    where = path if os.path.exists(path) or path.endswith(".toml") else "the token file"
    try:
        entries = parse_toml(read_text(path))
    except InvalidInput as error:
        fix = _FORM if os.path.exists(path) else "give the path of a TOML file"
        cause = _LONG_WORD.sub("***", str(error))  # The parser quotes a key that stands twice.
        raise InvalidInput.at(where, f"{cause}; {fix}") from None
    if not entries and not may_be_empty:
        raise InvalidInput.at(where, f"has no tokens; {_FORM}")

    holders, problems = dict(given), list[Problem]()
    for number, (name, entry) in enumerate(entries.items(), 1):
        try:
            key, viewer = _read_entry(name, entry)
            if key in holders:
                other = safe_repr(holders[key].name)
                raise InvalidInput(f"has the same token as {other}, and needs its own; {_MAKE_ONE}")
            holders[key] = viewer
        except InvalidInput as error:
            place = safe_repr(name) if _is_no_token(name, entry) else f"entry {number}"
            problems.append(Problem(f"{where}: {place}", str(error)))
    if problems:
        raise InvalidInput(problems)
    return holders


def _is_no_token(name: str, entry: object) -> bool:
    """Whether a name is safe to print: it is too short to be a token, or its table has another."""
    if not isinstance(entry, dict) or (token := _text_at(entry, "token")) == name.strip():
        return False
    return len(name) < MIN_NAMED_TOKEN or (len(token) >= MIN_NAMED_TOKEN and token not in name)


def _text_at(entry: dict[str, Any], key: str) -> str:
    """Any other value counts as empty, since `str` fails on a huge integer or a deep table."""
    return value.strip() if isinstance(value := entry.get(key), str) else ""


def _read_entry(name: str, entry: object) -> tuple[bytes, Viewer]:
    if not isinstance(entry, dict):
        raise InvalidInput(f"is not a table; {_FORM}")
    for unknown in sorted(entry.keys() - {"token", "role"}):
        if isinstance(entry[unknown], dict):
            raise InvalidInput('holds a table; if the name has a dot, quote it: ["ann@example.com"]')
        shown = f" {safe_repr(unknown)}" if len(unknown) < MIN_NAMED_TOKEN else ""
        raise InvalidInput(f"has an unknown key{shown}; the keys are token and role")
    if "token" not in entry:
        raise InvalidInput(f"has no token; {_MAKE_ONE}")
    key, token = _checked_digest("token", entry["token"]), entry["token"].strip()
    if "${" in token:
        raise InvalidInput("token: variables are not filled in here; write the token itself")
    if len(token) < MIN_NAMED_TOKEN:
        raise InvalidInput(f"token: is too short, at under {MIN_NAMED_TOKEN} characters; {_MAKE_ONE}")
    if (role := _text_at(entry, "role").lower()) not in ("admin", "reader"):
        cause = "has an unknown role" if "role" in entry else "has no role"
        raise InvalidInput(f'{cause}; write role = "admin" or role = "reader"')
    if token in name:
        raise InvalidInput("has its token in its name, which the audit shows; name it after its holder")
    if not 0 < len(name := squeeze(name)) <= MAX_NAME or not name.isprintable():
        raise InvalidInput(f"needs a name of 1 to {MAX_NAME} printable characters")
    return key, Viewer(name, can_write=role == "admin")
