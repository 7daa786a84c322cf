"""Converting a raw source that a loader was given, once, into the cache."""

import hashlib
import os
import sys
import warnings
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
from petaudio.conversion.task import TaskInput
from petaudio.dataset import folder
from petaudio.dataset.parquet.writer import GroupRule
from petaudio.dataset.stored import Stored
from petaudio.dataset.summary import source_lines
from petaudio.errors import PetaudioWarning
from petaudio.sizing.survey import survey
from petaudio.sources.formats import Recognised
from petaudio.sources.given import Reading
from petaudio.sources.tables.memory import TableSource, to_ipc
from petaudio.storage.cache import locked
from petaudio.storage.files import Storage, explained
from petaudio.storage.patterns import entries
from petaudio.transforms.audio_options import AudioOptions
from petaudio.transforms.binding import audio_loader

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
    """Open a source's conversion in the cache, making it if there is none.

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
        for found in zip(source.files, entries(source.files, storage), strict=True):
            key.update(ascii(found).encode())
    url = str(cache_dir / "sources" / key.hexdigest()[:32])
    if not (index := folder.Control(url, storage).newest_index()):
        with (
            explained("write to", str(cache_dir), remedy="set cache_dir to another folder"),
            locked(Path(f"{url}.lock")),
        ):
            index = (
                folder.Control(url, storage).newest_index() or _convert(source, url, audio, tolerance, storage).index
            )
    if rejected := sum(part.rows for part in index.reject_parts) - index.counts.get("skipped", 0):
        message = (
            f"{rejected:,} row(s) of the source are left out; see petaudio.open_dataset({url!r}).rejects(). "
            "To try them again, as after an outage or once their audio is mended, delete that folder"
        )
        warnings.warn(message, PetaudioWarning, stacklevel=4)
    return Stored(url, index, storage)


def _convert(source: Any, url: str, audio: AudioOptions, tolerance: Tolerance, storage: Storage) -> Stored:
    engine = LocalEngine()
    opened = (
        TableSource(source)
        if isinstance(source, pa.Table)
        else source.open(Reading(engine, as_written=audio.column is False))
    )
    surveyed = survey(opened, None, audio, storage)
    announce(
        as_text(f"Converting the source once, into {url}", source_lines(surveyed.understood)),
        shown=True,
        file=sys.stderr,
    )
    rows = max(1, _GROUP_BYTES * surveyed.sample.num_rows // max(1, surveyed.sample.nbytes)) if surveyed.sample else 256
    output = Output(url, storage, GroupRule(rows, stored_bytes=64 * _GROUP_BYTES), None, resumable=True)
    return write_dataset(opened, TaskInput.of(surveyed), engine, output, tolerance, progress=opened.rows > _QUIET_ROWS)
