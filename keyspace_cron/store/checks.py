"""Finds out what a Redis user may do, by trying it."""

from contextlib import suppress
from secrets import token_hex

from keyspace_cron.errors import StoreRefused
from keyspace_cron.store import channels
from keyspace_cron.store.failures import Denied
from keyspace_cron.store.link import Argument
from keyspace_cron.store.records import NEVER
from keyspace_cron.store.store import Store

# Each command on a key that the scripts send, by how many arguments it needs after the key.
KEY_COMMANDS = {
    0: "EXISTS HGETALL HLEN HRANDFIELD HVALS ZCARD",
    1: "HDEL HEXISTS HGET HMGET HSCAN LINDEX LPUSH ZREM ZSCORE",
    2: "HINCRBY HSET LRANGE LSET LTRIM ZADD ZCOUNT ZRANGE ZRANGEBYLEX ZRANGEBYSCORE "
    "ZREMRANGEBYSCORE ZREVRANGE",
}


async def denied_commands(store: Store) -> list[str]:
    """The commands that we need and may not send.

    They are aimed at a scratch string. Redis checks the permission before the type, so an allowed command
    is merely turned away for that, and writes nothing.
    """
    key = store.prefix + b"probe:" + token_hex(4).encode()
    if await _is_denied(store, "SET", key, "1", "PX", 30_000):  # it expires, should DEL be denied
        return ["SET"]
    attempts: list[tuple[Argument, ...]] = [
        (name, key, *["0"] * count) for count, names in KEY_COMMANDS.items() for name in names.split()
    ]
    attempts += [("ZINTER", 1, key), ("UNLINK", key), ("DEL", key)]
    return [str(command[0]) for command in attempts if await _is_denied(store, *command)]


async def may_share_news(store: Store) -> bool:
    """Whether we may use the channel on which nodes hear of new work."""
    channel = channels.news_channel(store)
    with suppress(StoreRefused):
        async with channels.subscribe(store, channel):
            await store.link.call("PUBLISH", channel, f"0 {NEVER} {NEVER} ")  # news of nothing
            return True
    return False


async def _is_denied(store: Store, *command: Argument) -> bool:
    try:
        await store.link.call(*command)
    except Denied:
        return True
    except StoreRefused:
        if command[0] == "SET":
            raise  # without the string, the other commands would make a key of their own
    return False
