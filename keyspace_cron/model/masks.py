"""Finds the secrets in free-form JSON, and hides known secrets in a text however it spells them."""

import re
from base64 import b64encode
from bisect import bisect_right
from collections.abc import Collection, Iterable, Iterator
from functools import lru_cache
from itertools import accumulate
from typing import Any, AnyStr

MASK = "***"
IS_MASK = f"holds the mask {MASK} in place of a real value; give the real value"
MIN_MASKED_LENGTH = 6  # Shorter values turn up in ordinary text by chance.

Span = tuple[int, int]

# Which values in arguments and bodies are secrets.

_WORD = re.compile(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])")
_SECRET_NAME = re.compile(
    r"secret|passw|passphrase|passcode|credential|authori[sz]ation|cookie|signature|connection ?string"
    r"|(token|(api|access|private|auth)key)s?\b|\b(keys?|pass|pwd?|pin|auth|bearer|jwt|otp|sig|dsn|session)\b"
)
# A name and what joins it to its value, in a form, a command, JSON, YAML or XML. `//auth:80` is none.
_NAME_IN_TEXT = re.compile(
    r"(?<![\w@-])(?<!//)(?:(--[\w-]++) +(?=[^\s-])|([\w-]++)[\"']? *[=:] *)|<([\w-]++)>"
)
_VALUE_IN_TEXT = re.compile(r"""(?i)"((?:[^"\\]|\\.)*+)|'([^']*)|(?:(?:bearer|basic|token) )?([^\s&;<"']*)""")
_URL_IN_TEXT = re.compile(r"""://(?:(?:[^\s/?#:]*:)?([^\s/?#"]+)@)?[^\s/?#]*([^\s?#"'<>]*)""")
_PLAIN_WORDS = re.compile(r"[a-z]{0,15}([_.-][a-z]{1,15})*")
_MIN_TOKEN_LENGTH = 16


@lru_cache(maxsize=1024)
def looks_secret(name: str) -> bool:
    """It goes by words, so `apiKey` and `X-Auth` look secret, and `keyword` and `author` do not."""
    return bool(_SECRET_NAME.search(" ".join(_WORD.findall(name)).lower()))


def is_plain_words(text: str) -> bool:
    """Whether a segment of a URL's path is like `send-digest`, and so is hardly a token."""
    return bool(_PLAIN_WORDS.fullmatch(text))


def looks_like_token(segment: str) -> bool:
    """Whether a segment of a URL's path is likely a secret, as in the URL of a chat's webhook."""
    return len(segment) >= _MIN_TOKEN_LENGTH and not is_plain_words(segment)


def redact_json(value: Any, is_secret: bool = False) -> Any:
    """A copy with a mask in place of each value that `secrets_in` finds."""
    if isinstance(value, dict):
        return {name: redact_json(item, is_secret or looks_secret(name)) for name, item in value.items()}
    if isinstance(value, list):
        return [redact_json(item, is_secret or flagged) for item, flagged in _with_flags(value)]
    if is_secret and _can_be_secret(value):
        return MASK
    return _masked_spans(value, _secret_spans(value), MASK) if isinstance(value, str) else value


def secrets_in(value: Any, is_secret: bool = False) -> Iterator[str]:
    """What stands under a name that looks secret, and the passwords and tokens in URLs."""
    if isinstance(value, dict):
        for name, item in value.items():
            yield from secrets_in(item, is_secret or looks_secret(name))
    elif isinstance(value, list):
        for item, flagged in _with_flags(value):
            yield from secrets_in(item, is_secret or flagged)
    elif _can_be_secret(value):
        if is_secret:
            yield from with_parts(str(value))
        elif isinstance(value, str):
            yield from (value[start:end] for start, end in _secret_spans(value))


def with_parts(secret: str) -> list[str]:
    """A secret, and what may be repeated without the rest: the token after `Bearer`, a cookie, a line."""
    parts = [secret[start:end] for start, end in _secret_spans(secret)]
    values = re.findall(r"=\"?([^\s;,&\"]+)", secret)
    return [secret, secret.rpartition(" ")[2], *secret.splitlines(), *parts, *values]


def _can_be_secret(value: object) -> bool:
    return value is not None and value != "" and not isinstance(value, bool)


