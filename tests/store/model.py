"""What the store should do, in plain Python with no Redis. `test_model.py` holds the real one to it."""

from dataclasses import dataclass, field

GRACE_MS = 3000
HISTORY = 8
MAX_RECOVERIES = 2


@dataclass
class Gate:
    since_ms: int = 0
    until_ms: float = 0
    hold: bool = False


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
    waits_for: Gate | str | None = None  # a gate, or "its runs"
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


class Model:
    """One namespace, with one group."""

    def __init__(self, now_ms):
        self.now_ms = now_ms
        self.jobs = {}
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
            job.schedule, job.fire_ms, job.held, job.catching_up = schedule, schedule[0], False, False
        job.settings, job.waits_for = settings, None
        job.revision += 1
        return "changed"

    def limit_group(self, limit):
        self.group_edits += limit != self.group_limit
        self.group_limit = limit

    def delete(self, id):
        job = self.jobs.pop(id, None)
        self.runs = [run for run in self.runs if run.job is not job or run.node]
        return bool(job)

    def pause(self, gate, until_ms, hold):
        if gate.until_ms <= self.now_ms:
            gate.since_ms = self.now_ms
        gate.until_ms, gate.hold = until_ms, hold

    def resume(self, gate):
        gate.until_ms = min(gate.until_ms, self.now_ms)

    def trigger(self, job):
        return self._add_run(job, self.now_ms, self._overlap(job), triggered=True)

    # Fires

    def due(self):
        armed = [job for job in self.jobs.values() if job.fire_ms is not None and not job.waits_for]
        return [job for job in armed if job.fire_ms <= self.now_ms]

    def plan(self, job):
        period_ms, misfire, skips = (
            job.schedule[1],
            job.settings["misfire"],
            job.settings["overlap"] == "skip",
        )
        fires = list(range(job.fire_ms, self.now_ms + 1, period_ms)) if period_ms else [job.fire_ms]
        late = [fire_ms for fire_ms in fires if self.now_ms - fire_ms > GRACE_MS]
        plan = Plan(job, job.revision, self.group_edits, fires[0], True)
        plan.in_turn = misfire == "all" and job.catching_up
        if job.fire_ms == job.last_fire_ms:  # an edit has brought it back
            plan.runs = plan.in_turn = False
        elif job.held:
            plan.fire_ms, plan.passed, plan.why = fires[-1], fires[:-1], "paused"
        elif late and misfire == "skip":
            plan.fire_ms, plan.passed, plan.why, plan.runs = late[-1], late, "late", False
        elif misfire == "all":
            plan.in_turn = plan.in_turn or bool(late) or (skips and len(fires) > 1)
        elif late or skips:
            plan.fire_ms, plan.passed, plan.why = fires[-1], fires[:-1], "late" if late else "superseded"
        return plan

    def commit(self, plan):
        """Returns the run that it makes, if any."""
        job = plan.job
        if not self.exists(job) or job.revision != plan.revision:
            return None
        job.catching_up = job.catching_up and plan.in_turn
        paused = False
        for gate in self._gates(job, job.settings):
            if gate is self.group_gate and plan.group_edits != self.group_edits:
                return None
            if gate.until_ms > self.now_ms or (
                gate.since_ms <= plan.fire_ms < gate.until_ms and not job.held
            ):
                if job.held or gate.hold or not job.schedule[1]:
                    job.held = True
                    return self._postpone(job, gate)
                paused = True
        if paused:
            self._pass_over(job, "paused", plan.passed + [plan.fire_ms] * plan.runs)
            return self._advance(job, plan)

        verdict = self._overlap(job, plan.in_turn) if plan.runs else None
        if verdict == "later" or (verdict == "skip" and not job.schedule[1]):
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

    def may_start(self, run):
        paused = any(gate.until_ms > self.now_ms for gate in self._gates(run.job, run.settings))
        full = run.settings["group"] and self.group_limit and self.group_running() >= self.group_limit
        ready = not run.node and not run.behind and run.ready_ms <= self.now_ms
        return ready and not full and (run.triggered or not paused)

    def start(self, run, node):
        run.node, run.attempt, run.retrying = node, run.attempt + 1, False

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

    def hand_on(self, run, died=False):
        run.deaths += died
        if run.settings["recover"] and run.deaths <= MAX_RECOVERIES:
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
        period_ms = job.schedule[1]
        job.last_fire_ms, job.fire_ms, job.held = plan.fire_ms, period_ms and plan.fire_ms + period_ms, False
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
        job.runs.append(run)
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
        if job.runs and all(other.behind for other in job.runs):
            job.runs[0].behind, job.runs[0].ready_ms = False, self.now_ms
        self._wake(job)

    def _wake(self, job):
        if job.waits_for == "its runs":
            job.waits_for = None

    def _pass_over(self, job, why, fires):
        if not fires:
            return
        first_ms, count = fires[0], len(fires)
        if job.history and job.history[-1][0] == why:
            _, since_ms, _, earlier = job.history.pop()
            first_ms, count = min(first_ms, since_ms), count + earlier
        job.history = [*job.history, (why, first_ms, fires[-1], count)][-HISTORY:]
