"""Lhotse's manifests of cuts, or of recordings alone, and what its other formats share with them."""

import dataclasses
from typing import Any

from petaudio.clips import nemo
from petaudio.clips.bounds import ROUNDING_SECONDS, Bounds
from petaudio.sources.base import Hints, Source
from petaudio.sources.given import Given, Reading
from petaudio.sources.meaning import Meaning
from petaudio.sources.records.reshaping import Reshaper
from petaudio.sources.records.source import RecordSource
from petaudio.sources.side_files import RECIPE_FOLDERS

BOUNDS = Bounds("start", duration="duration", unit="seconds")
CHANNEL = "channel"
# A key of `custom` is stored as custom_<key> if it would decide the row's audio or its text.
_RESERVED = frozenset(
    (*nemo.KEYS, "id", "recording_id", "path", "start", "end", CHANNEL, "text", "normalized_text", "text_filepath")
)
_ITEM = ("symbol", "start", "duration")
_TOLD = ("text", "speaker", "language", "gender")
_PLAIN_CUTS = ("MonoCut", "MultiCut", "Cut")
_KEYS_OF_A_CUT = {"start", "duration", "supervisions", "recording", "type"}
_SAVE = "cuts.save_audios(folder) writes it as a plain file"


def recognise(given: Given) -> list[str]:
    first = next(iter(given.first_records), {})
    is_cut = first.get("type") in (*_PLAIN_CUTS, "MixedCut", "PaddingCut") or first.keys() >= _KEYS_OF_A_CUT
    return given.files if is_cut or _is_recording(first) else []


def rows(files: list[str], given: Given, reading: Reading) -> Source:
    if _is_recording(given.first_records[0]):
        hints = Hints("Lhotse's recordings", "path", roots=RECIPE_FOLDERS)
        return RecordSource(files, given, reading, hints, Reshaper(_recording, "a Lhotse recording"))
    hints = Hints("Lhotse's cuts", "path", BOUNDS, RECIPE_FOLDERS)
    return with_channels(RecordSource(files, given, reading, hints, Reshaper(_cut, "a Lhotse cut")))


def with_channels(source: Source) -> Source:
    """Have the rows that mean one channel of their file take that one."""
    if CHANNEL in source.schema.names:
        source.hints = dataclasses.replace(source.hints, meaning=Meaning(channel_column=CHANNEL, first_channel=0))
    return source


def cut_columns(cut: dict[str, Any], *, is_alone: bool = False) -> dict[str, Any]:
    """Give a cut's own values, and its supervisions': their texts in order, their times, and whatever they agree on.

    Times count from the start of the audio file, which is that of the cut if it `is_alone` in its file.
    """
    if cut["type"] not in _PLAIN_CUTS:
        raise ValueError(f"it is a {cut['type']}, which petaudio does not put together; {_SAVE}")
    if not cut.get("recording"):
        raise ValueError("it has features, and no recording; give the cuts as they were before that was dropped")
    supervisions = sorted(cut.get("supervisions") or (), key=lambda each: each["start"])
    for each in supervisions:
        if min(each["start"], cut["duration"] - each["start"] - each["duration"]) < -ROUNDING_SECONDS and each.get(
            "text"
        ):
            raise ValueError(f"its supervision {each['id']} reaches outside it; use cuts.trim_to_supervisions()")
    told = [_described(each) for each in supervisions]
    agreed = {key: value for key, value in next(iter(told), {}).items() if all(each.get(key) == value for each in told)}
    if texts := [each["text"] for each in told if each.get("text")]:
        agreed["text"] = " ".join(texts)
    own = {"id": cut["id"], "recording_id": cut["recording"]["id"], "duration": cut["duration"]}
    # A supervision counts from its cut, and an alignment from the recording.
    cut_start = 0.0 if is_alone else cut["start"]
    own["supervisions"] = [
        _span(cut_start + each["start"], each["duration"]) | {key: each[key] for key in _TOLD if key in each}
        for each in supervisions
    ]
    own |= _alignments(supervisions, cut["start"] if is_alone else 0.0)
    return _with_custom(agreed | own, cut)


def supervision_columns(supervision: dict[str, Any]) -> dict[str, Any]:
    return _described(supervision) | _alignments([supervision], 0.0)


def _described(supervision: dict[str, Any]) -> dict[str, Any]:
    return _with_custom({key: supervision[key] for key in _TOLD if key in supervision}, supervision)


def _with_custom(columns: dict[str, Any], record: dict[str, Any]) -> dict[str, Any]:
    custom = record.get("custom") or {}
    taken = {*columns, *_RESERVED}
    return columns | {f"custom_{key}" if key in taken else key: value for key, value in custom.items()}


def _alignments(supervisions: list[dict[str, Any]], file_start: float) -> dict[str, list[dict[str, Any]]]:
    """Make a timed column of each kind of alignment, for a file that begins at `file_start` of the recording."""
    columns: dict[str, list[dict[str, Any]]] = {}
    for supervision in supervisions:
        for kind, items in (supervision.get("alignment") or {}).items():
            for item in items:
                symbol, start, duration = [item[key] for key in _ITEM] if isinstance(item, dict) else item[:3]
                timed = _span(start - file_start, duration) | {"text": symbol}
                columns.setdefault(f"{kind}_alignment", []).append(timed)
    return columns


def _span(start: float, duration: float) -> dict[str, Any]:
    return {"start": round(float(start), 8), "end": round(float(start + duration), 8)}


def source_of(recording: dict[str, Any], channel: int | list[int] | None) -> dict[str, Any]:
    """Give the `path` of the file with these channels of a recording, and the CHANNEL if it is one of several there.

    None stands for all channels.
    """
    if transforms := recording.get("transforms"):
        raise ValueError(f"its recording has the transform {transforms[0]['name']}, which is not applied; {_SAVE}")
    every = [number for source in recording["sources"] for number in source["channels"]]
    wanted = sorted(every if channel is None else channel if isinstance(channel, list) else [channel])
    for source in recording["sources"]:
        is_whole = sorted(source["channels"]) == wanted
        if not (is_whole or (len(wanted) == 1 and wanted[0] in source["channels"])):
            continue
        if source["type"] not in ("file", "url", "command"):
            remedy = "give the Shar folder, with its recording.*.tar files" if source["type"] == "shar" else _SAVE
            raise ValueError(f"its audio is of the type {source['type']!r}, and not a file; {remedy}")
        path = f"{source['source']} |" if source["type"] == "command" else str(source["source"])
        return {"path": path} if is_whole else {"path": path, CHANNEL: source["channels"].index(wanted[0])}
    raise ValueError(f"no file of its recording has just its channel(s) {wanted}; {_SAVE}")


def _is_recording(record: dict[str, Any]) -> bool:
    return {"id", "sources", "sampling_rate", "num_samples"} <= record.keys()


def _cut(cut: dict[str, Any], url: str) -> list[dict[str, Any]]:
    return [cut_columns(cut) | source_of(cut["recording"], cut["channel"]) | {"start": cut["start"]}]


def _recording(recording: dict[str, Any], url: str) -> list[dict[str, Any]]:
    return [{"id": recording["id"], **source_of(recording, None), "duration": recording["duration"]}]
