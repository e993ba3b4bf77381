"""The checker's rules for edits that race with fires: each passes, and can fail."""

from random import Random

import pytest

from tests.chaos.evidence import (
    Row,
    Schedule,
    Span,
)
from tests.chaos.story import FIRES, LOST, UNEXPECTED, Story


@pytest.mark.parametrize(
    ("sent_ms", "answered_ms", "fires", "found"),
    [
        (20_010, 20_020, [10_000, 20_000, 25_000], set()),
        (20_010, 20_020, [10_000, 25_000], {LOST}),  # it was due before the edit
        (19_980, 19_990, [10_000, 25_000], set()),
        (19_980, 19_990, [10_000, 20_000, 25_000], {UNEXPECTED}),
        (19_990, 20_010, [10_000, 20_000, 25_000], set()),  # the two raced
        (19_990, 20_010, [10_000, 25_000], set()),
        (19_990, 20_010, [10_000, 15_000, 25_000], {UNEXPECTED}),  # the new schedule does not reach back
        (19_990, 26_000, [10_000], set()),  # a lost answer leaves both in doubt
        (19_990, 20_010, [10_000, 20_000], {LOST}),
    ],
)
def test_an_edit_takes_effect_between_its_request_and_its_answer(story, sent_ms, answered_ms, fires, found):
    story.edit(sent_ms, answered_ms, first_ms=5000, last_ms=25_000)
    assert story.ran(*fires).found() == found


def test_a_fire_that_both_schedules_have_survives_any_race(story):
    story.edit(19_990, 30_010)
    assert story.found() == set()
    assert story.ran(10_000, 30_000, 40_000, 50_000).found() == {LOST}


def test_a_zone_can_move_the_fires_to_other_minutes(story):
    story.life.schedules[0].minute_parity = 0
    story.edit(25_000, 25_010, minute_parity=1, last_ms=60_000)
    assert story.found() == {UNEXPECTED, LOST}
    assert story.ran(10_000, 20_000, 60_000).found() == set()


@pytest.mark.parametrize(
    ("edit_ms", "shift_ms", "fires", "found"),
    [
        (20_300, 100, [20_100], set()),  # it was waiting, and moves into the past
        (20_300, 100, [], {LOST}),
        (20_300, 100, [20_500], {LOST, UNEXPECTED}),
        (20_600, 800, [20_500], set()),  # it was due, and stays
        (20_600, 800, [20_500, 20_800], {UNEXPECTED}),
        (20_495, 800, [20_500], set()),  # the two raced
        (20_495, 800, [20_800], set()),
        (20_495, 800, [], {LOST}),
        (20_495, 800, [20_500, 20_800], {"fire repeated under new jitter"}),
    ],
)
def test_new_jitter_moves_a_waiting_fire_once(story, edit_ms, shift_ms, fires, found):
    story.life.schedules[0].shift_ms = 500
    story.edit(edit_ms, edit_ms + 10, shift_ms=shift_ms, last_ms=30_000, keeps_fires=True)
    assert story.ran(10_500, *fires, 30_000 + shift_ms).found() == found


@pytest.mark.parametrize(
    ("period_ms", "fires", "is_right"),
    [
        (20_000, [10_003, 30_003], True),
        (20_000, [10_003, 37_005], False),  # the edit restarted the interval
        (20_000, [10_003, 20_003, 40_003], False),  # the old interval outlived the edit
        (20_000, [10_003], False),
        (20_000, [30_003], False),
        (6000, [10_003, *range(17_005, 50_000, 6000)], True),  # it had passed, so the edit fires it
        (6000, [10_003, *range(16_003, 50_000, 6000)], False),
        (6000, [10_003, *range(22_003, 50_000, 6000)], False),
    ],
)
def test_a_changed_interval_counts_from_the_last_fire(period_ms, fires, is_right):
    story = Story(overlap="allow", misfire="all")
    story.life.schedules[0].first_ms = None
    story.edit(17_000, 17_010, period_ms=period_ms)
    assert story.ran(*fires).found() == (set() if is_right else {"wrong interval"})


def edits(random):
    """Each is the instant at which it took effect, often near a fire, and what the operator knows of that."""
    for second_ms in range(4000, 45_000, 3000):
        at_ms = second_ms + random.choice([0, 1, 999, random.randrange(1000)])
        yield at_ms, Span(at_ms - random.choice([0, 3, 400]), at_ms + random.choice([0, 3, 400]))


