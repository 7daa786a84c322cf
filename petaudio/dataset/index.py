"""The index: what a dataset holds, so that a loader can plan without opening its files."""

import base64
import dataclasses
import json
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import pyarrow as pa

from petaudio.dataset.columns import has_stored_audio
from petaudio.dataset.histogram import Bin
from petaudio.dataset.kept import RowMask
from petaudio.errors import DatasetError

FORMAT_VERSION = 1
_MAX_COUNT = 1 << 53
_PART_KEYS = ("name", "size_bytes", "group_rows", "group_bytes", "sha256")


class DamagedIndexError(DatasetError):
    """The error for an index that is whole JSON of this format version, and makes no sense."""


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
    kept: RowMask | None = None
    whole: "Part | None" = None

    @property
    def rows(self) -> int:
        return sum(self.group_rows)

    @property
    def physical(self) -> "Part":
        return self.whole or self


@dataclass(frozen=True)
class AudioSummary:
    """A dataset's audio in a few figures. `longest_row` is the row that decodes to the most samples.

    `bins` is the histogram of the clips' lengths, which an index from the first release lacks.
    """

    column: str
    seconds: float
    longest_seconds: float
    longest_row: int
    bins: list[Bin] | None = None

    @classmethod
    def of(cls, column: str, seconds: float, bins: list[Bin]) -> "AudioSummary":
        largest = max(bins, key=lambda each: (each.samples, -each.row), default=None)
        longest_seconds = max((each.seconds for each in bins), default=0.0)
        return cls(column, seconds, longest_seconds, largest.row if largest and largest.samples else 0, bins)


class Earlier(NamedTuple):
    """An earlier version: how many of the index's `files` of each kind and of its `columns` it had, and its figures."""

    version: int
    files: tuple[int, int, int]
    columns: int
    column_bytes: dict[str, int]
    counts: dict[str, int]
    largest_row: tuple[int, int]
    delivery: str | None


@dataclass(frozen=True)
class Index:
    """A dataset's files and figures; docs/format.md describes them. Plain Parquet has no `version`.

    With `single_file`, the rows are those of the one part, whatever else its folder holds.
    """

    schema: pa.Schema
    parts: list[Part]
    column_bytes: dict[str, int]
    audio: AudioSummary | None = None
    reject_parts: list[Part] = field(default_factory=list)
    plan: dict[str, Any] | None = None
    written_to: str | None = None
    length_parts: list[Part] = field(default_factory=list)
    counts: dict[str, int] = field(default_factory=dict)
    version: int | None = None
    earlier: list[Earlier] = field(default_factory=list)
    delivery: str | None = None
    form: dict[str, dict[str, Any]] = field(default_factory=dict)
    largest_row: tuple[int, int] = (0, 0)
    source: dict[str, Any] = field(default_factory=dict)
    single_file: bool = False

    @property
    def rows(self) -> int:
        return sum(part.rows for part in self.parts)

    @property
    def files(self) -> list[Part]:
        return [*self.parts, *self.reject_parts, *self.length_parts]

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
            "version": self.version,
            "earlier": [each._asdict() for each in self.earlier],
            "delivery": self.delivery,
            "form": self.form,
            "largest_row": self.largest_row,
            "source": self.source,
        }
        return json.dumps(document, separators=(",", ":")).encode()


def parse_index(content: bytes, url: str) -> Index | None:
    """Parse an index, ignoring keys that this release does not know. None if it is cut short, as by a dead writer."""
    try:
        document = json.loads(content)
    except (ValueError, RecursionError):
        return None
    try:
        if (version := _count(document["format_version"])) != FORMAT_VERSION:
            raise DatasetError(
                f"{url} has format version {version}, and this release reads version {FORMAT_VERSION}; upgrade petaudio"
            )
        return _index(document)
    except (KeyError, TypeError, ValueError, OSError, pa.ArrowException) as error:
        what = f"it lacks {error}" if isinstance(error, KeyError) else error
        raise DamagedIndexError(f"the index {url} is damaged ({what}); convert again with overwrite=True") from error


def parse_part(entry: Any) -> Part:
    """Parse a part's entry in an index. Raises KeyError, TypeError or ValueError for what is not one."""
    name, rows, sizes = _typed(entry["name"], str), _counts(entry["group_rows"]), _counts(entry["group_bytes"])
    if not name.isprintable() or ":" in name or {"", ".."} & set(name.split("/")):
        raise ValueError(f"{name!r:.80} is not a file of the dataset's folder")
    if len(rows) != len(sizes):
        raise ValueError(f"the groups of {name} do not add up")
    return Part(name, _count(entry["size_bytes"]), rows, sizes, _typed(entry["sha256"], str))


