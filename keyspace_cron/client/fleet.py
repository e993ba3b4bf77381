"""Groups and hosts."""

import logging
from collections.abc import AsyncIterator, Callable, Collection, Mapping, Sequence
from typing import Any, TypeVar

import orjson

from keyspace_cron.client.base import clean, missing, within
from keyspace_cron.client.control import Control, Until
from keyspace_cron.client.queries import MAX_PAGE
from keyspace_cron.errors import Conflict, InvalidInput, Modified, StoreRefused
from keyspace_cron.model.definition import encode
from keyspace_cron.model.group import Group
from keyspace_cron.model.host import Host
from keyspace_cron.model.settings import check_with_group
from keyspace_cron.model.views import Page, Pause, StoredGroup, StoredHost, WriteResult
from keyspace_cron.store import reading, writing
from keyspace_cron.store.reading import Definition
from keyspace_cron.store.writing import Configuration, Kind, Mode
from keyspace_cron.text import safe_repr
from keyspace_cron.timing.durations import parse_rate

log = logging.getLogger("keyspace_cron")

T = TypeVar("T")
OUTCOMES: dict[str, WriteResult] = {"c": "created", "e": "changed", "u": "unchanged"}


def refusal(kind: str, name: str, letter: str) -> Conflict:
    """The error for a verdict that the scripts share."""
    what = f"{kind} {safe_repr(name)}"
    if letter == "M":
        return Modified(f"{what} has changed since it was read; read it again")
    return Conflict(
        {
            "X": f"{what} exists already, with other settings; edit it, or choose another name",
            "D": f"{what} is declared by a node; change it in that node's job file or code, and deploy",
            "U": f"{what} has jobs; remove them first, or with it (with_jobs, --with-jobs) unless declared",
        }[letter]
    )


def configuration(model: Group | Host) -> Configuration:
    fields = model.to_dict()
    if isinstance(model, Host):
        fields.pop("enabled", None)  # the switch is state, like a pause
        given = "enabled" in model.model_fields_set
        switch = "" if not given else "on" if model.enabled else "off"
        return Configuration("host", model.name, encode(fields), switch=switch)  # type: ignore[arg-type]
    rate = parse_rate(model.rate) if model.rate else None
    interval_ms = rate.period_ms / rate.runs if rate else 0
    return Configuration("group", model.name, encode(fields), model.concurrency or 0, interval_ms)


def fields_of(kind: Kind, name: str, found: Definition) -> dict[str, Any]:
    try:
        return dict(orjson.loads(found.text))
    except (ValueError, TypeError):
        raise StoreRefused(f"{kind} {safe_repr(name)} cannot be read; store it again to repair it") from None


