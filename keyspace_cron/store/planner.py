"""Works out what the scripts cannot: when a job fires, which of its due fires runs, and with what settings.

Every plan is made here, whether for a due fire, a trigger, a skip or a job that is being stored. A plan is
made from what was read and decides nothing: the script that receives it checks that it still holds.
"""

import logging
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime
from functools import lru_cache
from secrets import randbelow
from zlib import crc32

from keyspace_cron.errors import InvalidInput
from keyspace_cron.model.settings import Fields, RunSettings
from keyspace_cron.model.views import Pause, Progress, Source
from keyspace_cron.store import specs
from keyspace_cron.store.schema import NEVER, EntryRecord, JobFlag, JobRecord, PlanRecord, RunFlag, run_id
from keyspace_cron.store.specs import UnknownFeature, schedule_of
from keyspace_cron.timing.instants import to_ms
from keyspace_cron.timing.misfire import choose
from keyspace_cron.timing.schedule import Schedule

log = logging.getLogger("keyspace_cron")

_SOURCE_FLAGS = {"client": 0, "file": JobFlag.KEPT, "declared": JobFlag.KEPT | JobFlag.DECLARED}
_OUT_OF_STEP = JobFlag.HELD | JobFlag.CATCHING_UP | JobFlag.BACKDATED
UNREADABLE = RunSettings({"handler": "", "recurring": True})  # No node has this handler, so an attempt fails.


@dataclass(slots=True)
class Plannable:
    """A stored job, with all that is needed to plan it."""

    id: str
    record: JobRecord
    spec: bytes
    group: bytes  # the definition of its group, if it has one
    host: bytes


@dataclass(slots=True)
class Plan(PlanRecord):
    """A plan, with what stays in Python so that the run can start without being read back."""

    settings: RunSettings = UNREADABLE
    arguments: bytes = b""
    text: bytes = b""  # what the script is sent beside the record: the call, a reason or a feature


class PlanTemplate:
    """The part of a plan that all jobs with the same settings, group and host share."""

    def __init__(self, line: bytes, group: bytes, host: bytes, recurring: bool) -> None:
        fields = specs.merge(line, group, host, recurring)
        self.settings = settings = RunSettings(fields)
        self.call_line = specs.encode(fields) + b"\n"
        # These are the fields of a PlanRecord from `target` to `run_flags`.
        self.fields = (
            settings.queue,
            settings.notice_queue,
            settings.history,
            settings.overlap,
            not recurring,
            RunFlag.RECOVER if settings.recover else 0,
        )


_cached_template = lru_cache(maxsize=4096)(PlanTemplate)


def plan_due(job: Plannable, now_ms: int) -> Plan:
    """Plan a claimed job. One that this node cannot plan is set aside, or left to a later release."""
    record = job.record
    try:
        plan, schedule, shift_ms = _plan_next_fire(job)
        fire_ms = record.fire_ms
        if fire_ms == record.last_fire_ms or (fire_ms < record.last_fire_ms and schedule.recurring):
            plan.run_id = ""  # An edit has brought back a fire that was already dealt with.
        elif (
            record.flags & _OUT_OF_STEP or plan.next_ms <= now_ms or now_ms - fire_ms > plan.settings.grace_ms
        ):
            _catch_up(plan, schedule, shift_ms, record.flags, now_ms)
    except UnknownFeature as error:
        return Plan(job.id, record.incarnation, record.revision, action="leave", text=error.feature.encode())
    except Exception as error:  # Whatever is in the record, it must not stop the other jobs.
        cause = str(error)[:200] if job.spec.count(b"\n") == 2 else "its record is damaged"
        reason = f"it cannot be read ({cause}); store the job or its group again to repair it"
        log.error("job %r is set aside: %s", job.id, reason)
        text = reason.encode(errors="replace")
        return Plan(job.id, record.incarnation, record.revision, action="set_aside", text=text)
    return plan


def plan_skip(job: Plannable) -> Plan:
    return _plan_next_fire(job)[0]


def plan_trigger(job: Plannable, now_ms: int) -> Plan:
    plan = _plan_next_fire(job)[0]
    plan.cause, plan.trigger_nonce = "trigger", 1 + randbelow(2**32 - 1)
    plan.fire_ms, plan.run_id = now_ms, run_id(plan.incarnation, now_ms, plan.trigger_nonce)
    plan.one_off = False  # Unlike the fire of a one-off, a trigger may be skipped.
    return plan


