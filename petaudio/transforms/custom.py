"""The base of a user's own steps. It is apart from that of the built-in ones, which is free to change."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from petaudio.errors import OptionError
from petaudio.transforms.steps.functions import Map


class Step:
    """Derive from this and write `apply`, which several threads call at once. `reads` and `writes` are `Map`'s."""

    reads: Sequence[str] | None = None
    writes: Mapping[str, tuple[Any, Sequence[int | None]]] | None = None

    def apply(self, row: dict[str, Any], random: np.random.Generator) -> Mapping[str, Any]:
        """Return the fields to set. `random` depends on the seed, the epoch and the row alone."""
        raise NotImplementedError


def as_map(step: Step) -> Map:
    if type(step).apply is Step.apply:
        raise OptionError(f"the step {type(step).__name__} does nothing; give it a method apply(self, row, random)")
    return Map(step.apply, reads=step.reads, writes=step.writes, random=True)
