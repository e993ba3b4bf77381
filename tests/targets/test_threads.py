import asyncio
import contextvars
import subprocess
import sys
import threading

import pytest

from keyspace_cron.targets.base import describe_failure
from keyspace_cron.targets.threads import Threads


@pytest.fixture
def threads():
    threads = Threads()
    yield threads
    threads.close()


def throw(error):
    raise error


async def test_a_function_gets_its_arguments_and_a_copy_of_the_context(threads):
    name = contextvars.ContextVar("name")
    name.set("caller")

    def function(a, b):
        seen = name.get()
        name.set("thread")
        return a, b, seen

    assert await threads.call(function, 1, 2) == (1, 2, "caller")
    assert name.get() == "caller"


async def test_calls_never_queue_and_threads_are_reused(threads):
    barrier = threading.Barrier(20, timeout=30)

    def meet():
        barrier.wait()
        return threading.current_thread()

    first, second = [set(await asyncio.gather(*(threads.call(meet) for _ in range(20)))) for _ in "12"]
    assert len(first) == 20
    assert first == second


async def test_quick_calls_all_end_behind_one_that_blocks(threads):
    release = threading.Event()
    blocked = threads.call(release.wait, 30)
    for _ in range(50):
        assert await asyncio.gather(*(threads.call(abs, -n) for n in range(10))) == list(range(10))
    assert not blocked.done()
    release.set()
    assert await blocked


@pytest.mark.parametrize(
    "kind", [SystemExit, StopIteration, asyncio.CancelledError, KeyboardInterrupt, OSError]
)
async def test_any_error_comes_back_as_an_ordinary_one(threads, kind):
    with pytest.raises(Exception) as caught:
        await threads.call(throw, kind("why"))
    text = describe_failure(caught.value)
    assert text.startswith(f"{kind.__name__}: why\n")
    assert text.endswith("raise error")


async def test_idle_threads_leave_without_losing_a_call(threads, monkeypatch):
    monkeypatch.setattr("keyspace_cron.targets.threads.IDLE_S", 0.0001)
    for _ in range(300):
        thread = await threads.call(threading.current_thread)
    thread.join(30)
    assert not thread.is_alive()


async def test_closing_lets_idle_threads_leave(threads):
    thread = await threads.call(threading.current_thread)
    threads.close()
    thread.join(30)
    assert not thread.is_alive()


def test_a_function_may_end_after_its_loop_has_closed(threads, monkeypatch):
    crashes, release, before = [], threading.Event(), set(threading.enumerate())
    monkeypatch.setattr(threading, "excepthook", crashes.append)

    async def start():
        threads.call(release.wait)

    asyncio.run(start())
    [thread] = set(threading.enumerate()) - before
    threads.close()
    release.set()
    thread.join(30)
    assert not thread.is_alive()
    assert crashes == []


def test_a_stuck_function_does_not_block_exit():
    program = (
        "import asyncio, time\n"
        "from keyspace_cron.targets.threads import Threads\n"
        "async def main(): Threads().call(time.sleep, 600)\n"
        "asyncio.run(main())"
    )
    assert subprocess.run([sys.executable, "-c", program], timeout=60).returncode == 0
