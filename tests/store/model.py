"""What the store should do, in plain Python with no Redis. `test_model.py` holds the real one to it."""

import math
from dataclasses import dataclass, field

GRACE_MS = 3000
HISTORY = 8
MAX_BLAMES = 2
DOUBTFUL_DEATHS = 5
APART_MS = 5000


@dataclass(eq=False)
class Gate:
    since_ms: int = 0
    until_ms: float = 0
    hold: bool = False
    skipping: list[range] = field(default_factory=list)  # its earlier pauses that did not hold


@dataclass(eq=False)
class Run:
    job: "Job"
    fire_ms: int
    settings: dict  # as they were when it was made
    triggered: bool
    ready_ms: int
    id: str = ""
    node: object = None
    attempt: int = 0
    deaths: int = 0
    blames: int = 0
    apart: bool = False  # from other suspects
    apart_until_ms: int = 0
    retrying: bool = False
    behind: bool = False  # another run of its job


@dataclass(eq=False)
class Job:
    id: str
    schedule: tuple[int, int | None]  # the first fire, and the period of a recurring job
    settings: dict
    fire_ms: int | None
    last_fire_ms: int = -1
    revision: int = 0
    gate: Gate = field(default_factory=Gate)
    waits_for: Gate | str | None = None  # a gate, "its runs" or "its handler"
    earlier: list[tuple] = field(default_factory=list)  # (when it was replaced, a schedule still owed fires)
    skipped: set[int] = field(default_factory=set)
    left_at_edit: int = 0  # how often the group had been edited when it was left for its handler
    killed_nodes: bool = False
    failing: bool = False
    run_count: int = 0
    held: bool = False
    catching_up: bool = False
    runs: list[Run] = field(default_factory=list)
    history: list[tuple] = field(default_factory=list)  # (status, first fire, last fire, how many)


@dataclass
class Plan:
    job: Job
    revision: int
    group_edits: int
    fire_ms: int  # the last one dealt with
    runs: bool
    passed: list[int] = field(default_factory=list)
    why: str = ""
    in_turn: bool = False
    has_handler: bool = True
    reschedules: bool = False


def _first_fire(schedule, from_ms, skipped):
    first_ms, period_ms = schedule
    fire_ms = max(first_ms, from_ms + (first_ms - from_ms) % period_ms) if period_ms else first_ms
    if fire_ms in skipped:
        return period_ms and _first_fire(schedule, fire_ms + 1, skipped)
    return fire_ms


def _after_edits(job, fire_ms, last_fire_ms):
    """The next fire, the last one and the earlier schedules, once those that owe no fire are dropped."""
    earlier = list(job.earlier)
    while earlier and (fire_ms is None or fire_ms > earlier[0][0]):
        edit_ms, old = earlier.pop(0)
        new = earlier[0][1] if earlier else job.schedule
        from_ms = new[0] if new[0] >= edit_ms else edit_ms + 1
        fire_ms = _first_fire(new, max(from_ms, last_fire_ms + 1) if old[1] else from_ms, job.skipped)
        if not new[1] and fire_ms == last_fire_ms:
            fire_ms = None
    return fire_ms, last_fire_ms, earlier


