"""The hard cases, which random changes would hardly ever bring about."""

import asyncio
from contextlib import suppress

from keyspace_cron.errors import StoreUnavailable
from keyspace_cron.model.views import Definitions, Progress
from tests.chaos.evidence import FOREVER, MAX_JITTER_MS, Life, Pause, Schedule, Span, now_ms
from tests.chaos.workload import LIMITS, from_ms, insist, to_ms
from tests.support.waiting import eventually

RESTLESS, EDITS_A_SECOND, INTERVALS, SWITCHED = 40, 16, 12, 10
PACED_S = 6
CROWD, LEAVE_CROWD = 400, 5
BEHIND_MINUTES, BEHIND, FEW_BEHIND = 25, 2000, 100
KILLERS_NEIGHBOURS, KILLER_PATIENCE_S = 50, 180
LONG_RUN_MS, ROUND_MS = 45_000, 120_000


async def sleep_until(at_ms):
    await asyncio.sleep((at_ms - now_ms()) / 1000)


class Episodes:
    def __init__(self, random, workload, faults):
        self._random, self._workload, self._faults = random, workload, faults
        self._client = workload.client
        self._restless, self._intervals, self._switched = [], [], []

    async def create(self):
        workload, pick, drafts = self._workload, self._random.choice, []
        for number in range(RESTLESS):
            # The fires of a handler that is away are still due when the next edits come.
            life = workload.with_any_policy(f"restless-{number}", handler="rare" if number % 5 == 0 else "")
            workload.define(life)
            self._restless.append(life)
            jitter_ms = MAX_JITTER_MS if number % 3 == 0 else 0
            drafts.append((life, workload.schedule(life, pick(workload.periods_s[:2]), jitter_ms)))
        for number in range(INTERVALS):
            life = Life(f"interval-{number}", overlap="allow", misfire="all")  # So each fire is a run.
            workload.define(life)
            self._intervals.append(life)
            drafts.append((life, workload.interval(life)))
        for number in range(SWITCHED * 3):
            group, host = [("held", None), (None, "switched"), ("held", "switched")][number % 3]
            life = Life(f"switched-{number}", group=group)
            workload.define(life, host=host)
            self._switched.append((life, {group, host}))
            drafts.append((life, workload.schedule(life, pick(workload.periods_s[:2]))))
        await workload.store(drafts)

    async def play_until(self, end_ms):
        plays = self._edit_at_fires, self._move_one_offs, self._flip_switches, self._crowds, self._burden
        await asyncio.gather(*(play(end_ms) for play in plays))

    # Edits

    async def _edit_at_fires(self, end_ms):
        while (second_ms := now_ms() // 1000 * 1000 + 1000) < end_ms:
            lives = self._random.sample(self._restless + self._intervals, EDITS_A_SECOND)
            await asyncio.gather(*(self._edit(life, second_ms) for life in lives))

    async def _edit(self, life, second_ms):
        workload, random, old = self._workload, self._random, life.schedules[-1]
        is_jittered = "jitter" in workload.fields[life.id]
        # It comes as the fire is due, or while the fire waits out its jitter.
        await sleep_until(second_ms + random.choice([0, old.shift_ms]) + random.uniform(-4, 12))
        if is_jittered and now_ms() < old.stored.answered_ms + MAX_JITTER_MS + 100:
            return  # The checker follows a fire through one change of jitter at a time.
        if old.first_ms is None:
            new = workload.interval(life)
        else:
            if not is_jittered and random.random() < 0.2:
                await self._skip_next(life)
            new = random.choice([workload.rezone, workload.rebound, workload.reschedule])(life)
        await workload.store([(life, new)])
        workload.changes += 1

    async def _skip_next(self, life):
        """Skips that follow closely would share a row, which cannot say which fires between them it means."""
        if None not in life.skips and now_ms() > max(life.skips, default=0) + 3000:
            try:
                life.skips.append(to_ms(await self._client.skip_next(life.id)))
            except StoreUnavailable:
                life.skips.append(None)

    async def _move_one_offs(self, end_ms):
        while now_ms() < end_ms - 1000:
            self._workload.changes += 1
            await self._random.choice([self._there_and_back, self._trigger_early])(self._workload.changes)
            await asyncio.sleep(self._random.uniform(0, 1))

    async def _there_and_back(self, number):
        workload, first_ms = self._workload, now_ms() - 2000
        life = Life(f"moved-{number}")
        workload.define(life)
        for at_ms in (first_ms, first_ms + self._random.choice([-500, 500, 4000]), first_ms):
            await workload.store([(life, workload.once(life, min(at_ms, workload.end_ms)))])
            await asyncio.sleep(self._random.choice([0, 0.2]))

    async def _trigger_early(self, number):
        workload, life = self._workload, Life(f"triggered-{number}")
        workload.define(life)
        await workload.store([(life, workload.once(life, workload.end_ms))])
        if (sent_ms := now_ms()) > workload.end_ms - 3000:
            return
        try:
            fires = [to_ms((await self._client.trigger(life.id)).scheduled_at)]
        except StoreUnavailable:  # A trigger is not safe to repeat, so only the job can say what happened.
            trace = await workload.read(life.id)
            fires = [row.fire_ms for row in trace.rows + trace.active if row.fire_ms != workload.end_ms]
        if fires:
            life.reschedule(Schedule.once(fires[0]), Span(sent_ms, now_ms()))

    # Pauses

    async def _flip_switches(self, end_ms):
        """A host is disabled while a group is held, with the four steps in any order."""
        client = self._client
        switches = [
            (
                "held",
                True,
                lambda: client.pause_group("held", hold=True),
                lambda: client.resume_group("held"),
            ),
            (
                "switched",
                False,
                lambda: client.disable_host("switched"),
                lambda: client.enable_host("switched"),
            ),
        ]

        async def flip(name, hold, pause, resume):
            await asyncio.sleep(self._random.uniform(0, 1))
            _, began = await insist(pause)
            await asyncio.sleep(self._random.uniform(1.5, 3))
            _, ended = await insist(resume)
            for life, names in self._switched:
                if name in names:
                    life.pauses.append(Pause(began, ended, hold))
            self._workload.changes += 1

        while now_ms() < end_ms - 4000:
            await asyncio.gather(*(flip(*switch) for switch in switches))
            await sleep_until(min(now_ms() + self._random.uniform(2000, 8000), end_ms))

    # Bursts

    async def _crowds(self, end_ms):
        """Enough one-offs share an instant to be claimed ahead of it, and then some of them are moved."""
        workload = self._workload
        if end_ms - now_ms() < LONG_RUN_MS:
            return  # A short run shares its machine with other tests, and has enough to do.
        while (at_ms := now_ms() // 1000 * 1000 + 4000) < end_ms:
            lives = [Life(f"crowd-{at_ms}-{n:03}") for n in range(CROWD)]
            for life in lives:
                workload.define(life)
            await workload.store([(life, workload.once(life, at_ms)) for life in lives])
            await sleep_until(at_ms - self._random.uniform(0, 500))
            await workload.store([(life, workload.once(life, at_ms + 1500)) for life in lives[-LEAVE_CROWD:]])
            workload.changes += 1
            await sleep_until(min(at_ms + self._random.uniform(3000, 9000), end_ms))

    # Burdens on other jobs

    async def _burden(self, end_ms):
        """One at a time, since each would hide what the others do. A short run has no time for a killer."""
        for number, round_ms in enumerate(range(self._workload.start_ms, end_ms, ROUND_MS)):
            await sleep_until(round_ms)
            is_long = end_ms - now_ms() > LONG_RUN_MS
            if is_long or not number:
                await self._pace_from_afar(number)
                await self._catch_up(number, BEHIND if is_long else FEW_BEHIND)
            if is_long:
                await sleep_until(min(now_ms() + 8000, end_ms))
                await self._kill_nodes(number)

    async def _pace_from_afar(self, number):
        workload = self._workload
        async with self._faults.distant_links():
            at_ms = min(now_ms() + 500, workload.end_ms)
            lives = [
                Life(f"paced-{number}-{n}", group="paced") for n in range(LIMITS["paced"].per_s * PACED_S)
            ]
            for life in lives:
                workload.define(life)
            await workload.store([(life, workload.once(life, at_ms)) for life in lives])
            await asyncio.sleep(PACED_S)

    async def _catch_up(self, number, count):
        """Restores an export of minutely jobs that are to run every fire that they have missed."""
        workload, drafts = self._workload, []
        first_ms = (now_ms() // 60_000 - BEHIND_MINUTES) * 60_000
        last_ms = min(now_ms() + 30_000, workload.end_ms)
        for n in range(count):
            life = Life(f"behind-{number}-{n}", handler="behind", misfire="all")
            workload.define(life, cron="* * * * *", end=from_ms(last_ms))
            drafts.append((life, Schedule(first_ms, 60_000, last_ms, Span(0, 0))))
        progress = {life.id: Progress(next_fire=from_ms(first_ms)) for life, _ in drafts}
        await workload.store(
            drafts, lambda jobs: self._client.apply(Definitions(jobs=jobs, progress=progress, is_export=True))
        )

    async def _kill_nodes(self, number):
        """A job ends its process whenever it runs, and its first fire is due together with harmless ones."""
        workload, at_ms = self._workload, now_ms() + 2000
        killer = Life(f"killer-{number}", handler="killer")
        workload.define(killer, every=1, start=from_ms(at_ms))
        neighbours = [Life(f"neighbour-{number}-{n}", handler="neighbour") for n in range(KILLERS_NEIGHBOURS)]
        for life in neighbours:
            workload.define(life, work_ms=100)
        schedule = Schedule(at_ms, 1000, at_ms + 86_400_000)
        await workload.store(
            [(killer, schedule), *((life, workload.once(life, at_ms)) for life in neighbours)]
        )

        async def is_over():
            await asyncio.sleep(0.5)
            trace = await workload.read(killer.id)
            return trace.pause_reason or sum(row.status == "lost" for row in trace.rows) > 2

        async def neighbours_are_done():
            await asyncio.sleep(0.5)
            return all([(await workload.read(life.id)).rows for life in neighbours])

        async with self._faults.fragile_node():
            with suppress(AssertionError):  # The checker says what is amiss.
                await eventually(is_over, KILLER_PATIENCE_S)
            await workload.delete(killer)
            trace = workload.last_words[killer.id, 0]
            if trace.pause_reason:  # It was paused at some time after its last run was due.
                last_ms = max((row.fire_ms for row in trace.rows if not row.reason), default=at_ms)
                killer.pauses.append(Pause(Span(last_ms, now_ms()), Span(FOREVER, FOREVER)))
            with suppress(AssertionError):
                await eventually(neighbours_are_done, KILLER_PATIENCE_S)
