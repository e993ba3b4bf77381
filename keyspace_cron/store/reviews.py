"""What a node looks at apart from fires: deadlines and backfills. `lua/lib/reviews.lua` lists the kinds."""

import logging
from collections.abc import Iterator
from typing import cast

from keyspace_cron.model.run import FailingCause, failing_reason
from keyspace_cron.store import callbacks, planner, runs
from keyspace_cron.store.namespace import text
from keyspace_cron.store.nodes import Session
from keyspace_cron.store.planner import Plan, Plannable
from keyspace_cron.store.redis.pool import Argument
from keyspace_cron.store.schema import BACKFILL, JOB, PLAN

log = logging.getLogger("keyspace_cron")


async def carry_out(session: Session) -> int:
    """Claim, plan and commit a batch of the reviews that are due. Returns when to do so again."""
    again_ms, unreported, claimed = await session.run("reviews/claim")
    if late := runs.read_assigned(session.store, session.callback_key, *unreported):
        await callbacks.time_out(session.store, late)
    if claimed or late:
        planned = (part for one in claimed for part in _planned(*one))
        again_ms, failed = await session.run("reviews/commit", *planned)
        if failed:  # No run has failed, so nothing else would tell the log.
            job_id, cause, detail = map(text, failed[0])
            others = f", and so are {len(failed) - 1} more" if failed[1:] else ""
            reason = failing_reason(cast("FailingCause", cause), detail)
            log.warning("job %r is failing, because %s%s", job_id, reason, others)
    return int(again_ms)


def _planned(
    member: bytes, record: bytes, spec: bytes, group: bytes, host: bytes, backfill: bytes | None
) -> Iterator[Argument]:
    kind, _, job_id = text(member).partition(":")
    job = Plannable(job_id, JOB.decode(record), spec, group, host)
    goes_by_grace = kind in ("unserved", "abandoned")
    try:
        plan = planner.plan_backfill(job, BACKFILL.decode(backfill)) if backfill else planner.plan_notice(job)
    except Exception:  # It is damaged or from a later release, and must not stop the other jobs.
        plan = Plan(job_id, job.record.incarnation, job.record.revision)
        plan.action = "fire" if goes_by_grace else "leave"  # The default `grace` is better than none.
    limit_ms = plan.settings.grace_ms if goes_by_grace else plan.settings.expect_success_ms
    yield from (member, limit_ms, PLAN.encode(plan), plan.text)
