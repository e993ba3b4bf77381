"""How many more runs a node can start, in all and for each target."""

import asyncio
from collections.abc import Callable, Mapping

from keyspace_cron.model.queues import NOTICES, on_agent, scheme_feature
from keyspace_cron.model.targets import TARGETS, is_installed
from keyspace_cron.store.runs import Offer

ANY_QUEUE = ""
ORIGIN_LIMIT = 100
# Many dead origins could fill a node. Its last tenth is given out in small shares, so that others get some.
CROWDED_ORIGIN_LIMIT = 5
# A free place goes to the target that has had the least. Now and then the longest wait goes first instead, so
# that a large backlog moves even on a node that is always full.
OLDEST_FIRST_EVERY = 8


class Capacity:
    """Targets are named by their queues. A handler has its own limit, and all origins have the same one."""

    def __init__(self, concurrency: int, handlers: Mapping[str, int], agent: str | None = None) -> None:
        self.concurrency = self.free = concurrency
        self.handlers = dict(handlers)
        self.agent = agent  # An agent has room only for the jobs of its host, and for notices.
        targets = [target for target in TARGETS.values() if is_installed(target)]
        self.extras = [target.name for target in targets if target.extra_modules]
        schemes = [scheme for target in targets if target.on_every_node for scheme in target.schemes]
        self._open_schemes = {NOTICES, *(on_agent(scheme, agent) for scheme in schemes)}
        self.on_release: Callable[[str], None] | None = None
        self.released = asyncio.Event()  # Each release sets it.
        self.limits = {
            on_agent(TARGETS["handler"].queue(name, None), agent): limit for name, limit in handlers.items()
        }
        self.features = {*self.limits, *(scheme_feature(scheme, agent) for scheme in schemes)}
        self._used: dict[str, int] = {}
        self._offers = 0
        self._reserve = max(concurrency - ORIGIN_LIMIT, 0) // 9

    def limit_of(self, queue: str) -> int:
        if queue in self.limits:
            return self.limits[queue]
        return self._origin_limit() if queue.partition(":")[0] in self._open_schemes else 0

    def free_for(self, queue: str) -> int:
        return min(self.limit_of(queue) - self._used.get(queue, 0), self.free)

    def reserve(self, queue: str) -> bool:
        """Occupy a place if one is free, and say whether one was."""
        used = self._used.get(queue, 0)
        if is_free := self.free > 0 and used < self.limit_of(queue):
            self.free -= 1
            self._used[queue] = used + 1
        return is_free

    def occupy(self, queue: str) -> None:
        self.free -= 1
        self._used[queue] = self._used.get(queue, 0) + 1

    def release(self, queue: str) -> None:
        self.free += 1
        if used := self._used[queue] - 1:
            self._used[queue] = used
        else:
            del self._used[queue]
        self.released.set()
        if self.on_release:
            self.on_release(queue)

    @property
    def has_just_left_reserve(self) -> bool:
        """Whether the last release raised the limit of every origin."""
        return self.free == self._reserve + 1

    def offer(self) -> Offer:
        self._offers += 1
        total = self.free - self._reserve if self.free > self._reserve else self.free
        scheme_limits = dict.fromkeys(self._open_schemes, self._origin_limit())
        return Offer(total, self.limits, scheme_limits, self._used, self._offers % OLDEST_FIRST_EVERY == 0)

    def _origin_limit(self) -> int:
        return ORIGIN_LIMIT if self.free > self._reserve else CROWDED_ORIGIN_LIMIT
