"""The client for code without an event loop, such as Django and Flask."""

import asyncio
import os
import sys
import threading
import weakref
from collections.abc import AsyncIterator, Callable, Coroutine, Iterator
from copy import copy
from functools import wraps
from types import ModuleType
from typing import Any, Concatenate, ParamSpec, Self, TypeVar

from keyspace_cron.client.client import Client
from keyspace_cron.client.validate import read_label
from keyspace_cron.store.redis.credentials import CredentialProvider

P = ParamSpec("P")
T = TypeVar("T")


def _waits(
    method: Callable[Concatenate[Client, P], Coroutine[Any, Any, T]],
) -> Callable[Concatenate["BlockingClient", P], T]:
    @wraps(method)
    def wait(self: "BlockingClient", /, *args: P.args, **kwargs: P.kwargs) -> T:
        options = {name: _realised(value) for name, value in kwargs.items()}
        return self.with_client(method, *map(_realised, args), **options)

    return wait


def _iterates(
    method: Callable[Concatenate[Client, P], AsyncIterator[T]],
) -> Callable[Concatenate["BlockingClient", P], Iterator[T]]:
    @wraps(method)
    def iterate(self: "BlockingClient", /, *args: P.args, **kwargs: P.kwargs) -> Iterator[T]:
        runner, client = self._connection()
        items = method(client, *args, **kwargs)
        while some := runner.wait(_some(items)):
            yield from some

    return iterate


def _realised(argument: Any) -> Any:
    """A generator may use the caller's database connection, so it is run on the caller's thread."""
    return list(argument) if isinstance(argument, Iterator) or hasattr(argument, "iterator") else argument


async def _some(items: AsyncIterator[T]) -> list[T]:
    some = []
    async for item in items:
        some.append(item)
        if len(some) == 250:
            break
    return some


class _Latch:
    """One caller waits until another thread opens it. Under gevent, other greenlets run meanwhile."""

    def __init__(self) -> None:
        self._event = threading.Event()
        self.wait = self._event.wait
        self.open: Callable[[], None] = self._event.set
        if _gevent():
            # Such a watcher is the way to reach a greenlet from another thread.
            watcher = sys.modules["gevent"].get_hub().loop.async_()
            watcher.start(self._on_hub, watcher)
            self.open = watcher.send

    def _on_hub(self, watcher: Any) -> None:
        watcher.close()
        self._event.set()


def _gevent() -> ModuleType | None:
    """gevent's `monkey` module, if it has turned threads into greenlets."""
    monkey = sys.modules.get("gevent.monkey")
    return monkey if monkey and monkey.is_module_patched("threading") else None


class _Runner:
    """A client, and the thread whose loop it lives on.

    It is a real thread even under gevent. In a greenlet, the loop would count as running in all the others,
    where Django would then refuse every query, and it would go on running after a fork.
    """

    def __init__(self, client: Client) -> None:
        self.client = client
        self._error: Exception | None = None
        self._thread: threading.Thread | None = None
        started = _Latch()
        if monkey := _gevent():
            monkey.get_original("_thread", "start_new_thread")(self._run, (started,))
        else:
            self._thread = threading.Thread(
                target=self._run, args=[started], name="keyspace-cron client", daemon=True
            )
            self._thread.start()
        started.wait()
        if self._error:
            raise self._error

    def wait(self, operation: Coroutine[Any, Any, T]) -> T:
        done, tasks = _Latch(), []

        def start() -> None:
            tasks.append(self._loop.create_task(operation))
            tasks[0].add_done_callback(lambda _: done.open())

        self._loop.call_soon_threadsafe(start)
        done.wait()
        return tasks[0].result()

    def stop(self) -> None:
        """Does not wait, since the garbage collector may call it on any thread."""
        self._loop.call_soon_threadsafe(self._loop.stop)

    def join(self) -> None:
        if self._thread:
            self._thread.join()

    def _run(self, started: _Latch) -> None:
        try:
            self._loop = asyncio.new_event_loop()  # gevent ties it to the thread that makes it.
        except Exception as error:
            self._error = error
            return
        finally:
            started.open()
        with asyncio.Runner(loop_factory=lambda: self._loop) as runner:
            runner.get_loop().run_forever()
            runner.run(self.client.close())


def _stop(runners: dict[int, _Runner]) -> _Runner | None:
    if runner := runners.pop(os.getpid(), None):
        runner.stop()
    return runner


