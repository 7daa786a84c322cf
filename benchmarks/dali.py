"""The workloads as NVIDIA DALI pipelines, on the CPU."""

import json
from collections.abc import Iterator

import numpy as np
import torch
from nvidia.dali import Pipeline, fn, math, types
from torch.nn.utils.rnn import pad_sequence

from benchmarks import by_hand
from benchmarks.contests import Workload

_SHUFFLE_BUFFER_ROWS = 128


def batches(workload: Workload, rows: int, threads: int, records: list[dict]) -> Iterator[dict]:
    """A batch is a view of DALI's own buffers, which is the least that a user could pay."""
    define, finish = {"asr": (_asr, _asr_batch), "tacotron": (_mel, _mel_batch), "clap": (_clap, _clap_batch)}[
        workload.recipe
    ]
    pipeline = Pipeline(workload.batch_size, threads, None, exec_dynamic=True)
    with pipeline:
        pipeline.set_outputs(*define(workload.corpus.shards(rows) if workload.recipe == "clap" else records))
    pipeline.build()
    for _ in range(-(-rows // workload.batch_size)):
        yield finish(records, *pipeline.run())


def _files(records: list[dict]) -> tuple:
    paths = [record["path"] for record in records]
    return fn.readers.file(files=paths, labels=list(range(len(paths))), shuffle_after_epoch=True)


def _asr(records: list[dict]) -> tuple:
    encoded, numbers = _files(records)
    audio, _ = fn.decoders.audio(encoded, dtype=types.FLOAT, downmix=True, sample_rate=by_hand.ASR_RATE)
    return fn.pad(audio), audio.shape(), numbers


def _asr_batch(records: list[dict], audio, lengths, numbers) -> dict:
    texts = [records[number]["text"] for number in numbers.as_array()[:, 0]]
    return {"audio": _tensor(audio), "audio_lengths": _tensor(lengths)[:, 0], "text": texts}


def _mel(records: list[dict]) -> tuple:
    encoded, numbers = _files(records)
    audio, _ = fn.decoders.audio(encoded, dtype=types.FLOAT, downmix=True)
    window = torch.hann_window(by_hand.N_FFT).tolist()
    options = {"nfft": by_hand.N_FFT, "window_length": by_hand.N_FFT, "window_step": by_hand.HOP_LENGTH}
    spectrum = fn.spectrogram(audio, window_fn=window, power=1, **options)
    mel = math.log(math.max(fn.mel_filter_bank(spectrum, sample_rate=22050, nfilter=80, freq_high=8000), 1e-5))
    return fn.pad(mel), mel.shape(), numbers


def _mel_batch(records: list[dict], mel, shapes, numbers) -> dict:
    ids = [by_hand.symbol_ids(records[number]["text"]) for number in numbers.as_array()[:, 0]]
    lengths, order = torch.tensor(list(map(len, ids))).sort(descending=True)
    mels, frames = _tensor(mel)[order], _tensor(shapes)[order, 1]
    return {
        "text_padded": pad_sequence(ids, batch_first=True)[order],
        "input_lengths": lengths,
        "mel_padded": mels,
        "gate_padded": (torch.arange(mels.shape[2]) >= frames[:, None] - 1).float(),
        "output_lengths": frames,
    }


def _clap(shards: list[str]) -> tuple:
    """DALI cannot decode only the start of a clip."""
    options = {"random_shuffle": True, "initial_fill": _SHUFFLE_BUFFER_ROWS}
    encoded, caption = fn.readers.webdataset(paths=shards, ext=["flac", "json"], **options)
    audio, _ = fn.decoders.audio(encoded, dtype=types.FLOAT, downmix=True)
    return audio[: by_hand.CLAP_SAMPLES], caption


def _clap_batch(records: list[dict], audio, captions) -> dict:
    texts = [json.loads(np.array(caption).tobytes())["text"][0] for caption in captions]
    return {"audio": _tensor(audio), "audio_lengths": torch.full((len(texts),), by_hand.CLAP_SAMPLES), "text": texts}


def _tensor(batch) -> torch.Tensor:
    return torch.from_dlpack(batch.as_tensor())
