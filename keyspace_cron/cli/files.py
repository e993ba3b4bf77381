"""Job files and exports: storing and writing them, and checking them or one schedule without Redis."""

import gc
import os
import sys
import tempfile
from collections.abc import Iterator, Sized
from contextlib import contextmanager, suppress
from datetime import UTC, datetime
from itertools import islice
from typing import TYPE_CHECKING, Annotated, BinaryIO, cast

from keyspace_cron.cli import output, parameters
from keyspace_cron.cli.parameters import Json, Yes, argument, connected, flag, option, split_commas
from keyspace_cron.cli.sources import SourceOptions
from keyspace_cron.declare.agents import new_host, read_agent
from keyspace_cron.declare.defaults import Defaults
from keyspace_cron.declare.jobfile import read_job_file
from keyspace_cron.declare.sources import load_sources
from keyspace_cron.errors import InvalidInput, as_invalid_input
from keyspace_cron.model import no_fire
from keyspace_cron.model.base import MAX_PROBLEMS
from keyspace_cron.model.job import Job
from keyspace_cron.model.settings import check_references
from keyspace_cron.model.targets import printable
from keyspace_cron.model.views import Changes, Definitions, Edit
from keyspace_cron.present.documents import preview_document, schedule_alone
from keyspace_cron.present.words import describe_target, exact, relative, some
from keyspace_cron.text import counted, nearest, safe_repr
from keyspace_cron.timing.instants import parse_instant, to_ms
from keyspace_cron.timing.kinds import kind_of

if TYPE_CHECKING:
    from keyspace_cron.client.client import Client
    from keyspace_cron.targets.command.program import Program

_OUTCOMES = ("created", "changed", "unchanged", "removed")
_MAX_FIRES = 10_000


@connected
async def apply(
    client: "Client",
    file: Annotated[str, argument("FILE", "A TOML job file or an export; - for stdin.")],
    dry_run: Annotated[bool, flag("Show what would change, and change nothing.", "--dry-run")] = False,
    prune: Annotated[bool, flag("Remove the other jobs of the file's groups.", "--prune")] = False,
    yes: Yes = False,
    as_json: Json = False,
) -> None:
    """Store a job file or an export, after checking all of it."""
    definitions = read_job_file("/dev/stdin" if file == "-" else file)
    if os.path.isfile(file) and not os.path.getsize(file):
        # A failed `export > FILE` leaves an empty file, and applying that must not look like a restore.
        raise InvalidInput(f"{file}: is empty; if it should be an export, that export failed")
    gc.freeze()  # The file's objects stay to the end, so the collector need not walk them.
    if prune and not dry_run and not yes:
        surplus = (await client.apply(definitions, dry_run=True, prune=True)).jobs.removed
        if len(surplus) > output.MANY_JOBS:
            output.confirm(f"Remove {counted(len(surplus), 'job')} that the file lacks ({some(surplus, 3)})?")
    with output.progress_bar("Comparing" if dry_run else "Storing", len(definitions.jobs)) as advance:
        applied = await client.apply(definitions, dry_run=dry_run, prune=prune, advance=advance)
    if as_json:
        output.print_json(applied)
        return
    by_kind = {"group": applied.groups, "host": applied.hosts, "job": applied.jobs}
    if dry_run:
        for kind, changes in by_kind.items():
            _print_difference(kind, changes, [edit for edit in applied.edits if edit.kind == kind])
    for kind, changes in by_kind.items():
        counts = [f"{len(names):,} {word}" for word in _OUTCOMES if (names := getattr(changes, word))]
        if counts or kind == "job":
            output.say(f"{kind}s: {', '.join(counts) or 'none'}")
    if dry_run:
        output.say("Dry run: nothing was changed.", "dim")


def _print_difference(kind: str, changes: Changes, edits: list[Edit]) -> None:
    for name in changes.created:
        output.say(f"+ {kind} {name}", "green")
    for edit in edits:
        _print_edit(edit)
    for name in changes.removed:
        output.say(f"- {kind} {name}", "red")


def _print_edit(edit: Edit) -> None:
    output.say(f"~ {edit.kind} {edit.name}", "yellow")
    before, after = printable(edit.before), printable(edit.after)
    for name in before | after:
        if edit.before.get(name) == edit.after.get(name):
            continue
        old, new = (output.json_text(side[name]) if name in side else "(unset)" for side in (before, after))
        looks_alike = before.get(name) == after.get(name)
        output.say(f"    {name}: a masked value changes" if looks_alike else f"    {name}: {old} -> {new}")


