"""A job that a later release stored has a state and a problem, but no definition that this one can read."""

from typing import get_args
from unittest.mock import AsyncMock

import pytest

from keyspace_cron import Job
from keyspace_cron.model.views import JobState, Page
from keyspace_cron.present.documents import document

PROBLEM = "it has a field that only a later release knows"


@pytest.mark.parametrize(
    ("state", "paused_by"),
    [*((state, None) for state in get_args(JobState)), ("paused", "group"), ("paused", "host")],
)
async def test_every_page_and_its_document_show_it_with_its_problem(
    admin, client, monkeypatch, state, paused_by
):
    await client.put_group({"name": "g"})
    await client.put(Job(id="new", every="1h", handler="h", group="g"))
    stored = await client.get("new")
    stored.definition, stored.problem, stored.state, stored.paused_by = None, PROBLEM, state, paused_by
    for method, found in {"get": stored, "upcoming": [stored], "jobs_page": Page([stored], None)}.items():
        monkeypatch.setattr(client, method, AsyncMock(return_value=found))

    for page in ("", "jobs", "job?id=new", "job-form?id=new", "group?name=g"):
        assert PROBLEM in await admin.get(page), page
    assert document(stored).items() >= {"id": "new", "state": state, "problem": PROBLEM}.items()
