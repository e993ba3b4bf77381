"""A Django project whose handlers use the ORM, under `keyspace-cron run --django`."""

import sqlite3
from contextlib import closing

import pytest

from keyspace_cron import Client
from tests.support.waiting import eventually

PROJECT = {
    "shop/__init__.py": "",
    "shop/settings.py": """
INSTALLED_APPS = ["shop"]
DEFAULT_AUTO_FIELD = "django.db.models.AutoField"
# Connections that persist, so that one is replaced only for a reason.
DATABASES = {
    "default": {
        "ENGINE": "shop.backend", "NAME": "db.sqlite3", "CONN_MAX_AGE": 3600, "CONN_HEALTH_CHECKS": True,
    }
}
""",
    "shop/backend/__init__.py": "",
    "shop/backend/base.py": """
import sqlite3
from django.db.backends.sqlite3 import base

class DatabaseWrapper(base.DatabaseWrapper):
    def is_usable(self):  # SQLite's always says yes; a database server's backend asks, like this
        try:
            return bool(self.connection.execute("select 1").fetchone())
        except sqlite3.Error:
            return False
""",
    "shop/models.py": """
from django.db import models

class Visit(models.Model):
    connection = models.TextField()

class Tenant(models.Model):
    id = models.TextField(primary_key=True)
    frequency = models.TextField()
""",
    "shop/tasks.py": """
import os, time, uuid
from asgiref.sync import sync_to_async
from django.db import connection
from django.db.backends.signals import connection_created
from django.db.models import F
from django.dispatch import receiver
from keyspace_cron import BlockingClient, handler
from shop.models import Tenant, Visit

cron = BlockingClient(os.environ["REDIS_URL"], namespace="shop")

@receiver(connection_created)
def label(connection, **_):
    connection.label = uuid.uuid4().hex

def visit(then):
    Visit.objects.count()
    Visit.objects.create(connection=connection.label)
    if then == "break":  # behind Django's back, as a server that restarts does
        connection.connection.close()
    elif then == "age":
        connection.close_at = time.monotonic()

@handler(concurrency=1)
def plain(then):
    visit(then)

@handler(process=True, concurrency=1)
def child(then):
    visit(then)

@handler
async def asynchronous(then):
    await Visit.objects.acount()
    await sync_to_async(visit)(then)

@handler
def reconcile():
    jobs = ({"id": one.id, "every": one.frequency} for one in Tenant.objects.all())
    cron.sync(jobs, group="tenants")

@handler
def reconcile_by_values():
    cron.sync(Tenant.objects.values("id", every=F("frequency")), group="tenants")
""",
    # Sets Django up by hand, so that nothing looks after its connections.
    "by_hand.py": "import django\ndjango.setup()\nfrom shop.tasks import plain\n",
}


@pytest.fixture
async def project(terminal, own_redis):
    for name, text in PROJECT.items():
        (terminal.folder / name).parent.mkdir(parents=True, exist_ok=True)
        (terminal.folder / name).write_text(text)
    await terminal.run(f"""
        export REDIS_URL={own_redis.url} KEYSPACE_CRON_NAMESPACE=shop
        python -m django migrate --run-syncdb --settings shop.settings
    """)
    async with Client(own_redis.url, namespace="shop") as cron:
        with closing(sqlite3.connect(terminal.folder / "db.sqlite3", isolation_level=None)) as db:
            yield cron, db


async def call(cron, handler, *args):
    await cron.put({"id": "call", "manual": True, "handler": handler, "args": args, "retries": 0})
    run = await cron.trigger("call")

    async def ended():
        return next((one for one in await cron.runs("call") if one.id == run.id and one.finished_at), None)

    return await eventually(ended, 60)


async def test_broken_and_stale_connections_are_replaced_for_each_kind_of_handler(terminal, project):
    cron, db = project
    node = await terminal.start("keyspace-cron run shop.tasks --django shop.settings", ready="ready, with")
    # Numbered by first use. An async attempt has a thread of its own, and so a connection of its own.
    expected = {"plain": [0, 0, 1, 1, 2], "child": [0, 0, 1, 1, 2], "asynchronous": [0, 1, 2, 3, 4]}
    for handler, numbers in expected.items():
        for then in ("keep", "break", "keep", "age", "keep"):
            run = await call(cron, handler, then)
            assert run.status == "succeeded", (handler, then, run.error)
        used = [label for (label,) in db.execute("select connection from shop_visit order by id")][-5:]
        assert [list(dict.fromkeys(used)).index(label) for label in used] == numbers, handler
    assert await node.stop() == 0


async def test_without_the_option_a_broken_connection_fails_the_next_run(terminal, project):
    cron, _ = project
    await terminal.start(
        "DJANGO_SETTINGS_MODULE=shop.settings keyspace-cron run by_hand", ready="ready, with"
    )
    assert (await call(cron, "plain", "break")).status == "succeeded"
    assert "closed database" in (await call(cron, "plain", "keep")).error


async def test_sync_is_fed_from_a_queryset(terminal, project):
    cron, db = project
    await terminal.start("keyspace-cron run shop.tasks --django shop.settings", ready="ready, with")
    await cron.put_group({"name": "tenants", "handler": "plain"})

    async def after(handler):
        run = await call(cron, handler)
        assert run.status == "succeeded", run.error
        return {stored.id: stored.job.every.seconds async for stored in cron.jobs(group="tenants")}

    db.execute("insert into shop_tenant (id, frequency) values ('acme', '1h'), ('globex', '2h')")
    assert await after("reconcile") == {"acme": 3600, "globex": 7200}
    db.execute("delete from shop_tenant where id = 'acme'")
    db.execute("update shop_tenant set frequency = '3h'")
    assert await after("reconcile_by_values") == {"globex": 10_800}
