"""Renews a node's lease from a thread of its own.

A lease says "this process is alive and will report its runs". A handler that blocks the event loop does
not make that untrue, and must not cause its run to be repeated elsewhere, so renewal cannot live on the
loop. But a loop that stays stalled past a run's timeout can no longer enforce it, and might never come
back. Then renewal stops, and the other nodes take over.
"""

import asyncio
import threading
from collections.abc import Callable
from contextlib import suppress

from keyspace_cron.node.service import RETRY_S
from keyspace_cron.store.failures import LeaseGone
from keyspace_cron.store.session import Beat, Session
from keyspace_cron.store.store import Store


class Lease:
    def __init__(
        self,
        store: Store,
        session: Session,
        lease_ms: int,
        report: Callable[[float], bytes],
        timed_out_since: Callable[[float], bool],
    ) -> None:
        self.loop_lag_ms = 0.0
        self._main_store = store
        self._session = session
        self._lease_s = lease_ms / 1000
        self._period_s = min(self._lease_s / 4, 1)
        self._report = report
        self._timed_out_since = timed_out_since
        self._main_loop = asyncio.get_running_loop()
        self._loop = asyncio.new_event_loop()
        self._task = self._loop.create_task(self._renew())
        self._hurry = asyncio.Event()
        self._answer: Beat | Exception | None = None
        self._answered = asyncio.Event()
        self._posted_ms: float | None = None  # while the main loop has not looked at an answer
        self._thread = threading.Thread(target=self._run, name="keyspace-cron lease", daemon=True)
        self._thread.start()

    async def next_beat(self) -> Beat:
        """The latest answer that has not been seen yet."""
        await self._answered.wait()
        self._answered.clear()
        if isinstance(self._answer, Beat):
            return self._answer
        raise self._answer or LeaseGone()

    def hurry(self) -> None:
        self._loop.call_soon_threadsafe(self._hurry.set)

    async def stop(self) -> None:
        self._loop.call_soon_threadsafe(self._task.cancel)
        await asyncio.to_thread(self._thread.join)
        self._loop.close()

    def _run(self) -> None:
        with suppress(asyncio.CancelledError, RuntimeError):  # the latter if the main loop has closed
            self._loop.run_until_complete(self._task)

    async def _renew(self) -> None:
        main = self._main_store
        store = Store(main.url, main.namespace, timeout_s=min(max(self._lease_s / 4, 0.5), 3))
        try:
            while True:
                pause_s = self._period_s
                self._hurry.clear()
                posted_ms = self._posted_ms
                stalled_ms = 0 if posted_ms is None else main.clock.precise_ms() - posted_ms
                if not (
                    posted_ms
                    and stalled_ms > pause_s * 500
                    and self._timed_out_since(posted_ms - pause_s * 1000)
                ):
                    try:
                        self._post(
                            await self._session.beat(store, self._report(max(stalled_ms, self.loop_lag_ms)))
                        )
                    except Exception as error:
                        self._post(error)
                        pause_s = min(pause_s, RETRY_S)
                with suppress(TimeoutError):
                    async with asyncio.timeout(pause_s):
                        await self._hurry.wait()
        finally:
            await store.close()

    def _post(self, answer: Beat | Exception) -> None:
        self._answer = answer
        if self._posted_ms is None:
            self._posted_ms = self._main_store.clock.precise_ms()
            self._main_loop.call_soon_threadsafe(self._deliver)

    def _deliver(self) -> None:
        posted_ms, self._posted_ms = self._posted_ms or 0, None
        self.loop_lag_ms = max(self._main_store.clock.precise_ms() - posted_ms, 0)
        self._answered.set()
