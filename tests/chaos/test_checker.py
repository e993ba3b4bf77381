"""The checker passes a true story, and catches each way of doctoring it."""

from dataclasses import replace
from random import Random

import pytest

from tests.chaos.checker import Checker
from tests.chaos.evidence import (
    Attempt,
    Fault,
    Life,
    Limits,
    Pause,
    Process,
    Receipt,
    Row,
    Schedule,
    Span,
    Trace,
)
from tests.chaos.timeline import Timeline
from tests.chaos.watches import Bystander, check_rate

FIRES = range(10_000, 60_000, 10_000)
LIMITS = {"limited": Limits(concurrency=1), "paced": Limits(per_s=100)}


class Story:
    """A job fires every ten seconds on node `a`, in a fleet that starts other jobs punctually."""

    def __init__(self, **policy):
        stored = Span(0, 5)
        schedule = Schedule(FIRES[0], FIRES.step, FIRES[-1], stored)
        self.life = Life("job", schedules=[schedule], versions=[stored], **policy)
        self.trace = Trace()
        self.faults = [Fault("start", node, 0, 100) for node in "ab"]
        self.processes = {node: Process(0, []) for node in "ab"}
        self.bystander = {fire_ms: fire_ms + 5 for fire_ms in range(1000, 61_000, 100)}
        self.keys_bytes, self.overhead_bytes = 1_000_000, 6_000_000
        self.fronts = []
        self.ticks = {fire_ms: fire_ms + 5 for fire_ms in range(1000, 90_000, 500)}
        self.ran(*FIRES)
        self.attempt, self.row = self.trace.attempts[1], self.trace.rows[1]  # of the fire at 20 s

    def ran(self, *fires):
        """These fires ran, punctually, and no others."""
        self.trace.attempts, self.trace.rows = [], []
        for fire_ms in fires:
            run_id = f"run-{fire_ms}"
            self.trace.attempts.append(
                Attempt(run_id, fire_ms, 1, "a", fire_ms + 5, fire_ms + 50, "succeeded", 0)
            )
            self.trace.rows.append(Row("succeeded", fire_ms, run_id, 1, "a"))
        return self

    def edit(self, sent_ms, answered_ms, **changes):
        self.life.reschedule(replace(self.life.schedules[-1], **changes), Span(sent_ms, answered_ms))

    def found(self):
        checker = Checker(Timeline(self.faults, self.ticks, self.processes, self.fronts), LIMITS, {})
        checker.check(self.life, self.trace)
        checker.note_busy(self.ticks.values())
        checker.finish(Bystander(1000, 60_900, self.bystander), self.keys_bytes, self.overhead_bytes)
        return set(checker.violations)

    def pass_over(self, status, reason, *fires):
        self.trace.attempts = [one for one in self.trace.attempts if one.fire_ms not in fires]
        self.trace.rows = [row for row in self.trace.rows if row.fire_ms not in fires]
        streak = Row(status, fires[0], reason=reason, count=len(fires), last_ms=fires[-1])
        self.trace.rows.insert(1, streak)
        return streak

    def repeat(self, at_ms=24_000):
        again = replace(self.attempt, number=2, node="b", start_ms=at_ms, end_ms=at_ms + 50)
        self.trace.attempts.append(again)
        self.row.attempt, self.row.node = 2, "b"

    def outage(self, start_ms, end_ms):
        self.faults.append(Fault("redis restart", None, start_ms, end_ms))
        self.ticks |= dict.fromkeys(range(start_ms, end_ms, 500), end_ms)
        self.bystander |= dict.fromkeys(range(start_ms, end_ms, 100), end_ms)


@pytest.fixture
def story():
    return Story()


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


# Edits

LOST, UNEXPECTED = "fire unaccounted for", "unexpected fire"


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


# Deploys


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


# Limits, pauses and harm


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
