"""A converted table that comes back with new audio or new bounds gives the audio that its columns say."""

import io
import json

import numpy as np
import pandas as pd
import pytest
import soundfile
import soxr

import petaudio
from petaudio import make_transform_spec, steps
from tests.support import convert, write_noise, write_tar

RATE = 8000
FORMS = pytest.mark.parametrize("form", [{}, {"embed_audio": True, "shuffle": False}], ids=["loose", "embedded"])
BOOKKEEPING = ["audio_checksum", "audio_head_checksum", "audio_recording_id", "audio_provenance"]


class Recordings:
    """Recordings of 30 s, named a, b and c."""

    def __init__(self, folder):
        self.folder = folder
        self.paths = {name: str(write_noise(folder / f"{name}.wav", 30, RATE, seed=n)) for n, name in enumerate("abc")}
        self._samples = {name: soundfile.read(path, dtype="float32")[0] for name, path in self.paths.items()}
        self._outputs = 0

    def part(self, name, start=0, end=30):
        return self._samples[name][round(start * RATE) : round(end * RATE)]

    def convert(self, source, **options):
        self._outputs += 1
        return convert(source, self.folder / f"out-{self._outputs}", **options)

    def table(self, form, names="ab", column="path", **columns):
        """Convert some recordings, and give the dataset's rows."""
        rows = pd.DataFrame({column: [self.paths[name] for name in names], **columns})
        return self.convert(rows, **form).to_pandas()

    def check(self, source, parts, **options):
        dataset = self.convert(source, **options)
        assert_audio(dataset, [part if isinstance(part, np.ndarray) else self.part(*part) for part in parts])
        return dataset


@pytest.fixture
def corpus(tmp_path):
    return Recordings(tmp_path)


def assert_audio(dataset, expected):
    assert len(dataset) == len(expected), dataset.rejects()["reason"].tolist()
    for number, samples in enumerate(expected):
        np.testing.assert_array_equal(dataset[number]["audio"], samples)


def as_wav(samples, rate=RATE):
    file = io.BytesIO()
    soundfile.write(file, samples, rate, "FLOAT", format="WAV")
    return file.getvalue()


def ids(dataset):
    return dataset.to_pandas(["audio_recording_id"])["audio_recording_id"].tolist()


@FORMS
@pytest.mark.parametrize(
    ("start", "end", "scale"), [("start", "end", 1), ("start_ms", "end_ms", 1000), ("start", "end", RATE)]
)
def test_edited_bounds_narrow_move_and_widen_a_segment(corpus, form, start, end, scale):
    bounds = {start: [10.5 * scale] * 3, end: [20.0 * scale] * 3}
    table = corpus.table(form, "abc", **bounds)
    parts = [("a", 12, 15), ("b", 2, 25), ("c", 10.5, 20)]
    table[[start, end]] = [[first * scale, last * scale] for _, first, last in parts]
    edited = corpus.check(table, parts)
    assert ids(edited) == table["audio_recording_id"].tolist()
    corpus.check(edited.to_pandas().assign(**{end: 14.0 * scale}), [(name, first, 14) for name, first, _ in parts])


@FORMS
def test_nemos_offset_and_duration_are_followed_and_shortened_at_the_recordings_end(corpus, form):
    table = corpus.table(form, column="audio_filepath", offset=[4.0, 25.0], duration=[2.0, 5.2])
    corpus.check(table.assign(offset=[5.0, 25.25]), [("a", 5, 7), ("b", 25.25, 30)])
    (reason,) = corpus.check(table.assign(offset=[5.0, 29.0]), [("a", 5, 7)]).rejects()["reason"]
    assert "4.20 s after" in reason
    whole = corpus.table(form, column="audio_filepath", duration=30.0)
    corpus.check(whole.assign(duration=[3.0, 30.0]), [("a", 0, 3), ("b",)])
    corpus.check(whole.assign(offset=[1.0, 2.0], duration=3.0), [("a", 1, 4), ("b", 2, 5)])


def test_embedded_segments_narrow_without_their_recordings_and_widen_only_from_the_same_ones(corpus):
    table = corpus.table({"embed_audio": True, "shuffle": False}, "abc", start=10.0, end=[20.0, 20.0, None])
    write_noise(corpus.folder / "a.wav", 30, RATE, seed=9)
    for name in "bc":
        (corpus.folder / f"{name}.wav").unlink()
    corpus.check(table.assign(start=11.0), [("a", 11, 20), ("b", 11, 20), ("c", 11, 30)])
    widened = corpus.check(table.assign(start=[9.0, 9.0, 10.0]), [("c", 10, 30)])
    changed, missing = widened.rejects()["reason"]
    assert "a.wav" in changed and "converted" in changed and "b.wav not found" in missing


