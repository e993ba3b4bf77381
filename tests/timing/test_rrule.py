"""Recurrence rules: RFC 5545's examples, dateutil as a second opinion, and what people paste."""

import random
import subprocess
import sys
from datetime import UTC, datetime, timedelta
from itertools import islice

import pytest
from dateutil.rrule import rrulestr

from keyspace_cron import InvalidInput, Job
from keyspace_cron.timing.instants import to_ms
from keyspace_cron.timing.rrule import WEEKDAY_CODES, search
from keyspace_cron.timing.schedule import Schedule

LONG_AGO = datetime(1980, 1, 1, tzinfo=UTC)
JANUARIES = " ".join(f"{year}01{day:02}" for year in (1998, 1999, 2000) for day in range(1, 32))


def days(first, last, step=1):
    day, found = datetime.fromisoformat(first), []
    while day <= datetime.fromisoformat(last):
        found.append(f"{day:%Y%m%d}")
        day += timedelta(step)
    return " ".join(found)


# Section 3.8.5.3: the start, the rule and the dates. A short date has the year of the one before it.
RFC_EXAMPLES = [
    ("19970902", "DAILY;COUNT=10", days("19970902", "19970911")),
    ("19970902", "DAILY;UNTIL=19971224T000000Z", days("19970902", "19971223")),
    ("19970902", "DAILY;INTERVAL=2", days("19970902", "19971203", 2) + " ..."),
    ("19970902", "DAILY;INTERVAL=10;COUNT=5", "0902 0912 0922 1002 1012"),
    ("19980101", "YEARLY;UNTIL=20000131T140000Z;BYMONTH=1;BYDAY=SU,MO,TU,WE,TH,FR,SA", JANUARIES),
    ("19980101", "DAILY;UNTIL=20000131T140000Z;BYMONTH=1", JANUARIES),
    ("19970902", "WEEKLY;COUNT=10", "0902 0909 0916 0923 0930 1007 1014 1021 1028 1104"),
    ("19970902", "WEEKLY;UNTIL=19971224T000000Z", days("19970902", "19971223", 7)),
    ("19970902", "WEEKLY;INTERVAL=2;WKST=SU", days("19970902", "19980217", 14) + " ..."),
    ("19970902", "WEEKLY;UNTIL=19971007T000000Z;WKST=SU;BYDAY=TU,TH",
     "0902 0904 0909 0911 0916 0918 0923 0925 0930 1002"),
    ("19970902", "WEEKLY;COUNT=10;WKST=SU;BYDAY=TU,TH", "0902 0904 0909 0911 0916 0918 0923 0925 0930 1002"),
    ("19970901", "WEEKLY;INTERVAL=2;UNTIL=19971224T000000Z;WKST=SU;BYDAY=MO,WE,FR",
     "0901 0903 0905 0915 0917 0919 0929 1001 1003 1013 1015 1017 1027 1029 1031 "
     "1110 1112 1114 1124 1126 1128 1208 1210 1212 1222"),
    ("19970902", "WEEKLY;INTERVAL=2;COUNT=8;WKST=SU;BYDAY=TU,TH", "0902 0904 0916 0918 0930 1002 1014 1016"),
    ("19970905", "MONTHLY;COUNT=10;BYDAY=1FR", "0905 1003 1107 1205 19980102 0206 0306 0403 0501 0605"),
    ("19970905", "MONTHLY;UNTIL=19971224T000000Z;BYDAY=1FR", "0905 1003 1107 1205"),
    ("19970907", "MONTHLY;INTERVAL=2;COUNT=10;BYDAY=1SU,-1SU",
     "0907 0928 1102 1130 19980104 0125 0301 0329 0503 0531"),
    ("19970922", "MONTHLY;COUNT=6;BYDAY=-2MO", "0922 1020 1117 1222 19980119 0216"),
    ("19970928", "MONTHLY;BYMONTHDAY=-3", "0928 1029 1128 1229 19980129 0226 ..."),
    ("19970902", "MONTHLY;COUNT=10;BYMONTHDAY=2,15", "0902 0915 1002 1015 1102 1115 1202 1215 19980102 0115"),
    ("19970930", "MONTHLY;COUNT=10;BYMONTHDAY=1,-1", "0930 1001 1031 1101 1130 1201 1231 19980101 0131 0201"),
    ("19970910", "MONTHLY;INTERVAL=18;COUNT=10;BYMONTHDAY=10,11,12,13,14,15",
     "0910 0911 0912 0913 0914 0915 19990310 0311 0312 0313"),
    ("19970902", "MONTHLY;INTERVAL=2;BYDAY=TU",
     "0902 0909 0916 0923 0930 1104 1111 1118 1125 19980106 0113 0120 0127 0303 0310 0317 0324 0331 ..."),
    ("19970610", "YEARLY;COUNT=10;BYMONTH=6,7",
     "0610 0710 19980610 0710 19990610 0710 20000610 0710 20010610 0710"),
    ("19970310", "YEARLY;INTERVAL=2;COUNT=10;BYMONTH=1,2,3",
     "0310 19990110 0210 0310 20010110 0210 0310 20030110 0210 0310"),
    ("19970101", "YEARLY;INTERVAL=3;COUNT=10;BYYEARDAY=1,100,200",
     "0101 0410 0719 20000101 0409 0718 20030101 0410 0719 20060101"),
    ("19970519", "YEARLY;BYDAY=20MO", "0519 19980518 19990517 ..."),
    ("19970512", "YEARLY;BYWEEKNO=20;BYDAY=MO", "0512 19980511 19990517 ..."),
    ("19970313", "YEARLY;BYMONTH=3;BYDAY=TH", "0313 0320 0327 19980305 0312 0319 0326 19990304 ..."),
    ("19970605", "YEARLY;BYDAY=TH;BYMONTH=6,7,8", days("19970605", "19970828", 7) + " 19980604 0611 ..."),
    ("19970902", "MONTHLY;BYDAY=FR;BYMONTHDAY=13\nEXDATE;TZID=America/New_York:19970902T090000",
     "19980213 0313 1113 19990813 20001013 ..."),
    ("19970913", "MONTHLY;BYDAY=SA;BYMONTHDAY=7,8,9,10,11,12,13",
     "0913 1011 1108 1213 19980110 0207 0307 0411 0509 0613 ..."),
    ("19961105", "YEARLY;INTERVAL=4;BYMONTH=11;BYDAY=TU;BYMONTHDAY=2,3,4,5,6,7,8",
     "1105 20001107 20041102 ..."),
    ("19970904", "MONTHLY;COUNT=3;BYDAY=TU,WE,TH;BYSETPOS=3", "0904 1007 1106"),
    ("19970929", "MONTHLY;BYDAY=MO,TU,WE,TH,FR;BYSETPOS=-2", "0929 1030 1127 1230 19980129 0226 0330 ..."),
    ("19970805", "WEEKLY;INTERVAL=2;COUNT=4;BYDAY=TU,SU;WKST=MO", "0805 0810 0819 0824"),
    ("19970805", "WEEKLY;INTERVAL=2;COUNT=4;BYDAY=TU,SU;WKST=SU", "0805 0817 0819 0831"),
    ("20070115", "MONTHLY;BYMONTHDAY=15,30;COUNT=5", "0115 0130 0215 0315 0330"),
]  # fmt: skip


