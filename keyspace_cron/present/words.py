"""What the command line and the dashboard say about times, runs and jobs, and how it is worked out."""

from dataclasses import replace
from datetime import UTC, datetime, timedelta
from functools import lru_cache
from typing import Any, Literal, NamedTuple

from keyspace_cron.errors import as_invalid_input
from keyspace_cron.model.group import Group
from keyspace_cron.model.job import Job
from keyspace_cron.model.queues import describe_queue
from keyspace_cron.model.run import ACTIVE, FAILURES, Run, RunDetails
from keyspace_cron.model.settings import Layer, effective
from keyspace_cron.model.targets import masked, target_of
from keyspace_cron.model.views import AuditEntry, Backfill, Node, Pause, Queue, Stats, StoredJob, Undelivered
from keyspace_cron.targets.function.spec import OWN_COMMAND
from keyspace_cron.text import counted
from keyspace_cron.timing.durations import DAY_MS
from keyspace_cron.timing.instants import LAST_MS, from_ms, to_ms
from keyspace_cron.timing.schedule import Schedule
from keyspace_cron.timing.zones import load_zone

NEAREST = 3000  # A summary looks at no more jobs for the next fires, since a whole fleet may be paused.
_UNITS_S = (("d", 86_400), ("h", 3600), ("m", 60), ("s", 1))
_LOSS_SHOWN = timedelta(days=1)
_PAUSE_VERBS = {"job": "paused", "group": "its group was paused", "host": "its host was disabled"}
_PAUSES = ("job_pause", "group_pause", "host_pause")
_ACTIONS = {
    "create": "created",
    "edit": "edited",
    "put": "stored",
    "delete": "removed",
    "pause": "paused",
    "resume": "resumed",
    "trigger": "triggered",
    "skip_next": "skipped a fire of",
    "cancel_run": "cancelled runs of",
    "retry": "retried",
    "backfill": "backfilled",
}
_HOST_ACTIONS = _ACTIONS | {"pause": "disabled", "resume": "enabled"}


def first_line(text: str) -> str:
    line = text.strip().partition("\n")[0]
    return line if len(line) <= 300 else line[:300] + "…"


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


def local_time(moment: datetime, job: Job) -> datetime:
    """An instant in the job's own time zone."""
    # East of Greenwich, datetime cannot hold the local time of the calendar's last hours.
    return moment.astimezone(load_zone(job.timezone) if to_ms(moment) < LAST_MS - DAY_MS else UTC)


def paused(pause: Pause | None, now: datetime, verb: str = "paused") -> str:
    """The verb, with who paused and when, the pause's end, whether it holds fires, and its reason."""
    until = f" until {when(pause.until, now)}" if pause and pause.until else ""
    hold = ", holding fires" if pause and pause.hold else ""
    why = f": {pause.reason}" if pause and pause.reason else ""
    who = _who_paused(pause, now)
    return f"{verb}{who}{',' if who and until else ''}{until}{hold}{why}"


def _who_paused(pause: Pause | None, now: datetime) -> str:
    return f" by {pause.by} {relative(pause.at, now)}" if pause and pause.by and pause.at else ""


def pauses(stored: StoredJob, now: datetime) -> str:
    """Each pause that stops a job. If there are several, also when it is free of them all."""
    job = stored.definition

    def local(moment: datetime | None) -> datetime | None:
        return local_time(moment, job) if moment and job else moment

    parts = [
        paused(replace(pause, until=local(pause.until)), now, _PAUSE_VERBS[owner])
        for owner, pause in stored.pauses.items()
    ]
    if len(parts) > 1:
        end = local(resumes_at(stored))
        parts.append(f"it resumes {when(end, now) if end else 'only when each of these has ended'}")
    return "; ".join(parts)


def resumes_at(stored: StoredJob) -> datetime | None:
    """When the last of a job's pauses ends. None if there is none, or if one has no end."""
    ends = [pause.until for pause in stored.pauses.values()]
    return max(filter(None, ends)) if ends and all(ends) else None


def failing(stored: StoredJob, now: datetime) -> str:
    """The word "failing", with for how long and why, as far as those are known."""
    span = f" for {length(now - stored.failing_since)}" if stored.failing_since else ""
    return f"failing{span}: {stored.failing_reason}" if stored.failing_reason else f"failing{span}"


