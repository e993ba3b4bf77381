"""Which of a job's due fires runs.

Usually one fire is due, and it runs. After an outage there may be thousands, and each must be accounted
for: at most one runs now, those before it are passed over, and those after it come due again at once.

- Fires found within `grace` are ordinary. They run in turn, unless the job never overlaps itself:
  then all but the latest would only be skipped, so the latest runs.
- Once the first is later than `grace`, the policy decides. `once` runs the latest. `skip` passes over
  every late one. `all` runs the last 1,000, each waiting for the one before to end.
"""

from functools import lru_cache
from typing import NamedTuple

from keyspace_cron.timing.schedule import Schedule

MAX_CATCH_UP = 1000


class Choice(NamedTuple):
    fire_ms: int  # the last fire dealt with
    runs: bool  # whether that one runs
    not_run: int = 0  # how many do not, counted from the first that was due
    last_not_run_ms: int = 0
    late: bool = False  # whether the first was over `grace` late
    in_turn: bool = False  # whether the run must wait for the job's active runs to end


@lru_cache(maxsize=16)  # After an outage, many jobs of a batch ask the same question.
def choose(
    schedule: Schedule,
    fire_ms: int,
    now_ms: int,
    shift_ms: int,
    *,
    misfire: str,
    grace_ms: int,
    overlaps: bool,
) -> Choice:
    """Decide for a job whose first unhandled fire, `fire_ms`, is due."""
    late = now_ms - fire_ms > grace_ms
    if late and misfire == "skip":
        count, (last_ms,) = schedule.due(fire_ms, now_ms - grace_ms - 1, shift_ms, 1)
        return Choice(last_ms, False, count, last_ms, late)
    count, _ = schedule.due(fire_ms, now_ms, shift_ms, 0)
    keep = MAX_CATCH_UP if misfire == "all" else count if overlaps and not late else 1
    in_turn = misfire == "all" and (late or (count > 1 and not overlaps))
    if count <= keep:
        return Choice(fire_ms, True, late=late, in_turn=in_turn)
    _, fires = schedule.due(fire_ms, now_ms, shift_ms, keep + 1, 2)
    return Choice(fires[1], True, count - keep, fires[0], late, in_turn)