def job(rrule, **fields):
    return Job(id="job", rrule=rrule, handler="work", **fields)


def fires(rrule, count, form="%m-%d %H:%M", **fields):
    return [format(fire, form) for fire in job(rrule, **fields).upcoming(LONG_AGO, count)]


@pytest.mark.parametrize(("start", "rule", "dates"), RFC_EXAMPLES, ids=[one[1] for one in RFC_EXAMPLES])
def test_the_examples_of_the_rfc(start, rule, dates):
    expected, year = [], start[:4]
    for date in dates.removesuffix(" ...").split():
        year = date[:-4] or year
        expected.append(f"{year}{date[-4:]} 09:00")
    count = len(expected) + (not dates.endswith("..."))
    text = f"DTSTART;TZID=America/New_York:{start}T090000\nRRULE:FREQ={rule}"
    assert fires(text, count, "%Y%m%d %H:%M") == expected


def test_the_example_of_the_rfc_with_many_times_a_day():
    text = "DTSTART:19970902T090000\nRRULE:FREQ=DAILY;BYHOUR=9,10,11,12,13,14,15,16;BYMINUTE=0,20,40"
    day = [f"09-02 {hour:02}:{minute:02}" for hour in range(9, 17) for minute in (0, 20, 40)]
    assert fires(text, 25) == [*day, "09-03 09:00"]


