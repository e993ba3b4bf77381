"""What `run` tells its log and Sentry about attempts."""

import asyncio
import json
from pathlib import Path

from tests.node import talkers
from tests.support.receiver import Receiver

KINDS = ["on_loop", "in_thread", "in_process"]
SECRET = "s3cr3t-" + "t0ken"


async def test_sentry_gets_one_event_for_each_failed_run_and_json_lines_name_their_run(cli, launch):
    fields = 'at = "2020-01-01T00:00Z"\nretries = 2\nbackoff = "1ms"\n'
    fields += f'kwargs = {{then = "raise", token = "{SECRET}"}}\n'
    Path("jobs.toml").write_text("".join(f'[jobs.{kind}]\nhandler = "{kind}"\n{fields}' for kind in KINDS))
    async with Receiver() as sentry:
        dsn = f"http://key@127.0.0.1:{sentry.port}/1"
        Path("tasks.py").write_text(
            f"{Path(talkers.__file__).read_text()}\nimport sentry_sdk\nsentry_sdk.init({dsn!r})"
        )
        node = launch("run", "tasks", "jobs.toml", "--log-format", "json")
        await sentry.wait_for(3)
        assert await asyncio.to_thread(node.stop) == 0

    items = [json.loads(line) for request in sentry.requests for line in request.body.splitlines()]
    events = [item for item in items if "exception" in item]
    assert sorted(event["tags"]["job_id"] for event in events) == sorted(KINDS)
    assert SECRET not in str(items)
    for event in events:
        cause, error = event["exception"]["values"]
        assert (cause["type"], error["type"], error["value"]) == ("KeyError", "Refusal", "no entry for ***")
        frames = error["stacktrace"]["frames"]
        assert [frame["function"] for frame in frames] == [event["tags"]["job_id"], "talk"]
        assert "raise Refusal" in frames[-1]["context_line"]

    lines = [json.loads(line) for line in node.text().splitlines()]
    for kind in KINDS:
        ours = [line for line in lines if line.get("job_id") == kind]
        runs = [line for line in ours if line["event"] == "run"]
        assert [run["level"] for run in runs] == ["warning", "warning", "error"]
        assert [line["run_id"] for line in ours if line.get("logger")] == [runs[0]["id"]] * 3


def test_text_lines_name_their_run(cli, launch):
    Path("tasks.py").write_text(Path(talkers.__file__).read_text())
    cli.ok("add", "job", "--delay", "0", "--handler", "in_process")
    node = launch("run", "tasks", "--max-details", "1 MiB")
    node.wait_for("succeeded job")
    (run,) = cli.json("runs", "job")
    assert node.text().count("job says") == node.text().count(f"[job {run['id']}] job says") == 1


async def test_a_notice_is_not_logged_as_a_run_of_its_job(cli, launch):
    async with Receiver() as chat:
        Path("jobs.toml").write_text(
            f'[jobs.backup]\nat = 2020-01-01T00:00:00Z\ncommand = "false"\nnotify = "{chat.url}"'
        )
        node = launch("run", "jobs.toml")
        await asyncio.to_thread(node.wait_for, "notified  about backup in ")
    assert "failed    backup" in node.text() and "succeeded" not in node.text()


def test_max_details_must_be_a_size(cli, launch):
    node = launch("run", "--max-details", "lots")
    assert node.wait(40) != 0
    assert 'write it like "32MiB"' in node.text()
