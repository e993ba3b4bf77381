"""Renews a node's lease from a thread of its own.

A lease says "this process is alive and will report its runs". A handler that blocks the event loop does
not make that untrue, and must not cause its run to be repeated elsewhere, so renewal cannot live on the
loop. But a loop that stays stalled past a run's timeout can no longer enforce it, and might never come
back. Then renewal stops, and the other nodes take over.
"""

import asyncio
import threading
from collections.abc import Callable, Sequence
from contextlib import suppress

from keyspace_cron.node.service import RETRY_S
from keyspace_cron.store import LeaseGone, Store, nodes
from keyspace_cron.store.nodes import Heartbeat, Report, Session

PERIOD_S, IDLE_PERIOD_S = 1, 2


class Lease:
    def __init__(
        self,
        session: Session,
        lease_ms: int,
        report: Callable[[float], Report],
        timed_out_since: Callable[[float], bool],
        pulses: Sequence[Callable[[], None]],
    ) -> None:
        self.loop_lag_ms = 0.0
        self._session = session
        self._clock = session.store.clock
        self._lease_s = lease_ms / 1000
        self._period_s = min(self._lease_s / 4, PERIOD_S)
        main, timeout_s = session.store, min(max(self._lease_s / 4, 0.5), 3)
        self._store = Store(main.url, main.namespace, timeout_s=timeout_s)  # for the thread
        self._report = report
        self._timed_out_since = timed_out_since
        self._main_loop = asyncio.get_running_loop()
        self._loop = asyncio.new_event_loop()
        self._task = self._loop.create_task(self._renew())
        self._hurry = asyncio.Event()
        self._answer: Heartbeat | Exception | None = None
        self._answered = asyncio.Event()
        self._ended = asyncio.Event()
        self._posted_ms: float | None = None  # It is set while the main loop has not picked up an answer.
        if pulses:
            self._loop.call_soon(self._pulse, pulses)
        self._thread = threading.Thread(target=self._run, name="keyspace-cron lease", daemon=True)
        self._thread.start()

    async def next_heartbeat(self) -> Heartbeat:
        """The latest answer that has not been seen yet."""
        await self._answered.wait()
        self._answered.clear()
        if isinstance(self._answer, Heartbeat):
            return self._answer
        raise self._answer or LeaseGone()

    def hurry(self) -> None:
        self._loop.call_soon_threadsafe(self._hurry.set)

    async def stop(self) -> None:
        self._loop.call_soon_threadsafe(self._task.cancel)
        await self._ended.wait()
        self._thread.join()
        self._loop.close()

    def _run(self) -> None:
        with suppress(RuntimeError):  # It comes if the main loop has closed.
            try:
                with suppress(asyncio.CancelledError):
                    self._loop.run_until_complete(self._task)
            finally:
                self._main_loop.call_soon_threadsafe(self._ended.set)

    async def _renew(self) -> None:
        try:
            while True:
                self._hurry.clear()
                pause_s = await self._renew_once()
                with suppress(TimeoutError):
                    async with asyncio.timeout(pause_s):
                        await self._hurry.wait()
        finally:
            await self._store.close()

    def _pulse(self, pulses: Sequence[Callable[[], None]]) -> None:
        """This does not wait for Redis, since runs go on through an outage."""
        if self._stalled_ms() is not None:
            for pulse in pulses:
                pulse()
        self._loop.call_later(self._period_s, self._pulse, pulses)

    def _stalled_ms(self) -> float | None:
        """How long the main loop has not answered, or None if that is reason to give up the lease."""
        posted_ms, period_ms = self._posted_ms, self._period_s * 1000
        stalled_ms = 0 if posted_ms is None else self._clock.precise_ms() - posted_ms
        if posted_ms and stalled_ms > period_ms / 2 and self._timed_out_since(posted_ms - period_ms):
            return None
        return stalled_ms

    async def _renew_once(self) -> float:
        """Returns how long to wait before the next renewal."""
        if (stalled_ms := self._stalled_ms()) is None:
            return self._period_s
        try:
            report = self._report(max(stalled_ms, self.loop_lag_ms))
            self._post(heartbeat := await nodes.beat(self._store, self._session, report))
        except Exception as error:
            self._post(error)
            return min(self._period_s, RETRY_S)
        return min(self._lease_s / 4, IDLE_PERIOD_S) if heartbeat.is_idle else self._period_s

    def _post(self, answer: Heartbeat | Exception) -> None:
        self._answer = answer
        if self._posted_ms is None:
            self._posted_ms = self._clock.precise_ms()
            self._main_loop.call_soon_threadsafe(self._deliver)

    def _deliver(self) -> None:
        posted_ms, self._posted_ms = self._posted_ms or 0, None
        self.loop_lag_ms = max(self._clock.precise_ms() - posted_ms, 0)
        self._clock.catch_up_with(self._store.clock)  # An idle node runs no other script.
        self._answered.set()
