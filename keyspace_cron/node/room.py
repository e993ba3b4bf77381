"""How many more runs a node can start, in all and for each target."""

from collections.abc import Callable, Mapping

from keyspace_cron.model.definition import HANDLER_TARGET

ORIGIN_LIMIT = 100
# Many dead origins could fill a node. Its last tenth goes out in small shares, so the rest still get some.
CROWDED_ORIGIN_LIMIT = 5


class Room:
    def __init__(self, concurrency: int, handlers: Mapping[str, int]) -> None:
        self.free = concurrency
        self.on_release: Callable[[str], None] | None = None
        self._limits = {HANDLER_TARGET + name: limit for name, limit in handlers.items()}
        self._used: dict[str, int] = {}
        self._reserve = max(concurrency - ORIGIN_LIMIT, 0) // 9

    def for_target(self, target: str) -> int:
        limit = self._limits.get(target) or (0 if target.startswith(HANDLER_TARGET) else self._origin_limit())
        return min(limit - self._used.get(target, 0), self.free)

    def occupy(self, target: str) -> None:
        self.free -= 1
        self._used[target] = self._used.get(target, 0) + 1

    def release(self, target: str) -> None:
        self.free += 1
        if used := self._used[target] - 1:
            self._used[target] = used
        else:
            del self._used[target]
        if self.on_release:
            self.on_release(target)

    @property
    def has_just_left_reserve(self) -> bool:
        """Whether the last release lifted the limit of every origin."""
        return self.free == self._reserve + 1

    def offer(self) -> tuple[int, int, dict[str, int]]:
        """The room in all, for an origin that is not in use, and for every other target."""
        total = self.free - self._reserve if self.free > self._reserve else self.free
        rooms = {target: self.for_target(target) for target in (*self._limits, *self._used)}
        return total, self._origin_limit(), rooms

    def _origin_limit(self) -> int:
        return ORIGIN_LIMIT if self.free > self._reserve else CROWDED_ORIGIN_LIMIT
