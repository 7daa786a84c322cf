"""Lhotse's manifests of cuts, or of recordings alone, and what its other formats share with them."""

from typing import Any

from petaudio.clips.bounds import ROUNDING_SECONDS, Bounds
from petaudio.sources.base import Hints, Source
from petaudio.sources.given import Given, Reading
from petaudio.sources.records.reshaping import Reshaper
from petaudio.sources.records.source import RecordSource
from petaudio.sources.side_files import RECIPE_FOLDERS

BOUNDS = Bounds("start", duration="duration", unit="seconds")
_PLAIN_CUTS = ("MonoCut", "MultiCut", "Cut")
_SAVE = "cuts.save_audios(folder) writes it as a plain file"


def recognise(given: Given) -> list[str]:
    first = next(iter(given.first_records), {})
    return given.files if first.get("type") in (*_PLAIN_CUTS, "MixedCut", "PaddingCut") or _is_recording(first) else []


def rows(files: list[str], given: Given, reading: Reading) -> Source:
    if _is_recording(given.first_records[0]):
        hints = Hints("Lhotse's recordings", "path", roots=RECIPE_FOLDERS)
        return RecordSource(files, given, reading, hints, Reshaper(_recording, "a Lhotse recording"))
    hints = Hints("Lhotse's cuts", "path", BOUNDS, RECIPE_FOLDERS)
    return RecordSource(files, given, reading, hints, Reshaper(_cut, "a Lhotse cut"))


def cut_columns(cut: dict[str, Any]) -> dict[str, Any]:
    """Give a cut's own values, and its supervisions': their texts in order, and whatever else they agree on."""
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
    told = [supervision_columns(each) for each in supervisions]
    agreed = {key: value for key, value in next(iter(told), {}).items() if all(each.get(key) == value for each in told)}
    if texts := [each["text"] for each in told if each.get("text")]:
        agreed["text"] = " ".join(texts)
    own = {"id": cut["id"], "recording_id": cut["recording"]["id"], "duration": cut["duration"]}
    return own | {key: value for key, value in (agreed | (cut.get("custom") or {})).items() if key not in own}


def supervision_columns(supervision: dict[str, Any]) -> dict[str, Any]:
    told = {key: supervision[key] for key in ("text", "speaker", "language", "gender") if key in supervision}
    return told | {key: value for key, value in (supervision.get("custom") or {}).items() if key not in told}


def source_of(recording: dict[str, Any], channel: int | list[int] | None) -> str:
    """Name the file that has just these channels of a recording; for None, all of them."""
    if transforms := recording.get("transforms"):
        raise ValueError(f"its recording has the transform {transforms[0]['name']}, which is not applied; {_SAVE}")
    every = [number for source in recording["sources"] for number in source["channels"]]
    wanted = sorted(every if channel is None else channel if isinstance(channel, list) else [channel])
    if not (source := next((each for each in recording["sources"] if sorted(each["channels"]) == wanted), None)):
        raise ValueError(f"no file of its recording has just its channel(s) {wanted}; {_SAVE}")
    if source["type"] not in ("file", "url", "command"):
        remedy = "give the Shar folder, with its recording.*.tar files" if source["type"] == "shar" else _SAVE
        raise ValueError(f"its audio is of the type {source['type']!r}, and not a file; {remedy}")
    return str(source["source"]) + " |" * (source["type"] == "command")


def _is_recording(record: dict[str, Any]) -> bool:
    return {"id", "sources", "sampling_rate", "num_samples"} <= record.keys()


def _cut(cut: dict[str, Any], url: str) -> list[dict[str, Any]]:
    return [cut_columns(cut) | {"path": source_of(cut["recording"], cut["channel"]), "start": cut["start"]}]


def _recording(recording: dict[str, Any], url: str) -> list[dict[str, Any]]:
    return [{"id": recording["id"], "path": source_of(recording, None), "duration": recording["duration"]}]
