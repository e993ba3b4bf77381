"""The forms that create and edit jobs, groups and hosts: their inputs, their text, and saving it."""

import re
from collections import Counter
from collections.abc import Awaitable, Callable, Iterable, Mapping
from contextlib import suppress
from dataclasses import replace
from datetime import datetime
from secrets import token_hex
from typing import Any, NamedTuple

import orjson

from keyspace_cron.client.client import Client
from keyspace_cron.errors import Conflict, InvalidInput, Modified, NotFound, Problem, StoreError
from keyspace_cron.model import no_fire
from keyspace_cron.model.base import Model, Shape
from keyspace_cron.model.group import Group
from keyspace_cron.model.host import Host
from keyspace_cron.model.job import Job
from keyspace_cron.model.settings import Inheritable
from keyspace_cron.model.targets import DEFAULT_TARGET, TARGETS, masked, unmasked
from keyspace_cron.model.views import StoredJob
from keyspace_cron.present.documents import read_headers, schedule_alone
from keyspace_cron.present.words import next_fires, schedule_or_problem
from keyspace_cron.store import groups, jobs
from keyspace_cron.text import counted, join_words
from keyspace_cron.timing.instants import describe_instant, instant_ms, parse_instant, to_ms
from keyspace_cron.timing.kinds import KINDS, SCHEDULE_FIELDS, kind_of, zone_of
from keyspace_cron.web.api.calls import decode_json
from keyspace_cron.web.api.resources import COLLECTIONS, JOBS, Collection
from keyspace_cron.web.dashboard.render import FIRES, Visit, link
from keyspace_cron.web.dashboard.repeats import Outcome, digest, once
from keyspace_cron.web.http import MAX_FORM_FIELDS, Response

Texts = Mapping[str, str]

_SUGGESTIONS = 60
_HOSTS_TO_TICK = MAX_FORM_FIELDS // 2
_HOW_TO_TYPE = {
    "json": "Type JSON, with text in double quotes.",
    "list": "One a line.",
    "headers": "Name: value, one a line.",
}
_MASKED_PARTS = {
    "headers": "*** keeps the stored value.",
    "metadata": "*** keeps the stored value.",
    "secret": "The lines of *** keep the stored keys. To drop one of them, type out those that stay.",
}
_KIND_LABELS = {"rrule": "Rule", "at": "Once at", "delay": "Once after", "solar": "Sun", "grpc": "gRPC"}


class Field(NamedTuple):
    """One input of a form."""

    name: str  # Its place in the model, such as `webhook.url`.
    label: str
    hint: str
    example: str = ""
    shape: Shape = "text"
    choices: tuple[str, ...] = ()
    when: tuple[str, ...] = ()  # The kinds of schedule or target that it is shown for; empty for all.

    @property
    def path(self) -> list[str]:
        return self.name.split(".")


Sections = Mapping[str, list[Field]]


def _fields(model: type[Model], *names: str, when: tuple[str, ...] = ()) -> list[Field]:
    """The inputs for these fields, as the model describes them. An object has one for each of its parts."""
    found = []
    for name in names:
        about, (outer, _, part) = model.about(name), name.rpartition(".")
        if about.model:
            found += _fields(model, *(f"{name}.{inner}" for inner in about.model.model_fields), when=when)
            continue
        label, hints = about.label, [about.description, _HOW_TO_TYPE.get(about.shape, "")]
        # A target and `notify` have the same parts, so the label says whose.
        if outer and outer not in KINDS:
            label = f"{model.about(outer).label} {label if label.isupper() else label.lower()}"
        if name == "notify.url":
            hints = [model.about(outer).description]
        if part in _MASKED_PARTS:
            hints.append(_MASKED_PARTS[part])
        choices = ("true", "false") if about.shape == "flag" else about.choices
        shape = "text" if choices else about.shape
        found.append(Field(name, label, " ".join(filter(None, hints)), about.example, shape, choices, when))
    return found


