"""Probing, cutting and encoding all the rows of one recording, which is decoded once for them, as a stream."""

import functools
import math
import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from petaudio.audio.codecs.clip import Clip, read_clip
from petaudio.audio.codecs.decode import count_frames, open_decoder, require_short
from petaudio.audio.codecs.decoder import Decoder
from petaudio.audio.codecs.encode import Encoder, Transcode
from petaudio.audio.codecs.wav import WavDecoder
from petaudio.base.checks import options_of, require_flag
from petaudio.clips.bounds import BadValueError
from petaudio.clips.finders import Segment
from petaudio.clips.identity import identify
from petaudio.clips.pauses import PauseCutter
from petaudio.clips.windows import ListedCutter, ListedWindows, Window, WindowCutter, Windows
from petaudio.dataset import columns as stored
from petaudio.errors import AudioError, StorageError
from petaudio.storage import urls
from petaudio.storage.files import Storage

# A gap between segments is decoded too, unless a seek is cheaper. In a lossy file, that reads all before it.
_GAP_SECONDS = 2.0
_LOSSY_GAP_SHARE = 1 / 16


class Wanted(NamedTuple):
    row: int
    segment: Segment


class Cut(NamedTuple):
    """A row to store, made of source row `row`: its `values` by stored column, and whether it `is_part` of a clip.

    A window has the `span` of seconds that it is of the row's audio.
    """

    row: int
    values: dict[str, Any]
    is_part: bool
    clipped_samples: int = 0
    span: tuple[float, float] = (0.0, math.inf)


class Ended(NamedTuple):
    """The end of source row `row`, which had `seconds` of audio in about `source_bytes`, or an `error`."""

    row: int
    error: AudioError | None = None
    seconds: float = 0.0
    source_bytes: int = 0
    is_part: bool = False
    decoded: bool = False


@dataclass(frozen=True)
class AudioForm:
    """What a conversion stores of each row's audio. It is only probed, unless it is to be embedded.

    Taking a clip's checksums and its recording's id reads all of it, and is left out unless the form `identifies`.
    """

    embed: bool = False
    transcode: Transcode | None = None
    windows: Windows | None = None
    identifies: bool = True

    @classmethod
    def of(cls, embed: bool, transcode: Any, windows: Any) -> "AudioForm":
        require_flag("embed_audio", embed)
        transcode, windows = options_of("transcode", transcode, Transcode), options_of("windows", windows, Windows)
        return cls(embed or transcode is not None, transcode, windows)

    @property
    def cuts_at_pauses(self) -> bool:
        return self.windows is not None and self.windows.listens

    def to_dict(self) -> dict[str, Any]:
        """Give the options `transcode` and `windows`, where they are set, as an index records them."""
        options = {"transcode": vars(self.transcode)} if self.transcode else {}
        return options | ({"windows": self.windows.to_dict()} if self.windows else {})


def cut_recording(clip: Clip, rows: Sequence[Wanted], form: AudioForm, storage: Storage) -> Iterator[Cut | Ended]:
    """Yield each row's cuts in order, and then its end. Rows may be interleaved, and come in any order."""
    if not form.identifies:
        yield from _outcomes(clip, rows, form, storage)
        return
    try:
        held, identity = identify(clip, [each.segment for each in rows], storage, embeds=form.embed)
    except AudioError as error:
        yield from (Ended(each.row, error) for each in rows)
        return
    known_by = dict(zip((stored.CHECKSUM, stored.HEAD_CHECKSUM, stored.RECORDING_ID), identity, strict=True))
    for outcome in _outcomes(clip if _is_read_again(clip, held, form) else held, rows, form, storage):
        if isinstance(outcome, Cut):
            outcome.values.update(known_by)
        yield outcome


def _is_read_again(clip: Clip, held: Clip, form: AudioForm) -> bool:
    """Whether a clip whose bytes are `held` is better decoded from its file.

    Given bytes, libsndfile calls back into Python for each read, which is twice for each frame of an MP3.
    """
    if not form.transcode or held.encoded is None or held.encoded.startswith((b"RIFF", b"fLaC")):
        return False
    return clip.encoded is None and clip.size_bytes is None and not urls.is_distant(clip.url)


def _outcomes(clip: Clip, rows: Sequence[Wanted], form: AudioForm, storage: Storage) -> Iterator[Cut | Ended]:
    if len(rows) == 1 and not form.embed and not form.windows:  # Most rows are so, and need none of the bookkeeping.
        try:
            yield from _probe_only_row(clip, rows[0], storage)
        except AudioError as error:
            yield Ended(rows[0].row, error)
        return
    waiting, alone = deque(sorted(rows, key=lambda each: each.segment.offset_seconds)), False
    while waiting:
        begun: list[_Row] = []
        try:
            yield from _one_pass(clip, waiting, begun, form, storage, alone=alone)
            alone = False
        except AudioError as error:
            # The fault may be one row's, so the first is tried by itself. One that has given windows cannot be.
            unfinished = [row for row in begun if not row.ended]
            lost = [row for row in unfinished if row.cuts or alone or len(rows) == 1]
            yield from (row.failed(error) for row in lost)
            waiting.extendleft(row.wanted for row in reversed(unfinished) if row not in lost)
            if not unfinished:
                yield Ended(waiting.popleft().row, error)
            alone = len(lost) < len(unfinished)


