"""A true story of one job, which the checker's tests doctor."""

from dataclasses import replace

from tests.chaos.checker import Checker
from tests.chaos.evidence import (
    Attempt,
    Fault,
    Life,
    Limits,
    Process,
    Row,
    Schedule,
    Span,
    Trace,
)
from tests.chaos.timeline import Timeline
from tests.chaos.watches import Bystander

FIRES = range(10_000, 60_000, 10_000)
LOST, UNEXPECTED = "fire unaccounted for", "unexpected fire"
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
