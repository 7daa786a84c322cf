"""The index: what a dataset holds, so that a loader can plan without opening its files."""

from array import array
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import pyarrow as pa

from petaudio.base.units import KIB
from petaudio.dataset.histogram import Bin
from petaudio.dataset.kept import RowMask

FORMAT_VERSION = 2
GROUP_LISTS = ("group_rows", "group_bytes")
# What the Python objects of a file's entry take besides its groups, with what parsing leaves unused between them.
_PART_BYTES = 3 * KIB
_TAR_BYTES = KIB


@dataclass(frozen=True)
class Part:
    """One Parquet file. `group_bytes` are the sizes of its row groups once they are read into Arrow.

    Its rows point to so many `clips` in each of some tar files, which come to `audio_bytes`. Such a file's bytes depend
    on the tar files' names, so it has a `digest` of its rows that does not. A file that was not at its `name` when the
    dataset was opened has a `place`. In a view of a dataset, a part counts only the rows that are `kept` of the `whole`
    file. `characters` has the record of a `CharacterSet` for each of the whole file's transcript columns. The
    columns of integers and flags that are `filled` are known to have no null there.
    """

    name: str
    size_bytes: int
    group_rows: Sequence[int]
    group_bytes: Sequence[int]
    sha256: str | None = None
    partition: dict[str, Any] = field(default_factory=dict)
    kept: RowMask | None = None
    whole: "Part | None" = None
    clips: dict[str, int] = field(default_factory=dict)
    audio_bytes: int = 0
    digest: str | None = None
    characters: dict[str, str] = field(default_factory=dict)
    filled: list[str] = field(default_factory=list)
    place: str | None = field(default=None, compare=False)

    def __post_init__(self) -> None:
        for name in GROUP_LISTS:  # As lists, they would take up to five times the memory.
            if not isinstance(counts := getattr(self, name), array):
                object.__setattr__(self, name, array("q", counts))

    @property
    def rows(self) -> int:
        return sum(self.group_rows)

    @property
    def held_bytes(self) -> int:
        """The memory that this entry takes."""
        own = _PART_BYTES + 8 * len(GROUP_LISTS) * len(self.group_rows)
        return own + self.whole.held_bytes + self.whole.rows // 8 if self.whole else own

    @property
    def physical(self) -> "Part":
        return self.whole or self


@dataclass(frozen=True)
class Tar:
    """One tar file of stored audio, and how many `clips` it holds.

    The files of a conversion that put its clips in random order have one name for that `shuffle`.
    """

    name: str
    size_bytes: int
    clips: int
    sha256: str
    shuffle: str = ""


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
    """An earlier version, and the file with its index. In format 1 there is none: see `Start`."""

    version: int
    file: str


class Start(NamedTuple):
    """An earlier version in format 1: how many of the index's files and `columns` it had, and its figures."""

    version: int
    parts: int
    reject_parts: int
    columns: int
    column_bytes: dict[str, int]
    counts: dict[str, int]
    largest_row: tuple[int, int]


@dataclass(frozen=True)
class Index:
    """A dataset's files and figures; docs/format.md describes them. Plain Parquet has no `version`.

    `schema` is that of the files. `column_bytes` also counts the stored audio, as `audio_encoded`. With `single_file`,
    the rows are those of the one part, whatever else its folder holds.
    """

    schema: pa.Schema
    parts: list[Part]
    column_bytes: dict[str, int]
    audio: AudioSummary | None = None
    reject_parts: list[Part] = field(default_factory=list)
    plan: dict[str, Any] | None = None
    written_to: str | None = None
    tars: list[Tar] = field(default_factory=list)
    counts: dict[str, int] = field(default_factory=dict)
    form: dict[str, dict[str, Any]] = field(default_factory=dict)
    largest_row: tuple[int, int] = (0, 0)
    source: dict[str, Any] = field(default_factory=dict)
    required: list[str] = field(default_factory=list)
    format_version: int = FORMAT_VERSION
    version: int | None = None
    commits: list[str] = field(default_factory=list)
    earlier: list[Earlier] = field(default_factory=list)
    earlier_files: list[str] = field(default_factory=list)
    starts: list[Start] = field(default_factory=list)
    single_file: bool = False

    @property
    def rows(self) -> int:
        return sum(part.rows for part in self.parts)

    @property
    def held_bytes(self) -> int:
        """The memory that the index takes."""
        return sum(part.held_bytes for part in self.parts) + _TAR_BYTES * (len(self.tars) + len(self.earlier_files))

    @property
    def files(self) -> list[Part | Tar]:
        """The files of this version."""
        return [*self.parts, *self.reject_parts, *self.tars]

    @property
    def kept_names(self) -> set[str]:
        """The names of the files of this version and of the earlier ones."""
        return {*(file.name for file in self.files), *self.earlier_files}

    def is_same_version(self, other: "Index") -> bool:
        return (self.version, self.commits) == (other.version, other.commits)
