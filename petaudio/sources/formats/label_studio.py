"""Label Studio's JSON export. Each region of an annotation is a row; an annotation with no regions is one itself."""

import urllib.parse
from typing import Any

from petaudio.clips.bounds import Bounds
from petaudio.sources.base import Hints, Source
from petaudio.sources.given import Given, Reading
from petaudio.sources.records.reshaping import Reshaper
from petaudio.sources.records.source import RecordSource

_LOCAL_FILES = "/data/local-files/?d="


def recognise(given: Given) -> list[str]:
    first = next(iter(given.first_records), {})
    return given.files if isinstance(first.get("data"), dict) and isinstance(first.get("annotations"), list) else []


def rows(files: list[str], given: Given, reading: Reading) -> Source:
    hints = Hints("a Label Studio export", bounds=Bounds("start", "end", unit="seconds"))
    return RecordSource(files, given, reading, hints, Reshaper(_regions, "a Label Studio task", "it is not annotated"))


def _regions(task: dict[str, Any], url: str) -> list[dict[str, Any]]:
    data, made = {key: _path(value) for key, value in task["data"].items()}, []
    for annotation in (each for each in task["annotations"] if not each.get("was_cancelled")):
        regions: dict[Any, dict[str, Any]] = {}
        for result in (each for each in annotation["result"] if "value" in each):
            value = result["value"]
            region = regions.setdefault((result.get("id"), value["start"]) if "start" in value else None, {})
            region |= {"start": value.get("start"), "end": value.get("end")}
            if labels := value.get("labels") or value.get("choices"):
                region["labels"] = [*region.get("labels", ()), *labels]
                region["label"] = region["labels"][0] if len(region["labels"]) == 1 else None
            if isinstance(value.get("text"), list):
                region["text"] = " ".join(filter(None, [region.get("text"), *value["text"]]))
        ids = {"task_id": task.get("id"), "annotation_id": annotation.get("id")}
        if None in regions and len(regions) > 1:  # What is said of the whole clip is not a region's own.
            ids |= {f"task_{key}": value for key, value in regions.pop(None).items() if value is not None}
        made += [data | ids | region for region in regions.values()]
    return made


def _path(value: Any) -> Any:
    is_served = isinstance(value, str) and value.startswith(_LOCAL_FILES)
    return urllib.parse.unquote(value.removeprefix(_LOCAL_FILES)) if is_served else value
