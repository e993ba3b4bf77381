"""A FastAPI service under uvicorn, with a node in the lifespan of each of two workers."""

import signal
from collections import Counter

import aiohttp

from keyspace_cron import Client
from tests.support.servers import free_port
from tests.support.waiting import eventually

SERVICE = """
import asyncio, os
from contextlib import asynccontextmanager
from pathlib import Path

from fastapi import FastAPI, Request
from keyspace_cron import BlockingClient, Job, Scheduler, current_run, handler, scheduled

URL = os.environ["REDIS_URL"]
cron = BlockingClient(URL, namespace="shop")

def note(what):
    with open("journal", "a") as journal:
        journal.write(f"{what} {os.getpid()}\\n")

@scheduled(every="100ms", overlap="allow")
async def tick():
    note(f"tick:{current_run().scheduled_ms}")

@handler
def remind(order):
    note(f"remind:{order}")

@handler(concurrency=1)
async def slow():
    note("began")
    while not Path("release").exists():
        await asyncio.sleep(0.02)
    note("ended")

@asynccontextmanager
async def lifespan(app):
    async with Scheduler(URL, namespace="shop", sources=[tick, remind, slow]) as node:
        yield {"node": node}
    cron.close()

app = FastAPI(lifespan=lifespan)

def reminder(order):
    return Job(id=f"remind:{order}", delay="100ms", handler="remind", args=[order])

@app.post("/async/{order}")
async def from_the_loop(order: int, request: Request):
    return await request.state.node.client.put(reminder(order))

@app.post("/plain/{order}")
def from_a_thread(order: int):
    return cron.put(reminder(order))
"""


async def test_two_workers_run_each_fire_once_and_stop_cleanly(terminal, own_redis):
    def noted(start):
        lines = (terminal.folder / "journal").read_text().splitlines()
        return [line.split() for line in lines if line.startswith(start)]

    (terminal.folder / "service.py").write_text(SERVICE)
    (terminal.folder / "journal").touch()
    port = free_port()
    await terminal.run(f"export REDIS_URL={own_redis.url}")
    options = f"--workers 2 --port {port} --timeout-worker-healthcheck 60"
    server = await terminal.start(f"exec uvicorn service:app {options}", ready="startup complete")
    await eventually(lambda: server.log.count("startup complete") == 2, 60)

    async with Client(own_redis.url, namespace="shop") as cron, aiohttp.ClientSession() as http:
        for order in range(20):
            async with http.post(f"http://127.0.0.1:{port}/{('async', 'plain')[order % 2]}/{order}") as reply:
                assert await reply.json() == "created"
        await eventually(lambda: len(noted("remind")) >= 20 and len(noted("tick")) >= 15)

        # Each worker has room for one of these, so both are busy when the stop comes.
        await cron.put_many({"id": id, "delay": 0, "handler": "slow"} for id in "ab")
        await eventually(lambda: len({pid for _, pid in noted("began")}) == 2)
        server.process.send_signal(signal.SIGTERM)
        await eventually(lambda: server.log.count("Waiting for application shutdown") == 2)
        (terminal.folder / "release").touch()
        assert await server.exited() == 0

        assert server.log.count("shutdown complete") == 2
        assert all(line.startswith("INFO:") for line in server.log.splitlines()), server.log
        assert await cron.nodes() == []
        for id in "ab":
            assert [(run.status, run.attempt) for run in await cron.runs(id)] == [("succeeded", 1)]
        assert Counter(what for what, _ in noted("remind")) == {f"remind:{order}": 1 for order in range(20)}
        fires_ms = sorted(int(what.removeprefix("tick:")) for what, _ in noted("tick"))
        assert len(set(fires_ms)) == len(fires_ms)
        assert len(fires_ms) == (await cron.stats()).runs["succeeded"] - 22
