import pyarrow as pa

from petaudio.audio.checksum import recording_id
from petaudio.dataset.recordings import UNKNOWN, recording_ids


def groups(audio_column="path", **columns):
    """Number the rows' recordings in order of appearance."""
    ids = recording_ids(pa.table(columns), audio_column).tolist()
    assert all(0 < each < 2**53 for each in ids)
    return [list(dict.fromkeys(ids)).index(each) for each in ids]


def test_a_stored_id_is_kept_and_a_row_without_one_goes_by_its_uri():
    table = pa.table({"audio_uri": ["a", "b", "b", "b"], "audio_recording_id": [7.0, None, 0.0, float("nan")]})
    by_uri = recording_ids(pa.table({"audio_uri": ["b"]}), None)[0]
    assert recording_ids(table, "path").tolist() == [7, by_uri, by_uri, by_uri]


def test_the_members_of_a_shard_are_recordings_of_their_own():
    shards = ["/0.tar", "/0.tar", "/0.tar", "/1.tar", "/x-sub1.wav", "/x.wav"]
    names = ["a.wav", "a-sub1.wav", "b.wav", "a.wav", "x-sub1.wav", "x.wav"]
    assert groups(audio_uri=shards, path=names) == [0, 0, 1, 2, 3, 4]
    assert groups("audio_uri", audio_uri=shards, audio_offset_bytes=[512, 512, 9216, 512, 0, 0]) == [0, 0, 1, 2, 3, 4]


def test_bytes_with_no_name_go_by_their_content_unless_they_are_windows():
    table = pa.table({"audio_uri": ["audio"] * 2, "audio_encoded": [b"one", b"two"]})
    expected = [recording_id(lambda offset, size, each=each: each, 3) for each in (b"one", b"two")]
    assert recording_ids(table, "audio").tolist() == expected
    windows = table.append_column("window_start_seconds", pa.array([0.0, 1.0]))
    assert recording_ids(windows, "audio").tolist() == [UNKNOWN, UNKNOWN]


def test_no_rows_give_no_ids():
    assert recording_ids(pa.table({"audio_uri": pa.array([], pa.string())}), None).tolist() == []
