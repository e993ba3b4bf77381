"""Judges what jobs share: a node's attention, a group's limits, the indexes and Redis's memory.

Each function yields (kind of violation, detail).
"""

from bisect import bisect_left

from tests.chaos.evidence import BYSTANDER_MS, FAILURES, FOREVER, MAX_DETAILS

# The goal is 50 ms, which the benchmarks measure. This leaves room for a busy machine and for a lost claim.
BYSTANDER_LIMIT_MS = 1500
RATE_WINDOW_MS, RATE_TOLERANCE = 3000, 0.1
LAG_MS = 120  # If the bystander is later than this, the machine was too busy to keep any rate.
FIXED_BYTES = MAX_DETAILS + 1_000_000  # The rest is for the keys that no job owns, above all a full audit.
# Outside the keys. On Redis 8, the scripts' text takes 1.6 MB and the statistics of commands about 1 MB.
# Lua's heap holds 4.3 MB of compiled scripts, and garbage may double that before it is collected.
OVERHEAD_BYTES = 12_000_000
DETAILS_KEYS_BYTES = 8000  # for their four keys, whose tables Redis is slow to shrink
JOB_BYTES, ROW_BYTES, FAILED_ROW_BYTES, FAILED_JOB_BYTES = 1000, 60, 200, 2600


class Bystander:
    """A job that fires ten times a second, with a handler of its own that every node has."""

    def __init__(self, first_ms, last_ms, starts):
        """`starts` maps each fire that ran to its start. Any other is late until a later one begins."""
        self.late_ms, start_ms = {}, FOREVER
        # If one of the very last runs dies with its node, no later one shows that the job was not held up.
        self._judged_until_ms = last_ms - 5 * BYSTANDER_MS
        for fire_ms in reversed(range(first_ms, last_ms + 1, BYSTANDER_MS)):
            start_ms = min(start_ms, starts.get(fire_ms, FOREVER))
            self.late_ms[fire_ms] = start_ms - fire_ms

    def unexcused(self, timeline):
        """The lateness of each fire, in order, that some process was well placed to start."""
        return {
            fire_ms: late_ms
            for fire_ms, late_ms in sorted(self.late_ms.items())
            if fire_ms <= self._judged_until_ms
            and timeline.well_process(fire_ms - BYSTANDER_MS, fire_ms + min(late_ms, BYSTANDER_LIMIT_MS))
        }

    def lagging_share(self, from_ms, until_ms):
        fires = range(from_ms - from_ms % BYSTANDER_MS, until_ms, BYSTANDER_MS)
        return sum(self.late_ms.get(fire_ms, FOREVER) > LAG_MS for fire_ms in fires) / len(fires)


def check_punctuality(bystander, timeline):
    reported_until_ms = 0
    for fire_ms, late_ms in bystander.unexcused(timeline).items():
        if late_ms > BYSTANDER_LIMIT_MS and fire_ms > reported_until_ms:
            reported_until_ms = fire_ms + late_ms
            yield "bystander held up", f"its fire at {fire_ms} waited {late_ms} ms, though a node was well"


def excesses(holds, limit):
    """Each (instant, count) at which one of these (from, until) began, and made more than the limit."""
    steps = [step for start, end in holds if start < end for step in ((start, 1), (end, -1))]
    running = 0
    for at_ms, step in sorted(steps):
        running += step
        if step > 0 and running > limit:
            yield at_ms, running


def check_concurrency(group, limit, holds):
    for at_ms, running in excesses(holds, limit):
        yield "group over its limit", f"{group} had {running} runs under way at {at_ms}"


