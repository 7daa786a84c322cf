import itertools
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

import petaudio
from petaudio.base.arrow import nested_lists
from petaudio.cli.main import main
from petaudio.conversion import commit
from petaudio.conversion.run import Run
from petaudio.dataset.dataset import stored_of
from petaudio.inspection.verification.verify import verify
from tests.conversion.test_faults import STORAGE_CALLS, before_each
from tests.support import convert, flat, group_rows, loaded, numbered, paths, rows_of, samples_of, write_noise


def add(folder, ids, **options):
    return convert(pa.table({"id": list(ids)}), folder, append=True, **options)


def ids_in(folder, **options):
    return petaudio.open_dataset(folder, **options).to_pandas()["id"].tolist()


def test_an_append_adds_a_version_and_rewrites_nothing(tmp_path, engine):
    first = numbered(tmp_path, 12)
    contents = {path: Path(path).read_bytes() for path in paths(first)}
    running = iter(petaudio.make_torch_dataloader(tmp_path, batch_size=4, num_epochs=2))
    batches = [next(running)]
    second, third = add(tmp_path, range(12, 20), engine=engine), add(tmp_path, [20], engine=engine)
    assert flat([*batches, *running]) == [*range(12)] * 2
    assert contents == {path: Path(path).read_bytes() for path in paths(third)[:1]}
    assert group_rows(paths(third)) == [5, 5, 2, 5, 3, 1] and pd.read_parquet(tmp_path)["id"].tolist() == [*range(21)]
    for number, (dataset, rows) in enumerate([(first, 12), (second, 20), (third, 21)], 1):
        again = petaudio.open_dataset(tmp_path, version=number)
        assert (dataset.version, again.version, again.fingerprint) == (number, number, dataset.fingerprint)
        assert flat(petaudio.make_torch_dataloader(again)) == [*range(rows)]
    assert len({first.fingerprint, second.fingerprint, third.fingerprint}) == 3
    assert not verify(stored_of(third), None).problems
    with pytest.raises(petaudio.PetaudioError, match="no version 4: it has the versions 1 to 3"):
        petaudio.open_dataset(tmp_path, version=4)


def test_a_version_is_never_used_twice(tmp_path):
    state = petaudio.make_torch_dataloader(numbered(tmp_path, 3)).state_dict()
    assert convert(pa.table({"id": [7]}), tmp_path, overwrite=True).version == 2
    with pytest.raises(petaudio.PetaudioError, match="only version 2; overwrite=True or compact"):
        petaudio.open_dataset(tmp_path, version=1)
    with pytest.raises(petaudio.PetaudioError, match=r"saved on version 1.*has been replaced"):
        petaudio.make_torch_dataloader(tmp_path).load_state_dict(state)


@pytest.mark.parametrize("version", [1, 2])
def test_a_state_says_how_to_open_its_version(tmp_path, version):
    options, saved = {"batch_size": 2, "shuffle": True, "filters": ("id", ">", 0)}, {}
    for number in (1, 2, 3):
        loader = petaudio.make_torch_dataloader(add(tmp_path, range(9 * number - 9, 9 * number)), **options)
        next(batches := iter(loader))
        saved[number] = loader.state_dict(), flat(batches)
    state, rest = saved[version]
    with pytest.raises(petaudio.PetaudioError, match=rf"open_dataset\('{tmp_path}', version={version}\)"):
        loader.load_state_dict(state)
    loader = petaudio.make_torch_dataloader(petaudio.open_dataset(tmp_path, version=version), **options)
    loader.load_state_dict(state)
    assert flat(loader) == rest


