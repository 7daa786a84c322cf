import pyarrow as pa
import pytest

from tests.support import convert, write_noise

CLIPS = {
    "path": ["0.wav", "1.wav", "2.wav", "3.wav", "4.wav", "5.wav", "6.wav"],
    "text": ["Ab c", "a", "  the longest, of all ", "", "cab", "b b", "bad cab"],
    "label": ["dog", "cat", "dog", "owl", "cat", "cat", "dog"],
    "id": list(range(7)),
}
# Seconds, rate and channels: an empty clip and one of three samples among them.
_SHAPES = [
    (0.7, 16000, 1),
    (1.1, 8000, 1),
    (0.3, 44100, 2),
    (0, 16000, 1),
    (0.0002, 16000, 1),
    (0.9, 22050, 1),
    (0.5, 48000, 1),
]


@pytest.fixture(scope="session")
def clip_folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("clips")
    for seed, (name, shape) in enumerate(zip(CLIPS["path"], _SHAPES, strict=True)):
        write_noise(folder / name, *shape, seed=seed)
    return folder


@pytest.fixture(scope="session")
def clips_with(clip_folder, tmp_path_factory):
    """Makes a dataset of the clips and the given columns."""

    def make(**columns):
        table = pa.table({"path": CLIPS["path"], **columns})
        return convert(table, tmp_path_factory.mktemp("dataset"), audio_root=clip_folder, rows_per_group=3)

    return make


@pytest.fixture(scope="session")
def clips(clips_with):
    return clips_with(**CLIPS)
