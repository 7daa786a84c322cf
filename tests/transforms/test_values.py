"""Integers that a float cannot hold, beside nulls."""

import pyarrow as pa
import pytest

import petaudio
from petaudio import TransformSpec, make_torch_dataloader, make_transform_spec
from petaudio.steps import Map
from tests.support import convert, write_noise

LARGE = [2**60 + 1, None, 2**60 + 3]
SPECS = {"none": None, "frames": TransformSpec(lambda frame: frame), "rows": make_transform_spec([Map(dict)])}


@pytest.mark.parametrize("spec", SPECS.values(), ids=SPECS)
def test_they_come_exactly_at_any_depth(tmp_path, spec):
    columns = {"flat": LARGE, "listed": [LARGE, [None, -(2**62) - 1], LARGE], "nested": [{"n": n} for n in LARGE]}
    (batch,) = make_torch_dataloader(convert(pa.table(columns), tmp_path), spec)
    assert batch == columns


@pytest.mark.parametrize("extra", [[], [Map(dict)]], ids=["built in", "function"])
def test_they_come_exactly_when_the_null_is_in_another_piece(tmp_path, extra):
    write_noise(tmp_path / "a.wav", 0.01)
    keys = [None, *range(1, 63), 2**60 + 1]
    dataset = convert(pa.table({"path": ["a.wav"] * 64, "key": keys}), tmp_path / "out", audio_root=tmp_path)
    spec = make_transform_spec(["asr", *extra], keep=["key"])
    (batch,) = make_torch_dataloader(dataset, spec, batch_size=64, workers_count=4)
    assert batch["key"] == keys


@pytest.mark.parametrize("spec", [None, SPECS["frames"]], ids=["none", "frames"])
def test_they_come_exactly_from_several_groups_through_the_converter(tmp_path, spec):
    keys = [None, 5, 2**60 + 1, 2**60 + 3]
    converter = petaudio.make_spark_converter(convert(pa.table({"key": keys}), tmp_path, rows_per_group=2).url)
    (batch,) = converter.make_torch_dataloader(4, 1, shuffle_row_groups=False, transform_spec=spec)
    assert batch["key"] == keys
