"""The side-by-side workloads, and the floor and aim that each of their figures is held to."""

import base64
import math
import os
import sys
import time
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace
from functools import partial
from urllib.parse import urlsplit

from benchmarks.catalog import SYSTEMS, US
from benchmarks.goals import Figures, Goal, Metric, Workload, at_most
from benchmarks.harness import (
    Failed,
    Trial,
    Worker,
    check_finished,
    check_ran_once,
    check_rearmed,
    percentile,
    require,
    settle,
    start_before,
)
from benchmarks.jobs import BACKGROUND, HOUR_S, Spec, as_rrule, daily, due_together, job
from tests.support.proxy import FaultProxy
from tests.support.servers import Certificates, RedisServer

FIRES, FIRES_OVER_MS = 300, 10_000
IDLE_S = 30
RECEIVER = (sys.executable, "-m", "benchmarks.receiver")


def burst(
    trial: Trial,
    target: str = "async",
    expressions: int = 1,
    *,
    origins: int = 1,
    rrule: bool = False,
    one_off: bool = False,
    extra: Callable[[int], Spec] = lambda n: {},
    worker: Worker | None = None,
    witness: Worker | None = None,
    watch: Callable[[], AbstractContextManager[object]] = nullcontext,
) -> Figures:
    """Cron jobs or one-offs due in the same second, timed from that instant to the last call.

    `extra` adds to job `n`. `witness` records the calls, if the worker does not.
    `watch` is entered when the jobs are stored, and left when they have run.
    """
    producer = trial.spawn()
    worker = worker or trial.spawn()
    witness = witness or worker
    targets = [target]
    if target == "webhook":
        witness = trial.spawn(*RECEIVER)
        targets = [witness("listen") for _ in range(origins)]

    def specs(count: int, due_s: int, prefix: str) -> list[Spec]:
        if one_off:
            plain = [job(n, target, prefix, at_ms=due_s * 1000) for n in range(count)]
        else:
            plain = due_together(count, due_s, expressions, target, prefix)
        if rrule:
            plain = list(map(as_rrule, plain))
        return [spec | {"target": targets[n % origins]} | extra(n) for n, spec in enumerate(plain)]

    # The due instant is written into the jobs, so a sample must first tell how long storing will take.
    step_s = SYSTEMS[trial.system].cron_step_s
    later_s = (int(time.time()) // 60) * 60 + 3 * HOUR_S
    sample = specs(math.ceil(trial.jobs / 10), later_s, "sample")
    lead_s = (producer("store", jobs=sample) * 10 + (1 if step_s == 1 else 4)) * trial.margin
    due_s = math.ceil((time.time() + lead_s) / step_s) * step_s

    jobs = specs(trial.jobs, due_s, "job")
    storing_s = producer("store", jobs=jobs)
    producer.close()
    start_before(worker, jobs, due_s)
    time.sleep(max(0, due_s - 0.7 - time.time()))  # A node begins on a burst 0.6 s ahead.
    with watch():
        witness("calls", count=len(jobs), deadline_s=due_s + 20 + len(jobs) / 100)
    if one_off:
        check_finished(worker, not_due=len(sample))
    else:
        check_rearmed(worker, jobs, due_s)
    late_s = check_ran_once(trial, worker, witness, [due_s] * len(jobs))
    return {"runs/s": len(jobs) / max(late_s), "jobs/s stored": len(jobs) / storing_s}


one_offs = partial(burst, one_off=True)


def signed_webhooks(trial: Trial) -> Figures:
    """One-offs over HTTPS. Each sender checks the certificate, and its handshakes are part of the time."""
    files, receiver = Certificates(trial.folder), trial.spawn(*RECEIVER)
    url = receiver("listen", certificate=[files.cert_file, files.key_file])
    secret = f"whsec_{base64.b64encode(os.urandom(32)).decode()}"
    trusting = replace(trial, env={"SSL_CERT_FILE": files.ca_file, "NODE_EXTRA_CA_CERTS": files.ca_file})
    figures = one_offs(trusting, url, extra=lambda n: {"secret": secret}, witness=receiver)
    signed = receiver("signed", secret=secret)
    require(signed == trial.jobs, f"{signed} requests had a valid signature, not {trial.jobs}")
    return figures


def in_production(trial: Trial, measure: Callable[[Trial], Figures]) -> Figures:
    """On a Redis that speaks only TLS and syncs its append-only file each second, 1 ms away each way."""
    server = RedisServer("--appendonly", "yes", "--appendfsync", "everysec", tls=True)
    trial.stack.enter_context(server)
    proxy = trial.stack.enter_context(FaultProxy(server.port, delay_s=0.001))
    url = urlsplit(server.url)._replace(netloc=urlsplit(proxy.url).netloc).geturl()
    figures = measure(replace(trial, url=url, redis=server.admin))
    written = server.admin.info("persistence")["aof_current_size"]
    require(written > trial.jobs * 10, f"the append-only file has only {written} bytes")
    return figures


def lateness(trial: Trial) -> Figures:
    trial.store(daily(trial.jobs * BACKGROUND, prefix="later"))
    return spaced_fires(trial)


def lateness_beside_keys(trial: Trial, notifications: bool) -> Figures:
    """Other keys with a TTL are what makes Redis's own expiry events late."""
    with trial.redis.pipeline(transaction=False) as pipe:
        for n in range(trial.jobs * BACKGROUND):
            pipe.set(f"session:{n}", "x", ex=HOUR_S)
        pipe.execute()
    if not notifications:
        # As on a managed Redis: they are off, and the node may not turn them on.
        trial.redis.execute_command("ACL", "SETUSER", "default", "-config")
    figures = spaced_fires(trial)
    if not notifications and figures["% woken by an event"]:
        raise Failed("events arrived, though notifications were meant to be off")
    return figures


def spaced_fires(trial: Trial, worker: Worker | None = None, together: int = 1) -> Figures:
    """One-off jobs, since cron cannot space fires within a second. They come `together` at a time.

    Each is due on a whole millisecond, which every system can store exactly, and each handler
    reads the machine's wall clock to the microsecond.
    """
    worker, producer = worker or trial.spawn(), trial.spawn()
    first_ms = round((time.time() + 1.5 * trial.margin) * 1000)
    jobs = [job(n, at_ms=first_ms + (n - n % together) * FIRES_OVER_MS // FIRES) for n in range(FIRES)]
    due_s = [spec["at_ms"] / 1000 for spec in jobs]
    producer("store", jobs=jobs)
    producer.close()
    start_before(worker, jobs, due_s[0])
    time.sleep(due_s[-1] + 0.2 - time.time())  # Asking earlier would wake the worker's loop.
    worker("calls", count=FIRES, deadline_s=due_s[-1] + 20)
    late_s = check_ran_once(trial, worker, worker, due_s)
    figures = {"ms p50": percentile(late_s, 50) * 1000, "ms p99": percentile(late_s, 99) * 1000}
    if trial.system == US:
        worker("stop")  # So that its last counts have reached Redis.
        wakes = worker("wakes")
        figures["% woken by an event"] = 100 * wakes.get("event", 0) / FIRES
    return figures


def store(trial: Trial) -> Figures:
    producer = trial.spawn()
    producer("store", jobs=daily(1, prefix="first"))  # Connects and loads the scripts.
    jobs = daily(trial.jobs)
    took_s = producer("store", jobs=jobs)
    if missing := {spec["id"] for spec in jobs} - producer("next_fires").keys():
        raise Failed(f"{len(missing)} jobs were not armed")
    return {"jobs/s": len(jobs) / took_s}


def memory(trial: Trial) -> Figures:
    def used_bytes() -> int:
        settle(lambda: "the producer is still connected" if len(trial.redis.client_list()) > 1 else None)
        trial.redis.slowlog_reset()  # It keeps copies of large commands.
        return int(trial.redis.info("memory")["used_memory"])

    trial.store(daily(1, prefix="first"))  # Scripts and statistics are paid for once, not by the job.
    used_bytes()
    before = used_bytes()
    trial.store(daily(trial.jobs))
    return {"B a job": (used_bytes() - before) / trial.jobs}


def history(trial: Trial) -> Figures:
    """What full histories add to jobs that have never run, shared among their rows."""

    def key_bytes() -> int:
        # Timer keys come and go with the fires, whatever the history holds.
        keys = {key for key in trial.redis.scan_iter(count=1000) if b":timer:" not in key}
        return sum(trial.redis.memory_usage(key, samples=0) or 0 for key in keys)

    jobs = [job(n, every="200ms") for n in range(min(trial.jobs, 200))]
    worker = trial.spawn()
    worker("store", jobs=jobs)
    before = key_bytes()
    worker("start", schedules=[])
    worker("calls", count=len(jobs) * 22, deadline_s=time.time() + 60)
    worker("stop")
    rows = worker("history_rows", ids=[spec["id"] for spec in jobs])
    if rows < len(jobs) * 19:
        raise Failed(f"{len(jobs)} jobs left only {rows} history rows")
    return {"B a row": (key_bytes() - before) / rows}


def idle(trial: Trial) -> Figures:
    def reads() -> int:
        return int(trial.redis.info("stats")["total_reads_processed"])

    def scripts() -> int:
        stats = trial.redis.info("commandstats")
        return sum(stat["calls"] for name, stat in stats.items() if name.startswith("cmdstat_eval"))

    trial.store(daily(trial.jobs * BACKGROUND))
    worker = trial.spawn()
    worker("start", schedules=[])
    time.sleep(1)  # Past the work of starting.
    cpu_before_s, scripts_before, reads_before = worker("cpu_s"), scripts(), reads()
    time.sleep(IDLE_S)
    # Redis reads a socket once for each small request or pipeline; one of the reads is our INFO.
    return {
        "round trips/s": (reads() - reads_before - 1) / IDLE_S,
        "scripts/s": (scripts() - scripts_before) / IDLE_S,
        "% CPU": 100 * (worker("cpu_s") - cpu_before_s) / IDLE_S,
    }


def rate(unit: str, floor: float, aim: float, *peers: str) -> tuple[Metric]:
    return (Metric(unit, Goal(floor, peers), Goal(aim, peers), more_is_better=True),)


ASYNC_PEERS = ("bullmq", "apscheduler", "docket")
ALL_PEERS = (*ASYNC_PEERS, "redbeat")
HALF_OF_APSCHEDULER = Goal(2, ("apscheduler",))
TWICE_BULLMQ = (Metric("runs/s", aim=Goal(2, ("bullmq",)), more_is_better=True),)
PUNCTUAL = at_most(5, "ms p99")

SIDE_BY_SIDE = {
    "burst": Workload(
        "{jobs} due at once, async, one expression", burst, ASYNC_PEERS, rate("runs/s", 7, 10, "bullmq")
    ),
    "burst-mixed": Workload(
        "{jobs} due at once, async, 1,000 expressions in 10 zones",
        partial(burst, expressions=1000),
        ASYNC_PEERS,
        rate("runs/s", 4, 8, "bullmq"),
    ),
    "burst-def": Workload(
        "{jobs} due at once, plain def",
        partial(burst, target="def"),
        ("apscheduler", "redbeat"),
        rate("runs/s", 2, 4, "apscheduler", "redbeat"),
    ),
    "burst-webhook": Workload(
        "{jobs} due at once, webhooks",
        partial(burst, target="webhook"),
        ("bullmq",),
        rate("runs/s", 3, 4.5, "bullmq"),
    ),
    "one-offs": Workload(
        "{jobs} one-offs due at once, async", one_offs, ("bullmq", "streaq"), rate("runs/s", 2.5, 4, "bullmq")
    ),
    "one-offs-webhook": Workload(
        "{jobs} one-offs due at once, webhooks",
        partial(one_offs, target="webhook"),
        ("bullmq",),
        rate("runs/s", 1.7, 2.5, "bullmq"),
    ),
    "one-offs-signed": Workload(
        "{jobs} one-offs due at once, signed HTTPS webhooks", signed_webhooks, ("bullmq",), TWICE_BULLMQ
    ),
    "production": Workload(
        "{jobs} one-offs, async; Redis with AOF and TLS, 1 ms away",
        partial(in_production, measure=one_offs),
        ("bullmq", "streaq"),
        TWICE_BULLMQ,
    ),
    "production-signed": Workload(
        "{jobs} one-offs, signed HTTPS; Redis with AOF and TLS, 1 ms away",
        partial(in_production, measure=signed_webhooks),
        ("bullmq",),
        TWICE_BULLMQ,
    ),
    "lateness": Workload(
        "Lateness beside {background} jobs",
        lateness,
        ("bullmq", "apscheduler"),
        (Metric("ms p50", aim=HALF_OF_APSCHEDULER), Metric("ms p99", Goal(5), HALF_OF_APSCHEDULER)),
    ),
    "lateness-keys": Workload(
        "Lateness beside {background} keys with a TTL",
        partial(lateness_beside_keys, notifications=True),
        (),
        PUNCTUAL,
    ),
    "lateness-no-events": Workload(
        "Lateness beside {background} keys with a TTL, notifications off",
        partial(lateness_beside_keys, notifications=False),
        (),
        PUNCTUAL,
    ),
    "store": Workload("Storing {jobs} cron jobs", store, ALL_PEERS, rate("jobs/s", 4, 6, *ALL_PEERS)),
    "memory": Workload(
        "Redis memory, {jobs} small jobs",
        memory,
        ALL_PEERS,
        (Metric("B a job", Goal(800), Goal(1, ("docket",))),),
    ),
    "history": Workload("Redis memory, full histories", history, (), (Metric("B a row", Goal(60)),)),
    "idle": Workload(
        "Idle with {background} jobs", idle, (), (Metric("scripts/s", Goal(0.5)), Metric("% CPU", Goal(1)))
    ),
}
