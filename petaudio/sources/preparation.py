"""What happens to a source's rows before they are stored or measured: skipping, required values, and audio."""

import contextlib
import dataclasses
from collections import Counter, deque
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa

from petaudio.audio.codecs.decoder import UndecodableError
from petaudio.base.units import MIB
from petaudio.clips import nemo
from petaudio.clips.audio_column import is_binary, is_bytes_struct, is_member, is_samples_struct
from petaudio.clips.bounds import ROUNDING_SECONDS, BadValueError
from petaudio.clips.finders import Clips, StoredClips, seconds_of
from petaudio.clips.recordings import AudioForm, Cut, Ended
from petaudio.dataset import columns as stored
from petaudio.dataset.rejects import MISSING_AUDIO, SKIPPED, Reject
from petaudio.errors import StorageError
from petaudio.sources.additions import Additions
from petaudio.sources.base import CHUNK_ROWS, Chunk
from petaudio.sources.other_audio import OtherAudio
from petaudio.sources.probing import Found, Prober
from petaudio.storage.files import Storage

# Rows are passed on once they come to this much, which bounds memory and lets a task report its progress.
_CHUNK_BYTES = 8 * MIB
_CHUNK_SECONDS = 1800


@dataclass(frozen=True)
class Preparation:
    """The work that turns a source's rows into stored ones, with their audio in the given `form`.

    `required` are the columns that the transform cannot do without. With `as_it_is`, no row is left out. With
    `beside_source`, a row's audio is looked for from the folder of the file that the row is in. Rows have had their
    `additions` before they come here. `others` are their further audio columns.
    """

    clips: Clips | None
    storage: Storage = dataclasses.field(default_factory=Storage)
    required: Sequence[str] = ()
    beside_source: bool = False
    form: AudioForm = dataclasses.field(default_factory=AudioForm)
    as_it_is: bool = False
    additions: Additions = dataclasses.field(default_factory=Additions)
    others: tuple[OtherAudio, ...] = ()

    @property
    def prober(self) -> Prober:
        assert self.clips
        return Prober(self.clips, self.form, self.storage, self.beside_source)

    @property
    def added(self) -> list[str]:
        if not self.clips:
            return []
        names = [*([stored.WINDOW_START] if self.form.windows else []), *stored.PROBED_COLUMNS]
        if self.form.embed:
            return [*names, stored.ENCODED, stored.RECORDING_ID]
        names += [stored.START_FRAME] if self.clips.segmented or self.form.windows else []
        names += [stored.OFFSET_BYTES, stored.SIZE_BYTES] if self.clips.ranged else []
        return [*names, stored.CHECKSUM, stored.HEAD_CHECKSUM, stored.RECORDING_ID]

    def stored_name(self, name: str) -> str:
        """Give a column's stored name. Readers know the audio's columns by name, so a user's cannot keep such a one."""
        theirs = self.clips and not isinstance(self.clips, StoredClips) and self._is_ours(name)
        return f"source_{name}" if theirs else name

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

    def _is_ours(self, name: str) -> bool:
        return name in stored.AUDIO_TYPES or (name == stored.WINDOW_START and self.form.windows is not None)

    def _own_columns(self, table: pa.Table) -> pa.Table:
        columns, theirs = {}, {other.prefix + name for other in self.others for name in stored.AUDIO_TYPES}
        for name, column in zip(table.column_names, table.columns, strict=True):
            if is_member(column.type):
                column = column.flatten()[0]
            elif self.form.embed and self.clips and name == self.clips.column:
                column = _without_bytes(column)
            if name not in theirs and not (isinstance(self.clips, StoredClips) and self._is_ours(name)):
                columns[self.stored_name(name)] = column
        return pa.table(columns)

    def _with_added(self, own: pa.Table, cuts: list[Cut]) -> pa.Table:
        rows = pa.array([cut.row for cut in cuts], pa.int64())
        columns = {name: own[name].take(rows) for name in own.column_names}
        for name in self.added:
            columns[name] = pa.array([cut.values[name] for cut in cuts], stored.AUDIO_TYPES.get(name, pa.float64()))
        return pa.table(columns)


