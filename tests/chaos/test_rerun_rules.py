"""The checker's rules for backfills, retries, a job's health and runs' details: each passes, and can fail."""

from dataclasses import replace

import pytest

from tests.chaos.evidence import (
    MAX_DETAILS,
    PAST_MS,
    Attempt,
    Backfill,
    Details,
    Fault,
    Health,
    Pause,
    Retry,
    Row,
    Span,
)
from tests.chaos.story import Story
from tests.chaos.watches import check_details

PAST = [-2 * PAST_MS + step_ms for step_ms in (0, 10_000, 20_000)]


def backfilled(*times, **policy):
    """Three fires are asked for at 11 s. As many run as there are (start, end), by default all, at once."""
    story = Story(**policy)
    story.life.backfills.append(Backfill(PAST, Span(11_000, 11_001), 3))
    times = times or [(12_000, 12_050), (13_000, 13_050), (14_000, 14_050)]
    for position, (fire_ms, (start_ms, end_ms)) in enumerate(zip(PAST, times, strict=False), 1):
        story.trace.attempts.append(
            Attempt(f"past{fire_ms}", fire_ms, 1, "a", start_ms, end_ms, "succeeded", 0)
        )
        story.trace.rows.insert(position, Row("succeeded", fire_ms, f"past{fire_ms}", 1, "a"))
    return story


@pytest.mark.parametrize("overlap", ["skip", "allow"])
@pytest.mark.parametrize(
    ("times", "violations"),
    [
        ([(12_000, 12_050), (13_000, 13_050), (14_000, 14_050)], set()),
        ([(12_000, 12_050), (13_000, 13_050)], {"backfill ended early"}),
        ([(12_000, 12_050), (14_000, 14_050), (13_000, 13_050)], {"backfill out of order"}),
        ([(12_000, 13_010), (13_000, 13_050), (14_000, 14_050)], {"overlap"}),
        ([(10_900, 10_950), (13_000, 13_050), (14_000, 14_050)], {"early"}),
    ],
)
def test_a_backfill_runs_all_its_fires_in_order_and_one_at_a_time(times, violations, overlap):
    assert backfilled(*times, overlap=overlap).found() == violations


def test_a_backfill_runs_the_fires_of_its_range_and_no_others():
    story = backfilled()
    story.life.backfills[0].fires = PAST[:2]
    assert story.found() == {"unexpected fire", "wrong count"}
    story.life.backfills[0].fires = [PAST[0], PAST[0] + 5000, *PAST[1:]]
    assert story.found() == {"backfill left a fire out", "wrong count"}


def test_only_a_fault_excuses_a_repeat_of_a_backfilled_run():
    story = backfilled((12_000, 12_050), (13_000, 13_050), (14_000, 14_050))
    story.trace.attempts.append(
        replace(story.trace.attempts[-1], number=2, node="b", start_ms=18_000, end_ms=18_050)
    )
    story.trace.rows[3].attempt, story.trace.rows[3].node = 2, "b"
    assert story.found() == {"unexplained repeat"}
    story.faults.append(Fault("freeze", "a", 14_020, 18_500))
    assert story.found() == set()


def test_a_backfill_whose_answer_was_lost_runs_whole_or_not_at_all():
    story = Story()
    story.life.backfills.append(Backfill(PAST, Span(11_000, 11_001), 3))
    assert story.found() == {"backfill ended early"}
    story.life.backfills[0].count = None
    assert story.found() == set()
    story = backfilled((12_000, 12_050))
    story.life.backfills[0].count = None
    assert story.found() == {"backfill ended early"}


def test_a_backfill_that_was_stopped_makes_no_more_runs():
    story = backfilled((12_000, 12_050), (13_000, 13_050))
    story.life.backfills[0].stopped = Span(13_010, 13_011)
    assert story.found() == set()
    story.trace.is_backfilling = True
    assert story.found() == {"backfill left under way"}
    story.life.backfills[0].stopped, story.trace.is_backfilling = Span(12_010, 12_011), False
    assert story.found() == {"backfill went on after its end"}


def test_a_backfill_obeys_a_pause():
    story = backfilled((12_000, 12_050), (13_000, 13_050), (17_000, 17_050))
    story.life.pauses.append(Pause(Span(13_010, 13_011), Span(16_900, 16_901)))
    assert story.found() == set()
    story.life.pauses[0].ended = Span(18_000, 18_001)
    assert story.found() == {"ran while paused"}


def test_a_regular_fire_waits_for_the_backfilled_run_and_goes_next():
    story = backfilled((12_000, 12_050), (13_000, 22_000), (23_000, 23_050))
    story.attempt.start_ms, story.attempt.end_ms = 22_010, 22_060
    assert story.found() == set()
    story.attempt.start_ms, story.attempt.end_ms = 23_060, 23_110
    assert story.found() == {"backfill went first"}
    story.attempt.start_ms, story.attempt.end_ms = 21_000, 21_050
    assert story.found() == {"overlap"}


def test_no_fire_is_skipped_behind_a_run_that_waits_for_a_backfill():
    story = backfilled((12_000, 12_050), (13_000, 13_050), (14_000, 35_000))
    story.attempt.start_ms, story.attempt.end_ms = 35_010, 35_060
    story.pass_over("skipped", "overlap", 30_000)
    assert story.found() == {"skipped for a backfill"}


def test_only_a_cancel_at_that_time_explains_a_cancelled_run():
    story = Story()
    story.attempt.outcome, story.row.status = "stopped", "cancelled"
    story.life.cancels.append(Span(15_000, 15_001))
    assert story.found() == {"cancelled without cause"}
    story.life.cancels.append(Span(20_020, 20_021))
    assert story.found() == set()


