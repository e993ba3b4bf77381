import asyncio
from contextlib import AsyncExitStack

import pytest

from keyspace_cron import Client
from tests.faults.deployment import Deployment
from tests.support.proxy import FaultProxy


@pytest.fixture
async def stack():
    """Servers entered here outlive the nodes that are started after them."""
    async with AsyncExitStack() as stack:
        yield stack


@pytest.fixture
def launch(stack):
    """`await launch(RedisServer())` starts a server or a topology for the rest of the test."""
    return lambda servers: asyncio.to_thread(stack.enter_context, servers)


@pytest.fixture
def deploy(stack, namespace, tmp_path):
    def deploy(url, **options):
        client = Client(url, namespace=namespace, **options)
        stack.push_async_callback(client.close)
        return Deployment(url, client, tmp_path, stack)

    return deploy


@pytest.fixture
def site(deploy, redis_server):
    """A deployment on the shared Redis."""
    return deploy(redis_server.url)


@pytest.fixture
def proxy(stack, redis_server):
    return stack.enter_context(FaultProxy(redis_server.port))
