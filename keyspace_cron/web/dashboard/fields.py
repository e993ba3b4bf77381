"""The fields of the forms, and the way between a model's JSON and the text in them."""

from collections.abc import Mapping
from typing import Any, Literal, NamedTuple

import orjson

from keyspace_cron.errors import Problem
from keyspace_cron.model.job import SCHEDULES
from keyspace_cron.present.forms import read_headers

Texts = Mapping[str, str]


class Field(NamedTuple):
    name: str  # the place in the model, such as `webhook.url`
    label: str
    hint: str = ""
    example: str = ""
    shape: Literal["text", "prose", "json", "lines", "headers"] = "text"
    choices: tuple[str, ...] = ()
    when: tuple[str, ...] = ()  # the kinds of schedule or target that it belongs to; empty for all


def _webhook(name: str, label: str, hint: str, when: tuple[str, ...]) -> list[Field]:
    methods = ("POST", "GET", "PUT", "PATCH", "DELETE", "HEAD", "OPTIONS")
    kept = "*** keeps the stored value."
    return [
        Field(f"{name}.url", f"{label} URL", hint, "http://orders.internal/sync", when=when),
        Field(f"{name}.method", f"{label} method", "Default: POST.", choices=methods, when=when),
        Field(
            f"{name}.headers", f"{label} headers", f"Name: value, one a line. {kept}", "", "headers", (), when
        ),
        Field(f"{name}.body", f"{label} body", "JSON. A string is sent as plain text.", "", "json", (), when),
        Field(
            f"{name}.secret", f"{label} secrets", f"whsec_… keys, one a line. {kept}", "", "lines", (), when
        ),
    ]


_DESCRIPTION = Field("description", "Description", shape="prose")
_NAME = Field("name", "Name", "What jobs call it.")
_IDENTITY = [
    Field("id", "Id", "Generated if left empty."),
    Field("group", "Group", "Supplies whatever the job leaves empty."),
    Field("host", "Host", "The machine that the job is aimed at."),
    _DESCRIPTION,
]
_SCHEDULE = [
    Field("cron", "Cron expression", "Minute, hour, day, month, weekday.", "0 9 * * MON-FRI", when=("cron",)),
    Field("every", "Interval", "Such as 90s, 1h30m or 2 days.", "5m", when=("every",)),
    Field("at", "Time", "With an offset, or else set the time zone.", "2030-01-31 09:00", when=("at",)),
    Field("delay", "Delay", "Counted from when you save.", "30m", when=("delay",)),
    Field("solar.event", "Event", choices=("dawn", "sunrise", "noon", "sunset", "dusk"), when=("solar",)),
    Field("solar.latitude", "Latitude", "Negative for south.", "52.52", when=("solar",)),
    Field("solar.longitude", "Longitude", "Negative for west.", "13.40", when=("solar",)),
    Field("timezone", "Time zone", "Such as Europe/Berlin.", "UTC"),
]
_BOUNDS = [
    Field("start", "Start", "No fire before this time."),
    Field("end", "End", "No fire after this time."),
    Field("max_runs", "Most runs", "The job finishes after this many."),
    Field("jitter", "Jitter", "Delay by up to this much."),
    Field("exclude", "Dates to leave out", "One date or range a line.", "2030-12-24..2030-12-26", "lines"),
]
_WEBHOOK = _webhook("webhook", "Webhook", "May hold {host} and {run_id}.", ("webhook",))
_TARGET = [
    Field("handler", "Handler name", "A function that some node has.", when=("handler",)),
    _WEBHOOK[0],
    Field("kwargs", "Keyword arguments", "A JSON object; also a webhook's default body.", "{}", "json"),
    Field("args", "Positional arguments", "A JSON list.", "[]", "json", when=("handler", "none")),
]
_POLICIES = [
    Field("timeout", "Timeout", "Default: 1h, or 30s for a webhook."),
    Field("retries", "Retries", "Default: 8, or 0 for a recurring handler."),
    Field("backoff", "Backoff", "The first wait, then tripled. Default: 5s."),
    Field("overlap", "Overlap", "A fire during a run. Default: skip.", choices=("skip", "queue", "allow")),
    Field("misfire", "Misfire", "Fires found late. Default: once.", choices=("once", "all", "skip")),
    Field("grace", "Grace", "How late counts as late. Default: 1m."),
    Field("recover", "Recover", "Run again if the node dies. Default: true.", choices=("true", "false")),
    Field("history", "History", "Runs kept. Default: 20."),
]
_SHARED = {
    "target": _TARGET,
    "request": _WEBHOOK[1:],
    "policies": _POLICIES,
    "notify": _webhook("notify", "Notify", "Called when the job starts failing, and when it recovers.", ()),
}
_LIMITS = [
    Field("concurrency", "Concurrency", "The most runs at once, across all nodes."),
    Field("rate", "Rate", "The most starts in a period, such as 10/s."),
]
_ADDRESS = Field("address", "Address", "Replaces {host} in a URL. Default: the name.", "db1.internal:9000")

