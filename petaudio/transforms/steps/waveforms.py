"""Steps that make and change waveforms: float32 [samples], or [channels, samples] where channels are kept."""

import functools
import os
from collections.abc import Collection, Mapping
from dataclasses import KW_ONLY, dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from petaudio.audio.arrays import Arrays, Shapes
from petaudio.audio.resample import resample, resampled_lengths
from petaudio.audio.soundfont import Voice
from petaudio.audio.synthesis import Envelope, render_notes, require_midi, tones
from petaudio.base.checks import (
    require_flag,
    require_int,
    require_positive,
)
from petaudio.errors import OptionError
from petaudio.transforms.fields import Field, Fields, Inputs
from petaudio.transforms.piece import Piece
from petaudio.transforms.steps.arguments import (
    floats,
    leading_axes,
    require_rates,
    sample_rates,
)
from petaudio.transforms.steps.base import BuiltinStep, Known
from petaudio.transforms.work import for_each

if TYPE_CHECKING:
    from torch import Tensor

_MIDI_NUMBERS = frozenset(range(128))
resample_rows = functools.partial(for_each, resample)


@dataclass(frozen=True)
class Resample(BuiltinStep):
    """Bring a waveform to a sample rate with soxr, as `librosa.resample` does.

    A clip that has that rate already is left as it is.

    Args:
        sample_rate: The rate to reach, in Hz.
        field: The waveform to change, "audio" by default.
        source_rate: The rate of `field` in Hz, needed only for audio that no step loaded or made, or that a function of
            yours resampled. By default it is the rate that earlier steps left, and one that disagrees with that is
            refused.

    Examples:
        >>> spec = petaudio.make_transform_spec([steps.LoadAudio(), steps.Resample(8000)])
        >>> spec.apply(audio, 16000)["audio"].shape
        (8000,)
    """

    sample_rate: int
    _: KW_ONLY
    field: str = "audio"
    source_rate: int | None = None

    copies_rows = True

    def __post_init__(self) -> None:
        require_int("sample_rate", self.sample_rate)
        if self.source_rate is not None:
            require_int("source_rate", self.source_rate)

    def needs(self) -> Collection[str]:
        return (self.field,)

    def describe(self, fields: Fields) -> Mapping[str, Field]:
        return {self.field: Field(np.float32, (*leading_axes(fields, self.field), None))}

    def output_shapes(self, known: Known) -> Mapping[str, Shapes]:
        if not isinstance(audio := known.get(self.field), Shapes):
            return {}
        if (rates := sample_rates(audio, self.field, self, "source_rate", self.source_rate)) is None:
            return {}
        if rates is audio.rates and audio.certain and set(rates.tolist()) == {self.sample_rate}:
            return {self.field: audio}
        lengths = resampled_lengths(audio.lengths, rates, self.sample_rate)
        return {self.field: Shapes(audio.leading, audio.heights, lengths, 0 * rates + self.sample_rate)}

    def run(self, piece: Piece) -> None:
        audio = piece.columns[self.field] = floats(piece, self.field)
        if (shapes := self.output_shapes({self.field: audio}).get(self.field)) is not audio:
            rates = require_rates(audio, self.field, self, "source_rate", self.source_rate)
            assert shapes and shapes.rates is not None
            piece.compute(
                resample_rows, audio, rates.tolist(), shapes.rates.tolist(), piece.allocate(self.field, shapes)
            )


