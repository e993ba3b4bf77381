"""An operator's requests, and the keeping of groups and hosts."""

from datetime import timedelta

import pytest

from keyspace_cron import Conflict, Group, Host, InvalidInput, NotFound
from keyspace_cron.model.views import Pause
from tests.node.helpers import at, job


@pytest.mark.parametrize(
    "method",
    [
        "pause",
        "resume",
        "trigger",
        "skip_next",
        "cancel_run",
        "pause_group",
        "resume_group",
        "disable_host",
        "enable_host",
        "pause_node",
    ],
)
async def test_an_unknown_name_is_not_found(client, refused, method):
    with refused(NotFound, "no .*nothing"):
        await getattr(client, method)("nothing")


@pytest.mark.parametrize("until", ["2h", timedelta(hours=2), at("14:00"), "2030-01-07T15:00+01:00"])
async def test_until_is_a_duration_or_a_time(clock, client, until):
    clock.freeze(at("12:00"))
    await client.put(job(every="1h"))
    await client.pause("job", until=until)
    assert abs((await client.get("job")).pause.until - at("14:00")) < timedelta(seconds=5)


@pytest.mark.parametrize("until", ["soon", "2001-01-01T00:00Z", "2099-01-01T00:00", "0s"])
async def test_an_until_that_is_past_or_unclear_pauses_nothing(client, refused, until):
    await client.put(job(every="1h"))
    with refused(InvalidInput, "until"):
        await client.pause("job", until=until)


async def test_a_recreated_job_inherits_no_pause(client):
    await client.put(job(every="1h"))
    await client.pause("job")
    await client.delete("job")
    await client.put(job(every="1h"))
    assert (await client.get("job")).state == "scheduled"


async def test_skipping_a_one_off_finishes_it(client, refused):
    await client.put(job(delay="1h"))
    await client.skip_next("job")
    assert (await client.get("job")).state == "finished"
    with refused(Conflict, "no next fire"):
        await client.skip_next("job")


@pytest.mark.parametrize("model", [Group(name="it"), Host(name="it")], ids=["group", "host"])
async def test_one_in_use_is_removed_only_with_its_jobs(client, refused, model):
    kind = type(model).__name__.lower()
    put, get, delete = (getattr(client, f"{verb}_{kind}") for verb in ("put", "get", "delete"))
    outcomes = [await put(model), await put(model), await put(model.replace(description="note"))]
    assert outcomes == ["created", "unchanged", "changed"]
    await client.put_many(job(f"job-{n}", every="1h", handler="work", **{kind: "it"}) for n in range(300))
    await client.put(job("outsider", every="1h"))
    assert (await get("it")).jobs == 300

    with refused(Conflict, "has jobs"):
        await delete("it")
    assert await delete("it", with_jobs=True)
    assert (await get("it"), await delete("it")) == (None, False)
    assert [stored.id async for stored in client.jobs()] == ["outsider"]


async def test_a_group_edit_that_would_break_a_job_is_refused(client, group, refused):
    await client.put(job(every="1h", group=group, args=[1]))
    for fields in ({}, {"webhook": "http://orders.internal/"}):
        with refused(Conflict, "would break job .job."):
            await client.put_group({"name": group, **fields})


async def test_groups_come_in_pages(client):
    for name in "cab":
        await client.put_group({"name": name})
    first = await client.groups_page(limit=2)
    second = await client.groups_page(limit=2, cursor=first.next)
    assert [[one.group.name for one in page.items] for page in (first, second)] == [["a", "b"], ["c"]]
    assert second.next is None


@pytest.mark.parametrize("kind", ["job", "group"])
async def test_a_bare_pause_keeps_the_end_and_the_hold_of_the_present_one(clock, client, group, kind):
    clock.freeze(at("12:00"))
    await client.put(job(every="1h", group=group))
    pause = client.pause if kind == "job" else client.pause_group
    await pause(kind, until=at("14:00"), hold=True)
    await pause(kind)
    assert (await client.get("job")).pause == Pause(at("14:00"), hold=True)
    await pause(kind, until=at("15:00"))
    assert (await client.get("job")).pause == Pause(at("15:00"))

    clock.freeze(at("16:00"))
    await pause(kind)
    assert (await client.get("job")).pause == Pause()


async def test_skip_next_is_refused_under_a_pause_that_has_no_end(client, refused):
    await client.put(job(every="1h"))
    await client.pause("job")
    with refused(Conflict, "paused"):
        await client.skip_next("job")


async def test_upcoming_looks_past_any_number_of_paused_jobs(client, group):
    await client.put_many(job(f"paused-{n}", every="1h", group=group) for n in range(1200))
    await client.put_many([job("later", every="3h"), job("sooner", every="2h")])
    await client.pause_group(group)
    assert [stored.id for stored in await client.upcoming()] == ["sooner", "later"]
