import json
import shutil
from pathlib import Path

import numpy as np
import pytest

import petaudio
from petaudio.cli.main import main
from tests.released import features_1
from tests.released.features_1 import RATE, ROWS, samples

FOLDER = Path(__file__).with_name("fixtures_1_features")
RECORDS = json.loads((FOLDER / "records.json").read_text())


def rows_of(name, folder=FOLDER, **options):
    dataset = petaudio.open_dataset(folder / name, **options)
    return sorted((dataset[number] for number in range(len(dataset))), key=lambda row: row["id"])


@pytest.mark.parametrize("name", sorted(each.parent.name for each in FOLDER.glob("*/_petaudio")))
def test_every_dataset_is_whole(name):
    assert main(["verify", str(FOLDER / name), *["--audio"] * (name != "features")]) == 0


@pytest.mark.parametrize("name", ["wav", "flac", "grown"])
def test_lossless_audio_has_its_samples(name):
    assert [(row["audio"] * 32768).tolist() for row in rows_of(name)] == [samples(n).tolist() for n in range(ROWS)]


def test_opus_is_close_to_its_samples():
    rows = rows_of("opus")
    assert len(rows) == ROWS and all(np.corrcoef(row["audio"], samples(row["id"]))[0, 1] > 0.9 for row in rows)


@pytest.mark.parametrize("name", ["windows", "embedded_windows"])
def test_windows_are_where_they_were_cut(name):
    found = {(row["id"], round(row["window_start_seconds"] * RATE)): row["audio"] * 32768 for row in rows_of(name)}
    assert sorted(found) == [(n, start) for n in range(ROWS) for start in range(0, len(samples(n)) - 319, 200)]
    assert all(np.array_equal(audio, samples(n)[start : start + 400]) for (n, start), audio in found.items())
    assert petaudio.open_dataset(FOLDER / name).rejects().kind.tolist() == ["skipped"]


def test_each_version_has_its_rows_columns_and_fingerprint():
    first, second = (petaudio.open_dataset(FOLDER / "grown", version=n) for n in (1, 2))
    assert first.to_pandas().id.tolist() == list(range(5)) and "added" not in first.schema.names
    assert second.to_pandas().added.fillna(-1).tolist() == [-1] * 5 + [2.5, 3, 3.5]
    assert [first.fingerprint, second.fingerprint] == RECORDS["fingerprints"]


@pytest.mark.parametrize("name", ["pairs", "embedded_pairs"])
def test_both_audio_columns_load(name):
    spec = petaudio.make_transform_spec("pairs", seconds=0.025, sample_rate=RATE, keep=["id"])
    (batch,) = petaudio.make_torch_dataloader(FOLDER / name, spec, batch_size=ROWS)
    assert sorted(batch["id"].tolist()) == list(range(ROWS))
    assert batch["clean"].abs().amax(1).min() > 0 and (batch["clean"] == -batch["audio_filepath"]).all()


def test_stored_features_load_as_they_were_computed():
    spec = petaudio.make_transform_spec([petaudio.steps.Pad("mel", lengths="frames")])
    (batch,) = petaudio.make_torch_dataloader(FOLDER / "features", spec, batch_size=ROWS)
    for n in range(ROWS):
        expected = features_1.mel_spec().apply(samples(n).astype("f4") / 32768, RATE, id=n)["mel"]
        np.testing.assert_allclose(batch["mel"][n, :, : batch["frames"][n]], expected, atol=1e-2)


@pytest.mark.parametrize(("name", "cut"), [("flac", slice(None)), ("segments", slice(10, 110))])
def test_an_append_takes_up_the_stored_options(name, cut, tmp_path):
    for each in (name, "audio"):
        shutil.copytree(FOLDER / each, tmp_path / each)
    bounds = {"onset": 10, "until": 110} if name == "segments" else {}
    (tmp_path / "more.json").write_text(
        json.dumps({"audio_filepath": "audio/0.wav", "id": ROWS, "label": "a"} | bounds) + "\n"
    )
    petaudio.convert(tmp_path / "more.json", tmp_path / name, append=True, engine="local", progress=False)
    expected = [samples(n % ROWS)[cut].tolist() for n in range(ROWS + 1)]
    assert [(row["audio"] * 32768).tolist() for row in rows_of(name, tmp_path)] == expected


@pytest.mark.parametrize("run", features_1.RUNS)
def test_a_state_goes_on_with_the_batches_that_it_always_did(run):
    assert features_1.two_epochs(FOLDER, run, RECORDS[run]["state"]) == RECORDS[run]["batches"]
