"""Reading a cron expression. One that dialects read differently is refused, never guessed at."""

import re
from contextlib import suppress
from functools import lru_cache

from keyspace_cron.text import counted, safe_repr, squeeze
from keyspace_cron.timing.cron_days import parse_calendar
from keyspace_cron.timing.cron_fields import HOUR, MINUTE, SECOND, WEEKDAY, expand
from keyspace_cron.timing.cron_search import Cron

MAX_CHARS = 1000
_MACROS = {
    "@YEARLY": "0 0 1 1 *",
    "@ANNUALLY": "0 0 1 1 *",
    "@MONTHLY": "0 0 1 * *",
    "@WEEKLY": "0 0 * * 0",
    "@DAILY": "0 0 * * *",
    "@MIDNIGHT": "0 0 * * *",
    "@HOURLY": "0 * * * *",
}
_RHYTHM = ("*", "0/", "00/")
_NO_COMMAND = "what follows the fields is not a weekday or year; a command belongs in `handler` or `webhook`"


def parse_cron(text: str) -> Cron:
    """Read five fields, six or seven with seconds first, or a macro such as `@daily`."""
    if not isinstance(text, str):
        raise ValueError(f'{safe_repr(text)} is not a cron expression; give text such as "0 9 * * MON"')
    if len(text) > MAX_CHARS:
        raise ValueError(
            f"{safe_repr(text)} is over the limit of {MAX_CHARS:,} characters; use ranges and steps"
        )
    return _parse(text)


@lru_cache(maxsize=16_384)
def _parse(typed: str) -> Cron:
    text = squeeze(typed)
    fields = text.upper().split()
    try:
        return _build(text, _expand_macro(fields) if text.startswith("@") else fields)
    except ValueError as cause:
        problem = _misplaced(text.split()) or str(cause)
        if problem == _NO_COMMAND or len(fields) > 7:  # A pasted command may hold a secret.
            text = " ".join([*text.split()[: 1 if text.startswith("@") else 5], "..."])
        raise ValueError(f"{safe_repr(text)} is not a valid cron expression: {problem}") from None


def _expand_macro(fields: list[str]) -> list[str]:
    if fields[0] == "@REBOOT":
        raise ValueError("@reboot is not a time; use `@lifespan` for work at start, or `at` to run once")
    if fields[0] == "@EVERY":
        raise ValueError('for an interval use the field `every`, as in every = "5m"')
    if fields[0] not in _MACROS:
        raise ValueError(f"the macros are {', '.join(_MACROS).lower()}")
    if len(fields) > 1:
        raise ValueError(_NO_COMMAND)
    return _MACROS[fields[0]].split()


def _build(text: str, fields: list[str]) -> Cron:
    if not 5 <= len(fields) <= 7:
        raise ValueError(
            f"it has {counted(len(fields), 'field')}; give five (minute hour day month weekday), "
            "or six or seven with seconds first and the year last"
        )
    second, minute, hour, day, month, weekday = ["0", *fields] if len(fields) == 5 else fields[:6]
    year = fields[6] if len(fields) == 7 else "*"
    seconds, minutes, hours = expand(SECOND, second), expand(MINUTE, minute), expand(HOUR, hour)
    calendar = parse_calendar("*" if day == "?" else day, month, "*" if weekday == "?" else weekday, year)
    if len(fields) > 5 and weekday not in ("*", "?"):
        _refuse_dialect_clash(day, weekday, maybe_quartz=day == "?" or len(fields) == 7)
    wildcard = minute.startswith(_RHYTHM) or hour.startswith(_RHYTHM) or len(hours) == 24
    return Cron(text, seconds, minutes, hours, calendar, not wildcard)


def _refuse_dialect_clash(day: str, weekday: str, *, maybe_quartz: bool) -> None:
    if day not in ("*", "?"):
        raise ValueError("with seconds, dialects differ on whether both day fields must match; set one to ?")
    if "/" in weekday:
        raise ValueError(
            "with seconds, a weekday step differs between dialects; list the days, as in MON,WED,FRI"
        )
    numbers = [int(number) for number in re.findall("(?<!#)[0-9]+", weekday)]
    # Quartz has no weekday 0, and 1-7 is the whole week either way.
    if maybe_quartz and numbers and 0 not in numbers and weekday != "1-7":
        names = {number: name for name, number in reversed(WEEKDAY.names.items())}
        spring, quartz = names[numbers[0] % 7], names[numbers[0] - 1]
        raise ValueError(f"weekday {numbers[0]} is {spring} in Spring but {quartz} in Quartz; write the name")


def _misplaced(fields: list[str]) -> str | None:
    """The cause, if a refused expression has parts from some other layout."""
    upper = [field.upper() for field in fields]
    if fields and upper[0].startswith(("TZ=", "CRON_TZ=")):
        return "the zone is not part of the expression; set `timezone`"
    if any(
        len(upper) > count and _is_valid(upper[:count]) and _is_command(upper[count]) for count in (5, 6, 7)
    ):
        return _NO_COMMAND
    if len(fields) != 6:
        return None
    if _is_valid(upper[:5]) and re.match(r"[0-9]{4}|\*$" if "?" in fields else "[0-9]{4}", fields[5]):
        return f"it has a year but no seconds; add seconds in front: {' '.join(['0', *fields])!r}"
    with suppress(ValueError):
        expand(SECOND, upper[5])
        if _is_valid(upper[:5]) and not _is_valid(upper[1:]):
            return f"seconds go first, not last: {' '.join([fields[5], *fields[:5]])!r}"
    return None


def _is_valid(fields: list[str]) -> bool:
    try:
        _build("", fields)
    except ValueError:
        return False
    return True


def _is_command(word: str) -> bool:
    """Whether a word looks like a path, a program or a comment rather than a weekday or a year."""
    words = {name.removesuffix("L") for name in re.findall("[A-Z]+", word)}
    return word.startswith(("#", "/")) or not words <= {*WEEKDAY.names, "", "H", "R"}
