"""Opening a store from a URL's scheme and the user's `storage_options`."""

import os
import threading
import urllib.request
from collections.abc import Mapping
from typing import Any

import pyarrow as pa
from pyarrow import fs

from petaudio.errors import OptionError, StorageError
from petaudio.storage import s3, urls
from petaudio.storage.credentials import redact
from petaudio.storage.remote import Store
from petaudio.storage.retries import RetryPolicy
from petaudio.storage.waiting import interruptible

_ARROW_SCHEMES = ("gs", "gcs", "hdfs", "viewfs")
# gcsfs and adlfs keep listings for ever unless told not to. Other packages need theirs, or refuse the option.
_LISTED_AFRESH = ("gs", "gcs", "abfs", "abfss", "az")
_CACHE_SIZE = 32
_opened: dict[tuple[int, str, str], Store] = {}
_lock = threading.Lock()


def store_of(scheme: str, authority: str, options: Mapping[str, Any]) -> Store:
    """Give the store at `scheme://authority`. Connections are shared, but not across forks."""
    key = (os.getpid(), f"{scheme}://{authority}", repr(sorted(options.items())))
    with _lock:
        if key not in _opened:
            if len(_opened) >= _CACHE_SIZE:
                del _opened[next(iter(_opened))]
            _opened[key] = interruptible(lambda: _open(scheme, authority, options))
        return _opened[key]


def _open(scheme: str, authority: str, options: Mapping[str, Any]) -> Store:
    root_url, policy = f"{scheme}://{authority}", RetryPolicy.of(options)
    options = {name: value for name, value in options.items() if name not in RetryPolicy._fields}
    try:
        if scheme in s3.SCHEMES:
            filesystem, root = s3.open_s3(authority, options, policy), authority
        elif scheme in _ARROW_SCHEMES and not options:
            limit = f"?retry_limit_seconds={policy.timeout_seconds * policy.attempts}" * (scheme in ("gs", "gcs"))
            filesystem, root = fs.FileSystem.from_uri(root_url + limit)
        else:
            filesystem, root = _through_fsspec(scheme, root_url, options, policy)
    except (OptionError, StorageError):
        raise
    except (pa.ArrowException, OSError, ImportError, TypeError, ValueError) as error:
        cause = redact(str(error), options)
        raise StorageError(f"cannot open {root_url} ({cause}); check the URL and storage_options") from None
    return Store(filesystem, root, policy.attempts)


def _through_fsspec(scheme: str, root_url: str, options: Mapping[str, Any], policy: RetryPolicy) -> tuple[Any, str]:
    import fsspec

    try:
        fsspec.get_filesystem_class(scheme)
    except (ImportError, ValueError) as error:
        remedy = "install fsspec's package for it"
        if isinstance(error, ValueError):
            remedy = f"correct the scheme {scheme!r}, or {remedy}"
        elif scheme in _ARROW_SCHEMES:
            remedy += ", or give no storage_options"
        raise StorageError(f"cannot open {root_url} ({error}); {remedy}") from None
    if urls.is_web(root_url):
        options = _web_options(options, policy)
    elif scheme in _LISTED_AFRESH and not options.keys() & {"cache_timeout", "listings_expiry_time"}:
        options = {"use_listings_cache": False, **options}
    filesystem, root = fsspec.core.url_to_fs(root_url, **options)
    return filesystem, root


def _web_options(options: Mapping[str, Any], policy: RetryPolicy) -> dict[str, Any]:
    import aiohttp

    client = {
        "timeout": aiohttp.ClientTimeout(sock_connect=policy.timeout_seconds, sock_read=policy.timeout_seconds),
        "trust_env": bool(urllib.request.getproxies().keys() & {"http", "https"}),
        **(options.get("client_kwargs") or {}),
    }
    # A server that compresses applies a range to the compressed bytes.
    headers = {
        name: value for name, value in (options.get("headers") or {}).items() if name.lower() != "accept-encoding"
    }
    return {**options, "client_kwargs": client, "headers": headers | {"Accept-Encoding": "identity"}}
