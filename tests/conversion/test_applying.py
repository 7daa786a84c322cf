import subprocess
import sys

import librosa
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import soundfile

import petaudio
from petaudio import make_torch_dataloader, make_transform_spec
from petaudio.steps import Filter, LoadAudio, LogMel, Map, Measure, Pad, RandomGain
from tests.support import convert, group_rows, paths, samples_of, write_noise

MEL = make_transform_spec([LoadAudio(), RandomGain(), LogMel(n_mels=20)], keep=["id"], removed_fields=["audio"])
MEASURE = make_transform_spec([LoadAudio(), Measure()], removed_fields=["audio"])


@pytest.fixture(scope="module")
def clips(tmp_path_factory):
    folder = tmp_path_factory.mktemp("clips")
    names = [str(write_noise(folder / f"{n}.wav", 0.2 + n % 7 / 10, seed=n)) for n in range(12)]
    table = pa.table({"id": range(12), "path": names, "text": ["a b"] * 12, "big": [None, *[2**60 + 1] * 11]})
    return convert(table, folder / "out")


def delivered(dataset, spec):
    batches = make_torch_dataloader(dataset, spec, batch_size=1, seed=0)
    return [{name: values[0] for name, values in batch.items()} for batch in batches]


@pytest.fixture(params=["pandas", "arrow", pytest.param("spark", marks=pytest.mark.spark)])
def applied(request):
    """Apply a spec to a pandas frame's rows as one kind of table, and give the result's rows."""

    def apply(frame, spec, **options):
        if request.param == "pandas":
            return petaudio.apply(frame, spec, **options).to_dict("records")
        table = pa.Table.from_pandas(frame, preserve_index=False)
        if request.param == "arrow":
            return petaudio.apply(table, spec, **options).to_pylist()
        from petaudio.base.spark import spark_schema

        spark = request.getfixturevalue("spark")
        rows = spark.createDataFrame([tuple(row.values()) for row in table.to_pylist()], spark_schema(table.schema)[0])
        return [row.asDict() for row in petaudio.apply(rows.coalesce(1), spec, **options).collect()]

    return apply


@pytest.mark.parametrize("probed", [True, False])
@pytest.mark.parametrize("spec", [MEL, make_transform_spec("tacotron")], ids=["steps", "recipe"])
@pytest.mark.spark_once
def test_the_values_are_the_loaders(clips, applied, spec, probed):
    rows = applied(clips.to_pandas(None if probed else ["id", "path", "text"]), spec)
    for row, wanted in zip(rows, delivered(clips, spec), strict=True):
        assert list(row) == [*wanted, "audio_recording_id"]
        assert all(np.array_equal(row[name], wanted[name]) for name in wanted)


def test_functions_filter_and_add_fields_and_other_columns_pass_unchanged(clips, applied):
    steps = [Filter(lambda row: row["id"] % 2 == 0), LoadAudio()]
    steps += [Map(lambda row: {"grid": row["audio"][:6].reshape(2, 3), "word": "w", "count": len(row["audio"])})]
    rows = applied(clips.to_pandas(), make_transform_spec(steps, removed_fields=["audio"]))
    assert [(row["id"], row["big"], row["word"]) for row in rows] == [
        (n, (n and 2**60 + 1) or None, "w") for n in range(0, 12, 2)
    ]
    for row in rows:
        samples = samples_of(row["path"])
        assert np.array_equal(row["grid"], samples[:6].reshape(2, 3)) and row["count"] == len(samples)


def test_a_function_of_frames_runs(applied):
    spec = petaudio.TransformSpec(lambda frame: frame.assign(half=frame["id"] / 2)[frame["id"] > 0])
    assert applied(pd.DataFrame({"id": [0, 1, 2]}), spec) == [{"id": 1, "half": 0.5}, {"id": 2, "half": 1.0}]


@pytest.mark.filterwarnings("ignore:1 row.s. were left out")
def test_a_bad_row_follows_on_error(clips, applied):
    frame = clips.to_pandas(["id", "path"])[:4]
    frame.loc[2, "path"] = "/nowhere/gone.wav"
    with pytest.raises(Exception, match=r"row 2 .*gone\.wav.*not found.*on_error='skip'"):
        applied(frame, MEL)
    assert [row["id"] for row in applied(frame, MEL, on_error="skip")] == [0, 1, 3]


