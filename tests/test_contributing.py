"""The worked examples of CONTRIBUTING.md work, once they are entered where it says."""

import doctest
import json
import re
import sys
import types

import numpy as np
import pytest
import soundfile

import petaudio
from petaudio.cli.main import main
from petaudio.sources import formats
from petaudio.transforms.recipes import RECIPES
from tests.support import REPOSITORY, convert, write_noise

GUIDE = (REPOSITORY / "CONTRIBUTING.md").read_text()


@pytest.fixture
def example(monkeypatch):
    """Makes a module of the code under a heading."""

    def module_under(heading):
        monkeypatch.setitem(sys.modules, "example", module := types.ModuleType("example"))
        exec(re.search(rf"## {heading}\n.*?```python\n(.*?)```", GUIDE, re.DOTALL)[1], vars(module))
        return module

    return module_under


def test_the_format(example, tmp_path, monkeypatch):
    monkeypatch.setattr(formats, "FORMATS", (*formats.FORMATS[:-1], example("Add a format"), formats.plain_records))
    write_noise(tmp_path / "talk.wav", 2.5)
    lines = [";; a talk", "talk 1 0.5 1.5 hello", "talk 1 soon", "talk 1 2 0.25 yes"]
    (tmp_path / "talk.ctm").write_text("\n".join(lines))
    dataset = convert(tmp_path / "talk.ctm", tmp_path / "out")
    assert dataset.to_pandas(["text"])["text"].tolist() == ["hello", "yes"]
    assert np.array_equal(dataset[0]["audio"], soundfile.read(tmp_path / "talk.wav", dtype="float32")[0][8000:32000])
    assert "FILE 1 START" in dataset.rejects()["reason"][1]


def test_the_recipe(example, note_dataset, monkeypatch, capsys):
    monkeypatch.setitem(RECIPES, "tagging", recipe := example("Add a recipe").tagging)
    with petaudio.make_torch_dataloader(note_dataset, petaudio.make_transform_spec("tagging"), batch_size=3) as loader:
        assert {name: value.shape for name, value in next(iter(loader)).items()} == {"mel": (3, 64, 101)}
    assert main(["recipes", "--json"]) == 0
    listed = json.loads(capsys.readouterr().out)["tagging"]
    assert (listed["options"], list(listed["fields"])) == ({"audio_root": None, "seconds": 1.0}, ["mel"])
    names = {"petaudio": petaudio, "audio": np.zeros(16000)}
    test = doctest.DocTestParser().get_doctest(recipe.__doc__, names, "tagging", None, 0)
    assert tuple(doctest.DocTestRunner(verbose=False).run(test)) == (0, 1)


def test_the_layout_and_the_targets_are_the_repositorys():
    packages, targets = (re.findall(r"^\| `([\w-]+)`", part, re.MULTILINE) for part in GUIDE.split("## Checks"))
    assert set(packages) == {file.parent.name for file in REPOSITORY.glob("petaudio/*/__init__.py")}
    assert targets and set(targets) <= set(re.findall(r"^([\w-]+):", (REPOSITORY / "Makefile").read_text(), re.M))
