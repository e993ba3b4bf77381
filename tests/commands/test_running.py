"""Commands on a node in this process."""

import json
import os
import pwd
import signal
from pathlib import Path

import pytest

from keyspace_cron import Group, Host, InvalidInput, middleware
from keyspace_cron.targets.command import runner
from keyspace_cron.targets.function.children import children_of
from tests.commands.processes import LINUX, is_alive, pids_in
from tests.node.helpers import contents, ended, job, outcome, stored_when
from tests.support.waiting import eventually


@pytest.fixture
def start(job_file, start_node, monkeypatch):
    """Starts a node whose handler `work` is the command."""
    monkeypatch.setattr(runner, "_LINGER_S", 0.1)

    async def start(run, more="", *sources):
        text = f"[commands.work]\nrun = {json.dumps(run)}\n{more}"
        return await start_node(job_file(text), *sources)

    return start


async def details(client, **fields):
    await outcome(client, **fields)
    return await client.get_run(fields.get("id", "job"))


async def test_a_command_is_told_of_its_run_and_not_of_the_nodes_settings(start, client, monkeypatch):
    @middleware
    async def trace(run, call_next):
        run.headers["traceparent"] = "00-ab-cd-01"
        return await call_next()

    for name in ("KEYSPACE_CRON_REDIS", "CRON_ARG_STALE", "INHERITED"):
        monkeypatch.setenv(name, "node's")
    await start(["env"], 'env = { OWN = "é" }', trace)
    await client.put_host(Host(name="db1", address="127.0.0.1:1"))
    run = await details(
        client, at="2020-01-31T03:00Z", host="db1", kwargs={"dry-run": True, "to": {"a": [1]}}
    )
    variables = dict(line.partition("=")[::2] for line in run.output.splitlines())
    assert {name: value for name, value in variables.items() if name.startswith(("CRON_", "KEYSPACE"))} == {
        "CRON_JOB_ID": "job",
        "CRON_RUN_ID": run.id,
        "CRON_SCHEDULED_AT": "2020-01-31T03:00:00Z",
        "CRON_ATTEMPT": "1",
        "CRON_HOST": "db1",
        "CRON_HOST_ADDRESS": "127.0.0.1:1",
        "CRON_ARG_DRY_RUN": "true",
        "CRON_ARG_TO": '{"a":[1]}',
    }
    assert [variables[name] for name in ("INHERITED", "OWN", "TRACEPARENT")] == ["node's", "é", "00-ab-cd-01"]


async def test_work_that_a_command_starts_can_report_back(start, client):
    await start("printf %s $CRON_CALLBACK_TOKEN > token; echo started $CRON_CALLBACK_TOKEN")
    await client.put(job(completion="callback", keep_output="always"))
    await stored_when(client, lambda stored: [run.status for run in stored.active] == ["awaiting"])
    assert await client.complete(Path("token").read_text(), output="done")
    run = await client.get_run("job")
    assert (run.status, run.output) == ("succeeded", "started ***\ndone")


async def test_stored_text_is_only_ever_a_value(start, client, tmp_path):
    await start('printf "%s|" "$CRON_JOB_ID" "$CRON_ARG_A" "$CRON_ARG_B_TOUCH_C"')
    text = "$(touch a) `touch a`'\"; touch a #"
    run = await details(client, id=text, kwargs={"a": f"{text}\n", "b;touch c": "x"})
    assert run.output == f"{text}|{text}\n|x|"
    assert os.listdir(tmp_path) == ["jobs.toml"]


async def test_an_own_command_fails_once_and_its_text_stays_out_of_redis(
    job_file, start_node, client, redis_server, namespace
):
    await client.put_group(Group(name="stored", retries=1, backoff=0))
    fields = 'at = 2020-01-01T00:00:00Z\ncommand = "echo out; echo err >&2; exit 3 # unseen"'
    await start_node(job_file(f'[jobs.job]\n{fields}\n[jobs.member]\ngroup = "stored"\n{fields}'))
    assert [(await ended(client, id=id))[0].attempt for id in ("job", "member")] == [1, 2]
    run = await client.get_run("job")
    assert (run.status, run.error, run.output) == ("failed", "the command exited with code 3", "out\nerr\n")
    assert "unseen" not in repr(contents(redis_server.admin, namespace))


async def test_output_is_kept_unless_the_job_says_otherwise_and_is_masked(start, client):
    await start(
        "cat; pwd; echo $PGPASSWORD", 'env = { PGPASSWORD = "hunter2hunter2" }\ncwd = "/"\nstdin = "in "'
    )
    assert (await details(client)).output == "in /\n***\n"
    for keep in ("failures", "never"):
        assert (await details(client, id=keep, keep_output=keep)).output == ""


async def test_inherited_secrets_are_masked_and_what_only_looks_secret_is_not(start, client, monkeypatch):
    secret = {"CACHE_URL": "redis://:hunter2hunter2@cache/0", "API_TOKEN": "not-utf8-\udcff"}
    harmless = {"PWD": os.getcwd(), "XDG_SESSION_CLASS": "background", "TOKEN_FILE": "/run/token"}
    for name, value in (secret | harmless).items():
        monkeypatch.setenv(name, value)
    await start(["printenv", *secret, *harmless])
    assert (await details(client)).output.split() == ["redis://:***@cache/0", "***", *harmless.values()]


