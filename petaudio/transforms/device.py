"""The host's half of the steps that run on a device, and the memory that they take there. Nothing here needs torch.

In place of its output, such a step leaves a *placeholder*: an array of the right length and no height, which later
steps can measure and pad. What the device will need goes into two hidden fields: each row's arguments, random draws
included, and its waveform.
"""

import copy
import dataclasses
import math
import os
import re
from collections.abc import Collection, Mapping, Sequence
from typing import Any

import numpy as np

from petaudio.audio.arrays import Arrays, Shapes
from petaudio.audio.spectra import DEVICE_FRAME_STEP
from petaudio.base.units import KIB, MIB
from petaudio.transforms.piece import NOTE, Piece
from petaudio.transforms.plan import Plan
from petaudio.transforms.schema import Field, Schema
from petaudio.transforms.step import Bound, Memory, Step, bind_all
from petaudio.transforms.steps.base import DeviceStep, floats
from petaudio.transforms.steps.padding import Pad
from petaudio.transforms.steps.spectral import Framing, Spectrogram
from petaudio.transforms.steps.targets import FrameTargets, GateTargets

# Deferred steps work on as many rows at a time as fit this, and on at least one.
SCRATCH_BYTES = 64 * MIB
# For each sample of a frame: windowed, transformed, the FFT's own workspace, and magnitudes in float64.
_FRAMED_SAMPLE_BYTES = 24
# For each value that a step writes: it, and the copies made on the way.
_VALUE_BYTES = 24
# torch's default on Hopper and later; earlier GPUs take 8 MiB. Asking which this one is would start CUDA.
_WORKSPACE_BYTES = 32 * MIB


class Deferred(Step):
    """A step that writes `fields` on the device, as [bands, frames]. Those that are `turned` are delivered transposed.

    If it `sends_wave`, its input comes from the host.
    """

    memory = Memory()

    def __init__(self, bound: Bound, number: int, sends_wave: bool) -> None:
        assert isinstance(bound.step, DeviceStep)
        self.step = bound.step
        self._on_host = bound.schema
        self.sends_wave = sends_wave
        self.title = f"{bound.step.title} (host)"
        self.reads = bound.reads
        self.augments = bound.step.augments
        self.arguments = f"__arguments_{number}"
        self.wave = f"__wave_{number}"
        written = {name: field for name, field in bound.schema.written.items() if not name.startswith(NOTE)}
        self.turned = {name for name, field in written.items() if field.time_axis == 0}
        self.fields = {name: _bands_first(field) for name, field in written.items()}
        self.hidden = {self.arguments: Field(np.float64, (1 + bound.step.device_argument_count,))}
        if sends_wave:
            self.hidden[self.wave] = Field(np.float32, (None,))

    def bind(self, schema: Schema) -> None:
        schema.looked_up |= self._on_host.looked_up
        schema.kinds = self._on_host.kinds
        schema.draw_key = self._on_host.draw_key
        for name, field in self.fields.items():
            schema.sources[name] = self._on_host.sources.get(name, frozenset())
            schema[name] = dataclasses.replace(field, dtype=np.float32, shape=(0, field.length))
        for name, field in self.hidden.items():
            schema[name] = field

    def lengths(self, shapes: Mapping[str, Shapes]) -> Mapping[str, Shapes]:
        found = self.placeholders(self.step.lengths(shapes) or {})
        if found and self.sends_wave:
            found[self.wave] = self._with_margins(shapes[self.step.field])
        return found

    def run(self, piece: Piece) -> None:
        shapes, arguments = self.step.device_arguments(piece, self.fields)
        if not len(piece):
            return
        if self.sends_wave and isinstance(self.step, Framing):
            audio = floats(piece, self.step.field)
            self.step.stft.pad(audio, piece.allocate(self.wave, self._with_margins(audio)))
        for name, placeholder in self.placeholders(shapes).items():
            piece.allocate(name, placeholder)
        piece.columns[self.arguments] = Arrays.of_block(np.column_stack([placeholder.lengths, arguments.astype(float)]))

    def placeholders(self, shapes: Mapping[str, Shapes]) -> dict[str, Shapes]:
        """Turn the shapes that the step tells into those of placeholders. Only framing tells any with time first."""
        found = {}
        for name in self.fields.keys() & shapes.keys():
            frames = shapes[name].along(0 if name in self.turned and isinstance(self.step, Framing) else -1)
            found[name] = Shapes([(0,)] * len(frames), np.zeros_like(frames), frames, shapes[name].rates)
        return found

    def _with_margins(self, audio: Shapes) -> Shapes:
        assert isinstance(self.step, Framing)
        return audio.with_lengths(audio.lengths + 2 * self.step.stft.margin).with_dtype(np.dtype(np.float32))


