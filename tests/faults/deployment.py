"""One namespace under test: its client, its nodes, and what their handlers wrote down."""

import json
from collections import Counter
from datetime import timedelta
from types import SimpleNamespace

from keyspace_cron import Job, Scheduler, StoreUnavailable
from keyspace_cron.model.run import ACTIVE
from tests.faults import handlers
from tests.support.nodes import NodeProcess
from tests.support.waiting import eventually

LEASE_S = 1.5
BEAT_MS = 100


class Deployment:
    def __init__(self, url, client, folder, stack):
        self.url, self.client = url, client
        self._folder, self._stack = folder, stack
        (folder / "journal").touch()

    async def node(self, name, *sources, url=None, **options):
        """Start a node on this loop."""
        node = Scheduler(url or self.url, sources=[handlers, *sources], **self._options(name, options))
        return await self._stack.enter_async_context(node)

    async def process(self, name, *, url=None, **options):
        """Start a node in a child process."""
        child = NodeProcess(url or self.url, handlers.__name__, **self._options(name, options))
        return await self._stack.enter_context(child).started()

    def release(self, node="all"):
        """Let the `hold` handlers return."""
        (self._folder / f"release-{node}").touch()

    def noted(self, job_id, event="start"):
        whole_lines = (self._folder / "journal").read_text().split("\n")[:-1]
        entries = (SimpleNamespace(**json.loads(line)) for line in whole_lines)
        return [entry for entry in entries if (entry.job_id, entry.event) == (job_id, event)]

    async def starts(self, job_id, count=1):
        """The attempts that have started, once there are that many."""
        await eventually(lambda: len(self.noted(job_id)) >= count, 30)
        return self.noted(job_id)

    async def more_starts(self, job_id, count=3):
        return (await self.starts(job_id, len(self.noted(job_id)) + count))[-count:]

    async def begin(self, job_id, handler="hold", **fields):
        """Store a one-off, and return its first attempt once that has started."""
        await self.client.put(Job(id=job_id, delay="10ms", handler=handler, **fields))
        return (await self.starts(job_id))[0]

    async def ended(self, job_id):
        """The only run of a job, once it has ended."""

        async def runs():
            found = await self.client.runs(job_id)
            return all(run.status not in ACTIVE for run in found) and found

        (run,) = await eventually(runs, 30, ignoring=StoreUnavailable)
        return run

    async def reaches(self, job_id, state):
        async def stored():
            found = await self.client.get(job_id)
            return found and found.state == state and found

        return await eventually(stored, ignoring=StoreUnavailable)

    async def node_reports(self, name, **expected):
        async def view():
            views = [node for node in await self.client.nodes() if node.name == name]
            return next((v for v in views if all(getattr(v, k) == expected[k] for k in expected)), None)

        return await eventually(view, ignoring=StoreUnavailable)

    async def renews(self, name, after_s=0):
        """Wait until the node renews its lease, at least that long from now by Redis's clock."""
        earliest = await self.client.now() + timedelta(seconds=after_s)

        async def has_renewed():
            return (await self.node_reports(name)).seen_at > earliest

        await eventually(has_renewed)

    async def stays_silent(self, name, leases=1):
        """Wait until Redis has not heard from the node for more than that many of its leases."""

        async def is_overdue():
            node = await self.node_reports(name)
            return await self.client.now() - node.seen_at > leases * node.lease

        await eventually(is_overdue)

    async def start_pulse(self, job_id="pulse"):
        """Store a quick job that makes up for every fire, so that any gap in its runs is a loss."""
        job = Job(id=job_id, every=BEAT_MS / 1000, handler="tick", overlap="allow", misfire="all")
        await self.client.put(job)

    async def check_pulse(self, job_id="pulse", *, repeats=False):
        """Wait until it fires on time, then check that each fire so far made one run."""
        now_ms = (await eventually(self.client.now, ignoring=StoreUnavailable)).timestamp() * 1000

        def has_no_gap():
            fires = {start.scheduled_ms for start in self.noted(job_id)}
            return fires and max(fires) > now_ms and len(fires) == (max(fires) - min(fires)) // BEAT_MS + 1

        await eventually(has_no_gap, 30)
        starts = self.noted(job_id)
        assert len({(s.scheduled_ms, s.run_id) for s in starts}) == len({s.scheduled_ms for s in starts})
        if not repeats:
            assert set(Counter(start.scheduled_ms for start in starts).values()) == {1}

    def _options(self, name, options):
        state = {"node": name, "folder": str(self._folder)}
        defaults = {"namespace": self.client.namespace, "lease": LEASE_S, "drain": 0}
        return defaults | {"name": name, "state": state} | options
