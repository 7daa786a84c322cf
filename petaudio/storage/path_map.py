"""Rewriting the start of paths that were written on another machine."""

import os
from collections.abc import Mapping, Sequence
from typing import Any
from urllib.parse import unquote

from petaudio.errors import OptionError
from petaudio.storage import urls

PathMap = Sequence[tuple[str, str]]


def parse_path_map(given: Any) -> PathMap:
    """Check a user's `path_map`, and give its pairs with the longest prefix first."""
    if given is None:
        return ()
    if not isinstance(given, Mapping) or not all(isinstance(old, str | os.PathLike) and old != "" for old in given):
        raise OptionError(f"path_map={given!r:.80} must be a dict such as {{'/old/folder': '/new/folder'}}")
    pairs = ((_plain(os.fspath(old)).rstrip("/"), urls.normalize(new)) for old, new in given.items())
    return tuple(sorted(pairs, key=lambda pair: -len(pair[0])))


def rewrite(path: str, path_map: PathMap) -> str | None:
    """Replace a path's prefix, or give None if none matches. `/data` matches `/data/a.wav` and not `/data2/a.wav`."""
    plain = _plain(path)
    for old, new in path_map:
        if plain == old or plain.startswith(old + "/"):
            rest = plain[len(old) :]
            if urls.is_web(old) != urls.is_web(new):
                rest = unquote(rest) if urls.is_web(old) else urls.spelt_for(new, rest)
            return new.rstrip("/") + rest
    return None


def _plain(path: str) -> str:
    return path.replace("\\", "/").removeprefix("file://")
