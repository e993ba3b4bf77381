"""Which fires a job's schedules promise.

An edit takes effect at one instant, which is known only to lie between the request and its answer. The old
schedule governs up to that instant and the new one after it. So a fire is *possible* if a schedule that may
govern its instant has it, and *certain* if all of them do. An edit that keeps an instant must therefore keep
its fire, however the two race.
"""

from itertools import pairwise
from typing import NamedTuple

from tests.chaos.evidence import CLOCK_GRAIN_MS, FOREVER, MAX_JITTER_MS


class Promise(NamedTuple):
    possible: set[int]
    certain: set[int]
    # Fires that raced with a change of jitter. Each must be dealt with at just one of its two instants.
    either: list[tuple[int, int]]


def promised(schedules, release_at):
    """`release_at` gives the release whose declarations were in force at an instant, or None if in doubt."""
    promise = Promise(set(), set(), [])
    recurring = [one for one in schedules if one.period_ms]
    for one in schedules:
        if not one.period_ms and one.first_ms <= _surely_ended_ms(one):
            promise.possible.add(one.first_ms)
            if one.first_ms < _surely_in_force_until_ms(one):
                promise.certain.add(one.first_ms)
    reigns = [(one, one.stored.sent_ms - CLOCK_GRAIN_MS, _surely_ended_ms(one)) for one in recurring]
    for fire_ms in {fire_ms for one, *reign in reigns for fire_ms in _fires_between(one, *reign)}:
        votes = [
            _has(one, fire_ms)
            for one, from_ms, until_ms in reigns
            if from_ms <= fire_ms <= until_ms
            and (one.release is None or release_at(fire_ms) in (None, one.release))
        ]
        if any(votes):
            promise.possible.add(fire_ms)
            if all(votes) and fire_ms > recurring[0].stored.answered_ms + CLOCK_GRAIN_MS:
                promise.certain.add(fire_ms)
    for old, new in pairwise(recurring):
        if new.keeps_fires and new.shift_ms != old.shift_ms:
            _follow_jitter(promise, old, new)
    return promise


def _surely_ended_ms(schedule):
    return schedule.ended.answered_ms + CLOCK_GRAIN_MS if schedule.ended else FOREVER


def _surely_in_force_until_ms(schedule):
    return schedule.ended.sent_ms - CLOCK_GRAIN_MS if schedule.ended else FOREVER


def _has(schedule, fire_ms):
    rule_ms = fire_ms - schedule.shift_ms
    on_grid = rule_ms in range(schedule.first_ms, schedule.last_ms + 1, schedule.period_ms)
    return on_grid and schedule.minute_parity in (None, rule_ms // 60_000 % 2)


def _fires_between(schedule, from_ms, until_ms):
    first_ms, period_ms = schedule.first_ms + schedule.shift_ms, schedule.period_ms
    first_ms += max(0, -((first_ms - from_ms) // period_ms)) * period_ms
    grid = range(first_ms, min(schedule.last_ms + schedule.shift_ms, until_ms) + 1, period_ms)
    return [fire_ms for fire_ms in grid if _has(schedule, fire_ms)]


def _follow_jitter(promise, old, new):
    """A fire that was due by the edit keeps its instant, and any other moves, even into the past.

    This takes the edits before and after to be further away than any jitter, as the workload keeps them.
    """
    from_ms, until_ms = _surely_in_force_until_ms(old), _surely_ended_ms(old)
    for old_ms in _fires_between(old, from_ms - MAX_JITTER_MS, until_ms + MAX_JITTER_MS):
        both = old_ms, old_ms - old.shift_ms + new.shift_ms
        if max(both) < from_ms or min(both) > until_ms:
            continue
        promise.possible.difference_update(both)
        promise.certain.difference_update(both)
        if from_ms <= old_ms <= until_ms:
            promise.possible.update(both)
            promise.either.append(both)
        else:
            for fires in (promise.possible, promise.certain):
                fires.add(both[old_ms > until_ms])


def broken_intervals(schedules, fires):
    """For `every` without `start`: each (previous, fire) whose gap no schedule explains.

    Such a job counts from its last fire or its creation, so its fires can only be checked one from another.
    The last fire is followed by FOREVER, and the first follows None.
    """
    for previous_ms, fire_ms in pairwise([None, *fires, FOREVER]):
        created = schedules[0].stored
        since_ms = (previous_ms or created.sent_ms, previous_ms or created.answered_ms)
        windows = list(_next_fire_windows(schedules, *since_ms))
        if fire_ms == FOREVER:
            is_explained = any(until_ms > schedules[-1].last_ms for _, until_ms in windows)
        else:
            is_explained = fire_ms <= schedules[-1].last_ms and any(a <= fire_ms <= b for a, b in windows)
        if not is_explained:
            yield previous_ms, fire_ms


def _next_fire_windows(schedules, earliest_ms, latest_ms):
    """Where the fire may lie that follows one between those instants."""
    if schedules[0].release is not None:  # Deploys change the interval at instants that nobody sees.
        periods_ms = [one.period_ms for one in schedules]
        yield earliest_ms + min(periods_ms) - CLOCK_GRAIN_MS, latest_ms + max(periods_ms) + CLOCK_GRAIN_MS
        return
    for one in schedules:
        # If the interval has passed by the time of the edit, the edit's instant is the fire's.
        from_ms = max(earliest_ms + one.period_ms, one.stored.sent_ms) - CLOCK_GRAIN_MS
        until_ms = max(latest_ms + one.period_ms, one.stored.answered_ms) + CLOCK_GRAIN_MS
        if from_ms <= _surely_ended_ms(one):
            yield from_ms, min(until_ms, _surely_ended_ms(one))
        if until_ms < _surely_in_force_until_ms(one):
            return
