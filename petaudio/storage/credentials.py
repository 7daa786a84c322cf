"""Keeping credentials out of what is stored and printed."""

import re
from collections.abc import Iterator, Mapping
from typing import Any

_HIDDEN = "***"
_IN_URL = re.compile(
    r"(?P<before>:\\?/\\?/)[^/@:\s\"']*:[^/\s\"']*(?=@)"
    r"|(?P<name>(?:[?&]|\\u0026)(?:[\w-]*(?:signature|token|credential|secret|password|accesskeyid)|sig|api_?key)=)"
    r"[^&\s\"'\\]+",
    re.IGNORECASE,
)
_SECRET_OPTION = re.compile("key|secret|token|password|credential|auth|connection_string", re.IGNORECASE)
_SHORTEST_SECRET = 6


def has_credential(url: str) -> bool:
    """Whether a URL holds a password, a token or a signature."""
    return bool(_IN_URL.search(url))


def redact(text: str, options: Mapping[str, Any] | None = None) -> str:
    """Hide the credentials in any URL in `text`, and those among `options`."""
    for secret in _secrets(options or {}):
        text = text.replace(secret, _HIDDEN)
    return _IN_URL.sub(lambda match: (match["before"] or match["name"]) + _HIDDEN, text) if ":" in text else text


def _secrets(options: Mapping[str, Any]) -> Iterator[str]:
    for name, value in options.items():
        if isinstance(value, Mapping):
            yield from _secrets(value)
        elif isinstance(value, str) and len(value) >= _SHORTEST_SECRET and _SECRET_OPTION.search(str(name)):
            yield value
