"""An edit of a schedule neither loses nor repeats a fire."""

from datetime import timedelta
from itertools import pairwise

import pytest

from tests.node.helpers import at, caught_up, ended, job, minutely, reaches, stored_when, trace

NOON = "0 12 * * *"
EDITS = {
    "cron": {"cron": "0,30 12 * * *"},
    "other-cron": {"cron": "0 18 * * *"},
    "zone": {"timezone": "America/New_York"},
    "interval": {"cron": None, "every": "5h"},
    "one-off": {"cron": None, "at": at("18:00")},
    "manual": {"cron": None, "manual": True},
    "exclude": {"exclude": "2030-01-07"},
    "jitter": {"jitter": "1h"},
}


@pytest.mark.parametrize("changes", EDITS.values(), ids=EDITS)
async def test_a_fire_that_was_due_at_an_edit_runs_once(travel, clock, client, start, work, changes):
    await client.put(job(cron=NOON))
    clock.set(at("12:00:01"))
    await client.edit("job", changes)
    await start()
    assert trace(await ended(client)) == [("succeeded", "12:00", 1)]
    await travel("12:29:00")
    assert work.fires == [at("12:00")]


@pytest.mark.parametrize(
    ("misfire", "fires"), [("all", ["12:00", "12:01", "12:02", "12:04", "12:05"]), ("once", ["12:05"])]
)
async def test_misfire_spans_the_schedules_of_an_outage(travel, clock, client, start, work, misfire, fires):
    await client.put(minutely(misfire=misfire, grace="10s"))
    for time, cron in (("12:02:30", "*/2 * * * *"), ("12:04:30", "*/5 * * * *")):
        clock.set(at(time))
        await client.edit("job", {"cron": cron})
    clock.set(at("12:06:30"))
    await start()
    await work.called(len(fires))
    assert (await reaches(client, "scheduled")).next_fire == at("12:10")
    assert work.fires == list(map(at, fires))
    assert sum(row.count for row in await ended(client)) == 5


async def test_a_due_fire_outlives_very_many_edits(travel, clock, client, start, work):
    await client.put(job(cron=NOON))
    clock.set(at("12:00:01"))
    for minute in range(50):
        await client.edit("job", {"cron": f"{minute} 18 * * *"})
    await start()
    await ended(client)
    await caught_up(client)
    assert (work.fires, (await client.get("job")).next_fire) == ([at("12:00")], at("18:49"))


async def test_a_held_fire_outlives_an_edit(travel, client, node, work):
    await client.put(job(cron=NOON))
    await client.pause("job", hold=True)
    await travel("12:00:05")
    await client.edit("job", {"cron": "0 18 * * *"})
    await travel("13:00:00")
    assert not work.runs
    await client.resume("job")
    await ended(client)
    await travel("18:00:05")
    await work.called(2)
    assert work.fires == [at("12:00"), at("18:00")]


async def test_a_job_is_deleted_with_the_fires_of_its_earlier_schedule(travel, clock, client, start, work):
    await client.put(job(cron=NOON))
    clock.set(at("12:00:01"))
    await client.edit("job", {"cron": "0 18 * * *"})
    await client.delete("job")
    await client.put(job(cron="0 18 * * *"))
    await start()
    await caught_up(client)
    assert not work.runs


async def test_a_changed_interval_counts_from_creation_and_then_from_the_last_fire(travel, client, node):
    await client.put(job(every="1h"))
    created = (await client.get("job")).next_fire - timedelta(hours=1)
    await travel("12:30:00")
    await client.edit("job", {"every": "2h"})
    assert (await client.get("job")).next_fire == created + timedelta(hours=2)
    await travel("14:30:00")
    await ended(client)
    await client.edit("job", {"every": "3h"})
    assert (await client.get("job")).next_fire == created + timedelta(hours=5)


async def test_a_shortened_interval_that_has_passed_fires_once_at_the_edit(travel, client, node, work):
    await client.put(job(every="1d", misfire="all"))
    await travel("15:00:00")
    await client.edit("job", {"every": "10m"})
    assert trace(await ended(client)) == [("succeeded", "15:00", 1)]
    assert (await client.get("job")).next_fire == work.fires[0] + timedelta(minutes=10)


async def test_a_deploy_that_keeps_crashing_does_not_silence_an_interval(travel, client, start, work):
    await start(job(every="6m"))
    for minute in range(0, 28, 4):
        new = await start(job(every="7m"))
        await travel(f"12:{minute:02}:30")
        await new.stop()
        await stored_when(client, lambda stored: stored.job.every == timedelta(minutes=6))
        await travel(f"12:{minute + 2:02}:30")
    gaps = [later - earlier for earlier, later in pairwise([at("11:59:10"), *work.fires])]
    assert len(gaps) >= 3
    assert all(timedelta(minutes=6) <= gap < timedelta(minutes=7, seconds=10) for gap in gaps)


async def test_a_skipped_fire_stays_skipped_when_the_cron_gains_an_hour(travel, client, node, work):
    await client.put(job(cron="0 13 * * *"))
    await client.skip_next("job")
    await client.edit("job", {"cron": "0 12,13,14 * * *"})
    for time in ("12:00:05", "13:00:05", "14:00:05"):
        await travel(time)
    rows = trace(await ended(client, 3))
    assert rows == [("succeeded", "12:00", 1), ("skipped", "13:00", 1), ("succeeded", "14:00", 1)]
    assert work.fires == [at("12:00"), at("14:00")]
