"""Calls an attempt's target, inside the middleware."""

import inspect
from collections.abc import Awaitable, Callable, Mapping, Sequence
from functools import partial
from typing import Any

import orjson

from keyspace_cron.model.settings import Fields
from keyspace_cron.node.attempt import Attempt
from keyspace_cron.store.records import RUN_NOTICE, RUN_SAYS_FAILING
from keyspace_cron.targets.base import CURRENT, Fail, RunContext
from keyspace_cron.targets.function.processes import Processes
from keyspace_cron.targets.function.spec import Handler
from keyspace_cron.targets.function.threads import Threads
from keyspace_cron.targets.webhook.addresses import AddressRules
from keyspace_cron.timing.instants import from_ms


class Caller:
    def __init__(
        self,
        handlers: Mapping[str, Handler],
        middleware: Sequence[Callable[..., Any]],
        rules: AddressRules,
        namespace: str,
    ) -> None:
        # Not at import, since aiohttp is slow to load; not at the first webhook, which it would make late.
        from keyspace_cron.targets.webhook.request import Request
        from keyspace_cron.targets.webhook.runner import Sender

        self.state: Any = None
        self._handlers = handlers
        self._middleware = middleware
        self._namespace = namespace
        self._new_request = Request
        self._sender = Sender(rules)
        self._threads = Threads()
        self._processes = Processes()

    def call(self, attempt: Attempt) -> Awaitable[object]:
        settings = attempt.settings
        run = RunContext(
            attempt.run_id,
            attempt.job_id,
            attempt.fire_ms,
            attempt.number,
            settings.handler,
            settings.group,
            settings.host,
            self.state,
        )
        CURRENT.set(run)
        if attempt.flags & RUN_NOTICE and settings.notify:
            return self._send("notify", settings.notify, attempt, run, self._notice(attempt, run))
        return self._through(0, attempt, run) if self._middleware else self._target(attempt, run)

    async def close(self) -> None:
        self._threads.close()
        await self._processes.close()
        await self._sender.close()

    async def _through(self, index: int, attempt: Attempt, run: RunContext) -> object:
        if index == len(self._middleware):
            return await self._target(attempt, run)
        return await self._middleware[index](run, partial(self._through, index + 1, attempt, run))

    def _target(self, attempt: Attempt, run: RunContext) -> Awaitable[object]:
        settings = attempt.settings
        args, kwargs = settings.arguments(attempt.arguments)
        if settings.webhook:
            return self._send("webhook", settings.webhook, attempt, run, kwargs)
        handler = self._handlers.get(settings.handler or "")
        if handler is None:
            raise Fail("the run's stored definition cannot be read")
        if handler.kind == "async":
            return handler.function(*args, **kwargs)  # type: ignore[no-any-return]
        if handler.kind == "process":
            return self._processes.call(handler.function, args, kwargs, run)
        return self._in_thread(handler, attempt, args, kwargs)

    async def _in_thread(self, handler: Handler, attempt: Attempt, args: list[Any], kwargs: Fields) -> object:
        attempt.in_thread = True
        try:
            result = await self._threads.call(handler.function, args, kwargs)
        finally:
            attempt.in_thread = False
        attempt.ran_to_its_end = True
        if result is not None and inspect.isawaitable(result):  # a plain wrapper around an `async def`
            attempt.ran_to_its_end = False
            return await result
        return result

    def _send(
        self, role: str, webhook: Fields, attempt: Attempt, run: RunContext, body: Fields
    ) -> Awaitable[None]:
        prepared = attempt.settings.prepared
        if role not in prepared:
            prepared[role] = self._new_request(webhook, attempt.settings.address, attempt.timeout_ms)
        return self._sender.send(prepared[role], run, body)

    def _notice(self, attempt: Attempt, run: RunContext) -> Fields:
        about = orjson.loads(attempt.arguments)
        return {
            "type": "job.failing" if attempt.flags & RUN_SAYS_FAILING else "job.recovered",
            "timestamp": run.scheduled_at.isoformat(),  # of the change, so the same in every retry
            "data": {
                "namespace": self._namespace,
                "job_id": run.job_id,
                "run_id": about["run_id"],
                "scheduled_at": from_ms(int(about["scheduled_ms"])).isoformat(),
                "error": about["error"] or None,
            },
        }
