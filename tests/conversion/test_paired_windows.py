"""Windows of rows that have several recordings."""

from collections import Counter

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import soundfile

import petaudio
from petaudio.clips import recordings
from tests.support import convert, samples_of, write_noise

FORMS = [{}, {"embed_audio": True}, {"transcode": {"sample_rate": 8000}}]
COLUMNS = ["noisy", "clean"]


def write_clock(path, seconds, rate, sign=1):
    """A recording in which each sample is its own time, divided by 20."""
    soundfile.write(path, sign * np.arange(round(seconds * rate)) / rate / 20, rate)
    return str(path)


def clocks(folder, *lengths):
    rows = [
        (write_clock(folder / f"n{row}.wav", noisy, 16000), write_clock(folder / f"c{row}.flac", clean, 22050, -1))
        for row, (noisy, clean) in enumerate(lengths)
    ]
    return pd.DataFrame(rows, columns=COLUMNS).assign(id=range(len(rows)))


def cut(source, output, seconds=2, hop_seconds=None, min_seconds=0, **options):
    windows = {"seconds": seconds, "hop_seconds": hop_seconds, "min_seconds": min_seconds}
    return convert(source, output, windows=windows, **{"audio_column": COLUMNS, "max_error_rate": None} | options)


def heard(dataset):
    """The start and the length of each window, which the samples of both recordings must bear out."""
    windows = []
    starts = iter(dataset.to_pandas()["window_start_seconds"])
    for batch in petaudio.make_torch_dataloader(dataset, petaudio.make_transform_spec("pairs"), batch_size=1):
        start = next(starts)
        length = int(batch["lengths"][0])
        clock = (start + np.arange(length) / 16000)[400:-400] / 20
        assert np.allclose(batch["noisy"][0, 400 : length - 400], clock, atol=2e-4)
        assert np.allclose(batch["clean"][0, 400 : length - 400], -clock, atol=2e-4)
        windows.append((round(start, 3), round(length / 16000, 2)))
    return sorted(windows)


@pytest.mark.parametrize("form", FORMS, ids=str)
@pytest.mark.spark_once
def test_recordings_at_different_rates_are_cut_at_the_same_times(tmp_path, form, engine):
    dataset = cut(clocks(tmp_path, (5, 5)), tmp_path / "out", 2, 1.25, engine=engine, **form)
    assert heard(dataset) == [(0, 2), (1.25, 2), (2.5, 2), (3.75, 1.25)]
    assert [name for name in dataset.schema.names if "window" in name] == ["window_start_seconds"]


@pytest.mark.parametrize("form", FORMS, ids=str)
def test_paired_windows_of_segments_can_be_converted_cut_and_appended_again(tmp_path, form):
    rows = clocks(tmp_path, (8, 9)).assign(start=1.0, duration=5.5, text="all")
    windows = cut(rows, tmp_path / "out", 4, **form)
    assert heard(windows) == [(1, 4), (5, 1.5)]
    table = windows.to_pandas()
    without_provenance = table.drop(columns=["audio_provenance", "clean_audio_provenance"])
    for number, source in enumerate((windows, table, without_provenance)):
        assert heard(convert(source, tmp_path / f"same-{number}", audio_column=COLUMNS)) == [(1, 4), (5, 1.5)]
        assert heard(cut(source, tmp_path / f"shorter-{number}", 3)) == [(1, 3), (4, 1), (5, 1.5)]
    more = pd.concat([rows, rows.assign(start=7.0, duration=1.0)])
    assert heard(convert(more, tmp_path / "out", append=True)) == [(1, 4), (5, 1.5), (7, 1)]


def test_recordings_that_rows_hold_are_cut_alike(tmp_path):
    clocks(tmp_path, (3, 3))
    held = pa.table({"noisy": [(tmp_path / "n0.wav").read_bytes()], "clean": [(tmp_path / "c0.flac").read_bytes()]})
    dataset = cut(held, tmp_path / "out")
    assert heard(dataset) == [(0, 2), (2, 1)]
    assert dataset.to_pandas()[COLUMNS].isna().all(axis=None)


