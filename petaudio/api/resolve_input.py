"""Opening what a user gives a loader as stored rows: a dataset, Parquet, a converter, or a raw source."""

import dataclasses
import hashlib
import inspect
import os
import warnings
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any

import pyarrow as pa

from petaudio.api.dataset import Dataset
from petaudio.base.tolerance import Tolerance
from petaudio.base.units import parse_bytes
from petaudio.clips.locator import Locator
from petaudio.clips.uncut import refuse_segments, unread_bounds
from petaudio.conversion.cached import convert_once, default_cache_dir
from petaudio.dataset import folder
from petaudio.dataset.columns import AUDIO_TYPES, ROW_INDEX
from petaudio.dataset.dataset import is_split, stored_of
from petaudio.dataset.opening import open_folder, open_stored, open_together
from petaudio.dataset.stored import Stored
from petaudio.dataset.views.balancing import Balance
from petaudio.dataset.views.column_types import common_types
from petaudio.dataset.views.filtering import filter_rows, named_values
from petaudio.dataset.views.mixture import Mix, with_row_index, with_source
from petaudio.errors import OptionError, PetaudioWarning
from petaudio.loading.source import LoaderInput
from petaudio.sources.formats import find_format, parquet
from petaudio.sources.given import Given
from petaudio.sources.opening import as_table, open_datasets
from petaudio.sources.splits import SPLIT, refuse_joined_splits, with_split_column
from petaudio.sources.tables.parquet import ParquetSource
from petaudio.sources.text_column import TEXT
from petaudio.storage import urls
from petaudio.storage.cache import RangeCache
from petaudio.storage.files import Storage
from petaudio.storage.patterns import entries
from petaudio.transforms.audio_options import AudioOptions, has_remote_audio
from petaudio.transforms.compile import compile_spec
from petaudio.transforms.schema import Inputs
from petaudio.transforms.spec import audio_loader, chain_of, require_spec, wants_row_index
from petaudio.transforms.spelling import require_spelled
from petaudio.transforms.steps import whisper
from petaudio.transforms.steps.columns import Constant

_ROWS_CHECKED = 64
_FOR_TRAINING = "a loader that shuffles or has a training spec would train on both"
_CHOOSE_A_SPLIT = (
    "load one with filters=('split', '=', {train!r}) or dataset.split()[{train!r}], or pass join_splits=True"
)


def open_and_bind(
    dataset: Any, spec: Any, filters: Any, given: Mapping[str, Any], *, for_device: bool, keep_held_out: bool
) -> list[LoaderInput]:
    """Open one dataset, or each of a mix, and bind the spec to it. `for_device` defers the steps that can run there.

    With `keep_held_out`, a corpus's held-out rows are refused beside its others.
    """
    mix = dataset if isinstance(dataset, Mix) else Mix((dataset,), None, ("",), None)
    opened: list[LoaderInput] = []
    columns: dict[str, None] = {}
    for each, name in zip(mix.datasets, mix.names, strict=True):
        stored, inputs = open_for_loading(each, spec, given)
        names = [*inputs.names, *[ROW_INDEX] * wants_row_index(spec, inputs.names)]
        stored = with_row_index(stored) if len(names) > len(inputs.names) else stored
        stored = filter_rows(with_split_column(stored), filters)
        if keep_held_out and not is_split(each):
            refuse_joined_splits(stored, _FOR_TRAINING, _CHOOSE_A_SPLIT, named_values(filters, SPLIT))
        if mix is dataset and not stored.rows:
            raise OptionError(f"{stored.url} has no rows; leave it out of the mix")
        if mix.source_field:
            stored, names = with_source(stored, mix.source_field, name), [*names, mix.source_field]
        columns |= dict.fromkeys(names)  # In one order for all, as a tuple's fields are known by their places.
        last = [Constant(mix.source_field, name)] if mix.source_field else []
        ordered = dataclasses.replace(inputs, names=[each for each in columns if each in names])
        transform = compile_spec(spec, ordered, for_device=for_device, last=last)
        _refuse_unnamed_text(stored, spec, transform.outputs)
        require_spelled(transform, stored, given["tolerance"].allowed(stored.rows))
        _warn_of_long_clips(stored, spec)
        opened.append(LoaderInput(stored, transform, has_remote_audio(spec, stored, inputs)))
    read = {name for each in opened for name in each.transform.columns if not name.endswith(tuple(AUDIO_TYPES))}
    column_types = common_types([each.stored for each in opened], read - {ROW_INDEX})
    for each in opened:
        each.transform.column_types = column_types
    return opened


def _refuse_unnamed_text(stored: Stored, spec: Any, outputs: Collection[str]) -> None:
    """Refuse a recipe that would give batches no text, where a column with no usual name may hold it."""
    candidates = stored.index.source.get("text_candidates")
    chain = chain_of(spec)
    if candidates and chain and TEXT in chain.outputs and TEXT not in chain.removed and TEXT not in outputs:
        raise OptionError(
            f"{stored.url} has no column with a usual name for transcripts, and {' or '.join(map(repr, candidates))} "
            f"may hold them; give petaudio.convert text_column={candidates[0]!r}. For batches with no text, give it "
            "text_column=False, or give the spec removed_fields=['text']"
        )


