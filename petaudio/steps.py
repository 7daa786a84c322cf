"""The steps that `petaudio.make_transform_spec` takes in a list.

A step reads some fields of a row and writes others. A row starts as the dataset's columns, and `LoadAudio` adds its
waveform as "audio". Shapes are those of one row; a batch has one more axis in front.

- Audio: `LoadAudio`, `Resample`, `CropOrPad`, `SynthesizeNote`.
- Features: `Spectrogram`, `MelSpectrogram`, `LogMel`, `MFCC`, `KaldiFbank`, `Normalize`, `Measure`.
- Augmentation: `RandomCrop`, `RandomGain`, `RandomShift`, `RandomSpeed`, `WhiteNoise`, `AddNoise`, `Reverberate`,
  `SpecAugment`, `OneOf`.
- Text and labels: `PickText`, `MapText`, `Tokenize`, `EncodeLabel`, `FrameTargets`.
- Batches: `Pad`, `Pack`, `GateTargets`.
- Your own code: `MapAudio`, `Map`, `MapBatches`, `Filter`, `Step`.
- What a step of your own works with: `Row`, `Schema`, `Field`, `Shapes`, `Memory`, `Piece`.

Attributes:
    ENGLISH_SYMBOLS: The default `labels` of the recipe `tacotron`, in the order of their ids: "<pad>", the marks
        `-!'(),.:;?`, a space, A to Z, and a to z.

Examples:
    >>> chain = [steps.LoadAudio(), steps.Resample(8000), steps.CropOrPad(8000), steps.LogMel(n_mels=40)]
    >>> spec = petaudio.make_transform_spec(chain, keep=[], removed_fields=["audio"])
    >>> next(iter(petaudio.make_torch_dataloader(dataset, spec, batch_size=4)))["mel"].shape
    torch.Size([4, 40, 32])
"""

from petaudio.audio.arrays import Shapes
from petaudio.transforms.piece import Piece
from petaudio.transforms.recipes.tacotron import ENGLISH_SYMBOLS
from petaudio.transforms.rows import Row
from petaudio.transforms.schema import Field, Schema
from petaudio.transforms.step import Memory, Step
from petaudio.transforms.steps.augmentation import RandomGain, SpecAugment, WhiteNoise
from petaudio.transforms.steps.crops import CropOrPad, RandomCrop
from petaudio.transforms.steps.features import MFCC, LogMel, MelSpectrogram
from petaudio.transforms.steps.functions import Filter, Map, MapAudio, OneOf
from petaudio.transforms.steps.kaldi import KaldiFbank
from petaudio.transforms.steps.labels import EncodeLabel
from petaudio.transforms.steps.load import LoadAudio
from petaudio.transforms.steps.measure import Measure
from petaudio.transforms.steps.models import MapBatches
from petaudio.transforms.steps.moving import RandomShift, RandomSpeed, Resample
from petaudio.transforms.steps.normalizing import Normalize
from petaudio.transforms.steps.padding import Pack, Pad
from petaudio.transforms.steps.rooms import AddNoise, Reverberate
from petaudio.transforms.steps.spectral import Spectrogram
from petaudio.transforms.steps.synthesis import SynthesizeNote
from petaudio.transforms.steps.targets import FrameTargets, GateTargets
from petaudio.transforms.steps.text import MapText, PickText
from petaudio.transforms.steps.tokens import Tokenize

__all__ = [
    "ENGLISH_SYMBOLS",
    "MFCC",
    "AddNoise",
    "CropOrPad",
    "EncodeLabel",
    "Field",
    "Filter",
    "FrameTargets",
    "GateTargets",
    "KaldiFbank",
    "LoadAudio",
    "LogMel",
    "Map",
    "MapAudio",
    "MapBatches",
    "MapText",
    "Measure",
    "MelSpectrogram",
    "Memory",
    "Normalize",
    "OneOf",
    "Pack",
    "Pad",
    "PickText",
    "Piece",
    "RandomCrop",
    "RandomGain",
    "RandomShift",
    "RandomSpeed",
    "Resample",
    "Reverberate",
    "Row",
    "Schema",
    "Shapes",
    "SpecAugment",
    "Spectrogram",
    "Step",
    "SynthesizeNote",
    "Tokenize",
    "WhiteNoise",
]
