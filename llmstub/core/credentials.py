"""Secrets, known by name or shape, so that no log or script has them."""

import re
from collections.abc import Iterable
from functools import lru_cache
from typing import Any
from urllib.parse import unquote, unquote_plus

REDACTED = "[redacted]"

# Gateways invent their own names (`helicone-auth`, `x-portkey-api-key`), so this errs wide.
_SECRET_WORD = "auth|key|token|secret|passw|credential|cookie|signature|jwt|bearer|assertion"
_SECRET_NAME = re.compile(f"{_SECRET_WORD}|^(sig|code)$")
# These begin providers' keys, access tokens and a JWT. The second group may also begin a model's
# name, which has no such long word in it.
_KEY = re.compile(
    r"(?:(?<![A-Za-z0-9])|(?<=\\n))(?:(?:c?sk-|AIza|ya29\.|eyJ)[\w.-]{8,}"
    r"|(?:gsk_|xai-|pplx-|nvapi-|hf_|gh[opsu]_|AKIA)[A-Za-z0-9]{16}[\w-]*)"
)
_SCHEMES = ("bearer ", "basic ", "token ", "sk-")
_AFTER_SCHEME = re.compile(
    r"(?i)\b((?:bearer|basic|token|api-?key)\s+)(?=[a-z]*\d|\S{16})[\w.~+/=-]{8,}"
)
# This is a name and its value in any notation, also within quotes that are escaped.
_AFTER_NAME = re.compile(
    rf"""(?i)((?:{_SECRET_WORD})[\w.-]{{0,40}}[\\"']{{0,8}} ?[:=][\[\\"' ]{{0,8}})"""
    r"(?!redacted])[\w.~+/=%-]{8,}"
)
_USER_IN_URL = re.compile(r"(/\\?/)[^/\s\"]+(?=@)")
_FRAGMENT = re.compile(r"(#)[^\s\"]+")
_PARAMETER = re.compile(r"([?&;, ]([\w%.-]{1,100})=)[^&;,\s\"']+")
_JSON_MEMBER = re.compile(r'("([^"]{1,100})"\s*:\s*")(?:[^"\\]|\\.)+')
# The fields of a body are what a test compares, so this errs narrow. It is matched on snake_case.
_SECRET_FIELD = re.compile(
    r"(?:^|_)(?:pass(?:word|wd|phrase)|secret|client_?assertion"
    r"|(?:api|private|secret|secret_access)_?key|(?:access|refresh|id|auth|session|api)_?token)$"
)
_CREDENTIAL_START = re.compile(r"(?i:bearer|basic) \S+$")
_VENDOR_KEY_START = re.compile(r"xox[a-z]-|[sr]k_(?:live|test)_")
_ASSIGNMENT = re.compile(r"""(?<![\w-])([\w-]{1,64})["']? ?(?:: ?(?=["'])|= ?)""")
_ASSIGNED = re.compile(r""""(?:[^"\\]|\\.)*+"?|'[^']*'?|[^\s&;]*""")
# The tokens in the paths of Telegram's bots, and of Slack's and Discord's webhooks.
_PATH_TOKEN = re.compile(r"(/bot(?=\d+:)|/services/T\w+/B\w+/|/webhooks/\d+/(?=[^/]{40}))[^/]+")


def is_credential(name: str) -> bool:
    return _SECRET_NAME.search(name.lower()) is not None


def redact_keys(text: str) -> str:
    """The text without what has the shape of a key."""
    return _KEY.sub(REDACTED, text)


def redact_text(text: str) -> str:
    """The same, and without what its place shows to be secret, as in ``Bearer …`` or ``key=…``."""
    for pattern in (_USER_IN_URL, _AFTER_SCHEME, _AFTER_NAME):
        text = pattern.sub(rf"\1{REDACTED}", text)
    return redact_keys(text)


def redact_path(path: str) -> str:
    return redact_keys(_PATH_TOKEN.sub(rf"\1{REDACTED}", path))


