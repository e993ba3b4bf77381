"""A node: its start, its terms, and its stop."""

import asyncio
import logging
from collections.abc import Callable, Coroutine, Iterable
from contextlib import AsyncExitStack, suppress
from typing import Any, Self

from keyspace_cron.client.client import Client
from keyspace_cron.declare.sources import load_sources
from keyspace_cron.errors import InvalidInput, StoreError, StoreUnavailable
from keyspace_cron.node import options
from keyspace_cron.node.caller import Caller
from keyspace_cron.node.executor import Executor
from keyspace_cron.node.recorder import Recorder, Watcher
from keyspace_cron.node.room import Room
from keyspace_cron.node.service import RETRY_S, Trouble
from keyspace_cron.node.tally import Tally
from keyspace_cron.node.term import Parts, Term
from keyspace_cron.store.failures import LeaseGone
from keyspace_cron.store.store import Store
from keyspace_cron.targets.function.django import with_django
from keyspace_cron.targets.webhook.addresses import AddressRules

log = logging.getLogger("keyspace_cron")

LAST_WORDS_S = 3  # how long a stopping node tries to reach Redis after its drain


class Scheduler:
    """Runs the jobs of a namespace, together with any number of other nodes.

        async with Scheduler("redis://localhost:6379/0", namespace="shop", sources=["handlers"]) as node:
            await node.client.put(Job(id="sync", every="5m", handler="sync_products"))

    `sources` are functions, modules, files and folders. Leaving the block waits up to `drain` for the
    runs under way, and hands the rest to other nodes.
    """

    def __init__(
        self,
        url: str,
        *,
        namespace: str,
        sources: Iterable[object] = (),
        name: str | None = None,
        concurrency: int = 1000,
        lease: options.Span = "15s",
        drain: options.Span = "20s",
        state: Any = None,
        deny: Iterable[str] = (),
        allow: Iterable[str] = (),
        allow_eviction: bool = False,
        connect_in_background: bool = False,
        django: bool = False,
    ) -> None:
        self.client = Client(url, namespace=namespace, allow_eviction=allow_eviction)
        self.name = options.node_name(name)
        self.declarations = load_sources(sources)
        # Connections of its own, so that firing never waits in line behind the service's use of `client`.
        self._store = Store(self.client.store.url, self.client.namespace)
        self.tally = Tally(self._store.counted)
        self._concurrency = options.node_concurrency(concurrency)
        self._lease_ms = options.span_ms("lease", lease, 200)
        self._drain_s = options.span_ms("drain", drain, 0) / 1000
        self._rules = AddressRules(deny, allow)
        self._state = state
        self._in_background = connect_in_background
        self._django = django
        if state is not None and self.declarations.lifespan:
            raise InvalidInput("both `state` and a @lifespan say what handlers share; keep one")
        self._manifest = options.manifest_of(self.declarations.definitions)
        self._watchers: list[Watcher] = []
        self._trouble = Trouble()
        self._term: Term | None = None
        self._stack: AsyncExitStack | None = None
        self._hurry = asyncio.Event()
        self._changing = asyncio.Lock()

    @property
    def ready(self) -> bool:
        """Whether scheduling is making progress."""
        term = self._term
        return bool(term and term.is_claiming and not term.intake.closed and not self._trouble)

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
            stack.push_async_callback(self.client.close)
            stack.push_async_callback(self._store.close)
            parts = await self._assemble(stack)
            if not self._in_background:
                self._term = await self._begin(parts, after_outage=False)
            serving = asyncio.create_task(self._serve(parts), name="keyspace-cron node")
            stack.push_async_callback(lambda: self._despite_cancels(self._retire(parts, serving)))
            if self._term:
                with suppress(TimeoutError):
                    async with asyncio.timeout(1):
                        await self._term.subscriber.settled.wait()
            self._stack = stack.pop_all()

    async def stop(self) -> None:
        """Drain and leave. Cancelling this cuts the drain short, but the node still leaves in good order."""
        async with self._changing:
            stack, self._stack = self._stack, None
            if stack:
                await stack.aclose()

    async def _despite_cancels(self, leaving: Coroutine[Any, Any, None]) -> None:
        """Half a stop would leave a lease that is renewed for ever, with its runs."""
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

    async def _assemble(self, stack: AsyncExitStack) -> Parts:
        store, found = self._store, self.declarations
        handlers = {name: with_django(one) if self._django else one for name, one in found.handlers.items()}
        limits = {name: one.concurrency for name, one in handlers.items()}
        caller = Caller(handlers, found.middleware, self._rules, store.namespace)
        caller.state = await stack.enter_async_context(found.lifespan()) if found.lifespan else self._state
        stack.push_async_callback(caller.close)
        room, recorder = Room(self._concurrency, limits), Recorder(self.name, self.tally, self._watchers)
        return Parts(
            store=store,
            name=self.name,
            lease_ms=self._lease_ms,
            concurrency=self._concurrency,
            handlers=limits,
            manifest=self._manifest,
            declare=self._declare,
            room=room,
            executor=Executor(caller, room, recorder, store.clock),
            recorder=recorder,
            tally=self.tally,
            trouble=self._trouble,
        )

    async def _declare(self) -> None:
        if self._manifest:
            await self.client.declare(self.declarations.definitions, self._manifest)

    async def _begin(self, parts: Parts, *, after_outage: bool) -> Term:
        await self._store.hello()
        if not parts.epoch:
            await self.client.check_eviction()
            await self.client.check(self.declarations.definitions)
        term = Term(parts)
        try:
            epoch, known = await term.join(after_outage=after_outage), parts.epoch
            parts.epoch = epoch
            if known and known != epoch:
                log.error(
                    "Redis at %s has lost this namespace's data. Declared jobs are being stored again; "
                    "restore the others with `keyspace-cron apply` and an export",
                    self.client.url,
                )
            with suppress(InvalidInput):  # only possible after such a loss; the janitor reports and retries
                await term.prepare()
        except BaseException:
            await self._despite_cancels(self._leave(term))
            raise
        return term

    async def _serve(self, parts: Parts) -> None:
        after_outage = False
        while True:
            try:
                self._term = self._term or await self._begin(parts, after_outage=after_outage)
            except Exception as error:
                self._trouble.note("node", error)
                after_outage = after_outage or isinstance(error, StoreUnavailable)
                await asyncio.sleep(RETRY_S if isinstance(error, StoreUnavailable) else 2)
                continue
            try:
                await self._term.run()
            except* LeaseGone:
                log.warning("this node's lease is gone; cancelling its %d runs", len(parts.executor.running))
            parts.executor.abandon()
            parts.recorder.discard()
            term = self._term
            await term.end()
            self._term, after_outage = None, True
            if term.intake.closed:
                return

    async def _retire(self, parts: Parts, serving: asyncio.Task[None]) -> None:
        try:
            if self._term:
                await self._drain(parts, self._term)
        finally:
            parts.executor.abandon()
            serving.cancel()
            await asyncio.wait([serving])
            term, self._term = self._term, None
            if term:
                await self._leave(term)

    async def _drain(self, parts: Parts, term: Term) -> None:
        async def run_dry() -> None:
            await term.intake.close()
            await parts.executor.wait()
            await parts.recorder.flushed()

        waits = [asyncio.create_task(run_dry()), asyncio.create_task(self._hurry.wait())]
        try:
            await asyncio.wait(waits, timeout=max(self._drain_s, 0.05), return_when=asyncio.FIRST_COMPLETED)
        finally:
            for wait in waits:
                wait.cancel()
            if count := await parts.executor.hand_on():
                log.warning("stopping with %d runs under way; they are handed on", count)
            with suppress(TimeoutError):
                await asyncio.wait_for(parts.recorder.flushed(), LAST_WORDS_S)

    async def _leave(self, term: Term) -> None:
        await term.end()
        with suppress(StoreError, TimeoutError):
            await asyncio.wait_for(term.session.leave(), LAST_WORDS_S)
