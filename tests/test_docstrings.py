"""Every public name has a whole docstring, and its examples run.

An example runs in an empty folder that holds `speech/manifest.json` and `nsynth/examples.json`, with the names in
the fixture `setting` defined. `...` in its output stands for any text. To try one name: `-k petaudio.convert`.
"""

import ast
import dataclasses
import doctest
import functools
import importlib
import inspect
import re
import sys
from pathlib import Path

import griffe
import numpy as np
import pytest

import petaudio
from benchmarks.notes import write_notes
from tests.support import REPOSITORY, convert, write_lines, write_noise

MODULES = (
    "petaudio",
    "petaudio.steps",
    "petaudio.recipes",
    "petaudio.pytorch",
    "petaudio.predicates",
    "petaudio.spark",
    "petaudio.transform",
    "petaudio.unischema",
    "petaudio.integrations.lightning",
    "petaudio.integrations.pytorch_lightning",
    "petaudio.integrations.nemo",
    "petaudio.integrations.transformers",
)
# Users get these from a function, and never call their constructors.
RETURNED = (
    "petaudio.loading.loader.Loader",
    "petaudio.loading.loader.Sampler",
    "petaudio.loading.stats.LoaderStats",
    "petaudio.inspection.report.Report",
    "petaudio.integrations.petastorm.reader.Reader",
    "petaudio.Dataset",
    "petaudio.RowGroupPlan",
    "petaudio.SparkDatasetConverter",
    "petaudio.steps.Piece",
    "petaudio.steps.Row",
    "petaudio.steps.Schema",
    "petaudio.steps.Shapes",
)
WORDS = ("zero", "one", "two", "three", "four", "five", "six", "seven")


def exported(module):
    """A module's `__all__`, read without importing it, so that choosing one name does not wait for every framework."""
    path = REPOSITORY / Path(*module.split("."))
    for file in filter(Path.exists, (path / "__init__.py", path.with_suffix(".py"))):
        statements = [each for each in ast.parse(file.read_text()).body if isinstance(each, ast.Assign)]
        (names,) = [each.value for each in statements if ast.unparse(each.targets[0]) == "__all__"]
        yield from (f"{module}.{name}" for name in ast.literal_eval(names))


NAMES = sorted({*RETURNED, *(name for module in MODULES for name in exported(module))})


def find(name):
    module, _, key = name.rpartition(".")
    return getattr(importlib.import_module(module), key)


def is_returned(value):
    return any(value is find(name) for name in RETURNED if name.endswith(f".{value.__name__}"))


def members(name, kind):
    """A class's public methods and properties. A built-in step has none, and a framework documents its own hooks."""
    if not inspect.isclass(kind) or (name.startswith("petaudio.steps.") and kind is not petaudio.steps.Step):
        return {}
    own = [base for base in kind.__mro__ if base.__module__.startswith("petaudio")]
    foreign = [] if is_returned(kind) else [base for base in kind.__mro__ if base not in own]
    found = {}
    for key in sorted({key for base in own for key in vars(base)}):
        defined = [vars(base)[key] for base in own if key in vars(base)]
        value = next(filter(docstring, defined), defined[0])  # An override may rely on its base's docstring.
        value = value.__func__ if isinstance(value, classmethod | staticmethod) else value
        public = not key.startswith("_") or (key == "__getitem__" and is_returned(kind))
        has_code = inspect.isfunction(value) or isinstance(value, property | functools.cached_property)
        if public and has_code and not any(hasattr(base, key) for base in foreign):
            found[f"{name}.{key}"] = value
    return found


def docstring(value):
    return inspect.cleandoc(value.__doc__ or "")