def _plan_next_fire(job: Plannable) -> tuple[Plan, Schedule, int]:
    """The plan of a fire that is on time, with the job's schedule and its share of the jitter."""
    job_id, record, group, host = job.id, job.record, job.group, job.host
    schedule_line, settings_line, arguments = job.spec.split(b"\n")
    schedule = schedule_of(schedule_line)
    is_short = len(settings_line) + len(group) + len(host) < 4096
    template = (_cached_template if is_short else PlanTemplate)(
        settings_line, group, host, schedule.recurring
    )
    if arguments:
        specs.check_arguments(arguments)
    incarnation, fire_ms, shift_ms = record.incarnation, record.fire_ms, schedule.shift_ms(job_id)
    next_ms = None if fire_ms == NEVER else schedule.after(fire_ms, shift_ms)
    plan = Plan(
        job_id,
        incarnation,
        record.revision,
        run_id(incarnation, fire_ms),
        fire_ms,
        NEVER if next_ms is None else next_ms,
        schedule.max_runs,
        *template.fields,
    )
    plan.settings, plan.arguments, plan.text = template.settings, arguments, template.call_line + arguments
    return plan, schedule, shift_ms


def _catch_up(plan: Plan, schedule: Schedule, shift_ms: int, flags: int, now_ms: int) -> None:
    """Amend the plan of a job that is late, or has several fires due."""
    settings, held = plan.settings, flags & JobFlag.HELD
    choice = choose(
        schedule,
        plan.fire_ms,
        now_ms,
        shift_ms,
        misfire="once" if held else settings.misfire,
        grace_ms=settings.grace_ms,
        overlaps=settings.overlap != "skip" and not held,
    )
    if choice.not_run:
        plan.not_run = "paused" if held else "late" if choice.late else "superseded"
        plan.not_run_count = choice.not_run
        plan.not_run_first_ms, plan.not_run_last_ms = plan.fire_ms, choice.last_not_run_ms
    plan.fire_ms, plan.next_ms = choice.fire_ms, _or_never(schedule.after(choice.fire_ms, shift_ms))
    plan.run_id = run_id(plan.incarnation, choice.fire_ms) if choice.runs else ""
    plan.in_turn = choice.in_turn or bool(flags & JobFlag.CATCHING_UP and settings.misfire == "all")
    if flags & (JobFlag.HELD | JobFlag.BACKDATED):
        plan.run_flags |= RunFlag.UNTIMED


def plan_entry(fields: Fields, schedule: Schedule, source: Source, now_ms: int) -> EntryRecord:
    """Plan the first fire of a job that is being stored."""
    job_id = fields["id"]
    fire_ms = schedule.first(now_ms, schedule.shift_ms(job_id))
    return EntryRecord(
        job_id,
        fields.get("group", ""),
        fields.get("host", ""),
        _SOURCE_FLAGS[source] | JobFlag.MANUAL * schedule.manual,
        rule_digest(schedule),
        schedule.max_runs,
        NEVER if fire_ms is None else fire_ms,
    )


def restore_entry(entry: EntryRecord, progress: Progress) -> None:
    """Let an exported job go on where it was. A one-off whose run had not ended fires again."""
    entry.flags = entry.flags & JobFlag.MANUAL | _SOURCE_FLAGS[progress.source]
    entry.fire_ms = _instant_ms(progress.unfinished or progress.next_fire, NEVER)
    entry.last_fire_ms = -1 if progress.unfinished else _instant_ms(progress.last_fire, -1)
    entry.run_count = max(progress.runs - bool(progress.unfinished), 0)
    entry.paused_until = paused_until_ms(progress.pause)
    entry.hold = bool(progress.pause and progress.pause.hold)


def replan_entry(entry: EntryRecord, spec: bytes, old_spec: bytes, old: JobRecord, now_ms: int) -> None:
    """Let an edit of a job's bounds or jitter neither repeat a fire, nor lose one, nor move an interval."""
    entry.replanned = True
    schedule = schedule_of(spec.partition(b"\n")[0])
    with suppress(InvalidInput, UnknownFeature):  # A spec that cannot be read is replaced as if it were new.
        old_schedule = schedule_of(old_spec.partition(b"\n")[0])
        if old_schedule.rule_key == schedule.rule_key:
            shift_ms, old_shift_ms = schedule.shift_ms(entry.job_id), old_schedule.shift_ms(entry.job_id)
            pending_ms = None if old.fire_ms == NEVER else old.fire_ms - old_shift_ms
            done_ms = None if old.last_fire_ms < 0 else old.last_fire_ms - old_shift_ms
            entry.fire_ms = _or_never(schedule.resume(now_ms, shift_ms, pending_ms, done_ms))
            entry.keeps_rule, entry.shift_change_ms = True, shift_ms - old_shift_ms


@lru_cache(maxsize=4096)
def rule_digest(schedule: Schedule) -> int:
    """It can be short: if two rules share one, `replan_entry` still tells them apart."""
    return crc32(schedule.rule_key.encode()) & 0xFFFF


def paused_until_ms(pause: Pause | None) -> int:
    return _instant_ms(pause.until, NEVER) if pause else 0


def _instant_ms(instant: datetime | None, otherwise: int) -> int:
    return otherwise if instant is None else to_ms(instant)


def _or_never(fire_ms: int | None) -> int:
    return NEVER if fire_ms is None else fire_ms
