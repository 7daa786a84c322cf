"""The steps that `petaudio.make_transform_spec` takes in a list.

A step reads some fields of a row and writes others. A row starts as the dataset's columns, and `LoadAudio` adds its
waveform as "audio". Shapes are those of one row; a batch has one more axis in front.

- Audio: `LoadAudio`, `Resample`, `CropOrPad`, `SynthesizeNote`.
- Features: `Spectrogram`, `MelSpectrogram`, `LogMel`, `MFCC`, `KaldiFbank`, `Normalize`, `Measure`.
- Augmentation: `RandomCrop`, `RandomGain`, `RandomShift`, `RandomSpeed`, `WhiteNoise`, `AddNoise`, `Reverberate`,
  `SpecAugment`.
- Text and labels: `PickText`, `MapText`, `Tokenize`, `EncodeLabel`.
- Batches: `Pad`, `GateTargets`.
- Your own code: `Map`, `Filter`, `Step`.

Attributes:
    ENGLISH_SYMBOLS: The default `labels` of the recipe `tacotron`, in the order of their ids: "<pad>", the marks
        `-!'(),.:;?`, a space, A to Z, and a to z.

Examples:
    >>> chain = [steps.LoadAudio(), steps.Resample(8000), steps.CropOrPad(8000), steps.LogMel(n_mels=40)]
    >>> spec = petaudio.make_transform_spec(chain, keep=[], removed_fields=["audio"])
    >>> next(iter(petaudio.make_torch_dataloader(dataset, spec, batch_size=4)))["mel"].shape
    torch.Size([4, 40, 32])
"""

from petaudio.transforms.recipes.tacotron import ENGLISH_SYMBOLS
from petaudio.transforms.steps.augmentation import (
    RandomCrop,
    RandomGain,
    RandomShift,
    RandomSpeed,
    SpecAugment,
    WhiteNoise,
)
from petaudio.transforms.steps.base import Step
from petaudio.transforms.steps.features import MFCC, LogMel, MelSpectrogram
from petaudio.transforms.steps.functions import Filter, Map
from petaudio.transforms.steps.kaldi import KaldiFbank
from petaudio.transforms.steps.load import LoadAudio
from petaudio.transforms.steps.measure import Measure
from petaudio.transforms.steps.normalizing import Normalize
from petaudio.transforms.steps.padding import GateTargets, Pad
from petaudio.transforms.steps.rooms import AddNoise, Reverberate
from petaudio.transforms.steps.spectral import Spectrogram
from petaudio.transforms.steps.text import MapText, PickText
from petaudio.transforms.steps.tokens import EncodeLabel, Tokenize
from petaudio.transforms.steps.waveforms import CropOrPad, Resample, SynthesizeNote

__all__ = [
    "ENGLISH_SYMBOLS",
    "MFCC",
    "AddNoise",
    "CropOrPad",
    "EncodeLabel",
    "Filter",
    "GateTargets",
    "KaldiFbank",
    "LoadAudio",
    "LogMel",
    "Map",
    "MapText",
    "Measure",
    "MelSpectrogram",
    "Normalize",
    "Pad",
    "PickText",
    "RandomCrop",
    "RandomGain",
    "RandomShift",
    "RandomSpeed",
    "Resample",
    "Reverberate",
    "SpecAugment",
    "Spectrogram",
    "Step",
    "SynthesizeNote",
    "Tokenize",
    "WhiteNoise",
]