def faults(value, *, needs_example, is_called=True):
    """What a docstring lacks, read with the parser that builds the reference."""
    sections = {each.kind.value: each.value for each in griffe.Docstring(docstring(value)).parse("google")}
    if not re.match(r"[A-Z`].*\.(\n\n|$)", docstring(value)):
        yield "no summary: one line that is a sentence"
    if needs_example and ">>>" not in docstring(value):
        yield "no example"
    described = {each.name.lstrip("*") for each in sections.get("parameters", ())}
    function = value.__init__ if inspect.isclass(value) else value
    arguments = set()
    if is_called and inspect.isfunction(function) and (function is value or function.__module__.startswith("petaudio")):
        arguments = {*inspect.signature(function).parameters} - {"self", "cls"}
        yield from (f"Args has {each}, which is not an argument" for each in sorted(described - arguments))
    yield from (f"Args lacks {each}" for each in sorted(arguments - described) if not each.startswith("_"))
    if dataclasses.is_dataclass(value):
        fields = {each.name for each in dataclasses.fields(value) if not each.name.startswith("_")}
        attributes = {each.name for each in sections.get("attributes", ())}
        yield from (f"Attributes lacks {each}" for each in sorted(fields - arguments - attributes))
    result = value.__annotations__.get("return") if inspect.isfunction(value) else None
    if (
        result is not None
        and not re.search("^None$|NoReturn$", str(result))
        and not {"returns", "yields"} & {*sections}
    ):
        yield "no Returns"


@pytest.mark.parametrize("name", NAMES)
def test_the_docstring_is_whole(name):
    if not callable(value := find(name)):
        return  # The reference describes a constant or a module.
    found = [f"{name}: {fault}" for fault in faults(value, needs_example=True, is_called=not is_returned(value))]
    for member, code in members(name, value).items():
        found += [f"{member}: {fault}" for fault in faults(code, needs_example=False)]
    assert not found, "\n".join(found)


def test_the_reference_has_every_name():
    pages = "".join(page.read_text() for page in REPOSITORY.glob("docs/reference/*.md"))
    listed = {*re.findall(r"^::: (\S+)", pages, re.MULTILINE), "petaudio.__version__"}
    missing = {name for name in NAMES if not {name, name.rpartition(".")[0]} & listed}
    assert not {name for name in missing if not any(find(name) is find(each) for each in listed)}


def test_what_a_docstring_lacks_is_found():
    def scale(audio, gain) -> float:
        """scales

        Args:
            audio, gain: Two at once.
        """

    found = " ".join(faults(scale, needs_example=True))
    for fault in ("no summary", "no example", "no Returns", "Args lacks gain"):
        assert fault in found


@pytest.fixture(scope="module")
def setting(tmp_path_factory):
    """The folders that examples read, and the names that they may use."""
    root, rows = tmp_path_factory.mktemp("examples"), []
    for row in range(16):
        seconds = round(1 + row / 10, 1)
        write_noise(root / "speech" / f"{row:02}.wav", seconds, seed=row)
        rows.append(
            {
                "audio_filepath": f"{row:02}.wav",
                "duration": seconds,
                "text": f"{WORDS[row // 8]} {WORDS[row % 8]}",
                "speaker": ("ann", "bob", "cy", "di")[row % 4],
                "label": "yes" if row < 12 else "no",
            }
        )
    dataset = convert(write_lines(root / "speech" / "manifest.json", rows), root / "dataset")
    write_notes(root / "nsynth", 8)
    audio = (0.5 * np.sin(2 * np.pi * 440 * np.arange(16000) / 16000)).astype(np.float32)
    return root, {"petaudio": petaudio, "steps": petaudio.steps, "np": np, "dataset": dataset, "audio": audio}


@pytest.mark.parametrize("name", NAMES)
def test_the_examples_run(name, setting, tmp_path, monkeypatch):
    (root, names), value, report = setting, find(name), []
    if "pyspark.sql" in sys.modules:  # Another test's session would take over the conversions.
        monkeypatch.setattr("petaudio.base.spark.active_session", lambda: None)
    runner = doctest.DocTestRunner(verbose=False, optionflags=doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE)
    for title, code in (
        {name: value} | members(name, value) if callable(value) or inspect.ismodule(value) else {}
    ).items():
        (folder := tmp_path / title).mkdir()
        for source in ("speech", "nsynth"):
            (folder / source).symlink_to(root / source)
        monkeypatch.chdir(folder)
        given = names | {"audio": names["audio"].copy()}
        runner.run(doctest.DocTestParser().get_doctest(docstring(code), given, title, None, 0), out=report.append)
    assert not runner.failures, "".join(report)
