"""Opening a Delta table: `deltalake` reads its log, and its live files are then Parquet like any other."""

import dataclasses
from typing import Any
from urllib.parse import unquote

import pyarrow as pa

from petaudio.dataset.commit_logs import DELTA_LOG
from petaudio.dataset.index import Index
from petaudio.dataset.parquet import plain
from petaudio.errors import DatasetError
from petaudio.storage import s3, urls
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
}
# Of the options that need s3fs, these change neither who asks nor how.
_TUNING_S3_OPTIONS = (
    "s3_additional_kwargs", "version_aware", "max_concurrency", "fixed_upload_size", "default_block_size",
)  # fmt: skip


def is_table(url: str, storage: Storage) -> bool:
    return storage.is_folder(urls.join(url, DELTA_LOG))


def describe(url: str, version: int | None, storage: Storage) -> Index:
    """Make an index of a table's live files at a version, by default the newest, in the order they were written."""
    try:
        import deltalake
    except ImportError:
        raise DatasetError(f"{url} is a Delta table; install the extra [delta], or {_BY_SPARK}") from None
    options = _options(url, storage)
    try:
        table = deltalake.DeltaTable(url.replace("s3n://", "s3://", 1), version=version, storage_options=options)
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
    """Tell `deltalake` how petaudio reaches a bucket on S3. Other stores are set up by the environment."""
    if url.partition("://")[0] not in s3.SCHEMES:
        return {}
    given = s3.settings(storage.options or {})
    for name in s3.beyond_arrow(given):
        if name not in _TUNING_S3_OPTIONS:
            raise DatasetError(
                f"storage_options has {name!r}, which is not followed in reading the log of the Delta table {url}; "
                f"reach it with key, secret, token, endpoint_url and region_name alone, or {_BY_SPARK}"
            )
    given["region_name"] = storage.region(url) or given.get("region_name")
    if endpoint := given.get("endpoint_url"):
        given["endpoint_url"] = endpoint if "://" in endpoint else f"https://{endpoint}"
    options = {theirs: str(given[name]) for name, theirs in _S3_OPTIONS.items() if given.get(name)}
    return options | ({"aws_allow_http": "true"} if str(endpoint).startswith("http:") else {})
