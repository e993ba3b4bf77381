"""A node's own figures, kept as plain numbers so that counting costs a run next to nothing."""

from bisect import bisect_left
from collections import Counter
from collections.abc import Iterable

from keyspace_cron.node.attempt import Attempt
from keyspace_cron.store.records import RUN_UNTIMED
from keyspace_cron.store.session import Beat


class Histogram:
    def __init__(self, *bounds_ms: float) -> None:
        self.bounds_ms = bounds_ms
        self.counts = [0] * (len(bounds_ms) + 1)  # not cumulative; the last is for everything beyond
        self.sum_ms = 0.0

    def add(self, values_ms: list[float]) -> None:
        self.sum_ms += sum(values_ms)
        for value_ms in values_ms:
            self.counts[bisect_left(self.bounds_ms, value_ms)] += 1


class Tally:
    def __init__(self, counted: Counter[str]) -> None:
        # By status, "retries", "woken_by_event" and "woken_by_sweep": what this node's scripts counted.
        self.counted = counted
        self.lateness = Histogram(1, 2.5, 5, 10, 25, 100, 250, 1000, 5000, 30_000, 300_000)
        self.duration = Histogram(1, 10, 100, 500, 1000, 5000, 30_000, 60_000, 300_000, 1_800_000, 3_600_000)
        self.loop_lag_ms = 0.0
        self.beat: Beat | None = None  # the latest, with the namespace's gauges

    def add(self, attempts: Iterable[Attempt]) -> None:
        ended = list(attempts)
        self.duration.add([attempt.duration_ms for attempt in ended])
        timed = [attempt for attempt in ended if attempt.number == 1 and not attempt.flags & RUN_UNTIMED]
        self.lateness.add([max(attempt.started_ms - attempt.fire_ms, 0) for attempt in timed])
