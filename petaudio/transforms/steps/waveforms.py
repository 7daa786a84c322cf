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
    """Bring `field` to `sample_rate`. `source_rate` is needed only for audio that no step loaded or made."""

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
    """Make `field` exactly `samples` long: cut from the start (or at `random`), or add zeros at the end.

    `lengths` names a field for the number of samples that are not padding.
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
    """Render the row's MIDI pitch and velocity into `field`. See `petaudio.synthesize_note` for the sound.

    With `soundfont`, the path of a local .sf2 file, its `preset` in `bank` plays the note, and shapes its envelope.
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
