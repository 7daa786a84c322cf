"""What happens to a source's rows before they are stored or measured: skipping, required values, and audio."""

import bisect
import dataclasses
import functools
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
from petaudio.clips.channels import ChannelColumn
from petaudio.clips.finders import seconds_of
from petaudio.clips.provenance.edits import EditedClips
from petaudio.clips.provenance.record import NEMO_BOUNDS, Watched
from petaudio.clips.provenance.tracing import Traced
from petaudio.clips.recordings import AudioForm, Ended
from petaudio.clips.windows import ListedWindows
from petaudio.dataset import columns as stored
from petaudio.dataset.columns import RECORDING_ID, WINDOW_START, as_first, audio_prefix
from petaudio.dataset.recordings import UNKNOWN, recording_columns, recording_ids
from petaudio.dataset.rejects import MISSING_AUDIO, SKIPPED, Reject
from petaudio.dataset.stored_audio import clip_column
from petaudio.errors import AudioError, StorageError
from petaudio.sources.additions import Additions
from petaudio.sources.base import CHUNK_ROWS, Chunk
from petaudio.sources.probing import Found, Prober, SourceClips
from petaudio.sources.side_by_side import ColumnCut, ColumnEnd, Outcomes, RowCut, RowEnd, following, side_by_side
from petaudio.sources.timed_columns import is_timed, overlapping
from petaudio.sources.whole_wavs import WholeWavs, probe_whole_wavs
from petaudio.sources.window_columns import WindowColumns
from petaudio.storage.files import Storage

# Rows are passed on once they come to this much, which bounds memory and lets a task report its progress.
_CHUNK_BYTES = 8 * MIB
_CHUNK_SECONDS = 1800
# Finding pauses may run a model, so such pieces are passed on sooner, and a sample of them is no longer than this.
SPEECH_SECONDS = 600


