"""The peers of `benchmarks.jobs`. Each function here makes one that turns the paths of clips into a padded batch."""

import functools
import threading
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np
import soundfile
import soxr
import torch
from torch.nn.utils.rnn import pad_sequence

from benchmarks.corpora import Corpus
from benchmarks.sounds import RATE, SOUNDS

SPEECH = Corpus("wav", RATE)
Batcher = Callable[[list[str]], torch.Tensor]
_STRETCHES = (0.9, 1.0, 1.1)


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


def by_hand(*changes: str) -> Batcher:
    from scipy.signal import oaconvolve

    noises = sorted((SOUNDS / "noise").glob("*.wav"))
    rooms = sorted((SOUNDS / "rooms").glob("*.wav"))
    random = np.random.default_rng(0)

    def changed(path: str) -> Any:
        audio = read(path)
        stretch = _STRETCHES[random.integers(3)] if "speed" in changes else 1
        if stretch != 1:
            audio = soxr.resample(audio, RATE, round(RATE * stretch))
        if "rooms" in changes:
            response = read(rooms[random.integers(len(rooms))])
            heard = oaconvolve(audio, response)[np.abs(response).argmax() :][: len(audio)]
            audio = heard * np.sqrt(np.square(audio).mean() / np.square(heard).mean())
        if "noise" in changes:
            start = int(random.integers(40 * RATE))
            noise = soundfile.read(noises[random.integers(len(noises))], len(audio), start, dtype="float32")[0]
            ratio = 10 ** random.uniform(0.5, 2)
            audio += noise * np.sqrt(np.square(audio).mean() / np.square(noise).mean() / ratio)
        if "white" in changes:
            audio += 10 ** random.uniform(-4.5, -2.3) * random.standard_normal(len(audio), np.float32)
        return _masked_fbank(audio, random) if "features" in changes else audio

    return lambda paths: padded(map(changed, paths))


def _masked_fbank(audio: np.ndarray, random: np.random.Generator) -> torch.Tensor:
    from torchaudio.compliance.kaldi import fbank

    features = fbank(torch.from_numpy(audio)[None] * 32768, num_mel_bins=80)
    for axes, widest in 2 * [(features.T, 15), (features, len(features) // 20)]:
        width = random.integers(widest + 1)
        start = random.integers(len(axes) - width + 1)
        axes[start : start + width] = 0
    return features


def audiomentations_of(*changes: str) -> Batcher:
    import audiomentations as sounds

    def compose() -> Any:
        speeds = [sounds.Resample(rate, rate, p=1) for rate in (round(RATE * each) for each in _STRETCHES)]
        makers = {
            "speed": lambda: sounds.OneOf(speeds),
            "rooms": lambda: sounds.ApplyImpulseResponse(SOUNDS / "rooms", p=1, lru_cache_size=0),
            "noise": lambda: sounds.AddBackgroundNoise(SOUNDS / "noise", min_snr_db=5, max_snr_db=20, p=1),
            "white": lambda: sounds.AddGaussianNoise(10**-4.5, 10**-2.3, p=1),
        }
        return sounds.Compose([makers[name]() for name in changes if name in makers])

    thread = threading.local()  # A transform keeps its draws in itself.
    random = np.random.default_rng(0)

    def changed(path: str) -> Any:
        if not hasattr(thread, "change"):
            thread.change = compose()
        audio = thread.change(read(path), RATE)
        return _masked_fbank(audio, random) if "features" in changes else audio

    return lambda paths: padded(map(changed, paths))


def lhotse_of(*changes: str) -> Batcher:
    from lhotse import Fbank, FbankConfig, Recording
    from lhotse.dataset import SpecAugment

    def cuts_of(paths: Iterable[Any]) -> list[Any]:  # A manifest would have these.
        return [Recording.from_file(path).to_cut() for path in paths]

    noises, rooms = (cuts_of(sorted((SOUNDS / kind).glob("*.wav"))) for kind in ("noise", "rooms"))
    clips = [record["path"] for record in SPEECH.records()]
    cuts = dict(zip(clips, cuts_of(clips), strict=True))
    random = np.random.default_rng(0)
    fbank = Fbank(FbankConfig(snip_edges=True, high_freq=0))
    masks = SpecAugment(None, 2, 15, 2, 50, max_frames_mask_fraction=0.1, p=1)

    def changed(path: str) -> np.ndarray:
        cut = cuts[path]
        stretch = _STRETCHES[random.integers(3)] if "speed" in changes else 1
        if stretch != 1:
            cut = cut.perturb_speed(2 - stretch)  # Its factor divides the length, and is quick only if it is round.
        if "rooms" in changes:
            cut = cut.reverb_rir(rooms[random.integers(len(rooms))].recording)
        if "noise" in changes:
            noise = noises[random.integers(len(noises))]
            noise = noise.truncate(offset=float(random.integers(40)), duration=cut.duration)
            cut = cut.mix(noise, snr=random.uniform(5, 20))
        return cut.load_audio()[0]

    if "features" in changes:
        return lambda paths: masks(padded(fbank.extract(changed(path) * 32768, RATE) for path in paths))
    return lambda paths: padded(map(changed, paths))


def augmenters(*changes: str) -> dict[str, Callable[[], Batcher]]:
    peers = {"soundfile, numpy and scipy": by_hand, "audiomentations": audiomentations_of}
    if "white" not in changes:
        peers["Lhotse"] = lhotse_of
    return {name: functools.partial(make, *changes) for name, make in peers.items()}