def redact_fields(value: Any, name: str = "") -> Any:
    """A copy of a JSON value without the fields that plainly are credentials."""
    if isinstance(value, dict):
        return {key: redact_fields(item, key) for key, item in value.items()}
    if isinstance(value, list):
        return [redact_fields(item, name) for item in value]
    if type(value) not in (str, int) or value == "" or not is_credential(name):
        return value
    has_the_shape = _CREDENTIAL_START.match(str(value)) or _KEY.match(str(value))
    # A `key` may be that of an object in a bucket, or of a request.
    is_secret = _is_secret_field(name) or (has_the_shape and "key" not in name.lower())
    return REDACTED if is_secret or _VENDOR_KEY_START.match(str(value)) else value


def redact_assignments(text: str) -> str:
    """The same for a text with ``password=…`` or ``password: "…"`` in it."""
    kept, end = [], 0
    for found in _ASSIGNMENT.finditer(text):
        if found.start() >= end and _is_secret_field(found[1]):
            value = _ASSIGNED.match(text, found.end())
            assert value
            kept += [text[end : found.end()], f'"{REDACTED}"']
            end = value.end()
    return "".join(kept) + text[end:]


def _is_secret_field(name: str) -> bool:
    words = re.sub(r"(?<=[a-z])(?=[A-Z])|[\W_]+", "_", name).strip("_")
    return _SECRET_FIELD.search(words.lower()) is not None


def redact_query(query: str) -> str:
    pairs = []
    for pair in query.split("&"):
        name, _, value = pair.partition("=")
        plain = unquote_plus(value)
        is_secret = is_credential(unquote_plus(name)) or _redact_value(plain) != plain
        pairs.append(redact_keys(f"{name}={REDACTED}" if is_secret else pair))
    return "&".join(pairs)


def redact_headers(pairs: Iterable[tuple[bytes, bytes]]) -> dict[str, str]:
    """The headers as the log keeps them. The values of a repeated header are joined."""
    headers: dict[str, str] = {}
    for raw_name, raw_value in pairs:
        name, value = _redact_header(raw_name, raw_value)
        if name in headers:
            value = f"{headers[name]}, {value}"
        headers[name] = value
    return headers


def secrets_of(headers: Iterable[tuple[bytes, bytes]], path: str, query: str) -> list[str]:
    """What redaction hides of a request, longest first, so that an answer's quotes can go too.

    A short word, such as ``test``, is a placeholder, and replacing it would garble a text.
    """
    texts = [(path, redact_keys(path)), (query, redact_query(query))]
    for name, value in headers:
        _, redacted = _redact_header(name, value)
        texts.append((value.decode(errors="replace"), redacted))
    words = {
        word
        for text, redacted in texts
        for part in (*re.split(r"[\s;,&\"?#@]+|(?<==)(?=[^=])", text), *_KEY.findall(text))
        for word in (part, unquote_plus(part))
        if len(word) >= 8 and part not in redacted and REDACTED not in word
    }
    return sorted(words, key=lambda word: (-len(word), word))


@lru_cache(maxsize=64)  # A client sends nearly the same headers with every call.
def _redact_header(raw_name: bytes, raw_value: bytes) -> tuple[str, str]:
    name, value = raw_name.decode("latin-1"), raw_value.decode("utf-8", "replace")
    return name, REDACTED if is_credential(name) else _redact_value(value)


def _redact_value(value: str) -> str:
    """A gateway's settings may come as JSON, and a referrer or a proxy's target as a URL."""
    if value.lower().startswith(_SCHEMES):
        return REDACTED
    if len(value) < 11 and "=" not in value:
        return value
    if "%" in value and redact_text(unquote(value)) != unquote(redact_text(value)):
        return REDACTED
    if "//" in value:
        value = _FRAGMENT.sub(rf"\1{REDACTED}", value)
    if "=" in value:
        value = _PARAMETER.sub(_redact_if_named, f" {value}")[1:]
    if '"' in value:
        value = _JSON_MEMBER.sub(_redact_if_named, value)
    return redact_text(value)


def _redact_if_named(found: re.Match[str]) -> str:
    return found[1] + REDACTED if is_credential(unquote_plus(found[2])) else found[0]
