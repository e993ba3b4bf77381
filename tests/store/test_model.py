"""The store, on a real Redis with a frozen clock, does what `model.py` does, in any order of events.

For a longer search, set KEYSPACE_CRON_MODEL_EXAMPLES and pass `--timeout 0`. Only then is a failure shrunk,
which takes minutes.
"""

import asyncio
import copy
import math
import os
import sys
from datetime import UTC, datetime, timedelta

import pytest
from hypothesis import HealthCheck, Phase, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, rule, run_state_machine_as_test

from keyspace_cron import Client, Group
from keyspace_cron.store import NEVER, LeaseGone, nodes, runs
from keyspace_cron.timing.instants import from_ms, to_ms
from tests.store.model import GRACE_MS, HISTORY, Model

LONG_SEARCH = int(os.environ.get("KEYSPACE_CRON_MODEL_EXAMPLES", 0))
BEGINNING_MS = to_ms(datetime(2100, 1, 1, tzinfo=UTC))  # so that no timer key expires
LEASE_MS, HIDDEN_MS = 10_000, 200
IDS = ("a", "b", "c")
KEYS_OF_NO_JOB = {"audit", "reviews", "meta", "counters", "minutes", "nodes", "node_reports", "features"}

ids = st.sampled_from(IDS)
seats = st.integers(0, 1)
any_seats = st.sampled_from([0, 1, 0, 1, 2])  # The node in the last seat lacks the handler.
ages = st.sampled_from([0, 0, 0, 1, 2, 3, 5, 9])  # how far back among the claims or attempts so far
schedules = st.tuples(st.sampled_from([0, 1000, 2000]), st.sampled_from([1000, 2000, 5000, None]))
CHOICES = {
    "overlap": st.sampled_from(["skip", "queue", "allow"]),
    "misfire": st.sampled_from(["once", "skip", "all"]),
    "group": st.sampled_from(["g", None]),
    "recover": st.booleans(),
}
policies = st.fixed_dictionaries(CHOICES)
endings = st.sampled_from(
    [("succeeded", None), ("failed", None), ("failed", 0), ("failed", 2000), ("lost", None)]
)


class Node:
    def __init__(self, session, beat_ms, has_handler):
        self.has_handler = has_handler
        self.session = session
        self.beat_ms = beat_ms
        self.resyncs = 0
        self.silent = self.gone = False