def test_a_widened_segment_of_a_shards_member_is_cut_from_the_shard(corpus):
    write_tar(corpus.folder / "audio_0.tar", {f"{name}.wav": as_wav(corpus.part(name)) for name in "ab"})
    rows = pd.DataFrame({"audio_filepath": ["a.wav", "b.wav"], "shard_id": 0, "offset": 5.0, "duration": 1.0})
    first = corpus.convert(rows, audio_root=corpus.folder / "audio_0.tar", embed_audio=True, shuffle=False)
    corpus.check(first.to_pandas().assign(duration=3.0), [("a", 5, 8), ("b", 5, 8)])


def test_a_transcoded_segment_that_is_widened_is_transcoded_again(corpus):
    stereo = write_noise(corpus.folder / "stereo.wav", 10, 16000, channels=2)
    transcode = {"sample_rate": RATE, "channels": 1}
    rows = pd.DataFrame({"path": [str(stereo)], "start_sample": 32000, "end_sample": 64000})
    table = corpus.convert(rows, transcode=transcode).to_pandas()
    wanted = corpus.convert(rows.assign(end_sample=96000), transcode=transcode)[0]["audio"]
    assert len(wanted) == 4 * RATE
    corpus.check(table.assign(end_sample=96000), [wanted])


@FORMS
def test_new_bounds_cut_whole_recordings_and_rows_without_any_stay(corpus, form):
    table = corpus.table(form, "abc", uid=range(3))
    found = pd.DataFrame({"uid": [0, 0, 1], "start": [1.0, 8.5, 2.0], "end": [3.5, 12.0, 6.5]})
    parts = [("a", 1, 3.5), ("a", 8.5, 12), ("b", 2, 6.5), ("c",)]
    cut = corpus.check(table.merge(found, how="left"), parts)
    assert ids(cut) == table["audio_recording_id"][[0, 0, 1, 2]].tolist()
    corpus.check(cut, parts)
    corpus.check(table.merge(found), [("a",), ("a",), ("b",)], segments=False)


@FORMS
def test_new_bounds_of_segments_count_from_where_they_fit(corpus, form):
    table = corpus.table(form, offset=[10.0, 12.0], duration=8.0)
    corpus.check(table.assign(start=1.0, end=2.5), [("a", 11, 12.5), ("b", 13, 14.5)])
    corpus.check(table.assign(start=13.0, end=14.5), [("a", 13, 14.5), ("b", 13, 14.5)])
    corpus.check(table.assign(start=[10.0, 12.0], end=[18.0, 20.0]), [("a", 10, 18), ("b", 12, 20)])


@FORMS
def test_new_bounds_that_fit_either_way_are_refused_until_the_option_says_which(corpus, form):
    table = corpus.table(form, offset=2.0, duration=10.0).assign(start=3.0, end=4.5)
    with pytest.raises(petaudio.PetaudioError, match=r"segments\.counted_from"):
        corpus.convert(table)
    corpus.check(table, [("a", 3, 4.5), ("b", 3, 4.5)], segments={"counted_from": "recording"})
    cut = corpus.check(table, parts := [("a", 5, 6.5), ("b", 5, 6.5)], segments={"counted_from": "clip"})
    corpus.check(cut.to_pandas(), parts, segments={"counted_from": "clip"})
    corpus.check(cut.to_pandas().assign(end=4.0), [("a", 5, 6), ("b", 5, 6)])
    past = corpus.check(table.assign(end=[4.5, 11.0]), parts[:1], segments={"counted_from": "clip", "unit": "seconds"})
    assert "lasts 10.00 s" in past.rejects()["reason"][0]


@FORMS
def test_the_same_columns_can_be_filled_with_times_in_the_clip(corpus, form):
    table = corpus.table(form, start=10.0, end=20.0).assign(start=1.0, end=2.0)
    corpus.check(table, [("a", 11, 12), ("b", 11, 12)], segments={"counted_from": "clip"})


@FORMS
def test_columns_that_did_not_cut_stay_unused_until_they_change_or_are_named(corpus, form):
    table = corpus.table(form | {"segments": False}, start=1.0, end=2.5)
    corpus.check(table, [("a",), ("b",)])
    corpus.check(table, [("a", 1, 2.5), ("b", 1, 2.5)], segments={"start": "start", "end": "end"})
    corpus.check(table, [("a", 1, 2.5), ("b", 1, 2.5)], segments={"unit": "seconds"})
    with pytest.raises(petaudio.PetaudioError, match=r"end=3\.0.*segments=False"):
        corpus.convert(table.assign(end=3.0))