def node_state(node: Node) -> str:
    return "lost" if not node.live else "stopping" if node.draining else "paused" if node.paused else "live"


def agent_states(nodes: list[Node]) -> dict[str, str]:
    """By host, the state of its live agent. Of several, as during a deploy, one that takes runs counts."""
    live = sorted((node for node in nodes if node.live), key=lambda node: node.working)
    return {node.agent: node_state(node) for node in live if node.agent}


def backfill_progress(backfill: Backfill) -> str:
    failed = f", {backfill.failed:,} failed" if backfill.failed else ""
    return f"{backfill.done:,} of {counted(backfill.total, 'fire')} done{failed}"


def undelivered(notice: Undelivered, now: datetime) -> str:
    return f"not delivered, last tried {relative(notice.at, now)}: {first_line(notice.error)}"


def change(entry: AuditEntry) -> str:
    """What an entry's actor did, such as "paused job digest". An action of a later release keeps its name."""
    subject = f"{entry.kind} {entry.subject}" if entry.count == 1 else entry.subject
    verbs = _HOST_ACTIONS if entry.kind == "host" else _ACTIONS
    return f"{verbs.get(entry.action, entry.action)} {subject}"


def change_details(entry: AuditEntry) -> str:
    """The first subjects of a batch, the changed fields, and the note."""
    batch = ", ".join(entry.subjects[:3]) + (", ..." if entry.count > 3 else "") if entry.count > 1 else ""
    fields = f"changed {', '.join(entry.fields)}" if entry.fields else ""
    return "; ".join(filter(None, (batch, fields, entry.note)))


def why_no_output(run: RunDetails) -> str:
    if run.status == "awaiting":
        return "No output so far. The work sends its output with its report."
    if run.status in ACTIVE:
        return "No output so far. An attempt's output is stored when it ends."
    if not run.attempt:
        return "No output, since it never started."
    if run.status == "succeeded":
        return 'No output. It wrote none, or keep_output is not "always", which a successful run needs.'
    return "No output. It wrote none that is captured, or keep_output or max_details left it out."


def schedule_or_problem(stored: StoredJob) -> str:
    """A job's schedule in English, and what is wrong with the job, as far as there is either."""
    schedule = stored.definition.describe() if stored.definition else None
    return "; ".join(filter(None, (schedule, stored.problem)))


def describe_target(model: Job | Group) -> str:
    """What a job or a group calls, in a few words and with no secret."""
    if target := target_of(model.canonical):
        return target.describe(model.canonical[target.name])
    return f"group {model.group}" if isinstance(model, Job) else "-"


def command_of(handler: str | None) -> str | None:
    """The job whose own command a handler is, if it is one."""
    return handler.removeprefix(OWN_COMMAND) if handler and handler.startswith(OWN_COMMAND) else None


def last_failure(runs: list[Run]) -> Run | None:
    return next((run for run in runs if run.status in FAILURES), None)


def waiting_for(run: Run, stats: Stats) -> str:
    """What a waiting run waits for, as the end of a sentence that starts with "Waiting"."""
    if run.retry_at and run.retry_at > stats.now:
        return f"to retry {relative(run.retry_at, stats.now)}"
    wait = run.waiting_for
    if wait and wait.kind in ("node", "retry") and run.cause != "notice":
        for queue in stats.queues:
            if queue.target == wait.subject and not queue.served:
                return f"because {no_node(queue)}"
    # Only a working node releases what a limit or a pause has stopped, so those may have been lifted since.
    if not any(node.working for node in stats.nodes) and not (wait and wait.kind == "earlier_run"):
        return f"because {_no_work(stats)}"
    if run.cause == "notice":
        return "for a node to deliver this notice"
    if run.cancelling or (wait and wait.kind in _PAUSES):
        return f"({run.reason})"  # These reasons are statements, which cannot follow "Waiting".
    return run.reason or "for a node"


def no_node(queue: Queue) -> str:
    return f"no working node can run {describe_queue(queue.target)}{_paused_nodes(queue.paused_nodes)}"


def _paused_nodes(names: list[str]) -> str:
    if not names:
        return ""
    return f" (node {names[0]} is paused)" if len(names) == 1 else f" (nodes {some(names, 3)} are paused)"