@connected
async def export(
    client: "Client",
    with_secrets: Annotated[bool, flag("Everything in clear: a backup.", "--with-secrets")] = False,
    redact: Annotated[bool, flag("Secrets masked: for reading or sharing.", "--redact")] = False,
    path: Annotated[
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
    to_screen = path == "-" and sys.stdout.isatty()
    total = stats.jobs + stats.groups + stats.hosts
    with _open_output(path) as file, output.progress_bar("Exporting", total, wanted=not to_screen) as advance:
        async for line in client.export(redact=redact):
            file.write(line)
            lines += 1
            advance(1)
    if path != "-":
        records = lines - 2  # The first line and the last are not records.
        output.note(f"wrote {counted(records, 'record')} to {path}")


@contextmanager
def _open_output(name: str) -> Iterator[BinaryIO]:
    """A file takes its name only once it is whole, so a failed export leaves the last backup as it was."""
    if name == "-":
        yield sys.stdout.buffer
        return
    if os.path.exists(name) and not os.path.isfile(name):  # A pipe or a device must not be replaced.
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


@parameters.with_option_sets
def check(
    declared: SourceOptions,
    files: Annotated[
        list[str] | None, argument("FILE", "Job files or exports; or whatever `run` takes.")
    ] = None,
    as_json: Json = False,
) -> None:
    """Check job files and crontabs together, and show when each job would fire. Python files are imported."""
    sys.path.insert(0, os.getcwd())
    if not (sources := declared.sources(files)):
        raise InvalidInput("there is nothing to check; name a job file, or give --crontab FILE")
    agent = read_agent(declared.agent)
    found = load_sources(sources, Defaults(declared.default_timezone, declared.notify()), agent)
    definitions, now = found.definitions, datetime.now(UTC)
    _check_references(definitions, agent)
    jobs, groups, hosts = definitions.jobs, definitions.groups, definitions.hosts
    for note in found.notes:
        output.note(note)
    # Each job is dealt with in one go, since only the latest schedules stay parsed.
    previews, rows = [], []
    for job in jobs:
        fires = job.upcoming(now, 3 if as_json else 1)
        if not fires and (why := no_fire.foreseen(job.canonical, to_ms(now))):
            output.note(f"{job.id}: {why}")
        if as_json:
            previews.append({"id": job.id} | preview_document(job, fires))
        else:
            first = relative(fires[0], now) if fires else _instead_of_fire(job)
            rows.append((job.id, first, describe_target(job), job.describe()))
    commands = [cast("Program", one.function) for one in found.handlers.values() if one.kind == "command"]
    for command in commands:
        if why := command.obstacle():  # The nodes may well have what this machine lacks.
            output.note(f"{command.place}: on this machine, {why}")
    if as_json:
        names = {"groups": [group.name for group in groups], "hosts": [host.name for host in hosts]}
        output.print_json(names | {"jobs": previews})
        return
    output.print_table(("ID", "NEXT", "TARGET", "SCHEDULE"), rows)
    parts: list[tuple[str, Sized]] = [("job", jobs), ("group", groups), ("host", hosts)]
    parts += [("command", commands)] if commands else []
    output.say("ok: " + ", ".join(counted(len(models), kind) for kind, models in parts), "green")


def _instead_of_fire(job: Job) -> str:
    kind = kind_of(job.canonical)
    return "at once" if kind.instant_ms else "-" if kind.manual else "never"


def _check_references(definitions: Definitions, agent: str | None) -> None:
    groups = {group.name: group.canonical for group in definitions.groups}
    hosts = {host.name: host.address for host in ([new_host(agent)] if agent else []) + definitions.hosts}

    def absent(kind: str, name: str) -> str:
        guess = nearest(name, groups if kind == "group" else hosts)
        otherwise = "define it, or if it is stored in Redis, check with `apply --dry-run`"
        fix = f"did you mean {safe_repr(guess)}?" if guess else otherwise
        return f"these files have no {kind} {safe_repr(name)}; {fix}"

    jobs = definitions.jobs
    fields = dict(enumerate(job.canonical for job in jobs))
    mistakes = islice(check_references(fields, groups, hosts, absent), MAX_PROBLEMS)
    if problems := [one for position, error in mistakes for one in error.within(f"jobs.{jobs[position].id}")]:
        raise InvalidInput(problems)


def next_fires(
    expression: Annotated[
        str, argument("EXPR", "A cron expression or an rrule, in quotes: '0 9 * * MON-FRI'.")
    ],
    timezone: Annotated[
        str | None, option("ZONE", "An IANA name. Default: UTC.", "--timezone", "--tz")
    ] = None,
    start: Annotated[
        str | None, option("TIME", "What a rule counts from. Default: today.", "--start")
    ] = None,
    exclude: Annotated[list[str] | None, option("DATES", "Dates with no fire.", "--exclude")] = None,
    holidays: Annotated[str | None, option("CALENDAR", "Such as US, DE-BY or NYSE.", "--holidays")] = None,
    on_excluded: Annotated[
        str | None, option("skip|previous|next", "Default: skip.", "--on-excluded")
    ] = None,
    count: Annotated[int, option("N", "How many fires. Default: 5.", "--count", "-n")] = 5,
    after: Annotated[str | None, option("TIME", "Start from here. Default: now.", "--after")] = None,
    as_json: Json = False,
) -> None:
    """Explain a cron expression or a recurrence rule in English, and list its next fires."""
    now, typed = datetime.now(UTC), expression.upper()
    is_rule = "FREQ=" in typed or "RRULE:" in typed
    if timezone is None and "TZID=" not in typed:
        timezone = "UTC"
    if is_rule and start is None and "DTSTART" not in typed:
        start = str(_read_after(after, "UTC", now).date())
    fields = {"rrule" if is_rule else "cron": expression, "timezone": timezone, "start": start}
    job = schedule_alone(
        fields | {"exclude": split_commas(exclude), "holidays": holidays, "on_excluded": on_excluded}
    )
    if not 1 <= count <= _MAX_FIRES:
        raise InvalidInput(f"--count: {safe_repr(count)} is not from 1 to {_MAX_FIRES}")
    fires = job.upcoming(_read_after(after, job.timezone, now), count)
    if as_json:
        output.print_json(preview_document(job, fires))
        return
    output.say(job.describe(), "bold")
    for fire in fires:
        output.say(f"  {exact(fire)}  {relative(fire, now)}")
    if len(fires) < count:
        output.say("  and never again" if fires else "  It will not fire again.")


def _read_after(after: str | None, zone: str, now: datetime) -> datetime:
    with as_invalid_input("--after"):
        return now if after is None else parse_instant(after, zone)
