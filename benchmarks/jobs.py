"""Whisper's features, Kaldi's, and real noise and rooms, beside the libraries that people use for them.

Every loader reads the same 16 kHz WAV files and gives padded batches. Peers run in threads and in a DataLoader's
processes, and each loader is timed at the best of its settings. See docs/speed.md.
"""

import argparse
import functools
import itertools
import statistics
import time
import warnings
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np
import soundfile
import torch
from torch.nn.utils.rnn import pad_sequence

import petaudio
from benchmarks.corpora import ROWS, Corpus
from petaudio.steps import AddNoise, KaldiFbank, LoadAudio, Pad, Reverberate

SPEECH, BATCH_ROWS, RATE = Corpus("wav", 16000), 32, 16000
SOUNDS = Path("out/bench/sounds").resolve()
Batcher = Callable[[list[str]], torch.Tensor]


def read(path: str) -> np.ndarray:
    return soundfile.read(path, dtype="float32")[0]


def padded(rows: Iterable[Any]) -> torch.Tensor:
    return pad_sequence([torch.as_tensor(row) for row in rows], batch_first=True)


def extractor() -> Batcher:
    from transformers import WhisperFeatureExtractor

    extract = WhisperFeatureExtractor()
    return lambda paths: extract(list(map(read, paths)), sampling_rate=RATE, return_tensors="pt")["input_features"]


def extractor_by_row() -> Batcher:
    one = extractor()
    return lambda paths: torch.cat([one([path]) for path in paths])


def native_fbank() -> Batcher:
    import kaldi_native_fbank as kaldi

    options = kaldi.FbankOptions()
    options.frame_opts.dither, options.mel_opts.num_bins = 0, 80

    def features(path: str) -> np.ndarray:
        fbank = kaldi.OnlineFbank(options)
        fbank.accept_waveform(RATE, (read(path) * 32768).tolist())  # It takes a list faster than an array.
        fbank.input_finished()
        return np.stack([fbank.get_frame(number) for number in range(fbank.num_frames_ready)])

    return lambda paths: padded(map(features, paths))


def torchaudio_fbank() -> Batcher:
    from torchaudio.compliance.kaldi import fbank

    return lambda paths: padded(fbank(torch.from_numpy(read(path))[None] * 32768, num_mel_bins=80) for path in paths)


def lhotse_fbank() -> Batcher:
    from lhotse import Fbank, FbankConfig

    fbank = Fbank(FbankConfig(snip_edges=True, high_freq=0))
    return lambda paths: padded(fbank.extract(read(path) * 32768, RATE) for path in paths)


def audiomentations_of(kind: str) -> Batcher:
    import audiomentations as sounds

    if kind == "noise":
        change = sounds.AddBackgroundNoise(SOUNDS / "noise", min_snr_db=5, max_snr_db=20, p=1)
    else:
        change = sounds.ApplyImpulseResponse(SOUNDS / "rooms", p=1, lru_cache_size=0)
    return lambda paths: padded(change(read(path), RATE) for path in paths)


def lhotse_of(kind: str) -> Batcher:
    from lhotse import Recording

    @functools.cache  # A manifest would have this.
    def cut_of(path: Any) -> Any:
        return Recording.from_file(path).to_cut()

    others, random = [cut_of(path) for path in sorted((SOUNDS / kind).glob("*.wav"))], np.random.default_rng(0)
    cuts = {record["path"]: cut_of(record["path"]) for record in SPEECH.records()}

    def changed(path: str) -> np.ndarray:
        cut, other = cuts[path], others[random.integers(len(others))]
        if kind == "rooms":
            return cut.reverb_rir(other.recording).load_audio()[0]
        noise = other.truncate(offset=float(random.integers(40)), duration=cut.duration)
        return cut.mix(noise, snr=random.uniform(5, 20)).load_audio()[0]

    return lambda paths: padded(map(changed, paths))


def by_hand(kind: str) -> Batcher:
    from scipy.signal import oaconvolve

    others, random = sorted((SOUNDS / kind).glob("*.wav")), np.random.default_rng(0)

    def changed(path: str) -> np.ndarray:
        audio, other = read(path), others[random.integers(len(others))]
        if kind == "rooms":
            response = read(other)
            heard = oaconvolve(audio, response)[np.abs(response).argmax() :][: len(audio)]
            return heard * np.sqrt(np.square(audio).mean() / np.square(heard).mean())
        noise = soundfile.read(other, len(audio), int(random.integers(40 * RATE)), dtype="float32")[0]
        return audio + noise * np.sqrt(np.square(audio).mean() / np.square(noise).mean() / 10 ** random.uniform(0.5, 2))

    return lambda paths: padded(map(changed, paths))


def sound_peers(kind: str) -> dict[str, Callable[[], Batcher]]:
    peers = {"soundfile + numpy and scipy": by_hand, "audiomentations": audiomentations_of, "Lhotse": lhotse_of}
    return {name: functools.partial(make, kind) for name, make in peers.items()}


