"""Where the steps that a user lists beside a recipe run."""

import dataclasses
from collections.abc import Collection, Sequence
from typing import NamedTuple

from petaudio.errors import OptionError
from petaudio.transforms.steps.augmentation import Augmentation, SpecAugment
from petaudio.transforms.steps.base import BuiltinStep
from petaudio.transforms.steps.functions import Map, MapAfterFeatures
from petaudio.transforms.steps.load import LoadAudio
from petaudio.transforms.steps.spectral import Framing
from petaudio.transforms.steps.waveforms import CropOrPad
from petaudio.transforms.transform import describe_steps


class Placed(NamedTuple):
    """All `steps` in the order in which they run, and the user's steps that stay `beside` the recipe.

    `functions` are those of the user's that run inside it, and `featured` the recordings that it makes features of.
    """

    steps: tuple[BuiltinStep, ...]
    beside: list[BuiltinStep]
    functions: list[BuiltinStep]
    featured: frozenset[str]


def place_beside(before: Sequence[BuiltinStep], recipe: Sequence[BuiltinStep], after: Sequence[BuiltinStep]) -> Placed:
    """Move into a recipe the augmentations beside it that would otherwise miss its audio or its features."""
    loaded = {step.field for step in recipe if isinstance(step, LoadAudio)}
    framed = {step.field for step in recipe if isinstance(step, Framing)}
    inside, first, last, functions = list(recipe), list[BuiltinStep](), list[BuiltinStep](), list[BuiltinStep]()
    for steps, kept in ((before, first), (after, last)):
        for step in steps:
            written = describe_steps(kept)[1]
            if isinstance(step, Map) and step.before_features and loaded:
                _insert(step, loaded, inside)
                functions.append(step)
            elif (field := _augmented(step)) in (framed if kept is last else describe_steps(inside)[1]) and (
                field not in written
            ):
                if kept is last and any(each.writes_more for each in kept):
                    raise OptionError(
                        f"{step.title} stands after a function, where the recipe's features have been made without "
                        "it; put it directly after the recipe's name"
                    )
                _insert(step, {field}, inside)
            else:
                kept.append(_guarded(step, (loaded & framed).difference(written)) if kept is last else step)
    return Placed((*first, *inside, *last), [*first, *last], functions, frozenset(loaded & framed))


def _augmented(step: BuiltinStep) -> str:
    """Name the waveform that a built-in step augments, if it does."""
    return step.field if isinstance(step, Augmentation) and not isinstance(step, SpecAugment) else ""


def _insert(step: BuiltinStep, waveforms: Collection[str], steps: list[BuiltinStep]) -> None:
    """Put a step after the last that may change one of the waveforms, other than by cropping it."""
    changing = [
        number
        for number, (each, fields) in enumerate(zip(steps, describe_steps(steps)[0], strict=True))
        if isinstance(each, Map) or (any(name in fields for name in waveforms) and not isinstance(each, CropOrPad))
    ]
    steps.insert(1 + max(changing), step)


def _guarded(step: BuiltinStep, waveforms: Collection[str]) -> BuiltinStep:
    if type(step) is not Map or step.before_features is not None or not waveforms:
        return step
    options = {field.name: getattr(step, field.name) for field in dataclasses.fields(step)}
    return MapAfterFeatures(**options, waveforms=tuple(waveforms))
