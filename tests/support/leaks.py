"""Finds what a test has left behind: running tasks, and keys or entries in Redis that belong to nothing.

It knows the names of the keys, but decodes no record beyond a job's incarnation. A key that it does not
know counts as a leak, so a new key needs a line in `KEYS` or `KEY_FAMILIES`.
"""

import asyncio
import re
from collections import defaultdict

JOB_STATES, RUN_STATES, NODE_STATES = "job_states", "run_states", "nodes"

# For each key, what its fields or members name. None means that they name nothing that can be removed.
KEYS = {
    **dict.fromkeys(
        ["meta", "counters", "minutes", "done", "notices", "audit", "untimed", "digested", "review_cursors"]
    ),
    **dict.fromkeys(
        [JOB_STATES, "spec", "due", "index", "declared", "expiry", "expiry_succeeded", "left_jobs"], "job"
    ),
    **dict.fromkeys(
        ["failing", "failed", "last_failure", "failing_reasons", "expectations", "backfills"], "job"
    ),
    **dict.fromkeys(["undelivered", "undelivered_until", "failing_latest"], "job"),
    **dict.fromkeys(["paused", "manual", "retired", "finished_kept"], "job"),
    **dict.fromkeys(["waiting_runs", "awaiting_runs"], "listed run"),
    "paused_owners": "gate",
    **dict.fromkeys(["details", "details_sizes", "details_succeeded", "details_others"], "run with details"),
    "reviews": "review",
    **dict.fromkeys([RUN_STATES, "calls", "cancels", "damaged_runs", "retrying", "awaiting"], "run"),
    **dict.fromkeys([NODE_STATES, "node_reports", "agents_on_duty"], "node"),
    "agents": "host",
    "manifest_leases": "manifest",
    "broken": "record",
    "definitions": "gate",
    "gates": "gate",
    "groups": "group",
    "hosts": "host",
    "queues": "queue",
    "left": "feature",
    # These outlive their subjects on purpose. A node's pause waits for its restart, and the next node
    # to look clears the others.
    **dict.fromkeys(["paused_nodes", "manifests", "reopen", "signed_out", "receipts", "receipts_until"]),
}
# For each key `<family>:<subject>`, what the subject names, and what the members name.
KEY_FAMILIES = {
    "timer": ("job", None),
    "history": ("job", None),
    "index": ("gate", "job"),
    "failing": ("gate", "job"),
    "held": ("gate", "job"),
    "parked": ("barrier", "run"),
    "left": ("feature", "job"),
    "queues": (None, "queue"),
    "features": ("node", None),
    "suspects": ("node", "run"),
    "overruled": ("manifest", None),
    "queue": ("queue", "run"),
    "running": ("node", "run"),
    "orphans": (None, "run"),
    "manifest": ("manifest", None),
    "digest": (None, None),
}
# A node that begins to listen sets this timer of no job, for 1 ms, to learn whether expiry events arrive.
PROBE = "timer:"
NOTICE_SUFFIXES = ("-failing", "-recovered", "-paused")
_KEY = re.compile(r"kcron:\{([^}]+)\}:(.*)", re.S)


async def leaked_tasks():
    """The other tasks on this loop, apart from those that end within a moment, as cancelled ones do."""
    others = asyncio.all_tasks() - {asyncio.current_task()}
    return (await asyncio.wait(others, timeout=1))[1] if others else set()


def leaked_keys(admin):
    """A sentence for each key or entry on that server that should not be there."""
    leaks, namespaces = [], defaultdict(dict)
    for key, has_ttl, entries in _read_keys(admin):
        if match := _KEY.fullmatch(key):
            namespace, name = match.groups()
            if name == PROBE and has_ttl:
                continue
            namespaces[namespace][name] = entries
            if has_ttl and not name.startswith("timer:"):
                leaks.append(f"{key} has a TTL, but is no timer")
        else:
            leaks.append(f"{key} is outside every namespace")
    for namespace, keys in namespaces.items():
        leaks += [f"kcron:{{{namespace}}}:{leak}" for leak in _leftovers(keys)]
    return sorted(leaks)


