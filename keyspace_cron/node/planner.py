"""Works out what to do with each claimed job: which fire runs, and when the next one is."""

import orjson

from keyspace_cron.model.definition import schedule_of
from keyspace_cron.store import records
from keyspace_cron.store.plans import Plan, pack_unreadable, terms_of
from keyspace_cron.store.records import JOB, NEVER
from keyspace_cron.store.session import Claim
from keyspace_cron.timing.misfire import choose
from keyspace_cron.timing.schedule import Schedule

_UNUSUAL = records.JOB_HELD | records.JOB_CATCHING_UP | records.JOB_BACKDATED


def plan(claim: Claim, now_ms: int) -> tuple[list[Plan], list[tuple[bytes, bytes, str]]]:
    """The plans; and for each job that cannot be read, its id, the plan that sets it aside, and why."""
    plans, unreadable = [], []
    defined = claim.defined()
    group = host = b""
    for job_id, state, spec in zip(claim.ids, claim.states, claim.specs, strict=True):
        incarnation, revision, fire_ms, last_fire_ms, _, _, flags = JOB.unpack_numbers(state)
        try:
            line, settings, arguments = (spec or b"").split(b"\n")
            if arguments:
                orjson.loads(arguments)
            if defined:
                group_name, host_name, _ = state[JOB.size :].split(b"\0", 2)
                group, host = defined.get(b"group:" + group_name, b""), defined.get(b"host:" + host_name, b"")
            schedule = schedule_of(line)
            terms = terms_of(settings, group, host, schedule.recurring)
            shift_ms = schedule.shift_ms(job_id.decode())
            next_ms = schedule.after(fire_ms, shift_ms)
            made = Plan(job_id, incarnation, revision, fire_ms, next_ms, terms, arguments, schedule.max_runs)
            if fire_ms == last_fire_ms or (fire_ms < last_fire_ms and schedule.recurring):
                made.run_id = ""  # an edit has brought back a fire that was dealt with
            elif flags & _UNUSUAL or made.next_ms <= now_ms or now_ms - fire_ms > terms.settings.grace_ms:
                _catch_up(made, schedule, shift_ms, flags, now_ms)
            plans.append(made)
        except Exception as error:  # whatever is in the record, it must not stop the others
            cause = str(error)[:200] if spec and spec.count(b"\n") == 2 else "its record is damaged"
            reason = f"it cannot be read ({cause}); store the job or its group again to repair it"
            unreadable.append((job_id, pack_unreadable(job_id, incarnation, revision), reason))
    return plans, unreadable


def _catch_up(made: Plan, schedule: Schedule, shift_ms: int, flags: int, now_ms: int) -> None:
    """Amend the plan of a job that is late, or has several fires due."""
    settings, held = made.terms.settings, flags & records.JOB_HELD
    choice = choose(
        schedule,
        made.fire_ms,
        now_ms,
        shift_ms,
        misfire="once" if held else settings.misfire,
        grace_ms=settings.grace_ms,
        overlaps=settings.overlap != "skip" and not held,
    )
    if choice.passed:
        reason = records.REASON_LATE if choice.late else records.REASON_SUPERSEDED
        made.passed = (
            choice.passed,
            made.fire_ms,
            choice.last_passed_ms,
            records.REASON_PAUSED if held else reason,
        )
    next_ms = schedule.after(choice.fire_ms, shift_ms)
    made.fire_ms, made.next_ms = choice.fire_ms, NEVER if next_ms is None else next_ms
    made.run_id = records.run_id(made.incarnation, choice.fire_ms) if choice.runs else ""
    if choice.in_turn or (flags & records.JOB_CATCHING_UP and settings.misfire == "all"):
        made.flags |= records.PLAN_IN_TURN
    if flags & (records.JOB_HELD | records.JOB_BACKDATED):
        made.run_flags |= records.RUN_UNTIMED
