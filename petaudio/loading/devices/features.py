"""Finishing a batch on its device: running the deferred steps, and putting their output in its places."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from torch import Tensor

from petaudio.audio import tensors
from petaudio.transforms.device import SCRATCH_BYTES, Deferred, device_bytes
from petaudio.transforms.plan import Padding
from petaudio.transforms.steps.spectral import Framing


def with_narrow_waves(steps: Sequence[Deferred], columns: Mapping[str, Any]) -> Mapping[str, Any]:
    """Make int16, in place, of each batch of waves that has only 16-bit values, so that half as much is sent."""
    from petaudio.audio.kernels.levels import narrow

    narrowed = dict(columns)
    for name in (step.wave for step in steps if step.sends_wave):
        samples = columns[name].reshape(-1)
        if narrow(samples, whole := samples.view(np.int16)[: len(samples)]):
            narrowed[name] = whole.reshape(columns[name].shape)
    return narrowed


def add_features(
    steps: Sequence[Deferred], padded: Mapping[str, Padding], columns: Mapping[str, Any], batch: dict[str, Any]
) -> None:
    """Complete `batch`, the host's `columns` on the device. Lengths are read from the host's, so nothing waits."""
    sent = {name: batch.pop(name) for step in steps for name in step.hidden}
    makers = {name: step for step in steps for name in step.fields if _is_placeholder(columns.get(name))}
    turned = {name for name, step in makers.items() if name in step.turned}
    for name, step in makers.items():
        shape: Any = (len(columns[name]), *(step.fields[name].shape or ())[:-1], columns[name].shape[-1])
        batch[name] = (
            batch[name].new_empty((shape[0], *shape[:0:-1])).mT if name in turned else batch[name].new_empty(shape)
        )
    widths = {step.wave: np.array([columns[step.wave].shape[-1]]) for step in steps if step.sends_wave}
    at_once = max(1, SCRATCH_BYTES // int(device_bytes(steps, widths, 1)[1][0]))
    for start in range(0, len(sent[steps[0].arguments]), at_once):
        rows = slice(start, start + at_once)
        fields: dict[str, Tensor] = {}
        for step in steps:
            values, arguments = _input(step, fields, sent, rows), sent[step.arguments][rows]
            fields |= step.step.run_on_device(values, arguments, columns[step.arguments][rows])
        for name, step in makers.items():
            place = batch[name][rows]
            place[..., : fields[name].shape[-1]] = fields[name]
            if name in padded:
                inside = tensors.within(sent[step.arguments][rows, 0], place.shape[-1], place.ndim)
                place.masked_fill_(~inside, padded[name].value)
    batch |= {name: batch[name].mT for name in turned}


def _input(deferred: Deferred, fields: Mapping[str, Tensor], sent: Mapping[str, Tensor], rows: slice) -> Any:
    if deferred.sends_wave:
        waves = sent[deferred.wave][rows]
        return waves if waves.is_floating_point() else waves.float() / 32768
    values: Any = fields.get(deferred.step.field)
    return tensors.centred(deferred.step.stft, values) if isinstance(deferred.step, Framing) else values


def _is_placeholder(column: Any) -> bool:
    return isinstance(column, np.ndarray) and column.ndim == 3 and not column.shape[1]
