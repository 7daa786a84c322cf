"""Adding rows to a dataset: taking over its settings, fitting the rows to its columns, and the index that results."""

import dataclasses
from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from petaudio.clips.recordings import AudioForm
from petaudio.conversion.known_rows import stored_keys
from petaudio.conversion.shapes import check_shapes, shape_ranges
from petaudio.dataset.columns import (
    AUDIO_TYPES,
    ENCODED,
    RANGE_COLUMNS,
    has_stored_audio,
    is_bookkeeping,
    missing_column,
    other_audio_columns,
    public_schema,
)
from petaudio.dataset.histogram import merged
from petaudio.dataset.index import AudioSummary, Index
from petaudio.dataset.stored import Stored, with_places
from petaudio.dataset.views.selection import length_bins
from petaudio.errors import ConversionError
from petaudio.sources.base import Runner, Source
from petaudio.sources.splits import SPLIT, Splits, is_held_out, named_split
from petaudio.transforms.audio_options import AudioOptions

_SAMPLED_ROWS = 16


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
    return audio, kept_form(index, form.embed or ENCODED in public_schema(index.schema).names, given)


def kept_form(index: Index, embed: bool, given: dict[str, Any]) -> AudioForm:
    """Give the form that a dataset's audio is stored in, as far as the options that were `given` leave it alone."""
    options = index.form | {name: {**index.form.get(name, {}), **own} for name, own in given.items() if own is not None}
    return AudioForm.of(embed, options.get("transcode"), options.get("windows"))


def kept_timed(index: Index, asked: Sequence[str], *, append: bool) -> list[str]:
    """Name the columns of which a dataset's new windows keep only their own entries: as before, and those `asked` for.

    Where its windows have a column whole, appended ones have it whole too, or a known row would be taken for new.
    """
    recorded = index.source.get("timed", [])
    if append and index.rows and "windows" in index.form:
        asked = [name for name in asked if name not in index.schema.names]
    return list(dict.fromkeys([*recorded, *asked]))


def keep_splits_apart(base: Stored, source: Source) -> None:
    """Have a source that is named for one split say so in the dataset's column `split`, or refuse to mix it in."""
    if SPLIT in source.schema.names or source.hints.splits or not source.in_files:
        return
    name = named_split({place.source for chunk in source.sample(_SAMPLED_ROWS) for place in chunk.places})
    before = base.index.source.get("named_split")
    if name and SPLIT in base.index.schema.names:
        source.hints = dataclasses.replace(source.hints, splits=Splits("", None, (name,)))
    elif name and before and is_held_out(name) != is_held_out(before):
        raise ConversionError(
            f"the new rows' files are named for the split {name!r}, and {base.url} was made from {before!r}, with no "
            "column to tell them apart; convert them into a folder of their own, or convert both sources together, "
            "which adds the column 'split'. If they are no split, rename the files"
        )


def fitted_schema(base: Stored, sample: pa.Table) -> pa.Schema:
    """Give the schema for a dataset and new rows like `sample`: its columns, and then theirs that it lacks."""
    index, names, own = base.index, sample.column_names, public_schema(base.index.schema)
    if base.rows and index.audio and not has_stored_audio(names):
        raise ConversionError(
            f"{base.url} has audio, from {index.audio.column!r}, and the new rows are read with none; "
            "set audio_column to their column of audio"
        )
    if base.rows and (ENCODED in names) != (ENCODED in own.names):
        raise ConversionError(
            f"the new rows embed their audio (in the column {ENCODED!r}), and {base.url} does not; "
            "append rows that name audio files, without embed_audio and transcode, "
            "or first convert the dataset again with embed_audio=True"
        )
    for field in (field for field in own if field.name in index.required):
        if field.name not in names and not (field.name.endswith(RANGE_COLUMNS) or is_bookkeeping(field.name)):
            theirs = ", ".join(name for name in names if name not in AUDIO_TYPES)
            raise ConversionError(
                f"the new rows have no column {field.name!r}, which {base.url} has (they have {theirs:.200}); "
                "rename theirs, or add that column with nulls"
            )
    # The rows of format 1 have no identity, and a recording must have one key in all of its rows.
    new = pa.schema(field for field in sample.schema if not (base.rows and is_bookkeeping(field.name)))
    schema = joined_schema(own, new)
    check_shapes(base, shape_ranges(fitted(sample, schema)))  # The tasks look at every row.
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


def appended(base: Stored, more: Index) -> Index:
    """Make the index that has the rows of `more` after those of `base`."""
    old, audio = base.index, more.audio
    if old.audio and audio:
        bins = merged([*length_bins(base), *(each._replace(row=base.rows + each.row) for each in audio.bins or ())])
        audio = AudioSummary.of(old.audio.column, old.audio.seconds + audio.seconds, bins)
    values, row = more.largest_row
    return dataclasses.replace(
        more,
        schema=joined_schema(old.schema, more.schema),
        required=old.required,
        parts=[*old.parts, *more.parts],
        reject_parts=[*old.reject_parts, *more.reject_parts],
        tars=[*old.tars, *more.tars],
        column_bytes=dict(Counter(old.column_bytes) + Counter(more.column_bytes)),
        counts=dict(Counter(old.counts) + Counter(more.counts)),
        largest_row=max(old.largest_row, (values, base.rows + row)) if values else old.largest_row,
        audio=audio,
        written_to=old.written_to,
        source={key: old.source[key] for key in old.source.keys() & {"named_split"}} | more.source,
    )


def may_follow(more: Index, base: Index | None, current: Stored, runner: Runner) -> bool:
    """Whether rows that were fitted to `base` may follow the `current` version, which another commit made meanwhile."""
    now = current.index
    if base is None:
        fits = now.schema == more.schema
    else:
        schema = joined_schema(now.schema, more.schema)
        fits = base.version in dict(now.earlier) and all(schema.field(each.name) == each for each in more.schema)
    if not fits or now.form not in (more.form, base and base.form):
        return False
    known = {part.name for part in base.parts} if base else set()
    theirs = dataclasses.replace(now, parts=[part for part in now.parts if part.name not in known])
    both = (with_places(Stored(current.url, index, current.storage), ()) for index in (theirs, more))
    shared = set(now.schema.names) & set(more.schema.names)
    their_keys, new_keys = (stored_keys(each, shared, runner) for each in both)
    return not np.intersect1d(their_keys, new_keys).size