@dataclass(frozen=True)
class CropOrPad(BuiltinStep):
    """Give a waveform a fixed length, by cutting it or by adding zeros at its end.

    The rows of a batch then form one tensor. Directly after `LoadAudio`, or after that and `Resample`, a long file is
    decoded only as far as the crop needs.

    Args:
        samples: The length to reach, in samples.
        field: The waveform to change, "audio" by default.
        random: Whether a longer clip is cut at a random place. By default its start is kept.
        lengths: A name for a further int64 field, with the number of samples that are not padding. By default there is
            none.

    Examples:
        >>> spec = petaudio.make_transform_spec([steps.LoadAudio(), steps.CropOrPad(24000, lengths="length")])
        >>> row = spec.apply(audio, 16000)
        >>> row["audio"].shape, int(row["length"])
        ((24000,), 16000)
    """

    samples: int
    _: KW_ONLY
    field: str = "audio"
    random: bool = False
    lengths: str | None = None

    def __post_init__(self) -> None:
        require_int("samples", self.samples)
        require_flag("random", self.random)

    def needs(self) -> Collection[str]:
        return (self.field,)

    def describe(self, fields: Fields) -> Mapping[str, Field]:
        audio = {self.field: Field(np.float32, (*leading_axes(fields, self.field), self.samples))}
        return audio | ({self.lengths: Field(np.int64, ())} if self.lengths else {})

    def output_shapes(self, known: Known) -> Mapping[str, Shapes]:
        if not isinstance(audio := known.get(self.field), Shapes):
            return {}
        if set(audio.lengths.tolist()) == {self.samples}:
            return {self.field: audio}
        return {self.field: audio.with_lengths(0 * audio.lengths + self.samples)}

    def run(self, piece: Piece) -> None:
        audio = piece.columns[self.field] = floats(piece, self.field)
        if self.lengths:
            piece.columns[self.lengths] = np.minimum(audio.lengths, self.samples)
        if (shapes := self.output_shapes({self.field: audio})[self.field]) is audio:
            return
        starts = np.zeros(len(audio), np.int64)
        for row, length in enumerate(audio.lengths.tolist() if self.random else ()):
            if length > self.samples:
                starts[row] = piece.generator(row).integers(length - self.samples + 1)
        piece.compute(Arrays.copy_from, piece.allocate(self.field, shapes), audio, starts)


