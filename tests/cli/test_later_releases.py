"""The commands, on records that a later release has stored."""

import json
from pathlib import Path

import pytest

HOURLY = ("--every", "1h", "--handler", "work")


@pytest.fixture
def plant(cli, redis_server, namespace):
    """Stores a job with a group and a host, and returns a way to give one of them an unknown field."""
    cli.ok("group", "set", "a", "--timeout", "5m")
    cli.ok("host", "set", "a")
    cli.ok("add", "a", *HOURLY, "--retries", "2", "--group", "a", "--host", "a")

    def plant(kind):
        table, field = ("spec", "a") if kind == "job" else ("definitions", f"{kind}:a")
        key = f"kcron:{{{namespace}}}:{table}"
        stored = redis_server.admin.hget(key, field)
        redis_server.admin.hset(key, field, stored.replace(b"{", b'{"later":1,', 1))

    return plant


def assert_refused(result, kind):
    assert (result.status, result.out) == (1, "")
    assert f"{kind} 'a' uses later" in result.err and "upgrade keyspace-cron" in result.err


def test_its_job_is_shown_with_its_problem_and_can_be_paused_and_removed(cli, plant):
    plant("job")
    for command in (["list"], ["show", "a"], ["pause", "a"], ["resume", "a"]):
        result = cli(*command)
        assert result.status == 0 and "uses later" in result.out + result.err
        assert "uses later" in cli.ok(*command, "--json")
    for command in ("trigger", "skip"):
        assert_refused(cli(command, "a"), "job")
    assert cli.json("remove", "a") == {"removed": ["a"]}


def test_its_job_can_be_stored_anew(cli, plant):
    plant("job")
    assert "changed" in cli.ok("add", "a", *HOURLY)
    assert cli.json("show", "a")["needs"] is None


def test_a_job_of_its_group_is_shown_with_only_its_own_settings(cli, plant):
    plant("group")
    text = cli.ok("show", "a")
    assert "group 'a' uses later" in text and "retries      2" in text and "(default)" not in text
    assert cli.json("show", "a")["retries"] == 2
    assert [job["id"] for job in cli.json("list", "--group", "a")] == ["a"]
    assert_refused(cli("trigger", "a"), "job")
    assert_refused(cli("group", "show", "a"), "group")


@pytest.mark.parametrize("kind", ["group", "host"])
def test_its_group_or_host_can_be_paused_and_removed_but_not_edited(cli, plant, kind):
    plant(kind)
    assert_refused(cli(kind, "set", "a", "--description", "edited"), kind)

    paused = cli(kind, "pause", "a")
    assert paused.status == 0 and f"{kind} 'a' uses later" in paused.err
    assert cli.json("show", "a")["paused_by"] == kind
    assert "uses later" in cli.json(kind, "resume", "a")["problem"]
    assert cli.json("show", "a")["paused_by"] is None

    # Its jobs cannot be counted, so they go only with consent.
    assert_refused(cli(kind, "remove", "a", "--with-jobs"), kind)
    cli.ok(kind, "remove", "a", "--with-jobs", "--yes")
    assert cli.json("list") == []


@pytest.mark.parametrize("kind", ["job", "group", "host"])
def test_an_export_fails_and_leaves_the_last_backup_as_it_was(cli, plant, kind):
    export = ("export", "--with-secrets", "-o", "backup.jsonl")
    cli.ok(*export)
    backup = Path("backup.jsonl").read_text()
    assert json.loads(backup.splitlines()[-1]) == {"end": 3}
    plant(kind)

    assert_refused(cli(*export), kind)

    assert {path.name: path.read_text() for path in Path().iterdir()} == {"backup.jsonl": backup}


@pytest.mark.parametrize("kind", ["group", "host"])
def test_a_damaged_record_is_not_taken_for_a_later_one_and_is_repaired_by_set(
    cli, plant, redis_server, namespace, kind
):
    redis_server.admin.hset(f"kcron:{{{namespace}}}:definitions", f"{kind}:a", "junk")
    assert cli.json(kind, "set", "a", "--description", "repaired")["description"] == "repaired"
