import copy
import subprocess
import sys

import numpy as np
import psutil
import pyarrow as pa
import pytest

import petaudio
from petaudio import make_torch_dataloader, make_transform_spec
from tests.support import REPOSITORY, convert, samples_of, write_noise


@pytest.fixture(scope="module")
def clips(tmp_path_factory):
    folder = tmp_path_factory.mktemp("one")
    paths = [str(write_noise(folder / f"{n}.wav", 0.2 + n / 50, 22050, 1 + n % 2, seed=n)) for n in range(20)]
    table = pa.table({"id": range(20), "path": paths, "text": ["hi there"] * 20, "label": [[1], [0, 1]] * 10})
    return convert(table, folder / "out", make_transform_spec("asr", keep=["row_index"]), rows_per_group=3)


def test_a_row_has_its_columns_and_its_own_audio(clips):
    for row, wanted in ((clips[2], 2), (clips[np.int64(-1)], 19)):
        assert (row["id"], row["sample_rate"], row["audio"].dtype) == (wanted, 22050, np.float32)
        np.testing.assert_array_equal(row["audio"], samples_of(row["path"]).T.squeeze())
    with pytest.raises(IndexError):
        clips[20]


@pytest.mark.parametrize("options", [{}, {"filters": ("id", ">", 6)}, {"process": True}])
def test_row_index_leads_back_to_the_row_also_of_a_view(clips, options):
    view = clips.split({"a": 0.6, "b": 0.4})["a"]
    for dataset in (view, clips)[: 1 if "process" in options else 2]:
        with make_torch_dataloader(
            dataset, make_transform_spec("asr", keep=["row_index", "id"]), shuffle=True, **options
        ) as loader:
            (batch,) = loader
        assert [dataset[index]["id"] for index in batch["row_index"]] == batch["id"].tolist()


@pytest.mark.parametrize(
    ("recipe", "options", "served"),
    [
        ("asr", {"labels": list("hiter "), "normalize": True}, "audio"),
        ("tacotron", {}, "mel_padded"),
        ("classification", {"features": "mfcc", "seconds": 0.25, "labels": [0, 1]}, "features"),
        ("whisper", {}, "input_features"),
    ],
)
def test_serving_gets_what_training_got(clips, recipe, options, served):
    spec, row = make_transform_spec(recipe, **options), clips[1]
    (batch,) = make_torch_dataloader(clips, spec, filters=("id", "=", 1), output="numpy")
    found = spec.apply(row["audio"], row["sample_rate"], text=row["text"], label=row["label"])
    assert found.keys() == batch.keys() and isinstance(batch[served], np.ndarray)
    for name, value in found.items():
        np.testing.assert_array_equal(value, batch[name][0])
    np.testing.assert_array_equal(spec.apply(row["audio"], 22050)[served], found[served])


def test_serving_takes_pairs_refuses_integers_and_needs_no_torch():
    audio = np.linspace(-1, 1, 800, dtype=np.float32)
    found = make_transform_spec("pairs", columns=["noisy", "clean"]).apply(audio, 16000, clean=-audio)
    assert np.array_equal(found["noisy"], audio) and np.array_equal(found["clean"], -audio)
    with pytest.raises(petaudio.PetaudioError, match="give floats"):
        make_transform_spec("asr").apply(np.zeros(9, np.int16), 16000)
    code = "import petaudio as p, sys; p.make_transform_spec('whisper').apply([0.5], 8000); "
    code += "sys.exit('torch' in sys.modules)"
    subprocess.run([sys.executable, "-c", code], cwd=REPOSITORY, check=True)


@pytest.mark.parametrize(
    ("name", "instead"),
    [
        ("num_workers", "workers_count"),
        ("pin_memory", "device="),
        ("prefetch_factor", "memory_budget"),
        ("sampler", "balance"),
    ],
)
def test_a_dataloaders_argument_is_refused_with_what_takes_its_place(clips, name, instead):
    with pytest.raises(petaudio.PetaudioError, match=f"{name}.*{instead}"):
        make_torch_dataloader(clips, **{name: 2})


@pytest.mark.parametrize("key", ["text", slice(2)])
def test_a_column_or_a_slice_is_refused_with_what_gives_it(clips, key):
    with pytest.raises(TypeError, match="to_pandas"):
        clips[key]


def test_rows_of_a_file_with_many_groups_read_its_footer_once(tmp_path):
    clip = write_noise(tmp_path / "a.wav", 1)
    rows = pa.table({"path": [str(clip)] * 200, "id": range(200)})
    dataset = convert(rows, tmp_path / "out", embed_audio=True, rows_per_group=1)
    dataset[0]
    before = psutil.Process().io_counters().read_chars
    assert len({dataset[row]["id"] for row in range(0, 200, 10)}) == 20
    assert psutil.Process().io_counters().read_chars - before < 2 * 20 * clip.stat().st_size
    assert copy.deepcopy(dataset)[7]["id"] == dataset[7]["id"]