@FORMS
def test_bounds_of_clips_that_were_cut_beforehand_keep_their_meaning(corpus, form):
    table = corpus.table(form, start=[100.0, 200.0], end=[130.0, 230.0])
    corpus.check(table, [("a",), ("b",)])
    corpus.check(table.assign(start=[101.0, 300.0], end=[110.0, 330.0]), [("a", 1, 10), ("b",)])


@FORMS
def test_dropping_bounds_or_changing_their_type_changes_nothing(corpus, form):
    table = corpus.table(form, start=1.1, end=2.3)
    parts = [("a", 1.1, 2.3), ("b", 1.1, 2.3)]
    corpus.check(table.drop(columns=["start", "end"]), parts)
    corpus.check(table.astype({"start": "float32", "end": str}), parts)
    corpus.check(table.rename(columns={"path": "file", "start": "begin", "end": "stop"}), parts)


@FORMS
@pytest.mark.parametrize("kind", ["paths", "bytes", "struct", "samples"])
@pytest.mark.parametrize("bounds", [{}, {"start": 10.0, "end": 12.0}], ids=["whole", "segments"])
def test_a_new_audio_column_takes_effect_and_keeps_the_recording(corpus, form, kind, bounds):
    table = corpus.table(form, **bounds)
    new = [corpus.part(name, *bounds.values()) / 2 for name in "ab"]
    paths = [corpus.folder / f"new-{name}.wav" for name in "ab"]
    for path, samples in zip(paths, new, strict=True):
        path.write_bytes(as_wav(samples))
    values = {
        "paths": list(map(str, paths)),
        "bytes": list(map(as_wav, new)),
        "struct": [{"bytes": as_wav(samples), "path": None} for samples in new],
        "samples": new,
    }
    dataset = corpus.check(table.assign(enhanced=values[kind]), new, audio_column="enhanced")
    assert ids(dataset) == table["audio_recording_id"].tolist()
    assert not [name for name in dataset.schema.names if name.startswith("source_")]
    for again in (dataset, dataset.to_pandas()):
        corpus.check(again, new)


@FORMS
def test_a_new_column_of_whole_recordings_is_cut_as_the_row_was(corpus, form):
    segments = corpus.table(form, start=10.0, end=12.0).assign(enhanced=corpus.paths["c"])
    corpus.check(segments, [("c", 10, 12)] * 2, audio_column="enhanced")
    windows = corpus.table(form | {"windows": {"seconds": 20}}, "a").assign(enhanced=corpus.paths["c"])
    corpus.check(windows, [("c", 0, 20), ("c", 20, 30)], audio_column="enhanced")


def test_a_new_column_of_file_names_is_neither_taken_nor_passed_over_unasked(corpus):
    table = corpus.table({}, column="audio_filepath").assign(enhanced=corpus.paths["c"])
    with pytest.raises(petaudio.PetaudioError, match="new column 'enhanced' names audio too"):
        corpus.convert(table)
    kept = corpus.check(table, [("a",), ("b",)], audio_column="audio_filepath")
    corpus.check(kept.to_pandas(), [("a",), ("b",)])
    corpus.check(kept.to_pandas().drop(columns="audio_filepath"), [("a",), ("b",)])


def test_edits_to_the_stored_columns_themselves_take_effect(corpus):
    embedded = corpus.table({"embed_audio": True, "shuffle": False})
    embedded.loc[0, "audio_encoded"] = as_wav(new := corpus.part("a", 0, 2) / 2)
    assert ids(corpus.check(embedded, [new, ("b",)])) == embedded["audio_recording_id"].tolist()
    loose = corpus.table({}, "abc")
    moved = corpus.check(loose.assign(audio_uri=[corpus.paths[name] for name in "cbc"]), [("c",), ("b",), ("c",)])
    assert ids(moved) == loose["audio_recording_id"][[2, 1, 2]].tolist()


@FORMS
@pytest.mark.parametrize("field", ["audio", "wave"])
def test_processed_samples_become_the_audio_at_their_own_rate(corpus, form, field):
    table = corpus.table(form, start=10.0, end=12.0)
    halved = steps.Map(lambda row: {field: row[field] / 2}, reads=[field])
    spec = make_transform_spec([steps.LoadAudio(field=field), steps.Resample(16000, field=field), halved])
    done = petaudio.apply(table, spec)
    dataset = corpus.check(done, list(done[field]))
    np.testing.assert_allclose(dataset[0]["audio"], soxr.resample(corpus.part("a", 10, 12), RATE, 16000) / 2, atol=1e-3)
    assert dataset[0]["sample_rate"] == 16000 and ids(dataset) == table["audio_recording_id"].tolist()
    corpus.check(dataset.to_pandas().assign(end=11.0), [samples[:16000] for samples in done[field]])
    as_feature = corpus.check(done, [("a", 10, 12), ("b", 10, 12)], audio_column="audio_uri")
    corpus.check(as_feature.to_pandas(), [("a", 10, 12), ("b", 10, 12)])


