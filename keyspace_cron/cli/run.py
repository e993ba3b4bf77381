"""The commands that stay up: `run` and `serve`."""

import asyncio
import gc
import os
import re
import sys
import threading
from collections.abc import Awaitable, Callable
from contextlib import AsyncExitStack, suppress
from functools import partial
from secrets import token_urlsafe
from typing import Annotated, NamedTuple

import uvloop

from keyspace_cron.cli import STOP_SIGNALS, ignore_signals, parameters
from keyspace_cron.cli.init import fork_under_init
from keyspace_cron.cli.parameters import (
    AllowEviction,
    Location,
    Namespace,
    PasswordPath,
    Redis,
    argument,
    option,
)
from keyspace_cron.cli.run_log import RunLog, open_run_log
from keyspace_cron.cli.sources import SourceOptions
from keyspace_cron.client.client import Client
from keyspace_cron.declare.sources import setup_django
from keyspace_cron.errors import InvalidInput, StoreError, StoreRefused
from keyspace_cron.model.targets import target_of
from keyspace_cron.node.scheduler import Scheduler
from keyspace_cron.present.words import NEAREST, relative, schedule_or_problem, some
from keyspace_cron.targets.function.calls import flush_output
from keyspace_cron.targets.function.children import children_of, kill_trees
from keyspace_cron.text import counted, safe_repr

_READY_POLL_S = 0.25
_EXIT_S = 3  # how long a stopped node's process waits for the threads and tasks that handlers left behind
_ADDRESS = re.compile(r"(?:(?:\[([0-9A-Fa-f:.]+)\]|([\w.-]*)):)?([0-9]{1,5})")
_HTTP_HELP = "Serve the API and the dashboard here. The host defaults to 127.0.0.1."
_Start = Callable[[AsyncExitStack], Awaitable[None]]
LogFormat = Annotated[str, option("text|json", "Default: text.", "--log-format")]


class _TokenOptions(NamedTuple):
    token: Annotated[
        str | None, option("TOKEN", "For HTTP. Default: a new one, printed as a link.", "--token")
    ] = None
    read_token: Annotated[
        str | None, option("TOKEN", "A second token, which can only read.", "--read-token")
    ] = None
    token_file: Annotated[
        str | None, option("FILE", "Named tokens, for the audit to tell apart.", "--token-file")
    ] = None


class _Site:
    """Where the API and the dashboard are served, and the tokens that they accept."""

    def __init__(self, address: str, given: _TokenOptions) -> None:
        from keyspace_cron.web.tokens import Tokens

        match = _ADDRESS.fullmatch(address.strip())
        if not match or int(match[3]) > 65535:
            raise InvalidInput(f"--http: {safe_repr(address)} will not do; write 8080 or 0.0.0.0:8080")
        self.host, self.port = match[1] or match[2] or "127.0.0.1", int(match[3])
        self.read_token = given.read_token or None
        is_given = given.token or given.token_file is not None
        self.tokens = Tokens(given.token or None, self.read_token, given.token_file) if is_given else None

    async def open(
        self, stack: AsyncExitStack, location: Location, clients: list[Client], node: Scheduler | None = None
    ) -> str:
        """Start serving, and return the address to show: a login link if the token is our own."""
        from keyspace_cron.web.access import login_link
        from keyspace_cron.web.app import app_for, serve
        from keyspace_cron.web.routing import router_for
        from keyspace_cron.web.tokens import Tokens

        tokens, own = self.tokens, None
        if tokens is None:
            own = location.private.token() if location.private else token_urlsafe(24)
            tokens = Tokens(own, self.read_token, name="login link")
        app = app_for(router_for(clients, tokens, node))
        base_url: str = await stack.enter_async_context(serve(app, self.host, self.port))
        return login_link(base_url, own) if own else base_url


