"""The condition of a job, a run or the namespace, as an operator would say it."""

from datetime import datetime
from typing import Literal, NamedTuple

from keyspace_cron.model.run import FAILURES, Run
from keyspace_cron.model.views import Stats, StoredJob
from keyspace_cron.present.words import last_failure, relative, waiting_for
from keyspace_cron.text import counted

Tone = Literal["good", "bad", "warn", "busy", "paused", "idle"]

RUN_TONES: dict[str, Tone] = {
    "succeeded": "good",
    "running": "busy",
    "waiting": "warn",
    "overdue": "bad",
    "missed": "warn",
    "skipped": "idle",
    "cancelled": "idle",
    **dict.fromkeys(FAILURES, "bad"),
}
_ENDINGS = {"timed_out": "timed out", "cancelled": "was cancelled", "lost": "was lost with its node"}


def first_line(text: str) -> str:
    line = text.strip().partition("\n")[0]
    return line if len(line) <= 300 else line[:300] + "…"


class Condition(NamedTuple):
    """Whether a job ran, and if not, why."""

    tone: Tone
    label: str
    sentence: str
    error: str | None = None


def condition(stored: StoredJob, stats: Stats) -> Condition:
    found = _condition(stored, stats)
    if stored.definition is None and found.error != stored.problem:
        # A later release stored it, and that release's nodes may be running it as usual.
        return found._replace(error="\n".join(filter(None, (stored.problem, found.error))))
    return found


def _condition(stored: StoredJob, stats: Stats) -> Condition:
    now, state = stats.now, stored.state
    if state == "broken":
        return Condition("bad", "Broken", "Set aside, and not firing.", stored.problem)
    if state == "retired":
        return Condition("idle", "Retired", "No live node declares it any more, so it does not fire.")

    failure = last_failure(stored.history) if stored.failing else None
    error = next((run.error for run in stored.active if run.error), failure.error if failure else None)
    if state == "paused":
        return Condition("paused", "Paused", _pause(stored, now), error)
    if state == "overdue" and stored.next_fire:
        cause = "no node has claimed it" if any(n.live for n in stats.nodes) else "no node is live"
        return Condition("bad", "Overdue", f"Was due {relative(stored.next_fire, now)}, but {cause}.", error)

    run = min(stored.active, key=lambda run: run.status == "waiting", default=None)
    if stored.failing:
        sentence = _ended(failure or stored.last_run, now)
        if run:
            since = progress(run, stats)
            sentence = f"{sentence} Current run: {since[0].lower()}{since[1:]}" if failure else since
        return Condition("bad", "Failing", sentence, error)
    if run:
        return Condition(RUN_TONES[run.status], run.status.capitalize(), progress(run, stats), error)
    last = stored.last_run
    tone = RUN_TONES[last.status] if last and state != "finished" else "idle"
    sentence = "It keeps no history." if not last and stored.run_count else _ended(last, now)
    return Condition(tone, state.capitalize(), sentence)


def progress(run: Run, stats: Stats) -> str:
    if run.status == "waiting":
        cause = (
            f"Attempt {run.attempt} failed" if run.error else f"Due {relative(run.scheduled_at, stats.now)}"
        )
        return f"{cause}; waiting {waiting_for(run, stats)}."
    started = f"Started {relative(run.started_at or run.scheduled_at, stats.now)} on {run.node}"
    attempt = f", attempt {run.attempt}" if run.attempt > 1 else ""
    return f"{started}{attempt}{', and past its timeout' if run.status == 'overdue' else ''}."


def _ended(run: Run | None, now: datetime) -> str:
    if run is None:
        return "Has not run yet."
    when = relative(run.finished_at or run.last_scheduled_at or run.scheduled_at, now)
    if run.status in ("skipped", "missed"):
        fires = "Last fire was" if run.count == 1 else f"Last {run.count:,} fires were"
        return f"{fires} {run.status} {when} ({run.reason})."
    attempts = f", after {run.attempt} attempts" if run.attempt > 1 else ""
    return f"Last run {_ENDINGS.get(run.status, run.status)} {when}{attempts}."


def _pause(stored: StoredJob, now: datetime) -> str:
    job, subject = stored.definition, "Paused"
    if stored.paused_by == "group":
        subject = f"Its group {job.group} is paused" if job else "Its group is paused"
    elif stored.paused_by == "host":
        subject = f"Its host {job.host} is disabled" if job else "Its host is disabled"
    pause = stored.pause
    end = f"; resumes {relative(pause.until, now)}" if pause and pause.until else ""
    if subject == "Paused" and not end:
        end = " until someone resumes it"
    return f"{subject}{end}.{' A fire due meanwhile is held.' if pause and pause.hold else ''}"


def verdict(stats: Stats) -> Condition:
    """The whole namespace in one sentence."""
    live = [node for node in stats.nodes if node.live]
    if not stats.jobs and not stats.broken:
        return Condition("idle", "No jobs yet", f"{counted(len(live), 'node')} live.")
    if not live:
        return Condition("bad", "No node is live", "Nothing runs until one is started.")
    if not any(node.working for node in live):
        return Condition("bad", "Every node is paused or stopping", "Nothing starts until one is resumed.")
    stranded = sum(queue.ready for queue in stats.queues if not queue.served)
    troubles = [
        f"{counted(number, noun)} {'is' if number == 1 else 'are'} {what}"
        for number, noun, what in (
            (stats.failing, "job", "failing"),
            (stats.overdue, "job", "overdue"),
            (stranded, "run", "waiting with no node"),
            (stats.broken, "record", "broken"),
        )
        if number
    ]
    size = f"{counted(stats.jobs, 'job')} on {counted(len(live), 'node')}."
    if troubles:
        return Condition("bad", ", ".join(troubles), size)
    return Condition("good", "Nothing is failing or overdue", size)