def is_on_lost_node(run: Run, stats: Stats) -> bool:
    """Whether a run is only recorded as running, until some node takes over from its dead one."""
    if run.status not in ("running", "overdue"):
        return False
    # A node may have been started again under its old name.
    began = run.started_at or stats.now
    lives = [node.live for node in stats.nodes if node.name == run.node and node.started_at <= began]
    return bool(lives) and not any(lives)


def running(stats: Stats) -> int:
    """How many runs are under way on live nodes."""
    return max(stats.running - sum(node.running for node in stats.nodes if not node.live), 0)


def is_to_come(run: Run, now: datetime) -> bool:
    """Whether it is the row of a fire that someone has asked to skip, and that is not due yet."""
    return run.not_run == "request" and (run.last_scheduled_at or run.scheduled_at) > now


def fires_to_run(stored: StoredJob, count: int) -> list[datetime]:
    """A job's next fires, without those that a pause will stop or that its history lists as skipped."""
    job, end = stored.definition, resumes_at(stored)
    if not stored.pauses or job is None or stored.next_fire is None:
        return next_fires(stored, count)
    if end is None:
        return []
    schedule = _schedule(job)
    fire_ms: int | None = to_ms(stored.next_fire)
    skips = [row for row in reversed(stored.history) if row.not_run == "request"]
    gaps = [(to_ms(row.scheduled_at), to_ms(row.last_scheduled_at or row.scheduled_at)) for row in skips]
    for first_ms, last_ms in [(0, to_ms(end) - 1), *gaps]:
        if fire_ms is not None and first_ms <= fire_ms <= last_ms:
            fire_ms = schedule.after(last_ms, schedule.shift_ms(stored.id))
    return [] if fire_ms is None else next_fires(replace(stored, next_fire=from_ms(fire_ms)), count)


def _schedule(job: Job) -> Schedule:
    with as_invalid_input():  # The schedule may need an extra that is not installed here.
        return Schedule(job.canonical)


def next_fires(stored: StoredJob, count: int) -> list[datetime]:
    """The fire that a stored job waits for and those that follow it, in the job's own time zone."""
    job = stored.definition
    if job is None or stored.next_fire is None:
        return []
    schedule = _schedule(job)
    if schedule.max_runs:
        count = min(count, schedule.max_runs - stored.run_count)
    fires_ms, shift_ms = [to_ms(stored.next_fire)], schedule.shift_ms(stored.id)
    while len(fires_ms) < count and (fire_ms := schedule.after(fires_ms[-1], shift_ms)) is not None:
        fires_ms.append(fire_ms)
    return [local_time(from_ms(fire_ms), job) for fire_ms in fires_ms]


class Setting(NamedTuple):
    name: str
    value: Any  # As JSON, with secrets masked.
    source: Layer


def job_settings(job: Job, group: Group | None) -> list[Setting]:
    """Each setting that applies to a job, and where it comes from.

    A job's arguments are combined with its group's, so when both have some, the group's follow the job's
    under the same name.
    """
    shared = masked(group.to_dict()) if group else {}
    settings = []
    for name, (value, source) in effective(masked(job.to_dict()), shared).items():
        settings.append(Setting(name, value, source))
        if name in ("args", "kwargs") and source == "job" and name in shared:
            settings.append(Setting(name, shared[name], "group"))
    return settings


# The condition of a job, a run or the namespace, as an operator would say it.

Tone = Literal["good", "bad", "warn", "busy", "paused", "idle"]

RUN_TONES: dict[str, Tone] = {
    "succeeded": "good",
    "running": "busy",
    "awaiting": "busy",
    "waiting": "warn",
    "overdue": "bad",
    "missed": "warn",
    "skipped": "idle",
    "cancelled": "idle",
    **dict.fromkeys(FAILURES, "bad"),
}
_ENDINGS = {"timed_out": "timed out", "lost": "was lost with its node"}


class Condition(NamedTuple):
    """Whether a job ran, and if not, why."""

    tone: Tone
    label: str
    sentence: str
    error: str | None = None


