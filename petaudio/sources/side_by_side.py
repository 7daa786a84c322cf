"""Putting side by side what probing finds in a row's several audio columns, so that their windows stay aligned."""

import contextlib
import tempfile
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import IO, NamedTuple

from petaudio.base.units import MIB
from petaudio.clips.provenance.tracing import Traced
from petaudio.clips.recordings import AudioForm, Cut, Ended, Wanted, cut_recording, measure_header
from petaudio.dataset.columns import ENCODED, FRAMES, SAMPLE_RATE
from petaudio.errors import AudioError
from petaudio.sources.base import CHUNK_ROWS
from petaudio.sources.probing import Found
from petaudio.storage.files import Storage, explained

# As in the recipe "pairs".
_TOLERANCE_SECONDS = 0.01
_HELD_BYTES = 8 * MIB


class ColumnCut(NamedTuple):
    """A cut of one audio column, and the `audio` that it was cut from."""

    cut: Cut
    audio: Traced


class ColumnEnd(NamedTuple):
    """The end of a row in one audio column, and what was `found` of its audio."""

    end: Ended
    found: Found


class RowCut(NamedTuple):
    """A row to store, with a cut of each audio column."""

    columns: Sequence[ColumnCut]


class RowEnd(NamedTuple):
    """The end of a source row in each audio column. A `mismatch` is the reason to reject it for their lengths."""

    columns: Sequence[ColumnEnd]
    mismatch: str | None = None


Outcomes = Iterator[ColumnCut | ColumnEnd]
# Given a row's number and its cuts in the first audio column, this gives its outcomes in another.
Follower = Callable[[int, Sequence[ColumnCut]], Outcomes]


def side_by_side(
    columns: dict[str, Outcomes], rows: int, storage: Storage, *, has_windows: bool
) -> Iterator[RowCut | RowEnd]:
    """Join the outcomes of some rows in each audio column, which are decoded in step."""
    if len(columns) == 1:
        (outcomes,) = columns.values()
        for outcome in outcomes:
            yield RowCut([outcome]) if isinstance(outcome, ColumnCut) else RowEnd([outcome])
        return
    for _ in range(rows):
        yield from _one_row(columns, storage, has_windows=has_windows)


def following(
    column: str, outcomes: Outcomes, followers: Mapping[str, Follower], rows: int, storage: Storage
) -> Iterator[RowCut | RowEnd]:
    """Join the outcomes of some rows where the first audio `column` decides the cuts, so that it is decoded first.

    Its audio waits in a temporary file meanwhile.
    """
    for row in range(rows):
        with tempfile.SpooledTemporaryFile(_HELD_BYTES) as file:
            cuts = []
            outcome = next(outcomes)
            while isinstance(outcome, ColumnCut):
                if ENCODED in outcome.cut.values:
                    with explained("write to", "the temporary folder"):
                        outcome.cut.values[ENCODED] = file.write(outcome.cut.values[ENCODED])
                cuts.append(outcome)
                outcome = next(outcomes)
            columns = {column: _read_back(cuts, outcome, file)}
            columns |= {name: follower(row, cuts) for name, follower in followers.items()}
            yield from _one_row(columns, storage, has_windows=True)


def _read_back(cuts: Sequence[ColumnCut], end: ColumnEnd, file: IO[bytes]) -> Outcomes:
    """Yield a row's outcomes, whose cuts have the size of their audio in its place."""
    file.seek(0)
    for cut, audio in cuts:
        encoded = {ENCODED: file.read(cut.values[ENCODED])} if ENCODED in cut.values else {}
        yield ColumnCut(cut._replace(values=cut.values | encoded), audio)
    yield end


def _one_row(columns: dict[str, Outcomes], storage: Storage, *, has_windows: bool) -> Iterator[RowCut | RowEnd]:
    """Yield a row's cuts and then its end. The cuts are held back until its recordings are known to be as long.

    A last window that only the longer of them has, within the tolerance, is left out.
    """
    held: list[RowCut] = []
    held_bytes = 0
    is_measured = False
    is_aligned = True
    while True:
        outcomes = [next(each) for each in columns.values()]
        cuts = [each for each in outcomes if isinstance(each, ColumnCut)]
        if len(cuts) < len(outcomes):
            break
        if has_windows and not _agree([each.cut.values[FRAMES] / each.cut.values[SAMPLE_RATE] for each in cuts]):
            is_aligned = False
            break
        held.append(RowCut(cuts))
        held_bytes += sum(len(each.cut.values.get(ENCODED, b"")) for each in cuts)
        if has_windows and not is_measured and (held_bytes > _HELD_BYTES or len(held) > CHUNK_ROWS):
            is_measured = _are_as_long([each.audio for each in cuts], storage)
            if not is_measured:
                is_aligned = False
                break
        if is_measured:
            yield from held
            held = []
    ends = [_end(outcome, rest) for outcome, rest in zip(outcomes, columns.values(), strict=True)]
    seconds = [each.end.seconds for each in ends]
    if any(each.end.error for each in ends):
        yield RowEnd(ends)
    elif has_windows and not (is_aligned and _agree(seconds)):
        yield RowEnd(ends, _mismatch(dict(zip(columns, seconds, strict=True))))
    else:
        yield from held
        yield RowEnd(ends)


def _end(outcome: ColumnCut | ColumnEnd, rest: Outcomes) -> ColumnEnd:
    while isinstance(outcome, ColumnCut):
        outcome = next(rest)
    return outcome


def _agree(seconds: Sequence[float]) -> bool:
    return round(max(seconds) - min(seconds), 9) <= _TOLERANCE_SECONDS


def _are_as_long(recordings: Sequence[Traced], storage: Storage) -> bool:
    """Compare lengths by the headers. Those of lossy files can be wrong, so only decoding shows a disagreement."""
    with contextlib.suppress(AudioError):
        if _agree([measure_header(each.clip, each.segment, storage)[0] for each in recordings]):
            return True
    return _agree([_decoded_seconds(each, storage) for each in recordings])


def _decoded_seconds(audio: Traced, storage: Storage) -> float:
    outcomes = cut_recording(audio.clip, [Wanted(0, audio.segment)], AudioForm(identifies=False), storage)
    return next(each.seconds for each in outcomes if isinstance(each, Ended))


def _mismatch(seconds: dict[str, float]) -> str:
    lengths = " and ".join(f"{column} lasts {each:,.3f} s" for column, each in seconds.items())
    return (
        f"{lengths}, so their windows may not be aligned; bring them within {_TOLERANCE_SECONDS} s of one length, "
        "or give the row a start and an end that lie in all of them"
    )
