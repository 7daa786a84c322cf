"""The steps that make Whisper's features and labels."""

import functools
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from petaudio.audio.arrays import Arrays, Shapes
from petaudio.audio.mel import Mel, packed_bands
from petaudio.audio.spectra import WIDEST_VECTOR, Stft
from petaudio.base.checks import require_int
from petaudio.errors import AudioError, TransformError
from petaudio.transforms.piece import Piece
from petaudio.transforms.schema import Field, Schema
from petaudio.transforms.step import Memory, Step
from petaudio.transforms.steps.base import floats, require_mono, require_rate
from petaudio.transforms.steps.spectral import Framing
from petaudio.transforms.steps.tokens import Tokenize

if TYPE_CHECKING:
    from torch import Tensor

SAMPLE_RATE = 16000
SECONDS = 30
_FRAMES = 3000
_FRAME_RATE = _FRAMES / SECONDS
LEAVE_OUT = (
    f"filters=('audio_seconds', '<=', {SECONDS}) leaves such clips out; to use them, convert a source that has a row "
    "for each shorter segment, with its start, end and text"
)
GIVE_TOKENIZER = "give it one, such as tokenizer='openai/whisper-small'"
_STFT = Stft(400, 160, pad_mode="reflect", extended=SECONDS * SAMPLE_RATE)
_START_TOKEN = "<|startoftranscript|>"


@dataclass(kw_only=True)
class WhisperFeatures(Framing):
    """Write the features of a mono clip of up to 30 s as float32 [n_mels, 3000]."""

    into: str = "input_features"
    n_mels: int = 80

    stft = _STFT

    def __post_init__(self) -> None:
        require_int("n_mels", self.n_mels)

    def bind(self, schema: Schema) -> None:
        self.reads = [self.field]
        schema.looked_up.add(self.field)
        schema.derive(self.into, Field(np.float32, (self.n_mels, _FRAMES), sample_rate=_FRAME_RATE), self.field)
        schema.advice["labels"] = f"the recipe 'whisper' makes labels only with a tokenizer, so {GIVE_TOKENIZER}"

    def lengths(self, shapes: Mapping[str, Shapes]) -> Mapping[str, Shapes]:
        audio = shapes[self.field]
        require_rate(audio, self.field, self, SAMPLE_RATE)
        return {self.into: Shapes.alike(len(audio.lengths), (self.n_mels, _FRAMES), rate=_FRAME_RATE)}

    def run(self, piece: Piece) -> None:
        from petaudio.audio.kernels.speech import whisper_mel

        audio = self._short_enough(piece)
        result = piece.allocate(self.into, self.lengths({self.field: audio})[self.into])
        scratch = np.empty(_STFT.scratch_values, np.float32)
        narrow = np.empty(WIDEST_VECTOR, np.float32)
        bands = _bands(self.n_mels)
        whisper_mel(audio.data, audio.spans, _STFT.framing, scratch, result.data, result.spans, bands, narrow)

    def runs_on_device(self, fields: Mapping[str, Field], on_device: Collection[str]) -> bool:
        return self.field not in on_device and super().runs_on_device(fields, on_device)

    def device_arguments(self, piece: Piece, fields: Mapping[str, Field]) -> tuple[Mapping[str, Shapes], np.ndarray]:
        audio = self._short_enough(piece)
        return self.lengths({self.field: audio}), np.empty((len(audio), 0))

    def run_on_device(self, values: "Tensor", arguments: "Tensor", host_arguments: np.ndarray) -> dict[str, "Tensor"]:
        from petaudio.audio import tensors

        return {self.into: tensors.whisper(Mel(_STFT, self.n_mels), values, SAMPLE_RATE, _FRAMES)}

    def _short_enough(self, piece: Piece) -> Arrays:
        lengths = floats(piece, self.field, require_mono).lengths
        long = (lengths > SECONDS * SAMPLE_RATE).nonzero()[0].tolist()
        if long:
            message = f"it lasts {{:,.2f}} s, and Whisper hears {SECONDS} s, so its text would not match; {LEAVE_OUT}"
            message += ". If a step stretches the audio, divide that limit by its largest stretch"
            piece.fail({row: AudioError(message.format(lengths[row] / SAMPLE_RATE)) for row in long})
        return floats(piece, self.field, require_mono)


@functools.cache
def _bands(n_mels: int) -> Any:
    return packed_bands(Mel(_STFT, n_mels).filters(SAMPLE_RATE))


@dataclass
class WhisperMask(Step):
    """Write `attention_mask`, int32 [3000], which is 1 for the frames that start within the clip."""

    reads = ("audio",)
    memory = Memory()

    def bind(self, schema: Schema) -> None:
        schema.derive("attention_mask", Field(np.int32, (_FRAMES,), sample_rate=_FRAME_RATE), "audio")

    def run(self, piece: Piece) -> None:
        inside = np.arange(_FRAMES) * _STFT.hop_length < floats(piece, "audio").unpadded(-1)[:, None]
        piece.columns["attention_mask"] = Arrays.of_block(inside.astype(np.int32))


@dataclass(kw_only=True)
class WhisperLabels(Tokenize):
    """Tokenise a text, less the start token, which the model puts first itself. A row fails past `most_tokens`."""

    most_tokens: int

    title = "Tokenize"

    @functools.cached_property
    def _start(self) -> int | None:
        find = getattr(self.tokenizer, "convert_tokens_to_ids", None) or getattr(self.tokenizer, "token_to_id", None)
        return find(_START_TOKEN) if find else None

    def _encoded(self, text: str) -> np.ndarray:
        ids = super()._encoded(text)
        ids = ids[1:] if len(ids) and ids[0] == self._start else ids
        if len(ids) > self.most_tokens:
            raise TransformError(
                f"its text has {len(ids):,} tokens, and the model takes {self.most_tokens}; cut the clip and its text, "
                "or raise max_label_tokens for a model that takes more"
            )
        return ids
