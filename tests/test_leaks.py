"""The check that follows every test finds what is planted for it."""

from pathlib import Path

import pytest

from keyspace_cron import Job
from tests.support.leaks import JOB_STATES, RUN_STATES, leaked_keys

pytest_plugins = ["pytester"]

LEAKY_TESTS = """
import asyncio
import pytest

async def test_task():
    asyncio.create_task(asyncio.Event().wait(), name="forgotten")

def test_key(redis_server):
    redis_server.admin.set("stray", 1)

@pytest.mark.may_leak_keys
def test_key_on_purpose(redis_server):
    assert redis_server.admin.dbsize() == 0
    redis_server.admin.set("stray", 1)

async def test_nothing(redis_server):
    assert redis_server.admin.dbsize() == 0
"""


@pytest.fixture
async def admin(redis_server, client):
    """The shared Redis, with a job that has a group, a host, a pause, a history and a waiting run."""
    await client.put_group({"name": "group", "handler": "work"})
    await client.put_host({"name": "host"})
    await client.put(Job(id="job", every="1h", group="group", host="host"))
    await client.skip_next("job")
    await client.trigger("job")
    await client.pause("job")
    assert leaked_keys(redis_server.admin) == []
    return redis_server.admin


@pytest.mark.may_leak_keys
@pytest.mark.parametrize(
    ("command", "leak"),
    [
        ("EXPIRE due 100", "due has a TTL, but is no timer"),
        ("SET novelty 1", "novelty is not a key that tests/support/leaks.py knows"),
        ("RPUSH history:gone row", "history:gone belongs to no job"),
        ("SET timer:gone 1 EX 100", "timer:gone belongs to no job"),
        ("SET timer: 1", "timer: belongs to no job"),
        ("HSET spec gone text", "spec has 'gone', which is no job"),
        (f"HSET {JOB_STATES} gone record", f"{JOB_STATES} has 'gone', which is no job"),
        ("ZADD due 0 gone", "due has 'gone', which is no job"),
        ("ZADD index:group:group 0 gone", "index:group:group has 'gone', which is no job"),
        ("ZADD index:host:gone 0 job", "index:host:gone belongs to no gate"),
        ("HSET gates group:gone record", "gates has 'group:gone', which is no gate"),
        ("ZADD hosts 0 gone", "hosts has 'gone', which is no host"),
        ("HSET calls gone text", "calls has 'gone', which is no run"),
        (f"HSET {RUN_STATES} gone record", f"{RUN_STATES} has 'gone', which is no run"),
        ("ZADD queue:handler:work 0 gone", "queue:handler:work has 'gone', which is no run"),
        ("ZADD queues 0 handler:gone", "queues has 'handler:gone', which is no queue"),
        ("HSET node_reports gone text", "node_reports has 'gone', which is no node"),
        ("HSET manifest:gone job:job digest", "manifest:gone belongs to no manifest"),
    ],
)
async def test_a_planted_leak_is_named(admin, namespace, command, leak):
    prefix = f"kcron:{{{namespace}}}:"
    verb, name, *arguments = command.split()
    admin.execute_command(verb, prefix + name, *arguments)
    assert leaked_keys(admin) == [prefix + leak]


async def test_the_probe_for_expiry_events_is_no_leak(admin, namespace):
    admin.set(f"kcron:{{{namespace}}}:timer:", 1, ex=100)
    assert leaked_keys(admin) == []


def test_a_leak_fails_its_own_test_and_no_other(pytester, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(Path(__file__).parents[1]))
    pytester.makepyfile(LEAKY_TESTS)
    result = pytester.runpytest_subprocess("-p", "tests.conftest", "--asyncio-mode=auto")
    result.assert_outcomes(passed=4, errors=2)
    result.stdout.fnmatch_lines(
        [
            "*teardown of test_task*",
            "*forgotten*",
            "*teardown of test_key *",
            "*stray is outside every namespace*",
        ]
    )