def test_new_columns_are_null_in_the_old_rows(tmp_path):
    convert(pa.table({"id": [0], "score": [0.5], "note": ["a"]}), tmp_path)
    convert(
        pa.table({"lang": ["fr"], "note": [None], "score": [2], "id": pa.array([1], pa.int8())}), tmp_path, append=True
    )
    dataset = convert(pa.table({"id": [2], "score": [1.0], "note": ["c"]}), tmp_path, append=True)
    (batch,) = petaudio.make_torch_dataloader(dataset)
    assert list(batch) == ["id", "score", "note", "lang"] and batch["score"].tolist() == [0.5, 2, 1]
    assert (batch["note"], batch["lang"]) == (["a", None, "c"], [None, "fr", None])
    assert petaudio.open_dataset(tmp_path, version=1).schema.names == ["id", "score", "note"]
    assert not verify(stored_of(dataset), None).problems


@pytest.mark.parametrize(
    ("columns", "words"),
    [
        ({"id": ["1"], "text": ["b"]}, "'id' of the new rows is string, and the dataset's is int64"),
        ({"id": [1], "text": [7]}, "'text' of the new rows is int64"),
        ({"id": [*[1.0] * 2001, 1.5, *[1.0] * 2000], "text": ["b"] * 4002}, "'id' of the new rows is double"),
        ({"id": [1], "sentence": ["b"]}, r"no column 'text'.*they have id, sentence"),
    ],
)
def test_rows_that_do_not_fit_are_refused_by_column(tmp_path, columns, words):
    convert(pa.table({"id": [0], "text": ["a"]}), tmp_path)
    with pytest.raises(petaudio.PetaudioError, match=words):
        convert(pa.table(columns), tmp_path, append=True)
    assert ids_in(tmp_path) == [0]


def features(*shapes, dtype="float32"):
    dtype = np.dtype(dtype)
    return pa.table({"mel": nested_lists([shape and np.ones(shape, dtype) for shape in shapes], len(shapes[0]), dtype)})


@pytest.mark.parametrize(
    ("old", "new", "words"),
    [
        ([(8, 5), (8, 9)], [(6, 5)], r"\[6, 5\] in the new rows, and \[8, 5 to 9\]"),
        ([(5, 8), None, (9, 8)], [(7, 6), None], r"\[7, 6\] in the new rows, and \[5 to 9, 8\]"),
        ([(8, 5), (8, 9)], [(5, 8), (9, 8)], r"\[5 to 9, 8\] in the new rows"),
        ([(8, 5)], [(6, 7)], r"\[6, 7\] in the new rows, and \[8, 5\]"),
        ([(2, 1), (2, 3)], [(2, 1)] * 151 + [(3, 1)] + [(2, 1)] * 150, r"\[2 to 3, 1\] in the new rows"),
    ],
)
@pytest.mark.parametrize("dtype", ["float32", "int16"])
def test_features_with_other_bands_are_refused(tmp_path, old, new, words, dtype):
    before = paths(convert(features(*old, dtype=dtype), tmp_path))
    with pytest.raises(petaudio.PetaudioError, match=f"'mel' has the shape {words}"):
        convert(features(*new, dtype=dtype), tmp_path, append=True, rows_per_group=100)
    assert petaudio.open_dataset(tmp_path).version == 1 and list(map(str, tmp_path.glob("*.parquet"))) == before


@pytest.mark.parametrize(("old", "new"), [((8, 5), (6, 5)), ((8, 5), (8, 7)), ((4,), (3,))])
def test_a_change_to_features_of_one_shape_is_refused(tmp_path, old, new):
    convert(features(old, old), tmp_path)
    with pytest.raises(petaudio.PetaudioError, match=r"'mel' has the shape.*If that axis is time"):
        convert(features(new), tmp_path, append=True)
    assert [np.shape(row["mel"]) for row in rows_of(petaudio.open_dataset(tmp_path))] == [old, old]


def test_an_axis_that_changes_with_the_clips_length_is_time(tmp_path):
    def delivery(seconds, shape):
        return features(shape).append_column("path", [[str(write_noise(tmp_path / f"{seconds}-{shape}.wav", seconds))]])

    convert(delivery(0.1, (8, 5)), tmp_path / "out")
    with pytest.raises(petaudio.PetaudioError, match="'mel' has the shape"):
        convert(delivery(0.1, (6, 5)), tmp_path / "out", append=True)
    assert len(convert(delivery(0.2, (8, 10)), tmp_path / "out", append=True)) == 2


