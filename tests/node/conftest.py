import pytest

from keyspace_cron.node import sweeper
from tests.node.helpers import Work, at, caught_up, marker


@pytest.fixture
def work():
    return Work()


@pytest.fixture
def start(start_node, work):
    """Like `start_node`, with the handlers `work` and `marker`, and a lease that outlasts any travel."""

    async def start(*sources, **options):
        return await start_node(work.handler(), marker, *sources, **{"lease": "100d"} | options)

    return start


@pytest.fixture
async def node(start):
    return await start()


@pytest.fixture
def travel(clock, client, monkeypatch):
    """Starts the clock at 11:59:10. `await travel("12:00:05")` moves it, and lets a node catch up."""
    monkeypatch.setattr(sweeper, "SWEEP_S", 0.05)  # a moved clock brings no event
    clock.set(at("11:59:10"))

    async def travel(to):
        clock.set(at(to) if isinstance(to, str) else to)
        await caught_up(client)

    return travel


@pytest.fixture
def key(namespace):
    """Gives the full name of one of the namespace's keys."""
    return lambda name: f"kcron:{{{namespace}}}:{name}"