def _index(document: dict[str, Any]) -> Index:
    parts, reject_parts, length_parts = (
        [parse_part(entry) for entry in _typed(document[key], list)]
        for key in ("parts", "reject_parts", "length_parts")
    )
    column_bytes, counts, largest_row, delivery = _figures(document)
    rows = _count(sum(part.rows for part in parts))
    if not parts or (length_parts and sum(part.rows for part in length_parts) != rows):
        raise ValueError("its files do not add up")
    schema = pa.ipc.read_schema(pa.py_buffer(base64.b64decode(_typed(document["schema"], str))))
    if len(set(schema.names)) < len(schema):
        raise ValueError("two columns have one name")
    if (audio := document["audio"]) is not None:
        seconds, longest_seconds = (_number(_typed(audio, dict)[key]) for key in ("seconds", "longest_seconds"))
        bins = None if audio.get("bins") is None else [Bin(*_counts(each)) for each in _typed(audio["bins"], list)]
        column, longest_row = _typed(audio["column"], str), _count(audio["longest_row"])
        audio = AudioSummary(column, seconds, longest_seconds, longest_row, bins)
        if max([longest_row, *(each.row for each in bins or ())]) >= max(1, rows) or not has_stored_audio(schema.names):
            raise ValueError("its audio is not that of its rows")
    plan = None if document["plan"] is None else _plan(_typed(document["plan"], dict))
    written_to = _typed(document["written_to"], str)
    earlier = [
        Earlier(_count(each["version"]), _three(each["files"]), _count(each["columns"]), *_figures(each))
        for each in _typed(document.get("earlier", []), list)
    ]
    if largest_row[1] >= max(1, rows) or any(not (each.files[0] and each.columns) for each in earlier):
        raise ValueError("its figures are not those of its rows")
    form = {name: _typed(value, dict) for name, value in _typed(document.get("form", {}), dict).items()}
    return Index(
        schema,
        parts,
        column_bytes,
        audio,
        reject_parts,
        plan,
        written_to,
        length_parts,
        counts,
        version=max(1, _count(document.get("version", 1))),
        earlier=earlier,
        delivery=delivery,
        form=form,
        largest_row=largest_row,
        source=_typed(document.get("source", {}), dict),
    )


def _figures(entry: dict[str, Any]) -> tuple[dict[str, int], dict[str, int], tuple[int, int], str | None]:
    """Parse what the index and each of its earlier versions have alike."""
    column_bytes, counts = (
        {name: _count(value) for name, value in _typed(entry[key], dict).items()} for key in ("column_bytes", "counts")
    )
    (values, row), delivery = _counts(entry.get("largest_row", [0, 0])), entry.get("delivery")
    return column_bytes, counts, (values, row), delivery and _typed(delivery, str)


def _three(values: Any) -> tuple[int, int, int]:
    first, second, third = _counts(values)
    return first, second, third


def _plan(plan: dict[str, Any]) -> dict[str, Any]:
    """Check an index's plan, which has only `rows_per_group` unless the rows were measured."""
    _count(plan["rows_per_group"])
    if "row_bytes" in plan or "target_group_bytes" in plan:
        _counts([plan["row_bytes"], plan["memory_budget"]])
        _typed(plan["reader"], str)
        for key in ("target_group_bytes", "base_bytes", "bytes_per_second"):
            _number(plan[key], -_MAX_COUNT)
    return plan


def _typed(value: Any, kind: type) -> Any:
    if type(value) is not kind:
        raise TypeError(f"{value!r:.40} is no {kind.__name__}")
    return value


def _count(value: Any) -> int:
    return _counts([value])[0]


def _counts(values: Any) -> list[int]:
    if _typed(values, list) and (set(map(type, values)) != {int} or min(values) < 0 or max(values) > _MAX_COUNT):
        raise ValueError(f"{values!r:.40} has what is no count")
    return values


def _number(value: Any, least: int = 0) -> float:
    if type(value) not in (int, float) or not least <= value <= _MAX_COUNT:
        raise ValueError(f"{value!r:.40} is no number in range")
    return float(value)