def _with_flags(items: list[Any]) -> Iterator[tuple[Any, bool]]:
    """Each item, and whether it follows an option such as `--password`."""
    for before, item in zip([None, *items], items, strict=False):
        yield (
            item,
            isinstance(before, str) and bool(re.fullmatch(r"--[\w-]+", before)) and looks_secret(before),
        )


def _secret_spans(text: str) -> Iterator[Span]:
    end = 0
    for name in _NAME_IN_TEXT.finditer(text):
        if name.end() >= end and looks_secret(name[name.lastindex or 0]):
            value = _VALUE_IN_TEXT.match(text, name.end())
            if value and value[group := value.lastindex or 0]:
                yield value.span(group)
                end = value.end()
    for url in _URL_IN_TEXT.finditer(text):
        if url[1]:
            yield url.span(1)
        for segment in re.finditer("[^/]+", url[2]):
            if segment[0] == MASK or looks_like_token(segment[0]):
                yield url.start(2) + segment.start(), url.start(2) + segment.end()


# Hiding known secrets in a text.

_ESCAPE = re.compile(
    rb"(%[0-9a-fA-F]{2}|&#?\w{1,10};|\\(?:[bfnrt/\\\"']|x[0-9a-fA-F]{2}"
    rb"|u[dD][89abAB][0-9a-fA-F]{2}\\u[0-9a-fA-F]{4}|u[0-9a-fA-F]{4}))"
)
_CONTROLS = bytes.maketrans(b"bfnrt", b"\b\f\n\r\t")
_BASE64_ALPHABETS = bytes.maketrans(b"+", b" "), bytes.maketrans(b"+/", b"-_")  # as read, and for URLs
_MAX_LAYERS = 3  # as in a URL, in JSON, in the repr of an error
_WORD_GOES_ON = re.compile(rb"[\w-]{2}")  # It is ASCII only, since some languages put no space after a path.
_CUT = re.compile(rb"[^\s.]{0,11}\.\.\.")  # It may fall in the middle of an escape.
_MAX_CUT_BYTES = 14
_PIECE_BYTES = 64
_FEW_HEADS = 200  # Up to here, a search for each is faster than a look at each place in the text.

Layer = tuple[list[bytes], list[bytes]]  # a text, split at its escapes, before and after they are undone


class UrlPath(str):
    """A secret that counts only where a word ends with it: `/backup` is not in `/backups`."""

    __slots__ = ()


def mask_text(text: str, secrets: Collection[str]) -> str:
    """The text with a mask in place of each secret, be it plain, escaped, in base64, or cut short by `...`.

    Escapes can be mixed and nested in too many ways to list, so they are undone in the text instead.
    A secret that is too short to be told from ordinary text is masked only after its name, as in `pin=1234`.
    This runs on the node's loop, so its time must grow with the text plus the secrets, never their product.
    """
    if not (text and secrets):
        return text
    short = {secret for secret in secrets if 0 < len(secret) < MIN_MASKED_LENGTH}
    if len(short) > _FEW_HEADS or any(secret in text for secret in short):
        named = ((start, text[start:end].rstrip(",.)]}")) for start, end in _secret_spans(text))
        text = _masked_spans(text, [(at, at + len(value)) for at, value in named if value in short], MASK)
    pieces: dict[bytes, bool] = {}  # whether each counts even in the middle of a word
    for secret in secrets:
        if len(secret) >= MIN_MASKED_LENGTH:
            anywhere = not isinstance(secret, UrlPath)
            for piece in _pieces(secret):
                pieces[piece] = anywhere or len(piece) == _PIECE_BYTES or pieces.get(piece, False)
    if not pieces:
        return text
    data = text.encode(errors="backslashreplace")
    spans: list[Span] = []
    for reading, layers in _readings(data):
        if found := list(_occurrences(pieces, reading)):
            for layer in reversed(layers):
                found = _before_unescaping(found, layer)
            spans += found
    return _masked_spans(data, spans, MASK.encode()).decode(errors="ignore") if spans else text


