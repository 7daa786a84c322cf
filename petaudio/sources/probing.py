"""Finding and probing the audio of a chunk's rows, a recording at a time, with the results in row order."""

import itertools
import tempfile
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import pyarrow as pa

from petaudio.audio.codecs.clip import Clip
from petaudio.base.arrow import flat_rows
from petaudio.base.units import KIB, MIB
from petaudio.clips.audio_column import is_samples
from petaudio.clips.channels import ChannelColumn, with_channel
from petaudio.clips.finders import NamedClips
from petaudio.clips.provenance.edits import EditedClips
from petaudio.clips.provenance.record import Watched
from petaudio.clips.provenance.tracing import Traced, trace_named
from petaudio.clips.recordings import AudioForm, Cut, Ended, Wanted, cut_recording, size_bytes
from petaudio.dataset.columns import ENCODED
from petaudio.dataset.rejects import Place
from petaudio.errors import AudioError, SourceError
from petaudio.sources.base import Chunk
from petaudio.storage import urls
from petaudio.storage.files import Storage, explained
from petaudio.storage.waiting import MAX_REQUESTS, map_requests

_HELD_BYTES = 8 * MIB
# Remote files stay open between being found and being read only while they are few.
_REMOTE_FILES = 4 * MAX_REQUESTS
_PROBED_AT_ONCE_BYTES = 128 * MIB
_MOST_BYTES_PER_SECOND = 400 * KIB

SourceClips = NamedClips | EditedClips
# The rows of one recording are worked on together, where they are to have the same form.
_Recording = tuple[Clip, AudioForm]


class Found(NamedTuple):
    """Where the audio of row `row` is, or the `error` that says why that is unknown.

    The `stamp` stands for the file as it is now.
    """

    row: int
    stamp: str
    audio: Traced | None = None
    error: AudioError | None = None

    @property
    def is_remote(self) -> bool:
        if self.audio is None:
            return "://" in str(self.error)
        return self.audio.clip.encoded is None and urls.is_distant(self.audio.clip.url)


