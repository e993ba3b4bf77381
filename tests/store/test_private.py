import os
import shutil
import signal
import stat
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import pytest
import redis

from keyspace_cron.errors import StoreRefused
from keyspace_cron.store.redis import private
from keyspace_cron.store.redis.private import PrivateRedis, find_private
from keyspace_cron.store.redis.url import parse_redis_url
from tests.support.servers import server_program

# Stands in for a node: on Ctrl-C it makes one last write.
USER = """
import pathlib, signal, sys, redis
from keyspace_cron.store.redis.private import PrivateRedis
with PrivateRedis(pathlib.Path(sys.argv[1])) as server:
    signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT])
    client = redis.Redis.from_url(server.url, protocol=2)
    client.set("state", "running")
    print("ready", flush=True)
    signal.sigwait([signal.SIGINT])
    client.blpop("nothing", 0.3)
    client.set("state", "drained")
"""


@pytest.fixture
def folder(tmp_path):
    return tmp_path / "data"


def connect(server):
    path = parse_redis_url(server.url).socket_path
    return redis.Redis(unix_socket_path=path, protocol=2, decode_responses=True)


@contextmanager
def another_user(folder):
    command = [sys.executable, "-c", USER, folder]
    with subprocess.Popen(command, stdout=subprocess.PIPE, start_new_session=True) as process:
        try:
            assert process.stdout.readline() == b"ready\n"
            yield process
        finally:
            process.kill()


def only_program(monkeypatch, tmp_path, name, script):
    program = tmp_path / name
    program.write_text(f"#!/bin/sh\n{script}\n")
    program.chmod(0o700)
    monkeypatch.setenv("PATH", str(tmp_path))


def test_it_is_private_and_set_up_for_jobs(folder):
    with PrivateRedis(folder) as server:
        assert server.started
        expected = {
            "port": "0",
            "appendonly": "yes",
            "maxmemory-policy": "noeviction",
            "notify-keyspace-events": "xE",
        }
        assert expected.items() <= connect(server).config_get().items()
    assert stat.S_IMODE(folder.stat().st_mode) == 0o700
    assert (folder / ".gitignore").read_text() == "*\n"


@pytest.mark.parametrize("name", ["data", 'it\'s a "folder" #1?%41 é', "deep/" * 40])
def test_it_is_found_while_it_runs_and_keeps_its_data(tmp_path, name):
    folder = tmp_path / name
    assert find_private(folder) is None
    with PrivateRedis(folder) as server:
        connect(server).set("job", "kept")
        assert find_private(folder) == server.url
    assert find_private(folder) is None
    with PrivateRedis(folder) as server:
        assert connect(server).get("job") == "kept"


def test_the_last_to_leave_stops_a_shared_server(folder):
    with another_user(folder) as first, PrivateRedis(folder) as second:
        assert not second.started
        first.send_signal(signal.SIGINT)
        assert first.wait() == 0
        assert connect(second).get("state") == "drained"
    assert find_private(folder) is None


def test_racing_starts_get_one_server(folder):
    together = threading.Barrier(4, timeout=30)

    def use(_):
        together.wait()
        with PrivateRedis(folder) as server:
            together.wait()
            return server.started, connect(server).info()["process_id"]

    with ThreadPoolExecutor(4) as pool:
        started, pids = zip(*pool.map(use, range(4)), strict=True)
    assert sum(started) == len(set(pids)) == 1
    assert find_private(folder) is None


def test_the_server_of_a_killed_user_is_adopted(folder):
    with another_user(folder) as process:
        process.kill()
    with PrivateRedis(folder) as server:
        assert not server.started
        assert connect(server).get("state") == "running"
    assert find_private(folder) is None


def test_a_killed_server_starts_again_with_its_data(folder):
    with PrivateRedis(folder) as server:
        connect(server).set("job", "kept")
        os.kill(connect(server).info()["process_id"], signal.SIGKILL)
    assert find_private(folder) is None
    with PrivateRedis(folder) as server:
        assert connect(server).get("job") == "kept"


def test_ctrl_c_leaves_it_up_while_its_user_drains(folder):
    with another_user(folder) as process:
        os.killpg(process.pid, signal.SIGINT)
        assert process.wait() == 0
    with PrivateRedis(folder) as server:
        assert server.started
        assert connect(server).get("state") == "drained"


def test_it_waits_for_the_data_to_load(folder, tmp_path, monkeypatch):
    with PrivateRedis(folder) as server:
        connect(server).eval("for i = 1, 3000 do redis.call('SET', i, i) end", 0)
    only_program(
        monkeypatch, tmp_path, "valkey-server", f'exec "{server_program()}" "$@" --key-load-delay 100'
    )
    with PrivateRedis(folder) as server:
        assert connect(server).dbsize() == 3000


def test_it_stops_even_if_its_folder_was_deleted(folder):
    with PrivateRedis(folder) as server:
        pid = connect(server).info()["process_id"]
        shutil.rmtree(folder)
    with pytest.raises(ProcessLookupError):
        os.kill(pid, 0)


def test_a_missing_program_is_explained(folder, monkeypatch):
    monkeypatch.setenv("PATH", str(folder))
    with pytest.raises(StoreRefused, match=r"apt install redis-server.*--redis"), PrivateRedis(folder):
        pass


def test_a_failed_start_shows_the_log(folder):
    folder.mkdir()
    (folder / "appendonly.aof").write_text("damaged\n")
    with pytest.raises(StoreRefused, match=r"(?s)--redis.*Bad file format"), PrivateRedis(folder):
        pass


def test_an_unusable_folder_is_explained(folder):
    folder.touch()
    with pytest.raises(StoreRefused, match="folder that you can write to"), PrivateRedis(folder):
        pass


def test_a_link_that_others_could_change_is_not_used(tmp_path, monkeypatch):
    monkeypatch.setattr(private, "_SHORTCUTS", tmp_path)
    links = tmp_path / f"keyspace-cron-{os.geteuid()}"
    links.mkdir()
    links.chmod(0o777)
    with pytest.raises(StoreRefused, match="only you can open"), PrivateRedis(tmp_path / ("deep/" * 40)):
        pass