@pytest.mark.filterwarnings("error::petaudio.PetaudioWarning")
def test_features_of_any_length_and_tokens_are_appended_quietly(tmp_path):
    convert(features((8, 5), (8, 9)).append_column("tokens", [[[1], [2]]]), tmp_path)
    more = features((8, 20), (8, 0), None).append_column("tokens", [[[1, 2, 3]] * 3])
    assert len(convert(more, tmp_path, append=True)) == 5


def test_the_bands_of_a_column_that_a_small_append_added_are_kept_too(tmp_path):
    add(tmp_path, range(500))
    convert(features((2, 1), (2, 2)).append_column("id", [[-1, -2]]), tmp_path, append=True)
    add(tmp_path, range(500, 1000))
    with pytest.raises(petaudio.PetaudioError, match=r"'mel' has the shape \[3, 1\]"):
        convert(features((3, 1)).append_column("id", [[-3]]), tmp_path, append=True)


def test_segments_can_follow_whole_files(tmp_path):
    samples = samples_of(file := write_noise(tmp_path / "a.wav", 2))
    convert(pa.table({"audio_filepath": [str(file)]}), output := tmp_path / "out")
    more = pa.table({"audio_filepath": [str(file), "gone.wav"], "offset": [0.5, 0], "duration": [1.0, 1]})
    dataset = convert(more, output, append=True)
    for row, wanted in zip(loaded(dataset), [samples, samples[8000:24000]], strict=True):
        assert np.array_equal(row["samples"], wanted)
    assert len(dataset.rejects()) == 1 and petaudio.open_dataset(output, version=1).rejects().empty
    assert "3.0 s" in str(dataset) and "2.0 s from" in str(petaudio.open_dataset(output, version=1))
    with pytest.raises(petaudio.PetaudioError, match="the new rows embed their audio"):
        convert(more, output, append=True, embed_audio=True)


def test_new_audio_is_stored_as_the_old_was(tmp_path):
    files = [write_noise(tmp_path / f"{seconds}.wav", seconds, 44100) for seconds in (1, 2)]
    convert(files[0], tmp_path / "out", transcode={"sample_rate": 8000}, windows={"seconds": 1})
    assert main(["convert", str(files[1]), str(tmp_path / "out"), "--append", "--engine", "local"]) == 0
    rows = rows_of(petaudio.open_dataset(tmp_path / "out"))
    assert [(row["audio_rate_hz"], row["audio_frames"]) for row in rows] == [(8000, 8000)] * 3


def test_a_delivery_is_added_once_however_it_is_cut_into_tasks(tmp_path, monkeypatch):
    add(tmp_path, range(3000))
    monkeypatch.setattr("petaudio.sources.tasks._TASK_ROWS", (700, 700))
    with pytest.warns(petaudio.PetaudioWarning, match="has all 3,000 of these rows"):
        assert add(tmp_path, range(3000), rows_per_group=100).version == 1
    with pytest.warns(petaudio.PetaudioWarning, match="nothing is added"):
        assert convert(pa.table({"id": pa.array([], pa.int64())}), tmp_path, append=True).version == 1
    assert sorted(map(str, tmp_path.glob("*.parquet"))) == paths(petaudio.open_dataset(tmp_path))


def test_a_rival_append_at_any_step_lands_too_or_one_of_them_fails(tmp_path):
    outcomes = set()
    for step in itertools.count():
        numbered(output := tmp_path / str(step), 1)
        calls, rival = itertools.count(), []

        def intrude(calls=calls, step=step, output=output, rival=rival):
            if next(calls) == step:
                rival.append(add(output, [2]))

        with pytest.MonkeyPatch.context() as patch:
            before_each(patch, STORAGE_CALLS, intrude)
            try:
                add(output, [1])
                outcomes.add("both land")
            except petaudio.PetaudioError as error:
                outcomes.add("one fails")
                assert "run" in str(error) and ids_in(output) == [0, 2], step
        if not rival:
            break
        with warnings.catch_warnings(action="ignore"):
            assert not verify(stored_of(add(output, [1])), None).problems or sorted(ids_in(output)) == [0, 1, 2]
        assert sorted(ids_in(output)) == [0, 1, 2], step
    assert len(outcomes) == 2


