"""The steps that `petaudio.make_transform_spec` takes."""

from petaudio.transforms.functions import Filter, Map
from petaudio.transforms.load import LoadAudio
from petaudio.transforms.spectral import Spectrogram
from petaudio.transforms.waveforms import CropOrPad, Resample, SynthesizeNote

__all__ = ["CropOrPad", "Filter", "LoadAudio", "Map", "Resample", "Spectrogram", "SynthesizeNote"]
