"""Each workload's rows and batches as a user makes them without petaudio's steps."""

import functools
import io
from typing import Any

import numpy as np
import soundfile
import soxr
import torch
from torch.nn.utils.rnn import pad_sequence

import petaudio
from petaudio.audio.mel import Mel
from petaudio.audio.spectra import Stft
from petaudio.transforms.recipes.tacotron import ENGLISH_SYMBOLS

N_FFT, HOP_LENGTH, CLAP_SAMPLES, ASR_RATE = 1024, 256, 10000, 16000
_WINDOW = torch.hann_window(N_FFT)
_MEL_BANK = torch.from_numpy(Mel(Stft(N_FFT, HOP_LENGTH), 80, fmax=8000).filters(22050)).float()
_SYMBOL_IDS = {symbol: number for number, symbol in enumerate(ENGLISH_SYMBOLS)}


def read(file: str | bytes, frames: int = -1) -> tuple[np.ndarray, int]:
    return soundfile.read(io.BytesIO(file) if isinstance(file, bytes) else file, frames, dtype="float32")


def torchcodec_read(file: str | bytes, frames: int = -1) -> tuple[np.ndarray, int]:
    from torchcodec.decoders import AudioDecoder

    decoder = AudioDecoder(file)
    samples = decoder.get_samples_played_in_range(0, frames / decoder.metadata.sample_rate if frames > 0 else None)
    return samples.data[0].numpy(), samples.sample_rate


def librosa_read(path: str) -> tuple[np.ndarray, int]:
    import librosa

    return librosa.load(path, sr=None)


def nsynth_row(record: dict, audio: np.ndarray, rate: int, *, with_librosa: bool = False) -> dict:
    row = {name: record[name] for name in ("note_str", "pitch", "velocity")}
    for prefix, signal in (("", audio), ("synth_", petaudio.synthesize_note(row["pitch"], row["velocity"]))):
        if with_librosa:
            spectrum = _librosa_stft(signal, "constant")
            polar = torch.from_numpy(np.abs(spectrum)), torch.from_numpy(np.angle(spectrum))
        else:
            spectrum = _torch_stft(signal, "constant")
            polar = spectrum.abs(), spectrum.angle()
        row[f"{prefix}spectrogram"], row[f"{prefix}phase"] = polar
    return row


def symbol_ids(text: str) -> torch.Tensor:
    return torch.tensor([_SYMBOL_IDS[each] for each in text])


def tacotron_row(record: dict, audio: np.ndarray, rate: int, *, with_librosa: bool = False) -> dict:
    if with_librosa:
        mel = _librosa_mel_bank() @ torch.from_numpy(np.abs(_librosa_stft(audio, "reflect")))
    else:
        mel = _MEL_BANK @ _torch_stft(audio, "reflect").abs()
    return {"ids": symbol_ids(record["text"]), "mel": mel.clamp_(min=1e-5).log_()}


def clap_row(record: dict, audio: np.ndarray, rate: int, *, with_librosa: bool = False) -> dict:
    crop, length = np.zeros(CLAP_SAMPLES, np.float32), min(len(audio), CLAP_SAMPLES)
    crop[:length] = audio[:length]
    return {"audio": torch.from_numpy(crop), "audio_lengths": length, "text": record["text"]}


def asr_row(record: dict, audio: np.ndarray, rate: int, *, with_librosa: bool = False) -> dict:
    if with_librosa:
        import librosa

        audio = librosa.resample(audio, orig_sr=rate, target_sr=ASR_RATE)
    elif rate != ASR_RATE:
        audio = soxr.resample(audio, rate, ASR_RATE)
    return {"audio": torch.from_numpy(audio), "text": record["text"]}


def tacotron_batch(rows: list[dict]) -> dict:
    rows = sorted(rows, key=lambda row: -len(row["ids"]))
    frames = torch.tensor([row["mel"].shape[1] for row in rows])
    mels = torch.zeros(len(rows), 80, int(frames.max()))
    for place, row in zip(mels, rows, strict=True):
        place[:, : row["mel"].shape[1]] = row["mel"]
    return {
        "text_padded": pad_sequence([row["ids"] for row in rows], batch_first=True),
        "input_lengths": torch.tensor([len(row["ids"]) for row in rows]),
        "mel_padded": mels,
        "gate_padded": (torch.arange(mels.shape[2]) >= frames[:, None] - 1).float(),
        "output_lengths": frames,
    }


def asr_batch(rows: list[dict]) -> dict:
    return {
        "audio": pad_sequence([row["audio"] for row in rows], batch_first=True),
        "audio_lengths": torch.tensor([len(row["audio"]) for row in rows]),
        "text": [row["text"] for row in rows],
    }


ROW = {"nsynth": nsynth_row, "tacotron": tacotron_row, "clap": clap_row, "asr": asr_row}
_STACK = torch.utils.data.default_collate
BATCH = {"nsynth": _STACK, "tacotron": tacotron_batch, "clap": _STACK, "asr": asr_batch}


def _torch_stft(signal: np.ndarray, pad_mode: str) -> torch.Tensor:
    samples = torch.from_numpy(signal)
    return torch.stft(samples, N_FFT, HOP_LENGTH, window=_WINDOW, pad_mode=pad_mode, return_complex=True)


def _librosa_stft(signal: np.ndarray, pad_mode: Any) -> np.ndarray:
    import librosa

    return librosa.stft(signal, n_fft=N_FFT, hop_length=HOP_LENGTH, pad_mode=pad_mode)


@functools.cache
def _librosa_mel_bank() -> torch.Tensor:
    import librosa

    return torch.from_numpy(librosa.filters.mel(sr=22050, n_fft=N_FFT, n_mels=80, fmax=8000))