def random_rule(rng):
    """A rule that fires often enough for dateutil, which searches to the year 9999, to be quick."""

    def some(values):
        return ",".join(map(str, rng.sample(list(values), rng.randint(1, 3))))

    start = datetime.fromisoformat("1990-01-01") + timedelta(seconds=rng.randrange(40 * 365 * 86_400))
    frequency, week_start = rng.choice(["DAILY", "WEEKLY", "MONTHLY", "YEARLY"]), rng.randrange(7)
    choices = ["", f"BYDAY={some(WEEKDAY_CODES)}"]
    if frequency != "WEEKLY":
        choices.append(f"BYMONTHDAY={some([1, 2, 15, 28, -1, -3])}")
    if frequency in ("MONTHLY", "YEARLY"):
        choices += [f"BYDAY={some(['1MO', '-1FR', '+2TU', '4SU', '-2SA'])}", "BYDAY=FR,MO;BYMONTHDAY=13,31"]
    parts = [
        f"FREQ={frequency}",
        f"INTERVAL={rng.choice([1, 1, 5, 11])}",
        f"WKST={WEEKDAY_CODES[week_start]}",
    ]
    if frequency == "YEARLY" and rng.random() < 0.4:
        weeks = f"BYWEEKNO={some([1, 2, 52, 53, -1])};BYDAY={some(WEEKDAY_CODES)}"
        parts.append(rng.choice([weeks, f"BYYEARDAY={some([1, 60, 366, -1, -366])}"]))
    else:
        parts += [rng.choice(choices), rng.choice(["", f"BYMONTH=1,{some(range(2, 13))}"])]
    parts += [rng.choice(["", f"{name}={some(range(24))}"]) for name in ("BYHOUR", "BYMINUTE", "BYSECOND")]
    parts.append(rng.choice(["", "", "COUNT=17", f"UNTIL={start.year + 60}0101T000000"]))
    if rng.random() < 0.3:
        parts.append(f"BYSETPOS={rng.choice([1, -1])},{some([2, -2, 3, 7])}")
        if (
            frequency == "WEEKLY"
        ):  # dateutil counts the first week's positions from the start, unlike the RFC.
            start -= timedelta((start.weekday() - week_start) % 7)
    return f"DTSTART:{start:%Y%m%dT%H%M%S}\nRRULE:{';'.join(filter(None, parts))}"


@pytest.mark.parametrize("seed", range(3))
def test_fires_and_their_counts_agree_with_dateutil(seed):
    rng = random.Random(seed)
    for _ in range(60):
        text = random_rule(rng)
        expected = [fire.replace(tzinfo=UTC) for fire in islice(rrulestr(text), 40)]
        if not expected:
            with pytest.raises(InvalidInput, match="never fires"):
                job(text)
            continue
        assert job(text).upcoming(LONG_AGO, 40) == expected, text
        first, last = sorted(rng.choices(range(len(expected)), k=2))
        assert job(text).upcoming(expected[first], 39 - first) == expected[first + 1 :], text
        due = Schedule(job(text).canonical).due(to_ms(expected[first]), to_ms(expected[last]), 0, 1)
        assert due == (last - first + 1, [to_ms(expected[last])]), text


def test_a_rule_from_1990_looks_at_no_more_years_than_a_new_one(monkeypatch):
    def years_looked_at(start):
        schedule, years = Schedule(job("FREQ=DAILY;INTERVAL=3", start=start).canonical), []
        with monkeypatch.context() as patch:
            patch.setattr(
                search, "_shape", lambda year, shape=search._shape: years.append(year) or shape(year)
            )
            schedule.first(to_ms(datetime(2027, 6, 1, tzinfo=UTC)), 0)
        return years

    assert years_looked_at("1990-01-01T09:00Z") == years_looked_at("2027-01-01T09:00Z") == [2027]


@pytest.mark.parametrize(
    ("rule", "expected"),
    [
        ("INTERVAL=9258", ["2027-06-15 09:00", "2052-10-19 09:00"]),
        (
            f"BYMINUTE=0,30;BYSETPOS={','.join(map(str, range(2, 367)))}",
            ["2027-06-15 09:30", "2027-06-16 09:30"],
        ),
    ],
    ids=["INTERVAL", "BYSETPOS"],
)
def test_a_count_that_outlasts_the_calendar_takes_a_step_for_each_year(monkeypatch, rule, expected):
    steps = []
    for owner, name in ((search.Days, "period"), (search, "_ranks")):
        step = getattr(owner, name)
        monkeypatch.setattr(owner, name, lambda *args, step=step: steps.append(args[1]) or step(*args))
    text = f"DTSTART:20270615T090000\nRRULE:FREQ=DAILY;COUNT=2147483647;{rule}"
    assert fires(text, 2, "%Y-%m-%d %H:%M") == expected
    assert len(steps) < 30_000


