"""Reads a crontab, as Debian's cron does, into commands and the jobs that run them.

A command or a variable's value may hold a password. So a job takes only its program's name and a digest from
its line, and a message says where a mistake is without quoting it.
"""

import os
import pwd
import re
import shutil
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from datetime import datetime
from functools import cache
from hashlib import sha256
from typing import NamedTuple

import tzlocal

from keyspace_cron.declare.commands import command_job
from keyspace_cron.declare.defaults import Defaults
from keyspace_cron.declare.jobfile import read_text
from keyspace_cron.errors import InvalidInput, Problem
from keyspace_cron.model.base import MAX_PROBLEMS
from keyspace_cron.model.fields import read_name
from keyspace_cron.model.job import Job
from keyspace_cron.targets.function.spec import Handler
from keyspace_cron.timing.cron.debian import FIELDS, from_debian, is_sixth_field
from keyspace_cron.timing.zones import DAY_S, canonical_zone, load_zone

MAX_LINE_BYTES = 128 * 1024 - 1  # Linux starts no program with a longer argument or variable.

_UNLIKE_CRON = (
    "unlike cron, a line is skipped while its last run is active, and missed fires make one late run"
)
_ID_COMMENT = re.compile(r"#\s*id\s*:(.*)", re.IGNORECASE)
_COMMENTED_OUT_JOB = re.compile(r"[#\s]+(?:@\w+\s|(?:[*0-9]\S*\s+){3})")
_ASSIGNMENT = re.compile(r"""(["']?)([A-Za-z_][\w.-]*)\1\s*=(.*)""")
# Pasted text brings dashes, stars and characters with no width, which look right on the screen.
_LOOKALIKE = re.compile(r"[^\w -~]")
_USER = re.compile(r"[\w.-]{1,32}", re.ASCII)  # Any other word may hold a password.
_UP_TO_PERCENT = re.compile(r"(?:\\.?|[^\\%])*+")
# A word of the shell whose end is certain. One with a substitution in it may go on past a blank.
_WORD = r"""(?:\$\{\w+\}|\\.|'[^'\\]*'|"(?:\$\{\w+\}|[^"\\`({\[])*+"|[^ \t'"\\`;&|<>(){}\[])++"""
_PROGRAM = re.compile(
    rf"""(?:
        (?: cd[ \t]+{_WORD}[ \t]*(?:&&|;)
          | (?:/usr/bin/)?env(?:[ \t]+-i)?[ \t]
          | (?:export[ \t]+)?\w+=(?:{_WORD})?(?:[ \t]*(?:&&|;)|[ \t])
          | [({{]
        )[ \t]*
    )*+({_WORD})(?![^ \t;&|<>)])""",
    re.VERBOSE,
)


class Entry(NamedTuple):
    """What a line with a command declares."""

    place: str
    handler: Handler
    job: Job


