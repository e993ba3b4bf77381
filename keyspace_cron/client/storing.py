"""Storing and deleting jobs: one, many, or exactly those of a list."""

import asyncio
from collections.abc import Callable, Collection, Iterable, Mapping
from typing import Any

from keyspace_cron.client.base import clean, missing
from keyspace_cron.client.checking import Checking, JobLike, as_member, invalid, raise_all
from keyspace_cron.client.fleet import OUTCOMES, refusal
from keyspace_cron.errors import InvalidInput, Modified
from keyspace_cron.model.job import Job
from keyspace_cron.model.settings import Fields
from keyspace_cron.model.views import Changes, Progress, Source, WriteResult
from keyspace_cron.store import reading, writing
from keyspace_cron.store.writing import Batch, Mode
from keyspace_cron.text import safe_repr

Advance = Callable[[int], object]  # told how many more jobs are done


def _listed(place: str, names: Iterable[str]) -> Iterable[str]:
    if isinstance(names, str):
        raise invalid(place, f"must be a list; write [{safe_repr(names)}]")
    return names


class Storing(Checking):
    async def put(
        self, job: JobLike, *, if_version: str | None = None, only_new: bool = False
    ) -> WriteResult:
        """Store a job, and say whether that created it, changed it or left it as it was."""
        fields = self._stamped(Job.parse(job).canonical, await self.store.now_ms())
        if rejected := await self._check_references({0: fields}):
            raise rejected[0]
        mode: Mode = "create" if only_new else "write"
        return (await self._write([fields], "client", mode, version=if_version or ""))[0]

    async def put_many(self, jobs: Iterable[JobLike]) -> list[WriteResult]:
        """Store jobs, after checking them all. Up to 500 jobs and 1 MiB are stored atomically."""
        checked, rejected = await self._check(jobs, lambda job: Job.parse(job).canonical)
        raise_all(rejected)
        return await self._write(checked.values(), "client")

    async def put_for_hosts(self, job: JobLike, hosts: Iterable[str]) -> dict[str, WriteResult]:
        """Store a copy of a job for each host, as one `put_many`, and return the outcomes by id.

        `{host}` in the id becomes the host's name; without it, `-<name>` is added.
        """
        fields = job.to_dict() if isinstance(job, Job) else dict(job)
        stem = clean(fields.get("id") or fields.get("group") or fields.get("handler") or "job")
        stem = stem if "{host}" in stem else stem + "-{host}"
        names = list(dict.fromkeys(clean(name, "hosts") for name in _listed("hosts", hosts)))
        if not names:
            raise invalid("hosts", "name at least one host")
        copies = [Job.parse(fields | {"id": stem.replace("{host}", name), "host": name}) for name in names]
        return dict(zip((copy.id for copy in copies), await self.put_many(copies), strict=True))

    async def sync(
        self, jobs: Iterable[JobLike], *, group: str, allow_empty: bool = False, skip_invalid: bool = False
    ) -> Changes:
        """Make a group's jobs equal to a list, removing last, and return the difference.

        With `skip_invalid`, a bad item is reported in `rejected`, and a stored job of its id is kept.
        """
        group, jobs = clean(group, "group"), list(jobs)
        if not await reading.definitions(self.store, "group", [group]):
            raise await self._unknown("group", group)
        if not jobs and not allow_empty:
            raise InvalidInput(
                f"an empty list would remove every job of {safe_repr(group)}; pass allow_empty=True"
            )

        checked, rejected = await self._check(jobs, lambda job: as_member(job, group), thorough=skip_invalid)
        members = await self._members(group)
        rejected |= await self._taken_elsewhere(checked, members)
        checked = {position: fields for position, fields in checked.items() if position not in rejected}
        changes, keep = Changes(), {fields["id"] for fields in checked.values()}
        if not skip_invalid:
            raise_all(rejected)
        for position, error in rejected.items():
            item = jobs[position]
            name = item.id if isinstance(item, Job) else item.get("id") if isinstance(item, Mapping) else None
            keep.add(str(name))
            changes.rejected += error.within(name if isinstance(name, str) else f"[{position}]")
        for fields, outcome in zip(
            checked.values(), await self._write(checked.values(), "file"), strict=True
        ):
            changes.add(fields["id"], outcome)
        if checked or not rejected:  # a list with nothing usable in it is no reason to remove anything
            changes.removed = await self._delete(sorted(members - keep), f"group:{group}")
        return changes

    async def edit(
        self, id: str, changes: Mapping[str, Any], *, if_version: str | None = None
    ) -> WriteResult:
        """Change some fields of a stored job. None unsets a field."""
        while True:
            stored = await self.get(id, history=0)
            if stored is None:
                raise missing("job", id)
            job = stored.job.replace(**changes)
            if job.id != stored.id:
                raise invalid("id", "cannot be changed; store a new job and delete this one")
            try:
                return await self.put(job, if_version=if_version or stored.version)
            except Modified:
                if if_version:
                    raise

    async def delete(self, id: str, *, if_version: str | None = None) -> bool:
        """Remove a job with its waiting runs and history, and say whether it existed."""
        letter = await writing.delete(self.store, [clean(id)], version=if_version or "")
        if letter.isupper():
            raise refusal("job", id, letter)
        return letter == "d"

    async def delete_many(self, ids: Iterable[str]) -> list[str]:
        """Remove jobs, and return the ids of those removed. Absent and declared ones are passed over."""
        return await self._delete([clean(id) for id in _listed("ids", ids)])

    async def _members(self, group: str) -> set[str]:
        return {id async for ids in reading.names(self.store, f"index:group:{group}") for id in ids}

    async def _write(
        self,
        jobs: Collection[Fields],
        source: Source,
        mode: Mode = "write",
        *,
        manifest: str = "",
        version: str = "",
        progress: Mapping[str, Progress] = {},
        advance: Advance | None = None,
    ) -> list[WriteResult]:
        await self.check_eviction()
        await self.store.now_ms()

        async def send(batch: Batch) -> list[WriteResult]:
            while "R" in (letters := await writing.put(self.store, batch, mode, manifest, version)):
                await self._go_on(batch, [at for at, letter in enumerate(letters) if letter == "R"])
            outcomes = _outcomes(batch, letters)
            if advance:
                advance(len(batch.ids))
            return outcomes

        # Redis has one batch in hand and one waiting, while a third is made.
        sent: list[asyncio.Task[list[WriteResult]]] = []
        try:
            for batch in writing.batches(self.store, jobs, source, progress):
                if len(batch.ids) == len(jobs):
                    return await send(batch)
                if not sent and mode == "write" and not manifest:
                    await self._refuse_declared(jobs)
                if len(sent) > 1:
                    await sent[-2]
                sent.append(asyncio.create_task(send(batch)))
                await asyncio.sleep(0)
            return [outcome for task in sent for outcome in await task]
        finally:
            await asyncio.gather(*sent[-2:], return_exceptions=True)

    async def _go_on(self, batch: Batch, positions: list[int]) -> None:
        stored = await reading.jobs_named(self.store, [batch.ids[position] for position in positions], 0)
        found = {one.stored.id: (one.spec, one.state) for one in stored}
        for position in positions:
            batch.go_on(position, *found.get(batch.ids[position], (b"", None)), self.store.clock.now_ms())

    async def _refuse_declared(self, jobs: Collection[Fields]) -> None:
        """Find an edit of a declared job before the first batch is written, not half way."""
        declared = {id async for ids in reading.names(self.store, "declared") for id in ids}
        if declared:
            await self._write([fields for fields in jobs if fields["id"] in declared], "client", "check")


def _outcomes(batch: Batch, letters: str) -> list[WriteResult]:
    if letters.islower():
        return [OUTCOMES[letter] for letter in letters]
    id, letter = next(pair for pair in zip(batch.ids, letters, strict=True) if pair[1].isupper())
    if letter in "GH":
        raise invalid(
            "group" if letter == "G" else "host", f"was removed while {safe_repr(id)} was being stored"
        )
    raise refusal("job", id, letter)
