"""Whatever is accepted reads back whole, and an export of it restores to the same."""

import random
from datetime import date, timedelta

import orjson
import pytest

from keyspace_cron import Client, InvalidInput, Job
from keyspace_cron.declare.export import read_export
from keyspace_cron.model.base import MAX_BYTES
from keyspace_cron.model.views import Definitions

TEXTS = [
    "a",
    " a ",
    "007",
    "группа:🙂",
    "'\"\\",
    "${HOME}",
    "{host}",
    "***",
    "\0",
    "a\nb",
    "\u2028",
    "x" * 200,
]
NUMBERS = [0, -0.0, 1e-320, 1.7e308, 0.1, 2**53 + 1, 2**64 - 1, -(2**63), 1e19, True, None]
TIMES = ["1970-01-01T00:00Z", "2020-02-29T12:00:00.0009Z", "2030-01-07T13:00Z", "9999-12-31T23:59:59.999Z"]
SPANS = [0, "1ms", 0.1, "2h", 86_399.9999, "36500d", timedelta(days=3_000_000)]
SCHEDULES = {
    "cron": ["* * * * *", "@daily", "0 0 29 2 *", "0 0 0 1 1 * 2020", "59 59 23 L dec ?"],
    "every": SPANS,
    "at": TIMES,
    "delay": SPANS,
    "manual": [True],
}
URLS = ["http://127.0.0.1:9", "HTTP://u:p%40@{host}/é?a={run_id}&b", "http://@[::1]:9/?", "http://{host}:9/"]
OPTIONS = {
    **dict.fromkeys(("start", "end"), TIMES),
    **dict.fromkeys(("jitter", "timeout", "backoff", "grace"), SPANS),
    **dict.fromkeys(("max_runs", "retries", "history"), (0, 1, "7", 1000.0, 2**31 - 1)),
    "timezone": ["UTC", "Pacific/Kiritimati", "Etc/GMT+12", "europe/berlin"],
    "exclude": ["2030-01-07", ["1970-01-01..9999-12-31"], [date(9999, 12, 31), "2030-01-08"]],
    "description": TEXTS,
    "notify": URLS,
    "host": ["host"],
    "recover": [False],
}


def any_json(dice, depth=2):
    kind = dice.randrange(4 if depth else 2)
    if kind < 2:
        return dice.choice((TEXTS, NUMBERS)[kind])
    items = [any_json(dice, depth - 1) for _ in range(dice.randrange(3))]
    return items if kind == 2 else {dice.choice(TEXTS): item for item in items}


def any_job(dice, number):
    schedule = dice.choice(list(SCHEDULES))
    fields = {schedule: dice.choice(SCHEDULES[schedule]), "kwargs": {"value": any_json(dice)}}
    fields |= {name: dice.choice(values) for name, values in OPTIONS.items() if dice.random() < 0.15}
    webhook = {"url": dice.choice(URLS), "body": any_json(dice), "headers": {"X": "é"}}
    fields |= dice.choice([{"handler": dice.choice(TEXTS)}, {"webhook": webhook}])
    if dice.random() < 0.8:
        fields["id"] = (f"{number}:" + dice.choice(TEXTS))[:200]
    job = Job(**fields)
    if dice.random() < 0.1:
        job = Job(**fields | {"kwargs": padding(job, dice.randrange(40), "id" in fields)})
    return job


def padding(job, spare_bytes, has_id=True):
    """Keyword arguments that bring a job to just below the limit."""
    fields = {name: value for name, value in job.canonical.items() if has_id or name != "id"}
    return {"": "x" * (MAX_BYTES - spare_bytes - len(orjson.dumps(fields | {"kwargs": {"": ""}})))}


WAYS = {
    "put": lambda client, job: client.put(job),
    "put_many": lambda client, job: client.put_many([job]),
    "apply": lambda client, job: client.apply(Definitions(jobs=[job])),
    "sync": lambda client, job: client.sync([job], group="group"),
}


async def exported(client):
    return b"".join([line async for line in client.export(redact=False)]).decode()


@pytest.mark.parametrize("way", WAYS)
async def test_what_is_accepted_reads_back_whole_and_restores_to_the_same(
    clock, redis_server, namespace, client, group, way
):
    clock.freeze("2030-01-07T12:00Z")
    await client.put_host({"name": "host", "address": "127.0.0.1"})
    dice, accepted = random.Random(way), set()
    for number in range(500):
        try:
            job = any_job(dice, number)
            await WAYS[way](client, job)
        except InvalidInput:
            continue
        stored = await client.get(job.id)
        assert stored.state != "broken", (number, stored.problem)
        expected = Job.parse(job.canonical | ({"group": group} if way == "sync" else {}))
        assert (
            stored.job.to_dict()
            == expected.replace(at=stored.job.at if job.delay is not None else job.at).to_dict()
        )
        assert stored.next_fire or stored.problem or job.manual
        accepted = {job.id} if way == "sync" else accepted | {job.id}
    assert len(accepted) > 100 or way == "sync"

    export = await exported(client)
    async with Client(redis_server.url, namespace=f"{namespace}-copy") as copy:
        applied = await copy.apply(read_export(export))
        assert set(applied.jobs.created) == accepted
        assert await exported(copy) == export


@pytest.mark.parametrize("way", ["put", "put_many", "apply"])
async def test_a_delay_that_ends_after_the_jobs_end_is_refused(client, refused, way):
    job = Job(id="late", delay="2h", end=await client.now() + timedelta(hours=1), handler="work")
    with refused(InvalidInput, "delay: ends at .* would never run"):
        await WAYS[way](client, job)


@pytest.mark.parametrize(
    ("way", "fields"),
    [("put", {"id": "j", "delay": "1h"}), ("sync", {"id": "j", "every": "1h"}), ("put", {"every": "1h"})],
    ids=["delay becomes at", "a group is added", "an id is generated"],
)
async def test_the_size_limit_holds_for_what_is_stored(client, group, refused, way, fields):
    job = Job(**fields, handler="work", kwargs=padding(Job(**fields, handler="work"), 0, "id" in fields))
    with refused(InvalidInput, "256 KiB"):
        await WAYS[way](client, job)
