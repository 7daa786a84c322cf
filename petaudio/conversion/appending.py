"""Adding rows to a dataset: fitting them to its columns, and knowing a delivery that it has already."""

import dataclasses
import hashlib
import json
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
import pyarrow as pa

from petaudio.base.arrow import LIST_TYPES, flat_rows
from petaudio.clips.recordings import AudioForm
from petaudio.conversion.shapes import check_shapes, shape_ranges
from petaudio.dataset.columns import (
    AUDIO_TYPES,
    ENCODED,
    RANGE_COLUMNS,
    has_stored_audio,
    missing_column,
    other_audio_columns,
)
from petaudio.dataset.stored import Stored
from petaudio.errors import ConversionError
from petaudio.transforms.audio_options import AudioOptions

_DIGEST_MODULUS = 1 << 128


def as_before(
    base: Stored, audio: AudioOptions, form: AudioForm, given: dict[str, Any]
) -> tuple[AudioOptions, AudioForm]:
    """Fill in, from a dataset, the options on audio that an append to it leaves open.

    `given` has `transcode` and `windows` as the caller wrote them.
    """
    index = base.index
    if base.rows and not index.audio:
        told = {"audio_column": audio.column, "segments": audio.segments, **form.to_dict(), "embed_audio": form.embed}
        if option := next(filter(told.get, told), None):
            raise ConversionError(
                f"{option} is set, and {base.url} has no audio, so rows that are added can have none; "
                f"leave {option} out, or convert them into a folder of their own"
            )
        return dataclasses.replace(audio, column=False), form
    audio = dataclasses.replace(
        audio,
        likely_column=index.audio.column if index.audio else None,
        others=audio.others or tuple(other_audio_columns(index.schema.names)),
    )
    if audio.segments is None and "segments_option" in index.source:
        audio = dataclasses.replace(
            audio, segments=AudioOptions.of(None, None, None, index.source["segments_option"]).segments
        )
    given = index.form | {name: {**index.form.get(name, {}), **own} for name, own in given.items() if own is not None}
    return audio, AudioForm.of(
        form.embed or ENCODED in index.schema.names, given.get("transcode"), given.get("windows")
    )


def fitted_schema(base: Stored, sample: pa.Table) -> pa.Schema:
    """Give the schema for a dataset and new rows like `sample`: its columns, and then theirs that it lacks."""
    index, names = base.index, sample.column_names
    if base.rows and index.audio and not has_stored_audio(names):
        raise ConversionError(
            f"{base.url} has audio, from {index.audio.column!r}, and the new rows are read with none; "
            "set audio_column to their column of audio"
        )
    if base.rows and (ENCODED in names) != (ENCODED in index.schema.names):
        raise ConversionError(
            f"the new rows embed their audio (in the column {ENCODED!r}), and {base.url} does not; "
            "append rows that name audio files, without embed_audio and transcode, "
            "or first convert the dataset again with embed_audio=True"
        )
    first_columns = index.earlier[0].columns if index.earlier else len(index.schema)
    for field in list(index.schema)[:first_columns]:
        if field.name not in names and not field.name.endswith(RANGE_COLUMNS):
            theirs = ", ".join(name for name in names if name not in AUDIO_TYPES)
            raise ConversionError(
                f"the new rows have no column {field.name!r}, which {base.url} has (they have {theirs:.200}); "
                "rename theirs, or add that column with nulls"
            )
    schema = joined_schema(index.schema, sample.schema)
    check_shapes(base, shape_ranges(fitted(sample, schema)), warn=False)  # The tasks look at every row.
    return schema


def joined_schema(first: pa.Schema, second: pa.Schema) -> pa.Schema:
    return pa.schema([*first, *(field for field in second if field.name not in first.names)])


def fitted(table: pa.Table, schema: pa.Schema) -> pa.Table:
    """Put rows into a dataset's schema, or refuse the column whose values that would change."""
    columns = []
    for field in schema:
        if field.name not in table.column_names or table[field.name].null_count == table.num_rows:
            columns.append(missing_column(field, table.num_rows))
            continue
        column = table[field.name]
        try:
            if not _may_become(column.type, field.type):
                raise pa.ArrowInvalid("no values are converted between those")
            columns.append(column.cast(field.type))
        except pa.ArrowException as error:
            raise ConversionError(
                f"the column {field.name!r} of the new rows is {column.type}, and the dataset's is {field.type} "
                f"({error}); cast it to that type, or convert all the rows again with overwrite=True"
            ) from None
    return pa.Table.from_arrays(columns, schema=schema)


def _may_become(kind: pa.DataType, wanted: pa.DataType) -> bool:
    """Whether Arrow's cast either keeps each value of a type or fails."""
    if pa.types.is_list(kind) and pa.types.is_list(wanted):
        return _may_become(kind.value_type, wanted.value_type)
    if pa.types.is_struct(kind) and pa.types.is_struct(wanted):
        alike = [member.name for member in kind] == [member.name for member in wanted]
        return alike and all(_may_become(new.type, old.type) for new, old in zip(kind, wanted, strict=True))
    if pa.types.is_floating(kind) and pa.types.is_floating(wanted):
        return bool(kind.bit_width <= wanted.bit_width)
    return kind == wanted or all(pa.types.is_integer(each) or pa.types.is_floating(each) for each in (kind, wanted))


def digest_of(values: Iterable[Any]) -> int:
    """Sum the hashes of rows or stamps. The sum depends neither on their order nor on how tasks shared them."""

    def plain(value: Any) -> str:
        return hashlib.sha256(value).hexdigest() if isinstance(value, bytes) else str(value)

    as_json = json.JSONEncoder(default=plain).encode
    hashed = (hashlib.sha256(as_json(value).encode()).digest()[:16] for value in values)
    return sum(map(int.from_bytes, hashed)) % _DIGEST_MODULUS


def plain_rows(table: pa.Table) -> Iterator[list[Any]]:
    """Yield a table's rows for `digest_of`, whatever the order of its columns. Lists of numbers stay bytes."""
    columns = []
    for name in sorted(table.column_names):
        if table[name].type.id in LIST_TYPES and (flat := flat_rows(table[name])):
            columns.append([each.tobytes() for each in np.split(flat[0], flat[1].prod(axis=1).cumsum()[:-1])])
        else:
            columns.append(table[name].to_pylist())
    return map(list, zip(*columns, strict=True)) if table.num_rows else iter(())


def delivery_name(digests: Iterable[int], options: Any) -> str:
    """Name a delivery by the digests of all its tasks, and the options that decide which rows it gives."""
    return f"{(sum(digests) + digest_of([options])) % _DIGEST_MODULUS:032x}"


def version_with(base: Stored, delivery: str) -> int | None:
    """Find the version that added a delivery, if one did."""
    added = {each.delivery: each.version for each in base.index.earlier} | {base.index.delivery: base.index.version}
    return added.get(delivery)
