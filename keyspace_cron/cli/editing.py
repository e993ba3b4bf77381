"""Adding and removing jobs."""

from typing import Annotated, Any
from zoneinfo import ZoneInfo

from keyspace_cron.cli.connection import connected
from keyspace_cron.cli.fields import read_fields, with_fields
from keyspace_cron.cli.options import (
    InGroup,
    InState,
    Json,
    OnHost,
    Search,
    Yes,
    argument,
    command_set,
    flag,
    option,
    split_commas,
)
from keyspace_cron.cli.reading import stored_job
from keyspace_cron.cli.tables import print_table
from keyspace_cron.cli.terminal import MANY_JOBS, answer, confirm, note, print_json
from keyspace_cron.client.client import Client
from keyspace_cron.errors import InvalidInput
from keyspace_cron.model.job import Job
from keyspace_cron.present.documents import document
from keyspace_cron.present.words import some, when
from keyspace_cron.text import counted, nearest

commands = command_set()


@commands.command("add")
@connected
@with_fields(Job)
async def add(
    client: Client,
    name: Annotated[str | None, argument("ID", "The job's id. Generated if left out.")] = None,
    hosts: Annotated[
        list[str] | None, option("A,B", "One job for each host, all or nothing: ID-A, ID-B.", "--hosts")
    ] = None,
    as_json: Json = False,
    **options: Any,
) -> None:
    """Store a job, replacing any with the same id. It needs one schedule, and a handler, webhook or group.

    \b
    keyspace-cron add digest --cron '0 9 * * MON' --tz Europe/Berlin --handler send_digest
    keyspace-cron add --delay 30m --webhook http://localhost:8000/remind --kwargs '{"order": 42}'
    """
    fields = read_fields(options)
    if name is not None and fields.setdefault("id", name) != name:
        raise InvalidInput("the id is given twice, as ID and as --id; keep one")
    if hosts:
        if "host" in fields:
            raise InvalidInput("--host and --hosts are both given; keep one")
        outcomes = await client.put_for_hosts(fields, split_commas(hosts))
        if as_json:
            print_json({"items": [{"id": id, "outcome": outcome} for id, outcome in outcomes.items()]})
        else:
            print_table(("ID", "STATUS"), outcomes.items())
        return
    job = Job.parse(fields)
    outcome = await client.put(job)
    stored = await stored_job(client, job.id)
    text = f"{job.id}: {outcome}. {stored.job.describe()}"
    if stored.pause:
        text += "; paused"
    elif stored.next_fire:
        text += f"; next fire {when(stored.next_fire.astimezone(ZoneInfo(job.timezone)), await client.now())}"
    answer(as_json, document(stored), text)
    if job.handler and not as_json:
        known = {handler for node in await client.nodes() if node.live for handler in node.handlers}
        if job.handler not in known:
            guess = nearest(job.handler, known)
            hint = f' Did you mean "{guess}"?' if guess else ""
            note(f'No running node has the handler "{job.handler}", so its runs will wait for one.{hint}')


@commands.command("remove")
@connected
async def remove(
    client: Client,
    ids: Annotated[list[str] | None, argument("ID", "The jobs. Or choose them with the options.")] = None,
    group: InGroup = None,
    host: OnHost = None,
    state: InState = None,
    search: Search = None,
    every_job: Annotated[bool, flag("Every job of the namespace.", "--all")] = False,
    yes: Yes = False,
    as_json: Json = False,
) -> None:
    """Remove jobs, with their waiting runs and history. An attempt under way goes on."""
    # A blank filter is a script's unset variable, and must not widen the choice.
    filters = [value for value in (group, host, state, search) if value is not None]
    if not all(map(str.strip, filters)):
        raise InvalidInput("a filter is empty; give it a value, or leave it out")
    if bool(ids) == bool(filters or every_job):
        raise InvalidInput(
            "name the jobs by id, or else choose them with --group, --host, --state, -q or --all"
        )
    if ids:
        chosen = list(dict.fromkeys(ids))
        for id in chosen:  # a mistyped id stops it before anything is removed
            await stored_job(client, id, history=0)
    else:
        chosen = [
            one.id async for one in client.jobs(group=group, host=host, state=state, q=search, history=0)
        ]
    if len(chosen) > (MANY_JOBS if ids else 1):
        confirm(f"Remove {counted(len(chosen), 'job')} ({some(chosen, 3)})?", yes)
    removed = [id for id in chosen if await client.delete(id)] if ids else await client.delete_many(chosen)
    text = f"removed {counted(len(removed), 'job')}: {some(removed)}" if removed else "no job was removed"
    answer(as_json, {"removed": removed}, text)
    if kept := len(chosen) - len(removed):
        note(f"{counted(kept, 'job')} left alone: declared by a node, or gone already.")
