import os
import pwd
import random
import re
from datetime import UTC, datetime, timedelta
from itertools import islice

import pytest

from keyspace_cron import Crontab, InvalidInput
from keyspace_cron.declare.defaults import Defaults
from keyspace_cron.declare.sources import load_sources

NEW_YEAR = datetime(2030, 1, 1, tzinfo=UTC)  # a Tuesday
SECRET = "hunter2"


@pytest.fixture
def load(write):
    def load(text, system=False, **defaults):
        path = write("crontab", text if isinstance(text, bytes) else text.encode())
        return load_sources([Crontab(path, system=system)], Defaults(**{"timezone": "UTC"} | defaults))

    return load


def commands(found):
    return [handler.function.command for handler in found.handlers.values()]


def ids(found):
    return [job.id for job in found.definitions.jobs]


@pytest.mark.parametrize(
    ("line", "value"),
    [
        ("  A  =  one two  ", "one two"),
        (r"A=$HOME ~ 5% \n \%", r"$HOME ~ 5% \n \%"),
        ('A="  one  "  ', "  one  "),
        ("A='say \"hi\"'", 'say "hi"'),
        ("A=\"'one'\"", "'one'"),
        ("'A'=one", "one"),
        ("A=1 B=2", "1 B=2"),
        ("A=1 # note", "1 # note"),
        ('A=""', ""),
        ("A=", ""),
    ],
)
def test_an_assignment(load, line, value):
    assert commands(load(f"{line}\n@daily x"))[0].env["A"] == value


def test_assignments_affect_only_later_lines(load):
    text = "@daily a\nA=1\nSHELL=/bin/bash\nCRON_TZ=asia/tokyo\n@daily b\nA=2\nCRON_TZ=\nTZ=EST\n@daily c"
    found = load(text, timezone="Europe/Berlin")
    settings = [(one.env.get("A"), one.shell, one.env.get("TZ")) for one in commands(found)]
    assert settings == [(None, "/bin/sh", None), ("1", "/bin/bash", None), ("2", "/bin/bash", "EST")]
    assert [job.timezone for job in found.definitions.jobs] == [
        "Europe/Berlin",
        "Asia/Tokyo",
        "Europe/Berlin",
    ]


