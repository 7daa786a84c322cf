"""Decoding with libsndfile."""

import contextlib
import os
from collections.abc import Iterator

import numpy as np
import soundfile

from petaudio.audio.codecs.clip import ClipBytes, UndecodableError
from petaudio.audio.codecs.containers import flac, mp3, ogg
from petaudio.audio.codecs.decoder import BLOCK_SAMPLES, CallbackFile, Decoder, between, finite
from petaudio.audio.codecs.ffmpeg import FfmpegDecoder

# A lossy frame depends on those before it, so decoding starts this far ahead of a segment.
_LEAD_FRAMES = {"MP3": 1 << 15, "OGG": 1 << 16}
# A seek into the last page of a Vorbis stream lands in the wrong place. No page holds more frames than this.
_LAST_OGG_PAGE_FRAMES = 1 << 19
_UNKNOWN_FRAMES = 1 << 62


class _Sound(soundfile.SoundFile):
    def seekable(self) -> bool:
        """Deny seeking, or soundfile seeks after every read, which damages MP3 and fails in FLAC of unknown length."""
        return False


class SndfileDecoder(Decoder):
    def __init__(self, opened: ClipBytes) -> None:
        super().__init__(opened)
        self._file = CallbackFile(opened.read_at, opened.size_bytes)
        # Given a descriptor, libsndfile reads without calling back into Python. It gets its own, because some
        # versions close it on a failed open whatever `closefd` says.
        with self._explained():
            self._sound = _Sound(self._file if opened.descriptor is None else os.dup(opened.descriptor))
        self.sample_rate, self.channels = self._sound.samplerate, self._sound.channels
        self.frames = self._sound.frames if self._sound.frames < _UNKNOWN_FRAMES else 0
        self.lossy = self._sound.format in _LEAD_FRAMES
        self.container = self._sound.format.lower()

    def _blocks(self, start: int, stop: float) -> Iterator[np.ndarray]:
        if self._is_full_band_opus and (start <= _LEAD_FRAMES["OGG"] or not self._counts_from_zero):
            # PyAV's build of libopus gives the same samples in less time. What it leaves is decoded below.
            stop = min(stop, self._sound.frames)
            with (
                contextlib.suppress(UndecodableError),
                contextlib.closing(FfmpegDecoder(self.opened, "", libopus=True)) as faster,
            ):
                for block in faster._blocks(start, stop):
                    start += len(block)
                    yield block
            if start >= stop:
                return
        try:
            for block in self._own_blocks(start, stop):
                start += len(block)
                yield block
        except UndecodableError:
            # With no count of an MP3's frames, libsndfile reads on into the tag or padding after them, and fails.
            size_bytes = mp3.frames_stop(self.opened) if self.container == "mp3" else None
            if not size_bytes or size_bytes >= self.opened.size_bytes:
                raise
            with contextlib.closing(SndfileDecoder(self.opened.part(0, size_bytes))) as trimmed:
                yield from trimmed._own_blocks(start, stop)

    def _own_blocks(self, start: int, stop: float) -> Iterator[np.ndarray]:
        position = self._seek_before(start)
        end, is_float = min(stop, self._sound.frames), self._sound.subtype in ("FLOAT", "DOUBLE")
        while position < end:
            with self._explained():
                wanted = int(min(end - position, max(1, BLOCK_SAMPLES // self.channels)))
                block = self._sound.read(wanted, "float32", always_2d=True)
            yield from map(finite if is_float else np.asarray, between([block], position, start, stop))
            position += len(block)
            if len(block) < wanted:
                break
        if position < stop and self._stopped_at_a_guess(position):
            with contextlib.closing(FfmpegDecoder(self.opened, "it is VBR MP3 with no length in its header")) as rest:
                yield from rest._blocks(max(start, position), stop)

    def close(self) -> None:
        self._sound.close()

    @property
    def _is_full_band_opus(self) -> bool:
        """Whether this is Opus at 48 kHz, the only rate that PyAV gives, with channels that need no reordering."""
        return self.lossy and self.sample_rate == 48000 and self.channels <= 2 and self._sound.subtype == "OPUS"

    def _seek_before(self, start: int) -> int:
        sound = self._sound
        last = sound.frames - (_LAST_OGG_PAGE_FRAMES if sound.format == "OGG" else 1)
        target = min(start, last) - _LEAD_FRAMES.get(sound.format, 0)
        if target <= 0 or sound.frames >= _UNKNOWN_FRAMES or not soundfile.SoundFile.seekable(sound):
            return 0
        if not self._counts_from_zero:
            return 0
        with self._explained():
            return int(sound.seek(target))

    @property
    def _counts_from_zero(self) -> bool:
        """Whether the stream numbers its samples from 0, as a seek needs. An excerpt or a broadcast may not."""
        if self.container == "flac":
            return not flac.first_sample(self.opened)
        if self._sound.subtype == "OPUS":
            return abs(ogg.opus_end_seconds(self.opened) * self.sample_rate - self.frames) < 2
        return True

    def _stopped_at_a_guess(self, position: int) -> bool:
        """Whether libsndfile stopped early, at the length that it estimated from an MP3's first bit rate."""
        if self._sound.format != "MP3" or position != self._sound.frames:
            return False
        return not mp3.has_length(self.opened) and mp3.next_frame(self.opened, self._read_bytes) is not None

    def _require_end(self, position: int, walked_seconds: float) -> None:
        self._require_frames(position, int(walked_seconds * self.sample_rate))
        if self.container == "flac":
            self._require_flac_end(position)
            flac.require_one_stream(self.opened, self._read_bytes)

    @property
    def _read_bytes(self) -> int:
        descriptor = self.opened.descriptor
        return self._file.tell() if descriptor is None else os.lseek(descriptor, 0, os.SEEK_CUR)

    @contextlib.contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except soundfile.SoundFileError as error:
            self._file.check()
            raise UndecodableError(getattr(error, "error_string", str(error)).rstrip(". ")) from error
        self._file.check()
