import json
import os
import pty
import re
import sys
from datetime import timedelta

import pytest
import typer
from hypothesis import given, settings
from hypothesis import strategies as st

from keyspace_cron import Job
from keyspace_cron.cli.output import json_text, safe
from keyspace_cron.cli.parameters import read_fields, with_fields
from keyspace_cron.model.base import option
from keyspace_cron.model.fields import FLAG, Duration, duration
from keyspace_cron.present import words

HOURLY = ("--every", "1h", "--handler", "work")


def ids(cli, *filters):
    return [job["id"] for job in cli.json("list", *filters)]


def test_a_job_is_added_shown_and_removed(cli):
    options = ("--cron", "0 9 * * MON", "--tz", "europe/berlin", "--handler", "send", "--kwargs", '{"a": 1}')
    assert "created" in cli.ok("add", "digest", *options, "--args", "[7]", "--no-recover")
    assert "unchanged" in cli.ok("add", "--id", "digest", *options, "--args", "[7]", "--no-recover")
    job = cli.json("show", "digest")
    assert (job["timezone"], job["kwargs"], job["args"], job["recover"]) == (
        "Europe/Berlin",
        {"a": 1},
        [7],
        False,
    )
    assert "At 09:00, on Monday" in cli.ok("list")
    assert "1h (default)" in cli.ok("show", "digest")
    cli.ok("remove", "digest")
    assert cli.json("list") == []
    assert cli("show", "digest").status == cli("runs", "digest").status == cli("remove", "digest").status == 1


def test_every_field_of_a_job_has_an_option(cli):
    help = cli.ok("add", "--help")
    assert [name for name in Job.model_fields if f"--{name.replace('_', '-')}" not in help] == []


def test_a_new_field_gets_its_option_from_its_declaration(capsys):
    class Later(Job):
        keep_for: Duration = option(duration(), "How long it stays.", fallback="1d")
        quiet: bool | None = option(FLAG, "Whether to keep quiet.")

    app, jobs = typer.Typer(rich_markup_mode=None), []

    @app.command()
    @with_fields(Later)
    def add(**options):
        jobs.append(Later.parse(read_fields(Later, options)))

    app([*HOURLY, "--keep-for", "2h", "--no-quiet"], standalone_mode=False)
    assert (jobs[0].keep_for, jobs[0].quiet) == (timedelta(hours=2), False)
    app(["--help"], standalone_mode=False)
    assert re.search(r"--keep-for DURATION +How long it stays. Default: 1d.", capsys.readouterr().out)


@pytest.mark.parametrize("command", ["logs", "show", "trigger", "pause", "remove"])
def test_part_of_an_id_gets_a_guess(cli, command):
    cli.ok("add", "backup.sh-7b737f", *HOURLY)
    assert "no job 'backup.sh'; did you mean 'backup.sh-7b737f'?" in cli(command, "backup.sh").err
    assert cli(command, "other").err == "error: there is no job 'other'\n"


def test_a_row_remarks_on_a_pause_only_if_there_is_more_to_say(cli, monkeypatch):
    monkeypatch.setattr(words, "_who_paused", lambda *_: "")  # Release 0.1.0 did not store that.
    cli.ok("add", "j", *HOURLY)
    cli.ok("pause", "j")
    assert cli.ok("list").count("paused") == 1
    cli.ok("pause", "j", "--reason", "a move")
    assert cli.ok("list").endswith(": a move\n")


def test_a_job_is_paused_skipped_triggered_and_cancelled(cli):
    first = cli.json("add", "j", *HOURLY)["next_fire"]
    assert cli.json("pause", "j", "--until", "2h", "--hold")["pause"]["hold"]
    assert ids(cli, "--state", "paused") == ["j"]
    assert cli.json("resume", "j")["state"] == "scheduled"
    assert cli.json("skip", "j") == {"skipped": first}
    run = cli.json("trigger", "j")
    assert cli("trigger", "j").status == 1  # it overlaps the first
    assert run["id"] in cli.ok("runs")
    assert cli.json("cancel-run", "j") == {"cancelled": 1}
    assert {one["id"]: one["status"] for one in cli.json("runs", "j")}[run["id"]] == "cancelled"


