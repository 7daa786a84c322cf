"""The speed benchmark's workloads, and who runs each."""

from typing import NamedTuple

from benchmarks.corpora import Corpus
from petaudio.base.units import MIB


class Contender(NamedTuple):
    """`function` is in `contenders`. One that `forks` may also run with no worker, in the caller's process."""

    name: str
    function: str
    needs: str = "torch"
    forks: bool = False


class Workload(NamedTuple):
    recipe: str
    corpus: Corpus
    batch_size: int
    budget_bytes: int
    peers: tuple[Contender, ...]


OURS = Contender("petaudio", "ours")
FFT_ALONE = Contender("FFT alone", "fft_alone")
_TORCH = Contender("DataLoader + torch.stft", "data_loader", forks=True)
_SOXR = Contender("DataLoader + soxr", "data_loader", forks=True)
_PLAIN = Contender("DataLoader + soundfile", "data_loader", forks=True)
_LIBROSA = Contender("DataLoader + librosa", "data_loader_with_librosa", "librosa", forks=True)
_SPDL = Contender("SPDL", "spdl", "spdl")
_LHOTSE = Contender("Lhotse", "lhotse", "lhotse", forks=True)
_HUGGING_FACE = Contender("Hugging Face datasets", "hugging_face", "datasets", forks=True)
_PETASTORM = Contender("Petastorm + librosa", "petastorm", "petastorm")
_TORCHCODEC = Contender("DataLoader + torchcodec", "torchcodec", "torchcodec", forks=True)
_LANCE = Contender("Lance + threads", "lance", "lance")
DALI = Contender("DALI", "dali", "nvidia.dali")
_OF_FILES = (_LIBROSA, _SPDL, _LHOTSE, _HUGGING_FACE, _TORCHCODEC, Contender("Threads + soundfile", "threads"))
_OF_SHARDS = (
    Contender("WebDataset", "webdataset_whole", "webdataset", forks=True),
    Contender("WebDataset, crop only", "webdataset", "webdataset", forks=True),
    _SPDL._replace(name="SPDL, crop only"),
    _HUGGING_FACE._replace(name="Hugging Face datasets, crop only"),
    _TORCHCODEC._replace(name="WebDataset + torchcodec, crop only"),
    DALI,
)
_OF_TABLES = (
    Contender("Petastorm", "petastorm_by_row", "petastorm"),
    Contender("Petastorm, BatchedDataLoader", "petastorm", "petastorm"),
)

WORKLOADS = {
    "nsynth": Workload("nsynth", Corpus("notes", 16000), 64, 512 * MIB, (_TORCH, *_OF_FILES, _PETASTORM, FFT_ALONE)),
    "tacotron": Workload("tacotron", Corpus("wav", 22050), 32, 256 * MIB, (_TORCH, *_OF_FILES, DALI, FFT_ALONE)),
    "clap": Workload("clap", Corpus("shards", 48000), 128, 256 * MIB, _OF_SHARDS),
    "clap-1024": Workload("clap", Corpus("shards", 48000), 1024, 256 * MIB, _OF_SHARDS),
    "asr-wav": Workload("asr", Corpus("wav", 16000), 32, 256 * MIB, (_PLAIN, *_OF_FILES, DALI)),
    "asr-flac": Workload("asr", Corpus("flac", 44100), 32, 256 * MIB, (_SOXR, *_OF_FILES, DALI)),
    "asr-mp3": Workload("asr", Corpus("mp3", 44100), 32, 256 * MIB, (_SOXR, *_OF_FILES)),  # DALI reads no MP3.
    "asr-transcoded": Workload("asr", Corpus("transcoded", 16000), 32, 256 * MIB, (_PLAIN, *_OF_FILES, DALI, _LANCE)),
    "metadata": Workload("metadata", Corpus("table"), 64, 256 * MIB, _OF_TABLES),
}
