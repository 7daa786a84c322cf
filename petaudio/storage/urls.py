"""Paths and URLs as text.

A local file is always a plain absolute path. Nothing is percent-encoded or split at `#` or `?`, which are
ordinary characters in file names.
"""

import os
import posixpath
import re
from urllib.parse import unquote

from petaudio.errors import OptionError

PathLike = str | os.PathLike[str]

_SCHEME = re.compile(r"[a-zA-Z][a-zA-Z0-9+.-]+://")
_FILE = re.compile(r"file:(?://(?:localhost)?)?(?=/)")


def normalize(url: PathLike) -> str:
    """An absolute path for anything local; any other URL without its trailing slash."""
    text = os.fspath(url) if isinstance(url, str | os.PathLike) else None
    if not text or "\0" in text:
        raise OptionError(f"{url!r} is not a path or a URL")
    if match := _FILE.match(text):
        text = text[match.end() :]
        if not os.path.exists(text) and os.path.exists(unquote(text)):  # From Path.as_uri().
            text = unquote(text)
    if is_local(text):
        return os.path.abspath(os.path.expanduser(text))
    return text.rstrip("/")


def is_local(url: str) -> bool:
    return not _SCHEME.match(url)


def is_absolute(url: str) -> bool:
    return url.startswith(("/", "file:/")) or not is_local(url)


def with_scheme(url: str) -> str:
    """The form that Spark and Petastorm take."""
    return f"file://{url}" if is_local(url) else url


def join(folder: str, *names: str) -> str:
    return posixpath.join(folder, *names)


def parent(url: str) -> str:
    return posixpath.dirname(url)


def name(url: str) -> str:
    return posixpath.basename(url)