def test_fires_from_before_1970_are_not_moved_as_if_their_dates_were_excluded():
    moved = job("DTSTART:19690328T230000 FREQ=YEARLY", timezone="Etc/GMT+12", on_excluded="next")
    assert f"{moved.upcoming(datetime(1970, 1, 1, tzinfo=UTC), 1)[0]:%Y-%m-%d}" == "1970-03-28"


def test_where_dateutil_departs_from_the_rfc():
    assert fires("DTSTART:20270301 RRULE:FREQ=MONTHLY;BYDAY=MO,1TU", 3, "%d") == ["01", "02", "08"]
    # The start is a Wednesday, and the week's first weekday was before it.
    assert fires("DTSTART:20270303 RRULE:FREQ=WEEKLY;BYDAY=MO,WE;BYSETPOS=1", 1, "%d") == ["08"]


@pytest.mark.parametrize(
    ("start", "expected"),
    [
        ("20270327", ["27 02:30+0100", "28 03:00+0200", "29 02:30+0200"]),
        ("20271030", ["30 02:30+0200", "31 02:30+0200", "01 02:30+0100"]),
    ],
)
def test_a_time_in_a_clock_change_fires_once_as_with_cron(start, expected):
    assert fires(f"DTSTART;TZID=Europe/Berlin:{start}T023000 FREQ=DAILY;COUNT=3", 9, "%d %H:%M%z") == expected


CLEAN = (
    "DTSTART;TZID=Europe/Berlin:20270104T090000\nRRULE:FREQ=WEEKLY;BYDAY=MO,TH\nEXDATE;VALUE=DATE:20270107"
)


@pytest.mark.parametrize(
    "pasted",
    [
        "\ufeff" + CLEAN.replace("\n", "\r\n") + "\r\n",
        CLEAN.lower(),
        CLEAN.replace("BYDAY", "BY\r\n DAY").replace("Berlin", "Ber\n\tlin"),
        "\n    " + CLEAN.replace("\n", "\n    "),
        CLEAN.replace("\n", " "),
        CLEAN.replace("\n", "\\n"),
        "\n".join(reversed(CLEAN.split("\n"))),
        CLEAN.replace("RRULE:", "").replace(",TH", ", TH;"),
        CLEAN.replace("Europe/Berlin", '"Europe/Berlin"').replace(";VALUE=DATE:20270107", ":2027-01-07"),
    ],
)
def test_a_pasted_rule_is_the_same_as_a_clean_one(pasted):
    assert (job(pasted).rrule, job(pasted).timezone) == (CLEAN, "Europe/Berlin")


def test_exceptions_are_on_their_own_clocks_and_use_up_the_count():
    text = CLEAN.replace("TH", "TH;COUNT=6") + "\nEXDATE:20270111T080000Z,20270114T090000"
    assert fires(text + "\nEXDATE;TZID=Asia/Tokyo:20270118T170000", 9) == ["01-04 09:00", "01-21 09:00"]


def test_start_is_only_a_bound_beside_dtstart_and_a_date_as_until_includes_its_day():
    text = "DTSTART:19600101T090000\nRRULE:FREQ=YEARLY;INTERVAL=10;UNTIL=20400101"
    assert fires(text, 9, "%Y", start="2027-01-01T00:00Z") == ["2030", "2040"]


def test_a_start_in_utc_is_an_instant_on_the_jobs_clocks():
    text = "DTSTART:20270301T080000Z\nRRULE:FREQ=MONTHLY"
    assert fires(text, 2, timezone="Europe/Berlin") == ["03-01 09:00", "04-01 09:00"]


