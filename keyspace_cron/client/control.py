"""What an operator does to one job or one node."""

from datetime import datetime, timedelta
from secrets import randbelow

from keyspace_cron.client.base import clean, missing
from keyspace_cron.client.queries import Queries
from keyspace_cron.errors import Conflict, InvalidInput
from keyspace_cron.model.definition import schedule_of
from keyspace_cron.model.run import Run
from keyspace_cron.model.views import Pause
from keyspace_cron.store import reading, records, writing
from keyspace_cron.store.plans import Plan, terms_of
from keyspace_cron.text import safe_repr
from keyspace_cron.timing.durations import parse_duration
from keyspace_cron.timing.instants import from_ms, parse_instant

Until = datetime | timedelta | str | None


class Control(Queries):
    async def pause(self, id: str, *, until: Until = None, hold: bool = False) -> None:
        """Skip the job's fires until it is resumed, or until a time or for a duration.

        With `hold`, it runs once on resume if it was due meanwhile. A one-off is always held.
        """
        if not await writing.set_pause(self.store, "job", clean(id), await self._pause(until, hold)):
            raise missing("job", id)

    async def resume(self, id: str) -> None:
        """End the job's own pause. That of its group or host stays."""
        if not await writing.set_pause(self.store, "job", clean(id), None):
            raise missing("job", id)

    async def trigger(self, id: str) -> Run:
        """Run the job now, even if paused. The run is `waiting`, or `skipped` if `overlap` forbids it."""
        verdict = "stale"
        while verdict == "stale":
            plan = await self._plan(id, triggered=True)
            verdict = await writing.trigger(self.store, plan)
        run = Run(plan.run_id, clean(id), "waiting", from_ms(plan.fire_ms), cause="trigger")
        if verdict == "skip":
            run.status, run.not_run = "skipped", "overlap"
        return run

    async def skip_next(self, id: str) -> datetime:
        """Leave out the job's next fire, and return its time."""
        while True:
            plan = await self._plan(id, triggered=False)
            if await writing.skip(self.store, plan):
                return from_ms(plan.fire_ms)

    async def cancel_run(self, id: str, *, run_id: str | None = None) -> int:
        """Cancel a job's active runs on whatever node, or just one of them. Returns how many there were."""
        cancelled = await writing.cancel(self.store, clean(id), clean(run_id or "", "run_id"))
        if cancelled < 0:
            raise missing("job", id)
        return cancelled

    async def pause_node(self, name: str) -> None:
        """Stop a node from starting runs. Those under way go on."""
        if not await writing.pause_node(self.store, clean(name, "name"), True):
            raise missing("node", name)

    async def resume_node(self, name: str) -> None:
        if not await writing.pause_node(self.store, clean(name, "name"), False):
            raise missing("node", name)

    async def _pause(self, until: Until, hold: bool) -> Pause:
        if until is None:
            return Pause(None, hold)
        now = await self.now()
        try:
            is_instant = isinstance(until, datetime) or (isinstance(until, str) and not _is_duration(until))
            end = parse_instant(until, None) if is_instant else now + parse_duration(until)  # type: ignore[arg-type]
        except (ValueError, OverflowError) as error:
            fix = "give a time with its offset, such as 2030-01-31T18:00Z, or a duration, such as 2h"
            raise InvalidInput.at("until", f"{safe_repr(str(until))} will not do; {fix}") from error
        if end <= now:
            raise InvalidInput.at("until", f"{end.isoformat()} is past; give a time in the future")
        return Pause(end, hold)

    async def _plan(self, id: str, *, triggered: bool) -> Plan:
        """A plan for a run now, or else for the job's next fire."""
        found = await reading.jobs_named(self.store, [clean(id)], 0)
        if not found:
            raise missing("job", id)
        stored, spec, state = found[0]
        if state is None or stored.state in ("broken", "retired"):
            cause = stored.problem or "no live node declares it"
            raise Conflict(f"job {safe_repr(id)} is {stored.state}: {cause}")
        if not triggered and stored.next_fire is None:
            raise Conflict(f"job {safe_repr(id)} has no next fire to skip")

        line, settings, arguments = spec.split(b"\n")
        schedule = schedule_of(line)
        group, host = await self._definition("group", state.group), await self._definition("host", state.host)
        terms = terms_of(settings, group, host, schedule.recurring)
        identity = (stored.id.encode(), state.incarnation, state.revision)
        if not triggered:
            return Plan(
                *identity, state.fire_ms, schedule.after(state.fire_ms, schedule.shift_ms(stored.id)), terms
            )
        plan = Plan(
            *identity, self.store.clock.now_ms(), None, terms, arguments, serial=1 + randbelow(2**32 - 1)
        )
        plan.flags &= ~records.PLAN_ONE_OFF
        plan.run_flags |= records.RUN_TRIGGERED
        return plan

    async def _definition(self, kind: writing.Kind, name: str) -> bytes:
        found = await reading.definitions(self.store, kind, [name]) if name else {}
        return found[name].text if found else b"{}"


def _is_duration(text: str) -> bool:
    try:
        parse_duration(text)
    except ValueError:
        return False
    return True
