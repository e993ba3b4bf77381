"""Redis's clock, as seen from here. The machine's own time of day decides nothing."""

import math
import time


class Clock:
    def __init__(self) -> None:
        self.round_trip_ms = math.inf  # the shortest of late
        self._offset_ms = -math.inf
        self._read_at_s = -math.inf

    def observe(self, redis_us: int, sent_s: float, received_s: float) -> None:
        """Redis read its clock between two readings of ours. Move no further than that requires."""
        redis_ms = redis_us / 1000
        self._offset_ms = min(max(self._offset_ms, redis_ms - received_s * 1000), redis_ms - sent_s * 1000)
        self._read_at_s = time.time()
        self.round_trip_ms = min(self.round_trip_ms * 1.01, (received_s - sent_s) * 1000)

    def precise_ms(self) -> float:
        return time.monotonic() * 1000 + self._offset_ms

    def now_ms(self) -> int:
        return int(time.monotonic() * 1000 + self._offset_ms)

    @property
    def is_stale(self) -> bool:
        # By the time of day, because the monotonic clock stands still while a machine is suspended.
        return abs(time.time() - self._read_at_s) > 2

    @property
    def local_lead_ms(self) -> float:
        """How far this machine's time of day is ahead of Redis's."""
        return time.time() * 1000 - self.precise_ms()
