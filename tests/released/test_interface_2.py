"""The public modules and returned classes that test_interface.py does not walk."""

import importlib
import inspect
from pathlib import Path

import pytest

import petaudio
from petaudio.integrations.petastorm.loader import ConverterLoader
from petaudio.integrations.petastorm.reader import Reader
from tests.released.test_interface import arguments, members

MODULES = ("recipes", "spark", "pytorch", "predicates", "transform", "unischema")


def interface():
    for module in (importlib.import_module(f"petaudio.{name}") for name in MODULES):
        for key in module.__all__:
            name, value = f"{module.__name__}.{key}", getattr(module, key)
            for line in arguments(name, value):
                yield line.partition("=<function")[0]  # The rest is an address.
            if inspect.isclass(value):
                yield from members(name, value)
    for kind in (Reader, ConverterLoader, petaudio.TransformSpec):
        yield from members(kind.__name__, kind)


def test_the_further_public_interface_is_the_released_one():
    released, now = set(Path(__file__).with_name("interface_2.txt").read_text().splitlines()), set(interface())
    assert not sorted(released - now), "these were released, and programs rely on them"
    assert not sorted(now - released), "these are new; add them to interface_2.txt if they are to be kept for good"


def test_the_trainers_keep_their_names():
    transformers = pytest.importorskip("transformers")
    trainers = importlib.import_module("petaudio.integrations.transformers")
    assert all(
        issubclass(getattr(trainers, name), getattr(transformers, name)) for name in ("Trainer", "Seq2SeqTrainer")
    )
