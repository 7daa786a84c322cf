"""What happens to a source's rows before they are stored or measured: skipping, required values, and audio."""

import contextlib
import dataclasses
import itertools
from collections import Counter, deque
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa

from petaudio.audio.codecs.clip import UndecodableError
from petaudio.base.units import MIB
from petaudio.clips import nemo
from petaudio.clips.audio_column import (
    is_binary,
    is_bytes_struct,
    is_member,
    is_samples,
    is_samples_struct,
    rate_column,
)
from petaudio.clips.bounds import ROUNDING_SECONDS, BadValueError
from petaudio.clips.finders import seconds_of
from petaudio.clips.provenance.edits import EditedClips
from petaudio.clips.provenance.record import NEMO_BOUNDS, Watched
from petaudio.clips.provenance.tracing import Traced
from petaudio.clips.recordings import AudioForm, Cut, Ended
from petaudio.dataset import columns as stored
from petaudio.dataset.recordings import UNKNOWN, recording_columns, recording_ids
from petaudio.dataset.rejects import MISSING_AUDIO, SKIPPED, Reject
from petaudio.errors import StorageError
from petaudio.sources.additions import Additions
from petaudio.sources.base import CHUNK_ROWS, Chunk
from petaudio.sources.other_audio import OtherAudio
from petaudio.sources.probing import Found, Prober, SourceClips
from petaudio.sources.window_columns import WindowColumns
from petaudio.storage.files import Storage

# Rows are passed on once they come to this much, which bounds memory and lets a task report its progress.
_CHUNK_BYTES = 8 * MIB
_CHUNK_SECONDS = 1800


