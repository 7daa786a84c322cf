"""The spec of a chain, which also runs where there is no loader: on Petastorm's frames, and on one clip."""

import dataclasses
import secrets
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa

from petaudio.audio.codecs.encode import wav_of
from petaudio.base.arrow import object_array
from petaudio.base.checks import require_int
from petaudio.dataset.columns import (
    AUDIO_TYPES,
    CHANNELS,
    ENCODED,
    FRAMES,
    ROW_ID,
    SAMPLE_RATE,
    URI,
    audio_prefix,
    is_bookkeeping,
    pointer_prefixes,
)
from petaudio.errors import OptionError, PetaudioError, TransformError, reason_of
from petaudio.transforms.compile import compile_chain
from petaudio.transforms.petastorm_audio import stored_audio_columns
from petaudio.transforms.piece import Draws, Piece
from petaudio.transforms.run import run
from petaudio.transforms.schema import Inputs
from petaudio.transforms.spec import Chain, TransformSpec
from petaudio.transforms.step import bind, bind_all
from petaudio.transforms.values import Values, from_sequence, join

# Petastorm's frames are whole row groups, and are worked through in pieces of this many rows.
PETASTORM_PIECE_ROWS = 4


class ChainSpec(TransformSpec):
    """What `make_transform_spec` returns."""

    def __init__(self, chain: Chain) -> None:
        bound = bind_all(chain.steps, chain.first_schema(None))
        fields = bound[-1].schema.fields if bound else {}
        delivered = [name for name in chain.outputs if name not in chain.removed]
        edits = []
        for name in delivered:
            if name in fields and fields[name].dtype is not None:
                shape = fields[name].shape
                edits.append((name, fields[name].dtype, (None,) if shape is None else shape, False))
            elif name.endswith(ENCODED):  # Petastorm knows only the files' columns, and these bytes are not there.
                edits.append((name, np.bytes_, (), False))
        if chain.keep_all:
            super().__init__(OnFrames(chain), edits, removed_fields=sorted(chain.removed.union(_bookkeeping(chain))))
        else:
            super().__init__(OnFrames(chain), edits, selected_fields=delivered)
        self.chain = chain
        self.training = bool(chain.training)
        self.timed = chain.timed

    def apply(self, audio: Any, sample_rate: int, **columns: Any) -> dict[str, Any]:
        row, inputs = _row_of_clip(self.chain, audio, sample_rate, columns)
        plan = compile_chain(_possible(self.chain, inputs), inputs)
        piece = Piece(dict(row), Draws(0, 0, np.arange(1)))
        run(plan, piece)
        if piece.failures:
            step, schema = plan.steps[piece.next_step - 1]
            for name in step.reads or ():
                if name not in schema.before and name not in piece.written:  # A function might have written it.
                    raise OptionError(f"{step.title} needs {name!r}; give it too, as apply(audio, rate, {name}=...)")
            error = piece.failures[0].error
            raise error if isinstance(error, PetaudioError) else TransformError(reason_of(error)) from error.__cause__
        if not len(piece):
            raise TransformError(
                "the spec leaves this clip out: a Filter refuses it, or its audio or its text is empty; give it what "
                "it lacks, or use a spec without that filter"
            )
        return {name: piece.values(name)[0] for name in piece.columns}

    def __repr__(self) -> str:
        return f"<petaudio.TransformSpec: {', '.join(step.title for step in self.chain.steps)}>"


@dataclass(frozen=True)
class OnFrames:
    """A chain as Petastorm's `func`, which is told no row or epoch, so random steps draw afresh. Nothing is padded."""

    chain: Chain

    def __call__(self, frame: Any) -> Any:
        import pandas as pd

        chain = self.chain
        in_tars = {prefix + ENCODED for prefix in pointer_prefixes(frame.columns)}.difference(frame.columns)
        hidden = frozenset([*_bookkeeping(chain), *(in_tars if chain.loaders else ())])
        chain = dataclasses.replace(chain, removed=chain.removed | in_tars.difference(chain.outputs))
        plan = compile_chain(chain, Inputs(list(frame.columns), hidden=hidden))
        columns: dict[str, Any] = {name: from_sequence(frame[name]) for name in plan.columns if name in frame}
        whole = Piece(columns, Draws(secrets.randbits(63), 0, np.arange(len(frame))))
        parts = []
        for start in range(0, len(frame), PETASTORM_PIECE_ROWS):
            stop = start + PETASTORM_PIECE_ROWS
            piece = whole.part(start, stop)
            if in_tars:
                piece.columns.update(stored_audio_columns(frame.iloc[start:stop], plan.columns))
            run(plan, piece)
            if piece.failures:
                raise min(piece.failures, key=lambda failure: failure.position).error
            if len(piece):
                parts.append({name: piece.values(name) for name in piece.columns})
        names = parts[0] if parts else plan.outputs
        return pd.DataFrame({name: pd.Series(_cells([part[name] for part in parts])) for name in names})


def _cells(parts: list[Values]) -> Any:
    values = join(parts) if parts else []
    return object_array(values) if not len(values) or isinstance(values[0], np.ndarray | list) else values


def _bookkeeping(chain: Chain) -> list[str]:
    """Name the bookkeeping columns that a dataset may have for a chain's audio, other than its outputs."""
    prefixes = ["", *(audio_prefix(step.column) for step in chain.loaders[1:] if step.column)]
    names = [prefix + name for prefix in prefixes for name in AUDIO_TYPES if is_bookkeeping(name)]
    return [name for name in [*names, ROW_ID] if name not in chain.outputs]


def _row_of_clip(chain: Chain, audio: Any, sample_rate: int, given: Mapping[str, Any]) -> tuple[dict[str, Any], Inputs]:
    """Make the columns that a dataset would have for one clip and its other values."""
    require_int("sample_rate", sample_rate)
    if not chain.loaders:
        raise OptionError("the spec loads no audio, so there is no place for this; start its steps with LoadAudio()")
    loaded = [step.column for step in chain.loaders]
    first = loaded[0] or "audio"
    for name in loaded[1:]:
        if name and name != first and name not in given:
            raise OptionError(f"the spec also loads {name!r}; give its samples too, as apply(audio, rate, {name}=...)")
    columns: dict[str, Any] = {name: from_sequence([value]) for name, value in given.items()}
    columns |= _stored("", "audio", audio, sample_rate)
    for name, value in given.items():
        if name in loaded or (chain.for_inputs and np.ndim(value) and name not in chain.timed):
            columns |= _stored(audio_prefix(name), name, value, sample_rate)
    lists = frozenset(name for name, value in given.items() if isinstance(value, list | tuple | np.ndarray))
    return columns, Inputs(list(columns), first, lists=lists)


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


def _possible(chain: Chain, inputs: Inputs) -> Chain:
    """Leave out the steps that need a column which was not given, such as a transcript, and what they would write."""
    chain = chain.for_inputs(inputs) if chain.for_inputs else chain
    schema = chain.first_schema(inputs)
    steps = []
    for step in chain.steps:
        bound = bind(step, schema)
        if schema.is_open or all(name in schema for name in bound.reads):
            steps.append(step)
            schema = bound.schema
    own = [name for name in inputs.names if not name.endswith((URI, SAMPLE_RATE, CHANNELS, FRAMES, ENCODED))]
    wanted = [*chain.outputs, *(own if chain.keep_all else ())]
    outputs = tuple(name for name in wanted if name in schema.fields or name in own)
    timed = tuple(name for name in chain.timed if name in schema or schema.is_open)
    return dataclasses.replace(chain, steps=tuple(steps), outputs=outputs, keep_all=False, timed=timed)
