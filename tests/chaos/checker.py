"""Compares the fires that should have happened with what the targets saw and what the history says."""

from bisect import bisect_left, bisect_right
from collections import Counter, defaultdict
from typing import NamedTuple

from tests.chaos.evidence import FOREVER

CLOCK_GRAIN_MS = 2
MAX_RECOVERIES = 2
REOPEN_MS = 1000  # a node that missed the news of a resume learns of it at its next sweep
EXAMPLES = 5


class Violation(NamedTuple):
    kind: str
    detail: str


class Checker:
    """Give it each life in turn, then call `finish`."""

    def __init__(self, timeline, group_limits):
        self.timeline = timeline
        self.totals = Counter()
        self.violations = Counter()  # by kind
        self.examples = []
        self._group_limits = group_limits
        self._group_steps = defaultdict(list)
        self._busy_ms = set()  # the tenths of a second in which an attempt began

    def report(self, kind, detail):
        self.violations[kind] += 1
        if self.violations[kind] <= EXAMPLES:
            self.examples.append(Violation(kind, detail))

    def check(self, life, trace):
        _Audit(self, life, trace).run()
        self.note_busy(attempt.start_ms for attempt in trace.attempts)
        if life.group in self._group_limits:
            for attempt in trace.attempts:
                if (attempt.end_ms or 0) > attempt.start_ms and not self.timeline.may_be_lost(attempt):
                    self._group_steps[life.group] += [(attempt.start_ms, 1), (attempt.end_ms, -1)]

    def note_busy(self, instants_ms):
        self._busy_ms.update(at_ms // 100 * 100 for at_ms in instants_ms)

    def finish(self):
        for group, steps in self._group_steps.items():
            running = 0
            for at_ms, step in sorted(steps):
                running += step
                if step > 0 and running > self._group_limits[group]:
                    self.report("group over its limit", f"{group} had {running} runs under way at {at_ms}")
        for from_ms, until_ms, node in self.timeline.standstills(self._busy_ms):
            self.report("standstill", f"nothing began from {from_ms} to {until_ms}, though {node} was well")


class _Audit:
    def __init__(self, checker, life, trace):
        self.checker, self.timeline, self.totals = checker, checker.timeline, checker.totals
        self.life, self.trace = life, trace
        self.possible = sorted({fire_ms for one in life.schedules for fire_ms in one.possible()})
        self.certain = {fire_ms for one in life.schedules for fire_ms in one.certain()}
        self.attempts = defaultdict(list)  # by fire
        for attempt in sorted(trace.attempts, key=lambda attempt: attempt.number):
            self.attempts[attempt.fire_ms].append(attempt)
        self.records = defaultdict(list)  # by fire: the row or the active run
        for row in trace.rows + trace.active:
            if not row.reason:
                self.records[row.fire_ms].append(row)
        self.ran = self.attempts.keys() | self.records.keys()

    def report(self, kind, fire_ms, detail=""):
        seen = [*self.records.get(fire_ms, ()), *self.attempts.get(fire_ms, ())]
        self.checker.report(kind, f"job {self.life.id}, fire {fire_ms}: {detail} {seen or ''}")

    def run(self):
        passed = self.check_streaks()
        self.totals["fires"] += len(self.ran | passed | self.certain)
        for fire_ms in sorted(self.certain - self.ran - passed):
            self.report("fire unaccounted for", fire_ms)
        for fire_ms in sorted(self.ran.difference(self.possible)):
            self.report("unexpected fire", fire_ms)
        for fire_ms in sorted(self.ran):
            self.check_run(fire_ms)
        self.check_receipts()
        if self.life.overlap != "allow":
            self.check_overlaps()
        if not self.life.deleted:
            self.check_settled()

    # Fires that did not run

    def check_streaks(self):
        passed = set()
        for position, row in enumerate(self.trace.rows):
            if not row.reason:
                continue
            self.totals[f"{row.status} ({row.reason})"] += row.count
            # A run that is still active does not break a streak, so one can lie inside it.
            inside = self.possible[
                bisect_left(self.possible, row.fire_ms) : bisect_right(self.possible, row.last_ms)
            ]
            fires = [fire_ms for fire_ms in inside if fire_ms not in self.ran]
            ends = {row.fire_ms, row.last_ms}
            sure = ends | self.certain.intersection(fires)
            if not ends.issubset(inside):
                self.report("unexpected fire", row.fire_ms, row)
            elif ends & self.ran or len(fires) < row.count <= len(inside):
                self.report("both run and passed over", row.fire_ms, row)
            elif sure & passed:
                self.report("passed over twice", row.fire_ms, row)
            elif not len(sure) <= row.count <= len(fires):
                self.report("wrong count", row.fire_ms, f"{len(fires)} fires lie in {row}")
            elif unjustified := [f for f in sorted(sure) if not self.is_justified(f, row, position)]:
                self.report("passed over without cause", unjustified[0], row)
            passed |= sure
        return passed

    def is_justified(self, fire_ms, row, position):
        life, handled_ms = self.life, self.timeline.handled_by(fire_ms)
        later = bisect_right(self.possible, fire_ms)
        next_was_due = later < len(self.possible) and self.possible[later] <= handled_ms
        match row.status, row.reason:
            case "missed", "late":
                late = handled_ms - fire_ms > life.grace_ms
                if life.misfire == "once":
                    return next_was_due and (late or fire_ms > row.fire_ms)
                return late and life.misfire == "skip"
            case "skipped", "superseded":
                return next_was_due and life.overlap == "skip" and life.misfire != "all"
            case "skipped", "paused":
                return any(
                    pause.began.sent_ms <= handled_ms and fire_ms <= self.felt_until(pause)
                    for pause in life.pauses
                )
            case "skipped", "overlap":
                needed = {"skip": 1, "queue": 2, "allow": 100}[life.overlap]
                for other in self.trace.rows[position + 1 :] + self.trace.active:
                    if not other.reason and other.fire_ms < fire_ms <= self.active_until(other):
                        needed -= 1
                        if not needed:
                            return True
        return False

    def felt_until(self, pause):
        ended_ms = pause.ended.answered_ms
        return self.timeline.handled_by(ended_ms + REOPEN_MS) if pause.hold else ended_ms

    def active_until(self, row):
        last = self.attempt_of(row)
        if row.status in ("succeeded", "failed") and last and last.end_ms:
            return self.timeline.heard_by(last.node, last.end_ms)
        return FOREVER  # whether it had cause to be lost or active is checked with the run

    def attempt_of(self, row):
        return next((one for one in self.attempts.get(row.fire_ms, ()) if one.number == row.attempt), None)

    # Fires that ran

    def check_run(self, fire_ms):
        attempts, records = self.attempts.get(fire_ms, []), self.records.get(fire_ms, [])
        self.totals["runs"] += 1
        self.totals["attempts"] += len(attempts)
        if len({one.run_id for one in attempts + records}) > 1:
            return self.report("two run ids", fire_ms)
        if len(records) > 1 or len({attempt.number for attempt in attempts}) < len(attempts):
            return self.report("run twice", fire_ms)
        previous = None
        for attempt in attempts:
            self.check_start(attempt)
            self.check_version(attempt, attempt.start_ms)
            if previous:
                self.check_repeat(previous, attempt)
            if attempt.number > (previous.number if previous else 0) + 1:
                self.check_unstarted(fire_ms, previous, attempt.start_ms)
            previous = attempt
        if not records:
            if not self.life.deleted or fire_ms < self.life.schedules[-1].unhandled_ms:
                self.report("run without a row", fire_ms)
        elif records[0] not in self.trace.active:
            self.check_ending(records[0], attempts)
        return None

    def check_start(self, attempt):
        life, fire_ms = self.life, attempt.fire_ms
        if attempt.start_ms < fire_ms:
            self.report("early", fire_ms)
        if life.deleted and attempt.start_ms > self.timeline.heard_by(attempt.node, life.deleted.answered_ms):
            self.report("ran after its deletion", fire_ms)
        for pause in life.pauses:
            held = pause.hold and attempt.start_ms >= pause.ended.sent_ms
            if pause.began.answered_ms < fire_ms < pause.ended.sent_ms and not held:
                self.report("ran while paused", fire_ms, pause)

    def check_version(self, seen, at_ms):
        """A run has the arguments that were stored when it was made, which is between its fire and now."""
        if seen.version is None:
            return
        stored, *newer = self.life.versions[seen.version :] or [None]
        if not stored or stored.sent_ms > at_ms or (newer and newer[0].answered_ms < seen.fire_ms):
            self.report("wrong arguments", seen.fire_ms, f"version {seen.version} of {self.life.versions}")

    def check_repeat(self, previous, attempt):
        life = self.life
        failures = sum(
            one.outcome == "failed" and one.number <= previous.number and not self.timeline.may_be_lost(one)
            for one in self.attempts[attempt.fire_ms]
        )
        if (
            previous.outcome == "failed"
            and max(failures, 1) <= life.retries
            and attempt.start_ms >= previous.end_ms + life.backoff_ms - CLOCK_GRAIN_MS
        ):
            self.totals["repeats after a failure"] += 1
        elif life.recover and self.timeline.may_be_lost(previous, attempt.start_ms):
            self.totals["repeats after a lost node"] += 1
        else:
            self.report("unexplained repeat", attempt.fire_ms)

    def check_unstarted(self, fire_ms, previous, repeated_ms, node=None):
        """Redis counted an attempt that no target saw."""
        life, handled_by = self.life, self.timeline.handled_by
        may_wait = previous or life.group or life.pauses or life.overlap == "queue" or life.misfire == "all"
        due_ms = max(fire_ms, life.versions[0].answered_ms)
        latest_ms = repeated_ms if may_wait else handled_by(handled_by(due_ms))  # claimed, then taken
        self.totals["attempts lost before they began"] += 1
        if not self.timeline.may_be_lost_unstarted(fire_ms, latest_ms, repeated_ms, node):
            self.report("attempt never began", fire_ms)

    def check_ending(self, row, attempts):
        life, last = self.life, self.attempt_of(row)
        self.totals[row.status] += 1
        if attempts and attempts[-1].number > row.attempt:
            self.report("ran after its end", row.fire_ms)
        elif row.status == "lost":
            if not last and row.attempt:
                previous = attempts[-1] if attempts else None
                self.check_unstarted(row.fire_ms, previous, FOREVER, row.node if row.attempt == 1 else None)
            elif not last or not self.timeline.may_be_lost(last):
                self.report("lost without cause", row.fire_ms)
            if life.recover and row.attempt <= MAX_RECOVERIES:
                self.report("given up too soon", row.fire_ms)
        elif not last or (last.outcome, last.node) != (row.status, row.node):
            self.report("row contradicts the target", row.fire_ms)
        elif row.status == "failed" and sum(one.outcome == "failed" for one in attempts) <= life.retries:
            following_ms = min((fire_ms for fire_ms in self.ran if fire_ms > row.fire_ms), default=None)
            if life.overlap != "skip" or following_ms is None:  # else that fire superseded the retry
                self.report("given up too soon", row.fire_ms)

    def check_receipts(self):
        sent = {(one.run_id, one.fire_ms, one.number): one for one in self.trace.attempts}
        received = {}
        for receipt in self.trace.receipts:
            self.totals["webhooks received"] += 1
            key = (receipt.run_id, receipt.fire_ms, receipt.number)
            if key in received or key not in sent:
                self.report("stray webhook", receipt.fire_ms, receipt)
            received[key] = receipt
            self.check_version(receipt, receipt.at_ms)
        for key, attempt in sent.items() if self.life.webhook else ():
            if attempt.outcome == "succeeded" and not (key in received and received[key].accepted):
                self.report("webhook not delivered", attempt.fire_ms)

    def check_overlaps(self):
        def end_ms(attempt):
            return attempt.end_ms or self.timeline.died_ms.get(attempt.node, FOREVER)

        def was_lost(attempt, other):
            rows = self.records.get(attempt.fire_ms, ())
            heard = any(row.status == attempt.outcome and row.attempt == attempt.number for row in rows)
            return not heard and self.timeline.may_be_lost(attempt, max(attempt.start_ms, other.start_ms))

        under_way = []
        for attempt in sorted(self.trace.attempts, key=lambda one: (one.start_ms, end_ms(one))):
            under_way = [other for other in under_way if end_ms(other) > attempt.start_ms]
            for other in under_way:
                if was_lost(other, attempt) or was_lost(attempt, other):
                    self.totals["overlaps after a lost lease"] += 1
                else:
                    self.report("overlap", attempt.fire_ms, f"began during {other}")
            under_way.append(attempt)

    def check_settled(self):
        for row in self.trace.active:
            self.report("left active", row.fire_ms)
        expected_ms = self.life.schedules[-1].unhandled_ms
        if (self.trace.armed_ms or FOREVER) != expected_ms:
            self.report("wrongly armed", expected_ms, f"it is armed for {self.trace.armed_ms}")