@dataclass(frozen=True)
class Preparation:
    """The work that turns a source's rows into stored ones, with their audio in the given `form`.

    `required` are the columns that the transform cannot do without. With `as_it_is`, no row is left out. With
    `beside_source`, a row's audio is looked for from the folder of the file that the row is in. Rows have had their
    `additions` before they come here. `others` are their further audio columns. The `watched` columns go on
    record in each row's provenance.
    """

    clips: SourceClips | None
    storage: Storage = dataclasses.field(default_factory=Storage)
    required: Sequence[str] = ()
    beside_source: bool = False
    form: AudioForm = dataclasses.field(default_factory=AudioForm)
    as_it_is: bool = False
    additions: Additions = dataclasses.field(default_factory=Additions)
    others: tuple[OtherAudio, ...] = ()
    watched: Watched = dataclasses.field(default_factory=Watched)
    window_columns: WindowColumns = dataclasses.field(default_factory=WindowColumns)

    @property
    def prober(self) -> Prober:
        assert self.clips
        return Prober(self.clips, self.form, self.storage, self.beside_source, self.watched)

    @property
    def added(self) -> list[str]:
        if not self.clips:
            return []
        names = [stored.WINDOW_START] if self._has_windows else []
        names += stored.PROBED_COLUMNS
        if self.form.embed:
            return [*names, stored.ENCODED, stored.RECORDING_ID, stored.PROVENANCE]
        names += [stored.START_FRAME] if self.clips.segmented or self.form.windows else []
        names += [stored.OFFSET_BYTES, stored.SIZE_BYTES] if self.clips.ranged else []
        if self.form.identifies:
            names += [stored.CHECKSUM, stored.HEAD_CHECKSUM, stored.RECORDING_ID, stored.PROVENANCE]
        return names

    def stored_name(self, name: str) -> str:
        """Give a column's stored name. Readers know the audio's columns by name, so a user's cannot keep such a one."""
        is_theirs = self.clips is not None and self._is_ours(name) and not self._is_left_over(name)
        return f"source_{name}" if is_theirs else name

    def schema(self, source_schema: pa.Schema) -> pa.Schema:
        table = self._with_added(self._own_columns(empty := source_schema.empty_table()), [])
        for other in self.others:
            table = other.joined(
                table, other.preparation.schema(other.alone(Chunk(empty, [])).table.schema).empty_table()
            )
        return table.schema

    def apply(self, chunk: Chunk) -> Iterator[Chunk]:
        """Yield the chunk as it is stored; in several, where it has much audio."""
        chunk = self.usable(chunk)
        if not self.clips:
            yield dataclasses.replace(chunk, table=self._own_columns(chunk.table))
            return
        prepared = self._probed(chunk)
        for other in self.others:
            prepared = other.apply(chunk, prepared)
        stamps = list(self._other_stamps(chunk))
        for each in prepared:
            yield dataclasses.replace(each, stamps=[*stamps, *each.stamps]) if stamps else each
            stamps = []

    def _probed(self, chunk: Chunk) -> Iterator[Chunk]:
        prepared, prober = _Prepared(self, chunk), self.prober
        for found in prober.find(chunk):
            for outcome in prober.probe(found):
                prepared.add(outcome, found[outcome.row - found[0].row])
                if prepared.is_full:
                    yield prepared.take(chunk.places[outcome.row].row)
        yield prepared.take()

    def stamps(self, chunk: Chunk) -> Iterator[str]:
        """Yield the stamps that `apply` would give, without reading any audio."""
        yield from self._other_stamps(chunk := self.usable(chunk))
        for found in self.prober.find(chunk) if self.clips else ():
            yield from (each.stamp for each in found)

    def _other_stamps(self, chunk: Chunk) -> Iterator[str]:
        return (stamp for other in self.others for stamp in other.preparation.stamps(other.alone(chunk)))

    def usable(self, chunk: Chunk) -> Chunk:
        """Reject the rows that are to be skipped, or that lack a required value."""
        if nemo.SKIP in chunk.table.column_names and not self.as_it_is:
            flags = enumerate(chunk.table[nemo.SKIP].to_pylist())
            chunk = chunk.without({row: (SKIPPED, f"_skipme is {why!r}") for row, why in flags if nemo.is_skipped(why)})
        for name in self.required:
            missing = np.flatnonzero(chunk.table[name].is_null(nan_is_null=True).to_numpy()).tolist()
            fault = ("missing value", f"{name} is missing, and the transform needs it; fill it in")
            chunk = chunk.without(dict.fromkeys(missing, fault))
        return chunk

    @property
    def _has_windows(self) -> bool:
        was_cut = isinstance(self.clips, EditedClips) and stored.WINDOW_START in self.clips.names
        return was_cut or self.form.windows is not None

    def _is_ours(self, name: str) -> bool:
        return name in stored.AUDIO_TYPES or (name == stored.WINDOW_START and self._has_windows)

    def _is_left_over(self, name: str) -> bool:
        """Whether an earlier conversion wrote a column, which this one writes anew."""
        if isinstance(self.clips, EditedClips):
            return self._is_ours(name) and name in self.clips.names
        return name in stored.AUDIO_TYPES and stored.is_bookkeeping(name)

    def _dropped(self, schema: pa.Schema) -> set[str]:
        """Name the columns of a source that are not stored."""
        if not self.clips:
            # The tar files are another dataset's, so without the audio, nothing may say where that is.
            prefixes = [] if self.as_it_is else stored.pointer_prefixes(schema.names)
            return {prefix + name for prefix in prefixes for name in stored.AUDIO_TYPES} - {stored.RECORDING_ID}
        dropped = set(filter(self._is_left_over, schema.names))
        dropped |= {other.prefix + name for other in self.others for name in stored.AUDIO_TYPES}
        audio_columns = [self.clips.column, *(other.column for other in self.others)]
        return dropped | {rate_column(name) for name in audio_columns if is_samples(schema.field(name).type)}

    def _own_columns(self, table: pa.Table) -> pa.Table:
        columns, dropped = {}, self._dropped(table.schema)
        for name, column in zip(table.column_names, table.columns, strict=True):
            if is_member(column.type):
                column = column.flatten()[0]
            elif name == stored.ROW_ID:  # pandas makes floats of it, since most rows have none.
                column = column.cast(pa.int64())
            elif self.form.embed and self.clips and name == self.clips.column:
                column = _without_bytes(column)
            if name not in dropped:
                columns[self.stored_name(name)] = column
        return pa.table(columns)

    def _with_added(self, own: pa.Table, cuts: list[Cut], is_cut: Sequence[bool] = ()) -> pa.Table:
        rows = pa.array([cut.row for cut in cuts], pa.int64())
        own = self.window_columns.apply(own.take(rows), is_cut)
        columns = dict(zip(own.column_names, own.columns, strict=True))
        for name in self.added:
            values = [cut.values[name] for cut in cuts]
            kind = stored.AUDIO_TYPES.get(name, pa.float64())
            columns[name] = _binary_column(values) if name == stored.ENCODED else pa.array(values, kind)
        return pa.table(columns)

    def _recording_ids(self, table: pa.Table) -> np.ndarray:
        """Give the ids that rows have already, which are UNKNOWN for rows that have none."""
        if isinstance(self.clips, EditedClips):
            column = self.clips.column
            named_by = column if table[column].type == pa.string() else None
            return recording_ids(table.select(recording_columns(table.column_names, named_by)), column)
        if stored.RECORDING_ID in table.column_names:
            return recording_ids(table.select([stored.RECORDING_ID]), None)
        return np.full(table.num_rows, UNKNOWN)


