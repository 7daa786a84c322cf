"""An index as it is stored: writing the newest format, and reading every format without trusting it."""

import base64
import contextlib
import dataclasses
import json
from array import array
from typing import Any

import pyarrow as pa

from petaudio.dataset.columns import has_stored_audio
from petaudio.dataset.histogram import Bin
from petaudio.dataset.index import FORMAT_VERSION, GROUP_LISTS, AudioSummary, Earlier, Index, Part, Start, Tar
from petaudio.errors import DatasetError

_MAX_COUNT = 1 << 53
_PART_KEYS = (
    "name",
    "size_bytes",
    "group_rows",
    "group_bytes",
    "sha256",
    "clips",
    "audio_bytes",
    "digest",
    "characters",
    "filled",
)


class DamagedIndexError(DatasetError):
    """The error for an index that is whole JSON of a known format version, and makes no sense."""


def index_json(index: Index) -> bytes:
    def describe(parts: list[Part]) -> list[dict[str, Any]]:
        return [{key: getattr(part, key) for key in _PART_KEYS} for part in parts]

    document = {
        "format_version": FORMAT_VERSION,
        "schema": base64.b64encode(index.schema.serialize().to_pybytes()).decode(),
        "required": index.required,
        "plan": index.plan,
        "written_to": index.written_to,
        "audio": dataclasses.asdict(index.audio) if index.audio else None,
        "column_bytes": index.column_bytes,
        "parts": describe(index.parts),
        "reject_parts": describe(index.reject_parts),
        "tars": [dataclasses.asdict(tar) for tar in index.tars],
        "counts": index.counts,
        "form": index.form,
        "largest_row": index.largest_row,
        "source": index.source,
        "version": index.version,
        "commits": index.commits,
        "earlier": [each._asdict() for each in index.earlier],
        "earlier_files": index.earlier_files,
    }
    return json.dumps(document, separators=(",", ":"), default=array.tolist).encode()


def parse_index(content: bytes, url: str) -> Index | None:
    """Parse an index, ignoring keys that this release does not know. None if it is cut short, as by a dead writer."""
    try:
        document = json.loads(content, object_hook=_with_arrays)
    except (ValueError, RecursionError):
        return None
    try:
        if not 1 <= (version := _count(document["format_version"])) <= FORMAT_VERSION:
            raise DatasetError(
                f"{url} has format version {version}, and this release reads up to version {FORMAT_VERSION}; "
                "upgrade petaudio"
            )
        index = _index(document)
        return _with_starts(index, document) if version == 1 else _with_history(index, document)
    except (KeyError, TypeError, ValueError, OSError, pa.ArrowException) as error:
        what = f"it lacks {error}" if isinstance(error, KeyError) else error
        raise DamagedIndexError(f"the index {url} is damaged ({what}); convert again with overwrite=True") from error


def _with_arrays(entry: dict[str, Any]) -> dict[str, Any]:
    """Pack a part's groups as soon as they are read, since the lists of all parts would be large. Leave bad ones."""
    for key in GROUP_LISTS:
        if key in entry:
            with contextlib.suppress(TypeError, ValueError):
                entry[key] = array("q", _counts(entry[key]))
    return entry


def parse_part(entry: Any) -> Part:
    """Parse a part's entry in an index. Raises KeyError, TypeError or ValueError for what is not one."""
    name = _name(entry["name"])
    rows, sizes = (entry[key] if isinstance(entry[key], array) else _counts(entry[key]) for key in GROUP_LISTS)
    if len(rows) != len(sizes):
        raise ValueError(f"the groups of {name} do not add up")
    return Part(
        name,
        _count(entry["size_bytes"]),
        rows,
        sizes,
        _typed(entry["sha256"], str),
        clips={_name(tar): count for tar, count in _counts_by_name(entry.get("clips", {})).items()},
        audio_bytes=_count(entry.get("audio_bytes", 0)),
        digest=None if entry.get("digest") is None else _typed(entry["digest"], str),
        characters={column: _typed(each, str) for column, each in _typed(entry.get("characters", {}), dict).items()},
        filled=[_typed(column, str) for column in _typed(entry.get("filled", []), list)],
    )


