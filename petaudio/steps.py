"""The steps that `petaudio.make_transform_spec` takes."""

from petaudio.transforms.augmentation import RandomCrop, RandomGain, RandomShift, RandomSpeed, SpecAugment, WhiteNoise
from petaudio.transforms.custom import Step
from petaudio.transforms.features import MFCC, LogMel, MelSpectrogram, Normalize
from petaudio.transforms.functions import Filter, Map
from petaudio.transforms.load import LoadAudio
from petaudio.transforms.padding import GateTargets, Pad
from petaudio.transforms.recipes.tacotron import ENGLISH_SYMBOLS
from petaudio.transforms.spectral import Spectrogram
from petaudio.transforms.text import MapText, PickText
from petaudio.transforms.tokens import EncodeLabel, Tokenize
from petaudio.transforms.waveforms import CropOrPad, Resample, SynthesizeNote

__all__ = [
    "ENGLISH_SYMBOLS",
    "MFCC",
    "CropOrPad",
    "EncodeLabel",
    "Filter",
    "GateTargets",
    "LoadAudio",
    "LogMel",
    "Map",
    "MapText",
    "MelSpectrogram",
    "Normalize",
    "Pad",
    "PickText",
    "RandomCrop",
    "RandomGain",
    "RandomShift",
    "RandomSpeed",
    "Resample",
    "SpecAugment",
    "Spectrogram",
    "Step",
    "SynthesizeNote",
    "Tokenize",
    "WhiteNoise",
]
