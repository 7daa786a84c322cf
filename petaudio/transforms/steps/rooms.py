"""Augmentation with recorded noise and recorded rooms."""

import functools
from collections.abc import Mapping
from dataclasses import KW_ONLY, dataclass
from typing import Any

import numpy as np

from petaudio.audio.arrays import Arrays, Shapes
from petaudio.base.checks import require_int, require_range
from petaudio.errors import OptionError
from petaudio.transforms.schema import Schema
from petaudio.transforms.sounds import Sounds
from petaudio.transforms.step import Memory
from petaudio.transforms.steps.augmentation import Augmentation
from petaudio.transforms.steps.base import require_rates, sample_rates

# Enough to find the sound in a recording that is digital silence nearly throughout.
_DRAWS = 2000
_LEAST_FFT = 1 << 12
# scipy puts several transforms of one call in the lanes of a vector.
_SAMPLES_AT_ONCE = 1 << 18
_MAX_RESPONSE_SECONDS = 60


@dataclass(kw_only=True)
class _WithSounds(Augmentation):
    """The base of steps that draw on a dataset, which is opened when the first loader is made."""

    sample_rate: int | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.sample_rate is not None:
            require_int("sample_rate", self.sample_rate)
        self._opened: list[Sounds] = []  # The step's bound copies share this.

    def bind(self, schema: Schema) -> None:
        super().bind(schema)
        if schema.inputs:
            self.memory = self._memory()

    def lengths(self, shapes: Mapping[str, Shapes]) -> Mapping[str, Shapes]:
        sample_rates(shapes[self.field], self.field, self, self.sample_rate)
        return super().lengths(shapes)

    @property
    def _sounds(self) -> Sounds:
        if not self._opened:
            self._opened.append(self._open())
        return self._opened[0]

    def _open(self) -> Sounds:
        raise NotImplementedError

    def _memory(self) -> Memory:
        raise NotImplementedError

    def _rates(self, values: Arrays) -> list[int]:
        return require_rates(values, self.field, self, self.sample_rate).tolist()

    def _audible(self, draw: Any) -> np.ndarray:
        for _ in range(_DRAWS):
            samples = draw()
            if samples[:64].any() or samples.any():
                return np.asarray(samples)
        raise OptionError(f"{_DRAWS:,} stretches drawn from {self._sounds.name} were all silent; give clips with sound")


@dataclass
class AddNoise(_WithSounds):
    """Add a random stretch of recorded noise to a waveform, at a random signal-to-noise ratio.

    The noise is mixed to mono and resampled, and repeated if it is too short. Only the stretch that is added is
    decoded, and one of digital silence is drawn again. The ratio is exact, in power over the whole clip without
    its padding, so a silent clip stays silent. Its memory counts in the loader's budget.

    A noise that cannot be read stops the loader whatever its `on_error`, since the row is not at fault. Leave the
    noises in their files: embedded audio is read a whole clip at a time, which is much slower.

    Args:
        noises: A dataset or its URL, at any sample rates. It may also be a folder of audio or a NeMo manifest, whose
            files are probed when the first loader is made.
        min_snr_db: The least ratio of signal to noise in dB, 5 by default.
        max_snr_db: The greatest such ratio in dB, 20 by default.
        field: The waveform to change, "audio" by default.
        probability: The chance that a row is changed, from 0 to 1. By default every row is.
        sample_rate: The rate of `field` in Hz, needed only for audio that no step loaded or made, or that a function of
            yours resampled. By default it is the rate that earlier steps left, and one that disagrees with that is
            refused.

    Examples:
        >>> babble = steps.AddNoise("speech/manifest.json", min_snr_db=20, max_snr_db=20)
        >>> noise = petaudio.make_transform_spec(["asr", babble]).apply(audio, 16000)["audio"] - audio
        >>> round(float(np.mean(audio**2) / np.mean(noise**2)))
        100
    """

    noises: Any
    _: KW_ONLY
    min_snr_db: float = 5.0
    max_snr_db: float = 20.0

    def __post_init__(self) -> None:
        super().__post_init__()
        require_range("min_snr_db", self.min_snr_db, "max_snr_db", self.max_snr_db)

    def _open(self) -> Sounds:
        return Sounds(self.noises)

    def _memory(self) -> Memory:
        return Memory(
            row_copies=2,
            bytes_per_second=3 * self._sounds.most_bytes_per_second,
            worker_bytes=self._sounds.reading_bytes,
            held_bytes=self._sounds.held_bytes,
        )

    def _change(self, values: np.ndarray, random: np.random.Generator, rate: int) -> None:
        ratio = 10 ** (random.uniform(self.min_snr_db, self.max_snr_db) / 10)
        noise = self._audible(functools.partial(self._sounds.excerpt, random, values.shape[-1], rate))
        noise *= np.float32(np.sqrt(_power(values) / (ratio * _power(noise))))
        values += noise