class Fleet(Control):
    async def put_group(
        self, group: Group | Mapping[str, Any], *, if_version: str | None = None, only_new: bool = False
    ) -> WriteResult:
        """Store a group. The edit reaches all its jobs at their next fire, and keeps its pause."""
        group = Group.parse(group)
        await self._check_members(group)
        return await self._configure(group, version=if_version or "", mode="create" if only_new else "write")

    async def put_host(
        self, host: Host | Mapping[str, Any], *, if_version: str | None = None, only_new: bool = False
    ) -> WriteResult:
        """Store a host. A disabled one stays so unless `enabled` is given."""
        return await self._configure(
            Host.parse(host), version=if_version or "", mode="create" if only_new else "write"
        )

    async def get_group(self, name: str) -> StoredGroup | None:
        return next(iter(await self._read("group", [clean(name, "name")], self._group)), None)

    async def get_host(self, name: str) -> StoredHost | None:
        return next(iter(await self._read("host", [clean(name, "name")], self._host)), None)

    async def groups_page(self, *, cursor: str | None = None, limit: int = 100) -> Page[StoredGroup]:
        return await self._page("group", cursor, limit, self._group)

    async def hosts_page(self, *, cursor: str | None = None, limit: int = 100) -> Page[StoredHost]:
        return await self._page("host", cursor, limit, self._host)

    async def groups(self) -> AsyncIterator[StoredGroup]:
        """Every group with its counts, in order of name."""
        async for names in reading.names(self.store, "groups", 200):
            for stored in await self._read("group", names, self._group):
                yield stored

    async def hosts(self) -> AsyncIterator[StoredHost]:
        """Every host with its counts, in order of name."""
        async for names in reading.names(self.store, "hosts", 200):
            for stored in await self._read("host", names, self._host):
                yield stored

    async def pause_group(self, name: str, *, until: Until = None, hold: bool = False) -> None:
        """As `pause`, for all the group's jobs, in one write."""
        await self._switch("group", name, await self._pause(until, hold))

    async def resume_group(self, name: str) -> None:
        await self._switch("group", name, None)

    async def disable_host(self, name: str) -> None:
        """Pause every job that is aimed at the host."""
        await self._switch("host", name, Pause())

    async def enable_host(self, name: str) -> None:
        await self._switch("host", name, None)

    async def delete_group(
        self, name: str, *, with_jobs: bool = False, if_version: str | None = None
    ) -> bool:
        """Remove a group, and say whether it existed. One in use is refused unless its jobs go with it."""
        return await self._unconfigure("group", clean(name, "name"), with_jobs, if_version or "")

    async def delete_host(self, name: str, *, with_jobs: bool = False, if_version: str | None = None) -> bool:
        """Remove a host, and say whether it existed. One in use is refused unless its jobs go with it."""
        return await self._unconfigure("host", clean(name, "name"), with_jobs, if_version or "")

    async def _configure(
        self, model: Group | Host, *, manifest: str = "", version: str = "", mode: Mode = "write"
    ) -> WriteResult:
        await self.check_eviction()
        wanted = configuration(model)
        letter = await writing.configure(self.store, wanted, mode, manifest, version)
        if letter not in OUTCOMES:
            raise refusal(wanted.kind, wanted.name, letter)
        return OUTCOMES[letter]

    async def _check_members(self, group: Group, replaced: Collection[str] = ()) -> None:
        """Refuse an edit that would leave a job unable to run. Only such an edit has to read the jobs."""
        found = (await reading.definitions(self.store, "group", [group.name])).get(group.name)
        if not found or not found.jobs:
            return
        try:
            demands = _demands(group.canonical) - _demands(fields_of("group", group.name, found))
        except StoreRefused:
            return
        if not demands:
            return
        async for stored in self.jobs(group=group.name, history=0):
            try:
                if stored.definition and stored.id not in replaced:
                    check_with_group(stored.job.canonical, group.canonical)
            except InvalidInput as error:
                raise Conflict(f"that edit would break job {safe_repr(stored.id)}: {error}") from None

    async def _switch(self, kind: Kind, name: str, pause: Pause | None) -> None:
        if not await writing.set_pause(self.store, kind, clean(name, "name"), pause):
            raise missing(kind, name)

    async def _unconfigure(self, kind: Kind, name: str, with_jobs: bool, version: str) -> bool:
        letter = await writing.unconfigure(self.store, kind, name, version)
        if letter == "U" and with_jobs:
            async for ids in reading.names(self.store, f"index:{kind}:{name}"):
                await self._delete(ids, f"{kind}:{name}")
            letter = await writing.unconfigure(self.store, kind, name, version)
        if letter.isupper():
            raise refusal(kind, name, letter)
        return letter == "d"

    async def _delete(self, ids: Sequence[str], within: str = "") -> list[str]:
        removed = []
        done = 0
        while batch := ids[done : done + 250]:
            letters = await writing.delete(self.store, batch, within=within)
            removed += [id for id, letter in zip(batch, letters, strict=False) if letter == "d"]
            done += len(letters)
        return removed

    async def _read(self, kind: Kind, names: list[str], view: Callable[[str, Definition], T]) -> list[T]:
        """One that cannot be read is left out, so that it does not hide the others."""
        views = []
        for name, found in (await reading.definitions(self.store, kind, names)).items():
            try:
                views.append(view(name, found))
            except (StoreRefused, InvalidInput):
                log.warning("%s %r cannot be read; store it again to repair it", kind, name)
        return views

    async def _page(
        self, kind: Kind, cursor: str | None, limit: int, view: Callable[[str, Definition], T]
    ) -> Page[T]:
        after = clean(cursor or "", "cursor")
        names = await reading.names_page(
            self.store, f"{kind}s", after, within("limit", limit, 1, MAX_PAGE) + 1
        )
        return Page(
            await self._read(kind, names[:limit], view), names[limit - 1] if len(names) > limit else None
        )

    def _group(self, name: str, found: Definition) -> StoredGroup:
        gate = found.gate
        paused = gate.paused_until > self.store.clock.now_ms()
        return StoredGroup(
            group=Group.parse(fields_of("group", name, found)),
            pause=reading.pause_of(gate.paused_until, gate.flags) if paused else None,
            jobs=found.jobs,
            failing=found.failing,
            running=gate.running,
            waiting=found.parked,
            held=found.held,
            version=reading.version_of(found.text),
        )

    def _host(self, name: str, found: Definition) -> StoredHost:
        enabled = found.gate.paused_until <= self.store.clock.now_ms()
        host = Host.parse(fields_of("host", name, found) | {"enabled": enabled})
        return StoredHost(host, found.jobs, found.failing, reading.version_of(found.text))


def _demands(group: Mapping[str, Any]) -> set[str]:
    """What a group asks of its jobs."""
    demands = {
        f"a host for {name}"
        for name in ("webhook", "notify")
        if "{host}" in group.get(name, {}).get("url", "")
    }
    if "webhook" in group:
        demands.add("no args")
    elif "handler" not in group:
        demands.add("a target")
    return demands
