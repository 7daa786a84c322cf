"""Binding any spec, petaudio's or Petastorm's, to a dataset's columns."""

import dataclasses
import difflib
import warnings
from collections.abc import Sequence
from typing import Any

from petaudio.clips.locator import Locator
from petaudio.clips.moves import Relocator
from petaudio.dataset.columns import (
    ENCODED,
    POINTER_COLUMNS,
    ROW_INDEX,
    TAR,
    URI,
    audio_prefixes,
    is_bookkeeping,
    pointer_prefixes,
)
from petaudio.errors import OptionError, PetaudioWarning
from petaudio.transforms.chain import Chain, ChainSpec
from petaudio.transforms.deferred import defer
from petaudio.transforms.fields import Field, Inputs
from petaudio.transforms.spec import SPEC_ATTRIBUTES, TransformSpec
from petaudio.transforms.steps.base import BuiltinStep
from petaudio.transforms.steps.columns import Relocate
from petaudio.transforms.steps.frames import FrameFunction
from petaudio.transforms.steps.load import LoadAudio
from petaudio.transforms.transform import Transform, describe_steps


def require_spec(spec: Any) -> None:
    if spec is not None and not all(hasattr(spec, name) for name in SPEC_ATTRIBUTES):
        raise OptionError(
            f"transform_spec={spec!r:.60} is not a spec; make one with petaudio.make_transform_spec(recipe) "
            "or petaudio.TransformSpec(func)"
        )


def audio_loader(spec: Any) -> LoadAudio | None:
    """Find the first step of a spec that loads audio."""
    steps = spec.func.steps if spec is not None and isinstance(spec.func, Chain) else ()
    return next((step for step in steps if isinstance(step, LoadAudio)), None)


def other_loaded_columns(spec: Any) -> tuple[str, ...]:
    """Name the columns that a spec's later steps load audio from."""
    steps = spec.func.steps if spec is not None and isinstance(spec.func, Chain) else ()
    first, *later = [step.column for step in steps if isinstance(step, LoadAudio)] or [None]
    return tuple(dict.fromkeys(name for name in later if name and name != first))


def hidden_columns(spec: Any, names: Sequence[str]) -> frozenset[str]:
    """Name the columns that a spec gets only by name: bookkeeping, and the clips' bytes if it decodes them anyway."""
    hidden = {name for name in names if is_bookkeeping(name)}
    hidden.update(prefix + name for prefix in pointer_prefixes(names) for name in POINTER_COLUMNS)
    if audio_loader(spec):
        hidden.update(prefix + ENCODED for prefix in audio_prefixes(names))
    return frozenset(hidden)


def wants_row_index(spec: Any, names: Sequence[str]) -> bool:
    return isinstance(spec, ChainSpec) and ROW_INDEX in spec.chain.outputs and ROW_INDEX not in names


def bind(spec: Any, inputs: Inputs, *, for_device: bool = False, last: Sequence[BuiltinStep] = ()) -> Transform:
    """Make the transform of a spec, or of None, with some `last` steps. `for_device` defers what can run there."""
    require_spec(spec)
    if isinstance(spec, ChainSpec) and spec.func is spec.chain:
        chain = defer(spec.chain.expanded(inputs).among(inputs.names)) if for_device else spec.chain
        (steps, outputs), removed = chain.bound(inputs), chain.removed
        for name in removed.difference(inputs.readable, outputs, describe_steps(steps)[1]):
            for close in difflib.get_close_matches(name, [each for each in outputs if each not in removed], 1, 0.8):
                message = f"removed_fields names {name!r}, which is not a field; did you mean {close!r}?"
                warnings.warn(message, PetaudioWarning, stacklevel=2)
    else:
        spec = spec or TransformSpec()
        inputs = dataclasses.replace(inputs, hidden=inputs.hidden.difference(spec.selected_fields or ()))
        steps, outputs = _of_frames(spec, inputs)
        removed = frozenset()
    return Transform([*_relocating(steps, outputs, inputs), *last], outputs, removed, inputs)


def _of_frames(spec: Any, inputs: Inputs) -> tuple[list[BuiltinStep], list[str]]:
    removed, selected = frozenset(spec.removed_fields or ()), spec.selected_fields and tuple(spec.selected_fields)
    if spec.func is None:
        inputs.require(selected or (), "selected_fields")
        return [], [name for name in inputs.visible if name not in removed] if selected is None else list(selected)
    declared = {
        name: Field(dtype, None if shape is None else tuple(shape))
        for name, dtype, shape, *_ in spec.edit_fields or ()
        if name not in removed and (selected is None or name in selected)
    }
    return [FrameFunction(spec.func, declared, selected, removed)], list(declared)


def _relocating(steps: list[BuiltinStep], outputs: Sequence[str], inputs: Inputs) -> list[BuiltinStep]:
    """Add the step that keeps `audio_uri` true after the audio has moved, before the first that reads that column."""
    if URI not in inputs.names or ENCODED in inputs.names or TAR in inputs.names:
        return steps
    column = inputs.audio_column if inputs.audio_column in inputs.names else URI
    locator = Locator(column or URI, inputs.audio_root, inputs.storage, inputs.path_map) if inputs.audio_root else None
    relocator = Relocator(locator, inputs.path_map, inputs.moved, inputs.storage)
    readers = [number for number, step in enumerate(steps) if step.needs() is None or URI in (step.needs() or ())]
    if not relocator or not (readers or URI in outputs):
        return steps
    at = min([*readers, *(number for number, step in enumerate(steps) if step.calls_user_code), len(steps)])
    columns = tuple(name for name in dict.fromkeys(relocator.columns) if name in inputs.names)
    return [*steps[:at], Relocate(relocator, columns), *steps[at:]]