def test_the_folder_is_home_unless_that_is_missing(load, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    found = load("LOGNAME=other\n@daily a\nHOME=/usr\n@daily b\nHOME=/no/such\n@daily c")
    assert [one.cwd for one in commands(found)] == [str(tmp_path), "/usr", None]
    assert commands(found)[0].env["LOGNAME"] == pwd.getpwuid(os.geteuid()).pw_name
    assert "line 6: its HOME is no folder" in found.notes[-1]


@pytest.mark.parametrize(
    ("text", "run", "stdin"),
    [
        (r"date '+\%F'", "date '+%F'", None),
        ("echo '5%' done", "echo '5", "' done\n"),
        (r"cat%a%%b\%", "cat", "a\n\nb%\n"),
        ("cat%a%", "cat", "a\n"),
        ("cat%", "cat", None),
        (r"a\\b\n%c\\d\n", r"a\b\n", "c\\\\d\\n\n"),
        (r"a\\%b", "a\\", "b\n"),
        ("echo a \\", "echo a \\", None),
        ("echo a # b", "echo a # b", None),
        (r"bash -l -c 'cd /a && b '\''c'\'''", r"bash -l -c 'cd /a && b '\''c'\'''", None),
        ("2>&1 7z  a\tb", "2>&1 7z  a\tb", None),
        ("echo " + "x" * 2000, "echo " + "x" * 2000, None),
    ],
    ids=lambda value: str(value)[:30],
)
def test_a_command_and_its_input(load, text, run, stdin):
    (command,) = commands(load(f"* * * * * {text}\n"))
    assert (command.run, command.stdin) == (run, stdin)


@pytest.mark.parametrize(
    "saved",
    [
        b"A=1\n\n5 3 * * * job x",
        b"A=1\r\n\r\n5 3 * * * job x\r\n",
        b"A=1\r5 3 * * * job x\r",
        b"\xef\xbb\xbf# one\nA=1\n\xef\xbb\xbf# two\n5 3 * * * job x\n",
        b"# caf\xe9, caf\xc3\xa9\nA=1\n5 3 * * * job x\n",
        b" \tA=1\n  # note\n \t5\t3  *\t* *\t\tjob x\n",
        b"A=1\n5\xc2\xa03 * * *\xc2\xa0job x\n",
    ],
)
def test_a_file_means_the_same_however_it_was_saved(load, saved):
    found, clean = load(saved), load("A=1\n5 3 * * * job x\n")
    assert (found.definitions, commands(found)) == (clean.definitions, commands(clean))


@pytest.mark.parametrize(
    ("schedule", "fires"),
    [
        ("05 03 * * *", "01-01 03:05, 01-02 03:05"),
        ("@yearly", "01-01 00:00, 01-01 00:00"),
        ("@annually", "01-01 00:00, 01-01 00:00"),
        ("@monthly", "02-01 00:00, 03-01 00:00"),
        ("@weekly", "01-06 00:00, 01-13 00:00"),
        ("@Daily", "01-02 00:00, 01-03 00:00"),
        ("@midnight", "01-02 00:00, 01-03 00:00"),
        ("@hourly", "01-01 01:00, 01-01 02:00"),
        ("0 0 * * Thu-FRI", "01-03 00:00, 01-04 00:00"),
        ("0 0 * * sun,wed", "01-02 00:00, 01-06 00:00"),
        ("0 0 * * monday", "01-07 00:00, 01-14 00:00"),
        ("0 0 * * 7", "01-06 00:00, 01-13 00:00"),
        ("0 0 * * 6-7", "01-05 00:00, 01-06 00:00"),
        ("0 0 3 * mon", "01-03 00:00, 01-07 00:00"),
        ("0 0 */2 * mon", "01-07 00:00, 01-21 00:00"),
        ("*/90 * * * *", "01-01 01:00, 01-01 02:00"),
        ("0 0 31 2 *", ""),
    ],
)
def test_a_schedule(load, schedule, fires):
    (job,) = load(f"{schedule} x").definitions.jobs
    assert ", ".join(f"{fire:%m-%d %H:%M}" for fire in job.upcoming(NEW_YEAR, 2)) == fires
    assert job.manual == (not fires)


def random_field(rng, low, high):
    """A field as Debian takes it, and the values that it stands for."""
    items, values = [], set()
    for _ in range(rng.choice((1, 1, 2, 3))):
        first, last = sorted(rng.choices(range(low, high + 1), k=2))
        step = rng.choice((2, 3, 7, high, high + 1, high + 2, 90))
        item, more = rng.choice(
            [
                ("*", range(low, high + 1)),
                (f"*/{step}", range(low, high + 1, step)),
                (f"{last:02}", [last]),
                (f"{first}-{last}", range(first, last + 1)),
                (f"{first}-{last}/{step}", range(first, last + 1, step)),
            ]
        )
        items.append(item)
        values.update(more)
    return ",".join(items), sorted(values)


def debian_fires(fields):
    (_, minutes), (_, hours), (day, days), (_, months), (weekday, weekdays) = fields
    combine = all if day.startswith("*") or weekday.startswith("*") else any
    for date in (NEW_YEAR + timedelta(days) for days in range(366 * 28)):
        on_weekday = date.isoweekday() in weekdays or date.isoweekday() % 7 in weekdays
        if date.month in months and combine((date.day in days, on_weekday)):
            yield from (date.replace(hour=hour, minute=minute) for hour in hours for minute in minutes)


def test_any_schedule_fires_when_it_would_under_debians_cron(load):
    rng, bounds = random.Random(1), ((0, 59), (0, 23), (1, 31), (1, 12), (0, 7))
    lines = [[random_field(rng, *bound) for bound in bounds] for _ in range(300)]
    for fields in lines[::2]:  # With one fire a day, the first few reach across months.
        fields[:2] = [("0", [0])] * 2
    found = load("\n".join(" ".join(text for text, _ in fields) + " x" for fields in lines))
    for fields, job in zip(lines, found.definitions.jobs, strict=True):
        fires = job.upcoming(NEW_YEAR - timedelta(seconds=1), 30)
        expected = list(islice(debian_fires(fields), 30))
        assert fires[: len(expected) or None] == expected, fields


@pytest.mark.parametrize(
    ("line", "words"),
    [
        (f'A="{SECRET}" # note', "text follows the value's closing quote"),
        (f'A="{SECRET}', "quote is not closed"),
        (f"export A={SECRET}", "write NAME=value"),
        (f"CRON_TZ=UTC A={SECRET}", "a zone and nothing else"),
        ("CRON_TZ=Europe/Berlim", "did you mean 'Europe/Berlin'"),
        ("@reboot x", "systemd unit"),
        (f"@{SECRET} x", "use one of @yearly"),
        ("0 0 * * fri-sun x", "write 5-7,0"),
        ("0 22-2 * * * x", "write 22-23,0-2"),
        ("5/10 * * * * x", "write 5-59 before the /"),
        ("*/0 * * * * x", "step is 0"),
        ("60 * * * * x", "minute is out of range; use 0 to 59"),
        ("0 0 L * * x", "job file"),
        ("0 0 ? * 1 x", "write * for ?"),
        ("0 0 * * 1#2 x", "job file"),
        ("~ * * * * x", "choose one value"),
        ("5~30 * * * * x", "choose one value"),
        ("-0 0 * * * x", "cronie's log"),
        ("0 0 * * * -n x", "cronie's -n"),
        ("0 0 * * * * x", "sixth field"),
        ("0 0 12 * * MON-FRI x", "sixth field"),
        ("0 0 * * * 2030 x", "sixth field"),
        (f"0 0 * * {SECRET} x", "weekday cannot be read"),
        (f"mysql -p{SECRET}", "minute cannot be read"),
        ("0 0 * * 1\u20135 x", "U+2013 in its schedule"),
        ("\u200b0 0 * * * x", "U+200B in its schedule"),
        ("\x1a", "U+001A in its schedule"),
        ("0 0 *", "ends early"),
        ("0 0 * * *", "has no command"),
        (f"@daily %{SECRET}", "has no command"),
        ("# id:", "the id has 0 characters"),
        ("@daily caf\udce9", "save the file as UTF-8"),
        pytest.param("@daily " + "x" * 2**17, "into a script", id="long command"),
        pytest.param("1," * 600 + "1 * * * * x", "use ranges and steps", id="long schedule"),
    ],
)
def test_a_bad_line_is_refused_with_its_number_and_the_fix(load, line, words):
    with pytest.raises(InvalidInput) as caught:
        load(f"@daily good\n{line}\n".encode(errors="surrogateescape"))
    (problem,) = caught.value.problems
    assert problem.place.endswith("crontab, line 2")
    assert words in problem.message and SECRET not in problem.message.lower()


@pytest.mark.parametrize(
    ("text", "words"),
    [
        (f"@daily dump \\\n  --password={SECRET}", r"line 2: a \\ does not continue the line above"),
        ("@daily x".encode("utf-16"), "save the file as UTF-8"),
        ("# id: a\n@daily x\n# id: a\n@daily y", '"a" is declared twice: .*line 2 and .*line 4'),
        ("@reboot x\n@daily y\n61 * * * * z", "line 1: .*\n.*line 3: "),
    ],
)
def test_a_bad_file_is_refused(load, text, words):
    with pytest.raises(InvalidInput, match=words):
        load(text)


def test_a_system_crontab_has_a_user_column(load):
    found = load("@daily root x\n0 3 * * *\tnobody\tx", system=True)
    users = [(one.user, one.env["LOGNAME"], one.env["HOME"], one.run) for one in commands(found)]
    assert users == [(name, name, pwd.getpwnam(name).pw_dir, "x") for name in ("root", "nobody")]
    assert ids(found) == ids(load("@daily nobody x\n@daily root x", system=True))[::-1]
    with pytest.raises(InvalidInput, match=r"'pg_dump' is not a user.*--crontab\n.*the word after") as caught:
        load(f"@daily pg_dump shop\n@daily A={SECRET} pg_dump", system=True)
    assert SECRET not in str(caught.value)


def test_a_user_column_in_a_users_crontab_gets_a_note(load):
    notes = load("@daily root x\n@daily sync\n@daily rooted x").notes
    (note,) = [note for note in notes if "--system-crontab" in note]
    assert "line 1: 'root' is a user" in note
    assert "--system-crontab" not in "".join(load("@daily root x", system=True).notes)


@pytest.mark.parametrize(
    ("command", "program"),
    [
        (f"/usr/bin/mysqldump -p{SECRET}", "mysqldump"),
        (f"cd '/srv/my app' && A={SECRET} B=\"x {SECRET}\" env -i C= ./bin/run.sh {SECRET}", "run.sh"),
        (f"(cd /srv; export A=x\\ {SECRET}; php>log)", "php"),
        ('"${HOME}/bin/sync"', "sync"),
        ("source ~/.profile; x", "source"),
        ("sleep 5 && x", "sleep"),
        ("[ -x /a ] && /a", "command"),
        (f"$TOOL {SECRET}", "command"),
        (f"env -u {SECRET} x", "command"),
        (f"A=a/{SECRET}", "command"),
        (f"A=$(echo {SECRET} ) x", "command"),
        (f"A=`echo {SECRET} ` x", "command"),
        (f'A="${{B:-"a {SECRET} b"}}" x', "command"),
        (f"A=$'a\\' {SECRET} ' x", "command"),
    ],
)
def test_an_id_names_the_program_and_never_an_argument(load, command, program):
    found = load(f"@daily {command}")
    assert re.fullmatch(rf"{program}-[0-9a-f]{{6}}", ids(found)[0])
    assert commands(found)[0].run == command
    assert SECRET not in repr(found.definitions) + repr(found.notes)


def test_an_id_outlasts_all_but_an_edit_of_the_command(load):
    assert ids(load("@daily true")) == ["true-b7a36b"]
    assert ids(load("A=1\n@hourly other\n5 * * * * true  "))[1] == "true-b7a36b"
    assert ids(load("@daily true now")) != ["true-b7a36b"]


def test_repeats_are_jobs_of_their_own_even_across_files(write):
    one, two = write("one", "# id: named\n@daily true\n@daily true"), write("two", "@hourly true")
    found = load_sources([Crontab(one), Crontab(two), Crontab(str(one))], Defaults("UTC"))
    assert ids(found) == ["named", "true-b7a36b-2", "true-b7a36b-3"]


@pytest.mark.parametrize("gone", ["0 3 * * * y", "@reboot y"])
def test_an_id_comment_names_the_next_job_even_if_that_is_commented_out(load, gone):
    text = f"#ID: first \n# It does little.\nA=1\n\n@daily x\n# id: gone\n# {gone}\n@daily true"
    assert ids(load(text)) == ["first", "true-b7a36b"]


def test_what_may_surprise_gets_a_note(load):
    text = 'MAILTO=""\nMAILTO=ops\nTZ=Asia/Tokyo\n0 0 30 2 * x\n@daily date +%F'
    notes = "\n".join(load(text).notes)
    assert re.findall(r"line (\d)", notes) == ["2", "3", "4", "5"]
    for words in (
        "unlike cron",
        "--default-notify",
        "CRON_TZ does",
        "never comes",
        r"write \%",
        "are in UTC",
    ):
        assert words in notes
    assert "--default-notify" not in "\n".join(load(text, notify="https://alerts.example/").notes)
    assert load("# nothing yet").notes[-1].endswith("no line has a command")
