"""Opening S3: through Arrow, or through s3fs where the options ask for what Arrow lacks."""

import http.client
import os
import urllib.error
import urllib.parse
import urllib.request
from collections.abc import Mapping
from typing import Any

from pyarrow import fs

from petaudio.base.checks import suggest
from petaudio.errors import OptionError
from petaudio.storage.retries import RetryPolicy
from petaudio.storage.waiting import MAX_REQUESTS

SCHEMES = ("s3", "s3a", "s3n")
# s3fs's names, which Petastorm, pandas and Dask users know, for the arguments of pyarrow's S3FileSystem.
_ARROW_OPTIONS = {
    "key": "access_key",
    "secret": "secret_key",
    "token": "session_token",
    "anon": "anonymous",
    "endpoint_url": "endpoint_override",
    "region_name": "region",
}
_SYNONYMS = {
    "aws_access_key_id": "key",
    "username": "key",
    "aws_secret_access_key": "secret",
    "password": "secret",
    "aws_session_token": "token",
}
# The options that need s3fs, each with the value that asks for nothing.
_S3FS_OPTIONS: dict[str, Any] = {
    "profile": None,
    "requester_pays": False,
    "verify": True,
    "use_ssl": True,
    "config_kwargs": {},
    "s3_additional_kwargs": {},
    "version_aware": False,
    **dict.fromkeys(("session", "max_concurrency", "fixed_upload_size", "default_block_size")),
}
# These tune s3fs's caches, of which petaudio uses none.
_UNUSED = {
    "default_cache_type", "default_fill_cache", "cache_regions", "skip_instance_cache", "use_listings_cache",
    "listings_expiry_time", "max_paths",
}  # fmt: skip
_DEFAULT_REGION = "us-east-1"


def open_s3(bucket: str, options: Mapping[str, Any], policy: RetryPolicy) -> Any:
    """Open Arrow's filesystem or s3fs's."""
    given = settings(options)
    if needs_s3fs := beyond_arrow(given):
        return _through_s3fs(given, needs_s3fs, policy)
    return _through_arrow(bucket, given, policy)


def settings(options: Mapping[str, Any]) -> dict[str, Any]:
    """Check the options, and give each under one of s3fs's names, with any endpoint that AWS's variables name."""
    given = {**(options.get("client_kwargs") or {}), **options, "client_kwargs": None}
    given = {_SYNONYMS.get(name, name): value for name, value in given.items() if value is not None}
    given = {name: value for name, value in given.items() if name not in (*_UNUSED, *RetryPolicy._fields)}
    for name in given:
        if name not in _ARROW_OPTIONS and name not in _S3FS_OPTIONS:
            remedy = suggest(name, [*_ARROW_OPTIONS, *_S3FS_OPTIONS, *RetryPolicy._fields])
            raise OptionError(f"storage_options has {name!r}, which is not known for S3; {remedy}")
    if endpoint := _variable("AWS_ENDPOINT_URL_S3", "AWS_ENDPOINT_URL"):
        given.setdefault("endpoint_url", endpoint)
    return given


def beyond_arrow(given: Mapping[str, Any]) -> list[str]:
    """Name the settings that only s3fs can follow."""
    return [name for name, plain in _S3FS_OPTIONS.items() if given.get(name, plain) != plain]


def _through_arrow(bucket: str, given: dict[str, Any], policy: RetryPolicy) -> fs.FileSystem:
    arguments = {theirs: given[name] for name, theirs in _ARROW_OPTIONS.items() if name in given}
    endpoint, region = given.get("endpoint_url"), given.get("region_name")
    if not region:
        region = _variable("AWS_REGION", "AWS_DEFAULT_REGION")
        region = region or _DEFAULT_REGION if endpoint else _region_of(bucket, region, policy)
    return fs.S3FileSystem(
        **arguments | {"region": region},
        proxy_options=_proxy_for(endpoint or _aws_endpoint(region)),
        connect_timeout=float(policy.timeout_seconds),
        request_timeout=float(policy.timeout_seconds),
        retry_strategy=fs.AwsStandardS3RetryStrategy(int(policy.attempts)),
    )


def _through_s3fs(given: dict[str, Any], needs_s3fs: list[str], policy: RetryPolicy) -> Any:
    try:
        import s3fs
    except ImportError as error:
        remedy = "install s3fs, on Spark's executors too"
        if needs_s3fs == ["profile"]:
            remedy += ", or name the profile in the variable AWS_PROFILE"
        elif list(given.get("config_kwargs", ())) == ["proxies"] and len(needs_s3fs) == 1:
            remedy += ", or name the proxy in the variable HTTPS_PROXY"
        names = " and ".join(map(repr, needs_s3fs))
        raise OptionError(f"storage_options has {names}, which only s3fs can follow ({error}); {remedy}") from None
    if region := _variable("AWS_REGION"):  # botocore reads only AWS_DEFAULT_REGION.
        given.setdefault("region_name", region)
    client = {name: given.pop(name) for name in ("region_name", "verify") if name in given}
    config = {
        "connect_timeout": policy.timeout_seconds,
        "read_timeout": policy.timeout_seconds,
        "retries": {"mode": "standard", "total_max_attempts": policy.attempts},
        "max_pool_connections": MAX_REQUESTS,
        **given.pop("config_kwargs", {}),
    }
    filesystem = s3fs.S3FileSystem(
        **given, client_kwargs=client, config_kwargs=config, use_listings_cache=False, skip_instance_cache=True
    )
    filesystem.retries = 1  # Its own attempts would multiply botocore's.
    return filesystem


def _region_of(bucket: str, own_region: str | None, policy: RetryPolicy) -> str:
    """Ask AWS for a bucket's region, since Arrow follows no redirect to it.

    Arrow itself can ask only the global endpoint, and without a proxy. A private network, or a partition such as
    China's, may reach only the endpoint of its own region, which then stands in for a missing answer.
    """
    endpoint = _aws_endpoint(own_region or _DEFAULT_REGION)
    if not own_region and not _proxy_for(endpoint):
        return str(fs.resolve_s3_region(bucket))
    request = urllib.request.Request(f"{endpoint}/{bucket}", method="HEAD")
    try:
        with urllib.request.build_opener().open(request, timeout=policy.timeout_seconds) as answer:
            region = answer.headers.get("x-amz-bucket-region")
    except urllib.error.HTTPError as answer:  # A redirect and a refusal name it too.
        region = answer.headers.get("x-amz-bucket-region")
    except (OSError, http.client.HTTPException):
        region = None
    return region or own_region or _DEFAULT_REGION


def _aws_endpoint(region: str) -> str:
    return f"https://s3.{region}.amazonaws.com{'.cn' * region.startswith('cn-')}"


def _proxy_for(endpoint: str) -> str | None:
    """Find the proxy that HTTP_PROXY, HTTPS_PROXY and NO_PROXY choose, as boto3 does. Arrow reads none of them."""
    scheme, _, rest = endpoint.rpartition("://")
    proxy = urllib.request.getproxies().get(scheme or "https")
    if not proxy or urllib.request.proxy_bypass(rest.partition("/")[0]):
        return None
    proxy = proxy.rstrip("/") if "://" in proxy else f"http://{proxy}"
    return proxy if urllib.parse.urlsplit(proxy).port else f"{proxy}:{443 if proxy.startswith('https') else 80}"


def _variable(*names: str) -> str | None:
    return next(filter(None, map(os.environ.get, names)), None)