def condition(stored: StoredJob, stats: Stats) -> Condition:
    found = _condition(stored, stats)
    if stored.problem and found.error != stored.problem:
        # A job with no fire can still be triggered, and one of a later release runs on that release's nodes.
        return found._replace(error="\n".join(filter(None, (stored.problem, found.error))))
    return found


def _condition(stored: StoredJob, stats: Stats) -> Condition:
    now, state = stats.now, stored.state
    if state == "broken":
        return Condition("bad", "Broken", "Set aside, and not firing.", stored.problem)
    if state == "retired":
        return Condition("idle", "Retired", "No live node declares it any more, so it does not fire.")

    # The other causes leave no failed run, so any that the history has is from an earlier time.
    has_failed = stored.failing and stored.failing_cause in (None, "failed")
    failure = last_failure(stored.history) if has_failed else None
    error = next((run.error for run in stored.active if run.error), failure.error if failure else None)
    if state == "paused":
        sentences = [pauses(stored, now), *([failing(stored, now)] if stored.failing else [])]
        return Condition("paused", "Paused", " ".join(map(sentence, sentences)), error)
    if state == "overdue" and stored.next_fire:
        cause = "no node has started it" if any(node.working for node in stats.nodes) else _no_work(stats)
        return Condition("bad", "Overdue", f"Was due {relative(stored.next_fire, now)}, but {cause}.", error)

    run = min(stored.active, key=lambda run: run.status == "waiting", default=None)
    if stored.failing:
        return Condition("bad", "Failing", _why_failing(stored, failure, run, stats), error)
    if run:
        return run_condition(run, stats)._replace(error=error)
    last = next((row for row in stored.history if not is_to_come(row, now)), None)
    tone = RUN_TONES[last.status] if last and state != "finished" else "idle"
    past = "It keeps no history." if not stored.history and stored.run_count else _ended(last, now)
    skips = [_ended(row, now) for row in stored.history[:1] if is_to_come(row, now)]
    return Condition(tone, state.capitalize(), " ".join([past, *skips]))


def _no_work(stats: Stats) -> str:
    live = [node for node in stats.nodes if node.live]
    paused_names = [node.name for node in live if node.paused]
    return f"no node is working{_paused_nodes(paused_names)}" if live else "no node is live"


def _why_failing(stored: StoredJob, failure: Run | None, run: Run | None, stats: Stats) -> str:
    if failure:
        is_last = failure is next(row for row in stored.history if not row.not_run)
        why = _ended(failure, stats.now, "Last run" if is_last else "An earlier run")
    elif run and run.error and stored.failing_cause in ("retrying", "overdue"):
        return progress(run, stats)
    else:
        why = sentence(failing(stored, stats.now))
    current = progress(run, stats) if run else ""
    return f"{why} Current run: {current[0].lower()}{current[1:]}" if current else why


def sentence(text: str) -> str:
    return f"{text[:1].upper()}{text[1:]}{'' if text.endswith(('.', '!', '?')) else '.'}"


def run_condition(run: Run, stats: Stats) -> Condition:
    """A run, a notice or a streak of fires, as what it is."""
    tone, label = RUN_TONES[run.status], run.status.replace("_", " ").capitalize()
    if is_to_come(run, stats.now):
        label = "To be skipped"
    elif is_on_lost_node(run, stats):
        tone, label = "bad", "Node lost"
    elif run.cancelling:
        tone, label = "warn", "Cancelling"
    elif run.cause == "notice":
        label = "Notice"
    elif run.status == "waiting" and run.error:
        label = "Retrying"
    text = progress(run, stats) if run.status in ACTIVE else _ended(run, stats.now, "It")
    return Condition(tone, label, text, run.error)


def progress(run: Run, stats: Stats) -> str:
    """How far an active run has come, and what it waits for."""
    now = stats.now
    what = "A notice about the job, not a run of it. " if run.cause == "notice" else ""
    if run.status == "waiting":
        cause = f"Attempt {run.attempt} failed" if run.error else f"Due {relative(run.scheduled_at, now)}"
        return f"{what}{cause}; waiting {waiting_for(run, stats)}."
    started = f"Started {relative(run.started_at or run.scheduled_at, now)} on {run.node}"
    attempt = f", attempt {run.attempt}" if run.attempt > 1 else ""
    return f"{what}{started}{attempt}{'; ' if (hitch := _hitch(run, stats)) else ''}{hitch}."


