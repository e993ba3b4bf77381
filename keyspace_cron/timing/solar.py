"""When the sun rises, sets and so on at a place, from astral."""

from functools import lru_cache
from importlib.util import find_spec
from math import degrees
from typing import Literal, get_args

from keyspace_cron.errors import MissingExtra
from keyspace_cron.text import safe_repr
from keyspace_cron.timing.instants import ceil_s
from keyspace_cron.timing.zones import DAY_S, LAST_DAY

SolarEvent = Literal["dawn", "sunrise", "noon", "sunset", "dusk"]
EVENTS = get_args(SolarEvent)
_TWILIGHT_ZENITH = 96.0  # Civil twilight: the sun's centre is 6 degrees below the horizon.
_HORIZON_ZENITH = 90 + 16 / 60  # Its upper edge touches the horizon.
_MAX_LATITUDE = 89.8  # astral's own limit; the formula divides by zero at a pole.
_DEGREE_S = DAY_S / 360
_EPOCH_JULIAN_DAY = 2_440_587.5
_SEARCH_DAYS = 4 * 366  # At a pole the sun can cross the horizon between two days' events for years.


class Sun:
    """The rule of `solar`: one daily event at one place."""

    def __init__(self, event: str, latitude: float, longitude: float) -> None:
        if event not in EVENTS:
            raise ValueError(f"{safe_repr(event)} is not a solar event; use one of {', '.join(EVENTS)}")
        if not (-90 <= latitude <= 90 and -180 <= longitude <= 180):
            raise ValueError(
                f"{latitude}, {longitude} is not a place; latitude is -90 to 90 and longitude -180 to 180"
            )
        if find_spec("astral") is None:
            raise MissingExtra(
                "solar", "solar schedules need the package astral; install it with: pip install astral"
            )
        self._place = (event, float(latitude), float(longitude))

    def next_s(self, from_s: int) -> int | None:
        """The first event at or after an instant. Days without one are passed over."""
        today = from_s // DAY_S
        for day in range(today - 2, min(today + _SEARCH_DAYS, LAST_DAY)):
            event_s = _event_s(*self._place, day)
            if event_s is not None and event_s >= from_s:
                return event_s
        return None

    def next_ms(self, from_ms: int, anchor_ms: int) -> int | None:
        event_s = self.next_s(ceil_s(from_ms))
        return None if event_s is None else event_s * 1000

    def count(self, from_ms: int, end_ms: int, anchor_ms: int) -> int:
        total = 0
        while (event_ms := self.next_ms(from_ms, anchor_ms)) is not None and event_ms < end_ms:
            total, from_ms = total + 1, event_ms + 1
        return total


def identify_solar(event: str, latitude: float, longitude: float) -> str:
    # Adding 0.0 gives equal numbers one spelling: 52 becomes 52.0, and -0.0 becomes 0.0.
    return f"{event}|{latitude + 0.0}|{longitude + 0.0}"


def describe_solar(event: str, latitude: float, longitude: float) -> str:
    name = "solar noon" if event == "noon" else event
    return f"At {name} at {_describe_angle(latitude, 'NS')}, {_describe_angle(longitude, 'EW')}"


def _describe_angle(angle: float, sides: str) -> str:
    return f"{abs(angle):g}\N{DEGREE SIGN}{sides[angle < 0]}"


@lru_cache(maxsize=8192)
def _event_s(event: str, latitude: float, longitude: float, day: int) -> int | None:
    """The event that belongs to the place's solar noon on a day counted from 1970.

    Each noon has at most one. Functions such as astral.sun.sunrise() go by calendar date instead, and so
    drop or double an event that drifts across midnight. That is why this calls astral's lower-level ones.
    """
    from astral import SunDirection, julian, refraction_at_zenith, sun

    zenith = _TWILIGHT_ZENITH if event in ("dawn", "dusk") else _HORIZON_ZENITH
    zenith += refraction_at_zenith(zenith)
    direction = SunDirection.RISING if event in ("dawn", "sunrise") else SunDirection.SETTING
    latitude = min(max(latitude, -_MAX_LATITUDE), _MAX_LATITUDE)
    greenwich_noon_s = (day + 0.5) * DAY_S
    event_s, angle = greenwich_noon_s - longitude * _DEGREE_S, 0.0
    for _ in range(2):  # The sun's position is taken at noon, then at the first estimate.
        century = julian.julianday_to_juliancentury(_EPOCH_JULIAN_DAY + event_s / DAY_S)
        if event != "noon":
            try:
                angle = sun.hour_angle(latitude, sun.sun_declination(century), zenith, direction)
            except ValueError:
                return None  # The sun stays above or below that height all day.
        event_s = greenwich_noon_s - (longitude + degrees(angle)) * _DEGREE_S - sun.eq_of_time(century) * 60
    return int(event_s)
