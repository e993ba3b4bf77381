"""Starts a command: its arguments, environment, folder and user, and the plain reason if it cannot start."""

import errno
import os
import pwd
import re
import shutil
import subprocess
from contextlib import ExitStack
from functools import cached_property
from typing import Any

import orjson

from keyspace_cron.errors import InvalidInput
from keyspace_cron.model.command import Command
from keyspace_cron.model.fields import write_instant
from keyspace_cron.model.masks import secrets_in
from keyspace_cron.targets.base import CALLBACK_TOKEN, Fail, HandlerError, RunContext
from keyspace_cron.text import safe_repr

NO_ARGS = "a command takes no args; use kwargs, which it gets as CRON_ARG_<NAME>"
# The node's own settings hold Redis's password. The rest would pass for facts about the run.
_NOT_INHERITED = (b"KEYSPACE_CRON_", b"CRON_ARG_", b"CRON_CALLBACK_", b"CRON_HOST_ADDRESS", b"TRACEPARENT")
_FOR_ANY_USER = re.compile(rb"PATH|TZ|LANG|LANGUAGE|LC_[A-Z]+")
# These only look secret. They are what a shell or a login sets, or they say where a secret is kept.
_NO_SECRET = re.compile(r"PWD|SESSION_MANAGER|(XDG|DBUS|DESKTOP|GNOME|KDE)_\w+|\w+_(FILE|PATH|DIR|SOCK)")
_PASSED_HEADERS = {CALLBACK_TOKEN, "cron-callback-url", "traceparent"}
_LASTING_ERRORS = {
    errno.E2BIG: "its kwargs or its text are too long for the system to pass on; put the data in a file",
    errno.ENOEXEC: "it is not a program for this machine; a script needs a first line like #!/bin/sh",
    errno.ENOENT: "its interpreter does not exist; check its #! line, which must not have a Windows line end",
}


class Inheritance:
    """What commands get of the node's environment, as it was when the node started."""

    def __init__(self, *, is_own_user: bool) -> None:
        """Another user gets no more than cron would give, since the rest may hold the node's secrets."""
        self.variables = {
            name: value
            for name, value in os.environb.items()
            if not name.startswith(_NOT_INHERITED) and (is_own_user or _FOR_ANY_USER.fullmatch(name))
        }

    @cached_property
    def secrets(self) -> list[str]:
        # They are decoded as output is, so that the two match.
        texts = {os.fsdecode(name): value.decode(errors="replace") for name, value in self.variables.items()}
        return list(set(secrets_in({name: texts[name] for name in texts if not _NO_SECRET.fullmatch(name)})))


