"""Removes a group or a host, with its jobs if the caller says so."""

from collections.abc import Collection

from keyspace_cron.client import validate
from keyspace_cron.errors import Modified
from keyspace_cron.store import Store, groups, jobs
from keyspace_cron.store.groups import Kind
from keyspace_cron.text import safe_repr


async def delete_owner(
    store: Store, kind: Kind, name: str, with_jobs: bool, version: str, if_jobs: Collection[str] | None
) -> bool:
    name = validate.clean(name, "name")
    if kind == "host":
        await _release_agent(store, name, with_jobs, version)
    try:
        return await groups.delete(store, kind, name, version)
    except groups.InUse:
        if not with_jobs:
            raise

    async def members() -> list[str]:
        ids = await jobs.ids_of(store, kind, name)
        if if_jobs is not None and (others := set(ids).difference(if_jobs)):
            raise Modified(f"{kind} {safe_repr(name)} has gained the job {safe_repr(min(others))}")
        return ids

    await validate.check_removal(store, ids := await members())
    await jobs.delete_many(store, ids, (kind, name))
    # A damaged job cannot tell whose it was, so it is still listed until it is found to be absent.
    await jobs.delete_many(store, await members(), (kind, name))
    return await groups.delete(store, kind, name, version)


async def _release_agent(store: Store, host: str, with_jobs: bool, version: str) -> None:
    """The jobs of an absent agent are retired first, since declared ones cannot be removed."""
    stored = next(iter(await groups.get_hosts(store, [host])), None)
    may_go = stored and (with_jobs or not stored.jobs) and version in ("", stored.version)
    if may_go and await groups.release_agent(store, host):
        while await jobs.tidy(store):
            pass
