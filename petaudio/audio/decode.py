"""Probing and decoding of audio files."""

import contextlib
import math
import os
from collections.abc import Iterator
from typing import IO, NamedTuple

import numpy as np
import soundfile

from petaudio.audio import wav
from petaudio.errors import AudioError, StorageError
from petaudio.storage import urls
from petaudio.storage.files import Storage

_BLOCK_FRAMES = 1 << 16


class AudioInfo(NamedTuple):
    sample_rate: int
    channels: int
    frames: int


def probe(url: str, storage: Storage) -> AudioInfo:
    """Rate, channels and the length that decodes. Only plain PCM is believed without decoding it."""
    with _opened(url, storage) as file:
        if layout := _pcm16(url, file):
            return AudioInfo(layout.sample_rate, layout.channels, layout.frames)
        with _sound_file(url, file) as sound:
            return AudioInfo(sound.samplerate, sound.channels, sum(len(block) for block in _blocks(sound, math.inf)))


def decode(url: str, storage: Storage, max_seconds: float | None = None) -> tuple[np.ndarray, int]:
    """The samples, as float32 [frames, channels], and their rate. Nothing after `max_seconds` is read."""

    def limit(sample_rate: int) -> float:
        return math.inf if max_seconds is None else math.ceil(max_seconds * sample_rate)

    with _opened(url, storage) as file:
        if layout := _pcm16(url, file):
            frames = int(min(layout.frames, limit(layout.sample_rate)))
            return wav.read_samples(file.fileno(), layout, frames), layout.sample_rate
        with _sound_file(url, file) as sound:
            blocks = list(_blocks(sound, limit(sound.samplerate)))
            return np.concatenate([np.empty((0, sound.channels), np.float32), *blocks]), sound.samplerate


@contextlib.contextmanager
def _opened(url: str, storage: Storage) -> Iterator[IO[bytes]]:
    try:
        with open(url, "rb", buffering=0) if urls.is_local(url) else storage.open(url) as file:
            yield file
    except FileNotFoundError as error:
        raise AudioError(f"audio file {url} not found; restore it, or set audio_root") from error
    except (OSError, StorageError) as error:
        raise AudioError(f"audio file {url} cannot be read ({error}); check its permissions and its disk") from error
    except soundfile.SoundFileError as error:
        cause = getattr(error, "error_string", str(error)).rstrip(". ")
        raise AudioError(
            f"audio file {url} cannot be decoded ({cause}); replace it, or save it as WAV or FLAC"
        ) from error


def _pcm16(url: str, file: IO[bytes]) -> wav.Pcm16 | None:
    if not urls.is_local(url):
        return None
    return wav.parse_header(os.pread(file.fileno(), wav.HEAD_BYTES, 0), os.fstat(file.fileno()).st_size)


def _sound_file(url: str, file: IO[bytes]) -> soundfile.SoundFile:
    # Given a descriptor, libsndfile reads without calling back into Python. It gets its own, because some
    # versions close it on a failed open whatever `closefd` says.
    return soundfile.SoundFile(os.dup(file.fileno()) if urls.is_local(url) else file)


def _blocks(sound: soundfile.SoundFile, frames: float) -> Iterator[np.ndarray]:
    """Decode block by block, since the length that a header claims may be wrong or absurd."""
    while frames > 0 and len(block := sound.read(int(min(frames, _BLOCK_FRAMES)), "float32", always_2d=True)):
        frames -= len(block)
        yield block
