"""An operation on many jobs checks everything first, and can be repeated."""

import pytest

from keyspace_cron import Conflict, Group, InvalidInput
from keyspace_cron.model.views import Definitions
from tests.node.helpers import job


def member(id, **fields):
    return job(id, manual=True, group="group", **fields)


async def ids(client):
    return [stored.id async for stored in client.jobs()]


@pytest.mark.parametrize("kind", ["group", "host"])
async def test_a_declared_job_keeps_its_group_or_host_and_all_their_jobs(client, group, start_node, kind):
    await client.put_host({"name": "host"})
    await client.put_many([member("a", host="host"), member("z", host="host")])
    await start_node(member("declared", host="host"))
    with pytest.raises(Conflict) as caught:
        await getattr(client, f"delete_{kind}")(kind, with_jobs=True)
    assert await ids(client) == ["a", "declared", "z"]
    assert "job 'declared' is declared by a node" in str(caught.value)


async def test_a_damaged_job_does_not_stop_its_group_half_way(redis_server, namespace, client, group):
    await client.put_many([member("a"), member("damaged")])
    redis_server.admin.hset(f"kcron:{{{namespace}}}:job_states", "damaged", "?")
    assert [await client.delete_group(group, with_jobs=True) for _ in range(2)] == [True, False]
    assert await ids(client) == []


async def test_a_dry_run_names_just_the_jobs_that_pruning_removes(client, group, start_node):
    await client.put(member("surplus"))
    await start_node(member("declared"))
    file = Definitions(groups=[Group(name=group, handler="work")])
    for dry_run, removed in ((True, ["surplus"]), (False, ["surplus"]), (False, [])):
        assert (await client.apply(file, prune=True, dry_run=dry_run)).jobs.removed == removed


async def test_a_job_that_is_pruned_does_not_forbid_an_edit_of_its_group(client, group, refused):
    await client.put(member("surplus"))
    file = Definitions(groups=[Group(name=group)])
    with refused(Conflict, "would break job 'surplus'"):
        await client.apply(file)
    assert (await client.apply(file, prune=True)).jobs.removed == ["surplus"]


async def test_apply_refuses_an_id_that_is_given_twice(client, group, refused):
    with refused(InvalidInput, "jobs.a.id: 'a' is also the id"):
        await client.apply(
            Definitions(groups=[Group(name="new")], jobs=[member("a"), member("a", retries=1)])
        )
