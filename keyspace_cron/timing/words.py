"""Times, lengths and counts as people say them."""

from datetime import datetime, timedelta
from functools import lru_cache

_UNITS_S = (("d", 86_400), ("h", 3600), ("m", 60), ("s", 1))


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def some(names: list[str], limit: int = 10) -> str:
    more = f" and {len(names) - limit:,} more" if len(names) > limit else ""
    return ", ".join(names[:limit]) + more


@lru_cache(maxsize=4096)
def length(span: timedelta) -> str:
    """To two units at most: 12ms, 1.5s, 3m 20s, 2d 4h."""
    seconds = span.total_seconds()
    if seconds < 1:
        return f"{seconds * 1000:.0f}ms" if seconds >= 0.001 else "<1ms"
    if seconds < 10:
        return f"{round(seconds, 1):g}s"
    rest_s = round(seconds)
    parts: list[str] = []
    for name, unit_s in _UNITS_S:
        count, rest_s = divmod(rest_s, unit_s)
        if count or parts:
            parts.append(f"{count:,}{name}" if count else "")
    return " ".join(parts[:2]).strip()


def relative(moment: datetime | None, now: datetime) -> str:
    if moment is None:
        return "-"
    span = timedelta(seconds=round(abs((moment - now).total_seconds())))
    if not span:
        return "in <1s" if moment > now else "just now"
    return f"in {length(span)}" if moment > now else f"{length(span)} ago"


def exact(moment: datetime) -> str:
    return f"{moment:%a %Y-%m-%d %H:%M:%S %Z}"


def when(moment: datetime, now: datetime) -> str:
    return f"{exact(moment)} ({relative(moment, now)})"
