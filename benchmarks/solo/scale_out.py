"""More nodes, more primaries, and the most that one namespace can run."""

import itertools
import math
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from typing import Any

from benchmarks.goals import Figures, Workload
from benchmarks.harness import Trial, check_ran_once, check_rearmed, require, start_before
from benchmarks.jobs import due_together
from benchmarks.solo.tools import await_successes, connect
from benchmarks.workloads import burst
from tests.support.topologies import Cluster


class Nodes:
    """Several nodes of one namespace, which answer as one worker."""

    def __init__(self, trial: Trial, count: int) -> None:
        self._client = connect(trial)
        self._members = [trial.spawn() for _ in range(count)]

    def __call__(self, command: str, **arguments: Any) -> Any:
        if command == "start":
            return [member("start", **arguments) for member in self._members]
        if command != "calls":
            return self._members[0](command, **arguments)
        await_successes(self._client, arguments["count"], arguments["deadline_s"])
        each = [member("calls", count=0, deadline_s=0) for member in self._members]
        self.shares = [len(calls) for calls in each]
        return list(itertools.chain(*each))


def spread(trial: Trial, count: int) -> Figures:
    """A node runs 100 of a handler at a time by default, so each can do 2,000 of these a second."""
    nodes = Nodes(trial, count)
    figures = {"runs/s": burst(trial, "slow", worker=nodes)["runs/s"]}
    if count > 1:
        figures["% of the runs on the busiest node"] = 100 * max(nodes.shares) / trial.jobs
        figures["% on the idlest"] = 100 * min(nodes.shares) / trial.jobs
    return figures


def redis_cpu_s(redis: Any) -> float:
    used = redis.info("cpu")
    return float(used["used_cpu_sys"] + used["used_cpu_user"])


def ceiling(trial: Trial) -> Figures:
    """A namespace lives on one primary, whose one thread arms, starts and records every run."""
    readings_s = []

    @contextmanager
    def watch() -> Iterator[None]:
        readings_s.append(redis_cpu_s(trial.redis))
        yield  # `Nodes` waits until the runs are recorded.
        readings_s.append(redis_cpu_s(trial.redis))

    burst(trial, worker=Nodes(trial, 1), watch=watch)
    run_s = (readings_s[1] - readings_s[0]) / trial.jobs
    return {"µs of Redis's CPU a run": run_s * 1e6, "runs/s at most for one namespace": 1 / run_s}


def cluster(trial: Trial) -> Figures:
    topology = trial.stack.enter_context(Cluster())
    by_primary = {topology.owner(f"{{bench-{n}}}"): f"bench-{n}" for n in range(30)}
    require(len(by_primary) == 3, "found no namespace for one of the primaries")
    shards = [replace(trial, url=topology.url, namespace=name) for name in by_primary.values()]
    workers = [shard.spawn() for shard in shards]
    due_s = math.ceil(time.time() + (1 + trial.jobs / 4000) * trial.margin)
    jobs = due_together(trial.jobs, due_s, 1, "async")
    for worker in workers:
        worker("store", jobs=jobs)
        start_before(worker, jobs, due_s)
    before_s = [redis_cpu_s(server.admin) for server in by_primary]
    for worker in workers:
        worker("calls", count=len(jobs), deadline_s=due_s + 20 + len(jobs) / 100)
    used_s = [redis_cpu_s(server.admin) - was_s for server, was_s in zip(by_primary, before_s, strict=True)]
    late_s = []
    for shard, worker in zip(shards, workers, strict=True):
        check_rearmed(worker, jobs, due_s)
        late_s += check_ran_once(shard, worker, worker, [due_s] * len(jobs))
    return {
        "runs/s in all": len(late_s) / max(late_s),
        "% of Redis's CPU time on the busiest primary": 100 * max(used_s) / sum(used_s),
    }


SCALE_OUT = {
    **{
        f"nodes-{count}": Workload(
            f"{{jobs}} due at once that wait 50 ms, on {nodes}", partial(spread, count=count)
        )
        for count, nodes in ((1, "1 node"), (2, "2 nodes"), (4, "4 nodes"))
    },
    "cluster": Workload("{jobs} due at once in each of three namespaces, on three primaries", cluster),
    "ceiling": Workload("Redis's share of {jobs} due at once", ceiling),
}
