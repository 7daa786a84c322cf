"""Turning any spec, petaudio's or Petastorm's, and a dataset's columns into a plan."""

import copy
import dataclasses
import difflib
import functools
from collections.abc import Collection, Sequence
from typing import Any

import numpy as np

from petaudio.clips.locator import Locator
from petaudio.clips.moves import Relocator
from petaudio.dataset.columns import ENCODED, TAR, URI
from petaudio.errors import OptionError
from petaudio.transforms.device import defer
from petaudio.transforms.plan import Collation, Packing, Padding, Plan
from petaudio.transforms.schema import Field, Inputs, Schema
from petaudio.transforms.spec import Chain, TransformSpec, chain_of, require_spec
from petaudio.transforms.step import Bound, Step, bind_all
from petaudio.transforms.steps.columns import Relocate, StartTimes, WholeNumbers
from petaudio.transforms.steps.crops import Align, Crop, CropOrPad
from petaudio.transforms.steps.excerpts import DrawCrop, frames_at_start
from petaudio.transforms.steps.frames import FrameFunction
from petaudio.transforms.steps.functions import is_function
from petaudio.transforms.steps.labels import EncodeLabel
from petaudio.transforms.steps.load import LoadAudio
from petaudio.transforms.steps.moving import Resample
from petaudio.transforms.steps.padding import CountLength, Pack, Pad
from petaudio.transforms.steps.synthesis import SynthesizeNote
from petaudio.transforms.steps.targets import FrameTargets
from petaudio.transforms.steps.text import PickText
from petaudio.transforms.steps.tokens import Tokenize

# These touch no audio, and are quickest on a whole batch.
_AHEAD = (PickText, Tokenize, EncodeLabel, WholeNumbers, DrawCrop, Relocate)


def compile_spec(spec: Any, inputs: Inputs, *, for_device: bool = False, last: Sequence[Step] = ()) -> Plan:
    """Make the plan of a spec, or of None, with some `last` steps. `for_device` defers what can run there."""
    require_spec(spec)
    chain = chain_of(spec)
    is_native = getattr(spec, "chain", None) is chain  # Another spec may have borrowed its function.
    if chain and is_native:
        return compile_chain(chain, inputs, for_device=for_device, last=last)
    spec = spec or TransformSpec()
    inputs = dataclasses.replace(inputs, hidden=inputs.hidden.difference(spec.selected_fields or ()))
    start = Schema(inputs)
    steps, outputs = _steps_of_frames(spec, inputs)
    whole_frames = bool(steps)
    steps = _with_relocation(steps, start, outputs)
    return Plan([*steps, *last], start, outputs, whole_frames=whole_frames)


def compile_chain(chain: Chain, inputs: Inputs, *, for_device: bool = False, last: Sequence[Step] = ()) -> Plan:
    chain = chain.for_inputs(inputs) if chain.for_inputs else chain
    start = chain.first_schema(inputs)
    bound = bind_all(chain.steps, start)
    end = bound[-1].schema if bound else start
    named = [name for name in chain.outputs if name in end or name not in chain.optional]
    outputs = list(dict.fromkeys([*named, *(inputs.visible if chain.keep_all else ())]))
    _refuse_misspelling(chain.removed, outputs, end)
    outputs = [name for name in outputs if name not in chain.removed]
    start.delivered_transcripts = _delivered_transcripts(end, outputs)

    steps = _with_true_lengths(chain.steps, bound)
    steps = _with_crops_at_the_read(steps, start)
    steps = _with_start_times(steps, start)
    steps = _with_relocation(steps, start, outputs)
    if for_device:
        steps, outputs = defer(steps, start, outputs)
    steps += last
    ahead = [isinstance(step, _AHEAD) and step.memory is not None for step in steps]
    return Plan(
        steps,
        start,
        outputs,
        removed=chain.removed,
        collation=_collation(bind_all(steps, start), outputs),
        steps_ahead=[*ahead, False].index(False),
    )


def _steps_of_frames(spec: Any, inputs: Inputs) -> tuple[list[Step], list[str]]:
    removed = frozenset(spec.removed_fields or ())
    selected = None if spec.selected_fields is None else tuple(spec.selected_fields)
    if spec.func is None:
        inputs.require(selected or (), "selected_fields")
        return [], [name for name in inputs.visible if name not in removed] if selected is None else list(selected)
    declared = {
        name: Field(dtype, None if shape is None else tuple(shape))
        for name, dtype, shape, *_ in spec.edit_fields or ()
        if name not in removed and (selected is None or name in selected)
    }
    return [FrameFunction(spec.func, declared, selected, removed)], list(declared)


def _refuse_misspelling(removed: Collection[str], outputs: Sequence[str], end: Schema) -> None:
    delivered = [name for name in outputs if name not in removed]
    for name in removed:
        close = (
            [] if name in end or name in outputs or end.is_open else difflib.get_close_matches(name, delivered, 1, 0.8)
        )
        if close:
            raise OptionError(f"removed_fields names {name!r}, which is not a field; did you mean {close[0]!r}?")


def _delivered_transcripts(end: Schema, outputs: Sequence[str]) -> dict[str, bool]:
    """Find the transcripts that a batch has, each with whether it is tokens."""
    if end.timed and end.is_open:  # A function may make the transcript of the words that a crop has left.
        return {}
    kinds = {name: end.fields.get(name, Field()).dtype for name in outputs if name in end.transcripts}
    return {name: dtype is np.int64 for name, dtype in kinds.items()}