@dataclass(frozen=True)
class Preparation:
    """The work that turns a source's rows into stored ones, with their audio in the given `form`.

    `required` are the columns that the transform cannot do without. With `as_it_is`, no row is left out. With
    `beside_source`, a row's audio is looked for from the folder of the file that the row is in. Rows have had their
    `additions` before they come here. `others` are their further audio columns. The `watched` columns go on
    record in each row's provenance. Of a `timed` column, a window keeps the entries that overlap it. The column of
    `channels` says which one of its recording a row is. Whether probing is `compiled` changes only its speed.
    """

    clips: SourceClips | None
    storage: Storage = dataclasses.field(default_factory=Storage)
    required: Sequence[str] = ()
    beside_source: bool = False
    form: AudioForm = dataclasses.field(default_factory=AudioForm)
    as_it_is: bool = False
    additions: Additions = dataclasses.field(default_factory=Additions)
    others: tuple["OtherAudio", ...] = ()
    watched: Watched = dataclasses.field(default_factory=Watched)
    window_columns: WindowColumns = dataclasses.field(default_factory=WindowColumns)
    timed: tuple[str, ...] = ()
    channels: ChannelColumn | None = None
    compiled: bool = dataclasses.field(default=False, repr=False)

    @property
    def prober(self) -> Prober:
        assert self.clips
        return Prober(self.clips, self.form, self.storage, self.beside_source, self.watched, self.channels)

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
        return self._with_added(self._own_columns(source_schema.empty_table()), _StoredRows(self)).schema

    def apply(self, chunk: Chunk) -> Iterator[Chunk]:
        """Yield the chunk as it is stored; in several, where it has much audio."""
        chunk = self.usable(chunk)
        if not self.clips:
            yield dataclasses.replace(chunk, table=self._own_columns(chunk.table))
            return
        wavs = WholeWavs() if self.others else probe_whole_wavs(self.prober, chunk, compiled=self.compiled)
        prepared = _Prepared(self, chunk, wavs)
        for outcome in self._row_outcomes(self.clips.column, chunk.only(prepared.left)):
            row = prepared.add(outcome)
            if prepared.is_full:
                yield prepared.take(chunk.places[row].row)
        prepared.add_wavs(chunk.table.num_rows)
        yield prepared.take()

    def _row_outcomes(self, column: str, chunk: Chunk) -> Iterator[RowCut | RowEnd]:
        """Yield each row's cuts in all audio columns, of which `column` is the first, and then its end."""
        rows = chunk.table.num_rows
        if self.others and self.form.cuts_at_pauses:
            followers = {each.column: functools.partial(each.following, each.alone(chunk)) for each in self.others}
            return following(column, self._outcomes(chunk), followers, rows, self.storage)
        columns = {column: self._outcomes(chunk)}
        for other in self.others:
            columns[other.column] = other.preparation._outcomes(other.alone(chunk))
        return side_by_side(columns, rows, self.storage, has_windows=self.form.windows is not None)

    def _outcomes(self, chunk: Chunk) -> Outcomes:
        """Yield each row's cuts of the first audio column, with all of their stored values, and then its end."""
        table = chunk.table
        known_ids = self._recording_ids(table)
        starts = table[stored.WINDOW_START].to_pylist() if stored.WINDOW_START in table.column_names else None
        prober = self.prober
        for some in prober.find(chunk):
            for outcome in prober.probe(some):
                found = some[outcome.row - some[0].row]
                if isinstance(outcome, Ended):
                    yield ColumnEnd(outcome, found)
                    continue
                assert found.audio
                values = found.audio.stored_values(outcome, starts[outcome.row] if starts else None)
                if found.audio.same_recording and known_ids[outcome.row] != UNKNOWN:
                    values[stored.RECORDING_ID] = int(known_ids[outcome.row])
                yield ColumnCut(outcome._replace(values=values), found.audio)

    def stamps(self, chunk: Chunk) -> Iterator[str]:
        """Yield the stamps that `apply` would give, without reading any audio."""
        if not self.clips:
            return
        chunk = self.usable(chunk)
        own = (found.stamp for some in self.prober.find(chunk) for found in some)
        others = [other.preparation.stamps(other.alone(chunk)) for other in self.others]
        for stamps in zip(own, *others, strict=True):
            yield from stamps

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
    def cuts_first_windows(self) -> bool:
        """Whether windows are cut from rows that were none."""
        return self.form.windows is not None and not self._was_cut

    @property
    def _was_cut(self) -> bool:
        return isinstance(self.clips, EditedClips) and stored.WINDOW_START in self.clips.names

    @property
    def _has_windows(self) -> bool:
        return self._was_cut or self.form.windows is not None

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
        return dropped | {rate_column(name) for name in self._audio_columns if is_samples(schema.field(name).type)}

    @property
    def _audio_columns(self) -> list[str]:
        return [self.clips.column, *(other.column for other in self.others)] if self.clips else []

    def _own_columns(self, table: pa.Table) -> pa.Table:
        columns = {}
        dropped = self._dropped(table.schema)
        if not self.as_it_is:
            dropped.add(stored.ROW_KEY)
        for name, column in zip(table.column_names, table.columns, strict=True):
            if is_member(column.type):
                column = column.flatten()[0]
            elif name == stored.ROW_ID:  # pandas makes floats of it, since most rows have none.
                column = column.cast(pa.int64())
            elif self.form.embed and name in self._audio_columns:
                column = _without_bytes(column)
            if name not in dropped:
                columns[self.stored_name(name)] = column
        return pa.table(columns)

    def _with_added(self, own: pa.Table, rows: "_StoredRows") -> pa.Table:
        own = self.window_columns.apply(self._taken(own, rows), rows.is_cut)
        columns = dict(zip(own.column_names, own.columns, strict=True))
        for prefix, added in rows.added.items():
            for name, values in added.items():
                columns[prefix + name] = _stored_column(name, values)
        return pa.table(columns)

    def _taken(self, own: pa.Table, stored_rows: "_StoredRows") -> pa.Table:
        """Give each row to store its source row's values."""
        rows = np.array(stored_rows.source_rows, np.int64)
        if not (self.timed and self.form.windows):
            return own.take(rows)
        added = stored_rows.added[""]
        starts = np.array(added[stored.WINDOW_START])
        seconds = np.array(added[stored.FRAMES]) / np.array(added[stored.SAMPLE_RATE])
        columns = {}
        for name, column in zip(own.column_names, own.columns, strict=True):
            if name in self.timed and is_timed(column.type):
                columns[name] = overlapping(column, rows, starts, seconds)
            else:
                columns[name] = column.take(rows)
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


class _StoredRows:
    """Rows to store: the source row of each, whether it `is_cut` into a window, and what is `added`.

    That is the values of each column, under the prefix of its audio column.
    """

    def __init__(self, preparation: Preparation) -> None:
        self.source_rows: list[int] = []
        self.is_cut: list[bool] = []
        names = {"": preparation.added} | {other.prefix: other.added for other in preparation.others}
        self.added = {prefix: {name: list[Any]() for name in own} for prefix, own in names.items()}

    def append(self, source_row: int, row_cut: RowCut) -> None:
        self.source_rows.append(source_row)
        self.is_cut.append(row_cut.columns[0].audio.form.windows is not None)
        for added, (cut, _) in zip(self.added.values(), row_cut.columns, strict=True):
            for name, values in added.items():
                values.append(cut.values[name])

    def extend(self, wavs: WholeWavs, some: slice) -> None:
        source_rows = wavs.rows[some]
        self.source_rows += source_rows
        self.is_cut += [False] * len(source_rows)
        for name, values in self.added[""].items():
            values += wavs.values[name][some]