@pytest.mark.parametrize(
    ("rule", "words"),
    [
        ("FREQ=HOURLY", "use `every`"),
        ("0 9 * * *", "use `cron`"),
        ("INTERVAL=2", "FREQ is missing"),
        ("FREQ=DAILY;INTERVAL=0", "use 1 to 36,500"),
        ("FREQ=DAILY;BYHOURS=9", "did you mean BYHOUR"),
        ("FREQ=DAILY;COUNT=2;UNTIL=20300101", "keep one"),
        ("FREQ=DAILY;BYHOUR=9;BYHOUR=10", "twice"),
        ("FREQ=WEEKLY;BYDAY=MON", "use MO, TU"),
        ("FREQ=WEEKLY;BYDAY=2MO", "use FREQ=MONTHLY"),
        ("FREQ=MONTHLY;BYDAY=6MO", "use 1 to 5"),
        ("FREQ=MONTHLY;BYMONTHDAY=0", "use 1 to 31"),
        ("FREQ=MONTHLY;BYWEEKNO=2", "use FREQ=YEARLY"),
        ("FREQ=DAILY;DTSTART=20270101", "a line of its own"),
        ("FREQ=DAILY\nRRULE:FREQ=WEEKLY", "a job for each"),
        ("FREQ=DAILY\nRDATE:20270101", "`at`"),
        ("BEGIN:VEVENT\nRRULE:FREQ=DAILY", "keep only the lines"),
        ("DTSTART:20270230\nRRULE:FREQ=DAILY", "write it like"),
        ("DTSTART;TZID=W. Europe Standard Time:20270101T090000\nRRULE:FREQ=DAILY", "Europe/Berlin"),
        ("DTSTART;TZID=Asia/Tokyo:20270101T090000\nRRULE:FREQ=DAILY", 'set timezone = "Asia/Tokyo"'),
        ("FREQ=YEARLY;BYMONTH=2;BYMONTHDAY=30", "never fires"),
        ("FREQ=DAILY;INTERVAL=7;BYDAY=TU", "never fires.*INTERVAL"),
        ("FREQ=DAILY;BYSETPOS=2", "never fires"),
        ("FREQ=DAILY;UNTIL=20260101", "UNTIL is before"),
        ("FREQ=DAILY;COUNT=1\nEXDATE:20270104", "never fires.*EXDATE"),
        ("FREQ=DAILY" + "\nEXDATE:20280101" * 1000, "limit"),
    ],
    ids=lambda text: text[:40],
)
def test_what_cannot_be_honoured_is_refused_with_the_fix(rule, words):
    with pytest.raises(InvalidInput, match=f"^rrule: .*{words}"):
        job(rule, start="2027-01-04", timezone="UTC")


def test_a_rule_needs_a_start():
    with pytest.raises(InvalidInput, match="rrule: it has nothing to count from; set `start`"):
        job("FREQ=DAILY")


@pytest.mark.parametrize(
    ("rule", "words"),
    [
        ("WEEKLY;INTERVAL=2;WKST=SU", "At 09:00, every 2 weeks (weeks start on Sunday), on Monday"),
        ("DAILY;BYHOUR=9,17;BYMONTH=6,7,8", "At 09:00 and 17:00, every day, in June through August"),
        ("MONTHLY;BYDAY=-2FR,1MO", "every month, on the second-to-last Friday and the first Monday"),
        ("MONTHLY;BYMONTHDAY=1,-1", "every month, on day 1 and the last day of the month"),
        ("MONTHLY;BYMONTHDAY=13;BYDAY=FR", "every month, on day 13 of the month, if that is Friday"),
        (
            "MONTHLY;BYDAY=MO,TU,WE,TH,FR;BYSETPOS=-1",
            "on Monday through Friday, but only the last of those in the month",
        ),
        ("YEARLY", "every year, on day 4 of the month, in January"),
        ("YEARLY;BYDAY=22MO", "every year, on the 22nd Monday of the year"),
        ("YEARLY;BYWEEKNO=20", "every year, on each day of week 20"),
    ],
)
def test_descriptions(rule, words):
    assert (
        job(f"FREQ={rule}", start="2027-01-04T09:00Z")
        .describe()
        .endswith(f"{words}, from 2027-01-04 09:00 (UTC)")
    )


def test_a_description_tells_the_rules_own_bounds():
    assert job(CLEAN.replace("TH", "TH;COUNT=6")).describe() == (
        "At 09:00, every week, on Monday and Thursday, starting 2027-01-04, 6 times, "
        "with 1 exception (Europe/Berlin)"
    )


def test_other_jobs_import_none_of_this():
    program = (
        "import sys; from keyspace_cron import Job; from keyspace_cron.model.job import known_features;"
        "job = Job(cron='0 9 * * *', exclude='2030-01-01', handler='h'); job.upcoming(); job.describe();"
        "known_features(); print([one for one in sys.modules if any(map(one.count, sys.argv[1:]))])"
    )
    command = [sys.executable, "-c", program, "rrule", "dateutil", "holidays", "moves"]
    assert subprocess.check_output(command, text=True) == "[]\n"