def test_samples_of_a_table_that_was_never_converted_take_effect_and_keep_their_recording(corpus):
    rows = pd.DataFrame({"audio_filepath": [corpus.paths[name] for name in "aab"], "offset": [1, 5, 1], "duration": 1})
    done = petaudio.apply(rows, make_transform_spec([steps.LoadAudio(), steps.Normalize(method="peak")]))
    first, second, third = ids(corpus.check(done, list(done["audio"])))
    assert first == second != third


def test_samples_whose_rate_is_unknown_are_refused_until_it_is_given(corpus):
    thinned = steps.Map(lambda row: {"audio": row["audio"][::2]}, reads=["audio"])
    done = petaudio.apply(corpus.table({}), make_transform_spec([steps.LoadAudio(), thinned]))
    with pytest.raises(petaudio.PetaudioError, match="give that in the column audio_sample_rate"):
        corpus.convert(done)
    assert corpus.check(done.assign(audio_sample_rate=4000), list(done["audio"]))[1]["sample_rate"] == 4000


def test_a_further_audio_column_takes_new_samples_and_can_become_the_first(corpus):
    rows = pd.DataFrame({"noisy": [corpus.paths["a"]], "clean": corpus.paths["b"], "start": 1.5, "end": 2.0})
    pairs = corpus.convert(rows, audio_column=["noisy", "clean"], embed_audio=True)
    row = corpus.convert(pairs.to_pandas().assign(clean=[corpus.part("c", 0, 0.5)]))[0]
    assert np.array_equal(row["audio"], corpus.part("a", 1.5, 2)) and np.array_equal(
        row["clean_audio"], corpus.part("c", 0, 0.5)
    )
    row = corpus.convert(pairs.to_pandas().assign(start=1.0))[0]
    assert np.array_equal(row["clean_audio"], corpus.part("b", 1, 2))
    corpus.check(pairs, [("b", 1.5, 2)], audio_column="clean")


@FORMS
def test_rows_without_provenance_are_kept_where_their_bounds_agree_and_never_cut_by_a_guess(corpus, form):
    segments = corpus.table(form, start=10.0, end=20.0).drop(columns=BOOKKEEPING)
    again = corpus.check(segments, [("a", 10, 20), ("b", 10, 20)])
    corpus.check(again.to_pandas().assign(start=12.0), [("a", 12, 20), ("b", 12, 20)])
    whole = corpus.table(form).drop(columns=BOOKKEEPING).assign(start=12.0, end=14.5)
    for table in (whole, segments.assign(start=12.0, end=14.5))[: 1 + bool(form)]:
        with pytest.raises(petaudio.PetaudioError, match=r"segments\.counted_from"):
            corpus.convert(table)
        corpus.check(table, [("a", 12, 14.5), ("b", 12, 14.5)], segments={"counted_from": "recording"})


@FORMS
def test_rows_without_provenance_may_be_shorter_than_their_duration_or_cut_beforehand(corpus, form):
    table = corpus.table(form, column="audio_filepath", offset=[25.0, 1.0], duration=[5.4, 2.0])
    table = table.drop(columns=BOOKKEEPING)
    corpus.check(table, [("a", 25, 30), ("b", 1, 3)])
    widened = table.assign(duration=5.4)
    corpus.check(widened, [("a", 25, 30), ("b", 1, 6.4)], segments={"counted_from": "recording"})
    beforehand = corpus.table(form, offset=[0.5, 100.0], duration=30.0).drop(columns=BOOKKEEPING)
    corpus.check(beforehand, [("a",), ("b",)])


@pytest.mark.parametrize("text", ["[]", "{", json.dumps({"bounds": {"start": 1}}), json.dumps({"zero": "x"})])
def test_a_damaged_provenance_rejects_its_row(corpus, text):
    table = corpus.table({})
    table.loc[0, "audio_provenance"] = text
    assert "which petaudio did not write" in corpus.check(table, [("b",)]).rejects()["reason"][0]


def test_new_bounds_and_samples_take_effect_on_spark(corpus, spark):
    from pyspark.sql import functions

    rows = pd.DataFrame({"path": [corpus.paths[name] for name in "ab"], "offset": 10.0, "duration": 4.0})
    frame = corpus.convert(rows, embed_audio=True, shuffle=False).to_spark()
    bounded = frame.withColumns({"start": functions.lit(1.0), "end": functions.lit(2.5)})
    corpus.check(bounded, [("a", 11, 12.5), ("b", 11, 12.5)], engine="spark")
    done = petaudio.apply(frame, make_transform_spec([steps.LoadAudio(), steps.CropOrPad(RATE)]))
    corpus.check(done, [("a", 10, 11), ("b", 10, 11)], engine="spark")