def on_a_grid(story, random):
    """Plays an engine that keeps the rules, and returns its fires."""
    fires, period_ms, shift_ms, rule_ms = [], FIRES.step, 0, FIRES[0]
    for at_ms, span in [*edits(random), (60_000, None)]:
        while rule_ms + shift_ms <= at_ms and rule_ms <= FIRES[-1]:
            fires.append(rule_ms + shift_ms)
            rule_ms += period_ms
        if keeps_fires := random.random() < 0.5:
            shift_ms = random.randrange(900)
        else:
            period_ms = random.choice([1000, 2000, 5000])
            rule_ms = ((at_ms - shift_ms) // period_ms + 1) * period_ms
        if span:
            changes = {"period_ms": period_ms, "shift_ms": shift_ms, "keeps_fires": keeps_fires}
            story.edit(span.sent_ms, span.answered_ms, first_ms=0, **changes)
    return fires


def from_fire_to_fire(story, random):
    """The same for an interval with no start."""
    story.life.schedules[0].first_ms = None
    fires, period_ms, next_ms = [3], FIRES.step, 3 + FIRES.step
    for at_ms, span in [*edits(random), (FIRES[-1], None)]:
        fires += range(next_ms, at_ms + 1, period_ms)
        period_ms = random.choice([1000, 2000, 5000])
        next_ms = max(fires[-1] + period_ms, at_ms)
        if span:
            story.edit(span.sent_ms, span.answered_ms, period_ms=period_ms)
    return fires[1:]


@pytest.mark.parametrize("engine", [on_a_grid, from_fire_to_fire])
def test_an_engine_that_keeps_the_rules_raises_no_alarm_however_edits_race(engine):
    for seed in range(100):
        story = Story(overlap="allow", misfire="all")
        assert story.ran(*engine(story, Random(seed))).found() == set(), f"seed {seed}"


def test_a_one_off_that_is_moved_there_and_back_runs_once_at_each_past_time(story):
    story.life.schedules = []
    for at_ms, sent_ms in [(10_000, 12_000), (11_000, 12_100), (40_000, 12_200), (10_000, 12_300)]:
        story.life.reschedule(Schedule.once(at_ms), Span(sent_ms, sent_ms + 5))
    assert story.ran(10_000, 11_000).found() == set()
    assert story.ran(10_000).found() == {LOST}
    assert story.ran(10_000, 11_000, 40_000).found() == {UNEXPECTED}  # as after a trigger that left the fire
    story.ran(10_000, 11_000).trace.rows.append(story.trace.rows[0])
    assert story.found() == {"run twice"}


@pytest.mark.parametrize(
    ("fires", "streak", "found"),
    [
        ([10_000], (11_000, 11_000, 1), set()),
        ([10_000], (10_000, 11_000, 2), set()),  # it ran when it was given its first time again
        ([], (10_000, 11_000, 2), {LOST}),
        ([10_000], (10_000, 10_000, 1), {LOST}),
        ([10_000], (10_000, 11_000, 3), {"wrong count"}),
        ([10_000, 11_000], (11_000, 11_000, 1), {"both run and passed over"}),
        ([10_000, 11_000], (40_000, 40_000, 1), {"passed over without cause"}),  # it was not due
    ],
)
def test_a_due_one_off_that_is_moved_may_leave_a_row_instead(story, fires, streak, found):
    story.life.schedules = []
    for at_ms, sent_ms in [(10_000, 12_000), (11_000, 12_100), (40_000, 12_200), (10_000, 12_300)]:
        story.life.reschedule(Schedule.once(at_ms), Span(sent_ms, sent_ms + 5))
    first_ms, last_ms, count = streak
    row = Row("skipped", first_ms, reason="rescheduled", count=count, last_ms=last_ms)
    story.ran(*fires).trace.rows.insert(0, row)
    assert story.found() == found


@pytest.mark.parametrize("answer", [20_000, None])
def test_a_skipped_fire_stays_skipped_through_an_edit(story, answer):
    story.life.skips.append(answer)
    story.edit(15_000, 15_010)
    skip = story.pass_over("skipped", "request", 20_000)
    assert story.found() == set()
    story.ran(*FIRES).trace.rows.insert(1, skip)
    assert story.found() == {"both run and passed over"}


def test_a_job_stops_at_its_last_run_and_no_sooner():
    story = Story(max_runs=3)
    assert story.ran(*FIRES[:3]).found() == set()
    assert story.ran(*FIRES[:4]).found() == {UNEXPECTED}
    assert story.ran(*FIRES[:2]).found() == {LOST}