def _schedule_sections(model: type[Job]) -> Sections:
    kinds = [
        field for kind in KINDS if not KINDS[kind].manual for field in _fields(model, kind, when=(kind,))
    ]
    # The dates to leave out take a whole row, so they come last.
    bounds = [name for name in SCHEDULE_FIELDS if name not in (*KINDS, "timezone", "exclude")]
    return {"schedule": kinds + _fields(model, "timezone"), "bounds": _fields(model, *bounds, "exclude")}


def _inheritable_sections(model: type[Inheritable]) -> Sections:
    targets = [_fields(model, kind, when=(kind,)) for kind in TARGETS]
    in_view = [
        field for own in targets for field in own if field is own[0] or model.about(field.name).required
    ]
    take_args = (*(kind for kind, target in TARGETS.items() if target.takes_args), "none")
    arguments = _fields(model, "kwargs") + _fields(model, "args", when=take_args)
    policies = [
        name for name in Inheritable.model_fields if name not in (*TARGETS, "args", "kwargs", "notify")
    ]
    return {
        # A target's first input and those that it requires are in view. Its others are in a fold of its own.
        "target": in_view + arguments,
        "target_options": [field for own in targets for field in own if field not in in_view],
        "policies": _fields(model, *policies),
        "notify": _fields(model, "notify"),
    }


def sections_of(model: type[Model], key: str, without: tuple[str, ...] = ()) -> Sections:
    """A model's form. The first section takes every field that no other has, so that an edit erases none."""
    sections: dict[str, list[Field]] = {}
    if issubclass(model, Job):
        sections |= _schedule_sections(model)
    if issubclass(model, Inheritable):
        sections |= _inheritable_sections(model)
    placed = {field.path[0] for field in _all(sections)} | {key, "description", *without}
    others = [name for name in model.model_fields if name not in placed]
    return {"identity": _fields(model, key, *others, "description"), **sections}


def _all(sections: Sections) -> list[Field]:
    return [field for fields in sections.values() for field in fields]


JOB = sections_of(Job, "id", without=("manual",))  # Choosing that kind of schedule sets it.
GROUP = sections_of(Group, "name")
HOST = sections_of(Host, "name", without=("enabled",))  # It has a button, and saving leaves it as it is.

# These two are in the form that adds one job to many hosts.
HOSTS = Field("hosts", "Hosts by name", "One a line, or with commas between.", shape="list")
HOSTS_ID = Field("id", "Id", "{host} becomes the host's name.", "backup-{host}")


