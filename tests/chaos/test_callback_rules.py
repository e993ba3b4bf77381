"""The rules for work that reports back, for commands and for the indexes catch doctored records."""

from dataclasses import replace

import pytest

from tests.chaos.commands import check_survivors
from tests.chaos.evidence import ActiveRun, Census, Execution, Fault, Report, Span, Work
from tests.chaos.story import FIRES, Story
from tests.chaos.watches import check_census


def report(at_ms, outcome="succeeded", counted=True):
    return Report(outcome, Span(at_ms, at_ms + 5), counted)


class Reporting(Story):
    """Each run's work reports its success a second after its fire."""

    def __init__(self, **policy):
        works = [Work(f"token-{fire_ms}", fire_ms, [1], [report(fire_ms + 1000)]) for fire_ms in FIRES]
        super().__init__(works=works, **{"timeout_ms": 3000} | policy)
        for row in self.trace.rows:
            row.finished_ms = row.fire_ms + 1002
        self.work = works[1]

    def ends(self, status, at_ms, *reports):
        self.row.status, self.row.finished_ms, self.work.reports = status, at_ms, list(reports)
        return self

    def repeat_with(self, token, at_ms=24_000):
        """The second request's work succeeds."""
        self.repeat(at_ms)
        self.trace.attempts[-1].outcome, self.row.finished_ms = "succeeded", at_ms + 502
        if token == self.work.token:
            self.work.requests.append(2)
            self.work.reports.append(report(at_ms + 500))
        else:
            self.life.works.append(Work(token, 20_000, [2], [report(at_ms + 500)]))
        return self


@pytest.mark.parametrize(
    ("status", "at_ms", "reports", "violations"),
    [
        ("succeeded", 21_002, [report(21_000)], []),
        ("succeeded", 20_022, [report(20_020)], []),
        ("failed", 21_002, [report(21_000, "failed"), report(21_001, counted=False)], []),
        ("succeeded", 21_002, [report(21_000, counted=None), report(21_200, counted=False)], []),
        ("timed_out", 23_010, [], []),
        ("timed_out", 23_010, [report(23_020, counted=False)], []),
        ("succeeded", 20_050, [], ["succeeded without a report"]),
        ("failed", 21_002, [], ["row contradicts the target"]),
        ("cancelled", 21_002, [], ["cancelled without cause"]),
        ("lost", 21_002, [], ["lost without cause", "given up too soon"]),
        ("succeeded", 21_002, [report(21_000), report(21_500)], ["two reports counted"]),
        ("failed", 21_502, [report(21_000), report(21_500, "failed", False)], ["report ignored"]),
        ("timed_out", 23_010, [report(21_000, "failed")], ["report ignored"]),
        ("timed_out", 23_010, [report(21_000, counted=False)], ["first report refused"]),
        ("succeeded", 22_002, [report(21_000, counted=False), report(22_000)], ["first report refused"]),
        ("timed_out", 22_000, [], ["timed out too soon"]),
        ("timed_out", 29_000, [], ["ran past its timeout"]),
        ("succeeded", 29_002, [report(29_000)], ["void token counted"]),
    ],
)
def test_the_first_report_decides_the_run(status, at_ms, reports, violations):
    assert Reporting().ends(status, at_ms, *reports).found() == set(violations)


def test_an_early_report_beats_a_request_that_fails():
    story = Reporting().ends("succeeded", 20_022, report(20_020))
    story.attempt.outcome = "failed"
    assert story.found() == set()
    story.row.status = "failed"
    assert story.found() == {"report ignored"}


def test_a_cancel_voids_the_token():
    story = Reporting().ends("cancelled", 20_500, report(21_000, counted=False))
    story.work.cancelled = Span(20_500, 20_505)
    assert story.found() == set()
    assert story.ends("succeeded", 21_002, report(21_000)).found() == {"void token counted"}


@pytest.mark.parametrize(
    ("request_outcome", "reports", "token", "violations"),
    [
        ("failed", [], "token-20000", []),
        ("succeeded", [report(21_000, "failed")], "new", []),
        ("succeeded", [], "new", []),
        ("failed", [], "new", ["token changed without cause"]),
        ("succeeded", [], "token-20000", ["unexplained repeat"]),
        ("succeeded", [], "token-10000", ["token reused"]),
        ("succeeded", [report(21_000)], "new", ["report ignored"]),
        ("succeeded", [report(24_100, "failed")], "new", ["void token counted"]),
    ],
)
def test_only_a_reported_failure_or_a_timeout_changes_the_token(request_outcome, reports, token, violations):
    story = Reporting(retries=1).ends("succeeded", 0, *reports)
    story.attempt.outcome = request_outcome
    assert story.repeat_with(token).found() == set(violations)


