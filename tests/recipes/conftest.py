import pytest

from tests.support.pages import Terminal
from tests.support.servers import RedisServer


@pytest.fixture
async def terminal(tmp_path, own_redis):  # asks for Redis so that its nodes stop first
    async with Terminal(tmp_path) as terminal:
        yield terminal


@pytest.fixture
def own_redis():
    """The pages choose their own namespaces, so each test has a server to itself."""
    with RedisServer() as server:
        yield server
