"""The index: what a dataset holds, so that a loader can plan without opening its files."""

import base64
import dataclasses
import json
from dataclasses import dataclass, field
from typing import Any

import pyarrow as pa

from petaudio.dataset.kept import Kept
from petaudio.errors import DatasetError

FORMAT_VERSION = 1
_PART_KEYS = ("name", "size_bytes", "group_rows", "group_bytes", "sha256")


@dataclass(frozen=True)
class Part:
    """One Parquet file. `group_bytes` are the sizes of its row groups once they are read into Arrow.

    In a view of a dataset, a part counts only the rows that are `kept` of the `whole` file.
    """

    name: str
    size_bytes: int
    group_rows: list[int]
    group_bytes: list[int]
    sha256: str | None = None
    partition: dict[str, Any] = field(default_factory=dict)
    kept: Kept | None = None
    whole: "Part | None" = None

    @property
    def rows(self) -> int:
        return sum(self.group_rows)

    @property
    def physical(self) -> "Part":
        return self.whole or self


@dataclass(frozen=True)
class AudioSummary:
    """`longest_row` is the row that decodes to the most samples; a loader measures its transform there."""

    column: str
    seconds: float
    longest_seconds: float
    longest_row: int


@dataclass(frozen=True)
class Index:
    schema: pa.Schema
    parts: list[Part]
    column_bytes: dict[str, int]
    audio: AudioSummary | None = None
    reject_parts: list[Part] = field(default_factory=list)
    plan: dict[str, Any] | None = None
    written_to: str | None = None
    length_parts: list[Part] = field(default_factory=list)
    counts: dict[str, int] = field(default_factory=dict)

    def to_json(self) -> bytes:
        def describe(parts: list[Part]) -> list[dict[str, Any]]:
            return [{key: getattr(part, key) for key in _PART_KEYS} for part in parts]

        document = {
            "format_version": FORMAT_VERSION,
            "schema": base64.b64encode(self.schema.serialize().to_pybytes()).decode(),
            "plan": self.plan,
            "written_to": self.written_to,
            "audio": dataclasses.asdict(self.audio) if self.audio else None,
            "column_bytes": self.column_bytes,
            "parts": describe(self.parts),
            "reject_parts": describe(self.reject_parts),
            "length_parts": describe(self.length_parts),
            "counts": self.counts,
        }
        return json.dumps(document, separators=(",", ":")).encode()


def parse_index(content: bytes, url: str) -> Index | None:
    """None if the index was cut short, as when its writer died. Keys that this release does not know are ignored."""
    try:
        document = json.loads(content)
    except (ValueError, RecursionError):
        return None
    try:
        if (version := document["format_version"]) != FORMAT_VERSION:
            raise DatasetError(
                f"{url} has format version {version}, and this release reads version {FORMAT_VERSION}; upgrade petaudio"
            )
        audio = document["audio"]
        return Index(
            schema=pa.ipc.read_schema(pa.py_buffer(base64.b64decode(document["schema"]))),
            parts=[_part(entry) for entry in document["parts"]],
            column_bytes=dict(document["column_bytes"]),
            audio=audio and AudioSummary(*(audio[key.name] for key in dataclasses.fields(AudioSummary))),
            reject_parts=[_part(entry) for entry in document["reject_parts"]],
            plan=document["plan"],
            written_to=document["written_to"],
            length_parts=[_part(entry) for entry in document["length_parts"]],
            counts=dict(document["counts"]),
        )
    except (KeyError, TypeError, ValueError, OSError, pa.ArrowException) as error:
        raise DatasetError(f"the index {url} is damaged ({error!r}); convert again with overwrite=True") from error


def _part(entry: dict[str, Any]) -> Part:
    part = Part(*(entry[key] for key in _PART_KEYS))
    if len(part.group_rows) != len(part.group_bytes) or part.rows < 0:
        raise ValueError(f"the groups of {part.name} do not add up")
    return part
