"""Storing and deleting jobs: one, many, or exactly those of a list."""

import asyncio
import time
from collections.abc import Callable, Collection, Iterable, Mapping
from typing import Any

from keyspace_cron.client.base import clean, missing
from keyspace_cron.client.fleet import OUTCOMES, Fleet, fields_of, refusal
from keyspace_cron.model.base import MAX_PROBLEMS
from keyspace_cron.model.bundle import Progress
from keyspace_cron.model.definition import Fields, check_with_group, schedule_of, spec_lines
from keyspace_cron.model.errors import InvalidInput, Modified, Problem
from keyspace_cron.model.job import Job
from keyspace_cron.model.kinds import write_instant
from keyspace_cron.model.views import Changes, Outcome, Source
from keyspace_cron.store import reading, writing
from keyspace_cron.store.writing import Batch, Kind, Mode
from keyspace_cron.timing.durations import duration_ms
from keyspace_cron.timing.instants import LAST_MS, from_ms
from keyspace_cron.timing.text import nearest, shown

JobLike = Job | Mapping[str, Any]
Rejected = dict[int, InvalidInput]  # by position
Advance = Callable[[int], object]  # told how many more jobs are done
_STRETCH_S = 0.001
_MOVING_DELAY = "would move the job each time it is stored again; use at"


def raise_all(rejected: Rejected, place: Callable[[int], str] = "[{}]".format) -> None:
    problems = [
        p for position in sorted(rejected)[:MAX_PROBLEMS] for p in rejected[position].within(place(position))
    ]
    if len(rejected) > MAX_PROBLEMS:
        problems.append(Problem("", "and more"))
    if problems:
        raise InvalidInput(problems)


def _problem(place: str, message: str) -> InvalidInput:
    return InvalidInput([Problem(place, message)])


def _listed(place: str, names: Iterable[str]) -> Iterable[str]:
    if isinstance(names, str):
        raise _problem(place, f"must be a list; write [{shown(names)}]")
    return names


