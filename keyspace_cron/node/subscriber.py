"""Listens for expiry events, and for news from other clients. It only ever sets flags."""

import asyncio
import logging
import time
from collections.abc import Callable
from contextlib import suppress

from keyspace_cron.errors import StoreError, StoreRefused
from keyspace_cron.node.service import RETRY_S
from keyspace_cron.node.sweeper import Sweeper
from keyspace_cron.store import channels
from keyspace_cron.store.channels import News, Subscription
from keyspace_cron.store.server import ask_for_events
from keyspace_cron.store.store import Store

log = logging.getLogger("keyspace_cron")

# The channel carries every expiry in the database. Past this rate, reading it costs more than it gives.
FLOOD_EVENTS, FLOOD_S = 400, 0.2
MAX_AWAY_S = 30
DENIED_RETRY_S = 30
PROBE_S = 1


class Subscriber:
    def __init__(self, store: Store, sweeper: Sweeper, on_news: Callable[[News], None]) -> None:
        self.resubscribes = 0
        self.settled = asyncio.Event()  # set once the first try has shown whether events come
        self._store = store
        self._sweeper = sweeper
        self._on_news = on_news
        self._away_s = 0.5
        self._said_off = False

    async def follow_events(self) -> None:
        try:
            await ask_for_events(self._store)
            async with channels.subscribe(self._store, channels.expiry_channel(self._store)) as subscription:
                self._sweeper.events = "off"  # until one arrives
                self._sweeper.wake("sweep")
                probe = asyncio.create_task(self._probe())
                try:
                    await self._read_until_flooded(subscription)
                finally:
                    probe.cancel()
            self._sweeper.events, pause_s = "flooded", self._away_s
        except StoreRefused as error:
            self._sweeper.events, pause_s = "off", DENIED_RETRY_S
            self._say_off(str(error))
        except StoreError as error:
            if self._sweeper.events != "disconnected":
                self.resubscribes += 1
                log.info("subscribing to expiry events again: %s", error)
            self._sweeper.events, pause_s = "disconnected", RETRY_S
        self.settled.set()
        await asyncio.sleep(pause_s)

    async def follow_news(self) -> None:
        try:
            async with channels.subscribe(self._store, channels.news_channel(self._store)) as subscription:
                self._sweeper.hears_news = True
                self._on_news(News(True, 0, 0, b""))  # whatever was missed
                while True:
                    message = await subscription.message()
                    with suppress(ValueError):
                        self._on_news(News.parse(message))
        except StoreError as error:
            self._sweeper.hears_news = False
            await asyncio.sleep(DENIED_RETRY_S if isinstance(error, StoreRefused) else RETRY_S)

    async def _read_until_flooded(self, subscription: Subscription) -> None:
        ours = channels.timer_key(self._store)
        subscribed_s = counted_from_s = time.monotonic()
        while True:
            for _ in range(FLOOD_EVENTS):
                if (await subscription.message()).startswith(ours):
                    self._sweeper.heard_event()
                    self.settled.set()
            now_s = time.monotonic()
            if now_s - counted_from_s < FLOOD_S:
                self._away_s = min(self._away_s * 2, MAX_AWAY_S) if now_s - subscribed_s < 1 else 1
                return
            counted_from_s = now_s

    async def _probe(self) -> None:
        with suppress(StoreError):
            await channels.expire_probe(self._store)
            await asyncio.sleep(0.02)
            self.settled.set()
            await asyncio.sleep(PROBE_S)
            if self._sweeper.events == "off":
                self._say_off("notify-keyspace-events lacks Ex")

    def _say_off(self, cause: str) -> None:
        if not self._said_off:
            self._said_off = True
            log.info("Redis sends no expiry events (%s); jobs run just as punctually by the sweep", cause)
