"""Lhotse's supervisions, joined to the recordings of the file beside them. Each supervision is a row."""

import re
from typing import Any

import pyarrow.compute as pc

from petaudio.sources.base import Hints, Source
from petaudio.sources.formats.lhotse_cuts import BOUNDS, CHANNEL, source_of, supervision_columns, with_channels
from petaudio.sources.given import Given, Reading
from petaudio.sources.records.reshaping import Reshaper
from petaudio.sources.records.source import RecordSource
from petaudio.sources.side_files import RECIPE_FOLDERS
from petaudio.sources.tables.listed import FAULT, FILE, ListedSource, collected, with_fault
from petaudio.storage import urls

_NAME = re.compile(r".*supervisions.*\.jsonl?(\.gz)?")
_KEY = "_recording"


def recognise(given: Given) -> list[str]:
    supervisions = [url for url in given.named(_NAME, depth=1) if given.storage.is_file(_recordings_of(url))]
    first = next(iter(given.records_of(supervisions[0])), {}) if supervisions else {}
    return supervisions + list(map(_recordings_of, supervisions)) if {"recording_id", "start"} <= first.keys() else []


def rows(files: list[str], given: Given, reading: Reading) -> Source:
    half = len(files) // 2
    reshaper = Reshaper(_supervision, "a Lhotse supervision")
    table = collected(
        RecordSource(files[:half], given, Reading(reading.runner, reading.limit), None, reshaper), reading.runner
    )
    reshaper = Reshaper(_files, "a Lhotse recording")
    recordings = collected(RecordSource(files[half:], given, Reading(reading.runner), None, reshaper), reading.runner)
    if _KEY in table.column_names and _KEY in recordings.column_names:
        found = recordings.take(pc.index_in(table[_KEY], recordings[_KEY].combine_chunks(), skip_nulls=True))
        missing = "no file of its recording has just its channel(s), or its recording_id is not among the recordings"
        table = with_fault(table, found[FILE].is_null(), f"{missing}; cuts.save_audios(folder) writes plain files")
        table = with_fault(table, found["_unusable"].is_valid(), found["_unusable"])
        table = table.drop_columns([_KEY]).append_column("path", found["path"])
        if CHANNEL in found.column_names and found[CHANNEL].null_count < found.num_rows:
            table = table.append_column(CHANNEL, found[CHANNEL])
    else:
        table = with_fault(
            table,
            table[FAULT].is_null(),
            f"{files[half]} has no recordings that can be read; make it again with Lhotse",
        )
    hints = Hints("Lhotse's recordings and supervisions", "path", BOUNDS, RECIPE_FOLDERS)
    return with_channels(ListedSource(table, given.storage, hints.with_splits(files[:half], by_name=True)))


def _recordings_of(url: str) -> str:
    return urls.join(urls.parent(url), urls.name(url).replace("supervisions", "recordings"))


def _key(recordings_url: str, recording_id: str, channel: int | list[int]) -> str:
    return f"{urls.name(urls.parent(recordings_url))}/{urls.name(recordings_url)} {recording_id} " + str(
        sorted(channel) if isinstance(channel, list) else [channel]
    )


def _supervision(record: dict[str, Any], url: str) -> list[dict[str, Any]]:
    own = {key: record[key] for key in ("id", "recording_id", "start", "duration")}
    own[_KEY] = _key(_recordings_of(url), record["recording_id"], record.get("channel", 0))
    return [own | supervision_columns(record)]


def _files(recording: dict[str, Any], url: str) -> list[dict[str, Any]]:
    made = []
    of_files = [source["channels"] for source in recording["sources"]]
    single = [[channel] for channels in of_files if len(channels) > 1 for channel in channels]
    for channels in (*of_files, *single):
        made.append({_KEY: _key(url, recording["id"], channels), "path": None, "_unusable": None})
        try:
            made[-1] |= source_of(recording, channels)
        except ValueError as error:
            made[-1]["_unusable"] = str(error)
    return made
