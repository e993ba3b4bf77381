"""Forms: their inputs, the way between a model's JSON and the text in them, and saving what was typed."""

from collections.abc import Awaitable, Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import orjson

from keyspace_cron.errors import Conflict, InvalidInput, Problem, StoreError
from keyspace_cron.model.base import Model, Shape
from keyspace_cron.model.group import Group
from keyspace_cron.model.host import Host
from keyspace_cron.model.job import Job
from keyspace_cron.model.settings import Inheritable
from keyspace_cron.model.targets import TARGETS, TargetFields, masked, unmasked
from keyspace_cron.present.forms import read_headers
from keyspace_cron.timing.kinds import KINDS, SCHEDULE_FIELDS
from keyspace_cron.web.dashboard.render import Visit
from keyspace_cron.web.http import Response

Texts = Mapping[str, str]

_HOW_TO_TYPE = {
    "json": "Type JSON, with text in double quotes.",
    "list": "One a line.",
    "headers": "Name: value, one a line.",
}
_MASKED_PARTS = ("headers", "secret")
_KIND_LABELS = {"at": "Once at", "delay": "Once after", "solar": "Sun"}
_SCHEDULE_KINDS = [(kind, _KIND_LABELS.get(kind, kind.capitalize())) for kind in KINDS]
_TARGET_KINDS = [(kind, kind.capitalize()) for kind in TARGETS]


class Field(NamedTuple):
    """One input of a form."""

    name: str  # Its place in the model, such as `webhook.url`.
    label: str
    hint: str
    example: str = ""
    shape: Shape = "text"
    choices: tuple[str, ...] = ()
    when: tuple[str, ...] = ()  # The kinds of schedule or target that it is shown for; empty for all.


def _fields(model: type[Model], *names: str, when: tuple[str, ...] = ()) -> list[Field]:
    """The inputs for these fields, as the model describes them. An object has one for each of its parts."""
    found = []
    for name in names:
        about, (outer, _, part) = model.about(name), name.rpartition(".")
        if about.model:
            found += _fields(model, *(f"{name}.{inner}" for inner in about.model.model_fields), when=when)
            continue
        label, hints = about.label, [about.description, _HOW_TO_TYPE.get(about.shape, "")]
        if (
            outer and outer not in KINDS
        ):  # A target and `notify` have the same parts, so the label says whose.
            label = f"{model.about(outer).label} {label if label.isupper() else label.lower()}"
        if name == "notify.url":
            hints = [model.about(outer).description]
        if part in _MASKED_PARTS:
            hints.append("*** keeps the stored value.")
        choices = ("true", "false") if about.shape == "flag" else about.choices
        hint = " ".join(filter(None, hints))
        found.append(
            Field(name, label, hint, about.example, "text" if choices else about.shape, choices, when)
        )
    return found


# A target's first input is always in view. Its others are folded away, under "request".
_TARGETS = [_fields(Job, kind, when=(kind,)) for kind in TARGETS]
_TAKE_ARGS = (*(kind for kind, target in TARGETS.items() if target.takes_args), "none")
_POLICIES = [name for name in Inheritable.model_fields if name not in (*TargetFields.model_fields, "notify")]
_SHARED = {
    "target": [
        *(own[0] for own in _TARGETS),
        *_fields(Job, "kwargs"),
        *_fields(Job, "args", when=_TAKE_ARGS),
    ],
    "request": [field for own in _TARGETS for field in own[1:]],
    "policies": _fields(Job, *_POLICIES),
    "notify": _fields(Job, "notify"),
}
_SCHEDULES = [field for kind in KINDS if not KINDS[kind].manual for field in _fields(Job, kind, when=(kind,))]
# The dates to leave out take a whole row, so they come last.
_BOUNDS = [*(name for name in SCHEDULE_FIELDS if name not in (*KINDS, "timezone", "exclude")), "exclude"]

Sections = Mapping[str, list[Field]]
JOB: Sections = {
    "identity": _fields(Job, "id", "group", "host", "description"),
    "schedule": _SCHEDULES + _fields(Job, "timezone"),
    "bounds": _fields(Job, *_BOUNDS),
    **_SHARED,
}
GROUP: Sections = {"identity": _fields(Group, "name", "concurrency", "rate", "description"), **_SHARED}
HOST: Sections = {"identity": _fields(Host, "name", "address", "description")}