def _warn_of_long_clips(stored: Stored, spec: Any) -> None:
    """Say now what would otherwise end an epoch only when it reaches such a clip."""
    chain = chain_of(spec)
    steps = chain.steps if chain else ()
    audio = stored.index.audio
    if (
        audio
        and audio.longest_seconds > whisper.SECONDS
        and any(isinstance(step, whisper.WhisperFeatures) for step in steps)
    ):
        message = (
            f"{stored.url} has clips of up to {audio.longest_seconds:,.1f} s, which will fail; {whisper.LEAVE_OUT}"
        )
        warnings.warn(message, PetaudioWarning, stacklevel=4)


def open_for_loading(dataset: Any, spec: Any, given: Mapping[str, Any]) -> tuple[Stored, Inputs]:
    """Find the stored rows, and where their audio is.

    `given` has the loader's arguments on audio, storage and the cache, and for a raw source its `tolerance`.
    What a converter remembers stands in for None.
    """
    require_spec(spec)
    refuse_sampled(dataset)
    inherited = inspect.getattr_static(dataset, "_inherited", {})  # A DataFrame takes any name for a column's.
    settings = inherited | {name: value for name, value in given.items() if value is not None}
    storage = Storage(settings.get("storage_options"))
    audio = AudioOptions.of(settings.get("audio_root"), settings.get("audio_column"), settings.get("path_map"))
    cache_dir = urls.normalize(settings["cache_dir"]) if "cache_dir" in settings else None
    if cache_dir and not urls.is_local(cache_dir):
        raise OptionError(f"cache_dir={cache_dir!r} is remote; give a folder on a local disk")
    found = _stored_or_raw(dataset, storage)
    if not isinstance(found, Stored):
        tolerance: Tolerance = settings["tolerance"]
        found = convert_once(found, spec, audio, tolerance, storage, Path(cache_dir or default_cache_dir()))
        audio = AudioOptions(None, False if audio.column is False else None)  # The conversion has found it.
    limit_bytes = parse_bytes(settings["cache_limit"], "cache_limit") if "cache_limit" in settings else 0
    if cache_dir:
        cache = RangeCache(Path(cache_dir, "ranges"), limit_bytes, _version(found))
        found = Stored(found.url, found.index, dataclasses.replace(found.storage, cache=cache))
    inputs = audio.inputs(spec, found, settings.get("default_root"))
    if audio_loader(spec) and unread_bounds(inputs.names):
        for chunk in ParquetSource(found).sample(_ROWS_CHECKED):
            _refuse_uncut(chunk.table, spec, inputs)
    return found, inputs


def _refuse_uncut(sample: pa.Table, spec: Any, inputs: Inputs) -> None:
    """Refuse rows with bounds that the spec would pass over as it loads their audio."""
    loader = audio_loader(spec)
    column = loader and (loader.column or inputs.audio_column)
    if loader and column and column in sample.column_names:
        root = inputs.audio_root or loader.audio_root or inputs.default_root or os.getcwd()
        refuse_segments(sample, Locator(column, os.fspath(root), inputs.storage, inputs.path_map))


def refuse_sampled(dataset: Any) -> None:
    """Refuse a mix or a balanced dataset, which says how to draw rows, where the rows themselves are needed."""
    if isinstance(dataset, Mix | Balance):
        raise OptionError(
            "only a loader takes a mix or a balanced dataset; give the dataset itself, or a list of the datasets"
        )


def find_stored(dataset: Any, storage: Storage) -> Stored:
    """Open a Dataset, a URL, a list of Parquet files, or a converter: petaudio's or Petastorm's."""
    refuse_sampled(dataset)
    if isinstance(dataset, Dataset):
        stored = stored_of(dataset)
        return Stored(stored.url, stored.index, storage) if storage.options else stored
    if isinstance(dataset, str | os.PathLike):
        return open_stored(urls.normalize(dataset), storage)
    if joined := open_datasets(dataset, storage):
        return joined
    files = getattr(dataset, "file_urls", dataset)
    if not isinstance(files, list | tuple):
        raise OptionError(f"{type(dataset).__name__} is not a dataset or its URL; make one with petaudio.convert")
    files = [urls.normalize(url) for url in files]
    if hasattr(dataset, "cache_dir_url"):  # The folder has the index, or the order that Petastorm's list lacks.
        stored = open_stored(urls.normalize(dataset.cache_dir_url), storage)
        if set(files) == set(map(stored.part_url, range(len(stored.index.parts)))):
            return stored
    return open_together(files, storage)


def _stored_or_raw(dataset: Any, storage: Storage) -> Any:
    """Open a dataset or Parquet as a Stored, or give a raw source as a table or as its files."""
    if (table := as_table(dataset)) is not None:
        return table
    if isinstance(dataset, Dataset) or hasattr(dataset, "file_urls"):
        return find_stored(dataset, storage)
    if isinstance(dataset, str | os.PathLike) and not any(mark in os.fspath(dataset) for mark in ("pipe:", ",", "::")):
        control = folder.Control(urls.normalize(dataset), storage)
        if control.index_numbers or storage.is_folder(urls.join(control.url, folder.CONTROL)):
            return open_folder(control)
    if joined := open_datasets(dataset, storage):
        return joined
    if (found := find_format(Given(dataset, storage))).format is not parquet:
        return found
    return open_together(found.files, storage)


def _version(stored: Stored) -> str:
    """Identify a dataset's version: by its part names if those are never used again, or else by its files' times."""
    parts = stored.index.parts
    if stored.index.version is not None:
        return hashlib.sha256(ascii([part.name for part in parts]).encode()).hexdigest()
    files = entries([stored.part_url(number) for number in range(len(parts))], stored.storage)
    return hashlib.sha256(ascii(files).encode()).hexdigest()
