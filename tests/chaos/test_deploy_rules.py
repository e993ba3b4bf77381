"""The checker's rules for deploys, and for handlers that go away: each passes, and can fail."""

import pytest

from tests.chaos.evidence import (
    Fault,
    Process,
    Schedule,
    Span,
)
from tests.chaos.story import LOST, UNEXPECTED, Story


def declared(*schedules):
    """Node `b` brings release 1 at 15 s and dies at 35 s, so that only the fire at 30 s is surely its own."""
    story = Story(overlap="allow", misfire="all")
    story.life.schedules = [
        Schedule(first_ms, period_ms, 50_000, Span(0, 5), release=release)
        for release, (first_ms, period_ms) in enumerate(schedules)
    ]
    story.processes["b"].release = 1
    story.faults[1:] = [Fault("start", "b", 15_000, 15_500), Fault("kill", "b", 35_000, 35_000)]
    return story


@pytest.mark.parametrize(
    ("fires", "found"),
    [
        ([10_000, 20_000, 40_000, 50_000], set()),
        ([10_000, 40_000, 50_000], {LOST}),  # both releases have it, whichever was in force
        ([10_000, 20_000, 30_000, 40_000, 50_000], {UNEXPECTED}),  # the newest node's release does not
        ([10_000, 20_000, 40_000], {LOST}),  # the rollback never took effect
    ],
)
def test_the_newest_nodes_schedule_governs_a_declared_job(fires, found):
    assert declared((10_000, 10_000), (20_000, 20_000)).ran(*fires).found() == found


@pytest.mark.parametrize(
    ("fires", "is_right"),
    [
        ([10_000, 21_000, 33_000, 43_000], True),
        ([10_000, 25_000, 37_000, 47_000], False),
        ([10_000, 15_200, 27_200, 39_200], False),
        ([10_000], False),
    ],
)
def test_deploys_neither_silence_nor_hurry_a_declared_interval(fires, is_right):
    story = declared((None, 10_000), (None, 12_000))
    assert story.ran(*fires).found() == (set() if is_right else {"wrong interval"})


@pytest.mark.parametrize(
    ("misfire", "streak", "is_right"),
    [
        ("skip", ("missed", "late", 20_000, 30_000, 40_000), True),
        ("skip", ("missed", "late", 20_000, 30_000), False),
        ("once", ("missed", "late", 20_000, 30_000), True),
        ("once", ("skipped", "superseded", 30_000, 40_000), False),  # the oldest ran instead of the latest
        ("all", (), True),
        ("all", ("skipped", "overlap", 30_000, 40_000), False),
    ],
)
def test_misfire_decides_what_runs_when_a_handler_comes_back(misfire, streak, is_right):
    story = Story(handler="rare", misfire=misfire, grace_ms=2000)
    story.processes |= {node: Process(0, ["rare"]) for node in "cd"}
    story.faults += [Fault("start", "c", 0, 100), Fault("kill", "c", 15_000, 15_000)]
    story.faults.append(Fault("start", "d", 45_000, 45_500))
    if streak:
        story.pass_over(*streak)
    assert story.found() == (set() if is_right else {"misfire ignored"})
