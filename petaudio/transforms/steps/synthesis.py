"""The step that renders a MIDI note."""

import functools
import os
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from petaudio.audio.arrays import Shapes
from petaudio.audio.soundfont import Voice
from petaudio.audio.synthesis import Envelope, render_notes, require_midi, tones
from petaudio.base.checks import require_int, require_positive
from petaudio.errors import OptionError, TransformError
from petaudio.transforms.piece import Piece
from petaudio.transforms.schema import Field, Schema
from petaudio.transforms.step import Memory
from petaudio.transforms.steps.base import DeviceStep

if TYPE_CHECKING:
    from torch import Tensor

_MIDI_NUMBERS = frozenset(range(128))


@dataclass(kw_only=True)
class SynthesizeNote(DeviceStep):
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

    memory = Memory()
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
            self.soundfont = os.path.abspath(os.path.expanduser(self.soundfont))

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

    def bind(self, schema: Schema) -> None:
        if self._voice and schema.inputs:
            self._voice.check()  # Now, or each row would be blamed.
        self.reads = [self.pitch_column, self.velocity_column]
        schema.derive(self.field, Field(np.float32, (self._frames,), sample_rate=self.sample_rate), None)

    def run(self, piece: Piece) -> None:
        pitches, velocities = self._notes(piece)
        if not len(piece):
            return
        notes = piece.allocate(self.field, self._shapes(len(piece))[self.field])
        if self._voice:
            piece.each(functools.partial(self._play, self._voice), notes.rows(), pitches, velocities)
        else:
            render_notes(self._envelope, tones(pitches, velocities, self.sample_rate, self.harmonics), notes)

    def _play(self, voice: Voice, note: np.ndarray, pitch: Any, velocity: Any) -> None:
        note[...] = voice.render(
            pitch, velocity, sample_rate=self.sample_rate, seconds=self.seconds, held_seconds=self.held_seconds
        )

    def runs_on_device(self, fields: Mapping[str, Field], on_device: Collection[str]) -> bool:
        return self.soundfont is None and not {self.pitch_column, self.velocity_column} & set(on_device)

    def device_arguments(self, piece: Piece, fields: Mapping[str, Field]) -> tuple[Mapping[str, Shapes], np.ndarray]:
        table = tones(*self._notes(piece), self.sample_rate, self.harmonics)
        return self._shapes(len(table)), table

    def run_on_device(self, values: "Tensor", arguments: "Tensor", host_arguments: np.ndarray) -> dict[str, "Tensor"]:
        from petaudio.audio import tensors

        return {self.field: tensors.synthesize(arguments[:, 1:], self._frames, self.harmonics, self._envelope)}

    def _shapes(self, rows: int) -> dict[str, Shapes]:
        return {self.field: Shapes.alike(rows, (self._frames,), rate=self.sample_rate)}

    def _notes(self, piece: Piece) -> tuple[np.ndarray, np.ndarray]:
        """Get the pitches and the velocities. A row fails unless both are MIDI's."""
        pitches = piece.values(self.pitch_column)
        velocities = piece.values(self.velocity_column)
        if (
            isinstance(pitches, np.ndarray)
            and isinstance(velocities, np.ndarray)
            and _MIDI_NUMBERS.issuperset(pitches.tolist() + velocities.tolist())
        ):
            return pitches, velocities
        piece.each(_require_note, pitches, velocities)
        return np.asarray(piece.values(self.pitch_column)), np.asarray(piece.values(self.velocity_column))


def _require_note(pitch: Any, velocity: Any) -> None:
    try:
        require_midi(pitch, velocity)
    except OptionError as error:  # Here they are a row's values, and no options.
        raise TransformError(str(error)) from None
