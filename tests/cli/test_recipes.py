"""What `petaudio recipes` and `help()` say of the recipes is what the recipes do."""

import json
import pydoc
import re

import pyarrow as pa
import pytest

import petaudio
from petaudio import recipes
from petaudio.cli.main import main
from petaudio.transforms.recipes import RECIPES
from tests.support import convert, write_noise

# With these options, a recipe makes every field that it can.
EVERYTHING = {
    "asr": {"labels": ["a"], "fbank": {}},
    "classification": {"features": "log_mel"},
    "tacotron": {"stft": True},
    "whisper": {"tokenizer": str.encode, "attention_mask": True},
}


@pytest.fixture(scope="module")
def dataset(tmp_path_factory):
    folder = tmp_path_factory.mktemp("recipes")
    write_noise(folder / "a.wav", 0.2)
    row = {"noisy": "a.wav", "clean": "a.wav", "text": "a", "label": 0, "note_str": "a", "pitch": 60, "velocity": 99}
    return convert(pa.Table.from_pylist([row] * 2), folder / "out", audio_root=folder, audio_column=["noisy", "clean"])


def printed(capsys, *arguments):
    assert main(["recipes", *arguments]) == 0
    return capsys.readouterr().out


def test_every_recipe_is_public():
    assert {name: getattr(recipes, name) for name in recipes.__all__} == RECIPES


@pytest.mark.parametrize("name", RECIPES)
def test_the_listed_fields_are_those_of_a_batch(name, dataset, capsys):
    fields = json.loads(printed(capsys, name, "--json"))[name]["fields"]
    if meaning := fields.pop("<column>", None):
        fields = {"noisy": meaning, "clean": meaning, **fields}
    (batch,) = petaudio.make_torch_dataloader(dataset, petaudio.make_transform_spec(name, **EVERYTHING.get(name, {})))
    assert list(fields) == list(batch)
    for field, value in batch.items():
        if isinstance(value, list):
            assert fields[field].startswith("a list of B")
        else:
            dtype, axes = re.match(r"(\w+) \[(B.*?)\]", fields[field]).groups()
            assert (f"torch.{dtype}", len(axes.split(","))) == (str(value.dtype), value.ndim)


def test_the_command_and_help_list_every_option_with_its_default(capsys):
    for text in (printed(capsys), pydoc.render_doc(petaudio.make_transform_spec)):
        for name, recipe in RECIPES.items():
            entry = re.search(rf"^ *{name}: .*?fields:", text, re.MULTILINE | re.DOTALL)[0]
            assert all(f" {option}={default!r}" in entry for option, default in recipe.__kwdefaults__.items())
    report = json.loads(printed(capsys, "--json"))
    assert list(report) == list(RECIPES) and report["tacotron"]["options"]["sample_rate"] == 22050


def test_one_recipe_is_explained_in_full(capsys):
    text = printed(capsys, "clap")
    assert "samples=10000" in text and "all_captions: Whether" in text and "`audio`: float32 [B, samples]" in text
    assert "tacotron" not in text and "Returns:" not in text


def test_an_unknown_recipe_gets_the_nearest_name(capsys):
    assert main(["recipes", "wisper"]) == 2
    assert "did you mean 'whisper'" in capsys.readouterr().err