def parse_tar(entry: Any) -> Tar:
    name, size_bytes, clips = _name(entry["name"]), _count(entry["size_bytes"]), _count(entry["clips"])
    return Tar(name, size_bytes, clips, _typed(entry["sha256"], str), _typed(entry["shuffle"], str))


def _index(document: dict[str, Any]) -> Index:
    """Parse what every format has."""
    parts = [parse_part(entry) for entry in _typed(document["parts"], list)]
    column_bytes, counts, largest_row = _figures(document)
    rows = _count(sum(part.rows for part in parts))
    if not parts or largest_row[1] >= max(1, rows):
        raise ValueError("its figures are not those of its rows")
    schema = pa.ipc.read_schema(pa.py_buffer(base64.b64decode(_typed(document["schema"], str))))
    if len(set(schema.names)) < len(schema):
        raise ValueError("two columns have one name")
    if (audio := document["audio"]) is not None:
        seconds, longest_seconds = (_number(_typed(audio, dict)[key]) for key in ("seconds", "longest_seconds"))
        bins = None if audio.get("bins") is None else [Bin(*_counts(each)) for each in _typed(audio["bins"], list)]
        column, longest_row = _typed(audio["column"], str), _count(audio["longest_row"])
        audio = AudioSummary(column, seconds, longest_seconds, longest_row, bins)
        last_row = max([longest_row, *(each.row for each in bins or ())])
        clips = sum(each.clips for each in bins or ())
        if last_row >= max(1, rows) or clips > rows or not has_stored_audio(schema.names):
            raise ValueError("its audio is not that of its rows")
    return Index(
        schema,
        parts,
        column_bytes,
        audio,
        reject_parts=[parse_part(entry) for entry in _typed(document["reject_parts"], list)],
        plan=None if document["plan"] is None else _plan(_typed(document["plan"], dict)),
        written_to=_typed(document["written_to"], str),
        counts=counts,
        form={name: _typed(value, dict) for name, value in _typed(document.get("form", {}), dict).items()},
        largest_row=largest_row,
        source=_typed(document.get("source", {}), dict),
        format_version=document["format_version"],
        version=max(1, _count(document.get("version", 1))),
    )


def _with_history(index: Index, document: dict[str, Any]) -> Index:
    """Parse what format 2 adds."""
    tars = [parse_tar(entry) for entry in _typed(document["tars"], list)]
    if not {name for part in index.parts for name in part.clips} <= {tar.name for tar in tars}:
        raise ValueError("its rows point to a tar file that it does not list")
    return dataclasses.replace(
        index,
        tars=tars,
        required=[_typed(name, str) for name in _typed(document["required"], list)],
        commits=[_typed(run_id, str) for run_id in _typed(document["commits"], list)],
        earlier=[Earlier(_count(each["version"]), _name(each["file"])) for each in _typed(document["earlier"], list)],
        earlier_files=[_name(name) for name in _typed(document["earlier_files"], list)],
    )


def _with_starts(index: Index, document: dict[str, Any]) -> Index:
    """Parse the earlier versions of format 1, where an append only added files and columns at the end."""
    starts = []
    for entry in _typed(document.get("earlier", []), list):
        parts, reject_parts, _ = _counts(entry["files"])
        starts.append(Start(_count(entry["version"]), parts, reject_parts, _count(entry["columns"]), *_figures(entry)))
    if any(not (each.parts and each.columns) for each in starts):
        raise ValueError("its figures are not those of its rows")
    return dataclasses.replace(
        index,
        required=index.schema.names[: starts[0].columns if starts else None],
        earlier=[Earlier(each.version, "") for each in starts],
        starts=starts,
    )


def _figures(entry: dict[str, Any]) -> tuple[dict[str, int], dict[str, int], tuple[int, int]]:
    values, row = _counts(entry.get("largest_row", [0, 0]))
    return _counts_by_name(entry["column_bytes"]), _counts_by_name(entry["counts"]), (values, row)


def _counts_by_name(values: Any) -> dict[str, int]:
    return {name: _count(value) for name, value in _typed(values, dict).items()}


def _name(name: Any) -> str:
    if not _typed(name, str).isprintable() or ":" in name or {"", ".."} & set(name.split("/")):
        raise ValueError(f"{name!r:.80} is not a file of the dataset's folder")
    return str(name)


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
