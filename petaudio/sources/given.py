"""What a user has given as a source: its files, and a look at the first, for the formats to recognise."""

import contextlib
import functools
import itertools
import os
import posixpath
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import PurePosixPath
from typing import Any, Literal

from petaudio.base.checks import require_names
from petaudio.clips.bounds import Bounds
from petaudio.clips.names import is_audio_name
from petaudio.clips.shards import is_tar_name
from petaudio.dataset import delta, folder
from petaudio.errors import OptionError, SourceError
from petaudio.sources.base import Runner
from petaudio.sources.folders.contents import Contents
from petaudio.sources.meaning import Meaning
from petaudio.sources.text import json_text
from petaudio.sources.text.window import open_text
from petaudio.sources.unpacker import Unpacker
from petaudio.storage import urls
from petaudio.storage.files import Storage
from petaudio.storage.patterns import expand
from petaudio.storage.unpacking import open_unpacked

# The tables of NSynth, Hugging Face's audiofolder and LJSpeech, tarred NeMo, Common Voice, ESC-50 and UrbanSound8K.
_TABLES = (
    *("examples.json", "metadata.csv", "metadata.jsonl", "metadata.parquet", "tarred_audio_manifest.json"),
    *("validated.tsv", "meta/esc50.csv", "metadata/UrbanSound8K.csv"),
)
_TABLE_NAME = re.compile(r"\.(jsonl?|ndjson|csv|tsv|rttm|stm|srt|vtt|textgrid|list)(\.(gz|bz2|xz))?$", re.IGNORECASE)
_TEXT_NAME = re.compile(r"\.txt(\.(gz|bz2|xz))?$", re.IGNORECASE)
_KINDS: tuple[Callable[[str], Any], ...] = (is_tar_name, is_audio_name, _TABLE_NAME.search, _TEXT_NAME.search)
_FIRST_ROWS = 16


@dataclass(frozen=True)
class Reading:
    """How to read a source: where, up to `limit` rows, and with the user's options.

    Records that are wanted with no audio are kept `as_written`. A shard that is damaged is refused, unless the reading
    `allows_losses`. Unless it `reads_side_files`, a folder's rows are just its clips. A corpus that is
    packed in a tar file is read as a folder if there is an `unpacker`, and else as a shard.
    """

    runner: Runner
    limit: int | None = None
    column_names: tuple[str, ...] = ()
    segments: Bounds | Literal[False] | None = None
    as_written: bool = False
    meaning: Meaning = field(default_factory=Meaning)
    allows_losses: bool = False
    reads_side_files: bool = True
    unpacker: Unpacker | None = None

    @classmethod
    def of(
        cls, runner: Runner, limit: int | None, column_names: Any, segments: Any, audio_column: Any, meaning: Meaning
    ) -> "Reading":
        names = () if column_names is None else tuple(require_names("column_names", column_names))
        if len(set(names)) < len(names) or not all(names):
            raise OptionError(f"column_names={column_names!r} must give each column a name of its own")
        return cls(runner, limit, names, segments, audio_column is False, meaning)