class StoreAgainstModel(RuleBasedStateMachine):
    def __init__(self, wait, client, clock, admin):
        super().__init__()
        self.wait, self.client, self.clock, self.admin = wait, client, clock, admin
        self.model = Model(BEGINNING_MS)
        self.claims, self.attempts, self.fires_run = [], [], set()
        self.claimed_ms = 0
        if keys := self.keys():
            admin.delete(*keys)
        clock.freeze(from_ms(BEGINNING_MS))
        wait(client.put_group(Group(name="g")))
        self.judge, *self.nodes = (self.join(has_handler) for has_handler in (True, True, True, False))

    def keys(self):
        return self.admin.keys(self.client.store.prefix + b"*")

    def join(self, has_handler):
        features = frozenset({"handler:work"} if has_handler else ())
        session = nodes.Session(self.client.store)
        self.wait(
            nodes.join(
                session,
                nodes.Registration(session.id.decode(), LEASE_MS, features=features),
                nodes.Report(),
            )
        )
        return Node(session, self.model.now_ms, has_handler)

    def is_live(self, node):
        return node.beat_ms + LEASE_MS > self.model.now_ms

    # What an operator does

    @initialize(jobs=st.tuples(*[st.tuples(schedules, policies)] * len(IDS)), limit=st.sampled_from([1, 2]))
    def begin(self, jobs, limit):
        self.limit_group(limit)
        for id, (schedule, policy) in zip(IDS, jobs, strict=True):
            self.put(id, schedule, policy)

    @rule(id=ids, schedule=schedules, policy=policies)
    def put(self, id, schedule, policy):
        self.store(id, (self.model.now_ms + schedule[0], schedule[1]), policy)

    @rule(id=ids, changes=st.fixed_dictionaries({}, optional=CHOICES))
    def edit(self, id, changes):
        if job := self.model.jobs.get(id):
            self.store(id, job.schedule, job.settings | changes)

    def store(self, id, schedule, policy):
        first, period_ms = from_ms(schedule[0]), schedule[1]
        when = {"every": period_ms / 1000, "start": first} if period_ms else {"at": first}
        fields = {"id": id, "handler": "work", "grace": GRACE_MS / 1000, "history": HISTORY, **when, **policy}
        assert self.wait(self.client.put(fields)) == self.model.put(id, schedule, policy)

    @rule(id=ids, schedule=schedules, by_ms=st.sampled_from([0, 1000, 2000]))
    def edit_the_schedule_as_it_comes_due(self, id, schedule, by_ms):
        if job := self.model.jobs.get(id):
            self.advance(by_ms)
            self.put(id, schedule, job.settings)

    @rule(id=ids, seat=seats)
    def move_a_one_off_and_move_it_back(self, id, seat):
        if job := self.model.jobs.get(id):
            first_ms = self.model.now_ms - 1  # No recurring schedule has a fire at this instant.
            for at_ms in (first_ms, first_ms + 1000, first_ms):
                self.store(id, (at_ms, None), job.settings)
                self.fire(seat, 1000, here=True)

    @rule(id=ids)
    def skip_next(self, id):
        job, model = self.model.jobs.get(id), self.model
        if (
            job
            and job.fire_ms
            and not job.earlier
            and max(job.gate.until_ms, model.group_gate.until_ms) <= model.now_ms
        ):
            assert to_ms(self.wait(self.client.skip_next(id))) == model.skip_next(job)

    @rule(id=ids, again=st.booleans())
    def delete(self, id, again):
        job = self.model.jobs.get(id)
        assert self.wait(self.client.delete(id)) == self.model.delete(id)
        if job and again:  # as like the old one as can be
            first_ms = job.fire_ms if job.fire_ms and not job.schedule[1] else self.model.now_ms
            self.store(id, (first_ms, job.schedule[1]), job.settings)

    @rule(limit=st.sampled_from([None, 1, 2]))
    def limit_group(self, limit):
        self.wait(self.client.put_group(Group(name="g", concurrency=limit)))
        self.model.limit_group(limit)

    def gate_of(self, name):
        return self.model.group_gate if name == "g" else getattr(self.model.jobs.get(name), "gate", None)

    @rule(name=st.sampled_from([*IDS, "g"]), hold=st.booleans(), for_ms=st.sampled_from([None, 1000, 3000]))
    def pause(self, name, hold, for_ms):
        if gate := self.gate_of(name):
            pause = self.client.pause_group if name == "g" else self.client.pause
            self.wait(pause(name, hold=hold, until=for_ms and timedelta(milliseconds=for_ms)))
            self.model.pause(gate, self.model.now_ms + (for_ms or math.inf), hold)

    @rule(name=st.sampled_from([*IDS, "g"]))
    def resume(self, name):
        if gate := self.gate_of(name):
            self.wait(self.client.resume_group(name) if name == "g" else self.client.resume(name))
            self.model.resume(gate)

    @rule(id=ids)
    def trigger(self, id):
        if job := self.model.jobs.get(id):
            real, run = self.wait(self.client.trigger(id)), self.model.trigger(job)
            assert real.status == ("waiting" if run else "skipped")
            if run:
                run.id = real.id

    # What nodes do

    @rule(by_ms=st.sampled_from([200, 1000, 2000, 4000]))
    def advance(self, by_ms):
        self.clock.advance(timedelta(milliseconds=by_ms))
        self.model.now_ms += by_ms
        for node in (self.judge, *self.nodes):
            if not node.silent:
                self.wait(nodes.beat(self.client.store, node.session, nodes.Report()))
                node.beat_ms = self.model.now_ms

    @rule(seat=any_seats)
    def claim(self, seat):
        node, model = self.nodes[seat], self.model
        claim = self.wait(runs.claim(node.session, 100, sweep=True))
        if self.is_live(node):
            model.claim(node.has_handler)
        claimed, due = (
            {job.id for job in claim.jobs},
            {job.id for job in model.due(node.has_handler) if self.is_live(node)},
        )
        assert claimed == due if model.now_ms >= self.claimed_ms + HIDDEN_MS else claimed <= due
        planned = runs.plan(claim, model.now_ms, node.session.features)
        plans = planned.plans
        assert all(plan.action in ("fire", "reschedule") for plan in plans)
        if plans:
            pairs = [(plan, model.plan(model.jobs[plan.job_id], node.has_handler)) for plan in plans]
            # A copy of the session keeps today's fence, as a request that is delayed on its way would.
            self.claims.append((node, copy.copy(node.session), node.resyncs, planned, pairs))
            self.claimed_ms = model.now_ms

    @rule(age=ages, here=st.booleans())
    def commit(self, age, here):
        """Any claim so far, whether it is fresh, stale or already committed."""
        if age >= len(self.claims):
            return
        node, session, resyncs, planned, pairs = self.claims[-1 - age]
        started = self.call(
            node, runs.commit(session, planned, [here and node.has_handler] * len(pairs), "sweep")
        )
        if node.gone or resyncs != node.resyncs:
            assert started is None
            return
        for plan, expected in pairs:
            if run := self.model.commit(expected):
                assert {plan.run_id, (run.job, run.fire_ms)}.isdisjoint(self.fires_run)
                self.fires_run |= {plan.run_id, (run.job, run.fire_ms)}
                run.id = plan.run_id
            if plan.run_id in [one.id for one in started]:
                assert run and here
                self.start(run, node)

    @rule(seat=any_seats, by_ms=st.sampled_from([1000, 2000]), here=st.booleans())
    def fire(self, seat, by_ms, here):
        """The usual sequence in one step, so that short examples get far."""
        self.advance(by_ms)
        self.claim(seat)
        self.commit(0, here)

    @rule(id=ids, seat=seats)
    def commit_for_a_namesake(self, id, seat):
        """Both jobs are new, so they are at the same revision."""
        self.delete(id, again=True)
        self.claim(seat)
        self.delete(id, again=True)
        self.commit(0, here=True)

    @rule(seat=seats, room=st.sampled_from([1, 100]))
    def take(self, seat, room):
        """Comes back whenever Redis says that more may start soon. Then nothing may be left that could."""
        node, model = self.nodes[seat], self.model
        for _ in range(100):
            given, again_ms, _ = self.wait(
                runs.take(node.session, runs.Offer(room, {"handler:work": room}, {}))
            )
            if not self.is_live(node):
                assert not given
                return
            model.reopen()
            assert len(given) <= room
            for one in given:
                (run,) = (run for run in model.runs if run.id == one.id)
                self.start(run, node)
                assert (one.attempt, one.fire_ms) == (run.attempt, run.fire_ms)
            if len(given) == room:
                return
            if again_ms > model.now_ms + 10:
                assert not [run for run in model.runs if model.may_start(run, node)]
                return
            if again_ms > model.now_ms:
                self.advance(again_ms - model.now_ms)
        pytest.fail("a node would spin on `take`")

    def start(self, run, node):
        assert self.is_live(node) and self.model.may_start(run, node)
        self.model.start(run, node)
        self.attempts.append((run, run.attempt, node))

    @rule(age=ages, ending=endings)
    def finish_any_attempt(self, age, ending):
        if age < len(self.attempts):
            self.report(*self.attempts[-1 - age], *ending)

    @rule(position=st.integers(0, 5), ending=endings, impostor=st.sampled_from([False] * 4 + [True]))
    def finish_an_attempt_under_way(self, position, ending, impostor):
        if running := [run for run in self.model.runs if run.node]:
            run = running[position % len(running)]
            self.report(run, run.attempt, self.judge if impostor else run.node, *ending)

    @rule(seat=seats)
    def repeat_a_result_during_the_retry(self, seat):
        node = self.nodes[seat]
        for run in [run for run in self.model.runs if run.node is node][:1]:
            result = (run, run.attempt, node, "failed", 0)
            self.report(*result)
            self.take(seat, 100)
            self.report(*result)

    def report(self, run, attempt, node, status, retry_ms):
        wait_ms = NEVER if retry_ms is None else retry_ms
        result = runs.Result(run.id, attempt, status, self.model.now_ms, retry_ms=wait_ms)
        self.call(node, runs.finish(node.session, [result]))
        self.model.finish(run, attempt, node, status, retry_ms)

    def call(self, node, request):
        if not node.gone:
            return self.wait(request)
        with pytest.raises(LeaseGone):
            self.wait(request)
        return None

    @rule(seat=seats)
    def resync(self, seat):
        node = self.nodes[seat]
        node.resyncs += 1
        given = {(one.id, one.attempt) for one in self.wait(runs.resync(node.session, {}))}
        assert given == {(run.id, run.attempt) for run in self.model.runs if run.node is node}

    @rule(seat=seats, noticed=st.booleans())
    def lose_lease(self, seat, noticed):
        node = self.nodes[seat]
        node.silent = True
        while self.is_live(node):
            self.reap(seat)
            self.advance(min(4000, node.beat_ms + LEASE_MS - self.model.now_ms))
        if noticed:
            self.reap(seat)

    @rule(seat=seats, times=st.integers(2, 4))
    def keep_dying(self, seat, times):
        for _ in range(times):
            self.take(seat, 100)
            self.lose_lease(seat, noticed=True)

    @rule(seat=seats)
    def reap(self, seat):
        node = self.nodes[seat]
        lost = [] if self.is_live(node) else [run for run in self.model.runs if run.node is node]
        assert self.wait(nodes.reap(self.judge.session, node.session.id)) == len(lost)
        self.model.lose(lost)
        if not self.is_live(node):
            node.gone, self.nodes[seat] = True, self.join(node.has_handler)

    # What must hold

    @invariant()
    def jobs_match(self):
        page = self.wait(self.client.jobs_page(history=100))
        assert [stored.id for stored in page.items] == sorted(self.model.jobs)
        for stored in page.items:
            job = self.model.jobs[stored.id]
            assert (stored.next_fire and to_ms(stored.next_fire)) == job.fire_ms
            assert [_row(run) for run in reversed(stored.history)] == job.history
            assert [(run.id, run.attempt, run.status == "running" and run.node) for run in stored.active] == [
                (run.id, run.attempt, bool(run.node) and run.node.session.id.decode()) for run in job.runs
            ]

    @invariant()
    def active_runs_match(self):
        active = self.wait(self.client.active_runs(limit=1000))
        assert sorted(run.id for run in active) == sorted(run.id for run in self.model.runs)

    @invariant()
    def group_matches(self):
        group = self.wait(self.client.get_group("g"))
        assert group.running == self.model.group_running()
        assert group.jobs == sum(bool(job.settings["group"]) for job in self.model.jobs.values())

    def teardown(self):
        """Deleting everything leaves nothing of any job."""
        if sys.exception():
            return
        for id in IDS:
            self.delete(id, again=False)
        for run in list(self.model.runs):
            self.report(run, run.attempt, run.node, "failed", 0)
        self.group_matches()
        self.wait(self.client.delete_group("g"))
        self.advance(4000)  # a note to look at a gate again stays until a node has looked
        self.wait(runs.take(self.judge.session, runs.Offer(1, {}, {})))
        left = {key.removeprefix(self.client.store.prefix).decode().partition(":")[0] for key in self.keys()}
        assert left <= KEYS_OF_NO_JOB


