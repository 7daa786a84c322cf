"""The device's half of deferred steps: torch operations on a few rows at a time.

Products are in float64, which neither TF32 nor autocast can make less exact.
"""

import functools
import math
from typing import Any, cast

import numpy as np
import torch
from torch import Tensor

from petaudio.audio.mel import SMALLEST_POWER, Mel, cepstral_matrix
from petaudio.audio.spectra import Stft
from petaudio.transforms.device_memory import FRAME_STEP
from petaudio.transforms.steps.augmentation import SpecAugment
from petaudio.transforms.steps.features import MFCC, LogMel, MelSpectrogram, Normalize
from petaudio.transforms.steps.spectral import Spectrogram
from petaudio.transforms.steps.waveforms import SynthesizeNote


def synthesize(step: SynthesizeNote, notes: Tensor) -> Tensor:
    rate, (hertz, audible, gain) = step.sample_rate, notes[:, 1:4, None].unbind(1)
    time = torch.arange(round(step.seconds * rate), dtype=torch.float64, device=notes.device)
    phase = (time * (hertz / rate)).frac_().mul_(2 * math.pi).float()
    numbers = torch.arange(1, step.harmonics + 1, device=notes.device)
    weights, note = ((numbers <= audible) * gain / numbers).float(), torch.zeros_like(phase)
    for number in range(step.harmonics):
        note.addcmul_((phase * (number + 1)).sin_(), weights[:, number, None])
    attack, decay, release = (
        max(1.0, each * rate) for each in (step.attack_seconds, step.decay_seconds, step.release_seconds)
    )
    held = time.clamp(max=step.held_seconds * rate)
    falling = (1 - (held - attack) * (1 - step.sustain) / decay).clamp(min=step.sustain)
    fading = ((step.held_seconds * rate + release - time) / release).clamp(0, 1)
    return note.mul_((torch.minimum(held / attack, falling) * fading).float())


def centred(stft: Stft, waves: Tensor) -> Tensor:
    """`Stft.padded`, for waves of one length."""
    margin = stft.n_fft // 2 if stft.center else 0
    if stft.pad_mode == "constant":
        return torch.nn.functional.pad(waves, (margin, margin))
    return waves[:, _mirror(stft, margin, waves.shape[-1], waves.device)]


def spectra(
    step: Spectrogram | MelSpectrogram, waves: Tensor, notes: Tensor, host_notes: np.ndarray
) -> dict[str, Tensor]:
    """As wide as the longest of these rows. What lies after a shorter row's end has no meaning."""
    stft, frames = step._stft, int(host_notes[:, 0].max())
    samples = (max(1, -(-frames // FRAME_STEP)) * FRAME_STEP - 1) * stft.hop_length + stft.n_fft
    waves = torch.nn.functional.pad(waves, (0, samples - waves.shape[-1]))
    spectrum = torch.fft.rfft(waves.unfold(-1, stft.n_fft, stft.hop_length) * _taper(stft, waves.device))
    spectrum = spectrum[:, :frames].transpose(1, 2)
    if isinstance(step, Spectrogram):
        return {name: of(spectrum) for name, of in ((step.magnitude, torch.abs), (step.phase, torch.angle)) if name}
    magnitude = spectrum.abs()
    del spectrum
    rates = host_notes[:, 1].astype(int).tolist()
    banks = [_filters(step._mel, rate, waves.device) for rate in rates]
    mel = (banks[0] if len(set(rates)) == 1 else torch.stack(banks)) @ magnitude.double().pow_(step.power)
    if isinstance(step, LogMel):
        mel.clamp_(min=step.floor).log_()
    elif isinstance(step, MFCC) and frames:
        if step.top_db is not None:
            peak = (mel * within(notes, frames, 3)).amax((1, 2), keepdim=True)
            mel = torch.maximum(mel, peak * 10 ** (-step.top_db / 10))
        mel = _cosines(step.n_mfcc, step.n_mels, waves.device) @ mel.clamp_(min=SMALLEST_POWER).log_()
    features = mel[:, : step._heights[step.into]].float()
    return {step.into: features} | ({step.magnitude: magnitude} if step.magnitude else {})


def normalize(step: Normalize, values: Tensor, notes: Tensor) -> Tensor:
    if not values.shape[-1]:
        return values
    inside = within(notes, values.shape[-1], values.ndim).expand_as(values)
    axes = (-1,) if step.method == "per_band" else tuple(range(1, values.ndim))
    values = values * inside
    if step.method == "peak":
        return values / values.abs().amax(axes, keepdim=True).clamp(min=step.epsilon)
    count = inside.sum(axes, keepdim=True).clamp(min=1)
    values = (values - (values.sum(axes, keepdim=True, dtype=torch.float64) / count).float()) * inside
    return values / (values.square().sum(axes, keepdim=True) / count + step.epsilon).sqrt()


def mask(step: SpecAugment, values: Tensor, notes: Tensor) -> Tensor:
    runs = notes[:, 1 : 1 + 2 * (step.freq_masks + step.time_masks)].reshape(len(notes), -1, 2, 1)

    def covered(runs: Tensor, size: int) -> Tensor:
        places = torch.arange(size, device=values.device)
        return ((runs[:, :, 0] <= places) & (places < runs[:, :, 1])).any(1)

    bands, frames = (
        covered(runs[:, : step.freq_masks], values.shape[1]),
        covered(runs[:, step.freq_masks :], values.shape[2]),
    )
    return values.masked_fill(bands[:, :, None] | frames[:, None, :], step.value)


def within(notes: Tensor, width: int, axes: int) -> Tensor:
    """True up to each row's length, as [rows, 1..., width]."""
    return torch.arange(width, device=notes.device) < notes[:, 0].reshape(-1, *[1] * (axes - 1))


@functools.lru_cache(maxsize=32)
def _taper(stft: Stft, device: torch.device) -> Tensor:
    return torch.tensor(stft.taper, dtype=torch.float32, device=device)


@functools.lru_cache(maxsize=32)
def _mirror(stft: Stft, margin: int, samples: int, device: torch.device) -> Tensor:
    return torch.tensor(np.pad(np.arange(samples), margin, mode=cast(Any, stft.pad_mode)), device=device)


@functools.lru_cache(maxsize=32)
def _filters(mel: Mel, sample_rate: int, device: torch.device) -> Tensor:
    return torch.tensor(mel.filters(sample_rate), dtype=torch.float64, device=device)


@functools.lru_cache(maxsize=32)
def _cosines(n_mfcc: int, n_mels: int, device: torch.device) -> Tensor:
    return torch.tensor(cepstral_matrix(n_mfcc, n_mels), dtype=torch.float64, device=device)
