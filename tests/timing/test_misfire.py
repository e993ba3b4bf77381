"""`choose`, applied until nothing is due, against a plain list of the fires."""

from hypothesis import given, settings
from hypothesis import strategies as st

from keyspace_cron.timing.misfire import MAX_CATCH_UP, choose
from keyspace_cron.timing.schedule import Schedule

STORED_MS = 1_792_886_400_000  # 2026-10-25T00:00Z, an hour before Berlin's clocks go back
SCHEDULES = [
    {"every": "1s"},
    {"every": "7m", "jitter": "1m"},
    {"every": "10s", "end": "2026-10-25T00:05:00Z"},
    {"cron": "*/2 * * * * *", "jitter": "5s"},
    {"cron": "*/15 2 * * *", "timezone": "Europe/Berlin"},
    {"at": "2026-10-25T00:00:30Z"},
]


def settle(schedule, shift_ms, fires, now_ms, **policy):
    """The choices that deal with all the fires, each checked to start where the last one stopped."""
    choices, left = [], fires
    while left:
        choice = choose(schedule, left[0], now_ms, shift_ms, **policy)
        dealt = choice.not_run + choice.runs
        assert dealt > 0
        assert choice.fire_ms == left[dealt - 1]
        assert not choice.not_run or choice.last_not_run_ms == left[choice.not_run - 1]
        assert choice.late == (now_ms - left[0] > policy["grace_ms"])
        choices.append(choice)
        left = left[dealt:]
    return choices


@settings(derandomize=True, deadline=None, max_examples=150)
@given(
    fields=st.sampled_from(SCHEDULES),
    late_ms=st.integers(0, 5000) | st.integers(0, 2500).map(lambda seconds: seconds * 1000),
    grace_ms=st.sampled_from([0, 1000, 60_000]),
    misfire=st.sampled_from(["once", "all", "skip"]),
    overlaps=st.booleans(),
)
def test_every_due_fire_is_dealt_with_once_as_the_policy_says(fields, late_ms, grace_ms, misfire, overlaps):
    schedule = Schedule(fields)
    shift_ms = schedule.shift_ms("job")
    fires = [schedule.first(STORED_MS, shift_ms)]
    now_ms = fires[0] + late_ms
    while (fire_ms := schedule.after(fires[-1], shift_ms)) is not None and fire_ms <= now_ms:
        fires.append(fire_ms)

    choices = settle(schedule, shift_ms, fires, now_ms, misfire=misfire, grace_ms=grace_ms, overlaps=overlaps)

    timely = [fire_ms for fire_ms in fires if now_ms - fire_ms <= grace_ms]
    if misfire == "all":
        expected = fires[-MAX_CATCH_UP:]
        assert all(choice.in_turn for choice in choices if choice.late)
    elif misfire == "once" and timely != fires:
        expected = fires[-1:]
    else:
        expected = timely if overlaps else timely[-1:]
    assert [choice.fire_ms for choice in choices if choice.runs] == expected


def test_a_fire_exactly_at_its_grace_is_not_late():
    hourly, policy = Schedule({"every": "1h"}), {"misfire": "skip", "grace_ms": 1000, "overlaps": False}
    assert choose(hourly, STORED_MS, STORED_MS + 1000, 0, **policy).runs
    assert not choose(hourly, STORED_MS, STORED_MS + 1001, 0, **policy).runs


def test_catching_up_passes_over_all_but_the_last_thousand():
    now_ms = STORED_MS + 9999 * 1000
    choice = choose(Schedule({"every": "1s"}), STORED_MS, now_ms, 0, misfire="all", grace_ms=0, overlaps=True)
    assert (choice.not_run, choice.fire_ms, choice.in_turn) == (9000, now_ms - 999 * 1000, True)
