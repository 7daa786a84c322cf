"""One dataset as a loader reads it: its groups, its columns, and the stored clips that come with its rows."""

import functools
import itertools
from collections.abc import Iterable, Mapping
from dataclasses import dataclass

import numpy as np

from petaudio.dataset.columns import CHECKSUM, ENCODED, FRAMES, LENGTH_SCHEMA, POINTER_COLUMNS, TAR, pointer_prefixes
from petaudio.dataset.index import Part
from petaudio.dataset.stored import Stored
from petaudio.loading.sampling.audio_runs import UNSHUFFLED
from petaudio.loading.sampling.order import Groups
from petaudio.storage import urls
from petaudio.transforms.plan import Plan

# The requests for a view's clips take in others, up to this many times their bytes. The order of rows depends on it.
_MOST_FETCHED = 1.75


@dataclass(frozen=True)
class LoaderInput:
    """One dataset with its transform, which waits on the network for audio files if it has `remote_audio`.

    Workers read stored clips in place. The reader adds a clip's bytes to its row only where the spec names
    `audio_encoded`, or where the clip is distant and at least half of it is decoded.
    """

    stored: Stored
    transform: Plan
    remote_audio: bool = False

    @functools.cached_property
    def groups(self) -> Groups:
        index = self.stored.index
        rows = _joined(part.group_rows for part in index.parts)
        sizes = _joined(part.group_bytes for part in index.parts)
        if not any(part.clips for part in index.parts):
            return Groups.of(rows, sizes)
        numbers = {"": UNSHUFFLED}
        deliveries = {urls.name(tar.name): numbers.setdefault(tar.shuffle, len(numbers)) for tar in index.tars}
        return Groups.of(
            rows,
            sizes,
            np.concatenate([_audio_sizes(part) for part in index.parts]),
            _joined(_deliveries(part.physical, deliveries) for part in index.parts),
        )

    @functools.cached_property
    def has_distant_clips(self) -> bool:
        parts = enumerate(self.stored.index.parts)
        return any(part.clips and urls.is_distant(self.stored.part_url(number)) for number, part in parts)

    @functools.cached_property
    def clip_prefixes(self) -> list[str]:
        """The prefix of each audio column whose clips the reader may add to the rows."""
        causes = (ENCODED, TAR) if self.has_distant_clips else (ENCODED,)
        prefixes = pointer_prefixes(self.stored.index.schema.names)
        return [prefix for prefix in prefixes if any(prefix + name in self.transform.columns for name in causes)]

    @functools.cached_property
    def file_columns(self) -> list[str]:
        """The columns to read from Parquet."""
        for_clips = [prefix + name for prefix in self.clip_prefixes for name in (*POINTER_COLUMNS, CHECKSUM)]
        names = dict.fromkeys([*self.transform.columns, *for_clips])
        return [name for name in names if name in self.stored.index.schema.names]

    @functools.cached_property
    def table_columns(self) -> list[str]:
        """The columns to give the transform."""
        return list(dict.fromkeys([*self.transform.columns, *(prefix + ENCODED for prefix in self.clip_prefixes)]))

    @functools.cached_property
    def length_columns(self) -> list[str]:
        """The columns that `needs_whole_clips` goes by."""
        names = [prefix + name for prefix in self.clip_prefixes for name in LENGTH_SCHEMA.names]
        return [name for name in names if name in self.transform.columns]

    def needs_whole_clips(self, prefix: str, lengths: Mapping[str, np.ndarray]) -> np.ndarray | bool:
        """Find, for rows with these rates, channels and frames, whether the reader adds their clips of one column."""
        if prefix + ENCODED in self.transform.columns:
            return True
        frames = self.transform.frames_read(prefix + TAR, lengths)
        return False if frames is None else np.asarray(2 * frames >= lengths[prefix + FRAMES])


def _joined(lists: Iterable[Iterable[int]]) -> np.ndarray:
    return np.fromiter(itertools.chain.from_iterable(lists), np.int64)


def _audio_sizes(part: Part) -> np.ndarray:
    """Estimate the bytes to fetch for each group's clips."""
    whole = part.physical
    rows = np.minimum(whole.group_rows, _MOST_FETCHED * np.array(part.group_rows))
    return np.asarray(np.ceil(rows * whole.audio_bytes / max(1, whole.rows)), np.int64)


def _deliveries(part: Part, by_tar: Mapping[str, int]) -> list[int]:
    """Find the delivery of each group's middle row. A part lists its tar files in the order of its rows."""
    if not part.clips:
        return [UNSHUFFLED] * len(part.group_rows)
    numbers = [by_tar.get(urls.name(name), UNSHUFFLED) for name in part.clips]
    tar_ends = np.cumsum(list(part.clips.values()))
    middles = np.cumsum(part.group_rows) - np.array(part.group_rows) / 2
    places = tar_ends.searchsorted(middles * tar_ends[-1] / max(1, part.rows))
    return [numbers[place] for place in places.tolist()]