@dataclass(frozen=True, kw_only=True)
class SynthesizeNote(BuiltinStep):
    """Render the row's MIDI pitch and velocity as a waveform, float32 [round(seconds * sample_rate)].

    The sound is that of `petaudio.synthesize_note`: band-limited harmonics with a linear envelope, scaled by the
    velocity. A row whose pitch or velocity is not from 0 to 127 is an error.

    Args:
        field: The field to write, "synth_audio" by default.
        pitch_column: The column of MIDI pitches, where 69 is 440 Hz. The default is "pitch".
        velocity_column: The column of MIDI velocities, "velocity" by default.
        sample_rate: The waveform's rate in Hz, 16000 by default.
        seconds: The waveform's length in seconds, 4 by default.
        held_seconds: The seconds from the note's start to its release, 3 by default.
        harmonics: How many harmonics of a sawtooth the tone has, 16 by default.
        attack_seconds: The seconds in which the envelope rises to 1, 0.01 by default.
        decay_seconds: The seconds in which it then falls to `sustain`, 0.3 by default.
        sustain: The level at which it stays while the note is held, from 0 to 1. The default is 0.6.
        release_seconds: The seconds in which it falls to 0 after the release, 0.5 by default.
        soundfont: The path of a local .sf2 file, whose preset then plays the note for `held_seconds` with its own
            envelope. That needs `pip install --no-deps tinysoundfont`. The font is loaded once for the process, outside
            the memory budget. None by default.
        preset: The number of the SoundFont's preset, 0 by default.
        bank: The number of the bank that holds that preset, 0 by default.

    Examples:
        >>> spec = petaudio.make_transform_spec([steps.LoadAudio(), steps.SynthesizeNote(seconds=0.5)])
        >>> spec.apply(audio, 16000, pitch=69, velocity=100)["synth_audio"].shape
        (8000,)
    """

    field: str = "synth_audio"
    pitch_column: str = "pitch"
    velocity_column: str = "velocity"
    sample_rate: int = 16000
    seconds: float = 4.0
    held_seconds: float = 3.0
    harmonics: int = 16
    attack_seconds: float = 0.01
    decay_seconds: float = 0.3
    sustain: float = 0.6
    release_seconds: float = 0.5
    soundfont: str | os.PathLike[str] | None = None
    preset: int = 0
    bank: int = 0

    device_argument_count = 3

    def __post_init__(self) -> None:
        require_int("sample_rate", self.sample_rate)
        require_int("harmonics", self.harmonics)
        require_positive("seconds", self.seconds)
        for name in ("held_seconds", "attack_seconds", "decay_seconds", "release_seconds", "sustain"):
            if getattr(self, name) != 0:
                require_positive(name, getattr(self, name))
        if self.sustain > 1:
            raise OptionError(f"sustain={self.sustain} must lie between 0 and 1")
        require_int("preset", self.preset, 0)
        require_int("bank", self.bank, 0)
        if self.soundfont is not None:
            if not isinstance(self.soundfont, str | os.PathLike):
                raise OptionError(f"soundfont={self.soundfont!r:.60} must be the path of an .sf2 file")
            object.__setattr__(self, "soundfont", os.path.abspath(os.path.expanduser(self.soundfont)))

    @functools.cached_property
    def _frames(self) -> int:
        return round(self.seconds * self.sample_rate)

    @functools.cached_property
    def _envelope(self) -> Envelope:
        times = self.attack_seconds, self.decay_seconds, self.sustain, self.held_seconds, self.release_seconds
        return Envelope.of(self.sample_rate, *times)

    @property
    def _voice(self) -> Voice | None:
        return None if self.soundfont is None else Voice(os.fspath(self.soundfont), self.bank, self.preset)

    def bind(self, inputs: Inputs) -> BuiltinStep:
        if voice := self._voice:
            voice.check()  # Now, or each row would be blamed.
        return self

    def needs(self) -> Collection[str]:
        return (self.pitch_column, self.velocity_column)

    def describe(self, fields: Fields) -> Mapping[str, Field]:
        return {self.field: Field(np.float32, (self._frames,))}

    def output_shapes(self, known: Known) -> Mapping[str, Shapes]:
        pitches = known.get(self.pitch_column)
        return {} if pitches is None else self._shapes(len(pitches))

    def run(self, piece: Piece) -> None:
        pitches, velocities = self._notes(piece)
        notes = piece.allocate(self.field, self._shapes(len(piece))[self.field])
        if voice := self._voice:
            timing: dict[str, Any] = {
                "sample_rate": self.sample_rate,
                "seconds": self.seconds,
                "held_seconds": self.held_seconds,
            }
            render = functools.partial(for_each, lambda note, *key: np.copyto(note, voice.render(*key, **timing)))
            piece.compute(render, notes, pitches, velocities)
        else:
            table = tones(pitches, velocities, self.sample_rate, self.harmonics)
            piece.compute(functools.partial(render_notes, self._envelope), table, notes)

    def runs_on_device(self, fields: Fields, on_device: Collection[str]) -> bool:
        return self.soundfont is None and not {self.pitch_column, self.velocity_column} & set(on_device)

    def device_arguments(self, piece: Piece, fields: Fields) -> tuple[Mapping[str, Shapes], np.ndarray]:
        table = tones(*self._notes(piece), self.sample_rate, self.harmonics)
        return self._shapes(len(table)), table

    def run_on_device(self, values: "Tensor", arguments: "Tensor", host_arguments: np.ndarray) -> dict[str, "Tensor"]:
        from petaudio.audio import tensors

        return {self.field: tensors.synthesize(arguments[:, 1:], self._frames, self.harmonics, self._envelope)}

    def _shapes(self, rows: int) -> dict[str, Shapes]:
        return {self.field: Shapes.alike(rows, (self._frames,), rate=self.sample_rate)}

    def _notes(self, piece: Piece) -> tuple[np.ndarray, np.ndarray]:
        """Get the pitches and the velocities. A row fails unless both are MIDI's."""
        pitches, velocities = piece.values(self.pitch_column), piece.values(self.velocity_column)
        plain = isinstance(pitches, np.ndarray) and isinstance(velocities, np.ndarray)
        if plain and {*pitches.tolist(), *velocities.tolist()} <= _MIDI_NUMBERS:  # type: ignore[union-attr]
            return pitches, velocities  # type: ignore[return-value]
        piece.each(require_midi, pitches, velocities)
        return np.asarray(piece.values(self.pitch_column)), np.asarray(piece.values(self.velocity_column))
