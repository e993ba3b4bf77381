"""What an operator does to a job without changing it."""

from datetime import UTC
from typing import Annotated

from keyspace_cron.cli import rows
from keyspace_cron.cli.connection import connected
from keyspace_cron.cli.options import Hold, JobId, Json, Until, command_set, option
from keyspace_cron.cli.reading import stored_job
from keyspace_cron.cli.terminal import answer, note
from keyspace_cron.client.client import Client
from keyspace_cron.model.fields import write_instant
from keyspace_cron.present.documents import document
from keyspace_cron.present.words import when
from keyspace_cron.text import counted

commands = command_set()


@commands.command("pause")
@connected
async def pause(
    client: Client, id: JobId, until: Until = None, hold: Hold = False, as_json: Json = False
) -> None:
    """Skip a job's fires until it is resumed. A one-off waits instead."""
    await client.pause(id, until=until, hold=hold)
    stored = await stored_job(client, id)
    state = rows.pause_text(stored.pause, await client.now()) if stored.pause else "paused"
    answer(as_json, document(stored), f"{id}: {state}")


@commands.command("resume")
@connected
async def resume(client: Client, id: JobId, as_json: Json = False) -> None:
    """End a job's own pause."""
    await client.resume(id)
    stored, text = await stored_job(client, id), f"{id}: resumed"
    if stored.pause:
        text += f", but its {stored.paused_by} still stops it; see `keyspace-cron {stored.paused_by} resume`"
    elif stored.next_fire:
        text += f"; next fire {when(stored.next_fire, await client.now())}"
    answer(as_json, document(stored), text)


@commands.command("trigger")
@connected
async def trigger(client: Client, id: JobId, as_json: Json = False) -> int:
    """Run a job now, even if it is paused. Fails if its overlap policy forbids another run."""
    run = await client.trigger(id)
    if run.status == "skipped":
        answer(as_json, document(run), f"{id}: not run: {run.reason}")
        return 1
    answer(as_json, document(run), f"{id}: triggered run {run.id}")
    if not as_json and not any(node.live for node in await client.nodes()):
        note("No node is running, so it waits; start one with `keyspace-cron run`.")
    return 0


@commands.command("skip")
@connected
async def skip(client: Client, id: JobId, as_json: Json = False) -> None:
    """Leave out a job's next fire."""
    fire = await client.skip_next(id)
    text = f"{id}: skipping the fire of {when(fire, await client.now())}"
    answer(as_json, {"skipped": write_instant(fire.astimezone(UTC))}, text)


@commands.command("cancel-run")
@connected
async def cancel_run(
    client: Client,
    id: JobId,
    run_id: Annotated[str | None, option("RUN", "Only this run.", "--run-id")] = None,
    as_json: Json = False,
) -> None:
    """Cancel a job's active runs, on whatever node."""
    count = await client.cancel_run(id, run_id=run_id)
    text = f"cancelled {counted(count, 'run')}" if count else "no active run to cancel"
    answer(as_json, {"cancelled": count}, f"{id}: {text}")
