"""Converting rows again whose files have been replaced, or that name others."""

import shutil

import numpy as np
import pandas as pd
import pytest
import soundfile

from tests.support import convert, loaded, samples_of, write_noise


def test_an_embedded_row_takes_the_file_of_an_edited_uri_unless_that_is_its_own(tmp_path):
    files = [str(write_noise(tmp_path / f"{n}.wav", 0.1, seed=n)) for n in range(4)]
    first = convert(pd.DataFrame({"path": files[:3]}), tmp_path / "out", transcode={"sample_rate": 8000}, shuffle=False)
    uris = [files[3], shutil.copy(files[1], str(tmp_path / "moved.wav")), "/gone/2.wav"]
    rows = loaded(convert(first.to_pandas().assign(audio_uri=uris), tmp_path / "again"))
    expected = [samples_of(files[3]), *(row["samples"] for row in loaded(first)[1:])]
    assert all(np.array_equal(row["samples"], each) for row, each in zip(rows, expected, strict=True))


@pytest.mark.parametrize("embedded", [False, True])
def test_a_recording_whose_end_was_replaced_is_not_cut_again(tmp_path, embedded):
    files = [str(write_noise(tmp_path / f"{n}.wav", 2, seed=n)) for n in range(3)]
    segments = pd.DataFrame({"path": files, "start": 1.0, "end": 1.5})
    rows = convert(segments, tmp_path / "out", embed_audio=embedded).to_pandas()
    samples, rate = soundfile.read(files[1], dtype="int16")
    soundfile.write(files[1], np.concatenate([samples[:rate], samples[:rate]]), rate)
    again = convert(rows.assign(end=1.75), tmp_path / "again", embed_audio=True)
    assert sorted(again.to_pandas()["path"]) == [files[0], files[2]] and files[1] in again.rejects()["reason"][0]
