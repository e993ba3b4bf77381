from contextlib import contextmanager

import pytest

from tests.node.helpers import contents


@pytest.fixture
def refused(redis_server, namespace):
    """`with refused(Error, "text"):` expects that error, and that Redis is left exactly as it was."""

    @contextmanager
    def refused(error, match=None):
        before = contents(redis_server.admin, namespace)
        with pytest.raises(error, match=match) as caught:
            yield caught
        assert contents(redis_server.admin, namespace) == before

    return refused


@pytest.fixture
async def group(client):
    await client.put_group({"name": "group", "handler": "work"})
    return "group"