class Form:
    """One showing of a form: what is in its fields, and what is wrong with that."""

    def __init__(self, visit: Visit, sections: Sections, stored: dict[str, Any] | None, version: str) -> None:
        self.visit, self.sections, self.version = visit, sections, version
        self.stored = stored  # It has the real secrets, so it is never shown.
        self.shown = _on_local_clocks(masked(stored or {}))
        self.texts = dict(visit.form) if visit.is_post else to_texts(sections, self.shown) | self._basis()
        self.texts.setdefault("new_id", token_hex(12))
        self.problems: list[Problem] = []

    def _basis(self) -> dict[str, str]:
        """What the form was filled from: the record's version, and a digest of each field."""
        texts = to_texts(self.sections, self.shown)
        return {"version": self.version, "basis": " ".join(digest(pair)[:8] for pair in texts.items())}

    def read(self, **fixed: str) -> dict[str, Any]:
        """What was typed, masks and all. Text that cannot be read is noted and left out.

        An edit cannot rename, whatever is posted, so the id or name from its address is passed as `fixed`.
        """
        model, self.problems = from_texts(self.sections, self.texts, self.shown)
        if self.texts.get("command"):  # No form has this field. The model refuses it, and says why.
            model["command"] = self.texts["command"]
        return model | {name: value for name, value in fixed.items() if value}

    async def save(
        self, model: dict[str, Any], store: Callable[[dict[str, Any]], Awaitable[Outcome]]
    ) -> Response | None:
        """What stops the write is shown in the form, with everything that was typed."""

        async def change() -> Outcome:
            if self.texts.get("version", "") != self.version:
                raise Conflict(self._catch_up())
            if self.problems:
                raise InvalidInput([])
            return await store(unmasked(model, self.stored))

        self.problems += _left_empty(self.texts, model)
        try:
            return await once(self.visit, change)
        except InvalidInput as error:
            self.problems += error.problems
        except Modified:
            self.problems.append(Problem("", "Someone has just changed it. Save again to see how."))
        except (Conflict, StoreError) as error:
            self.problems.append(Problem("", str(error)))
        return None

    def _catch_up(self) -> str:
        """Take in what others have done since the form was opened, and say what saving again would do."""
        basis = self.texts.get("basis", "").split()
        self.texts |= self._basis()
        if self.stored is None:
            return "It was removed after you opened this form. Save again to create it anew."
        taken = []
        for name, theirs in to_texts(self.sections, self.shown).items():
            ours = self.texts.get(name, "")
            if ours == theirs or digest((name, theirs))[:8] in basis:
                continue
            if digest((name, ours))[:8] in basis:
                self.texts[name] = theirs
                taken.append(name)
            else:
                self.problems.append(Problem(name, f"was meanwhile set to {theirs or 'nothing'}"))
        merged = f" The form now has the new {join_words(taken, 'and')}." if taken else ""
        return f"It has changed since you opened this form.{merged} Save again to store what you see."

    @property
    def guard(self) -> dict[str, Any]:
        """Neither a new record nor an edit may overwrite what its author has not seen."""
        return {"only_new": True} if self.stored is None else {"if_version": self.version}

    async def show(self, template: str, **values: Any) -> Response:
        names = [field.name for field in (*_all(self.sections), HOSTS)]
        is_refused = bool(self.problems) and "preview" not in self.texts
        return await self.visit.page(
            template,
            422 if is_refused else 200,
            sections=self.sections,
            schedule_kinds=[(kind, _KIND_LABELS.get(kind, kind.capitalize())) for kind in KINDS],
            target_kinds=[(kind, _KIND_LABELS.get(kind, kind.capitalize())) for kind in TARGETS],
            texts=self.texts,
            errors=_beside_fields(names, self.problems),
            is_new=not any(self.visit.query.get(key) for key in ("id", "name")),
            is_refused=is_refused,
            **values,
        )


async def _being_edited(visit: Visit, collection: Collection, name: str) -> Any:
    """A form that comes back after its record was removed is still shown, so that nothing typed is lost."""
    read = collection.get if visit.is_post else collection.existing
    return await read(visit.client, name) if name else None


async def group_or_host_form(kind: str, visit: Visit) -> Response:
    collection, name = COLLECTIONS[kind], visit.query.get("name", "")
    stored = await _being_edited(visit, collection, name)
    old = getattr(stored, kind).to_dict() if stored else None
    form = Form(visit, GROUP if kind == "group" else HOST, old, stored.version if stored else "")
    is_declared = bool(stored and stored.declared)

    async def store(model: dict[str, Any]) -> Outcome:
        result = await collection.put(visit.client, model, **form.guard)
        target = link("group", name=model["name"]) if kind == "group" else "hosts"
        saved = "Saved the group" if kind == "group" else f"Saved host {model['name']}"
        if is_declared and result == "changed":
            return Outcome(target, f"{saved}, but only until a node that declares it next starts.", "warn")
        return Outcome(target, f"{saved}.")

    if visit.is_post and (saved := await form.save(form.read(name=name), store)):
        return saved
    back = link("group", name=name) if stored and kind == "group" else f"{kind}s"
    return await form.show("form", kind=kind, name=name, back=back, is_declared=is_declared)


