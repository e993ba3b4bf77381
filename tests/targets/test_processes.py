import asyncio
import importlib.util
import os
import signal
import subprocess
import sys
import threading

import pytest

from keyspace_cron.targets.base import Fail, HandlerError, Retry, RunContext
from keyspace_cron.targets.function.processes import Processes

RUN = RunContext("run1", "job", 0, 2, state=threading.Lock())

HANDLERS = """
import asyncio, os, re, subprocess, sys, time
from pathlib import Path
from keyspace_cron.targets.base import Fail, Retry, RunContext, current_run
from keyspace_cron.targets.function.processes import Processes

built_on_import = Processes()

def note(path):
    run = current_run()
    Path(path).write_text(f"{os.getpid()} {run.id} {run.attempt} {run.state}")

async def note_later(path):
    await asyncio.sleep(0)
    note(path)

def execute(code):
    exec(code)

def hang(path):
    sleeper = subprocess.Popen(["sleep", "100"])
    Path(path).write_text(f"{os.getpid()} {sleeper.pid}")
    re.match("(a+)+$", "a" * 32 + "b")  # holds the interpreter lock for minutes

def outlast(path):
    note(path)
    while os.path.exists(path):
        time.sleep(0.01)

async def main():
    processes = Processes()
    try:
        await processes.call(globals()[sys.argv[1]], sys.argv[2:], {}, RunContext("run1", "job", 0, 1))
    finally:
        await processes.close()
"""
GUARDED = """
if __name__ == "__main__":
    import signal
    signal.signal(signal.SIGINT, lambda *_: None)
    asyncio.run(main())
"""


@pytest.fixture
async def processes():
    processes = Processes()
    yield processes
    await processes.close()


@pytest.fixture
def script(tmp_path):
    path = tmp_path / "my handlers.py"
    path.write_text(HANDLERS + GUARDED)
    return path


@pytest.fixture
def handlers(script):
    spec = importlib.util.spec_from_file_location("loaded.by_path", script)
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


@pytest.fixture
def notes(tmp_path):
    return tmp_path / "notes"


async def until(condition):
    async with asyncio.timeout(60):
        while not condition():
            await asyncio.sleep(0.02)


async def words(notes):
    await until(lambda: notes.exists() and notes.read_text())
    return notes.read_text().split()


def gone(pid):
    state = subprocess.run(["ps", "-o", "stat=", "-p", pid], capture_output=True, text=True).stdout.strip()
    return state[:1] in ("", "Z")


async def test_plain_and_async_functions_share_a_child_and_see_their_run(processes, handlers, notes):
    await processes.call(handlers.note, [str(notes)], {}, RUN)
    pid, *run = await words(notes)
    assert int(pid) != os.getpid()
    assert run == ["run1", "2", "None"]

    notes.unlink()
    await processes.call(handlers.note_later, [], {"path": str(notes)}, RUN)
    assert await words(notes) == [pid, *run]

    await processes.close()
    assert gone(pid)


async def test_errors_come_back_readable(processes, handlers):
    async def raised(kind, code):
        with pytest.raises(kind) as caught:
            await processes.call(handlers.execute, [code], {}, RUN)
        return caught.value

    retry = await raised(Retry, "raise Retry('busy', after=90)")
    assert (str(retry), retry.after) == ("busy", Retry(after=90).after)
    assert str(await raised(Fail, "raise Fail('no')")) == "no"
    assert str(await raised(HandlerError, "sys.exit(3)")).startswith("SystemExit: 3\n")
    text = str(await raised(HandlerError, "1 / 0"))
    assert text.startswith("ZeroDivisionError: division by zero\n")
    assert "exec(code)" in text
    assert "function/processes.py" not in text


@pytest.mark.parametrize(
    ("code", "ending"),
    [
        ("os._exit(7)", "exited with code 7"),
        ("os.kill(os.getpid(), 9)", "was killed by SIGKILL"),
        ("os._exit(7) if os.fork() else time.sleep(200)", "exited with code 7"),
    ],
)
async def test_a_child_that_dies_is_reported_and_replaced(processes, handlers, code, ending):
    with pytest.raises(HandlerError, match=ending):
        await processes.call(handlers.execute, [code], {}, RUN)
    await processes.call(handlers.execute, ["pass"], {}, RUN)


async def test_a_child_that_died_while_idle_costs_no_attempt(processes, handlers, notes):
    await processes.call(handlers.note, [str(notes)], {}, RUN)
    pid, *_ = await words(notes)
    os.kill(int(pid), signal.SIGKILL)
    await until(lambda: gone(pid))
    await processes.call(handlers.note, [str(notes)], {}, RUN)
    assert (await words(notes))[0] != pid


async def test_cancelling_kills_the_child_and_what_it_started(processes, handlers, notes):
    call = asyncio.create_task(processes.call(handlers.hang, [str(notes)], {}, RUN))
    child, sleeper = await words(notes)
    call.cancel()
    with pytest.raises(asyncio.CancelledError):
        await call
    assert gone(child)
    await until(lambda: gone(sleeper))


async def test_a_package_imported_by_path_keeps_its_relative_imports(processes, script, notes, monkeypatch):
    folder = script.parent
    (folder / "__init__.py").touch()
    (folder / "words.py").write_text("GREETING = 'hello'")
    (folder / "tasks.py").write_text("from . import words\ndef greet(path): path.write_text(words.GREETING)")
    spec = importlib.util.spec_from_file_location("package_by_path", folder / "__init__.py")
    monkeypatch.setitem(sys.modules, spec.name, importlib.util.module_from_spec(spec))
    await processes.call(importlib.import_module("package_by_path.tasks").greet, [notes], {}, RUN)
    assert notes.read_text() == "hello"


async def test_closing_ends_a_call_under_way(processes, handlers, notes):
    call = asyncio.create_task(processes.call(handlers.hang, [str(notes)], {}, RUN))
    child, _ = await words(notes)
    await processes.close()
    assert gone(child)
    with pytest.raises(HandlerError, match="SIGKILL"):
        await call


async def test_a_nested_function_is_refused(processes):
    with pytest.raises(Fail, match="top level of a module"):
        await processes.call(lambda: None, [], {}, RUN)


async def test_children_die_with_a_killed_parent(script, notes):
    with subprocess.Popen([sys.executable, script, "hang", notes]) as parent:
        try:
            pids = await words(notes)
        finally:
            parent.kill()
    await until(lambda: all(map(gone, pids)))


async def test_ctrl_c_does_not_reach_a_child(script, notes):
    with subprocess.Popen([sys.executable, script, "outlast", notes], process_group=0) as parent:
        try:
            await words(notes)
            os.killpg(parent.pid, signal.SIGINT)
            notes.unlink()
            assert parent.wait(60) == 0
        finally:
            parent.kill()


def test_a_script_without_a_main_guard_is_told_the_fix(script, notes):
    script.write_text(HANDLERS + "asyncio.run(main())")
    result = subprocess.run(
        [sys.executable, script, "note", notes], capture_output=True, text=True, timeout=60
    )
    assert "Fail: the handler's file starts a node when it is imported" in result.stderr
    assert not notes.exists()
