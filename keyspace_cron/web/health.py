"""The two probes. They need no token, so they say nothing about Redis or the jobs."""

import asyncio

from aiohttp import web

from keyspace_cron.errors import StoreError
from keyspace_cron.web.access import NODE
from keyspace_cron.web.api.bodies import reply
from keyspace_cron.web.api.problems import Refusal
from keyspace_cron.web.api.routing import Call

PATIENCE_S = 2  # how long a probe or a scrape waits for Redis


async def alive(call: Call) -> web.Response:
    return reply({"status": "ok"})


async def ready(call: Call) -> web.Response:
    node = call.request.app[NODE]
    if node is None:
        try:
            async with asyncio.timeout(PATIENCE_S):
                await call.client.ping()
        except (StoreError, TimeoutError):
            raise Refusal(503, "Redis is away or refuses this server") from None
    elif not node.ready:
        raise Refusal(503, "this node is not scheduling")
    return reply({"status": "ok"})
