"""The host's half of the steps that run on a device.

In place of its output, such a step leaves an array of the right length and no height, which later steps can measure
and pad. What the device will need, random draws included, goes into a *note* and a *wave*, two hidden fields.
"""

import dataclasses
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from petaudio.audio.synthesis import tone
from petaudio.transforms.chain import Chain
from petaudio.transforms.step import Row, RowContext, Step
from petaudio.transforms.steps.augmentation import SpecAugment
from petaudio.transforms.steps.features import MelSpectrogram, Normalize
from petaudio.transforms.steps.load import LoadAudio
from petaudio.transforms.steps.padding import GateTargets, Pad
from petaudio.transforms.steps.spectral import Framing
from petaudio.transforms.steps.waveforms import SynthesizeNote, waveform
from petaudio.transforms.transform import Field

# A wave is sent multiplied by this, so that an unchanged 16-bit clip fits int16.
WAVE_SCALE = 32768
_PROBED_SAMPLES = 64


@dataclass(frozen=True)
class Deferred(Step):
    """`step` writes `fields`. A note is float64: the output's length, then what that kind of step needs."""

    step: Step
    number: int
    fields: Mapping[str, Field]
    sends_wave: bool

    @property
    def title(self) -> str:
        return f"{self.step.title} (host)"

    @property
    def note(self) -> str:
        return f"__note_{self.number}"

    @property
    def wave(self) -> str:
        return f"__wave_{self.number}"

    @property
    def hidden(self) -> dict[str, Field]:
        masks = self.step.freq_masks + self.step.time_masks if isinstance(self.step, SpecAugment) else 0
        note = {self.note: Field(np.float64, (max(4, 1 + 2 * masks),))}
        return note | ({self.wave: Field(np.float32, (None,))} if self.sends_wave else {})

    def needs(self) -> Collection[str] | None:
        return self.step.needs()

    def gives(self, known: Mapping[str, Field]) -> Mapping[str, Field]:
        hollow = {name: Field(np.float32, (0, _shape(field)[-1])) for name, field in self.fields.items()}
        return hollow | self.hidden

    def apply(self, row: Row, context: RowContext) -> None:
        values = self._note(row, context)
        row[self.note] = note = np.zeros(_shape(self.hidden[self.note])[0] or 0)
        note[: len(values)] = values
        row.update(dict.fromkeys(self.fields, np.empty((0, int(values[0])), np.float32)))

    def _note(self, row: Row, context: RowContext) -> Sequence[float]:
        step = self.step
        if isinstance(step, SynthesizeNote):
            context.sample_rates[step.field] = step.sample_rate
            sound = tone(row[step.pitch_column], row[step.velocity_column], step.sample_rate, step.harmonics)
            return round(step.seconds * step.sample_rate), *sound
        assert isinstance(step, Framing | Normalize | SpecAugment)
        length = row[step.field].shape[-1]
        if isinstance(step, Framing):
            if self.sends_wave:
                row[self.wave] = _packed(step._stft.padded(waveform(row, step.field)), narrow=not context.largest)
            if not isinstance(step, MelSpectrogram):
                return [step._stft.frames(length)]
            rate = context.sample_rate(step.field, step.sample_rate, f"{step.title} a sample_rate")
            return step._stft.whole_frames(length), rate
        if isinstance(step, SpecAugment) and context.random.random() < step.probability and length:
            runs = step._runs(_shape(self.fields[step.field])[0] or 0, length, context.random)
            return length, *(edge for run in runs for edge in (run.start, run.stop))
        return [length]


def _shape(field: Field) -> tuple[int | None, ...]:
    return field.shape or ()


def _packed(samples: np.ndarray, *, narrow: bool) -> np.ndarray:
    scaled = samples * np.float32(WAVE_SCALE)
    probe = scaled[:: max(1, len(scaled) // _PROBED_SAMPLES)]
    if narrow and np.array_equal(probe, np.rint(probe)):
        with np.errstate(invalid="ignore"):
            if np.array_equal(whole := scaled.astype(np.int16), scaled):
                return whole
    return scaled


def defer(chain: Chain) -> tuple[Chain, list[Deferred]]:
    """The chain for the host, and its deferred steps. One stays on the host if a step there reads its output."""
    on_host: set[int] = set()
    while isinstance(found := _deferred(chain, on_host), int):
        on_host.add(found)
    steps: list[Step] = []
    for place, step in enumerate(chain.steps):
        steps += [found.get(place, step)]
        steps += [Pad(found[place].wave)] if place in found and found[place].sends_wave else []
    hidden = [name for each in found.values() for name in each.hidden]
    return dataclasses.replace(chain, steps=tuple(steps), outputs=(*chain.outputs, *hidden)), list(found.values())


def _deferred(chain: Chain, on_host: Collection[int]) -> dict[int, Deferred] | int:
    """The deferred steps by their places; or the place of a further step that must stay on the host."""
    known: dict[str, Field] = {}
    makers: dict[str, int] = {}  # Of each field that is on the device.
    found: dict[int, Deferred] = {}
    for place, step in enumerate(chain.steps):
        needs, gives = () if isinstance(step, LoadAudio) else step.needs(), step.gives(known)
        read = [makers[name] for name in makers if needs is None or gives is None or name in needs]
        if gives and place not in on_host and _runs_on_device(step, known, makers):
            found[place] = Deferred(step, len(found), gives, isinstance(step, Framing) and not read)
            makers |= dict.fromkeys(gives, read[0] if read and not isinstance(step, Framing) else place)
        elif read and not isinstance(step, Pad | GateTargets):
            return read[0]
        else:
            makers = {name: maker for name, maker in makers.items() if name not in (gives or ())}
        # A function may have changed any shape.
        known = known | dict(gives) if gives is not None else dict.fromkeys(known, Field(np.float32, None))
    padded = {step.field for step in chain.steps if isinstance(step, Pad)}
    ragged = (
        maker
        for name, maker in makers.items()
        if name in chain.outputs and name not in chain.removed and not (known[name].fixed or name in padded)
    )
    return next(ragged, found)


def _runs_on_device(step: Step, known: Mapping[str, Field], on_device: Collection[str]) -> bool:
    if isinstance(step, SynthesizeNote):
        return step.soundfont is None and not {step.pitch_column, step.velocity_column} & set(on_device)
    if not isinstance(step, Framing | Normalize | SpecAugment) or step.field not in known:
        return False
    axes = len(_shape(known[step.field]))
    if isinstance(step, Framing):
        return axes == 1
    return step.field in on_device and (axes == 2 or isinstance(step, Normalize))
