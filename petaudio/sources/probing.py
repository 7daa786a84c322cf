"""Finding and probing the audio of a chunk's rows, a recording at a time, with the results in row order."""

import itertools
import tempfile
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

from petaudio.audio.codecs.clip import Clip
from petaudio.base.units import KIB, MIB
from petaudio.clips.finders import Clips, Segment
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


class Found(NamedTuple):
    """Where the audio of row `row` is, or the `error` that says why that is unknown.

    The `stamp` stands for the file as it is now.
    """

    row: int
    stamp: str
    clip: Clip | None = None
    segment: Segment = Segment()
    error: AudioError | None = None

    @property
    def is_remote(self) -> bool:
        if self.clip is None:
            return "://" in str(self.error)
        return self.clip.encoded is None and urls.is_distant(self.clip.url)


@dataclass(frozen=True)
class Prober:
    """A prober of rows' audio. With `beside_source`, that is looked for from the folder of the row's own file."""

    clips: Clips
    form: AudioForm
    storage: Storage
    beside_source: bool = False

    def find(self, chunk: Chunk) -> Iterator[list[Found]]:
        """Find the audio of a chunk's rows, and yield as many at a time as may be held or kept open."""
        table, start, remote = chunk.table.select(self.clips.columns), 0, False
        most_rows = max(1, table.num_rows * _HELD_BYTES // max(1, table.nbytes))
        found: list[Found] = []
        while start < table.num_rows:
            # The first row shows whether the audio is far away, and so whether many should be looked for at once.
            count = min(most_rows - len(found), 1 if not start else MAX_REQUESTS if remote else 256)
            rows = list(zip(itertools.count(start), table.slice(start, count).to_pylist(), chunk.places[start:]))
            found += (more := map_requests(lambda each: self._find(*each), rows, remote=remote))
            start, remote = start + len(rows), remote or any(each.is_remote for each in more)
            files = {each.clip.url for each in found if each.clip} if remote else ()
            if start == table.num_rows or len(found) >= most_rows or len(files) >= _REMOTE_FILES:
                yield found
                found = []

    def probe(self, found: list[Found]) -> Iterator[Cut | Ended]:
        """Yield the cuts and then the end of each row in turn."""
        return _in_row_order(self._outcomes(found), found[0].row)

    def _find(self, row: int, values: dict[str, Any], place: Place) -> Found:
        try:
            clip, segment = self.clips.find(values, urls.parent(place.source) if self.beside_source else None)
        except AudioError as error:
            return Found(row, str(error), error=error)
        if clip.encoded is None:
            return Found(row, f"{clip} {self.storage.stamp(clip.url)}", clip, segment)
        if not self.form.embed:
            raise SourceError(
                f"the audio of {clip} is held in its row, unlike the sampled rows'; "
                "give petaudio.convert embed_audio=True"
            )
        return Found(row, "", clip, segment)

    def _outcomes(self, found: list[Found]) -> Iterator[Cut | Ended]:
        """Work through the recordings. Small remote ones are fetched several at once, and any other is streamed."""
        recordings: dict[Clip, list[Wanted]] = defaultdict(list)
        for each in found:
            if each.clip:
                recordings[each.clip].append(Wanted(each.row, each.segment))
            else:
                yield Ended(each.row, each.error)

        def cut(clip: Clip) -> Iterator[Cut | Ended]:
            return cut_recording(clip, recordings[clip], self.form, self.storage)

        remote = any(each.is_remote for each in found)
        for clips in self._at_once(recordings) if remote else ([clip] for clip in recordings):
            for outcomes in map_requests(lambda clip: list(cut(clip)), clips) if clips[1:] else [cut(clips[0])]:
                yield from outcomes

    def _at_once(self, recordings: dict[Clip, list[Wanted]]) -> Iterator[list[Clip]]:
        clips, total, limit = list[Clip](), 0.0, _HELD_BYTES if self.form.embed else _PROBED_AT_ONCE_BYTES
        overlap = windows.seconds / windows.hop if (windows := self.form.windows) else 1
        for clip, rows in recordings.items():
            seconds = sum(each.segment.seconds for each in rows)
            size = overlap * min(size_bytes(clip, self.storage) * len(rows), seconds * _MOST_BYTES_PER_SECOND)
            if clips and total + size > limit:
                yield clips
                clips, total = [], 0
            clips.append(clip)
            total += size
        if clips:
            yield clips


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
