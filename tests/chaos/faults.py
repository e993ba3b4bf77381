"""The faults, and the log of when and where each one struck."""

import asyncio
import signal
from contextlib import asynccontextmanager, suppress

import redis
import redis.asyncio

from keyspace_cron.errors import StoreError
from keyspace_cron.store.scripts import script
from tests.chaos.evidence import FOREVER, LEASE_MS, RELEASES, STALL_MS, Fault, now_ms
from tests.chaos.fleet import NAMESPACE, PATIENCE_S
from tests.chaos.timeline import HIDDEN_MS, LEAD_MS
from tests.support.waiting import eventually

PREFIX = f"kcron:{{{NAMESPACE}}}:"
AT_ONCE = 2
SLOW_LINK_S = 0.15  # each way: a claim then runs out before its commit arrives, and nodes race for the fire
RECENT_MS = 60_000  # An older backlog is no reason for a fire to wait.
DISTANT_LINK_S = 0.01  # each way, which excuses nothing


def _other(release):
    return RELEASES[release == RELEASES[0]]


class Faults:
    def __init__(self, random, server, seats, fragile_seat, operator_proxy):
        self.log = []
        self.fronts = []
        self.bursts = set()
        self.peak_details_bytes = 0
        self._random = random
        self._server = server
        self._server_lock = asyncio.Lock()
        self._seats = seats
        self._fragile_seat = fragile_seat
        self._operator_proxy = operator_proxy
        self._deck = [self.deploy, self.take_handler_away, self.kill]  # however short the run

    async def strike_until(self, end_ms):
        """Faults are dealt from a shuffled deck, so that even a short run meets most kinds."""
        longest_gap_s = min((end_ms - now_ms()) / 20_000, 10)

        async def strike():
            while now_ms() < end_ms:
                if not self._deck:
                    self._deck = [self.kill, self.restart, self.freeze, self.refuse, self.black_hole]
                    self._deck += [self.deafen, self.cut, self.drop_replies, self.drop_replies]
                    self._deck += [self.deploy, self.deploy, self.crash_loop, self.take_handler_away]
                    self._deck += [
                        self.flush_scripts,
                        self.delete_timers,
                        self.restart_redis,
                        self.slow_links,
                    ]
                    self._random.shuffle(self._deck)
                await self._deck.pop()()
                await asyncio.sleep(min(self._random.uniform(0, longest_gap_s), (end_ms - now_ms()) / 1000))

        await asyncio.gather(*(strike() for _ in range(AT_ONCE)))
        await self.drop_replies()  # last, so that no node's death frees a run that it leaves stranded

    async def note_stalls(self, client):
        """Log when this process, with its proxies, or Redis was held up by something that is not ours."""
        while True:
            before_ms = now_ms()
            await asyncio.sleep(0.1)
            with suppress(StoreError):
                await client.ping()
            if now_ms() - before_ms > STALL_MS:
                self.log.append(Fault("stall", None, before_ms, now_ms()))

    async def keep_noting(self, note):
        """Call it ten times a second with a connection to Redis, whether Redis is up or not."""
        async with redis.asyncio.from_url(self._server.url) as admin:
            while True:
                await asyncio.sleep(0.1)
                with suppress(redis.ConnectionError, redis.TimeoutError):
                    await note(admin)

    async def note_front(self, admin):
        """Note the time, and the earliest of the recent fires that no node has claimed."""
        first = await admin.zrangebyscore(f"{PREFIX}due", now_ms() - RECENT_MS, "+inf", 0, 1, True)
        self.fronts.append((now_ms(), first[0][1] if first else FOREVER))

    async def note_burst(self, admin):
        """Note the coming whole second, if nodes have claimed a burst ahead of it."""
        second_ms = (now_ms() + LEAD_MS) // 1000 * 1000
        score = second_ms + HIDDEN_MS + 0.5
        if await admin.zcount(f"{PREFIX}due", score, score) > 1:
            self.bursts.add(second_ms)

    async def note_details(self, admin):
        """Note the most that runs' details have counted for."""
        counted = await admin.hget(f"{PREFIX}meta", "details_bytes")
        self.peak_details_bytes = max(self.peak_details_bytes, int(counted or 0))

    async def kill(self):
        """It waits a little for a node to have commands under way, which must then go with it."""
        for _ in range(3):
            await self._mid_burst()
            if any(seat.has_commands for seat in self._seats if not seat.lock.locked()):
                break
        async with self._seat(prefer_commands=True) as seat:
            async with self._logged("kill", seat.name):
                seat.kill()
            await seat.start()

    async def restart(self):
        async with self._seat() as seat:
            await self._stop(seat)
            await seat.start()

    async def deploy(self):
        """Or a rollback, since there are only two releases."""
        async with self._seat() as seat:
            await self._stop(seat)
            seat.release = _other(seat.release)
            await seat.start()

    async def crash_loop(self):
        """The other release keeps dying soon after its start, and is then rolled back."""
        async with self._seat() as seat:
            for release in (_other(seat.release), _other(seat.release), seat.release):
                await self._mid_burst()
                async with self._logged("kill", seat.name):
                    seat.kill()
                await self._a_while()
                seat.release = release
                await seat.start()

    async def take_handler_away(self):
        """The only node with a handler is away for longer than the grace of its jobs."""
        (seat,) = (seat for seat in self._seats if seat.handlers)
        async with seat.lock:
            await self._stop(seat)
            await asyncio.sleep(self._random.uniform(4, 6))
            await seat.start()

    @asynccontextmanager
    async def fragile_node(self):
        """Runs the node that has the killer, and starts it again whenever it dies."""
        seat, is_over = self._fragile_seat, False

        async def supervise():
            while not is_over:
                seat.kill()
                await seat.start()
                while not is_over and seat.process.poll() is None:
                    await asyncio.sleep(0.05)
                seat.expect_alive()

        seat.release = self._random.choice(RELEASES)
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(supervise())
            yield
            is_over = True
        await self._stop(seat)

    async def _stop(self, seat):
        async with self._logged("restart", seat.name):
            await seat.stop()

    async def freeze(self):
        async with self._on_node("freeze") as seat:
            seat.process.send_signal(signal.SIGSTOP)
            await self._a_while()
            seat.process.send_signal(signal.SIGCONT)

    async def refuse(self):
        async with self._on_node("refuse") as seat:
            seat.proxy.refuse()
            await self._a_while()
            seat.proxy.restore()

    async def black_hole(self):
        async with self._on_node("black hole") as seat:
            seat.proxy.black_hole()
            await self._a_while()
            seat.proxy.restore()

    async def deafen(self):
        async with self._on_node("black hole for events") as seat:
            seat.proxy.black_hole(subscribers_only=True)
            await asyncio.sleep(1)
            seat.proxy.restore()

    async def cut(self):
        async with self._on_node("cut") as seat:
            seat.proxy.cut()

    async def drop_replies(self):
        async with self._on_node("dropped replies") as seat:
            other = self._random.choice(
                [
                    "runs/claim",
                    "runs/take",
                    "runs/finish",
                    "nodes/beat",
                    "runs/resync",
                    "reviews/commit",
                    "runs/report",
                ]
            )
            names = ["runs/commit", other]
            dropped = [seat.proxy.drop_next_reply(script(name).sha) for name in names]
            edit = self._random.choice(
                ["jobs/put", "jobs/delete", "jobs/pause", "jobs/backfill", "runs/retry"]
            )
            self._operator_proxy.drop_next_reply(script(edit).sha)
            self._operator_proxy.drop_next_reply(script("runs/report").sha)
            with suppress(AssertionError):  # a trap that has not sprung yet stays set
                await eventually(dropped[0].is_set, 1)

    async def slow_links(self):
        async with self._server_lock, self._logged("slow links"):
            self._delay_links(SLOW_LINK_S)
            await asyncio.sleep(2.5)
            self._delay_links(0)

    @asynccontextmanager
    async def distant_links(self):
        async with self._server_lock, self._logged("distant links"):
            self._delay_links(DISTANT_LINK_S)
            yield
            self._delay_links(0)

    def _delay_links(self, delay_s):
        for seat in (*self._seats, self._fragile_seat):
            seat.proxy.delay_s = delay_s
            seat.proxy.cut()  # only new connections take the delay

    async def flush_scripts(self):
        async with self._server_lock, self._logged("script flush"):
            await self._mid_burst()
            self._server.admin.script_flush()

    async def delete_timers(self):
        async with self._server_lock, self._logged("timers deleted"):
            if timers := self._server.admin.keys(f"{PREFIX}timer:*"):
                self._server.admin.delete(*timers)

    async def restart_redis(self):
        async with self._server_lock:
            await self._mid_burst()
            async with self._logged("redis restart"):
                self._server.kill()
                await self._a_while()
                self._server.launch()
                await eventually(self._server.admin.ping, PATIENCE_S, ignoring=redis.ConnectionError)

    @asynccontextmanager
    async def _seat(self, prefer_commands=False):
        free = [seat for seat in self._seats if not seat.lock.locked()]
        seat = self._random.choice([seat for seat in free if prefer_commands and seat.has_commands] or free)
        async with seat.lock:
            seat.expect_alive()
            yield seat

    @asynccontextmanager
    async def _on_node(self, kind):
        async with self._seat() as seat:
            await self._mid_burst()
            async with self._logged(kind, seat.name):
                yield seat

    @asynccontextmanager
    async def _logged(self, kind, node=None):
        start_ms = now_ms()
        yield
        self.log.append(Fault(kind, node, start_ms, now_ms()))

    async def _mid_burst(self):
        """Most fires fall on a whole second, so just after one is when most can go wrong."""
        await asyncio.sleep((-now_ms() % 1000 + self._random.uniform(0, 40)) / 1000)

    async def _a_while(self):
        """Clearly shorter than a lease, or else longer than one."""
        leases = self._random.uniform(*self._random.choice([(0.05, 0.25), (1.1, 1.6), (1.1, 1.6)]))
        await asyncio.sleep(leases * LEASE_MS / 1000)