# These two are in the form that adds one job to many hosts.
HOSTS = Field("hosts", "Hosts by name", "One a line, or with commas between.", shape="list")
HOSTS_ID = Field(
    "id", "Id", "{host} becomes the host's name. A job with that id is replaced.", "backup-{host}"
)


@dataclass(slots=True)
class Form:
    """One showing of a form: what is in its fields, and what is wrong with that."""

    sections: Sections
    stored: dict[str, Any] | None  # with its real secrets, so never shown
    texts: dict[str, str]
    problems: list[Problem]

    @classmethod
    def of(cls, visit: Visit, sections: Sections, stored: dict[str, Any] | None, version: str) -> "Form":
        if visit.is_post:
            return cls(sections, stored, dict(visit.form), [])
        return cls(sections, stored, to_texts(sections, masked(stored or {})) | {"version": version}, [])

    def read(self, **fixed: str) -> dict[str, Any]:
        """What was typed, masks and all. Text that cannot be read is noted and left out.

        An edit cannot rename, whatever is posted, so the id or name from its address is passed as `fixed`.
        """
        model, self.problems = from_texts(self.sections, self.texts, masked(self.stored or {}))
        return model | {name: value for name, value in fixed.items() if value}

    async def save(
        self, model: dict[str, Any], store: Callable[[dict[str, Any]], Awaitable[Response]]
    ) -> Response | None:
        """What stops the write is shown in the form, with everything that was typed."""
        try:
            return None if self.problems else await store(unmasked(model, self.stored))
        except InvalidInput as error:
            self.problems += error.problems
        except (Conflict, StoreError) as error:
            self.problems.append(Problem("", str(error)))
        return None

    @property
    def guard(self) -> dict[str, Any]:
        """Neither a new record nor an edit may overwrite what its author has not seen."""
        return {"only_new": True} if self.stored is None else {"if_version": self.texts.get("version") or "?"}

    async def show(self, visit: Visit, template: str, **values: Any) -> Response:
        names = [field.name for field in (*_all(self.sections), HOSTS)]
        is_refused = bool(self.problems) and "preview" not in self.texts
        return await visit.page(
            template,
            422 if is_refused else 200,
            sections=self.sections,
            schedule_kinds=_SCHEDULE_KINDS,
            target_kinds=_TARGET_KINDS,
            texts=self.texts,
            errors=_beside_fields(names, self.problems),
            is_new=self.stored is None,
            is_refused=is_refused,
            **values,
        )


def to_texts(sections: Sections, model: Mapping[str, Any]) -> dict[str, str]:
    """What a form shows for a model's JSON, with the kinds of its schedule and target."""
    texts = {field.name: _text(field, _value(model, field)) for field in _all(sections)}
    texts["schedule"] = next((name for name in KINDS if name in model), "cron")
    texts["target"] = next((name for name in TARGETS if name in model), "none")
    return texts


def from_texts(
    sections: Sections, texts: Texts, shown: Mapping[str, Any]
) -> tuple[dict[str, Any], list[Problem]]:
    """The JSON that a form stands for, not yet checked. `shown` is the model that it was filled from."""
    is_manual = "schedule" in sections and texts.get("schedule") == "manual"
    model: dict[str, Any] = {"manual": True} if is_manual else {}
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


def _beside_fields(names: list[str], problems: list[Problem]) -> dict[str, str]:
    """Each problem under the name of the field to show it beside, or under "" if there is none."""
    messages: dict[str, str] = {}
    for problem in problems:
        place, message = problem.place, problem.message
        parts = place.split(".")
        inputs_within = (name for name in names if name.startswith(f"{place}."))
        candidates = (".".join(parts[:2]), parts[0].partition("[")[0], *inputs_within)
        name = next((name for name in candidates if name in names), "")
        text = message if name == place or name.startswith(f"{place}.") else f"{place}: {message}"
        messages[name] = f"{messages[name]}\n{text}" if name in messages else text
    return messages


def settings_rows(settings: Iterable[tuple[str, Any, str]]) -> list[tuple[str, str, str]]:
    """Masked settings as rows of name, text and source. A webhook takes a row for each of its parts."""
    return [
        (field.name.removesuffix(".url"), text, source)
        for name, value, source in settings
        for field in _all(GROUP)
        if field.name.partition(".")[0] == name and (text := _text(field, _value({name: value}, field)))
    ]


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
    if field.shape == "list":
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
    return lines if field.shape == "list" else text