@dataclass
class Reverberate(_WithSounds):
    """Convolve a waveform with a random channel of a random room's impulse response.

    The clip keeps its length and its power. The response's largest sample is taken as its direct path, and causes no
    delay. A response that cannot be read stops the loader whatever its `on_error`, since the row is not at fault.

    Args:
        responses: A dataset or its URL, a folder of audio or a NeMo manifest, as `AddNoise` takes its noises. No clip
            in it may be longer than 60 seconds.
        field: The waveform to change, "audio" by default.
        probability: The chance that a row is changed, from 0 to 1. By default every row is.
        sample_rate: The rate of `field` in Hz, needed only for audio that no step loaded or made, or that a function of
            yours resampled. By default it is the rate that earlier steps left, and one that disagrees with that is
            refused.

    Examples:
        >>> rooms = dataset  # A stand-in for a dataset of impulse responses.
        >>> spec = petaudio.make_transform_spec(["asr", steps.Reverberate(rooms, probability=0.5)])
        >>> spec.apply(audio, 16000)["audio"].shape
        (16000,)
    """

    responses: Any

    def _open(self) -> Sounds:
        sounds = Sounds(self.responses)
        if sounds.longest_seconds > _MAX_RESPONSE_SECONDS:
            raise OptionError(
                f"{sounds.name} has a clip of {sounds.longest_seconds:,.0f} s, which is no room's response; "
                "give Reverberate responses alone, and noises to AddNoise"
            )
        return sounds

    def _memory(self) -> Memory:
        sounds = self._sounds
        transforms = 32 * max(
            _SAMPLES_AT_ONCE, int(sounds.longest_seconds * max(sounds.most_bytes_per_second, 4 * 48000))
        )
        return Memory(row_copies=2, worker_bytes=sounds.reading_bytes + transforms, held_bytes=sounds.held_bytes)

    def _change(self, values: np.ndarray, random: np.random.Generator, rate: int) -> None:
        from scipy import fft

        response = self._audible(functools.partial(self._sounds.channel, random, rate))
        direct = int(np.abs(response).argmax())
        samples = values.shape[-1]
        power = _power(values)
        response = response[: direct + samples]
        size = 1 << (max(_LEAST_FFT, 2 * len(response)) - 1).bit_length()
        spectrum = fft.rfft(response, size)
        step = size - len(response) + 1
        together = min(-(-samples // step), max(1, _SAMPLES_AT_ONCE // size))
        for channel in np.atleast_2d(values):
            heard = np.zeros(samples + size, np.float32)
            for first in range(0, samples, together * step):
                starts = range(first, min(samples, first + together * step), step)
                blocks = np.zeros((len(starts), size), np.float32)
                for block, start in zip(blocks, starts, strict=True):
                    block[: min(step, samples - start)] = channel[start : start + step]
                spectra = fft.rfft(blocks)
                spectra *= spectrum
                for block, start in zip(fft.irfft(spectra, overwrite_x=True), starts, strict=True):
                    heard[start : start + size] += block
            channel[:] = heard[direct : direct + samples]
        values *= np.float32(np.sqrt(power / (_power(values) or 1)))


def _power(values: np.ndarray) -> float:
    flat = values.reshape(-1)  # Short sums keep float32 exact enough, and need no array of squares.
    whole = flat[: len(flat) // 1024 * 1024].reshape(-1, 1024)
    return float(np.einsum("ij,ij->i", whole, whole).sum(dtype=float) + np.square(flat[whole.size :]).sum()) / len(flat)
