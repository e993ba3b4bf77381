"""The checker's rules for limits, pauses and harm to other jobs: each passes, and can fail."""

import pytest

from tests.chaos.evidence import (
    Attempt,
    Fault,
    Pause,
    Process,
    Span,
)
from tests.chaos.story import FIRES, Story
from tests.chaos.timeline import Timeline
from tests.chaos.watches import Bystander, check_rate


def test_a_hold_does_not_bring_back_a_fire_of_a_disabled_host(story):
    story.life.pauses.append(Pause(Span(15_000, 15_001), Span(22_000, 22_001), hold=True))
    story.attempt.start_ms, story.attempt.end_ms = 22_005, 22_050
    assert story.found() == set()
    story.life.pauses.append(Pause(Span(16_000, 16_001), Span(21_000, 21_001)))
    assert story.found() == {"ran while paused"}


@pytest.mark.parametrize(
    ("timeout_ms", "lasted_ms", "found"),
    [
        (700, 700, set()),
        (700, 100, {"timed out too soon"}),
        (700, 5000, {"ran past its timeout"}),
        (None, 700, {"row contradicts the target"}),
    ],
)
def test_an_attempt_is_stopped_at_its_timeout(timeout_ms, lasted_ms, found):
    story = Story(timeout_ms=timeout_ms)
    story.row.status, story.attempt.outcome = "timed_out", "stopped"
    story.attempt.end_ms = story.attempt.start_ms + lasted_ms
    assert story.found() == found


def lose(story, fire_ms, deaths):
    """The run of that fire is tried on one new node after another, and each of them dies."""
    story.trace.attempts = [one for one in story.trace.attempts if one.fire_ms != fire_ms]
    for number, death in enumerate(deaths, 1):
        node, at_ms = f"{fire_ms}-{number}", fire_ms + (number - 1) * 3000 + 5
        story.processes[node] = Process(0, ["killer"])
        story.faults += [Fault("start", node, 0, 100), Fault(death, node, at_ms + 30, at_ms + 30)]
        story.trace.attempts.append(Attempt(f"run-{fire_ms}", fire_ms, number, node, at_ms))
    row = next(row for row in story.trace.rows if row.fire_ms == fire_ms)
    row.status, row.attempt, row.node = "lost", number, node


@pytest.mark.parametrize(
    ("deaths", "found"),
    [
        (["crash", "kill", "kill"], set()),
        (["crash", "crash", "kill", "kill"], set()),
        (["kill", "kill", "crash"], {"lost to another job"}),
        (["crash", "crash", "crash"], {"lost to another job"}),
    ],
)
def test_a_run_is_not_lost_because_another_job_kills_nodes(story, deaths, found):
    lose(story, 20_000, deaths)
    assert story.found() == found


def test_a_run_is_given_up_at_its_second_death_only_if_the_one_before_was_given_up(story):
    lose(story, 30_000, ["kill"] * 2)
    assert story.found() == {"given up too soon"}
    lose(story, 20_000, ["kill"] * 3)
    assert story.found() == set()


@pytest.mark.parametrize(
    ("runs", "reason", "failing", "found"),
    [
        (2, "it kills nodes", True, set()),
        (2, None, True, {"killer not stopped"}),
        (2, "it kills nodes", False, {"killer not stopped"}),
        (3, "it kills nodes", True, {"killer not stopped"}),
        (1, "it kills nodes", True, {"paused without cause"}),
    ],
)
def test_a_job_is_paused_after_two_runs_that_killed_nodes(runs, reason, failing, found):
    story = Story(handler="killer").ran(*FIRES[:runs])
    story.life.schedules[0].last_ms = FIRES[runs - 1]
    story.trace.pause_reason, story.trace.failing = reason, failing
    for fire_ms in FIRES[:runs]:
        lose(story, fire_ms, ["crash"] * 3)
    assert story.found() == found


def test_no_other_job_pauses_itself(story):
    story.trace.pause_reason = "it kills nodes"
    assert story.found() == {"paused without cause"}


def paced(per_s):
    """The attempts of 800 runs that are due together, in a group that allows 100 a second."""
    starts = (10_000 + number * 1000 // per_s for number in range(800))
    return [Attempt(f"run-{at_ms}", 9000, 1, "a", at_ms) for at_ms in starts]


@pytest.mark.parametrize(
    ("per_s", "late_ms", "found"),
    [
        (92, 5, set()),
        (108, 5, set()),
        (85, 5, {"group under its rate"}),
        (115, 5, {"group over its rate"}),
        (85, 300, set()),  # the machine was too busy for anything
    ],
)
def test_a_rate_holds_within_a_tenth(story, per_s, late_ms, found):
    timeline = Timeline(story.faults, story.ticks, story.processes)
    bystander = Bystander(1000, 60_900, {fire_ms: fire_ms + late_ms for fire_ms in story.bystander})
    assert {kind for kind, _ in check_rate("paced", 100, paced(per_s), timeline, bystander)} == found


@pytest.mark.parametrize(
    ("frozen", "found"), [("", {"bystander held up"}), ("a", {"bystander held up"}), ("ab", set())]
)
def test_a_bystander_is_held_up_only_if_no_node_is_well(story, frozen, found):
    for fire_ms in range(32_000, 34_000, 100):
        del story.bystander[fire_ms]
    story.faults += [Fault("freeze", node, 31_950, 34_000) for node in frozen]
    assert story.found() == found


@pytest.mark.parametrize(("first_ms", "found"), [(60_900, set()), (59_000, {"bystander held up"})])
def test_only_the_very_last_runs_of_a_bystander_may_wait_for_a_lease(story, first_ms, found):
    for fire_ms in range(first_ms, 61_000, 100):
        story.bystander[fire_ms] = 64_000
    assert story.found() == found


def test_redis_stays_within_a_budget_and_keeps_one_long_error(story):
    story.row.error_size = 2048
    assert story.found() == set()
    story.trace.rows[0].error_size, story.keys_bytes = 2048, 6_000_000
    assert story.found() == {"long errors in history", "memory over budget"}


def test_memory_outside_the_keys_has_a_budget_of_its_own(story):
    story.overhead_bytes = 13_000_000
    assert story.found() == {"memory over budget"}
