"""Finishing a batch on its device: running the deferred steps, and putting their output in its places."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from torch import Tensor

from petaudio.transforms import device_steps
from petaudio.transforms.deferred import WAVE_SCALE, Deferred
from petaudio.transforms.device_memory import SCRATCH_BYTES, row_bytes
from petaudio.transforms.steps.augmentation import SpecAugment
from petaudio.transforms.steps.features import MelSpectrogram, Normalize
from petaudio.transforms.steps.spectral import Spectrogram
from petaudio.transforms.steps.waveforms import SynthesizeNote
from petaudio.transforms.transform import Padding


def add_features(
    steps: Sequence[Deferred], padded: Mapping[str, Padding], columns: Mapping[str, Any], batch: dict[str, Any]
) -> None:
    """`batch` is the host's `columns` on the device. Lengths are read from the host's, so nothing waits for it."""
    sent = {name: batch.pop(name) for step in steps for name in step.hidden}
    makers = {name: step for step in steps for name in step.fields if _is_hollow(columns.get(name))}
    for name, step in makers.items():
        shape: Any = (len(columns[name]), *(step.fields[name].shape or ())[:-1], columns[name].shape[-1])
        batch[name] = batch[name].new_empty(shape)
    scratch_bytes = row_bytes(steps, {step.wave: columns[step.wave].shape[-1] for step in steps if step.sends_wave})[1]
    at_once = max(1, SCRATCH_BYTES // scratch_bytes)
    for start in range(0, len(sent[steps[0].note]), at_once):
        rows = slice(start, start + at_once)
        fields: dict[str, Tensor] = {}
        for step in steps:
            wave = sent[step.wave][rows].float() / WAVE_SCALE if step.sends_wave else None
            fields |= _run(step, fields, wave, sent[step.note][rows], columns[step.note][rows])
        for name, step in makers.items():
            place = batch[name][rows]
            place[..., : fields[name].shape[-1]] = fields[name]
            if name in padded:
                inside = device_steps.within(sent[step.note][rows], place.shape[-1], place.ndim)
                place.masked_fill_(~inside, padded[name].value)


def _is_hollow(column: Any) -> bool:
    return isinstance(column, np.ndarray) and column.ndim == 3 and not column.shape[1]


def _run(
    deferred: Deferred, fields: Mapping[str, Tensor], wave: Tensor | None, notes: Tensor, host_notes: np.ndarray
) -> dict[str, Tensor]:
    step = deferred.step
    if isinstance(step, SynthesizeNote):
        return {step.field: device_steps.synthesize(step, notes)}
    if isinstance(step, Normalize):
        return {step.field: device_steps.normalize(step, fields[step.field], notes)}
    if isinstance(step, SpecAugment):
        return {step.field: device_steps.mask(step, fields[step.field], notes)}
    assert isinstance(step, Spectrogram | MelSpectrogram)
    wave = device_steps.centred(step._stft, fields[step.field]) if wave is None else wave
    return device_steps.spectra(step, wave, notes, host_notes)