class CrontabReader:
    """One reads all of a node's crontabs, so that a command that is in two of them gets two ids."""

    def __init__(self, defaults: Defaults, notes: list[str]) -> None:
        self._default_zone: str | None = None  # known once a line has needed it
        self._defaults = defaults
        self._notes = notes
        notes.append(_UNLIKE_CRON)
        # Looking a user up may ask a server, so it is not done for each line.
        self._account, self._is_only_a_user = cache(_account), cache(_is_only_a_user)
        self._repeats = Counter[str]()
        self._place = ""
        self._variables: dict[str, str] = {}
        self._zone: str | None = None
        self._id: str | None = None

    def read(self, path: str, *, system: bool) -> list[Entry]:
        """Read and check a whole file. Raises InvalidInput, with the line of each problem."""
        self._variables, self._zone, self._id = {}, None, None
        entries, problems, previous = [], [], ""
        for number, line in enumerate(_lines_of(path), 1):
            self._place = f"{path}, line {number}"
            try:
                if entry := self._read_line(line, system):
                    entries.append(entry)
            except ValueError as error:
                is_continued = previous.endswith("\\") and not previous.startswith("#")
                cause = "a \\ does not continue the line above; join the two" if is_continued else str(error)
                problems.append(Problem(self._place, cause))
                if len(problems) == MAX_PROBLEMS:
                    break
            previous = line
        if problems:
            raise InvalidInput(problems)
        if not entries:
            self._notes.append(f"{path}: no line has a command")
        return entries

    def _note(self, text: str) -> None:
        self._notes.append(f"{self._place}: {text}")

    def _read_line(self, line: str, system: bool) -> Entry | None:
        if line.startswith("#"):
            self._read_comment(line)
        elif re.search("[\udc80-\udcff]", line):
            raise ValueError("is not UTF-8; save the file as UTF-8")
        elif len(line.encode()) > MAX_LINE_BYTES:
            raise ValueError("is too long, at 128 KiB or more; move its text into a script")
        elif found := _ASSIGNMENT.fullmatch(line):
            self._assign(found[2], _unquoted(found[3].strip()))
        elif re.match(r"export\s", line):
            raise ValueError("a crontab has no `export`; write NAME=value")
        elif re.match(r"-[0-9*@]", line):
            raise ValueError("a leading - turns off cronie's log, and means nothing here; remove it")
        elif line:
            return self._read_entry(line, system)
        return None

    def _read_comment(self, line: str) -> None:
        if found := _ID_COMMENT.fullmatch(line):
            try:
                self._id = read_name(found[1])
            except ValueError as error:
                raise ValueError(f"the id {error}") from None
        elif _COMMENTED_OUT_JOB.match(line):
            self._id = None  # It was this job's, and must not pass to the next one.

    def _assign(self, name: str, value: str) -> None:
        self._variables[name] = value
        if name == "CRON_TZ":
            if not re.fullmatch(r"[\w/+-]*", value.strip()):
                raise ValueError("CRON_TZ takes a zone and nothing else; write it like CRON_TZ=Europe/Berlin")
            self._zone = canonical_zone(value) if value.strip() else None
        elif name == "TZ" and "CRON_TZ" not in self._variables:
            self._note("TZ reaches the commands, but does not move their schedules; CRON_TZ does that")
        elif name == "MAILTO" and value and not self._defaults.notify:
            self._note("no mail is sent; to hear of failures, give --default-notify URL")

    def _read_entry(self, line: str, system: bool) -> Entry:
        id, self._id = self._id, None
        count = 1 if line.startswith("@") else len(FIELDS)
        words = line.split(maxsplit=count)
        if odd := _LOOKALIKE.search("".join(words[:count])):
            raise ValueError(f"has the character U+{ord(odd[0]):04X} in its schedule; retype or remove it")
        cron, text = from_debian(words[:count]), "".join(words[count:])
        name, text = _split_word(text) if system else ("", text)
        command, stdin = _split_stdin(text)
        first_word = name or _split_word(text)[0]
        if is_sixth_field(first_word) and count == len(FIELDS):
            raise ValueError("has a sixth field; a crontab has five, so use a job file for seconds or years")
        if not command.strip():
            raise ValueError(f"has no command; write {'a user and then ' * system}one after the schedule")
        if command.startswith("-"):
            raise ValueError("the command starts with an option, such as cronie's -n; remove it")
        home, login = self._account(name)
        # This is what cron sets. The rest comes from the node, PATH included, as a container needs.
        env = {"SHELL": "/bin/sh", "HOME": home} | self._variables | ({"LOGNAME": login} if login else {})
        # A named line counts as a repeat too, so that naming it leaves the ids of the others alone.
        generated = self._new_id(_program(command), f"{name}\n{text.rstrip()}")
        id = id or generated
        if cron is None:
            self._note(f"its date never comes, so {id} runs only when it is triggered")
        if not system and self._is_only_a_user(first_word, env.get("PATH")):
            fix = "if the file has a user column, give it to --system-crontab"
            self._note(f"{first_word!r} is a user, and no program; {fix}")
        if stdin:
            self._note("the text after % is the command's input; for a plain %, write \\%")
        if not (has_home := os.access(os.path.join(env["HOME"], "."), os.X_OK)):
            self._note("its HOME is no folder that can be entered, so it runs in the node's folder")
        how = {"run": command, "stdin": stdin, "env": env, "shell": env["SHELL"], "user": name or None}
        how["cwd"] = env["HOME"] if has_home else None
        when = {"cron": cron, "manual": not cron, "timezone": self._zone or self._find_default_zone()}
        return Entry(self._place, *command_job(id, how, when, self._place))

    def _new_id(self, program: str, user_and_command: str) -> str:
        """Jobs keep their history under this, so a release must never change it."""
        id = f"{program}-{sha256(user_and_command.encode()).hexdigest()[:6]}"
        self._repeats[id] += 1
        return id if self._repeats[id] == 1 else f"{id}-{self._repeats[id]}"

    def _find_default_zone(self) -> str:
        if not self._default_zone:
            self._default_zone = self._defaults.zone_in_use = self._defaults.timezone or _machine_zone()
            whose = "the default zone" if self._defaults.timezone else "this machine's zone"
            self._notes.append(f"crontab lines with no CRON_TZ are in {self._default_zone}, {whose}")
        return self._default_zone


