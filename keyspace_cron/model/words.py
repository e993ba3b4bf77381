"""What the command line and the dashboard both say about runs."""

from keyspace_cron.model.definition import HANDLER_TARGET
from keyspace_cron.model.run import FAILURES, Run
from keyspace_cron.model.views import Stats
from keyspace_cron.timing.words import relative


def last_failure(runs: list[Run]) -> Run | None:
    return next((run for run in runs if run.status in FAILURES), None)


def target_name(target: str) -> str:
    """A queue's target in words."""
    name = target.removeprefix(HANDLER_TARGET)
    return f"webhook {target}" if name == target else f"handler {name}"


def waiting_for(run: Run, stats: Stats) -> str:
    """What a waiting run waits for, as the end of a sentence that starts with "Waiting"."""
    if run.retry_at and run.retry_at > stats.now:
        return f"to retry {relative(run.retry_at, stats.now)}"
    reason = run.reason or "for a node"
    target = reason.rpartition(" room for ")[2]
    if any(queue.target == target and not queue.served for queue in stats.queues):
        return f"because no working node can run {target_name(target)}"
    return reason if reason.startswith(("for ", "to ")) else f"({reason})"
