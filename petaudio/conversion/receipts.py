"""The record of a finished task, by which a later run can keep its files.

Work is kept on the evidence of what it was made from: the options, the rows as they were read, and the size and time of
each audio file. So it makes no difference what kind of source the rows come from.
"""

import hashlib
import json
from array import array
from collections import Counter
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import pyarrow as pa

from petaudio.conversion.result import TaskResult
from petaudio.conversion.run import Run
from petaudio.conversion.shuffle import Staged
from petaudio.dataset import folder
from petaudio.dataset.histogram import Bin
from petaudio.dataset.index import Part, Tar
from petaudio.dataset.index_json import parse_part, parse_tar
from petaudio.dataset.parquet.checksums import file_fault
from petaudio.sources.base import Chunk
from petaudio.storage import urls

_PARTS = ("parts", "reject_parts")


class _Hashing(NamedTuple):
    """A file that only hashes what is written to it, so that no large clip is copied."""

    write: Callable[[bytes], None]
    closed: bool = False


class InputDigest:
    """A digest of all that a task has read."""

    def __init__(self) -> None:
        self._hash = hashlib.sha256()

    def add_rows(self, chunk: Chunk) -> None:
        with pa.ipc.new_stream(pa.PythonFile(_Hashing(self._hash.update), "w"), chunk.table.schema) as stream:
            stream.write_table(chunk.table)
        self.add_text(json.dumps([chunk.places, chunk.rejects]))

    def add_text(self, text: str) -> None:
        self._hash.update(text.encode(errors="backslashreplace") + b"\0")

    def __str__(self) -> str:
        return self._hash.hexdigest()


def write_receipt(run: Run, name: str, evidence: InputDigest, result: TaskResult) -> None:
    run.write_receipt(name, json.dumps({"evidence": str(evidence), "result": result}, default=_plain).encode())


def _plain(value: Any) -> Any:
    return value.tolist() if isinstance(value, array) else vars(value)


def earlier_results(run: Run, name: str) -> Iterator[tuple[str, TaskResult]]:
    """Yield the evidence and the result of each earlier run that finished this task."""
    for earlier in run.earlier:
        try:
            document = json.loads(earlier.read_receipt(name))
            values = document["result"]
            values |= {key: [parse_part(entry) for entry in values[key]] for key in _PARTS}
            values |= {"tars": [parse_tar(entry) for entry in values["tars"]]}
            values |= {key: Counter(values[key]) for key in ("column_bytes", "counts")}
            values |= {"staged": values["staged"] and Staged(**values["staged"]), "kept": True}
            yield document["evidence"], TaskResult(**values | {"bins": [Bin(*each) for each in values["bins"]]})
        except (KeyError, TypeError, ValueError):  # There is none, or its writer died.
            continue


def files_are_whole(run: Run, result: TaskResult) -> bool:
    if (staged := result.staged) and staged.sizes:
        entry = run.storage.entry(staged.url)
        if not entry or entry.size_bytes != sum(staged.sizes):
            return False
    files: list[Part | Tar] = [*result.parts, *result.reject_parts, *result.tars]
    return not any(file_fault(urls.join(run.url, folder.places(file.name)[0]), file, run.storage) for file in files)
