"""Where a row's audio starts in its recording, told from its columns and compared with the samples themselves."""

import dataclasses

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import soundfile

import petaudio
from petaudio.clips.starts import require_known_starts
from petaudio.dataset.columns import start_columns, start_seconds
from petaudio.dataset.dataset import stored_of
from petaudio.dataset.stored import Stored
from petaudio.dataset.views.selection import scan
from tests.support import REPOSITORY, convert, loaded

FORMS = [{}, {"embed_audio": True}, {"transcode": {"sample_rate": 8000}}]
RELEASED = REPOSITORY / "tests/released"
SECONDS = 10
RATE = 22050


@pytest.fixture
def rows(tmp_path):
    """One recording whose samples are a clock: each is its own time, divided by 20."""
    soundfile.write(tmp_path / "clock.wav", np.arange(SECONDS * RATE) / RATE / 20, RATE)
    return pd.DataFrame({"path": [str(tmp_path / "clock.wav")]})


def starts_of(dataset):
    stored = stored_of(dataset)
    require_known_starts(stored)
    names = start_columns(stored.index.schema.names)
    table = pa.concat_tables(scan(stored, names)) if names else {}
    starts = start_seconds({name: table[name].to_numpy() for name in names})
    return np.broadcast_to(starts, stored.rows).tolist()


def assert_starts(dataset, expected):
    starts = starts_of(dataset)
    assert sorted(starts) == pytest.approx(expected, abs=1e-4)
    heard = [20 * row["samples"][int(row["audio_rate_hz"]) // 10, 0] - 0.1 for row in loaded(dataset)]
    assert heard == pytest.approx(starts, abs=0.003)


@pytest.mark.parametrize("form", FORMS, ids=str)
@pytest.mark.spark_once
def test_whole_files_segments_and_windows_start_where_their_samples_do(rows, tmp_path, form, engine):
    segment = rows.assign(start=2500, end=8500)
    options = {"engine": engine, **form}
    assert_starts(convert(rows, tmp_path / "whole", **options), [0])
    options["segments"] = {"unit": "ms"}
    assert_starts(convert(segment, tmp_path / "segment", **options), [2.5])
    assert_starts(convert(segment, tmp_path / "both", windows={"seconds": 4}, **options), [2.5, 6.5])


@pytest.mark.parametrize("second", FORMS, ids=str)
@pytest.mark.parametrize("first", FORMS, ids=str)
def test_rows_that_are_converted_or_cut_again_still_count_from_the_recording(rows, tmp_path, first, second):
    segment = convert(rows.assign(start=2.5, end=8.5), tmp_path / "segment", **first)
    assert_starts(convert(segment, tmp_path / "same", **second), [2.5])
    assert_starts(convert(segment.to_pandas().assign(start=1.5), tmp_path / "wider", **second), [1.5])
    windows = convert(segment, tmp_path / "windows", windows={"seconds": 4}, **second)
    assert_starts(windows, [2.5, 6.5])
    speech = windows.to_pandas().assign(onset=0.5, offset=1.0)
    assert_starts(convert(speech, tmp_path / "speech", segments={"counted_from": "clip"}), [3, 7])


@pytest.mark.parametrize("form", FORMS, ids=str)
def test_segments_may_be_appended_to_whole_files(rows, tmp_path, form):
    convert(rows, tmp_path / "out", **form)
    assert_starts(convert(rows.assign(start=2.5, end=8.5), tmp_path / "out", append=True), [0, 2.5])


def test_audio_that_rows_hold_is_the_recording(rows, tmp_path):
    content = (tmp_path / "clock.wav").read_bytes()
    held = pa.table({"audio": [{"bytes": content, "path": "clock.wav"}]})
    assert_starts(convert(held, tmp_path / "windows", windows={"seconds": 4}), [0, 4, 8])
    segment = held.append_column("start", [[2.5]]).append_column("end", [[8.5]])
    assert_starts(convert(segment, tmp_path / "segment"), [2.5])
    cut_already = held.append_column("offset", [[60.0]]).append_column("duration", [[10.0]])
    assert_starts(convert(cut_already, tmp_path / "cut-already"), [0])


def test_plain_parquet_starts_at_the_offset_that_the_loader_cuts_it_at(rows, tmp_path):
    plain = pd.concat([rows.assign(offset=2.5, duration=1.0), rows.assign(offset=np.nan, duration=1.0)])
    plain.to_parquet(tmp_path / "plain.parquet", index=False)
    dataset = petaudio.open_dataset(tmp_path / "plain.parquet")
    assert starts_of(dataset) == [2.5, 0]
    assert [20 * row["samples"][0, 0] for row in loaded(dataset)] == pytest.approx([2.5, 0], abs=0.003)


@pytest.mark.parametrize(
    "name",
    [
        "fixtures_1/linked",
        "fixtures_1/embedded",
        "fixtures_1_features/segments",
        "fixtures_1_features/windows",
        "fixtures_1_features/embedded_windows",
        "fixtures_1_features/wav",
    ],
)
def test_rows_of_format_1_start_where_their_own_columns_say(tmp_path, name):
    old = petaudio.open_dataset(RELEASED / name)
    table = old.to_pandas()
    if "onset" in table:
        expected = table["onset"] / table["audio_rate_hz"]
    else:
        expected = table.get("offset", table.get("window_start_seconds", np.zeros(len(table))))
    assert starts_of(old) == pytest.approx(list(expected))
    assert starts_of(convert(old, tmp_path / "again", shuffle=False)) == pytest.approx(list(expected))


def test_embedded_segments_of_format_1_in_other_units_are_refused_until_they_are_converted(rows, tmp_path):
    new = convert(rows.assign(start=2500, end=8500), tmp_path / "new", embed_audio=True, segments={"unit": "ms"})
    stored = stored_of(new)
    schema = stored.index.schema
    old = dataclasses.replace(stored.index, schema=schema.remove(schema.get_field_index("audio_provenance")))
    with pytest.raises(petaudio.PetaudioError, match=r"give them to petaudio\.convert"):
        require_known_starts(Stored(stored.url, old, stored.storage))
    without_provenance = new.to_pandas().drop(columns="audio_provenance")
    assert_starts(convert(without_provenance, tmp_path / "again"), [2.5])
