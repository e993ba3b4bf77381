"""What the Redis server is like. Managed services deny INFO or CONFIG, so nothing here relies on them."""

from contextlib import suppress

from keyspace_cron.errors import StoreRefused
from keyspace_cron.store.store import Store, text

EVICTION_FIX = (
    "set it to noeviction or a volatile-* policy, or accept the risk with allow_eviction (--allow-eviction)"
)


async def info(store: Store, section: str) -> dict[str, str]:
    """A section of INFO; empty if denied."""
    try:
        lines = text(await store.link.call("INFO", section)).splitlines()
    except StoreRefused:
        return {}
    return dict(line.split(":", 1) for line in lines if ":" in line)


async def setting(store: Store, name: str) -> str | None:
    """A value from CONFIG GET; None if denied."""
    try:
        reply = await store.link.call("CONFIG", "GET", name)
    except StoreRefused:
        return None
    return text(reply[1]) if reply else None


async def eviction_risk(store: Store) -> str | None:
    """Why this server may throw jobs away, if it may."""
    memory = await info(store, "memory")
    policy = memory.get("maxmemory_policy") or await setting(store, "maxmemory-policy") or ""
    if policy.startswith("allkeys") and (memory.get("maxmemory") or await setting(store, "maxmemory")) != "0":
        return (
            f"Redis at {store.url} has maxmemory-policy {policy}, so it would silently evict jobs when full"
        )
    return None


async def check_eviction(store: Store) -> None:
    if risk := await eviction_risk(store):
        raise StoreRefused(f"{risk}. {EVICTION_FIX.capitalize()}")


async def ask_for_events(store: Store) -> None:
    """Turn expiry events on, unless someone has already chosen which events this server sends."""
    if await setting(store, "notify-keyspace-events") == "":
        with suppress(StoreRefused):
            await store.link.call("CONFIG", "SET", "notify-keyspace-events", "Ex")