@dataclass(frozen=True)
class Prober:
    """A prober of rows' audio. With `beside_source`, that is looked for from the folder of the row's own file."""

    clips: SourceClips
    form: AudioForm
    storage: Storage
    beside_source: bool = False
    watched: Watched = field(default_factory=Watched)
    channels: ChannelColumn | None = None

    @property
    def columns(self) -> list[str]:
        channel = [self.channels.name] if self.channels else []
        return list(dict.fromkeys([*self.clips.columns, *self.watched.bounds, *channel]))

    def find(self, chunk: Chunk) -> Iterator[list[Found]]:
        """Find the audio of a chunk's rows, and yield as many at a time as may be held or kept open."""
        table, start, remote = chunk.table.select(self.columns), 0, False
        most_rows = max(1, table.num_rows * _HELD_BYTES // max(1, table.nbytes))
        found: list[Found] = []
        while start < table.num_rows:
            # The first row shows whether the audio is far away, and so whether many should be looked for at once.
            count = min(most_rows - len(found), 1 if not start else MAX_REQUESTS if remote else 256)
            rows = list(zip(itertools.count(start), row_values(table.slice(start, count)), chunk.places[start:]))
            found += (more := map_requests(lambda each: self._find(*each), rows, remote=remote))
            start, remote = start + len(rows), remote or any(each.is_remote for each in more)
            files = {each.audio.clip.url for each in found if each.audio} if remote else ()
            if start == table.num_rows or len(found) >= most_rows or len(files) >= _REMOTE_FILES:
                yield found
                found = []

    def probe(self, found: list[Found]) -> Iterator[Cut | Ended]:
        """Yield the cuts and then the end of each row in turn."""
        return _in_row_order(self._outcomes(found), found[0].row)

    def _find(self, row: int, values: dict[str, Any], place: Place) -> Found:
        folder = urls.parent(place.source) if self.beside_source else None
        try:
            if isinstance(self.clips, EditedClips):
                audio = self.clips.trace(values, folder, self.form)
            else:
                audio = trace_named(self.clips, values, self.clips.clip(values, folder), self.form)
            if self.channels:
                audio = with_channel(audio, self.channels.index(values[self.channels.name]), self.storage)
        except AudioError as error:
            return Found(row, str(error), error=error)
        audio = audio._replace(provenance=self.watched.noted(audio.provenance, values, self.clips.column))
        clip = audio.clip
        if clip.encoded is None:
            return Found(row, f"{clip} {self.storage.stamp(clip.url)}", audio)
        if not self.form.embed:
            raise SourceError(
                f"the audio of {clip} is held in its row, unlike the sampled rows'; "
                "give petaudio.convert embed_audio=True"
            )
        return Found(row, "", audio)

    def _outcomes(self, found: list[Found]) -> Iterator[Cut | Ended]:
        """Work through the recordings. Small remote ones are fetched several at once, and any other is streamed."""
        recordings: dict[_Recording, list[Wanted]] = defaultdict(list)
        for each in found:
            if each.audio:
                recordings[each.audio.clip, each.audio.form].append(Wanted(each.row, each.audio.segment))
            else:
                yield Ended(each.row, each.error)

        def cut(recording: _Recording) -> Iterator[Cut | Ended]:
            clip, form = recording
            return cut_recording(clip, recordings[recording], form, self.storage)

        remote = any(each.is_remote for each in found)
        for some in self._at_once(recordings) if remote else ([each] for each in recordings):
            for outcomes in map_requests(lambda each: list(cut(each)), some) if some[1:] else [cut(some[0])]:
                yield from outcomes

    def _at_once(self, recordings: dict[_Recording, list[Wanted]]) -> Iterator[list[_Recording]]:
        limit = _HELD_BYTES if self.form.embed else _PROBED_AT_ONCE_BYTES
        overlap = windows.seconds / windows.hop if (windows := self.form.windows) else 1
        some, total = list[_Recording](), 0.0
        for recording, rows in recordings.items():
            clip_bytes = size_bytes(recording[0], self.storage)
            seconds = sum(each.segment.seconds for each in rows)
            size = overlap * min(clip_bytes * len(rows), seconds * _MOST_BYTES_PER_SECOND)
            if some and total + size > limit:
                yield some
                some, total = [], 0
            some.append(recording)
            total += size
        if some:
            yield some


def row_values(table: pa.Table) -> list[dict[str, Any]]:
    """Give a table's rows, with samples as arrays. As lists, they would take eight times the memory."""
    samples = [field.name for field in table.schema if is_samples(field.type)]
    rows = table.drop_columns(samples).to_pylist() if len(samples) < table.num_columns else [{} for _ in table[0]]
    for name in samples:
        for number, row in enumerate(rows):
            flat = flat_rows(table[name].slice(number, 1))
            row[name] = flat.arrays()[0] if flat else table[name][number].as_py()
    return rows


def _in_row_order(outcomes: Iterable[Cut | Ended], due: int) -> Iterator[Cut | Ended]:
    """Put outcomes in order, from row `due` on. Audio that comes before its turn waits in a temporary file."""
    early: dict[int, list[Cut | Ended]] = defaultdict(list)
    folder = "the temporary folder"
    with tempfile.SpooledTemporaryFile(_HELD_BYTES) as file:
        for outcome in outcomes:
            if outcome.row != due:
                if isinstance(outcome, Cut) and ENCODED in outcome.values:
                    with explained("write to", folder):
                        outcome.values[ENCODED] = file.seek(0, 2), file.write(outcome.values[ENCODED])
                early[outcome.row].append(outcome)
                continue
            yield outcome
            while isinstance(outcome, Ended) and (waited := early.pop(due := due + 1, None)):
                for outcome in waited:
                    if isinstance(outcome, Cut) and ENCODED in outcome.values:
                        offset, size = outcome.values[ENCODED]
                        file.seek(offset)
                        outcome = outcome._replace(values=outcome.values | {ENCODED: file.read(size)})
                    yield outcome