class Program:
    """A command on this machine. It is the `function` of a handler whose kind is "command"."""

    def __init__(self, command: Command, place: str) -> None:
        self.command = command
        self.place = place
        run = [command.shell, "-c", command.run] if isinstance(command.run, str) else command.run
        self._arguments = [os.path.expanduser(run[0]), *run[1:]]
        self._folder = command.cwd and os.path.expanduser(command.cwd)
        self._variables = command.env
        self._identity: dict[str, Any] = {}  # Popen's options for becoming another user
        self._inherited: Inheritance  # once it is prepared

    @property
    def secrets(self) -> list[str]:
        """What to mask in its output."""
        return self._own_secrets + self._inherited.secrets

    @cached_property
    def _own_secrets(self) -> list[str]:
        """The first run finds them, so that a long crontab loads quickly."""
        return list(secrets_in([self.command.env, self.command.run]))

    def prepare(self, for_own_user: Inheritance, for_others: Inheritance) -> None:
        """Settle the environment and the user, as a node starts. Raises InvalidInput."""
        if name := self.command.user:
            try:
                user = pwd.getpwnam(name)
            except KeyError:
                what = f"this machine has no user {safe_repr(name)}; create it, or name another"
                raise InvalidInput.at(self.place, what) from None
            if user.pw_uid != os.geteuid():
                if os.geteuid() != 0:
                    what = f"only root can run a command as {safe_repr(name)}; start the node as either"
                    raise InvalidInput.at(self.place, what)
                groups = os.getgrouplist(name, user.pw_gid)
                self._identity = {"user": user.pw_uid, "group": user.pw_gid, "extra_groups": groups}
            self._variables = {"HOME": user.pw_dir, "USER": name, "LOGNAME": name} | self.command.env
        self._inherited = for_others if self._identity else for_own_user

    def __call__(self, variables: dict[str, str], output: int) -> subprocess.Popen[bytes]:
        """Start it in a session of its own, which is also a process group and has no terminal."""
        try:
            with ExitStack() as stack:
                stdin = subprocess.DEVNULL
                if self.command.stdin:
                    stdin, writer = os.pipe()
                    stack.callback(os.close, stdin)
                    with open(writer, "wb") as file:
                        file.write(self.command.stdin.encode())
                if self._identity:  # Only a pipe's owner can open it again, as `> /dev/stderr` does.
                    for pipe in {stdin, output} - {subprocess.DEVNULL}:
                        os.fchown(pipe, self._identity["user"], -1)
                return subprocess.Popen(
                    self._arguments,
                    stdin=stdin,
                    stdout=output,
                    stderr=output,
                    cwd=self._folder,
                    env=self._inherited.variables | _encoded(self._variables | variables),
                    start_new_session=True,
                    **self._identity,
                )
        except OSError as error:
            lasting = _LASTING_ERRORS.get(error.errno or 0)
            reason = f"{safe_repr(self._arguments[0])} cannot be started: {lasting or error.strerror}"
            obstacle = self.obstacle()
            # A shortage of files, memory or processes may pass, so that is left to the job's retries.
            raise (Fail if obstacle or lasting else HandlerError)(obstacle or reason) from None

    def obstacle(self) -> str | None:
        """Why it could not start on this machine now, as far as that can be told without trying."""
        program, folder = self._arguments[0], self._folder
        if folder and not os.path.isdir(folder):
            return f"there is no folder {folder!r} to run in; create it, or change cwd"
        if folder and not os.access(folder, os.X_OK):
            return f"the folder {folder!r} may not be entered; check its permissions"
        if os.sep in program:
            path = os.path.join(folder or "", program)
            if os.path.exists(path):
                fix = "it must be a file with permission to execute (chmod +x)"
                return None if shutil.which(path) else f"the program {program!r} cannot be run; {fix}"
        elif shutil.which(program, path=self.command.env.get("PATH")):
            return None
        if len(program.split()) > 1:  # What follows its first word may well be a password.
            return (
                f"there is no program '{program.split()[0]} ...'; give each argument as an item of the list"
            )
        fix = "correct its path" if os.sep in program else "give its full path, since it is not on PATH"
        return f"there is no program {program!r}; install it, or {fix}"


def run_variables(run: RunContext) -> dict[str, str]:
    """What a command is told of its run. This is the only way that stored text reaches it."""
    args, kwargs = run.read_arguments()
    if args:
        raise Fail(NO_ARGS)
    variables = {
        "CRON_JOB_ID": run.job_id,
        "CRON_RUN_ID": run.id,
        "CRON_SCHEDULED_AT": write_instant(run.scheduled_at),
        "CRON_ATTEMPT": str(run.attempt),
        "CRON_HOST": run.host.name if run.host else "",
    }
    if run.host:
        variables["CRON_HOST_ADDRESS"] = run.host.address
    for header in run.headers.keys() & _PASSED_HEADERS:
        variables[_variable_name(header)] = run.headers[header]
    for key, value in kwargs.items():
        name = _variable_name(f"CRON_ARG_{key}")
        if name in variables:
            raise Fail(f"two of the kwargs would both be {name}; rename {safe_repr(key)}")
        variables[name] = value if isinstance(value, str) else orjson.dumps(value).decode()
        if "\0" in variables[name]:
            raise Fail(f"{name} would have a NUL character, which no variable can hold; remove it")
    return variables


def _variable_name(name: str) -> str:
    return re.sub(r"[^A-Z0-9]", "_", name.upper())


def _encoded(variables: dict[str, str]) -> dict[bytes, bytes]:
    return {name.encode(): value.encode() for name, value in variables.items()}
