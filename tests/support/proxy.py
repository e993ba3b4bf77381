"""A TCP proxy on loopback that fails on request. It has its own thread, so any kind of test can use it."""

import asyncio
import threading
from collections import deque

from tests.support.servers import HOST, free_port

OVERLAP_BYTES = 1024  # of the previous read, searched again because a match may span two reads


class FaultProxy:
    """For the length of a `with` block, forwards `port` to `target_port`, `delay_s` later each way.

    Each fault is in force by the time its method returns.
    """

    def __init__(self, target_port, delay_s=0.0):
        self.target_port = target_port
        self.delay_s = delay_s
        self.port = free_port()
        self.url = f"redis://{HOST}:{self.port}/0"
        self._links = set()
        self._listener = None
        self._swallows = lambda link: False
        self._traps = []

    def __enter__(self):
        self._loop = asyncio.new_event_loop()
        self._thread = threading.Thread(target=self._loop.run_forever, name="fault-proxy", daemon=True)
        self._thread.start()
        self.restore()
        return self

    def __exit__(self, *_):
        self.refuse()
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()
        self._loop.close()

    @property
    def connections(self):
        """How many clients are connected."""
        return len(self._links)

    def cut(self):
        """Close every open connection. New ones still work."""
        self._run(self._cut())

    def refuse(self):
        """Close every open connection, and refuse new ones until `restore`."""
        self._run(self._refuse())

    def black_hole(self, subscribers_only=False):
        """Until `restore`, lose what is sent without closing anything, on all connections or on subscribers.

        A connection that lost bytes stays silent for good, as it does when a firewall has forgotten it.
        """
        self._swallows = lambda link: link.subscribed or not subscribers_only

    def drop_next_reply(self, containing=b""):
        """Forward the next request that holds these bytes, then close in place of its reply.

        Returns a `threading.Event` that is set once the reply has been dropped.
        """
        dropped = threading.Event()
        self._traps.append((containing, dropped))
        return dropped

    def restore(self):
        """End `refuse` and `black_hole`."""
        self._swallows = lambda link: False
        self._run(self._listen())

    def _run(self, coroutine):
        asyncio.run_coroutine_threadsafe(coroutine, self._loop).result(20)

    async def _listen(self):
        self._listener = self._listener or await asyncio.start_server(self._serve, HOST, self.port)

    async def _refuse(self):
        listener, self._listener = self._listener, None
        if listener:
            listener.close()
        await self._cut()

    async def _cut(self):
        for link in self._links:
            link.close()
        await asyncio.gather(*(link.task for link in self._links))

    async def _serve(self, from_client, to_client):
        link = _Link(to_client, self.delay_s)
        self._links.add(link)
        try:
            from_server, to_server = await asyncio.open_connection(HOST, self.target_port)
            link.to_server = _Lane(to_server, self.delay_s)
            if link.closed or not self._listener:  # a fault came while we were connecting
                link.close()
            await asyncio.gather(self._requests(link, from_client), self._replies(link, from_server))
        except OSError:
            link.close()
        finally:
            self._links.discard(link)

    async def _requests(self, link, reader):
        seen = b""
        while data := await _read(reader):
            seen = seen[-OVERLAP_BYTES:] + data
            link.subscribed = link.subscribed or any(
                f"\n{command}\r".encode() in seen.upper() for command in ("SUBSCRIBE", "PSUBSCRIBE")
            )
            if self._loses(link):
                continue
            for trap in self._traps:
                needle, dropped = trap
                # Only a match that ends in the new bytes belongs to this request.
                if not link.dropped and needle in seen[-(len(data) + max(len(needle) - 1, 0)) :]:
                    self._traps.remove(trap)
                    link.dropped = dropped
                    break
            link.to_server.send(data)
        link.to_server.finish()
        link.to_client.writer.close()

    async def _replies(self, link, reader):
        while data := await _read(reader):
            if link.dropped:
                link.dropped.set()
                link.close()
            elif not self._loses(link):
                link.to_client.send(data)
        if not self._loses(link):
            link.to_client.finish()

    def _loses(self, link):
        link.silent = link.silent or self._swallows(link)
        return link.silent


class _Link:
    """One client's connection, and ours to the server for it."""

    def __init__(self, to_client, delay_s):
        self.task = asyncio.current_task()
        self.to_client = _Lane(to_client, delay_s)
        self.to_server = None
        self.subscribed = self.silent = self.closed = False
        self.dropped = None

    def close(self):
        self.closed = True
        for lane in filter(None, (self.to_client, self.to_server)):
            lane.writer.transport.abort()


class _Lane:
    """One direction of a link. The delay adds latency and keeps the order, without limiting throughput."""

    def __init__(self, writer, delay_s):
        self.writer = writer
        self._delay_s = delay_s
        self._waiting = deque()

    def send(self, data):
        self._waiting.append(data)
        if self._delay_s:
            asyncio.get_running_loop().call_later(self._delay_s, self._deliver)
        else:
            self._deliver()

    def finish(self):
        self.send(None)

    def _deliver(self):
        data = self._waiting.popleft()
        if data is None:
            self.writer.close()
        elif not self.writer.is_closing():
            self.writer.write(data)


async def _read(reader):
    try:
        return await reader.read(1 << 16)
    except OSError:
        return b""
