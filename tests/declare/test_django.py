"""Django can be set up only once in a process, so these run in one of their own."""

import os
import subprocess
import sys

SETTINGS = """
INSTALLED_APPS = ["django.contrib.contenttypes"]
DATABASES = {"default": {"ENGINE": "django.db.backends.sqlite3", "NAME": "db.sqlite3"}}
"""
TASKS = """
from asgiref.sync import sync_to_async
from django.contrib.contenttypes.models import ContentType  # fails unless Django is set up
from django.db import connections
from keyspace_cron.declare.decorators import handler

used = []

@handler
def plain():
    used.append(connections["default"])
    return used[-1].cursor().execute("select 7").fetchone()[0]

@handler
async def asynchronous():
    return await sync_to_async(plain)()
"""
MAIN = """
import asyncio, sys
from keyspace_cron.declare.sources import setup_django
from keyspace_cron.targets.function.django import with_django
from keyspace_cron.declare.sources import load_sources

setup_django(sys.argv[1])
call = {name: with_django(one).function for name, one in load_sources(["tasks.py"]).handlers.items()}
print(call["plain"](), asyncio.run(call["asynchronous"]()))
print([wrapper.connection for wrapper in sys.modules["tasks"].used])
"""


def run(folder, settings):
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(map(os.path.abspath, sys.path))}
    command = [sys.executable, "-c", MAIN, settings]
    return subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True, timeout=90)


def test_plain_and_async_handlers_use_the_orm_and_leave_no_connection_open(write, tmp_path):
    write("site_settings.py", SETTINGS)
    write("tasks.py", TASKS)
    result = run(tmp_path, "site_settings")
    assert result.stdout == "7 7\n[None, None]\n", result.stderr


def test_missing_settings_are_named(tmp_path):
    assert "InvalidInput: absent.settings: there is no such" in run(tmp_path, "absent.settings").stderr
