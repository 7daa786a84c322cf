"""Steps that make and change waveforms: float32 [samples], or [channels, samples] where channels are kept."""

import functools
import os
from collections.abc import Collection, Mapping
from dataclasses import KW_ONLY, dataclass

import numpy as np

from petaudio.audio.resample import resample
from petaudio.audio.soundfont import Voice
from petaudio.audio.synthesis import synthesize_note
from petaudio.base.checks import require_flag, require_int, require_positive
from petaudio.errors import AudioError, OptionError
from petaudio.transforms.step import Row, RowContext, Step
from petaudio.transforms.transform import Field, Inputs


@dataclass(frozen=True)
class Resample(Step):
    """Bring `field` to `sample_rate`. `source_rate` is needed only for audio that no step loaded or made."""

    sample_rate: int
    _: KW_ONLY
    field: str = "audio"
    source_rate: int | None = None

    def __post_init__(self) -> None:
        require_int("sample_rate", self.sample_rate)
        if self.source_rate is not None:
            require_int("source_rate", self.source_rate)

    def needs(self) -> Collection[str]:
        return (self.field,)

    def gives(self, known: Mapping[str, Field]) -> Mapping[str, Field]:
        return {self.field: Field(np.float32, (*leading_axes(known, self.field), None))}

    def apply(self, row: Row, context: RowContext) -> None:
        source_rate = context.sample_rate(self.field, self.source_rate, "Resample a source_rate")
        empty = functools.partial(context.empty, self.field)
        row[self.field] = resample(waveform(row, self.field), source_rate, self.sample_rate, empty)
        context.sample_rates[self.field] = self.sample_rate


@dataclass(frozen=True)
class CropOrPad(Step):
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

    def gives(self, known: Mapping[str, Field]) -> Mapping[str, Field]:
        audio = {self.field: Field(np.float32, (*leading_axes(known, self.field), self.samples))}
        return audio | ({self.lengths: Field(np.int64, ())} if self.lengths else {})

    def apply(self, row: Row, context: RowContext) -> None:
        audio = waveform(row, self.field)
        spare = audio.shape[-1] - self.samples
        if self.lengths:
            row[self.lengths] = np.int64(min(audio.shape[-1], self.samples))
        if not spare:
            row[self.field] = audio
        elif spare > 0:
            start = int(context.random.integers(spare + 1)) if self.random else 0
            row[self.field] = audio[..., start : start + self.samples]
        else:
            row[self.field] = padded = context.empty(self.field, (*audio.shape[:-1], self.samples))
            padded[..., :spare], padded[..., spare:] = audio, 0


@dataclass(frozen=True, kw_only=True)
class SynthesizeNote(Step):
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

    @property
    def _voice(self) -> Voice | None:
        return None if self.soundfont is None else Voice(os.fspath(self.soundfont), self.bank, self.preset)

    def bind(self, inputs: Inputs) -> Step:
        if voice := self._voice:
            voice.check()  # Now, or each row would be blamed.
        return self

    def needs(self) -> Collection[str]:
        return (self.pitch_column, self.velocity_column)

    def gives(self, known: Mapping[str, Field]) -> Mapping[str, Field]:
        return {self.field: Field(np.float32, (round(self.seconds * self.sample_rate),))}

    def apply(self, row: Row, context: RowContext) -> None:
        voice = self._voice
        render, options = (voice.render, _TIMING) if voice else (synthesize_note, _TIMING + _TONE)
        sound = {name: getattr(self, name) for name in options}
        row[self.field] = render(row[self.pitch_column], row[self.velocity_column], **sound)
        context.sample_rates[self.field] = self.sample_rate


_TIMING = ("sample_rate", "seconds", "held_seconds")
_TONE = ("harmonics", "attack_seconds", "decay_seconds", "sustain", "release_seconds")


def waveform(row: Row, field: str) -> np.ndarray:
    audio = row[field]
    if not isinstance(audio, np.ndarray) or audio.ndim not in (1, 2):
        raise AudioError(f"{field!r} is {audio!r:.60} and not a waveform; put LoadAudio before this step")
    return audio.astype(np.float32, copy=False)


def leading_axes(known: Mapping[str, Field], field: str) -> tuple[int | None, ...]:
    """The channel axis of a waveform, if it has one."""
    return (known[field].shape or ())[:-1] if field in known else ()


def same_shape(known: Mapping[str, Field], field: str) -> dict[str, Field]:
    """What a step gives that changes only the values of `field`."""
    return {field: Field(np.float32, known[field].shape if field in known else None)}
