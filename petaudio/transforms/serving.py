"""Running a chain on one clip that is in memory: the work of `spec.apply`."""

import dataclasses
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa

from petaudio.audio.codecs.encode import wav_of
from petaudio.base.checks import require_int
from petaudio.dataset.columns import CHANNELS, ENCODED, FRAMES, SAMPLE_RATE, URI, audio_prefix
from petaudio.errors import OptionError, PetaudioError, TransformError, reason_of
from petaudio.transforms.fields import Field, Inputs
from petaudio.transforms.piece import Draws, Piece
from petaudio.transforms.recipes.pairs import LoadEveryColumn
from petaudio.transforms.steps.load import LoadAudio
from petaudio.transforms.transform import Transform, describe_steps
from petaudio.transforms.values import from_sequence

if TYPE_CHECKING:
    from petaudio.transforms.chain import Chain


def apply_to_clip(chain: "Chain", audio: Any, sample_rate: int, given: Mapping[str, Any]) -> dict[str, Any]:
    require_int("sample_rate", sample_rate)
    loaders = [step for step in chain.steps if isinstance(step, LoadAudio)]
    if not loaders:
        raise OptionError("the spec loads no audio, so there is no place for this; start its steps with LoadAudio()")
    first = loaders[0].column or "audio"
    for name in {step.column for step in loaders[1:] if step.column} - {first, *given}:
        raise OptionError(f"the spec also loads {name!r}; give its samples too, as apply(audio, rate, {name}=...)")
    columns = {name: from_sequence([value]) for name, value in given.items()} | _stored("", "audio", audio, sample_rate)
    for name, value in given.items():
        if any(step.column == name or (isinstance(step, LoadEveryColumn) and np.ndim(value)) for step in loaders):
            columns |= _stored(audio_prefix(name), name, value, sample_rate)
    lists = frozenset(name for name, value in given.items() if isinstance(value, list | tuple | np.ndarray))
    inputs = Inputs(list(columns), first, lists=lists)
    chain = _possible(chain.expanded(inputs), inputs)
    transform = Transform(*chain.bound(inputs), chain.removed, inputs)
    transform.run(piece := Piece(columns, Draws(0, 0, np.arange(1))), {})
    for _, error, *_ in piece.failures:
        step = transform.steps[piece.next_step - 1]
        there = {*columns, *piece.written, *describe_steps(transform.steps)[1]}
        for name in set(step.needs() or ()) - there:  # It was kept, since a function might have written that.
            raise OptionError(f"{step.title} needs {name!r}; give it too, as apply(audio, rate, {name}=...)")
        raise error if isinstance(error, PetaudioError) else TransformError(reason_of(error)) from error.__cause__
    if not len(piece):
        raise TransformError(
            "the spec leaves this clip out: a Filter refuses it, or its audio or its text is empty; give it what it "
            "lacks, or use a spec without that filter"
        )
    return {name: piece.values(name)[0] for name in piece.columns}


def _stored(prefix: str, name: str, audio: Any, sample_rate: int) -> dict[str, Any]:
    """Make the columns that a dataset would have for some embedded samples."""
    samples = np.asarray(audio)
    if samples.dtype.kind != "f" or samples.ndim not in (1, 2) or (samples.ndim == 2 and not 0 < len(samples) <= 64):
        raise OptionError(
            f"{name} is {samples.dtype} of the shape {list(samples.shape)}; give floats from -1 to 1, as [samples] or "
            "[channels, samples]"
        )
    numbers = {SAMPLE_RATE: sample_rate, CHANNELS: len(np.atleast_2d(samples)), FRAMES: samples.shape[-1]}
    columns: dict[str, Any] = {key: np.array([value], np.int64) for key, value in numbers.items()}
    columns |= {URI: [name], ENCODED: pa.chunked_array([[wav_of(samples.T.astype(np.float32), sample_rate)]])}
    return {prefix + key: column for key, column in columns.items()}


def _possible(chain: "Chain", inputs: Inputs) -> "Chain":
    """Leave out the steps that need a column which was not given, such as a transcript, and what they would write."""
    steps, fields, open_ended = [], dict[str, Field](), False
    for candidate in chain.steps:
        try:
            step = candidate.among(names := [*inputs.names, *fields], open_ended)
        except OptionError:
            continue
        if step and (open_ended or set(step.needs() or ()) <= set(names)):
            steps.append(step)
            fields.update(step.describe(fields))
            open_ended |= step.writes_more
    own = [name for name in inputs.names if not name.endswith((URI, SAMPLE_RATE, CHANNELS, FRAMES, ENCODED))]
    outputs = [name for name in (*chain.outputs, *own * chain.keep_all) if name in fields or name in own]
    return dataclasses.replace(chain, steps=tuple(steps), outputs=tuple(outputs), keep_all=False)
