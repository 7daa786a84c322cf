"""Opening a pyarrow filesystem from a URL's scheme and the user's `storage_options`."""

import os
import threading
from collections.abc import Mapping
from typing import Any, NamedTuple

import pyarrow as pa
from pyarrow import fs

from petaudio.base.checks import require_int, require_positive, suggest
from petaudio.errors import OptionError, StorageError
from petaudio.storage.credentials import redact

# s3fs's names, which Petastorm, pandas and Dask users know, for the arguments of pyarrow's S3FileSystem.
_S3_OPTIONS = {
    "key": "access_key",
    "secret": "secret_key",
    "token": "session_token",
    "anon": "anonymous",
    "endpoint_url": "endpoint_override",
    "region_name": "region",
}
_ARROW_SCHEMES = ("gs", "gcs", "hdfs", "viewfs")
_CACHE_SIZE = 32
_opened: dict[tuple[int, str, str], tuple[fs.FileSystem, str]] = {}
_lock = threading.Lock()


class RetryPolicy(NamedTuple):
    """The `storage_options` that are petaudio's own, for every scheme."""

    timeout_seconds: float = 30.0
    attempts: int = 5

    @classmethod
    def of(cls, options: Mapping[str, Any]) -> "RetryPolicy":
        policy = cls(**{name: options[name] for name in cls._fields if name in options})
        require_positive("timeout_seconds", policy.timeout_seconds)
        require_int("attempts", policy.attempts)
        return policy


def filesystem_of(scheme: str, authority: str, options: Mapping[str, Any]) -> tuple[fs.FileSystem, str]:
    """Give the filesystem, and the path in it of `scheme://authority`. Connections are shared, but not across forks."""
    key = (os.getpid(), f"{scheme}://{authority}", repr(sorted(options.items())))
    with _lock:
        if key not in _opened:
            if len(_opened) >= _CACHE_SIZE:
                del _opened[next(iter(_opened))]
            _opened[key] = _open(scheme, authority, options)
        return _opened[key]


def _open(scheme: str, authority: str, options: Mapping[str, Any]) -> tuple[fs.FileSystem, str]:
    root_url, policy = f"{scheme}://{authority}", RetryPolicy.of(options)
    options = {name: value for name, value in options.items() if name not in RetryPolicy._fields}
    try:
        if scheme in ("s3", "s3a", "s3n"):
            return _s3(authority, options, policy), authority
        if scheme in _ARROW_SCHEMES and not options:
            limit = f"?retry_limit_seconds={policy.timeout_seconds * policy.attempts}" * (scheme in ("gs", "gcs"))
            filesystem, root = fs.FileSystem.from_uri(root_url + limit)
            return filesystem, root
        import fsspec

        if scheme in ("http", "https"):
            import aiohttp

            seconds = policy.timeout_seconds
            timeout = aiohttp.ClientTimeout(sock_connect=seconds, sock_read=seconds)
            options = {**options, "client_kwargs": {"timeout": timeout, **options.get("client_kwargs", {})}}
        filesystem, root = fsspec.core.url_to_fs(root_url, **options)
        return fs.PyFileSystem(fs.FSSpecHandler(filesystem)), root
    except OptionError:
        raise
    except (pa.ArrowException, OSError, ImportError, TypeError, ValueError) as error:
        raise StorageError(
            f"cannot open {root_url} ({redact(str(error), options)}); check the URL and storage_options, "
            "and install fsspec's package for it"
        ) from None


def _s3(bucket: str, options: Mapping[str, Any], policy: RetryPolicy) -> fs.FileSystem:
    given = {**options.get("client_kwargs", {}), **options}
    given.pop("client_kwargs", None)
    for name in given:
        if name not in _S3_OPTIONS:
            remedy = suggest(name, [*_S3_OPTIONS, *RetryPolicy._fields])
            raise OptionError(f"storage_options has {name!r}, which is not known for S3; {remedy}")
    arguments = {_S3_OPTIONS[name]: value for name, value in given.items() if value is not None}
    if endpoint := _variable("AWS_ENDPOINT_URL_S3", "AWS_ENDPOINT_URL"):
        arguments.setdefault("endpoint_override", endpoint)
    if "region" not in arguments:
        own_server = "endpoint_override" in arguments
        region = _variable("AWS_REGION", "AWS_DEFAULT_REGION") or "us-east-1"
        arguments["region"] = region if own_server else fs.resolve_s3_region(bucket)
    return fs.S3FileSystem(
        **arguments,
        connect_timeout=float(policy.timeout_seconds),
        request_timeout=float(policy.timeout_seconds),
        retry_strategy=fs.AwsStandardS3RetryStrategy(int(policy.attempts)),
    )


def _variable(*names: str) -> str | None:
    return next(filter(None, map(os.environ.get, names)), None)
