"""Finds the stored jobs that an edit of their group or host would leave unable to run.

A group or a host can have very many jobs, so they are read only if the edit asks something new of them.
"""

from collections.abc import AsyncIterator, Callable, Mapping, Sequence
from contextlib import suppress

from keyspace_cron.errors import Conflict, InvalidInput, StoreRefused
from keyspace_cron.model.group import Group
from keyspace_cron.model.host import Host, quirks
from keyspace_cron.model.settings import Fields, check_with_group, check_with_host
from keyspace_cron.model.targets import misfits, missing_host, target_of
from keyspace_cron.model.views import StoredJob
from keyspace_cron.store import Store, groups, listings
from keyspace_cron.text import safe_repr

Stays = Callable[[StoredJob], bool]  # whether a job will still be as it is stored once the edit is made
_AWKWARD_ADDRESS = "[fd00::7]:9000"  # What this fits, any address fits.


class BreakingEdit(Conflict):
    """An edit of a group or a host would leave one of its jobs unable to run."""

    def __init__(self, model: Group | Host, job_id: str, cause: InvalidInput) -> None:
        super().__init__(f"that edit would break job {safe_repr(job_id)}: {cause}")
        self.model = model


async def check(store: Store, models: Sequence[Group | Host], stays: Stays = lambda stored: True) -> None:
    """Refuse to store these groups and hosts together, if that would break a job."""
    if found := await breaking(store, models, stays):
        raise found[0]


async def breaking(store: Store, models: Sequence[Group | Host], stays: Stays) -> list[BreakingEdit]:
    """An error for each of these groups and hosts that would break a job, if all were stored."""
    known = _Surroundings(store, models)
    found = []
    async for model in _demanding(store, models):
        is_group = isinstance(model, Group)
        wanted = listings.Filter(group=model.name) if is_group else listings.Filter(host=model.name)
        async for stored in listings.each_job(store, wanted):
            if stored.definition is None or not stays(stored):
                continue
            job = stored.job.canonical
            group = await known.group(stored.job.group)
            try:
                if is_group:
                    check_with_group(job, group)
                check_with_host(job, group, await known.address(stored.job.host))
            except InvalidInput as error:
                found.append(BreakingEdit(model, stored.id, error))
                break
    return found


class _Surroundings:
    """Groups and hosts as they will be after an edit. The stored ones are read as they are needed."""

    def __init__(self, store: Store, edited: Sequence[Group | Host]) -> None:
        self._store = store
        self._groups = {one.name: one.canonical for one in edited if isinstance(one, Group)}
        self._addresses = {one.name: one.address for one in edited if isinstance(one, Host)}

    async def group(self, name: str | None) -> Fields:
        if name and name not in self._groups:
            self._groups[name] = await _stored_group(self._store, name) or {}
        return self._groups[name] if name else {}

    async def address(self, name: str | None) -> str:
        if name and name not in self._addresses:
            self._addresses[name] = (await groups.host_addresses(self._store, [name])).get(name, "")
        return self._addresses[name] if name else ""


async def _demanding(store: Store, models: Sequence[Group | Host]) -> AsyncIterator[Group | Host]:
    """Those that are stored already, and would ask more of their jobs than they do now."""
    addresses = await groups.host_addresses(store, [one.name for one in models if isinstance(one, Host)])
    for model in models:
        if isinstance(model, Group):
            old = await _stored_group(store, model.name)
            if old is not None and not _demands(model.canonical) <= _demands(old):
                yield model
        elif model.name in addresses and not quirks(model.address) <= quirks(addresses[model.name]):
            yield model


async def _stored_group(store: Store, name: str) -> Mapping[str, object] | None:
    """A damaged group gives its jobs nothing, like an empty one."""
    with suppress(StoreRefused):
        return (await groups.group_fields(store, [name])).get(name)
    return {}


def _demands(group: Fields) -> set[object]:
    """What a group asks of its jobs and their hosts."""
    demands: set[object] = {*missing_host(group), *misfits(group, _AWKWARD_ADDRESS).items()}
    target = target_of(group)
    if target is None:
        demands.add("a target")
    elif not target.takes_args:
        demands.add("no args")
    return demands
