import asyncio
import email
import sys
from contextlib import asynccontextmanager, contextmanager
from functools import wraps

import pytest

from keyspace_cron.declare.decorators import handler, lifespan, middleware, scheduled
from keyspace_cron.declare.sources import load_sources
from keyspace_cron.errors import InvalidInput
from keyspace_cron.model.job import Job

IMPORT = "from keyspace_cron.declare.decorators import handler, scheduled\n"


def module_with(name, decorator="@handler", imports=""):
    return f"{IMPORT}{imports}\n{decorator}\ndef {name}(): return {name!r}\n"


def test_handlers_get_a_name_a_kind_and_a_limit():
    @handler
    async def fetch(): ...

    @handler("named", concurrency=3)
    def plain():
        return 7

    class Service:
        def method(self): ...

    service = Service()
    found = load_sources([fetch, plain, service.method, service.method, fetch]).handlers
    summary = {name: (one.kind, one.concurrency) for name, one in found.items()}
    assert summary == {"fetch": ("async", 100), "named": ("thread", 3), "method": ("thread", 10)}
    assert plain() == 7


@pytest.mark.parametrize("finish", [asyncio.run, lambda coroutine: coroutine])
async def test_an_async_handler_under_a_plain_decorator_still_runs(finish):
    async def work():
        return 7

    wrapper = wraps(work)(lambda: finish(work()))
    loaded = load_sources([wrapper]).handlers["work"]
    assert (loaded.kind, await loaded.function()) == ("async", 7)


def test_scheduled_declares_jobs_under_the_handlers_final_name():
    @handler("report")
    @scheduled(cron="0 3 * * *")
    @scheduled(id="weekly", every="7d", kwargs={"full": True})
    def make(full=False): ...

    assert load_sources([make]).definitions.jobs == [
        Job(id="report", cron="0 3 * * *", handler="report"),
        Job(id="weekly", every="7d", handler="report", kwargs={"full": True}),
    ]


def test_what_cannot_work_is_refused():
    def generator():
        yield

    async def coroutine(): ...

    for attempt, words in [
        (lambda: handler(generator), "generator"),
        (lambda: handler(concurrency=0), "concurrency"),
        (lambda: middleware(lambda run, call_next: None), "async def"),
        (lambda: middleware(coroutine), "call_next"),
        (lambda: lifespan(coroutine), "yields"),
        (lambda: scheduled(coroutine), "by name"),
        (lambda: scheduled(delay="1h"), "delay"),
        (lambda: scheduled(cron="61 * * * *"), "61"),
        (lambda: load_sources([lambda: None]), "no name"),
        (lambda: load_sources([handler("p", process=True)(lambda: None)]), "top level"),
        (lambda: load_sources([Job(manual=True, handler="h")]), "needs an id"),
        (lambda: load_sources(["missing.py"]), "no such file"),
        (lambda: load_sources([7]), "a source is"),
    ]:
        with pytest.raises(InvalidInput, match=words):
            attempt()


@pytest.mark.parametrize("form", ["async generator", "async manager", "generator", "manager"])
async def test_a_lifespan_yields_the_state_and_cleans_up(form):
    events = []

    def plain():
        yield "state"
        events.append("closed")

    async def asynchronous():
        for state in plain():
            yield state

    function = {
        "async generator": asynchronous,
        "async manager": asynccontextmanager(asynchronous),
        "generator": plain,
        "manager": contextmanager(plain),
    }[form]
    async with load_sources([lifespan(function)]).lifespan() as state:
        events.append(state)
    assert events == ["state", "closed"]


def test_a_folder_gives_its_files_once_and_skips_what_is_not_ours(write, tmp_path):
    write("first.py", module_with("one", imports="from second import two"))
    write("second.py", module_with("two", '@scheduled(every="1h")'))
    write("deeper/jobs.toml", '[jobs.a]\nmanual = true\nhandler = "one"')
    write("ruff.toml", "line-length = 100")
    write("env/pyvenv.cfg", "")
    for skipped in ("_private.py", ".hidden/a.py", "env/a.py", "setup.py"):
        write(skipped, "raise SystemExit")
    found = load_sources([tmp_path, str(tmp_path / "second.py"), "first"])
    assert sorted(found.handlers) == ["one", "two"]
    assert sorted(job.id for job in found.definitions.jobs) == ["a", "two"]


def test_a_file_is_one_module_by_either_of_its_names(write, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write("chores/a.py", module_with("one"))
    write("chores/b.py", "import chores.a\nalso = chores.a.one")
    assert list(load_sources(["chores"]).handlers) == ["one"]


def test_a_file_in_a_package_can_import_relatively(write):
    write("shop/__init__.py", "")
    write("shop/common.py", module_with("one"))
    path = write("shop/tasks.py", "from .common import one")
    assert load_sources([path]).handlers["one"].function.__module__ == "shop.common"


def test_a_name_declared_twice_names_both_places(write, tmp_path):
    write("a/tasks.py", module_with("same"))
    write("b/tasks.py", module_with("same"))
    with pytest.raises(InvalidInput, match=r'handler "same".*a/tasks.py, line 3 and .*b/tasks.py, line 3'):
        load_sources([tmp_path])
    files = [write(name, '[jobs.a]\nmanual = true\nhandler = "h"') for name in ("1.toml", "2.toml")]
    with pytest.raises(InvalidInput, match=r'job "a".*1.toml and .*2.toml'):
        load_sources(files)


def test_a_file_named_like_an_installed_module_does_not_hide_it(write):
    path = write("email.py", module_with("send", imports="import email.message"))
    assert load_sources([path]).handlers["send"].function() == "send"
    assert sys.modules["email"] is email


def test_an_import_that_could_mean_two_modules_is_refused(write):
    write("email.py", "")
    with pytest.raises(InvalidInput, match=r"report.py, line 1: `import email`.*rename"):
        load_sources([write("report.py", "from email import send")])


@pytest.mark.parametrize(
    ("code", "error"),
    [
        ("def (", "SyntaxError"),
        ("import json; json.loads('')", "JSONDecodeError"),
        ("import not_installed_", "ModuleNotFoundError"),
        ("raise SystemExit(3)", "SystemExit"),
        ("scheduled(every='soon')", "every"),
    ],
)
def test_a_file_that_fails_to_import_gives_its_line(write, code, error):
    with pytest.raises(InvalidInput, match=f"broken.py, line 2: {error}"):
        load_sources([write("broken.py", IMPORT + code)])