def test_an_earlier_append_that_commits_late_does_not_claim_rows_that_were_passed_over(tmp_path, monkeypatch):
    """The later run has read the newest index, and has not yet written its own, when the earlier one commits."""
    numbered(tmp_path, 1)
    monkeypatch.setattr(commit, "_RIVAL_SECONDS", 0.1)
    write = Run.commit

    def raced(run, index):
        Run.begin(run.url, run.storage).announce_commit()
        write(run, index)

    with pytest.MonkeyPatch.context() as patch, pytest.raises(petaudio.PetaudioError, match="at the same moment"):
        patch.setattr(Run, "commit", raced)
        add(tmp_path, [1])
    with pytest.warns(petaudio.PetaudioWarning, match="nothing is added"):
        add(tmp_path, [1])
    assert ids_in(tmp_path) == [0, 1]


def test_a_dataset_in_a_store_grows(s3):
    url, options = f"{s3[0]}/d", {"storage_options": s3[1]}
    for ids in ([0, 1], [2]):
        add(url, ids, **options)
    assert (ids_in(url, **options), ids_in(url, version=1, **options)) == ([0, 1, 2], [0, 1])


@pytest.mark.parametrize("by", [None, "speaker"])
def test_a_stable_split_keeps_its_sides_as_the_dataset_grows(tmp_path, by):
    def delivery(ids):
        return convert(
            pa.table({"id": ids, "speaker": [f"s{n * 7 % (n // 4 + 50)}" for n in ids]}), tmp_path, append=True
        )

    def sides(dataset):
        views = dataset.split({"train": 0.8, "test": 0.2}, by=by, stable=True)
        return [view.to_pandas() for view in views.values()]

    before, after = sides(delivery(range(2000))), sides(delivery(range(2000, 6000)))
    for old, new in zip(before, after, strict=True):
        assert new["id"][: len(old)].tolist() == old["id"].tolist() and (new["id"][len(old) :] >= 2000).all()
    assert sorted([*after[0]["id"], *after[1]["id"]]) == [*range(6000)] and 0.15 < len(after[1]) / 6000 < 0.25
    assert set(after[0]["speaker"]).isdisjoint(after[1]["speaker"]) == bool(by)


def test_the_first_delivery_is_not_added_again_whatever_the_order_of_its_columns(tmp_path):
    table = pa.table({"id": [1, 2], "mel": [[0.5], [1.0, 2.0]]})
    convert(table, tmp_path)
    with pytest.warns(petaudio.PetaudioWarning, match="has all 2 of these rows"):
        assert len(convert(table.select([1, 0]), tmp_path, append=True)) == 2
    assert len(convert(table.set_column(1, "mel", [[[0.5], [1.0, 3.0]]]), tmp_path, append=True)) == 3


def test_an_append_keeps_the_keys_of_transcode_that_it_does_not_give(tmp_path):
    first, second = (write_noise(tmp_path / f"{n}.wav", 0.1, 8000) for n in range(2))
    convert([first], tmp_path / "out", transcode={"sample_rate": 16000})
    grown = convert([second], tmp_path / "out", append=True, transcode={"format": "flac"}).to_pandas()
    assert grown["audio_rate_hz"].tolist() == [16000] * 2 and grown["audio_encoded"][1].startswith(b"fLaC")


def test_a_stable_split_does_not_depend_on_the_order_of_its_names(tmp_path):
    dataset = convert(pa.table({"id": range(100)}), tmp_path)
    one, other = (dataset.split(each, stable=True) for each in ({"a": 0.8, "b": 0.2}, {"b": 0.2, "a": 0.8}))
    assert one["b"].fingerprint == other["b"].fingerprint and list(other) == ["b", "a"]
