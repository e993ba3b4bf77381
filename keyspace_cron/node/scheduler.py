"""A node: its options, its start, one session after another, and its stop."""

import asyncio
import gc
import itertools
import logging
import os
import re
import socket
from collections.abc import Callable, Coroutine, Iterable, Mapping
from contextlib import AsyncExitStack, suppress
from datetime import timedelta, tzinfo
from typing import Any, Self

from keyspace_cron.client import apply, validate
from keyspace_cron.client.client import Client
from keyspace_cron.client.for_handlers import NodeClients
from keyspace_cron.declare.agents import read_agent
from keyspace_cron.declare.defaults import Defaults
from keyspace_cron.declare.sources import load_sources
from keyspace_cron.errors import InvalidInput, StoreUnavailable
from keyspace_cron.model.fields import NAME, duration, read_size, text, whole_number
from keyspace_cron.model.host import is_address
from keyspace_cron.model.queues import agent_feature
from keyspace_cron.model.targets import TARGETS, is_installed
from keyspace_cron.node.capacity import Capacity
from keyspace_cron.node.executor import Executor
from keyspace_cron.node.open_files import budget_files
from keyspace_cron.node.recorder import NodeMetrics, Recorder, Watcher
from keyspace_cron.node.service import RETRY_S, OutageLog
from keyspace_cron.node.session import NodeSession
from keyspace_cron.store import LeaseGone, OldNodesLive, Store
from keyspace_cron.store.nodes import Registration, manifest_of
from keyspace_cron.store.redis.credentials import CredentialProvider
from keyspace_cron.targets.addresses import AddressRules
from keyspace_cron.targets.base import RunnerOptions, Targets
from keyspace_cron.targets.function.django import with_django
from keyspace_cron.targets.grpc.spec import INSTALL
from keyspace_cron.targets.logs import follow_records
from keyspace_cron.targets.webhook.spec import Webhook, split_url

log = logging.getLogger("keyspace_cron")

LEAVE_S = 3  # After its drain, a stopping node tries to reach Redis for this long.
REFUSED_RETRY_S = 2
# A batch of runs is then freed before the garbage collector sees it. Otherwise a backlog sets off full
# collections, each of which stalls every job.
GC_THRESHOLD = 10_000
Span = str | float | timedelta
File = str | os.PathLike[str]
_node_numbers = itertools.count(1)


