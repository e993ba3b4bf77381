"""Job files and exports, to and from Redis."""

import gc
import os
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Annotated, BinaryIO

from keyspace_cron.cli.connection import connected
from keyspace_cron.cli.options import Json, Yes, argument, command_set, flag, option
from keyspace_cron.cli.terminal import MANY_JOBS, confirm, json_text, note, print_json, progress_bar, say
from keyspace_cron.client.client import Client
from keyspace_cron.declare.jobfile import read_job_file
from keyspace_cron.errors import InvalidInput
from keyspace_cron.model.secrets import masked
from keyspace_cron.model.views import Applied, Edit
from keyspace_cron.present.documents import document
from keyspace_cron.present.words import some
from keyspace_cron.text import counted

commands = command_set()

_OUTCOMES = ("created", "changed", "unchanged", "removed")


@commands.command("apply")
@connected
async def apply(
    client: Client,
    file: Annotated[str, argument("FILE", "A TOML job file or an export; - for stdin.")],
    dry_run: Annotated[bool, flag("Show what would change, and change nothing.", "--dry-run")] = False,
    prune: Annotated[bool, flag("Remove the other jobs of the file's groups.", "--prune")] = False,
    yes: Yes = False,
    as_json: Json = False,
) -> None:
    """Store a job file or an export, after checking all of it."""
    bundle = read_job_file("/dev/stdin" if file == "-" else file)
    if os.path.isfile(file) and not os.path.getsize(file):
        # What a failed `export > FILE` leaves must not pass for a restore.
        raise InvalidInput(f"{file}: is empty; if it should be an export, that export failed")
    gc.freeze()  # the file's objects stay to the end, so collections need not walk them
    if prune and not dry_run and not yes:
        surplus = (await client.apply(bundle, dry_run=True, prune=True)).jobs.removed
        if len(surplus) > MANY_JOBS:
            confirm(f"Remove {counted(len(surplus), 'job')} that the file lacks ({some(surplus, 3)})?", yes)
    with progress_bar("Comparing" if dry_run else "Storing", len(bundle.jobs)) as advance:
        applied = await client.apply(bundle, dry_run=dry_run, prune=prune, advance=advance)
    if as_json:
        print_json(document(applied))
        return
    if dry_run:
        _print_difference(applied)
    for kind, changes in (("groups", applied.groups), ("hosts", applied.hosts), ("jobs", applied.jobs)):
        counts = [f"{len(names):,} {word}" for word in _OUTCOMES if (names := getattr(changes, word))]
        if counts or kind == "jobs":
            say(f"{kind}: {', '.join(counts) or 'none'}")
    if dry_run:
        say("Dry run: nothing was changed.", "dim")


@commands.command("export")
@connected
async def export(
    client: Client,
    with_secrets: Annotated[bool, flag("Everything in clear: a backup.", "--with-secrets")] = False,
    redact: Annotated[bool, flag("Secrets masked: for reading or sharing.", "--redact")] = False,
    output: Annotated[
        str, option("FILE", "Write here, with mode 0600. Default: stdout.", "--output", "-o")
    ] = "-",
    as_json: Annotated[bool, flag("No effect: an export is always JSON Lines.", "--json")] = False,
) -> None:
    """Write out all groups, hosts and jobs, with pauses and next fires, for `apply` to read."""
    if with_secrets == redact:
        raise InvalidInput(
            "choose one: --with-secrets for a backup, or --redact for a copy that is safe to share"
        )
    stats, lines = await client.stats(), 0
    to_screen = output == "-" and sys.stdout.isatty()
    total = stats.jobs + stats.groups + stats.hosts
    with _opened(output) as file, progress_bar("Exporting", total, wanted=not to_screen) as advance:
        async for line in client.export(redact=redact):
            file.write(line)
            lines += 1
            if lines % 500 == 0:
                advance(500)
    if output != "-":
        note(f"wrote {counted(lines - 2, 'record')} to {output}")


@contextmanager
def _opened(name: str) -> Iterator[BinaryIO]:
    """A file takes its name only once it is whole, so a failed export leaves the last backup as it was."""
    if name == "-":
        yield sys.stdout.buffer
        return
    if os.path.exists(name) and not os.path.isfile(name):  # a pipe or a device must not be replaced
        with open(name, "wb") as stream:
            yield stream
        return
    path = os.path.realpath(name)
    try:
        descriptor, draft = tempfile.mkstemp(prefix=".export-", dir=os.path.dirname(path))
    except OSError as error:
        raise InvalidInput(f"--output: cannot write in {os.path.dirname(path)}: {error.strerror}") from None
    try:
        with open(descriptor, "wb") as file:
            yield file
            file.flush()
            os.fsync(descriptor)
        os.replace(draft, path)
    finally:
        with suppress(FileNotFoundError):
            os.unlink(draft)


def _print_difference(applied: Applied) -> None:
    for kind, changes in (("group", applied.groups), ("host", applied.hosts), ("job", applied.jobs)):
        for name in changes.created:
            say(f"+ {kind} {name}", "green")
        for edit in applied.edits:
            if edit.kind == kind:
                _print_edit(edit)
        for name in changes.removed:
            say(f"- {kind} {name}", "red")


def _print_edit(edit: Edit) -> None:
    say(f"~ {edit.kind} {edit.name}", "yellow")
    before, after = masked(edit.before), masked(edit.after)
    for name in before | after:
        if edit.before.get(name) == edit.after.get(name):
            continue
        old, new = (json_text(side[name]) if name in side else "(unset)" for side in (before, after))
        looks_alike = before.get(name) == after.get(name)
        say(f"    {name}: a masked value changes" if looks_alike else f"    {name}: {old} -> {new}")
