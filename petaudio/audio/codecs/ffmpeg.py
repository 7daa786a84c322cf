"""Decoding with PyAV, for what libsndfile cannot read."""

import contextlib
import itertools
from collections.abc import Iterator
from typing import Any

import numpy as np

from petaudio.audio.codecs.clip import ClipBytes, UndecodableError
from petaudio.audio.codecs.containers import flac, mp4
from petaudio.audio.codecs.decoder import CallbackFile, Decoder, between, finite

# FFmpeg also knows playlists, which would make it open whatever files and URLs they name.
_CONTAINERS = "aac,ac3,aiff,amr,ape,asf,au,caf,eac3,flac,matroska,mov,mp3,nistsphere,ogg,shn,tta,w64,wav,wv"
_SEEK_FROM_SECONDS = 30
_LEAD_SECONDS = 2
# The frames of these codecs have checksums, which FFmpeg checks only when it is asked to.
_CHECKED_CODECS = ("flac", "ac3", "eac3", "wavpack", "tta", "ape")
# Like that of FLAC, the headers of these formats count their samples.
_COUNTED_CONTAINERS = ("wv", "tta", "ape")


class FfmpegDecoder(Decoder):
    def __init__(self, opened: ClipBytes, why: str, *, libopus: bool = False) -> None:
        """Open a clip and decode its first frame. `why` is the reason that libsndfile will not do.

        With `libopus`, that library decodes. FFmpeg's own Opus decoder gives other samples for speech.
        """
        try:
            import av
        except ImportError:
            raise UndecodableError(f"{why}; the extra [ffmpeg] reads more formats") from None
        super().__init__(opened)
        self._av = av
        self._file = CallbackFile(opened.read_at, opened.size_bytes)
        with self._explained(f"libsndfile: {why}; FFmpeg: "), contextlib.ExitStack() as stack:
            container: Any = av.open(
                self._file, "r", options={"format_whitelist": _CONTAINERS}, metadata_errors="ignore"
            )
            self._container = stack.enter_context(container)
            if not container.streams.audio:
                raise UndecodableError("it has no audio track")
            self._stream = container.streams.audio[0]
            self._codec = self._libopus() if libopus else self._stream.codec_context
            if self._codec is None:
                raise UndecodableError(f"libsndfile: {why}; FFmpeg does not know its codec")
            self._codec.thread_count = 1
            if self._codec.name in _CHECKED_CODECS and not opened.is_probed:
                self._codec.options = {"err_detect": "crccheck+explode"}
            self._frames = self._decoded()
            if (first := next(self._frames, None)) is None:
                raise UndecodableError(f"libsndfile: {why}; FFmpeg finds no samples in it")
            stack.pop_all()
        self._first = first
        self.sample_rate, self.channels = int(first.sample_rate), len(first.layout.channels)
        self.frames = round((container.duration or 0) * self.sample_rate / av.time_base)
        self.lossy = not self._codec.codec.lossless
        self.container = container.format.name.partition(",")[0]

    def _blocks(self, start: int, stop: float) -> Iterator[np.ndarray]:
        with self._explained():
            frames: Iterator[Any] = itertools.chain([self._first], self._frames)
            position = 0
            if start > _SEEK_FROM_SECONDS * self.sample_rate and self._has_exact_stamps:
                self._container.seek(self._first.pts + start - _LEAD_SECONDS * self.sample_rate, stream=self._stream)
                frames = self._decoded()
                first = next(frames, None)
                if first is None:
                    return
                position = first.pts - self._first.pts
                if position > start:
                    raise UndecodableError("its index is wrong, so a segment cannot be found")
                frames = itertools.chain([first], frames)
            if self.container == "flac" and not self.opened.is_probed:
                frames = self._unbroken(frames, position)
            yield from between(map(self._to_array, frames), position, start, stop)

    def _require_end(self, position: int, walked_seconds: float) -> None:
        if self.container == "flac":
            self._require_flac_end(position)
        elif self.container in _COUNTED_CONTAINERS:
            self._require_frames(position, self.frames)

    @property
    def _has_exact_stamps(self) -> bool:
        """Whether a time stamp is the number of samples before it, as a seek needs."""
        if self._stream.time_base * self.sample_rate != 1 or self._first.pts is None:
            return False
        return self.container != "mov" or mp4.has_steady_stamps(self.opened)

    def _unbroken(self, frames: Iterator[Any], position: int) -> Iterator[Any]:
        """Pass on FLAC's frames from `position` on. FFmpeg skips a damaged one, which the next one's number shows."""
        first_sample = flac.first_sample(self.opened)
        for frame in frames:
            if frame.pts not in (first_sample + position, None):
                raise UndecodableError(f"it is damaged, so audio is missing after {position / self.sample_rate:,.2f} s")
            position += frame.samples
            yield frame

    def close(self) -> None:
        self._container.close()

    def _libopus(self) -> Any:
        if "libopus" not in self._av.codecs_available:
            return None
        codec: Any = self._av.CodecContext.create("libopus", "r")
        own = self._stream.codec_context
        codec.extradata, codec.layout, codec.sample_rate = own.extradata, own.layout.name, own.sample_rate
        codec.options = {"request_sample_fmt": "flt"}
        return codec

    def _decoded(self) -> Iterator[Any]:
        if self._codec is self._stream.codec_context:
            return iter(self._container.decode(self._stream))
        return (frame for packet in self._container.demux(self._stream) for frame in self._codec.decode(packet))

    def _to_array(self, frame: Any) -> np.ndarray:
        if (frame.sample_rate, len(frame.layout.channels)) != (self.sample_rate, self.channels):
            raise UndecodableError("its sample rate or its channels change part of the way through")
        samples = frame.to_ndarray()
        samples = samples.T if frame.format.is_planar else samples.reshape(-1, self.channels)
        if samples.dtype.kind == "f":
            return finite(np.asarray(samples, np.float32))
        full_scale = np.float32(1 << 8 * samples.itemsize - 1)
        return np.asarray(samples.astype(np.float32) / full_scale - (samples.dtype.kind == "u"), np.float32)

    @contextlib.contextmanager
    def _explained(self, context: str = "") -> Iterator[None]:
        try:
            yield
        except self._av.FFmpegError as error:
            self._file.check()
            raise UndecodableError(f"{context}{error.strerror}") from error
        self._file.check()