def retried(**policy):
    """The run at 20 s fails, is retried at 55 s, and then succeeds."""
    story = Story(**policy)
    story.attempt.outcome = "failed"
    story.life.retried.append(Retry(replace(story.row, status="failed"), Span(55_000, 55_001)))
    story.again = replace(story.attempt, number=2, start_ms=55_010, end_ms=55_060, outcome="succeeded")
    story.trace.attempts.append(story.again)
    story.row.attempt = 2
    return story


@pytest.mark.parametrize(
    ("part", "changes", "violations"),
    [
        ("again", {}, set()),
        ("again", {"run_id": "another"}, {"two run ids"}),
        ("again", {"number": 1}, {"run twice"}),
        ("again", {"start_ms": 54_000}, {"early"}),
        (
            "again",
            {"fire_ms": 55_000},
            {"unexpected fire", "run without a row", "row contradicts the target", "attempt never began"},
        ),
        ("row", {"attempt": 1, "status": "failed"}, {"ran after its end", "retry never ran"}),
        ("life", {"retried": []}, {"unexplained repeat"}),
        ("life", {"versions": [Span(0, 5), Span(54_000, 54_001)]}, {"wrong arguments"}),
    ],
)
def test_a_retry_goes_on_with_the_same_run_and_the_present_arguments(part, changes, violations):
    story = retried()
    for name, value in changes.items():
        setattr(getattr(story, part), name, value)
    assert story.found() == violations


def test_a_retry_replaces_its_row():
    story = retried()
    story.trace.rows.append(story.life.retried[0].row)
    assert story.found() == {"run twice"}


def test_a_retry_must_run_unless_its_answer_was_lost():
    story = retried()
    story.trace.attempts.remove(story.again)
    story.row.status, story.row.attempt = "failed", 1
    assert story.found() == {"retry never ran"}
    story.life.retried[0].is_answered = False
    assert story.found() == set()


@pytest.mark.parametrize(
    ("attempts", "violations"), [(3, {"given up too soon"}), (4, set()), (5, {"unexplained repeat"})]
)
def test_a_retry_gets_a_whole_fresh_set_of_attempts(attempts, violations):
    story = Story(retries=1, overlap="allow")
    story.attempt.outcome, story.row.status, story.row.attempt = "failed", "failed", attempts
    for number in range(2, attempts + 1):
        at_ms = 20_000 + number * 1000
        story.trace.attempts.append(replace(story.attempt, number=number, start_ms=at_ms, end_ms=at_ms + 50))
    story.life.retried.append(Retry(replace(story.row, attempt=2), Span(22_500, 22_501)))
    assert story.found() == violations


def found_with(story, cause, last_success_ms):
    ends_ms = {(one.run_id, one.number): one.end_ms for one in story.trace.attempts}
    for row in story.trace.rows:
        row.finished_ms = ends_ms.get((row.run_id, row.attempt))
    story.trace.failing, story.trace.health = bool(cause), Health(cause, last_success_ms)
    return story.found()


def test_health_follows_the_last_regular_run():
    story = backfilled((52_000, 52_050), (53_000, 53_050), (54_000, 54_050))
    story.trace.rows.sort(key=lambda row: row.fire_ms < 0)
    story.trace.rows[-1].status = story.trace.attempts[-1].outcome = "failed"
    assert found_with(story, None, 50_050) == set()
    assert found_with(story, None, 53_050) == {"wrong last success"}
    assert found_with(story, "failed", 50_050) == {"wrongly failing or not"}
    story.trace.rows[4].status = story.trace.attempts[4].outcome = "failed"
    assert found_with(story, "failed", 40_050) == set()
    assert found_with(story, None, 40_050) == {"wrongly failing or not"}


def test_health_follows_a_retry_though_its_row_is_an_old_one():
    story = retried()
    story.trace.rows[-1].status = story.trace.attempts[-2].outcome = "failed"
    assert found_with(story, None, 55_060) == set()
    assert found_with(story, "failed", 40_050) == {"wrongly failing or not", "wrong last success"}


def test_a_missed_fire_that_no_run_replaces_makes_its_job_fail():
    story = Story(misfire="skip", grace_ms=2000)
    story.outage(49_000, 55_000)
    story.pass_over("missed", "late", 50_000)
    story.trace.rows.sort(key=lambda row: row.fire_ms)
    assert found_with(story, "missed", 40_050) == set()
    assert found_with(story, None, 40_050) == {"wrongly failing or not"}


@pytest.mark.parametrize(
    ("changes", "peak_bytes", "run_ids", "violations"),
    [
        ({}, MAX_DETAILS, "abc", []),
        ({}, MAX_DETAILS + 1, "ab", ["details over budget"]),
        ({}, 0, "a", ["details without a row"]),
        ({"counted_bytes": 1001}, 0, "ab", ["details miscounted"]),
        ({"evictable": ["a"]}, 0, "ab", ["details miscounted"]),
        ({"lengths": {"a": 100}}, 0, "ab", ["details miscounted"]),
        ({"lengths": {"a": 100, "b": 601}}, 0, "ab", ["details miscounted"]),
        ({"used_bytes": 100_000}, 0, "ab", ["details miscounted"]),
    ],
)
def test_details_are_counted_bounded_and_owned(changes, peak_bytes, run_ids, violations):
    details = replace(Details({"a": 100, "b": 200}, {"a": 400, "b": 600}, ["b", "a"], 1000, 900), **changes)
    assert [kind for kind, _ in check_details(details, peak_bytes, set(run_ids))] == violations
