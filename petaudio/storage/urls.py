"""Paths and URLs as text.

A local file is always a plain absolute path. `#`, `?` and `%` are ordinary characters in file names, so only a web
server's URLs are percent-encoded.
"""

import os
import posixpath
import re
from urllib.parse import unquote

from petaudio.errors import OptionError, StorageError
from petaudio.storage.credentials import has_credential

PathLike = str | os.PathLike[str]

_SCHEME = re.compile(r"[a-zA-Z][a-zA-Z0-9+.-]+://")
_FILE = re.compile(r"file:(?://(?:localhost)?)?(?=/)")
_DBFS = re.compile(r"dbfs:(?://)?(?=/(?!/))")
# The client encodes all other characters. S3's web endpoints take a plus for a space.
_ENCODED = str.maketrans({character: f"%{ord(character):02X}" for character in "%#?+;"})
DBFS_MOUNT = "/dbfs"


def normalize(url: PathLike) -> str:
    """Give an absolute path for anything local, and any other URL without its trailing slash."""
    text = os.fspath(url) if isinstance(url, str | os.PathLike) else None
    if not text or "\0" in text:
        raise OptionError(f"{url!r:.200} is not a path or a URL; give one as text or as a pathlib.Path")
    if match := _FILE.match(text):
        text = text[match.end() :]
        if not os.path.exists(text) and os.path.exists(unquote(text)):  # From Path.as_uri().
            text = unquote(text)
    elif match := _DBFS.match(text):
        text = _mounted(text[match.end() :])
    elif not is_local(text) and has_credential(text):
        raise OptionError(
            "a URL holds a password or a signature, which would be stored with the dataset; "
            "give the plain URL, and the credentials in storage_options, or download what has only a signed URL"
        )
    if is_local(text):
        return os.path.abspath(_past_links(os.path.expanduser(text)))
    return text.rstrip("/")


def _mounted(path: str) -> str:
    """Give the path at which Databricks shows `dbfs:<path>` to Python. Volumes have a mount of their own."""
    if f"{path}/".startswith("/Volumes/"):
        return path
    if not os.path.isdir(DBFS_MOUNT):
        raise StorageError(
            f"dbfs:{path} needs the {DBFS_MOUNT} mount, which this machine lacks; use a /Volumes/... path"
        )
    return DBFS_MOUNT + path


def is_local(url: str) -> bool:
    return not _SCHEME.match(url)


def is_web(url: str) -> bool:
    """Whether a URL is a web server's, which has files to read, and neither folders nor globs."""
    return url.startswith(("http://", "https://"))


def is_distant(url: str) -> bool:
    """Whether a read waits on the network, as it also does under Databricks' mounts."""
    return url.startswith(("/Volumes/", f"{DBFS_MOUNT}/")) or not is_local(url)


def is_absolute(url: str) -> bool:
    return url.startswith(("/", "file:/", "dbfs:/")) or not is_local(url)


def with_scheme(url: str) -> str:
    """Give a URL in the form that Petastorm takes, as does Spark outside Databricks."""
    return f"file://{url}" if is_local(url) else url


def for_spark(url: str) -> str:
    """Spell a file for Spark, which takes every path for a glob, and one with no scheme for its own store's.

    Spark on Databricks may be forbidden the nodes' own disks, so what is mounted there goes by its own name.
    """
    escaped = re.sub(r"([\\*?\[\]{}])", r"\\\1", url)
    if url.startswith("/Volumes/"):
        return escaped
    if url.startswith(f"{DBFS_MOUNT}/") and "DATABRICKS_RUNTIME_VERSION" in os.environ:
        return f"dbfs:{escaped.removeprefix(DBFS_MOUNT)}"
    return with_scheme(escaped)


def join(folder: str, *names: str) -> str:
    return posixpath.join(folder, *names)


def below(folder: str, name: str) -> str:
    """Give the URL of a file by its plain, relative name, such as a manifest has."""
    return resolve_dots(join(folder, spelt_for(folder, name)))


def spelt_for(folder: str, name: str) -> str:
    """Spell a plain name as the URLs in a folder do."""
    return name.translate(_ENCODED) if is_web(folder) else name


def decoded(url: str) -> str:
    """Give a URL with the plain names of its folders and its file."""
    return unquote(url) if is_web(url) else url


def parent(url: str) -> str:
    return posixpath.dirname(url)


def name(url: str) -> str:
    return posixpath.basename(url)


def resolve_dots(url: str) -> str:
    """Resolve `.` and `..`, which an object store takes for ordinary names."""
    if "/." not in url:
        return url
    scheme = match[0] if (match := _SCHEME.match(url)) else ""
    return scheme + posixpath.normpath(url[len(scheme) :] if scheme else _past_links(url))


def _past_links(path: str) -> str:
    """Follow a link that `..` goes up from, as the system does, if that leads to a file or a folder."""
    head, dots, tail = path.rpartition("/../")
    if not dots or not os.path.exists(path):
        return path
    above = f"{head}/.."
    as_written = os.path.normpath(above)
    if os.path.exists(as_written) and os.path.samefile(above, as_written):
        return path
    return os.path.join(os.path.realpath(above), tail.lstrip("/"))
