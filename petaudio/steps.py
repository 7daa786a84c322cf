"""The steps that `petaudio.make_transform_spec` takes."""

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
