"""What a recipe returns."""

from typing import NamedTuple

from petaudio.transforms.steps.base import BuiltinStep


class Recipe(NamedTuple):
    """`outputs` are the batch's fields, in tuple order. The `optional` ones depend on the data."""

    steps: tuple[BuiltinStep, ...]
    outputs: tuple[str, ...]
    optional: frozenset[str] = frozenset()
