"""Listing, paging and filtering."""

import pytest

from keyspace_cron import InvalidInput
from tests.node.helpers import job


async def ids(client, **filters):
    return [stored.id async for stored in client.jobs(**filters)]


@pytest.mark.parametrize("limit", [1, 7, 21, 1000])
async def test_pages_hold_each_job_once_in_order(client, limit):
    expected = [f"job-{n:02}" for n in range(21)]
    await client.put_many(job(id, every="1h") for id in reversed(expected))
    pages = [await client.jobs_page(limit=limit)]
    while pages[-1].next is not None:
        pages.append(await client.jobs_page(limit=limit, cursor=pages[-1].next))
    assert [stored.id for page in pages for stored in page.items] == expected
    assert len(pages) == -(-21 // limit)


async def test_deleting_while_iterating_passes_over_no_job(client):
    await client.put_many(job(f"job-{n}", every="1h") for n in range(520))
    assert sum([await client.delete(stored.id) async for stored in client.jobs()]) == 520


async def test_filters_combine(client, group):
    await client.put_host({"name": "db1"})
    await client.put_many(
        [
            job("Backup-1", every="1h", group=group, host="db1"),
            job("backup-2", every="1h", group=group),
            job("ping", manual=True, host="db1"),
        ]
    )
    await client.pause("backup-2")
    assert await ids(client, group=group) == ["Backup-1", "backup-2"]
    assert await ids(client, host="db1") == ["Backup-1", "ping"]
    assert await ids(client, group=group, host="db1") == ["Backup-1"]
    assert await ids(client, q="BACK") == ["Backup-1", "backup-2"]
    assert await ids(client, q="back", state=" Paused") == ["backup-2"]
    assert await ids(client, state="manual") == ["ping"]
    assert await ids(client, group="unknown") == await ids(client, q=".*") == []

    await client.edit("Backup-1", {"group": None, "host": None, "handler": "work"})
    assert (await ids(client, group=group), await ids(client, host="db1")) == (["backup-2"], ["ping"])


async def test_a_filter_finds_the_few_among_many(client):
    await client.put_many({"id": f"job-{n:04}", "every": "1h", "handler": "work"} for n in range(2500))
    few = ["job-0999", "job-1000", "job-2499"]
    for id in few:
        await client.pause(id)
    assert await ids(client, state="paused") == few
    assert len(await ids(client, q="9")) == sum("9" in str(n) for n in range(2500))


@pytest.mark.parametrize("option", [{"limit": 0}, {"limit": 1001}, {"state": "sleepy"}, {"history": -1}])
async def test_a_bad_filter_is_refused_by_name(client, option):
    with pytest.raises(InvalidInput, match=next(iter(option))):
        await client.jobs_page(**option)


async def test_upcoming_lists_the_next_to_fire(client):
    await client.put_many(
        job(id, delay=f"{hours}h") for id, hours in {"c": 1, "paused": 2, "a": 3, "b": 4}.items()
    )
    await client.pause("paused")
    assert [stored.id for stored in await client.upcoming(2)] == ["c", "a"]