class _Prepared:
    """The outcomes of a chunk's rows, gathered until they are taken as a chunk of stored rows."""

    def __init__(self, preparation: Preparation, chunk: Chunk) -> None:
        self._preparation, self._chunk, self._own = preparation, chunk, preparation._own_columns(chunk.table)
        self._rejects, names, self._last_cut = deque(chunk.rejects), chunk.table.column_names, -1
        windowed = stored.WINDOW_START in names and isinstance(preparation.clips, StoredClips)
        declared = nemo.DURATION in names and not windowed and not getattr(preparation.clips, "bounds", None)
        self._durations = chunk.table[nemo.DURATION].to_pylist() if declared else None
        self._starts = chunk.table[stored.WINDOW_START].to_pylist() if windowed else None
        self._begin()

    def _begin(self) -> None:
        self._cuts, self._stamps, self._counts = list[Cut](), list[str](), Counter[str]()
        self._faults: dict[int, tuple[str, str]] = {}
        self._held_bytes, self._decoded_seconds, self._stored_rows = 0, 0.0, 0

    @property
    def is_full(self) -> bool:
        return (
            self._held_bytes >= _CHUNK_BYTES or self._decoded_seconds >= _CHUNK_SECONDS or len(self._cuts) > CHUNK_ROWS
        )

    def add(self, outcome: Cut | Ended, found: Found) -> None:
        if isinstance(outcome, Cut):
            self._add_cut(outcome, found)
        elif error := outcome.error:
            kind = "undecodable audio" if found.clip or isinstance(error.__cause__, UndecodableError) else MISSING_AUDIO
            self._faults[outcome.row] = "malformed" if isinstance(error, BadValueError) else kind, str(error)
            transient = found.clip and isinstance(error.__cause__, OSError | StorageError)
            self._stamps.append("unread" if transient else found.stamp)  # Such a row is worth another try.
        else:
            self._stamps.append(found.stamp)
            self._add_end(outcome)

    def take(self, before_row: float = np.inf) -> Chunk:
        """Take what has gathered, with the source's own rejects that lie before a row of its file."""
        chunk, counts, rejects = self._chunk, self._counts, list[Reject]()
        while self._rejects and self._rejects[0].place.row < before_row:
            rejects.append(self._rejects.popleft())
        counts["embedded_bytes"] = self._held_bytes
        taken = Chunk(
            self._preparation._with_added(self._own, self._cuts),
            [chunk.places[cut.row] for cut in self._cuts],
            sorted([*rejects, *chunk.rejected(self._faults)], key=lambda reject: reject.place.row),
            counts,
            self._stamps,
            self._stored_rows,
            self._decoded_seconds,
        )
        self._begin()
        return taken

    def _add_cut(self, cut: Cut, found: Found) -> None:
        if self._starts and found.clip and found.clip.encoded is not None:  # It is a window of an embedded window.
            cut.values[stored.WINDOW_START] += self._starts[cut.row] or 0.0
        if isinstance(self._preparation.clips, StoredClips):
            self._keep_origin(cut)
        self._cuts.append(cut)
        self._held_bytes, self._last_cut = self._held_bytes + len(cut.values.get(stored.ENCODED, b"")), cut.row
        if cut.clipped_samples:
            self._counts.update(clipped_rows=1, clipped_samples=cut.clipped_samples)

    def _keep_origin(self, cut: Cut) -> None:
        for name in (stored.RECORDING_ID, *[stored.URI] * (stored.TAR in self._chunk.table.column_names)):
            if name in self._chunk.table.column_names and (value := self._chunk.table[name][cut.row].as_py()):
                cut.values[name] = value if name == stored.URI else int(value)

    def _add_end(self, end: Ended) -> None:
        self._decoded_seconds += end.seconds * end.decoded
        if self._last_cut != end.row:
            self._faults[end.row] = SKIPPED, f"its {end.seconds:.2f} s give no window of at least windows.min_seconds"
            return
        self._stored_rows += 1
        self._counts["source_bytes"] += end.source_bytes
        self._counts["windowed" if self._preparation.form.windows else "segments"] += bool(
            self._preparation.form.windows or end.is_part
        )
        if self._durations:
            with contextlib.suppress(TypeError, ValueError):
                seconds = seconds_of(self._durations[end.row]) or 0
                self._counts["wrong_durations"] += seconds > 0 and abs(seconds - end.seconds) > ROUNDING_SECONDS


def _without_bytes(column: pa.ChunkedArray) -> Any:
    """Empty a column of the bytes that have gone to `audio_encoded`. It keeps its type, and the path if it has one."""
    if is_binary(column.type):
        return pa.nulls(len(column), column.type)
    if is_bytes_struct(column.type) or is_samples_struct(column.type):
        kept = {member.name: part for member, part in zip(column.type, column.flatten(), strict=True)}
        return pa.array(pa.table(kept).drop_columns(list(kept.keys() & {"bytes", "array"})).to_pylist(), column.type)
    return column
