"""Hides a job's or group's secrets for display, and puts them back when the display is saved."""

from typing import Any

from keyspace_cron.errors import InvalidInput, Problem
from keyspace_cron.targets.webhook.urls import MASK, Url, split_url

_WEBHOOK_FIELDS = ("webhook", "notify")
_HARMLESS_VALUES = ("", "{host}", "{run_id}")


def masked(fields: dict[str, Any]) -> dict[str, Any]:
    """A `to_dict()` with secrets, header values, URL credentials and query values replaced by `***`."""
    return fields | {name: _masked_webhook(fields[name]) for name in _WEBHOOK_FIELDS if fields.get(name)}


def _masked_webhook(webhook: dict[str, Any]) -> dict[str, Any]:
    hidden = webhook | {"url": _masked_url(webhook["url"])}
    if "headers" in webhook:
        hidden["headers"] = dict.fromkeys(webhook["headers"], MASK)
    if "secret" in webhook:
        hidden["secret"] = [MASK] * len(webhook["secret"])
    return hidden


def _masked_url(text: str) -> str:
    url = split_url(text)
    if url is None:
        return MASK
    query = "&".join(name + (value if value in _HARMLESS_VALUES else MASK) for name, value in url.parameters)
    return str(url._replace(credentials=url.credentials and MASK, query=url.query and query))


def unmasked(new: dict[str, Any], stored: dict[str, Any] | None) -> dict[str, Any]:
    """Unchecked input, with each mask replaced by the value in `stored`, a `to_dict()`.

    Whoever can edit a job must not be able to read its secrets by sending them to a server of their own, so
    a mask is refused once the origin changes. Input of the wrong shape is left for `parse` to report.
    """
    if not isinstance(new, dict):
        return new
    stored = stored or {}
    result = dict(new)
    problems: list[Problem] = []
    for name in _WEBHOOK_FIELDS:
        webhook = {"url": new[name]} if isinstance(new.get(name), str) else new.get(name)
        if isinstance(webhook, dict):
            restorer = _Restorer(name, webhook, stored.get(name), new.get("host") == stored.get("host"))
            result[name] = restorer.restored()
            problems += restorer.problems
    if problems:
        raise InvalidInput(problems)
    return result


def _is_mask(value: object) -> bool:
    return isinstance(value, str) and value.strip() == MASK


class _Restorer:
    """Fills the masks of one webhook, and notes those it cannot."""

    def __init__(self, place: str, new: dict[str, Any], old: dict[str, Any] | None, same_host: bool) -> None:
        self.place = place
        self.new = new
        self.old = old or {}
        self.problems: list[Problem] = []
        self.url = split_url(new["url"].strip()) if isinstance(new.get("url"), str) else None
        self.old_url = split_url(self.old.get("url", ""))
        self.moved = self.old_url is not None and (
            self.url is None
            or self.url.origin != self.old_url.origin
            or ("{host}" in self.url.address and not same_host)
        )

    def restored(self) -> dict[str, Any]:
        webhook = dict(self.new)
        if self.url and self.url.is_masked:
            webhook["url"] = self._url(self.url)
        if isinstance(headers := webhook.get("headers"), dict):
            old = {name.lower(): value for name, value in self.old.get("headers", {}).items()}
            webhook["headers"] = {
                name: self._real(f"headers.{name!r:.60}".replace("'", ""), old.get(str(name).strip().lower()))
                if _is_mask(value)
                else value
                for name, value in headers.items()
            }
        if _is_mask(secret := webhook.get("secret")):
            webhook["secret"] = self._real("secret", self.old.get("secret"))
        elif isinstance(secret, list) and any(map(_is_mask, secret)):
            webhook["secret"] = self._each("secret", secret, self.old.get("secret", []))
        return webhook

    def _url(self, url: Url) -> str:
        credentials = url.credentials
        if credentials == MASK:
            credentials = self._real("url", self.old_url and self.old_url.credentials)
        old = _by_name(self.old_url.parameters if self.old_url else [])
        values = {
            name: iter(self._each("url", sent, old.get(name, [])))
            for name, sent in _by_name(url.parameters).items()
        }
        query = "&".join(name + next(values[name]) for name, _ in url.parameters)
        return str(url._replace(credentials=credentials, query=url.query and query))

    def _each(self, place: str, sent: list[Any], old: list[str]) -> list[Any]:
        """Masks in a list look alike, so fill them by position, or else one for each stored value."""
        masks = sum(map(_is_mask, sent))
        if len(sent) == len(old):
            return [self._real(place, was) if _is_mask(v) else v for v, was in zip(sent, old, strict=True)]
        remaining = iter(old if masks == len(old) else [])
        return [self._real(place, next(remaining, None)) if _is_mask(value) else value for value in sent]

    def _real(self, place: str, value: Any) -> Any:
        if value is not None and not self.moved:
            return value
        cause = "the URL's origin has changed" if self.moved else "no one stored value matches it"
        problem = Problem(f"{self.place}.{place}", f"holds the mask {MASK}, but {cause}; give the real value")
        if problem not in self.problems[-1:]:
            self.problems.append(problem)
        return MASK


def _by_name(parameters: list[tuple[str, str]]) -> dict[str, list[str]]:
    values: dict[str, list[str]] = {}
    for name, value in parameters:
        values.setdefault(name, []).append(value)
    return values