def _probe_only_row(clip: Clip, wanted: Wanted, storage: Storage) -> tuple[Cut, Ended]:
    row, segment = wanted
    with open_decoder(clip, storage, 0.0 if segment.offset_seconds else 1.0) as decoder:
        rate = decoder.sample_rate
        start, stop = segment.span(rate)
        found = count_frames(decoder, start, stop)
    frames = segment.kept(found, rate)
    segment.require_inside(clip, frames, rate)
    is_part, decoded = start > 0 or frames < found, not isinstance(decoder, WavDecoder)
    cut = Cut(row, _probed_values(clip, decoder, start, frames), is_part)
    return cut, Ended(row, None, frames / rate, 0, is_part, decoded)


def _probed_values(clip: Clip, decoder: Decoder, start: int, frames: int) -> dict[str, Any]:
    return {
        stored.URI: clip.url,
        stored.SAMPLE_RATE: decoder.sample_rate,
        stored.CHANNELS: decoder.channels,
        stored.FRAMES: frames,
        stored.START_FRAME: start,
        stored.OFFSET_BYTES: clip.offset_bytes,
        stored.SIZE_BYTES: clip.size_bytes or 0,
        stored.WINDOW_START: start / decoder.sample_rate,
    }


def _one_pass(
    clip: Clip, waiting: deque[Wanted], begun: list["_Row"], form: AudioForm, storage: Storage, *, alone: bool
) -> Iterator[Cut | Ended]:
    """Decode from the first of the `waiting` rows on, for as long as others follow closely. They move to `begun`."""
    if form.embed and not form.transcode and not form.windows and waiting[0].segment == Segment():
        opened = clip._replace(encoded=read_clip(clip, storage))  # All of it is needed, so it is read once.
    else:
        opened = clip
    share = 0.0 if waiting[0].segment.offset_seconds else 1.0
    with open_decoder(opened, storage, share, compiled=bool(form.transcode)) as decoder:
        rate, active = decoder.sample_rate, list[_Row]()
        position = waiting[0].segment.start(rate)
        count, stop = (1, waiting[0].segment.span(rate)[1]) if alone else _reach(waiting, decoder)
        decoded = form.embed or form.cuts_at_pauses or not isinstance(decoder, WavDecoder)
        for block in decoder.blocks(position, stop) if decoded else _unread(decoder, position, stop):
            end = position + len(block)
            while len(begun) < count and waiting[0].segment.start(rate) < end:
                begun.append(row := _Row(waiting.popleft(), opened, decoder, form, storage, decoded=decoded))
                active.append(row)
                if not decoded:  # Its one block stands for all, so no other row need wait for this one.
                    yield from row.add(block[row.start - position :])
                    yield from active.pop().finish()
            for row in active:
                yield from row.add(block[max(0, row.start - position) :])
                if end >= row.stop:
                    yield from row.finish()
            active, position = [row for row in active if not row.ended], end
        while len(begun) < count:  # These start past the end.
            begun.append(row := _Row(waiting.popleft(), opened, decoder, form, storage, decoded=decoded))
            active.append(row)
        for row in active:
            yield from row.finish()


def _reach(waiting: Iterable[Wanted], decoder: Decoder) -> tuple[int, float]:
    """Count the first rows that one pass should serve, and find the frame at which it stops."""
    count, rate, reach = 0, decoder.sample_rate, 0.0
    for wanted in waiting:
        start, stop = wanted.segment.span(rate)
        if count and start - reach > max(_GAP_SECONDS * rate, _LOSSY_GAP_SHARE * start * decoder.lossy):
            break
        count, reach = count + 1, max(reach, stop)
    return count, reach


def _unread(decoder: Decoder, start: int, stop: float) -> list[np.ndarray]:
    """Stand in for the blocks of plain PCM, whose header tells how many frames they would have."""
    frames = int(min(stop, decoder.frames) - start)
    return [np.empty((frames, 0), np.float32)] if frames > 0 else []