# Each job's steps, its field, the tolerance within which peers must agree on that, and the peers.
JOBS: dict[str, tuple[list[Any], str, float | None, dict[str, Callable[[], Batcher]]]] = {
    "whisper": (
        ["whisper"],
        "input_features",
        1e-3,
        {"WhisperFeatureExtractor, by batch": extractor, "WhisperFeatureExtractor, by row": extractor_by_row},
    ),
    "kaldi": (
        [LoadAudio(), KaldiFbank(), Pad("fbank", axis=0)],
        "fbank",
        2e-2,
        {"kaldi-native-fbank": native_fbank, "torchaudio": torchaudio_fbank, "Lhotse": lhotse_fbank},
    ),
    "noise": ([LoadAudio(), AddNoise(SOUNDS / "noise"), Pad("audio")], "audio", None, sound_peers("noise")),
    "rooms": ([LoadAudio(), Reverberate(SOUNDS / "rooms"), Pad("audio")], "audio", None, sound_peers("rooms")),
}


def write_sounds() -> None:
    """A minute each of 32 noises, and 256 responses of half a second."""
    random = np.random.default_rng(0)
    for kind, count, envelope in (
        ("noise", 32, np.ones(60 * RATE)),
        ("rooms", 256, np.exp(-np.arange(RATE // 2) / 999)),
    ):
        (SOUNDS / kind).mkdir(parents=True, exist_ok=True)
        for number in range(count):
            soundfile.write(SOUNDS / kind / f"{number}.wav", random.uniform(-0.5, 0.5, len(envelope)) * envelope, RATE)


def ours(job: str, workers: int, batches: int) -> Iterator[torch.Tensor]:
    steps, field, *_ = JOBS[job]
    spec = petaudio.make_transform_spec(steps, keep=[], removed_fields=["audio"] * (field != "audio"))
    options = {"batch_size": BATCH_ROWS, "workers_count": workers, "steps_per_epoch": batches}
    with petaudio.make_torch_dataloader(SPEECH.dataset, spec, memory_budget="512MiB", **options) as loader:
        yield from (batch[field] for batch in loader)


def theirs(batcher: Batcher, threads: bool, workers: int, batches: int) -> Iterator[torch.Tensor]:
    paths = [record["path"] for record in SPEECH.records(batches * BATCH_ROWS)]
    if not threads:
        yield from torch.utils.data.DataLoader(paths, BATCH_ROWS, num_workers=workers, collate_fn=batcher)
        return
    with ThreadPoolExecutor(workers) as pool:
        for start in range(0, batches, 2 * workers):  # So that few batches are held at once.
            starts = range(start * BATCH_ROWS, min(batches, start + 2 * workers) * BATCH_ROWS, BATCH_ROWS)
            yield from pool.map(batcher, (paths[at : at + BATCH_ROWS] for at in starts))


def rate_of(run: Callable[[int], Iterator[torch.Tensor]], batches: int) -> float:
    started = time.perf_counter()
    return sum(map(len, run(batches))) / (time.perf_counter() - started)


def contest(job: str, seconds: float, repeats: int) -> None:
    _, _, tolerance, peers = JOBS[job]
    settings: dict[str, dict[str, Any]] = {
        "petaudio": {f"{n} threads": functools.partial(ours, job, n) for n in (2, 4)}
    }
    (expected,) = ours(job, 1, 1)
    for name, make in peers.items():
        try:
            (found,) = theirs(batcher := make(), False, 0, 1)
        except (ImportError, OSError) as error:
            print(f"| `{job}` | {name} | Not run: {error!s:.80} | | |")
            continue
        assert found.shape == expected.shape and (not tolerance or (found - expected).abs().max() < tolerance), name
        settings[name] = {
            f"{workers} {'threads' if threads else 'processes'}": functools.partial(theirs, batcher, threads, workers)
            for threads, workers in ((False, 0), *itertools.product((False, True), (2, 4)))
        }
    best = {}
    for name, runs in settings.items():
        batches = 4 * max(1, round(rate_of(next(iter(runs.values())), 2) * seconds / 12 / BATCH_ROWS))
        batches = ROWS // BATCH_ROWS if name == "petaudio" else batches
        rate, label = max((rate_of(run, batches), label) for label, run in runs.items())
        best[name] = label, functools.partial(rate_of, runs[label], 4 * max(1, round(rate * seconds / 4 / BATCH_ROWS)))
    rates = dict(
        zip(best, zip(*([run() for _, run in best.values()] for _ in range(repeats)), strict=True), strict=True)
    )
    for name, own in sorted(rates.items(), key=lambda item: (item[0] != "petaudio", -statistics.median(item[1]))):
        ratio = f"{statistics.median(rates['petaudio']) / statistics.median(own):.1f}x" * (name != "petaudio")
        figures = f"{statistics.median(own):,.0f} ({min(own):,.0f}-{max(own):,.0f})"
        print(f"| `{job}` | {name} | {best[name][0]} | {figures} | {ratio} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--jobs", nargs="+", choices=JOBS, default=list(JOBS))
    parser.add_argument("--seconds", type=float, default=3, help="about how long a pass takes")
    parser.add_argument("--repeats", type=int, default=3)
    options = parser.parse_args()
    warnings.simplefilter("ignore", UserWarning)  # Peers object to more workers than cores, and to snip_edges.
    SPEECH.write("asr")
    write_sounds()
    print("| Job | Loader | Workers | Rows/s, median (range) | petaudio is |\n|---|---|---|---|---|")
    for job in options.jobs:
        contest(job, options.seconds, options.repeats)


if __name__ == "__main__":
    main()