def check_census(census):
    runs, indexes = census.runs, census.indexes
    for name, counts in census.groups.items():
        statuses = [run.status for run in runs if run.group == name]
        expected = (len(statuses) - statuses.count("waiting"), statuses.count("waiting"))
        if counts != expected:
            yield "group miscounted", f"{name} has {counts} running and waiting, not {expected}"
    wanted = {
        "run_states": {run.run_id for run in runs},
        "awaiting": {run.run_id for run in runs if run.status == "awaiting"},
        "awaiting_runs": {f"{run.job_id}\0{run.run_id}" for run in runs if run.status == "awaiting"},
        "waiting_runs": {f"{run.job_id}\0{run.run_id}" for run in runs if run.status == "waiting"},
        # An earlier attempt may have been lost instead of failing, so such a run may or may not be listed.
        "retrying": {
            run.run_id
            for run in runs
            if run.has_retry_time or (run.attempt > 1 and run.run_id in indexes["retrying"])
        },
    }
    for name, members in wanted.items():
        if wrong := members ^ indexes[name]:
            yield "index out of step", f"{name} and the active runs disagree on {sorted(wrong)[:5]}"


def check_rate(group, per_s, attempts, timeline, bystander):
    """The tolerance grows by the share of a window in which the bystander found the machine too busy."""
    starts = sorted(one.start_ms for one in attempts)
    # A process in trouble starts late, and all at once, what it was given at the right pace.
    timely = sorted(
        one.start_ms for one in attempts if timeline.is_well(one.node, one.start_ms, one.start_ms)
    )
    expected = per_s * RATE_WINDOW_MS / 1000
    for from_ms in sorted({start_ms - start_ms % 1000 for start_ms in starts}):
        until_ms = from_ms + RATE_WINDOW_MS
        slack = expected * (RATE_TOLERANCE + bystander.lagging_share(from_ms - 1000, until_ms))
        began, began_timely = (
            bisect_left(each, until_ms) - bisect_left(each, from_ms) for each in (starts, timely)
        )
        detail = f"{group} began {began} runs, not {expected:g}, from {from_ms} to {until_ms}"
        if began_timely > expected + slack:
            yield "group over its rate", detail
        elif began < expected - slack and timeline.well_process(from_ms - 1000, until_ms):
            # A few runs may wait for a lost node's lease instead, so it takes a second's worth to be sure.
            waited = (
                one.number == 1 and one.fire_ms < from_ms and until_ms < one.start_ms for one in attempts
            )
            if sum(waited) >= per_s:
                yield "group under its rate", detail


def check_details(details, peak_bytes, run_ids):
    """`run_ids` has every run that is active, has a row, or is its job's last failure."""
    stored, counted = sorted(details.lengths), details.counted_bytes
    if (most := max(peak_bytes, counted)) > MAX_DETAILS:
        yield "details over budget", f"they took {most:,} bytes, not {MAX_DETAILS:,}"
    if not stored == sorted(details.sizes) == sorted(details.evictable):
        counts = f"{len(stored)} are stored, {len(details.sizes)} counted, {len(details.evictable)} evictable"
        yield "details miscounted", counts
    elif counted != sum(details.sizes.values()):
        yield "details miscounted", f"the count is {counted:,}, and their sum {sum(details.sizes.values()):,}"
    elif short := [run_id for run_id in stored if details.sizes[run_id] < details.lengths[run_id]]:
        yield "details miscounted", f"those of {short[0]} are longer than they count for"
    elif details.used_bytes > counted + DETAILS_KEYS_BYTES:
        yield "details miscounted", f"the count is {counted:,}, and Redis uses {details.used_bytes:,}"
    for run_id in sorted(details.lengths.keys() - run_ids):
        yield "details without a row", f"run {run_id}"


def memory_budget(trace):
    """The bytes of Redis that a job may take. Only its last failure is kept in full."""
    failures = sum(row.status in FAILURES for row in trace.rows)
    for_failures = failures * FAILED_ROW_BYTES + bool(failures) * FAILED_JOB_BYTES
    return JOB_BYTES + len(trace.rows) * ROW_BYTES + for_failures


def check_memory(keys_bytes, overhead_bytes, jobs_budget):
    if keys_bytes > FIXED_BYTES + jobs_budget:
        yield "memory over budget", f"the keys take {keys_bytes:,} bytes, not {FIXED_BYTES + jobs_budget:,}"
    if overhead_bytes > OVERHEAD_BYTES:
        yield "memory over budget", f"all else takes {overhead_bytes:,} bytes, not {OVERHEAD_BYTES:,}"