class _Prepared:
    """The outcomes of a chunk's rows, gathered in order until they are taken as a chunk of stored rows.

    The `wavs` among them have been probed already. The other rows are `left`, and their outcomes count only those.
    """

    def __init__(self, preparation: Preparation, chunk: Chunk, wavs: WholeWavs) -> None:
        self._preparation, self._chunk = preparation, chunk
        self._wavs = wavs
        self._added_wavs = 0
        self.left = sorted(set(range(chunk.table.num_rows)).difference(wavs.rows))
        self._own = preparation._own_columns(chunk.table)
        self._rejects = deque(chunk.rejects)
        self._cuts_of_row = 0
        table = chunk.table
        self._durations = table[nemo.DURATION].to_pylist() if nemo.DURATION in table.column_names else None
        self._begin()

    def _begin(self) -> None:
        self._rows = _StoredRows(self._preparation)
        self._stamps: list[str] = []
        self._counts: Counter[str] = Counter()
        self._faults: dict[int, tuple[str, str]] = {}
        self._held_bytes = 0
        self._decoded_seconds = 0.0
        self._speech_seconds = 0.0
        self._stored_rows = 0

    @property
    def is_full(self) -> bool:
        is_long = self._decoded_seconds >= _CHUNK_SECONDS or self._speech_seconds >= SPEECH_SECONDS
        return is_long or self._held_bytes >= _CHUNK_BYTES or len(self._rows.source_rows) > CHUNK_ROWS

    def add(self, outcome: RowCut | RowEnd) -> int:
        """Add an outcome, and give the number of the source row that it is of."""
        if isinstance(outcome, RowCut):
            row = self.left[outcome.columns[0].cut.row]
            self.add_wavs(row)
            self._add_cut(row, outcome)
        else:
            row = self.left[outcome.columns[0].end.row]
            self.add_wavs(row)
            self._add_end(row, outcome)
            self._cuts_of_row = 0
        return row

    def add_wavs(self, before_row: int) -> None:
        """Add the whole WAV files that come before a row, and have not been added yet."""
        wavs = self._wavs
        some = slice(self._added_wavs, bisect.bisect(wavs.rows, before_row))
        if some.start == some.stop:
            return
        self._added_wavs = some.stop
        self._rows.extend(wavs, some)
        self._stamps += wavs.stamps[some]
        self._stored_rows += some.stop - some.start
        frames, rates = wavs.values[stored.FRAMES], wavs.values[stored.SAMPLE_RATE]
        for at in range(some.start, some.stop):
            self._check_duration(wavs.rows[at], frames[at] / rates[at])

    def take(self, before_row: float = np.inf) -> Chunk:
        """Take what has gathered, with the source's own rejects that lie before a row of its file."""
        chunk = self._chunk
        rejects: list[Reject] = []
        while self._rejects and self._rejects[0].place.row < before_row:
            rejects.append(self._rejects.popleft())
        self._counts["embedded_bytes"] = self._held_bytes
        taken = Chunk(
            self._preparation._with_added(self._own, self._rows),
            [chunk.places[row] for row in self._rows.source_rows],
            sorted([*rejects, *chunk.rejected(self._faults)], key=lambda reject: reject.place.row),
            self._counts,
            self._stamps,
            self._stored_rows,
            self._decoded_seconds,
        )
        self._begin()
        return taken

    def _add_cut(self, row: int, row_cut: RowCut) -> None:
        self._rows.append(row, row_cut)
        self._cuts_of_row += 1
        first = row_cut.columns[0]
        if first.audio.form.cuts_at_pauses:
            self._speech_seconds += first.cut.span[1] - first.cut.span[0]
        for cut, _ in row_cut.columns:
            self._held_bytes += len(cut.values.get(stored.ENCODED, b""))
            if cut.clipped_samples:
                self._counts.update(clipped_rows=1, clipped_samples=cut.clipped_samples)

    def _add_end(self, row: int, row_end: RowEnd) -> None:
        for end, found in row_end.columns:
            self._decoded_seconds += end.seconds * end.decoded
            is_transient = end.error and found.audio and isinstance(end.error.__cause__, OSError | StorageError)
            self._stamps.append("unread" if is_transient else found.stamp)  # Such a row is worth another try.
        end, found = row_end.columns[0]
        fault = self._fault(row_end)
        if fault:
            kind, reason = fault
            if self._cuts_of_row:
                reason += f". Its first {self._cuts_of_row:,} window(s) are stored"
            self._faults[row] = kind, reason
        elif not self._cuts_of_row:
            self._faults[row] = SKIPPED, _why_no_window(self._preparation.form, end.seconds)
        else:
            assert found.audio
            self._counts["source_bytes"] += sum(each.end.source_bytes for each in row_end.columns)
            self._count_stored(row, end, found.audio)

    def _fault(self, row_end: RowEnd) -> tuple[str, str] | None:
        """Give the kind of reject that a row is, and the reason, if it has failed."""
        labels = ["", *(f"{other.column}: " for other in self._preparation.others)]
        for label, (end, found) in zip(labels, row_end.columns, strict=True):
            if end.error:
                return _reject_kind(end.error, found), f"{label}{end.error}"
        return ("malformed", row_end.mismatch) if row_end.mismatch else None

    def _count_stored(self, row: int, end: Ended, audio: Traced) -> None:
        self._stored_rows += 1
        if self._preparation.form.windows:
            self._counts["windowed"] += 1
        else:
            self._counts["segments"] += end.is_part
        if not audio.provenance.window and audio.provenance.bounds in (None, NEMO_BOUNDS):
            self._check_duration(row, end.seconds)

    def _check_duration(self, row: int, seconds: float) -> None:
        """Count a row whose `duration` is not the `seconds` of audio that it has."""
        try:
            declared = self._durations and seconds_of(self._durations[row])
        except (TypeError, ValueError):
            return
        if declared and declared > 0 and abs(declared - seconds) > ROUNDING_SECONDS:
            self._counts["wrong_durations"] += 1