class Storing(Fleet):
    async def put(self, job: JobLike, *, if_version: str | None = None, only_new: bool = False) -> Outcome:
        """Store a job, and say whether that created it, changed it or left it as it was."""
        fields = self._stamped(Job.parse(job).canonical, await self.store.now_ms())
        if rejected := await self._check_references({0: fields}):
            raise rejected[0]
        mode: Mode = "create" if only_new else "write"
        return (await self._write([fields], "client", mode, version=if_version or ""))[0]

    async def put_many(self, jobs: Iterable[JobLike]) -> list[Outcome]:
        """Store jobs, after checking them all. Up to 500 jobs and 1 MiB are stored atomically."""
        checked, rejected = await self._check(jobs, lambda job: Job.parse(job).canonical)
        raise_all(rejected)
        return await self._write(checked.values(), "client")

    async def put_for_hosts(self, job: JobLike, hosts: Iterable[str]) -> dict[str, Outcome]:
        """Store a copy of a job for each host, as one `put_many`, and return the outcomes by id.

        `{host}` in the id becomes the host's name; without it, `-<name>` is added.
        """
        fields = job.to_dict() if isinstance(job, Job) else dict(job)
        stem = clean(fields.get("id") or fields.get("group") or fields.get("handler") or "job")
        stem = stem if "{host}" in stem else stem + "-{host}"
        names = list(dict.fromkeys(clean(name, "hosts") for name in _listed("hosts", hosts)))
        if not names:
            raise _problem("hosts", "name at least one host")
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
                f"an empty list would remove every job of {shown(group)}; pass allow_empty=True"
            )

        checked, rejected = await self._check(jobs, lambda job: _as_member(job, group), thorough=skip_invalid)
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

    async def edit(self, id: str, changes: Mapping[str, Any], *, if_version: str | None = None) -> Outcome:
        """Change some fields of a stored job. None unsets a field."""
        while True:
            stored = await self.get(id, history=0)
            if stored is None:
                raise missing("job", id)
            job = stored.job.replace(**changes)
            if job.id != stored.id:
                raise _problem("id", "cannot be changed; store a new job and delete this one")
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

    async def _taken_elsewhere(self, jobs: Mapping[int, Fields], members: Collection[str]) -> Rejected:
        """Two syncs that used one id would otherwise take the job from each other, for ever and unseen."""
        newcomers = {
            fields["id"]: position for position, fields in jobs.items() if fields["id"] not in members
        }
        return {
            newcomers[stored.id]: _problem(
                "id",
                f"{shown(stored.id)} is a job of group {shown(state.group)}; remove that, or use another id",
            )
            for stored, _, state in await reading.jobs_named(self.store, list(newcomers), 0)
            if state and state.group and state.group != jobs[newcomers[stored.id]]["group"]
        }

    @staticmethod
    def _stamped(fields: Fields, now_ms: int) -> Fields:
        """The fields with any `delay` turned into `at`."""
        if "solar" in fields:
            schedule_of(spec_lines(fields)[0])  # refuses now, not half way, if the extra is missing
        if "delay" not in fields:
            return fields
        stamped = dict(fields)
        stamped["at"] = write_instant(from_ms(min(now_ms + duration_ms(stamped.pop("delay")), LAST_MS)))
        return stamped

    async def _check(
        self, jobs: Iterable[JobLike], read: Callable[[JobLike], Fields], *, thorough: bool = False
    ) -> tuple[dict[int, Fields], Rejected]:
        checked: dict[int, Fields] = {}
        rejected: Rejected = {}
        positions: dict[str, int] = {}
        now_ms, yield_s = await self.store.now_ms(), time.monotonic() + _STRETCH_S
        for position, job in enumerate(jobs):
            try:
                fields = self._stamped(read(job), now_ms)
                if (first := positions.setdefault(fields["id"], position)) != position:
                    raise _problem("id", f"{shown(fields['id'])} is also the id of item {first}; keep one")
                checked[position] = fields
            except InvalidInput as error:
                rejected[position] = error
                if len(rejected) > MAX_PROBLEMS and not thorough:
                    break
            if time.monotonic() > yield_s:
                await asyncio.sleep(0)  # a node may share this loop
                yield_s = time.monotonic() + _STRETCH_S
        rejected |= await self._check_references(checked)
        for position in rejected:
            checked.pop(position, None)
        return checked, rejected

    async def _check_references(
        self, jobs: Mapping[int, Fields], groups: Mapping[str, Fields] = {}, hosts: Collection[str] = ()
    ) -> Rejected:
        """Check jobs against the stored groups and hosts, and those given, which are about to be stored."""
        members = {position: job for position, job in jobs.items() if "group" in job or "host" in job}
        if not members:
            return {}
        group_names = {job["group"] for job in members.values() if "group" in job} - groups.keys()
        host_names = {job["host"] for job in members.values() if "host" in job}.difference(hosts)
        stored = await reading.definitions(self.store, "group", list(group_names))
        groups = {name: fields_of("group", name, found) for name, found in stored.items()} | dict(groups)
        absent: dict[Kind, set[str]] = {
            "group": group_names - stored.keys(),
            "host": host_names - (await reading.definitions(self.store, "host", list(host_names))).keys(),
        }
        rejected: Rejected = {}
        passed = set()
        for position, job in members.items():
            shape = (
                job.get("group"),
                "handler" in job,
                "webhook" in job,
                "notify" in job,
                "args" in job,
                "host" in job,
            )
            try:
                for kind, names in absent.items():
                    if names and job.get(kind) in names:
                        raise await self._unknown(kind, job[kind], suggest=len(rejected) < 5)
                if "group" in job and shape not in passed:
                    check_with_group(job, groups[job["group"]])
                    passed.add(shape)
            except InvalidInput as error:
                rejected[position] = error
        return rejected

    async def _unknown(self, kind: Kind, name: str, *, suggest: bool = True) -> InvalidInput:
        guess = nearest(name, await reading.names_page(self.store, f"{kind}s", "", 1000)) if suggest else None
        fix = f"did you mean {shown(guess)}?" if guess else f"store the {kind} first"
        return _problem(kind, f"there is no {kind} {shown(name)}; {fix}")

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
    ) -> list[Outcome]:
        await self.check_eviction()
        await self.store.now_ms()

        async def send(batch: Batch) -> list[Outcome]:
            while "R" in (letters := await writing.put(self.store, batch, mode, manifest, version)):
                await self._go_on(batch, [at for at, letter in enumerate(letters) if letter == "R"])
            outcomes = _outcomes(batch, letters)
            if advance:
                advance(len(batch.ids))
            return outcomes

        # Redis has one batch in hand and one waiting, while a third is made.
        sent: list[asyncio.Task[list[Outcome]]] = []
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


def _as_member(job: JobLike, group: str) -> Fields:
    if isinstance(job, Mapping):
        job = {"group": group, **job}
    parsed = Job.parse(job)
    if "id" not in parsed.model_fields_set:
        raise _problem("id", "is required, so that the next sync can tell that it is the same job")
    if parsed.delay is not None:
        raise _problem("delay", _MOVING_DELAY)
    if parsed.group not in (None, group):
        raise _problem("group", f"is {shown(parsed.group)}, but {shown(group)} is being synced; leave it out")
    return parsed.canonical if parsed.group else {**parsed.canonical, "group": group}


def _outcomes(batch: Batch, letters: str) -> list[Outcome]:
    if letters.islower():
        return [OUTCOMES[letter] for letter in letters]
    id, letter = next(pair for pair in zip(batch.ids, letters, strict=True) if pair[1].isupper())
    if letter in "GH":
        raise _problem(
            "group" if letter == "G" else "host", f"was removed while {shown(id)} was being stored"
        )
    raise refusal("job", id, letter)
