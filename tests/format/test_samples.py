"""Every release must open what each released format stored, whole, and go on from it. Never loosen this."""

import pytest
from standardwebhooks import Webhook

from keyspace_cron import current_run, handler
from tests.format import snapshot
from tests.support.waiting import eventually


@pytest.fixture
def namespace():
    return snapshot.NAMESPACE


@pytest.fixture(autouse=True, params=[1, 2])
def sample(request, redis_server, clock, receiver):
    snapshot.load(redis_server.admin, request.param, f"127.0.0.1:{receiver.port:05}")
    clock.set("2030-01-07T08:02:47Z")  # The lease of the sample's node has just run out.
    return request.param


async def test_everything_reads_as_it_was_stored(client, sample):
    found = {stored.id: stored async for stored in client.jobs()}

    by_state = {}
    for stored in found.values():
        by_state.setdefault(stored.state, set()).add(stored.id)
    assert by_state == {
        "scheduled": {"at", "cron", "declared", "every", "member", "missed", "solar", "webhook"},
        "manual": {"manual"},
        "paused": {"held", "on-disabled-host", "skipping"},
        "running": {"limited-1", "running"},
        "waiting": {"limited-2", "retrying", "waiting"},
        "finished": {"cancelled", "failed", "kept", "lost", "succeeded", "timed-out"},
        "retired": {"retired"},
    }
    cron = found["cron"]
    assert (cron.job.cron, cron.job.timezone, cron.job.args) == ("0 10 * * MON", "Europe/Berlin", [1, "é"])
    assert cron.next_fire.isoformat() == "2030-01-07T09:00:00+00:00"
    assert (found["every"].job.max_runs, found["every"].job.exclude) == (5, ["2030-12-24"])
    assert found["webhook"].job.webhook.secret == [snapshot.SECRET]
    assert [found[id].source for id in ("at", "kept", "declared")] == ["client", "file", "declared"]
    failing = {"failed", "lost", "timed-out"} | ({"missed", "waiting"} if sample >= 2 else set())
    assert {id for id, stored in found.items() if stored.failing} == failing
    assert found["failed"].failing_reason == f"a run failed: {found['failed'].last_run.error}"

    rows = {id: stored.last_run for id, stored in found.items() if stored.last_run}
    assert {id: (row.status, row.count) for id, row in rows.items()} == {
        "succeeded": ("succeeded", 1),
        "kept": ("succeeded", 1),
        "failed": ("failed", 1),
        "timed-out": ("timed_out", 1),
        "cancelled": ("cancelled", 1),
        "lost": ("lost", 1),
        "skipping": ("skipped", 3),
        "missed": ("missed", 3),
    }
    assert (rows["failed"].error, rows["failed"].node, rows["failed"].attempt) == ("it went wrong", "one", 1)
    assert rows["failed"].scheduled_at.isoformat() == "2030-01-07T08:01:00+00:00"

    groups = {stored.group.name: stored async for stored in client.groups()}
    assert (groups["limited"].group.rate, groups["limited"].running, groups["limited"].waiting) == (
        "100/s",
        1,
        1,
    )
    assert (groups["paused"].pause.hold, groups["paused"].held) == (True, 1)
    hosts = [(stored.host.name, stored.host.enabled, stored.jobs) async for stored in client.hosts()]
    assert hosts == [("db1", True, 1), ("db2", False, 1)]
    assert [node.name for node in await client.nodes()] == ["one"]
    assert sum(minute.failures for minute in await client.activity()) == 3


async def test_a_node_goes_on_from_it(client, clock, start_node, receiver):
    calls = {}

    @handler
    async def work(*args, **kwargs):
        calls.setdefault(current_run().job_id, []).append((current_run().attempt, args))

    @handler
    async def elsewhere():
        await work()

    clock.set("2030-01-07T09:00:02Z")
    await start_node(work, elsewhere, snapshot.DECLARED)

    expected = {id: [(1, ())] for id in ("at", "declared", "every", "held", "limited-2", "solar", "waiting")}
    expected |= {"cron": [(1, (1, "é"))], "retrying": [(2, ())], "limited-1": [(2, ())]}
    expected["running"] = [(2, ()), (1, ())]
    # The new node must itself see the old one stay silent for its lease of 15 s.
    await eventually(lambda: calls.keys() >= expected.keys() and len(calls["running"]) == 2, 40)
    await receiver.wait_for(3)

    assert calls == expected
    requests = {request.path: request for request in receiver.requests}
    assert requests.keys() == {"/hook", "/backup", "/notify"}
    assert Webhook(snapshot.SECRET).verify(requests["/hook"].body, dict(requests["/hook"].headers)) == {
        "n": 1
    }
    assert requests["/backup"].json() == {"keep": 7}
    assert requests["/notify"].json()["data"]["error"] == "it went wrong"
    assert (await client.get("cron")).next_fire.isoformat() == "2030-01-14T09:00:00+00:00"