def _why_no_window(form: AudioForm, seconds: float) -> str:
    if not (form.windows and form.windows.cut):
        return f"its {seconds:.2f} s give no window of at least windows.min_seconds"
    reason = f"no speech was found in its {seconds:.2f} s"
    if form.windows.min_seconds:
        reason += " that lasts windows.min_seconds"
    return f"{reason}; if it has some, set windows.silence_db" if form.windows.cut == "silence" else reason


def _reject_kind(error: AudioError, found: Found) -> str:
    if isinstance(error, BadValueError):
        return "malformed"
    if found.audio or isinstance(error.__cause__, UndecodableError):
        return "undecodable audio"
    return MISSING_AUDIO


def _stored_column(name: str, values: list[Any]) -> pa.Array | pa.ChunkedArray:
    if name == stored.ENCODED:
        return clip_column(values)
    return pa.array(values, stored.AUDIO_TYPES.get(name, pa.float64()))


def _without_bytes(column: pa.ChunkedArray) -> Any:
    """Empty a column of the bytes that have gone to `audio_encoded`. A struct keeps its type and its path."""
    if is_binary(column.type) or is_samples(column.type):
        return pa.nulls(len(column), pa.binary())
    if is_bytes_struct(column.type) or is_samples_struct(column.type):
        kept = {member.name: part for member, part in zip(column.type, column.flatten(), strict=True)}
        return pa.array(pa.table(kept).drop_columns(list(kept.keys() & {"bytes", "array"})).to_pylist(), column.type)
    return column


@dataclass(frozen=True)
class OtherAudio:
    """A further audio `column`. Its `preparation` sees rows as if that were their only one."""

    column: str
    preparation: Preparation

    @property
    def prefix(self) -> str:
        return audio_prefix(self.column)

    @property
    def added(self) -> list[str]:
        """The columns that it adds, without their prefix. A window's start is the first audio column's to tell."""
        return [name for name in self.preparation.added if name != WINDOW_START]

    def following(self, alone: Chunk, row: int, cuts: Sequence[ColumnCut]) -> Outcomes:
        """Cut a row of what `alone` gave as its first audio column has been cut."""
        form = self.preparation.form
        is_whole = bool(cuts) and cuts[0].audio.form.windows is None
        spans = tuple(each.cut.span for each in cuts)
        form = dataclasses.replace(form, windows=None if is_whole else ListedWindows(**vars(form.windows), spans=spans))
        one_row = Chunk(alone.table.slice(row, 1), [alone.places[row]])
        return dataclasses.replace(self.preparation, form=form)._outcomes(one_row)

    def alone(self, chunk: Chunk) -> Chunk:
        table = as_first(chunk.table, self.prefix)
        wanted = [*self.preparation.prober.columns, RECORDING_ID]
        return Chunk(table.select([name for name in wanted if name in table.column_names]), chunk.places)
