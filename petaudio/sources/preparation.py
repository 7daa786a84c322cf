"""What happens to a source's rows before they are stored or measured: skipping, required values, and audio."""

import bisect
import contextlib
import dataclasses
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from petaudio.audio.codecs.clip import Clip, read_clip, require_embeddable
from petaudio.audio.codecs.decode import decode, probe
from petaudio.audio.codecs.encode import encode
from petaudio.base.units import MIB
from petaudio.clips import nemo
from petaudio.clips.audio_column import is_binary, is_bytes_struct, is_member
from petaudio.clips.finders import ROUNDING_SECONDS, BadValueError, Clips, Segment, StoredClips, seconds_of
from petaudio.dataset import columns as stored
from petaudio.dataset.rejects import SKIPPED, Place
from petaudio.errors import AudioError, SourceError, StorageError
from petaudio.sources.base import CHUNK_ROWS, Chunk
from petaudio.storage import urls
from petaudio.storage.files import Storage
from petaudio.storage.waiting import MAX_REQUESTS, map_requests

_EMBEDDED_CHUNK_BYTES = 8 * MIB


class _Probed(NamedTuple):
    """A row's probed `values`, by stored column. One that failed has none, but the kind and reason of its `fault`."""

    values: dict[str, Any]
    is_part: bool = False
    fault: tuple[str, str] | None = None
    stamp: str = ""


