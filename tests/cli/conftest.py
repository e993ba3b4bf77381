import json
import os
import subprocess
import sys
from contextlib import ExitStack
from typing import NamedTuple

import pytest

from keyspace_cron.cli.app import execute
from tests.support.waiting import eventually_sync


class Result(NamedTuple):
    status: int
    out: str
    err: str


@pytest.fixture(autouse=True)
def clean_surroundings(monkeypatch, tmp_path):
    for name in list(os.environ):
        if name == "REDIS_URL" or (name.startswith("KEYSPACE_CRON_") and "_TEST_" not in name):
            monkeypatch.delenv(name)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))


class Cli:
    """Runs commands in this process."""

    def __init__(self, capsys):
        self._capsys = capsys

    def __call__(self, *arguments):
        return Result(execute([str(argument) for argument in arguments]), *self._capsys.readouterr())

    def ok(self, *arguments):
        result = self(*arguments)
        assert result.status == 0, result
        return result.out

    def json(self, *arguments):
        return json.loads(self.ok(*arguments, "--json"))


@pytest.fixture
def bare_cli(capsys):
    """With no Redis named."""
    return Cli(capsys)


@pytest.fixture
def cli(bare_cli, clean_surroundings, monkeypatch, redis_server, namespace):
    monkeypatch.setenv("KEYSPACE_CRON_REDIS", redis_server.url)
    monkeypatch.setenv("KEYSPACE_CRON_NAMESPACE", namespace)
    return bare_cli


class Launched(subprocess.Popen):
    def text(self):
        return self.log.read_text()

    def wait_for(self, text):
        eventually_sync(lambda: text in self.text() or self.poll() is not None, 40)
        assert text in self.text()

    def stop(self):
        self.terminate()
        return self.wait(40)


@pytest.fixture
def launch(tmp_path):
    """Starts a real process, with both its outputs in one file unless told otherwise."""
    with ExitStack() as stack:
        logs = (tmp_path / f"output-{number}.log" for number in range(100))

        def start(*arguments, **options):
            log = next(logs)
            file = stack.enter_context(log.open("wb"))
            command = [sys.executable, "-m", "keyspace_cron", *map(str, arguments)]
            options = {"stdin": subprocess.DEVNULL, "stdout": file, "stderr": file} | options
            process = stack.enter_context(Launched(command, **options))
            process.log = log
            stack.callback(process.stop)
            return process

        yield start