def _hitch(run: Run, stats: Stats) -> str:
    """What there is to say of a run that has started, besides that it runs."""
    if is_on_lost_node(run, stats):
        return "that node is lost, and the next live one deals with the run"
    if run.cancelling:
        return "it has been asked to stop, and is still running"
    if run.status == "awaiting":
        return f"awaiting its report, which is due {relative(run.report_by, stats.now)}"
    return "it is past its timeout" if run.status == "overdue" else ""


def run_detail(run: Run, stats: Stats) -> str:
    """What a run's status leaves unsaid, for a table that has the status beside it."""
    if run.report_by:
        return f"for its report, due {relative(run.report_by, stats.now)}"
    return waiting_for(run, stats) if run.status == "waiting" else _hitch(run, stats) or run.reason or ""


def _ended(run: Run | None, now: datetime, subject: str = "Last run") -> str:
    if run is None:
        return "Has not run yet."
    when = relative(run.finished_at or run.last_scheduled_at or run.scheduled_at, now)
    if is_to_come(run, now):
        return f"{'The fire' if run.count == 1 else 'The fires up to the one'} {when} will be skipped."
    if run.status in ("skipped", "missed"):
        fires = "Last fire was" if run.count == 1 else f"Last {run.count:,} fires were"
        return f"{fires} {run.status} {when} ({run.reason})."
    if run.status == "cancelled":  # One that was waiting does not keep the time of that.
        return f"{subject} was cancelled; it was due {relative(run.scheduled_at, now)}."
    attempts = f", after {run.attempt} attempts" if run.attempt > 1 else ""
    return f"{subject} {_ENDINGS.get(run.status, run.status)} {when}{attempts}."


def node_condition(node: Node, now: datetime) -> Condition:
    meanings: dict[str, tuple[Tone, str]] = {
        "lost": ("bad", "Its lease has ended. The next live node deals with its runs."),
        "stopping": ("warn", "It ends the runs that it has, and starts no more."),
        "paused": ("paused", sentence(paused(node.pause, now))),
        "live": ("good", ""),
    }
    tone, text = meanings[state := node_state(node)]
    return Condition(tone, state.capitalize(), text)


def has_lost_data(stats: Stats) -> bool:
    """Whether Redis was found empty so lately that someone may not have noticed."""
    return bool(stats.emptied_at and stats.now - stats.emptied_at < _LOSS_SHOWN)


def verdict(stats: Stats) -> Condition:
    """The whole namespace in one sentence."""
    found = _verdict(stats)
    if not has_lost_data(stats):
        return found
    loss = f"Redis lost its data {relative(stats.emptied_at, stats.now)}"
    return Condition(
        "bad", f"{found.label}; {loss}" if found.tone in ("bad", "warn") else loss, found.sentence
    )


def _verdict(stats: Stats) -> Condition:
    live = [node for node in stats.nodes if node.live]
    if not stats.jobs and not stats.broken:
        return Condition("idle", "No jobs yet", f"{counted(len(live), 'node')} live.")
    if not live:
        return Condition("bad", "No node is live", "Nothing runs until one is started.")
    if not any(node.working for node in live):
        return Condition("bad", "Every node is paused or stopping", "Nothing starts until one is resumed.")
    stranded = sum(queue.ready for queue in stats.queues if not queue.served)
    troubles = _tally(
        (stats.failing, "job", "failing"),
        (stats.overdue, "job", "overdue"),
        (stranded, "run", "waiting with no node"),
        (stats.broken, "record", "broken"),
    )
    warnings = _tally(
        (len(stats.absent_agents), "agent", "away"),
        (stats.retrying, "run", "retrying after an error"),
        (stats.undelivered, "notice", "undelivered"),
    )
    size = f"{counted(stats.jobs, 'job')} on {counted(len(live), 'node')}."
    if troubles or warnings:
        return Condition("bad" if troubles else "warn", ", ".join(troubles + warnings), size)
    return Condition("good", "Nothing is failing or overdue", size)


def _tally(*counts: tuple[int, str, str]) -> list[str]:
    return [
        f"{counted(number, noun)} {'is' if number == 1 else 'are'} {what}"
        for number, noun, what in counts
        if number
    ]