async def job_form(visit: Visit) -> Response:
    client, id = visit.client, visit.query.get("id", "")
    stored = await _being_edited(visit, JOBS, id)
    if stored and stored.source == "declared":
        raise Conflict.declared("job", id)
    for_hosts = not id and visit.query.get("for") == "hosts"
    # A job whose record cannot be read is repaired by filling in the form afresh.
    old = (stored.job.to_dict() if stored.definition else {}) if stored else None
    form = Form(visit, JOB, old, stored.version if stored else "")
    if not visit.is_post and not stored:
        group = visit.query.get("group", "")
        form.texts |= {"group": group, "target": "none" if group else DEFAULT_TARGET.name}

    async def store(model: dict[str, Any]) -> Outcome:
        if for_hosts:
            return await _put_for_hosts(visit, model)
        job = Job.parse(model)
        result = await client.put(job, **form.guard)
        notice = "Nothing was changed." if result == "unchanged" else f"{result.capitalize()} the job."
        return Outcome(link("job", id=job.id), notice)

    # Jitter depends on the id, so the preview and the stored job must have the same one.
    default = {} if for_hosts else {"id": id or form.texts["new_id"]}
    model = default | form.read(id=id)
    if visit.is_post:
        form.problems += _mistakes(model, old)
        if "preview" not in form.texts and (saved := await form.save(model, store)):
            return saved
        model = default | from_texts(JOB, form.texts, form.shown)[0]  # A conflict may have changed the texts.
    stats = await client.stats()
    return await form.show(
        "job_form",
        stats=stats,
        id=id,
        problem=stored.problem if stored and not stored.definition else None,
        for_hosts=for_hosts,
        hosts_field=HOSTS,
        hosts_id_field=HOSTS_ID,
        chosen=set(visit.form.getall("chosen", ())),
        preview=await _preview(client, model, stored, stats.now, for_hosts),
        groups=[one.group.name for one in (await client.groups_page(limit=_SUGGESTIONS)).items],
        hosts=await groups.names_page(
            client.store, "host", "", _HOSTS_TO_TICK if for_hosts else _SUGGESTIONS
        ),
    )


def _mistakes(model: dict[str, Any], stored: dict[str, Any] | None) -> list[Problem]:
    """What is wrong in the fields that are filled in. The rest may be still to come."""
    try:
        Job.parse(unmasked(model, stored))
    except InvalidInput as error:
        return [problem for problem in error.problems if problem.place.partition(".")[0] in model]
    return []


def _left_empty(texts: Mapping[str, str], model: Mapping[str, Any]) -> list[Problem]:
    """The model would say that the job has no schedule or target; the form knows which one was meant."""
    kinds = [texts.get("schedule", ""), texts.get("target", "")]
    return [Problem(kind, "is required") for kind in kinds if kind not in ("", "none", *model)]


async def _preview(
    client: Client, model: dict[str, Any], stored: StoredJob | None, now: datetime, for_hosts: bool
) -> tuple[str, list[datetime]] | None:
    """The schedule in English and the next fires that saving would give, whatever else the form lacks."""
    try:
        job = schedule_alone(model)
        if for_hosts and job.jitter:
            fires = job.replace(jitter=None).upcoming(now, FIRES)
            return f"{job.describe()}. Each host's job adds its own jitter to these times.", fires
        if stored and stored.definition and _is_same_schedule(job, stored.definition):
            return schedule_or_problem(stored), next_fires(stored, FIRES)
        if stored and job.max_runs and stored.run_count >= job.max_runs:
            return f"{job.describe()}. It has had {counted(stored.run_count, 'run')}, so it finishes.", []
        is_past = job.at is not None and job.at <= now
        warning = ". That is past, so it runs at once." if is_past else ""
        if why := no_fire.foreseen(job.canonical, to_ms(now)):
            warning = f"; {why}."
        if stored and kind_of(job.canonical).recurring:
            with suppress(Conflict, NotFound):  # A job that cannot be read starts afresh.
                fire = await jobs.fire_after_edit(client.store, job.canonical)
                edited = replace(stored, definition=job, next_fire=fire)
                return job.describe() + warning, next_fires(edited, FIRES)
        return job.describe() + warning, job.upcoming(now, FIRES)
    except InvalidInput:
        return None


