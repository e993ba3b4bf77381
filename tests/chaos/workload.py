"""The jobs, and an operator who keeps changing them and writes down each change."""

import asyncio
from datetime import UTC, datetime, timedelta

from keyspace_cron import Group
from keyspace_cron.errors import StoreUnavailable
from tests.chaos.evidence import FOREVER, Life, Pause, Row, Schedule, Span, Trace, now_ms
from tests.chaos.fleet import PATIENCE_S

RECURRING, ONE_OFFS, DISTANT = 1600, 500, 50
GROUP_LIMITS = {"limited": 4}
HISTORY = 1000
PERIODS_S = (1, 2, 3, 4, 5, 6, 10, 12, 15, 20, 30)  # each divides a minute, so cron can say it too
TICK_MS = 500  # fires that share an instant share their round trips, which keeps the run light
_EPOCH = datetime.fromtimestamp(0, UTC)
_MS = timedelta(milliseconds=1)
_REASONS = {"grace": "late", "earlier run": "overlap", "later fire": "superseded", "paused": "paused"}


def to_ms(instant):
    return None if instant is None else (instant - _EPOCH) // _MS


async def insist(request):
    """Repeat a request until it is answered. Returns the answer, and when it may have taken effect."""
    sent_ms = now_ms()
    while True:
        try:
            return await request(), Span(sent_ms, now_ms())
        except StoreUnavailable:
            if now_ms() - sent_ms > PATIENCE_S * 1000:
                raise
            await asyncio.sleep(0.1)


def why_passed(run):
    """In a word, why a streak of fires did not run; empty for a run."""
    if run.status not in ("skipped", "missed"):
        return ""
    return next((word for text, word in _REASONS.items() if text in run.reason), run.reason)


def _row(run):
    fire_ms, last_ms = to_ms(run.scheduled_at), to_ms(run.last_scheduled_at) or 0
    return Row(run.status, fire_ms, run.id, run.attempt, run.node or "", why_passed(run), run.count, last_ms)


