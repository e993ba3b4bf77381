"""Times, runs and their reasons in the words that the command line and the dashboard share."""

from datetime import datetime, timedelta
from functools import lru_cache

from keyspace_cron.model.definition import HANDLER_TARGET
from keyspace_cron.model.run import FAILURES, Run
from keyspace_cron.model.views import Stats

_UNITS_S = (("d", 86_400), ("h", 3600), ("m", 60), ("s", 1))


def some(names: list[str], limit: int = 10) -> str:
    more = f" and {len(names) - limit:,} more" if len(names) > limit else ""
    return ", ".join(names[:limit]) + more


@lru_cache(maxsize=4096)
def length(span: timedelta) -> str:
    """To two units at most: 12ms, 1.5s, 3m 20s, 2d 4h."""
    seconds = span.total_seconds()
    if seconds < 1:
        return f"{seconds * 1000:.0f}ms" if seconds >= 0.001 else "<1ms"
    if seconds < 10:
        return f"{round(seconds, 1):g}s"
    rest_s = round(seconds)
    parts: list[str] = []
    for name, unit_s in _UNITS_S:
        count, rest_s = divmod(rest_s, unit_s)
        if count or parts:
            parts.append(f"{count:,}{name}" if count else "")
    return " ".join(parts[:2]).strip()


def relative(moment: datetime | None, now: datetime) -> str:
    if moment is None:
        return "-"
    span = timedelta(seconds=round(abs((moment - now).total_seconds())))
    if not span:
        return "in <1s" if moment > now else "just now"
    return f"in {length(span)}" if moment > now else f"{length(span)} ago"


def exact(moment: datetime) -> str:
    return f"{moment:%a %Y-%m-%d %H:%M:%S %Z}"


def when(moment: datetime, now: datetime) -> str:
    return f"{exact(moment)} ({relative(moment, now)})"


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
    wait = run.waiting_for
    target = wait.subject if wait and wait.kind == "node" and run.cause != "notice" else None
    if target and any(queue.target == target and not queue.served for queue in stats.queues):
        return f"because no working node can run {target_name(target)}"
    return reason if reason.startswith(("for ", "to ")) else f"({reason})"