def _is_same_schedule(one: Job, other: Job) -> bool:
    return all(one.canonical.get(name) == other.canonical.get(name) for name in SCHEDULE_FIELDS)


async def _put_for_hosts(visit: Visit, model: dict[str, Any]) -> Outcome:
    if "id" not in model:
        raise InvalidInput.at("id", f"is required, such as {HOSTS_ID.example}")
    try:
        hosts, only_new = await _chosen_hosts(visit), "replace" not in visit.form
        outcomes = await visit.client.put_for_hosts(model, hosts, only_new=only_new)
    except Conflict as error:
        raise Conflict(error.what, "choose another id, or tick Replace" if only_new else error.fix) from None
    except InvalidInput as error:
        # Each copy reports the same mistake, under its own position.
        problems = (problem.inner or problem for problem in error.problems)
        named = (Problem("hosts" if one.place == "host" else one.place, one.message) for one in problems)
        raise InvalidInput(dict.fromkeys(named)) from None
    tally = Counter(outcomes.values())
    notice = ", ".join(f"{counted(count, 'job')} {outcome}" for outcome, count in tally.items())
    stem = max(model["id"].split("{host}"), key=len)
    return Outcome(link("jobs", q=stem, group=model.get("group")), f"{notice}.")


async def _chosen_hosts(visit: Visit) -> list[str]:
    if "all_hosts" in visit.form:
        return [stored.host.name async for stored in visit.client.hosts()]
    typed = re.split(r"[\n,]", visit.form.get("hosts", ""))
    return [*visit.form.getall("chosen", ()), *filter(str.strip, typed)]


# Between a model's JSON and the text in a form.


def _on_local_clocks(model: dict[str, Any]) -> dict[str, Any]:
    """A job's times as they were typed, so that they keep their time of day when its zone is corrected."""
    zone, local = zone_of(model), dict(model)
    for name in ("at", "start", "end"):
        if name in model:
            text = describe_instant(model[name], zone)
            if fraction_ms := instant_ms(model[name]) % 1000:
                text += f"{':00' if text.count(':') == 1 else ''}.{fraction_ms:03}"
            with suppress(ValueError):
                if to_ms(parse_instant(text, zone)) == instant_ms(model[name]):  # An hour may come twice.
                    local |= {name: text, "timezone": zone}
    return local


def to_texts(sections: Sections, model: Mapping[str, Any]) -> dict[str, str]:
    """What a form shows for a model's JSON, with the kinds of its schedule and target."""
    texts = {field.name: _text(field, _value(model, field)) for field in _all(sections)}
    if "schedule" in sections:
        texts["schedule"] = next((name for name in KINDS if name in model), "cron")
    if "target" in sections:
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
            _set_value(model, field, value)
    return model, problems


def _beside_fields(names: list[str], problems: list[Problem]) -> dict[str, str]:
    """Each problem under the name of the field to show it beside, or under "" if there is none."""
    messages: dict[str, str] = {}
    for problem in problems:
        place, message = problem.place, problem.message
        parts = place.split(".")
        inputs_within = (name for name in names if name.startswith(f"{place}."))
        candidates = (place, ".".join(parts[:2]), parts[0].partition("[")[0], *inputs_within)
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
        if field.path[0] == name and (text := _text(field, _value({name: value}, field)))
    ]


def _value(model: Mapping[str, Any], field: Field) -> Any:
    *outers, name = field.path
    for outer in outers:
        model = model.get(outer, {})
    return model.get(name)


def _set_value(model: dict[str, Any], field: Field, value: Any) -> None:
    *outers, name = field.path
    for outer in outers:
        model = model.setdefault(outer, {})
    model[name] = value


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
        return decode_json(text)
    if field.shape == "headers":
        if (headers := read_headers(lines)) is None:
            raise ValueError("write each header once, on a line of its own, as Name: value")
        return headers
    return lines if field.shape == "list" else text
