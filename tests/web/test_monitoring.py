import re
from pathlib import Path

from prometheus_client import CollectorRegistry
from prometheus_client.parser import text_string_to_metric_families

from keyspace_cron import Client, Fail, handler
from keyspace_cron.web import NodeCollector
from tests.support.servers import RedisServer
from tests.support.waiting import eventually


@handler
async def work(fail):
    if fail:
        raise Fail("no")


async def scrape(api):
    """Values by name, followed by the value of any label other than the namespace."""
    reply = await api("GET", "/metrics", token="read-token")
    assert reply.status == 200
    return {
        " ".join([sample.name, *(v for k, v in sample.labels.items() if k != "cron_namespace")]): sample.value
        for family in text_string_to_metric_families(reply.text)
        for sample in family.samples
    }


async def probe(api, path):
    return (await api("GET", path, token=None)).status


async def test_a_node_reports_its_runs_with_no_label_per_job(start_node, open_api):
    node = await start_node(work, lease="3s")
    api = await open_api(node.client, node)
    jobs = [{"id": f"job-{n}", "delay": "50ms", "handler": "work", "args": [n == 0]} for n in range(3)]
    await node.client.put_many(jobs)
    expected = {
        "kcron_ready": 1,
        "kcron_runs_total succeeded": 2,
        "kcron_runs_total failed": 1,
        "kcron_runs_total lost": 0,
        "kcron_lateness_seconds_count": 3,
        "kcron_duration_seconds_bucket 3600.0": 3,
        "kcron_jobs": 3,
        "kcron_failing_jobs": 1,
        "kcron_live_nodes": 1,
    }

    async def settled():
        values = await scrape(api)
        return values.items() >= expected.items() and values

    values = await eventually(settled)
    assert values["kcron_wakeups_total event"] + values["kcron_wakeups_total sweep"] == 3
    assert not any("job-" in name for name in values)

    manual = (Path(__file__).parents[2] / "docs/monitoring.md").read_text()
    stems = {re.sub(r"_(bucket|count|sum)$", "", name.split()[0]) for name in values}
    assert {name.removesuffix("_bucket") for name in re.findall(r"kcron_\w+", manual)} == stems


async def test_an_embedded_node_joins_its_hosts_registry(start_node, namespace):
    node, registry = await start_node(), CollectorRegistry(auto_describe=True)
    registry.register(NodeCollector(node))
    await eventually(lambda: registry.get_sample_value("kcron_ready", {"cron_namespace": namespace}) == 1)
    await node.stop()
    assert registry.get_sample_value("kcron_ready", {"cron_namespace": namespace}) == 0


async def test_probes_and_metrics_tell_of_an_outage_and_its_end(start_node, open_api, namespace):
    with RedisServer() as server:
        node = await start_node(url=server.url)
        async with Client(server.url, namespace=namespace) as client:
            await client.put({"every": "1h", "handler": "h"})
            with_node, alone = await open_api(node.client, node), await open_api(client)

            async def both_are(status):
                return {await probe(api, "/readyz") for api in (with_node, alone)} == {status}

            await eventually(lambda: both_are(200))
            assert (await scrape(alone)).items() >= {"kcron_jobs": 1, "kcron_live_nodes": 1}.items()
            server.kill()
            await eventually(lambda: both_are(503))
            for api in (with_node, alone):
                values = await scrape(api)
                assert values["kcron_ready"] == 0 and "kcron_jobs" not in values
                assert await probe(api, "/healthz") == 200
            server.start()
            await eventually(lambda: both_are(200))
            await node.stop()