@parameters.with_option_sets
def run(
    *,
    sources: Annotated[
        list[str] | None, argument("SOURCE", "Python files, modules, job files and folders of them.")
    ] = None,
    declared: SourceOptions,
    redis: Redis = None,
    namespace: Namespace = None,
    password_file: PasswordPath = None,
    http: Annotated[str | None, option("[HOST:]PORT", _HTTP_HELP, "--http")] = None,
    public_url: Annotated[
        str | None, option("URL", "Where work that reports back reaches --http.", "--public-url")
    ] = None,
    tokens: _TokenOptions,
    name: Annotated[str | None, option("NAME", "This node's name. Default: machine-pid.", "--name")] = None,
    concurrency: Annotated[int, option("N", "The most runs at once. Default: 1000.", "--concurrency")] = 1000,
    lease: Annotated[
        str, option("DURATION", "Silence that counts as death. Default: 15s.", "--lease")
    ] = "15s",
    drain: Annotated[str, option("DURATION", "A stop's wait for runs. Default: 20s.", "--drain")] = "20s",
    deny: Annotated[list[str] | None, option("NETWORK", "Refuse calls to it.", "--deny")] = None,
    allow: Annotated[list[str] | None, option("NETWORK", "Allow calls to it.", "--allow")] = None,
    protoset: Annotated[
        list[str] | None, option("FILE", "Types for gRPC calls, in place of reflection.", "--protoset")
    ] = None,
    allow_eviction: AllowEviction = False,
    max_details: Annotated[
        str | None, option("SIZE", "Room in Redis for runs' output. Default: 32MiB at most.", "--max-details")
    ] = None,
    django: Annotated[str | None, option("SETTINGS", "Set Django up from this module.", "--django")] = None,
    log_format: LogFormat = "text",
) -> None:
    """Run jobs until SIGTERM or Ctrl-C. With no Redis URL, on a private Redis in ./.keyspace-cron."""
    if os.getpid() == 1:
        fork_under_init()
    with open_run_log(log_format) as log:
        site = None if http is None else _Site(http, tokens)
        sys.path.insert(0, os.getcwd())
        if django:
            setup_django(django)
        with parameters.locate_redis(redis, namespace, password_file, create=True) as location:
            node = Scheduler(
                location.url,
                namespace=location.namespace,
                sources=declared.sources(sources),
                default_timezone=declared.default_timezone,
                default_notify=declared.notify(),
                name=name,
                agent=declared.agent,
                public_url=public_url,
                concurrency=concurrency,
                lease=lease,
                drain=drain,
                deny=parameters.split_commas(deny),
                allow=parameters.split_commas(allow),
                protoset=protoset or (),
                allow_eviction=allow_eviction,
                max_details=max_details,
                capture_logs=True,
                credentials=location.credentials,
                django=bool(django),
            )
            node.watch(log.runs)
            stopping = f"stopping: runs under way get {drain} to end; signal again to hand them on"
            _stay_up(partial(_start_node, log, location, site, node), partial(log.tell, stopping), node.hurry)


@parameters.with_option_sets
def serve(
    *,
    redis: Redis = None,
    namespaces: Annotated[
        list[str] | None, option("A,B", "One or several. Required with a Redis URL.", "--namespace")
    ] = None,
    password_file: PasswordPath = None,
    http: Annotated[str, option("[HOST:]PORT", "Default: 127.0.0.1:8080.", "--http")] = "8080",
    tokens: _TokenOptions,
    allow_eviction: AllowEviction = False,
    log_format: LogFormat = "text",
) -> None:
    """Serve the HTTP API and the dashboard until SIGTERM or Ctrl-C, running no jobs."""
    from keyspace_cron.web.routing import listed

    with open_run_log(log_format) as log:
        site = _Site(http, tokens)
        names = parameters.split_commas(namespaces) or namespaces or []
        with parameters.locate_redis(redis, next(iter(names), None), password_file, create=True) as location:
            places = [location._replace(namespace=name) for name in names] or [location]
            clients = listed([place.client(allow_eviction) for place in places], Client)

            async def start(stack: AsyncExitStack) -> None:
                for client in clients:
                    await stack.enter_async_context(client)
                _tell_connection(log, clients, location, await site.open(stack, location, clients))

            _stay_up(start, partial(log.tell, "stopping"), hurry=lambda: None)


async def _start_node(
    log: RunLog, location: Location, site: _Site | None, node: Scheduler, stack: AsyncExitStack
) -> None:
    stack.push_async_callback(node.client.close)
    try:
        await node.client.ping()
        must_wait = False
    except StoreRefused as error:
        if not (must_wait := error.code == "old_nodes_live"):
            raise
    # The port is opened before the node starts, so that no run has begun if the port is taken.
    link = await site.open(stack, location, [node.client], node) if site else None
    _tell_connection(log, [node.client], location, link)
    _tell_handlers(log, node)
    stack.callback(_kill_leftovers, node, children_of("self"))
    await stack.enter_async_context(node)
    if must_wait:
        stack.callback(asyncio.create_task(_tell_jobs_once_ready(log, node)).cancel)
    else:
        await _tell_jobs(log, node)


