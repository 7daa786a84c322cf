"""The entries of timed columns that windows keep, compared with a plain loop."""

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

import petaudio
from petaudio.sources.timed_columns import overlapping
from tests.support import convert, rows_of, write_lines, write_noise

FORMS = [{}, {"transcode": {"sample_rate": 8000}}]
ENTRY = pa.struct([("start", pa.float64()), ("end", pa.float64()), ("label", pa.string())])
TIMES = {"long": (0.5, 5.5), "late": (4.5, 5), "to the edge": (1, 2), "point": (2, 2), "early": (0, 0.25)}
EVENTS = [{"start": float(start), "end": float(end), "label": label} for label, (start, end) in TIMES.items()]
WINDOWS = {"windows": {"seconds": 2}, "shuffle": False}
KEPT = [["long", "to the edge", "early"], ["long", "point"], ["long", "late"]]


@pytest.fixture
def spec():
    spec = petaudio.TransformSpec()
    spec.timed = ("events",)
    return spec


@pytest.fixture
def rows(tmp_path):
    return pa.table({"path": [str(write_noise(tmp_path / "a.wav", 6))], "events": [EVENTS], "whole": [EVENTS]})


def labels(dataset, column="events"):
    return [[entry["label"] for entry in row[column]] for row in rows_of(dataset)]


def overlaps(entry, start, end):
    if entry is None or None in (entry["start"], entry["end"]) or entry["end"] < entry["start"]:
        return True
    if entry["start"] == entry["end"]:
        return start <= entry["start"] < end
    return entry["start"] < end and start < entry["end"]


times = st.none() | st.integers(-2, 14).map(lambda tenths: tenths / 10)
entries = st.none() | st.fixed_dictionaries({"start": times, "end": times, "label": st.text("ab", max_size=2)})


@given(
    st.lists(st.tuples(st.none() | st.lists(entries), st.integers(0, 6)), min_size=1),
    st.integers(1, 4),
    st.integers(1, 4),
    st.sampled_from([pa.list_, pa.large_list]),
)
def test_windows_get_the_entries_that_a_loop_finds(recordings, hop, length, list_of):
    lists = pa.array([listed for listed, _ in recordings], list_of(ENTRY))
    windows = [(row, hop * number) for row, (_, count) in enumerate(recordings) for number in range(count)]
    rows, tenths = np.array(windows, np.int64).reshape(-1, 2).T
    found = overlapping(pa.chunked_array([lists[:1], lists[1:]]), rows, tenths / 10, np.full(len(rows), length / 10))
    expected = []
    for row, start in windows:
        listed = recordings[row][0]
        expected.append(listed and [each for each in listed if overlaps(each, start / 10, (start + length) / 10)])
    assert found.type == lists.type and found.to_pylist() == expected


@pytest.mark.parametrize("form", FORMS, ids=str)
@pytest.mark.spark_once
def test_a_window_keeps_the_entries_that_overlap_it_with_their_times(rows, tmp_path, spec, form, engine):
    dataset = convert(rows, tmp_path / "out", spec, engine=engine, **WINDOWS, **form)
    assert labels(dataset) == KEPT and labels(dataset, "whole") == [list(TIMES)] * 3
    assert rows_of(dataset)[2]["events"] == EVENTS[:2]


@pytest.mark.parametrize("form", FORMS, ids=str)
def test_windows_of_a_segment_go_by_the_seconds_of_the_recording(rows, tmp_path, spec, form):
    source = rows.append_column("start", [[1.5]]).append_column("end", [[5.5]])
    segment = convert(source, tmp_path / "segment", spec, **form)
    assert labels(segment) == [list(TIMES)]
    for number, each in enumerate((source, segment)):
        windows = convert(each, tmp_path / str(number), spec, **WINDOWS, **form)
        assert labels(windows) == [["long", "to the edge", "point"], ["long", "late"]]


def test_whole_seconds_in_a_manifest_are_times_too(rows, tmp_path, spec):
    events = [{"start": 1, "end": 3, "label": "a"}, {"start": 5, "end": 6, "label": "b"}]
    manifest = write_lines(tmp_path / "rows.jsonl", [{"path": "a.wav", "events": events}])
    assert labels(convert(manifest, tmp_path / "out", spec, segments=False, **WINDOWS)) == [["a"], ["a"], ["b"]]


@pytest.mark.parametrize("is_first_timed", [True, False])
def test_an_append_keeps_entries_as_the_dataset_does_and_so_knows_its_rows(rows, tmp_path, spec, is_first_timed):
    first, second = (spec, None) if is_first_timed else (None, spec)
    before = labels(convert(rows, tmp_path / "out", first, **WINDOWS))
    convert(tmp_path / "out", tmp_path / "out", overwrite=True)
    more = rows.set_column(0, "path", [[str(write_noise(tmp_path / "b.wav", 6, seed=1))]])
    assert labels(convert(pa.concat_tables([rows, more]), tmp_path / "out", second, append=True)) == before * 2


def test_memory_follows_the_entries_and_not_their_square(tmp_path, spec):
    starts = np.arange(100_000) / 5000
    events = pa.StructArray.from_arrays([starts, starts + 1e-4], ["start", "end"])
    path = str(write_noise(tmp_path / "a.wav", 20, 8000))
    source = pa.table({"path": [path], "events": pa.ListArray.from_arrays([0, len(events)], events)})
    before = pa.default_memory_pool().max_memory()
    dataset = convert(source, tmp_path / "out", spec, windows={"seconds": 0.01})
    assert [len(each) for each in dataset.to_pandas()["events"]] == [50] * 2000
    assert pa.default_memory_pool().max_memory() - before < 50 * events.nbytes
