"""Decides when a node looks for due jobs.

Redis finds expired keys by sampling, so left alone a timer's event can be minutes late. The sweeper knows
the earliest fire, and touches its timer key at that instant, which makes Redis send the event at once.
The event wakes the dispatcher. The sorted set is the truth, though, and an event only says "look now":
when none comes, and anyway once a second, the sweeper wakes the dispatcher itself. It rests while heartbeats
find that nothing is about to be due.
"""

import asyncio
import time
from typing import Literal

from keyspace_cron.node.service import Alarm
from keyspace_cron.store import NEVER, Store, channels

WokenBy = Literal["event", "sweep"]
Events = Literal["on", "off", "flooded", "disconnected", "standby"]

SWEEP_S = 1.0
POLL_S = 0.1  # This is the period while wake messages cannot reach the node.
REST_S = 2.5  # This is a little longer than an idle node's time between heartbeats.
EVENT_WITHIN_MS = 3
UNANSWERED_TOUCHES = 3
# An idle Redis is slow to answer, so touching begins this early, and goes on while the timer is alive.
TOUCH_AHEAD_MS = 0.25
# The event loop's timers are only exact to 1 ms, so the last stretch before a fire is spent yielding to it.
# That keeps a core busy, so it is done for at most one fire in each period.
YIELD_THROUGH_MS = 1.6
YIELD_EVERY_S = 0.02


class Sweeper:
    def __init__(self, store: Store) -> None:
        self.events: Events = "disconnected"
        self.hears_wakes = False
        self.woken_by: WokenBy = "sweep"  # the cause of the latest wake
        self.on_duty = asyncio.Event()  # It is clear while an agent stands by; see `nodes/beat.lua`.
        self._rests_until_s = 0.0
        self._store = store
        self._alarm = Alarm(store.clock)
        self._next_job = b""
        self._woken = asyncio.Event()
        self._wakes = 0
        self._woken_ms = 0.0
        self._imminent = asyncio.Event()
        self._arrival = Alarm(store.clock)
        self._unanswered = 0
        self._touched_in_vain = False
        self._swept_s = self._yielded_s = -SWEEP_S

    def wake(self, woken_by: WokenBy) -> None:
        if woken_by == "event" or not self._woken.is_set():
            self.woken_by = woken_by
        self._wakes += 1
        self._woken_ms = self._store.clock.precise_ms()
        self._arrival.interrupt()
        self._woken.set()

    def rest(self, is_idle: bool) -> None:
        """Told by each heartbeat. If the next one is late, sweeping begins again by itself."""
        if is_idle and self.hears_wakes:
            self._rests_until_s = time.monotonic() + REST_S
        elif self._rests_until_s:
            self._rests_until_s = 0
            self._alarm.interrupt()

    def heard_event(self) -> None:
        self.events, self._unanswered = "on", 0
        self.wake("event")

    def expect(self, fire_ms: int, job_id: bytes, woken_by: WokenBy = "sweep") -> None:
        """Learn of a fire, which matters only if it is the earliest."""
        if fire_ms <= self._store.clock.now_ms():
            self.wake(woken_by)
        elif fire_ms < self._alarm.at_ms and self.on_duty.is_set():
            self._next_job = job_id
            self._alarm.bring_forward(fire_ms)

    async def woken(self) -> tuple[WokenBy, bool]:
        """For the dispatcher: wait for a reason to claim. Also says if that counts as this second's sweep."""
        while not self._woken.is_set():
            await self._woken.wait()
        self._woken.clear()
        if self._alarm.left_ms() <= 0:
            self._alarm.at_ms = NEVER  # The claim will say when the next fire is.
        now_s = time.monotonic()
        if sweep := now_s - self._swept_s >= self._period_s() * 0.9:
            self._swept_s = now_s
        return self.woken_by, sweep

    async def imminent(self) -> int:
        """For the dispatcher: wait until a fire is a moment away, and return it."""
        while True:
            await self._imminent.wait()
            self._imminent.clear()
            if self._alarm.left_ms() < 2 * self._near_ms() + self._lead_ms():
                return self._alarm.at_ms

    async def arrival(self, fire_ms: int) -> WokenBy:
        """For the dispatcher: wait for the wake that belongs to an imminent fire."""
        while self._woken_ms < fire_ms - self._lead_ms():
            left_ms = fire_ms + 2 * EVENT_WITHIN_MS - self._store.clock.precise_ms()
            if left_ms <= 0:
                return "sweep"
            await self._arrival.sleep(left_ms)
        return self.woken_by

    def claimed(self, found: bool) -> None:
        """A touch that brought no event, for a job that was really due, suggests that none are coming."""
        if found and self._touched_in_vain:
            self._unanswered += 1
            if self._unanswered >= UNANSWERED_TOUCHES and self.events == "on":
                self.events = "off"
        self._touched_in_vain = False

    async def run_once(self) -> None:
        lead_ms = self._lead_ms()
        left_ms, now_s = self._alarm.left_ms() - lead_ms, time.monotonic()
        sweep_in_ms = (max(self._swept_s + self._period_s(), self._rests_until_s) - now_s) * 1000
        if left_ms <= 0:
            await self._fire()
        elif left_ms > sweep_in_ms + 50:
            if sweep_in_ms <= 0:
                self.wake("sweep")
                sweep_in_ms = min(left_ms / 2, self._period_s() * 1000)
            await self._alarm.sleep(sweep_in_ms)
        elif now_s - self._yielded_s < YIELD_EVERY_S - left_ms / 1000:
            await self._alarm.sleep(left_ms)
        elif left_ms > self._near_ms() + 1:
            await self._alarm.sleep(left_ms * 0.99 - self._near_ms())  # Long sleeps run over a little.
        else:
            self._yielded_s = now_s
            self._imminent.set()
            while 0 < self._alarm.left_ms() - lead_ms <= left_ms:
                await asyncio.sleep(0)

    def _lead_ms(self) -> float:
        """How early to act: our clock lags Redis's by half a round trip, and a command takes another half."""
        return max(self._store.clock.round_trip_ms * 0.9, TOUCH_AHEAD_MS if self.events == "on" else 0)

    def _near_ms(self) -> float:
        return YIELD_THROUGH_MS + min(self._store.clock.round_trip_ms, 3)

    def _period_s(self) -> float:
        return SWEEP_S if self.hears_wakes else POLL_S

    async def _fire(self) -> None:
        fire_ms, job_id, wakes = self._alarm.at_ms, self._next_job, self._wakes
        self._alarm.at_ms = NEVER
        try:
            if self.events == "on":
                until_ms = fire_ms + TOUCH_AHEAD_MS
                while (
                    await channels.touch_timer(self._store, job_id)
                    and self._store.clock.precise_ms() < until_ms
                ):
                    pass
                if self._wakes == wakes:
                    await self._alarm.sleep(EVENT_WITHIN_MS)
                self._touched_in_vain = self._wakes == wakes
        finally:
            if self._wakes == wakes:
                self.wake("sweep")
