"""Overlap and misfire: fires that meet an active run, and fires that are found late."""

from datetime import timedelta

import pytest

from tests.node.helpers import at, ended, job, minutely, reaches, stored_when, total, trace


@pytest.mark.parametrize(
    ("overlap", "peak", "rows"),
    [
        ("skip", 1, [("succeeded", "12:00", 1), ("skipped", "12:01", 3)]),
        ("queue", 1, [("succeeded", "12:00", 1), ("succeeded", "12:01", 1), ("skipped", "12:02", 2)]),
        ("allow", 4, [("succeeded", f"12:0{minute}", 1) for minute in range(4)]),
    ],
)
async def test_fires_during_a_run_follow_overlap_across_nodes(
    travel, client, start, work, overlap, peak, rows
):
    await start()
    await start()
    work.hold()
    await client.put(minutely(overlap=overlap))
    for minute in range(4):
        await travel(f"12:0{minute}:05")
        await stored_when(client, lambda stored, n=minute: stored.last_fire == at(f"12:0{n}"))
    await work.called(peak)
    work.release()
    history = await ended(client, len(rows))
    assert (trace(history), work.peak) == (rows, peak)
    assert all("overlap" in row.reason for row in history if row.status == "skipped")


async def test_allow_stops_at_a_hundred_runs(client):
    await client.put(job(manual=True, overlap="allow"))
    assert [(await client.trigger("job")).status for _ in range(101)] == ["waiting"] * 100 + ["skipped"]


async def test_a_one_off_waits_for_an_active_run_instead_of_being_skipped(travel, client, node, work):
    work.hold()
    await client.put(job(manual=True))
    await client.trigger("job")
    await client.put(job(at=at("12:00")))
    await travel("12:00:05")
    work.release()
    assert [run.status for run in await ended(client, 2)] == ["succeeded"] * 2
    assert work.peak == 1


@pytest.mark.parametrize(
    ("misfire", "rows"),
    [
        ("once", [("missed", "12:00", 3), ("succeeded", "15:00", 1)]),
        ("skip", [("missed", "12:00", 4)]),
        ("all", [("succeeded", f"{hour}:00", 1) for hour in range(12, 16)]),
    ],
)
async def test_fires_found_late_follow_misfire(travel, client, node, work, misfire, rows):
    await client.put(job(cron="0 * * * *", misfire=misfire))
    await travel("15:30:00")
    assert trace(await ended(client, len(rows))) == rows
    assert work.fires == sorted(work.fires)
    assert (await client.get("job")).next_fire == at("16:00")


async def test_catching_up_goes_one_by_one_even_if_overlap_is_allowed(travel, client, node, work):
    work.hold()
    await client.put(job(cron="0 * * * *", misfire="all", overlap="allow"))
    await travel("14:30:00")
    await travel("14:31:00")
    assert len(work.runs) == 1
    work.release()
    await ended(client, 3)
    assert work.peak == 1


async def test_catching_up_is_limited_to_the_last_thousand(travel, client, node, work):
    work.hold()
    await client.put(job(cron="0 * * * *", misfire="all"))
    await travel(at("12:30") + timedelta(hours=1199))
    assert trace(await ended(client)) == [("missed", "12:00", 200)]
    assert work.fires == [at("12:00") + timedelta(hours=200)]


async def test_skip_still_runs_a_fire_within_its_grace(travel, client, node):
    await client.put(job(cron="0 * * * *", misfire="skip", grace="10m"))
    await travel("14:05:00")
    assert trace(await ended(client, 2)) == [("missed", "12:00", 2), ("succeeded", "14:00", 1)]


async def test_a_node_frozen_across_a_fire_runs_it_late_or_shows_it_missed(travel, client, node):
    await client.put_many([minutely("late"), minutely("strict", misfire="skip", grace="1s")])
    await travel("12:00:05")
    assert trace(await ended(client, id="late")) == [("succeeded", "12:00", 1)]
    (missed,) = await ended(client, id="strict")
    assert (missed.status, missed.started_at) == ("missed", None)
    assert "grace" in missed.reason


async def test_every_fire_of_a_long_outage_is_accounted_for(travel, clock, client, start):
    await client.put(job(every="100ms", start=at("12:00"), end=at("12:00") + timedelta(days=30)))
    clock.advance("31d")
    assert (await client.get("job")).state == "overdue"
    await start()
    await reaches(client, "finished")
    await total(client, "succeeded", 1)
    assert [(row.status, row.count) for row in await ended(client)] == [
        ("missed", 25_920_000),
        ("succeeded", 1),
    ]
