import pytest

from keyspace_cron import Client, Conflict, Scheduler
from keyspace_cron.testing import run_now
from tests.support.pages import Page
from tests.support.waiting import eventually


@pytest.fixture
def page(receiver, tmp_path):
    page = Page("docs/groups.md", {"reports-eu.internal:8000": f"127.0.0.1:{receiver.port}"})
    page.save_files(tmp_path)
    return page


async def test_the_examples_do_what_the_page_says(page, terminal, own_redis, receiver, start_node):
    await terminal.run(f"export REDIS_URL={own_redis.url} KEYSPACE_CRON_NAMESPACE=fleet")
    await terminal.run("keyspace-cron apply fleet.toml")
    node = await start_node(url=own_redis.url, namespace="fleet")
    cron = node.client

    await terminal.run(page.block("group set"))
    group = (await cron.get_group("reports")).group
    assert (group.concurrency, group.rate, group.timeout.seconds) == (10, "120/m", 300)

    await terminal.run(page.block("group pause"))
    assert (await cron.get("sales-eu")).state == "paused"
    assert (await run_now(node, "sales-eu")).status == "succeeded"
    assert [call.json() for call in receiver.requests] == [{"format": "pdf", "days": 30}]
    await terminal.run(page.block("group resume"))
    assert (await cron.get("sales-eu")).state == "scheduled"

    example = {}
    exec(page.block("sync_reports"), example)
    await example["sync_reports"](cron, ["ops"])
    assert [stored.id async for stored in cron.jobs()] == ["report:ops"]

    await terminal.run(page.block("group remove"))
    stats = await cron.stats()
    assert (stats.jobs, stats.groups, stats.hosts) == (0, 0, 0)
    assert not page.unused


@pytest.mark.usefixtures("page")
async def test_a_declared_group_and_host_across_deploys(tmp_path, redis_server, namespace, client: Client):
    def deployed(*sources):
        return Scheduler(redis_server.url, namespace=namespace, sources=sources, drain=0)

    async with deployed(tmp_path / "fleet.toml"):
        await client.pause_group("reports")
        await client.disable_host("eu")
        edited = (await client.get_group("reports")).group.replace(concurrency=1)
        assert await client.put_group(edited) == "changed"
        with pytest.raises(Conflict, match="declared"):
            await client.delete_group("reports", with_jobs=True)

    async with deployed(tmp_path / "fleet.toml"):
        stored = await client.get_group("reports")
        assert stored.group.concurrency == 4
        assert stored.pause
        assert not (await client.get_host("eu")).host.enabled

    async def is_retired():
        return (await client.get("sales-eu")).state == "retired"

    async with deployed():
        await eventually(is_retired)
        assert await client.get_group("reports")
        assert await client.get_host("eu")
        assert await client.delete_group("reports", with_jobs=True)
