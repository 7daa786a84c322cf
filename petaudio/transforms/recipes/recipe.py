"""What a recipe returns."""

from typing import NamedTuple

from petaudio.transforms.step import Step


class Recipe(NamedTuple):
    """`outputs` are the batch's fields, in tuple order. The `optional` ones depend on the data."""

    steps: tuple[Step, ...]
    outputs: tuple[str, ...]
    optional: frozenset[str] = frozenset()
