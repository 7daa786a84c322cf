"""Rows that are segments never load their whole recording, though no conversion has cut them."""

import datetime

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import petaudio
from tests.support import convert, flat, loaded, samples_of, write_noise

LOAD = petaudio.make_transform_spec([petaudio.steps.LoadAudio()])
SEGMENTS = {
    "seconds": {"start": [0.0, 2.5], "end": [1.0, 3.5]},
    "a duration": {"start_time": [0.0, 2.5], "duration": [1.0, 1.0]},
    "onsets": {"onset": [0.0, 2.5], "offset": [1.0, 3.5]},
    "milliseconds": {"start_ms": [0, 2500], "end_ms": [1000, 3500]},
    "samples": {"start_sample": [0, 40000], "end_sample": [16000, 56000]},
    "a clock": {"begin": ["00:00:00.0", "00:00:02.5"], "end": ["00:00:01.0", "00:00:03.5"]},
}


def written(tmp_path, columns, **options):
    pq.write_table(pa.table(columns), tmp_path / "plain.parquet", **options)
    return tmp_path / "plain.parquet"


@pytest.mark.parametrize("is_held", [False, True])
@pytest.mark.parametrize("name", SEGMENTS)
def test_segments_in_plain_parquet_are_refused_and_both_remedies_work(tmp_path, name, is_held):
    path = write_noise(tmp_path / "a.wav", 4)
    audio = {"bytes": path.read_bytes(), "path": "a.wav"} if is_held else "a.wav"
    plain = written(tmp_path, {"audio": [audio] * 2, **SEGMENTS[name]})
    with pytest.raises(petaudio.PetaudioError, match=r"segments.* is 0.*a\.wav, which lasts 4\.00 s.*segments=False"):
        loaded(plain)
    cut = loaded(convert(plain, tmp_path / "cut", shuffle=False))
    np.testing.assert_array_equal(cut[1]["samples"], samples_of(path)[40000:56000])
    assert [len(row["samples"]) for row in loaded(convert(plain, tmp_path / "whole", segments=False))] == [64000] * 2


def test_each_way_to_load_audio_in_place_refuses_them(tmp_path):
    path = str(write_noise(tmp_path / "a.wav", 4))
    plain = written(tmp_path, {"path": [path] * 2, **SEGMENTS["seconds"]})
    for use in (
        lambda: petaudio.make_torch_dataloader(petaudio.open_dataset(plain), petaudio.make_transform_spec("asr")),
        lambda: petaudio.make_batch_reader(f"file://{plain}", transform_spec=LOAD),
        lambda: petaudio.feature_statistics(plain, LOAD, "audio", engine="local"),
    ):
        with pytest.raises(petaudio.PetaudioError, match="these rows are segments"):
            use()


def test_segments_are_noticed_after_many_rows_that_are_whole(tmp_path):
    write_noise(tmp_path / "a.wav", 4)
    columns = {"path": ["a.wav"] * 1000, "start": [0.0] * 900 + [2.0] * 100, "end": [4.0] * 1000}
    with pytest.raises(petaudio.PetaudioError, match=r"start is 2\.0 and end is 4\.0"):
        loaded(written(tmp_path, columns, row_group_size=100))


@pytest.mark.parametrize(
    "columns",
    [
        {"start": [0.0, 0.5], "end": [1.0, 1.52]},
        {"start": [70.0, 90.0], "end": [71.0, 90.92]},
        {"start": [70000, 90000], "end": [71000, 91000]},
        {"start": [0.0, None], "end": [-1.0, None]},
        {"from": ["en", "de"], "to": ["de", "en"]},
        {"start": [1_700_000_000, 1_700_000_500], "end": [1_700_000_400, 1_700_000_900]},
        {"start": [datetime.datetime(2020, 1, 1)] * 2, "end": [datetime.datetime(2020, 1, 2)] * 2},
    ],
    ids=["cut already", "cut with padding", "cut by milliseconds", "no end", "languages", "Unix times", "dates"],
)
def test_columns_that_mean_no_part_of_the_audio_leave_it_whole(tmp_path, columns):
    write_noise(tmp_path / "a.wav", 1)
    rows = loaded(written(tmp_path, {"path": ["a.wav"] * 2, **columns}))
    assert [len(row["samples"]) for row in rows] == [16000] * 2


def test_segments_are_read_as_rows_where_no_audio_is_loaded(tmp_path):
    write_noise(tmp_path / "a.wav", 4)
    plain = written(tmp_path, {"id": [0, 1], "path": ["a.wav"] * 2, **SEGMENTS["seconds"]})
    assert flat(petaudio.make_torch_dataloader(plain)) == [0, 1]