class Scheduler:
    """Runs the jobs of a namespace, together with any number of other nodes.

        async with Scheduler("redis://localhost:6379/0", namespace="shop", sources=["handlers"]) as node:
            await node.client.put(Job(id="sync", every="5m", handler="sync_products"))

    `sources` are functions, modules, files, folders and crontabs. Leaving the block waits up to `drain`
    for the runs under way, and gives the rest to other nodes.
    """

    _session_type = NodeSession

    def __init__(
        self,
        url: str,
        *,
        namespace: str,
        sources: Iterable[object] = (),
        default_timezone: str | tzinfo | None = None,
        default_notify: Webhook | str | Mapping[str, Any] | None = None,
        name: str | None = None,
        agent: str | None = None,
        public_url: str | None = None,
        concurrency: int = 1000,
        lease: Span = "15s",
        drain: Span = "20s",
        state: Any = None,
        deny: Iterable[str] = (),
        allow: Iterable[str] = (),
        protoset: File | Iterable[File] = (),
        allow_eviction: bool = False,
        max_details: int | str | None = None,
        capture_logs: bool = False,
        credentials: CredentialProvider | None = None,
        connect_in_background: bool = False,
        django: bool = False,
    ) -> None:
        self.client = Client(url, namespace=namespace, allow_eviction=allow_eviction, credentials=credentials)
        self._url = url
        self._name: str | None = None if name is None else _read_option("name", NAME.read, name)
        self._number = next(_node_numbers) if name is None else 0
        self._defaults = Defaults(default_timezone, default_notify)
        self.agent = read_agent(agent)
        self.declarations = load_sources(sources, self._defaults, self.agent)
        # A node has its own connections, so that firing never waits behind the service's use of `client`.
        self._store = Store(self.client.store.url, self.client.namespace, allow_eviction=allow_eviction)
        self.client.store.counted = self._store.counted  # A report that the node takes ends a run too.
        self.metrics = NodeMetrics(self._store.counted)
        self._concurrency: int = _read_option("concurrency", whole_number(1, 100_000).read, concurrency)
        self._lease_ms: int = _read_option("lease", duration(200).read, lease) // timedelta(milliseconds=1)
        self._drain_s: float = _read_option("drain", duration(0).read, drain).total_seconds()
        self._max_details: int | None = (
            None if max_details is None else _read_option("max_details", read_size, max_details)
        )
        self._public_url: str = (
            "" if public_url is None else _read_option("public_url", _read_public_url, public_url)
        )
        self._rules = AddressRules(deny, allow)
        self._protosets = [protoset] if isinstance(protoset, str | os.PathLike) else list(protoset)
        if self._protosets and not is_installed(TARGETS["grpc"]):
            raise InvalidInput.at("protoset", f"needs the extra grpc; {INSTALL}")
        self._state = state
        self._in_background = connect_in_background
        self._django = django
        self._capture_logs = capture_logs
        if state is not None and self.declarations.lifespan:
            raise InvalidInput("both `state` and a @lifespan say what handlers share; keep one")
        self._manifest = manifest_of(self.declarations.definitions)
        self.handed_on = 0  # how many runs were still under way when the node stopped
        self._watchers: list[Watcher] = []
        self._outages = OutageLog()
        self._session: NodeSession | None = None
        self._stack: AsyncExitStack | None = None
        self._hurry = asyncio.Event()
        self._changing = asyncio.Lock()

    @property
    def name(self) -> str:
        """The default is worked out when it is read, so that each worker of a forking server has its own."""
        suffix = f"-{self._number}" if self._number > 1 else ""
        return self._name or f"{socket.gethostname().partition('.')[0]}-{os.getpid()}{suffix}"

    @property
    def ready(self) -> bool:
        """Whether scheduling is making progress."""
        session = self._session
        return bool(session and session.is_claiming and not self._outages.is_ongoing)

    def watch(self, watcher: Watcher) -> Callable[[], None]:
        """Call `watcher` with each batch of attempts that end on this node. Returns the way to stop that."""
        self._watchers.append(watcher)
        return lambda: self._watchers.remove(watcher)

    def hurry(self) -> None:
        """Cut the drain short."""
        self._hurry.set()

    async def __aenter__(self) -> Self:
        await self.start()
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.stop()

    async def start(self) -> None:
        async with self._changing, AsyncExitStack() as stack:
            if self._stack:
                raise RuntimeError("this scheduler is running already")
            self._hurry = asyncio.Event()
            if 0 < gc.get_threshold()[0] < GC_THRESHOLD:
                stack.callback(gc.set_threshold, *gc.get_threshold())
                gc.set_threshold(GC_THRESHOLD)
            stack.push_async_callback(self.client.close)
            stack.push_async_callback(self._store.close)
            executor = await self._new_executor(stack)
            for note in self.declarations.notes:
                log.info("%s", note)
            node = Registration(self.name, self._lease_ms, self._manifest, agent=self.agent)
            node.timezone = self._defaults.zone_in_use
            node.features = node.features.union(executor.capacity.features)
            if self.agent:
                node.features |= {agent_feature(self.agent)}
            if not self._in_background:
                try:
                    self._session = await self._join(node, executor, after_outage=False)
                except OldNodesLive as error:  # This ends by itself during a deploy, so the node waits.
                    self._outages.note("node", error)
            serving = asyncio.create_task(self._serve(node, executor), name="keyspace-cron node")
            stack.push_async_callback(lambda: self._despite_cancels(self._shut_down(executor, serving)))
            if self._session:
                with suppress(TimeoutError):
                    async with asyncio.timeout(1):
                        await self._session.subscriber.settled.wait()
            self._stack = stack.pop_all()

    async def stop(self) -> None:
        """Drain and leave. Cancelling this cuts the drain short, but the node still leaves in good order."""
        async with self._changing:
            stack, self._stack = self._stack, None
            if stack:
                await stack.aclose()

    async def _new_executor(self, stack: AsyncExitStack) -> Executor:
        found = self.declarations
        handlers = {name: with_django(one) if self._django else one for name, one in found.handlers.items()}
        state = await stack.enter_async_context(found.lifespan()) if found.lifespan else self._state
        budget = budget_files(self._concurrency)
        follow_records()
        options = RunnerOptions(
            handlers,
            self._rules,
            budget.idle_connections,
            self._capture_logs,
            lease_s=self._lease_ms / 1000,
            protosets=self._protosets,
        )
        clients = NodeClients(self.client, self._url)
        stack.callback(clients.close)
        targets = Targets(options, found.middleware)
        stack.push_async_callback(targets.close)
        capacity = Capacity(
            budget.concurrency, {name: one.concurrency for name, one in handlers.items()}, self.agent
        )
        recorder = Recorder(self.name, self.metrics, self._watchers)
        return Executor(targets, capacity, recorder, self._store.clock, state, self._public_url, clients)

    async def _join(self, node: Registration, executor: Executor, *, after_outage: bool) -> NodeSession:
        store, definitions = self.client.store.acting_as(f"node {self.name}"), self.declarations.definitions

        async def declare() -> None:
            if self.agent:
                await apply.adopt_host(store, definitions, self.agent)
            if node.manifest:
                await apply.declare(store, definitions, node.manifest, self._defaults)

        await self._store.ping()
        if not node.epoch:  # Only a node's first session is refused for these.
            await store.check_eviction()
            await validate.check_definitions(store, definitions, agent=self.agent)
        modules = [handler.module for handler in self.declarations.handlers.values()]
        session = self._session_type(
            self._store, executor, self._outages, declare, modules, self._max_details
        )
        try:
            await session.join(node, after_outage=after_outage)
        except BaseException:
            await self._despite_cancels(session.leave(LEAVE_S))
            raise
        return session

    async def _serve(self, node: Registration, executor: Executor) -> None:
        """Run a session, and start a new one whenever the lease is lost."""
        after_outage = False
        while True:
            try:
                self._session = session = self._session or await self._join(
                    node, executor, after_outage=after_outage
                )
            except Exception as error:
                self._outages.note("node", error)
                after_outage = after_outage or isinstance(error, StoreUnavailable)
                ends_by_itself = isinstance(error, StoreUnavailable | OldNodesLive)
                await asyncio.sleep(RETRY_S if ends_by_itself else REFUSED_RETRY_S)
                continue
            try:
                await session.run()
            except* LeaseGone:
                log.warning("this node's lease is gone; cancelling its %d runs", len(executor.running))
            executor.abandon()
            executor.recorder.discard()
            await session.end()
            self._session, after_outage = None, True
            if session.fetcher.closed:
                return

    async def _shut_down(self, executor: Executor, serving: asyncio.Task[None]) -> None:
        try:
            if self._session:
                await self._drain(executor, self._session)
        finally:
            executor.abandon()
            serving.cancel()
            await asyncio.wait([serving])
            session, self._session = self._session, None
            if session:
                await session.leave(LEAVE_S)

    async def _drain(self, executor: Executor, session: NodeSession) -> None:
        async def finish_everything() -> None:
            await session.fetcher.close()
            await session.bursts.close()
            await executor.wait()
            await executor.recorder.flushed()

        waits = [asyncio.create_task(finish_everything()), asyncio.create_task(self._hurry.wait())]
        try:
            await asyncio.wait(waits, timeout=max(self._drain_s, 0.05), return_when=asyncio.FIRST_COMPLETED)
        finally:
            for wait in waits:
                wait.cancel()
            if count := await executor.requeue():
                self.handed_on += count
                log.warning("stopping with %d runs under way; they are handed on, or end as lost", count)
            with suppress(TimeoutError):
                async with asyncio.timeout(LEAVE_S):
                    await executor.recorder.flushed()
                    await session.bursts.close()

    async def _despite_cancels(self, leaving: Coroutine[Any, Any, None]) -> None:
        """Finish leaving even if cancelled. Half a stop would leave a lease that is renewed for ever."""
        task, cancel = asyncio.create_task(leaving), None
        while not task.done():
            try:
                await asyncio.wait([task])
            except asyncio.CancelledError as error:
                cancel = error
                self.hurry()
        task.result()
        if cancel:
            raise cancel


def _read_option(name: str, read: Callable[[Any], Any], value: object) -> Any:
    try:
        return read(value)
    except ValueError as error:
        raise InvalidInput.at(name, str(error)) from None


def _read_public_url(value: object) -> str:
    url = split_url(text(value).strip())
    is_plain = url and url.query is None and not url.credentials and re.fullmatch(r"[!-\"$-~]*", str(url))
    if not (url and is_plain and url.scheme in ("http", "https") and is_address(url.address)):
        raise ValueError(
            "must be the URL at which others reach the HTTP server, such as https://cron.internal"
        )
    return str(url).rstrip("/")