class Workload:
    def __init__(self, random, client, webhook_url, start_ms, end_ms):
        self.lives = {}  # by job id, oldest first
        self.last_words = {}  # by (job id, position among its lives): the trace read before a delete
        self.changes = 0
        self._random = random
        self._client = client
        self._webhook_url = webhook_url
        self._start_ms, self._end_ms = start_ms, end_ms
        # The history must have room for every fire.
        self._periods_s = [s for s in PERIODS_S if (end_ms - start_ms) / (s * 1000) < HISTORY - 10]
        self._fields = {}
        self._group_pauses = []
        self._resumes = {}  # by job id, or None for the group: when, and the pause to end

    async def create(self):
        await self._client.put_group(Group(name="limited", concurrency=GROUP_LIMITS["limited"]))
        await self._client.put_group(Group(name="pausable"))
        drafts = [self._recurring(f"job-{number}") for number in range(RECURRING)]
        for number in range(ONE_OFFS):
            at_ms = self._random.randrange(self._start_ms, self._end_ms, TICK_MS)
            drafts.append(self._one_off(f"once-{number}", at_ms))
        for at_ms in range(self._start_ms, self._end_ms + 1, TICK_MS):
            drafts.append(self._one_off(f"tick-{at_ms - self._start_ms}", at_ms))
        for number in range(DISTANT):
            drafts.append(self._one_off(f"distant-{number}", self._end_ms + 3_600_000 + number))
            drafts[-1][1].unhandled_ms = drafts[-1][1].first_ms
        await self._store(drafts)

    async def change_until(self, end_ms):
        changes = [self._edit, self._reschedule, self._pause, self._replace, self._add_one_off]
        while now_ms() < end_ms:
            job_id = f"job-{self._random.randrange(RECURRING)}"
            if job_id not in self._resumes:
                await self._random.choice(changes)(self.lives[job_id][-1])
                self.changes += 1
            await self._resume_until(now_ms())
            await asyncio.sleep(self._random.uniform(0, 0.3))
        await self._resume_until(FOREVER)

    async def read(self, job_id):
        stored, _ = await insist(lambda: self._client.get(job_id, history=HISTORY))
        if not stored:
            return Trace()
        rows = [_row(run) for run in reversed(stored.history)]
        return Trace(rows, [_row(run) for run in stored.active], to_ms(stored.next_fire))

    # Making jobs. A draft is a life and its new schedule, if it has one.

    def _recurring(self, job_id):
        pick = self._random.choice
        life = Life(
            job_id,
            overlap=pick(["skip", "skip", "skip", "queue", "allow"]),
            misfire=pick(["once", "once", "skip", "all"]),
            grace_ms=pick([2000, 60_000]),
        )
        period_s, work_ms, share = pick(self._periods_s), 0, self._random.random()
        if share < 0.02:  # slow enough to meet its next fire; catching up on all of them would never end
            period_s, life.misfire = pick(self._periods_s[:2]), "once"
            work_ms = pick([1250, 2250])
        elif share < 0.03:
            period_s, work_ms, life.group = pick(self._periods_s[2:]), 100, "limited"
        elif share < 0.08:
            work_ms = 250
        elif share < 0.12 and life.misfire != "all":
            life.group, life.pauses = "pausable", self._group_pauses
        self._define(life, work_ms)
        return life, self._schedule(life, period_s)

    def _one_off(self, job_id, at_ms):
        life = Life(job_id)
        self._define(life, self._random.choice([0, 0, 250, 1250]))
        self._fields[job_id]["at"] = _EPOCH + at_ms * _MS
        return life, Schedule(at_ms, 1, at_ms, None)

    def _define(self, life, work_ms):
        share = self._random.random
        life.webhook, life.recover = share() < 0.1, share() < 0.85
        # A failing job that must run every fire in turn would fall ever further behind.
        fail_percent = 40 if share() < 0.06 and life.misfire != "all" else 0
        life.retries = self._random.choice([0, 1, 2])
        target = {"handler": "in_thread" if share() < 0.15 else "on_loop"}
        self._fields[life.id] = {
            "id": life.id,
            **({"webhook": self._webhook_url} if life.webhook else target),
            "kwargs": {"work_ms": work_ms, "fail_percent": fail_percent},
            "overlap": life.overlap,
            "misfire": life.misfire,
            "grace": life.grace_ms / 1000,
            "retries": life.retries,
            "backoff": life.backoff_ms / 1000,
            "recover": life.recover,
            "group": life.group,
            "history": HISTORY,
        }
        self.lives.setdefault(life.id, []).append(life)

    def _schedule(self, life, period_s):
        soonest_s = max(now_ms(), self._start_ms - 1000) // 1000 + 1
        first_ms = (soonest_s + self._random.randrange(period_s)) * 1000
        rule = {"cron": f"{first_ms // 1000 % period_s}-59/{period_s} * * * * *", "every": None}
        if self._random.random() < 0.7:
            first_ms += TICK_MS if self._random.random() < 0.3 else 0
            rule = {"cron": None, "every": period_s}
        # An edit counts as a new schedule only if it differs from the last one.
        last_ms = self._end_ms + len(life.schedules) % TICK_MS
        if first_ms >= self._end_ms:
            return self._schedule(life, 1) if period_s > 1 else None
        self._fields[life.id] |= rule | {"start": _EPOCH + first_ms * _MS, "end": _EPOCH + last_ms * _MS}
        return Schedule(first_ms, period_s * 1000, last_ms, None)

    async def _store(self, drafts):
        for life, _ in drafts:
            self._fields[life.id]["kwargs"]["version"] = len(life.versions)
        _, span = await insist(lambda: self._client.put_many([self._fields[life.id] for life, _ in drafts]))
        for life, schedule in drafts:
            life.versions.append(span)
            if schedule:
                schedule.stored = span
                life.schedules.append(schedule)
        return span

    # Changes

    async def _edit(self, life):
        await self._store([(life, None)])

    async def _reschedule(self, life):
        old = life.schedules[-1]
        is_slow = self._fields[life.id]["kwargs"]["work_ms"] > 1000
        trace = await self.read(life.id)
        period_s = old.period_ms // 1000 if is_slow or life.group else self._random.choice(self._periods_s)
        if new := self._schedule(life, period_s):
            span = await self._store([(life, new)])
            old.unhandled_ms, old.dropped_ms = trace.armed_ms or FOREVER, span.answered_ms

    async def _replace(self, life):
        """Delete the job, and at once make another with its id."""
        trace = self.last_words[life.id, len(self.lives[life.id]) - 1] = await self.read(life.id)
        _, life.deleted = await insist(lambda: self._client.delete(life.id))
        last = life.schedules[-1]
        last.unhandled_ms, last.dropped_ms = trace.armed_ms or FOREVER, life.deleted.answered_ms
        new_life, schedule = self._recurring(life.id)
        if schedule:
            await self._store([(new_life, schedule)])
        else:
            self.lives[life.id].pop()

    async def _add_one_off(self, _):
        at_ms = now_ms() + self._random.randrange(-1000, 2000)
        await self._store([self._one_off(f"added-{self.changes}", min(at_ms, self._end_ms))])

    async def _pause(self, life):
        if life.group == "pausable":
            if None in self._resumes:
                return
            name, hold = None, False
            _, began = await insist(lambda: self._client.pause_group("pausable"))
        elif life.misfire != "all":  # how far behind such a job may be is not something the checker knows
            name, hold = life.id, life.pauses[0].hold if life.pauses else self._random.random() < 0.5
            _, began = await insist(lambda: self._client.pause(name, hold=hold))
        else:
            return
        life.pauses.append(Pause(began, None, hold))
        self._resumes[name] = (now_ms() + self._random.randrange(500, 6000), life.pauses[-1])

    async def _resume_until(self, until_ms):
        for name, (at_ms, pause) in list(self._resumes.items()):
            if at_ms <= until_ms:
                del self._resumes[name]
                _, pause.ended = await insist(
                    lambda name=name: (
                        self._client.resume(name) if name else self._client.resume_group("pausable")
                    )
                )
