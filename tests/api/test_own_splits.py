"""A corpus's own held-out rows are kept from training."""

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
import pytest

import petaudio
from petaudio import make_torch_dataloader
from tests.support import convert, flat, numbered, write_lines, write_noise, write_tar

SPLITS = ["train", "train", "dev", "test"] * 10
FRACTIONS = {"train": 0.7, "validation": 0.3}
JOINED = "held-out split .* beside those of .*join_splits=True"


def splits_in(dataset, **options):
    return {SPLITS[row] for row in flat(make_torch_dataloader(dataset, **options))}


@pytest.fixture(params=["column", "folders", "files", "partitions"])
def corpus(request, tmp_path):
    if request.param == "column":
        return numbered(tmp_path, len(SPLITS), split=SPLITS)
    name = {"folders": "{}/0.parquet", "files": "{}-00000-of-00001.parquet", "partitions": "split={}/0.parquet"}
    for split in set(SPLITS):
        path = tmp_path / name[request.param].format(split)
        path.parent.mkdir(exist_ok=True)
        pq.write_table(pa.table({"id": [row for row, each in enumerate(SPLITS) if each == split]}), path)
    return petaudio.open_dataset(tmp_path)


def test_split_with_no_fractions_gives_the_corpuss_own(corpus):
    parts = corpus.split()
    assert {name: splits_in(part, shuffle=True) for name, part in parts.items()} == {name: {name} for name in SPLITS}
    assert [len(part) for part in parts.values()] == [10, 10, 20]
    assert splits_in(parts["train"].split(FRACTIONS)["validation"], shuffle=True) == {"train"}
    assert splits_in([parts["train"], parts["dev"]], shuffle=True) == {"train", "dev"}


@pytest.mark.parametrize("options", [{}, {"stable": False}, {"by": "id"}])
def test_fractions_join_them_only_when_told_to(corpus, options):
    with pytest.raises(petaudio.PetaudioError, match=JOINED):
        corpus.split(FRACTIONS, **options)
    assert splits_in(corpus.split(FRACTIONS, join_splits=True, **options)["train"], shuffle=True) == set(SPLITS)


def test_a_shuffled_loader_joins_them_only_when_told_to(corpus):
    for given in (corpus, corpus.url, [corpus], petaudio.mix([corpus]), petaudio.balance(corpus, by="id")):
        with pytest.raises(petaudio.PetaudioError, match=JOINED):
            make_torch_dataloader(given, shuffle=True)
    assert splits_in(corpus) == splits_in(corpus, shuffle=True, join_splits=True) == set(SPLITS)


@pytest.mark.parametrize(
    ("filters", "expected"),
    [(("split", "=", "train"), {"train"}), (("split", "!=", "train"), {"dev", "test"}), (("id", "<", 2), {"train"}),
     ([("split", "in", ["train", "dev"]), ("id", ">", 3)], {"train", "dev"}),
     ([[("split", "==", "train")], [("split", "==", "test")]], {"train", "test"}),
     (pc.field("split").isin(["train", "dev"]), {"train", "dev"}),
     ((pc.field("split") == "train") | (pc.field("split") == "dev"), {"train", "dev"}),
     (("split", "!=", "test"), None), (pc.field("split") != "test", None), (("id", ">", 3), None),
     ([[("split", "!=", "test")], [("split", "==", "dev")], [("id", "==", 3)]], None)],
)  # fmt: skip
def test_filters_must_name_each_held_out_split_that_they_join_with_training(corpus, filters, expected):
    if expected:
        assert splits_in(corpus, shuffle=True, filters=filters) == expected
    else:
        with pytest.raises(petaudio.PetaudioError, match=JOINED):
            make_torch_dataloader(corpus, shuffle=True, filters=filters)


@pytest.mark.parametrize(
    ("names", "refused"),
    [(["train-clean-100", "dev-clean"], True), (["TRAIN", "Test"], True), (["training", "validation"], True),
     (["unbalanced_train", "eval"], True), (["other", "held out"], True), ([None, "test"], True),
     (["train-clean-100", "train-other-500"], False), (["dev", "test"], False), (["train", None], False),
     (["validated", "other"], False), ([0, 1], False), ([["train"], ["test"]], False)],
)  # fmt: skip
def test_held_out_splits_are_known_by_their_names(tmp_path, names, refused):
    dataset = numbered(tmp_path, 2, split=names)
    if refused:
        with pytest.raises(petaudio.PetaudioError, match=JOINED):
            make_torch_dataloader(dataset, shuffle=True)
    else:
        assert sorted(flat(make_torch_dataloader(dataset, shuffle=True))) == [0, 1]


def test_rows_appended_with_no_split_are_not_guessed_at(tmp_path):
    numbered(tmp_path, 4, split=SPLITS[:4])
    with pytest.raises(petaudio.PetaudioError, match=r"1 row\(s\) have no 'split'"):
        convert(pa.table({"id": [4], "split": pa.nulls(1, pa.string())}), tmp_path, append=True).split()


def test_a_folder_of_train_and_test_is_refused_by_a_training_spec_and_a_config(tmp_path):
    for number, split in enumerate(SPLITS[:8]):
        write_noise(tmp_path / f"corpus/{split}/{'ab'[number // 4]}/{number}.wav", 0.1, seed=number)
    spec = petaudio.make_transform_spec("classification", labels=["a", "b"], training=True)
    with pytest.raises(petaudio.PetaudioError, match=JOINED):
        make_torch_dataloader(tmp_path / "corpus", spec)
    section = {"manifest_filepath": str(tmp_path / "corpus"), "shuffle": False, "transform": {"keep": ["split"]}}
    config = {"recipe": "classification", "labels": ["a", "b"], "train_ds": section}
    with pytest.raises(petaudio.PetaudioError, match=JOINED):
        petaudio.make_dataloaders(config)
    for override, expected in (("filters=[split,'=',train]", {"train"}), ("join_splits=true", set(SPLITS))):
        train = petaudio.make_dataloaders(config, ["train_ds.shuffle=true", f"train_ds.{override}"]).train
        assert {split for batch in train for split in batch["split"]} == expected


@pytest.mark.parametrize(
    "source", ["lists", "lists/*.json", "lists/{train,test}.json", "shards", "shards/*.tar", "audio/*/*.wav"]
)
def test_splits_are_found_however_their_files_are_given(tmp_path, source):
    (tmp_path / "lists").mkdir()
    for seed, split in enumerate(("train", "test")):
        path = write_noise(tmp_path / f"audio/{split}/0.wav", 0.1, seed=seed)
        write_lines(tmp_path / f"lists/{split}.json", [{"audio_filepath": str(path)}])
        write_tar(tmp_path / f"shards/{split}-0000.tar", {"a.wav": path.read_bytes()})
    with pytest.raises(petaudio.PetaudioError, match=JOINED):
        make_torch_dataloader(f"{tmp_path}/{source}", shuffle=True)
    assert list(convert(f"{tmp_path}/{source}", tmp_path / "out").split()) == ["test", "train"]


def test_petastorms_reader_joins_them_only_if_filters_name_them(corpus):
    with pytest.raises(petaudio.PetaudioError, match="held-out split"):
        petaudio.make_batch_reader(corpus.url)
    for options in ({"filters": [("split", "in", ["train", "dev", "test"])]}, {"shuffle_row_groups": False}):
        with petaudio.make_batch_reader(corpus.url, **options) as reader:
            assert sorted(row for batch in reader for row in batch.id) == list(range(len(SPLITS)))
