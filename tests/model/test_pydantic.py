"""The models behave as pydantic's users expect."""

import copy
import json
import pickle
from datetime import timedelta

import pytest
from fastapi import FastAPI
from pydantic import BaseModel, Field, TypeAdapter, ValidationError, field_validator

from keyspace_cron import Host, InvalidInput, Job, Webhook

FIELDS = {
    "id": "j",
    "every": "1h30m",
    "start": "2030-01-07T09:00:00Z",
    "kwargs": {"n": 1},
    "webhook": {"url": "http://a/?k=hunter2", "headers": {"X-Key": "hunter2"}},
}
JOB = Job(**FIELDS)
MASKED = FIELDS | {"webhook": {"url": "http://a/?k=***", "headers": {"X-Key": "***"}}}


class TenantJob(Job):
    tenant: str
    seats: int = Field(1, alias="seatCount")

    @field_validator("tenant")
    @classmethod
    def lower_case(cls, tenant):
        return tenant.lower()


class Nightly(Job):
    cron: str | None = "0 3 * * *"
    retries: int = 3


def places(build, **fields):
    with pytest.raises(InvalidInput) as caught:
        build(**fields)
    return [problem.place for problem in caught.value.problems]


def test_a_subclass_keeps_its_fields_and_stores_only_a_jobs():
    job = TenantJob(**FIELDS, tenant="Acme", seatCount="7")
    assert (job.tenant, job.seats, job.every) == ("acme", 7, timedelta(minutes=90))
    assert job.to_dict() == FIELDS
    assert job.model_dump()["tenant"] == "acme"
    assert "tenant='acme'" in repr(job)
    changed = job.replace(retries=1)
    assert (changed.tenant, changed.seats, changed.retries) == ("acme", 7, 1)


def test_a_subclass_is_checked_like_a_job():
    assert places(TenantJob, **FIELDS, seatCount="many") == ["tenant", "seatCount"]
    assert places(TenantJob, **FIELDS, tenant="a", retries=-1, tennant="a") == ["retries", "tennant"]


def test_a_subclass_can_change_defaults():
    job = Nightly(id="j", handler="h")
    assert job.to_dict() == {"id": "j", "cron": "0 3 * * *", "handler": "h", "retries": 3}
    assert job.replace(every="5m").to_dict() == {"id": "j", "every": "5m", "handler": "h", "retries": 3}
    assert places(Nightly, handler="h", retries=5000) == ["retries"]


def test_a_subclasses_defaults_count_as_given_and_none_unsets_them():
    class Berlin(Job):
        timezone: str = "Europe/Berlin"
        manual: bool = True

    job = Berlin(handler="h").replace(rrule="DTSTART:20300107T090000 FREQ=DAILY")
    assert (job.timezone, job.manual) == ("Europe/Berlin", False)
    assert Berlin(handler="h", timezone=None).timezone == "UTC"

    class Tokyo(Job):
        rrule: str | None = "DTSTART;TZID=Asia/Tokyo:20300107T090000 FREQ=DAILY"

    assert Tokyo(handler="h").timezone == "Asia/Tokyo"


def test_a_dump_takes_pydantics_options():
    assert JOB.model_dump()["every"] == timedelta(minutes=90)
    assert JOB.model_dump(mode="json", exclude_unset=True) == MASKED
    assert JOB.model_dump(mode="json", exclude_unset=True, round_trip=True) == FIELDS
    dump = JOB.model_dump(exclude={"kwargs": True, "webhook": {"headers"}}, exclude_defaults=True)
    assert dump.keys() == FIELDS.keys() - {"kwargs"}
    assert dump["webhook"] == {"url": FIELDS["webhook"]["url"]}


@pytest.mark.parametrize(
    "rebuild",
    [
        lambda job: Job.model_validate(job.model_dump()),
        lambda job: Job.model_validate_json(job.model_dump_json(round_trip=True)),
        lambda job: TypeAdapter(list[Job]).validate_json(
            TypeAdapter(list[Job]).dump_json([job], round_trip=True)
        )[0],
        lambda job: pickle.loads(pickle.dumps(job)),
        lambda job: Job.model_construct(**dict(job)),
        Job.model_copy,
        copy.copy,
        copy.deepcopy,
    ],
)
def test_a_job_survives(rebuild):
    again = rebuild(JOB)
    assert again == JOB
    assert hash(again) == hash(JOB)
    assert again.to_dict() == FIELDS


