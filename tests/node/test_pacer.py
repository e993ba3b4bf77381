"""A burst waits for room if its target is quick, and only then."""

import asyncio

from keyspace_cron.node import pacer
from keyspace_cron.node.capacity import Capacity
from tests.node.helpers import job, total
from tests.support.waiting import eventually

QUEUE = "handler:work"


def capacity_with(free, limit=100):
    capacity = Capacity(1000, {"work": limit, "other": 100})
    for _ in range(limit - free):
        capacity.occupy(QUEUE)
    return capacity


async def parts_of(capacity, queues, starved=()):
    return [part async for part in pacer.Pacer(capacity).parts(queues, starved)]


async def test_a_batch_goes_in_parts_as_places_come_free(monkeypatch):
    monkeypatch.setattr(pacer, "MOST_IDLE_S", 60)
    capacity = capacity_with(free=0)
    parts = pacer.Pacer(capacity).parts(["handler:other"] * 5 + [QUEUE] * 95, ())
    first = asyncio.ensure_future(anext(parts))
    for _ in range(60):
        assert not first.done()
        capacity.release(QUEUE)
    assert await first == (0, 65)
    assert [part async for part in parts] == [(65, 100)]


async def test_nothing_waits_if_the_room_cannot_be_expected(monkeypatch):
    monkeypatch.setattr(pacer, "MOST_IDLE_S", 600)  # A wait would outlast the test's timeout.
    batch, whole = [QUEUE] * 100, [(0, 100)]
    assert await parts_of(capacity_with(free=0), batch, starved={QUEUE}) == whole
    assert await parts_of(capacity_with(free=0), batch, starved={""}) == whole
    assert await parts_of(capacity_with(free=0, limit=10), batch) == whole
    assert await parts_of(capacity_with(free=0), [""] * 100) == whole
    assert await parts_of(capacity_with(free=0), [QUEUE] * 3) == [(0, 3)]


async def test_a_burst_for_a_stuck_target_waits_in_redis_and_then_runs_once(client, node, work):
    work.hold()
    await client.put_many(job(f"job-{n}") for n in range(450))

    async def all_are_committed():
        return (await client.stats()).waiting == 350

    await eventually(all_are_committed)
    work.release()
    await total(client, "succeeded", 450)
    assert (len({run.id for run in work.runs}), len(work.runs), work.peak) == (450, 450, 100)
