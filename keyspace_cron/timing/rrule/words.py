"""A recurrence rule in English. The words come from what the search uses, so they agree with the fires."""

from keyspace_cron.text import counted, join_words
from keyspace_cron.timing.cron.search import DAILY, Cron
from keyspace_cron.timing.cron.words import describe_numbers, describe_ranges, describe_times, ordinals
from keyspace_cron.timing.instants import LAST_MS, MONTHS, WEEKDAYS, from_ms
from keyspace_cron.timing.rrule.search import Days, Recurrence

_PERIODS = {"DAILY": "day", "WEEKLY": "week", "MONTHLY": "month", "YEARLY": "year"}
_FROM_MONDAY = (*WEEKDAYS[1:], WEEKDAYS[0])


def describe_rrule(found: Recurrence) -> str:
    """For instance "At 09:00, every 2 weeks, on Monday"."""
    rule, days, period = found.rule, found.days, _PERIODS[found.rule.frequency]
    parts = [describe_times(Cron("", found.seconds, found.minutes, found.hours, DAILY, fixed=True))]
    parts.append(f"every {period if rule.interval == 1 else counted(rule.interval, period)}")
    if rule.week_start and (days.weeks or (period == "week" and (rule.interval > 1 or found.positions))):
        parts[-1] += f" (weeks start on {_FROM_MONDAY[rule.week_start]})"
    if conditions := _conditions(days):
        parts.append(f"on {', if that is '.join(conditions)}")
    if days.weeks:
        parts.append(f"{'in' if conditions else 'on each day of'} {describe_numbers('week', days.weeks)}")
    if days.months:
        parts.append(f"in {join_words(describe_ranges(days.months, ('', *MONTHS)))}")
    if found.positions:
        parts.append(f"but only the {ordinals(found.positions)} of those in the {period}")
    if rule.start:
        parts.append(f"starting {_wall(found.start_s)[:10]}")
    if rule.count:
        parts.append(counted(rule.count, "time"))
    if rule.until:
        parts.append(f"until {_wall(found.end_s - 1)}")
    if rule.exceptions:
        parts.append(f"with {counted(len(set(rule.exceptions)), 'exception')}")
    return ", ".join(parts)


def _conditions(days: Days) -> list[str]:
    """What a day has to be. It must meet all of them."""
    within = " of the year" if days.frequency == "YEARLY" and not days.months else ""
    weekdays = describe_ranges([day for nth, day in days.weekdays if not nth], _FROM_MONDAY)
    weekdays += [f"the {ordinals([nth])} {_FROM_MONDAY[day]}{within}" for nth, day in days.weekdays if nth]
    conditions = [f"{describe_numbers('day', days.year_days)} of the year"] if days.year_days else []
    conditions += [f"{describe_numbers('day', days.month_days)} of the month"] if days.month_days else []
    return [*conditions, join_words(weekdays, "or" if conditions else "and")] if weekdays else conditions


def _wall(wall_s: int) -> str:
    return f"{from_ms(min(wall_s * 1000, LAST_MS)):%Y-%m-%d %H:%M}"