def test_a_token_that_has_been_reported_on_is_not_sent_again():
    story = Reporting(retries=1).ends("failed", 21_002, report(21_000, "failed"))
    story.attempt.outcome = "failed"
    story.repeat_with(story.work.token).work.reports.pop()
    assert story.found() == {"token reused"}


def test_a_reported_failure_is_retried_as_often_as_the_job_says():
    failure = report(21_000, "failed")
    story = Reporting(retries=1, overlap="allow")  # so that no fire supersedes the retry
    assert story.ends("failed", 21_002, failure).found() == {"given up too soon"}
    assert Reporting().ends("succeeded", 0, failure).repeat_with("new").found() == {"retried too often"}


@pytest.mark.parametrize(("killed_ms", "violations"), [(20_060, []), (22_500, ["unexplained repeat"])])
def test_a_death_repeats_a_request_but_not_a_run_that_awaits(killed_ms, violations):
    story = (
        Reporting(timeout_ms=8000, overlap="allow").ends("succeeded", 0).repeat_with("token-20000", 26_000)
    )
    story.faults.append(Fault("kill", "a", killed_ms, killed_ms + 5))
    assert story.found() == set(violations)


@pytest.mark.parametrize(
    ("policy", "violations"),
    [
        ({"overlap": "allow"}, []),
        ({}, ["overlap"]),
        ({"overlap": "allow", "group": "limited"}, ["group over its limit"]),
    ],
)
def test_a_run_that_awaits_keeps_its_place_even_if_its_node_dies(policy, violations):
    story = Reporting(timeout_ms=60_000, **policy).ends("succeeded", 35_002, report(35_000))
    story.faults.append(Fault("kill", "a", 25_000, 25_005))
    for one in story.trace.attempts[2:] + story.trace.rows[2:]:
        one.node = "b"
    assert story.found() == set(violations)


def test_a_fire_is_skipped_only_while_a_run_awaits():
    story = Reporting(timeout_ms=60_000).ends("succeeded", 35_002, report(35_000))
    story.pass_over("skipped", "overlap", 30_000)
    del story.life.works[2]
    assert story.found() == set()
    assert story.ends("succeeded", 21_002, report(21_000)).found() == {"passed over without cause"}


@pytest.fixture
def command():
    story = Story(command=True, recover=False)
    story.trace.executions = [Execution(one.run_id, 1, "a", 0) for one in story.trace.attempts]
    assert story.found() == set()
    return story


def test_an_attempt_ends_as_its_command_does(command):
    command.trace.executions[1].status = 3
    assert command.found() == {"attempt contradicts its command"}
    command.attempt.outcome = command.row.status = "failed"
    assert command.found() == set()
    command.trace.executions[1].status = None
    assert command.found() == {"attempt contradicts its command"}
    command.faults.append(Fault("freeze", "a", 20_010, 25_000))
    assert command.found() == set()


def test_a_command_is_executed_once_for_an_attempt(command):
    command.trace.executions.append(replace(command.trace.executions[1]))
    assert command.found() == {"stray command"}


def test_no_death_excuses_repeating_a_jobs_own_command(command):
    command.repeat()
    command.trace.executions.append(Execution(command.attempt.run_id, 2, "b", 0))
    command.faults.append(Fault("freeze", "a", 20_010, 25_000))
    assert command.found() == {"unexplained repeat"}


def test_a_process_must_go_with_its_node():
    assert [kind for kind, _ in check_survivors({"a": 40, "b": 5020})] == ["command outlived its node"]


@pytest.fixture
def census():
    runs = [
        ActiveRun("j", "awaits", "awaiting", "group", 1, False),
        ActiveRun("j", "waits", "waiting", "group", 0, False),
        ActiveRun("k", "retries", "waiting", None, 1, True),
    ]
    indexes = {
        "run_states": {"awaits", "waits", "retries"},
        "awaiting": {"awaits"},
        "awaiting_runs": {"j\0awaits"},
        "waiting_runs": {"j\0waits", "k\0retries"},
        "retrying": {"retries"},
    }
    census = Census(runs, {"group": (1, 1), "idle": (0, 0)}, indexes)
    assert not list(check_census(census))
    return census


@pytest.mark.parametrize("counts", [(0, 1), (2, 1), (1, 0), (1, 2)])
def test_a_group_counts_its_active_runs(census, counts):
    census.groups["group"] = counts
    assert [kind for kind, _ in check_census(census)] == ["group miscounted"]


@pytest.mark.parametrize("name", ["run_states", "awaiting", "awaiting_runs", "waiting_runs", "retrying"])
@pytest.mark.parametrize("doctor", [set.pop, lambda members: members.add("ended")])
def test_an_index_has_the_active_runs_and_no_others(census, name, doctor):
    doctor(census.indexes[name])
    assert [kind for kind, _ in check_census(census)] == ["index out of step"]