class BlockingClient:
    """`Client` with plain methods. One instance serves every thread, and survives a fork."""

    def __init__(
        self,
        url: str,
        *,
        namespace: str,
        allow_eviction: bool = False,
        credentials: CredentialProvider | None = None,
        actor: str | None = None,
    ) -> None:
        unconnected = Client(
            url, namespace=namespace, allow_eviction=allow_eviction, credentials=credentials, actor=actor
        )
        self.new_client = unconnected.new_client
        self.url, self.namespace, self.actor = unconnected.url, unconnected.namespace, unconnected.actor
        # By process id. A child keeps its parent's too: closing that would disturb the sockets they share.
        self._runners: dict[int, _Runner] = {}
        self._original: BlockingClient | None = None
        weakref.finalize(self, _stop, self._runners).atexit = False

    def acting_as(self, actor: str) -> Self:
        """A client on the same connections, whose changes the audit puts down to someone else."""
        client = copy(self)
        client.actor = read_label("actor", actor)
        client._original = self  # The connections close when that one is collected.
        return client

    def __enter__(self) -> Self:
        try:
            self.ping()
        except BaseException:
            self.close()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        if runner := _stop(self._runners):
            runner.join()

    def with_client(
        self,
        function: Callable[Concatenate[Client, P], Coroutine[Any, Any, T]],
        /,
        *args: P.args,
        **kwargs: P.kwargs,
    ) -> T:
        """Wait for a coroutine function that takes a `Client`."""
        runner, client = self._connection()
        return runner.wait(function(client, *args, **kwargs))

    def _connection(self) -> tuple[_Runner, Client]:
        pid = os.getpid()
        if pid not in self._runners:
            # No lock, since a fork could copy it locked. Of two that race, one is stopped unused.
            runner = _Runner(self.new_client())
            if self._runners.setdefault(pid, runner) is not runner:
                runner.stop()
        runner = self._runners[pid]
        client = runner.client
        return runner, client if client.actor == self.actor else client.acting_as(self.actor)

    ping = _waits(Client.ping)
    now = _waits(Client.now)
    put = _waits(Client.put)
    put_many = _waits(Client.put_many)
    put_for_hosts = _waits(Client.put_for_hosts)
    sync = _waits(Client.sync)
    edit = _waits(Client.edit)
    delete = _waits(Client.delete)
    delete_many = _waits(Client.delete_many)
    apply = _waits(Client.apply)
    get = _waits(Client.get)
    runs = _waits(Client.runs)
    get_run = _waits(Client.get_run)
    jobs_page = _waits(Client.jobs_page)
    upcoming = _waits(Client.upcoming)
    active_runs = _waits(Client.active_runs)
    runs_page = _waits(Client.runs_page)
    failing_jobs = _waits(Client.failing_jobs)
    retrying_runs = _waits(Client.retrying_runs)
    recent_failures = _waits(Client.recent_failures)
    pause = _waits(Client.pause)
    resume = _waits(Client.resume)
    trigger = _waits(Client.trigger)
    skip_next = _waits(Client.skip_next)
    cancel_run = _waits(Client.cancel_run)
    complete = _waits(Client.complete)
    retry = _waits(Client.retry)
    retry_failed = _waits(Client.retry_failed)
    backfill = _waits(Client.backfill)
    past_fires = _waits(Client.past_fires)
    audit_page = _waits(Client.audit_page)
    put_group = _waits(Client.put_group)
    get_group = _waits(Client.get_group)
    groups_page = _waits(Client.groups_page)
    pause_group = _waits(Client.pause_group)
    resume_group = _waits(Client.resume_group)
    delete_group = _waits(Client.delete_group)
    put_host = _waits(Client.put_host)
    get_host = _waits(Client.get_host)
    hosts_page = _waits(Client.hosts_page)
    disable_host = _waits(Client.disable_host)
    enable_host = _waits(Client.enable_host)
    delete_host = _waits(Client.delete_host)
    nodes = _waits(Client.nodes)
    pause_node = _waits(Client.pause_node)
    resume_node = _waits(Client.resume_node)
    stats = _waits(Client.stats)
    activity = _waits(Client.activity)
    jobs = _iterates(Client.jobs)
    audit = _iterates(Client.audit)
    groups = _iterates(Client.groups)
    hosts = _iterates(Client.hosts)
    export = _iterates(Client.export)