def _lines_of(path: str) -> Iterator[str]:
    try:
        text = read_text(path, errors="surrogateescape")  # A comment may be in any encoding.
    except InvalidInput as error:
        raise InvalidInput(error.within(path)) from None
    if "\0" in text:
        raise InvalidInput.at(path, "has NUL bytes, as UTF-16 does; save the file as UTF-8")
    # Files that were joined with `cat` have a byte-order mark at the start of a later line.
    return (line.removeprefix("\ufeff").lstrip() for line in re.split(r"\r\n?|\n", text))


def _unquoted(value: str) -> str:
    if not value.startswith(("'", '"')):
        return value
    inner, closing, rest = value[1:].partition(value[0])
    if not closing:
        raise ValueError("the value's quote is not closed; close it on the same line")
    if rest:
        raise ValueError("text follows the value's closing quote; remove it, or give it a line of its own")
    return inner


def _split_word(text: str) -> tuple[str, str]:
    word, rest, *_ = *text.split(maxsplit=1), "", ""
    return word, rest


def _split_stdin(text: str) -> tuple[str, str]:
    """The first bare % ends the command, and each later one ends a line of its input."""
    end = next(_UP_TO_PERCENT.finditer(text)).end()
    command = re.sub(r"\\([\\%])", r"\1", text[:end])
    stdin = re.sub(r"\\.|%", lambda found: {"%": "\n", "\\%": "%"}.get(found[0], found[0]), text[end + 1 :])
    return command, stdin.removesuffix("\n") + "\n" if stdin else ""


def _program(command: str) -> str:
    """The name of the program that a command starts with, or "command" if there is any doubt."""
    found = _PROGRAM.match(command)
    name = found[1].strip("'\"").rpartition("/")[2] if found and "=" not in found[1] else ""
    return name if re.fullmatch(r"\w[\w.+-]{0,59}", name) else "command"


def _is_only_a_user(word: str, path: str | None) -> bool:
    """Some users have the name of a program, such as `mail` and `sync`."""
    if not _USER.fullmatch(word):
        return False
    try:
        pwd.getpwnam(word)
    except KeyError:
        return False
    return not shutil.which(word, path=path)


def _account(user: str) -> tuple[str, str]:
    """The home and the name of a user, or with no user, those of this process."""
    if not user:
        with suppress(KeyError):  # A container may run under a number that has no name.
            user = pwd.getpwuid(os.geteuid()).pw_name
        return os.path.expanduser("~"), user
    try:
        return pwd.getpwnam(user).pw_dir, user
    except KeyError:
        # If the file has no user column, this is the start of the command.
        who = repr(user) if _USER.fullmatch(user) else "the word after the schedule"
        fix = "create the user, or if the file has no user column, give it to --crontab"
        raise ValueError(f"{who} is not a user of this machine; {fix}") from None


def _machine_zone() -> str:
    """The name of the zone that this machine's clock shows. Raises ValueError if it has none."""
    with suppress(LookupError, ValueError):
        zone = canonical_zone((tzlocal.get_localzone_name() or "UTC").replace("Etc/UTC", "UTC"))
        # The name can be wrong, as it is in a container that has its host's /etc/localtime mounted.
        seasons_s = [time.time() + days * DAY_S for days in (0, 182)]
        shown = [time.localtime(instant_s)[:5] for instant_s in seasons_s]
        if shown == [datetime.fromtimestamp(one, load_zone(zone)).timetuple()[:5] for one in seasons_s]:
            return zone
    raise ValueError("this machine's time zone has no name that fits its clock; give --default-timezone")
