"""The bytes of stored clips, added to the rows that a loader reads. Distant ones are fetched ahead, with neighbours."""

import heapq
import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from concurrent import futures
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from petaudio.dataset.columns import ENCODED, SIZE_BYTES
from petaudio.dataset.stored_audio import clip_column, clip_ranges, explaining_missing, read_clips, require_intact
from petaudio.loading.memory.footprint import AHEAD_BYTES_PER_REQUEST, AUDIO_WINDOW_SLACK
from petaudio.loading.source import LoaderInput
from petaudio.storage.ranges import ByteRange, join_neighbours, read_neighbours, spanning
from petaudio.storage.waiting import RequestPool, result_of

_Answer = futures.Future[dict[ByteRange, memoryview]]
# Where rows have no audio windows of their own, or too large ones, they are cut into this share of one.
_CUT_SHARE = 0.75


class _Request(NamedTuple):
    """Some neighbouring clips, and the places of the rows that need each, in rising order."""

    neighbours: list[ByteRange]
    uses: list[tuple[int, ByteRange]]
    size_bytes: int


class ClipStream:
    """A source of the `audio_encoded` columns that a dataset's transform needs, for one window of rows at a time.

    A row's *place* is its number in that window's order. An answer is held until its last row has been taken. The
    answers held come to one audio window of `window_bytes`, and a little more for each of the `requests` in flight.
    """

    def __init__(self, source: LoaderInput, window_bytes: int, requests: int, check: Callable[[], None]) -> None:
        self._source, self._window_bytes, self._check = source, window_bytes, check
        self._most_bytes = AUDIO_WINDOW_SLACK * window_bytes
        self._ahead_bytes = requests * AHEAD_BYTES_PER_REQUEST
        self._pool = RequestPool(max(1, requests))
        self._rows, self._edges, self._place = pa.table({}), np.zeros(1, np.int64), 0
        self._plan: Iterator[_Request] = iter(())
        self._next: _Request | None = None
        self._answers: dict[tuple[int, ByteRange], _Answer] = {}
        self._held: list[tuple[int, _Request]] = []  # A heap, by the last place that needs each.
        self._held_bytes = 0

    def expect(self, rows: pa.Table, edges: np.ndarray) -> None:
        """Note the rows that come next, in order, and the places where their audio windows start and end."""
        self._rows, self._edges = rows, edges
        self._start_at(0)

    def add_to(self, table: pa.Table, place: int, where: Callable[[int], str]) -> pa.Table:
        """Add the clips to the rows from `place` on. `where(row)` names a row of the table in an error."""
        source = self._source
        if source.has_distant_clips:
            columns = self._fetched(table, place, where)
        else:
            columns = [read_clips(table, prefix, source.stored.storage, where) for prefix in source.clip_prefixes]
        for prefix, column in zip(source.clip_prefixes, columns, strict=True):
            name = prefix + ENCODED
            if name in table.column_names:  # A format 1 dataset that was opened with this one has its clips here.
                column = pc.coalesce(table[name], column)
                table = table.drop([name])
            table = table.append_column(name, column)
        return table

    def close(self) -> None:
        self._pool.shutdown()
        self._release(math.inf)

    def _fetched(self, table: pa.Table, place: int, where: Callable[[int], str]) -> list[pa.ChunkedArray]:
        if place < self._place:
            self._start_at(place)
        prefixes = self._source.clip_prefixes
        columns: list[list[bytes | None]] = [[] for _ in prefixes]
        for row, clips in enumerate(self._wanted(table)):
            self._advance(place + row)
            for column, clip in zip(columns, clips, strict=True):
                column.append(self._content(clip) if clip else None)
        for prefix, column in zip(prefixes, columns, strict=True):
            if prefix + ENCODED in self._source.transform.columns:  # LoadAudio checks the others, row by row.
                require_intact(table, prefix, column, where)
        return [clip_column(column) for column in columns]

    def _content(self, clip: ByteRange) -> bytes:
        """Wait for a clip, and copy it, so that a batch does not keep the whole answer."""
        with explaining_missing():
            return bytes(result_of(self._answers[self._place, clip], self._check)[clip])

    def _wanted(self, table: pa.Table) -> Iterator[tuple[ByteRange | None, ...]]:
        """Give each row's clip in each column, or None where it is better read in place."""
        columns = []
        for prefix in self._source.clip_prefixes:
            clips = zip(clip_ranges(table, prefix), self._whole(table, prefix), strict=True)
            columns.append([clip if whole else None for clip, whole in clips])
        return zip(*columns, strict=True)

    def _whole(self, table: pa.Table, prefix: str) -> np.ndarray:
        lengths = {name: table[name].to_numpy() for name in self._source.length_columns}
        return np.broadcast_to(self._source.needs_whole_clips(prefix, lengths), table.num_rows)

    def _start_at(self, place: int) -> None:
        self._release(math.inf)
        edges = np.unique(np.maximum(self._edges, place)).tolist()
        self._plan = (each for start, stop in itertools.pairwise(edges) for each in self._requests(start, stop))
        self._next = next(self._plan, None)
        self._place = place

    def _advance(self, place: int) -> None:
        """Let go of what the rows before `place` needed, and ask for as much as then fits."""
        self._place = place
        self._release(place)
        while request := self._next:
            first, last = request.uses[0][0], request.uses[-1][0]
            if first > place and self._held_bytes + request.size_bytes > self._most_bytes + self._ahead_bytes:
                return
            if last >= place:
                answer = self._pool.submit(read_neighbours, self._source.stored.storage, request.neighbours)
                self._answers.update(dict.fromkeys(request.uses, answer))
                heapq.heappush(self._held, (last, request))
                self._held_bytes += request.size_bytes
            self._next = next(self._plan, None)

    def _release(self, place: float) -> None:
        while self._held and self._held[0][0] < place:
            _, request = heapq.heappop(self._held)
            self._held_bytes -= request.size_bytes
            self._answers[request.uses[0]].cancel()
            for use in request.uses:
                del self._answers[use]

    def _requests(self, start: int, stop: int) -> Iterator[_Request]:
        """Plan the requests for some places, in the order of their first use. All that are held at once must fit."""
        rows = self._rows.slice(start, stop - start)
        ends = np.cumsum(sum(self._sizes(rows, prefix) for prefix in self._source.clip_prefixes))
        if ends[-1] > self._most_bytes and len(rows) > 1:
            count = math.ceil(ends[-1] / (_CUT_SHARE * self._window_bytes))
            cuts = ends.searchsorted(ends[-1] * np.arange(1, count) / count).clip(1, len(rows) - 1)
        else:
            requests = _joined(list(self._wanted(rows)), start)
            if sum(each.size_bytes for each in requests) <= self._most_bytes or len(rows) == 1:
                yield from requests
                return
            cuts = np.array([len(rows) // 2])
        for first, last in itertools.pairwise(np.unique([0, *cuts, len(rows)]).tolist()):
            yield from self._requests(start + first, start + last)

    def _sizes(self, table: pa.Table, prefix: str) -> np.ndarray:
        return np.asarray(table[prefix + SIZE_BYTES].fill_null(0).to_numpy() * self._whole(table, prefix))


def _joined(rows: Sequence[tuple[ByteRange | None, ...]], first_place: int) -> list[_Request]:
    places: dict[ByteRange, set[int]] = {}
    for place, clips in enumerate(rows, first_place):
        for clip in filter(None, clips):
            places.setdefault(clip, set()).add(place)
    requests = []
    for neighbours in join_neighbours(places):
        uses = sorted((place, clip) for clip in neighbours for place in places[clip])
        requests.append(_Request(neighbours, uses, spanning(neighbours).size_bytes))
    return sorted(requests, key=lambda request: request.uses[0])