@pytest.mark.parametrize("form", FORMS, ids=str)
@pytest.mark.parametrize("lengths", [(4, 4.005), (4.005, 4), (3.998, 4.003)])
def test_a_last_window_that_only_one_recording_has_is_left_out(tmp_path, form, lengths):
    rows = clocks(tmp_path, lengths, (1, 1))
    dataset = cut(rows, tmp_path / "out", **form)
    assert heard(dataset) == [(0, 1), (0, 2), (2, 2)] and dataset.rejects().empty


@pytest.mark.parametrize("form", FORMS, ids=str)
def test_recordings_that_disagree_in_length_are_rejected_whole(tmp_path, form):
    rows = clocks(tmp_path, (4, 6), (3, 3), (5.02, 5), (1, 1), (4, 4))
    rows.loc[4, "clean"] = "gone.wav"
    dataset = cut(rows, tmp_path / "out", **form)
    assert sorted(dataset.to_pandas()["id"]) == [1, 1, 3] and heard(dataset) == [(0, 1), (0, 2), (2, 1)]
    rejects = dataset.rejects()
    assert rejects[["row", "kind"]].values.tolist() == [[0, "malformed"], [2, "malformed"], [4, "missing audio"]]
    assert "noisy lasts 4.000 s and clean lasts 6.000 s" in rejects["reason"][0]
    assert not any("are stored" in reason for reason in rejects["reason"])


def test_recordings_with_too_many_windows_to_hold_are_compared_beforehand(tmp_path):
    rows = clocks(tmp_path, (15, 16), (15, 15))
    dataset = cut(rows, tmp_path / "out", 0.01)
    table = dataset.to_pandas()
    assert table["id"].tolist() == [1] * 1500 and dataset.rejects()["row"].tolist() == [0]
    assert np.allclose(table["clean_audio_start_frame"] / 22050, table["window_start_seconds"], atol=1 / 22050)


def test_a_long_recording_that_breaks_off_keeps_only_windows_that_both_have(tmp_path):
    noisy = write_noise(tmp_path / "noisy.flac", 20)
    clean = write_noise(tmp_path / "clean.flac", 20, seed=1)
    expected = samples_of(clean)[:, 0]
    clean.write_bytes(clean.read_bytes()[: clean.stat().st_size * 9 // 10])
    dataset = cut(
        pd.DataFrame({"noisy": [str(noisy)], "clean": [str(clean)]}),
        tmp_path / "out",
        0.01,
        embed_audio=True,
        shuffle=False,
    )
    (reason,) = dataset.rejects()["reason"]
    assert 1024 < len(dataset) < 1800 and f"Its first {len(dataset):,} window(s) are stored" in reason
    last = len(dataset) - 1
    assert np.array_equal(dataset[last]["clean_audio"], expected[160 * last : 160 * (last + 1)])


def test_each_recording_is_decoded_once_for_all_of_its_windows(tmp_path, monkeypatch):
    opened = []
    open_decoder = recordings.open_decoder

    def noting(clip, *arguments, **options):
        opened.append(clip.url)
        return open_decoder(clip, *arguments, **options)

    monkeypatch.setattr(recordings, "open_decoder", noting)
    rows = clocks(tmp_path, (6, 6))
    cut(rows, tmp_path / "out", 1, 0.5, transcode={"sample_rate": 8000}, rows_per_group=4)
    assert Counter(opened) == dict.fromkeys(rows.loc[0, COLUMNS], 2)  # The other time is for the sample.


@pytest.mark.parametrize("form", FORMS, ids=str)
def test_a_split_keeps_a_pairs_windows_together(tmp_path, form):
    files = {
        name: [str(write_noise(tmp_path / f"{name}{n}.wav", 0.4, seed=n + 20 * at)) for n in range(12)]
        for at, name in enumerate(COLUMNS)
    }
    dataset = cut(pd.DataFrame(files), tmp_path / "out", 0.1, **form)
    for stable in (True, False):
        for side in dataset.split({"a": 0.5, "b": 0.5}, stable=stable).values():
            assert set(side.to_pandas()["clean"].value_counts()) == {4}
