"""The checker passes a true story, and catches each way of doctoring it."""

from dataclasses import replace

import pytest

from tests.chaos.evidence import (
    Fault,
    Pause,
    Receipt,
    Row,
    Span,
)
from tests.chaos.story import Story


def test_a_true_story_passes(story):
    assert story.found() == set()


@pytest.mark.parametrize(
    ("part", "changes", "violation"),
    [
        ("attempt", {"start_ms": 19_999}, "early"),
        ("attempt", {"run_id": "another"}, "two run ids"),
        ("attempt", {"outcome": "failed"}, "row contradicts the target"),
        ("attempt", {"end_ms": 30_010}, "overlap"),
        ("attempt", {"version": 1}, "wrong arguments"),
        ("row", {"status": "lost", "attempt": 3}, "attempt never began"),
        ("row", {"attempt": 0}, "ran after its end"),
        ("trace", {"armed_ms": 50_000}, "wrongly armed"),
        ("life", {"pauses": [Pause(Span(15_000, 15_001), Span(25_000, 25_001))]}, "ran while paused"),
        ("life", {"deleted": Span(45_000, 45_001)}, "ran after its deletion"),
        ("life", {"versions": [Span(0, 5), Span(45_000, 45_001)]}, "wrong arguments"),
        ("life", {"webhook": True}, "webhook not delivered"),
        ("trace", {"receipts": [Receipt("run-20000", 20_000, 1, 20_010, True, 0)] * 2}, "stray webhook"),
    ],
)
def test_a_doctored_record_is_caught(story, part, changes, violation):
    for name, value in changes.items():
        setattr(getattr(story, part), name, value)
    assert story.found() == {violation}


def test_a_fire_needs_a_row_and_an_attempt(story):
    story.trace.rows.remove(story.row)
    assert story.found() == {"run without a row"}
    story.trace.attempts.remove(story.attempt)
    assert story.found() == {"fire unaccounted for"}
    story.trace.rows.append(story.row)
    assert story.found() == {"row contradicts the target"}


def test_a_fire_off_the_schedule_is_caught(story):
    story.attempt.fire_ms = story.row.fire_ms = 20_001
    assert story.found() == {"unexpected fire", "fire unaccounted for"}


def test_a_job_that_should_fire_again_must_be_armed(story):
    story.life.schedules[0].last_ms = story.life.schedules[0].unhandled_ms = 60_000
    assert story.found() == {"wrongly armed"}
    story.trace.armed_ms = 60_000
    assert story.found() == set()


def test_a_run_left_active_is_caught(story):
    story.trace.rows.remove(story.row)
    story.trace.active.append(replace(story.row, status="running"))
    assert story.found() == {"left active"}


def test_no_fault_excuses_the_same_attempt_twice(story):
    story.trace.attempts.append(replace(story.attempt, node="b", start_ms=24_000, end_ms=24_050))
    story.faults.append(Fault("freeze", "a", 20_010, 25_000))
    assert story.found() == {"run twice"}


@pytest.mark.parametrize(
    ("fault", "excused"),
    [
        (Fault("freeze", "a", 20_020, 24_500), True),
        (Fault("black hole", "a", 19_900, 24_500), True),
        (Fault("freeze", "b", 20_020, 24_500), False),  # another node
        (Fault("freeze", "a", 20_020, 20_500), False),  # too short to cost the lease
        (Fault("freeze", "a", 22_000, 26_000), False),  # the attempt was long over
        (Fault("freeze", "a", 12_000, 16_500), False),  # the node had long recovered
        (Fault("dropped replies", "a", 20_020, 24_500), False),
        (Fault("redis restart", None, 20_020, 24_500), False),
    ],
    ids=str,
)
def test_only_a_fault_at_that_time_and_place_excuses_a_repeat(story, fault, excused):
    story.repeat()
    story.faults.append(fault)
    assert story.found() == (set() if excused else {"unexplained repeat"})