def _with_true_lengths(steps: Sequence[Step], bound: Sequence[Bound]) -> list[Step]:
    """Count a field's length again where a step may have changed it, and pad targets as their features are."""
    result: list[Step] = []
    counts: dict[str, CountLength] = {}
    for step, each in zip(steps, bound, strict=True):
        counts = {name: count for name, count in counts.items() if name not in each.schema.written}
        result += [step, *(count for count in counts.values() if each.may_write(count.field))]
        if isinstance(step, CropOrPad) and step.lengths_field:
            counts[step.lengths_field] = CountLength(step.names[0], step.lengths_field)
    pads = {number: step for number, step in enumerate(steps) if isinstance(step, Pad)}
    changed = {pad.field for number, pad in pads.items() if any(each.may_write(pad.field) for each in bound[number:])}
    result += [pad for pad in pads.values() if pad.field in changed]
    padded = {pad.field: pad for pad in pads.values()}
    for step in steps:
        if isinstance(step, FrameTargets) and step.like in padded and step.into not in padded:
            like = padded[step.like]
            result.append(
                Pack(step.into, offsets=None) if isinstance(like, Pack) else Pad(step.into, multiple=like.multiple)
            )
    return result


def _with_crops_at_the_read(steps: Sequence[Step], start: Schema) -> list[Step]:
    """Draw each crop before its audio is read, where only loading and resampling come between."""
    result: list[Step] = []
    for step in steps:
        first = _first_load_of(step, result) if isinstance(step, Crop) else None
        if isinstance(step, Crop) and first is not None:
            before = result[first:]
            if (
                isinstance(step, CropOrPad)
                and len(step.names) == 1
                and not (step.random and start.training is not False)
            ):
                before[0] = _stopping_early(before, step)
            result[first:] = [DrawCrop([*before, step]), *before]
        result.append(step)
    return result


def _first_load_of(crop: Crop, before: Sequence[Step]) -> int | None:
    """Find the step from which the steps `before` a crop only load its fields, and bring each to one rate."""
    unloaded = set(crop.names)
    rates: dict[str, int] = {}
    for number in reversed(range(len(before))):
        step = before[number]
        if type(step) is LoadAudio:
            unloaded.discard(step.field)
        elif type(step) is Resample and not step.source_rate:
            if any(rates.setdefault(name, step.sample_rate) != step.sample_rate for name in step.names):
                return None
        elif isinstance(step, Align):
            if set(step.names) != set(crop.names):
                return None
        elif type(step) is not SynthesizeNote or step.field in crop.names:
            return None
        if not unloaded:
            return number
    return None


def _stopping_early(before: Sequence[Step], crop: CropOrPad) -> Step:
    """Tell the load that starts these steps how much a crop of the start needs, for clips of unknown length."""
    load = copy.copy(before[0])
    assert isinstance(load, LoadAudio)
    rates = [step.sample_rate for step in before if isinstance(step, Resample) and load.field in step.names]
    load.frames_used = functools.partial(frames_at_start, crop.samples, rates[0] if rates else None)
    return load


def _with_start_times(steps: Sequence[Step], start: Schema) -> list[Step]:
    """Bring the timed columns to the row's own times as its audio is loaded, or else before a step can use them."""
    if not start.timed:
        return list(steps)
    loads = [(number, step.field) for number, step in enumerate(steps) if isinstance(step, LoadAudio)]
    others = [(number, None) for number, step in enumerate(steps) if not is_function(step)]
    place, recording = [*loads, *others, (len(steps), None)][0]
    return [*steps[:place], StartTimes(recording), *steps[place:]]


def _with_relocation(steps: Sequence[Step], start: Schema, outputs: Sequence[str]) -> list[Step]:
    """Add the step that keeps `audio_uri` true after the audio has moved, before the first that reads that column."""
    inputs = start.inputs
    assert inputs
    if URI not in inputs.names or ENCODED in inputs.names or TAR in inputs.names:
        return list(steps)
    column = inputs.audio_column if inputs.audio_column in inputs.names else URI
    locator = Locator(column or URI, inputs.audio_root, inputs.storage, inputs.path_map) if inputs.audio_root else None
    relocator = Relocator(locator, inputs.path_map, inputs.moved, inputs.storage)
    if not relocator:
        return list(steps)
    bound = bind_all(steps, start)
    readers = [number for number, each in enumerate(bound) if each.step.reads is None or URI in each.reads]
    if not readers and URI not in outputs:
        return list(steps)
    place = min([*readers, *(number for number, each in enumerate(bound) if each.is_measured), len(steps)])
    columns = tuple(name for name in dict.fromkeys(relocator.columns) if name in inputs.names)
    return [*steps[:place], Relocate(relocator, columns), *steps[place:]]


def _collation(bound: Sequence[Bound], outputs: Collection[str]) -> Collation:
    """Gather the `Pad` and `Pack` steps. Of two for one field the later holds, as one beside a recipe does."""
    steps = {step.field: step for step, _ in bound if isinstance(step, Pad) and step.field in outputs}
    packed = {name: Packing(step.axis, step.offsets) for name, step in steps.items() if isinstance(step, Pack)}
    pads = {name: step for name, step in steps.items() if name not in packed}
    sorting = [name for name, step in pads.items() if step.longest_first]
    if len(sorting) > 1:
        raise OptionError(f"longest_first is set for {sorting}; a batch can be sorted by only one of them")
    for name, packing in packed.items():
        if packing.offsets in outputs:
            raise OptionError(f"the batch has a field {packing.offsets!r} already; give Pack({name!r}) other offsets")
    padded = {name: Padding(step.value, step.multiple, step.axis) for name, step in pads.items()}
    return Collation(padded, sorting[0] if sorting else None, packed)