@dataclass(frozen=True)
class Preparation:
    """The work that turns a source's rows into stored ones.

    `required` are the columns that the transform cannot do without. With `as_it_is`, no row is left out. With
    `beside_source`, a row's audio is looked for from the folder of the file that the row is in.
    """

    clips: Clips | None
    storage: Storage = dataclasses.field(default_factory=Storage)
    required: Sequence[str] = ()
    beside_source: bool = False
    embed: bool = False
    as_it_is: bool = False

    @property
    def added(self) -> list[str]:
        if not self.clips:
            return []
        if self.embed:
            return [*stored.PROBED_COLUMNS, stored.ENCODED]
        ranges = (stored.OFFSET_BYTES, stored.SIZE_BYTES) if self.clips.ranged else ()
        return [*stored.PROBED_COLUMNS, *((stored.START_FRAME,) if self.clips.segmented else ()), *ranges]

    def stored_name(self, name: str) -> str:
        """Give a column's stored name. Readers know the audio's columns by name, so a user's cannot keep such a one."""
        theirs = self.clips and not isinstance(self.clips, StoredClips) and name in stored.AUDIO_TYPES
        return f"source_{name}" if theirs else name

    def schema(self, source_schema: pa.Schema) -> pa.Schema:
        return self._stored(source_schema.empty_table(), []).schema

    def apply(self, chunk: Chunk) -> Iterator[Chunk]:
        """Yield the chunk as it is stored; in several, where embedded audio makes it large."""
        chunk = self._usable(chunk)
        if self.clips:
            yield from self._with_audio(chunk, self.clips)
        else:
            yield dataclasses.replace(chunk, table=self._stored(chunk.table, []))

    def stamps(self, chunk: Chunk) -> Iterator[str]:
        """Yield the stamps that `apply` would give, without reading any audio."""
        if self.clips:
            for probed in self._probed(self._usable(chunk), self.clips, lambda *_: _Probed({})):
                yield from (each.stamp for each in probed)

    def _usable(self, chunk: Chunk) -> Chunk:
        if nemo.SKIP in chunk.table.column_names and not self.as_it_is:
            flags = enumerate(chunk.table[nemo.SKIP].to_pylist())
            chunk = chunk.without({row: (SKIPPED, f"_skipme is {why!r}") for row, why in flags if nemo.is_skipped(why)})
        for name in self.required:
            missing = np.flatnonzero(chunk.table[name].is_null(nan_is_null=True).to_numpy()).tolist()
            fault = ("missing value", f"{name} is missing, and the transform needs it; fill it in")
            chunk = chunk.without(dict.fromkeys(missing, fault))
        return chunk

    def _with_audio(self, chunk: Chunk, clips: Clips) -> Iterator[Chunk]:
        probed: list[_Probed] = []
        first, held_bytes, rejects, rows = 0, 0, list(chunk.rejects), chunk.table.num_rows
        for found in self._probed(chunk, clips, self._probe):
            probed += found
            held_bytes += sum(len(each.values.get(stored.ENCODED, b"")) for each in found)
            stop = first + len(probed)
            if held_bytes >= _EMBEDDED_CHUNK_BYTES or stop >= rows:
                due = len(rejects)
                if stop < rows:
                    due = bisect.bisect_left(rejects, chunk.places[stop].row, key=lambda reject: reject.place.row)
                part = Chunk(chunk.table.slice(first, len(probed)), chunk.places[first:stop], rejects[:due])
                yield self._finish(part, probed)
                first, held_bytes, probed, rejects = stop, 0, [], rejects[due:]

    def _probed(self, chunk: Chunk, clips: Clips, probe: Callable[[Clip, Segment], _Probed]) -> Iterator[list[_Probed]]:
        """Probe a chunk's audio, and yield the results some rows at a time, and at least once."""
        table, step = chunk.table.select(clips.columns), MAX_REQUESTS if self.embed else CHUNK_ROWS
        remote = False

        def probe_row(item: tuple[dict[str, Any], Place]) -> _Probed:
            nonlocal remote
            row, place = item
            try:
                clip, segment = clips.find(row, urls.parent(place.source) if self.beside_source else None)
            except AudioError as error:
                remote = remote or "://" in str(error)
                kind = "malformed" if isinstance(error, BadValueError) else "missing audio"
                return _Probed({}, fault=(kind, str(error)), stamp=str(error))
            remote = remote or (clip.encoded is None and urls.is_distant(clip.url))
            stamp = f"{clip} {self.storage.stamp(clip.url)}" if clip.encoded is None else ""
            try:
                return _Probed(*probe(clip, segment)[:2], stamp=stamp)
            except AudioError as error:
                kind = "malformed" if isinstance(error, BadValueError) else "undecodable audio"
                transient = isinstance(error.__cause__, OSError | StorageError)  # Then the row is worth another try.
                return _Probed({}, fault=(kind, str(error)), stamp="unread" if transient else stamp)

        start = 0
        while start < table.num_rows or not start:
            # The first row shows whether the audio is far away, and so whether many should be fetched at once.
            rows = table.slice(start, step if start else 1).to_pylist()
            items = list(zip(rows, chunk.places[start : start + len(rows)], strict=True))
            yield map_requests(probe_row, items, remote=remote)
            start += max(1, len(rows))

    def _probe(self, clip: Clip, segment: Segment) -> _Probed:
        if clip.encoded is not None and not self.embed:
            raise SourceError(
                f"the audio of {clip} is held in its row, unlike the sampled rows'; pass embed_audio=True"
            )
        samples = None
        if self.embed and segment.offset_seconds:
            samples, rate = decode(clip, self.storage, segment.span, 0.0)
            channels, found = samples.shape[1], len(samples)
        else:
            if self.embed and segment == Segment():
                clip = Clip(clip.url, encoded=read_clip(clip, self.storage))
            rate, channels, found = probe(clip, self.storage, segment.span, 0.0 if segment.offset_seconds else 1.0)
        start, frames = segment.start(rate), segment.kept(found, rate)
        if start and not frames:
            raise BadValueError(f"offset {segment.offset_seconds} s lies past the end of {clip}; correct it")
        is_part = start > 0 or frames < found
        values = {stored.URI: clip.url, stored.SAMPLE_RATE: rate, stored.CHANNELS: channels, stored.FRAMES: frames}
        values |= {
            stored.START_FRAME: start,
            stored.OFFSET_BYTES: clip.offset_bytes,
            stored.SIZE_BYTES: clip.size_bytes or 0,
        }
        if self.embed and is_part:
            require_embeddable(f"the segment of {clip}", 2 * frames * channels)
            samples = decode(clip, self.storage, segment.span)[0] if samples is None else samples
            values[stored.ENCODED] = encode(samples[:frames], rate)
        elif self.embed:
            values[stored.ENCODED] = read_clip(clip, self.storage)
        return _Probed(values, is_part)

    def _finish(self, chunk: Chunk, probed: list[_Probed]) -> Chunk:
        chunk = chunk.without({row: each.fault for row, each in enumerate(probed) if each.fault})
        kept = [each for each in probed if not each.fault]
        counts = Counter(segments=sum(each.is_part for each in kept))
        declared = chunk.table[nemo.DURATION].to_pylist() if nemo.DURATION in chunk.table.column_names else ()
        for value, each in zip(declared, kept, strict=False):
            with contextlib.suppress(TypeError, ValueError):
                seconds, true = seconds_of(value), each.values[stored.FRAMES] / each.values[stored.SAMPLE_RATE]
                counts["wrong_durations"] += bool(seconds and seconds > 0 and abs(seconds - true) > ROUNDING_SECONDS)
        return Chunk(
            self._stored(chunk.table, kept), chunk.places, chunk.rejects, counts, [each.stamp for each in probed]
        )

    def _stored(self, table: pa.Table, probed: list[_Probed]) -> pa.Table:
        columns = {}
        for name, column in zip(table.column_names, table.columns, strict=True):
            if is_member(column.type):
                column = column.flatten()[0]
            elif self.embed and self.clips and name == self.clips.column:
                column = _without_bytes(column)
            if not (isinstance(self.clips, StoredClips) and name in stored.AUDIO_TYPES):
                columns[self.stored_name(name)] = column
        for name in self.added:
            columns[name] = pa.array([each.values[name] for each in probed], stored.AUDIO_TYPES[name])
        return pa.table(columns)


def _without_bytes(column: pa.ChunkedArray) -> Any:
    """Empty a column of the bytes that have gone to `audio_encoded`. It keeps its type, and the path if it has one."""
    if is_binary(column.type):
        return pa.nulls(len(column), column.type)
    if is_bytes_struct(column.type):
        paths = column.flatten()[column.type.get_field_index("path")].to_pylist()
        return pa.array([{"path": path} for path in paths], column.type)
    return column
