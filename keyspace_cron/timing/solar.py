"""When the sun rises, sets and so on at a place, from astral."""

from datetime import date
from functools import lru_cache
from importlib.util import find_spec
from reprlib import repr as brief

from keyspace_cron.timing.zones import DAY_S, EPOCH_ORDINAL, LAST_DAY

EVENTS = ("dawn", "sunrise", "noon", "sunset", "dusk")
_TWILIGHT_ZENITH = 96.0  # Civil twilight: the sun's centre is 6 degrees below the horizon.
_HORIZON_ZENITH = 90 + 16 / 60  # Its upper edge touches the horizon; astral adds refraction.
_SEARCH_DAYS = 4 * 366  # At a pole the sun can cross the horizon between two days' events for years.


class Sun:
    """One daily event at one place."""

    def __init__(self, event: str, latitude: float, longitude: float) -> None:
        if event not in EVENTS:
            raise ValueError(f"{brief(event)} is not a solar event; use one of {', '.join(EVENTS)}")
        if not (-90 <= latitude <= 90 and -180 <= longitude <= 180):
            raise ValueError(
                f"{latitude}, {longitude} is not a place; latitude is -90 to 90 and longitude -180 to 180"
            )
        if find_spec("astral") is None:
            raise ValueError("solar schedules need the extra `solar`: pip install 'keyspace-cron[solar]'")
        self._place = (event, float(latitude), float(longitude))

    def next_s(self, from_s: int) -> int | None:
        """The first event at or after an instant. Days without one are passed over."""
        today = from_s // DAY_S
        for day in range(today - 1, min(today + _SEARCH_DAYS, LAST_DAY)):
            event_s = _event_s(*self._place, day)
            if event_s is not None and event_s >= from_s:
                return event_s
        return None


@lru_cache(maxsize=8192)
def _event_s(event: str, latitude: float, longitude: float, day: int) -> int | None:
    """The event that belongs to the place's solar noon on a day counted from 1970.

    astral.sun.sunrise() and its kin go by calendar date, which can hold two such events or none.
    Each noon has at most one.
    """
    from astral import Observer, SunDirection, sun

    observer = Observer(latitude, longitude)
    noon_s = int(sun.noon(observer, date.fromordinal(day + EPOCH_ORDINAL)).timestamp())
    if event == "noon":
        return noon_s
    zenith = _TWILIGHT_ZENITH if event in ("dawn", "dusk") else _HORIZON_ZENITH
    rising = event in ("dawn", "sunrise")
    direction = SunDirection.RISING if rising else SunDirection.SETTING
    middle_s = noon_s + (-DAY_S if rising else DAY_S) // 4
    # astral moves an event that falls before UTC midnight on by a day, so the day before may hold it.
    for asked in (day, day - 1):
        try:
            found = sun.time_of_transit(observer, date.fromordinal(asked + EPOCH_ORDINAL), zenith, direction)
        except ValueError:
            continue  # The sun stays above or below that height all day.
        if abs(found.timestamp() - middle_s) < DAY_S / 2:
            return int(found.timestamp())
    return None
