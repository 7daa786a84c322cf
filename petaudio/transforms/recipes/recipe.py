"""The type that a recipe returns."""

from typing import NamedTuple

from petaudio.transforms.steps.base import BuiltinStep


class Recipe(NamedTuple):
    """A recipe's steps, and its `outputs`: the batch's fields, in tuple order. `optional` ones depend on the data."""

    steps: tuple[BuiltinStep, ...]
    outputs: tuple[str, ...]
    optional: frozenset[str] = frozenset()
