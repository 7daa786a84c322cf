"""Augmentation with recorded noise and recorded rooms."""

from collections.abc import Mapping
from dataclasses import KW_ONLY, dataclass
from typing import Any

import numpy as np

from petaudio.audio.arrays import FLOAT32, Arrays, Shapes
from petaudio.audio.rooms import convolving_bytes, reverberate
from petaudio.base.checks import require_int, require_range
from petaudio.errors import OptionError
from petaudio.transforms.draws import between
from petaudio.transforms.piece import Piece
from petaudio.transforms.schema import Schema
from petaudio.transforms.sounds import Sounds
from petaudio.transforms.step import Memory
from petaudio.transforms.steps.augmentation import Augmentation
from petaudio.transforms.steps.base import require_rates, sample_rates

# Enough to find the sound in a recording that is digital silence nearly throughout.
_DRAWS = 2000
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

    def _change(self, values: Arrays, draws: np.ndarray, piece: Piece, rows: np.ndarray) -> None:
        rates = require_rates(values, self.field, self, self.sample_rate).astype(np.int64)
        for _ in range(_DRAWS):
            silent = np.flatnonzero(self._use_sounds(values, draws, rates))
            if not len(silent):
                return
            values = values[silent]
            rates = rates[silent]
            rows = rows[silent]
            draws = np.array([piece.generator(row).random(self._draw_count) for row in rows.tolist()]).T
        raise OptionError(f"{_DRAWS:,} stretches drawn from {self._sounds.name} were all silent; give clips with sound")

    def _use_sounds(self, values: Arrays, draws: np.ndarray, rates: np.ndarray) -> np.ndarray:
        """Change each row in place with a sound that its draws choose, and tell which of those were silent."""
        raise NotImplementedError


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
            bytes_per_second=3 * FLOAT32.itemsize * self._sounds.highest_rate,
            worker_bytes=self._sounds.reading_bytes,
            held_bytes=self._sounds.held_bytes,
        )

    @property
    def _draw_count(self) -> int:
        return 4

    def _use_sounds(self, values: Arrays, draws: np.ndarray, rates: np.ndarray) -> np.ndarray:
        from petaudio.audio.kernels.augmentation import add_noises

        ratios = 10 ** (between(draws[2], self.min_snr_db, self.max_snr_db) / 10)
        turns = draws[3].copy()
        is_silent = np.empty(len(values), bool)
        for rows, noises in self._sounds.stretches(draws, values.lengths, rates):
            spans = values.spans[rows]
            add_noises(values.data, spans, noises.data, noises.spans, ratios[rows], turns[rows], is_silent[rows])
        return is_silent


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
        samples = int(sounds.longest_seconds * max(sounds.highest_rate, 48000))
        worker_bytes = sounds.reading_bytes + convolving_bytes(samples)
        return Memory(row_copies=2, worker_bytes=worker_bytes, held_bytes=sounds.held_bytes)

    @property
    def _draw_count(self) -> int:
        return 2

    def _use_sounds(self, values: Arrays, draws: np.ndarray, rates: np.ndarray) -> np.ndarray:
        runs = self._sounds.channels(draws, rates)
        return np.concatenate([reverberate(values[rows], responses) for rows, responses in runs])