def _kill_leftovers(node: Scheduler, older: list[int]) -> None:
    """Cancelling a coroutine does not end its subprocess, which would then overlap the next attempt.

    Children that are older than the node are spared, such as the private Redis, which others may be using.
    """
    if node.handed_on:
        kill_trees(pid for pid in children_of("self") if pid not in older)


def _tell_connection(log: RunLog, clients: list[Client], location: Location, link: str | None) -> None:
    if location.private:
        verb = "started" if location.private.started else "joined"
        log.tell(f"no Redis URL given: {verb} a private Redis, with its data in {location.private.folder}")
    for client in clients:
        where = "it" if location.private else client.url
        message = f"connected to {where}, namespace {client.namespace}"
        log.tell(message, redis=client.url, namespace=client.namespace)
    if link:
        log.tell(f"dashboard and API: {link}", url=link)


def _tell_handlers(log: RunLog, node: Scheduler) -> None:
    found = node.declarations
    names = sorted(found.handlers)
    has = (
        f"{counted(len(names), 'handler')}: {some(names, 30)}"
        if names
        else "no handlers: only webhooks and gRPC"
    )
    log.tell(f"node {node.name} has {has}", node=node.name, handlers=names)
    if node.agent:
        log.tell(f"it is the agent of host {node.agent}, and runs only that host's jobs", agent=node.agent)

    of_group = {group.name: group.handler for group in found.definitions.groups}
    orphans: dict[str, list[str]] = {}
    for job in found.definitions.jobs:
        handler = job.handler if target_of(job.canonical) else of_group.get(job.group or "")
        if handler and handler not in found.handlers:
            orphans.setdefault(handler, []).append(job.id)
    for handler, ids in orphans.items():
        fix = "their runs wait for a node that has it; add its file to the sources"
        log.tell(f'no handler "{handler}" here, for the jobs {some(ids, 3)}: {fix}', "warning")


async def _tell_jobs(log: RunLog, node: Scheduler) -> None:
    with suppress(StoreError):  # The node is up by now, and waits an outage out.
        stats, upcoming = await node.client.stats(), await node.client.upcoming(5, among=NEAREST)
        for stored in upcoming:
            fire = f"{stored.id} {relative(stored.next_fire, stats.now)} - {schedule_or_problem(stored)}"
            log.tell(f"next: {fire}", job_id=stored.id, next_fire=stored.next_fire)
        log.tell(f"ready, with {counted(stats.jobs, 'job')}; Ctrl-C stops", jobs=stats.jobs)


async def _tell_jobs_once_ready(log: RunLog, node: Scheduler) -> None:
    while not node.ready:
        await asyncio.sleep(_READY_POLL_S)
    await _tell_jobs(log, node)


def _stay_up(start: _Start, announce: Callable[[], None], hurry: Callable[[], None]) -> None:
    """Keep what `start` puts on its stack open until a signal comes.

    The first signal calls `announce`, and cancels the start if that is still under way. Later ones `hurry`.
    """

    async def main() -> None:
        stop, is_up = asyncio.Event(), False

        async def hold() -> None:
            nonlocal is_up
            async with AsyncExitStack() as stack:
                await start(stack)
                is_up = True
                gc.freeze()  # What the start made is here to stay, so the collector need not walk it.
                await stop.wait()

        def on_signal() -> None:
            if stop.is_set():
                hurry()
                return
            announce()
            stop.set()
            if not is_up:
                holding.cancel()

        holding = asyncio.create_task(hold())
        for number in STOP_SIGNALS:
            loop.add_signal_handler(number, on_signal)
        await asyncio.wait([holding])
        if not holding.cancelled():
            holding.result()
        deadline = threading.Timer(_EXIT_S, _exit_now)
        deadline.daemon = True
        deadline.start()

    try:
        with asyncio.Runner(loop_factory=uvloop.new_event_loop) as runner:
            loop = runner.get_loop()
            staying = loop.create_task(main())
            while not staying.done():
                # These stop the loop if they come from a task that a handler has made, as `gather` does.
                with suppress(SystemExit, KeyboardInterrupt):
                    loop.run_until_complete(staying)
            staying.result()
    finally:
        ignore_signals()


def _exit_now() -> None:
    flush_output()
    os._exit(0)
