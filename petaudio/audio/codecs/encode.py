"""Encoding decoded samples as a file again: as they are, or transcoded to another rate, channels and format."""

import io
import wave
from collections import deque
from dataclasses import dataclass

import numpy as np
import soundfile
import soxr

from petaudio.audio.codecs.clip import Clip, require_embeddable
from petaudio.audio.codecs.containers import ogg
from petaudio.audio.codecs.decoder import Decoder, mix_channels
from petaudio.base.checks import require_choice, require_int
from petaudio.base.units import MIB
from petaudio.errors import AudioError, OptionError

# Writing a row holds it several times over, and a Python worker may have only 1 GB.
MAX_TRANSCODED_BYTES = 128 * MIB
_FULL_SCALE = np.float32(32768)
_FORMATS = {"wav": ("WAV", "PCM_16"), "flac": ("FLAC", "PCM_16"), "opus": ("OGG", "OPUS")}
_OPUS_RATES = (8000, 12000, 16000, 24000, 48000)
_MAX_RATE = 384_000
# Clipping is taken to be audible if it removes over this share of the energy (-40 dB), or this much of a peak (3 dB).
_AUDIBLE_SHARE = 1e-4
_AUDIBLE_PEAK = 2**0.5


@dataclass(frozen=True)
class Transcode:
    """The form in which a conversion stores audio. A `sample_rate` of None is each clip's own.

    `channels` is "keep", "mean", or the number of the one to take.
    """

    sample_rate: int | None = None
    channels: str | int = "keep"
    format: str = "wav"

    def __post_init__(self) -> None:
        require_choice("transcode.format", self.format, _FORMATS)
        if isinstance(self.channels, str):
            require_choice("transcode.channels", self.channels, ("keep", "mean"))
        else:
            require_int("transcode.channels", self.channels, 0)
        if self.sample_rate is not None:
            require_int("transcode.sample_rate", self.sample_rate, 1000)
            if self.sample_rate > _MAX_RATE:
                raise OptionError(f"transcode.sample_rate={self.sample_rate} must not exceed {_MAX_RATE}")
        if self.format == "opus" and self.sample_rate not in _OPUS_RATES:
            raise OptionError(f"Opus has only the rates {_OPUS_RATES}; set transcode.sample_rate to one of them")


