"""What 0.1.0 stores. The checker's `STORIES` say what must become of the jobs that are named here."""

from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from itertools import cycle
from pathlib import Path

from keyspace_cron import Group, Host, Job, Scheduler
from tests.support.waiting import eventually
from tests.upgrade.checker import PULSES, RETRY_AFTER_MS, STORIES, one_offs
from tests.upgrade.targets import handlers, read_calls

NAMESPACE = "shop"
ORDINARY = "ordinary-"  # how the ids of the many jobs begin
PAUSED_NODE = "resting"
DOOMED_RUNS = 7  # the node that is killed has room for its hanging runs and no more, so it repeats no others
TENANTS, HOSTS = 50, 20
PATIENCE_S = 120
SECRET = "whsec_dXBncmFkZS1ydW4tc2lnbmluZy1zZWNyZXQ="


@dataclass
class Site:
    """What every process of one upgrade needs to know."""

    url: str
    receiver: str  # its host and port
    folder: str
    jobs: int
    start_ms: int

    def file(self, name):
        return Path(self.folder, name)

    @property
    def journal(self):
        return self.file("calls.jsonl")

    def webhook(self, path):
        return f"http://{self.receiver}/{path}"

    def node(self, name, handler_names, *, hang=False, also_declared=(), **options):
        sources = [*handlers(self.journal, handler_names, hang=hang), *declarations(), *also_declared]
        return Scheduler(self.url, namespace=NAMESPACE, name=name, sources=sources, **options)


def job(id, **fields):
    """Calls `work`, once and now, unless the fields say otherwise."""
    if not fields.keys() & {"cron", "every", "at", "delay", "solar", "manual"}:
        fields["delay"] = 0
    if not fields.keys() & {"handler", "webhook", "group"}:
        fields["handler"] = "work"
    return Job(id=id, kwargs={"job": id} | fields.pop("kwargs", {}), **fields)


def pulse(id, **fields):
    schedule = {} if "cron" in fields else {"every": PULSES[id] / 1000}
    return job(id, misfire="all", grace="1s", overlap="allow", **schedule, **fields)


def declarations():
    return [
        Group(name="declared", handler="work", timeout="5m"),
        Host(name="declared", address="127.0.0.1:1", enabled=False),
        pulse("pulse-declared", group="declared"),
    ]


def ordinary_job(number, site):
    daily = f"{number % 59} {number // 7 % 24} * * *"
    schedules = [
        {"cron": daily},
        {"cron": daily, "timezone": "Europe/Berlin", "jitter": "10m", "description": "Überweisung"},
        {"cron": daily, "timezone": "America/New_York", "exclude": ["2040-12-24..2040-12-26"], "history": 3},
        {"cron": "0 0 12 ? * FRI#3 2040-2050", "misfire": "skip", "grace": "5m"},
        {"cron": "0 9 L * *", "overlap": "queue", "retries": 2, "backoff": "1m"},
        {"every": "6h", "max_runs": 100, "recover": False},
        {"every": "1d", "start": "2040-01-01T00:00Z", "end": "2041-01-01T00:00Z"},
        {"at": "2040-06-01 09:00", "timezone": "Asia/Tokyo"},
        {"delay": "30d", "notify": site.webhook("now")},
        {"solar": {"event": "sunset", "latitude": 52.5, "longitude": number % 10}},
        {"manual": True},
        {"at": "2020-01-01T00:00Z"},
        {"cron": "@weekly"},
    ]
    signed = {"url": "http://{host}/now?run={run_id}", "headers": {"X-Key": "private"}, "secret": SECRET}
    targets = [
        {"handler": "work"},
        {"webhook": site.webhook("now")},
        {"group": f"tenant-{number // 4 % TENANTS}"},
        {"webhook": signed, "host": f"host-{number // 4 % HOSTS}"},
    ]
    return job(f"{ORDINARY}{number}", **schedules[number % len(schedules)], **targets[number % len(targets)])


async def until(client, job_id, condition):
    async def holds():
        return condition(await client.get(job_id))

    try:
        await eventually(holds, PATIENCE_S)
    except AssertionError:
        raise AssertionError(f"0.1.0 left {await client.get(job_id)}") from None


async def until_last_run(client, job_id, status):
    await until(client, job_id, lambda stored: stored.last_run and stored.last_run.status == status)


async def until_waiting(client, job_id, reason):
    await until(client, job_id, lambda stored: any(reason in (run.reason or "") for run in stored.active))


async def fill(client, site):
    """Store all that can wait for any length of time. No node is left running."""
    for number in range(TENANTS):
        limits = {"concurrency": 50, "rate": "1000/s"} if number % 2 else {}
        await client.put_group(Group(name=f"tenant-{number}", handler="work", **limits))
    for number in range(HOSTS):
        await client.put_host(Host(name=f"host-{number}", address=site.receiver))
    await client.put_many(ordinary_job(number, site) for number in range(site.jobs))
    await client.put_group(Group(name="synced", handler="work"))
    await client.sync([job("synced", at="2020-01-01T00:00Z")], group="synced")

    await _make_history(client, site)
    await _make_pauses(client, site)

    await client.put_group(Group(name="one-at-a-time", handler="hangs", concurrency=1))
    await client.put_many(
        [
            pulse("pulse-handler"),
            pulse("pulse-webhook", webhook=site.webhook("now")),
            pulse("pulse-cron", cron="* * * * * *", jitter="1s"),
            job("for-the-paused-node", handler="on_paused_node"),
            job("queued", handler="on_new_node"),
            job("queued-then-edited", handler="on_new_node", manual=True),
        ]
    )
    await client.trigger("queued-then-edited")
    await client.edit("queued-then-edited", {"kwargs": {"job": "edited after its run was created"}})
    targets = cycle([{"handler": "work"}, {"webhook": site.webhook("now")}])
    await client.put_many(
        job(job_id, at=datetime.fromtimestamp(fire_ms / 1000, UTC), **next(targets))
        for job_id, fire_ms in one_offs(site.start_ms).items()
    )


