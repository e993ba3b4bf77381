"""An HTTP server on loopback that records what webhooks send it."""

import asyncio
import json
import time
from dataclasses import dataclass

from aiohttp import web
from multidict import CIMultiDictProxy


@dataclass
class Received:
    method: str
    path: str
    query: dict[str, str]
    target: str  # the path and query exactly as they were sent
    headers: CIMultiDictProxy[str]
    body: bytes
    time: float  # time.time() on arrival
    peer_port: int  # the same for requests that shared a connection

    def json(self):
        return json.loads(self.body)


async def accept(request):
    return web.Response(text="ok")


class Receiver:
    """`async with Receiver() as receiver:` serves `receiver.url` and fills `receiver.requests`.

    Set `receiver.respond` to an aiohttp handler (`async def respond(request) -> web.Response`) to choose
    the reply. The request is recorded first. A handler is cancelled when its client goes away.
    """

    def __init__(self, respond=accept, *, ssl_context=None):
        self.respond = respond
        self.requests: list[Received] = []
        self._ssl_context = ssl_context
        self._arrived = asyncio.Event()

    async def __aenter__(self):
        server = web.Server(self._handle, handler_cancellation=True, access_log=None)
        self._runner = web.ServerRunner(server, shutdown_timeout=0.1)
        await self._runner.setup()
        await web.TCPSite(self._runner, "127.0.0.1", 0, ssl_context=self._ssl_context, backlog=1024).start()
        self.port = self._runner.addresses[0][1]
        self.url = f"{'https' if self._ssl_context else 'http'}://127.0.0.1:{self.port}"
        return self

    async def __aexit__(self, *exc_info):
        await self._runner.cleanup()

    async def wait_for(self, count=1, timeout=30):
        """All requests so far, once there are at least `count`."""
        async with asyncio.timeout(timeout):
            while len(self.requests) < count:
                self._arrived.clear()
                await self._arrived.wait()
        return self.requests

    async def _handle(self, request):
        peer_port = request.transport.get_extra_info("peername")[1]
        self.requests.append(
            Received(
                method=request.method,
                path=request.path,
                query=dict(request.query),
                target=request.raw_path,
                headers=request.headers,
                body=await request.read(),
                time=time.time(),
                peer_port=peer_port,
            )
        )
        self._arrived.set()
        return await self.respond(request)