class _Prepared:
    """The outcomes of a chunk's rows, gathered until they are taken as a chunk of stored rows."""

    def __init__(self, preparation: Preparation, chunk: Chunk) -> None:
        self._preparation, self._chunk = preparation, chunk
        self._own = preparation._own_columns(chunk.table)
        self._recording_ids = preparation._recording_ids(chunk.table)
        self._rejects = deque(chunk.rejects)
        self._last_cut = -1
        table = chunk.table
        self._durations = table[nemo.DURATION].to_pylist() if nemo.DURATION in table.column_names else None
        self._starts = table[stored.WINDOW_START].to_pylist() if stored.WINDOW_START in table.column_names else None
        self._begin()

    def _begin(self) -> None:
        self._cuts, self._stamps, self._counts = list[Cut](), list[str](), Counter[str]()
        self._is_cut: list[bool] = []
        self._faults: dict[int, tuple[str, str]] = {}
        self._held_bytes, self._decoded_seconds, self._stored_rows = 0, 0.0, 0

    @property
    def is_full(self) -> bool:
        return (
            self._held_bytes >= _CHUNK_BYTES or self._decoded_seconds >= _CHUNK_SECONDS or len(self._cuts) > CHUNK_ROWS
        )

    def add(self, outcome: Cut | Ended, found: Found) -> None:
        if isinstance(outcome, Ended) and outcome.error:
            error = outcome.error
            is_found = found.audio is not None
            kind = "undecodable audio" if is_found or isinstance(error.__cause__, UndecodableError) else MISSING_AUDIO
            self._faults[outcome.row] = "malformed" if isinstance(error, BadValueError) else kind, str(error)
            transient = is_found and isinstance(error.__cause__, OSError | StorageError)
            self._stamps.append("unread" if transient else found.stamp)  # Such a row is worth another try.
            return
        assert found.audio
        if isinstance(outcome, Cut):
            self._add_cut(outcome, found.audio)
        else:
            self._stamps.append(found.stamp)
            self._add_end(outcome, found.audio)

    def take(self, before_row: float = np.inf) -> Chunk:
        """Take what has gathered, with the source's own rejects that lie before a row of its file."""
        chunk, counts, rejects = self._chunk, self._counts, list[Reject]()
        while self._rejects and self._rejects[0].place.row < before_row:
            rejects.append(self._rejects.popleft())
        counts["embedded_bytes"] = self._held_bytes
        taken = Chunk(
            self._preparation._with_added(self._own, self._cuts, self._is_cut),
            [chunk.places[cut.row] for cut in self._cuts],
            sorted([*rejects, *chunk.rejected(self._faults)], key=lambda reject: reject.place.row),
            counts,
            self._stamps,
            self._stored_rows,
            self._decoded_seconds,
        )
        self._begin()
        return taken

    def _add_cut(self, cut: Cut, audio: Traced) -> None:
        values = audio.stored_values(cut, self._starts[cut.row] if self._starts else None)
        if audio.same_recording and self._recording_ids[cut.row] != UNKNOWN:
            values[stored.RECORDING_ID] = int(self._recording_ids[cut.row])
        self._cuts.append(cut._replace(values=values))
        self._is_cut.append(audio.form.windows is not None)
        self._held_bytes += len(values.get(stored.ENCODED, b""))
        self._last_cut = cut.row
        if cut.clipped_samples:
            self._counts.update(clipped_rows=1, clipped_samples=cut.clipped_samples)

    def _add_end(self, end: Ended, audio: Traced) -> None:
        self._decoded_seconds += end.seconds * end.decoded
        if self._last_cut != end.row:
            self._faults[end.row] = SKIPPED, f"its {end.seconds:.2f} s give no window of at least windows.min_seconds"
            return
        self._stored_rows += 1
        self._counts["source_bytes"] += end.source_bytes
        if self._preparation.form.windows:
            self._counts["windowed"] += 1
        else:
            self._counts["segments"] += end.is_part
        if self._durations and not audio.provenance.window and audio.provenance.bounds in (None, NEMO_BOUNDS):
            with contextlib.suppress(TypeError, ValueError):
                seconds = seconds_of(self._durations[end.row]) or 0
                self._counts["wrong_durations"] += seconds > 0 and abs(seconds - end.seconds) > ROUNDING_SECONDS


def _binary_column(clips: list[bytes]) -> pa.ChunkedArray:
    """Make a column of clips. A large one is lent to Arrow, and not copied."""
    arrays = []
    for is_large, some in itertools.groupby(clips, lambda clip: len(clip) >= _CHUNK_BYTES):
        if not is_large:
            arrays.append(pa.array(list(some), pa.binary()))
            continue
        for clip in some:
            offsets = pa.py_buffer(np.array([0, len(clip)], np.int32))
            arrays.append(pa.Array.from_buffers(pa.binary(), 1, [None, offsets, pa.py_buffer(clip)]))
    return pa.chunked_array(arrays, pa.binary())


def _without_bytes(column: pa.ChunkedArray) -> Any:
    """Empty a column of the bytes that have gone to `audio_encoded`. A struct keeps its type and its path."""
    if is_binary(column.type) or is_samples(column.type):
        return pa.nulls(len(column), pa.binary())
    if is_bytes_struct(column.type) or is_samples_struct(column.type):
        kept = {member.name: part for member, part in zip(column.type, column.flatten(), strict=True)}
        return pa.array(pa.table(kept).drop_columns(list(kept.keys() & {"bytes", "array"})).to_pylist(), column.type)
    return column
