"""Whether a punctual job stays punctual while other jobs flood, lag, pile up or hang."""

import sys
import time
from bisect import bisect_left
from dataclasses import replace
from datetime import UTC, datetime, timedelta
from functools import partial

from benchmarks.goals import Figures, Workload, at_most
from benchmarks.harness import Trial, percentile, require, settle, start_before
from benchmarks.jobs import ABSENT_HANDLERS, BACKED_UP, BACKGROUND, BEHIND, SLOW_WEBHOOKS, job
from benchmarks.solo.load import Traffic
from benchmarks.solo.scale_out import redis_cpu_s
from benchmarks.solo.tools import connect, succeeded
from benchmarks.workloads import burst
from keyspace_cron import Job
from keyspace_cron.model.views import Definitions, Progress

PERIOD_MS, WATCH_S, WEBHOOK_S = 100, 10, 1
MAX_ACTIVE = 100  # The most runs that a job has under `overlap="allow"`.
LATE, NOT_RUN = "ms late at p99", "of its fires did not run"


class Bystander:
    """A job with a handler of its own and default policies, and the node that it shares with a workload."""

    def __init__(self, trial: Trial, **node_options: int) -> None:
        self.worker = trial.spawn()
        self.worker("configure", **node_options)
        # With this id, the checks of a burst pass it over.
        every = {"every": f"{PERIOD_MS}ms", "start": datetime.fromtimestamp(0, UTC)}
        connect(trial).put(Job(id="later-bystander", handler="bystander", **every))

    def start(self) -> None:
        self.worker("start", schedules=[])
        settle(lambda: None if self.worker("bystander_starts") else "the bystander never ran")

    def watch(self, from_s: float) -> Figures:
        time.sleep(from_s + WATCH_S - time.time())
        return self.figures(from_s, from_s + WATCH_S)

    def figures(self, from_s: float, until_s: float) -> Figures:
        """A fire that did not run counts as late until the job next began a run, or else until now.

        Otherwise a job that is silenced would look punctual.
        """
        time.sleep(max(0, until_s + WEBHOOK_S + 0.2 - time.time()))  # Lets the last fire find a place.
        starts_s = dict(self.worker("bystander_starts"))
        began_s = [*sorted(starts_s.values()), time.time()]
        first_ms = round(from_s * 1000) // PERIOD_MS * PERIOD_MS
        fires_ms = range(first_ms, round(until_s * 1000) + PERIOD_MS, PERIOD_MS)

        def late_ms(fire_ms: int) -> float:
            start_s = starts_s.get(fire_ms) or began_s[bisect_left(began_s, fire_ms / 1000)]
            return float(start_s * 1000 - fire_ms)

        return {
            LATE: percentile([late_ms(fire_ms) for fire_ms in fires_ms], 99),
            NOT_RUN: sum(fire_ms not in starts_s for fire_ms in fires_ms),
            "fires watched": len(fires_ms),
        }


def count(trial: Trial, multiple: float) -> int:
    return max(1, round(trial.jobs * multiple))


def beside_burst(trial: Trial) -> Figures:
    bystander, size = Bystander(trial), trial.jobs * BACKGROUND
    rate = burst(replace(trial, jobs=size), worker=bystander.worker)["runs/s"]
    last_s = max(called_s for _, called_s in bystander.worker("calls", count=0, deadline_s=0))
    return bystander.figures(last_s - size / rate, last_s) | {"runs/s in the burst": rate}


def beside_catch_up(trial: Trial) -> Figures:
    """Restoring an export that is a day old puts its jobs a day behind."""
    bystander, client = Bystander(trial), connect(trial)
    bystander.start()
    fields = {"cron": "* * * * *", "misfire": "all", "handler": "tick"}
    jobs = [Job(id=f"job-{n}", kwargs={"n": n}, **fields) for n in range(count(trial, BEHIND))]
    progress = Progress(next_fire=client.now().replace(second=0, microsecond=0) - timedelta(days=1))
    client.apply(Definitions(jobs=jobs, progress={one.id: progress for one in jobs}, is_export=True))
    began_s, before = time.time(), succeeded(client)
    figures = bystander.watch(began_s)
    runs = succeeded(client) - before
    require(runs > 2 * len(jobs), f"{len(jobs)} jobs caught up on only {runs} fires")
    return figures | {"runs/s of catching up": runs / (time.time() - began_s)}


