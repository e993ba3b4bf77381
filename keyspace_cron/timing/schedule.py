"""When a job fires, and how to say so in English.

The schedule's kind supplies a rule, which is a series of instants. `on_excluded` may move some of them to
other days. `start`, `end`, `exclude` and `holidays` leave *windows* of time open, and instants outside them
are dropped. Jitter then delays those that remain by the job's *shift*, which is the same for all its fires.

A stored fire may have been worked out by a process with other rules for the job's zone, or other holidays. It
is then none of this schedule's instants, but stands for one, its *counterpart*, which must not fire too.
"""

import sys
from collections.abc import Collection, Iterator, Sequence
from copy import copy
from hashlib import blake2b

from keyspace_cron.text import counted, join_words
from keyspace_cron.timing.durations import describe_duration, duration_ms
from keyspace_cron.timing.instants import LAST_MS, describe_instant, instant_ms, parse_dates
from keyspace_cron.timing.kinds import Fields, kind_of, zone_of
from keyspace_cron.timing.wall_times import LocalRule
from keyspace_cron.timing.windows import Window, cut, days_to_ms, window_from
from keyspace_cron.timing.zones import day_of

_MAX_DATES_LISTED = 3


class Schedule:
    """The fires of a job, from its canonical JSON fields.

    Jobs with the same fields can share one. So each public method takes the job's own `shift_ms`, and the
    fires that it takes and returns include that shift. The private methods take instants without it.
    """

    def __init__(self, fields: Fields) -> None:
        self._fields = fields
        self._kind = kind = kind_of(fields)
        self._rule = kind.rule(fields) if kind.rule else None
        self.zone = zone_of(fields)
        self._holidays = self._moved = None
        if "holidays" in fields and self._rule:
            from keyspace_cron.timing.holidays import Holidays

            self._holidays = Holidays(fields["holidays"])
        if "on_excluded" in fields and isinstance(self._rule, LocalRule):
            from keyspace_cron.timing.moves import Moved

            self._moved = Moved(
                self._rule.times, fields["on_excluded"], _excluded_days(fields), self._holidays
            )
            self._rule = LocalRule(self._moved, self.zone)
        may_differ = "timezone" in fields or self._moved
        self._local_rule = self._rule if isinstance(self._rule, LocalRule) and may_differ else None
        self.once_ms = kind.instant_ms(fields) if kind.instant_ms else None
        self.recurring = self._rule is not None
        self.manual = kind.manual
        self.anchored = kind.anchored
        # Whether an edit has to know the job's last fire to find its next one.
        self.needs_past = kind.anchored or self._moved is not None
        self.max_runs: int = fields.get("max_runs", 0)
        self._jitter_ms = duration_ms(fields["jitter"]) if "jitter" in fields else 0
        self.start_ms = instant_ms(fields["start"]) if "start" in fields else None
        last_ms = LAST_MS - self._jitter_ms
        if "end" in fields:
            last_ms = min(last_ms, instant_ms(fields["end"]))
        first_ms = self.start_ms or 0
        self._windows = self._less_exclusions([(first_ms, last_ms + 1)] if first_ms <= last_ms else [])
        # Where the last search began and the fire it found, for the next job that asks the same.
        # They are one tuple so that another thread never sees half of an update.
        self._last_search = (0, -1)
        self._last_own_ms = -1  # the last fire that was found to be its own counterpart

    @property
    def rule_key(self) -> str:
        """Text that identifies the rule. An edit that leaves it unchanged only changes bounds or jitter."""
        kind = self._kind
        return f"{kind.field}|{kind.identify(self._fields)}" if kind.identify else ""

    def require_holidays(self) -> None:
        """Raise MissingExtra now, if a search would. A trigger or a notice needs no search."""
        if self._holidays:
            self._holidays.require()

    def shift_ms(self, job_id: str) -> int:
        """How long jitter delays this job's fires. It is the same in every process."""
        if not self._jitter_ms:
            return 0
        digest = blake2b(job_id.encode(errors="surrogatepass"), digest_size=8).digest()
        return int.from_bytes(digest) % (self._jitter_ms + 1)

    def first(self, now_ms: int, shift_ms: int) -> int | None:
        """The first fire of a job stored at `now_ms`. Only that of a one-off can be in the past."""
        if self.once_ms is not None:
            window = self._window_from(self.once_ms)
            return self.once_ms + shift_ms if window and window[0] <= self.once_ms else None
        start_ms = self.start_ms
        if start_ms is None:
            anchor_ms = now_ms
            # An anchored series starts now. Any other may have a past fire that the shift puts ahead.
            from_ms = now_ms + 1 if self.anchored else now_ms - shift_ms + 1
        else:
            anchor_ms = start_ms
            from_ms = start_ms if start_ms + shift_ms >= now_ms else now_ms - shift_ms + 1
        return self._next_fire(from_ms, anchor_ms, shift_ms)

    def take_over(
        self,
        old: "Schedule",
        edit_ms: int,
        shift_ms: int,
        pending_ms: int | None,
        done_ms: int | None,
        created_ms: int,
    ) -> int | None:
        """The first fire of a job that had the `old` schedule, and all its fires, until `edit_ms`.

        `pending_ms` and `done_ms` are the fire that it was waiting for and its last one, without the shift.
        """
        if done_ms is not None and (own_ms := old._dealt_with_ms(done_ms)) < (pending_ms or LAST_MS):
            done_ms = own_ms  # Otherwise it is no counterpart, but the fire of a still earlier schedule.
        keeps_rule, anchor_ms = old.rule_key == self.rule_key, done_ms if pending_ms is None else pending_ms
        if keeps_rule and self._moved and done_ms is not None:
            # The edit may have moved the fire that has just run to a day that is still to come.
            origin_ms = done_ms
            if old._moved and old._moved.step != self._moved.step:
                origin_ms = max(old._moved.unmoved_s(self.zone, done_ms // 1000) * 1000, done_ms)
            if (own_ms := self._dealt_with_ms(origin_ms)) < (pending_ms or LAST_MS):
                done_ms = own_ms
        if not (self.recurring and old.recurring):
            return None if done_ms is not None and done_ms == self.once_ms else self.first(edit_ms, shift_ms)
        if keeps_rule and anchor_ms is not None:  # The fires keep their identity, and an interval its rhythm.
            from_ms = max(min(pending_ms or LAST_MS, edit_ms + 1), (done_ms or 0) + 1)
            return self._next_fire(from_ms, anchor_ms, shift_ms)
        if self.anchored and self.start_ms is None:
            # An interval counts from the last fire, or each edit would put the next one off again.
            since_ms = created_ms if done_ms is None else done_ms
            fire_ms = self._next_fire(since_ms + 1, since_ms, shift_ms)
            is_past = fire_ms is not None and fire_ms < edit_ms
            return self._next_fire(edit_ms - shift_ms, edit_ms - shift_ms, shift_ms) if is_past else fire_ms
        anchor_ms = self.start_ms or 0
        from_ms = anchor_ms if anchor_ms + shift_ms >= edit_ms else edit_ms - shift_ms + 1
        if (
            pending_ms is not None
            and pending_ms < from_ms
            and self._next_fire(pending_ms, anchor_ms, 0) == pending_ms
        ):
            from_ms = pending_ms  # Both rules have the fire that the old jitter was delaying.
        return self._next_fire(max(from_ms, (done_ms or 0) + 1), anchor_ms, shift_ms)

    def without(self, instants_ms: Collection[int], *, after_ms: int = LAST_MS) -> "Schedule":
        """The same schedule, less some instants and all that follow `after_ms`. They have no shift."""
        if not instants_ms and after_ms >= LAST_MS:
            return self
        gaps = [*((instant_ms, instant_ms + 1) for instant_ms in instants_ms), (after_ms + 1, LAST_MS + 2)]
        rest = copy(self)
        rest._windows, rest._last_search = cut(self._windows, gaps), (0, -1)
        return rest

    def unbounded(self) -> "Schedule":
        """The same rule and exclusions, with no `start`, `end` or `max_runs`."""
        whole = copy(self)
        whole._windows = self._less_exclusions([(0, LAST_MS - self._jitter_ms + 1)])
        whole._last_search, whole.max_runs = (0, -1), 0
        return whole

    def first_from(self, from_ms: int, fire_ms: int, shift_ms: int) -> int | None:
        """The first fire at or after `from_ms`, of a job that has the fire `fire_ms`."""
        return self._next_fire(from_ms - shift_ms, fire_ms - shift_ms, shift_ms)

    def after(self, fire_ms: int, shift_ms: int) -> int | None:
        """The fire that follows a fire."""
        instant_ms = fire_ms - shift_ms
        if self._local_rule and instant_ms != self._last_own_ms:
            instant_ms = self._dealt_with_ms(instant_ms)
        return self._next_fire(instant_ms + 1, instant_ms, shift_ms)

    def due(
        self, fire_ms: int, until_ms: int, shift_ms: int, keep: int, most: int = sys.maxsize
    ) -> tuple[int, list[int]]:
        """How many fires lie from the fire `fire_ms` to `until_ms` inclusive, and the last `keep` of them.

        Only the first `most` of those are listed.
        """
        next_ms = self.after(fire_ms, shift_ms)
        if next_ms is None or next_ms > until_ms:
            return 1, [fire_ms] if keep else []
        anchor_ms, end_ms = fire_ms - shift_ms, until_ms - shift_ms + 1
        total = 1 + self._count(next_ms - shift_ms, end_ms, anchor_ms)
        if not keep:
            return total, []
        fires = [fire_ms if total <= keep else self._nth_last_ms(keep, anchor_ms, end_ms) + shift_ms]
        while (
            len(fires) < min(keep, total, most) and (next_ms := self.after(fires[-1], shift_ms)) is not None
        ):
            fires.append(next_ms)
        return total, fires

    def _dealt_with_ms(self, fire_ms: int) -> int:
        """How far a fire takes the job: to the fire itself, or to its counterpart if that is later."""
        if self._local_rule and fire_ms != self._last_search[1]:
            own_ms = self._local_rule.counterpart_ms(fire_ms)
            if own_ms != fire_ms:
                return max(own_ms, fire_ms)
        self._last_own_ms = fire_ms
        return fire_ms

    def _next_fire(self, from_ms: int, anchor_ms: int, shift_ms: int) -> int | None:
        """The rule's first instant in an open window at or after `from_ms`, with the shift added."""
        known_from_ms, known_ms = self._last_search
        if known_from_ms <= from_ms <= known_ms:
            return known_ms + shift_ms
        fire_ms: int | None = from_ms
        while self._rule and fire_ms is not None and (window := self._window_from(fire_ms)):
            fire_ms = self._rule.next_ms(max(fire_ms, window[0]), anchor_ms)
            if fire_ms is not None and fire_ms < window[1]:
                if not self.anchored:  # Otherwise the answer holds for this job alone.
                    self._last_search = (from_ms, fire_ms)
                return fire_ms + shift_ms
        return None

    def _less_exclusions(self, windows: list[Window]) -> list[Window]:
        if "exclude" not in self._fields:
            return windows
        return cut(windows, (days_to_ms(days, self.zone) for days in _excluded_days(self._fields)))

    def _window_from(self, time_ms: int) -> Window | None:
        """The open window that holds an instant, or else the next one."""
        window = window_from(self._windows, time_ms)
        # A calendar's years are worked out only when a search comes to them, so they are not in `_windows`.
        while window and self._holidays:
            free = self._holidays.window_from(self.zone, max(time_ms, window[0]))
            if free is None:
                return None
            if free[0] < window[1]:
                return max(window[0], free[0]), min(window[1], free[1])
            window = window_from(self._windows, time_ms := free[0])
        return window

    def _count(self, from_ms: int, end_ms: int, anchor_ms: int) -> int:
        total = 0
        while self._rule and (window := self._window_from(from_ms)) and max(from_ms, window[0]) < end_ms:
            total += self._rule.count(max(from_ms, window[0]), min(end_ms, window[1]), anchor_ms)
            from_ms = window[1]
        return total

    def _nth_last_ms(self, nth: int, anchor_ms: int, end_ms: int) -> int:
        """The `nth` fire before `end_ms`. Rules cannot search backwards, so this bisects by counting."""
        from_ms = anchor_ms
        while end_ms - from_ms > 1:
            middle_ms = (from_ms + end_ms) // 2
            later = self._count(middle_ms, end_ms, anchor_ms)
            if later >= nth:
                from_ms = middle_ms
            else:
                nth, end_ms = nth - later, middle_ms
        return from_ms


def _excluded_days(fields: Fields) -> Iterator[Window]:
    for first, last in map(parse_dates, fields.get("exclude", ())):
        yield day_of(first), day_of(last) + 1


def describe(fields: Fields) -> str:
    """Describe a job's canonical JSON fields. Times are on the 24-hour clock of the job's zone."""
    kind, zone = kind_of(fields), zone_of(fields)
    parts = [kind.describe(fields)]
    if "start" in fields:
        parts.append(f"from {describe_instant(fields['start'], zone)}")
    if "end" in fields:
        parts.append(f"until {describe_instant(fields['end'], zone)}")
    if exclusions := _describe_exclusions(fields):
        parts.append(exclusions)
    if runs := fields.get("max_runs"):
        parts.append(f"at most {counted(runs, 'run')}")
    if "jitter" in fields and duration_ms(fields["jitter"]):
        parts.append(f"delayed by up to {describe_duration(fields['jitter'])}")
    text = ", ".join(parts)
    shows_zone = kind.shows_zone or any(name in fields for name in ("start", "end", "exclude", "holidays"))
    return f"{text} ({zone})" if shows_zone else text


def _describe_exclusions(fields: Fields) -> str:
    days = [f"{fields['holidays']} holidays"] if "holidays" in fields else []
    days += _describe_dates(fields.get("exclude", ()))
    if days and "on_excluded" in fields:
        return f"moved from {join_words(days)} to the {fields['on_excluded']} working day"
    return f"except {join_words(days)}" if days else ""


def _describe_dates(exclude: Sequence[str]) -> list[str]:
    listed = [item.replace("..", " to ") for item in exclude[:_MAX_DATES_LISTED]]
    more = len(exclude) - len(listed)
    return [*listed, f"{more} more"] if more else listed