@lru_cache(maxsize=256)  # Jobs that fail together often share their secrets.
def _pieces(secret: str) -> frozenset[bytes]:
    """Each way to spell the secret. A long one comes in pieces that overlap, so no comparison is long."""
    data = secret.encode()
    encoded = [b64encode(data)]
    # Base64 takes three bytes at a time, so a secret within longer data is spelt in one of three ways.
    for lead in range(3):
        encoded.append(b64encode(bytes(lead) + data)[(lead * 4 + 2) // 3 : (lead + len(data)) * 4 // 3])
    found = {reading for reading, _ in _readings(data)}
    found.update(one.translate(alphabet) for one in encoded for alphabet in _BASE64_ALPHABETS)
    return frozenset(
        spelling[max(end - _PIECE_BYTES, 0) : end]
        for spelling in found
        for end in (*range(_PIECE_BYTES, len(spelling), _PIECE_BYTES // 2), len(spelling))
        if end >= MIN_MASKED_LENGTH
    )


def _readings(data: bytes) -> Iterator[tuple[bytes, list[Layer]]]:
    """The data with ever more layers of escapes undone, and those layers."""
    layers: list[Layer] = []
    while True:
        yield data.replace(b"+", b" "), layers  # A form's encoding has one for the other.
        may_have_escapes = b"\\" in data or b"%" in data or b"&" in data  # It is far faster than the pattern.
        if len(layers) == _MAX_LAYERS or not may_have_escapes or len(parts := _ESCAPE.split(data)) == 1:
            return
        plain = parts.copy()
        plain[1::2] = map(_unescaped, parts[1::2])
        data, layers = b"".join(plain), [*layers, (parts, plain)]


@lru_cache(maxsize=1024)
def _unescaped(escape: bytes) -> bytes:
    if escape.startswith((b"%", b"\\x")):
        return bytes([int(escape[-2:], 16)])
    if escape.startswith(b"\\u"):
        return bytes.fromhex(escape.replace(b"\\u", b"").decode()).decode("utf-16-be", "replace").encode()
    if escape.startswith(b"\\"):
        return escape[1:].translate(_CONTROLS)
    from html import unescape  # Its tables are slow to import, and are seldom needed.

    return unescape(escape.decode()).encode()


def _before_unescaping(spans: list[Span], layer: Layer) -> list[Span]:
    before, after = (list(accumulate(map(len, parts), initial=0)) for parts in layer)

    def origin(offset: int) -> int:
        part = bisect_right(after, offset) - 1
        return before[part] + (0 if part % 2 else offset - after[part])  # Every second part is an escape.

    return [(origin(start), origin(end)) for start, end in spans]


def _occurrences(pieces: dict[bytes, bool], data: bytes) -> Iterator[Span]:
    starts = _places({piece[:MIN_MASKED_LENGTH] for piece in pieces}, data)
    if not starts:
        return
    ordered, lengths = sorted(pieces), sorted(set(map(len, pieces)), reverse=True)
    for start in starts:
        for length in lengths:
            if (piece := data[start : start + length]) in pieces:
                end = start + len(piece)
                if pieces[piece] or not _WORD_GOES_ON.match(data, end - 1):
                    yield start, end
                    break
        reach = start + _PIECE_BYTES + _MAX_CUT_BYTES
        if data.find(b"...", start, reach) >= 0:
            for cut in _CUT.finditer(data, start + MIN_MASKED_LENGTH, reach):
                begun = data[start : cut.start()]
                after = bisect_right(ordered, begun)  # Longer pieces that begin with it sort right after it.
                if after < len(ordered) and ordered[after].startswith(begun):
                    yield start, cut.end() - len("...")


def _places(heads: set[bytes], data: bytes) -> list[int]:
    """Where in the data any of these beginnings of pieces stands."""
    if len(heads) > _FEW_HEADS:
        return [at for at in range(len(data)) if data[at : at + MIN_MASKED_LENGTH] in heads]
    places = []
    for head in heads:
        at = -1
        while (at := data.find(head, at + 1)) >= 0:
            places.append(at)
    return places


def _masked_spans(text: AnyStr, spans: Iterable[Span], mask: AnyStr) -> AnyStr:
    """Spans that overlap share one mask."""
    kept: list[AnyStr] = []
    done = 0
    for start, end in sorted(spans):
        if start >= done:
            kept.append(text[done:start])
        done = max(done, end)
    kept.append(text[done:])
    return mask.join(kept)
