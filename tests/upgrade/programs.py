"""What runs in processes of its own, under either release: `programs.py NAME SITE [ARGUMENT...]`."""

import asyncio
import json
import logging
import signal
import sys
from pathlib import Path

# Last on the path, so that 0.1.0's Python finds the tests here, but its own `keyspace_cron`.
sys.path.append(str(Path(__file__).parents[2]))

from keyspace_cron import Client, StoreRefused
from tests.support.waiting import eventually
from tests.upgrade import workload
from tests.upgrade.reading import read_export, read_namespace

READY = "the node is ready"
NEW_HANDLERS = ["work", "hangs", "blocks", "on_new_node"]
NODES = {
    # Its lease outlasts the time for which it is frozen.
    "old": {"handler_names": ["work"], "lease": "10m"},
    "doomed": {
        "handler_names": ["work", "hangs", "blocks"],
        "hang": True,
        "concurrency": workload.DOOMED_RUNS,
        "lease": "5s",
    },
    "new": {"handler_names": NEW_HANDLERS},
    workload.PAUSED_NODE: {"handler_names": [*NEW_HANDLERS, "on_paused_node"]},
}


async def node(client, site, name):
    stopping = asyncio.Event()
    asyncio.get_running_loop().add_signal_handler(signal.SIGTERM, stopping.set)
    async with site.node(name, **NODES[name]) as scheduler:
        await eventually(lambda: scheduler.ready or stopping.is_set(), timeout=3600)
        if scheduler.ready:
            print(READY, flush=True)
        await stopping.wait()


async def pause_node(client, site, name):
    """Returns once the node has no run under way."""

    async def is_idle():
        return not await client.active_runs(node=name)

    await client.pause_node(name)
    await eventually(is_idle)


async def resume_node(client, site, name):
    await client.resume_node(name)


async def wait_for_no_live_node(client, site):
    async def none_is_live():
        return not any(node.live for node in await client.nodes())

    await eventually(none_is_live)


async def read(client, site):
    site.file("reading.json").write_text(json.dumps(await read_namespace(client)))
    site.file("export.jsonl").write_bytes(await read_export(client))


async def count_jobs(client, site):
    print((await client.stats()).jobs)


async def intrude(client, site):
    """Tries to read, write and start a node, and prints each of those that is not refused."""
    attempts = {
        "get": lambda: client.get("queued"),
        "put": lambda: client.put(workload.job("intruder")),
        "delete": lambda: client.delete("queued"),
        "pause": lambda: client.pause("queued"),
        "start a node": lambda: site.node("intruder", ["work"]).start(),
    }
    for what, attempt in attempts.items():
        try:
            await attempt()
        except StoreRefused:
            continue
        print(what)


PROGRAMS = [node, pause_node, resume_node, wait_for_no_live_node, read, count_jobs, intrude]
PROGRAMS += [workload.fill, workload.leave_work_unfinished]


async def main(name, site_json, *arguments):
    site = workload.Site(**json.loads(site_json))
    program = next(program for program in PROGRAMS if program.__name__ == name)
    # Not `async with`, which connects at once: some programs must be the first to meet a refusal.
    client = Client(site.url, namespace=workload.NAMESPACE)
    try:
        await program(client, site, *arguments)
    finally:
        await client.close()


if __name__ == "__main__":
    logging.basicConfig(level=logging.INFO, format="%(asctime)s %(levelname)s %(message)s")
    asyncio.run(main(*sys.argv[1:]))