def test_mistakes_are_refused_at_once(clips):
    with pytest.raises(petaudio.PetaudioError, match="neither a dataset nor"):
        petaudio.apply(clips.url, MEL)
    with pytest.raises(petaudio.PetaudioError, match="engine is for a dataset"):
        petaudio.apply(clips.to_pandas(), MEL, engine="spark")
    with pytest.raises(petaudio.PetaudioError, match="needs 'id'"):
        petaudio.apply(clips.to_pandas(["path"]), MEL)
    changing = make_transform_spec([Map(lambda row: {"x": 0.5 if row["id"] == 50 else 1})])
    with pytest.raises(petaudio.PetaudioError, match="the field 'x' cannot be made a column"):
        petaudio.apply(pa.table({"id": range(100)}), changing)
    assert petaudio.apply(clips.to_pandas()[:0], MEL).columns.tolist() == ["mel", "id", "audio_recording_id"]


def test_measure_finds_silent_clipped_and_duplicate_clips(tmp_path):
    tone = np.round(16384 * np.sin(np.arange(16000) / 3)) / 32768
    given = {
        "a.wav": tone,
        "a.flac": tone,
        "silent.wav": 0 * tone,
        "half.wav": [*tone, *0 * tone],
        "loud.wav": np.sign(tone + 1e-9),
        "empty.wav": [],
    }
    for name, samples in given.items():
        soundfile.write(tmp_path / name, (32768 * np.array(samples)).clip(max=32767).astype(np.int16), 16000)
    rows = petaudio.apply(pd.DataFrame({"path": list(given)}), MEASURE, audio_root=tmp_path)
    rms = 20 * np.log10(librosa.feature.rms(y=tone, frame_length=16000, center=False)[0, 0])
    np.testing.assert_allclose(rows["rms_db"], [rms, rms, -200, rms - 3.0103, 0, -200], atol=1e-3)
    np.testing.assert_allclose(rows["peak_db"], [-6.0206, -6.0206, -200, -6.0206, 0, -200], atol=1e-3)
    assert rows["clipped_share"].tolist() == [0, 0, 0, 0, 1, 0] and rows["silent_share"].tolist() == [
        0,
        0,
        1,
        0.5,
        0,
        1,
    ]
    assert rows["samples_hash"].duplicated().tolist() == [False, True, False, False, False, False]
    (batch,) = make_torch_dataloader([tmp_path / name for name in given], MEASURE)
    assert (batch["samples_hash"], batch["rms_db"].tolist()) == (rows["samples_hash"].tolist(), rows["rms_db"].tolist())


def test_on_spark_it_is_lazy_and_arrays_keep_their_axes(spark, clips):
    probe = Map(lambda row: {"block": np.zeros(1 << 18, np.float32)})
    frame = petaudio.apply(
        clips.to_spark().crossJoin(spark.range(8).toDF("copy")),
        make_transform_spec([LoadAudio(), LogMel(), probe], keep=[]),
    )
    assert dict(frame.dtypes) == {
        "audio": "array<float>",
        "mel": "array<array<float>>",
        "block": "array<float>",
        "audio_recording_id": "bigint",
    }
    gone = petaudio.apply(spark.createDataFrame([("/nowhere/a.wav",)], "path string"), MEASURE)
    assert "samples_hash" in gone.columns
    assert frame.select("block").count() == 96


