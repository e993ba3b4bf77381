"""What someone who may only read is shown of jobs, groups, runs and nodes."""

from dataclasses import replace
from hashlib import blake2s
from secrets import token_bytes
from typing import Any, TypeVar

import orjson
from pydantic import BaseModel

from keyspace_cron.model.base import Model
from keyspace_cron.model.run import RunDetails
from keyspace_cron.model.targets import redacted
from keyspace_cron.model.views import Node, Stats, StoredGroup, StoredJob

M = TypeVar("M", bound=Model)

_KEY = token_bytes(16)


def for_reader(view: Any) -> Any:
    """A copy of a view with no secret in it, nor a digest of one, against which guesses could be tried."""
    match view:
        case StoredJob(definition=None):
            return replace(view, version=_disguised(view.version))
        case StoredJob():
            job, version = _redacted(view.job, view.version)
            return replace(view, definition=job, version=version)
        case StoredGroup():
            group, version = _redacted(view.group, view.version)
            return replace(view, group=group, version=version)
        case RunDetails():
            return replace(view, output="", result=None)  # They may hold secrets that no job names.
        case Node():
            return replace(view, manifest=_disguised(view.manifest))
        case Stats():
            return replace(view, nodes=list(map(for_reader, view.nodes)))
    return view


def _redacted(model: M, version: str) -> tuple[M, str]:
    """The model with masks, and a version that depends only on what it shows."""
    fields = model.to_dict()
    shown = redacted(fields)
    if shown == fields:
        return model, version
    changes = {name: value for name, value in shown.items() if value != fields[name]}
    for name, value in changes.items():
        if inner := model.about(name).model:
            # A part with no mask keeps its own type, such as a duration, which its JSON has not.
            real, whole = getattr(model, name), fields[name]
            kept = {part: getattr(real, part) for part in value if value[part] == whole.get(part)}
            changes[name] = inner.model_construct(**value | kept)
    # Our own `model_copy` checks the changes, and would refuse the masks.
    copy = BaseModel.model_copy(model, update=changes)
    return copy, blake2s(orjson.dumps(shown), digest_size=20).hexdigest()


def _disguised(digest: str) -> str:
    """Equal digests stay equal for as long as this process lives."""
    return digest and blake2s(digest.encode(), key=_KEY, digest_size=20).hexdigest()