def test_one_schedule_is_added_for_hosts_all_or_nothing(cli):
    cli.ok("group", "set", "backups", "--webhook", "http://{host}/backup", "--concurrency", "10")
    for name in ("db1", "db2"):
        cli.ok("host", "set", name, "--address", "127.0.0.1:9")
    add = ("add", "backup", "--cron", "0 3 * * *", "--group", "backups", "--hosts")
    assert cli(*add, "db1,db3").status == 2
    assert ids(cli) == []
    cli.ok(*add, "db1, db2")
    cli.ok("host", "pause", "db2")
    assert cli.json("host", "set", "db2", "--description", "in repair")["enabled"] is False
    assert ids(cli, "--state", "paused") == ["backup-db2"]
    cli.ok("group", "pause", "backups", "--hold")
    assert "paused by group" in cli.ok("list", "--host", "db1")
    cli.ok("group", "resume", "backups")
    cli.ok("host", "resume", "db2")
    assert ids(cli, "--state", "paused") == []
    assert cli("group", "remove", "backups").status == 1
    cli.ok("host", "remove", "db1", "--with-jobs")
    assert ids(cli) == ["backup-db2"]


def test_set_changes_only_the_given_fields(cli, monkeypatch):
    monkeypatch.setenv("KEYSPACE_CRON_CONCURRENCY", "500")  # meant for `run`
    cli.ok("group", "set", "g", "--handler", "work", "--rate", "10/s", "--retries", "2")
    group = cli.json("group", "set", "g", "--timeout", "5m", "--unset", "retries")
    assert (group["handler"], group["rate"], group["timeout"]) == ("work", "10/s", "5m")
    assert "retries" not in group and "concurrency" not in group
    monkeypatch.setenv("KEYSPACE_CRON_GROUP_SET_CONCURRENCY", "4")
    assert cli.json("group", "set", "g")["concurrency"] == 4


def test_removing_many_needs_consent(cli, monkeypatch):
    for number in range(3):
        cli.ok("add", f"j{number}", *HOURLY)
    refused = cli("remove", "--all")
    assert refused.status == 2 and "--yes" in refused.err
    assert cli("remove", "--group", "", "--yes").status == 2
    assert cli("remove", "j0", "typo").status == 1

    keyboard, terminal = pty.openpty()
    with open(terminal) as stdin, open(keyboard, "wb"):
        monkeypatch.setattr(sys, "stdin", stdin)
        os.write(keyboard, b"n\n")
        assert cli("remove", "--all").status == 1
        assert len(ids(cli)) == 3
        os.write(keyboard, b"y\n")
        cli.ok("remove", "-q", "j")
    assert ids(cli) == []


def test_removing_by_ids_is_one_change_in_the_audit(cli):
    for id in "abc":
        cli.ok("add", id, *HOURLY)
    assert cli.json("remove", "b", "a", "b") == {"removed": ["b", "a"]}
    assert ids(cli) == ["c"]
    assert len(cli.json("audit")) == 4
    assert cli.json("audit", "a")[0] == cli.json("audit", "b")[0]


def test_secrets_are_never_shown(cli):
    hook = ("--webhook", "http://u:hunter2@127.0.0.1:9/x?key=hunter2", "--header", "X-Key: hunter2")
    hook += ("--secret", "whsec_hunter2hunter2hu")
    outputs = [
        cli.ok("add", "j", "--every", "1h", *hook, "--json"),
        cli.ok("group", "set", "g", *hook, "--json"),
    ]
    cli.ok("add", "member", "--manual", "--group", "g")
    for command in (["list"], ["show", "j"], ["show", "member"], ["group", "list"], ["group", "show", "g"]):
        outputs += [cli.ok(*command), cli.ok(*command, "--json")]
    outputs.append(cli.ok("export", "--redact"))
    assert "hunter2" not in "".join(outputs)
    assert "http://***@127.0.0.1:9/x?key=***" in cli.ok("show", "member")


def test_users_text_stays_text_and_ids_stay_whole(cli):
    id = "[bold]" + "x" * 190
    cli.ok("add", id, *HOURLY, "--description", "\x1b[2J\x9b\nid  fake")
    assert id in cli.ok("list")
    for output in (cli.ok("show", id), cli.ok("show", id, "--json")):
        assert "\x1b" not in output and "\x9b" not in output and "\nid  fake" not in output


@settings(derandomize=True, max_examples=200, deadline=None)
@given(st.text())
def test_any_text_is_made_printable_and_survives_json(text):
    assert safe(text).isprintable()
    assert json.loads(json_text(text)) == text


