"""Each way in, small and large: the clients, HTTP, job files, imports and the command line."""

import json
import statistics
import subprocess
import sys
import time
from pathlib import Path

import uvloop

from benchmarks.goals import Figures, Workload
from benchmarks.harness import Trial, require
from benchmarks.jobs import BACKGROUND, FLEET, Spec, daily
from benchmarks.solo.tools import (
    CLI,
    CommandNode,
    Http,
    connect,
    environment,
    execute,
    first_run,
    median_ms,
    timed,
)
from keyspace_cron import Client, Group

PUTS, BATCH, LAUNCHES = 500, 500, 5


def documents(count: int, prefix: str = "later") -> list[Spec]:
    """Daily jobs with the fields of `Job`."""
    return [
        {"id": spec["id"], "cron": spec["cron"], "handler": "tick", "kwargs": {"n": spec["n"]}}
        for spec in daily(count, prefix)
    ]


def job_file(trial: Trial, count: int) -> Path:
    table = '[jobs.{id}]\ncron = "{cron}"\nhandler = "{handler}"\nkwargs = {{ n = {kwargs[n]} }}\n\n'
    path = trial.folder / "jobs.toml"
    path.write_text("".join(table.format(**fields) for fields in documents(count)))
    return path


def check_stored(trial: Trial, count: int) -> None:
    stored = connect(trial).stats().jobs
    require(stored == count, f"{stored} jobs are stored, not {count}")


def puts(trial: Trial) -> Figures:
    async def through_client() -> float:
        took_s = []
        async with Client(trial.url, namespace=trial.namespace) as client:
            for fields in documents(PUTS, "async"):
                began = time.perf_counter()
                await client.put(fields)
                took_s.append(time.perf_counter() - began)
        return statistics.median(took_s) * 1000

    def post(jobs: list[Spec]) -> None:
        for first in range(0, len(jobs), BATCH):
            http("POST", "/api/v1/jobs", jobs[first : first + BATCH], 201)

    blocking, http = connect(trial), Http(trial, CommandNode(trial, http=True))
    direct, sent = documents(PUTS, "blocking"), documents(PUTS, "http")
    figures = {
        "ms through `Client`": uvloop.run(through_client()),
        "ms through `BlockingClient`": median_ms(lambda n: blocking.put(direct[n]), PUTS),
        "ms over HTTP": median_ms(lambda n: http("PUT", f"/api/v1/jobs/http-{n}", sent[n], 201), PUTS),
        f"jobs/s over HTTP, in arrays of {BATCH}": trial.jobs / timed(post, documents(trial.jobs))[0],
    }
    check_stored(trial, 3 * PUTS + trial.jobs)
    return figures


def sync(trial: Trial) -> Figures:
    client, jobs = connect(trial), documents(trial.jobs * BACKGROUND)
    client.put_group(Group(name="tenants"))
    first_s, _ = timed(client.sync, jobs, group="tenants")
    edited = jobs[:: trial.jobs]
    for fields in edited:
        fields["description"] = "edited"
    again_s, changes = timed(client.sync, jobs, group="tenants")
    require(set(changes.changed) == {fields["id"] for fields in edited}, "the wrong jobs changed")
    require(len(changes.unchanged) == len(jobs) - len(edited), "the other jobs were not left alone")
    return {"s when all are new": first_s, f"s with {len(edited)} changed": again_s}


def first_listed_s(trial: Trial) -> float:
    began = time.perf_counter()
    with subprocess.Popen([CLI, "list"], env=environment(trial), stdout=subprocess.PIPE) as child:
        is_shown = any(b"later-0" in line for line in child.stdout or ())
        took_s = time.perf_counter() - began
        child.kill()
    require(is_shown, "`list` did not show the first job")
    return took_s


def export(trial: Trial, count: int) -> Figures:
    done = execute(trial, CLI, "export", "--with-secrets")
    with done.output.open("rb") as lines:
        exported = sum("job" in json.loads(line) for line in lines)
    require(exported == count, f"the export has {exported} jobs, not {count}")
    return {"s for `export`": done.took_s, "MB at the peak of `export`": done.peak_mb}


def command_line(trial: Trial) -> Figures:
    count = round(trial.jobs * FLEET)
    applied = execute(trial, CLI, "apply", str(job_file(trial, count)))
    check_stored(trial, count)
    figures = {"s for `apply` of a job file": applied.took_s, "MB at the peak of `apply`": applied.peak_mb}
    figures["ms from launching `list` to its first job"] = 1000 * statistics.median(
        first_listed_s(trial) for _ in range(LAUNCHES)
    )
    listed = execute(trial, CLI, "list")
    require(listed.output.read_text().count("later-") == count, "`list` did not show every job once")
    figures["s for `list` to show them all"] = listed.took_s
    figures |= export(trial, count)
    saved = (trial.folder / "output").rename(trial.folder / "export.jsonl")
    trial.redis.flushall()
    figures["s for `apply` of the export"] = execute(trial, CLI, "apply", str(saved)).took_s
    check_stored(trial, count)
    return figures


def start_on_file(trial: Trial) -> Figures:
    path = str(job_file(trial, trial.jobs))
    first_s, resident_mb = first_run(trial, path)
    check_stored(trial, trial.jobs)
    again_s, _ = first_run(trial, path)
    return {"s to the first run": first_s, "s on a restart": again_s, "MB resident": resident_mb}


def imports(trial: Trial) -> Figures:
    """Whole launches, of which `pass` is Python's own share."""

    def launch_ms(line: str) -> float:
        return 1000 * statistics.median(
            execute(trial, sys.executable, "-c", line).took_s for _ in range(LAUNCHES)
        )

    lines = (
        "pass",
        "import keyspace_cron",
        *(f"from keyspace_cron import {n}" for n in ("Client", "Scheduler")),
    )
    return {f"ms for `{line}`": launch_ms(line) for line in lines}


INTERFACES = {
    "put": Workload("Storing a job", puts),
    "sync": Workload("`sync` of {background} jobs", sync),
    "cli": Workload("The command line, with {fleet} jobs", command_line),
    "job-file": Workload("`run` on a job file of {jobs}", start_on_file),
    "import": Workload("Launching `python -c`", imports),
}
