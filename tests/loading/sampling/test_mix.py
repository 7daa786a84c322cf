import collections

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import petaudio
from petaudio import PetaudioError, TransformSpec, make_torch_dataloader, mix
from petaudio.loading.sampling.order import STORED_ORDER, Blocks, Groups
from petaudio.loading.sampling.sequence import RowSequence
from tests.loading.support import in_lockstep, on_ranks, timed
from tests.support import numbered, write_lines, write_noise


@pytest.fixture
def pair(tmp_path):
    return [timed(tmp_path / "en", 90), timed(tmp_path / "de", 10, seed=1)]


def named(batches):
    return [row for batch in batches for row in zip(batch["source"], batch["id"].tolist(), strict=True)]


@pytest.mark.parametrize("options", [{"batch_size": 7}, {"max_batch_seconds": 40}])
def test_without_weights_every_row_comes_once_and_names_its_source(pair, options):
    loaders = on_ranks(mix(pair), 3, shuffle=True, **options)
    for _ in range(2):
        rows = sorted(row for loader in loaders for row in named(loader))
        assert rows == [("de", n) for n in range(10)] + [("en", n) for n in range(90)]


def test_weights_are_the_shares_of_rows_and_no_row_is_favoured(pair):
    loader = make_torch_dataloader(mix(pair, [0.6, 0.4]), batch_size=10, shuffle=True)
    batches = [batch for _ in range(3) for batch in loader]
    assert len(batches) == 3 * len(loader) == 30
    assert all(3 <= batch["source"].count("de") <= 5 for batch in batches)
    counts = collections.Counter(named(batches))
    assert {count for (name, _), count in counts.items() if name == "de"} <= {12, 13}
    assert {count for (name, _), count in counts.items() if name == "en"} <= {1, 2}
    assert len(counts) == 100


def test_a_weighted_bucketed_mix_has_one_length_in_every_epoch(pair):
    loaders = on_ranks(mix(pair, [1, 3]), 2, max_batch_seconds=30, shuffle=True)
    assert len({len(list(loader)) for _ in range(6) for loader in loaders} | {len(loaders[0])}) == 1


def test_a_mix_goes_on_at_another_world_size(pair):
    blend = mix(pair, [1, 1])
    whole = sorted(row for _, row in named(make_torch_dataloader(blend, shuffle=True)))
    done, state = in_lockstep(on_ranks(blend, 2, batch_size=8, shuffle=True), 3)
    rest = [row for loader in on_ranks(blend, 3, state=state, batch_size=8, shuffle=True) for _, row in named(loader)]
    assert sorted(done + rest) == whole
    with pytest.raises(PetaudioError, match="weights"):
        on_ranks(mix(pair, [1, 2]), 1, state=state, shuffle=True)


def test_a_function_sees_the_source_and_filters_apply_to_each_dataset(pair):
    spec = TransformSpec(lambda frame: frame.assign(tag=frame.language + frame.id.astype(str))[["tag"]])
    blend = mix([*pair, "unused"], [1, 1, 0], names=["a", "b", "c"], source_field="language")
    (batch,) = make_torch_dataloader(blend, spec, filters=("id", "<", 2))
    assert batch == {"tag": ["a0", "a1", "b0", "b1"], "language": ["a", "a", "b", "b"]}


def test_fields_have_one_order_however_the_datasets_have_them(tmp_path):
    tables = [pa.table({"a": ["x"], "b": ["y"]}), pa.table({"b": ["y"], "a": ["x"]})]
    loader = make_torch_dataloader(mix(tables, source_field=None), batch_size=1, output="tuple")
    assert list(loader) == [(["x"], ["y"])] * 2


def test_manifests_of_different_audio_are_mixed_and_a_row_that_comes_again_is_cropped_anew(tmp_path):
    manifests = []
    for name, rate in (("a", 8000), ("b", 22050)):
        row = {"audio_filepath": write_noise(tmp_path / f"{name}.wav", 2, rate).name, "text": name}
        manifests.append(write_lines(tmp_path / f"{name}.json", [row]))
    spec = petaudio.make_transform_spec("clap", training=True)
    (batch,) = make_torch_dataloader(mix(manifests), spec, batch_size=6, steps_per_epoch=1, shuffle=True)
    assert batch["source"] == [f"{text}.json" for text in batch["text"]] == ["a.json"] * 3 + ["b.json"] * 3
    assert len(batch["audio"].unique(dim=0)) == 6


def test_a_bad_row_is_named_in_its_own_dataset(pair):
    def fail(frame):
        assert not ((frame.source == "de") & (frame.id == 7)).any()
        return frame

    with pytest.raises(PetaudioError, match=r"/de/part-\S+ row 7"):
        list(make_torch_dataloader(mix(pair), TransformSpec(fail)))


def test_what_cannot_be_mixed_is_refused(pair, tmp_path):
    for arguments, message in (
        ({"weights": [1]}, "a number for each of the 2"),
        ({"weights": [0, 0]}, "some above"),
        ({"weights": [1, float("nan")]}, "none below 0"),
        ({"names": ["a", "a"]}, "a different name"),
        ({"datasets": "en"}, "a list of datasets"),
        ({"datasets": [mix(pair)]}, "cannot hold another"),
        ({"source_field": "id"}, "has a column 'id' already"),
        ({"datasets": [pair[0], numbered(tmp_path / "bare", 3)]}, "only some datasets of the mix give 'duration'"),
    ):
        with pytest.raises(PetaudioError, match=message):
            make_torch_dataloader(mix(**{"datasets": pair} | arguments))
    pq.write_table(pair[0].schema.empty_table(), tmp_path / "none.parquet")
    with pytest.raises(PetaudioError, match="has no rows"):
        make_torch_dataloader(mix([pair[0], tmp_path / "none.parquet"]))


@pytest.mark.parametrize("weights", [None, list(range(1, 38))], ids=["by rows", "weighted"])
def test_planning_many_datasets_at_once_finds_the_turns_that_one_by_one_does(weights):
    blocks = [Blocks(Groups.of([5 + number], [100]), STORED_ORDER) for number in range(37)]
    sequence, positions = RowSequence(blocks, weights, 0, True), np.arange(1000, 4000, 3)
    one_by_one = [next(sequence.ranges(position, position + 1)) for position in positions.tolist()]
    for source, (places, ids, _) in enumerate(sequence.rows_at(positions)):
        own = [(place, each.start) for place, each in enumerate(one_by_one) if each.source == source]
        assert own and list(zip(places.tolist(), ids.tolist(), strict=True)) == own