def _leftovers(keys):
    existing = _existing(keys)
    for name, entries in keys.items():
        family, _, subject = name.partition(":")
        if name in KEYS:
            subject_kind, entry_kind = None, KEYS[name]
        elif family in KEY_FAMILIES:
            subject_kind, entry_kind = KEY_FAMILIES[family]
        else:
            yield f"{name} is not a key that tests/support/leaks.py knows"
            continue
        if subject_kind and subject not in existing[subject_kind]:
            yield f"{name} belongs to no {subject_kind}"
        if entry_kind:
            for entry in entries.keys() - existing[entry_kind]:
                yield f"{name} has {entry!r}, which is no {entry_kind}"


def _existing(keys):
    """The names that exist, by kind. Something stored in two keys exists only if it is in both."""

    def entries(name):
        return set(keys.get(name, ()))

    def subjects(family):
        return {name.partition(":")[2] for name in keys if name.startswith(f"{family}:")}

    def defined(kind):
        return {name for name in entries(f"{kind}s") if f"{kind}:{name}" in keys.get("definitions", ())}

    jobs = entries(JOB_STATES) & entries("spec")
    named = {"job": jobs, "group": defined("group"), "host": defined("host")}
    gates = {f"{kind}:{name}" for kind, names in named.items() for name in names}

    # A job's state lists its runs. Only a notice, or an attempt that was under way, outlives its job.
    job_states = " ".join(keys[JOB_STATES][job] for job in jobs)
    orphans = {run for job in subjects("orphans") for run in keys[f"orphans:{job}"]}
    runs = {
        run
        for run in entries(RUN_STATES)
        if run in job_states or run in orphans or run.endswith(NOTICE_SUFFIXES)
    }
    states = (keys[JOB_STATES][job] for job in jobs if "details" in keys)
    incarnations = {int.from_bytes(state.encode("latin-1")[:8], "little") for state in states}
    return named | {
        "gate": gates | {f"node:{name}" for name in entries("paused_nodes")},
        "review": {f"{kind}:{job}" for kind in ("expect", "unserved", "backfill") for job in jobs}
        | {name for name in entries("reviews") if name.startswith(("group:", "host:", "patrol:"))},
        # A run's id starts with its job's incarnation. Other tests check which of its runs have details.
        "run with details": {
            run
            for run in entries("details") & entries("details_sizes")
            if int(run.partition("-")[0], 16) in incarnations
        },
        "run": runs,
        "listed run": {
            entry
            for entry in entries("waiting_runs") | entries("awaiting_runs")
            if entry.split("\0")[1] in runs
        },
        "record": jobs | {f"run:{run}" for run in runs},
        # Runs may stay parked at a removed gate for as long as `reopen` tells a node to release them.
        "barrier": gates | {f"limit:{group}" for group in named["group"]} | entries("reopen"),
        "queue": entries("queues") & subjects("queue"),
        "feature": entries("left") & subjects("left"),
        "node": entries(NODE_STATES),
        "manifest": entries("manifests"),
    }


def _read_keys(admin):
    """Each key, whether it has a TTL, and its fields or members as a dict."""
    keys = admin.keys()
    with admin.pipeline(transaction=False) as pipeline:
        for key in keys:
            pipeline.type(key).pttl(key)
        replies = pipeline.execute()
    for key, kind, ttl_ms in zip(keys, replies[::2], replies[1::2], strict=True):
        if ttl_ms == -2:  # It has expired since it was listed.
            continue
        entries = {}
        if kind == b"hash":
            entries = {_text(field): value.decode("latin-1") for field, value in admin.hgetall(key).items()}
        elif kind == b"zset":
            entries = dict.fromkeys(map(_text, admin.zrange(key, 0, -1)))
        yield _text(key), ttl_ms >= 0, entries


def _text(value):
    return value.decode(errors="backslashreplace")
