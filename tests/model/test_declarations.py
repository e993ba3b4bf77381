"""What other code learns from the declarations of fields and targets."""

import pytest

from keyspace_cron import Group, InvalidInput, Job
from keyspace_cron.model.job import known_features, unknown_feature
from keyspace_cron.model.queues import parse_queue
from keyspace_cron.model.settings import defaults
from keyspace_cron.model.targets import TARGETS, masked, target_of


def test_a_field_tells_its_label_choices_and_default():
    overlap = Job.about("overlap")
    assert (overlap.label, overlap.choices, overlap.default) == (
        "Overlap",
        ("skip", "queue", "allow"),
        "skip",
    )
    assert overlap.description.endswith(" Default: skip.")
    assert Group.about("notify.method").default == "POST"
    assert Job.about("timeout").description.endswith(
        "Default: 1h for a handler, 30s for a webhook, 30s for a gRPC call."
    )


@pytest.mark.parametrize(
    ("target", "recurring", "timeout", "retries"),
    [("handler", True, "1h", 0), ("handler", False, "1h", 8), ("webhook", True, "30s", 8)],
)
def test_defaults_depend_on_the_target(target, recurring, timeout, retries):
    assert defaults(TARGETS[target], recurring=recurring) == {
        "timeout": timeout,
        "retries": retries,
        "backoff": "5s",
        "overlap": "skip",
        "misfire": "once",
        "grace": "1m",
        "recover": True,
        "history": 20,
        "completion": "return",
        "keep_output": "failures",
    }


@pytest.mark.parametrize(
    ("fields", "queue", "words"),
    [
        ({"handler": "a:b"}, "handler:a:b", "handler a:b"),
        ({"webhook": {"url": "https://u:p@{host}/x?k=v"}}, "https://db1:90", "webhook https://db1:90"),
    ],
)
def test_a_queue_leads_back_to_its_target(fields, queue, words):
    target = target_of(fields)
    assert target.queue(fields[target.name], "db1:90") == queue
    assert parse_queue(queue)[0] is target
    assert target.describe_queue(queue) == words


def test_an_unknown_target_has_no_spec():
    assert target_of({"stream": {}}) is None
    assert parse_queue("stream://a")[0] is None


@pytest.mark.parametrize(
    ("fields", "feature"),
    [
        ({"cron": "* * * * *", "tide": "high"}, "tide"),
        ({"webhook": {"url": "http://a", "tls": True}}, "webhook.tls"),
        ({"overlap": "replace"}, "overlap=replace"),
        ({"notify": {"method": "QUERY"}}, "notify.method=QUERY"),
        ({"solar": {"event": "golden"}}, "solar.event=golden"),
    ],
)
def test_a_feature_of_a_later_release_is_named(fields, feature):
    assert unknown_feature(fields) == feature
    assert feature not in known_features()


@pytest.mark.parametrize(
    "fields",
    [
        {"jitter": "1s", "overlap": "queue", "kwargs": {"any": 1}, "webhook": {"headers": {"Any": "x"}}},
        {"overlap": ["replace"], "webhook": "text", "solar": {"event": {}}},
        [],
    ],
)
def test_known_and_damaged_fields_are_no_later_feature(fields):
    assert unknown_feature(fields) is None


def test_a_field_that_only_another_model_has_is_a_later_feature():
    assert unknown_feature({"rate": "1/s"}) == "rate"
    assert unknown_feature({"rate": "1/s", "jitter": "1s"}, "group") == "group.jitter"


def test_known_features_are_named_like_unknown_ones():
    assert {
        "cron",
        "group.rate",
        "host.address",
        "webhook.url",
        "overlap=skip",
        "notify.method=GET",
    } <= known_features()


def test_a_mask_given_as_a_value_has_its_own_code():
    webhook = {"url": "http://a/?k=v", "headers": {"X": "y"}, "secret": "whsec_YQ=="}
    with pytest.raises(InvalidInput) as caught:
        Job.parse(masked(Job(manual=True, webhook=webhook).to_dict()))
    assert [problem.code for problem in caught.value.problems] == ["masked"] * 3
