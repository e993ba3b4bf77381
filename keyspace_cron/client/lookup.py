"""Finds the run that a caller means, among a job's active runs and its history."""

from collections.abc import Callable

from keyspace_cron.client.validate import clean
from keyspace_cron.errors import NotFound
from keyspace_cron.model.run import ACTIVE, Run
from keyspace_cron.store import Store, jobs
from keyspace_cron.text import safe_repr


async def runs_of(store: Store, id: str) -> list[Run] | None:
    """Newest first, or None if there is no such job."""
    found = await jobs.get(store, [clean(id)], jobs.ALL_ROWS)
    return sorted(found[0].latest_runs, key=lambda run: run.scheduled_at, reverse=True) if found else None


async def find_run(store: Store, id: str, run_id: str | None, choose: Callable[[str, list[Run]], Run]) -> Run:
    """The run with that id, or else the one that `choose` picks."""
    listed = await runs_of(store, id)
    if listed is None:
        raise NotFound.named("job", id)
    if run_id is None:
        return choose(id, listed)
    wanted = clean(run_id, "run_id").lower()
    if run := next((run for run in listed if run.id == wanted), None):
        return run
    fix = "list its runs to see those that its history still keeps"
    raise NotFound(f"job {safe_repr(id)} has no run {safe_repr(wanted)}", fix)


def latest(job_id: str, listed: list[Run]) -> Run:
    real = [run for run in listed if not run.not_run]
    if not real:
        raise NotFound(
            f"job {safe_repr(job_id)} has no run yet, or keeps no history", "trigger it to get one"
        )
    started = [run for run in real if run.attempt]
    # A run that `retry` has brought back has no start until its next attempt.
    return max(started or real, key=lambda run: (run.started_at is None, run.started_at or run.scheduled_at))


def last_failed(job_id: str, listed: list[Run]) -> Run:
    """An active run comes first, so that a second `retry` is refused and does not pick an older failure."""
    active = [run for run in listed if run.status in ACTIVE and run.attempt]
    if candidates := active or [run for run in listed if run.has_failed]:
        return max(candidates, key=lambda run: run.finished_at or run.scheduled_at)
    raise NotFound(f"job {safe_repr(job_id)} has no failed run", "use trigger to run it now")
