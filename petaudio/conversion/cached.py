"""Converting a raw source that a loader was given into the cache, once for as long as its files stay the same.

A source that has changed gets a new folder, its next generation, since a running loader may be reading the last one.
"""

import copy
import hashlib
import os
import sys
import warnings
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pyarrow as pa

from petaudio.base.display import as_text
from petaudio.base.messages import announce
from petaudio.base.tolerance import Tolerance
from petaudio.base.units import KIB
from petaudio.base.version import __version__
from petaudio.conversion.engines import LocalEngine
from petaudio.conversion.job import Output, write_dataset
from petaudio.conversion.planning.survey import survey
from petaudio.conversion.task import TaskInput
from petaudio.dataset import folder
from petaudio.dataset.parquet.writer import GroupRule
from petaudio.dataset.stored import Stored
from petaudio.dataset.summary import source_lines
from petaudio.errors import PetaudioWarning
from petaudio.sources.base import Source
from petaudio.sources.files_read import NotingStorage
from petaudio.sources.formats import Recognised
from petaudio.sources.freshness import is_fresh, write_record
from petaudio.sources.given import Reading
from petaudio.sources.tables.memory import TableSource, to_ipc
from petaudio.sources.unpacker import Unpacker
from petaudio.storage.cache import locked
from petaudio.storage.files import Storage, explained
from petaudio.transforms.audio_options import AudioOptions
from petaudio.transforms.spec import audio_loader

# Groups are what a loader shuffles first, and it gathers smaller ones to this size anyway.
_GROUP_BYTES = 64 * KIB
_QUIET_ROWS = 10_000


def default_cache_dir() -> Path:
    if told := os.environ.get("PETAUDIO_CACHE_DIR"):
        return Path(told)
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "petaudio"


def convert_once(
    source: pa.Table | Recognised,
    spec: Any,
    audio: AudioOptions,
    tolerance: Tolerance,
    storage: Storage,
    cache_dir: Path,
) -> Stored:
    """Open a source's conversion in the cache, making it if there is none or a file that it read has changed.

    Whichever process takes the lock converts, and the others wait. If it fails or dies, the next one tries.
    """
    if loader := audio_loader(spec):
        column = loader.column if audio.column is None else audio.column
        root = audio.root or (str(loader.audio_root) if loader.audio_root else None)
        audio = AudioOptions(root, column, audio.path_map, others=tuple(audio.others_among(spec, ())))
    key = hashlib.sha256(repr((__version__, audio, tolerance)).encode())
    if isinstance(source, pa.Table):
        key.update(os.getcwd().encode(errors="replace") + to_ipc(source))  # Its relative paths start there.
    else:
        key.update(ascii((source.given.folders, source.files)).encode())
    generations = _Generations(cache_dir / "sources", key.hexdigest()[:32], storage)
    seen = generations.newest()
    stored = generations.open_if_fresh(seen)
    if stored is None:
        with explained("write to", str(cache_dir), remedy="set cache_dir to another folder"), locked(generations.lock):
            newest = generations.newest()
            stored = generations.open_if_fresh(newest) if newest != seen else None
            if stored is None:
                noting, number = NotingStorage(storage.options), generations.unused(newest + 1)
                with Unpacker(cache_dir) as unpacker:
                    stored = _convert(source, generations.url(number), audio, tolerance, noting, unpacker)
                unpacked = f"{unpacker.folder}/"
                lasting = {url: stamp for url, stamp in noting.stamps.items() if not url.startswith(unpacked)}
                write_record(generations.record(number), lasting, storage)
    index = stored.index
    if rejected := sum(part.rows for part in index.reject_parts) - index.counts.get("skipped", 0):
        message = (
            f"{rejected:,} row(s) of the source are left out; see petaudio.open_dataset({stored.url!r}).rejects(). "
            "They are tried again when their files change, or if you delete that folder"
        )
        warnings.warn(message, PetaudioWarning, stacklevel=4)
    return stored


@dataclass(frozen=True)
class _Generations:
    """The conversions of one source, numbered from 1. One counts once the record of its files is written."""

    parent: Path
    key: str
    storage: Storage

    @property
    def lock(self) -> Path:
        return self.parent / f".{self.key}.lock"

    def url(self, number: int) -> str:
        return str(self.parent / f"{self.key}-{number}")

    def record(self, number: int) -> Path:
        return self.parent / f".{self.key}-{number}.files"

    def newest(self) -> int:
        numbers = (path.stem.rpartition("-")[2] for path in self.parent.glob(f".{self.key}-*.files"))
        return max((int(number) for number in numbers if number.isdecimal()), default=0)

    def unused(self, number: int) -> int:
        """Find the first folder with no dataset. A process may have died between its commit and its record."""
        while folder.Control(self.url(number), self.storage).newest_index():
            number += 1
        return number

    def open_if_fresh(self, number: int) -> Stored | None:
        index = folder.Control(self.url(number), self.storage).newest_index() if number else None
        if index is None or not is_fresh(self.record(number), self.storage):
            return None
        return Stored(self.url(number), index, self.storage)


def _convert(
    source: pa.Table | Recognised,
    url: str,
    audio: AudioOptions,
    tolerance: Tolerance,
    noting: Storage,
    unpacker: Unpacker,
) -> Stored:
    """Read a source through `noting`, and write its dataset without noting that."""
    engine = LocalEngine()
    if isinstance(source, pa.Table):
        opened: Source = TableSource(source)
    else:
        given = copy.copy(source.given)
        given.storage = noting
        opened = source._replace(given=given).open(
            Reading(
                engine,
                as_written=audio.column is False,
                allows_losses=tolerance.max_error_rate is None,
                unpacker=unpacker,
            )
        )
    surveyed = survey(opened, None, audio, noting)
    announce(
        as_text(f"Converting the source once, into {url}", source_lines(surveyed.understood)),
        shown=True,
        file=sys.stderr,
    )
    rows = max(1, _GROUP_BYTES * surveyed.sample.num_rows // max(1, surveyed.sample.nbytes)) if surveyed.sample else 256
    output = Output(url, Storage(noting.options), GroupRule(rows, stored_bytes=64 * _GROUP_BYTES), None, resumable=True)
    return write_dataset(opened, TaskInput.of(surveyed), engine, output, tolerance, progress=opened.rows > _QUIET_ROWS)
