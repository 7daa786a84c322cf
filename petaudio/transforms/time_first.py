"""Features whose first axis is time, as Kaldi's are, and the steps that have to know that."""

import dataclasses
from collections.abc import Sequence

from petaudio.errors import OptionError
from petaudio.transforms.steps.augmentation import SpecAugment
from petaudio.transforms.steps.base import BuiltinStep
from petaudio.transforms.steps.kaldi import BandsFirstFbank, KaldiFbank
from petaudio.transforms.steps.normalizing import Normalize
from petaudio.transforms.steps.padding import Pad


def time_first_fields(steps: Sequence[BuiltinStep]) -> set[str]:
    """Name the fields that are made, or are said by a `Pad`, to have time as their first axis."""
    made = {step.into for step in steps if type(step) is KaldiFbank}
    pads = {step.field: step.axis in (0, -2) for step in steps if isinstance(step, Pad)}
    return {name for name in (*made, *pads) if pads.get(name, True)}


def with_time_axes(steps: Sequence[BuiltinStep]) -> list[BuiltinStep]:
    """Tell each step that has no `time_axis` where `KaldiFbank` has put it."""
    told, turned = [], dict[str, bool]()  # By field, whether a function may have turned it round since.
    for step in steps:
        field = getattr(step, "field", "")
        if isinstance(step, Normalize | SpecAugment) and step.time_axis is None and field in turned:
            if turned[field] and step.needs_time_axis:
                raise OptionError(f"a function may have transposed {field!r}; give {step.title} time_axis=0 or -1")
            step = dataclasses.replace(step, time_axis=0)
        elif isinstance(step, Pad) and step.axis in (-1, 1) and turned.get(field) is False:
            raise OptionError(f"{field!r} is [frames, bands], and Pad would pad its bands; give it axis=0")
        elif step.writes_more:
            turned = dict.fromkeys(turned, True)
        elif isinstance(step, KaldiFbank) or getattr(step, "into", "") in turned:
            turned.pop(into := getattr(step, "into", ""), None)
            turned |= {into: False} if type(step) is KaldiFbank else {}
        told.append(step)
    return told


def bands_first(steps: Sequence[BuiltinStep]) -> list[BuiltinStep]:
    """Rewrite steps for a device, where all features are [bands, frames] until they are delivered."""
    rewritten, fields = list[BuiltinStep](), set[str]()
    for step in steps:
        if isinstance(step, KaldiFbank):
            fields.add(step.into)
            step = BandsFirstFbank(**{each.name: getattr(step, each.name) for each in dataclasses.fields(step)})
        elif isinstance(step, Normalize | SpecAugment) and step.field in fields:
            step = dataclasses.replace(step, time_axis=-1 if step.time_axis == 0 else 0)
        elif isinstance(step, Pad) and step.field in fields:
            step = dataclasses.replace(step, axis=-1)
        rewritten.append(step)
    return rewritten
