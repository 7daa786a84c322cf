"""An index for Parquet that petaudio did not write, made from the footers."""

import re
from collections import Counter
from typing import Any
from urllib.parse import unquote

import pyarrow as pa

from petaudio.base.arrow import is_whole_numbers
from petaudio.dataset import commit_logs, folder
from petaudio.dataset.index import Index, Part
from petaudio.dataset.parquet.files import leaf_columns, open_parquet, reading
from petaudio.dataset.parquet.pages import chunk_pages
from petaudio.errors import DatasetError
from petaudio.storage import urls
from petaudio.storage.files import Storage
from petaudio.storage.waiting import map_requests

_VALUE_BYTES = {"BOOLEAN": 1, "INT32": 4, "FLOAT": 4, "INT64": 8, "DOUBLE": 8, "INT96": 8, "FIXED_LEN_BYTE_ARRAY": 16}
_INTEGER = re.compile(r"0|-?[1-9]\d{0,17}", re.ASCII)
_HIVE_NULL = "__HIVE_DEFAULT_PARTITION__"


def parquet_names(url: str, storage: Storage) -> list[str]:
    """List the live data files under a folder, without those that Spark would pass over."""
    listed = [entry.name for entry in storage.list(url, recursive=True)]
    names = []
    for name in commit_logs.live_names(url, listed, storage):
        *folders, _ = steps = name.split("/")
        if folder.CONTROL in folders[1:]:
            inner = urls.join(url, *folders[: folders.index(folder.CONTROL)])
            raise DatasetError(f"{url} is not a dataset, but has one inside it; open {inner}")
        hidden = any(step.startswith(".") or (step.startswith("_") and "=" not in step) for step in steps)
        if not hidden and (folder.is_parquet_name(name) or _is_unmarked_parquet(urls.join(url, name), storage)):
            names.append(name)
    return names


def starts_as_parquet(url: str, storage: Storage) -> bool:
    return storage.read_range(url, 0, 4) == b"PAR1"


def _is_unmarked_parquet(url: str, storage: Storage) -> bool:
    """Whether a file is Parquet with no extension, as Hive and Athena write it, or with Spark's `.c000` for Hive."""
    name = urls.name(url)
    return ("." not in name or name.startswith("part-")) and starts_as_parquet(url, storage)


def describe(url: str, names: list[str], storage: Storage, known: pa.Schema | None = None) -> Index:
    """Make an index of the files `names` in the folder `url`.

    Unless the schema is `known`, it joins theirs, and Hive's `key=value` folders become columns.
    """
    partitions, partition_fields = _partitions(names)
    parts: list[Part] = []
    schemas: list[pa.Schema] = []
    column_bytes: Counter[str] = Counter()

    def examine(number: int) -> tuple[Part, pa.Schema, Counter[str]]:
        with reading(file_url := urls.join(url, names[number])), storage.open_native(file_url) as file:
            parquet = open_parquet(file)
            schema = pa.schema((field.name, _decoded(field.type)) for field in parquet.schema_arrow)
            groups = [parquet.metadata.row_group(group) for group in range(parquet.num_row_groups)]
            sizes = _group_sizes(file, groups, leaf_columns(schema))
            rows, totals = [group.num_rows for group in groups], [size.total() for size in sizes]
            return (
                Part(
                    names[number],
                    file.size(),
                    rows,
                    totals,
                    partition=partitions[number],
                    filled=_filled(schema, groups),
                ),
                schema,
                sum(sizes, Counter()),
            )

    for part, schema, size in map_requests(examine, range(len(names)), remote=urls.is_distant(url)):
        parts.append(part)
        column_bytes.update(size)
        if not schemas or schema != schemas[-1]:
            schemas.append(schema)
    if known is not None:
        return Index(known, parts, dict(column_bytes))
    try:
        schema = pa.unify_schemas(schemas, promote_options="permissive")
    except pa.ArrowException as error:
        raise DatasetError(f"the files in {url} disagree on a column ({error}); write them with one schema") from error
    fields = [*schema, *(field for field in partition_fields if field.name not in schema.names)]
    return Index(pa.schema(fields), parts, dict(column_bytes))


def _decoded(kind: pa.DataType) -> pa.DataType:
    """Give a dictionary's value type. Each file of a pandas category has its own dictionary; they cannot be joined."""
    return kind.value_type if pa.types.is_dictionary(kind) else kind


def _filled(schema: pa.Schema, groups: list[Any]) -> list[str]:
    """Name the columns of integers and flags that have no null, by the footer's statistics."""
    filled = []
    for leaf, name in enumerate(leaf_columns(schema)):
        if is_whole_numbers(schema.field(name).type):
            statistics = [group.column(leaf).statistics for group in groups]
            if all(each is not None and each.has_null_count and not each.null_count for each in statistics):
                filled.append(name)
    return filled


def _group_sizes(file: pa.NativeFile, groups: list[Any], leaves: list[str]) -> list[Counter[str]]:
    """Estimate decoded bytes by group and column. A footer's sizes are of encoded values, which can be far smaller."""
    sizes: list[Counter[str]] = [Counter() for _ in groups]
    for leaf, column in enumerate(leaves):
        value_bytes = None
        for group, size in zip(groups, sizes, strict=True):
            chunk = group.column(leaf)
            if value_bytes is None and group.num_rows:
                value_bytes = _VALUE_BYTES.get(chunk.physical_type) or _dictionary_value_bytes(file, chunk)
            size[column] += max(chunk.total_uncompressed_size, chunk.num_values * (value_bytes or 0))
    return sizes


def _dictionary_value_bytes(file: pa.NativeFile, chunk: Any) -> int:
    page = next(chunk_pages(file, chunk), None)
    return page.size_bytes // page.dictionary_values if page and page.dictionary_values else 4


def _partitions(names: list[str]) -> tuple[list[dict[str, Any]], list[pa.Field]]:
    partitions: list[dict[str, Any]] = []
    for name in names:
        pairs = (step.split("=", 1) for step in name.split("/")[:-1] if "=" in step)
        partitions.append({unquote(key): unquote(value) if value != _HIVE_NULL else None for key, value in pairs})
    fields = []
    for key in dict.fromkeys(key for partition in partitions for key in partition):
        valued = [partition for partition in partitions if partition.get(key) is not None]
        whole = all(_INTEGER.fullmatch(partition[key]) for partition in valued)
        for partition in valued if whole else ():
            partition[key] = int(partition[key])
        fields.append(pa.field(key, pa.int64() if whole else pa.string()))
    return partitions, fields
