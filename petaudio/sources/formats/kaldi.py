"""Kaldi's and ESPnet's data directories: `wav.scp`, and beside it `segments`, `text`, `utt2spk` and `utt2lang`."""

import contextlib
import dataclasses
import re

import pyarrow as pa
import pyarrow.compute as pc

from petaudio.clips.bounds import Bounds
from petaudio.errors import SourceError, StorageError
from petaudio.sources.base import Hints, Source
from petaudio.sources.given import Given, Reading
from petaudio.sources.meaning import Meaning
from petaudio.sources.side_files import RECIPE_FOLDERS, index_lines, look_up, pointers
from petaudio.sources.tables.listed import FAULT, FILE, LINE, ListedSource, with_fault
from petaudio.storage import urls

_RECORDINGS = re.compile(r"wav\.scp")
_CHANNEL = "channel"
# Kaldi uses this only for scoring, so its sides choose no channel unless the user says so.
_SIDES = "reco2file_and_channel"
_VALUES = {"utt2spk": "speaker", "utt2lang": "language", _SIDES: "side"}
_FILES = ("wav.scp", "segments", "text", *_VALUES)
# Such as the targets of separation, each utterance's label, and the transcripts of several speakers or languages.
_FURTHER = re.compile(r"(?!wav\.|feats|cmvn|vad|\w*vector|ali)\w+\.scp|utt2(?!spk$|lang$|dur|num|uniq|id$|path$)[a-z]+")
_FURTHER_OR_TEXT = re.compile(rf"{_FURTHER.pattern}|(text|trans\w*)[._](?!bak|tmp|old)[\w.]+")
_ENTRY = re.compile(rb"\s*(?P<key>\S+)\s*(?P<value>.*?)\s*")
_NUMBER = r"[-+]?(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d{1,2})?"
_SEGMENT = rf"(?P<recording_id>\S+)\s+(?P<start>{_NUMBER})\s+(?P<end>{_NUMBER})"


def recognise(given: Given) -> list[str]:
    found = []
    for folder in map(urls.parent, given.named(_RECORDINGS) or given.named(_RECORDINGS, depth=1)):
        names = [name for name in _FILES if given.storage.is_file(urls.join(folder, name))]
        further = _FURTHER if "text" in names else _FURTHER_OR_TEXT
        with contextlib.suppress(StorageError):  # A store may allow reading and no listing.
            names += [entry.name for entry in given.storage.list(folder) if further.fullmatch(entry.name)]
        found += [urls.join(folder, name) for name in names]
    return found


def rows(files: list[str], given: Given, reading: Reading) -> Source:
    folders: dict[str, list[str]] = {}
    for url in files:
        folders.setdefault(urls.parent(url), []).append(url)
    table = pa.concat_tables(
        (_utterances(each, given, reading) for each in folders.values()), promote_options="default"
    )
    if not table.num_rows:
        empty = next((url for url in files if urls.name(url) == "segments"), files[0])
        raise SourceError(f"{empty} is empty; give a data directory that has some utterances")
    bounds = Bounds("start", "end", unit="seconds") if "start" in table.column_names else None
    hints = Hints("a Kaldi data directory", "path", bounds, RECIPE_FOLDERS).with_splits(files)
    if _CHANNEL in table.column_names:
        hints = dataclasses.replace(hints, meaning=Meaning(channel_column=_CHANNEL, first_channel=0))
    return ListedSource(table.slice(0, reading.limit), given.storage, hints)


def _utterances(files: list[str], given: Given, reading: Reading) -> pa.Table:
    """Join a directory's files by id. Texts stay where they are, to be read by the tasks."""
    with_values = [urls.name(url) != "text" for url in files]
    indexes = index_lines(files, [_ENTRY], given.storage, reading.runner, with_values)
    found, folder = dict(zip(map(urls.name, files), indexes, strict=True)), urls.parent(files[0])
    main = "segments" if "segments" in found else "wav.scp"
    ids, values = found[main]["key"], found[main]["value"]
    places = {FILE: pa.repeat(urls.join(folder, main), len(ids)), LINE: found[main]["line"]}
    table = pa.table({"id": ids, **places, FAULT: pa.nulls(len(ids), pa.string())})

    def joined(name: str, keys: pa.ChunkedArray) -> pa.Table:
        nonlocal table
        entries, repeated = look_up(keys, found[name])
        table = with_fault(table, repeated, f"{name} has its id more than once; Kaldi's fix_data_dir.sh mends that")
        return entries

    joined(main, ids)
    if main == "segments":
        parts = pc.extract_regex(values, rf"^{_SEGMENT}(?:\s+(?P<channel>\d+))?$")
        table = with_fault(table, parts.is_null(), "it is not `UTTERANCE RECORDING START END`; correct it")
        recordings, starts, ends, channels = parts.flatten()
        table = table.append_column("recording_id", recordings)
        table = table.append_column("start", starts.cast(pa.float64())).append_column("end", ends.cast(pa.float64()))
        if pc.any(pc.not_equal(channels, "")).as_py():
            table = table.append_column(_CHANNEL, channels)
        values = joined("wav.scp", table["recording_id"])["value"]
        table = with_fault(table, values.is_null(), "its recording is not in wav.scp; add it there")
    in_archive = pc.match_substring_regex(values, r"\.ark:\d+$")
    table = with_fault(table, in_archive, "wav.scp puts its audio in a Kaldi archive; write that out as files")
    table = table.append_column("path", values)
    for name in [name for name in found if name not in ("wav.scp", "segments")]:
        by_recording = name.endswith((".scp", _SIDES)) and main == "segments"
        entries = joined(name, table["recording_id"] if by_recording else ids)
        if len(found[name]) and len(ids) and entries["line"].null_count == len(ids) and name not in _FILES:
            raise SourceError(f"{folder}/{name} has none of the ids in {main}; correct it, or move it away")
        column = pointers(urls.join(folder, name), entries) if name == "text" else entries["value"]
        if name == _SIDES:
            column = pc.replace_substring_regex(column, r"^\S+\s+", "")
        stored = name.removesuffix(".scp").removeprefix("utt2").replace(".", "_")
        table = table.append_column(_VALUES.get(name, stored), column)
    if "text" in found and reading.meaning.text_column is not False:
        no_text = "`text` has no line for it; add one, run Kaldi's fix_data_dir.sh, or pass text_column=False"
        table = with_fault(table, table["text"].is_null(), no_text)
    return table