class Model:
    """One namespace, with one group."""

    def __init__(self, now_ms):
        self.now_ms = now_ms
        self.jobs = {}
        self.done = set()  # (id, time) of the one-offs that have had their fire
        self.runs = []  # active ones, those of deleted jobs included
        self.group_gate, self.group_limit, self.group_edits = Gate(), None, 0

    # What an operator does

    def put(self, id, schedule, settings):
        job = self.jobs.get(id)
        if not job:
            self.jobs[id] = Job(id, schedule, settings, schedule[0])
            return "created"
        if (job.schedule, job.settings) == (schedule, settings):
            return "unchanged"
        if job.schedule != schedule:
            self._change_schedule(job, schedule)
        job.settings, job.waits_for = settings, None
        job.revision += 1
        self._reschedule(job)
        return "changed"

    def _change_schedule(self, job, schedule):
        old, job.schedule = job.schedule, schedule
        is_done = not schedule[1] and (job.id, schedule[0]) in self.done
        if old[1] or job.earlier:
            job.earlier.append((self.now_ms, old))
            job.skipped |= {schedule[0]} if is_done else set()
            return
        if job.fire_ms is None:
            self.done.add((job.id, old[0]))
        elif job.fire_ms <= self.now_ms:
            self._pass_over(job, "rescheduled", [job.fire_ms])
        job.fire_ms, job.held, job.catching_up = None if is_done else schedule[0], False, False
        if is_done or job.last_fire_ms > self.now_ms:
            job.last_fire_ms = schedule[0] if is_done else -1

    def skip_next(self, job):
        """Returns the fire that is left out. The job has no pause and no earlier schedule."""
        fire_ms, period_ms = job.fire_ms, job.schedule[1]
        self._pass_over(job, "request", [fire_ms])
        job.skipped.add(fire_ms)
        job.fire_ms = period_ms and _first_fire(job.schedule, fire_ms + 1, job.skipped)
        if fire_ms <= self.now_ms or not period_ms:
            job.last_fire_ms = fire_ms
        job.held, job.catching_up, job.waits_for = False, False, None
        job.revision += 1
        return fire_ms

    def limit_group(self, limit):
        self.group_edits += limit != self.group_limit
        self.group_limit = limit

    def delete(self, id):
        job = self.jobs.pop(id, None)
        self.done = {one for one in self.done if one[0] != id}
        self.runs = [run for run in self.runs if run.job is not job or run.node]
        return bool(job)

    def pause(self, gate, until_ms, hold):
        if gate.until_ms <= self.now_ms:
            gate.skipping += [] if gate.hold else [range(gate.since_ms, gate.until_ms)]
            gate.since_ms = self.now_ms
        gate.until_ms, gate.hold = until_ms, hold

    def resume(self, gate):
        gate.until_ms = min(gate.until_ms, self.now_ms)

    def trigger(self, job):
        run = self._add_run(job, self.now_ms, self._overlap(job), triggered=True)
        if run and not job.schedule[1] and job.fire_ms is not None and not job.earlier:
            job.last_fire_ms, job.fire_ms, job.held, job.waits_for = self.now_ms, None, False, None
            job.skipped = set()
            job.revision += 1
        return run

    # Fires

    def due(self, has_handler):
        armed = [job for job in self.jobs.values() if job.waits_for in (None, has_handler and "its handler")]
        return [
            job for job in armed if job.earlier or (job.fire_ms is not None and job.fire_ms <= self.now_ms)
        ]

    def claim(self, has_handler):
        for job in self.jobs.values():
            edited = job.settings["group"] and job.left_at_edit != self.group_edits
            if job.waits_for == "its handler" and (has_handler or edited):
                job.waits_for = None

    def plan(self, job, has_handler):
        if _after_edits(job, job.fire_ms, job.last_fire_ms)[2] != job.earlier:
            return Plan(job, job.revision, self.group_edits, 0, False, reschedules=True)
        until_ms, schedule = job.earlier[0] if job.earlier else (self.now_ms, job.schedule)
        period_ms, misfire, skips = schedule[1], job.settings["misfire"], job.settings["overlap"] == "skip"
        later = range(job.fire_ms + period_ms, until_ms + 1, period_ms) if period_ms else []
        fires = [job.fire_ms, *(fire_ms for fire_ms in later if fire_ms not in job.skipped)]
        late = [fire_ms for fire_ms in fires if self.now_ms - fire_ms > GRACE_MS]
        plan = Plan(job, job.revision, self.group_edits, fires[0], True, has_handler=has_handler)
        plan.in_turn = misfire == "all" and job.catching_up
        if job.fire_ms == job.last_fire_ms or (
            period_ms and job.fire_ms < job.last_fire_ms
        ):  # an edit has brought it back
            plan.runs = plan.in_turn = False
        elif job.held:
            plan.fire_ms, plan.passed, plan.why = fires[-1], fires[:-1], "paused"
        elif late and misfire == "skip":
            plan.fire_ms, plan.passed, plan.why, plan.runs = late[-1], late, "late", False
        elif misfire == "all":
            plan.in_turn = plan.in_turn or bool(late) or (skips and len(fires) > 1)
        elif late or skips:
            plan.fire_ms, plan.passed, plan.why = fires[-1], fires[:-1], "late" if late else "superseded"
        plan.runs = plan.runs and plan.fire_ms not in job.skipped
        next_ms = period_ms and _first_fire(schedule, plan.fire_ms + 1, job.skipped)
        next_ms = _after_edits(job, next_ms, plan.fire_ms)[0]
        only_latest = job.held or (late and misfire == "once")
        if plan.runs and only_latest and next_ms is not None and next_ms <= self.now_ms:
            plan.runs, plan.passed, plan.why = False, fires, "paused" if job.held else "late"
        return plan

    def commit(self, plan):
        """Returns the run that it makes, if any."""
        job = plan.job
        if not self.exists(job) or job.revision != plan.revision:
            return None
        job.catching_up = job.catching_up and plan.in_turn
        if plan.reschedules:
            return self._reschedule(job)
        if job.settings["group"] and plan.group_edits != self.group_edits:
            job.waits_for = None
            return None
        one_off = not (job.earlier[0][1] if job.earlier else job.schedule)[1]
        gates = self._gates(job, job.settings)
        covering = [gate for gate in gates if gate.since_ms <= plan.fire_ms < gate.until_ms]
        closed = [
            gate for gate in gates if gate.until_ms > self.now_ms or (gate in covering and not job.held)
        ]
        paused = any(not (gate.hold or one_off) for gate in (covering if job.held else closed))
        paused |= not one_off and any(plan.fire_ms in past for gate in gates for past in gate.skipping)
        if closed and not paused:
            job.held = True
            return self._postpone(job, closed[0])
        if paused:
            self._pass_over(job, "paused", plan.passed + [plan.fire_ms] * plan.runs)
            return self._advance(job, plan)

        if plan.runs and not plan.has_handler and (not one_off or job.settings["misfire"] == "skip"):
            job.waits_for, job.left_at_edit = "its handler", plan.group_edits
            return None
        verdict = self._overlap(job, plan.in_turn) if plan.runs else None
        if verdict == "later" or (verdict == "skip" and one_off):
            return self._postpone(job, "its runs")
        self._pass_over(job, plan.why, plan.passed)
        self._advance(job, plan)
        job.catching_up = plan.in_turn and job.fire_ms is not None and job.fire_ms <= self.now_ms
        return verdict and self._add_run(job, plan.fire_ms, verdict, triggered=False)

    def reopen(self):
        for job in self.jobs.values():
            if isinstance(job.waits_for, Gate) and job.waits_for.until_ms <= self.now_ms:
                job.waits_for = None

    # Runs

    def group_running(self):
        return sum(bool(run.node and run.settings["group"]) for run in self.runs)

    def may_start(self, run, node):
        if run.apart and any(
            other.node is node and other.apart_until_ms > self.now_ms for other in self.runs
        ):
            return False
        paused = any(gate.until_ms > self.now_ms for gate in self._gates(run.job, run.settings))
        full = run.settings["group"] and self.group_limit and self.group_running() >= self.group_limit
        ready = not run.node and not run.behind and run.ready_ms <= self.now_ms
        return ready and not full and (run.triggered or not paused)

    def start(self, run, node):
        run.node, run.attempt, run.retrying = node, run.attempt + 1, False
        run.apart_until_ms = self.now_ms + APART_MS * 3 ** max(run.deaths - 2, 0) if run.apart else 0

    def finish(self, run, attempt, node, status, retry_ms):
        if run not in self.runs or (run.node, run.attempt) != (node, attempt):
            return
        if status == "lost":
            self.hand_on(run)
        elif retry_ms is None:
            self._end(run, status)
        else:
            run.retrying = True
            self._try_again(run, status, retry_ms)

    def lose(self, runs):
        """A node has died with these runs."""
        suspects = [run for run in runs if run.apart] or [run for run in runs if run.deaths]
        if len(suspects) == 1 and not self._is_in_doubt(suspects[0], runs):
            suspects[0].blames += suspects[0].settings["recover"]
        for run in sorted(runs, key=lambda run: ([run] != suspects, run.ready_ms, run.id)):
            run.deaths += 1
            run.apart = run.apart or run.deaths >= 2
            self.hand_on(run)

    def _is_in_doubt(self, suspect, runs):
        return suspect.deaths < DOUBTFUL_DEATHS and any(
            run.deaths or not self.exists(run.job) or run.job.run_count <= 1 or run.job.failing
            for run in runs
            if run.job.id != suspect.job.id
        )

    def hand_on(self, run):
        if run.settings["recover"] and run.blames < MAX_BLAMES:
            self._try_again(run, "lost", 0)
        else:
            self._end(run, "lost")

    def exists(self, job):
        return self.jobs.get(job.id) is job

    def _gates(self, job, settings):
        return [job.gate, self.group_gate] if settings["group"] else [job.gate]

    def _postpone(self, job, waits_for):
        job.waits_for = waits_for
        job.revision += 1

    def _advance(self, job, plan):
        schedule = job.earlier[0][1] if job.earlier else job.schedule
        job.fire_ms = schedule[1] and _first_fire(schedule, plan.fire_ms + 1, job.skipped)
        job.last_fire_ms, job.held, job.waits_for = plan.fire_ms, False, None
        job.skipped = {fire_ms for fire_ms in job.skipped if fire_ms > plan.fire_ms}
        job.revision += 1

    def _reschedule(self, job):
        fire_ms, last_fire_ms, earlier = _after_edits(job, job.fire_ms, job.last_fire_ms)
        if earlier != job.earlier:
            job.fire_ms, job.last_fire_ms, job.earlier = fire_ms, last_fire_ms, earlier
            job.held, job.catching_up, job.waits_for = False, False, None
            job.revision += 1

    def _overlap(self, job, in_turn=False):
        overlap = job.settings["overlap"]
        for run in list(job.runs):
            stranded = not run.node and not run.behind and run.settings["group"] != job.settings["group"]
            if run.retrying and overlap == "skip" and not in_turn:
                self._end(run, "failed")
            elif stranded and (overlap != "allow" or in_turn):
                self._end(run, "cancelled")
        if not job.runs:
            return "go"
        if in_turn:
            return "later"
        if overlap == "queue" and not job.runs[-1].behind:
            return "behind"
        return "go" if overlap == "allow" else "skip"

    def _add_run(self, job, fire_ms, verdict, triggered):
        if verdict == "skip":
            return self._pass_over(job, "overlap", [fire_ms])
        run = Run(job, fire_ms, job.settings, triggered, self.now_ms, behind=verdict == "behind")
        run.apart = job.killed_nodes
        job.runs.append(run)
        job.run_count += 1
        self.runs.append(run)
        return run

    def _try_again(self, run, status, wait_ms):
        if not self.exists(run.job):
            return self._end(run, status)
        run.node, run.ready_ms = None, self.now_ms + wait_ms
        return self._wake(run.job)

    def _end(self, run, status):
        job = run.job
        self.runs.remove(run)
        job.runs.remove(run)
        job.history = [*job.history, (status, run.fire_ms, run.fire_ms, run.attempt)][-HISTORY:]
        job.failing = job.failing if status == "cancelled" else status != "succeeded"
        is_guilty = run.blames >= MAX_BLAMES
        if is_guilty and job.killed_nodes:
            self.pause(job.gate, math.inf, False)
        if is_guilty or status in ("succeeded", "failed"):
            job.killed_nodes = is_guilty
        if job.runs and all(other.behind for other in job.runs):
            job.runs[0].behind, job.runs[0].ready_ms = False, self.now_ms
        self._wake(job)

    def _wake(self, job):
        if job.waits_for == "its runs":
            job.waits_for = None

    def _pass_over(self, job, why, fires):
        if not fires:
            return
        first_ms, last_ms, count = fires[0], fires[-1], len(fires)
        if job.history and job.history[-1][0] == why:
            _, since_ms, until_ms, earlier = job.history.pop()
            first_ms, last_ms, count = min(first_ms, since_ms), max(last_ms, until_ms), count + earlier
        job.history = [*job.history, (why, first_ms, last_ms, count)][-HISTORY:]