class Given:
    """Paths and patterns, expanded. `files` are those named and the likeliest of each folder, and `others` the rest.

    A folder of Parquet stands for itself among the `files`.
    """

    def __init__(self, source: Any, storage: Storage) -> None:
        patterns = (
            [source] if isinstance(source, str | os.PathLike) else list(source) if isinstance(source, Sequence) else []
        )
        if not patterns or not all(isinstance(pattern, str | os.PathLike) for pattern in patterns):
            raise OptionError(
                f"source={source!r:.80} cannot be read; give a path, a pattern, a list of them, "
                "or a Spark, pandas or Arrow table. Save a Hugging Face dataset with to_parquet first"
            )
        self.storage, self.folders, self.files, self.others = storage, list[str](), list[str](), list[str]()
        self._unlisted: list[str] = []
        for url in expand(patterns, storage):
            # Asking a store about each of 60,000 shards again would take minutes.
            if is_tar_name(url) or is_audio_name(url) or not storage.is_folder(url):
                self.files.append(url)
            else:
                self.folders.append(url)
                self._add_folder(url)

    @functools.cached_property
    def first_lines(self) -> list[str]:
        """The first lines of the first file that are not blank. A tar shard has none."""
        if is_tar_name(url := self.files[0]):
            return []
        with contextlib.suppress(SourceError), open_unpacked(url, self.storage) as (file, _):
            lines = open_text(url, file).head().lstrip("\ufeff").splitlines()
            return list(itertools.islice(filter(str.strip, lines), _FIRST_ROWS))
        return []

    @functools.cached_property
    def first_records(self) -> list[dict[str, Any]]:
        """The first records of the first file, if that is JSON."""
        return self.records_of(self.files[0]) if "".join(self.first_lines[:2]).lstrip()[:1] in ("{", "[") else []

    def records_of(self, url: str) -> list[dict[str, Any]]:
        with contextlib.suppress(SourceError), open_unpacked(url, self.storage) as (file, _):
            if layout := json_text.detect(url, file):
                records = itertools.islice(layout.reader(file, layout.start), _FIRST_ROWS)
                return [record.value for record in records if not record.fault]
        return []

    def named(self, pattern: re.Pattern[str], depth: int = 0) -> list[str]:
        """List the files with such a name that were given, or lie at most `depth` folders below a folder that was."""
        found = [url for url in (*self.files, *self.others) if pattern.fullmatch(url, url.rfind("/") + 1)]
        tops = [top.rstrip("/") + "/" for top in self.folders]
        return [url for url in found if all(url.count("/", len(top)) <= depth for top in tops if url.startswith(top))]

    @functools.cached_property
    def contents(self) -> Contents | None:
        """The files of the folders that were given."""
        if not self.folders:
            return None
        return Contents(
            posixpath.commonprefix([f"{url}/" for url in self.folders]).rpartition("/")[0], self._all, self.storage
        )

    def _all(self) -> list[str]:
        """List every file, also those beside a known table, for which the folder has not been listed so far."""
        unlisted = (urls.join(url, name) for url in self._unlisted for name in self._names_in(url)[0])
        return [url for url in dict.fromkeys([*self.files, *self.others, *unlisted]) if url not in self.folders]

    def _names_in(self, url: str) -> tuple[list[str], bool]:
        """List a folder's files, without hidden ones and those of datasets. Tell also whether it has a dataset."""
        listed = [entry.name for entry in self.storage.list(url, recursive=True)]
        ours = {name.partition(f"/{folder.CONTROL}/")[0] + "/" for name in listed if f"/{folder.CONTROL}/" in name}
        return [name for name in listed if not (_is_hidden(name) or name.startswith(tuple(ours)))], bool(ours)

    def _add_folder(self, url: str) -> None:
        """Choose a known table; else Parquet, as the folder itself; else shards, audio or any tables."""
        storage = self.storage
        if table := next((each for name in _TABLES if storage.is_file(each := urls.join(url, name))), None):
            self.files.append(table)
            self._unlisted.append(url)
            return
        if storage.is_folder(urls.join(url, folder.CONTROL)) or delta.is_table(url, storage):
            self.files.append(url)
            return
        names, has_datasets = self._names_in(url)
        if not names and not has_datasets:
            raise SourceError(f"the folder {url} is empty; give one with audio, tar shards, Parquet or tables")
        if any(name.endswith(".arrow") for name in names) and any(name.endswith("state.json") for name in names):
            raise SourceError(f"{url} is from Hugging Face's save_to_disk; save that dataset with to_parquet instead")
        if tables := _known_tables(names):
            self.files += [urls.join(url, name) for name in tables]
            self._unlisted.append(url)
            return
        has_parquet = any(map(folder.is_parquet_name, names))
        is_wanted = next((kind for kind in _KINDS if not has_parquet and any(map(kind, names))), None)
        for name in names:
            (self.files if is_wanted and is_wanted(name) else self.others).append(urls.join(url, name))
        if not is_wanted:  # Parquet may have no extension, and the dataset's opener has the words for one inside.
            self.files.append(url)


def _known_tables(names: list[str]) -> list[str]:
    """Find the known table of each corpus at any depth, such as one for each split, if all audio lies in those."""
    tables: dict[str, str] = {}
    for table in _TABLES:
        for name in (name for name in names if name.endswith(f"/{table}")):
            tables.setdefault(name.removesuffix(table), name)
    folders = {urls.parent(name) for name in names if is_audio_name(name)}
    if not folders:
        return sorted(name for root, name in tables.items() if root.count("/") == 1)

    def is_covered(folder: str) -> bool:
        return any(f"{each}/" in tables for each in (folder, *PurePosixPath(folder).parents))

    return sorted(tables.values()) if all(map(is_covered, folders)) else []


def _is_hidden(name: str) -> bool:
    return any(step.startswith(".") or step in ("__MACOSX", "_temporary") for step in name.split("/"))
