"""Rate limits such as `10/s`."""

import re
from datetime import timedelta
from functools import lru_cache
from typing import NamedTuple

from keyspace_cron.text import safe_repr, squeeze
from keyspace_cron.timing.durations import duration_ms, format_duration

_RATE = re.compile(r"([0-9]{1,9})(?: runs?)?(?: ?/ ?| per | every | an? )(.+)")
_EXAMPLES = 'write it like "10/s", "100 per minute" or "5/10s"'


class Rate(NamedTuple):
    """At most `runs` starts in `period_ms`."""

    runs: int
    period_ms: int

    def __str__(self) -> str:
        period = format_duration(timedelta(milliseconds=self.period_ms))
        return f"{self.runs}/{period[1:] if period[0] == '1' and period[1:].isalpha() else period}"


def parse_rate(text: str) -> Rate:
    """Read a number of runs and the period they are spread over."""
    try:
        if not isinstance(text, str) or len(text) > 100:
            raise ValueError(_EXAMPLES)
        return _parse(text)
    except ValueError as cause:
        raise ValueError(f"{safe_repr(text)} is not a valid rate: {cause}") from None


@lru_cache(maxsize=1024)
def _parse(text: str) -> Rate:
    match = _RATE.fullmatch(squeeze(text).lower())
    if not match:
        raise ValueError(_EXAMPLES)
    runs, period = match.groups()
    rate = Rate(int(runs), duration_ms(f"1{period}" if period.isalpha() else period))
    if not rate.runs or not rate.period_ms:
        raise ValueError(f"the runs and the period must be above zero; {_EXAMPLES}")
    return rate
