"""What the Redis server is like, and what our user may do there.

Managed services often deny INFO or CONFIG, so every caller must be able to do without an answer.
"""

from contextlib import suppress
from secrets import token_hex

from keyspace_cron.errors import StoreRefused
from keyspace_cron.store.redis.errors import Denied
from keyspace_cron.store.redis.pool import Argument, PrimaryPool

EVICTION_FIX = (
    "set it to noeviction or a volatile-* policy, or accept the risk with allow_eviction (--allow-eviction)"
)
# The commands that the scripts send to a key, grouped by how many arguments must follow the key.
KEY_COMMANDS = {
    0: "EXISTS HGETALL HLEN HRANDFIELD HVALS ZCARD",
    1: "HDEL HEXISTS HGET HMGET HSCAN LINDEX LPUSH ZREM ZSCORE",
    2: "HINCRBY HSET LRANGE LSET LTRIM ZADD ZCOUNT ZRANGE ZRANGEBYLEX ZRANGEBYSCORE "
    "ZREMRANGEBYSCORE ZREVRANGE",
}


async def info(pool: PrimaryPool, section: str) -> dict[str, str]:
    """A section of INFO, which is empty if that is denied."""
    try:
        lines = (await pool.call("INFO", section)).decode(errors="replace").splitlines()
    except StoreRefused:
        return {}
    return dict(line.split(":", 1) for line in lines if ":" in line)


async def setting(pool: PrimaryPool, name: str) -> str | None:
    """A value from CONFIG GET, or None if that is denied."""
    try:
        reply = await pool.call("CONFIG", "GET", name)
    except StoreRefused:
        return None
    return str(reply[1], errors="replace") if reply else None


async def eviction_policy(pool: PrimaryPool) -> str | None:
    return (await info(pool, "memory")).get("maxmemory_policy") or await setting(pool, "maxmemory-policy")


async def eviction_risk(pool: PrimaryPool, memory: dict[str, str] | None = None) -> str | None:
    """Why this server may throw jobs away, if it may. `memory` is that section of INFO, if it is at hand."""
    memory = await info(pool, "memory") if memory is None else memory
    policy = memory.get("maxmemory_policy") or await setting(pool, "maxmemory-policy") or ""
    if (
        not policy.startswith("allkeys")
        or (memory.get("maxmemory") or await setting(pool, "maxmemory")) == "0"
    ):
        return None
    return f"Redis at {pool.url} has maxmemory-policy {policy}, so it would silently evict jobs when full"


async def ask_for_events(pool: PrimaryPool) -> None:
    """Turn expiry events on, unless someone has already chosen which events this server sends."""
    if await setting(pool, "notify-keyspace-events") == "":
        with suppress(StoreRefused):
            await pool.call("CONFIG", "SET", "notify-keyspace-events", "Ex")


async def denied_commands(pool: PrimaryPool, prefix: bytes) -> list[str]:
    """The commands that we need and may not send, found by trying each.

    They are sent to a temporary string key. Redis checks the permission before the key's type, so a command
    that is allowed fails only because of the type, and writes nothing.
    """
    key = prefix + b"probe:" + token_hex(4).encode()
    if await _is_denied(pool, "SET", key, "1", "PX", 30_000):  # It expires, in case DEL is denied.
        return ["SET"]
    attempts: list[tuple[Argument, ...]] = [
        (name, key, *["0"] * count) for count, names in KEY_COMMANDS.items() for name in names.split()
    ]
    attempts += [("ZINTER", 1, key), ("UNLINK", key), ("DEL", key)]
    return [str(command[0]) for command in attempts if await _is_denied(pool, *command)]


async def _is_denied(pool: PrimaryPool, *command: Argument) -> bool:
    try:
        await pool.call(*command)
    except Denied:
        return True
    except StoreRefused:
        if command[0] == "SET":
            raise  # Without the string, the other commands would make a key of their own.
    return False
