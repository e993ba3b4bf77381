"""How long a failed run waits before its next attempt."""

from random import uniform

from keyspace_cron.timing.durations import HOUR_MS

_SPREAD = 1.2


def backoff_ms(first_ms: int, failures: int) -> int:
    """The wait after `failures` failed attempts: tripled each time, and up to a fifth longer at random.

    Growth stops at an hour, or at `first_ms` if the job asks for more than that from the start.
    """
    cap_ms = max(HOUR_MS, first_ms)
    # Leave room for the spread under the cap, so that runs which failed together stay apart.
    wait_ms = min(first_ms * 3 ** min(failures - 1, 20), cap_ms / _SPREAD)
    return min(max(round(wait_ms * uniform(1, _SPREAD)), first_ms), cap_ms)
