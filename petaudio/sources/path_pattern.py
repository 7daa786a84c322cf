"""The option `path_pattern`, which makes columns of the parts of each audio file's path."""

import re
from dataclasses import dataclass
from typing import Any

from petaudio.errors import OptionError

_FIELD = re.compile(r"\{([A-Za-z_]\w*)\}", re.ASCII)
_EXAMPLE = "'{speaker}/{video}/{clip}.wav'"


@dataclass(frozen=True)
class PathPattern:
    """A pattern for the end of a path. `{name}` and `*` stand for any text within one folder's or file's name."""

    text: str
    expression: re.Pattern[str]

    @classmethod
    def parse(cls, text: Any) -> "PathPattern":
        parts = _FIELD.split(text) if isinstance(text, str) else []
        names = parts[1::2]
        literals = parts[::2]
        if not names or any(brace in literal for literal in literals for brace in "{}"):
            raise OptionError(f"path_pattern={text!r} must be text that names columns in braces, as {_EXAMPLE} does")
        if len(set(names)) < len(names):
            raise OptionError(f"path_pattern={text!r} names a column twice; write * for a part that is not wanted")
        escaped = [re.escape(literal).replace(r"\*", "[^/]*?") for literal in literals]
        groups = "".join(f"(?P<{name}>[^/]+?){after}" for name, after in zip(names, escaped[1:], strict=True))
        start = "" if text.startswith("/") else "(?:^|/)"
        return cls(text, re.compile(rf"{start}{escaped[0]}{groups}(?:\.\w+)?$"))

    @property
    def names(self) -> list[str]:
        return list(self.expression.groupindex)

    def match(self, path: str) -> dict[str, str] | None:
        found = self.expression.search(path.replace("\\", "/"))
        return found.groupdict() if found else None