class _Row:
    """One source row, as the blocks from its start on pass by."""

    def __init__(
        self, wanted: Wanted, clip: Clip, decoder: Decoder, form: AudioForm, storage: Storage, *, decoded: bool
    ) -> None:
        self.wanted, self._clip, self._decoder, self._form, self._storage = wanted, clip, decoder, form, storage
        self._rate, self._decoded = decoder.sample_rate, decoded
        self.start, self.stop = wanted.segment.span(self._rate)
        # A row that starts where its file does may prove to be all of it, and is then stored as that file.
        self._encodes = form.embed and bool(form.transcode or form.windows or self.start)
        new_encoder = functools.partial(Encoder, clip, decoder, form.transcode) if self._encodes else None
        self._cutter = _cutter(form, clip, self._rate, new_encoder)
        self._declared, self._found = wanted.segment.frames(self._rate), 0
        self._beyond: list[np.ndarray] = []
        self.cuts, self.ended = 0, False

    def add(self, block: np.ndarray) -> Iterator[Cut]:
        block = block[: int(min(len(block), self.stop - self.start - self._found))]
        own = int(max(0, min(len(block), self._declared - self._found)))
        self._found += len(block)
        if not self._form.windows:
            require_short(self._found * self._decoder.channels)
        if own < len(block):
            self._beyond.append(block[own:].copy())
        return map(self._cut, self._cutter.add(block[:own]))

    def finish(self) -> Iterator[Cut | Ended]:
        frames = self.wanted.segment.kept(self._found, self._rate)
        try:
            self.wanted.segment.require_inside(self._clip, frames, self._rate)
        except BadValueError as error:
            yield self.failed(error)
            return
        for block in self._beyond if frames == self._found else ():
            yield from map(self._cut, self._cutter.add(block))
        yield from map(self._cut, self._cutter.finish())
        share = min(1.0, frames / self._decoder.frames) if self._decoder.frames else 1.0
        source_bytes = round(share * size_bytes(self._clip, self._storage)) if self._form.embed else 0
        self.ended, is_part = True, self.start > 0 or frames < self._found
        yield Ended(self.wanted.row, None, frames / self._rate, source_bytes, is_part, self._decoded)

    def failed(self, error: AudioError) -> Ended:
        self.ended = True
        return Ended(self.wanted.row, error)

    def _cut(self, window: Window) -> Cut:
        clip, encoder = self._clip, window.encoder
        values = _probed_values(clip, self._decoder, self.start + window.start, window.frames)
        if self._form.embed and not encoder and window.frames < self._found:
            encoder = self._encoded_start(window.frames)
        if encoder:
            values[stored.ENCODED] = encoder.finish()
            values |= {stored.SAMPLE_RATE: encoder.sample_rate, stored.CHANNELS: encoder.channels}
            values[stored.FRAMES] = encoder.frames
        elif self._form.embed:
            values[stored.ENCODED] = read_clip(clip, self._storage)
        self.cuts += 1
        is_part = bool(self._form.windows or self.start) or window.frames < self._found
        span = (window.start / self._rate, (window.start + window.frames) / self._rate)
        return Cut(self.wanted.row, values, is_part, encoder.clipped_samples if encoder else 0, span)

    def _encoded_start(self, frames: int) -> Encoder:
        with open_decoder(self._clip, self._storage) as decoder:
            encoder = Encoder(self._clip, decoder, None)
            for block in decoder.blocks(0, frames):
                encoder.add(block)
        return encoder


def _cutter(
    form: AudioForm, clip: Clip, rate: int, new_encoder: Callable[[], Encoder] | None
) -> WindowCutter | ListedCutter | PauseCutter:
    if isinstance(form.windows, ListedWindows):
        return ListedCutter(form.windows, rate, new_encoder)
    if form.windows and form.cuts_at_pauses:
        stored_channels = form.transcode.channels if form.transcode else "keep"
        heard = "mean" if stored_channels == "keep" else stored_channels
        return PauseCutter(form.windows, clip, rate, heard, new_encoder)
    return WindowCutter(form.windows, rate, new_encoder)


def size_bytes(clip: Clip, storage: Storage) -> int:
    """Give the size of a clip's encoded bytes, or 0 if that cannot be told."""
    if clip.encoded is not None:
        return len(clip.encoded)
    try:
        return clip.size_bytes or (os.stat(clip.url).st_size if urls.is_local(clip.url) else storage.size(clip.url))
    except (OSError, StorageError):
        return 0


def measure_header(clip: Clip, segment: Segment, storage: Storage) -> tuple[float, float]:
    """Estimate a row's seconds of audio, and its share of the file's bytes, without decoding it."""
    with open_decoder(clip, storage, 0.0) as decoder:
        whole = decoder.frames / decoder.sample_rate
    seconds = max(0.0, min(segment.seconds, (whole or math.inf) - segment.offset_seconds))
    if seconds == math.inf:
        raise AudioError(f"{clip} does not say how long it is")
    return seconds, size_bytes(clip, storage) * (seconds / whole if whole else 1.0)