def _bands_first(field: Field) -> Field:
    if field.time_axis == 0 and field.shape:
        return dataclasses.replace(field, shape=field.shape[::-1], time_axis=-1)
    return field


def deferred_steps(plan: Plan) -> list[Deferred]:
    return [each.step for each in plan.steps if isinstance(each.step, Deferred)]


def defer(steps: Sequence[Step], start: Schema, outputs: Sequence[str]) -> tuple[list[Step], list[str]]:
    """Defer the steps that can run on a device, and return all steps with the outputs that the device then needs."""
    every_field = {name for each in bind_all(steps, start) for name in each.schema.written}
    bound = bind_all(steps, start, replaced=every_field)  # A function may have changed any shape.
    on_host: set[int] = set()
    while isinstance(found := _deferred(bound, outputs, on_host), int):
        on_host.add(found)
    result: list[Step] = []
    turned: set[str] = set()
    for number, step in enumerate(steps):
        turned -= bound[number].schema.written.keys()
        if number in found:
            deferred = found[number]
            turned |= deferred.turned
            result += [deferred, Pad(deferred.wave)] if deferred.sends_wave else [deferred]
        elif isinstance(step, Pad) and step.field in turned:
            pad = copy.copy(step)
            pad.axis = -1
            result.append(pad)
        else:
            result.append(step)
    return result, [*outputs, *(name for each in found.values() for name in each.hidden)]


def _deferred(bound: Sequence[Bound], outputs: Sequence[str], on_host: Collection[int]) -> dict[int, Deferred] | int:
    """Find the deferred steps by their numbers; or the number of a further step that must stay on the host."""
    makers: dict[str, int] = {}  # Of each field that is on the device.
    found: dict[int, Deferred] = {}
    for number, each in enumerate(bound):
        step, schema = each
        gets_all = step.reads is None or schema.has_undeclared_outputs
        read = [maker for name, maker in makers.items() if gets_all or name in each.reads]
        is_candidate = number not in on_host and not schema.by_row
        if is_candidate and isinstance(step, DeviceStep) and step.runs_on_device(schema.before.fields, makers):
            is_framing = isinstance(step, Framing)
            found[number] = Deferred(each, len(found), sends_wave=is_framing and not read)
            makers |= dict.fromkeys(found[number].fields, read[0] if read and not is_framing else number)
        elif read and not _needs_only_lengths(each):
            return read[0]
        else:
            makers = {name: maker for name, maker in makers.items() if name not in schema.written}
    padded = {each.step.field for each in bound if isinstance(each.step, Pad)}
    for name, maker in makers.items():
        if name in outputs and name not in padded and not bound[-1].schema.fields[name].fixed:
            return maker
    return found


def _needs_only_lengths(bound: Bound) -> bool:
    step, schema = bound
    if type(step) is Pad:
        return step.pads_first_axis if schema.fields[step.field].time_axis == 0 else step.axis == -1
    return type(step) is GateTargets or (type(step) is FrameTargets and step.time_axis is None)


def workspace_bytes(steps: Sequence[Deferred]) -> int:
    """Bound cuBLAS's workspace on CUDA, which is taken once any step multiplies by a bank of filters."""
    if not any(isinstance(each.step, Framing) and not isinstance(each.step, Spectrogram) for each in steps):
        return 0
    chosen = re.findall(r":(\d+):(\d+)", os.environ.get("CUBLAS_WORKSPACE_CONFIG", ""))
    return sum(int(size) * int(count) * KIB for size, count in chosen) if chosen else _WORKSPACE_BYTES


def device_bytes(
    steps: Sequence[Deferred], waves: Mapping[str, np.ndarray], rows: int
) -> tuple[np.ndarray, np.ndarray]:
    """Find what the steps write for each row, and the scratch that they take, from the lengths of the sent `waves`."""
    frames: dict[str, np.ndarray] = {}
    values: dict[str, np.ndarray] = {}
    scratch = np.zeros(rows, np.int64)
    for deferred in steps:
        step = deferred.step
        lengths: Any = frames.get(step.field)
        if isinstance(step, Framing):
            samples = waves[deferred.wave] - 2 * step.stft.margin if deferred.sends_wave else lengths
            lengths = step.stft.frames(samples)
        for name, field in deferred.fields.items():
            frames[name] = np.full(rows, field.length) if field.length else lengths
            values[name] = frames[name] * math.prod(size or 1 for size in (field.shape or ())[:-1])
            scratch = np.maximum(scratch, _VALUE_BYTES * values[name])
        if isinstance(step, Framing):
            framed = (frames[name] + DEVICE_FRAME_STEP) * max(step.stft.n_fft, step.stft.hop_length)
            scratch = np.maximum(scratch, _FRAMED_SAMPLE_BYTES * framed)
    written = 4 * sum(values.values(), np.zeros(rows, np.int64))
    return written, np.maximum(1, scratch + written)