class Encoder:
    """An encoder of one row's audio, which it is given a block at a time. It counts the `clipped_samples`.

    With no `transcode` it writes WAV: 16-bit where that is exact or the source is lossy, and float otherwise.
    Audio that 16 bits would audibly clip is written as float WAV too, and is refused in any other format.
    """

    def __init__(self, clip: Clip, decoder: Decoder, transcode: Transcode | None) -> None:
        self._clip, self._transcode, self._rounds = clip, transcode or Transcode(), bool(transcode or decoder.lossy)
        self._limit_bytes = MAX_TRANSCODED_BYTES if transcode else None
        self._source_rate, self.sample_rate = decoder.sample_rate, self._transcode.sample_rate or decoder.sample_rate
        self.channels = decoder.channels if self._transcode.channels == "keep" else 1
        self._resampler = None
        if self.sample_rate != self._source_rate:
            self._resampler = soxr.ResampleStream(self._source_rate, self.sample_rate, self.channels, "float32", "HQ")
        self._blocks: deque[np.ndarray] = deque()
        self._source_frames = self._held_bytes = self.frames = self.clipped_samples = 0

    def add(self, block: np.ndarray) -> None:
        """Take float32 [frames, channels] at the source's rate."""
        self._source_frames += len(block)
        block = np.ascontiguousarray(np.atleast_2d(mix_channels(self._clip, self._transcode.channels, block)).T)
        self._hold(self._resampler.resample_chunk(block) if self._resampler else block)

    def finish(self) -> bytes:
        if self._resampler:  # The length is the one that the step `Resample` gives.
            missing = max(0, -(-self._source_frames * self.sample_rate // self._source_rate) - self.frames)
            rest = self._resampler.resample_chunk(np.empty((0, self.channels), np.float32), last=True)[:missing]
            self._hold(np.concatenate([rest, np.zeros((missing - len(rest), self.channels), np.float32)]))
        container, subtype = _FORMATS[self._transcode.format if self.frames else "wav"]  # Only WAV can be empty.
        if self._rounds:
            self._settle_loud_blocks(container)
        exact = all(block.dtype == np.int16 for block in self._blocks)
        file = io.BytesIO()
        is_common = self.channels <= 2 and self.sample_rate <= _MAX_RATE
        if exact and container == "WAV" and is_common:  # libsndfile writes the same bytes, in twice the time.
            with wave.open(file, "wb") as plain:
                plain.setparams((self.channels, 2, self.sample_rate, self.frames, "NONE", ""))
                while self._blocks:
                    plain.writeframesraw(self._blocks.popleft().tobytes())
            return file.getvalue()
        try:
            with soundfile.SoundFile(
                file, "w", self.sample_rate, self.channels, subtype if exact else "FLOAT", format=container
            ) as sound:
                while self._blocks:
                    block = self._blocks.popleft()
                    sound.write(block if exact or block.dtype != np.int16 else block / _FULL_SCALE)
        except soundfile.SoundFileError as error:
            raise AudioError(
                f"{self._clip} cannot be stored as {self._transcode.format} ({error}); "
                "choose another format, or fewer channels"
            ) from error
        if container == "OGG":
            ogg.fix_serial(file.getbuffer())
        return file.getvalue() if exact else _undated(file)

    def _hold(self, block: np.ndarray) -> None:
        """Keep a block in 16 bits where that will do, and as floats otherwise."""
        scaled = block * _FULL_SCALE
        if not self._rounds:
            with np.errstate(invalid="ignore"):
                whole = scaled.astype(np.int16)
            block = whole if np.array_equal(whole, scaled) else block
        elif scaled.min(initial=0) >= -32768 and scaled.max(initial=0) <= 32767:
            block = np.rint(scaled, out=scaled).astype(np.int16)
        self._blocks.append(block)
        self.frames += len(block)
        self._held_bytes += 2 * block.size if self._rounds else block.nbytes
        require_embeddable(f"the audio of {self._clip}", self._held_bytes, self._limit_bytes)

    def _settle_loud_blocks(self, container: str) -> None:
        """Clip the blocks that pass full scale, unless that could be heard. They then stay floats."""
        loud = [block for block in self._blocks if block.dtype != np.int16]
        if not loud:
            return
        peak = max(float(np.abs(block).max()) for block in loud)
        lost = sum(_energy(block - block.clip(-1, 1)) for block in loud)
        if peak <= _AUDIBLE_PEAK and lost <= _AUDIBLE_SHARE * sum(map(_energy, self._blocks)):
            del loud
            for _ in range(len(self._blocks)):
                block = self._blocks.popleft()
                self._blocks.append(block if block.dtype == np.int16 else self._clipped(block))
        elif container == "WAV":
            require_embeddable(f"the audio of {self._clip}", 2 * self._held_bytes)
        else:
            raise AudioError(
                f"{self._clip} peaks at {peak:.2f} times full scale, so {self._transcode.format} would audibly clip "
                "it; set transcode.format to 'wav', which stores such audio as floats, or lower its level"
            )

    def _clipped(self, block: np.ndarray) -> np.ndarray:
        scaled = np.rint(block * _FULL_SCALE)
        self.clipped_samples += int(np.count_nonzero(np.abs(scaled) > _FULL_SCALE))
        return scaled.clip(-32768, 32767).astype(np.int16)


def _energy(block: np.ndarray) -> float:
    energy = float(np.square(block, dtype=np.float64).sum())
    return energy / float(_FULL_SCALE) ** 2 if block.dtype == np.int16 else energy


def wav_of(samples: np.ndarray, sample_rate: int) -> bytes:
    """Encode float32 [frames] or [frames, channels] as WAV: 16-bit where that is exact, and float otherwise."""
    with np.errstate(invalid="ignore"):
        whole = (samples * _FULL_SCALE).astype(np.int16)
    exact, file = np.array_equal(whole / _FULL_SCALE, samples), io.BytesIO()
    soundfile.write(file, whole if exact else samples, sample_rate, "PCM_16" if exact else "FLOAT", format="WAV")
    return file.getvalue() if exact else _undated(file)


def _undated(file: io.BytesIO) -> bytes:
    """Clear the time of writing from a float WAV, so that the same samples always give the same bytes."""
    if (peak := bytes(file.getbuffer()[:128]).find(b"PEAK")) >= 0:
        file.getbuffer()[peak + 12 : peak + 16] = bytes(4)
    return file.getvalue()