@pytest.mark.parametrize("build", [Job.parse, Job.model_validate])
def test_both_ways_in_agree_on_what_was_set(build):
    job = build({"id": None, "every": 60, "webhook": "http://a", "timezone": "UTC", "kwargs": {}})
    assert job.model_fields_set == {"every", "webhook", "timezone"}
    assert job.to_dict() == {"id": job.id, "every": "1m", "webhook": {"url": "http://a"}}
    assert job.webhook == Webhook.model_validate("http://a")


@pytest.mark.parametrize(
    ("model", "fields"), [(Job, FIELDS), (Job, FIELDS | {"kwargs": None}), (Host, {"name": "DB1"})]
)
def test_a_model_that_is_built_is_the_same_as_one_that_pydantic_validates(model, fields):
    built, validated = model(**fields), model.model_validate(fields)
    assert built.__getstate__() == validated.__getstate__()
    assert list(built) == list(validated)


def test_a_copy_with_changes_is_checked():
    assert JOB.model_copy(update={"every": "5m"}).every == timedelta(minutes=5)
    assert places(JOB.model_copy, update={"retries": -1}) == ["retries"]


def test_a_validation_error_has_places_and_no_input():
    class Request(BaseModel):
        jobs: list[Job]

    wrong = FIELDS | {"cron": "* * * * *", "webhook": FIELDS["webhook"] | {"secret": "hunter2"}}
    with pytest.raises(ValidationError) as caught:
        Request(jobs=[FIELDS, wrong])
    assert [line["loc"] for line in caught.value.errors()] == [
        ("jobs", 1, "webhook", "secret"),
        ("jobs", 1, "every"),
    ]
    assert "hunter2" not in f"{caught.value} {caught.value.json()}"


@pytest.mark.parametrize("given", [{}, {"n": 1}])
def test_nothing_can_be_changed_in_place_but_a_dump_or_a_copy_can(given):
    job = Job(id="j", manual=True, webhook={"url": "http://a", "body": {"list": [1]}}, kwargs=given)
    for frozen in (job, copy.deepcopy(job), pickle.loads(pickle.dumps(job))):
        for mapping in (frozen.kwargs, frozen.webhook.headers, frozen.webhook.body):
            with pytest.raises(TypeError, match=r"replace\(\)"):
                mapping["x"] = "y"
        for items in (frozen.args, frozen.exclude, frozen.webhook.secret, frozen.webhook.body["list"]):
            with pytest.raises(TypeError, match=r"replace\(\)"):
                items.append(2)
    for fields in (job.to_dict(), job.model_dump()):
        fields["webhook"]["body"]["list"].append(2)
    assert job.replace(kwargs=job.kwargs | {"x": 1}).kwargs == given | {"x": 1}
    assert (job.kwargs, job.webhook.body) == (given, {"list": [1]})


async def test_a_job_is_a_fastapi_body():
    app = FastAPI()

    @app.post("/", response_model_exclude_unset=True)
    async def echo(job: Job) -> Job:
        return job

    async def post(fields):
        sent = []

        async def receive():
            return {"type": "http.request", "body": json.dumps(fields).encode()}

        async def send(message):
            sent.append(message)

        headers = [(b"content-type", b"application/json")]
        await app(
            {"type": "http", "method": "POST", "path": "/", "query_string": b"", "headers": headers},
            receive,
            send,
        )
        return sent[0]["status"], json.loads(sent[1]["body"])

    assert await post(FIELDS) == (200, MASKED)
    status, refusal = await post(FIELDS | {"retries": -1})
    assert (status, refusal["detail"][0]["loc"]) == (422, ["body", "retries"])
    assert "hunter2" not in str(refusal)
    assert "every" in app.openapi()["components"]["schemas"]["Job"]["properties"]
