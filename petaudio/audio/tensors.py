"""Synthesis and features as torch operations on a few padded rows, for the device forms of steps.

Products are in float64, which neither TF32 nor autocast can make less exact.
"""

import functools
import math
from typing import Any, cast

import numpy as np
import torch
from torch import Tensor

from petaudio.audio.kaldi import Fbank
from petaudio.audio.mel import SMALLEST_POWER, Mel, cepstral_matrix
from petaudio.audio.spectra import DEVICE_FRAME_STEP, Stft
from petaudio.audio.synthesis import Envelope


def synthesize(tones: Tensor, frames: int, harmonics: int, envelope: Envelope) -> Tensor:
    """Render a table of `synthesis.tones`."""
    (cycles, audible, gain), (attack, decay, sustain, held, release) = tones[:, :, None].unbind(1), envelope
    time = torch.arange(frames, dtype=torch.float64, device=tones.device)
    phase = (time * cycles).frac_().mul_(2 * math.pi).float()
    numbers = torch.arange(1, harmonics + 1, device=tones.device)
    weights, note = ((numbers <= audible) * gain / numbers).float(), torch.zeros_like(phase)
    for number in range(harmonics):
        note.addcmul_((phase * (number + 1)).sin_(), weights[:, number, None])
    falling = (1 - (time.clamp(max=held) - attack) * (1 - sustain) / decay).clamp(min=sustain)
    fading = ((held + release - time) / release).clamp(0, 1)
    return note.mul_((torch.minimum(time.clamp(max=held) / attack, falling) * fading).float())


def centred(stft: Stft, waves: Tensor) -> Tensor:
    """Add the margins to waves of one length."""
    if stft.pad_mode == "constant":
        return torch.nn.functional.pad(waves, (stft.margin, stft.margin))
    return waves[:, _mirror(stft, waves.shape[-1], waves.device)]


def spectrum(stft: Stft, waves: Tensor, frames: int) -> Tensor:
    """Transform waves that have their margins into [rows, bins, frames]. What follows a row's end has no meaning."""
    samples = (max(1, -(-frames // DEVICE_FRAME_STEP)) * DEVICE_FRAME_STEP - 1) * stft.hop_length + stft.n_fft
    waves = torch.nn.functional.pad(waves, (0, samples - waves.shape[-1]))
    transformed = torch.fft.rfft(waves.unfold(-1, stft.n_fft, stft.hop_length) * _taper(stft, waves.device))
    return transformed[:, :frames].transpose(1, 2)


def mel_power(mel: Mel, magnitude: Tensor, sample_rate: int) -> Tensor:
    return _filters(mel, sample_rate, magnitude.device) @ magnitude.double().pow_(mel.power)


def whisper(mel: Mel, waves: Tensor, sample_rate: int, frames: int) -> Tensor:
    """Make Whisper's features of waves that have their margins."""
    power = mel_power(mel, spectrum(mel.stft, waves, frames).abs(), sample_rate).clamp_(min=SMALLEST_POWER).log10_()
    return torch.maximum(power, power.amax((1, 2), keepdim=True) - 8).add_(4).div_(4).float()


def fbank(options: Fbank, waves: Tensor, frames: int) -> Tensor:
    """Make Kaldi's filter banks, as [rows, bands, frames], of waves that have their margins."""
    waves, (taper, filters) = waves[:, options.margin - options.lead :], _fbank_tables(options, waves.device)
    samples = (max(1, -(-frames // DEVICE_FRAME_STEP)) * DEVICE_FRAME_STEP - 1) * options.hop_length + options.length
    framed = torch.nn.functional.pad(waves, (0, samples - waves.shape[-1])).unfold(
        -1, options.length, options.hop_length
    )
    framed = framed - framed.mean(-1, keepdim=True) if options.remove_dc_offset else framed
    framed = torch.cat([framed[..., :1], framed[..., :-1]], -1).mul_(-options.preemphasis).add_(framed).mul_(taper)
    power = torch.fft.rfft(framed, options.n_fft)[:, :frames].abs().double().square_()
    return (filters @ power.transpose(1, 2)).clamp_(min=torch.finfo(torch.float32).eps).log_().float()


def cepstrum(power: Tensor, lengths: Tensor, n_mfcc: int, top_db: float | None) -> Tensor:
    if top_db is not None and power.shape[-1]:
        peak = (power * within(lengths, power.shape[-1], 3)).amax((1, 2), keepdim=True)
        power = torch.maximum(power, peak * 10 ** (-top_db / 10))
    return _cosines(n_mfcc, power.shape[1], power.device) @ power.clamp_(min=SMALLEST_POWER).log_()


def normalize(values: Tensor, lengths: Tensor, method: str, epsilon: float) -> Tensor:
    if not values.shape[-1]:
        return values
    inside = within(lengths, values.shape[-1], values.ndim).expand_as(values)
    axes = (-1,) if method == "per_band" else tuple(range(1, values.ndim))
    values = values * inside
    if method == "peak":
        return values / values.abs().amax(axes, keepdim=True).clamp(min=epsilon)
    count = inside.sum(axes, keepdim=True).clamp(min=1)
    values = (values - (values.sum(axes, keepdim=True, dtype=torch.float64) / count).float()) * inside
    return values / (values.square().sum(axes, keepdim=True) / count + epsilon).sqrt()


def covered(edges: Tensor, size: int) -> Tensor:
    """Mark as [rows, size] what lies in any run, where each row of `edges` has starts and stops in turn."""
    places = torch.arange(size, device=edges.device)
    return ((edges[:, 0::2, None] <= places) & (places < edges[:, 1::2, None])).any(1)


def within(lengths: Tensor, width: int, axes: int) -> Tensor:
    """Mark what lies within each row's length, as [rows, 1..., width]."""
    return torch.arange(width, device=lengths.device) < lengths.reshape(-1, *[1] * (axes - 1))


@functools.lru_cache(maxsize=32)
def constant(values: tuple[float, ...], device: torch.device) -> Tensor:
    return torch.tensor(values, dtype=torch.float32, device=device)


@functools.lru_cache(maxsize=32)
def _fbank_tables(options: Fbank, device: torch.device) -> tuple[Tensor, Tensor]:
    taper = torch.tensor(options.scale * options.taper, dtype=torch.float32, device=device)
    return taper, torch.tensor(options.filters(), dtype=torch.float64, device=device)


@functools.lru_cache(maxsize=32)
def _taper(stft: Stft, device: torch.device) -> Tensor:
    return torch.tensor(stft.taper, dtype=torch.float32, device=device)


@functools.lru_cache(maxsize=32)
def _mirror(stft: Stft, samples: int, device: torch.device) -> Tensor:
    return torch.tensor(np.pad(np.arange(samples), stft.margin, mode=cast(Any, stft.pad_mode)), device=device)


@functools.lru_cache(maxsize=32)
def _filters(mel: Mel, sample_rate: int, device: torch.device) -> Tensor:
    return torch.tensor(mel.filters(sample_rate), dtype=torch.float64, device=device)


@functools.lru_cache(maxsize=32)
def _cosines(n_mfcc: int, n_mels: int, device: torch.device) -> Tensor:
    return torch.tensor(cepstral_matrix(n_mfcc, n_mels), dtype=torch.float64, device=device)
