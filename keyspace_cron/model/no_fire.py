"""Says why a job was stored with no fire to come.

Such a job is not refused, because a service that stores it at every start must go on working after its end.
"""

import re
from datetime import timedelta

from keyspace_cron.model.job import BOUNDS
from keyspace_cron.model.settings import Fields
from keyspace_cron.model.views import StoredJob
from keyspace_cron.timing.instants import instant_ms
from keyspace_cron.timing.schedule import Schedule

# A valid rule has a fire after its start, and without these parts its fires repeat as the calendar does.
_RULE_MAY_END = re.compile("COUNT|UNTIL|INTERVAL|EXDATE")
_RULE_BOUNDS = BOUNDS - {"start"}


def foreseen(fields: Fields, now_ms: int) -> str | None:
    """Why a job that is created at `now_ms` will never fire, if that is so and it is not manual."""
    # Only bounds, the calendar's end or the end that an expression names can leave a schedule with no fire.
    if "rrule" in fields:
        may_be_over = bool(_RULE_MAY_END.search(fields["rrule"])) or not _RULE_BOUNDS.isdisjoint(fields)
    else:
        may_end = "cron" in fields and fields["cron"].count(" ") == 6
        may_be_over = may_end or not BOUNDS.isdisjoint(fields) or ("at" in fields and "jitter" in fields)
    if not may_be_over or "manual" in fields or "delay" in fields:
        return None
    schedule = Schedule(fields)
    return (
        _reason(fields, now_ms) if schedule.first(now_ms, schedule.shift_ms(fields["id"])) is None else None
    )


def explained(stored: StoredJob, now_ms: int) -> StoredJob:
    """The job, with its `problem` set if it has no fire to come and its schedule never had one."""
    job = stored.definition
    if job is None or job.manual or stored.problem or stored.next_fire or stored.dormant_fire:
        return stored
    last = stored.last_fire  # If it is out of bounds, it belongs to the job as it was before an edit.
    if (
        last is None
        or (job.start and last < job.start)
        or (job.end and last - job.end > (job.jitter or timedelta()))
    ):
        stored.problem = _reason(job.canonical, now_ms)
    return stored


def _reason(fields: Fields, now_ms: int) -> str:
    if "end" in fields and instant_ms(fields["end"]) <= now_ms:
        cause = f"its end, {fields['end']}, is past"
    elif BOUNDS.isdisjoint(fields):
        cause = "its schedule has no time left"
    elif "holidays" in fields:
        cause = "its schedule has no time left that start, end, exclude and holidays allow"
    else:
        cause = "its schedule has no time left that start, end and exclude allow"
    return f"it has no fire to come: {cause}. Past fires are not run; `trigger` runs it once"
