"""Paces a burst to its target, if that is quick.

A run that finds no room waits in Redis and is taken later, which costs half as much again as starting it at
its commit. So when places are about to come free, the commit waits for them. A slow target must not hold up
the jobs behind it, so the time for which the node may be idle meanwhile is rationed.
"""

import asyncio
import time
from collections import Counter
from collections.abc import AsyncIterator, Container, Sequence

from keyspace_cron.node.capacity import ANY_QUEUE, Capacity

PART = 50  # This is half of a target's usual places, so one half works while the other is being committed.
IDLE_S_A_BATCH, MOST_IDLE_S = 0.002, 0.025


class Pacer:
    def __init__(self, capacity: Capacity) -> None:
        self._capacity = capacity
        self._idle_left_s = MOST_IDLE_S

    async def parts(self, queues: Sequence[str], starved: Container[str]) -> AsyncIterator[tuple[int, int]]:
        """Divide a batch of runs for these queues, and yield each part's bounds when its time has come."""
        capacity, first = self._capacity, 0
        self._idle_left_s = min(self._idle_left_s + IDLE_S_A_BATCH, MOST_IDLE_S)
        if len(queues) >= PART and ANY_QUEUE not in starved:
            queue = Counter(queues).most_common(1)[0][0]
            waiting = [position for position, one in enumerate(queues) if one == queue]
            may_wait = queue not in starved and capacity.limit_of(queue) >= PART
            while may_wait and await self._has_room(queue, min(len(waiting), PART)):
                if not (waiting := waiting[capacity.free_for(queue) :]):
                    break
                yield first, waiting[0]
                first = waiting[0]
        yield first, len(queues)

    async def _has_room(self, queue: str, places: int) -> bool:
        capacity, idle_s = self._capacity, _idle_s()
        try:
            async with asyncio.timeout(self._idle_left_s):
                while capacity.free_for(queue) < places:
                    capacity.released.clear()
                    await capacity.released.wait()
        except TimeoutError:
            return False
        finally:
            self._idle_left_s = max(self._idle_left_s - (_idle_s() - idle_s), 0)
        return True


def _idle_s() -> float:
    return time.monotonic() - time.thread_time()
