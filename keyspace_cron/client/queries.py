"""Reading jobs, runs, nodes and totals."""

import time
from collections.abc import AsyncIterator
from datetime import datetime
from typing import get_args

from keyspace_cron.client.base import Connected, clean, within
from keyspace_cron.errors import InvalidInput
from keyspace_cron.model.run import Run
from keyspace_cron.model.views import JobState, Minute, Node, Page, Stats, StoredJob
from keyspace_cron.store import reading, totals
from keyspace_cron.text import safe_repr
from keyspace_cron.timing.instants import from_ms

STATE_FILTERS = (*get_args(JobState), "failing")
MAX_PAGE = 1000
_SEARCH_S = 0.05


class Queries(Connected):
    async def get(self, id: str, *, history: int = 1) -> StoredJob | None:
        """The job and its state, with its latest `history` rows; None if there is no such job."""
        found = await reading.jobs_named(self.store, [clean(id)], within("history", history, 0, 1000))
        return found[0].stored if found else None

    async def runs(self, id: str) -> list[Run]:
        """A job's active runs, its history and its last failure, newest first. Empty if it is absent."""
        found = await reading.jobs_named(self.store, [clean(id)], reading.ALL_ROWS)
        if not found:
            return []
        history = found[0].stored.history
        if history and history[-1] in history[:-1]:
            history.pop()  # the last failure is still among the rows
        runs = found[0].stored.active[::-1] + history
        return sorted(runs, key=lambda run: run.scheduled_at, reverse=True)

    async def jobs_page(
        self,
        *,
        group: str | None = None,
        host: str | None = None,
        state: str | None = None,
        q: str | None = None,
        cursor: str | None = None,
        limit: int = 100,
        history: int = 1,
    ) -> Page[StoredJob]:
        """Jobs in order of id. `q` is text in the id; `state` is a job's state, or "failing"."""
        within("limit", limit, 1, MAX_PAGE)
        within("history", history, 0, 100)
        state, group, host = (
            clean(state or "", "state").lower(),
            clean(group or "", "group"),
            clean(host or "", "host"),
        )
        if state and state not in STATE_FILTERS:
            raise InvalidInput.at("state", f"{safe_repr(state)} is not one of {', '.join(STATE_FILTERS)}")
        listing = "failing" if state == "failing" else "index"
        listing += f":host:{host}" if host else f":group:{group}" if group else ""
        state = "" if state == "failing" else state

        page: Page[StoredJob] = Page([], clean(cursor or "", "cursor"))
        give_up_s = time.monotonic() + _SEARCH_S
        while page.next is not None and len(page.items) < limit:
            wanted = min(limit - len(page.items), 250)
            part = await reading.jobs_page(
                self.store, listing, page.next, wanted, state, clean(q or "", "q"), history
            )
            page.items += [
                found.stored
                for found in part.items
                if not group or not found.state or found.state.group == group
            ]
            page.next = part.next
            if (state or q or (group and host)) and time.monotonic() > give_up_s:
                break
        return page

    async def jobs(
        self,
        *,
        group: str | None = None,
        host: str | None = None,
        state: str | None = None,
        q: str | None = None,
        history: int = 1,
    ) -> AsyncIterator[StoredJob]:
        """Every matching job, a page at a time, in order of id."""
        cursor: str | None = ""
        while cursor is not None:
            page = await self.jobs_page(
                group=group, host=host, state=state, q=q, cursor=cursor, limit=250, history=history
            )
            for stored in page.items:
                yield stored
            cursor = page.next

    async def upcoming(self, limit: int = 10) -> list[StoredJob]:
        """The jobs that fire next, paused ones left out, from among the first 50 that are armed."""
        found = await reading.jobs_named(self.store, await totals.next_to_fire(self.store), 1)
        return [one.stored for one in found if one.stored.next_fire and not one.stored.pause][:limit]

    async def active_runs(self, *, node: str | None = None, limit: int = 100) -> list[Run]:
        """Runs under way, then a sample of those waiting; or only those on one node."""
        active, _ = await reading.runs(
            self.store, within("limit", limit, 1, MAX_PAGE), clean(node or "", "node")
        )
        return sorted(active, key=lambda run: (run.status == "waiting", run.scheduled_at))

    async def recent_failures(self, *, limit: int = 100) -> list[Run]:
        """The last failure of each job that failed lately, newest first."""
        _, failures = await reading.runs(self.store, within("limit", limit, 1, MAX_PAGE))
        return failures

    async def nodes(self) -> list[Node]:
        """The nodes, newest first."""
        return await totals.nodes(self.store)

    async def stats(self) -> Stats:
        return await totals.stats(self.store)

    async def activity(self) -> list[Minute]:
        """The minutes of the last day in which a run ended, oldest first."""
        return await totals.minutes(self.store)

    async def now(self) -> datetime:
        """The time by Redis's clock, which is the one that jobs fire by."""
        return from_ms(await self.store.now_ms())