# In the form that adds one job to many hosts.
HOSTS = Field("hosts", "Hosts by name", "One a line, or with commas between.", shape="lines")
HOSTS_ID = Field(
    "id", "Id", "{host} becomes the host's name. A job with that id is replaced.", "backup-{host}"
)

Sections = Mapping[str, list[Field]]
JOB: Sections = {"identity": _IDENTITY, "schedule": _SCHEDULE, "bounds": _BOUNDS, **_SHARED}
GROUP: Sections = {"identity": [_NAME, *_LIMITS, _DESCRIPTION], **_SHARED}
HOST: Sections = {"identity": [_NAME, _ADDRESS, _DESCRIPTION]}


def to_texts(sections: Sections, model: Mapping[str, Any]) -> dict[str, str]:
    """What a form shows for a model's JSON, with the kinds of its schedule and target."""
    texts = {field.name: _text(field, _value(model, field)) for field in _all(sections)}
    texts["schedule"] = next((name for name in SCHEDULES if name in model), "cron")
    texts["target"] = next((name for name in ("handler", "webhook") if name in model), "none")
    return texts


def from_texts(
    sections: Sections, texts: Texts, shown: Mapping[str, Any]
) -> tuple[dict[str, Any], list[Problem]]:
    """The JSON that a form stands for, not yet checked. `shown` is the model that it was filled from."""
    model: dict[str, Any] = {"manual": True} if "schedule" in sections and _is_manual(texts) else {}
    problems = []
    for field in _all(sections):
        if field.when and texts.get("schedule") not in field.when and texts.get("target") not in field.when:
            continue
        text, value = texts.get(field.name, ""), _value(shown, field)
        # Text cannot carry everything (line ends, outer spaces), so an untouched field keeps its value.
        if text != _text(field, value):
            try:
                value = _read(field, text)
            except ValueError as error:
                problems.append(Problem(field.name, str(error)))
                continue
        if value is not None:
            outer, _, inner = field.name.rpartition(".")
            (model.setdefault(outer, {}) if outer else model)[inner] = value
    return model, problems


def beside_fields(names: set[str], problems: list[Problem]) -> dict[str, str]:
    """Each problem under the name of the field to show it beside, or under "" if there is none."""
    messages: dict[str, str] = {}
    for problem in problems:
        place, message = problem.place, problem.message
        parts = place.split(".")
        candidates = (".".join(parts[:2]), parts[0].partition("[")[0], f"{place}.url", f"{place}.event")
        name = next((name for name in candidates if name in names), "")
        text = message if name == place or name.startswith(f"{place}.") else f"{place}: {message}"
        messages[name] = f"{messages[name]}\n{text}" if name in messages else text
    return messages


def settings_rows(name: str, value: Any, source: str) -> list[tuple[str, str, str]]:
    """A masked setting as rows of name, text and source. A webhook takes a row for each of its parts."""
    values = {name: value}
    return [
        (field.name.removesuffix(".url"), text, source)
        for field in _all(GROUP)
        if field.name.partition(".")[0] == name and (text := _text(field, _value(values, field)))
    ]


def _is_manual(texts: Texts) -> bool:
    return texts.get("schedule") == "manual"


def _all(sections: Sections) -> list[Field]:
    return [field for fields in sections.values() for field in fields]


def _value(model: Mapping[str, Any], field: Field) -> Any:
    outer, _, inner = field.name.rpartition(".")
    return (model.get(outer, {}) if outer else model).get(inner)


def _text(field: Field, value: Any) -> str:
    if value is None:
        return ""
    if field.shape == "json" or isinstance(value, bool):
        compact = orjson.dumps(value)
        # Indenting deep data would multiply its size.
        is_worth_indenting = 60 < len(compact) < 10_000
        return (orjson.dumps(value, option=orjson.OPT_INDENT_2) if is_worth_indenting else compact).decode()
    if field.shape == "headers":
        return "\n".join(f"{name}: {content}" for name, content in value.items())
    if field.shape == "lines":
        return "\n".join(value)
    return str(value).replace("\r\n", "\n").replace("\r", "\n")


def _read(field: Field, text: str) -> Any:
    text = text.removeprefix("\ufeff").strip()
    if not text:
        return None
    lines = [line.strip() for line in text.split("\n") if line.strip()]
    if field.shape == "json":
        try:
            return orjson.loads(text)
        except orjson.JSONDecodeError as error:
            place = f"line {error.lineno}, column {error.colno}"
            raise ValueError(f"is not JSON ({place}); names and text need double quotes") from None
    if field.shape == "headers":
        if (headers := read_headers(lines)) is None:
            raise ValueError("write each header once, on a line of its own, as Name: value")
        return headers
    return lines if field.shape == "lines" else text