@pytest.mark.parametrize(
    ("arguments", "named"),
    [
        (["add", "j", "--cron", "61 * * * *", "--handler", "h"], "61"),
        (["add", "j", *HOURLY, "--kwargs", "{a: 1}"], "kwargs: is not valid JSON"),
        (["add", "j", *HOURLY, "--args", "[" * 50_000], "args"),
        (["add", "j", *HOURLY, "--secret", "whsec_hunter2"], "--webhook"),
        (["add", "j", "--manual", "--webhook", "http://127.0.0.1:9", "--header", "hunter2"], "Name: value"),
        (["add", "j", "--solar", "sunrise", "--handler", "h"], "latitude"),
        (["add", "j\udcff", *HOURLY], "id"),
        (["add", "j", "--handler", "h"], "needs a schedule"),
        (["list", "--state", "asleep"], "asleep"),
        (["list", "redis://:hunter2@127.0.0.1"], "Too many arguments"),
        (["redis://:hunter2@127.0.0.1"], "No such command"),
        (["--redis=redis://:hunter2@127.0.0.1", "list"], "options follow the command"),
        (["list", "--redis", "http://:hunter2@127.0.0.1"], "redis://"),
        (["list", "--redis", ""], "redis://"),
        (["lst"], "Did you mean 'list'"),
        (["pause", "j", "--until", "soon"], "until"),
        (["export"], "--with-secrets"),
        (["export", "--redact", "-o", "absent/file"], "cannot write"),
        (["apply", "absent.toml"], "absent.toml"),
        (["next", "0 9 * * *", "--tz", "Europe/Berln"], "Europe/Berlin"),
        (["next", "0 9 * * *", "--after", "soon"], "--after"),
        (["next", "0 9 * * *", "-n", "0"], "--count"),
    ],
)
def test_bad_input_names_its_cause_and_stores_nothing(cli, arguments, named):
    result = cli(*arguments)
    assert (result.status, result.out) == (2, "")
    assert named in result.err and "hunter2" not in result.err
    assert ids(cli) == []


def test_next_explains_an_expression_without_redis(bare_cli):
    arguments = ("next", "30 2 * * *", "--tz", "Europe/Berlin", "--after", "2030-06-01 12:00", "-n", "2")
    assert bare_cli.json(*arguments)["next_fires"] == ["2030-06-02T00:30:00Z", "2030-06-03T00:30:00Z"]
    text = bare_cli.ok(*arguments)
    assert "At 02:30" in text and "Sun 2030-06-02 02:30:00 CEST" in text


def test_a_waiting_run_says_that_no_node_has_its_handler(cli):
    cli.ok("add", "report", *HOURLY)
    cli.ok("trigger", "report")
    for command in ("show", "runs"):
        assert "because no working node can run handler work" in cli.ok(command, "report")


def test_another_tools_word_for_a_command_leads_to_ours(bare_cli):
    assert "Did you mean 'remove'?" in bare_cli("delete", "report").err


def test_a_url_that_came_from_the_environment_is_named_as_such(bare_cli, monkeypatch, redis_server):
    assert "REDIS_URL" not in bare_cli("list", "--redis", redis_server.url).err
    monkeypatch.setenv("REDIS_URL", redis_server.url)
    assert "(here from REDIS_URL) needs a namespace" in bare_cli("list").err


def test_a_solar_job_without_the_extra_is_refused_with_the_fix(cli, monkeypatch):
    for name in ("astral", "astral.sun"):
        monkeypatch.setitem(sys.modules, name, None)
    result = cli("add", "sun", "--solar", "sunrise,12.34,56.78", "--handler", "work")
    assert result.status == 2 and "pip install astral" in result.err


def test_a_job_with_no_fire_to_come_says_why(cli, launch):
    add = ("add", "old", "--cron", "0 9 * * *", "--end", "2020-02-01T00:00Z", "--handler", "work")
    first = launch(*add)
    assert first.wait(40) == 0
    for text in (first.text(), cli.ok(*add), cli.ok("show", "old"), cli.ok("list")):
        assert text.count("its end, 2020-02-01T00:00:00Z, is past") == 1


def test_a_declared_job_among_the_ids_stops_the_removal_of_all(cli, launch, tmp_path):
    (tmp_path / "jobs.toml").write_text('[jobs.declared]\nmanual = true\nwebhook = "http://127.0.0.1:9"')
    launch("run", "jobs.toml").wait_for("ready")
    cli.ok("add", "a", "--manual", "--handler", "work")
    assert "declared by a node" in cli("remove", "a", "declared").err
    cli.ok("show", "a")


@pytest.mark.parametrize(
    ("schedule", "fire"),
    [
        (["0 9 LW * *", "--holidays", "us", "--on-excluded", "previous"], "2027-05-28T09:00:00+00:00"),
        (["freq=weekly;byday=mo;byhour=9", "--exclude", "2027-05-03"], "2027-05-10T09:00:00+00:00"),
        (["FREQ=MONTHLY", "--start", "1990-01-15 08:00"], "2027-05-15T08:00:00+00:00"),
        (["DTSTART;TZID=Asia/Tokyo:20270104T090000 RRULE:FREQ=MONTHLY"], "2027-05-04T09:00:00+09:00"),
    ],
)
def test_next_takes_rules_and_holidays(cli, schedule, fire):
    assert fire in cli.ok("next", *schedule, "--after", "2027-05-01", "-n", "1", "--json")
