"""The JSON Schemas of what the API takes and gives, worked out from the models and views."""

from typing import Any, get_args

from pydantic import TypeAdapter
from pydantic.json_schema import GenerateJsonSchema

from keyspace_cron.model.views import Changes, Stats, StoredGroup, StoredHost, StoredJob, WriteResult
from keyspace_cron.present.documents import NOT_SCHEDULE, STATE_KEYS
from keyspace_cron.web.api.bodies import MAX_BATCH
from keyspace_cron.web.api.options import Previewing

Schema = dict[str, Any]

_REFERENCE = "#/components/schemas/{model}"
_TEXT: Schema = {"type": "string"}
_INTEGER: Schema = {"type": "integer"}
_INSTANT: Schema = {"type": "string", "format": "date-time"}
_SECONDS: Schema = {"type": "number", "description": "Seconds."}


class _AsDocuments(GenerateJsonSchema):
    """Describes dataclasses as `document` writes them."""

    def timedelta_schema(self, schema: Any) -> Schema:
        return dict(_SECONDS)

    def field_is_required(self, field: Any, total: bool) -> bool:
        return field["type"] == "dataclass-field" or super().field_is_required(field, total)

    def field_title_should_be_set(self, schema: Any) -> bool:
        return False


def reference(name: str) -> Schema:
    return {"$ref": _REFERENCE.format(model=name)}


def _record(**properties: Schema) -> Schema:
    return {"type": "object", "properties": properties, "required": list(properties)}


def _array(items: Schema) -> Schema:
    return {"type": "array", "items": items}


def _or_null(schema: Schema) -> Schema:
    return {"anyOf": [schema, {"type": "null"}]}


def schemas() -> dict[str, Schema]:
    views = TypeAdapter(tuple[StoredJob, StoredGroup, StoredHost, Stats, Changes])
    found: dict[str, Schema] = views.json_schema(ref_template=_REFERENCE, schema_generator=_AsDocuments)[
        "$defs"
    ]
    found["Problem"] = _record(place=_TEXT, message=_TEXT)
    found["Run"] |= _record(
        **found["Run"]["properties"],
        duration=_or_null(_SECONDS),
        triggered={"type": "boolean"},
        reason=_or_null(_TEXT),
    )
    found["StoredJob"]["properties"]["last_run"] = _or_null(reference("Run"))

    own = found["Job"]["properties"] | Previewing.model_json_schema()["properties"]
    found["Schedule"] = {
        "type": "object",
        "properties": {n: s for n, s in own.items() if n not in NOT_SCHEDULE},
    }
    for model, keys in STATE_KEYS.items():
        found |= _forms(model.__name__, found, keys)

    pages = {"Job": "StoredJob", "Group": "StoredGroup", "Host": "StoredHost", "Run": "Run", "Node": "Node"}
    for name, item in pages.items():
        found[f"{name}Page"] = _record(items=_array(reference(item)), next=_or_null(_TEXT))
    return found | {
        "Jobs": _array(reference("Job")) | {"maxItems": MAX_BATCH},
        "MergePatch": {"type": "object", "description": "RFC 7396: objects merge, and null removes."},
        "Outcomes": _record(items=_array(_record(id=_TEXT, outcome={"enum": list(get_args(WriteResult))}))),
        "Skipped": _record(skipped=_INSTANT),
        "Cancelled": _record(cancelled=_INTEGER),
        "Preview": _record(
            description=_TEXT, timezone=_TEXT, next_fires=_array(_INSTANT), local_fires=_array(_TEXT)
        ),
        "Health": _record(status=_TEXT),
        "ProblemDetails": _record(
            type=_TEXT, title=_TEXT, status=_INTEGER, detail=_TEXT, problems=_array(reference("Problem"))
        ),
    }


def _forms(name: str, found: dict[str, Schema], keys: dict[str, str]) -> dict[str, Schema]:
    """A model as it is created, as it is put under a path that names it, and as it is read."""
    model, view = found[name], found[f"Stored{name}"]["properties"]
    given = model | {"properties": model["properties"] | {key: {"readOnly": True} for key in keys}}
    state = {key: view[attribute] for key, attribute in keys.items()}
    stored = model | {"properties": model["properties"] | state}
    return {
        name: given,
        f"{name}Fields": given | {"title": f"{name}Fields", "required": []},
        f"Stored{name}": stored
        | {"title": f"Stored{name}", "required": [*model.get("required", ["id"]), *state]},
    }