@pytest.mark.parametrize(
    ("run", "more", "fields", "reason"),
    [
        (["no-such-program"], "", {}, "there is no program 'no-such-program'; install it, or give its full"),
        (["ls -p hunter2"], "", {}, "there is no program 'ls ...'; give each argument"),
        (["./jobs.toml"], "", {}, "the program './jobs.toml' cannot be run"),
        (["./windows"], "", {}, "'./windows' cannot be started: its interpreter does not exist"),
        ("true", 'shell = "/no/shell"', {}, "there is no program '/no/shell'"),
        ("true", 'cwd = "/no/folder"', {}, "there is no folder '/no/folder' to run in"),
        ("true", "", {"args": [1]}, "a command takes no args"),
        ("true", "", {"kwargs": {"a": "\0"}}, "CRON_ARG_A would have a NUL"),
        ("true", "", {"kwargs": {"a": 1, "A": 2}}, "two of the kwargs would both be CRON_ARG_A"),
        ("no-such-program", "", {"retries": 0}, "code 127: the shell did not find a program"),
        ("kill -9 $$", "", {"retries": 0}, "the command was killed by SIGKILL"),
    ],
)
async def test_a_failure_has_a_plain_reason(start, client, run, more, fields, reason):
    Path("windows").write_bytes(b"#!/bin/sh\r\ntrue\r\n")
    Path("windows").chmod(0o755)
    await start(run, more)
    failed = await details(client, **fields)
    assert (failed.status, failed.attempt) == ("failed", 1)
    assert reason in failed.error


async def test_a_flood_leaves_its_end(start, client):
    await start("yes | head -c 50000000; echo the end")
    output = (await details(client)).output
    assert output.endswith("y\nthe end\n") and len(output) == 16 * 1024


@LINUX
async def test_a_cancel_lets_every_process_clean_up(start, client):
    inner = "trap 'echo cleaned; exit' TERM; sleep 600 & echo $$ $! > pids; wait"
    await start(["sh", "-c", 'setsid sh -c "$0" & wait', inner])
    await client.put(job())
    pids = await pids_in("pids")
    await client.cancel_run("job")
    assert (await ended(client))[0].status == "cancelled"
    assert (await client.get_run("job")).output == "cleaned\n"
    assert not any(map(is_alive, pids))


@LINUX
async def test_what_ignores_sigterm_is_killed_after_the_grace(start, client, monkeypatch):
    monkeypatch.setattr(runner, "GRACE_S", 0.3)
    await start("trap '' TERM; sleep 600 & echo $$ $! > pids; wait")
    assert (await outcome(client, timeout="500ms", retries=0)).status == "timed_out"
    assert not any(map(is_alive, await pids_in("pids")))


@LINUX
async def test_leftovers_are_stopped_unless_they_left_the_session(start, client):
    await start("sleep 600 & a=$!; setsid sleep 600 & echo $a $! > pids")
    run = await details(client)
    leftover, server = await pids_in("pids")
    assert is_alive(server)
    os.kill(server, signal.SIGKILL)
    assert not is_alive(leftover)
    assert run.status == "succeeded" and "stopping what the command left running" in run.output


@LINUX
async def test_a_stop_past_the_drain_loses_an_own_command_and_leaves_nothing(job_file, start_node, client):
    children = children_of("self")
    command = "trap '' TERM; echo begun; echo $$ > pids; sleep 600"
    node = await start_node(job_file(f'[jobs.job]\nat = 2020-01-01T00:00:00Z\ncommand = "{command}"'))
    await pids_in("pids")
    await node.stop()
    run = await client.get_run("job")
    assert (run.status, run.output) == ("lost", "begun\n")
    assert set(children_of("self")) <= set(children)


@LINUX
async def test_a_watchdog_that_was_killed_is_replaced(start, client):
    older = set(children_of("self"))
    await start("true")
    await outcome(client)
    (first,) = set(children_of("self")) - older
    os.kill(first, signal.SIGKILL)
    await eventually(lambda: not is_alive(first))
    assert (await outcome(client, id="second", retries=0)).status == "succeeded"
    (second,) = set(children_of("self")) - older
    assert is_alive(second)


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can become another user")
async def test_root_runs_a_command_as_its_user(start, client):
    await start("echo $(id -un) $(id -G) $HOME > /dev/stderr", 'user = "nobody"\ncwd = "/"')
    user = pwd.getpwnam("nobody")
    assert (await details(client)).output == f"nobody {user.pw_gid} {user.pw_dir}\n"


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can become another user")
@pytest.mark.parametrize(("user", "inherits"), [("nobody", False), ("root", True)])
async def test_another_user_inherits_only_what_cron_gives(start, client, monkeypatch, user, inherits):
    for name in ("DATABASE", "PATH_TO_VAULT", "TZ", "LC_TIME"):
        monkeypatch.setenv(name, "UTC" if name == "TZ" else "C")
    await start(["env"], f'user = "{user}"\ncwd = "/"\nenv = {{ OWN = "1" }}')
    names = {line.partition("=")[0] for line in (await details(client)).output.splitlines()}
    assert names >= {"PATH", "TZ", "LC_TIME", "HOME", "USER", "LOGNAME", "OWN", "CRON_RUN_ID"}
    assert ("DATABASE" in names, "PATH_TO_VAULT" in names) == (inherits, inherits)


@pytest.mark.parametrize(("user", "reason"), [("no-such-user", "has no user"), ("root", "only root can")])
async def test_a_node_that_cannot_become_the_user_does_not_start(start, client, monkeypatch, user, reason):
    monkeypatch.setattr(os, "geteuid", lambda: 1000)
    with pytest.raises(InvalidInput, match=rf"jobs.toml: commands.work: .*{reason}"):
        await start("true", f'user = "{user}"\n[jobs.job]\nmanual = true\nhandler = "work"')
    assert await client.get("job") is None