def test_outputs_come_in_batches_of_a_bounded_size_and_a_huge_row_fails(clips):
    from petaudio.conversion.applying.job import make_applier
    from petaudio.transforms.schema import Inputs

    table = pa.table({"id": range(100)})
    applier = make_applier(make_transform_spec([Map(lambda row: {"x": np.zeros(1 << 17)})]), Inputs(["id"]), 0, np.inf)
    sizes = [each.nbytes for each in applier.tables(table, np.arange(100), applier.output_schema(table), None)]
    assert len(sizes) > 4 and max(sizes) < 21 << 20
    for columns in (None, ["id", "path"]):
        table, failures = pa.Table.from_pandas(clips.to_pandas(columns)), []
        applier = make_applier(MEL, Inputs(table.column_names, "path"), 0, 60_000)
        kept = sum(map(len, applier.pieces(table, np.arange(12), lambda message, _, to=failures: to.append(message))))
        assert 0 < kept == 12 - len(failures) < 12 and all("windows=" in message for message in failures)


def test_applying_imports_no_torch(clips):
    program = """if True:
        import sys, petaudio
        frame = petaudio.open_dataset(sys.argv[1]).to_pandas()
        assert len(petaudio.apply(frame, petaudio.make_transform_spec("tacotron"))) == 12 and "torch" not in sys.modules
    """
    subprocess.run([sys.executable, "-c", program, clips.url], check=True)


@pytest.mark.spark_once
def test_stored_features_are_padded_by_the_loader(clips, tmp_path, engine):
    table = clips.to_spark() if engine == "spark" else clips.to_pandas()
    steps = [LoadAudio(), LogMel(n_mels=20)]
    features = petaudio.apply(table, make_transform_spec(steps, keep=["id"], removed_fields=["audio"]))
    stored, pad = convert(features, tmp_path, engine=engine), Pad("mel", lengths="frames", value=-1, longest_first=True)
    direct = make_transform_spec([*steps, pad], keep=["id"], removed_fields=["audio"])
    loaders = (
        make_torch_dataloader(*each, batch_size=5) for each in ((stored, make_transform_spec([pad])), (clips, direct))
    )
    for batch, wanted in zip(*loaders, strict=True):
        assert batch.keys() == wanted.keys() and all(batch[name].equal(wanted[name]) for name in wanted)
    assert stored.to_pandas()["mel"][0].shape == (20, 13)


def test_groups_and_the_budget_follow_the_features_real_size(tmp_path):
    frame = pd.DataFrame({"mel": [np.ones((80, 40_000 if n == 37 else 1000), np.float32) for n in range(100)]})
    dataset = convert(frame, tmp_path, reader="petaudio")
    assert max(group_rows(paths(dataset))) <= 13
    spec = make_transform_spec([Pad("mel")])
    with pytest.raises(petaudio.MemoryBudgetError) as refused:
        make_torch_dataloader(dataset, spec, batch_size=8, memory_budget="32MiB")
    batches = make_torch_dataloader(dataset, spec, batch_size=8, memory_budget=refused.value.needed_bytes)
    assert max(batch["mel"].shape[2] for batch in batches) == 40_000


def test_feature_statistics_are_those_of_all_frames(clips, engine, monkeypatch):
    monkeypatch.setattr("petaudio.sources.tasks._TASK_ROWS", (3, 3))
    view = clips.split({"a": 0.7, "b": 0.3})["a"]
    frames = np.concatenate([row["mel"] for row in delivered(view, MEL)], axis=1).astype(float)
    mean, std = petaudio.feature_statistics(view, MEL, "mel", engine=engine)
    np.testing.assert_allclose([mean, std], [frames.mean(axis=1), frames.std(axis=1)], rtol=1e-6)
    with pytest.raises(petaudio.PetaudioError, match="did you mean 'mel'"):
        petaudio.feature_statistics(view, MEL, "mels", engine=engine)


@pytest.mark.parametrize("kind", ["bytes", "struct", "named struct"])
def test_rows_that_hold_the_same_recording_get_the_same_id(tmp_path, kind):
    files = [write_noise(tmp_path / f"{n}.wav", 0.1, seed=n) for n in (0, 1, 0)]
    values = {
        "bytes": [file.read_bytes() for file in files],
        "struct": [{"bytes": file.read_bytes(), "path": None} for file in files],
        "named struct": [{"bytes": None, "path": str(file)} for file in files],
    }
    first, second, third = petaudio.apply(pa.table({"audio": values[kind]}), MEASURE)["audio_recording_id"].to_pylist()
    assert first == third != second
