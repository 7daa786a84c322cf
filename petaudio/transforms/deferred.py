"""The host's half of the steps that run on a device.

In place of its output, such a step leaves a *placeholder*: an array of the right length and no height, which later
steps can measure and pad. What the device will need goes into two hidden fields: each row's arguments, random draws
included, and its waveform.
"""

import dataclasses
from collections.abc import Collection, Mapping
from dataclasses import dataclass

import numpy as np

from petaudio.audio.arrays import Arrays, Shapes
from petaudio.transforms.chain import Chain
from petaudio.transforms.fields import Field, Fields
from petaudio.transforms.piece import Piece
from petaudio.transforms.steps.arguments import floats
from petaudio.transforms.steps.base import BuiltinStep, Known
from petaudio.transforms.steps.kaldi import KaldiFbank
from petaudio.transforms.steps.padding import GateTargets, Pad
from petaudio.transforms.steps.spectral import Framing
from petaudio.transforms.time_first import bands_first
from petaudio.transforms.transform import Transform


@dataclass(frozen=True)
class Deferred(BuiltinStep):
    """A `step` that writes `fields` on the device. If it `sends_wave`, its input comes from the host."""

    step: BuiltinStep
    number: int
    fields: Fields
    sends_wave: bool

    @property
    def title(self) -> str:
        return f"{self.step.title} (host)"

    @property
    def arguments(self) -> str:
        return f"__arguments_{self.number}"

    @property
    def wave(self) -> str:
        return f"__wave_{self.number}"

    @property
    def hidden(self) -> dict[str, Field]:
        arguments = {self.arguments: Field(np.float64, (1 + self.step.device_argument_count,))}
        return arguments | ({self.wave: Field(np.float32, (None,))} if self.sends_wave else {})

    def needs(self) -> Collection[str] | None:
        return self.step.needs()

    def describe(self, fields: Fields) -> Mapping[str, Field]:
        lengths = {name: (field.shape or (None,))[-1] for name, field in self.fields.items()}
        return {name: Field(np.float32, (0, length)) for name, length in lengths.items()} | self.hidden

    def output_shapes(self, known: Known) -> Mapping[str, Shapes]:
        shapes = self._placeholders(self.step.output_shapes(known))
        if shapes and self.sends_wave and isinstance(self.step, Framing):
            audio = known[self.step.field]
            shapes[self.wave] = audio.with_lengths(audio.lengths + 2 * self.step.stft.margin)
        return shapes

    def run(self, piece: Piece) -> None:
        shapes, arguments = self.step.device_arguments(piece, self.fields)
        if not len(piece):
            return
        if self.sends_wave and isinstance(self.step, Framing):
            audio = floats(piece, self.step.field)
            wave = piece.allocate(self.wave, self.output_shapes({self.step.field: audio})[self.wave])
            piece.compute(self.step.stft.pad, audio, wave)
        for name, placeholder in self._placeholders(shapes).items():
            piece.allocate(name, placeholder)
        piece.columns[self.arguments] = Arrays.of_block(np.column_stack([placeholder.lengths, arguments.astype(float)]))

    def _placeholders(self, shapes: Mapping[str, Shapes]) -> dict[str, Shapes]:
        return {
            name: Shapes([(0,)] * len(each.lengths), 0 * each.heights, each.lengths, each.rates)
            for name, each in shapes.items()
            if name in self.fields
        }


def deferred_steps(transform: Transform) -> list[Deferred]:
    return [step for step in transform.steps if isinstance(step, Deferred)]


def defer(chain: Chain) -> Chain:
    """Defer the steps that can run on a device. One stays on the host if a step there reads its output."""
    turned = dataclasses.replace(chain, steps=tuple(bands_first(chain.steps)))
    found, needed = _most_deferred(turned), [at for at, step in enumerate(turned.steps) if isinstance(step, KaldiFbank)]
    chain, found = (turned, found) if found.keys() >= set(needed) else (chain, _most_deferred(chain))
    steps: list[BuiltinStep] = []
    for place, step in enumerate(chain.steps):
        steps += [found.get(place, step)]
        steps += [Pad(found[place].wave)] if place in found and found[place].sends_wave else []
    hidden = [name for each in found.values() for name in each.hidden]
    return dataclasses.replace(chain, steps=tuple(steps), outputs=(*chain.outputs, *hidden))


def _most_deferred(chain: Chain) -> dict[int, Deferred]:
    on_host: set[int] = set()
    while isinstance(found := _deferred(chain, on_host), int):
        on_host.add(found)
    return found


def _deferred(chain: Chain, on_host: Collection[int]) -> dict[int, Deferred] | int:
    """Find the deferred steps by their places; or the place of a further step that must stay on the host."""
    fields: dict[str, Field] = {}
    makers: dict[str, int] = {}  # Of each field that is on the device.
    found: dict[int, Deferred] = {}
    for place, step in enumerate(chain.steps):
        needs, described = step.needs(), step.describe(fields)
        read = [makers[name] for name in makers if needs is None or step.writes_more or name in needs]
        if place not in on_host and step.runs_on_device(fields, makers):
            found[place] = Deferred(step, len(found), described, isinstance(step, Framing) and not read)
            makers |= dict.fromkeys(described, read[0] if read and not isinstance(step, Framing) else place)
        elif read and not (isinstance(step, GateTargets) or (isinstance(step, Pad) and step.axis == -1)):
            return read[0]
        else:
            makers = {name: maker for name, maker in makers.items() if name not in described}
        # A function may have changed any shape.
        fields = dict.fromkeys(fields, Field(np.float32, None)) if step.writes_more else fields | dict(described)
    padded = {step.field for step in chain.steps if isinstance(step, Pad)}
    ragged = (
        maker
        for name, maker in makers.items()
        if name in chain.outputs and name not in chain.removed and not (fields[name].fixed or name in padded)
    )
    return next(ragged, found)
