"""Opening a Delta table: `deltalake` reads its log, and its live files are then Parquet like any other."""

import contextlib
import dataclasses
import os
from collections.abc import Iterable
from typing import Any
from urllib.parse import unquote

import pyarrow as pa

from petaudio.dataset.index import Index
from petaudio.dataset.parquet import plain
from petaudio.errors import DatasetError, StorageError
from petaudio.storage import urls
from petaudio.storage.credentials import redact
from petaudio.storage.files import Storage

_BY_SPARK = "pass spark.table(...) or spark.read.format('delta').load(...) to petaudio.convert"
# The features of a table that change nothing in how its live files are read, unless they are found in use below.
_HARMLESS_FEATURES = {"timestampNtz", "v2Checkpoint", "vacuumProtocolCheck", "columnMapping", "deletionVectors"}
_S3_OPTIONS = {
    "key": "aws_access_key_id",
    "secret": "aws_secret_access_key",
    "token": "aws_session_token",
    "anon": "aws_skip_signature",
    "endpoint_url": "aws_endpoint_url",
    "region_name": "aws_region",
    "username": "aws_access_key_id",
    "password": "aws_secret_access_key",
    **{name: name for name in ("aws_access_key_id", "aws_secret_access_key", "aws_session_token")},
}
# These change who asks or how, and are not passed to `deltalake`. Each has the value that asks for nothing.
_UNFOLLOWED_S3_OPTIONS: dict[str, Any] = {
    "profile": None,
    "session": None,
    "requester_pays": False,
    "verify": True,
    "use_ssl": True,
    "config_kwargs": {},
}


def is_table(url: str, storage: Storage) -> bool:
    return storage.is_folder(urls.join(url, plain.DELTA_LOG))


def refuse_inside_table(folders: Iterable[str], storage: Storage) -> None:
    """Refuse files in these folders if they belong to a Delta table, whose log may have removed them."""
    seen = set[str]()
    for url in folders:
        while url not in seen and not urls.is_web(url) and urls.name(url) and not url.endswith(":"):
            seen.add(url)
            with contextlib.suppress(StorageError):  # One may be allowed to read only a part of a bucket.
                if is_table(url, storage):
                    raise DatasetError(
                        f"these files lie inside the Delta table {url}, and may hold deleted rows; "
                        "give the table's own folder, and choose rows with the loader's filters, or in Spark"
                    )
            url = urls.parent(url)


def describe(url: str, version: int | None, storage: Storage) -> Index:
    """Make an index of a table's live files at a version, by default the newest, in the order they were written."""
    try:
        import deltalake
    except ImportError:
        raise DatasetError(f"{url} is a Delta table; install the extra [delta], or {_BY_SPARK}") from None
    options = _options(url, storage)
    try:
        table = deltalake.DeltaTable(url, version=version, storage_options=options)
        files, schema = pa.table(table.get_add_actions(flatten=False)), pa.schema(table.schema().to_arrow())
    except Exception as error:  # It raises Exception itself, among others.
        which = "" if version is None else f" at version {version}"
        cause = redact(" ".join(str(error).split())[:400], storage.options)
        raise DatasetError(
            f"the Delta table {url} cannot be read{which} ({cause}); correct that, or {_BY_SPARK}"
        ) from None
    if unread := _unreadable_feature(table, files):
        raise DatasetError(f"the Delta table {url} uses {unread}, which only Spark reads rightly; {_BY_SPARK}")
    wanted = [name for name in ("path", "modification_time", "partition") if name in files.column_names]
    live = sorted(files.select(wanted).to_pylist(), key=lambda file: (file["modification_time"], file["path"]))
    schema = pa.schema((field.name, field.type) for field in schema)
    index = plain.describe(url, [unquote(file["path"]) for file in live], storage, schema)
    parts = [
        dataclasses.replace(part, partition=file.get("partition") or {})
        for part, file in zip(index.parts, live, strict=True)
    ]
    return dataclasses.replace(index, parts=parts, version=table.version())


def _unreadable_feature(table: Any, files: pa.Table) -> str | None:
    features = set(table.protocol().reader_features or ())
    if table.metadata().configuration.get("delta.columnMapping.mode", "none") != "none":
        return "column mapping"
    if "deletionVectors" in features and (
        "deletion_vector" not in files.column_names or files["deletion_vector"].null_count < files.num_rows
    ):
        return "deletion vectors"
    if any(map(urls.is_absolute, files["path"].to_pylist() if files.num_rows else ())):
        return "files of another table, as a shallow clone does"
    return min((f"the feature {name}" for name in features - _HARMLESS_FEATURES), default=None)


def _options(url: str, storage: Storage) -> dict[str, str]:
    """Put fsspec's options for S3 into the words of `deltalake`. Other stores are set up by the environment."""
    if not url.startswith("s3"):
        return {}
    given = {**(storage.options or {}).get("client_kwargs", {}), **(storage.options or {})}
    for name, usual in _UNFOLLOWED_S3_OPTIONS.items():
        if given.get(name) not in (None, usual):
            raise DatasetError(
                f"storage_options has {name!r}, which is not followed in reading the log of the Delta table {url}; "
                f"reach it with key, secret, token, endpoint_url and region_name alone, or {_BY_SPARK}"
            )
    options = {theirs: str(given[name]) for name, theirs in _S3_OPTIONS.items() if given.get(name)}
    endpoint = options.get("aws_endpoint_url") or os.environ.get("AWS_ENDPOINT_URL", "")
    return options | ({"aws_allow_http": "true"} if endpoint.startswith("http:") else {})