@pytest.mark.parametrize(("recover", "repeat_ms"), [(False, 24_000), (True, 20_500)])
def test_a_lost_run_is_handed_on_only_if_allowed_and_after_the_lease(recover, repeat_ms):
    story = Story(recover=recover)
    story.repeat(repeat_ms)
    story.faults.append(Fault("freeze", "a", 20_020, 24_500))
    assert story.found() == {"unexplained repeat"}


@pytest.mark.parametrize(
    ("retries", "at_ms", "found"),
    [(1, 20_600, set()), (0, 20_600, {"unexplained repeat"}), (1, 20_100, {"unexplained repeat"})],
)
def test_a_failure_excuses_a_repeat_within_its_retries_and_after_its_backoff(retries, at_ms, found):
    story = Story(retries=retries)
    story.repeat(at_ms)
    story.attempt.outcome = "failed"
    assert story.found() == found


def test_a_failure_with_retries_left_must_be_retried():
    story = Story(retries=1, overlap="allow")
    story.attempt.outcome = story.row.status = "failed"
    assert story.found() == {"given up too soon"}


@pytest.mark.parametrize(("killed_ms", "found"), [(20_001, set()), (25_000, {"attempt never began"})])
def test_a_later_death_does_not_excuse_a_stranded_attempt(story, killed_ms, found):
    story.repeat(28_000)
    story.trace.attempts.remove(story.attempt)
    story.faults += [Fault("start", "c", 0, 100), Fault("kill", "c", killed_ms, killed_ms)]
    assert story.found() == found


def test_a_run_ends_lost_and_overlaps_only_if_its_node_lost_the_lease():
    story = Story(recover=False)
    story.row.status, story.attempt.end_ms = "lost", 31_000
    assert story.found() == {"lost without cause", "overlap"}
    story.faults.append(Fault("freeze", "a", 25_000, 29_500))
    assert story.found() == set()


@pytest.mark.parametrize("reason", ["late", "overlap", "superseded", "paused", "request"])
def test_a_fire_is_not_passed_over_without_cause(reason):
    story = Story(grace_ms=2000)
    story.pass_over("missed" if reason == "late" else "skipped", reason, 20_000)
    story.trace.rows.sort(key=lambda row: not row.reason)  # so that the earlier run seems to end after it
    assert story.found() == {"passed over without cause"}


def test_an_outage_justifies_a_streak_whose_count_must_agree():
    story = Story(grace_ms=2000, misfire="skip")
    streak = story.pass_over("missed", "late", 20_000, 30_000, 40_000)
    story.outage(19_000, 45_000)
    assert story.found() == set()
    for streak.count in (2, 4):
        assert story.found() == {"wrong count"}
    streak.count = 3
    story.trace.rows.append(replace(streak))
    assert story.found() == {"passed over twice"}


@pytest.mark.parametrize(("until_ms", "found"), [(20_500, {"passed over without cause"}), (23_000, set())])
def test_a_fire_may_be_late_for_as_long_as_it_waits_in_a_backlog(until_ms, found):
    story = Story(grace_ms=2000, misfire="skip")
    story.pass_over("missed", "late", 20_000)
    story.fronts = [
        (at_ms, 20_000 if at_ms < until_ms else at_ms + 1) for at_ms in range(19_000, 30_000, 100)
    ]
    assert story.found() == found


def test_a_fire_may_be_late_because_the_one_before_was():
    story = Story(grace_ms=2000, misfire="skip", overlap="allow")
    story.pass_over("missed", "late", 30_000)
    assert story.found() == {"passed over without cause"}
    story.attempt.start_ms, story.attempt.end_ms = 33_000, 33_050
    assert story.found() == set()


def test_a_fire_both_run_and_passed_over_is_caught(story):
    story.trace.rows.append(Row("skipped", 20_000, reason="overlap", last_ms=20_000))
    assert story.found() == {"both run and passed over"}


def test_a_group_over_its_limit_is_caught():
    story = Story(group="limited", overlap="allow")
    story.attempt.end_ms = 30_010
    assert story.found() == {"group over its limit"}


def test_a_fleet_cannot_excuse_itself_by_standing_still(story):
    story.outage(61_000, 66_000)
    assert story.found() == set()
    story.faults.pop()
    assert story.found() == {"standstill"}
