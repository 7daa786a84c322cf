"""Converting datasets that an earlier release wrote, whose rows have no provenance."""

import numpy as np
import pytest

import petaudio
from tests.released.version_1 import RATE, ROWS, samples
from tests.support import REPOSITORY, convert

RELEASED = REPOSITORY / "tests/released"


@pytest.mark.parametrize("name", ["linked", "embedded"])
def test_segments_gain_a_provenance_by_which_their_bounds_can_be_edited(tmp_path, name):
    table = convert(RELEASED / "fixtures_1" / name, tmp_path / "again").to_pandas().sort_values("id")
    trimmed = table.assign(offset=table["offset"] + 10 / RATE, duration=table["duration"] - 30 / RATE)
    dataset = convert(trimmed, tmp_path / "trimmed")
    for row in range(ROWS):
        assert np.array_equal(dataset[row]["audio"] * 32768, samples(row)[10:-20])
    windows = convert(RELEASED / "fixtures_1" / name, tmp_path / "windows", windows={"seconds": 1}).to_pandas()
    assert np.allclose(windows["window_start_seconds"], windows["offset"])


@pytest.mark.parametrize("name", ["windows", "embedded_windows"])
def test_windows_keep_their_audio_and_their_starts(tmp_path, name):
    old = petaudio.open_dataset(RELEASED / "fixtures_1_features" / name)
    new = convert(old, tmp_path / "again")
    assert len(new) == len(old) and not {"text", "duration"} & set(new.schema.names)
    for row in range(len(old)):
        assert np.array_equal(new[row]["audio"], old[row]["audio"])
        assert new[row]["window_start_seconds"] == old[row]["window_start_seconds"]