def _row(run):
    fire_ms = to_ms(run.scheduled_at)
    if run.not_run:
        return run.not_run, fire_ms, to_ms(run.last_scheduled_at), run.count
    return run.status, fire_ms, fire_ms, run.attempt


@pytest.fixture
def new_machine(redis_server, namespace, clock):
    with asyncio.Runner() as runner:
        client = Client(redis_server.url, namespace=namespace)
        wait = runner.get_loop().run_until_complete
        yield lambda: StoreAgainstModel(wait, client, clock, redis_server.admin)
        wait(client.close())


def test_the_store_does_what_the_model_does(new_machine):
    search = settings(
        max_examples=LONG_SEARCH or 100,
        stateful_step_count=60,
        derandomize=True,
        phases=[Phase.generate, *[Phase.shrink] * bool(LONG_SEARCH)],
        report_multiple_bugs=False,
        deadline=None,
        suppress_health_check=list(HealthCheck),
    )
    run_state_machine_as_test(new_machine, settings=search)


def test_queued_runs_all_get_their_turn_after_overlap_was_edited(new_machine):
    machine = new_machine()
    machine.put("a", (2000, None), {"overlap": "queue", "misfire": "once", "group": None, "recover": True})
    for overlap in ("queue", "queue", "allow", "queue"):
        machine.edit("a", {"overlap": overlap})
        machine.trigger("a")
    for _ in range(4):
        machine.take(0, 100)
        machine.finish_an_attempt_under_way(0, ("succeeded", None), impostor=False)
    assert not machine.wait(machine.client.active_runs())


@pytest.mark.parametrize("recover", [True, False])
def test_a_run_is_not_blamed_for_the_killer_beside_it(new_machine, recover):
    machine, policy = new_machine(), {"overlap": "skip", "misfire": "once", "group": None, "recover": True}
    machine.put("a", (10**9, None), policy)
    machine.put("b", (10**9, 10**9), policy | {"recover": recover})
    machine.trigger("a")
    machine.keep_dying(0, 1)
    for _ in range(3):
        machine.trigger("b")
        machine.keep_dying(0, 1)
    machine.jobs_match()
    assert [run.status for run in machine.wait(machine.client.runs("a"))] == ["waiting"]
