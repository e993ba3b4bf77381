"""Making the stored jobs match a list, a job file or an export."""

import pytest

from keyspace_cron import Changes, Client, Group, InvalidInput, read_job_file
from keyspace_cron.store import jobs as store_jobs
from tests.node.helpers import caught_up, contents, job, marker, outcome

FILE = """
[groups.group]
handler = "work"

[hosts.db1]
address = "db1.internal:9000"

[jobs.backup]
cron = "0 3 * * *"
group = "group"
host = "db1"
"""


def members(*ids, **fields):
    return [{"id": id, "every": "1h"} | fields for id in ids]


async def ids(client):
    return [stored.id async for stored in client.jobs()]


@pytest.fixture
def read(tmp_path):
    def read(content):
        file = tmp_path / ("jobs.toml" if isinstance(content, str) else "export.jsonl")
        file.write_bytes(content.encode() if isinstance(content, str) else content)
        return read_job_file(file)

    return read


async def test_sync_returns_the_difference_and_stays_in_its_group(client, group):
    await client.put(job("outsider", every="1h"))
    await client.sync(members("same", "edited", "gone"), group=group)
    changes = await client.sync(members("same", "new") + members("edited", args=[1]), group=group)
    assert changes == Changes(created=["new"], changed=["edited"], unchanged=["same"], removed=["gone"])
    assert await ids(client) == ["edited", "new", "outsider", "same"]


@pytest.mark.parametrize(
    ("jobs", "message"),
    [
        ([], "allow_empty"),
        (members("new", "new"), "also the id"),
        ([*members("new"), {"every": "1h"}], "id: is required"),
        ([*members("new"), {"id": "b", "delay": "1h"}], "delay"),
        (members("new") + members("b", group="other"), "being synced"),
        ([*members("new"), "text"], r"\[1\]"),
    ],
)
async def test_a_bad_list_neither_stores_nor_removes(client, group, refused, jobs, message):
    await client.sync(members("old"), group=group)
    with refused(InvalidInput, message):
        await client.sync(jobs, group=group)


async def test_sync_empties_a_group_only_when_told_to(client, group):
    await client.sync(members("a", "b"), group=group)
    assert (await client.sync([], group=group, allow_empty=True)).removed == ["a", "b"]


async def test_skip_invalid_keeps_the_stored_job_of_a_bad_item(client, group):
    await client.sync(members("bad", "gone"), group=group)
    changes = await client.sync(members("new") + members("bad", every="x"), group=group, skip_invalid=True)
    assert [problem.place for problem in changes.rejected] == ["bad.every"]
    assert await ids(client) == ["bad", "new"]


async def test_apply_stores_a_file_and_prunes_only_its_groups(client, group, read):
    await client.put_many([job("outsider", every="1h"), job("surplus", every="1h", group=group)])
    applied = await client.apply(read(FILE))
    assert (applied.groups.unchanged, applied.hosts.created) == (["group"], ["db1"])
    assert applied.jobs == Changes(created=["backup"])
    applied = await client.apply(read(FILE), prune=True)
    assert applied.jobs == Changes(unchanged=["backup"], removed=["surplus"])
    assert await ids(client) == ["backup", "outsider"]


async def test_a_dry_run_foretells_the_result_and_writes_nothing(
    redis_server, namespace, client, group, read
):
    await client.put_many([job("backup", every="1h"), job("surplus", every="1h", group=group)])
    before = contents(redis_server.admin, namespace)
    dry = await client.apply(read(FILE), dry_run=True, prune=True)
    assert contents(redis_server.admin, namespace) == before
    assert [(edit.name, edit.after["cron"]) for edit in dry.edits] == [("backup", "0 3 * * *")]
    real = await client.apply(read(FILE), prune=True)
    assert (dry.groups, dry.hosts, dry.jobs) == (real.groups, real.hosts, real.jobs)


async def test_a_file_with_one_bad_job_stores_not_even_its_groups(client, read, refused):
    with refused(InvalidInput, "jobs.bad.host"):
        await client.apply(read(FILE + '[jobs.bad]\nevery = "1h"\ngroup = "group"\nhost = "db2"\n'))


async def test_applying_again_keeps_what_an_operator_stopped(client, read):
    await client.apply(read(FILE))
    await client.pause("backup")
    await client.pause_group("group")
    await client.disable_host("db1")
    await client.apply(read(FILE.replace('"work"', '"other"').replace("9000", "9001").replace("0 3", "0 4")))
    assert (await client.get("backup")).paused_by == "job"
    assert (await client.get_group("group")).pause
    assert not (await client.get_host("db1")).host.enabled


async def test_an_export_restores_jobs_with_their_progress(redis_server, namespace, client, start_node, read):
    async def summary(client):
        jobs = [stored async for stored in client.jobs()]
        return [(one.job, one.state, one.next_fire, one.pause, one.run_count, one.source) for one in jobs]

    await start_node(marker)
    await client.apply(read(FILE))
    await client.disable_host("db1")
    await outcome(client, id="done", handler="marker")
    await client.put_many([job("paused", every="7m"), job("later", delay="1h"), job("manual", manual=True)])
    await client.pause("paused", until="1d", hold=True)
    export = b"".join([line async for line in client.export(redact=False)])

    async with Client(redis_server.url, namespace=f"{namespace}-copy") as copy:
        await copy.apply(read(export))
        await start_node(marker, namespace=copy.namespace)
        await caught_up(copy)
        assert await summary(copy) == await summary(client)
        assert await copy.runs("done") == []


async def test_a_redacted_export_holds_no_secret(client):
    webhook = {"url": "http://user:hush@orders.internal/?token=hush", "headers": {"X-Key": "hush"}}
    await client.put_group({"name": "group", "webhook": webhook})
    await client.put(job(every="1h", webhook=webhook, notify=webhook))
    for redact in (True, False):
        export = b"".join([line async for line in client.export(redact=redact)])
        assert (b"hush" not in export) == redact


async def test_sync_does_not_take_a_job_from_another_group(client):
    for name in ("imports", "exports"):
        await client.put_group(Group(name=name, handler=name))
    await client.sync([{"id": "acme", "every": "1h"}], group="imports")
    wanted = [{"id": "acme", "every": "5m"}, {"id": "globex", "every": "5m"}]

    with pytest.raises(ValueError, match=r"\[0\]\.id: 'acme' is a job of group 'imports'"):
        await client.sync(wanted, group="exports")
    changes = await client.sync(wanted, group="exports", skip_invalid=True)

    assert (changes.created, [problem.place for problem in changes.rejected]) == (["globex"], ["acme.id"])
    assert (await client.get("acme")).job.group == "imports"


async def test_upcoming_leaves_out_a_job_that_has_its_last_fire_while_it_is_read(client, monkeypatch):
    await client.put({"id": "job", "handler": "work", "delay": "1h"})
    next_to_fire = store_jobs.next_to_fire

    async def overtaken(*args):
        ids = await next_to_fire(*args)
        await client.skip_next("job")
        return ids

    monkeypatch.setattr(store_jobs, "next_to_fire", overtaken)
    assert await client.upcoming() == []