def beside_backlog(trial: Trial, handler: str) -> Figures:
    bystander, size = Bystander(trial), count(trial, BACKED_UP)
    neighbour = Traffic(trial, "commands", 100, line="PING", reply="+PONG")
    bystander.start()
    trial.store([job(n, handler, every=f"{PERIOD_MS}ms", fields={"overlap": "allow"}) for n in range(size)])
    time.sleep(MAX_ACTIVE * PERIOD_MS / 1000)
    with neighbour:
        began_s, before_s = time.time(), redis_cpu_s(trial.redis)
        figures = bystander.watch(began_s)
        busy = (redis_cpu_s(trial.redis) - before_s) / (time.time() - began_s)
    return figures | {
        "µs of Redis's CPU for each fire that came due": busy * 1e6 / (size * 1000 / PERIOD_MS),
        "% of a core for Redis": 100 * busy,
        "ms at p99 for another client's PING": percentile(neighbour.took_s, 99) * 1000,
    }


def beside_absent_handlers(trial: Trial) -> Figures:
    """Each handler has a run that waits for it, and a fire that is due."""
    bystander, client = Bystander(trial), connect(trial)
    bystander.start()
    handlers = [f"absent_{n}" for n in range(count(trial, ABSENT_HANDLERS))]
    client.put_many([Job(id=f"manual-{name}", manual=True, handler=name) for name in handlers])
    for name in handlers:
        require(client.trigger(f"manual-{name}").status == "waiting", f"the run of {name} does not wait")
    client.put_many([Job(id=f"due-{name}", delay=0, handler=name) for name in handlers])
    return bystander.watch(time.time())


def beside_webhooks(trial: Trial, origins: int, **node_options: int) -> Figures:
    bystander = Bystander(trial, **node_options)
    receiver = trial.spawn(sys.executable, "-m", "benchmarks.receiver")
    urls = [receiver("listen", delay_s=WEBHOOK_S) for _ in range(origins)]
    size = count(trial, SLOW_WEBHOOKS)
    due_s = round(time.time() + (2 + size / 10_000) * trial.margin)
    trial.store([job(n, urls[n % origins], at_ms=due_s * 1000) for n in range(size)])
    start_before(bystander.worker, [], due_s)
    figures = bystander.watch(due_s)
    calls = sum(called_s < due_s + WATCH_S for _, called_s in receiver("calls", count=0, deadline_s=0))
    require(calls, "no webhook arrived")
    return figures | {"webhooks/s": calls / WATCH_S}


PUNCTUAL = at_most(50, LATE)
NEXT_FREE_PLACE = at_most(WEBHOOK_S * 1100, LATE)
BYSTANDER = {
    "beside-burst": Workload("A bystander beside {background} due at once", beside_burst, metrics=PUNCTUAL),
    "beside-catch-up": Workload(
        "A bystander beside {behind} minutely jobs that catch up on a day", beside_catch_up, metrics=PUNCTUAL
    ),
    "beside-backlog": Workload(
        "A bystander beside {backed_up} jobs every 100 ms that may overlap, their handler away",
        partial(beside_backlog, handler="absent"),
        metrics=PUNCTUAL,
    ),
    "beside-stuck-backlog": Workload(
        "A bystander beside {backed_up} jobs every 100 ms that may overlap, their handler stuck",
        partial(beside_backlog, handler="stuck"),
        metrics=PUNCTUAL,
    ),
    "beside-absent-handlers": Workload(
        "A bystander beside work for {absent_handlers} handlers that no node has",
        beside_absent_handlers,
        metrics=PUNCTUAL,
    ),
    "beside-webhooks": Workload(
        "A bystander beside {slow_webhooks} webhooks that take 1 s, to 300 origins",
        partial(beside_webhooks, origins=300),
        metrics=NEXT_FREE_PLACE,
    ),
    "beside-one-origin": Workload(
        "A bystander beside {slow_webhooks} webhooks that take 1 s, to one origin, on a node of 100 places",
        partial(beside_webhooks, origins=1, concurrency=100),
        metrics=NEXT_FREE_PLACE,
    ),
}
