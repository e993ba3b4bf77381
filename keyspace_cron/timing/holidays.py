"""Calendars of public and market holidays, from the package holidays. Days count from 1970-01-01."""

import re
from datetime import date
from functools import lru_cache
from importlib.util import find_spec

from keyspace_cron.errors import MissingExtra
from keyspace_cron.text import nearest, safe_repr, squeeze
from keyspace_cron.timing.extras import newer_holidays
from keyspace_cron.timing.windows import Window, cut, days_to_ms, window_from
from keyspace_cron.timing.zones import DAY_S, date_of, day_of

_LAST_YEAR = 2100  # The package knows no holidays after it, so no later day is known to be free.
_MAX_CHARS = 100


class Holidays:
    """One calendar. Nothing is imported until a day is asked about."""

    def __init__(self, name: str) -> None:
        self._name = name

    def require(self) -> None:
        """Raise MissingExtra unless this process has the calendar."""
        _require(self._name)

    def has(self, day: int) -> bool:
        return day in _days(self._name, date_of(day).year)

    def window_from(self, zone: str, time_ms: int) -> Window | None:
        """The stretch with no holiday that holds an instant, or else the next one. New Year ends each."""
        for year in range(date_of(time_ms // 1000 // DAY_S - 1).year, _LAST_YEAR + 1):
            if window := window_from(_windows(self._name, zone, year), time_ms):
                return window
        return None


def canonical_calendar(typed: str) -> str:
    """The package's spelling of a name such as "de-by". Without the package, storing the job is refused."""
    name = squeeze(typed)[:_MAX_CHARS]
    if find_spec("holidays") is None:
        return name.upper()
    return "-".join(filter(None, _find(name)))


def _require(name: str) -> tuple[str, str | None]:
    if find_spec("holidays") is None:
        fix = "install it with: pip install holidays"
        raise MissingExtra("holidays", f"holiday calendars need the package holidays; {fix}")
    try:
        return _find(name)
    except ValueError:
        what = f"this release of the package holidays has no calendar {safe_repr(name)}"
        raise MissingExtra(newer_holidays(), f"{what}; run: pip install --upgrade holidays") from None


@lru_cache(maxsize=1024)
def _find(name: str) -> tuple[str, str | None]:
    """The code of a calendar's country or market, and of its region if it names one."""
    import holidays
    from holidays.registry import COUNTRIES, FINANCIAL

    # An entry has a class's name and then its codes. A market may have a code that is also a country's.
    entries = [*FINANCIAL.values(), *COUNTRIES.values()]
    codes = {one.upper(): one if one.isupper() else entry[1] for entry in entries for one in entry}
    if whole := codes.get(name.upper().replace(" ", "")):
        return whole, None
    country, *rest = re.split(" ?[-_/ ] ?", name, maxsplit=1)
    if not (code := codes.get(country.upper())):
        near = nearest(name, map(str.lower, codes), cutoff=0.75)
        fix = 'give a country, a region or a market, such as "US", "DE-BY" or "NYSE"'
        fix = f'did you mean "{codes[near.upper()]}"?' if near else fix
        raise ValueError(f"{safe_repr(name)} is not a known holiday calendar; {fix}")
    calendar = holidays.country_holidays(code)
    regions = {one: one for one in calendar.subdivisions} | calendar.subdivisions_aliases
    if region := {one.upper(): own for one, own in regions.items()}.get(rest[0].upper()):
        return code, region
    choices = f", or add one of {', '.join(calendar.subdivisions)}" if regions else ""
    raise ValueError(f'{safe_repr(name)} names no region that {code} has; write "{code}"{choices}')


@lru_cache(maxsize=4096)
def _days(name: str, year: int) -> frozenset[int]:
    code, region = _require(name)
    import holidays

    found = holidays.country_holidays(code, subdiv=region, years=year)  # It takes a market's code too.
    return frozenset(map(day_of, found))


@lru_cache(maxsize=4096)
def _windows(name: str, zone: str, year: int) -> list[Window]:
    first, end = day_of(date(year, 1, 1)), day_of(date(year + 1, 1, 1))
    free = cut([(first, end)], ((day, day + 1) for day in _days(name, year)))
    return [days_to_ms(days, zone) for days in free]