async def _make_history(client, site):
    """Runs of every status, a retired job, and the runs of the ordinary one-offs that are due."""
    end = await client.now() + timedelta(seconds=1)
    await client.put_many(
        [
            job("missed", every="100ms", end=end, misfire="skip", grace="100ms"),
            job("failed", group="tenant-0", host="host-0", kwargs={"fail": True}),
            job("recovers-last", manual=True, kwargs={"fail": True}, notify=site.webhook("now")),
            job("timed-out", handler="hangs", timeout="500ms", retries=0),
            job("lost", handler="hangs", recover=False),
            job("cancelled", handler="absent", manual=True),
            job("skipped", cron="0 0 1 1 *"),
            job("retrying-tomorrow", kwargs={"retry_after_ms": 86_400_000}),
        ]
    )
    await client.trigger("recovers-last")
    await client.trigger("cancelled")
    await client.cancel_run("cancelled")
    await client.skip_next("skipped")
    await client.skip_next("skipped")

    async def is_too_late():
        return await client.now() > end + timedelta(milliseconds=200)

    async def has_only_the_retry_left():
        stats = await client.stats()
        return (stats.overdue, stats.running, stats.waiting) == (0, 1, 1)  # "lost" is still running

    await eventually(is_too_late)
    retired = job("retired", at="2040-01-01T00:00Z")
    async with site.node("earlier", ["work", "hangs"], hang=True, also_declared=[retired], drain=0):
        for job_id, status in {"missed": "missed", "failed": "failed", "timed-out": "timed_out"}.items():
            await until_last_run(client, job_id, status)
        await until_waiting(client, "retrying-tomorrow", "to retry")
        await eventually(has_only_the_retry_left, PATIENCE_S)
        await client.pause_node("earlier")  # so that no other run is under way when it stops
        await eventually(lambda: _runs_only(client, "lost"), PATIENCE_S)


async def _runs_only(client, job_id):
    return [run.job_id for run in await client.active_runs() if run.status == "running"] == [job_id]


async def _make_pauses(client, site):
    """Each kind of pause, with a run that was waiting when it began, and a fire that came due later."""
    await client.put_group(Group(name="paused", handler="work"))
    await client.put_host(Host(name="disabled"))
    members = {"job": {}, "group": {"group": "paused"}, "host": {"host": "disabled"}}
    await client.put_many(
        job(f"parked-by-{kind}", handler="on_new_node", **members[kind]) for kind in members
    )
    async with site.node(PAUSED_NODE, ["work"]):
        for kind in members:
            await until_waiting(client, f"parked-by-{kind}", "for a node")
        await until(client, "retired", lambda stored: stored.state == "retired")
        await client.pause_node(PAUSED_NODE)

    await client.put_many(
        [
            job("held-by-job", every="1s", max_runs=1),
            job("held-by-group", group="paused"),
            job("held-by-host", host="disabled"),
            job("skipping", every="1s", max_runs=1),
            job("paused-until-tomorrow"),
        ]
    )
    await client.pause("parked-by-job")
    await client.pause("held-by-job", hold=True)
    await client.pause("skipping")
    await client.pause("paused-until-tomorrow", until="1d")
    await client.pause_group("paused", hold=True)
    await client.disable_host("disabled")
    async with site.node("parking", ["work", "on_new_node"]):
        for kind in members:
            await until_waiting(client, f"parked-by-{kind}", "is paused")
        await until_last_run(client, "skipping", "skipped")


async def end_pauses(client):
    for job_id in ("parked-by-job", "held-by-job", "skipping"):
        await client.resume(job_id)
    await client.resume_group("paused")
    await client.enable_host("disabled")
    await client.resume_node(PAUSED_NODE)


async def leave_work_unfinished(client, site):
    """Hang runs on the node that will be killed; then start the retries, which cannot wait for long."""
    hanging = [
        job("killed", handler="hangs"),
        job("killed-unrecoverable", handler="hangs", recover=False),
        job("killed-deleted", handler="hangs"),
        job("killed-cancelling", handler="blocks"),
        job("killed-overdue", handler="blocks", timeout="2s"),
        job("killed-with-one-behind", handler="hangs", overlap="queue"),
        job("killed-at-limit", group="one-at-a-time"),
    ]
    await client.put_many(hanging)
    await eventually(lambda: {one.id for one in hanging} <= {c.subject for c in read_calls(site.journal)})
    await client.delete("killed-deleted")
    await client.cancel_run("killed-cancelling")
    await client.trigger("killed-with-one-behind")
    await client.put(job("parked-at-limit", group="one-at-a-time"))
    await until_waiting(client, "parked-at-limit", "limits")
    await until(client, "killed-overdue", lambda stored: stored.failing)

    later = site.webhook("later")
    await client.edit("recovers-last", {"kwargs": {"job": "recovers-last"}, "notify": later})
    await client.trigger("recovers-last")
    await client.put_many(
        [
            job("fails-last", kwargs={"fail": True}, notify=later),
            job("retrying-handler", kwargs={"retry_after_ms": RETRY_AFTER_MS}),
            job("retrying-webhook", webhook=later),
        ]
    )
    first_attempts = {subject for subject, story in STORIES.items() if story.pause_ms}
    await eventually(lambda: first_attempts <= {call.subject for call in read_calls(site.journal)})
